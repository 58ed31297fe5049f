"""Carries out what was decided, as a transaction: keep the offending state, journal it, repair the disk, confirm."""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

from guard.core.comparison.diffs import short_diff
from guard.core.comparison.undo import transplant
from guard.core.decision.decide import Verdict
from guard.core.decision.lost_writes import LostWrite
from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.core.model.finding import Finding
from guard.core.model.reach import runs_after_the_gate, steers_a_commits_helpers
from guard.core.model.snapshot import CONFIG_ROLES, Entry, Plan, Repo, Snapshot
from guard.core.model.writer import Writer
from guard.core.records.journal_entry import JournalEntry
from guard.core.text.redact import escape, safe_text
from guard.engine.inspection import Inspection, inspect
from guard.engine.lost_writes import lost_write_of
from guard.git.config_lock import Attempts, RacedError, clear_own_lock
from guard.git.repair import Repair
from guard.store.incidents import describe_failure, draft_of, listing_of, record
from guard.store.open_findings import OpenFinding, OpenFindings
from guard.store.repeats import likeness_of
from guard.store.reverts import Span
from guard.store.store import Store

_LONGEST_SECONDS = 10
_MANY_FILES = 50


class Outcome(NamedTuple):
    """What came of a revert."""

    drafts: list[JournalEntry]  # for `record`
    reverted: list[Finding]
    left: OpenFindings
    raced: bool  # something changed under the revert, so look again
    failures: dict[str, Exception]  # by path


def apply(
    store: Store,
    inspection: Inspection,
    verdicts: Sequence[Verdict],
    reference: Snapshot,
    *,
    attempts: Attempts | None = None,
    span_of: Callable[[Finding], Span] = lambda finding: Span(0),
    news_in: Callable[[LostWrite, Writer], LostWrite | None] = lambda lost, writer: lost,
    before_rename: Callable[[str, str], None] | None = None,
    unclosed: Collection[str] = (),
    **fields: Any,
) -> Outcome:
    """Carry out the verdicts. `span_of` says since when a finding has stood. `fields` go into each entry.

    `news_in` returns the part of a lost write that its writer has not been told of, for the gate to tell.
    """
    repo, current = inspection.baseline.repo, inspection.snapshot
    to_revert = [finding for verdict in verdicts if verdict.action == "reverted" for finding in verdict.findings]
    plan = transplant(to_revert, reference, current, inspection.facts)
    paths = {finding.path for verdict in verdicts for finding in verdict.findings}

    # Keep. What the store lacks, or a writer still has open, is moved to quarantine and not unlinked.
    unkept = keep_contents(store, inspection, current, {*plan, *paths})
    unkept.update(finding.path for finding in to_revert if finding.path in unclosed)

    # Journal. From here on the incident reaches the journal, even if guard is killed.
    drafts = [draft_of(repo, verdict, fields) for verdict in verdicts]
    for verdict, draft in zip(verdicts, drafts, strict=True):
        if not save_snapshot(store, inspection, reference, verdict, draft):
            unkept.update(finding.path for finding in verdict.findings)

    # Tell the gate, before the write vanishes: a git that then finds the disk clean must find this.
    lost = {
        draft["id"]: news
        for verdict, draft in zip(verdicts, drafts, strict=True)
        if verdict.action in ("reverted", "prevented")
        and (news := news_in(lost_write_of(inspection, verdict, draft), verdict.writer))
    }
    for each in lost.values():
        store.lost_writes.add(repo.id, each)

    # Repair. A git that is running may already have met the change, so the gate learns when it ended.
    with store.reverts.ending(repo.id, spans_for_the_gate(to_revert, span_of)):
        repair = write_plan(store, inspection, plan, unkept, before_rename=before_rename, attempts=attempts)

    # Confirm. Each entry comes to say what really happened.
    raced = {path for path, error in repair.failed.items() if isinstance(error, RacedError)}
    outcome = Outcome([], [], {}, bool(raced), {p: error for p, error in repair.failed.items() if p not in raced})
    for verdict, draft in zip(verdicts, drafts, strict=True):
        is_revert = verdict.action == "reverted"
        done = verdict._replace(findings=[f for f in verdict.findings if not (is_revert and f.path in repair.failed)])
        if done.findings:
            _confirm(store, inspection, reference, done, draft, repair, outcome)
        else:
            with suppress(OSError):  # one that stays is journalled as interrupted
                store.spool.incidents.remove(draft["id"])
            if draft["id"] in lost:
                store.lost_writes.remove(repo.id, lost[draft["id"]])
        if failed := [f for f in verdict.findings if is_revert and f.path in outcome.failures]:
            alerted, error = Verdict(failed, verdict.writer, "alerted"), outcome.failures[failed[0].path]
            draft = draft_of(repo, alerted, {**fields, "error": describe_failure(error)})
            save_snapshot(store, inspection, reference, alerted, draft)
            _confirm(store, inspection, reference, alerted, draft, repair, outcome)
    keep_contents(store, inspection, reference, paths)
    return outcome


