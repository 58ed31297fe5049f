"""The watcher's small second process, which holds the leases and looks at the writers that they stop.

A writer waits 45 seconds for a lease whose holder does not answer. So the holder is not the watcher,
which may be busy or stopped, and a kernel timer kills it unless it keeps coming back to its loop.
Being apart, it also takes no time from the disarming of a hook.
"""

import ctypes
import marshal
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

from guard.engine.writers.leases import Leases
from guard.engine.writers.process import look_at
from guard.engine.writers.sighting import HelperRequest, Sighting

_REQUESTS_PER_ROUND = 100
_MAX_REQUEST_BYTES = 8192
_LOOP_SECONDS = 0.45
_DEADLINE_NANOSECONDS = 950_000_000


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
