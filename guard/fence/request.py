"""A stopped call's arguments, whichever of its family the program used, and where its paths lead.

A path is followed as the kernel will follow it for the caller, and is then named as guard knows it.
"""

import errno
import os
import re
import stat
import struct
from contextlib import ExitStack
from functools import cached_property
from typing import NamedTuple

from guard.engine.writers.process import Process, look_at
from guard.fence.calls import AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, SystemCall
from guard.fence.covered import Covered, Inode, inode_of
from guard.fence.kernel import FIRST_ARGUMENT, ID, THREAD, Memory, Notification
from guard.system.files import read_proc

CREATES_ANEW = os.O_CREAT | os.O_EXCL
_OPEN_HOW, _RESOLVE_IN_ROOT = struct.Struct("QQQ"), 0x10
# An access list, as the kernel takes it.
_LIST_HEADER_BYTES, _MOST_LIST_BYTES = 4, 4092
_OWNER, _GROUP, _MASK, _OTHERS = 0x1, 0x4, 0x10, 0x20
_MAX_LINKS = 40
_PROC_ROOT_INODE = 1


def descriptor_in(argument: int) -> int:
    """The kernel reads only the low half, as a signed number."""
    return (argument & 0xFFFFFFFF ^ 0x80000000) - 0x80000000


class Operand(NamedTuple):
    """A path as a process gave it."""

    thread: int
    folder: int  # the descriptor that a relative path starts from
    text: str  # empty for that descriptor's own file
    follows: bool  # whether a link at its end is followed
    is_confined: bool = False  # `folder` stands in for the root, as `openat2` can ask

    @property
    def start(self) -> str:
        if self.text[:1] == "/" and not self.is_confined:
            return f"/proc/{self.thread}/root"
        return f"/proc/{self.thread}/cwd" if self.folder == AT_FDCWD else f"/proc/{self.thread}/fd/{self.folder}"


class ResolvedPath(NamedTuple):
    """Where an operand leads."""

    path: str  # real, and as guard's own mounts have it; empty for what has no name
    handle: str  # reaches it through the caller's mounts, while the call is being answered
    info: os.stat_result | None  # None if nothing is there

    @property
    def file_type(self) -> int:
        return stat.S_IFMT(self.info.st_mode) if self.info else 0


class StoppedCall:
    """What one thread asks of the kernel."""

    def __init__(self, notification: Notification, call: SystemCall, memory: Memory) -> None:
        self.id, self.thread, self.action = notification[ID], notification[THREAD], call.action
        self.arguments = dict(zip(call.arguments.split(), notification[FIRST_ARGUMENT:], strict=False))
        self.flags = self.arguments.get("flags", 0) & 0xFFFFFFFF | call.implied_flags
        self.mode, self._resolve = self.arguments.get("mode", 0) & 0xFFFF, 0
        self._memory = memory
        if "how" in self.arguments:
            how = memory.read(self.thread, self.arguments["how"], _OPEN_HOW.size)
            self.flags, self.mode, self._resolve = _OPEN_HOW.unpack(how)

    def text(self, name: str) -> str:
        return self._memory.text(self.thread, self.arguments[name])

    def permissions_in_access_list(self) -> int | None:
        """Return the mode that an access list sets, as `cp -a` does it. None if `setxattr` sets anything else."""
        if self.text("text") != "system.posix_acl_access":
            return None
        if "value" in self.arguments:
            address, size = self.arguments["value"], self.arguments["size"]
        else:
            address, size = struct.unpack("QI", self._memory.read(self.thread, self.arguments["value_and_size"], 12))
        if size <= _LIST_HEADER_BYTES:
            return None
        entries = self._memory.read(self.thread, address, min(size, _MOST_LIST_BYTES))[_LIST_HEADER_BYTES:]
        bits: dict[int, int] = dict(struct.iter_unpack("<HH4x", entries))
        return bits[_OWNER] << 6 | bits.get(_MASK, bits[_GROUP]) << 3 | bits[_OTHERS]

    @cached_property
    def operand(self) -> Operand:
        if self.action == "open":
            follows = not self.flags & os.O_NOFOLLOW and self.flags & CREATES_ANEW != CREATES_ANEW
        else:
            follows = self.action in ("chmod", "truncate", "setxattr") and not self.flags & AT_SYMLINK_NOFOLLOW
        return self._operand("folder", "path", follows, may_be_empty=self.action in ("chmod", "setxattr"))

    @cached_property
    def source(self) -> Operand:
        is_link = self.action == "link"
        return self._operand(
            "source_folder", "source", is_link and bool(self.flags & AT_SYMLINK_FOLLOW), may_be_empty=is_link
        )

    def _operand(self, folder: str, path: str, follows: bool, *, may_be_empty: bool) -> Operand:
        text = self.text(path) if self.arguments.get(path) else ""
        if not text and path in self.arguments and not (may_be_empty and self.flags & AT_EMPTY_PATH):
            raise FileNotFoundError
        start = descriptor_in(self.arguments.get(folder, AT_FDCWD))
        return Operand(self.thread, start, text, follows or not text, bool(self._resolve & _RESOLVE_IN_ROOT))

    @cached_property
    def _status(self) -> dict[bytes, bytes]:
        return dict(re.findall(rb"(?m)^(Name|Umask|Tgid):\t(.*)", read_proc(f"{self.thread}/status")))

    @property
    def pid(self) -> int:
        return int(self._status.get(b"Tgid", self.thread))

    @property
    def new_mode(self) -> int:
        """The mode of a file that this call creates."""
        return self.mode & 0o7777 & ~int(self._status.get(b"Umask", b"22"), 8)

    @cached_property
    def process(self) -> Process:
        program = os.fsdecode(self._status.get(b"Name", b""))
        return look_at(self.pid) or Process(self.pid, (program,), "", {}, (), is_whole=False)


