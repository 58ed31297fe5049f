"""Incidents: their journal entries, and the signed snapshots that keep the offending state.

A snapshot goes to `pending/` first and to `snapshots/` last, so that a guard killed in between leaves a record
for the next one to journal.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from guard.core.errors import DamagedStoreError, GuardError
from guard.core.finding import Finding, worst
from guard.core.redact import escape, safe_text
from guard.core.snapshot import Entry, Repo, Snapshot
from guard.core.writer import Action, Writer
from guard.git.config_lock import clear_own_lock
from guard.protection.history import find_incident, snapshot_of
from guard.protection.inspection import Inspection
from guard.store.clock import timestamp
from guard.store.journal import JournalEntry, new_id
from guard.store.store import Store
from guard.system.files import make_private_folder

# The journal lists this many findings of an incident. Its snapshot has them all.
MAX_LISTED_FINDINGS = 200


class Verdict(NamedTuple):
    """The findings of one writer that get one action, and so make one incident."""

    findings: list[Finding]
    writer: Writer
    action: Action


class Incident(NamedTuple):
    """An incident's signed snapshot."""

    entry: JournalEntry
    repo: Repo
    findings: list[Finding]
    before: Snapshot
    after: Snapshot


def describe_failure(error: Exception) -> str:
    return safe_text(error.strerror or str(error) if isinstance(error, OSError) else str(error))


def listing_of(verdict: Verdict) -> dict[str, Any]:
    severity = worst(finding.severity for finding in verdict.findings)
    is_owners_preference = verdict.action == "logged" and verdict.writer.origin == "owner"
    return {
        "severity": severity,
        "findings": [finding.to_json() for finding in verdict.findings[:MAX_LISTED_FINDINGS]],
        "finding_count": len(verdict.findings),
        "alert": severity == "critical" or (verdict.action != "held" and not is_owners_preference),
    }


def draft_of(repo: Repo, verdict: Verdict, fields: dict[str, Any]) -> JournalEntry:
    head = {"id": new_id(), "time": timestamp(), "repo": escape(repo.path), "kind": "change", "action": verdict.action}
    return {**head, **listing_of(verdict), "writer": verdict.writer._asdict(), **fields}


def save_snapshot(
    store: Store, inspection: Inspection, reference: Snapshot, verdict: Verdict, draft: JournalEntry
) -> bool:
    paths = {finding.path for finding in verdict.findings}
    body = {
        "entry": {field: value for field, value in draft.items() if field != "snapshot"},
        "repo": inspection.baseline.repo._asdict(),
        "baseline": inspection.baseline.digest,
        "findings": [finding[:5] + finding[5:7] * bool(finding.key) for finding in verdict.findings],
        "before": {path: entry for path, entry in reference.entries.items() if path in paths},
        "snapshot": inspection.snapshot.to_json(),
    }
    try:
        draft["snapshot"] = store.pending.save(draft["id"], body)
    except (OSError, GuardError):
        return False
    return True


def record(store: Store, drafts: Sequence[JournalEntry]) -> list[JournalEntry]:
    entries = store.journal.append_all(drafts) if drafts else []
    for draft in drafts:
        if draft.get("snapshot"):
            with suppress(FileNotFoundError):
                make_private_folder(store.snapshots.folder)
                os.rename(store.pending.path(draft["id"]), store.snapshots.path(draft["id"]))
    return entries


def record_interrupted(store: Store, repo: Repo) -> list[JournalEntry]:
    """Clears up and journals what a killed guard had begun. The caller holds the repository's lock."""
    bodies = filter(None, map(store.pending.load_if_sound, store.pending.names()))
    drafts = []
    for body in (body for body in bodies if Repo(**body["repo"]).id == repo.id):
        drafts.append(body["entry"])
        for path, *_ in body["findings"]:
            with suppress(OSError):
                clear_own_lock(repo.absolute(path))
    drafts.sort(key=lambda draft: draft["time"])
    return record(store, [{**draft, "snapshot": True, "interrupted": True} for draft in drafts])


def load_incident(store: Store, id_prefix: str) -> Incident:
    entry = find_incident(store, id_prefix)
    body = snapshot_of(store, entry)
    if body is None:
        what = "was pruned or deleted" if entry.get("snapshot") else "could not be written at the time"
        kept = "".join(f" {path} was moved to {place}." for path, place in entry.get("moved", {}).items())
        raise DamagedStoreError(f"The snapshot of incident {entry['id']} {what}.{kept}", "See: guard log")
    after = Snapshot.from_json(body["snapshot"])
    before = Snapshot({path: Entry(*fields) for path, fields in body["before"].items()})
    findings = []
    for path, key, change, severity, reason, *values in body["findings"]:
        old, new = [side and tuple(side) for side in values] or (before.entries.get(path), after.entries.get(path))
        findings.append(Finding(path, key, change, severity, reason, old, new))
    return Incident(entry, Repo(**body["repo"]), findings, before, after)
