"""Whether a fence can stand here. This module is safe to import on any system."""

import errno
import os
import sys

from guard.fence.calls import CONVENTIONS, filter_for, is_inside_a_fence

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


def why_no_fence() -> str:
    """Empty if a fence can stand, or does. Otherwise completes the sentence "A fence cannot stand here: ..."."""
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
    import socket

    from guard.fence.kernel import Memory, install_filter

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
        if number := (ours.recv(1) or bytes([errno.EPERM]))[0]:
            if number == errno.EBUSY and "microsoft" in os.uname().release.lower():
                return _MIRRORED_NETWORKING
            return _REASONS.get(number, f"the kernel refuses its filter ({os.strerror(number)})")
        Memory().read(child, id(program), 1)
    except OSError:
        return _NO_MEMORY_ACCESS
    finally:
        ours.close()
        os.waitpid(child, 0)
    return ""
