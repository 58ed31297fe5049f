"""Decides and acts on what a look has found, and remembers what it left in place."""

import os
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from guard.core.comparison.compare import compare
from guard.core.comparison.undo import reference_for, transplant
from guard.core.decision.decide import Asker, Case, Decision, decide, verdicts_of
from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline, Mode, Policy
from guard.core.model.finding import Finding, Risk, change_between
from guard.core.model.snapshot import Repo, Snapshot
from guard.core.records.journal_entry import JournalEntry
from guard.core.records.settings import Settings
from guard.engine.apply import Outcome, apply, spans_for_the_gate
from guard.engine.disarm import CaughtHook, Disarmer, is_hook_name
from guard.engine.inspection import Inspection
from guard.git.config_lock import Attempts
from guard.store.clock import timestamp
from guard.store.open_findings import (
    OpenFindings,
    held_among,
    load_open_findings,
    load_seen,
    save_open_findings,
    save_seen,
    tolerated_among,
)
from guard.store.reverts import Span
from guard.store.store import Store
from guard.system.files import is_being_emptied, stamp_of
from guard.system.processes import this_moment, uptime_at
from guard.watcher.arrivals import Arrivals
from guard.watcher.settle import Settling

AGAIN_SECONDS = 0.002
_FAILED_REVERT_RETRY_SECONDS = 10.0
# A change that may have stood this long is journalled, even if it is gone before it can be reverted.
_WORTH_RECORDING_SECONDS = 0.1
# Each save keeps another copy of a busy config, which pruning must spare for an hour.
_SAVE_SEEN_SECONDS = 10.0


class Response(NamedTuple):
    """What was done after one look."""

    drafts: list[JournalEntry]
    reverted: list[str]  # paths
    undecided: list[str]  # paths, where a disarmed hook has to stay so
    again: float | None  # the seconds until another look is needed


