"""The watcher's daily chores: it tells of repeated changes, and prunes the store."""

import time
from contextlib import suppress

from guard.core.errors import GuardError
from guard.store.incidents import describe_failure
from guard.store.pruning import prune
from guard.store.store import Store
from guard.system.files import stamp_of
from guard.watcher.recorder import Recorder

_BUSY_SECONDS = 600.0
_QUIET_SECONDS = 86_400.0
# However large the store, pruning gets no more of a core than this.
_SHARE = 0.002
_OVER_LIMIT = (
    "The store is larger than store.keep_megabytes allows, and what is in it is still needed. "
    "Review its incidents (guard log --unreviewed, then guard diff ID...), or raise the limit."
)


class Upkeep:
    """A job for the watcher's schedule."""

    FIRST_DELAY_SECONDS = 60.0  # the start has more urgent work

    def __init__(self, store: Store, recorder: Recorder) -> None:
        self._store, self._recorder = store, recorder
        self._pruned_at, self._pruned_for = float("-inf"), object()

    def _state(self) -> object:
        store = self._store
        return [stamp_of(path) for path in (store.journal.path, store.contents.folder, store.approved_settings.folder)]

    def step(self) -> float:
        started = time.thread_time()
        with suppress(GuardError, OSError):  # the counts stay, for the next round
            for fields in self._store.repeats.take_due():
                self._recorder.note("repeats", alert=True, **fields)
        if self._state() == self._pruned_for and time.monotonic() - self._pruned_at < _QUIET_SECONDS:
            return _BUSY_SECONDS
        try:
            if prune(self._store, self._store.settings()).excess:
                self._recorder.trouble("pruning", "store", _OVER_LIMIT, severity="low")
            else:
                self._recorder.mended("pruning")
        except (GuardError, OSError) as error:
            cause = f"The store could not be pruned. {describe_failure(error)}"
            self._recorder.trouble("pruning", "store", cause, severity="low", alert=False)
        self._pruned_at, self._pruned_for = time.monotonic(), self._state()
        return max(_BUSY_SECONDS, (time.thread_time() - started) / _SHARE)
