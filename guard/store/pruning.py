"""Keeps the store within its settings, by removing what nothing needs any more.

Whatever is not needed goes once it is older than `keep_days`, and sooner, oldest first, while the
store is larger than `keep_megabytes`. Where it cannot tell what is needed, it keeps everything.
"""

import glob
import os
import shutil
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from guard.core.model.snapshot import Entry, Snapshot
from guard.core.records.settings import Settings
from guard.store.clock import seconds_of
from guard.store.incidents import change_key, entry_in
from guard.store.open_findings import load_open_findings
from guard.store.store import Store
from guard.system.files import names_in, remove_if_there

_DAY = 86_400
# Contents are written before the document that names them.
_YOUNG_SECONDS = 3600
# `guard status` counts the entries of this many days.
_COUNTED_DAYS = 30
_EARLIER_NOTES = ("calls", "reminders", "told", "watcher-mentioned", "reverts/*.restored")


class Pruned(NamedTuple):
    """How much one pruning removed."""

    snapshots: int
    contents: int
    entries: int
    excess: int  # the bytes by which what had to stay is over the limit


class _Kept(NamedTuple):
    """An incident's snapshot, with what it holds on to."""

    time: float
    name: str
    change: str
    digests: tuple[str, ...]
    quarantined: tuple[str, ...]
    was_left_in_place: bool = False  # so it needs no review once it has been approved, or has gone


def prune(store: Store, settings: Settings, now: float | None = None) -> Pruned:
    """Raises DamagedStoreError, and leaves contents and snapshots alone, if a baseline cannot be read."""
    with store.locks.hold("pruning"):
        return _Pruner(store, settings, time.time() if now is None else now).run()


