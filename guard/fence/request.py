"""A stopped call's arguments, whichever of its family the program used."""

import os
import re
import struct
from functools import cached_property

from guard.attribution.process import Process, look_at
from guard.fence.calls import AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, SystemCall
from guard.fence.kernel import Memory, Notification
from guard.fence.paths import Operand
from guard.system.files import read_proc

CREATES_ANEW = os.O_CREAT | os.O_EXCL
_OPEN_HOW, _RESOLVE_IN_ROOT = struct.Struct("QQQ"), 0x10


def descriptor_in(argument: int) -> int:
    """The kernel reads only the low half, as a signed number."""
    return (argument & 0xFFFFFFFF ^ 0x80000000) - 0x80000000


class StoppedCall:
    """What one thread asks of the kernel."""

    def __init__(self, notification: Notification, call: SystemCall, memory: Memory) -> None:
        self.id, self.thread, self.action = notification.id, notification.thread, call.action
        self.arguments = dict(zip(call.arguments.split(), notification.arguments, strict=False))
        self.flags = self.arguments.get("flags", 0) & 0xFFFFFFFF | call.implied_flags
        self.mode, self._resolve = self.arguments.get("mode", 0) & 0xFFFF, 0
        self.memory = memory
        if "how" in self.arguments:
            how = memory.read(self.thread, self.arguments["how"], _OPEN_HOW.size)
            self.flags, self.mode, self._resolve = _OPEN_HOW.unpack(how)

    def text(self, name: str) -> str:
        return self.memory.text(self.thread, self.arguments[name])

    @cached_property
    def operand(self) -> Operand:
        if self.action == "open":
            follows = not self.flags & os.O_NOFOLLOW and self.flags & CREATES_ANEW != CREATES_ANEW
        else:
            follows = self.action in ("chmod", "truncate", "setxattr", "stat") and not self.flags & AT_SYMLINK_NOFOLLOW
        return self._operand("folder", "path", follows, may_be_empty=self.action == "chmod")

    @cached_property
    def source(self) -> Operand:
        is_link = self.action == "link"
        return self._operand(
            "source_folder", "source", is_link and bool(self.flags & AT_SYMLINK_FOLLOW), may_be_empty=is_link
        )

    def _operand(self, folder: str, path: str, follows: bool, *, may_be_empty: bool) -> Operand:
        text = self.text(path) if path in self.arguments else ""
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
    def program(self) -> str:
        return os.fsdecode(self._status.get(b"Name", b""))

    @property
    def new_mode(self) -> int:
        """Of a file that this call creates."""
        return self.mode & 0o7777 & ~int(self._status.get(b"Umask", b"22"), 8)

    @cached_property
    def process(self) -> Process:
        return look_at(self.pid) or Process(self.pid, (self.program,), "", {}, (), is_whole=False)
