"""Reads git's traces. They come through a folder and never a socket: a stalled reader would freeze git."""

import os
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from guard.core.syntax.git_command import WRITING_COMMANDS
from guard.engine.writers.trace_folder import (
    FOLDER_PREFIX,
    folder_behind,
    remove_traces,
    trace_config_path,
    trace_target,
)
from guard.engine.writers.traces import Trace, is_trace_name, named_command, parse_trace
from guard.git import locate
from guard.store.folders import Folders
from guard.system.files import make_private_folder, names_in, open_regular, stamp_of
from guard.system.processes import is_running
from guard.watcher.unchecked import TRACED_COMMANDS, is_suspect

# Git creates this at `trace2.maxFiles`, and traces nothing while it is there.
_DISCARD_FILE = "git-trace2-discard"
_HEAD_BYTES = 256 << 10
_TAIL_BYTES = 4 << 10
_MAX_KEPT = 2000
_KEPT_SECONDS = 120
_NAMELESS_SECONDS = 5
_LONGEST_COMMAND_SECONDS = 600
_BUSY_SECONDS, _IDLE_SECONDS = 0.1, 1.0
# A clone may be filling a submodule's git directory. The rest can cause a notice.
_KEPT_COMMANDS = {
    *WRITING_COMMANDS,
    "clone",
    "symbolic-ref",
    "update-ref",
    "replace",
    "worktree",
    "gc",
    *TRACED_COMMANDS,
}
_UNITS_RUNTIME_DIRECTORY = "dotgit-guard-watcher"
# Its input ends when the watcher does, however that comes about. The paths are variables, so that whoever kills
# every process with guard in its command line spares it.
_CLEANER = 'trap "" HUP INT TERM; read -r nothing; rm -f -- "$LINK"; rm -rf -- "$FOLDER"'


class _Ended(NamedTuple):
    """The trace of a command that has ended."""

    trace: Trace
    read_at: float


def _read(folder: str, name: str) -> Trace | None:
    """Return the trace in a file. None too for most commands that change nothing shared, which are most of all."""
    with suppress(OSError), open_regular(f"{folder}/{name}") as file:
        content = file.read(_HEAD_BYTES)
        if len(content) == _HEAD_BYTES:
            file.seek(-_TAIL_BYTES, os.SEEK_END)
            content = content.rpartition(b"\n")[0] + b"\n" + file.read(_TAIL_BYTES).partition(b"\n")[2]
        if not (command := named_command(content)) or command in _KEPT_COMMANDS:
            return parse_trace(name, content)
    return None


class TraceFolder:
    """The link at `path`, the folder behind it, and a waiting shell that removes both if the watcher is killed."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._folder = ""
        self._cleaner: subprocess.Popen[bytes] | None = None

    def keep_open(self) -> None:
        """Makes whatever is missing. A logout, for one, deletes the folder. Raises OSError."""
        if not os.path.isdir(self._folder):
            self.leave_open()
            self._folder = self._open_folder()
        if self._cleaner is None or self._cleaner.poll() is not None:
            self.leave_open()
            self._cleaner = self._start_cleaner()
        if folder_behind(self.path) != self._folder:
            remove_traces(self.path)
            make_private_folder(os.path.dirname(self.path))
            os.symlink(self._folder, self.path)

    def leave_open(self) -> None:
        """Let the folder outlive this watcher, for a successor that takes it over."""
        if cleaner := self._cleaner:
            self._cleaner = None
            cleaner.kill()
            cleaner.communicate()

    def close(self) -> None:
        if cleaner := self._cleaner:
            self._cleaner = None
            cleaner.communicate()
        remove_traces(self.path)

    def _open_folder(self) -> str:
        inherited = folder_behind(self.path)
        if os.path.isdir(inherited):
            return inherited
        folder = f"{_folder_in_memory() or os.path.dirname(self.path)}/{FOLDER_PREFIX}{os.urandom(6).hex()}"
        make_private_folder(folder)
        return folder

    def _start_cleaner(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            ["/bin/sh", "-c", _CLEANER],
            env={"PATH": os.pathsep.join((os.defpath, *os.get_exec_path())), "LINK": self.path, "FOLDER": self._folder},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,  # launchd, or a closed terminal, ends the watcher's whole group
        )


def _folder_in_memory() -> str:
    """Return a folder that a reboot empties. systemd also removes the unit's own when it kills the whole unit."""
    candidates = [os.environ.get("XDG_RUNTIME_DIR", "")]
    if os.path.basename(units := os.environ.get("RUNTIME_DIRECTORY", "")) == _UNITS_RUNTIME_DIRECTORY:
        candidates.insert(0, units)
    for folder in candidates:
        if os.path.isabs(folder) and os.access(folder, os.W_OK) and os.stat(folder).st_uid == os.geteuid():
            return folder
    return ""


