"""The fields of a journal entry. `journal_shape.py` checks them when an entry is read."""

from collections.abc import Mapping
from typing import Any, TypedDict, cast

from guard.core.finding import Severity
from guard.core.writer import Action


class JournalEntry(TypedDict, total=False):
    """Which fields an entry has depends on its `kind`. A draft is an entry that is not in the journal yet."""

    # Every entry
    id: str
    time: str
    kind: str
    repo: str | None

    # Once it is in the journal
    sequence: int
    previous: str | None
    signer: str
    digest: str

    # What people are told
    alert: bool
    severity: Severity
    detail: str
    fix: str
    error: str
    counted: bool  # in the day's count of repeats, in place of an alert

    # A change
    action: Action
    by: str  # the command, the hook or the fence; absent for the watcher
    rule: str  # that refused an agent's call
    findings: list[dict[str, Any]]  # as `Finding.to_json` gives them
    finding_count: int
    writer: dict[str, Any]  # as `Writer.from_json` takes it
    diff: list[str]
    likeness: str
    moved: dict[str, str]  # into quarantine, by path
    snapshot: str | bool  # whether the offending state was kept
    stood_since: str
    superseded: bool
    interrupted: bool

    # Other kinds
    command: str
    event: str
    incident: str
    settles: list[str]
    down_seconds: int
    through: Any  # a link, or None
    gaps: list[list[Any]]

    # A summary that is sent in place of many alerts
    count: int
    since: str
    ids: list[str]
    groups: list[dict[str, Any]]


def with_fields(entry: JournalEntry, fields: Mapping[str, Any]) -> JournalEntry:
    """For fields that are passed on by name. A kind may have some that only people and webhooks read."""
    return cast(JournalEntry, {**entry, **fields})
