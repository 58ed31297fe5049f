"""Delivers each destination's alerts, in order and at least once. No delivery ever waits for another."""

import logging
import random
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from guard.alerts import outbox
from guard.alerts.destinations import DEFAULT_DESKTOP, is_on_by_default
from guard.alerts.outbox import (
    Alert,
    Subscription,
    Trouble,
    approved_subscriptions,
    entries_after,
    last_sequence,
    sequence_at,
    subscriptions,
)
from guard.core.errors import GuardError, NotSentError
from guard.core.records.journal_entry import JournalEntry
from guard.core.records.journal_text import count
from guard.core.records.settings import Settings
from guard.store.clock import timestamp
from guard.store.folders import Folders
from guard.store.store import Store

# The least time between two requests, from each service's rate limit.
_GAP_SECONDS = {"slack": 1.0, "discord": 0.4, "teams": 0.25, "mattermost": 0.1}
_LONGEST_BACKOFF_SECONDS = 60.0
_LONGEST_RETRY_AFTER_SECONDS = 3600.0
_PATIENCE_WITH_REMOVED_SECONDS = 3 * 86400
_LONGEST_TURN_SECONDS = 400.0
_MOST_WAITING = 5000
_MOST_KEPT_WHOLE = 100
# Entries that are no alerts are not worth a write each.
_MOST_UNSAVED = 100

# More than so many alerts within so many seconds are a storm.
_CROWDS = ((5, 3.0), (30, 60.0))
_MOST_CAUGHT_UP_SINGLY = 20
_REPEATS_SENT_SINGLY = 3
_FIRST_HOLD_SECONDS = 5.0
# So long without an alert ends a storm.
_LULL_SECONDS = 10.0
# Noise must not hide something new for long.
_LONGEST_HOLD_OF_NEWS_SECONDS = 30.0
_LONGEST_HOLD_SECONDS = 600.0
_MOST_SUBJECTS = 10_000

_log = logging.getLogger(__name__)
_EVERYTHING_SO_FAR = 1 << 62
_RETRY_SECONDS = 30.0

_log = logging.getLogger(__name__)


class SendingPlan(NamedTuple):
    """How long the waiting alerts are held back, and whether they then go as one."""

    wait: float
    is_storm: bool  # then everything goes as one message


class Pace:
    """Decides whether a destination's alerts go one by one, or wait to be merged. It has no clock of its own."""

    def __init__(self) -> None:
        self._times: deque[float] = deque(maxlen=max(most for most, _ in _CROWDS))
        self._subjects = Counter[int]()
        self._last_sent = float("-inf")
        self._hold = 0.0

    def plan(self, alerts: Sequence[Alert], now: float) -> SendingPlan:
        quiet = now - self._last_sent
        if quiet > _LONGEST_HOLD_SECONDS * 2 or len(self._subjects) > _MOST_SUBJECTS:
            self._subjects.clear()
        is_repeat = all(self._subjects[alert.subject] >= _REPEATS_SENT_SINGLY for alert in alerts)
        has_news = any(alert.subject not in self._subjects for alert in alerts)
        if has_news and self._hold and alerts[0].time - self._times[-1] > _LULL_SECONDS:
            self._times.clear()
            self._hold = 0
        hold = self._hold or _FIRST_HOLD_SECONDS
        hold = min(hold, _LONGEST_HOLD_OF_NEWS_SECONDS) if has_news else hold
        if is_repeat or (self._hold and quiet < hold) or self._is_crowded(alerts):
            return SendingPlan(max(0, hold - quiet), is_storm=True)
        return SendingPlan(0, is_storm=False)

    def _is_crowded(self, alerts: Sequence[Alert]) -> bool:
        # By the alerts' own times, so that those which an outage has heaped up still go one by one.
        times = [*self._times, *(alert.time for alert in alerts)]
        if len(alerts) > _MOST_CAUGHT_UP_SINGLY:
            return True
        for most, seconds in _CROWDS:
            for number in range(max(most, len(self._times)), len(times)):
                if abs(times[number] - times[number - most]) < seconds:
                    return True
        return False

    def note_sent(self, alerts: Sequence[Alert], now: float, *, is_storm: bool) -> None:
        self._times.extend(alert.time for alert in alerts)
        self._subjects.update(alert.subject for alert in alerts)
        self._last_sent = now
        self._hold = min(max(self._hold * 2, _FIRST_HOLD_SECONDS), _LONGEST_HOLD_SECONDS) if is_storm else 0


