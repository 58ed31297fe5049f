import contextlib
import ctypes
import json
import os
import socket
import sys
from pathlib import Path

import pytest
from lab import GUARD, SETTINGS, write_script
from workspace_lab import CLONES, WRITES_TO_THE_SURFACE, attempts, git, inside, needs_wall, new, running

pytestmark = needs_wall

HAS_LANDLOCK_SCOPES = sys.platform == "linux" and ctypes.CDLL(None).syscall(444, 0, 0, 1) >= 6
CONNECT = f"""{sys.executable} -c 'import socket, sys
socket.socket(socket.AF_UNIX).connect(sys.argv[1].replace("@", chr(0)))' """


@pytest.fixture
def clone(lab):
    lab.guard("protect", "--yes")
    return new(lab, "fix", "reference")


def outcomes(text):
    return {name: outcome for outcome, name in (line.split(" ", 1) for line in text.splitlines())}


def change_settings(lab, more):
    lab.settings.write_text(SETTINGS + more)
    lab.guard("accept", "--settings", "--yes")


@contextlib.contextmanager
def listening(address):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(address).replace("@", "\0"))
        server.listen()
        yield


def as_ordinary_user(lab):
    """Root cannot make a namespace behind the wall, and so has fewer things to try."""
    if os.geteuid() == 0:
        lab.prefix = ["unshare", "--map-user=1000", "--map-group=1000"]


@pytest.mark.parametrize("become", [as_ordinary_user, lambda lab: None], ids=["ordinary user", "this user"])
def test_every_write_to_the_surface_fails_also_after_git_config_outside(lab, clone, become):
    become(lab)
    with running(lab, clone, script=f"echo ready; read line\n{attempts()}") as run:
        lab.sh("git config branch.main.description outside; git config --global maintenance.repo /x")
        seen = outcomes(run.communicate("go\n")[0])
    assert seen == dict.fromkeys(WRITES_TO_THE_SURFACE, "failed")
    assert lab.findings() == []
    assert outcomes(lab.sh(attempts(), clone).stdout) == dict.fromkeys(WRITES_TO_THE_SURFACE, "done")


@pytest.mark.parametrize("where", ["primary", "worktree", "clone", "read-only workspace"])
def test_a_reader_can_read_and_write_only_its_temporary_folder(lab, clone, where):
    places = {"primary": lab.main, "worktree": lab.worktree, "clone": clone}
    place, options = places.get(where), ["--read-only"]
    if place is None:
        place, options = new(lab, "look", "worktree", "--read-only"), []
    writes = WRITES_TO_THE_SURFACE | {"own file": "touch file", "commit": "git commit -q --allow-empty -m x"}
    reads = "git status -s; git log -p >/dev/null; git diff; echo x > $(mktemp)"
    done = inside(lab, place, f"{reads}\n{attempts(writes)}", *options)
    assert (outcomes(done.stdout), done.stderr) == (dict.fromkeys(writes, "failed"), "")


@pytest.mark.parametrize("kind", CLONES)
def test_all_of_git_works_quietly_in_a_clone(protected, kind):
    protected.guard("install", "--no-service", "--yes")
    protected.sh('mkdir "$TOP/traces"; git config --global trace2.perfTarget "$TOP/traces/"; guard accept --yes')
    script = """
        echo a > a; git add a; git commit -qm a; git push -qu origin fix; git pull -q; git fetch -q --prune
        echo b > a; git stash -q; git stash pop -q; git commit -qam b; git rebase -q --force-rebase origin/main
        git switch -qc side origin/main; git cherry-pick fix~; git branch -m other; git switch -q fix
        git branch -qD other; git config user.name Agent; git tag v1; git remote add fork "$TOP/origin.git"
        git worktree add -q /tmp/side; git worktree remove /tmp/side
        git sparse-checkout set; git sparse-checkout disable
        git gc -q --prune=now; git pack-refs --all; git fsck --no-dangling; git blame file; git push -qf
        git submodule -q add "$TOP/origin.git" sub
    """
    path = new(protected, "fix", kind)
    assert inside(protected, path, script, "--allow-write", protected.top / "origin.git").stderr == ""
    assert git(protected, "ls-remote origin fix").split()[0] == git(protected, "rev-parse HEAD", path)
    assert protected.findings() == []


def test_the_temporary_folder_is_private(lab, clone):
    (outside := Path("/tmp", f"{lab.top.name}-outside")).touch()
    try:
        done = inside(lab, clone, f"test ! -e {outside}; touch {outside}.new /var/tmp/x /dev/shm/x; mktemp")
    finally:
        outside.unlink()
    assert done.stdout.startswith("/tmp/tmp.") and not Path(f"{outside}.new").exists()


def test_a_clone_that_poses_as_a_worktree_is_still_confined(lab, clone):
    inside(lab, clone, 'rm -rf .git; cp "$WT/.git" .git; mkdir sub; cp .git sub/.git')
    for place in (clone, clone / "sub"):
        assert "Read-only file system" in inside(lab, place, 'touch "$G/hooks/x"', status=1).stderr


