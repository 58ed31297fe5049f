"""Notes: what guard remembers for a while, such as that it has said something already.

A note is a small JSON file in its topic's folder. It expires when the file is older than the topic allows, and the
next new note of that topic removes it. A note that is lost, or that the store does not take, stops nothing.
"""

import json
import math
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from guard.core.errors import GuardError
from guard.core.model.snapshot import MAX_TEXT_BYTES, digest_of
from guard.store.documents import Documents
from guard.store.folders import Folders
from guard.store.keys import Keys
from guard.system.files import names_in, read_or_empty, write_quickly

_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_MAX_BYTES = 8 * MAX_TEXT_BYTES

Topic = Literal[
    "activity",
    "agent-alerts",
    "agent-told",
    "calls",
    "ended-calls",
    "lost-writes",
    "lost-writes-told",
    "new-clones",
    "own-worktrees",
    "refused-keys",
    "repeats",
    "restores",
    "stopped-watcher",
    "uninstalled",
    "used-passes",
]


class _Terms(NamedTuple):
    """How the notes of one topic are kept."""

    seconds: float
    most: int = 5000
    is_signed: bool = False  # for a note that makes the watcher hold an alert back


_TERMS: dict[Topic, _Terms] = {
    "activity": _Terms(5 * _MINUTE, is_signed=True),
    "agent-alerts": _Terms(_DAY),
    "agent-told": _Terms(7 * _DAY),
    "calls": _Terms(15 * _MINUTE),
    "ended-calls": _Terms(2 * _MINUTE),
    "lost-writes": _Terms(7 * _DAY, most=500),  # long enough for work that is left over a weekend
    "lost-writes-told": _Terms(7 * _DAY),
    "new-clones": _Terms(15 * _MINUTE, is_signed=True),  # long enough for a first `npm install`
    "own-worktrees": _Terms(30 * _DAY),
    "refused-keys": _Terms(90 * _DAY),
    "repeats": _Terms(90 * _DAY, is_signed=True),
    "restores": _Terms(_DAY),
    "stopped-watcher": _Terms(_HOUR),
    "uninstalled": _Terms(math.inf, is_signed=True),  # until `guard install`
    "used-passes": _Terms(2 * _DAY),  # longer than a pass lasts
}


def note_name(text: str) -> str:
    """Return a file name that stands for any text."""
    return digest_of(text.encode(errors="backslashreplace"))[:24]


class Notes:
    """The notes of one topic, or of one repository within it. Make one for each use."""

    def __init__(self, topic: Topic, folders: Folders, keys: Keys, repo_id: str = "") -> None:
        self._terms = _TERMS[topic]
        # Counts of repeats record a person's review, so they are backed up with the data.
        parent = folders.data if topic == "repeats" else f"{folders.state}/notes"
        self._folder = os.path.join(parent, topic, repo_id)
        self._signed = Documents(topic, self._folder, keys) if self._terms.is_signed else None
        self._has_removed_expired = False

    def path(self, name: str) -> str:
        return os.path.join(self._folder, f"{name}.json")

    def _is_expired(self, written: float) -> bool:
        # A time far ahead was written before the clock was set back.
        return abs(time.time() - written) >= self._terms.seconds

    def written_at(self, name: str) -> float | None:
        """Return when the note was saved, or None if there is none or it has expired."""
        try:
            written = os.lstat(self.path(name)).st_mtime
        except OSError:
            return None
        return None if self._is_expired(written) else written

    def names(self, prefixes: str | tuple[str, ...] = "") -> list[str]:
        """Return the names of the notes that have not expired."""
        try:
            files = names_in(self._folder)
        except OSError:
            return []
        names = [file.removesuffix(".json") for file in files if file.startswith(prefixes) and file.endswith(".json")]
        return [name for name in names if self.written_at(name) is not None]

    def load(self, name: str) -> dict[str, Any] | None:
        """Return the note's fields, or None if it is absent, expired or damaged."""
        if self.written_at(name) is None:
            return None
        if self._signed:
            return self._signed.load_if_sound(name)
        try:
            fields = json.loads(read_or_empty(self.path(name), _MAX_BYTES))
        except (ValueError, RecursionError):
            return None
        return fields if isinstance(fields, dict) else None

    def load_all(self, prefixes: str | tuple[str, ...] = "") -> list[dict[str, Any]]:
        loaded = map(self.load, self.names(prefixes))
        return [fields for fields in loaded if fields is not None]

    def save(self, name: str, fields: Mapping[str, Any] | None = None) -> bool:
        """Write the note, or start its time afresh. Return whether the store took it."""
        is_new = not os.path.lexists(self.path(name))
        try:
            if self._signed:
                self._signed.save(name, fields or {})
            else:
                write_quickly(self.path(name), json.dumps(fields or {}).encode())
            if is_new and not self._has_removed_expired:
                self._remove_expired()
        except (GuardError, OSError):  # an agent's sandbox may keep the store read-only
            return False
        return True

    def remove(self, name: str) -> None:
        with suppress(OSError):  # it has gone already, or will expire
            os.unlink(self.path(name))

    def is_first_time(self, occasion: str) -> bool:
        """Note the occasion, and return whether it was new. With a read-only store it is new every time."""
        name = note_name(occasion)
        if self.load(name) is not None:
            return False
        self.save(name)
        return True

    def _remove_expired(self) -> None:
        """Remove what has expired, and the oldest notes beyond the topic's limit."""
        self._has_removed_expired = True
        written: dict[str, float] = {}
        for file in names_in(self._folder):
            path = os.path.join(self._folder, file)
            with suppress(OSError):  # another process is clearing up too
                written[path] = os.lstat(path).st_mtime
        for rank, path in enumerate(sorted(written, key=written.__getitem__, reverse=True)):
            if rank >= self._terms.most or self._is_expired(written[path]):
                with suppress(OSError):  # as above
                    os.unlink(path)
