"""The watcher as a user service: a systemd unit on Linux, a launchd agent on macOS."""

import os
import plistlib
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from importlib.resources import files as package_files
from typing import Protocol

from guard import __version__
from guard.core.errors import GuardError
from guard.core.text.redact import safe_text
from guard.setup.user_files import Files
from guard.store.heartbeat import read_heartbeat
from guard.store.store import WATCHER_LOCK, Store
from guard.system.files import read_or_empty
from guard.system.interpreter import PACKAGE_FOLDER, python_command

_SERVICE = "dotgit-guard.service"
_SWEEP_UNITS = ("dotgit-guard-sweep.service", "dotgit-guard-sweep.timer")
_LABEL = "dotgit-guard.watcher"
# A service starts with none of the shell's variables, and must still find the same store and config.
_CARRIED_VARIABLES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "GIT_CONFIG_GLOBAL")
_TIMEOUT_SECONDS = 320
# launchd gives an agent 20 s to end before it kills it.
_BOOTSTRAP_TRIES, _BOOTSTRAP_PAUSE_SECONDS = 50, 0.5


_START_SECONDS = 60
_STOP_SECONDS = 15


class Manager(Protocol):
    """The system's way to keep a user's program running."""

    log_command: str
    restart_command: str

    def files(self, *, with_sweep: bool) -> Files:
        """Return the service's files. They name guard's version, so that an upgrade restarts the service."""

    def installed_files(self) -> list[str]: ...

    def is_reachable(self) -> bool: ...

    def start(self, *, has_changed: bool) -> None: ...

    def stop(self) -> None:
        """Stop the service, before its files are removed."""

    def reload(self) -> None: ...


def find_manager() -> Manager | None:
    if sys.platform == "darwin":
        return Launchd()
    return Systemd() if shutil.which("systemctl") else None


def _environment() -> dict[str, str]:
    # Only git's folder, since the rest of this shell's PATH may lead into a worktree.
    git = os.path.dirname(os.path.abspath(shutil.which("git") or "/usr/bin/git"))
    path = os.pathsep.join(dict.fromkeys((git, "/usr/local/bin", "/usr/bin", "/bin")))
    return {"PATH": path, **{name: os.environ[name] for name in _CARRIED_VARIABLES if os.environ.get(name)}}


def _call(*argv: str) -> str | None:
    """Call the service manager. Return None if it succeeded, else what it said."""
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        return safe_text(str(error))
    return safe_text(os.fsdecode(done.stderr).strip()) if done.returncode else None


def _require(manager: Manager, *argv: str) -> None:
    if (said := _call(*argv)) is not None:
        raise GuardError(f"`{' '.join(argv)}` failed: {said}", f"See why with: {manager.log_command}")


def _unit_word(word: str) -> str:
    escaped = "".join(chr(b) if 32 <= b < 127 and b not in b"\\\"'" else f"\\x{b:02x}" for b in os.fsencode(word))
    return '"' + escaped.replace("%", "%%") + '"'


def render_unit(name: str, command: list[str], environment: Mapping[str, str]) -> bytes:
    text = package_files(__package__).joinpath("units", name).read_text()
    # systemd expands `$` in arguments, but not in the program's path.
    words = " ".join(_unit_word(word.replace("$", "$$") if n else word) for n, word in enumerate(command))
    variables = "".join(f"Environment={_unit_word(f'{variable}={value}')}\n" for variable, value in environment.items())
    text = text.replace("ExecStart=/usr/bin/env guard", f"{variables}ExecStart={words}")
    return f"# From guard {__version__}. To change it, use: systemctl --user edit {name}\n{text}".encode()


class Systemd:
    """The watcher as a systemd user unit."""

    log_command = f"journalctl --user -u {_SERVICE}"
    restart_command = f"systemctl --user restart {_SERVICE}"

    @cached_property
    def _folder(self) -> str:
        """Return where systemd looks, which goes by the variables that it started with, not by this shell's."""
        argv = ["systemctl", "--user", "show", "--property=UnitPath", "--value"]
        with suppress(OSError, ValueError, subprocess.TimeoutExpired):
            said = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS).stdout
            # The search path starts with a neighbour of the user's own folder.
            for folder in shlex.split(os.fsdecode(said))[:1]:
                if folder.endswith("/systemd/user.control"):
                    return os.path.realpath(folder.removesuffix(".control"))
        return os.path.realpath(os.path.expanduser("~/.config/systemd/user"))

    def _has(self, name: str) -> bool:
        return os.path.lexists(f"{self._folder}/{name}")

    def _enabled_units(self) -> list[str]:
        return [name for name in (_SERVICE, _SWEEP_UNITS[1]) if self._has(name)]

    def files(self, *, with_sweep: bool) -> Files:
        names = (_SERVICE, *(_SWEEP_UNITS if with_sweep or self._has(_SWEEP_UNITS[1]) else ()))
        return {f"{self._folder}/{name}": render_unit(name, python_command(), _environment()) for name in names}

    def installed_files(self) -> list[str]:
        return [f"{self._folder}/{name}" for name in (_SERVICE, *_SWEEP_UNITS) if self._has(name)]

    def is_reachable(self) -> bool:
        return _call("systemctl", "--user", "show-environment") is None

    def start(self, *, has_changed: bool) -> None:
        self.reload()
        _require(self, "systemctl", "--user", "enable", *self._enabled_units())
        _require(self, "systemctl", "--user", "restart" if has_changed else "start", *self._enabled_units())

    def stop(self) -> None:
        _require(self, "systemctl", "--user", "disable", "--now", *self._enabled_units())

    def reload(self) -> None:
        _require(self, "systemctl", "--user", "daemon-reload")


