"""The watcher's process: it keeps one watch for each baseline, and sweeps them on a timer."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.core.records.journal_text import count
from guard.core.records.settings import Settings
from guard.core.text.redact import escape
from guard.engine.accept_settings import start_store, unapproved_settings_note
from guard.engine.uninstalled import hold_what_changed, is_first_watcher_since_uninstall
from guard.store.heartbeat import Heartbeat, read_heartbeat, seconds_without_watcher, write_heartbeat
from guard.store.incidents import describe_failure
from guard.store.locks import BusyError
from guard.store.pruning import prune
from guard.store.repeats import take_due_repeats
from guard.store.store import USER, WATCHER_LOCK, Store
from guard.system.files import stamp_of
from guard.system.interpreter import PACKAGE_FOLDER
from guard.watcher.events import Event, Source, Watches
from guard.watcher.lease_link import LeaseLink
from guard.watcher.new_clones import NewClones
from guard.watcher.own_code import OwnCode
from guard.watcher.questions import Questions
from guard.watcher.recorder import Recorder
from guard.watcher.repo_watch import RepoWatch
from guard.watcher.schedule import Schedule, Timeout
from guard.watcher.trace_reader import TraceReader

_WORKERS = 3
_TICK_SECONDS = 2.0
# Even asking every watch for its news is felt, once there are many.
_ROUND_SECONDS_PER_REPOSITORY = 0.01
_HEARTBEAT_SECONDS = 60.0
_STUCK_SECONDS = 60.0
# A volume that does not answer must not keep the service from starting. After an upgrade, the unit's WatchdogSec runs.
_FIRST_LOOKS_SECONDS = 20.0
# Every repository is swept this often, unless that would take more than its share of a core.
_SWEEP_SECONDS = 30.0
_SWEEP_SHARE = 0.0005
_SWEEP_BATCH = 10
_POLL_SECONDS = 0.5
_POLL_SECONDS_PER_REPOSITORY = 0.05
# A restart is not worth a message.
_WORTH_REPORTING_DOWN_SECONDS = 60.0
_STORE_FIX = "The watcher goes on with what it had verified. If this was your doing, restart it."

_log = logging.getLogger(__name__)

_UPKEEP_SECONDS = 600.0
_IDLE_UPKEEP_SECONDS = 86_400.0
# However large the store, pruning gets no more of a core than this.
_PRUNING_SHARE = 0.002
_OVER_LIMIT = (
    "The store is larger than store.keep_megabytes allows, and what is in it is still needed. "
    "Settle its incidents (guard review; then guard log --unreviewed and guard diff ID...), or raise the limit."
)


def _open_source(on_overflow: Callable[[], None]) -> Source:
    if sys.platform != "linux":
        from guard.watcher.portable import ObserverSource

        return ObserverSource()
    from guard.watcher.inotify import Inotify

    try:
        return Inotify(on_overflow)
    except OSError as error:
        from guard.watcher.portable import NoSource

        return NoSource(error.strerror or str(error))


class Watcher:
    """The daemon: the threads, the source of events, and a watch on each baseline."""

    def __init__(self, store: Store, source: Source | None = None) -> None:
        self.store = store
        self.stopping = threading.Event()
        self.is_upgrading = False  # it stops so that new code can take its place
        self.settings = Settings()
        self.repo_watches: dict[str, RepoWatch] = {}
        self._approved: list[Baseline] = []
        self.schedule = Schedule(_WORKERS)
        self.source = source or _open_source(self._on_overflow)
        self.recorder = Recorder(store, self.source)
        self.trace_reader, self.helper = TraceReader(store.folders), LeaseLink()
        self._upkeep = Upkeep(store, self.recorder)
        self._new_clones = NewClones(self)
        self._questions = Questions(store.folders)
        self._own_code = OwnCode(self._stop_for_upgrade)
        self._store_watches = Watches(self.source, self)
        self._stamps: dict[str, object] = {}
        self._is_ready = False
        self._polled = 0
        self._heartbeat: Heartbeat | None = None
        self._next_round = 0.0
        self._unswept: list[RepoWatch] = []
        self._next_sweep = time.monotonic() + _SWEEP_SECONDS

    # What each repository's watch asks

    def poll_interval(self) -> float:
        return max(_POLL_SECONDS, self._polled * _POLL_SECONDS_PER_REPOSITORY)

    def refresh_soon(self) -> None:
        self.schedule.soon(self)

    def approved(self) -> list[Baseline]:
        """The same list until a baseline changes."""
        return self._approved

    # Following the store

    def on_event(self, event: Event) -> None:
        if not event.path.endswith(".tmp"):
            self.refresh_soon()

    def _on_overflow(self) -> None:
        _log.warning("the kernel dropped events, so every repository is checked again")
        self.refresh_soon()
        self.schedule.soon(self._new_clones)
        self._sweep_now(list(self.repo_watches.values()))

    def _sweep_now(self, watches: list[RepoWatch]) -> None:
        for watch in watches:
            watch.is_sweeping = True
        self.schedule.in_background(watches)

    def step(self) -> float | None:
        """Picks up what `protect`, `accept` and `unprotect` have signed."""
        store, watches = self.store, self._store_watches
        watches.begin()
        for folder in (
            store.baselines.folder,
            store.baselines.heads_folder,
            store.approved_settings.folder,
            store.keys.folder,
        ):
            watches.name_in_folder(folder)
            watches.whole_folder(folder)
        watches.name_in_folder(store.folders.settings_file)
        watches.end()
        self._refresh_keys_and_settings()
        repo_watches = dict(self.repo_watches)  # other threads are reading the old one
        repo_ids = sorted({*self._baseline_names(), *repo_watches} - {self._new_clones.signing})
        changed = list(filter(None, [self._refresh(repo_id, repo_watches) for repo_id in repo_ids]))
        self.repo_watches = repo_watches
        self._approved = [watch.approved for watch in repo_watches.values() if watch.approved]
        self.source.plan_for(len(self.repo_watches))
        if changed and USER in repo_watches:
            changed.append(repo_watches[USER])  # its mode follows from the others'
        if self._is_ready:
            for watch in changed:
                self.schedule.soon(watch)
        else:
            self.schedule.in_background(repo_watches.values())
            self.schedule.soon(self._new_clones)
            self._is_ready = True
        return _POLL_SECONDS * 4 if watches.problem else None

    def _baseline_names(self) -> list[str]:
        try:
            names = self.store.baselines.names()
        except OSError as error:
            cause = f"The approved states in {error.filename} cannot be listed. {describe_failure(error)}"
            self.recorder.trouble("baselines", "store", cause, fix=_STORE_FIX)
            return []
        self.recorder.mended("baselines")
        return names

    def _refresh_keys_and_settings(self) -> None:
        try:
            self.store.keys.keyring()
            self.store.keys.watcher_key()
            self.settings = self.store.settings()
            note = unapproved_settings_note(self.store)
        except (GuardError, OSError) as error:
            self.recorder.trouble("keys", "store", describe_failure(error), fix=_STORE_FIX)
            return
        self.recorder.mended("keys")
        self.recorder.configure()
        self.helper.take_leases(self.settings.leases)
        if note:
            self.recorder.trouble("settings", "settings", note, severity="high")
        else:
            self.recorder.mended("settings")

    def _refresh(self, repo_id: str, repo_watches: dict[str, RepoWatch]) -> RepoWatch | None:
        """Returns the watch if it has a new baseline."""
        baselines, watch = self.store.baselines, repo_watches.get(repo_id)
        stamp = baselines.stamp(repo_id)
        stamps = stamp, stamp_of(baselines.head_path(repo_id))
        if self._stamps.get(repo_id) == stamps:
            return None
        held = watch.approved if watch else None
        try:
            baseline = self.store.baseline(repo_id)
        except (GuardError, OSError) as error:
            cause = error.cause if isinstance(error, GuardError) else describe_failure(error)
            self.recorder.trouble(repo_id, "store", cause, fix=_STORE_FIX, repo=held.repo if held else None)
            baseline = held
            self._stamps.pop(repo_id, None)  # the cause may lie elsewhere, such as in the keyring, and pass
        else:
            self._stamps[repo_id] = stamps
            self.recorder.mended(repo_id)
        if held and baseline and held.digest == baseline.digest:
            baseline = held
        if watch:
            watch.hand_over(baseline, stamp)
        elif baseline:
            watch = RepoWatch(self, baseline, stamp)
        if watch and baseline:
            repo_watches[repo_id] = watch
        else:
            repo_watches.pop(repo_id, None)
        return watch if baseline is not held else None

    # The main thread

    def run(self, on_ready: Callable[[], None], on_progress: Callable[[], None]) -> None:
        # The event thread waits this long for a busy worker to give up the interpreter.
        sys.setswitchinterval(0.0002)
        with ExitStack() as locks, ExitStack() as stack:
            try:
                locks.enter_context(self.store.locks.hold(WATCHER_LOCK, patience=0.5))
            except BusyError:
                running = read_heartbeat(self.store.folders)
                pid = f" (pid {running.pid})" if running else ""
                raise GuardError(f"A watcher is already running{pid}.", "See it with: guard status") from None
            self._start()
            stack.callback(self._stop)
            first_looks = Timeout(_FIRST_LOOKS_SECONDS)
            while not (self._is_ready and (self.schedule.background_is_done() or first_looks.has_run_out())):
                if self.stopping.wait(0.01):
                    break
            self.helper.catch_up(patience=2)
            self._beat()
            _log.info("watching %s", count(len(self.repo_watches.keys() - {USER}), "repository", "repositories"))
            on_ready()
            while not self.stopping.wait(_TICK_SECONDS):
                if not self.source.is_alive():
                    raise GuardError("The thread that reads file events has died.", "Start the watcher again.")
                if self.schedule.is_making_progress(_STUCK_SECONDS):
                    on_progress()
                self._keep_lock(locks)
                self._tick()

    def _keep_lock(self, locks: ExitStack) -> None:
        """Take the lock again if its file was deleted, or commands and a second watcher would think that none runs."""
        if not self.store.watcher_is_running():
            with suppress(OSError, BusyError):  # it is tried again at the next tick
                locks.enter_context(self.store.locks.hold(WATCHER_LOCK, patience=0))

    def _start(self) -> None:
        start_store(self.store)
        self.store.keys.watcher_key()
        last = read_heartbeat(self.store.folders)
        down = seconds_without_watcher(self.store)
        died = last is not None and not last.stopped
        detail = "the watcher started"
        if died:
            detail += ", after it had been killed or had crashed"
        if down >= _WORTH_REPORTING_DOWN_SECONDS:
            detail += f"; none ran for {down / 60:,.0f} min"
        is_news = last is not None and ((died and not last.was_before_boot()) or down >= _WORTH_REPORTING_DOWN_SECONDS)
        self.recorder.note("watcher", detail, event="start", down_seconds=round(down), severity="high", alert=is_news)
        if is_first_watcher_since_uninstall(self.store):
            for error in hold_what_changed(self.store)[1]:
                _log.warning("%s", error.cause)
        self.helper.step()
        self.trace_reader.step()
        self._questions.open()
        for job in (self, self.trace_reader, self.helper, self._own_code):
            self.schedule.soon(job)
        self.schedule.soon(self._upkeep, Upkeep.FIRST_DELAY_SECONDS)

    def _stop_for_upgrade(self) -> None:
        # Entries that the journal would not take are only in this process's memory.
        if not self.stopping.is_set() and not self.recorder.problem:
            self.is_upgrading = True
            self.stopping.set()

    def _stop(self) -> None:
        self._questions.close()
        self.schedule.stop(patience=2)
        for watch in self.repo_watches.values():
            if not self.schedule.is_running(watch):
                watch.finish()
        self.helper.close()
        self.trace_reader.close(for_successor=self.is_upgrading)
        detail = "the watcher stopped, to take up guard's new code" if self.is_upgrading else "the watcher stopped"
        self.recorder.note("watcher", detail, event="stop")
        self.recorder.close()
        self.source.close()
        self._beat(stopped=True)

    def _tick(self) -> None:
        self.recorder.flush()
        if time.monotonic() >= self._next_round:
            self._next_round = time.monotonic() + len(self.repo_watches) * _ROUND_SECONDS_PER_REPOSITORY
            for watch in self.repo_watches.values():
                watch.save_seen()
            self._beat()
        self._sweep()

    def _sweep(self) -> None:
        """Have the next few repositories read again when that is due, since some writes raise no event."""
        now = time.monotonic()
        if now < self._next_sweep:
            return
        if not self._unswept:
            self._unswept = list(self.repo_watches.values())
            self.refresh_soon()
        batch = _SWEEP_BATCH
        swept, self._unswept = self._unswept[:batch], self._unswept[batch:]
        self._sweep_now(swept)
        cost = sum(watch.look_cost for watch in swept)
        self._next_sweep = now + max(_SWEEP_SECONDS * batch / max(batch, len(self.repo_watches)), cost / _SWEEP_SHARE)

    def _beat(self, *, stopped: bool = False) -> None:
        polled = {escape(s.repo.path): s.watches.problem for s in self.repo_watches.values() if s.watches.problem}
        self._polled = len(polled)
        beat = Heartbeat(os.getpid(), time.time(), stopped, polled, self.recorder.troubles(), PACKAGE_FOLDER)
        last = self._heartbeat
        if last is None or last._replace(time=beat.time) != beat or abs(beat.time - last.time) > _HEARTBEAT_SECONDS:
            with suppress(OSError):  # a store that takes no writes is reported by the recorder
                write_heartbeat(self.store.folders, beat)
            self._heartbeat = beat


class Upkeep:
    """The watcher's chores: it tells of repeated changes, and prunes the store."""

    FIRST_DELAY_SECONDS = 60.0  # the start has more urgent work

    def __init__(self, store: Store, recorder: Recorder) -> None:
        self._store, self._recorder = store, recorder
        self._pruned_at, self._pruned_for = float("-inf"), object()

    def _state(self) -> object:
        store = self._store
        return [stamp_of(path) for path in (store.journal.path, store.contents.folder, store.approved_settings.folder)]

    def step(self) -> float:
        started = time.thread_time()
        for fields in take_due_repeats(self._store):
            self._recorder.note("repeats", alert=True, **fields)
        if self._state() == self._pruned_for and time.monotonic() - self._pruned_at < _IDLE_UPKEEP_SECONDS:
            return _UPKEEP_SECONDS
        try:
            if prune(self._store, self._store.settings()).excess:
                self._recorder.trouble("pruning", "store", _OVER_LIMIT, severity="low")
            else:
                self._recorder.mended("pruning")
        except (GuardError, OSError) as error:
            cause = f"The store could not be pruned. {describe_failure(error)}"
            self._recorder.trouble("pruning", "store", cause, severity="low", alert=False)
        self._pruned_at, self._pruned_for = time.monotonic(), self._state()
        return max(_UPKEEP_SECONDS, (time.thread_time() - started) / _PRUNING_SHARE)
