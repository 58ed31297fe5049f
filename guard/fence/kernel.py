"""Seccomp's user notification, as seccomp_unotify(2) describes it, and access to a stopped process's memory."""

import ctypes
import errno
import fcntl
import mmap
import os
import select
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 36, 38
_SECCOMP = {"x86_64": 317, "aarch64": 277}
_SET_MODE_FILTER = 1
# No slowing of speculation; a listener; and once a call is received, only a fatal signal ends it (Linux 5.19).
_FILTER_FLAGS = 4 | 8 | 32
_RECEIVE, _SEND, _IS_WAITING, _ADD_FD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103, 0x40082104
_CONTINUE, _SYNC_WAKE_UP, _ADD_AS_NUMBER, _ADD_AND_SEND = 1, 1, 1, 2

# The id, the thread, flags, the call's number, its convention, the instruction pointer, and six arguments.
NOTIFICATION = struct.Struct("QI4xiI8x6Q")
_ANSWER = struct.Struct("QqiI")
_EMPTY = bytes(NOTIFICATION.size)
_REMEMBERED_CALLS = 1024
_PAGE_BYTES, _USUAL_PATH_BYTES, _MAX_PATH_BYTES = 4096, 256, 4096

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result


def _switch_on(option: int) -> None:
    _checked(_libc.prctl(option, *map(ctypes.c_ulong, (1, 0, 0, 0))))


def adopt_orphans() -> None:
    _switch_on(_PR_SET_CHILD_SUBREAPER)


def install_filter(program: bytes) -> int:
    """For this thread and all that it starts. Returns the listener."""
    _switch_on(_PR_SET_NO_NEW_PRIVS)
    instructions = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    return _checked(_libc.syscall(_SECCOMP[os.uname().machine], _SET_MODE_FILTER, _FILTER_FLAGS, header))


def raw_stat(path: str) -> bytes:
    """A `struct stat` as the kernel fills it in."""
    number, size = {"x86_64": (262, 144), "aarch64": (79, 128)}[os.uname().machine]
    result = ctypes.create_string_buffer(size)
    _checked(_libc.syscall(number, -1, os.fsencode(path), result, 0))
    return result.raw


class Notification(NamedTuple):
    """A call that waits for its answer."""

    id: int
    thread: int
    number: int
    convention: int
    arguments: tuple[int, ...]

    @classmethod
    def of(cls, fields: tuple[int, ...]) -> "Notification":
        return cls(fields[0], fields[1], fields[2], fields[3], fields[4:])


class CallListener:
    """Receives and answers stopped calls.

    The kernel tells of each call once. So calls are received into `ledger`, a file in memory that outlives this
    process, and a successor finds there the ones that were left waiting.
    """

    def __init__(self, fd: int, ledger: int) -> None:
        self.fd, self.ledger = fd, ledger
        os.ftruncate(ledger, NOTIFICATION.size * (1 + _REMEMBERED_CALLS))
        self._calls = mmap.mmap(ledger, 0)
        # `fcntl.ioctl` would receive into a copy, and a kill could come before that is written back.
        self._receiving = fd, ctypes.c_ulong(_RECEIVE), ctypes.byref(ctypes.c_char.from_buffer(self._calls))
        self._remembered = 0
        with suppress(OSError):  # before Linux 6.6, each call takes longer
            fcntl.ioctl(fd, _SET_FLAGS, _SYNC_WAKE_UP)

    def receive(self) -> Iterator[tuple[int, ...]]:
        """The fields of each call's `NOTIFICATION`, until the last process behind the filter has gone."""
        while True:
            self._calls[: NOTIFICATION.size] = _EMPTY
            if _libc.ioctl(*self._receiving) == 0:
                yield NOTIFICATION.unpack_from(self._calls)
            elif ctypes.get_errno() not in (errno.ENOENT, errno.EINTR):  # the caller has gone; this was stopped
                _checked(-1)
            elif self.is_deserted():
                return

    def remember_last(self) -> None:
        """For a call that is not answered before the next is received."""
        self._remembered = self._remembered % _REMEMBERED_CALLS + 1
        self._calls.move(self._remembered * NOTIFICATION.size, 0, NOTIFICATION.size)

    def left_waiting(self) -> list[Notification]:
        calls = {fields for fields in NOTIFICATION.iter_unpack(self._calls[:]) if fields[1]}
        return [Notification.of(fields) for fields in sorted(calls) if self.is_waiting(fields[0])]

    def is_waiting(self, call_id: int) -> bool:
        try:
            fcntl.ioctl(self.fd, _IS_WAITING, struct.pack("Q", call_id))
        except OSError:
            return False
        return True

    def answer(self, call_id: int, error: int | None = None) -> None:
        """None lets the kernel make the call. Otherwise it is not made, and fails with `error` unless that is 0."""
        try:
            fcntl.ioctl(self.fd, _SEND, _ANSWER.pack(call_id, 0, -(error or 0), _CONTINUE if error is None else 0))
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.EINPROGRESS):  # the caller was killed, or was given a file
                raise

    def answer_with_file(self, call_id: int, fd: int, number: int | None, flags: int) -> None:
        """The call returns a copy of `fd`: as `number`, or as the lowest that is free."""
        how = _ADD_AND_SEND | (_ADD_AS_NUMBER if number else 0)
        fcntl.ioctl(self.fd, _ADD_FD, struct.pack("QIIII", call_id, how, fd, number or 0, flags & os.O_CLOEXEC))

    def is_deserted(self, *, wait: bool = False) -> bool:
        """Whether the last process behind the filter has gone."""
        poll = select.poll()
        poll.register(self.fd, 0)
        while (events := poll.poll(None if wait else 0)) and not events[0][1] & select.POLLHUP and wait:
            pass  # the kernel reports an error when a signal interrupts its look
        return any(event & select.POLLHUP for _, event in events)


class Memory:
    """Reads and writes other processes' memory. Each thread needs its own."""

    def __init__(self) -> None:
        self._buffer = ctypes.create_string_buffer(_PAGE_BYTES)
        self._view = memoryview(self._buffer).cast("B")
        self._here = (ctypes.c_size_t * 2)(ctypes.addressof(self._buffer), _PAGE_BYTES)
        self._there = (ctypes.c_size_t * 2)()
        self._read = _libc.process_vm_readv

    def read(self, thread: int, address: int, size: int) -> bytes:
        self._there[0], self._there[1] = address, size
        return self._view[: _checked(self._read(thread, self._here, 1, self._there, 1, None))].tobytes()

    def text(self, thread: int, address: int) -> str:
        text = b""
        while len(text) < _MAX_PATH_BYTES:
            # The next page may not be mapped.
            start = address + len(text)
            more = self.read(thread, start, min(_USUAL_PATH_BYTES, _PAGE_BYTES - start % _PAGE_BYTES))
            if (end := more.find(0)) >= 0:
                return os.fsdecode(text + more[:end])
            text += more
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))

    def write(self, thread: int, address: int, content: bytes) -> None:
        self._view[: len(content)] = content
        self._there[0], self._there[1] = address, len(content)
        _checked(_libc.process_vm_writev(thread, self._here, 1, self._there, 1, None))
