"""Notices changes by looking again and again, at the few places that are not worth a stream of events."""

import os
import stat
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from guard.core.model.snapshot import MAX_FOLDER_ENTRIES
from guard.watcher.events import Interest

_SHORTEST_ROUND_SECONDS = 0.2
# Keeps the cost of a second the same, however many places there are.
_SECONDS_PER_NAME = 0.002

# By name. None is for a name under which nothing stands.
_Stamps = dict[str, tuple[int, ...] | None]


class Poller:
    """A thread that reports each name in a folder whose inode, size or times have changed."""

    def __init__(self, on_change: Callable[[Interest, str], None]) -> None:
        self._on_change = on_change
        self._lock = threading.Lock()
        self._stamps: dict[Interest, _Stamps] = {}
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="polling", daemon=True)
        self._thread.start()

    def add(self, interest: Interest) -> None:
        if interest not in self._stamps:
            stamps = _stamps_of(interest)
            with self._lock:
                self._stamps[interest] = stamps

    def remove(self, interest: Interest) -> None:
        with self._lock:
            self._stamps.pop(interest, None)

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        names = 0
        while not self._closed.wait(max(_SHORTEST_ROUND_SECONDS, names * _SECONDS_PER_NAME)):
            with self._lock:
                known = list(self._stamps.items())
            names = sum(self._look_again(interest, stamps) for interest, stamps in known)

    def _look_again(self, interest: Interest, stamps: _Stamps) -> int:
        """Returns how many names it looked at. One that is new here counts as changed: it may have, since its read."""
        now = _stamps_of(interest)
        changed = {name for name, _ in now.items() ^ stamps.items()}
        stamps.clear()
        stamps.update(now)
        for name in changed:
            self._on_change(interest, name)
        return len(now)


def _stamps_of(interest: Interest) -> _Stamps:
    wanted = interest.names
    names = [] if wanted is None else list(wanted)
    if wanted is None:
        with suppress(OSError), os.scandir(interest.path) as entries:  # a folder that has gone holds nothing
            names = [entry.name for entry in islice(entries, MAX_FOLDER_ENTRIES + 1)]
    return {name: _stamp(os.path.join(interest.path, name)) for name in names}


def _stamp(path: str) -> tuple[int, ...] | None:
    try:
        info = os.lstat(path)
    except OSError:
        return None
    # A folder's times change with whatever comes and goes in it.
    times = () if stat.S_ISDIR(info.st_mode) else (info.st_size, info.st_mtime_ns, info.st_ctime_ns)
    return info.st_ino, info.st_mode, *times
