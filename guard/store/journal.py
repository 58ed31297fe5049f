"""The journal: incidents, approvals and the watcher's life, each signed and chained to the one before."""

import json
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from guard.core.envelope import fingerprint
from guard.core.errors import DamagedStoreError, GuardError
from guard.core.snapshot import digest_of
from guard.store.clock import timestamp
from guard.store.folders import Folders
from guard.store.keys import Keys
from guard.system.files import make_private_folder, read_or_empty, write_durably

JournalEntry = dict[str, Any]

_SCHEMA = """
CREATE TABLE IF NOT EXISTS entries (
    sequence INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, body TEXT NOT NULL, signature BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS reviewed (id TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS outbox (
    destination TEXT PRIMARY KEY, settings TEXT NOT NULL, delivered INTEGER NOT NULL, last INTEGER,
    problem TEXT, dropped INTEGER NOT NULL DEFAULT 0);
PRAGMA user_version = 1;
"""
_SIGNED_PREFIX = b"dotgit-guard journal entry\n"
_PAGE = 500


def new_id() -> str:
    return os.urandom(5).hex()


def _decode(body: str) -> JournalEntry:
    return {**json.loads(body), "digest": digest_of(body.encode())}


class Journal:
    def __init__(self, folders: Folders, keys: Keys) -> None:
        self.path = f"{folders.data}/journal.sqlite"
        self._head_file, self._keys = f"{folders.state}/journal.head", keys

    @contextmanager
    def database(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """A connection of its own for each use, so that threads and a replaced file need no care."""
        if write:
            make_private_folder(os.path.dirname(self.path))
            os.close(os.open(self.path, os.O_RDONLY | os.O_CREAT | os.O_NONBLOCK, 0o600))
        if os.path.exists(self.path) and not os.path.isfile(self.path):
            raise DamagedStoreError(f"The journal {self.path} is not a file.", "Move it away; guard starts a new one.")
        is_empty = not write and not (os.path.exists(self.path) and os.path.getsize(self.path))
        try:
            with closing(sqlite3.connect(":memory:" if is_empty else self.path, timeout=5)) as database:
                if not database.execute("PRAGMA user_version").fetchone()[0]:
                    database.executescript(f"PRAGMA auto_vacuum = FULL; BEGIN IMMEDIATE; {_SCHEMA} COMMIT;")
                with database:
                    if write:
                        database.execute("BEGIN IMMEDIATE")
                    yield database
        except sqlite3.OperationalError as error:
            fix = "Check that the disk has room and that the folder can be written to."
            raise GuardError(f"Cannot use the journal {self.path}: {error}.", fix) from None
        except (sqlite3.DatabaseError, json.JSONDecodeError) as error:
            fix = "Move it away; guard starts a new one."
            raise DamagedStoreError(f"The journal {self.path} is damaged: {error}.", fix) from None

    def _head(self) -> tuple[int, str]:
        number, _, digest = read_or_empty(self._head_file, 200).decode(errors="replace").partition(" ")
        return (int(number), digest) if number.isascii() and number.isdigit() and len(number) < 18 else (0, "")

    def append(self, kind: str, **fields: Any) -> JournalEntry:
        return self.append_all([{"kind": kind, **fields}])[0]

    def append_all(self, drafts: Sequence[Mapping[str, Any]]) -> list[JournalEntry]:
        """A draft whose id is there already is skipped."""
        key = self._keys.watcher_key()
        signer = fingerprint(key.public_key().public_bytes_raw())
        entries = []
        with self.database(write=True) as database:
            row = database.execute("SELECT sequence, body FROM entries ORDER BY 1 DESC LIMIT 1").fetchone()
            # Going on from the head leaves a gap where entries were cut off, for `log --check` to find.
            last = (row[0], digest_of(row[1].encode())) if row else (0, "")
            sequence, previous = max(self._head(), last, key=lambda end: end[0])
            for draft in drafts:
                entry = {"id": new_id(), "time": timestamp(), "repo": None, **draft}
                if database.execute("SELECT 1 FROM entries WHERE id = ?", [entry["id"]]).fetchone():
                    continue
                sequence += 1
                body = json.dumps({**entry, "sequence": sequence, "previous": previous or None, "signer": signer})
                signature = key.sign(_SIGNED_PREFIX + body.encode())
                database.execute("INSERT INTO entries VALUES (?, ?, ?, ?)", [sequence, entry["id"], body, signature])
                entries.append(_decode(body))
                previous = entries[-1]["digest"]
        with suppress(OSError):
            write_durably(self._head_file, f"{sequence} {previous}".encode())
        return entries

    def _rows(self, after: int = 0, *, newest_first: bool = False) -> Iterator[tuple[int, str, bytes]]:
        """In pages, so that a slow reader, such as a pager, never keeps the watcher from writing."""
        low, high = after, 1 << 62
        order = "DESC" if newest_first else "ASC"
        query = f"SELECT sequence, body, signature FROM entries WHERE sequence > ? AND sequence < ? ORDER BY 1 {order}"
        while True:
            with self.database() as database:
                rows = database.execute(f"{query} LIMIT {_PAGE}", [low, high]).fetchall()
            yield from rows
            if len(rows) < _PAGE:
                return
            low, high = (low, rows[-1][0]) if newest_first else (rows[-1][0], high)

    def entries(self, after: int = 0, *, newest_first: bool = False) -> Iterator[JournalEntry]:
        for sequence, body, _ in self._rows(after, newest_first=newest_first):
            try:
                yield _decode(body)
            except (ValueError, TypeError):
                raise self._broken(sequence, "is garbled") from None

    def find(self, id_prefix: str) -> list[JournalEntry]:
        with self.database() as database:
            query = "SELECT body FROM entries WHERE id >= ?1 AND id < ?1 || 'g' LIMIT 2"
            return [_decode(body) for (body,) in database.execute(query, [id_prefix.lower()])]

    def mark_reviewed(self, ids: Sequence[str]) -> None:
        with self.database(write=True) as database:
            database.executemany("INSERT OR IGNORE INTO reviewed VALUES (?)", [[id_] for id_ in ids])

    def reviewed(self) -> set[str]:
        with self.database() as database:
            return {id_ for (id_,) in database.execute("SELECT id FROM reviewed")}

    def check(self) -> tuple[int, str]:
        """Verifies every signature and link. Returns the number of entries and the last digest."""
        head = self._head()
        keys = self._keys.keyring().watcher_keys if self._keys.exist() else {}
        count, last = 0, (0, "")
        start: tuple[int, str] = (0, "")
        cuts = {start}
        for sequence, body, signature in self._rows():
            try:
                entry = _decode(body)
                public_key = Ed25519PublicKey.from_public_bytes(keys[entry["signer"]])
                public_key.verify(signature, _SIGNED_PREFIX + body.encode())
            except (ValueError, LookupError, TypeError, AttributeError, InvalidSignature):
                raise self._broken(sequence, "was altered, or signed by an unknown key") from None
            follows = (entry["sequence"] - 1, entry["previous"] or "")
            if count and follows != last:
                raise self._broken(sequence, "does not follow the entry before it, so entries were removed")
            start, last, count = start if count else follows, (entry["sequence"], entry["digest"]), count + 1
            if last[0] == head[0] and last != head:
                raise self._broken(sequence, "is not the entry that the head records")
            if entry["kind"] == "prune" and entry["through"]:
                cuts.add(tuple(entry["through"]))
        if start not in cuts:
            raise self._broken(start[0] + 1, "is the first, so earlier entries were removed")
        if last[0] < head[0]:
            raise self._broken(head[0], "is missing, so the latest entries were removed")
        return count, last[1]

    def _broken(self, sequence: int, problem: str) -> DamagedStoreError:
        fix = "Compare it with the alerts in your chat, and check every repository with: guard verify --all"
        return DamagedStoreError(f"Entry {sequence} of the journal {self.path} {problem}.", fix)
