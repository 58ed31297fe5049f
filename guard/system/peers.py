"""Who is at the other end of a Unix socket, and whether that process sees the same files as this one."""

import os
import socket
import struct

from guard.system.files import has_proc

# macOS's numbers, which Python does not name.
_SOL_LOCAL, _LOCAL_PEERCRED, _LOCAL_PEERPID = 0, 1, 2
_VIEW = ("root", "ns/mnt", "ns/pid", "ns/user")


def peer_of(line: socket.socket) -> tuple[int, int]:
    """Return the process id and user id at the other end, as the kernel tells them."""
    if hasattr(socket, "SO_PEERCRED"):
        pid, uid, _ = struct.unpack("iII", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        return pid, uid
    _, uid = struct.unpack_from("II", line.getsockopt(_SOL_LOCAL, _LOCAL_PEERCRED, 76))
    return line.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID), uid


def has_same_view(pid: int) -> bool:
    """Whether a process sees the same files. In a sandbox, a container or a chroot it does not."""
    try:
        return not has_proc() or all(os.path.samefile(f"/proc/{pid}/{part}", f"/proc/self/{part}") for part in _VIEW)
    except OSError:
        return False
