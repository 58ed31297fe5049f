"""The outbox: for each destination, how far through the journal its alerts have been delivered.

Journalling an entry therefore queues it, in one transaction and from any process. A row also keeps the
signed settings that named its destination, so that a removed one can still be told of its removal,
and so that a row added by hand sends nothing anywhere.
"""

import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from guard.alerts.destinations import SETTINGS, SettingsDocument, Target, load_document, targets_of
from guard.core.errors import DamagedStoreError, GuardError
from guard.core.records.envelope import BadEnvelopeError, unseal
from guard.core.records.journal_entry import JournalEntry, repo_key
from guard.core.records.journal_shape import parse_entry
from guard.core.records.journal_text import count
from guard.core.text.redact import safe_text
from guard.store.clock import seconds_of, timestamp
from guard.store.journal import waiting_at_most
from guard.store.store import Store
from guard.system.files import read_or_empty

_MAX_ENVELOPE_BYTES = 16 << 20
# Until then, a sender may well be on its way.
_OVERDUE_SECONDS = 60


class Alert(NamedTuple):
    """A journal entry that is waiting to be sent."""

    entry: JournalEntry
    time: float
    subject: int  # equal for a change that keeps coming back, whatever value it brings
    is_abridged: bool = False

    @classmethod
    def of(cls, entry: JournalEntry) -> "Alert":
        places = [(finding["path"], finding["key"]) for finding in entry.get("findings", ())]
        about = [repo_key(entry), *map(entry.get, ("kind", "action", "severity", "command", "detail"))]
        return cls(entry, seconds_of(entry["time"]), hash(repr((about, places))))


class Trouble(NamedTuple):
    """Why a destination is not taking alerts, and when to try it again."""

    cause: str = ""
    failing_since: float = 0  # zero unless a message is being retried
    not_before: float = 0  # as the service asked


class Subscription(NamedTuple):
    """A destination, and the stretch of the journal that it is owed."""

    target: Target
    since: str  # without a row, delivery starts at this time
    last: int | None = None  # for a removed destination, the last entry that it is owed


class DeliveryProgress(NamedTuple):
    """How far the delivery to one destination has come."""

    delivered: int
    trouble: Trouble
    dropped: int


def subscriptions(store: Store) -> list[Subscription]:
    """Return the subscriptions, once their rows agree with the approved settings. If those are damaged, rows hold."""
    with store.journal.database() as database:
        is_unused = not database.execute("SELECT 1 FROM outbox").fetchone()
    if is_unused and not approved_subscriptions(store):
        return []
    # The settings are read inside the transaction, so that older ones never overwrite newer.
    with store.journal.database(write=True) as database:
        with suppress(DamagedStoreError):  # damaged settings leave the known destinations as they are
            _align(store, database)
        found = []
        for id_, envelope, last in database.execute("SELECT destination, settings, last FROM outbox").fetchall():
            if subscription := _open(store, id_, str(envelope)):
                found.append(subscription._replace(last=last if isinstance(last, int) else None))
            else:
                database.execute("DELETE FROM outbox WHERE destination = ?", [id_])
        return found


def approved_subscriptions(store: Store) -> list[Subscription]:
    """Return the subscriptions that the approved settings name, without reading the journal."""
    document = load_document(store)
    return [Subscription(target, document.time) for target in targets_of(store, document)] if document else []


def _align(store: Store, database: sqlite3.Connection) -> None:
    path = store.approved_settings.path(SETTINGS)
    while True:
        envelope, current = read_or_empty(path, _MAX_ENVELOPE_BYTES), approved_subscriptions(store)
        if envelope == read_or_empty(path, _MAX_ENVELOPE_BYTES):
            break
    if not envelope:
        return  # the settings were deleted, and only an approval removes a destination
    rows = dict(database.execute("SELECT destination, last FROM outbox"))
    for target, since, _ in current:
        if target.id not in rows:
            row = [target.id, envelope.decode(), sequence_at(database, since)]
            database.execute("INSERT INTO outbox (destination, settings, delivered) VALUES (?, ?, ?)", row)
        update = "UPDATE outbox SET settings = ?2, last = NULL WHERE destination = ?1 AND (settings != ?2 OR last >= 0)"
        database.execute(update, [target.id, envelope.decode()])
    for id_ in rows.keys() - {subscription.target.id for subscription in current}:
        if rows[id_] is None:
            database.execute("UPDATE outbox SET last = ? WHERE destination = ?", [last_sequence(database), id_])


def _open(store: Store, id_: str, envelope: str) -> Subscription | None:
    try:
        body = unseal(SETTINGS, envelope.encode(), store.keys.last_good_keyring().approval_keys).body
    except BadEnvelopeError:
        return None
    document = SettingsDocument.from_json(body)
    return next((Subscription(t, document.time) for t in targets_of(store, document) if t.id == id_), None)


