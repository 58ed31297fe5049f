"""The journal: incidents, approvals and the watcher's life, each signed and chained to the one before.

Any program can hold the database, and SQLite lets even a reader keep writers out. So an entry that cannot go in
at once waits in the spool, and whoever uses the journal next takes it in.
"""

import json
import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from guard.core.errors import DamagedStoreError, GuardError
from guard.core.model.snapshot import digest_of
from guard.core.records.envelope import FORMAT_VERSION, fingerprint
from guard.core.records.journal_entry import JournalEntry, with_fields
from guard.core.records.journal_shape import parse_entry
from guard.core.records.journal_text import count
from guard.core.text.redact import escape
from guard.store.chain import START, BrokenChainError, Link, Row, authentic_entry, follows, sign, verify_chain
from guard.store.clock import timestamp
from guard.store.folders import Folders
from guard.store.keys import Keys
from guard.store.spool import Spool, new_id
from guard.system.files import make_private_folder, read_or_empty, write_durably

_SCHEMA = """
CREATE TABLE IF NOT EXISTS entries (
    sequence INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, body TEXT NOT NULL, signature BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS reviewed (id TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS outbox (
    destination TEXT PRIMARY KEY, settings TEXT NOT NULL, delivered INTEGER NOT NULL, last INTEGER,
    problem TEXT, dropped INTEGER NOT NULL DEFAULT 0);
PRAGMA user_version = 1;
"""
# As bytes, whatever was put in the columns.
_ROWS = "SELECT sequence, {}, {}, {} FROM entries".format(
    *(f"IFNULL(CAST({column} AS BLOB), x'')" for column in ("id", "body", "signature"))
)
# For the inbox. Only an incident whose snapshot is kept waits longer than this many entries.
_RECENT = "sequence > (SELECT MAX(sequence) FROM entries) - 10000"
_EVENTS_WITH_REPEATS = f"""
    SELECT MAX(sequence), CAST(id AS BLOB), CAST(text AS BLOB), json_group_array(id)
    FROM (SELECT sequence, CAST(id AS TEXT) AS id, CAST(body AS TEXT) AS text FROM entries
        WHERE {_RECENT} OR id IN (SELECT value FROM json_each(?)))
    WHERE CASE WHEN NOT instr(text, '"by": "restore"') AND json_valid(text) THEN
        json_extract(text, '$.action') IN ('reverted', 'prevented')
        OR json_extract(text, '$.kind') IN ('notice', 'activity') END
    GROUP BY CASE
        WHEN json_extract(text, '$.likeness') != '' THEN json_extract(text, '$.likeness')
        WHEN json_extract(text, '$.snapshot') IS NOT NULL THEN id
        ELSE json_extract(text, '$.repo', '$.rule', '$.detail', '$.addresses', '$.findings[0].fingerprint',
            '$.writer.worktree') END
"""
_PAGE = 200
_END = 1 << 62
_TIMEOUT_SECONDS = 10.0
# A command may append while it holds a repository's lock, which a revert needs.
_APPEND_TIMEOUT_SECONDS = 0.5
_BRIEF_TIMEOUT_SECONDS = 0.02
_MOVE_AWAY = "Move it away; guard starts a new one."
_LOST_HEAD = {
    "kind": "store",
    "detail": "The journal's head was missing, so entries before this one may have been removed.",
    "severity": "high",
    "alert": True,
}

_timeout = ContextVar("seconds to wait for the journal", default=_TIMEOUT_SECONDS)


class JournalBusyError(GuardError):
    """Another connection holds the journal."""


@contextmanager
def waiting_at_most(seconds: float = _BRIEF_TIMEOUT_SECONDS) -> Iterator[None]:
    """Limit this thread's wait for the journal. After it, reads raise JournalBusyError and entries are spooled."""
    token = _timeout.set(min(seconds, _timeout.get()))
    try:
        yield
    finally:
        _timeout.reset(token)


def _completed(draft: Mapping[str, Any]) -> JournalEntry:
    return with_fields({"id": new_id(), "time": timestamp(), "repo": None}, draft)


def _entry_of(row: Row, time_nearby: str) -> JournalEntry:
    """Return the row's entry, or a well-formed stand-in, so that one bad row hides no other."""
    entry = parse_entry(row.body) or {
        "id": f"garbled-{row.sequence}",
        "time": time_nearby,
        "repo": None,
        "kind": "garbled",
        "detail": f"entry {row.sequence} is garbled; run: guard log --check",
        "severity": "critical",
        "alert": True,
    }
    return {**entry, "sequence": row.sequence, "digest": digest_of(row.body)}


