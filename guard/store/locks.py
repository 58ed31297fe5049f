"""Locks between guard's own processes. The kernel frees them when a process dies."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from guard.core.errors import GuardError
from guard.system.files import make_private_folder


class BusyError(GuardError):
    """Another guard process holds the lock."""


def _acquire(fd: int, operation: int, patience: float) -> bool:
    deadline = time.monotonic() + patience
    while True:
        try:
            fcntl.flock(fd, operation | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.005)
        else:
            return True


class Locks:
    """Named locks, as files in one folder."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    @contextmanager
    def hold(self, name: str, patience: float = 30) -> Iterator[None]:
        make_private_folder(self._folder)
        fd = os.open(f"{self._folder}/{name}", os.O_RDONLY | os.O_CREAT | os.O_NONBLOCK, 0o600)
        try:
            if not _acquire(fd, fcntl.LOCK_EX, patience):
                raise BusyError("Another guard command is busy with the same thing.", "Try again when it ends.")
            yield
        finally:
            os.close(fd)

    def is_held(self, name: str, patience: float = 0) -> bool:
        """Whether it is still held after waiting that long. Works in a read-only store."""
        try:
            fd = os.open(f"{self._folder}/{name}", os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return False
        try:
            return not _acquire(fd, fcntl.LOCK_SH, patience)
        finally:
            os.close(fd)