def progress_of(store: Store, subscription: Subscription) -> DeliveryProgress:
    with store.journal.database() as database:
        query = "SELECT CAST(delivered AS INT), problem, CAST(dropped AS INT) FROM outbox WHERE destination = ?"
        row = database.execute(query, [subscription.target.id]).fetchone()
        # A removed destination's row is deleted by whichever sender finishes with it first.
        delivered, problem, dropped = row or (subscription.last or sequence_at(database, subscription.since), None, 0)
    try:
        cause, failing_since, not_before = json.loads(problem or "")
        return DeliveryProgress(delivered, Trouble(safe_text(cause), float(failing_since), float(not_before)), dropped)
    except (ValueError, TypeError, AttributeError):
        return DeliveryProgress(delivered, Trouble(), dropped)


def save_progress(store: Store, target: Target, delivered: int, trouble: Trouble, newly_dropped: int) -> bool:
    """Save how far delivery has come, and return whether the destination still has its row."""
    with store.journal.database(write=True) as database:
        update = "UPDATE outbox SET delivered = ?, problem = ?, dropped = dropped + ? WHERE destination = ?"
        return bool(database.execute(update, [delivered, json.dumps(trouble), newly_dropped, target.id]).rowcount)


def forget_dropped(store: Store, target: Target) -> None:
    with store.journal.database() as database:
        has_dropped = database.execute("SELECT 1 FROM outbox WHERE destination = ? AND dropped", [target.id]).fetchone()
    if has_dropped:
        with store.journal.database(write=True) as database:
            database.execute("UPDATE outbox SET dropped = 0 WHERE destination = ?", [target.id])


def forget_removed(store: Store, target: Target) -> None:
    with store.journal.database(write=True) as database:
        database.execute("DELETE FROM outbox WHERE destination = ? AND last IS NOT NULL", [target.id])


def _oldest_unsent(store: Store, target: Target, delivered: int) -> str:
    """Return the time of the oldest alert that the destination is owed, or an empty string."""
    return next((e["time"] for e in entries_after(store, delivered) if e.get("alert") and target.wants(e)), "")


def delivery_problems(store: Store) -> list[GuardError]:
    """Return what keeps alerts from arriving, for `status` and `doctor`. It only reads."""
    try:
        return [problem for s in approved_subscriptions(store) for problem in problems_of(store, s)]
    except GuardError as error:
        return [error]


def problems_of(store: Store, subscription: Subscription) -> list[GuardError]:
    delivered, trouble, dropped = progress_of(store, subscription)
    label, problems = subscription.target.label, []
    if dropped:
        why = f": {trouble.cause}" if trouble.cause and not trouble.failing_since else ""
        fix = "Read them with: guard log   Mend the destination, then run: guard alerts test"
        problems.append(GuardError(f"Gave up on {count(dropped, 'alert')} to {label}{why}.", fix))
    if trouble.failing_since:
        fix = "They are kept, and the watcher tries again. Check the destination with: guard alerts test"
        problems.append(GuardError(f"Alerts to {label} are not getting through: {trouble.cause}.", fix))
    elif not store.watcher_is_running():
        oldest = _oldest_unsent(store, subscription.target, delivered)
        if oldest and oldest < timestamp(time.time() - _OVERDUE_SECONDS):
            problems.append(GuardError(f"Alerts to {label} are waiting for a watcher.", "Start it with: guard watch"))
    return problems


def send_soon(store: Store) -> None:
    """Have the alerts sent that a command has journalled. With no watcher, a detached process tries once.

    Whoever stops the watcher first and then asks for an approval is thereby still heard of.
    """
    # The next command or watcher sends what this one cannot.
    with suppress(GuardError, OSError), waiting_at_most(1):
        if store.watcher_is_running():
            return
        if any(_oldest_unsent(store, s.target, progress_of(store, s).delivered) for s in subscriptions(store)):
            import subprocess

            from guard.system.interpreter import python_command

            quiet = subprocess.DEVNULL
            argv = [*python_command("guard.alerts.delivery"), *store.folders]
            subprocess.Popen(argv, stdin=quiet, stdout=quiet, stderr=quiet, cwd="/", start_new_session=True)


def entries_after(store: Store, after: int) -> Iterator[JournalEntry]:
    """Yield the later entries, and an alert for each break in their chain: pruning spares what is undelivered."""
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
    """Return where to start in order to read what was journalled after that time."""
    start = 0
    for sequence, body in database.execute("SELECT sequence, CAST(body AS BLOB) FROM entries ORDER BY 1 DESC"):
        if (entry := parse_entry(body)) and entry["time"] <= time:
            return int(sequence)
        start = sequence - 1
    return int(start)
