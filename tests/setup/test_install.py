import json
import os
import plistlib
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from installs import make_installation
from lab import PATIENCE, write_script
from watching import subjects, wait_until_unset

from guard.setup.service import Launchd

UNITS = Path(__file__).parents[2] / "systemd"
UNIT = ".config/systemd/user/dotgit-guard.service"


def users_files(lab):
    paths = (path for path in lab.home.rglob("*") if "dotgit-guard" not in path.parts and ".local" not in path.parts)
    return {path: (path.is_symlink(), path.stat().st_mode, path.is_file() and path.read_bytes()) for path in paths}


def calls(lab):
    lines = (lab.top / "systemctl.log").read_text().splitlines()
    (lab.top / "systemctl.log").unlink()
    return [line.removeprefix("--user ") for line in lines if "show" not in line]


def is_traced(lab):
    """With a folder in place of a watcher's."""
    spool = lab.state / "trace"
    spool.mkdir(parents=True)
    lab.sh("git version")
    traces = os.listdir(spool)
    shutil.rmtree(spool)
    return bool(traces)


@pytest.mark.quick
def test_install_twice_then_uninstall(installed):
    lab, before = installed, users_files(installed)
    said = lab.sh("guard install").stdout
    assert str(lab.home / ".config/git/config") in said and str(lab.home / UNIT) in said
    assert calls(lab) == ["daemon-reload", "enable dotgit-guard.service", "restart dotgit-guard.service"]
    assert f'ExecStart="{lab.top}/venv/bin/python" "-I" "-m" "guard" watch\n' in (lab.home / UNIT).read_text()
    assert is_traced(lab)
    once = users_files(lab)
    assert "already" in lab.sh("fake-agent guard install").stdout
    assert (users_files(lab), calls(lab)[-1]) == (once, "start dotgit-guard.service")
    lab.sh("fake-agent guard uninstall --yes", status=4)
    lab.sh("guard uninstall --yes")
    assert calls(lab) == ["disable --now dotgit-guard.service", "daemon-reload"]
    assert users_files(lab) == before
    assert not (lab.state / "trace").exists()
    assert "Nothing is installed" in lab.sh("guard uninstall").stdout


@pytest.mark.parametrize(
    "arrange",
    [
        "rm .gitconfig",
        ": > .gitconfig",
        "mkdir .config/git; mv .gitconfig .config/git/config",
        "mkdir .config/git; cp .gitconfig .config/git/config",
        r"mkdir .config/git; printf '\357\273\277[User]\r\n name = A' > .config/git/config",
        "mkdir dotfiles; mv .gitconfig dotfiles/git; ln -s dotfiles/git .gitconfig; chmod 600 dotfiles/git",
        r"printf '\357\273\277[User]\r\n name = A' > .gitconfig",
        r"printf '[trace2]\nenvVars = MINE\neventTarget = 0' >> .gitconfig",
    ],
)
@pytest.mark.parametrize("guarded", [False, True])
def test_any_global_config_is_traced_and_comes_back_byte_for_byte(installed, arrange, guarded):
    lab = installed
    lab.sh(arrange, lab.home)
    lab.sh(f"guard protect --no-gate {'--user' * guarded}")
    before = users_files(lab)
    lab.sh("guard install --no-service" + " --yes" * guarded)
    assert (is_traced(lab), lab.findings()) == (True, [])
    assert "tracing" not in lab.guard("doctor", status=1).stdout
    assert "already" in lab.sh("guard install --no-service").stdout
    lab.sh("guard uninstall --yes")
    assert (users_files(lab), lab.findings()) == (before, [])


def test_what_the_user_adds_after_install_wins_and_outlives_uninstall(installed):
    lab = installed
    lab.sh("guard install --no-service; mkdir ~/traces")
    lab.sh('git config --global --add include.path more; git config --global trace2.eventTarget "$HOME/traces"')
    assert (is_traced(lab), len(os.listdir(lab.home / "traces"))) == (False, 1)
    assert "tracing is off" in lab.guard("doctor", status=1).stdout
    lab.sh("guard install --no-service --yes")
    assert is_traced(lab)
    assert not lab.holds("git config trace2.maxFiles")  # it would also cap the user's folder
    lab.sh("guard uninstall --yes")
    assert lab.sh("git config --global --get-all include.path").stdout == "more\n"


