"""Watches over one baseline. An event marks it; a worker inspects it, and hands the findings to its responder.

The watcher calls `inspect` itself, and not `check`, since it sets its watches as it reads, and sees the hooks that it
has disarmed as their writers left them.
"""

import os
import time
from contextlib import ExitStack, suppress
from typing import NamedTuple

from guard.core.decision.decide import disarms_hooks
from guard.core.errors import DamagedStoreError, GuardError, RepositoryGoneError, RepositoryReplacedError
from guard.core.model.baseline import Baseline, Mode, Policy, policy_in_force
from guard.core.model.snapshot import Snapshot, is_within
from guard.core.rules.file_rules import is_bookkeeping
from guard.core.rules.hooks import HOOK_NAMES
from guard.core.text.redact import escape
from guard.engine.cases import last_known_clean
from guard.engine.disarm import Disarmer, is_hook_name
from guard.engine.inspection import Inspection, inspect, inspect_only
from guard.engine.restore import finish_interrupted_work
from guard.gate.install import mend_gate
from guard.git.overlay import DigestCache, Overlay, is_file_or_absent
from guard.git.run import GitError
from guard.store.incidents import describe_failure
from guard.store.locks import BusyError
from guard.store.open_findings import held_among
from guard.store.store import Store
from guard.watcher.events import Event, Watches
from guard.watcher.notices import NoticeWatch
from guard.watcher.progress import OpenWrites, Tracker
from guard.watcher.recorder import log_entry
from guard.watcher.responder import Responder
from guard.watcher.schedule import Timeout
from guard.watcher.shared import SharedParts

_AGAIN_SECONDS = 0.002
# Under constant change, a look that was overtaken by events is acted on after all.
_MAX_OVERTAKEN_SECONDS = 0.05
_MAX_DISARMING_SECONDS = 0.5
_ABSENT_RECHECK_SECONDS = 3.0
# A file that vanishes under a scan is no trouble unless it keeps happening.
_ERROR_TIMEOUT_SECONDS = 1.0
# Any process can take guard's own lock, so it must not be able to hold reverts off.
_OWN_LOCK_TIMEOUT_SECONDS = 5.0

# Below this, reading everything is quick, and keeping each repository's last look would only cost memory.
_MANY_PLACES = 100


class Scanner:
    """Inspects one repository. Most writes are to the config, and need not have every submodule read again.

    A write that raises no event is found by the next sweep, as it is in a small repository.
    """

    def __init__(self, store: Store, watches: Watches, disarmer: Disarmer, cache: DigestCache) -> None:
        self._store, self._watches, self._disarmer, self._cache = store, watches, disarmer, cache
        self._other_events = 0
        self._last: Inspection | None = None
        self._state_at_last: object = None

    def on_event(self, path: str) -> None:
        if path != "config":
            self._other_events += 1

    def look(self, baseline: Baseline, seen: Snapshot | None, *, is_sweep: bool) -> Inspection:
        last, self._last = self._last, None
        state, watches = (self._other_events, self._disarmer.changes), self._watches
        if last and last.baseline is baseline and self._state_at_last == state and not (is_sweep or watches.problem):
            watches.follow_replaced(baseline.repo.absolute("config"))
            inspection = inspect_only({"config": "config"}, self._store, baseline, last.snapshot, _contents_of(last))
        else:
            overlay = self._disarmer.overlay()
            watches.begin()
            inspection = inspect(self._store, baseline, seen=seen, overlay=overlay, lookout=watches, cache=self._cache)
            watches.end()
        if _is_worth_keeping(inspection):
            self._last, self._state_at_last = inspection, state
        return inspection


def _contents_of(last: Inspection) -> Overlay:
    """Return the disk, with the contents that the last look read. That of the config alone is left behind."""
    overlay = Overlay()
    overlay.contents |= last.facts.fresh
    digest = last.snapshot.entries["config"].digest
    if sum(entry.digest == digest for entry in last.snapshot.entries.values()) == 1:
        overlay.contents.pop(digest, None)
    return overlay


def _is_worth_keeping(inspection: Inspection) -> bool:
    # A finding in another file may pass with time, as when a checkout ends, and so needs a whole look.
    snapshot = inspection.snapshot
    is_large = len(snapshot.entries) + 3 * len(snapshot.worktrees) > _MANY_PLACES
    return is_large and "config" in snapshot.entries and all(f.key for f in inspection.findings)


class _Verified(NamedTuple):
    """The latest baseline that the daemon has verified."""

    baseline: Baseline | None  # None once it is retired
    stamp: object  # of the file last read


