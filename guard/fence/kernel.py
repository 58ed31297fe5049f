"""What the fence asks of the kernel, and whether this one allows it. This module is safe to import on any system.

That is seccomp's user notification, as seccomp_unotify(2) describes it, and access to a stopped process's memory.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import select
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress

from guard.fence.calls import filter_for, is_inside_a_fence
from guard.system.seccomp import CONVENTIONS

_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 36, 38
_SECCOMP = {"x86_64": 317, "aarch64": 277}
_SET_MODE_FILTER = 1
# No slowing of speculation; a listener; and once a call is received, only a fatal signal ends it (Linux 5.19).
_FILTER_FLAGS = 4 | 8 | 32
_RECEIVE, _SEND, _IS_WAITING, _ADD_FD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103, 0x40082104
_CONTINUE, _SYNC_WAKE_UP, _ADD_AS_NUMBER = 1, 1, 1

# A call that waits for its answer. It is a plain tuple, since a build makes tens of thousands each second.
Notification = tuple[int, ...]
ID, THREAD, NUMBER, CONVENTION, FIRST_ARGUMENT = range(5)
LEDGER_SLOTS = 1024

_NOTIFICATION = struct.Struct("QI4xiI8x6Q")
_ANSWER = struct.Struct("QqiI")
_EMPTY = bytes(_NOTIFICATION.size)
_USUAL_PATH_BYTES, _MAX_PATH_BYTES = 256, 4096
_ENCODING = sys.getfilesystemencoding()

_libc = ctypes.CDLL(None, use_errno=True)

_REASONS = {
    errno.EBUSY: "a container or another tool intercepts system calls here already, and Linux allows only one",
    errno.EINVAL: "that needs Linux 5.19 or later, with seccomp",
    errno.ENOSYS: "this kernel has no seccomp",
}
_MIRRORED_NETWORKING = (
    "WSL2's mirrored networking intercepts system calls already, and Linux allows only one. "
    "Set networkingMode=NAT in .wslconfig, then run `wsl --shutdown`"
)
_NO_MEMORY_ACCESS = "a process may not read its children's memory here (see the sysctl kernel.yama.ptrace_scope)"


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result


def _switch_on(option: int) -> None:
    _checked(_libc.prctl(option, *map(ctypes.c_ulong, (1, 0, 0, 0))))


def adopt_orphans() -> None:
    _switch_on(_PR_SET_CHILD_SUBREAPER)


def install_filter(program: bytes) -> int:
    """Install the filter for this thread and all that it starts. Return the listener."""
    _switch_on(_PR_SET_NO_NEW_PRIVS)
    instructions = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    return _checked(_libc.syscall(_SECCOMP[os.uname().machine], _SET_MODE_FILTER, _FILTER_FLAGS, header))


class CallListener:
    """Receives and answers stopped calls.

    The kernel tells of each call once. So each thread receives into its own slot of `ledger`, a file in memory that
    outlives this process, and a successor finds there the calls that were left waiting.
    """

    def __init__(self, fd: int, ledger: int) -> None:
        self.fd, self.ledger = fd, ledger
        os.ftruncate(ledger, _NOTIFICATION.size * LEDGER_SLOTS)
        self._slots = mmap.mmap(ledger, 0)
        with suppress(OSError):  # before Linux 6.6, each call takes longer
            fcntl.ioctl(fd, _SET_FLAGS, _SYNC_WAKE_UP)

    def receive(self, slot: int) -> Iterator[Notification]:
        """Yield each call, until the last process behind the filter has gone."""
        start = slot * _NOTIFICATION.size
        place = slice(start, start + _NOTIFICATION.size)
        # `fcntl.ioctl` would receive into a copy, and a kill could come before that is written back.
        request, into = ctypes.c_ulong(_RECEIVE), ctypes.byref(ctypes.c_char.from_buffer(self._slots, start))
        while True:
            self._slots[place] = _EMPTY
            if _libc.ioctl(self.fd, request, into) == 0:
                yield _NOTIFICATION.unpack_from(self._slots, start)
            elif ctypes.get_errno() not in (errno.ENOENT, errno.EINTR):  # the caller has gone; this was stopped
                _checked(-1)
            elif self.is_deserted():
                return

    def left_waiting(self) -> dict[int, Notification]:
        """Return the calls that were received and never answered, by slot."""
        calls = enumerate(_NOTIFICATION.iter_unpack(self._slots[:]))
        return {slot: call for slot, call in calls if call[THREAD] and self._is_waiting(call[ID])}

    def _is_waiting(self, call_id: int) -> bool:
        try:
            fcntl.ioctl(self.fd, _IS_WAITING, struct.pack("Q", call_id))
        except OSError:
            return False
        return True

    def answer(self, call_id: int, result: int | None = None) -> None:
        """Have the call return `result`, an error's number if negative. None lets the kernel make the call."""
        if result is None:
            answer = _ANSWER.pack(call_id, 0, 0, _CONTINUE)
        else:
            answer = _ANSWER.pack(call_id, max(result, 0), min(result, 0), 0)
        try:
            fcntl.ioctl(self.fd, _SEND, answer)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.EINPROGRESS):  # the caller was killed, or has its answer
                raise

    def give_file(self, call_id: int, fd: int, number: int | None, flags: int) -> int:
        """Gives the caller a duplicate of `fd`, as `number` or as the lowest that is free, and returns which."""
        request = struct.pack("QIIII", call_id, _ADD_AS_NUMBER if number else 0, fd, number or 0, flags & os.O_CLOEXEC)
        return _checked(_libc.ioctl(self.fd, ctypes.c_ulong(_ADD_FD), request))

    def is_deserted(self, *, wait: bool = False) -> bool:
        """Whether the last process behind the filter has gone."""
        poll = select.poll()
        poll.register(self.fd, 0)
        while True:
            has_hung_up = any(events & select.POLLHUP for _, events in poll.poll(None if wait else 0))
            # The kernel reports an error when a signal interrupts its look, and then the wait goes on.
            if has_hung_up or not wait:
                return has_hung_up


