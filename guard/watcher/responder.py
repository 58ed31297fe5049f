"""Decides and acts on what a sentry has found, and remembers what it left in place."""

import os
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from guard.core.baseline import Baseline, Mode
from guard.core.errors import GuardError
from guard.core.finding import Finding
from guard.core.settings import Settings
from guard.core.snapshot import Repo, Snapshot
from guard.core.undo import reference_for, transplant
from guard.core.writer import Action, Writer
from guard.git.repair import LOCK_PATIENCE_SECONDS, RacedError
from guard.protection.incidents import Outcome, carry_out
from guard.protection.inspection import Inspection
from guard.protection.memory import (
    OpenFindings,
    held_among,
    load_open_findings,
    load_seen,
    save_open_findings,
    save_seen,
)
from guard.protection.verdicts import action_under, group_verdicts, noting_reverts
from guard.store.journal import JournalEntry
from guard.store.store import Store
from guard.system.files import is_being_emptied
from guard.watcher.inquiry import Inquiry
from guard.watcher.patience import Patience
from guard.watcher.reversals import Reversals, action_on_reversal, find_reversals
from guard.watcher.settle import Settling

AGAIN_SECONDS = 0.002
_FAILED_REVERT_RETRY_SECONDS = 10.0
# Each save keeps another copy of a busy config, which pruning must spare for an hour.
_SAVE_SEEN_SECONDS = 10.0


class Response(NamedTuple):
    drafts: list[JournalEntry]
    reverted: list[str]  # paths
    undecided: list[str]  # paths, where a disarmed hook has to stay so
    again: float | None  # the seconds until another look is needed


class Responder:
    def __init__(self, store: Store, repo: Repo, inquiry: Inquiry) -> None:
        self.open: OpenFindings = {}
        self._store, self._repo, self._inquiry = store, repo, inquiry
        self._settling = Settling()
        self._gits_lock = Patience(LOCK_PATIENCE_SECONDS)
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
        seen = baseline and load_seen(self._store, baseline)
        self._seen = self._saved = (baseline, seen) if baseline and seen else None
        self._store.contents.hold(f"seen {self._repo.id}", seen.entries.values() if seen else (), {})

    def save_seen(self, *, now: bool = False) -> None:
        seen = self._seen
        if seen and seen is not self._saved and (now or time.monotonic() - self._saved_at > _SAVE_SEEN_SECONDS):
            self._saved_at = time.monotonic()
            with suppress(OSError, GuardError):
                save_seen(self._store, *seen)
                self._saved = seen

    def news_in(self, inspection: Inspection) -> list[Finding]:
        """What has no writer yet. To be called with each inspection before `respond`."""
        self._reversals = find_reversals(inspection, self.seen, self.open)
        return [*(finding for finding in inspection.findings if finding.fingerprint not in self.open), *self._reversals]

    def respond(
        self, inspection: Inspection, mode: Mode, settings: Settings, last_writes: Mapping[str, float]
    ) -> Response | None:
        """None if git was in the way and nothing was done. The caller holds the repository's lock."""
        now, standing = time.monotonic(), {finding.fingerprint for finding in inspection.findings}
        undecided = [finding for finding in inspection.findings if self._needs_action(finding, mode, now)]
        undecided += self._reversals
        ripe, again = self._settling.ripe(undecided, now, last_writes, self._is_busy)
        try:
            outcome = (
                self._act(inspection, ripe, mode, settings, last_writes) if ripe else Outcome([], [], {}, False, {})
            )
        except RacedError:
            return None
        # Left running, the wait would let the next revert write past a git that had only just taken its lock.
        if not undecided or (ripe and not outcome.raced):
            self._gits_lock.renew()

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

    def _needs_action(self, finding: Finding, mode: Mode, now: float) -> bool:
        known = self.open.get(finding.fingerprint)
        if known is None:
            return True
        # Only alerted so far: the mode has changed, a command met it first, or the revert failed.
        is_due = now - self._failed_at.get(finding.fingerprint, float("-inf")) >= _FAILED_REVERT_RETRY_SECONDS
        return known.action == "alerted" and finding.revertible and mode != "alert" and is_due

    def _is_busy(self, finding: Finding) -> bool:
        """Whether a checkout is under way, or the whole repository is being deleted."""
        if not finding.revertible or (finding.key and finding.new):
            return os.path.lexists(self._repo.absolute("index.lock"))
        absolute = self._repo.absolute(finding.path)
        is_wiped = not os.path.lexists(absolute if finding.key else os.path.dirname(absolute))
        return is_wiped and not self._repo.is_user and is_being_emptied(self._repo.path)

    def _act(
        self, inspection: Inspection, ripe: list[Finding], mode: Mode, settings: Settings, unclosed: Collection[str]
    ) -> Outcome:
        reference, verdicts = self._reference(inspection), group_verdicts(self._judge(inspection, ripe, mode, settings))
        may_skip_lock = self._gits_lock.has_run_out()
        with noting_reverts(self._store, self._repo, verdicts, self._inquiry.standing_since(ripe)):
            outcome = carry_out(
                self._store,
                inspection,
                verdicts,
                reference,
                may_skip_lock=may_skip_lock,
                before_rename=self._inquiry.hand_over,
                unclosed=unclosed,
            )
        decided = [finding for finding in ripe if finding.fingerprint in outcome.left] + outcome.reverted
        self._settling.forget(decided)
        self._inquiry.forget(decided)
        return outcome

    def _judge(
        self, inspection: Inspection, findings: list[Finding], mode: Mode, settings: Settings
    ) -> list[tuple[Finding, Writer, Action]]:
        new = [finding for finding in findings if finding.fingerprint not in self.open]
        writers = self._inquiry.writers(inspection, new, settings.agent_processes)
        pause = self._store.pauses.active(self._repo.id)
        judged: list[tuple[Finding, Writer, Action]] = []
        for finding in findings:
            known = self.open.get(finding.fingerprint)
            writer = known.writer if known else writers[finding.fingerprint]
            # A pause is for what comes during it. What was only alerted before is still to be reverted.
            action: Action | None = "reverted" if known else action_under(mode, writer, pause)
            if action and finding in self._reversals:
                action = action_on_reversal(action, writer, self.open[self._reversals[finding]].writer)
            if action:
                judged.append((finding, writer, action))
        return judged

    def _news(self, outcome: Outcome, left: OpenFindings) -> list[JournalEntry]:
        """Without the drafts that only say that the same revert has failed again."""
        incidents, news = {finding.incident for finding in left.values()}, []
        for draft in outcome.drafts:
            if draft["action"] == "reverted" or draft["id"] in incidents:
                news.append(draft)
            else:
                with suppress(OSError):
                    self._store.pending.remove(draft["id"])
        return news

    def _set_open(self, findings: OpenFindings) -> None:
        if findings != self.open:
            self.open = findings
            with suppress(OSError, GuardError):
                save_open_findings(self._store, self._repo, findings)

    def _reference(self, inspection: Inspection) -> Snapshot:
        return reference_for(inspection.baseline, self.seen, held_among(self.open), inspection.facts)

    def _remember(self, inspection: Inspection) -> None:
        """The state without its findings, but for the held ones, is what a later revert goes back to."""
        baseline, seen, findings, facts = inspection
        held = held_among(self.open)
        if unwanted := [finding for finding in findings if finding.fingerprint not in held]:
            seen = seen.with_plan(transplant(unwanted, self._reference(inspection), seen, facts))
        if seen != (self.seen or baseline.snapshot):
            self._store.contents.hold(f"seen {self._repo.id}", seen.entries.values(), facts.fresh)
            self._seen = baseline, seen
