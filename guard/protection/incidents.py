"""Turns verdicts into incidents: keep the offending state, revert, then journal.

The signed snapshot goes to `pending/` first and to `snapshots/` last, so that a guard killed in
between leaves a record for the next one to journal.
"""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

from guard.core.errors import DamagedStoreError, GuardError
from guard.core.finding import Finding, worst
from guard.core.redact import escape, safe_text
from guard.core.snapshot import Entry, Plan, Repo, Snapshot
from guard.core.undo import transplant
from guard.core.writer import Action, Writer
from guard.git.repair import RacedError, Repair, clear_own_lock, is_locked
from guard.protection.diffs import short_diff
from guard.protection.history import find_incident, snapshot_of
from guard.protection.inspection import Inspection
from guard.protection.memory import OpenFinding, OpenFindings
from guard.store.clock import timestamp
from guard.store.contents import ChangedError
from guard.store.journal import JournalEntry, new_id
from guard.store.store import Store
from guard.system.files import make_private_folder

# The journal lists this many findings of an incident. Its snapshot has them all.
MAX_LISTED_FINDINGS = 200


class Verdict(NamedTuple):
    findings: list[Finding]
    writer: Writer
    action: Action


class Outcome(NamedTuple):
    drafts: list[JournalEntry]  # for `record`
    reverted: list[Finding]
    left: OpenFindings
    raced: bool  # something changed under the revert, so look again
    failures: dict[str, Exception]  # by path


class Incident(NamedTuple):
    """An incident's signed snapshot."""

    entry: JournalEntry
    repo: Repo
    findings: list[Finding]
    before: Snapshot
    after: Snapshot


def write_plan(
    store: Store,
    inspection: Inspection,
    plan: Plan,
    unkept: Iterable[str] = (),
    *,
    may_skip_lock: bool = False,
    before_rename: Callable[[str, str], None] | None = None,
) -> Repair:
    repo, fresh = inspection.baseline.repo, inspection.facts.fresh

    def write_content(entry: Entry, file: BinaryIO) -> None:
        file.write(fresh[entry.digest]) if entry.digest in fresh else store.contents.copy_to(entry.digest, file)

    # A rename needs no room and no copy, but works only within one file system.
    quarantines = [store.quarantine, *([] if repo.is_user else [repo.absolute("guard-quarantine")])]
    repair = Repair(
        repo,
        inspection.snapshot,
        write_content,
        quarantines,
        set(unkept),
        may_skip_lock=may_skip_lock,
        before_rename=before_rename,
    )
    repair.apply(plan)
    return repair


def keep_contents(store: Store, inspection: Inspection, snapshot: Snapshot, paths: Iterable[str]) -> set[str]:
    """Returns the paths whose content the store would not take."""
    unkept = set()
    for path in paths:
        entry = snapshot.entries.get(path)
        try:
            if entry and entry.kind == "file":
                store.contents.keep(entry, inspection.baseline.repo.absolute(path), inspection.facts.fresh)
        except ChangedError:
            raise RacedError from None
        except OSError:
            unkept.add(path)
    return unkept


def carry_out(
    store: Store,
    inspection: Inspection,
    verdicts: Sequence[Verdict],
    reference: Snapshot,
    *,
    may_skip_lock: bool = False,
    before_rename: Callable[[str, str], None] | None = None,
    unclosed: Collection[str] = (),
    **fields: Any,
) -> Outcome:
    """Raises RacedError, having done nothing, while git holds a lock. `fields` go into each entry."""
    repo, current = inspection.baseline.repo, inspection.snapshot
    to_revert = [finding for verdict in verdicts if verdict.action == "reverted" for finding in verdict.findings]
    plan = transplant(to_revert, reference, current, inspection.facts)
    if not may_skip_lock and is_locked(repo, plan, current):
        raise RacedError
    unkept = keep_contents(store, inspection, current, {*plan, *(f.path for v in verdicts for f in v.findings)})
    # Moved and not unlinked, so that what its writer has yet to write lands somewhere.
    unkept.update(finding.path for finding in to_revert if finding.key is None and finding.path in unclosed)
    drafts = [_draft(repo, verdict, fields) for verdict in verdicts]
    for verdict, draft in zip(verdicts, drafts, strict=True):
        if not _save_snapshot(store, inspection, reference, verdict, draft):
            unkept.update(finding.path for finding in verdict.findings)
    repair = write_plan(store, inspection, plan, unkept, may_skip_lock=may_skip_lock, before_rename=before_rename)

    raced = {path for path, error in repair.failed.items() if isinstance(error, RacedError)}
    failures = {path: error for path, error in repair.failed.items() if path not in raced}
    outcome = Outcome([], [], {}, bool(raced), failures)
    for verdict, draft in zip(verdicts, drafts, strict=True):
        is_revert = verdict.action == "reverted"
        done = [f for f in verdict.findings if not (is_revert and f.path in repair.failed)]
        failed = [f for f in verdict.findings if is_revert and f.path in failures]
        parts = [(verdict._replace(findings=done), draft)] if done else []
        if not done:
            with suppress(OSError):
                store.pending.remove(draft["id"])
        if failed:
            alerted = Verdict(failed, verdict.writer, "alerted")
            parts.append(
                (alerted, _draft(repo, alerted, {**fields, "error": describe_failure(failures[failed[0].path])}))
            )
            _save_snapshot(store, inspection, reference, *parts[-1])
        for part, part_draft in parts:
            moved = {safe_text(f.path): escape(repair.moved[f.path]) for f in part.findings if f.path in repair.moved}
            diff = short_diff(part.findings, inspection.facts)
            if moved or part.findings != verdict.findings:
                # The snapshot outlives the journal's entry, so it too has to say what really happened.
                part_draft |= _listing(part) | ({"moved": moved} if moved else {})
                _save_snapshot(store, inspection, reference, part, part_draft)
            outcome.drafts.append({**part_draft, "diff": diff})
            if part.action == "reverted":
                outcome.reverted.extend(part.findings)
            else:
                left = OpenFinding(part_draft["id"], part.action, part.writer)
                outcome.left.update(dict.fromkeys((finding.fingerprint for finding in part.findings), left))
    with suppress(OSError):
        keep_contents(store, inspection, reference, {f.path for v in verdicts for f in v.findings})
    return outcome


def describe_failure(error: Exception) -> str:
    return safe_text(error.strerror or str(error) if isinstance(error, OSError) else str(error))


def _listing(verdict: Verdict) -> dict[str, Any]:
    severity = worst(finding.severity for finding in verdict.findings)
    return {
        "severity": severity,
        "findings": [finding.to_json() for finding in verdict.findings[:MAX_LISTED_FINDINGS]],
        "finding_count": len(verdict.findings),
        "alert": verdict.action != "held" or severity == "critical",
    }


def _draft(repo: Repo, verdict: Verdict, fields: dict[str, Any]) -> JournalEntry:
    head = {"id": new_id(), "time": timestamp(), "repo": escape(repo.path), "kind": "change", "action": verdict.action}
    return {**head, **_listing(verdict), "writer": verdict.writer._asdict(), **fields}


def _save_snapshot(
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
