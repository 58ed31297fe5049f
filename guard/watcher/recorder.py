"""Writes the watcher's journal entries and log lines, and has them sent. No revert waits for the journal."""

import logging
import os
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from guard.alerts.dispatcher import Dispatcher
from guard.core.errors import DamagedStoreError, GuardError
from guard.core.records.journal_entry import JournalEntry, with_fields
from guard.core.records.journal_text import count, safe_json, summary
from guard.core.records.settings import Settings
from guard.store.clock import timestamp
from guard.store.incidents import describe_failure, record
from guard.store.journal import new_id, waiting_at_most
from guard.store.store import Store
from guard.system.files import names_in, stamp_of
from guard.watcher.events import Event, Source, Watches

_MAX_BACKLOG = 1000
_CLOSING_SECONDS = 2.0

_log = logging.getLogger(__name__)


class Recorder:
    """The watcher's way into the journal, the log and the alerts. What the store refuses waits in memory."""

    def __init__(self, store: Store, source: Source) -> None:
        self.problem = ""
        self._store = store
        self._dispatcher = Dispatcher(store)
        self._watches = Watches(source, self)
        self._head_file = f"{store.folders.state}/journal.head"
        self._head_stamp: object = None
        self._lock = threading.RLock()
        self._backlog: deque[JournalEntry] = deque(maxlen=_MAX_BACKLOG)
        self._overflowed = 0  # entries that the backlog had no room for
        self._deferred: list[JournalEntry] = []
        self._loss_mark = f"{store.folders.state}/entries-lost-"  # the name ends with their number
        self._troubles: dict[str, str] = {}
        self._logged_through: int | None = None
        self._logged_ahead: set[str] = set()  # ids

    def configure(self, settings: Settings) -> None:
        """Called once the watcher holds its lock, and whenever the store changes."""
        self._store.conceal_destinations()
        self._watches.begin()
        self._watches.name_in_folder(self._head_file)
        self._watches.end()
        self._dispatcher.refresh()
        self._report_earlier_losses()

    def on_event(self, event: Event) -> None:
        """Some process has appended to the journal."""
        self._dispatcher.wake()

    def close(self) -> None:
        self.flush()
        with self._lock:
            self._give_up_backlog()
        self._dispatcher.close(_CLOSING_SECONDS)

    def _give_up_backlog(self) -> None:
        """Leaves the entries for the next writer of the journal, or else says that they are lost."""
        lost = self._overflowed
        try:
            if self._backlog:
                self._store.journal.defer(list(self._backlog))
        except (GuardError, OSError):
            lost += len(self._backlog)
        if lost:
            log_entry(notice := _loss_notice(lost))
            self._dispatcher.deliver([*self._deferred, *self._backlog, notice])
            # A full disk still takes an empty file. On a read-only one, the log and the alert are the only word.
            with suppress(OSError):
                open(f"{self._loss_mark}{lost}", "w").close()

    def _report_earlier_losses(self) -> None:
        folder, prefix = os.path.split(self._loss_mark)
        for name in names_in(folder):
            if name.startswith(prefix) and (lost := name.removeprefix(prefix)).isdecimal():
                with suppress(OSError):  # the store is read-only, so the mark stays for a later start
                    os.unlink(f"{folder}/{name}")
                    self.record([_loss_notice(int(lost))])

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
            self._overflowed += max(0, len(self._backlog) + len(drafts) - _MAX_BACKLOG)
            self._backlog.extend(drafts)
            journalled = self._write()
            for draft in drafts:
                log_entry(journalled.get(draft["id"], draft))

    def flush(self) -> None:
        with self._lock, waiting_at_most():
            self._write()
        try:
            self._follow_deferred()
            with self._lock, waiting_at_most():
                if (stamp := stamp_of(self._head_file)) != self._head_stamp:
                    self._dispatcher.wake()
                    self._log_entries_of_others()
                    self._head_stamp = stamp
        except (GuardError, OSError) as error:
            _log.debug("the journal will be read again: %s", describe_failure(error))

    def _follow_deferred(self) -> None:
        """Alerts go out while another program holds the journal, those of commands too."""
        self._store.journal.take_in_deferred()
        deferred = self._store.journal.deferred()
        with self._lock:
            if deferred and not self._deferred:
                _log.warning("another program holds the journal, so entries wait beside it")
            if deferred != self._deferred:
                self._deferred = deferred
                self._dispatcher.deliver([*deferred, *self._backlog])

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
            if self._overflowed:
                log_entry(notice := _loss_notice(self._overflowed))
                self._backlog.append(notice)
                self._overflowed = 0
        first = entries[0].get("sequence") if entries else None
        if first and (self._logged_through is None or first <= self._logged_through):
            self._logged_through = first - 1
        self._logged_ahead.update(entry["id"] for entry in entries)
        self._dispatcher.deliver([*self._deferred, *self._backlog])
        return {entry["id"]: entry for entry in entries}

    def _append_backlog(self) -> list[JournalEntry]:
        try:
            return record(self._store, list(self._backlog))
        except DamagedStoreError as error:
            self._store.keys.watcher_key()  # if the key is what is damaged, the journal stays where it is
            path = self._store.journal.path
            with suppress(FileNotFoundError):  # somebody has moved it away already
                os.rename(path, f"{path}.damaged-{new_id()}")
            self._report_damage(f"{error.cause} A new one was begun.")
            self._dispatcher.refresh()  # the outbox went with it
            return record(self._store, list(self._backlog))

    def _report_damage(self, detail: str, **fields: str) -> None:
        notice = _draft("store", detail, severity="critical", alert=True, **fields)
        log_entry(notice)
        if len(self._backlog) < _MAX_BACKLOG:
            self._backlog.appendleft(notice)
        else:
            self._backlog.append(notice)
            self._overflowed += 1

    def _log_entries_of_others(self) -> None:
        """Approvals and refusals are journalled by commands, and a log collector wants them too."""
        for entry in self._store.journal.entries(self._logged_through) if self._logged_through is not None else ():
            # A repository's watch logs what it recovers from a guard that was killed.
            if entry["id"] not in self._logged_ahead and not entry.get("interrupted"):
                log_entry(safe_json(entry))
            self._logged_through = entry["sequence"]
            self._logged_ahead.discard(entry["id"])


def _draft(kind: str, detail: str, **fields: Any) -> JournalEntry:
    return with_fields({"id": new_id(), "time": timestamp(), "repo": None, "kind": kind, "detail": detail}, fields)


def _loss_notice(lost: int) -> JournalEntry:
    detail = f"The journal lost {count(lost, 'entry', 'entries')} while the store took no writes."
    fix = "Read them in the watcher's log. What was reverted is in each repository's .git/guard-quarantine."
    return _draft("store", detail, severity="critical", alert=True, fix=fix)


def log_entry(entry: JournalEntry) -> None:
    where = f"{entry['repo']}: " if entry.get("repo") else ""
    incident = f" [{entry['id']}]" if entry["kind"] == "change" else ""
    level = logging.WARNING if entry.get("alert") else logging.INFO
    _log.log(level, "%s%s%s", where, summary(entry), incident, extra={"entry": entry})
