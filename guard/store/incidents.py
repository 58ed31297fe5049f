"""Incidents: their journal entries, and the signed snapshots that keep the offending state.

A snapshot goes to the spool first and to `snapshots/` last, so that a guard killed in between leaves a record
for the next one to journal.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from guard.core.decision.decide import Verdict
from guard.core.errors import DamagedStoreError, GuardError, UsageError
from guard.core.model.finding import Finding
from guard.core.model.snapshot import Entry, Repo, Snapshot, digest_of
from guard.core.records.journal_entry import JournalEntry, repo_key, with_fields
from guard.core.records.journal_shape import parse_entry
from guard.core.records.journal_text import is_restore
from guard.core.text.redact import escape, safe_text
from guard.store.clock import timestamp
from guard.store.journal import waiting_at_most
from guard.store.open_findings import load_open_findings
from guard.store.repeats import count_repeat
from guard.store.spool import new_id
from guard.store.store import Store
from guard.system.files import make_private_folder

_SHORTEST_ID = 4
_SEE_LOG = "List the incidents with: guard log"


def change_key(entry: JournalEntry) -> str:
    """Return a key that is equal for incidents of which any one can stand for the others, with nothing lost."""
    findings = entry["findings"]
    fingerprints = [finding.get("fingerprint") for finding in findings]
    # What went to quarantine was not read, so two that look alike may differ. A FIFO holds nothing.
    moved = [finding.get("new") for finding in findings if finding["path"] in entry.get("moved", {})]
    is_known_whole = all(isinstance(new, dict) and new.get("type") in ("special", "device") for new in moved)
    if not (is_known_whole and all(fingerprints) and len(findings) == entry["finding_count"]):
        return str(entry["id"])
    writer = [entry["writer"].get(field) for field in ("origin", "worktree", "agent")]
    return digest_of(json.dumps([repo_key(entry), entry["action"], writer, fingerprints]).encode())[:32]


def entry_in(snapshot: dict[str, Any] | None) -> JournalEntry | None:
    """Return the journal entry that a snapshot carries, and that can outlive the journal's copy."""
    entry = snapshot.get("entry") if snapshot else None
    if not isinstance(entry, dict):
        return None
    parsed = parse_entry(json.dumps({**entry, "sequence": 0, "snapshot": True}).encode())
    return parsed if parsed and parsed["kind"] == "change" else None


def find_incident(store: Store, id_prefix: str) -> JournalEntry:
    entries: list[JournalEntry] = []
    if id_prefix.isascii() and len(id_prefix) >= _SHORTEST_ID:
        entries = store.journal.find(id_prefix)
        names = [] if entries else [name for name in store.snapshots.names() if name.startswith(id_prefix.lower())]
        entries += filter(None, (entry_in(store.snapshots.load(name)) for name in names[:2]))
    if len(entries) > 1:
        raise UsageError(f"More than one journal entry has an id that starts with {escape(id_prefix)}.", _SEE_LOG)
    if not entries:
        raise UsageError(f"No incident has the id {escape(id_prefix)}, and there is no such path.", _SEE_LOG)
    if entries[0]["kind"] != "change":
        raise UsageError(f"Entry {entries[0]['id']} is not an incident.", _SEE_LOG)
    return entries[0]


def snapshot_of(store: Store, entry: JournalEntry) -> dict[str, Any] | None:
    """Return the incident's own snapshot or, once that is pruned, the one that was kept in its stead."""
    if not entry["id"].isalnum():
        return None
    own = store.snapshots.load(entry["id"]) or store.spool.incidents.load(entry["id"])
    if own:
        return own
    key, kept = change_key(entry), set(store.snapshots.names())
    later = (e for e in store.journal.entries(entry["sequence"]) if e["kind"] == "change" and e["id"] in kept)
    return next((store.snapshots.load(e["id"]) for e in later if change_key(e) == key), None)


def evidence_for(store: Store, entry: JournalEntry) -> Iterator[JournalEntry]:
    """Yield what agents' hooks journalled later about who was at work."""
    entries = store.journal.mentioning(entry["id"], after=entry["sequence"])
    return (e for e in entries if e["kind"] == "evidence" and e.get("incident") == entry["id"])


def unreviewed_restores(store: Store) -> list[JournalEntry]:
    """Return the latest incident of each change that `restore` took away, and whose only copy pruning must keep."""
    entries = filter(None, (entry_in(store.snapshots.load_if_sound(name)) for name in store.snapshots.names()))
    latest = {change_key(entry): entry for entry in sorted(entries, key=lambda entry: entry["time"])}
    reviewed = store.journal.reviewed()
    return [entry for entry in latest.values() if is_restore(entry) and entry["id"] not in reviewed]


