"""Reads git's traces. They come through a folder and never a socket: a stalled reader would freeze git."""

import os
import threading
import time
from collections import deque
from contextlib import suppress

from guard.core.rules.git_command import WRITING_COMMANDS
from guard.engine.writers.spool_folder import SpoolFolder, trace_config_path, trace_target
from guard.engine.writers.traces import Trace, is_trace_name, named_command, parse_trace
from guard.store.folders import Folders
from guard.system.files import names_in, open_regular, stamp_of
from guard.system.processes import is_running

# Git creates this at `trace2.maxFiles`, and traces nothing while it is there.
_DISCARD_FILE = "git-trace2-discard"
_HEAD_BYTES = 256 << 10
_TAIL_BYTES = 4 << 10
_MAX_KEPT = 2000
_KEPT_SECONDS = 120
_NAMELESS_SECONDS = 5
_LONGEST_COMMAND_SECONDS = 600
_BUSY_SECONDS, _IDLE_SECONDS = 0.1, 1.0
# The others can cause a notice.
_KEPT_COMMANDS = WRITING_COMMANDS | {"symbolic-ref", "update-ref", "replace", "worktree", "gc"}


def _read(folder: str, name: str) -> Trace | None:
    """None too for most commands that change nothing shared, which are most of all."""
    with suppress(OSError), open_regular(f"{folder}/{name}") as file:
        content = file.read(_HEAD_BYTES)
        if len(content) == _HEAD_BYTES:
            file.seek(-_TAIL_BYTES, os.SEEK_END)
            content = content.rpartition(b"\n")[0] + b"\n" + file.read(_TAIL_BYTES).partition(b"\n")[2]
        if not (command := named_command(content)) or command in _KEPT_COMMANDS:
            return parse_trace(name, content)
    return None


class Spool:
    """The watcher's job of emptying it. Command lines can hold secrets, so they do not stay on disk."""

    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self._lock = threading.Lock()
        self._stamp: object = None
        self._is_closed = False
        self._folder: SpoolFolder | None = None
        self._ended: deque[tuple[float, Trace]] = deque(maxlen=_MAX_KEPT)
        self._running: list[Trace] = []

    def step(self) -> float:
        with self._lock:
            return _BUSY_SECONDS if self._empty() else _IDLE_SECONDS

    def traces(self) -> list[Trace]:
        """Of the writing commands that are running or ended lately."""
        with self._lock:
            self._empty()
            return [*(trace for _, trace in self._ended), *self._running]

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
            self._folder = SpoolFolder(target.folder)

    def _empty(self) -> bool:
        """Whether there was anything to remove."""
        self._follow_config()
        now, running, removed = time.monotonic(), [], False
        while self._ended and now - self._ended[0][0] > _KEPT_SECONDS:
            self._ended.popleft()
        if self._folder is None:
            return False
        folder = self._folder.path
        with suppress(OSError):
            self._folder.keep_open()
            for name in names_in(folder):
                if not is_trace_name(name) and name != _DISCARD_FILE:
                    continue
                trace = _read(folder, name)
                if trace and _is_worth_waiting_for(trace):
                    if trace.command:
                        running.append(trace)
                    continue
                if trace and trace.succeeded and trace.command in _KEPT_COMMANDS:
                    self._ended.append((now, trace))
                with suppress(OSError):
                    os.unlink(f"{folder}/{name}")
                    removed = True
        self._running = running
        return removed


def _is_worth_waiting_for(trace: Trace) -> bool:
    age = abs(time.time() - trace.started)
    if trace.ended is not None or not trace.command:
        return trace.ended is None and age < _NAMELESS_SECONDS
    # A git in a sandbox has another pid here, so a young one gets the benefit of the doubt.
    is_alive = age < _NAMELESS_SECONDS or is_running(trace.process.pid)
    return trace.command in _KEPT_COMMANDS and is_alive and age < _LONGEST_COMMAND_SECONDS
