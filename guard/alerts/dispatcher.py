"""The watcher's side of alerts: one delivery, on a thread of its own, for each destination."""

import logging
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

from guard.alerts.delivery import Delivery
from guard.alerts.destinations import DEFAULT_DESKTOP, is_on_by_default
from guard.alerts.outbox import Subscription, approved_subscriptions, subscriptions
from guard.core.errors import GuardError
from guard.core.records.journal_entry import JournalEntry
from guard.core.records.settings import Settings
from guard.store.clock import timestamp
from guard.store.store import Store

_EVERYTHING_SO_FAR = 1 << 62
_RETRY_SECONDS = 30.0

_log = logging.getLogger(__name__)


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
