"""Writes the watcher's journal entries and log lines. A store that fails never stops a revert."""

import logging
import os
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from guard.core.errors import DamagedStoreError, GuardError
from guard.core.journal_text import summary
from guard.core.settings import Settings
from guard.protection.incidents import describe_failure, record
from guard.store.clock import timestamp
from guard.store.journal import JournalEntry, new_id
from guard.store.store import Store
from guard.watcher.events import Source

_MAX_BACKLOG = 1000

_log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, store: Store, source: Source) -> None:
        self.problem = ""
        self._store, self._source = store, source
        self._settings = Settings()
        self._lock = threading.RLock()
        self._backlog: deque[JournalEntry] = deque(maxlen=_MAX_BACKLOG)
        self._troubles: dict[str, str] = {}

    def configure(self, settings: Settings) -> None:
        """Called with the approved settings, once the watcher holds its lock and whenever the store changes."""
        self._settings = settings

    def close(self) -> None:
        self.flush()

    def note(self, kind: str, detail: str, **fields: Any) -> None:
        self.record([{"id": new_id(), "time": timestamp(), "repo": None, "kind": kind, "detail": detail, **fields}])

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
            for draft in drafts:
                log_entry(draft)
                self._backlog.append(draft)
            self.flush()

    def flush(self) -> None:
        with self._lock:
            if not self._backlog:
                return
            try:
                self._append_backlog()
            except (GuardError, OSError) as error:
                problem = f"The journal cannot be written, so entries wait in memory. {describe_failure(error)}"
                if problem != self.problem:
                    _log.error(problem)
                self.problem = problem
            else:
                self._backlog.clear()
                self.problem = ""

    def backlog(self) -> list[JournalEntry]:
        with self._lock:
            return list(self._backlog)

    def _append_backlog(self) -> None:
        try:
            record(self._store, list(self._backlog))
        except DamagedStoreError as error:
            self._store.keys.watcher_key()  # if the key is what is damaged, the journal stays where it is
            path = self._store.journal.path
            with suppress(FileNotFoundError):
                os.rename(path, f"{path}.damaged-{new_id()}")
            notice = {"kind": "store", "detail": f"{error.cause} A new one was begun.", "severity": "critical"}
            log_entry(notice)
            record(self._store, [{**notice, "alert": True}, *self._backlog])


def log_entry(entry: JournalEntry) -> None:
    where = f"{entry['repo']}: " if entry.get("repo") else ""
    incident = f" [{entry['id']}]" if entry["kind"] == "change" else ""
    level = logging.WARNING if entry.get("alert") else logging.INFO
    _log.log(level, "%s%s%s", where, summary(entry), incident, extra={"entry": entry})