def plain_folder(covered: Covered, thread: int, start: str, text: str, inode: Inode) -> str | None:
    """The real path of a folder, if the way to it does not depend on who asks, and ends at that inode."""
    with ExitStack() as stack:
        walk = _Walk(thread, stack)
        folder = walk.to_folder(walk.open(start, 0), text.split("/"))
        if walk.was_in_proc or inode_of(os.fstat(folder)) != inode:
            return None
        return _name_of(covered, f"/proc/self/fd/{folder}")


def resolve(covered: Covered, operand: Operand, stack: ExitStack) -> ResolvedPath:
    """Raises OSError where the kernel would."""
    walk = _Walk(operand.thread, stack)
    start = walk.open(operand.start, 0)
    if operand.is_confined:
        walk.root = start
    folder, name = walk.to_name(start, operand.text, operand.follows) if operand.text else (start, "")
    if name:
        handle = f"/proc/self/fd/{folder}/{name}"
        path = os.path.join(_name_of(covered, f"/proc/self/fd/{folder}"), name)
        try:
            info = os.lstat(handle)
        except FileNotFoundError:
            return ResolvedPath(path, handle, None)
    else:
        info = os.stat(handle := f"/proc/self/fd/{folder}")
        path = _name_of(covered, handle) if stat.S_ISDIR(info.st_mode) else os.readlink(handle)
        if not info.st_nlink or not path.startswith("/"):  # a removed file, a pipe or a socket
            return ResolvedPath("", handle, info)
    if operand.follows and not covered.may_matter(path):
        path = covered.path_of(info) or path
    return ResolvedPath(path, handle, info)


def _name_of(covered: Covered, handle: str) -> str:
    # A folder may be mounted anywhere, so its name goes by the nearest folder above it that guard knows.
    names = os.readlink(handle).split("/")
    for steps in range(len(names)):
        if known := covered.path_of(os.stat(handle + "/.." * steps)):
            return os.path.join(known, *names[len(names) - steps :])
    return "/".join(names)


class _Walk:
    """Follows one path name by name. Left to the kernel, links would lead to guard's root and /proc/self."""

    def __init__(self, thread: int, stack: ExitStack) -> None:
        self._thread, self._stack, self._links_left = thread, stack, _MAX_LINKS
        self.root = self.open(f"/proc/{thread}/root", 0)
        self.was_in_proc = False

    def open(self, name: str, flags: int, folder: int | None = None) -> int:
        fd = os.open(name, os.O_PATH | flags, dir_fd=folder)
        self._stack.callback(os.close, fd)
        return fd

    def to_folder(self, folder: int, names: list[str]) -> int:
        for name in names:
            if name in ("", ".") or (name == ".." and os.path.sameopenfile(folder, self.root)):
                continue
            try:
                folder = self.open(name, os.O_NOFOLLOW | os.O_DIRECTORY, folder)
            except NotADirectoryError:
                if not _is_link(folder, name):
                    raise
                folder, text = self._through_link(folder, name)
                folder = self.to_folder(folder, text.split("/"))
        return folder

    def to_name(self, folder: int, text: str, follows: bool) -> tuple[int, str]:
        """The last folder and the name in it, or the thing itself and no name."""
        *above, name = text.rstrip("/").split("/")
        if name in ("", ".", ".."):
            return self.to_folder(folder, [*above, name]), ""
        folder = self.to_folder(folder, above)
        if follows and _is_link(folder, name):
            return self.to_name(*self._through_link(folder, name), follows)
        return folder, name

    def _through_link(self, folder: int, name: str) -> tuple[int, str]:
        """Follow a link. Return where to go on from, and with which path."""
        self._links_left -= 1
        if self._links_left < 0:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        if self._is_in_proc(folder):
            self.was_in_proc = True
            if name in ("self", "thread-self"):
                return self.open(f"/proc/{self._thread}", 0), ""
            if os.fstat(folder).st_ino != _PROC_ROOT_INODE:
                return self.open(name, 0, folder), ""  # such a link leads to an open file, whatever its text
        text = os.readlink(name, dir_fd=folder)
        return self.root if text.startswith("/") else folder, text

    def _is_in_proc(self, folder: int) -> bool:
        device = os.fstat(folder).st_dev
        if os.major(device) or device == os.stat("/proc/self").st_dev:
            return not os.major(device)
        mounts = read_proc(f"{self._thread}/mountinfo").splitlines()
        return any(b" - proc " in line and line.split()[2] == b"0:%d" % os.minor(device) for line in mounts)


def _is_link(folder: int, name: str) -> bool:
    try:
        return stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode)
    except FileNotFoundError:
        return False