def _confirm(
    store: Store,
    inspection: Inspection,
    reference: Snapshot,
    verdict: Verdict,
    draft: JournalEntry,
    repair: Repair,
    outcome: Outcome,
) -> None:
    moved = {safe_text(f.path): escape(repair.moved[f.path]) for f in verdict.findings if f.path in repair.moved}
    if moved or len(verdict.findings) != draft["finding_count"]:
        # The snapshot outlives the journal's entry, so it is corrected too.
        draft |= listing_of(verdict) | (JournalEntry(moved=moved) if moved else JournalEntry())
        save_snapshot(store, inspection, reference, verdict, draft)
    baseline, snapshot, _, facts = inspection
    likeness = likeness_of(baseline.repo, verdict.findings, snapshot, facts)
    outcome.drafts.append({**draft, "diff": short_diff(verdict.findings, facts), "likeness": likeness})
    if verdict.action == "reverted":
        outcome.reverted.extend(verdict.findings)
    else:
        left = OpenFinding(draft["id"], verdict.action, verdict.writer)
        outcome.left.update(dict.fromkeys((finding.fingerprint for finding in verdict.findings), left))


def spans_for_the_gate(findings: Iterable[Finding], span_of: Callable[[Finding], Span]) -> list[Span]:
    """Return the spans of the findings that a git could have met before it called the gate."""
    spans: dict[tuple[object, ...], Span] = {}
    for finding in findings:
        entry = next((side for side in (finding.new, finding.old) if isinstance(side, Entry)), None)
        is_hook = entry is not None and entry.role == "hook"
        if is_hook:
            is_met = not runs_after_the_gate(finding.path) and (finding.old is not None or _can_run(finding))
        else:
            is_met = entry is None or entry.role in (*CONFIG_ROLES, "attributes")
        if is_met and finding.severity != "low" and finding.reach.operations:
            span = span_of(finding)._replace(
                is_hook=is_hook,
                reach=finding.reach,
                is_read_later=not finding.key or steers_a_commits_helpers(finding.key),
            )
            spans[span[1:]] = min(span, spans.get(span[1:], span), key=lambda each: each.since)
    return list(spans.values())


def _can_run(finding: Finding) -> bool:
    return isinstance(finding.new, Entry) and (finding.new.runnable or finding.new.kind == "folder")


def keep_contents(store: Store, inspection: Inspection, snapshot: Snapshot, paths: Iterable[str]) -> set[str]:
    """Returns the paths whose content the store would not take, or that changed while it was copied."""
    unkept, fresh = set(), inspection.facts.fresh
    files = {path: entry for path in paths if (entry := snapshot.entries.get(path)) and entry.kind == "file"}
    if len(files) > _MANY_FILES:
        try:
            store.contents.keep_many({e.digest: fresh[e.digest] for e in files.values() if e.digest in fresh})
        except OSError:
            return set(files)
        files = {path: entry for path, entry in files.items() if entry.digest not in fresh}
    for path, entry in files.items():
        try:
            store.contents.keep(entry, inspection.baseline.repo.absolute(path), fresh)
        except OSError:
            unkept.add(path)
    return unkept


