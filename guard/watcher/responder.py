"""Hands a look's ripe findings to the engine, to be decided and applied, and remembers what was left in place."""

import os
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from guard.core.comparison.compare import compare
from guard.core.comparison.fresh_clone import may_be_owners_setup
from guard.core.comparison.undo import reference_for, transplant
from guard.core.decision.decide import Asker, Case, Verdict, decide, telling_of, verdicts_of
from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline, Policy
from guard.core.model.finding import Finding, Risk, change_between
from guard.core.model.snapshot import Repo, Snapshot
from guard.core.model.writer import UNKNOWN
from guard.core.records.journal_entry import JournalEntry
from guard.engine.apply import Outcome, apply, spans_for_the_gate
from guard.engine.disarm import Disarmer, is_hook_name
from guard.engine.inspection import Inspection
from guard.engine.writers.calls import CallLog
from guard.engine.writers.writers import Attribution, may_be_gits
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
from guard.system.processes import this_moment, uptime_at
from guard.system.removers import is_being_emptied
from guard.watcher.midway import is_step_of, may_be_midway
from guard.watcher.progress import Progress, Tracker
from guard.watcher.shared import SharedParts

_WATCHER = Asker("watcher")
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

    def __init__(self, shared: SharedParts, repo: Repo, tracker: Tracker, disarmer: Disarmer) -> None:
        self.attempts = Attempts(repo)
        self.open: OpenFindings = {}
        self._shared, self._store, self._repo = shared, shared.store, repo
        self._tracker, self._disarmer = tracker, disarmer
        self._last_look: Inspection | None = None  # while it holds harm that is not on record
        # As a pair, so that the thread that saves them never sees one without the other.
        self._seen: tuple[Baseline, Snapshot] | None = None
        self._saved: object = None
        self._saved_at = float("-inf")

    @property
    def seen(self) -> Snapshot | None:
        if self._seen is None:
            return None
        _, snapshot = self._seen
        return snapshot

    def start(self) -> None:
        self.open = load_open_findings(self._store, self._repo)

    def take_over(self, baseline: Baseline | None) -> None:
        for each in self._tracker.current:
            each.failed_at = each.harmful_since = None
        seen = load_seen(self._store, baseline) if baseline else None
        self._seen = self._saved = (baseline, seen) if baseline and seen else None
        self._store.contents.hold(f"seen {self._repo.id}", seen.entries.values() if seen else (), {})

    def save_seen(self, *, now: bool = False) -> None:
        seen = self._seen
        if seen and seen is not self._saved and (now or time.monotonic() - self._saved_at > _SAVE_SEEN_SECONDS):
            self._saved_at = time.monotonic()
            with suppress(OSError, GuardError):  # it is tried again later, and reverts use the copy in memory
                save_seen(self._store, *seen)
                self._saved = seen

    def record_superseded(self, inspection: Inspection, policy: Policy) -> list[JournalEntry]:
        """Return incidents for what the last look found and this one does not: its writer was quicker than guard."""
        standing, now = {finding.fingerprint for finding in inspection.findings}, time.time()
        harmful_since = {each: each.harmful_since for each in self._tracker.current if each.harmful_since is not None}
        gone = {each.finding: each for each in harmful_since if each.finding.fingerprint not in standing}
        for each in gone.values():
            each.harmful_since = None
        last = self._last_look
        if not gone or not last or self._store.was_restored_since(self._repo.id, min(harmful_since.values())):
            return []
        ended = this_moment()

        def span_of(finding: Finding) -> Span:
            return self._from_first_write(gone[finding], Span(uptime_at(harmful_since[gone[finding]]), ended))

        self._store.reverts.add(self._repo.id, spans_for_the_gate(gone, span_of))
        lasting = [each for each in gone.values() if now - harmful_since[each] >= _WORTH_RECORDING_SECONDS]
        if not lasting:
            return []
        verdicts = self._verdicts(last, lasting, policy._replace(mode="alert"))
        return apply(self._store, last, verdicts, self._reference(last), superseded=True).drafts

    def take_in(self, inspection: Inspection, is_being_written: Callable[[str], bool]) -> None:
        """Note the findings of every look, even of one that is overtaken and not acted on."""
        self._tracker.end_look(inspection.findings, _find_reversals(inspection, self.seen, self.open), self.open)
        self._last_look = None
        self._note_midway()
        for each in self._tracker.current:
            is_unrecorded = each.arrival is not None and not each.undoes and not each.is_midway
            if is_unrecorded and _is_finished_harm(each.finding) and not is_being_written(each.finding.path):
                each.harmful_since = each.harmful_since or each.came_at()
                self._last_look = inspection
            else:
                each.harmful_since = None

    def _note_midway(self) -> None:
        candidates = [each for each in self._tracker.current if each.arrival and may_be_midway(each.finding)]
        traces = self._shared.trace_reader.traces() if candidates else []
        running = [trace for trace in traces if trace.ended is None or trace.ended >= self._tracker.look_started]
        for each in candidates:
            each.is_midway = any(is_step_of(trace, each.finding, self._repo) for trace in running)

    def respond(self, inspection: Inspection, policy: Policy, last_writes: Mapping[str, float]) -> Response:
        """Act on what is ripe. The caller holds the repository's lock."""
        now, current = time.monotonic(), self._tracker.current
        undecided = [each for each in current if self._needs_action(each, policy, now)]
        ripe, again = self._tracker.ripe(undecided, now, last_writes, self._is_busy)
        outcome = Outcome([], [], {}, False, {})
        if ripe:
            outcome = self._act(inspection, ripe, policy, last_writes)
        elif not undecided:
            self.attempts.note({}, inspection.snapshot)
        if outcome.reverted or outcome.raced:
            again = 0

        left = {fingerprint: f for fingerprint, f in outcome.left.items() if fingerprint not in self.open}
        self._update_open(left, [] if outcome.raced else ripe, is_settled=not undecided or again is None)
        failed = [each for each in current if each.failed_at is not None]
        if again is None:
            self._remember(inspection)
            again = _FAILED_REVERT_RETRY_SECONDS if failed else None
        waiting = [each for each in undecided if each.finding.fingerprint not in left and not each.is_reverted]
        unfinished = [each.finding.path for each in (*waiting, *failed)]
        return Response(self._news(outcome, left), [f.path for f in outcome.reverted], unfinished, again)

    def _needs_action(self, progress: Progress, policy: Policy, now: float) -> bool:
        known = self.open.get(progress.finding.fingerprint)
        if known is None or progress.undoes:
            return True
        if progress.failed_at is not None and now - progress.failed_at < _FAILED_REVERT_RETRY_SECONDS:
            return False
        # It is on record, yet the mode may have changed, a command may have met it first, or its revert failed.
        (decision,) = decide([Case(progress.finding, known.writer, known.action)], policy, None, _WATCHER)
        return decision.action == "reverted"

    def _is_busy(self, finding: Finding) -> bool:
        """Whether a checkout is under way, or the whole repository is being deleted."""
        if not finding.revertible or (finding.key and finding.new):
            return os.path.lexists(self._repo.absolute("index.lock"))
        absolute = self._repo.absolute(finding.path)
        is_wiped = not os.path.lexists(absolute if finding.key else os.path.dirname(absolute))
        return is_wiped and not self._repo.is_user and is_being_emptied(self._repo.path)

    def _act(self, inspection: Inspection, ripe: list[Progress], policy: Policy, unclosed: Collection[str]) -> Outcome:
        now, by_finding = time.monotonic(), {each.finding: each for each in ripe}
        outcome = apply(
            self._store,
            inspection,
            self._verdicts(inspection, ripe, policy),
            self._reference(inspection),
            attempts=self.attempts,
            span_of=lambda finding: self._span_of(by_finding[finding]),
            before_rename=self._shared.helper.hand_over,  # so that a write right after a revert is named too
            unclosed=unclosed,
            stood_since=timestamp(min(each.came_at() for each in ripe)),
        )
        pause = self._store.pauses.active(self._repo.id)
        for draft in outcome.drafts:
            telling = telling_of(draft["action"], pause)
            if telling == "silence":
                draft["alert"] = False
            elif telling == "question":
                draft["asks_owner"] = True
        reverted = {finding.fingerprint for finding in outcome.reverted}
        for each in ripe:
            fingerprint = each.finding.fingerprint
            if each.finding.path in outcome.failures and not each.undoes:
                each.failed_at = now
            if fingerprint in reverted or fingerprint in outcome.left:
                self._tracker.note_decided(each, is_reverted=fingerprint in reverted)
        return outcome

    def _verdicts(self, inspection: Inspection, findings: list[Progress], policy: Policy) -> list[Verdict]:
        """Return what the engine decides, given what only the watcher knows of these findings."""
        needs_traces = any(each.arrival and may_be_gits(each.finding) for each in findings)
        attribution = Attribution(
            inspection.baseline._replace(policy=policy),
            inspection.snapshot,
            inspection.facts,
            self._shared.settings.agent_processes,
            lambda: CallLog(self._store).running_calls(self._repo),
            self._shared.trace_reader.traces() if needs_traces else [],
            self._shared.helper.sightings(),
        )
        self._tracker.find_writers(findings, attribution)
        cases = [self._case_of(each, inspection) for each in findings]
        return verdicts_of(decide(cases, policy, self._store.pauses.active(self._repo.id), _WATCHER))

    def _case_of(self, progress: Progress, inspection: Inspection) -> Case:
        case = Case(progress.finding, progress.written.writer if progress.written else UNKNOWN)
        if known := self.open.get(progress.finding.fingerprint):
            case = case._replace(writer=known.writer, recorded=known.action)
        if undone := self.open.get(progress.undoes):
            case = case._replace(undoes=undone.writer)
        if self._store.notes("new-clones").load(self._repo.id) is not None:
            case = case._replace(is_first_setup=may_be_owners_setup(case.finding, case.writer, inspection.facts))
        return case._replace(write=self._tracker.write_of(progress, case.writer))

    def _span_of(self, progress: Progress) -> Span:
        disarmed = self._disarmer.span_of(progress.finding.path, is_new=progress.finding.old is None)
        return self._from_first_write(progress, disarmed or Span(uptime_at(progress.came_at())))

    def _from_first_write(self, progress: Progress, span: Span) -> Span:
        return span._replace(since=min(span.since, uptime_at(self._tracker.earliest_write(progress))))

    def _news(self, outcome: Outcome, left: OpenFindings) -> list[JournalEntry]:
        """Return the drafts, without those that only say that the same revert has failed again."""
        incidents, news = {finding.incident for finding in left.values()}, []
        for draft in outcome.drafts:
            if draft["action"] == "reverted" or draft["id"] in incidents:
                news.append(draft)
            else:
                with suppress(OSError):  # one that stays is journalled as interrupted
                    self._store.spool.incidents.remove(draft["id"])
        return news

    def _update_open(self, left: OpenFindings, weighed: list[Progress], *, is_settled: bool) -> None:
        current = self._tracker.current
        findings = dict(self.open)
        # Until then, a held change that something wrote over may be about to be put back, and must still be held.
        if is_settled:
            standing = {each.finding.fingerprint for each in current}
            findings = {fingerprint: known for fingerprint, known in findings.items() if fingerprint in standing}
        findings |= left
        for each in current:
            if each.is_reverted or each.undoes:  # an undoing is no finding, so it cannot stand
                findings.pop(each.finding.fingerprint, None)
        for each in weighed:
            if each.undoes and not each.is_reverted:
                findings.pop(each.undoes, None)
        if findings != self.open:
            self.open = findings
            with suppress(OSError, GuardError):  # the watcher goes by its own copy, and the gate then blocks more
                save_open_findings(self._store, self._repo, findings)

    def _reference(self, inspection: Inspection) -> Snapshot:
        return reference_for(inspection.baseline, self.seen, tolerated_among(self.open), inspection.facts)

    def _remember(self, inspection: Inspection) -> None:
        """Keep what a later revert goes back to: this state without its findings, but for those left on purpose."""
        baseline, seen, findings, facts = inspection
        tolerated = tolerated_among(self.open)
        if unwanted := [finding for finding in findings if finding.fingerprint not in tolerated]:
            seen = seen.with_plan(transplant(unwanted, self._reference(inspection), seen, facts))
        if seen != (self.seen or baseline.snapshot):
            self._store.contents.hold(f"seen {self._repo.id}", seen.entries.values(), facts.fresh)
            self._seen = baseline, seen


def _is_finished_harm(finding: Finding) -> bool:
    """Whether it is harmful as it stands, as opposed to a step of an installer's, or its temporary file."""
    is_known_place = finding.key is not None or finding.old is not None or is_hook_name(finding.path)
    return finding.severity != "low" and finding.revertible and not finding.unsettled and is_known_place


def _find_reversals(inspection: Inspection, seen: Snapshot | None, known: OpenFindings) -> dict[Finding, str]:
    """Return each undoing of a held change, as a finding, with the fingerprint of the one that it undoes."""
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