# The journal lists this many findings of an incident. Its snapshot has them all.
MAX_LISTED_FINDINGS = 200


class Incident(NamedTuple):
    """An incident's signed snapshot."""

    entry: JournalEntry
    repo: Repo
    findings: list[Finding]
    before: Snapshot
    after: Snapshot


def describe_failure(error: Exception) -> str:
    return safe_text(error.strerror or str(error) if isinstance(error, OSError) else str(error))


def listing_of(verdict: Verdict) -> JournalEntry:
    return {
        "severity": verdict.severity,
        "findings": [finding.to_json() for finding in verdict.findings[:MAX_LISTED_FINDINGS]],
        "finding_count": len(verdict.findings),
        "alert": verdict.raises_alert,
    }


def draft_of(repo: Repo, verdict: Verdict, fields: dict[str, Any]) -> JournalEntry:
    head = JournalEntry(id=new_id(), time=timestamp(), kind="change", action=verdict.action)
    return with_fields({**head, **listing_of(verdict), "writer": verdict.writer._asdict()}, {"repo": repo, **fields})


def record(store: Store, drafts: Sequence[JournalEntry]) -> list[JournalEntry]:
    """Journal the drafts, then move their snapshots out of the spool."""
    for draft in drafts:
        if draft.get("alert") and count_repeat(store, draft):
            draft |= {"alert": False, "counted": True}
    entries = store.journal.append_all(drafts) if drafts else []
    for draft in drafts:
        if draft.get("snapshot"):
            with suppress(FileNotFoundError):  # whoever took the entry in has moved it already
                make_private_folder(store.snapshots.folder)
                os.rename(store.spool.incidents.path(draft["id"]), store.snapshots.path(draft["id"]))
    return entries


def load_incident(store: Store, id_prefix: str) -> Incident:
    entry = find_incident(store, id_prefix)
    body = snapshot_of(store, entry)
    if body is None and entry.get("rule") and not entry.get("snapshot"):
        cause = f"Incident {entry['id']} is a call that was refused before it ran, so it has no change to show or keep."
        once = f"Allow it once with: guard accept {entry['id']}" if entry.get("command_id") else "Or run it yourself."
        raise UsageError(cause, f"See the command with: guard log. {once}")
    if body is None:
        what = "was pruned or deleted" if entry.get("snapshot") else "could not be written at the time"
        kept = "".join(f" {path} was moved to {place}." for path, place in entry.get("moved", {}).items())
        raise DamagedStoreError(f"The snapshot of incident {entry['id']} {what}.{kept}", "See: guard log")
    after = Snapshot.from_json(body["snapshot"])
    before = Snapshot({path: Entry.from_json(fields) for path, fields in body["before"].items()})
    findings = []
    rules = body.get("rules") or [_rule_of_released_row(row) for row in body["findings"]]
    for (path, key, change, severity, reason, *values), (rule, advice) in zip(body["findings"], rules, strict=True):
        old, new = [side and tuple(side) for side in values] or (before.entries.get(path), after.entries.get(path))
        findings.append(Finding(path, key, change, severity, reason, old, new, rule=rule, advice=advice))
    return Incident(entry, Repo(**body["repo"]), findings, before, after)


def _rule_of_released_row(row: list[Any]) -> tuple[str, str]:
    """Return the rule and advice of a row that has none stored. Only one rule bears on how a file comes back."""
    _, _, _, _, reason, *_ = row
    is_whole_file = reason.startswith("More changes than guard judges one by one")
    return ("config/too-many-changes" if is_whole_file else ""), ""


def alerted_incidents(store: Store, repo: Repo, findings: Sequence[Finding]) -> list[str]:
    """The incidents that these findings are on record in. Empty unless an alert has told of every one."""
    known = load_open_findings(store, repo)
    if not all(finding.fingerprint in known for finding in findings):
        return []
    ids = sorted({known[finding.fingerprint].incident for finding in findings})
    return ids if all(was_alerted(store, id_) for id_ in ids) else []


def was_alerted(store: Store, incident: str) -> bool:
    with suppress(GuardError, OSError), waiting_at_most(0.5):  # in doubt, the next message is a whole one
        return any(entry.get("alert") for entry in store.journal.find(incident))
    return False
