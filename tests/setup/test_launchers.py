"""Typing an agent's name: the launchers, and the lines in each shell's start-up files."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from fenced import require_fence
from lab import PATIENCE, tool, write_script

INSTALL = "guard install --no-service --yes --launchers"


@pytest.fixture
def user(installed):
    """Has only a stand-in for Claude Code on PATH, which runs its arguments."""
    require_fence()
    write_script(installed.home / ".local/bin/claude", 'exec "$@"')
    (installed.top / "bin/git").symlink_to(tool("git"))
    installed.env |= {"PATH": f"{installed.top}/bin:{installed.home}/.local/bin:/usr/bin:/bin", "SHELL": "/bin/bash"}
    return installed


def dotfiles(lab):
    paths = (path for path in lab.home.rglob("*") if not {"dotgit-guard", ".local", ".cache"} & {*path.parts})
    return {path: (path.is_symlink(), path.stat().st_mode, path.is_file() and path.read_bytes()) for path in paths}


def with_launchers(lab):
    lab.sh(f'{INSTALL} --scan "$MAIN"')
    lab.env["PATH"] = f"{lab.data}/launchers:{lab.env['PATH']}"


@pytest.mark.parametrize(
    ("shell", "flag", "arrange", "prompt"),
    [
        # As on Debian, where ~/.local/bin comes first only after .bashrc has been read.
        ("bash", "-lic", """echo '. ~/.bashrc; PATH=~/.local/bin:$PATH' > .profile; printf 'a=1' > .bashrc""", ""),
        ("bash", "-ic", "", 'echo "${PS1@P}"'),
        pytest.param(
            "zsh",
            "-ic",
            "mkdir dots; echo 'path=(~/.local/bin $path)' > dots/zsh; ln -s dots/zsh .zshrc",
            'print -P "$PS1"',
            marks=pytest.mark.needs("zsh"),
        ),
        pytest.param(
            "zsh",
            "-ic",
            "mkdir dots; echo 'ZDOTDIR=~/dots; printf hello' > .zshenv; echo 'path=(~/.local/bin $path)' > dots/.zshrc",
            "",
            marks=pytest.mark.needs("zsh"),
        ),
        pytest.param(
            "fish",
            "-ic",
            "mkdir .config/fish; echo 'set -gx PATH ~/.local/bin $PATH' > .config/fish/config.fish",
            "fish_prompt",
            marks=pytest.mark.needs("fish"),
        ),
    ],
)
def test_each_shell_gives_the_fence_and_gets_its_files_back(user, shell, flag, arrange, prompt):
    lab = user
    lab.env |= {"SHELL": tool(shell), "XDG_DATA_HOME": f"{lab.home}/.local/it's $odd"}
    lab.sh(arrange, lab.home)
    lab.run([tool(shell), flag, "true"])  # fish makes files of its own
    before = dotfiles(lab)
    lab.sh(f'{INSTALL} --prompt --scan "$MAIN"')
    assert not any(os.fsencode(lab.home) in (text or b"") for _, _, text in dotfiles(lab).values())
    done = lab.run([tool(shell), flag, "claude git config core.pager planted"], lab.worktree, status=None)
    assert done.returncode and "Kept out" in done.stderr and not lab.holds("git config core.pager")
    if prompt:
        assert lab.run([tool(shell), flag, prompt]).stdout.startswith("guard: no watcher ")
    assert "already" in lab.sh(f"{INSTALL} --prompt").stdout
    lab.sh("guard uninstall --yes")
    assert dotfiles(lab) == before


def test_a_launcher_passes_everything_on_and_never_calls_itself(user):
    lab = user
    with_launchers(lab)
    # A link to the launcher, and a version manager's shim, which runs the next one on PATH.
    (lab.top / "bin/claude").symlink_to(lab.data / "launchers/claude")
    done = lab.sh("""echo in | claude sh -c 'cat; printf "[%s]" "$@"; exit 7' sh '' 'a b' '*' --""", "/", status=7)
    assert (done.stdout, done.stderr) == ("in\n[][a b][*][--]", "")
    (lab.top / "bin/claude").unlink()
    write_script(lab.top / "bin/claude", 'PATH=$(echo "$PATH" | sed "s|$TOP/bin:||") exec claude "$@"')
    assert lab.sh("claude printenv GUARD_AGENT").stdout == "claude\n"

    with lab.start(["claude", "sh", "-c", "echo up; exec sleep 60"], stdout=subprocess.PIPE) as agent:
        agent.stdout.readline()
        agent.terminate()
        assert agent.wait(PATIENCE) == -signal.SIGTERM

    inner = f"'{lab.data}/launchers/claude' printenv GUARD_SESSION"
    done = lab.run(["claude", "sh", "-c", f"printenv GUARD_SESSION; {inner}"])
    assert len(set(done.stdout.split())) == 1 and done.stderr == ""
    lab.sh("guard run --no-fence -- claude git config core.pager mine", lab.worktree)


def test_the_agent_starts_with_one_line_where_no_fence_can_stand_or_guard_is_gone(user):
    lab = user
    with_launchers(lab)

    def said(*wrapper):
        (line,) = lab.run([*wrapper, "claude", "sh", "-c", "exit 7"], status=7).stderr.splitlines()
        return line

    assert "not fenced: that needs this process's own /proc" in said("unshare", "-Urpf")
    (packages,) = lab.top.glob("venv/lib/*/site-packages")
    (packages / "dependencies.pth").unlink()
    assert "guard does not start" in said()
    shutil.rmtree(packages / "guard")
    assert "guard is gone" in said()
    shutil.rmtree(lab.top / "venv")
    assert "guard is gone" in said()


def test_doctor_tells_each_agents_defences_and_its_advice_works(user):
    lab = user

    def defences():
        done = lab.run(["bash", "-ic", "guard doctor --json"], status=None)
        return json.loads(done.stdout)["defences"]["claude"]

    lab.sh(f'{INSTALL} --agent claude-code --scan "$MAIN"')
    assert defences() == ["hooks", "fence", "gate"]
    lab.sh("echo 'PATH=~/.local/bin:$PATH' >> ~/.bashrc")  # as the agent's installer does
    assert defences() == ["hooks", "gate"]
    lab.sh(INSTALL)
    assert defences() == ["hooks", "fence", "gate"]
    lab.sh("guard install --no-service --yes --no-launchers")
    assert (lab.home / ".bashrc").read_text() == "PATH=~/.local/bin:$PATH\n"
    assert "claude has: hooks, gate. It lacks: fence, watcher." in lab.sh("guard doctor", status=1).stdout