class _Pruner:
    """One pass over the store."""

    def __init__(self, store: Store, settings: Settings, now: float) -> None:
        self._store, self._now = store, now
        self._expired = now - settings.keep_days * _DAY
        self._limit = int(settings.keep_megabytes * 1_000_000)
        self._excess = 0
        self._users: Counter[str] = Counter()  # by digest
        self._open_incidents: set[str] = set()
        self._removed: Counter[str] = Counter()

    def run(self) -> Pruned:
        self._remove_leftovers()
        self._measure()
        if self._excess > 0 or self._has_expired_files():
            self._prune_files()
        self._prune_journal(under_pressure=False)
        store = self._store
        kept = {*store.spool.begun_incidents(), *store.snapshots.names()}
        store.journal.forget_reviewed(store.journal.lacking(store.journal.reviewed() - kept))
        removed = self._removed
        return Pruned(removed["snapshots"], removed["contents"], removed["entries"], max(0, self._excess))

    def _has_expired_files(self) -> bool:
        """Far cheaper than finding out what is needed, which means verifying every baseline and snapshot."""
        folders = (self._store.contents.folder, self._store.snapshots.folder)
        return any(_modified(f"{folder}/{name}") < self._expired for folder in folders for name in names_in(folder))

    def _prune_files(self) -> None:
        store = self._store
        self._count_what_is_in_force()
        # A snapshot moves from the spool to `snapshots`, so in this order none is missed.
        for name in store.spool.begun_incidents():
            self._users.update(_digests_of_incident(store.spool.incidents.load_if_sound(name)))
        reviewed = store.journal.reviewed()
        incidents = sorted(map(self._read, store.snapshots.names()))
        self._users.update(digest for incident in incidents for digest in incident.digests)
        latest = {incident.change: incident.name for incident in incidents}

        self._remove_contents(names_in(store.contents.folder))
        repeats = [incident for incident in incidents if latest[incident.change] != incident.name]
        self._remove_snapshots(repeats)
        if self._excess > 0:
            self._prune_journal(under_pressure=True)
        settled = (i for i in incidents if i.name in reviewed or i.was_left_in_place)
        self._remove_snapshots(i for i in settled if latest[i.change] == i.name)

    def _measure(self) -> None:
        # Only history counts. The data folder also holds what workspaces' owners may want back.
        store = self._store
        folders = (store.contents.folder, store.snapshots.folder, store.spool.folder, store.quarantine)
        self._excess = sum(map(_size_of, (*folders, store.journal.path))) - self._limit

    def _is_due(self, written: float) -> bool:
        return written < self._expired or self._excess > 0

    def _count_what_is_in_force(self) -> None:
        store = self._store
        for baseline in filter(None, map(store.baseline, store.baselines.names())):
            self._users.update(_digests(baseline.snapshot.entries.values()))
            self._open_incidents.update(each.incident for each in load_open_findings(store, baseline.repo).values())
        for seen in filter(None, map(store.seen.load_if_sound, store.seen.names())):
            self._users.update(_digests(Snapshot.from_json(seen["snapshot"]).entries.values()))

    def _read(self, name: str) -> _Kept:
        snapshots = self._store.snapshots
        body = snapshots.load_if_sound(name)
        if entry := entry_in(body):
            moved = tuple(map(os.path.basename, entry.get("moved", {}).values()))
            is_left = entry["action"] not in ("reverted", "prevented")
            return _Kept(seconds_of(entry["time"]), name, change_key(entry), _digests_of_incident(body), moved, is_left)
        return _Kept(_modified(snapshots.path(name)), name, name, (), ())

    def _remove_snapshots(self, incidents: Iterable[_Kept]) -> None:
        store, quarantined = self._store, set(names_in(self._store.quarantine))
        for incident in incidents:
            if incident.name in self._open_incidents or not self._is_due(incident.time):
                continue
            # The snapshot goes last, since nothing else tells whose the quarantined items are.
            for name in quarantined.intersection(incident.quarantined):
                self._remove(f"{store.quarantine}/{name}")
            self._remove(store.snapshots.path(incident.name))
            self._removed["snapshots"] += 1
            self._users.subtract(incident.digests)
            self._remove_contents(incident.digests)

    def _remove_contents(self, digests: Iterable[str]) -> None:
        contents, young = self._store.contents, self._now - _YOUNG_SECONDS
        for written, digest in sorted((_modified(contents.path(d)), d) for d in digests if self._users[d] <= 0):
            if written < young and self._is_due(written):
                with suppress(OSError):  # it has gone, or is left to the next pruning
                    size = _size_of(contents.path(digest))
                    contents.discard(digest, young)
                    self._excess -= size
                    self._removed["contents"] += 1

    def _remove(self, path: str) -> None:
        self._excess -= _size_of(path)
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path, ignore_errors=True)
        else:
            remove_if_there(path)

    def _remove_leftovers(self) -> None:
        """Remove what a killed guard had half written, notes in an earlier format, and journals that were set aside."""
        store = self._store
        for pattern in _EARLIER_NOTES:
            for path in glob.glob(f"{glob.escape(store.folders.state)}/{pattern}"):
                self._remove(path)
        store.contents.recover_discarded()
        approved = (store.baselines, store.approved_settings)
        folders = [store.folders.state, store.contents.folder]
        folders += [each.folder for each in (store.spool.incidents, store.seen, store.open_findings)]
        for folder in (*folders, *(a.folder for a in approved), *(a.heads_folder for a in approved)):
            for path in (f"{folder}/{name}" for name in names_in(folder) if name.endswith(".tmp")):
                if _modified(path) < self._now - _YOUNG_SECONDS:
                    self._remove(path)
        for path in (f"{store.folders.data}/{name}" for name in names_in(store.folders.data)):
            if path.startswith(f"{store.journal.path}.damaged-") and _modified(path) < self._expired:
                self._remove(path)

    def _prune_journal(self, *, under_pressure: bool) -> None:
        """Under pressure, also entries that only repeat another. The `prune` entry keeps their count."""
        journal, counted = self._store.journal, self._now - _COUNTED_DAYS * _DAY
        cutoff = counted if under_pressure else min(counted, self._expired)
        delivered, kept = journal.delivered_everywhere(), set(self._store.snapshots.names())
        through, is_in_prefix = 0, True
        repeats: list[int] = []
        last_of: dict[str, int | None] = {}  # by change; None after an entry that has to stay
        for number, entry in enumerate(journal.entries()):
            is_garbled = entry["kind"] == "garbled"
            # A day's worth at a time, or the log would fill with word of its own pruning.
            is_old = seconds_of(entry["time"]) < cutoff - (0 if number else _DAY)
            is_in_prefix = is_in_prefix and (is_old or is_garbled)
            if entry["sequence"] > delivered or not (is_in_prefix or under_pressure):
                break
            if is_in_prefix:
                if not is_garbled:
                    through = entry["sequence"]
            elif entry["kind"] == "change":
                change = change_key(entry)
                if previous := last_of.get(change):
                    repeats.append(previous)
                last_of[change] = entry["sequence"] if change in last_of and entry["id"] not in kept else None
        if through or repeats:
            self._removed["entries"] += journal.remove(through, repeats)
            self._measure()


def _digests(entries: Iterable[Entry]) -> set[str]:
    return {entry.digest for entry in entries if entry.kind == "file"}


def _digests_of_incident(body: dict[str, Any] | None) -> tuple[str, ...]:
    if body is None:
        return ()
    paths = {finding[0] for finding in body["findings"]}
    sides = (body["before"], body["snapshot"]["entries"])
    return tuple(_digests(Entry(*side[path]) for side in sides for path in paths if path in side))


def _modified(path: str) -> float:
    try:
        return os.lstat(path).st_mtime
    except OSError:
        return float("inf")


def _size_of(path: str) -> int:
    """Return the room that a file or folder takes on disk, without following links."""
    paths = [path]
    if not os.path.islink(path):
        for folder, subfolders, files in os.walk(path):
            paths += (f"{folder}/{name}" for name in (*subfolders, *files))
    size = 0
    for inner in paths:
        with suppress(OSError):  # it went while it was being measured
            size += os.lstat(inner).st_blocks * 512
    return size
