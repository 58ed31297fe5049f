"""What the gate is to say at a later commit. Nothing here is signed, and nothing here decides anything."""

import os
from collections.abc import Iterable
from contextlib import suppress

from guard.core.model.snapshot import digest_of
from guard.core.text.redact import escape
from guard.system.files import read_or_empty, write_quickly

_MOST_LINES = 200


class Reminders:
    """The keys that have stopped work. A store that takes no writes only makes the gate say less."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def note_refusal(self, keys: Iterable[str]) -> list[str]:
        """Returns those of the keys that have caused a refusal before, in any repository."""
        path, keys = f"{self._folder}/refused-{digest_of(b'')[:24]}", list(keys)
        earlier = _lines_in(path)
        with suppress(OSError):  # see the class
            write_quickly(path, "\n".join([*dict.fromkeys((*earlier, *keys))][-_MOST_LINES:]).encode())
        return [key for key in keys if key in earlier]


def _lines_in(path: str) -> list[str]:
    return [escape(line) for line in os.fsdecode(read_or_empty(path, 1 << 20)).splitlines()]