def write_plan(
    store: Store,
    inspection: Inspection,
    plan: Plan,
    unkept: Iterable[str] = (),
    *,
    before_rename: Callable[[str, str], None] | None = None,
    attempts: Attempts | None = None,
) -> Repair:
    repo, fresh = inspection.baseline.repo, inspection.facts.fresh

    def write_content(entry: Entry, file: BinaryIO) -> None:
        if entry.digest in fresh:
            file.write(fresh[entry.digest])
        else:
            store.contents.copy_to(entry.digest, file)

    # A rename needs no room and no copy, but works only within one file system.
    quarantines = [store.quarantine, *([] if repo.is_user else [repo.absolute("guard-quarantine")])]
    repair = Repair(
        repo,
        inspection.snapshot,
        write_content,
        quarantines,
        set(unkept),
        before_rename=before_rename,
        attempts=attempts,
    )
    repair.apply(plan)
    return repair


def repeat_until_done(
    store: Store, baseline: Baseline, attempt: Callable[[Inspection, Attempts], bool], seen: Snapshot | None = None
) -> bool:
    """Give `attempt` a fresh look until it says that it is done. Return False if time ran out."""
    attempts, deadline = Attempts(baseline.repo), time.monotonic() + _LONGEST_SECONDS
    while time.monotonic() < deadline:
        with attempts.holding_locks():
            if attempt(inspect(store, baseline, seen=seen), attempts):
                return True
    return False


def save_snapshot(
    store: Store, inspection: Inspection, reference: Snapshot, verdict: Verdict, draft: JournalEntry
) -> bool:
    paths = {finding.path for finding in verdict.findings}
    snapshot = inspection.snapshot
    # Other submodules have no part in it, and hundreds of them would take longer to sign than the repair takes.
    unconcerned = {scope for scope in snapshot.submodules if not any(path.startswith(scope) for path in paths)}
    entries = {p: e for p, e in snapshot.entries.items() if e.scope not in unconcerned or p[0] == "/" or p in paths}
    body = {
        "entry": {field: value for field, value in draft.items() if field != "snapshot"},
        "repo": inspection.baseline.repo._asdict(),
        "baseline": inspection.baseline.digest,
        "findings": [_signed_row(finding) for finding in verdict.findings],
        "rules": [[finding.rule, finding.advice] for finding in verdict.findings],  # a row's order is fixed
        "before": {path: entry.to_json() for path, entry in reference.entries.items() if path in paths},
        "snapshot": snapshot._replace(entries=entries).to_json(),
    }
    try:
        draft["snapshot"] = store.spool.incidents.save(draft["id"], body)
    except (OSError, GuardError):
        return False
    return True


def _signed_row(finding: Finding) -> list[object]:
    # A file's two states are in the snapshots beside it.
    values = [finding.old, finding.new] if finding.key else []
    return [finding.path, finding.key, finding.change, finding.severity, finding.explanation, *values]


def record_interrupted(store: Store, repo: Repo) -> list[JournalEntry]:
    """Clears up and journals what a killed guard had begun. The caller holds the repository's lock."""
    bodies = filter(None, map(store.spool.incidents.load_if_sound, store.spool.begun_incidents()))
    drafts: list[JournalEntry] = []
    for body in (body for body in bodies if Repo(**body["repo"]).id == repo.id):
        drafts.append(body["entry"])
        for path, *_ in body["findings"]:
            with suppress(OSError):  # a lock that stays shows in `doctor`
                clear_own_lock(repo.absolute(path))
    drafts.sort(key=lambda draft: draft["time"])
    return record(store, [{**draft, "snapshot": True, "interrupted": True} for draft in drafts])


def record_prevented(store: Store, previewed: Inspection, writer: Writer, by: str, **fields: Any) -> JournalEntry:
    """Keeps what was turned away as an incident, which `guard diff` shows and `guard accept` applies."""
    verdict = Verdict(previewed.findings, writer, "prevented")
    # An agent's hook refuses the whole call before it runs. A program may not notice that the fence failed its write.
    reference, is_told = previewed.baseline.snapshot, by == "hook"
    outcome = apply(
        store, previewed, [verdict], reference, news_in=lambda lost, _: None if is_told else lost, by=by, **fields
    )
    return record(store, outcome.drafts)[0]
