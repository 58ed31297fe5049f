import os
import shutil
import signal
import subprocess
import tempfile

import pytest
from hypothesis import settings
from lab import Lab, tool

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--fresh-processes", action="store_true", help="start a new interpreter for every guard command")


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


@pytest.fixture
def lab(request):
    # Short, because sockets live below it and their paths have a limit.
    top = tempfile.mkdtemp(prefix="lab-")
    fresh = request.node.get_closest_marker("fresh_processes") or request.config.getoption("--fresh-processes")
    lab = Lab(top, preload=not fresh)
    yield lab
    planted_command_ran = lab.ran.exists()
    subprocess.run(["chmod", "-R", "u+rwX", top], check=False)
    shutil.rmtree(top, ignore_errors=True)
    assert not planted_command_ran
