"""A seccomp filter that stops a command from typing into the terminal that it shares with the user's shell.

bubblewrap's other remedy, a new session, would take the terminal's job control and /dev/tty away.
"""

import errno
import os
import struct

_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C
# By machine: every calling convention that it can run, and the number of `ioctl` there.
_IOCTLS = {
    "x86_64": ((0xC000003E, 16), (0xC000003E, 0x40000000 | 514), (0xC000003E, 0x40000000 | 16), (0x40000003, 54)),
    "aarch64": ((0xC00000B7, 29), (0x40000028, 54)),
}
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
# Offsets in `struct seccomp_data`. Only the request's low half is compared, since the kernel ignores the rest.
_NUMBER, _ARCHITECTURE, _REQUEST = 0, 4, 24
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.EPERM


def keystroke_filter() -> bytes | None:
    """None on a machine whose system call numbers guard does not know."""
    ioctls = _IOCTLS.get(os.uname().machine)
    if ioctls is None:
        return None
    # An instruction's middle fields say how many to skip if the test holds, and if it does not.
    program = [
        (_LOAD, 0, 0, _REQUEST),
        (_JUMP_IF_EQUAL, 2, 0, _TIOCSTI),
        (_JUMP_IF_EQUAL, 1, 0, _TIOCLINUX),
        (_RETURN, 0, 0, _ALLOW),
    ]
    for architecture, number in ioctls:
        program += [
            (_LOAD, 0, 0, _ARCHITECTURE),
            (_JUMP_IF_EQUAL, 0, 3, architecture),
            (_LOAD, 0, 0, _NUMBER),
            (_JUMP_IF_EQUAL, 0, 1, number),
            (_RETURN, 0, 0, _REFUSE),
        ]
    program.append((_RETURN, 0, 0, _ALLOW))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)
