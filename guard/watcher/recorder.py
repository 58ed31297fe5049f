"""Writes the watcher's journal entries and log lines, and has them sent. No revert waits for the journal."""

import logging
import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from guard.alerts.delivery import Dispatcher
from guard.core.errors import DamagedStoreError, GuardError
from guard.core.records.journal_entry import JournalEntry, with_fields
from guard.core.records.journal_text import safe_json, summary
from guard.store.clock import timestamp
from guard.store.incidents import describe_failure, record
from guard.store.journal import waiting_at_most
from guard.store.spool import new_id
from guard.store.store import Store
from guard.system.files import make_private_folder, stamp_of
from guard.watcher.events import Event, Source, Watches

_CLOSING_SECONDS = 2.0

_log = logging.getLogger(__name__)


class Recorder:
    """The watcher's way into the journal, the log and the alerts. What the journal refuses waits in the spool."""

    def __init__(self, store: Store, source: Source) -> None:
        self.problem = ""
        self._store = store
        self._dispatcher = Dispatcher(store)
        self._watches = Watches(source, self)
        self._head_file = f"{store.folders.state}/journal.head"
        self._head_stamp: object = None
        self._lock = threading.RLock()
        self._spool = store.spool
        self._spooled: list[JournalEntry] = []  # as last read from disk
        self._troubles: dict[str, str] = {}
        self._logged_through: int | None = None
        self._logged_ahead: set[str] = set()  # ids

    def configure(self) -> None:
        """Take up the store as it is now. Called once the watcher holds its lock, and at each change."""
        self._store.conceal_destinations()
        self._watches.begin()
        self._watches.name_in_folder(self._head_file)
        self._watches.end()
        self._dispatcher.refresh()
        with suppress(OSError):  # made in good time, since a full disk takes no new folder
            make_private_folder(self._spool.folder)

    def on_event(self, event: Event) -> None:
        # Some process has appended to the journal.
        self._dispatcher.wake()

    def close(self) -> None:
        self.flush()
        with self._lock:
            unsent = [*self._spooled, *self._spool.held]
            self._spool.save_held()
            if loss := self._record_loss():
                self._dispatcher.deliver([*unsent, loss])
        self._dispatcher.close(_CLOSING_SECONDS)

    def _record_loss(self) -> JournalEntry | None:
        loss = self._spool.record_loss()
        if loss:
            log_entry(loss)
            self._logged_ahead.add(loss["id"])
        return loss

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
        with self._lock, waiting_at_most():
            drafts = list(drafts)
            self._spool.hold(drafts)
            journalled = self._write()
            for draft in drafts:
                log_entry(journalled.get(draft["id"], draft))

    def flush(self) -> None:
        with self._lock, waiting_at_most():
            self._write()
        try:
            self._follow_spool()
            with self._lock, waiting_at_most():
                if (stamp := stamp_of(self._head_file)) != self._head_stamp:
                    self._dispatcher.wake()
                    self._log_entries_of_others()
                    self._head_stamp = stamp
        except (GuardError, OSError) as error:
            _log.debug("the journal will be read again: %s", describe_failure(error))

    def _follow_spool(self) -> None:
        """Send alerts, those of commands too, while another program holds the journal."""
        self._store.journal.take_in_spool()
        spooled = self._spool.waiting()
        with self._lock:
            if spooled and not self._spooled and not self.problem:
                _log.warning("another program holds the journal, so entries wait beside it")
            if spooled != self._spooled:
                self._spooled = spooled
                self._dispatcher.deliver([*spooled, *self._spool.held])

    def _write(self) -> dict[str, JournalEntry]:
        """Journal the held entries, and return the new entries by id."""
        if not self._spool.held:
            return {}
        entries = []
        try:
            entries = self._append_held()
        except (GuardError, OSError) as error:
            problem = f"The journal cannot be written, so entries wait in memory. {describe_failure(error)}"
            if not self.problem:
                self._report_damage(problem, fix="Run: guard doctor")
            self.problem = problem
        else:
            self._spool.forget_held()
            self.problem = ""
            self._record_loss()
        first = entries[0].get("sequence") if entries else None
        if first and (self._logged_through is None or first <= self._logged_through):
            self._logged_through = first - 1
        self._logged_ahead.update(entry["id"] for entry in entries)
        self._dispatcher.deliver([*self._spooled, *self._spool.held])
        return {entry["id"]: entry for entry in entries}

    def _append_held(self) -> list[JournalEntry]:
        try:
            return record(self._store, self._spool.held)
        except DamagedStoreError as error:
            self._store.keys.watcher_key()  # if the key is what is damaged, the journal stays where it is
            path = self._store.journal.path
            with suppress(FileNotFoundError):  # somebody has moved it away already
                os.rename(path, f"{path}.damaged-{new_id()}")
            self._report_damage(f"{error.cause} A new one was begun.")
            self._dispatcher.refresh()  # the outbox went with it
            return record(self._store, self._spool.held)

    def _report_damage(self, detail: str, **fields: str) -> None:
        notice = _draft("store", detail, severity="critical", alert=True, **fields)
        log_entry(notice)
        self._spool.hold([notice])

    def _log_entries_of_others(self) -> None:
        """Approvals and refusals are journalled by commands, and a log collector wants them too."""
        if self._logged_through is None:
            return
        for entry in self._store.journal.entries(self._logged_through):
            # A repository's watch logs what it recovers from a guard that was killed.
            if entry["id"] not in self._logged_ahead and not entry.get("interrupted"):
                log_entry(safe_json(entry))
            self._logged_through = entry["sequence"]
            self._logged_ahead.discard(entry["id"])


def _draft(kind: str, detail: str, **fields: Any) -> JournalEntry:
    return with_fields({"id": new_id(), "time": timestamp(), "repo": None, "kind": kind, "detail": detail}, fields)


def log_entry(entry: JournalEntry) -> None:
    where = f"{entry['repo']}: " if entry.get("repo") else ""
    incident = f" [{entry['id']}]" if entry["kind"] == "change" else ""
    level = logging.WARNING if entry.get("alert") else logging.INFO
    _log.log(level, "%s%s%s", where, summary(entry), incident, extra={"entry": entry})
