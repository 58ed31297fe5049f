"""The short way for nearly every call: its paths certainly lead to nothing that is covered. Speed counts here."""

import os
import stat
from typing import NamedTuple

from guard.fence.calls import AT_FDCWD, SystemCall, calls_by_number
from guard.fence.covered import Covered
from guard.fence.kernel import CONVENTION, FIRST_ARGUMENT, NUMBER, THREAD, Memory, Notification
from guard.fence.request import CREATES_ANEW, descriptor_in, plain_folder

_MAX_REMEMBERED_FOLDERS = 20_000
_NO_NAMES = ("", ".", "..")


class _PathFields(NamedTuple):
    """The indexes at which a notification has one path's arguments, each 0 if the call has none."""

    folder: int
    text: int
    open_flags: int
    looks_at_file: bool  # whether the call could reach a covered file through a link of either kind


def _path_fields_of(call: SystemCall) -> list[_PathFields]:
    """Return the fields of each of a call's paths, or none if the paths alone cannot tell."""
    at = {name: index for index, name in enumerate(call.arguments.split(), FIRST_ARGUMENT)}
    if "how" in at or call.action in ("execute", "close"):
        return []
    flags = at.get("flags", 0) if call.action == "open" else 0
    looks_at_file = call.action in ("open", "chmod", "truncate", "setxattr")
    fields = [_PathFields(at.get("folder", 0), at.get("path", 0), flags, looks_at_file)]
    if "source" in at:
        fields.append(_PathFields(at.get("source_folder", 0), at["source"], 0, call.action == "link"))
    return fields


class Shortcut:
    """Trusts one `stat` through /proc, but only for a folder that the long way has led to as well."""

    def __init__(self, covered: Covered) -> None:
        self._covered = covered
        self._fields = {key: _path_fields_of(call) for key, call in calls_by_number(os.uname().machine).items()}
        self._folders: dict[tuple[str, int, int], str] = {}  # real paths, by spelling and inode

    def forget(self) -> None:
        """Forget the known folders. One may have moved, or its inode gone to a new one."""
        self._folders = {}

    def is_elsewhere(self, notification: Notification, memory: Memory) -> bool:
        """Whether the call surely concerns nothing covered. False leaves it to the long way."""
        fields, thread = self._fields[notification[CONVENTION], notification[NUMBER]], notification[THREAD]
        try:
            for folder, path, flags, looks_at_file in fields:
                number = descriptor_in(notification[folder]) if folder else AT_FDCWD
                start = f"/proc/{thread}/cwd" if number == AT_FDCWD else f"/proc/{thread}/fd/{number}"
                if not path:
                    return not (self._covered.may_matter(os.readlink(start)) or self._covered.path_of(os.stat(start)))
                text = memory.text(thread, notification[path])
                if text[:1] == "/":
                    start = f"/proc/{thread}/root"
                if not self._is_name_elsewhere(thread, start, text):
                    return False
                is_new = flags and notification[flags] & CREATES_ANEW == CREATES_ANEW
                if looks_at_file and not is_new and self._may_be_linked(f"{start}/{text.rstrip('/')}"):
                    return False
        except Exception:
            return False
        return bool(fields)

    def _is_name_elsewhere(self, thread: int, start: str, text: str) -> bool:
        folder, _, name = text.rstrip("/").rpartition("/")
        if name in _NO_NAMES or name == ".git":  # a worktree may have moved since its folder was learnt
            return False
        real = self._real_folder(thread, start, folder)
        return real is not None and not self._covered.may_matter(f"{real}/{name}")

    def _real_folder(self, thread: int, start: str, folder: str) -> str | None:
        info = os.stat(handle := f"{start}/{folder}")
        key = folder, info.st_dev, info.st_ino
        if (real := self._folders.get(key)) is None:
            # A new folder mostly lies in a known one, and then needs no walk.
            above, _, name = folder.rpartition("/")
            if name in _NO_NAMES or self._may_be_linked(handle):
                real = plain_folder(self._covered, thread, start, folder, key[1:])
            elif (real := self._real_folder(thread, start, above)) is not None:
                real += f"/{name}"
            if len(self._folders) > _MAX_REMEMBERED_FOLDERS:
                self.forget()
            if real is not None:
                self._folders[key] = real = real.rstrip("/")
        return real

    def _may_be_linked(self, handle: str) -> bool:
        try:
            info = os.lstat(handle)
        except FileNotFoundError:
            return False
        return stat.S_ISLNK(info.st_mode) or self._covered.path_of(info) is not None