class Launchd:
    """The watcher as a launchd agent."""

    def __init__(self) -> None:
        self._path = os.path.realpath(os.path.expanduser(f"~/Library/LaunchAgents/{_LABEL}.plist"))
        self._log, self._domain = os.path.expanduser("~/Library/Logs/dotgit-guard.log"), f"gui/{os.getuid()}"
        self.log_command = "tail ~/Library/Logs/dotgit-guard.log"
        self.restart_command = f"launchctl kickstart -k {self._domain}/{_LABEL}"

    def files(self, *, with_sweep: bool) -> Files:
        if with_sweep:
            raise GuardError("The sweep timer needs systemd.", "Run `guard workspace sweep --all --yes` from cron.")
        agent = {
            "Label": _LABEL,
            "ProgramArguments": [*python_command(), "watch"],
            "EnvironmentVariables": {**_environment(), "GUARD_VERSION": __version__},
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ProcessType": "Interactive",  # a throttled watcher would lose every race with a commit
            "StandardErrorPath": self._log,
        }
        return {self._path: plistlib.dumps(agent)}

    def installed_files(self) -> list[str]:
        return [self._path] if os.path.lexists(self._path) else []

    def is_reachable(self) -> bool:
        return _call("launchctl", "print", self._domain) is None

    def start(self, *, has_changed: bool) -> None:
        if has_changed:
            self.stop()
        elif _call("launchctl", "kickstart", f"{self._domain}/{_LABEL}") is None:
            return
        # `bootout` returns before the agent has gone, and until then `bootstrap` fails with error 5.
        bootstrap = "launchctl", "bootstrap", self._domain, self._path
        for _ in range(_BOOTSTRAP_TRIES):
            if _call(*bootstrap) is None:
                return
            time.sleep(_BOOTSTRAP_PAUSE_SECONDS)
        _require(self, *bootstrap)

    def stop(self) -> None:
        _call("launchctl", "bootout", f"{self._domain}/{_LABEL}")  # fails if it is not loaded

    def reload(self) -> None:
        """launchd reads an agent's file when it is bootstrapped."""


def how_to_start_watcher() -> str:
    manager = find_manager()
    if manager is None or not manager.is_reachable():
        return "guard watch"
    return manager.restart_command if manager.installed_files() else "guard install"


def outdated_watcher(store: Store) -> int | None:
    """The pid of a running watcher that will never take up this copy of guard by itself."""
    heartbeat = read_heartbeat(store.folders)
    if heartbeat and not heartbeat.stopped and heartbeat.package != PACKAGE_FOLDER and store.watcher_is_running():
        return heartbeat.pid
    return None


def stop_background_watcher(store: Store, pid: int) -> bool:
    """Whether it has ended."""
    import psutil  # slow to import

    try:
        process = psutil.Process(pid)
        # The pid comes from a file, and may be of another pid namespace.
        is_watcher = any(file.path == f"{store.folders.state}/locks/{WATCHER_LOCK}" for file in process.open_files())
        if not is_watcher:
            return False
        process.terminate()
    except (psutil.Error, ValueError):
        return False
    return not store.locks.is_held(WATCHER_LOCK, patience=_STOP_SECONDS)


def start_in_background(store: Store) -> str:
    """Start the watcher where there is no service manager. Return the path of its log, once it is watching."""
    path = f"{store.folders.state}/watcher.log"
    with open(path, "wb") as log:
        quiet = subprocess.DEVNULL
        watch = [*python_command(), "watch"]
        watcher = subprocess.Popen(watch, stdin=quiet, stdout=quiet, stderr=log, cwd="/", start_new_session=True)
    deadline = time.monotonic() + _START_SECONDS
    while b"watching " not in read_or_empty(path, 1 << 20):
        if watcher.poll() is not None or time.monotonic() > deadline:
            raise GuardError("The watcher did not start.", "See why with: guard watch")
        time.sleep(0.02)
    return path