class Responder:
    """Acts on one repository's findings."""

    def __init__(self, store: Store, repo: Repo, inquiry: Arrivals, disarmer: Disarmer | None = None) -> None:
        self.attempts = Attempts(repo)
        self._disarmer = disarmer
        self._last_look: Inspection | None = None
        self._last_found: set[str] = set()  # fingerprints
        self._unrecorded: dict[Finding, float] = {}  # of the last look, with the time at which each may have come
        self.open: OpenFindings = {}
        self._store, self._repo, self._arrivals = store, repo, inquiry
        self._settling = Settling()
        self._failed_at: dict[str, float] = {}
        self._reversals: Reversals = {}
        # As a pair, so that the thread that saves them never sees one without the other.
        self._seen: tuple[Baseline, Snapshot] | None = None
        self._saved: object = None
        self._saved_at = float("-inf")

    @property
    def seen(self) -> Snapshot | None:
        return self._seen and self._seen[1]

    def start(self) -> None:
        self.open = load_open_findings(self._store, self._repo)

    def take_over(self, baseline: Baseline | None) -> None:
        self._failed_at.clear()
        self._unrecorded = {}
        seen = baseline and load_seen(self._store, baseline)
        self._seen = self._saved = (baseline, seen) if baseline and seen else None
        self._store.contents.hold(f"seen {self._repo.id}", seen.entries.values() if seen else (), {})

    def save_seen(self, *, now: bool = False) -> None:
        seen = self._seen
        if seen and seen is not self._saved and (now or time.monotonic() - self._saved_at > _SAVE_SEEN_SECONDS):
            self._saved_at = time.monotonic()
            with suppress(OSError, GuardError):  # it is tried again later, and reverts use the copy in memory
                save_seen(self._store, *seen)
                self._saved = seen

    def news_in(self, inspection: Inspection) -> list[Finding]:
        """What has no writer yet. To be called with each inspection before `respond`."""
        self._reversals = find_reversals(inspection, self.seen, self.open)
        return [*(finding for finding in inspection.findings if finding.fingerprint not in self.open), *self._reversals]

    def record_superseded(self, inspection: Inspection, settings: Settings) -> list[JournalEntry]:
        """Incidents for what the last look found and this one does not, because its writer was quicker than guard."""
        standing, now = {finding.fingerprint for finding in inspection.findings}, time.time()
        last, unrecorded = self._last_look, self._unrecorded
        gone = [finding for finding in unrecorded if finding.fingerprint not in standing]
        self._unrecorded = {finding: since for finding, since in unrecorded.items() if finding not in gone}
        if not gone or last is None or self._store.was_restored_since(self._repo.id, min(unrecorded.values())):
            return []
        ended = this_moment()
        spans = spans_for_the_gate(gone, lambda f: self._from_first_write(f, Span(uptime_at(unrecorded[f]), ended)))
        self._store.reverts.add(self._repo.id, spans)
        lasting = [finding for finding in gone if now - unrecorded[finding] >= _WORTH_RECORDING_SECONDS]
        if not lasting:
            return []
        verdicts = verdicts_of(self._decide(last, lasting, self._policy(last, "alert"), settings))
        return apply(self._store, last, verdicts, self._reference(last), superseded=True).drafts

    def record_missed(self, inspection: Inspection, caught: Sequence[CaughtHook]) -> list[JournalEntry]:
        """Incidents for the hooks, caught before this look, that came and went between it and the last one."""
        found = {finding.fingerprint for finding in inspection.findings}
        known, self._last_found = {*found, *self._last_found, *self.open}, found
        drafts: list[JournalEntry] = []
        replaced_at: dict[str, float] = {}
        for hook, written in reversed(caught):
            path = hook.findings[0].path
            stamp = stamp_of(self._repo.absolute(path))
            ended = replaced_at.get(path) or (stamp.changed_at if stamp else time.time())
            replaced_at[path] = written
            missed = [f for f in hook.findings if f.fingerprint not in known and _is_finished_harm(f)]
            is_worth_it = ended - written >= _WORTH_RECORDING_SECONDS and hook.baseline is inspection.baseline
            if missed and is_worth_it and not self._store.was_restored_since(self._repo.id, written):
                known.update(finding.fingerprint for finding in missed)
                decisions = decide(map(Case, missed), self._policy(hook, "alert"), None, Asker("watcher"))
                outcome = apply(self._store, hook, verdicts_of(decisions), hook.baseline.snapshot, superseded=True)
                drafts[:0] = outcome.drafts
        return drafts

    def note_unrecorded(self, inspection: Inspection, is_being_written: Callable[[str], bool]) -> None:
        """After each look, once the arrival of its findings is known."""
        self._unrecorded = {
            finding: self._unrecorded.get(finding) or self._came_at(finding)
            for finding in inspection.findings
            if finding.fingerprint not in self.open
            and _is_finished_harm(finding)
            and not is_being_written(finding.path)
        }
        self._last_look = inspection if self._unrecorded else None

    def _came_at(self, finding: Finding) -> float:
        return self._arrivals.came_at(finding, self._repo.absolute(finding.path))

    def _span_of(self, finding: Finding) -> Span:
        disarmed = self._disarmer and self._disarmer.span_of(finding.path, is_new=finding.old is None)
        return self._from_first_write(finding, disarmed or Span(uptime_at(self._came_at(finding))))

    def _from_first_write(self, finding: Finding, span: Span) -> Span:
        first = self._arrivals.earliest_write(finding, self._repo.absolute(finding.path))
        return span._replace(since=min(span.since, uptime_at(first)))

    @staticmethod
    def _policy(inspection: Inspection, mode: Mode) -> Policy:
        return inspection.baseline.policy._replace(mode=mode)

    def respond(
        self, inspection: Inspection, mode: Mode, settings: Settings, last_writes: Mapping[str, float]
    ) -> Response:
        """The caller holds the repository's lock."""
        now, standing = time.monotonic(), {finding.fingerprint for finding in inspection.findings}
        policy = self._policy(inspection, mode)
        undecided = [finding for finding in inspection.findings if self._needs_action(finding, policy, now)]
        undecided += self._reversals
        ripe, again = self._settling.ripe(undecided, now, last_writes, self._is_busy)
        outcome = Outcome([], [], {}, False, {})
        if ripe:
            outcome = self._act(inspection, ripe, policy, settings, last_writes)
        elif not undecided:
            self.attempts.note({}, inspection.snapshot)

        gone = {finding.fingerprint for finding in outcome.reverted}
        left = {fingerprint: f for fingerprint, f in outcome.left.items() if fingerprint not in self.open}
        self._failed_at |= {f.fingerprint: now for f in ripe if f.path in outcome.failures}
        self._failed_at = {fingerprint: at for fingerprint, at in self._failed_at.items() if fingerprint in standing}
        again = 0 if outcome.reverted or outcome.raced else again
        # A held change that something wrote over is about to be put back, and must then still be held.
        kept = self.open.keys() if undecided and again is not None else standing
        still_open = {f: known for f, known in self.open.items() if f in kept and f not in gone} | left
        for reversal, held in self._reversals.items():
            still_open.pop(reversal.fingerprint, None)  # it is no finding, so it cannot stand
            if reversal in ripe and reversal.fingerprint not in gone and not outcome.raced:
                still_open.pop(held, None)
        self._set_open(still_open)
        if again is None:
            self._remember(inspection)
            again = _FAILED_REVERT_RETRY_SECONDS if self._failed_at else None
        waiting = [f.path for f in undecided if f.fingerprint not in left and f.fingerprint not in gone]
        failed = [f.path for f in inspection.findings if f.fingerprint in self._failed_at]
        return Response(self._news(outcome, left), [f.path for f in outcome.reverted], waiting + failed, again)

    def _needs_action(self, finding: Finding, policy: Policy, now: float) -> bool:
        known = self.open.get(finding.fingerprint)
        if known is None:
            return True
        # It is on record, yet the mode may have changed, a command may have met it first, or its revert failed.
        (decision,) = decide([Case(finding, known.writer, known.action)], policy, None, Asker("watcher"))
        is_due = now - self._failed_at.get(finding.fingerprint, float("-inf")) >= _FAILED_REVERT_RETRY_SECONDS
        return decision.action == "reverted" and is_due

    def _is_busy(self, finding: Finding) -> bool:
        """Whether a checkout is under way, or the whole repository is being deleted."""
        if not finding.revertible or (finding.key and finding.new):
            return os.path.lexists(self._repo.absolute("index.lock"))
        absolute = self._repo.absolute(finding.path)
        is_wiped = not os.path.lexists(absolute if finding.key else os.path.dirname(absolute))
        return is_wiped and not self._repo.is_user and is_being_emptied(self._repo.path)

    def _act(
        self, inspection: Inspection, ripe: list[Finding], policy: Policy, settings: Settings, unclosed: Collection[str]
    ) -> Outcome:
        outcome = apply(
            self._store,
            inspection,
            verdicts_of(self._decide(inspection, ripe, policy, settings)),
            self._reference(inspection),
            attempts=self.attempts,
            span_of=self._span_of,
            before_rename=self._arrivals.hand_over,
            unclosed=unclosed,
            stood_since=timestamp(min(map(self._came_at, ripe))),
        )
        for draft in outcome.drafts:
            self._prepare_messages(draft)
        left = [finding for finding in ripe if finding.fingerprint in outcome.left]
        decided = left + outcome.reverted
        self._settling.forget(decided)
        self._arrivals.note_decided(left, outcome.reverted)
        for finding in decided:
            self._unrecorded.pop(finding, None)
        return outcome

    def _prepare_messages(self, draft: JournalEntry) -> None:
        pause = self._store.pauses.active(self._repo.id)
        if draft["action"] == "held" and pause and pause.lock:
            draft["alert"] = False  # `guard allow` sends one message, when its command has ended
        elif draft["action"] == "held" and not pause:
            draft["asks_owner"] = True

    def _decide(
        self, inspection: Inspection, findings: list[Finding], policy: Policy, settings: Settings
    ) -> list[Decision]:
        new = [finding for finding in findings if finding.fingerprint not in self.open]
        writers, cases = self._arrivals.writers(inspection, new, settings.agent_processes), []
        for finding in findings:
            known, undone = self.open.get(finding.fingerprint), self.open.get(self._reversals.get(finding, ""))
            writer = known.writer if known else writers[finding.fingerprint]
            write = self._arrivals.write_of(finding, self._repo.absolute(finding.path), writer)
            cases.append(Case(finding, writer, known and known.action, undone and undone.writer, write))
        return decide(cases, policy, self._store.pauses.active(self._repo.id), Asker("watcher"))

    def _news(self, outcome: Outcome, left: OpenFindings) -> list[JournalEntry]:
        """Without the drafts that only say that the same revert has failed again."""
        incidents, news = {finding.incident for finding in left.values()}, []
        for draft in outcome.drafts:
            if draft["action"] == "reverted" or draft["id"] in incidents:
                news.append(draft)
            else:
                with suppress(OSError):  # one that stays is journalled as interrupted
                    self._store.spool.incidents.remove(draft["id"])
        return news

    def _set_open(self, findings: OpenFindings) -> None:
        if findings != self.open:
            self.open = findings
            with suppress(OSError, GuardError):  # the watcher goes by its own copy, and the gate then blocks more
                save_open_findings(self._store, self._repo, findings)

    def _reference(self, inspection: Inspection) -> Snapshot:
        return reference_for(inspection.baseline, self.seen, tolerated_among(self.open), inspection.facts)

    def _remember(self, inspection: Inspection) -> None:
        """The state without its findings, but for those left on purpose, is what a later revert goes back to."""
        baseline, seen, findings, facts = inspection
        tolerated = tolerated_among(self.open)
        if unwanted := [finding for finding in findings if finding.fingerprint not in tolerated]:
            seen = seen.with_plan(transplant(unwanted, self._reference(inspection), seen, facts))
        if seen != (self.seen or baseline.snapshot):
            self._store.contents.hold(f"seen {self._repo.id}", seen.entries.values(), facts.fresh)
            self._seen = baseline, seen


