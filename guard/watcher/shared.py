"""What the daemon lends to the jobs of each repository."""

from typing import Protocol

from guard.core.model.baseline import Baseline
from guard.core.records.settings import Settings
from guard.store.store import Store
from guard.watcher.events import Source
from guard.watcher.lease_link import LeaseLink
from guard.watcher.recorder import Recorder
from guard.watcher.schedule import Schedule
from guard.watcher.trace_reader import TraceReader


class SharedParts(Protocol):
    """What the watches of all repositories share."""

    store: Store
    source: Source
    schedule: Schedule
    recorder: Recorder
    settings: Settings
    trace_reader: TraceReader
    helper: LeaseLink

    def approved(self) -> list[Baseline]: ...

    def poll_interval(self) -> float: ...

    def refresh_soon(self) -> None: ...
