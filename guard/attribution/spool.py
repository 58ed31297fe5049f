"""The private folder that git writes its traces to. It is never a socket: a stalled reader would freeze git."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from guard.attribution.git_commands import WRITING_COMMANDS
from guard.attribution.traces import Trace, is_trace_name, named_command, parse_trace
from guard.git.view import read_config
from guard.store.folders import Folders
from guard.system.files import make_private_folder, names_in, open_regular, remove_if_there, stamp_of
from guard.system.processes import is_running

MAX_FILES = 1000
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


class TraceTarget(NamedTuple):
    """Where git has been told to write its traces."""

    key: str
    folder: str
    is_capped: bool


def trace_config_path(folders: Folders) -> str:
    """The file that the global git config includes."""
    return f"{folders.data}/trace.gitconfig"


def trace_target(folders: Folders) -> TraceTarget | None:
    config = dict(read_config(trace_config_path(folders)))
    targets = ((key, value) for key, value in config.items() if key.endswith("target") and value and value[0] == "/")
    return next((TraceTarget(key, value.rstrip("/"), "trace2.maxfiles" in config) for key, value in targets), None)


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

    def __init__(self, folders: Folders, on_trace: Callable[[Trace], None]) -> None:
        self._folders, self._on_trace = folders, on_trace
        self._lock = threading.Lock()
        self._stamp: object = None
        self._target: TraceTarget | None = None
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

    def close(self) -> None:
        """Git traces nothing into a missing folder, which bounds a spool that has no cap."""
        with self._lock, suppress(OSError):
            if self._target and not self._target.is_capped:
                remove_spool(self._target.folder)

    def _empty(self) -> bool:
        """Whether there was anything to remove."""
        if (stamp := stamp_of(trace_config_path(self._folders))) != self._stamp:
            self._target, self._stamp = trace_target(self._folders), stamp
        now, running, removed = time.monotonic(), [], False
        while self._ended and now - self._ended[0][0] > _KEPT_SECONDS:
            self._ended.popleft()
        if self._target is None:
            return False
        folder = self._target.folder
        with suppress(OSError):
            make_private_folder(folder)
            for name in names_in(folder):
                if not is_trace_name(name) and name != _DISCARD_FILE:
                    continue
                trace = _read(folder, name)
                if trace and _is_worth_waiting_for(trace):
                    running += [trace] * bool(trace.command)
                    continue
                if trace and trace.succeeded and trace.command in _KEPT_COMMANDS:
                    self._ended.append((now, trace))
                    self._on_trace(trace)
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


def remove_spool(folder: str) -> None:
    for name in names_in(folder):
        if is_trace_name(name) or name == _DISCARD_FILE:
            remove_if_there(f"{folder}/{name}")
    with suppress(OSError):
        os.rmdir(folder)