ONLY_XDG = "mkdir .config/git; mv .gitconfig .config/git/config"


@pytest.mark.parametrize("arrange", [":", "rm .gitconfig", ONLY_XDG, f"git config --global include.path a; {ONLY_XDG}"])
def test_an_include_that_the_user_adds_later_wins(installed, arrange):
    lab = installed
    lab.sh(f"{arrange}; git config -f work user.email me@work.example", lab.home)
    lab.sh("guard install --no-service; git config --global user.email me@home.example")
    lab.sh("git config --global --add include.path ~/work")
    assert (lab.sh("git config user.email").stdout, is_traced(lab)) == ("me@work.example\n", True)
    lab.sh("guard uninstall --yes")
    assert lab.sh("git config user.email").stdout == "me@work.example\n"


@pytest.mark.parametrize("arrange", [":", "rm .gitconfig", "git config --global include.path '~/local'"])
def test_a_script_can_set_and_unset_its_include(installed, arrange):
    lab = installed
    lab.sh(f"{arrange}; guard install --no-service", lab.home)
    lab.sh("git config --global include.path '~/local'; git config --global include.path '~/local'")
    lab.sh("git config --global --unset include.path")
    assert is_traced(lab)


@pytest.mark.parametrize("variable", ["XDG_CONFIG_HOME=~/shells-own", "GIT_CONFIG_GLOBAL=~/.gitconfig"])
def test_git_is_traced_with_and_without_the_shells_variables(installed, variable):
    lab = installed
    lab.sh(f"export {variable}; guard install --no-service; git config trace2.eventTarget")
    assert is_traced(lab)


def test_an_include_at_the_top_of_gitconfig_stays_until_uninstall(installed):
    lab, config = installed, installed.home / ".gitconfig"
    before = users_files(lab)
    config.write_text(f"[include]\n\tpath = {lab.data}/trace.gitconfig\n{config.read_text()}")
    with_include = users_files(lab)
    lab.sh("guard install --no-service")
    assert (is_traced(lab), users_files(lab)) == (True, with_include)
    lab.sh("guard uninstall --yes")
    assert users_files(lab) == before


def test_with_no_service_manager_it_says_how_to_run_the_watcher(installed):
    (installed.top / "no-manager").touch()
    assert "guard watch" in installed.sh("guard install").stdout
    installed.sh("guard uninstall --yes")
    assert not (installed.home / UNIT).exists()


def test_an_interpreter_in_a_linked_worktree_is_refused(lab):
    before = users_files(lab)
    assert "linked worktree" in lab.run([make_installation(lab.worktree / ".venv"), "install"], status=4).stderr
    assert users_files(lab) == before


def test_after_an_upgrade_one_approval_repoints_everything(installed):
    lab = installed
    lab.sh('git init -q "$TOP/other"; guard install --agent claude-code; guard protect . "$TOP/other"')
    lab.sh("git config pull.rebase true")
    new, hooks = make_installation(lab.top / "new"), (lab.home / ".claude/settings.json").read_text()
    lab.sh(f"fake-agent {new} install --yes", status=4)
    status, screen = lab.at_terminal(f"{new} install", ("[y/N]", "y"))
    assert (status, screen.count("[y/N]"), calls(lab)[-1]) == (0, 1, "restart dotgit-guard.service")
    for path in (lab.home / UNIT, lab.data / "guard-agent-hook", *lab.top.glob("*/.git/guard-gate")):
        assert f"{lab.top}/new/" in path.read_text() and f"{lab.top}/venv/" not in path.read_text()
    assert (lab.home / ".claude/settings.json").read_text() == hooks  # Codex would stop trusting its own
    assert [finding["key"] for finding in lab.findings()] == ["pull.rebase"]
    assert json.loads(lab.guard("status", "--json").stdout)["ways_around"]["approvals"] == 1


