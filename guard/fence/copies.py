"""Private copies: what a program writes to in place of a file of the surface."""

import fcntl
import os
import stat
import weakref
from contextlib import suppress

import psutil

from guard.core.snapshot import MAX_FILE_BYTES
from guard.git.disk import Write
from guard.system.files import names_in, read_or_empty

# The others say how to find or create a file, which is done by now.
_KEPT_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK | os.O_TRUNC


def content_at(path: str) -> bytes:
    """A byte past the limit is enough to be judged as too large."""
    with open(path, "rb") as file:
        return file.read(min(os.fstat(file.fileno()).st_size, MAX_FILE_BYTES + 1))


class Copy:
    """A file in memory. With `extends`, it stands for that file on disk, and is being added to."""

    def __init__(self, content: bytes, mode: int, *, extends: str = "") -> None:
        with open(os.memfd_create("guard-copy"), "wb") as file:
            file.write(content)
            # Only for reading, so that a lease can tell whether anyone else still writes.
            self._fd = os.open(f"/proc/self/fd/{file.fileno()}", os.O_RDONLY)
        weakref.finalize(self, os.close, self._fd)
        self.handle = f"/proc/self/fd/{self._fd}"
        self.extends, self._start = extends, content if extends else b""
        self.is_handed_out = False
        os.fchmod(self._fd, mode)

    @property
    def mode(self) -> int:
        return stat.S_IMODE(os.fstat(self._fd).st_mode)

    def open(self, flags: int) -> int:
        """A program may create a file that it could not open again, so the mode does not count."""
        os.fchmod(self._fd, (mode := self.mode) | 0o600)
        try:
            return os.open(self.handle, flags & _KEPT_FLAGS)
        finally:
            os.fchmod(self._fd, mode)
            self.is_handed_out = True

    def is_being_written(self) -> bool:
        """The kernel gives no read lease on a file that is open for writing."""
        if self.is_handed_out:
            with suppress(BlockingIOError):
                fcntl.fcntl(self._fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                fcntl.fcntl(self._fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
                self.is_handed_out = False
        return self.is_handed_out

    def is_behind(self, handle: str) -> bool:
        try:
            return os.path.samestat(os.stat(handle), os.fstat(self._fd))
        except OSError:
            return False

    def descriptors_in(self, pid: int) -> int:
        """How many that process and its descendants have of it."""
        pids = [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]
        return sum(self.is_behind(f"/proc/{each}/fd/{fd}") for each in pids for fd in names_in(f"/proc/{each}/fd"))

    def as_write(self) -> Write:
        content = os.pread(self._fd, min(os.fstat(self._fd).st_size, MAX_FILE_BYTES + 1), 0)
        if self.extends and content.startswith(self._start):
            # Others may have changed the file since. What was added goes after their work.
            content = read_or_empty(self.extends, MAX_FILE_BYTES) + content[len(self._start) :]
        return Write(content, self.mode)
