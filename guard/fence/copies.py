"""Private copies: what a program writes to in place of a file of the surface, and how that lands."""

import errno
import fcntl
import os
import stat
import threading
import weakref
from contextlib import suppress

import psutil

from guard.core.model.snapshot import MAX_FILE_BYTES
from guard.fence.judge import WriteJudge
from guard.fence.request import StoppedCall
from guard.git.overlay import Write
from guard.system.files import names_in

COPY_NAME = "guard-copy"
# Of all the copies that are open at one time.
MAX_COPY_BYTES = 64 << 20
TOO_LARGE = f"The hooks and config files that are open for writing may hold {MAX_COPY_BYTES >> 20} MiB in all"
# The others say how to find or create a file, which is done by now.
_KEPT_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK | os.O_TRUNC


def write_at(path: str, info: os.stat_result | None = None) -> Write | None:
    """What stands at a path now. `info` is for a descriptor's link in /proc, which is followed."""
    try:
        info = info or os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    mode = stat.S_IMODE(info.st_mode)
    if stat.S_ISLNK(info.st_mode):
        return Write(link=os.readlink(path))
    if stat.S_ISDIR(info.st_mode):
        return Write(None, mode)
    if not stat.S_ISREG(info.st_mode):
        return Write(mode=mode, is_special=True)
    if info.st_size > MAX_FILE_BYTES:
        return Write(bytes(MAX_FILE_BYTES + 1), mode)  # it is judged by its size, and untouched zeros take no memory
    with open(path, "rb") as file:
        return Write(file.read(min(os.fstat(file.fileno()).st_size, MAX_FILE_BYTES + 1)), mode)


class Copy:
    """A file in memory that stands for `path`. `start` is what stood there when `call` opened it."""

    def __init__(self, path: str, start: Write | None, call: StoppedCall) -> None:
        self.path, self.call, self._start = path, call, start
        self.writer, self.session = call.process, os.getsid(call.thread)  # it may have ended by the verdict
        self.error = 0  # once it has failed to land
        self.finished_at: float | None = None  # for the timekeeper
        self._is_finished, self._lock = False, threading.Lock()
        with open(os.memfd_create(COPY_NAME, os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING), "wb") as file:
            if start and start.content and not call.flags & os.O_TRUNC:
                file.write(start.content)
                file.flush()
            # guard's own descriptor only reads, so that a lease can tell whether anyone still writes.
            self._fd = os.open(f"/proc/self/fd/{file.fileno()}", os.O_RDONLY)
        weakref.finalize(self, os.close, self._fd)
        self.handle = f"/proc/self/fd/{self._fd}"
        self.for_the_writer = os.open(self.handle, call.flags & _KEPT_FLAGS)  # the caller closes it
        os.fchmod(self._fd, start.mode if start else call.new_mode)

    @property
    def size(self) -> int:
        return os.fstat(self._fd).st_size

    def is_finished(self) -> bool:
        """The kernel gives no read lease on a file that is open for writing."""
        with suppress(BlockingIOError):
            if not self._is_finished:
                fcntl.fcntl(self._fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                self._is_finished = True
        return self._is_finished

    def is_behind(self, link: str) -> bool:
        try:
            return os.readlink(link).startswith(f"/memfd:{COPY_NAME}") and os.path.samefile(link, self.handle)
        except OSError:
            return False

    def is_last_descriptor(self, pid: int) -> bool:
        """Whether the process that opened it has just one, and has passed none on to a child."""

        def count_in(each: int) -> int:
            with suppress(OSError):
                return sum(self.is_behind(f"/proc/{each}/fd/{fd}") for fd in names_in(f"/proc/{each}/fd"))
            return 0

        if pid != self.writer.pid or count_in(pid) != 1:
            return False
        return not any(count_in(child.pid) for child in psutil.Process(pid).children(recursive=True))

    def discard(self, error: int) -> None:
        """Frees its memory, and makes every further write to it fail."""
        self.error = error
        with suppress(OSError):  # it is finished, and so goes with its last descriptor
            os.fchmod(self._fd, 0o600)
            with open(os.open(self.handle, os.O_WRONLY | os.O_NONBLOCK), "wb") as file:
                fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_GROW)
                file.truncate(0)

    def settle(self, judge: WriteJudge) -> None:
        """Lands what has been written since the last time, or sets `error`."""
        with self._lock:
            try:
                if not self.error and not self._land_if_admitted(judge):
                    self.discard(errno.EPERM)
            except Exception as error:
                judge.report_failure(self.path, error)
                self.discard(getattr(error, "errno", None) or errno.EPERM)
            except BaseException:  # it is overdue, and its writer has been told that it failed
                self.discard(errno.EPERM)
                raise

    def _land_if_admitted(self, judge: WriteJudge) -> bool:
        info = os.fstat(self._fd)
        if info.st_size > MAX_COPY_BYTES:
            raise OSError(errno.EFBIG, TOO_LARGE)
        own = Write(os.pread(self._fd, info.st_size, 0), stat.S_IMODE(info.st_mode))
        if own == self._start:
            return True
        standing = write_at(self.path)
        if own != standing:
            write = self._on_top_of(standing, own)
            if not judge.admits({self.path: write}, self.call):
                return False
            land(self.path, standing, write)
        self._start = own
        return True

    def _on_top_of(self, standing: Write | None, own: Write) -> Write:
        """Others may have changed the file since it was opened. What was appended goes after their work."""
        was, now, mine = content_of(self._start), content_of(standing), content_of(own)
        has_own_mode = standing is None or (self._start is not None and own.mode != self._start.mode)
        mode = standing.mode if standing and not has_own_mode else own.mode
        if self.call.flags & (os.O_APPEND | os.O_TRUNC) == os.O_APPEND and mine.startswith(was):
            return Write(now + mine[len(was) :], mode)
        if now != was:
            raise _changed_meanwhile()
        return Write(mine, mode)


def content_of(write: Write | None) -> bytes:
    return write.content if write and write.content else b""


def _changed_meanwhile() -> OSError:
    return OSError(errno.ESTALE, "Something else changed the file while it was open. Make the change again")


def land(path: str, standing: Write | None, write: Write) -> None:
    """Write in place, as the program would have: a temporary file would be a finding. A failure leaves what stood."""
    old, new = content_of(standing), content_of(write)
    is_append = new.startswith(old)
    flags = os.O_RDWR | os.O_NOFOLLOW
    if is_append:
        flags |= os.O_APPEND
    if standing is None:
        flags |= os.O_CREAT | os.O_EXCL
    with open(os.open(path, flags, write.mode & 0o700), "r+b", buffering=0) as file:
        if not is_append and file.read() != old:
            raise _changed_meanwhile()
        size = os.fstat(file.fileno()).st_size
        try:
            done = len(old) if is_append else 0
            while done < len(new):
                done += os.pwrite(file.fileno(), new[done:], done)
            if not is_append:
                file.truncate(len(new))
        except BaseException:
            if not is_append:
                os.pwrite(file.fileno(), old, 0)
            file.truncate(size)
            if standing is None:
                os.unlink(path)
            raise
        if standing is None or standing.mode != write.mode:
            os.fchmod(file.fileno(), write.mode)