def test_files_that_cannot_be_written_or_read_stop_nothing_else(installed):
    lab = installed
    lab.sh("git config --global include.path more; mkdir store .config/git; mv .gitconfig store/git", lab.home)
    lab.sh("ln -s ~/store/git .config/git/config; chmod a-w store", lab.home)
    lab.sh("mkdir .codex .gemini; echo {} > .codex/hooks.json; chmod a-w .codex/hooks.json", lab.home)
    lab.sh("echo '{ broken' > .gemini/settings.json", lab.home)
    lab.obey_permissions()
    said = lab.sh("guard install --agent claude-code --agent codex --agent gemini", status=3).stderr
    assert "guard-agent-hook" in said and ".gemini/settings.json" in said
    assert (lab.home / UNIT).exists() and "guard-agent-hook" in (lab.home / ".claude/settings.json").read_text()
    assert (lab.home / ".codex/hooks.json").read_text() == "{}\n"
    with open(lab.home / "store/git", "a") as config:
        config.writelines(said.partition("Add, at the top:\n")[2].splitlines(keepends=True)[:2])
    assert is_traced(lab)
    assert "trace.gitconfig" in lab.sh("guard uninstall --yes", status=3).stderr
    assert not (lab.home / UNIT).exists() and not (lab.home / ".claude").exists()


def test_the_unit_goes_where_systemd_looks(installed):
    lab = installed
    lab.sh("XDG_CONFIG_HOME=~/shells-own guard install")
    assert (lab.home / UNIT).exists()
    write_script(lab.top / "bin/systemctl", 'echo "$HOME/its-own/systemd/user.control /run/systemd/user.control"')
    lab.sh("guard install")
    assert (lab.home / "its-own/systemd/user/dotgit-guard.service").exists()


def test_uninstall_takes_the_gates_out_and_install_brings_them_back(installed):
    lab, hooks = installed, sorted(os.listdir(installed.git_dir / "hooks"))
    commit = "git commit -q --allow-empty -m x"
    lab.sh('git init -q "$TOP/damaged"; guard protect --yes "$TOP/damaged"')
    (damaged,) = (path for path in (lab.data / "baselines").glob("*.json") if path.stem != "user")
    lab.sh("guard protect --yes; git config user.name planted", lab.worktree)
    damaged.write_text("{}")
    assert "damaged" in lab.sh("guard uninstall --yes", status=3).stderr
    assert sorted(os.listdir(lab.git_dir / "hooks")) == hooks and not list(lab.top.glob("*/.git/guard-gate"))
    lab.sh(f'{commit}; cd "$TOP/damaged"; {commit}')
    assert [finding["key"] for finding in lab.findings()] == ["user.name"]
    lab.sh('guard unprotect --yes "$TOP/damaged"; guard install --no-service --yes')
    assert "user.name" in lab.sh(commit, lab.worktree, status=1).stderr


@pytest.mark.parametrize("is_installed_again", [True, False])
def test_what_changed_while_uninstalled_is_held(installed, is_installed_again):
    lab, install = installed, "guard install --no-service --yes"
    lab.sh(f"{install}; guard protect --yes; guard uninstall --yes")
    lab.sh("git config user.email me@example.com; guard verify || :")  # which puts it on record, as nobody's
    lab.sh('cp "$PLANT" $G/hooks/pre-push; git config --global core.sshCommand mine')
    if is_installed_again:
        assert "3 changes from the time without guard" in lab.sh(install).stdout
    with lab.watching():
        lab.sh("fake-agent git config core.pager planted", lab.worktree)
        wait_until_unset(lab, "planted")
        lab.settle()
    assert lab.holds("git config --local user.email && git config core.sshCommand && test -x $G/hooks/pre-push")
    waiting = [json.loads(line) for line in lab.guard("review", "--json", status=1).stdout.splitlines()]
    held = [subject for entry in waiting if entry["action"] == "held" for subject in subjects(entry)]
    assert sorted(held) == ["core.sshcommand", "hooks/pre-push", "user.email"]
    lab.sh("fake-agent git config core.pager planted", lab.worktree)
    with lab.watching():
        wait_until_unset(lab, "planted")


