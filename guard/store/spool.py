"""The spool: everything that waits to go into the journal. Whoever uses the journal next takes it in.

| Item | File in the spool's folder | Why it waits |
|---|---|---|
| A begun incident | `INCIDENT.json`, its signed snapshot | Its revert is under way, or guard was killed in it |
| Entries | `TIME-ID.json`, signed | Another program holds the journal |
| Held entries | None: they are in this process's memory | The store takes no writes |
| A loss | `lost-NUMBER-ID`, empty, which a full disk still takes | So many held entries could not be kept |
"""

import os
import re
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress

from guard.core.errors import GuardError
from guard.core.records.journal_entry import JournalEntry
from guard.core.records.journal_text import count
from guard.store.clock import timestamp
from guard.store.documents import Documents
from guard.store.folders import Folders
from guard.store.keys import Keys
from guard.system.files import make_private_folder, names_in, remove_if_there

_MOST_HELD = 1000
_LOSS = re.compile(r"lost-(?P<number>[0-9]{1,12})-(?P<id>[0-9a-f]{10})")
_EARLIER_LOSS = re.compile(r"entries-lost-(?P<number>[0-9]{1,12})")


def new_id() -> str:
    """Return an id for a journal entry."""
    return os.urandom(5).hex()


class Spool:
    """One store's spool. Its files are safe to share between processes; whoever holds entries needs a lock."""

    def __init__(self, folders: Folders, keys: Keys) -> None:
        self.folder = folders.spool
        self.incidents = Documents("snapshot", self.folder, keys)
        self._batches = Documents("deferred-entries", self.folder, keys)
        self._held: deque[JournalEntry] = deque(maxlen=_MOST_HELD)
        self._lost = 0
        with suppress(OSError):  # the store takes no writes, so the next process does it
            self._move_in_earlier_items(folders)

    def _move_in_earlier_items(self, folders: Folders) -> None:
        """Bring in what earlier releases left in two other places."""
        deferred = f"{folders.data}/deferred"
        for name in names_in(deferred):
            make_private_folder(self.folder)
            os.rename(f"{deferred}/{name}", f"{self.folder}/{name}")
        for loss in filter(None, map(_EARLIER_LOSS.fullmatch, names_in(folders.state))):
            self._write_loss(int(loss["number"]), new_id())
            remove_if_there(f"{folders.state}/{loss.string}")
        if os.path.isdir(deferred):
            os.rmdir(deferred)

    def begun_incidents(self) -> list[str]:
        """Return the ids of the incidents whose snapshots are here. Only their repository's lock tells who is alive."""
        return [name for name in self.incidents.names() if name.isalnum()]

    def add(self, entries: Sequence[JournalEntry]) -> None:
        self._batches.save(f"{time.time_ns()}-{new_id()}", {"drafts": entries})

    def waiting_files(self) -> list[str]:
        """Return the files that the journal can take in at any time, oldest first, with losses last."""
        names = names_in(self.folder)
        return [name for name in names if _LOSS.fullmatch(name) or ("-" in name and name.endswith(".json"))]

    def entries_in(self, files: Iterable[str]) -> list[JournalEntry]:
        """Return the entries in these files. A forged or damaged file has none."""
        entries = []
        for file in files:
            if loss := _LOSS.fullmatch(file):
                with suppress(OSError):  # another process has taken it in
                    written = os.lstat(f"{self.folder}/{file}").st_mtime
                    entries.append(_loss_entry(int(loss["number"]), loss["id"], written))
            elif batch := self._batches.load_if_sound(file.removesuffix(".json")):
                entries += batch["drafts"]
        return entries

    def waiting(self) -> list[JournalEntry]:
        return self.entries_in(self.waiting_files())

    def remove(self, files: Iterable[str]) -> None:
        for file in files:
            remove_if_there(f"{self.folder}/{file}")

    @property
    def held(self) -> list[JournalEntry]:
        return list(self._held)

    def hold(self, entries: Sequence[JournalEntry]) -> None:
        """Keep the entries in memory. Beyond the limit, the oldest are lost."""
        self._lost += max(0, len(self._held) + len(entries) - _MOST_HELD)
        self._held.extend(entries)

    def forget_held(self) -> None:
        """Drop the held entries, which the journal has taken."""
        self._held.clear()

    def save_held(self) -> None:
        """Leave the held entries to the next process, or else count them as lost."""
        try:
            if self._held:
                self.add(self.held)
        except (GuardError, OSError):
            self._lost += len(self._held)
        self._held.clear()

    def record_loss(self) -> JournalEntry | None:
        """Spool an entry that says how many were lost since the last one, and return it. None if none was."""
        if not self._lost:
            return None
        entry = _loss_entry(self._lost, new_id(), time.time())
        with suppress(OSError):  # on a read-only disk, the log and the alert are the only word
            self._write_loss(self._lost, entry["id"])
            self._lost = 0
        return entry

    def _write_loss(self, number: int, id_: str) -> None:
        make_private_folder(self.folder)
        open(f"{self.folder}/lost-{number}-{id_}", "wb").close()


def _loss_entry(number: int, id_: str, seconds: float) -> JournalEntry:
    return {
        "id": id_,
        "time": timestamp(seconds),
        "repo": None,
        "kind": "store",
        "detail": f"The journal lost {count(number, 'entry', 'entries')} while the store took no writes.",
        "severity": "critical",
        "alert": True,
        "fix": "Read them in the watcher's log. What was reverted is in each repository's .git/guard-quarantine.",
    }
