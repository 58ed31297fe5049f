"""The system calls that the fence stops, and the seccomp filter that stops them."""

import errno
import os
from typing import Literal, NamedTuple

from guard.system.seccomp import (
    ALLOW,
    CALL_CONVENTION,
    CALL_NUMBER,
    CONVENTIONS,
    EQUALS,
    HAS_ANY_BIT,
    IS_AT_LEAST,
    NOTIFY,
    X32_BIT,
    Program,
    assemble,
    fail_with,
    load,
    load_argument,
    when,
)

Action = Literal[
    "open", "rename", "link", "symlink", "unlink", "mkdir", "mknod", "chmod", "truncate", "setxattr", "execute", "close"
]

AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_EMPTY_PATH = -100, 0x100, 0x200, 0x400, 0x1000
WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# A private copy is handed over under one of these numbers. So the filter can stop its `close`, and no other.
COPY_DESCRIPTORS = range(1000, 1016)
# No process can have this descriptor. The filter answers its `close` with an error that the kernel never would.
_TELLTALE_DESCRIPTOR, _TELLTALE_ERROR = 0x7FFF6775, errno.EALREADY


class SystemCall(NamedTuple):
    """What a call does, its arguments in order, and its number under each calling convention."""

    action: Action
    arguments: str
    x86_64: int | None
    i386: int | None
    aarch64: int | None
    arm: int | None
    implied_flags: int = 0


CALLS = {
    "open": SystemCall("open", "path flags mode", 2, 5, None, 5),
    "creat": SystemCall("open", "path mode", 85, 8, None, 8, os.O_WRONLY | os.O_CREAT | os.O_TRUNC),
    "openat": SystemCall("open", "folder path flags mode", 257, 295, 56, 322),
    "openat2": SystemCall("open", "folder path how", 437, 437, 437, 437),
    "rename": SystemCall("rename", "source path", 82, 38, None, 38),
    "renameat": SystemCall("rename", "source_folder source folder path", 264, 302, 38, 329),
    "renameat2": SystemCall("rename", "source_folder source folder path flags", 316, 353, 276, 382),
    "link": SystemCall("link", "source path", 86, 9, None, 9),
    "linkat": SystemCall("link", "source_folder source folder path flags", 265, 303, 37, 330),
    "symlink": SystemCall("symlink", "text path", 88, 83, None, 83),
    "symlinkat": SystemCall("symlink", "text folder path", 266, 304, 36, 331),
    "unlink": SystemCall("unlink", "path", 87, 10, None, 10),
    "unlinkat": SystemCall("unlink", "folder path flags", 263, 301, 35, 328),
    "rmdir": SystemCall("unlink", "path", 84, 40, None, 40, AT_REMOVEDIR),
    "mkdir": SystemCall("mkdir", "path mode", 83, 39, None, 39),
    "mkdirat": SystemCall("mkdir", "folder path mode", 258, 296, 34, 323),
    "mknod": SystemCall("mknod", "path mode", 133, 14, None, 14),
    "mknodat": SystemCall("mknod", "folder path mode", 259, 297, 33, 324),
    "chmod": SystemCall("chmod", "path mode", 90, 15, None, 15),
    "fchmod": SystemCall("chmod", "folder mode", 91, 94, 52, 94),
    "fchmodat": SystemCall("chmod", "folder path mode", 268, 306, 53, 333),
    "fchmodat2": SystemCall("chmod", "folder path mode flags", 452, 452, 452, 452),
    "truncate": SystemCall("truncate", "path length", 76, 92, 45, 92),
    "truncate64": SystemCall("truncate", "path", None, 193, None, 193),
    "setxattr": SystemCall("setxattr", "path text value size", 188, 226, 5, 226),
    "lsetxattr": SystemCall("setxattr", "path text value size", 189, 227, 6, 227, AT_SYMLINK_NOFOLLOW),
    "fsetxattr": SystemCall("setxattr", "folder text value size", 190, 228, 7, 228),
    "setxattrat": SystemCall("setxattr", "folder path flags text value_and_size", 463, 463, 463, 463),
    # At these, what was written to a private copy takes effect. A shell drops its last descriptor without a
    # `close`, so the next program must wait for the verdict.
    "execve": SystemCall("execute", "path", 59, 11, 221, 11),
    "close": SystemCall("close", "folder", 3, 6, 57, 6),
}
_IO_URING_SETUP = 425


def calls_by_number(machine: str) -> dict[tuple[int, int], SystemCall]:
    """Return the stopped calls, by the convention's code and the call's number."""
    return {
        (code, number): call
        for convention, code in CONVENTIONS[machine].items()
        for call in CALLS.values()
        if (number := getattr(call, convention)) is not None
    }


def is_inside_a_fence() -> bool:
    """Asks the filter itself: a variable could be cleared, or be inherited by a daemon outside."""
    try:
        os.close(_TELLTALE_DESCRIPTOR)
    except OSError as error:
        return error.errno == _TELLTALE_ERROR
    return False


def filter_for(machine: str) -> bytes:
    program, absent = load(CALL_CONVENTION), fail_with(errno.ENOSYS)
    for convention, code in CONVENTIONS[machine].items():
        # io_uring writes files without a call to stop. Programs do without it, as on a kernel that lacks it.
        block = load(CALL_NUMBER) + when(EQUALS, _IO_URING_SETUP, absent)
        if convention == "x86_64":
            block += when(IS_AT_LEAST, X32_BIT, absent)
        for call in CALLS.values():
            if (number := getattr(call, convention)) is not None:
                block += when(EQUALS, number, _filter_of(call))
        program += when(EQUALS, code, block + ALLOW)
    return assemble(program + absent)


def _filter_of(call: SystemCall) -> Program:
    arguments = call.arguments.split()
    if call.action == "open" and "flags" in arguments:
        return load_argument(arguments.index("flags")) + when(HAS_ANY_BIT, WRITING_FLAGS, NOTIFY) + ALLOW
    if call.action == "close":
        return (
            load_argument(0)
            + when(EQUALS, _TELLTALE_DESCRIPTOR, fail_with(_TELLTALE_ERROR))
            + when(IS_AT_LEAST, COPY_DESCRIPTORS.stop, ALLOW)
            + when(IS_AT_LEAST, COPY_DESCRIPTORS.start, NOTIFY)
            + ALLOW
        )
    return NOTIFY
