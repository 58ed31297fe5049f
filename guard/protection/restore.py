"""Reverts now, on request, and journals what a command finds while no watcher runs."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from guard.core.baseline import Baseline
from guard.core.errors import GuardError
from guard.core.finding import Finding
from guard.core.snapshot import CONFIG_ROLES
from guard.core.undo import reference_for
from guard.core.writer import UNKNOWN, Action, Writer, action_for
from guard.git.repair import LOCK_PATIENCE_SECONDS, RacedError, clear_own_lock
from guard.protection.incidents import Verdict, carry_out, record, record_interrupted
from guard.protection.inspection import Inspection, inspect, inspect_settled
from guard.protection.memory import OpenFindings, held_among, load_open_findings, load_seen, save_open_findings
from guard.store.journal import JournalEntry
from guard.store.store import Store

# Undoing one thing can uncover another, such as the files in a folder that was unreadable.
_MAX_PASSES = 6
_MAX_SECONDS = 10


class Restored(NamedTuple):
    entries: list[JournalEntry]
    reverted: list[Finding]
    remaining: Inspection
    failures: dict[str, Exception]


def group_verdicts(judged: Iterable[tuple[Finding, Writer, Action]]) -> list[Verdict]:
    """One verdict for each writer and action. Commands from one place count as one writer."""
    verdicts: dict[object, Verdict] = {}
    for finding, writer, action in judged:
        action = "alerted" if action == "reverted" and not finding.revertible else action
        place = (writer.origin, writer.confidence, writer.worktree, writer.agent, action)
        verdicts.setdefault(place, Verdict([], writer, action)).findings.append(finding)
    return list(verdicts.values())


def writers_of(store: Store, inspection: Inspection) -> dict[str, Writer]:
    """By fingerprint."""
    known = load_open_findings(store, inspection.baseline.repo)
    return {
        f.fingerprint: known[f.fingerprint].writer if f.fingerprint in known else UNKNOWN for f in inspection.findings
    }


def finish_interrupted_work(store: Store, baseline: Baseline) -> list[JournalEntry]:
    """Cleans up after a guard that was killed. The caller holds the repository's lock."""
    repo = baseline.repo
    for path, entry in baseline.snapshot.entries.items():
        if entry.role in CONFIG_ROLES:
            with suppress(OSError):
                clear_own_lock(repo.absolute(path))
    return record_interrupted(store, repo)


def restore(store: Store, baseline: Baseline, may_undo: Callable[[Writer], bool] = lambda writer: True) -> Restored:
    repo, seen = baseline.repo, load_seen(store, baseline)
    baseline = inspect_settled(store, baseline, seen).baseline
    with store.locks.hold(repo.id):
        baseline = store.baseline(repo.id) or baseline
        entries = finish_interrupted_work(store, baseline)
        reverted: list[Finding] = []
        failures: dict[str, Exception] = {}
        started, passes = time.monotonic(), 0
        while True:
            inspection = inspect(store, baseline, seen=seen)
            writers = writers_of(store, inspection)
            wanted = [
                f
                for f in inspection.findings
                if f.revertible and f.path not in failures and may_undo(writers[f.fingerprint])
            ]
            waited = time.monotonic() - started
            if not wanted or passes == _MAX_PASSES or waited > _MAX_SECONDS:
                break
            known = load_open_findings(store, repo)
            held = {fingerprint for fingerprint in held_among(known) if not may_undo(known[fingerprint].writer)}
            verdicts = group_verdicts((f, writers[f.fingerprint], "reverted") for f in wanted)
            try:
                reference = reference_for(baseline, seen, held, inspection.facts)
                patience_is_over = waited > LOCK_PATIENCE_SECONDS
                outcome = carry_out(
                    store, inspection, verdicts, reference, may_skip_lock=patience_is_over, by="restore"
                )
            except RacedError:
                time.sleep(0.01)
                continue
            passes += not outcome.raced
            reverted += outcome.reverted
            failures |= outcome.failures
            entries += record(store, outcome.drafts)
        _forget_closed(store, inspection)
    return Restored(entries, reverted, inspection, failures)


def _forget_closed(store: Store, inspection: Inspection) -> OpenFindings:
    known = load_open_findings(store, inspection.baseline.repo)
    still_open = {f.fingerprint: known[f.fingerprint] for f in inspection.findings if f.fingerprint in known}
    if still_open != known:
        save_open_findings(store, inspection.baseline.repo, still_open)
    return still_open


def journal_unwatched(store: Store, inspection: Inspection) -> None:
    """With no watcher running, journals each finding once. A read-only store is left as it is."""
    baseline = inspection.baseline
    with suppress(OSError, GuardError, RacedError), store.locks.hold(baseline.repo.id, patience=1):
        known = _forget_closed(store, inspection)
        new = [finding for finding in inspection.findings if finding.fingerprint not in known]
        if new:
            writers = writers_of(store, inspection)
            # Only the watcher and `restore` revert.
            mode = baseline.policy.mode
            actions = ((f, writers[f.fingerprint], action_for(mode, writers[f.fingerprint].origin)) for f in new)
            verdicts = group_verdicts((f, w, "held" if action == "held" else "alerted") for f, w, action in actions)
            outcome = carry_out(store, inspection, verdicts, baseline.snapshot, by="verify")
            record(store, outcome.drafts)
            save_open_findings(store, baseline.repo, known | outcome.left)
