"""Read leases. The kernel holds back whoever opens a leased file for writing, and names it in /proc/locks."""

import fcntl
import os
import re
import resource
import time
from collections.abc import Callable
from contextlib import suppress

from guard.engine.writers.process import look_at
from guard.engine.writers.sighting import Sighting
from guard.system.files import open_regular

_SPARE_DESCRIPTORS = 64
_MOST_BYTES = 1 << 20  # not the snapshot's constant: importing that loads OpenSSL, a fifth of this process
_BREAKER_TIMEOUT_SECONDS = 0.005
# Writes that come before a lease is taken again go unnamed, so at first it is tried very often.
_EAGER_SECONDS, _EAGER_STEP_SECONDS = 0.1, 0.0005


class _Lease:
    """The lease on one open file."""

    def __init__(self, path: str, fd: int) -> None:
        self.path, self.fd, self.inode = path, fd, os.fstat(fd).st_ino
        self.lost_at = time.monotonic()
        self.sighting: Sighting | None = None

    def content(self) -> bytes | None:
        size = os.fstat(self.fd).st_size
        return os.pread(self.fd, size, 0) if size <= _MOST_BYTES else None

    def is_breaking(self) -> bool:
        return fcntl.fcntl(self.fd, fcntl.F_GETLEASE) != fcntl.F_RDLCK


class Leases:
    """Every lease that this process holds."""

    def __init__(self, tell: Callable[[Sighting], None]) -> None:
        self._tell = tell
        self._held: dict[str, _Lease] = {}
        self._wanted: dict[str, _Lease] = {}  # somebody has the file open for writing
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._most = most - _SPARE_DESCRIPTORS

    def keep(self, path: str) -> None:
        lease = self._held.get(path) or self._wanted.get(path)
        try:
            if lease is None or lease.inode != os.lstat(path).st_ino:
                self.drop(path)
                if self._has_room():
                    with open_regular(path) as file:
                        self._wanted[path] = _Lease(path, os.dup(file.fileno()))
        except OSError:
            self.drop(path)
        if path in self._wanted:
            self._take(self._wanted[path])

    def _has_room(self) -> bool:
        return len(self._held) + len(self._wanted) < self._most

    def adopt(self, path: str, fd: int) -> None:
        """A lease that the watcher took. Its signal may have come before it did."""
        self.drop(path)
        if not self._has_room():
            os.close(fd)
            return
        self._held[path] = _Lease(path, fd)
        if self._held[path].is_breaking():
            self.answer()

    def drop(self, path: str) -> None:
        if path in self._held and self._held[path].is_breaking():
            self.answer()
        if lease := self._held.pop(path, None) or self._wanted.pop(path, None):
            self._end_sighting(lease)
            os.close(lease.fd)

    def retake(self) -> float | None:
        """Returns how soon to try again, if that is urgent."""
        for lease in list(self._wanted.values()):
            self._take(lease)
        is_urgent = any(time.monotonic() - lease.lost_at < _EAGER_SECONDS for lease in self._wanted.values())
        return _EAGER_STEP_SECONDS if is_urgent else None

    def _take(self, lease: _Lease) -> None:
        try:
            fcntl.fcntl(lease.fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return
        except OSError:
            self.drop(lease.path)  # another user's file, or a file system without leases
            return
        self._held[lease.path] = self._wanted.pop(lease.path)
        self._end_sighting(lease)

    def _end_sighting(self, lease: _Lease) -> None:
        if lease.sighting:
            with suppress(OSError):
                self._tell(lease.sighting._replace(after=lease.content(), is_over=True))
            lease.sighting = None

    def answer(self) -> None:
        """Looks at each waiting writer, then lets it go on."""
        breaking = [lease for lease in self._held.values() if lease.is_breaking()]
        deadline = time.monotonic() + _BREAKER_TIMEOUT_SECONDS
        waiting: dict[int, set[int]] = {}
        # The signal comes just before the writer is listed. One that will not wait never is.
        while any(lease.inode not in waiting for lease in breaking) and time.monotonic() < deadline:
            waiting = _waiting_writers()
        for lease in breaking:
            with suppress(OSError):
                pids = waiting.get(lease.inode, set())
                process = look_at(min(pids)) if len(pids) == 1 else None
                lease.sighting = Sighting(lease.path, time.time(), process, lease.inode, lease.content())
                self._tell(lease.sighting)
            with suppress(OSError):
                fcntl.fcntl(lease.fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            lease.lost_at = time.monotonic()
            self._wanted[lease.path] = self._held.pop(lease.path)


def _waiting_writers() -> dict[int, set[int]]:
    """By inode. Each is listed on a line of its own below the lease that it waits for."""
    with open("/proc/locks") as file:
        table = file.read()
    waiting: dict[int, set[int]] = {}
    for inode, lines in re.findall(r"BREAKING +\w+ +\d+ \w+:\w+:(\d+) .*\n((?:\d+: +->.*\n)+)", table):
        waiting.setdefault(int(inode), set()).update(map(int, re.findall(r"BREAKER +\w+ +(\d+)", lines)))
    return waiting
