"""Reverts now, on request."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from guard.core.baseline import Baseline
from guard.core.errors import GuardError
from guard.core.finding import Finding
from guard.core.undo import reference_for
from guard.core.writer import UNKNOWN, Writer
from guard.git.repair import LOCK_PATIENCE_SECONDS, RacedError, clear_own_lock
from guard.protection.incidents import carry_out, record, record_interrupted
from guard.protection.inspection import Inspection, inspect, inspect_settled
from guard.protection.memory import held_among, load_open_findings, load_seen
from guard.protection.unwatched import forget_closed
from guard.protection.verdicts import (
    await_verdicts,
    group_verdicts,
    last_known_clean,
    noting_reverts,
    writers_of,
)
from guard.protection.verify import verify
from guard.store.journal import JournalEntry
from guard.store.store import Store

__all__ = ["writers_of"]

# Undoing one thing can uncover another, such as the files in a folder that was unreadable.
_MAX_PASSES = 6
_MAX_SECONDS = 10


class Restored(NamedTuple):
    entries: list[JournalEntry]
    reverted: list[Finding]
    remaining: Inspection
    failures: dict[str, Exception]
    unrecorded: Exception | None  # why the journal did not take the entries


def finish_interrupted_work(store: Store, baseline: Baseline) -> list[JournalEntry]:
    """Cleans up after a guard that was killed. The caller holds the repository's lock."""
    repo = baseline.repo
    for path in baseline.snapshot.entries:
        with suppress(OSError):
            clear_own_lock(repo.absolute(path))
    return record_interrupted(store, repo)


def restore(store: Store, baseline: Baseline, may_undo: Callable[[Writer], bool] = lambda writer: True) -> Restored:
    repo, seen = baseline.repo, load_seen(store, baseline)
    inspection = inspect_settled(store, baseline, seen)
    if not may_undo(UNKNOWN):
        # What may be undone depends on who wrote it, so that has to be on record first.
        inspection = await_verdicts(store, verify(store, baseline))
    baseline = inspection.baseline
    with store.locks.hold(repo.id):
        baseline = store.baseline(repo.id) or baseline
        entries = finish_interrupted_work(store, baseline)
        reverted: list[Finding] = []
        failures: dict[str, Exception] = {}
        unrecorded: Exception | None = None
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
                with noting_reverts(store, repo, verdicts, last_known_clean(store, repo.id)):
                    outcome = carry_out(
                        store, inspection, verdicts, reference, may_skip_lock=patience_is_over, by="restore"
                    )
            except RacedError:
                time.sleep(0.01)
                continue
            passes += not outcome.raced
            reverted += outcome.reverted
            failures |= outcome.failures
            try:
                entries += record(store, outcome.drafts)
            except (GuardError, OSError) as error:
                entries, unrecorded = entries + outcome.drafts, error
        with suppress(OSError):
            forget_closed(store, inspection)
    return Restored(entries, reverted, inspection, failures, unrecorded)
