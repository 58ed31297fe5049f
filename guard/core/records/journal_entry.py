"""The fields of a journal entry. `journal_shape.py` checks them when an entry is read."""

from collections.abc import Mapping
from typing import Any, TypedDict, cast

from guard.core.model.finding import Severity
from guard.core.model.snapshot import Repo
from guard.core.model.writer import Action
from guard.core.text.redact import escape


class JournalEntry(TypedDict, total=False):
    """Which fields an entry has depends on its `kind`. A draft is an entry that is not in the journal yet."""

    # Every entry
    id: str
    time: str
    kind: str
    repo: str | None  # a path, made safe to show
    repo_id: str  # what tells one repository from another; absent where an earlier release wrote the entry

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
    asks_owner: bool  # a held change, of which the desktop tells even without an alert
    counted: bool  # in the day's count of repeats, in place of an alert

    # A change
    action: Action
    by: str  # the command, the hook or the fence; absent for the watcher
    rule: str  # that refused an agent's call
    command_id: str  # of the refused command, which a pass names
    addresses: list[str]  # that it would have committed under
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
    """Return the entry with more fields. A kind may have some that only people and webhooks read.

    Give `repo` as a `Repo`: it becomes the path that is shown, and the id.
    """
    repo = fields.get("repo")
    named = {"repo": escape(repo.path), "repo_id": repo.id} if isinstance(repo, Repo) else {}
    return cast(JournalEntry, {**entry, **fields, **named})


def repo_fields(entry: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that name an entry's repository, for another entry about the same one."""
    return {name: entry[name] for name in ("repo", "repo_id") if name in entry}


def repo_key(entry: Mapping[str, Any]) -> str | None:
    """Equal only for entries about one repository."""
    return entry.get("repo_id") or entry.get("repo")


def is_about(entry: JournalEntry, repo: Repo) -> bool:
    """Whether an entry is about this repository. One of an earlier release has only the path to go by."""
    if "repo_id" in entry:
        return entry["repo_id"] == repo.id
    return entry.get("repo") == escape(repo.path)
