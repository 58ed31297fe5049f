"""Writes the watcher's journal entries and log lines, and has them sent. A store that fails stops no revert."""

import logging
import os
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from guard.alerts.courier import Courier
from guard.alerts.destinations import conceal_destinations
from guard.core.errors import DamagedStoreError, GuardError
from guard.core.journal_text import safe_json, summary
from guard.core.settings import Settings
from guard.protection.incidents import describe_failure, record
from guard.store.clock import timestamp
from guard.store.journal import JournalEntry, new_id
from guard.store.store import Store
from guard.system.files import stamp_of
from guard.watcher.events import Event, Source, Watches

_MAX_BACKLOG = 1000
_CLOSING_SECONDS = 2.0

_log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, store: Store, source: Source) -> None:
        self.problem = ""
        self._store = store
        self._courier = Courier(store)
        self._watches = Watches(source, self)
        self._head_file = f"{store.folders.state}/journal.head"
        self._head_stamp: object = None
        self._lock = threading.RLock()
        self._backlog: deque[JournalEntry] = deque(maxlen=_MAX_BACKLOG)
        self._troubles: dict[str, str] = {}
        self._logged_through: int | None = None
        self._logged_ahead: set[int] = set()

    def configure(self, settings: Settings) -> None:
        """Called once the watcher holds its lock, and whenever the store changes."""
        conceal_destinations(self._store)
        self._watches.begin()
        self._watches.name_in_folder(self._head_file)
        self._watches.end()
        self._courier.refresh()

    def on_event(self, event: Event) -> None:
        """Some process has appended to the journal."""
        self._courier.wake()

    def close(self) -> None:
        self.flush()
        self._courier.close(_CLOSING_SECONDS)

    def note(self, kind: str, detail: str, **fields: Any) -> None:
        self.record([_draft(kind, detail, **fields)])

    def trouble(self, subject: str, kind: str, cause: str, **fields: Any) -> None:
        """Raises an incident once, until `subject` is mended or has another trouble."""
        with self._lock:
            is_news = cause not in self._troubles.values()
            self._troubles[subject] = cause
            if is_news:
                self.note(kind, cause, **{"severity": "critical", "alert": True, **fields})

    def mended(self, subject: str) -> None:
        self._troubles.pop(subject, None)

    def troubles(self) -> list[str]:
        with self._lock:
            return sorted(set(filter(None, (*self._troubles.values(), self.problem))))

    def record(self, drafts: Iterable[JournalEntry]) -> None:
        with self._lock:
            drafts = list(drafts)
            self._backlog.extend(drafts)
            journalled = self._write()
            for draft in drafts:
                log_entry(journalled.get(draft["id"], draft))

    def flush(self) -> None:
        with self._lock:
            self._write()
            if (stamp := stamp_of(self._head_file)) != self._head_stamp:
                self._head_stamp = stamp
                self._courier.wake()
                with suppress(GuardError, OSError):
                    self._log_entries_of_others()

    def _write(self) -> dict[str, JournalEntry]:
        """Returns the new entries, by id."""
        if not self._backlog:
            return {}
        entries = []
        try:
            entries = self._append_backlog()
        except (GuardError, OSError) as error:
            problem = f"The journal cannot be written, so entries wait in memory. {describe_failure(error)}"
            if not self.problem:
                self._report_damage(problem, fix="Run: guard doctor")
            self.problem = problem
        else:
            self._backlog.clear()
            self.problem = ""
        if entries and (self._logged_through is None or entries[0]["sequence"] <= self._logged_through):
            self._logged_through, self._logged_ahead = entries[0]["sequence"] - 1, set()
        self._logged_ahead.update(entry["sequence"] for entry in entries)
        self._courier.deliver(self._backlog)
        return {entry["id"]: entry for entry in entries}

    def _append_backlog(self) -> list[JournalEntry]:
        try:
            return record(self._store, list(self._backlog))
        except DamagedStoreError as error:
            self._store.keys.watcher_key()  # if the key is what is damaged, the journal stays where it is
            path = self._store.journal.path
            with suppress(FileNotFoundError):
                os.rename(path, f"{path}.damaged-{new_id()}")
            self._report_damage(f"{error.cause} A new one was begun.")
            self._courier.refresh()  # the outbox went with it
            return record(self._store, list(self._backlog))

    def _report_damage(self, detail: str, **fields: str) -> None:
        notice = _draft("store", detail, severity="critical", alert=True, **fields)
        log_entry(notice)
        self._backlog.insert(0, notice) if len(self._backlog) < _MAX_BACKLOG else self._backlog.append(notice)

    def _log_entries_of_others(self) -> None:
        """Approvals and refusals are journalled by commands, and a log collector wants them too."""
        for entry in self._store.journal.entries(self._logged_through) if self._logged_through is not None else ():
            # The sentry logs what it recovers from a guard that was killed.
            if entry["sequence"] not in self._logged_ahead and not entry.get("interrupted"):
                log_entry(safe_json(entry))
            self._logged_through = entry["sequence"]
            self._logged_ahead.discard(entry["sequence"])


def _draft(kind: str, detail: str, **fields: Any) -> JournalEntry:
    return {"id": new_id(), "time": timestamp(), "repo": None, "kind": kind, "detail": detail, **fields}


def log_entry(entry: JournalEntry) -> None:
    where = f"{entry['repo']}: " if entry.get("repo") else ""
    incident = f" [{entry['id']}]" if entry["kind"] == "change" else ""
    level = logging.WARNING if entry.get("alert") else logging.INFO
    _log.log(level, "%s%s%s", where, summary(entry), incident, extra={"entry": entry})