class Journal:
    """The SQLite file of entries, with its head."""

    def __init__(self, folders: Folders, keys: Keys, spool: Spool) -> None:
        self.path = f"{folders.data}/journal.sqlite"
        self._head_file, self._keys = f"{folders.state}/journal.head", keys
        self._spool = spool

    @contextmanager
    def database(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Open a connection for one use, so that threads and a replaced file need no care."""
        if write and not os.path.lexists(self.path):
            # Only ever a new file: closing a descriptor drops the locks that other threads hold on its file.
            with suppress(FileExistsError):
                make_private_folder(os.path.dirname(self.path))
                os.close(os.open(self.path, os.O_RDONLY | os.O_CREAT | os.O_EXCL, 0o600))
        if os.path.lexists(self.path) and not os.path.isfile(self.path):
            raise DamagedStoreError(f"The journal {self.path} is not a file.", _MOVE_AWAY)
        is_empty = not write and not (os.path.exists(self.path) and os.path.getsize(self.path))
        try:
            with closing(sqlite3.connect(":memory:" if is_empty else self.path, timeout=_timeout.get())) as database:
                database.execute("PRAGMA fullfsync = ON")  # on macOS, a plain fsync does not reach the disk
                version = database.execute("PRAGMA user_version").fetchone()[0]
                if version > FORMAT_VERSION:
                    raise GuardError(f"The journal {self.path} has format {version}.", "Upgrade guard.")
                if not version:
                    database.executescript(f"PRAGMA auto_vacuum = FULL; BEGIN IMMEDIATE; {_SCHEMA} COMMIT;")
                with database:
                    if write:
                        database.execute("BEGIN EXCLUSIVE")  # meets a reader before the work, not at the commit
                    yield database
        except (sqlite3.DatabaseError, json.JSONDecodeError, UnicodeDecodeError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise JournalBusyError(f"Another program holds the journal {self.path}.", "Close it there.") from None
            # SQLITE_ERROR is a missing table or column. The other operational errors are the disk's.
            if isinstance(error, sqlite3.OperationalError) and getattr(error, "sqlite_errorcode", 1) != 1:
                fix = "Check that the disk has room and that the folder can be written to."
                raise GuardError(f"Cannot use the journal {self.path}: {error}.", fix) from None
            raise DamagedStoreError(f"The journal {self.path} is damaged: {escape(str(error))}.", _MOVE_AWAY) from None

    def _head(self) -> Link | None:
        number, _, digest = read_or_empty(self._head_file, 200).decode(errors="replace").partition(" ")
        return (int(number), digest) if number.isascii() and number.isdigit() and len(number) < 18 else None

    def _write_head(self, head: Link) -> None:
        with suppress(OSError):  # a head that lags is valid, and the next entry moves it on
            write_durably(self._head_file, "{} {}".format(*head).encode())

    def append(self, kind: str, **fields: Any) -> JournalEntry:
        return self.append_all([{"kind": kind, **fields}])[0]

    def append_all(self, drafts: Sequence[Mapping[str, Any]]) -> list[JournalEntry]:
        """Append the drafts, and return their entries.

        A draft whose id is there already is skipped. An entry that had to be spooled has no `sequence` yet.
        """
        complete = list(map(_completed, drafts))
        try:
            with waiting_at_most(_APPEND_TIMEOUT_SECONDS), self._appending(complete) as (_, entries):
                return entries
        except JournalBusyError:
            self._spool.add(complete)
            return complete

    def take_in_spool(self) -> None:
        # If the journal is still held, or the store is read-only, they wait on. `status` says so.
        with suppress(GuardError, OSError), waiting_at_most():
            if self._spool.waiting_files():
                with self._appending([]):
                    pass

    @contextmanager
    def _appending(
        self, drafts: Sequence[Mapping[str, Any]]
    ) -> Iterator[tuple[sqlite3.Connection, list[JournalEntry]]]:
        """What the caller does meanwhile is part of the same transaction."""
        key = self._keys.watcher_key()
        signer = fingerprint(key.public_key().public_bytes_raw())
        entries: list[JournalEntry] = []
        with self.database(write=True) as database:
            row = database.execute(f"{_ROWS} WHERE sequence < {_END} ORDER BY 1 DESC LIMIT 1").fetchone()
            head, last = self._head(), Row(*row).link if row else START
            if head is None:
                self._write_head(last)
            notices = [_LOST_HEAD] if head is None and row and self._head() else []
            # Going on from the head leaves a gap where entries were cut off, for `log --check` to find.
            sequence, previous = max(head or START, last, key=lambda end: end[0])
            spooled = self._spool.waiting_files()
            earlier = [*notices, *self._spool.entries_in(spooled)]
            for number, entry in enumerate(map(_completed, (*earlier, *drafts))):
                if database.execute("SELECT 1 FROM entries WHERE id = ?", [entry["id"]]).fetchone():
                    continue
                sequence += 1
                body = json.dumps({**entry, "sequence": sequence, "previous": previous or None, "signer": signer})
                values = [sequence, entry["id"], body, sign(body.encode(), key)]
                database.execute("INSERT INTO entries VALUES (?, ?, ?, ?)", values)
                previous = digest_of(body.encode())
                if number >= len(earlier):
                    entries.append(with_fields(json.loads(body), {"digest": previous}))
            yield database, entries
        self._write_head((sequence, previous))
        self._spool.remove(spooled)

    def _rows_where(self, condition: str, *values: object) -> list[Row]:
        with self.database() as database:
            return list(map(Row._make, database.execute(f"{_ROWS} WHERE {condition}", values)))

    def _entries_where(self, condition: str, *values: object) -> list[JournalEntry]:
        return [_entry_of(row, timestamp()) for row in self._rows_where(condition, *values)]

    def _rows(self, after: int = 0, *, newest_first: bool = False) -> Iterator[Row]:
        """Read in pages, so that a slow reader, such as a pager, never keeps the watcher from writing."""
        low, high = after, _END
        order = "DESC" if newest_first else "ASC"
        while True:
            rows = self._rows_where(f"sequence > ? AND sequence < ? ORDER BY 1 {order} LIMIT {_PAGE}", low, high)
            yield from rows
            if len(rows) < _PAGE:
                return
            low, high = (low, rows[-1].sequence) if newest_first else (rows[-1].sequence, high)

    def entries(self, after: int = 0, *, newest_first: bool = False) -> Iterator[JournalEntry]:
        """Yield the entries, well formed and printable but not verified: that is `check`."""
        self.take_in_spool()
        time_nearby = timestamp()
        for row in self._rows(after, newest_first=newest_first):
            entry = _entry_of(row, time_nearby)
            time_nearby = entry["time"]
            yield entry

    def find(self, id_prefix: str) -> list[JournalEntry]:
        self.take_in_spool()
        condition = f"id >= ?1 AND id < ?1 || 'g' AND sequence BETWEEN 1 AND {_END - 1} LIMIT 2"
        return self._entries_where(condition, id_prefix.lower())

    def mentioning(self, text: str, after: int) -> list[JournalEntry]:
        return self._entries_where(f"sequence > ? AND instr(body, ?) ORDER BY 1 LIMIT {_PAGE}", after, text)

    def summaries_since(self, time: str, *fields: str) -> list[tuple[Any, ...]]:
        """Those fields of each entry that is not a change. SQLite picks them, which is far quicker than parsing all."""
        self.take_in_spool()
        columns = ", ".join(f"json_extract(text, '$.{field}')" for field in fields)
        query = f"""
            SELECT {columns} FROM (SELECT CAST(body AS TEXT) AS text FROM entries)
            WHERE CASE WHEN NOT instr(text, '"kind": "change"') AND json_valid(text)
                THEN json_extract(text, '$.time') >= ? END
        """
        with self.database() as database:
            database.text_factory = os.fsdecode
            return database.execute(query, [time]).fetchall()

    def events_with_repeats(self, also: Collection[str]) -> list[tuple[JournalEntry, list[str]]]:
        """Return the latest entry of each thing that was undone, prevented or noticed, with the ids of all like it.

        It looks at the recent entries, and `also` at these ids. SQLite groups them, so a repeat is never parsed.
        """
        self.take_in_spool()
        with self.database() as database:
            rows = database.execute(_EVENTS_WITH_REPEATS, [json.dumps(list(also))]).fetchall()
        now = timestamp()
        return [(_entry_of(Row(sequence, id_, body, b""), now), json.loads(ids)) for sequence, id_, body, ids in rows]

    def settlements(self) -> list[JournalEntry]:
        """Return the recent approvals and dismissals, oldest first."""
        kinds = """instr(body, '"kind": "approval"') OR instr(body, '"kind": "review"')"""
        entries = self._entries_where(f"{_RECENT} AND ({kinds}) ORDER BY 1")
        return [entry for entry in entries if entry["kind"] in ("approval", "review")]

    def lacking(self, ids: Collection[str]) -> list[str]:
        """Return those of the ids that no entry has."""
        with self.database() as database:
            query = "SELECT value FROM json_each(?) WHERE NOT EXISTS (SELECT 1 FROM entries WHERE entries.id = value)"
            return [id_ for (id_,) in database.execute(query, [json.dumps(list(ids))])]

    def mark_reviewed(self, ids: Sequence[str]) -> None:
        with self.database(write=True) as database:
            database.executemany("INSERT OR IGNORE INTO reviewed VALUES (?)", [[id_] for id_ in ids])

    def reviewed(self) -> set[str]:
        with self.database() as database:
            return {id_ for (id_,) in database.execute("SELECT id FROM reviewed")}

    def forget_reviewed(self, ids: Collection[str]) -> None:
        if ids:
            with self.database(write=True) as database:
                database.executemany("DELETE FROM reviewed WHERE id = ?", [[id_] for id_ in ids])

    def delivered_everywhere(self) -> int:
        """The last entry that no destination is still waiting for."""
        with self.database() as database:
            (least,) = database.execute("SELECT MIN(CAST(delivered AS INTEGER)) FROM outbox").fetchone()
        return _END if least is None else int(least)

    def remove(self, through: int, singles: Iterable[int]) -> int:
        """Removes the entries up to `through`, and `singles`, in one step with the entry that accounts for them.

        That entry vouches for the gaps, so it never covers for an entry that was tampered with. Returns
        how many were removed.
        """
        keys = self._keys.keyring().watcher_keys
        cut = self._authentic(through, keys)
        gaps: list[list[Link]] = []
        for row, entry in filter(None, (self._authentic(sequence, keys) for sequence in sorted(singles))):
            if gaps and gaps[-1][1] == follows(entry):
                gaps[-1][1] = row.link
            else:
                gaps.append([follows(entry), row.link])
        repeats = sum(end[0] - before[0] for before, end in gaps)
        if not (cut or gaps):
            return 0
        parts, ranges = [], [(before[0], end[0]) for before, end in gaps]
        accounts: dict[str, Any] = {"through": None, "gaps": gaps, "repeats": repeats}
        if cut:
            last_row, last_entry = cut
            parts.append(f"the entries up to {last_entry['time'][:10]}")
            ranges.append((0, through))
            accounts["through"] = last_row.link
        if gaps:
            parts.append(count(repeats, "repeat"))
        draft = {"kind": "prune", "detail": f"pruned from the journal: {' and '.join(parts)}"}
        with self._appending([{**draft, **accounts}]) as (database, _):
            return database.executemany("DELETE FROM entries WHERE sequence > ? AND sequence <= ?", ranges).rowcount

    def _authentic(self, sequence: int, keys: Mapping[str, bytes]) -> tuple[Row, JournalEntry] | None:
        rows = self._rows_where("sequence = ?", sequence)
        entry = authentic_entry(rows[0], keys) if rows else None
        return (rows[0], entry) if entry and entry["sequence"] == sequence else None

    def check(self) -> tuple[int, str]:
        """Verifies every signature and link. Returns the number of entries and the last digest."""
        self.take_in_spool()
        while True:
            head = self._head()
            keys = self._keys.keyring().watcher_keys if self._keys.exist() else {}
            try:
                return verify_chain(self._rows(), keys, head)
            except BrokenChainError as error:
                sequence, problem = error.args
            if not self._was_rewritten_since(head, keys):
                fix = "Compare it with the alerts in your chat, and check every repository with: guard verify --all"
                raise DamagedStoreError(f"Entry {sequence} of the journal {self.path} {problem}.", fix)

    def _was_rewritten_since(self, head: Link | None, keys: Mapping[str, bytes]) -> bool:
        """Whether a first entry, a new key or pruning may have come between two pages of a check."""
        if self._head() == head:
            return False
        is_pruned = any(entry["kind"] == "prune" for entry in self.entries(head[0] if head else 0))
        return head is None or is_pruned or self._keys.keyring().watcher_keys != keys