def _is_finished_harm(finding: Finding) -> bool:
    """As opposed to a step of an installer's, or its temporary file."""
    is_known_place = finding.key is not None or finding.old is not None or is_hook_name(finding.path)
    return finding.severity != "low" and finding.revertible and not finding.unsettled and is_known_place


# Each undoing, as a finding, with the fingerprint of the held finding that it undoes.
Reversals = dict[Finding, str]


def find_reversals(inspection: Inspection, seen: Snapshot | None, known: OpenFindings) -> Reversals:
    baseline, snapshot, findings, facts = inspection
    vanished = held_among(known) - {finding.fingerprint for finding in findings}
    if not vanished or seen is None:
        return {}
    places = {(finding.path, finding.key) for finding in findings}
    reversals = {}
    for held in compare(baseline, seen, facts):
        if held.fingerprint in vanished and _is_simply_gone(held, places):
            now = held.old if held.key else snapshot.entries.get(held.path)
            incident = known[held.fingerprint].incident
            advice = f"To keep that one: guard accept {incident}"
            risk = Risk("held/undone", held.severity, "This undoes a change of the owner's.", advice)
            change = change_between(held.new, now)
            # An installer removes a file before it writes it.
            undoing = risk.finding(held.path, held.key, change, held.new, now)
            undoing = undoing._replace(unsettled=not held.key, reach=held.reach)
            reversals[undoing] = held.fingerprint
    return reversals


def _is_simply_gone(held: Finding, places: Collection[tuple[str, str | None]]) -> bool:
    """What was written over has a finding in its place, and reverting that one brings it back."""
    is_overwritten = (held.path, held.key) in places or (held.path, None) in places
    return held.revertible and held.change != "moved" and not is_overwritten
