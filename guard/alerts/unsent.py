"""Finds the entries that a destination has not had yet."""

import sqlite3
from collections.abc import Iterator

from guard.core.journal_shape import parse_entry
from guard.store.journal import JournalEntry
from guard.store.store import Store


def entries_after(store: Store, after: int) -> Iterator[JournalEntry]:
    """Pruning spares what is undelivered, so a break in the chain here is itself worth an alert."""
    digest = None
    for entry in store.journal.entries(after):
        is_whole = entry["sequence"] == after + 1 and digest in (None, entry.get("previous", digest))
        if after and not is_whole:
            yield {
                "id": f"break-{entry['sequence']}",
                "time": entry["time"],
                "repo": None,
                "kind": "store",
                "sequence": entry["sequence"] - 1,
                "severity": "critical",
                "alert": True,
                "detail": f"What came before entry {entry['sequence']} of the journal was altered or removed unsent.",
                "fix": "Run: guard log --check",
            }
        yield entry
        after, digest = entry["sequence"], None if entry["kind"] == "garbled" else entry["digest"]


def last_sequence(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT IFNULL(MAX(sequence), 0) FROM entries").fetchone()[0])


def sequence_at(database: sqlite3.Connection, time: str) -> int:
    """Where to start in order to read what was journalled after that time."""
    start = 0
    for sequence, body in database.execute("SELECT sequence, CAST(body AS BLOB) FROM entries ORDER BY 1 DESC"):
        if (entry := parse_entry(body)) and entry["time"] <= time:
            return int(sequence)
        start = sequence - 1
    return int(start)