class Delivery:
    """The delivery of one destination's alerts, with its retries and its place in the journal."""

    def __init__(
        self,
        store: Store,
        subscription: Subscription,
        unjournalled: Callable[[], Sequence[JournalEntry]] = tuple,
        refresh: Callable[[], None] = lambda: None,
    ) -> None:
        """`refresh` has the subscriptions read again."""
        self.subscription = subscription
        self.wakeup, self.stopping = threading.Event(), threading.Event()
        self.thread = threading.Thread(target=self._run, name="alerts", daemon=True)
        self.is_finished = False
        self._store, self._unjournalled, self._refresh = store, unjournalled, refresh
        self._lock_name = f"alerts-{subscription.target.id}"
        # The default desktop has no row in the outbox, is never tried again, and is not told of approvals.
        self._is_best_effort = subscription.target.id == DEFAULT_DESKTOP.id
        self._may_give_up = True
        self._pace = Pace()
        self._waiting: dict[str, Alert] = {}
        self._taken_unjournalled: set[str] = set()
        # Kept in memory once known, so that delivery goes on when the store does not.
        self._read_through: int | None = None
        self._read_time = subscription.since
        self._saved = 0
        self._trouble = Trouble()
        self._failures = 0
        self._next_request = 0.0

    def _run(self) -> None:
        """Deliver until the watcher stops, or a removed destination has been told everything."""
        # A one-shot sender that is under way sees the watcher, and ends after its current message.
        self._store.locks.is_held(self._lock_name, patience=self.subscription.target.destination.timeout + 5)
        while not self.is_finished:
            self.wakeup.clear()
            is_last_round = self.stopping.is_set()
            try:
                wait = self.step()
            except Exception:
                _log.exception("alerts to %s met an internal error", self.subscription.target.label)
                wait = _LONGEST_BACKOFF_SECONDS
            if is_last_round and wait != 0:
                break
            # A storm must not make a waiting delivery read the journal at every revert.
            pause = min(wait or 0, 1)
            if not self.stopping.wait(pause):
                self.wakeup.wait(None if wait is None else wait - pause)
        self._refresh()  # the destination may have been approved again meanwhile

    def run_once(self) -> None:
        """Deliver without a watcher, until the first failure."""
        # This process has its caller's environment, where a sandbox's proxy may refuse everything.
        self._may_give_up = False
        with suppress(GuardError, OSError), ExitStack() as turn:  # what is not sent stays queued for the next sender
            # One sender at work and one waiting will do, however many commands start one.
            with self._store.locks.hold(f"{self._lock_name}-next", patience=0):
                turn.enter_context(self._store.locks.hold(self._lock_name, patience=_LONGEST_TURN_SECONDS))
            while not (self.is_finished or self._failures or self._store.watcher_is_running()):
                wait = self.step()
                if wait is None or wait > _LONGEST_BACKOFF_SECONDS:
                    return
                time.sleep(0 if self._failures else min(wait, 0.1))

    def step(self) -> float | None:
        """Send at most one message. Return the seconds until the next step, or None if nothing waits."""
        is_read = self._read()
        now, alerts = time.monotonic(), list(self._waiting.values())
        if self.subscription.last is not None and self._is_owed_nothing(is_read):
            self.is_finished = True
            with suppress(GuardError, OSError):  # the next sender finds it finished, and forgets it
                outbox.forget_removed(self._store, self.subscription.target)
            return 0
        if not alerts:
            if self._delivered() - self._saved > _MOST_UNSAVED:
                self._save()
            return None if is_read else _LONGEST_BACKOFF_SECONDS
        wait, is_storm = self._pace.plan(alerts, now)
        wait = max(wait, self._next_request - now)
        if wait <= 0:
            self._send(alerts if is_storm else alerts[:1], is_storm=is_storm)
        return max(wait, 0)

    def _is_owed_nothing(self, is_read: bool) -> bool:
        failing_for = time.time() - (self._trouble.failing_since or time.time())
        return (is_read and not self._waiting) or failing_for > _PATIENCE_WITH_REMOVED_SECONDS

    def _read(self) -> bool:
        """Take up new alerts, and return whether the journal could be read."""
        is_read = False
        # First, so that an entry on its way into the journal is met in one place or the other.
        drafts = self._unjournalled()
        with suppress(GuardError, OSError):  # without the journal, the drafts are sent from memory
            self._read_journal()
            is_read = True
        for draft in drafts:
            if draft["id"] not in self._taken_unjournalled and len(self._waiting) < _MOST_WAITING:
                self._taken_unjournalled.add(draft["id"])
                if draft["id"] not in self._waiting:
                    self._take(draft)
        return is_read

    def _read_journal(self) -> None:
        if self._read_through is None:
            self._saved, self._trouble, _ = outbox.progress_of(self._store, self.subscription)
            self._read_through = self._saved
            asked = min(self._trouble.not_before - time.time(), _LONGEST_RETRY_AFTER_SECONDS)
            self._next_request = max(self._next_request, time.monotonic() + asked)
        with self._store.journal.database() as database:
            if last_sequence(database) < self._read_through:  # it was cut short, or begun afresh
                self._read_through = sequence_at(database, self._read_time)
        last = self.subscription.last
        for entry in entries_after(self._store, self._read_through):
            if len(self._waiting) >= _MOST_WAITING or (last is not None and entry["sequence"] > last):
                return
            if entry["id"] in self._waiting or entry["id"] not in self._taken_unjournalled:
                self._take(entry)
            self._read_through, self._read_time = entry["sequence"], entry["time"]

    def _take(self, entry: JournalEntry) -> None:
        is_noise = self._is_best_effort and entry["kind"] == "approval"
        target = self.subscription.target
        is_news = entry.get("alert") or (entry.get("asks_owner") and target.destination.type == "desktop")
        if is_news and not is_noise and target.wants(entry):
            alert = Alert.of(entry)
            if len(self._waiting) >= _MOST_KEPT_WHOLE and "findings" in entry:
                alert = alert._replace(entry={**entry, "findings": entry["findings"][:1], "diff": []}, is_abridged=True)
            self._waiting[entry["id"]] = alert

    def _send(self, alerts: list[Alert], *, is_storm: bool) -> None:
        from guard.alerts.senders import send  # not before the first alert

        target, dropped, before = self.subscription.target, 0, self._trouble
        try:
            send(self._store, target.destination, alerts)
        except NotSentError as error:
            if not self._is_best_effort and not (error.is_final and self._may_give_up):
                self._retry_later(error)
                return
            _log.error("gave up on %s to %s: %s", count(len(alerts), "alert"), target.label, error.cause)
            dropped, self._trouble = len(alerts), Trouble(error.cause)
        else:
            if before.failing_since:
                _log.info("alerts to %s get through again", target.label)
                self._trouble = Trouble()
        self._failures = 0
        self._next_request = time.monotonic() + _GAP_SECONDS.get(target.destination.type, 0)
        self._pace.note_sent(alerts, time.monotonic(), is_storm=is_storm)
        for alert in alerts:
            del self._waiting[alert.entry["id"]]
        self._save(dropped)

    def _retry_later(self, error: NotSentError) -> None:
        backoff = min(2.0 ** min(self._failures, 10), _LONGEST_BACKOFF_SECONDS) * random.uniform(0.8, 1)
        asked = min(error.retry_after, _LONGEST_RETRY_AFTER_SECONDS)
        self._failures += 1
        self._next_request = time.monotonic() + max(asked, backoff)
        not_before = time.time() + asked if asked else 0
        trouble = Trouble(error.cause, self._trouble.failing_since or time.time(), not_before)
        if self._failures == 1 or trouble.cause != self._trouble.cause:
            _log.warning("alerts to %s will be tried again: %s", self.subscription.target.label, error.cause)
        if trouble != self._trouble:
            self._trouble = trouble
            self._save()

    def _delivered(self) -> int:
        unsent = (alert.entry["sequence"] - 1 for alert in self._waiting.values() if "sequence" in alert.entry)
        return min([self._read_through or 0, *unsent])

    def _save(self, dropped: int = 0) -> None:
        self._saved = self._delivered()
        if self._read_through is not None and not self._is_best_effort:
            with suppress(GuardError, OSError):  # at worst an alert is sent twice
                if not outbox.save_progress(self._store, self.subscription.target, self._saved, self._trouble, dropped):
                    self._refresh()