class Memory:
    """Reads other processes' memory. Each thread needs its own."""

    def __init__(self) -> None:
        self._buffer = mmap.mmap(-1, _MAX_PATH_BYTES)
        self._here = (ctypes.c_size_t * 2)(ctypes.addressof(ctypes.c_char.from_buffer(self._buffer)), _MAX_PATH_BYTES)
        self._there = (ctypes.c_size_t * 2)()

    def read(self, thread: int, address: int, size: int) -> bytes:
        self._there[0], self._there[1] = address, size
        return self._buffer[: _checked(_libc.process_vm_readv(thread, self._here, 1, self._there, 1, None))]

    def text(self, thread: int, address: int) -> str:
        """The kernel reads as far as pages are mapped, and fails only if the first is not."""
        for size in (_USUAL_PATH_BYTES, _MAX_PATH_BYTES):
            text, end, _ = self.read(thread, address, size).partition(b"\0")
            if end:
                return text.decode(_ENCODING, "surrogateescape")
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))


def why_no_fence() -> str:
    """Return the end of the sentence "A fence cannot stand here: ...", or "" if one can stand, or does."""
    if sys.platform != "linux":
        return "that needs Linux"
    if is_inside_a_fence():
        return ""
    if os.uname().machine not in CONVENTIONS or sys.maxsize < 1 << 32:
        return "that needs a 64-bit Python on x86-64 or arm64"
    if not os.path.exists("/proc/self/stat") or os.readlink("/proc/self") != str(os.getpid()):
        return "that needs this process's own /proc"
    return _try_in_a_child()


def _try_in_a_child() -> str:
    program, (ours, theirs) = filter_for(os.uname().machine), socket.socketpair()
    if (child := os.fork()) == 0:
        try:
            ours.close()
            try:
                install_filter(program)
                theirs.send(b"\0")
            except OSError as error:
                theirs.send(bytes([error.errno or errno.EINVAL]))
            theirs.recv(1)
        finally:
            os._exit(0)
    theirs.close()
    try:
        reply = ours.recv(1)
        number = reply[0] if reply else errno.EPERM
        if number:
            if number == errno.EBUSY and "microsoft" in os.uname().release.lower():
                return _MIRRORED_NETWORKING
            return _REASONS.get(number, f"the kernel refuses its filter ({os.strerror(number)})")
        Memory().read(child, id(program), 1)
    except OSError:
        return _NO_MEMORY_ACCESS
    finally:
        ours.close()
        with suppress(ChildProcessError):  # the caller ignores SIGCHLD
            os.waitpid(child, 0)
    return ""