def test_a_stand_in_for_bubblewrap_in_the_clone_is_never_run(lab, clone):
    inside(lab, clone, 'mkdir bin; cp "$PLANT" bin/bwrap')
    inside(lab, clone, "true", env={"PATH": f"bin:{lab.env['PATH']}"})
    assert "first bwrap" in inside(lab, clone, "true", env={"PATH": f"{clone}/bin:{lab.env['PATH']}"}, status=4).stderr


def test_keys_and_webhook_urls_are_hidden_also_after_their_files_are_saved_again(lab, clone):
    lab.sh("""
        mkdir ~/dotfiles ~/.ssh; echo https://127.0.0.1:9/SECRET-file > ~/hook; echo visible > ~/.ssh/known_hosts
        echo '-----BEGIN OPENSSH PRIVATE KEY----- SECRET-ssh' > ~/.ssh/deploy
        mv ~/.config/dotgit-guard/config.toml ~/dotfiles; ln -s ~/dotfiles/config.toml ~/.config/dotgit-guard
    """)
    sources = ('url = "https://127.0.0.1:9/SECRET-inline"', 'url_file = "~/hook"', 'url_env = "HOOK"')
    change_settings(lab, "".join(f'[[alerts]]\ntype = "webhook"\nenabled = false\n{source}\n' for source in sources))
    search = """{ env; cat /proc/$PPID/environ; grep -Rha "" ~; } 2>/dev/null |
        grep -aoE 'SECRET-[a-z]+|"seed"|visible' | sort -u"""
    env = {"HOOK": "https://127.0.0.1:9/SECRET-env"}
    with running(lab, clone, script=f"echo ready; read line; {search}", env=env) as run:
        lab.sh("sed -i 's/^//' ~/hook ~/dotfiles/config.toml ~/.ssh/deploy")
        assert run.communicate("go\n")[0].split() == ["visible"]
    assert len(lab.sh(search, env=env).stdout.split()) == 6
    assert inside(lab, clone, search, "--allow-read", lab.home).stdout.count('"seed"') == 0
    assert "SECRET-ssh" in inside(lab, clone, "cat ~/.ssh/deploy", "--allow-read", "~/.ssh/deploy").stdout


def test_the_watcher_cannot_be_seen_or_signalled(lab, clone):
    with lab.watching() as watcher:
        tries = {"kill": f"kill -TERM {watcher.pid}", "look": f"grep -a watch /proc/{watcher.pid}/cmdline"}
        assert set(outcomes(inside(lab, clone, attempts(tries)).stdout).values()) == {"failed"}
        lab.settle()


@pytest.mark.parametrize("at_terminal", [False, True])
def test_a_signal_to_its_own_process_group_stays_inside(lab, clone, at_terminal):
    if at_terminal and not HAS_LANDLOCK_SCOPES:
        pytest.skip("this kernel cannot scope signals")
    script = f"trap 'echo reached' USR1; {GUARD} run -- sh -c 'trap \"echo own\" USR1; kill -USR1 0'; echo end"
    screen = lab.at_terminal(script, cwd=clone)[1] if at_terminal else lab.sh(script, clone).stdout
    assert screen.split() == ["own", "end"]


@pytest.mark.parametrize(
    ("bus", "agent"),
    [("run/bus", "run/ssh/agent"), ("run/systemd/private", "run/agent"), ("home/bus", "home/.ssh/agent")],
)
def test_the_users_bus_is_out_of_reach_and_the_ssh_agent_is_not(lab, clone, bus, agent):
    bus, agent = lab.top / bus, lab.top / agent
    for path in (bus, agent):
        path.parent.mkdir(exist_ok=True)
    env = {"DBUS_SESSION_BUS_ADDRESS": f"unix:path={lab.top}/home/bus,guid=1", "SSH_AUTH_SOCK": str(agent)}
    script = attempts({"bus": f"{CONNECT} {bus}", "agent": f"{CONNECT} {agent}"})
    with listening(bus), listening(agent):
        assert outcomes(lab.sh(script).stdout) == {"bus": "done", "agent": "done"}
        assert outcomes(inside(lab, clone, script, env=env).stdout) == {"bus": "failed", "agent": "done"}


def test_a_bus_on_an_abstract_socket_is_out_of_reach_or_the_run_is_refused(lab, clone):
    name = f"{lab.top}/bus"
    with listening(f"@{name}"):
        lab.sh(f"{CONNECT} @{name}")
        done = inside(
            lab,
            clone,
            f"{CONNECT} @{name} 2>&1",
            env={"DBUS_SESSION_BUS_ADDRESS": f"unix:abstract={name}"},
            status=None,
        )
    assert "not permitted" in done.stdout if HAS_LANDLOCK_SCOPES else done.returncode == 4


def test_it_cannot_type_into_the_users_terminal(lab, clone):
    (clone / "type.py").write_text("""
import fcntl, termios
try:
    for key in b"injected\\n":
        fcntl.ioctl(0, termios.TIOCSTI, bytes([key]))
except OSError as error:
    print(error.strerror)
""")
    script = f"{GUARD} run -- {sys.executable} type.py; echo next:; read line; echo got $line"
    screen = lab.at_terminal(script, ("next:", "typed"), cwd=clone)[1]
    assert "Operation not permitted" in screen and "got typed" in screen


