"""Watches over one baseline: an event marks it, and a worker looks, judges and acts."""

import os
import time
from contextlib import ExitStack, suppress
from typing import Protocol

from guard.core.baseline import Baseline, Mode
from guard.core.errors import DamagedStoreError, GuardError, RepositoryGoneError, RepositoryReplacedError
from guard.core.file_rules import is_bookkeeping
from guard.core.finding import Finding
from guard.core.redact import escape
from guard.core.settings import Settings
from guard.core.snapshot import Snapshot, is_within
from guard.core.undo import reference_for, transplant
from guard.core.writer import Action, Writer
from guard.git.reader import DigestCache, is_file_or_absent
from guard.git.repair import LOCK_PATIENCE_SECONDS, RacedError
from guard.integrations.gate_setup import mend_gate
from guard.protection.incidents import carry_out, describe_failure
from guard.protection.inspection import Inspection, inspect
from guard.protection.memory import (
    OpenFindings,
    held_among,
    load_open_findings,
    load_seen,
    save_open_findings,
    save_seen,
)
from guard.protection.restore import finish_interrupted_work
from guard.protection.verdicts import action_under, group_verdicts, last_known_clean, noting_reverts
from guard.store.locks import BusyError
from guard.store.store import Store
from guard.system.files import is_being_emptied
from guard.watcher.disarm import Disarmer, is_hook_name
from guard.watcher.events import Event, Source, Watches
from guard.watcher.inquiry import Inquiry
from guard.watcher.recorder import Recorder, log_entry
from guard.watcher.schedule import Schedule
from guard.watcher.settle import Settling
from guard.writers.spool import Spool
from guard.writers.witness_link import WitnessLink

_AGAIN_SECONDS = 0.002
# Under constant change, a look that was overtaken by events is acted on after all.
_MAX_OVERTAKEN_SECONDS = 0.05
_ABSENT_RECHECK_SECONDS = 3.0
_FAILED_REVERT_RETRY_SECONDS = 10.0
# Any process can take guard's own lock, so it must not be able to hold reverts off.
_OWN_LOCK_PATIENCE_SECONDS = 5.0


class Post(Protocol):
    """What the sentries share."""

    store: Store
    source: Source
    schedule: Schedule
    recorder: Recorder
    settings: Settings
    spool: Spool
    witness: WitnessLink

    def mode_for(self, baseline: Baseline) -> Mode: ...

    def poll_interval(self) -> float: ...

    def refresh_soon(self) -> None: ...


