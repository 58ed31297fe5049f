import os
import shlex
import shutil
import signal
import subprocess
import tempfile

import pytest
from hypothesis import settings
from installs import make_installation
from lab import COPY_OF_REPOSITORY, Lab, tool, write_script

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--fresh-processes", action="store_true", help="start a new interpreter for every guard command")


def pytest_xdist_auto_num_workers():
    # Many tests wait for a watcher, so one more than the cores keeps them busy.
    return (os.cpu_count() or 1) + 1


def pytest_configure():
    # A shell's `&` and nohup ignore these, and every process that a test starts would inherit that.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        for name in marker.args:
            if not tool(name):
                give_up = pytest.fail if os.environ.get("GUARD_TESTS_NEED_EVERYTHING") else pytest.skip
                give_up(f"{name} is not installed")


@pytest.fixture(autouse=True)
def scratch_home(tmp_path, monkeypatch):
    """Also keeps guard's functions, when a test calls them directly, away from the real home."""
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("CONFIG_HOME", "DATA_HOME", "STATE_HOME", "RUNTIME_DIR"):
        monkeypatch.delenv(f"XDG_{name}", raising=False)
    for name in ("GIT_CONFIG_GLOBAL", "CLAUDE_CONFIG_DIR", "DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    """The lab whose repository each test gets a copy of."""
    return Lab(tmp_path_factory.mktemp("prepared"))


@pytest.fixture
def lab(request, prepared):
    # Short, because sockets live below it and their paths have a limit.
    top = tempfile.mkdtemp(prefix="lab-")
    fresh = request.node.get_closest_marker("fresh_processes") or request.config.getoption("--fresh-processes")
    lab = Lab(top, f"FROM={shlex.quote(str(prepared.top))}{COPY_OF_REPOSITORY}", preload=not fresh)
    yield lab
    planted_command_ran = lab.ran.exists()
    shutil.rmtree(top, ignore_errors=True)
    if os.path.exists(top):
        subprocess.run(["chmod", "-R", "u+rwX", top], check=False)
        shutil.rmtree(top, ignore_errors=True)
    assert not planted_command_ran


@pytest.fixture
def installed(lab):
    """Puts a copy of guard first on the lab's PATH, beside a `systemctl` that only notes its calls."""
    guard = make_installation(lab.top / "venv")
    write_script(lab.top / "bin/guard", f'exec "{guard}" "$@"')
    write_script(lab.top / "bin/systemctl", 'test ! -e "$TOP/no-manager" && echo "$*" >> "$TOP/systemctl.log"')
    return lab


@pytest.fixture
def private(lab):
    """From now on the lab's commands run in user and mount namespaces of their own.

    Mounts and limits set there leave the machine's alone. The test itself does not see those mounts.
    """
    if not (tool("unshare") and tool("nsenter")):
        pytest.skip("unshare and nsenter are not installed")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with lab.start(["unshare", "-Urm", "sh", "-c", "echo inside; cat"], lab.top, **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip(f"namespaces are not allowed here: {holder.stderr.read().decode().strip()}")
        enter = f'exec nsenter -t {holder.pid} -U -m --preserve-credentials env -C "$PWD" "$@"'
        lab.prefix = ["sh", "-c", enter, "sh"]
        inside = lab.sh("readlink /proc/self/ns/user /proc/self/ns/mnt").stdout.split()
        assert len(inside) == 2 and not {os.readlink(f"/proc/self/ns/{kind}") for kind in ("user", "mnt")} & {*inside}
        yield
        lab.prefix = []


@pytest.fixture
def protected(lab):
    """Protected, gate and all, with no workspace yet and a remote that serves partial clones."""
    lab.sh(
        'git worktree remove "$WT"; git branch -qD task; git -C "$TOP/origin.git" config uploadpack.allowFilter true'
    )
    lab.guard("protect", "--yes", "--mode", "revert")
    return lab
