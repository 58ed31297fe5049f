"""A stopped call's arguments, whichever of its family the program used."""

import os
import re
import struct
from functools import cached_property

from guard.engine.writers.process import Process, look_at
from guard.fence.calls import AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, SystemCall
from guard.fence.kernel import FIRST_ARGUMENT, ID, THREAD, Memory, Notification
from guard.fence.paths import Operand
from guard.system.files import read_proc

CREATES_ANEW = os.O_CREAT | os.O_EXCL
_OPEN_HOW, _RESOLVE_IN_ROOT = struct.Struct("QQQ"), 0x10
# An access list, as the kernel takes it.
_LIST_HEADER_BYTES, _MOST_LIST_BYTES = 4, 4092
_OWNER, _GROUP, _MASK, _OTHERS = 0x1, 0x4, 0x10, 0x20


def descriptor_in(argument: int) -> int:
    """The kernel reads only the low half, as a signed number."""
    return (argument & 0xFFFFFFFF ^ 0x80000000) - 0x80000000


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
        """An access list sets the mode too, as `cp -a` does it. None if `setxattr` sets anything else."""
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
        """Of a file that this call creates."""
        return self.mode & 0o7777 & ~int(self._status.get(b"Umask", b"22"), 8)

    @cached_property
    def process(self) -> Process:
        program = os.fsdecode(self._status.get(b"Name", b""))
        return look_at(self.pid) or Process(self.pid, (program,), "", {}, (), is_whole=False)