class Sentry:
    def __init__(self, post: Post, baseline: Baseline, stamp: object) -> None:
        self.repo = baseline.repo
        self.watches = Watches(post.source, self)
        self.cache: DigestCache = {}
        self.is_sweeping = False
        self.look_cost = 0.0  # processor seconds
        self._post, self._store = post, post.store
        self._disarmer = Disarmer(self.repo, post.store.contents.read)
        self._settling = Settling()
        self._inquiry = Inquiry(post.spool, post.witness, last_known_clean(post.store, self.repo.id))
        self._baseline: Baseline | None = None
        self._next: tuple[Baseline | None, object] = baseline, stamp
        self._seen: Snapshot | None = None
        self._saved: Snapshot | None = None
        self._open: OpenFindings = {}
        self._failed_at: dict[str, float] = {}
        self._last_writes: dict[str, float] = {}
        self._events = 0
        self._waiting_since: dict[str, float] = {}

    # On other threads

    @property
    def approved(self) -> Baseline | None:
        return self._next[0]

    def hand_over(self, baseline: Baseline | None, stamp: object) -> None:
        """The latest verified baseline, None once it is retired, and the stamp of the file last read."""
        self._next = baseline, stamp

    def _is_outdated(self) -> bool:
        return self._next[0] is not self._baseline or self._store.baselines.stamp(self.repo.id) != self._next[1]

    def on_event(self, event: Event) -> None:
        folder, name = os.path.split(event.path)
        if folder.endswith("/info") and is_bookkeeping(name) and is_file_or_absent(event.path):
            return
        path = self.repo.relative(event.path)
        if event.what == "written":
            self._last_writes[path] = time.monotonic()
        elif event.what in ("closed", "replaced") or (event.what == "gone" and not event.by_inode):
            self._last_writes.pop(path, None)
        is_complete = event.what not in ("written", "gone") and path not in self._last_writes
        if is_complete and is_hook_name(name) and not self._is_outdated():
            self._disarm(event.path)
        self._inquiry.on_event(event)
        self._events += 1
        self._post.schedule.soon(self, _AGAIN_SECONDS if event.what in ("created", "written") else 0)

    def _disarm(self, path: str) -> None:
        # In a pause a new hook is expected, and its installer may want to run it at once.
        if not self._store.pauses.active(self.repo.id):
            self._disarmer.disarm(path)

    def save_seen(self) -> None:
        baseline, seen = self._baseline, self._seen
        if baseline and seen and seen is not self._saved:
            with suppress(OSError, GuardError):
                save_seen(self._store, baseline, seen)
                self._saved = seen

    # On a worker

    def step(self) -> float | None:
        if self._next[0] is not self._baseline:
            self._take_over(self._next[0])
        if self._baseline is None:
            return None
        if self._is_outdated():
            self._post.refresh_soon()
            return _AGAIN_SECONDS * 5
        subject, shown = f"repository {self.repo.id}", escape(self.repo.path)
        started = time.thread_time()
        try:
            again = self._look(self._baseline)
            self.look_cost = min(time.thread_time() - started, 0.05)
        except RepositoryGoneError as error:
            self._stand_down()
            self._post.recorder.trouble(subject, "repository", error.cause, repo=shown, severity="low", alert=False)
            return _ABSENT_RECHECK_SECONDS
        except RepositoryReplacedError as error:
            self._stand_down()
            self._post.recorder.trouble(subject, "repository", error.cause, repo=shown, severity="high", fix=error.fix)
            return _ABSENT_RECHECK_SECONDS
        except (GuardError, OSError) as error:
            # A file that vanishes under a scan is no trouble unless it keeps happening.
            if self._has_waited("error", 1):
                kind = "store" if isinstance(error, DamagedStoreError) else "repository"
                self._post.recorder.trouble(subject, kind, f"A check failed. {describe_failure(error)}", repo=shown)
                return _ABSENT_RECHECK_SECONDS
            return 0.1
        self._waiting_since.pop("error", None)
        self._post.recorder.mended(subject)
        polling = self._post.poll_interval() if self.watches.problem else None
        return min((delay for delay in (again, polling) if delay is not None), default=None)

    def finish(self) -> None:
        """Before the watcher stops, so that no hook is left disarmed and undecided."""
        deadline = time.monotonic() + 0.5
        while self._disarmer and self._baseline and not self._is_outdated() and time.monotonic() < deadline:
            time.sleep(min(self.step() or 0, 0.1))
        self.save_seen()

    def _take_over(self, baseline: Baseline | None) -> None:
        is_start, self._baseline = self._baseline is None, baseline
        self._failed_at.clear()
        self._disarmer.aim(None)
        self._store.contents.hold(self.repo.id, baseline.snapshot.entries.values() if baseline else (), {})
        self._seen = self._saved = load_seen(self._store, baseline) if baseline else None
        self._store.contents.hold(f"seen {self.repo.id}", self._seen.entries.values() if self._seen else (), {})
        if baseline is None:
            self._disarmer.release(self._disarmer.changes, (), ())
            self._stand_down()
            self._post.recorder.mended(f"repository {self.repo.id}")
        elif is_start:
            self._open = load_open_findings(self._store, self.repo)
            with suppress(OSError, GuardError), self._store.locks.hold(self.repo.id, patience=0):
                for entry in finish_interrupted_work(self._store, baseline):
                    log_entry(entry)

    def _stand_down(self) -> None:
        self.watches.clear()
        self._inquiry.keep_leases(())

    def _has_waited(self, reason: str, seconds: float) -> bool:
        return time.monotonic() - self._waiting_since.setdefault(reason, time.monotonic()) > seconds

    def _look(self, baseline: Baseline) -> float | None:
        is_sweep, self.is_sweeping = self.is_sweeping, False
        if is_sweep:
            self.cache.clear()
            self._mend_contents(baseline)
        mode = self._post.mode_for(baseline)
        self._aim(baseline, mode)
        events, disarm_changes, overlay = self._events, self._disarmer.changes, self._disarmer.overlay
        self._inquiry.begin_look()
        self.watches.begin()
        inspection = inspect(
            self._store, baseline, seen=self._seen, overlay=overlay, lookout=self.watches, cache=self.cache
        )
        self.watches.end()
        self._inquiry.keep_leases(filter(self._wants_lease, self.watches.files), again=is_sweep)
        self._inquiry.end_look([finding for finding in inspection.findings if finding.fingerprint not in self._open])
        for finding in inspection.findings:
            # The hook may have come while no watch was on its folder.
            if finding.new and is_hook_name(finding.path) and finding.path not in self._last_writes:
                self._disarm(self.repo.absolute(finding.path))
        if disarm_changes != self._disarmer.changes:
            return 0
        if events != self._events and not self._has_waited("overtaken", _MAX_OVERTAKEN_SECONDS):
            return 0
        self._waiting_since.pop("overtaken", None)
        if mend_gate(self._store, inspection):
            return 0
        if not inspection.findings and not self._open:
            self._settling.ripe([], 0, {}, self._is_busy)
            self._disarmer.release(disarm_changes, (), ())
            self._remember(inspection, inspection.snapshot)
            return None
        with ExitStack() as stack:
            try:
                stack.enter_context(self._store.locks.hold(self.repo.id, patience=0))
            except BusyError:
                if not self._has_waited("own lock", _OWN_LOCK_PATIENCE_SECONDS):
                    return _AGAIN_SECONDS * 5
            except OSError:
                pass  # a store that cannot be locked cannot be changed by a command either
            else:
                self._waiting_since.pop("own lock", None)
            return 0 if self._is_outdated() else self._respond(inspection, mode, disarm_changes)

    def _wants_lease(self, path: str) -> bool:
        """Not on working files, which are never reverted and which every tool may write."""
        is_working_file = is_within(path, self.repo.primary) and not is_within(path, self.repo.git_dir)
        return self.repo.is_user or not is_working_file

    def _aim(self, baseline: Baseline, mode: Mode) -> None:
        self._disarmer.aim(None if mode == "alert" else baseline, held_among(self._open))

    def _respond(self, inspection: Inspection, mode: Mode, disarm_changes: int) -> float | None:
        baseline, now = inspection.baseline, time.monotonic()
        standing = {finding.fingerprint for finding in inspection.findings}
        undecided = [finding for finding in inspection.findings if self._needs_action(finding, mode, now)]
        ripe, again = self._settling.ripe(undecided, now, dict(self._last_writes), self._is_busy)
        reverted: list[Finding] = []
        left: OpenFindings = {}
        if ripe:
            reference = reference_for(baseline, self._seen, held_among(self._open), inspection.facts)
            verdicts = group_verdicts(self._judge(inspection, ripe, mode))
            try:
                may_skip_lock = self._has_waited("git's lock", LOCK_PATIENCE_SECONDS)
                with noting_reverts(self._store, self.repo, verdicts, self._inquiry.standing_since(ripe)):
                    outcome = carry_out(self._store, inspection, verdicts, reference, may_skip_lock=may_skip_lock)
            except RacedError:
                return _AGAIN_SECONDS
            if not outcome.raced:
                self._waiting_since.pop("git's lock")
            reverted = outcome.reverted
            left = {fingerprint: f for fingerprint, f in outcome.left.items() if fingerprint not in self._open}
            self._failed_at |= {f.fingerprint: now for f in ripe if f.path in outcome.failures}
            decided = [f for f in ripe if f.fingerprint in outcome.left] + reverted
            self._settling.forget(decided)
            self._inquiry.forget(decided)
            news = {finding.incident for finding in left.values()}
            drafts = [d for d in outcome.drafts if d["action"] == "reverted" or d["id"] in news]
            for draft in (d for d in outcome.drafts if d not in drafts):
                self._store.pending.remove(draft["id"])  # the same revert failed again
            again = 0 if reverted or outcome.raced else again
        self._failed_at = {fingerprint: at for fingerprint, at in self._failed_at.items() if fingerprint in standing}
        # A held change that something wrote over is about to be put back, and must then still be held.
        kept = self._open.keys() if undecided else standing
        gone = {finding.fingerprint for finding in reverted}
        self._set_open({f: o for f, o in self._open.items() if f in kept and f not in gone} | left)
        self._aim(baseline, mode)
        unreverted = [f.path for f in undecided if f.fingerprint not in left and f.fingerprint not in gone]
        failed = [f.path for f in inspection.findings if f.fingerprint in self._failed_at]
        self._disarmer.release(disarm_changes, [f.path for f in reverted], unreverted + failed)
        if ripe:
            self._post.recorder.record(drafts)
        if again is None:
            reference = reference_for(baseline, self._seen, held_among(self._open), inspection.facts)
            unwanted = [f for f in inspection.findings if f.fingerprint not in held_among(self._open)]
            plan = transplant(unwanted, reference, inspection.snapshot, inspection.facts)
            self._remember(inspection, inspection.snapshot.with_plan(plan))
            self._set_open({f: o for f, o in self._open.items() if f in standing})
        return _FAILED_REVERT_RETRY_SECONDS if again is None and self._failed_at else again

    def _needs_action(self, finding: Finding, mode: Mode, now: float) -> bool:
        known = self._open.get(finding.fingerprint)
        if known is None:
            return True
        # Only alerted so far: the mode has changed, a command met it first, or the revert failed.
        is_due = now - self._failed_at.get(finding.fingerprint, float("-inf")) >= _FAILED_REVERT_RETRY_SECONDS
        return known.action == "alerted" and finding.revertible and mode != "alert" and is_due

    def _judge(
        self, inspection: Inspection, findings: list[Finding], mode: Mode
    ) -> list[tuple[Finding, Writer, Action]]:
        new = [finding for finding in findings if finding.fingerprint not in self._open]
        writers = self._inquiry.writers(inspection, new, self._post.settings.agent_processes)
        pause = self._store.pauses.active(self.repo.id)
        judged: list[tuple[Finding, Writer, Action]] = []
        for finding in findings:
            known = self._open.get(finding.fingerprint)
            writer = known.writer if known else writers[finding.fingerprint]
            # A pause is for what comes during it. What was only alerted before is still to be reverted.
            judged.append((finding, writer, "reverted" if known else action_under(mode, writer, pause)))
        return judged

    def _is_busy(self, finding: Finding) -> bool:
        """Whether a checkout is under way, or the whole repository is being deleted."""
        if not finding.revertible or (finding.key and finding.new):
            return os.path.lexists(self.repo.absolute("index.lock"))
        absolute = self.repo.absolute(finding.path)
        is_wiped = not os.path.lexists(absolute if finding.key else os.path.dirname(absolute))
        return is_wiped and not self.repo.is_user and is_being_emptied(self.repo.path)

    def _set_open(self, findings: OpenFindings) -> None:
        if findings != self._open:
            self._open = findings
            with suppress(OSError, GuardError):
                save_open_findings(self._store, self.repo, findings)

    def _remember(self, inspection: Inspection, seen: Snapshot) -> None:
        if seen != (self._seen or inspection.baseline.snapshot):
            self._store.contents.hold(f"seen {self.repo.id}", seen.entries.values(), inspection.facts.fresh)
            self._seen = seen

    def _mend_contents(self, baseline: Baseline) -> None:
        contents = self._store.contents
        for path, entry in baseline.snapshot.entries.items():
            if entry.kind == "file" and not contents.is_sound(entry.digest):
                cause = f"Contents kept in {contents.folder} were missing or altered."
                self._post.recorder.trouble("contents", "store", cause)
                with suppress(OSError):
                    contents.keep(entry, self.repo.absolute(path), {})
