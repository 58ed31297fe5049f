"""Reverts now, on request."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from guard.core.comparison.undo import reference_for
from guard.core.decision.decide import Asker, verdicts_of
from guard.core.decision.lost_writes import CAN_DO_DAMAGE, LostWrite
from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.core.model.finding import Finding
from guard.core.model.snapshot import Repo
from guard.core.model.writer import Writer
from guard.core.records.journal_entry import JournalEntry
from guard.core.text.redact import escape
from guard.engine.apply import apply, record_interrupted, repeat_until_done
from guard.engine.cases import decisions_on, forget_closed, last_known_clean
from guard.engine.disarm import Disarmer
from guard.engine.inspection import Inspection, current_location, inspect, inspect_settled
from guard.engine.lost_writes import checkout_of
from guard.engine.selection import Selection
from guard.engine.verify import after_the_watcher, verify
from guard.git.config_lock import Attempts, clear_own_lock
from guard.store.clock import timestamp
from guard.store.incidents import alerted_incidents, record
from guard.store.open_findings import load_open_findings, load_seen, tolerated_among
from guard.store.reverts import Span
from guard.store.store import Store
from guard.system.processes import ancestors

# Undoing one thing can uncover another, such as the files in a folder that was unreadable.
_MAX_PASSES = 6


class Restored(NamedTuple):
    """What `restore` did in one repository, and what it left."""

    entries: list[JournalEntry]
    reverted: list[Finding]
    remaining: Inspection
    failures: dict[str, Exception]
    unrecorded: Exception | None  # why the journal did not take the entries


def finish_interrupted_work(store: Store, baseline: Baseline) -> list[JournalEntry]:
    """Cleans up after a guard that was killed. The caller holds the repository's lock."""
    repo = baseline.repo
    for path in baseline.snapshot.entries:
        with suppress(OSError):  # what cannot be cleared shows as a finding, or in `doctor`
            clear_own_lock(repo.absolute(path))
    if not store.watcher_is_running():
        Disarmer(store, repo).release_all()
    return record_interrupted(store, repo)


def restore(
    store: Store,
    baseline: Baseline,
    *,
    is_agent: bool = False,
    spares_owner: bool = False,
    is_wanted: Callable[[Finding], bool] = lambda finding: True,
) -> Restored:
    """Undoes the findings that the caller may undo, and wants undone."""
    seen = load_seen(store, baseline)
    if is_agent or spares_owner:
        # What may be undone depends on who wrote it, so that has to be on record first.
        after_the_watcher(verify(store, Selection.of(baseline)), low_ones_too=True).require_sound()
    else:
        inspect_settled(store, baseline, seen)  # an installer at work gets a moment to finish
    with store.locks.hold(baseline.repo.id):
        baseline = store.baseline(baseline.repo.id) or baseline
        passes = _Passes(store, Asker("restore", is_agent, spares_owner=spares_owner), is_wanted)
        passes.entries += finish_interrupted_work(store, baseline)
        repeat_until_done(store, baseline, passes.make_one, seen)
        remaining = passes.last_look or inspect(store, baseline, seen=seen)
        with suppress(OSError):  # a read-only store keeps its record, which the next check corrects
            forget_closed(store, remaining)
    return Restored(passes.entries, passes.reverted, remaining, passes.failures, passes.unrecorded)


class _Passes:
    """Gathers the results of one `restore`."""

    def __init__(self, store: Store, asker: Asker, is_wanted: Callable[[Finding], bool]) -> None:
        self.entries: list[JournalEntry] = []
        self.reverted: list[Finding] = []
        self.failures: dict[str, Exception] = {}
        self.unrecorded: Exception | None = None
        self.last_look: Inspection | None = None
        self._store, self._asker, self._is_wanted = store, asker, is_wanted
        self._made = 0

    def make_one(self, inspection: Inspection, attempts: Attempts) -> bool:
        """Returns whether there was nothing left to do."""
        store, baseline = self._store, inspection.baseline
        chosen = [
            each
            for each in decisions_on(store, inspection, self._asker)
            if each.action and each.finding.path not in self.failures and self._is_wanted(each.finding)
        ]
        if not chosen or self._made == _MAX_PASSES:
            self.last_look = inspection
            return True
        # The owner's held value comes back from under another's, unless the owner is undoing everything.
        is_everything = len(chosen) == len(inspection.findings) and not self._asker.is_agent
        tolerated = set() if is_everything else tolerated_among(load_open_findings(store, baseline.repo))
        tolerated -= {each.finding.fingerprint for each in chosen}
        reference = reference_for(baseline, load_seen(store, baseline), tolerated, inspection.facts)
        since = timestamp(last_known_clean(store, baseline.repo.id))
        verdicts = verdicts_of(chosen)
        settled: dict[str, list[str]] = {}  # by fingerprint, the incidents that an alert has told of
        for findings, _, _ in verdicts:
            settled |= dict.fromkeys(
                (f.fingerprint for f in findings), alerted_incidents(store, baseline.repo, findings)
            )
        store.note_restore(baseline.repo.id)
        span = Span(0, exempt_pid=_calling_shell())
        outcome = apply(
            store,
            inspection,
            verdicts,
            reference,
            attempts=attempts,
            span_of=lambda _: span,
            news_in=partial(_news_in, baseline.repo, self._asker),
            by="restore",
            stood_since=since,
        )
        for draft in outcome.drafts:
            if draft["action"] == "reverted" and (ids := settled[draft["findings"][0]["fingerprint"]]):
                draft["settles"] = ids
        self._made += not outcome.raced
        self.reverted += outcome.reverted
        self.failures |= outcome.failures
        try:
            self.entries += record(store, outcome.drafts)
        except (GuardError, OSError) as error:
            self.entries, self.unrecorded = self.entries + outcome.drafts, error
        return False


def _news_in(repo: Repo, asker: Asker, lost: LostWrite, writer: Writer) -> LostWrite | None:
    """Return what the gate has to tell after a restore. The writer may be an agent that has not heard of it."""
    if not _may_be_caller(writer, repo):
        return lost
    is_owners = writer.origin == "owner"
    effects = [effect for effect in lost.effects if effect.kind in CAN_DO_DAMAGE]
    if asker.is_agent or not effects or (is_owners and writer.confidence != "possible"):
        return None
    return lost._replace(effects=effects, is_for_agents=True, checkout=None if is_owners else lost.checkout)


def _may_be_caller(writer: Writer, repo: Repo) -> bool:
    # A writer in another checkout does not learn of this restore.
    checkout, here = checkout_of(writer, repo), current_location()
    return checkout is None or writer.origin == "owner" or (here is not None and checkout == escape(here.checkout))


def _calling_shell() -> int:
    """Return the shell's pid. In `guard restore; git commit` it becomes that git, which seems older than it is."""
    return next((each.pid for each in ancestors() if each.pid == os.getppid() and each.name != "git"), 0)