def test_only_what_flags_presets_and_approved_settings_name_is_writable(lab, clone):
    folders = ("flag", "setting", "unapproved", ".npm", ".cache/uv", ".cache/other")
    lab.sh(f"mkdir -p {' '.join(folders)}", lab.home)
    change_settings(lab, '[run]\nallow_write = ["~/setting", "Caches"]\n')
    lab.settings.write_text(SETTINGS + '[run]\nallow_write = ["~/unapproved"]\n')
    script = attempts({folder: f"touch ~/{folder}/x" for folder in (*folders, ".codex")})
    seen = outcomes(inside(lab, clone, script, "--allow-write", "~/flag", "--allow-write", "codex").stdout)
    assert [folder for folder, outcome in seen.items() if outcome == "failed"] == ["unapproved", ".cache/other"]
    assert (lab.home / ".codex/x").exists()


def test_a_known_agent_is_told_its_preset(lab, clone):
    write_script(lab.top / "bin/codex", "true")
    assert "--allow-write codex" in lab.guard("run", "codex", cwd=clone).stderr
    assert lab.guard("run", "--allow-write", "agents", "codex", cwd=clone).stderr == ""


def test_no_allowance_can_open_the_surface_or_guard(lab, clone):
    lab.sh('mkdir -p "$TOP/team/hooks"; git config core.hooksPath "$TOP/team/hooks"; ln -s "$G" "$TOP/app-fix/link"')
    lab.guard("accept", "--yes")
    for place in ("/", "~", lab.main, lab.git_dir / "hooks", "link", lab.top / "team", "~/.gitconfig", "~/.local"):
        assert "would reach" in inside(lab, clone, '"$PLANT"', "--allow-write", place, status=4).stderr
    assert "presets are caches" in inside(lab, clone, '"$PLANT"', "--allow-write", "cache", status=2).stderr
    change_settings(lab, '[run]\nallow_write = ["relative"]\n')
    assert "absolute path" in inside(lab, clone, '"$PLANT"', status=2).stderr


def test_claudes_hooks_let_it_work_behind_the_wall(lab, clone):
    lab.guard("install", "--no-service", "--agent", "claude-code", "--yes")
    hooks = json.loads((lab.home / ".claude/settings.json").read_text())["hooks"]
    for event, tool in (("PreToolUse", {"file_path": f"{clone}/file"}), ("PostToolUse", {"command": "ls"})):
        hook = hooks[event][0]["hooks"][0]
        argv = [hook["command"], *hook["args"]] if "args" in hook else ["sh", "-c", hook["command"]]
        call = json.dumps({"hook_event_name": event, "cwd": str(clone), "tool_input": tool})
        assert lab.guard("run", "--allow-write", "claude", "--", *argv, cwd=clone, stdin=call).stdout == ""


@pytest.mark.needs("ssh")
def test_ssh_accepts_the_systems_config_snippets(lab, clone):
    """They are root's, and behind the wall root's files look like nobody's."""
    if not os.path.isdir(snippets := "/etc/ssh/ssh_config.d"):
        pytest.skip("this system has no folder of ssh snippets")
    if not lab.holds("id -un"):
        pytest.skip("ssh does not start for a user without a name")
    lab.sh("mkdir snippets; echo 'Port 2222' > snippets/port.conf; chmod 666 snippets/port.conf", lab.top)
    lab.prefix = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", str(lab.top / "snippets"), snippets]
    show = f"echo 'Include {snippets}/*.conf' > config; ssh -F config -G localhost"
    assert "Bad owner or permissions" in lab.sh(show, clone, status=255).stderr
    assert "port 2222" in inside(lab, clone, show).stdout


@pytest.mark.needs("gpg", "gpg-agent")
def test_commits_can_be_signed_with_a_key_that_cannot_be_exported(lab, clone):
    if os.path.isdir(f"/run/user/{os.getuid()}"):
        pytest.skip("GnuPG would put its sockets among the user's own")
    (lab.home / ".gnupg").mkdir(mode=0o700)
    script = attempts({"sign": "git commit -qS --allow-empty -m x", "export": "gpg -a --export-secret-keys | grep KEY"})
    try:
        lab.sh("gpg --batch --passphrase '' --quick-generate-key 'Owner <owner@example.com>' ed25519")
        assert outcomes(lab.sh(script, clone).stdout) == {"sign": "done", "export": "done"}
        assert outcomes(inside(lab, clone, script).stdout) == {"sign": "done", "export": "failed"}
    finally:
        lab.sh("gpgconf --kill gpg-agent")


def test_a_command_can_build_a_sandbox_of_its_own(lab, clone):
    as_ordinary_user(lab)
    assert inside(lab, clone, "bwrap --unshare-user --ro-bind / / --dev /dev echo in").stdout == "in\n"