class TraceReader:
    """The watcher's job of emptying that folder. Command lines can hold secrets, so they do not stay on disk."""

    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self._lock = threading.Lock()
        self._stamp: object = None
        self._is_closed = False
        self._folder: TraceFolder | None = None
        self._ended: deque[_Ended] = deque(maxlen=_MAX_KEPT)
        self._running: list[Trace] = []
        # By git directory, what to call when a git there may have got past the checks. That raises no other event.
        self.on_suspect: dict[str, Callable[[], None]] = {}

    def step(self) -> float:
        with self._lock:
            self._follow_config()
            if self._folder:
                with suppress(OSError):  # the next step tries again
                    self._folder.keep_open()
            return _BUSY_SECONDS if self._empty() else _IDLE_SECONDS

    def traces(self) -> list[Trace]:
        """Return the traces of the writing commands that are running or ended lately."""
        with self._lock:
            self._empty()
            return [*(ended.trace for ended in self._ended), *self._running]

    def close(self, *, for_successor: bool = False) -> None:
        """Git traces nothing from now on, unless the next watcher is to read on where this one stops."""
        with self._lock, suppress(OSError):
            folder, self._folder, self._is_closed = self._folder, None, True
            if folder and for_successor:
                folder.leave_open()
            elif folder:
                folder.close()

    def _follow_config(self) -> None:
        stamp = stamp_of(trace_config_path(self._folders))
        if self._is_closed or stamp == self._stamp:
            return
        target, self._stamp = trace_target(self._folders), stamp
        if self._folder and (target is None or target.folder != self._folder.path):
            with suppress(OSError):
                self._folder.close()
            self._folder = None
        if target and self._folder is None:
            self._folder = TraceFolder(target.folder)

    def _empty(self) -> bool:
        """Whether there was anything to remove."""
        now, running, removed = time.monotonic(), [], False
        while self._ended and now - self._ended[0].read_at > _KEPT_SECONDS:
            self._ended.popleft()
        if self._folder is None:
            return False
        folder = self._folder.path
        with suppress(OSError):
            for name in names_in(folder):
                if not is_trace_name(name) and name != _DISCARD_FILE:
                    continue
                trace = _read(folder, name)
                if trace and _is_worth_waiting_for(trace):
                    if trace.command:
                        running.append(trace)
                    continue
                if trace and trace.succeeded and trace.command in _KEPT_COMMANDS:
                    self._ended.append(_Ended(trace, now))
                    self._report_if_suspect(trace)
                with suppress(OSError):
                    os.unlink(f"{folder}/{name}")
                    removed = True
        self._running = running
        return removed

    def _report_if_suspect(self, trace: Trace) -> None:
        here = locate.locate(trace.process.folder) if trace.process.folder and is_suspect(trace) else None
        if here and (report := self.on_suspect.get(here.repo.git_dir)):
            report()


def _is_worth_waiting_for(trace: Trace) -> bool:
    age = abs(time.time() - trace.started)
    if trace.ended is not None or not trace.command:
        return trace.ended is None and age < _NAMELESS_SECONDS
    # A git in a sandbox has another pid here, so a young one gets the benefit of the doubt.
    is_alive = age < _NAMELESS_SECONDS or is_running(trace.process.pid)
    return trace.command in _KEPT_COMMANDS and is_alive and age < _LONGEST_COMMAND_SECONDS
