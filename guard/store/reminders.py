"""What the gate is to say at a later commit. Nothing here is signed, and nothing here decides anything."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress

from guard.core.redact import escape
from guard.core.snapshot import digest_of
from guard.system.files import read_or_empty, remove_if_there, stamp_of, write_quickly

# Whoever works in a checkout a day later is somebody else.
_KEPT_SECONDS = 86_400
_MOST_LINES = 200


class Reminders:
    """Short lists of lines, in one folder. A store that takes no writes only makes the gate say less."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def _path(self, kind: str, name: str) -> str:
        return f"{self._folder}/{kind}-{digest_of(os.fsencode(name))[:24]}"

    def _add(self, path: str, lines: Iterable[str]) -> list[str]:
        """Returns the earlier ones."""
        earlier = _lines_in(path)
        with suppress(OSError):  # see the class
            write_quickly(path, "\n".join([*dict.fromkeys((*earlier, *lines))][-_MOST_LINES:]).encode())
        return earlier

    def note_undone(self, checkout: str, titles: Iterable[str]) -> None:
        """`checkout` is escaped, as a writer's worktree is."""
        self._add(self._path("undone", checkout), titles)

    def has_undone(self, checkout: str) -> bool:
        return os.path.lexists(self._path("undone", escape(checkout)))

    def take_undone(self, checkout: str) -> list[str]:
        """What was undone of this checkout's writes since it last asked."""
        stamp = stamp_of(path := self._path("undone", escape(checkout)))
        if stamp is None:
            return []
        titles = _lines_in(path) if time.time() - stamp[2] / 1e9 < _KEPT_SECONDS else []
        with suppress(OSError):  # a sandbox then hears it again
            remove_if_there(path)
        return titles

    def note_refusal(self, keys: Iterable[str]) -> list[str]:
        """Returns those of the keys that have caused a refusal before, in any repository."""
        earlier = self._add(self._path("refused", ""), keys := list(keys))
        return [key for key in keys if key in earlier]


def _lines_in(path: str) -> list[str]:
    return [escape(line) for line in os.fsdecode(read_or_empty(path, 1 << 20)).splitlines()]