def test_a_copy_commits_only_while_guard_is_uninstalled(installed):
    lab, copy, commit = installed, installed.top / "copy", "git commit -q --allow-empty -m x"
    lab.sh(f"guard protect --yes; cp -a $MAIN {copy}; guard uninstall --yes")
    assert lab.sh(commit, copy).stderr.count("not checked") == 1
    (note,) = (lab.state / "notes/uninstalled").iterdir()
    text = note.read_bytes()
    lab.sh("guard install --no-service --yes")
    assert "not protected" in lab.sh(commit, copy, status=1).stderr
    note.write_bytes(text)
    lab.sh("git config user.email planted@example.com")
    for checkout in (lab.main, lab.worktree):
        assert "user.email" in lab.sh(commit, checkout, status=1).stderr


@pytest.mark.needs("systemd-analyze")
def test_systemd_accepts_the_units_as_shipped_and_as_installed(installed):
    lab = installed
    lab.run([make_installation(lab.top / "a 100% $odd venv"), "install", "--sweep-timer"])
    assert calls(lab)[1] == "enable dotgit-guard.service dotgit-guard-sweep.timer"
    for folder in (UNITS, (lab.home / UNIT).parent):
        units = sorted(folder.iterdir())
        assert len(units) == 3
        done = lab.run(["systemd-analyze", "--user", "verify", "--recursive-errors=no", *units])
        assert done.stdout + done.stderr == ""


def test_the_package_ships_the_same_units():
    shipped = Path(__file__).parents[2] / "guard/setup/units"
    assert {p.name: p.read_text() for p in shipped.iterdir()} == {p.name: p.read_text() for p in UNITS.iterdir()}


@pytest.mark.parametrize("is_abstract", [False, True])
def test_the_watcher_speaks_the_notify_protocol(lab, is_abstract):
    lab.protect(mode="revert")
    address = f"{lab.top}/notify"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("\0" * is_abstract + address)
        manager.settimeout(PATIENCE)
        with lab.watching(env={"NOTIFY_SOCKET": "@" * is_abstract + address}):
            assert [manager.recv(100) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]


STUCK_WATCHER = """
import threading, time
from guard.store.store import Store
from guard.watcher import daemon

class Stuck:
    def step(self):
        started.release()
        time.sleep(600)

daemon._STUCK_SECONDS, daemon._TICK_SECONDS = 0, 0.01
watcher, started, pings, ticks = daemon.Watcher(Store()), threading.Semaphore(0), [], []

def tick():
    ticks.append(len(pings))
    if len(pings) == 2 and ticks.count(2) == 1:
        for _ in range(daemon._WORKERS):
            watcher.schedule.soon(Stuck())
            started.acquire()
    if ticks.count(ticks[-1]) == 20 or len(pings) > 10:
        watcher.stopping.set()

watcher._tick = tick
watcher.run(lambda: None, lambda: pings.append(1))
print(len(pings))
"""


def test_a_watcher_whose_workers_are_stuck_sends_no_ping(lab):
    lab.protect()
    assert lab.run([sys.executable, "-c", STUCK_WATCHER]).stdout == "2\n"


def test_the_launchd_agent(tmp_path, monkeypatch):
    called = []
    monkeypatch.setattr(
        subprocess,
        "run",
        lambda argv, **_: called.append(argv[1]) or subprocess.CompletedProcess(argv, argv[1] == "kickstart", b"", b""),
    )
    ((path, text),) = Launchd().files(with_sweep=False).items()
    agent = plistlib.loads(text)
    assert path == f"{tmp_path}/Library/LaunchAgents/{agent['Label']}.plist"
    assert agent["ProgramArguments"] == [sys.executable, "-I", "-m", "guard", "watch"]
    Launchd().start(has_changed=True)
    assert called == ["bootout", "bootstrap"]
