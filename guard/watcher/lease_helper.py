"""The watcher's small second process, which holds the leases and looks at the writers that they stop.

The kernel holds back whoever opens a file with a read lease for writing, and names it in /proc/locks.
A writer waits 45 seconds for a lease whose holder does not answer. So the holder is not the watcher,
which may be busy or stopped, and a kernel timer kills it unless it keeps coming back to its loop.
Being apart, it also takes no time from the disarming of a hook.
"""

import ctypes
import fcntl
import marshal
import os
import re
import resource
import select
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from guard.engine.writers.process import HelperRequest, Sighting, look_at
from guard.system.files import open_regular

_REQUESTS_PER_ROUND = 100
_MAX_REQUEST_BYTES = 8192
_LOOP_SECONDS = 0.45
_DEADLINE_NANOSECONDS = 950_000_000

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
        """Take over a lease that the watcher took. Its signal may have come before it did."""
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
    """Return the waiting pids by inode. The kernel lists each on a line below the lease that it waits for."""
    with open("/proc/locks") as file:
        table = file.read()
    waiting: dict[int, set[int]] = {}
    for inode, lines in re.findall(r"BREAKING +\w+ +\d+ \w+:\w+:(\d+) .*\n((?:\d+: +->.*\n)+)", table):
        waiting.setdefault(int(inode), set()).update(map(int, re.findall(r"BREAKER +\w+ +(\d+)", lines)))
    return waiting


class _DeadMansSwitch:
    """SIGKILL, because no other signal ends a process that was stopped."""

    def __init__(self) -> None:
        self._library, self._timer = ctypes.CDLL("librt.so.1", use_errno=True), ctypes.c_void_p()
        event = (ctypes.c_int * 16)()  # struct sigevent: a pointer, the signal, and 0 for SIGEV_SIGNAL
        event[ctypes.sizeof(ctypes.c_void_p) // ctypes.sizeof(ctypes.c_int)] = signal.SIGKILL
        if self._library.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(self._timer)):
            raise OSError(ctypes.get_errno(), "timer_create failed")
        self._setting = (ctypes.c_long * 4)(0, 0, 0, _DEADLINE_NANOSECONDS)

    def reset(self) -> None:
        self._library.timer_settime(self._timer, 0, self._setting, None)


def serve(watcher: socket.socket) -> None:
    def tell(sighting: Sighting) -> None:
        with suppress(OSError):  # a watcher that does not read loses the sighting, and holds up nobody
            watcher.send(sighting.encode())

    signal.signal(signal.SIGIO, lambda *_: None)
    look_at(os.getpid())  # loads psutil before a writer has to wait for it
    watcher.setblocking(False)
    signals, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    switch, leases = _DeadMansSwitch(), Leases(tell)
    while True:
        switch.reset()
        select.select([signals, watcher.fileno()], [], [], leases.retake() or _LOOP_SECONDS)
        switch.reset()
        with suppress(BlockingIOError):
            os.read(signals, 65536)
            leases.answer()
        for request, path, fds in _requests(watcher):
            if fds:
                leases.adopt(path, fds[0])
            elif request == "echo":
                tell(Sighting("", time.time(), None))
            elif request == "keep":
                leases.keep(path)
            else:
                leases.drop(path)


def _requests(watcher: socket.socket) -> Iterator[tuple[HelperRequest, str, list[int]]]:
    with suppress(BlockingIOError):
        for _ in range(_REQUESTS_PER_ROUND):
            message, fds, _, _ = socket.recv_fds(watcher, _MAX_REQUEST_BYTES, 1)
            if not message:
                raise ConnectionResetError
            request, path = marshal.loads(message)
            yield request, path, fds


if __name__ == "__main__":
    with suppress(ConnectionError):
        serve(socket.socket(fileno=sys.stdin.fileno()))
