"""Reads one repository for the watcher. Most writes are to the config, and need not have every submodule read again."""

from guard.core.model.baseline import Baseline
from guard.core.model.snapshot import Snapshot
from guard.engine.disarm import Disarmer
from guard.engine.inspection import Inspection, inspect, inspect_config_again
from guard.git.reader import DigestCache
from guard.store.store import Store
from guard.watcher.events import Watches

# Below this, reading everything is quick, and keeping each repository's last look would only cost memory.
_MANY_PLACES = 100


class Scanner:
    """A write that raises no event is found by the next sweep, as it is in a small repository."""

    def __init__(self, store: Store, watches: Watches, disarmer: Disarmer, cache: DigestCache) -> None:
        self._store, self._watches, self._disarmer, self._cache = store, watches, disarmer, cache
        self._other_events = 0
        self._last: tuple[Inspection, object] | None = None

    def on_event(self, path: str) -> None:
        self._other_events += path != "config"

    def look(self, baseline: Baseline, seen: Snapshot | None, *, is_sweep: bool) -> Inspection:
        last, self._last = self._last, None
        state, watches = (self._other_events, self._disarmer.changes), self._watches
        if last and last[0].baseline is baseline and last[1] == state and not (is_sweep or watches.problem):
            watches.follow_replaced(baseline.repo.absolute("config"))
            inspection = inspect_config_again(self._store, last[0])
        else:
            overlay = self._disarmer.overlay()
            watches.begin()
            inspection = inspect(self._store, baseline, seen=seen, overlay=overlay, lookout=watches, cache=self._cache)
            watches.end()
        if _is_worth_keeping(inspection):
            self._last = inspection, state
        return inspection


def _is_worth_keeping(inspection: Inspection) -> bool:
    """A finding in another file may pass with time, as when a checkout ends, and so needs a whole look."""
    snapshot = inspection.snapshot
    is_large = len(snapshot.entries) + 3 * len(snapshot.worktrees) > _MANY_PLACES
    return is_large and "config" in snapshot.entries and all(f.key for f in inspection.findings)