class RepoWatch:
    """The watcher's work on one repository, or on the global config."""

    def __init__(self, shared: SharedParts, baseline: Baseline, stamp: object) -> None:
        self.repo = baseline.repo
        self.watches = Watches(shared.source, self)
        self.cache: DigestCache = {}
        self.is_sweeping = False
        self.look_cost = 0.0  # processor seconds
        self._shared, self._store = shared, shared.store
        self._disarmer = Disarmer(shared.store, self.repo)
        self._tracker = Tracker(self.repo, last_known_clean(shared.store, self.repo.id))
        self._responder = Responder(shared, self.repo, self._tracker, self._disarmer)
        self._scanner = Scanner(shared.store, self.watches, self._disarmer, self.cache)
        self._notices = NoticeWatch(shared, self.repo)
        self._baseline: Baseline | None = None
        self._mode: Mode = baseline.policy.mode
        self._next = _Verified(baseline, stamp)
        self._writes = OpenWrites()
        self._events = 0  # those that can make a look under way inconsistent
        self._last_replaced = ""
        self._errors, self._overtaken = Timeout(_ERROR_TIMEOUT_SECONDS), Timeout(_MAX_OVERTAKEN_SECONDS)
        self._disarming = Timeout(_MAX_DISARMING_SECONDS)
        self._own_lock = Timeout(_OWN_LOCK_TIMEOUT_SECONDS)

    # On other threads

    @property
    def approved(self) -> Baseline | None:
        return self._next.baseline

    def hand_over(self, baseline: Baseline | None, stamp: object) -> None:
        self._next = _Verified(baseline, stamp)

    def _is_outdated(self) -> bool:
        return (
            self._next.baseline is not self._baseline or self._store.baselines.stamp(self.repo.id) != self._next.stamp
        )

    def on_event(self, event: Event) -> None:
        folder, name = os.path.split(event.path)
        if folder.endswith("/info") and is_bookkeeping(name) and is_file_or_absent(event.path):
            return
        path = self.repo.relative(event.path)
        self._writes.note(path, event)
        self._scanner.on_event(path)
        is_complete = event.what not in ("written", "gone") and not self._writes.is_under_way(path)
        if is_complete and is_hook_name(name) and not self._is_outdated():
            self._disarm(event.path)
        if event.what != "written":
            self._shared.helper.renew(event.path)
        self._tracker.on_event(event)
        # The old file's last events trail a rename. Starting the look again for them would double a revert's time.
        is_trailing = event.by_inode and event.what in ("touched", "gone") and path == self._last_replaced
        if not is_trailing:
            self._events += 1
        if event.what == "replaced":
            self._last_replaced = path
        self._shared.schedule.soon(self, _AGAIN_SECONDS if event.what in ("created", "written") else 0)

    def _disarm(self, path: str) -> None:
        if disarms_hooks(self._mode, self._store.pauses.active(self.repo.id)):
            self._disarmer.disarm(path)

    def save_seen(self) -> None:
        self._responder.save_seen()

    # On a worker

    def step(self) -> float | None:
        if self._next.baseline is not self._baseline:
            self._take_over(self._next.baseline)
        if self._baseline is None:
            return None
        if self._is_outdated():
            self._shared.refresh_soon()
            return _AGAIN_SECONDS * 5
        subject, shown = f"repository {self.repo.id}", escape(self.repo.path)
        started = time.thread_time()
        try:
            with self._responder.attempts.holding_locks():
                again = self._look(self._baseline)
            self.look_cost = min(time.thread_time() - started, 0.05)
        except RepositoryGoneError as error:
            self._stand_down()
            self._shared.recorder.trouble(
                subject, "repository", error.cause, repo=self.repo, severity="low", alert=False
            )
            return _ABSENT_RECHECK_SECONDS
        except RepositoryReplacedError as error:
            self._stand_down()
            self._shared.recorder.trouble(
                subject, "repository", error.cause, repo=self.repo, severity="high", fix=error.fix
            )
            return _ABSENT_RECHECK_SECONDS
        except Exception as error:
            # A fault of guard's own too: a repository must not go unguarded in silence.
            if self._errors.has_run_out():
                kind = "store" if isinstance(error, DamagedStoreError) else "repository"
                # A git that will not run is one incident, however many repositories need it.
                which = "" if isinstance(error, GitError) else f" of {shown}"
                cause = f"A check{which} failed. {describe_failure(error)}"
                self._shared.recorder.trouble(subject, kind, cause, repo=self.repo)
            if not isinstance(error, GuardError | OSError):
                raise
            return _ABSENT_RECHECK_SECONDS if self._errors.has_run_out() else 0.1
        self._errors.renew()
        self._shared.recorder.mended(subject)
        polling = self._shared.poll_interval() if self.watches.problem else None
        return min((delay for delay in (again, polling) if delay is not None), default=None)

    def finish(self) -> None:
        """Decide on the disarmed hooks and save what was seen, before the watcher stops."""
        deadline = time.monotonic() + 0.5
        while self._disarmer and self._baseline and not self._is_outdated() and time.monotonic() < deadline:
            time.sleep(min(self.step() or 0, 0.1))
        self._responder.save_seen(now=True)

    def _take_over(self, baseline: Baseline | None) -> None:
        earlier, self._baseline = self._baseline, baseline
        self._disarmer.aim(None)
        self._store.contents.hold(self.repo.id, baseline.snapshot.entries.values() if baseline else (), {})
        self._responder.take_over(baseline)
        self._notices.follow(baseline)
        if baseline is None:
            self._stand_down()
            for subject in ("repository", "contents"):
                self._shared.recorder.mended(f"{subject} {self.repo.id}")
        elif earlier is None or earlier.identity != baseline.identity:  # a clone may have been made again
            self._responder.start()
            # The next command or start clears up instead.
            with suppress(OSError, GuardError), self._store.locks.hold(self.repo.id, patience=0):
                for entry in finish_interrupted_work(self._store, baseline):
                    log_entry(entry)

    def _stand_down(self) -> None:
        # A late event of the repository that has gone may have disarmed a hook of the one in its place.
        self._disarmer.aim(None)
        self._disarmer.release_all()
        self.watches.clear()
        self._shared.helper.keep(self, ())

    def _look(self, baseline: Baseline) -> float | None:
        is_sweep, self.is_sweeping = self.is_sweeping, False
        if is_sweep:
            self.cache.clear()
            self._mend_contents(baseline)
        if is_sweep or self.watches.problem:
            self._notices.look_soon()
        policy, responder = policy_in_force(baseline, self._shared.approved), self._responder
        self._mode = policy.mode
        self._aim(baseline)
        events, disarm_changes = self._events, self._disarmer.changes
        self._tracker.begin_look()
        inspection = self._scanner.look(baseline, responder.seen, is_sweep=is_sweep)
        leased = (path for path in self.watches.files if self._wants_lease(baseline.snapshot, path))
        self._shared.helper.keep(self, leased, again=is_sweep)
        if superseded := responder.record_superseded(inspection, policy):
            self._shared.recorder.record(superseded)
        responder.take_in(inspection, self._writes.is_under_way)
        for finding in inspection.findings:
            # The hook may have come while no watch was on its folder.
            if finding.new and is_hook_name(finding.path) and not self._writes.is_under_way(finding.path):
                self._disarm(self.repo.absolute(finding.path))
        if self._is_overtaken(events, disarm_changes):
            return 0
        # Mending the gate looks into every submodule, and a harmful key must not stand meanwhile.
        new_keys = (f for f in inspection.findings if f.key and f.fingerprint not in responder.open)
        is_urgent = any(finding.severity != "low" for finding in new_keys)
        if not is_urgent and mend_gate(self._store, inspection):
            return 0
        with ExitStack() as stack:
            if inspection.findings or responder.open:
                if not self._take_own_lock(stack):
                    return _AGAIN_SECONDS * 5
                if self._is_outdated():
                    return 0
            again = self._respond(inspection, policy, disarm_changes)
        if again is None:
            self._own_lock.renew()
            if is_urgent and mend_gate(self._store, inspection):
                return 0
        return again

    def _is_overtaken(self, events: int, disarm_changes: int) -> bool:
        """Whether the look that began at these counts should be made again before anything is done."""
        if disarm_changes != self._disarmer.changes and not self._disarming.has_run_out():
            return True
        if events != self._events and not self._responder.attempts.held and not self._overtaken.has_run_out():
            return True
        self._overtaken.renew()
        self._disarming.renew()
        return False

    def _take_own_lock(self, stack: ExitStack) -> bool:
        """Whether to go ahead."""
        try:
            stack.enter_context(self._store.locks.hold(self.repo.id, patience=0))
        except BusyError:
            return self._own_lock.has_run_out()
        except OSError:
            return True  # a store that cannot be locked cannot be changed by a command either
        self._own_lock.renew()
        return True

    def _respond(self, inspection: Inspection, policy: Policy, disarm_changes: int) -> float | None:
        response = self._responder.respond(inspection, policy, self._writes.times())
        self._aim(inspection.baseline)
        self._disarmer.release(disarm_changes, response.reverted, response.undecided)
        if response.drafts:
            self._shared.recorder.record(response.drafts)
        return response.again

    def _wants_lease(self, approved: Snapshot, path: str) -> bool:
        """Whether to lease a file. Of the working files only hooks are, since who edits one decides its severity."""
        is_working_file = is_within(path, self.repo.primary) and not is_within(path, self.repo.git_dir)
        if self.repo.is_user or not is_working_file:
            return True
        is_linked_to = any(entry.target == path for entry in approved.entries.values())
        return path not in approved.hidden and (is_linked_to or os.path.basename(path) in HOOK_NAMES)

    def _aim(self, baseline: Baseline) -> None:
        self._disarmer.aim(baseline, held_among(self._responder.open))

    def _mend_contents(self, baseline: Baseline) -> None:
        contents, subject = self._store.contents, f"contents {self.repo.id}"
        if contents.mend(baseline):
            cause = f"Contents kept in {contents.folder} were missing or altered."
            self._shared.recorder.trouble(subject, "store", cause)
        else:
            self._shared.recorder.mended(subject)
