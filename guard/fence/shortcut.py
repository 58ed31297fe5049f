"""The short way for nearly every call: its paths certainly lead to nothing that is covered. Speed counts here."""

from collections.abc import Mapping
from typing import NamedTuple

from guard.fence.calls import AT_FDCWD, SystemCall
from guard.fence.kernel import CONVENTION, FIRST_ARGUMENT, NUMBER, THREAD, Memory, Notification
from guard.fence.paths import Paths
from guard.fence.request import CREATES_ANEW, descriptor_in


class _PathFields(NamedTuple):
    """Where to find one path among a notification's fields."""

    folder: int | None
    path: int | None
    flags: int | None  # of an `open`
    looks_at_file: bool  # the call could reach a covered file through a link of either kind


def _path_fields_of(call: SystemCall) -> list[_PathFields]:
    """Empty if the paths alone cannot tell."""
    at = {name: index for index, name in enumerate(call.arguments.split(), FIRST_ARGUMENT)}
    if "how" in at or call.action in ("execute", "close"):
        return []
    flags = at.get("flags") if call.action == "open" else None
    looks_at_file = call.action in ("open", "chmod", "truncate", "setxattr")
    fields = [_PathFields(at.get("folder"), at.get("path"), flags, looks_at_file)]
    if "source" in at:
        fields.append(_PathFields(at.get("source_folder"), at["source"], None, call.action == "link"))
    return fields


class Shortcut:
    """Knows where each kind of call keeps its paths."""

    def __init__(self, calls: Mapping[tuple[int, int], SystemCall]) -> None:
        self._fields = {key: _path_fields_of(call) for key, call in calls.items()}

    def is_elsewhere(self, notification: Notification, memory: Memory, paths: Paths) -> bool:
        """False leaves it to the long way."""
        fields, thread = self._fields[notification[CONVENTION], notification[NUMBER]], notification[THREAD]
        try:
            for folder, path, flags, looks_at_file in fields:
                number = AT_FDCWD if folder is None else descriptor_in(notification[folder])
                if path is None:
                    return paths.is_open_file_elsewhere(f"/proc/{thread}/fd/{number}")
                text = memory.text(thread, notification[path])
                start = "root" if text[:1] == "/" else "cwd" if number == AT_FDCWD else f"fd/{number}"
                if flags is not None and notification[flags] & CREATES_ANEW == CREATES_ANEW:
                    looks_at_file = False
                if not paths.is_elsewhere(f"/proc/{thread}/{start}", text, looks_at_file):
                    return False
        except Exception:
            return False
        return bool(fields)