def deliver_once(store: Store) -> None:
    """Send what is queued while no watcher runs. `send_soon` starts this in a process of its own."""
    threads = [threading.Thread(target=Delivery(store, each).run_once) for each in outbox.subscriptions(store)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


if __name__ == "__main__":
    deliver_once(Store(Folders(*sys.argv[1:])))


class Dispatcher:
    """Starts and stops the deliveries. Its methods return at once, so no network or store holds up a revert."""

    def __init__(self, store: Store) -> None:
        self._unjournalled: Sequence[JournalEntry] = ()
        self._store = store
        self._settings = Settings()
        self._desktop_since = timestamp(time.time() - 0.001)
        self._deliveries: dict[str, Delivery] = {}
        self._outdated, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="dispatcher", daemon=True)

    def deliver(self, unjournalled: Iterable[JournalEntry]) -> None:
        """Send what was journalled, and these entries that the store would not take. The first call starts it all."""
        self._unjournalled = tuple(unjournalled)
        if self._thread.ident is None:
            self._thread.start()
        self.wake()

    def refresh(self) -> None:
        """Read the destinations again, since the approved settings may have changed."""
        self._outdated.set()

    def wake(self) -> None:
        """Have each delivery read on, since the journal may have grown."""
        for delivery in list(self._deliveries.values()):
            delivery.wakeup.set()

    def close(self, patience: float) -> None:
        """Stop delivering. What does not get out in `patience` seconds stays queued."""
        deadline = time.monotonic() + patience
        self._closing.set()
        self._outdated.set()
        if self._thread.is_alive():
            self._thread.join(patience)
        deliveries = list(self._deliveries.values())
        for delivery in deliveries:
            delivery.stopping.set()
            delivery.wakeup.set()
        for delivery in deliveries:
            delivery.thread.join(max(0, deadline - time.monotonic()))

    def _run(self) -> None:
        while True:
            self._outdated.clear()
            is_sound = False
            try:
                self._follow(subscriptions(self._store))
                is_sound = True
            except (GuardError, OSError):
                # The watcher reports the damage, and that report has to get out.
                with suppress(GuardError, OSError):
                    self._follow(approved_subscriptions(self._store))
            except Exception:
                _log.exception("the destinations of alerts could not be read")
            if not self._closing.is_set():
                self._outdated.wait(None if is_sound else _RETRY_SECONDS)
            if self._closing.is_set():
                return

    def _follow(self, current: list[Subscription]) -> None:
        wanted = {subscription.target.id: subscription for subscription in current}
        with suppress(GuardError):  # the last sound settings hold, and the watcher reports the damage
            self._settings = self._store.settings()
        if is_on_by_default(self._settings):
            self._desktop_since = self._desktop_since or timestamp()
            wanted[DEFAULT_DESKTOP.id] = Subscription(DEFAULT_DESKTOP, self._desktop_since)
        else:
            self._desktop_since = ""
        for id_, delivery in list(self._deliveries.items()):
            if delivery.is_finished:
                # A row that could not be deleted must not be delivered over and over.
                if id_ not in wanted or wanted[id_].last != delivery.subscription.last:
                    del self._deliveries[id_]
            elif id_ in wanted:
                delivery.subscription = wanted[id_]
            elif delivery.subscription.last is None:
                delivery.subscription = delivery.subscription._replace(last=_EVERYTHING_SO_FAR)
        for id_ in wanted.keys() - self._deliveries.keys():
            delivery = Delivery(self._store, wanted[id_], lambda: self._unjournalled, self.refresh)
            delivery.thread.start()
            self._deliveries[id_] = delivery
        self.wake()
