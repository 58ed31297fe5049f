"""One repository's side of attribution: when each finding came, and what to ask the helper."""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from guard.core.decision.burst import LONGEST_INSTALL_STEP_SECONDS, Written
from guard.core.model.baseline import Baseline, policy_in_force
from guard.core.model.finding import Finding
from guard.core.model.writer import Writer
from guard.engine.inspection import Inspection
from guard.engine.writers.calls import CallLog
from guard.engine.writers.matching import Arrival, may_be_gits
from guard.engine.writers.writers import Attribution
from guard.system.files import Stamp, stamp_of
from guard.watcher.events import Event
from guard.watcher.lease_link import LeaseLink
from guard.watcher.spool import Spool

_EVENT_LAG_SECONDS = 0.05
_MAX_WRITES = 2000


class _Write(NamedTuple):
    """The watcher has heard that a write to a file has ended."""

    path: str
    heard_at: float
    is_in_place: bool  # otherwise another file was renamed there
    stamp: Stamp | None  # of the file at that moment


class Arrivals:
    """Notes when each finding of one repository came, and finds out who wrote it."""

    def __init__(
        self,
        spool: Spool,
        helper: LeaseLink,
        unwatched_since: float,
        baselines: Callable[[], list[Baseline]],
        calls: CallLog,
    ) -> None:
        self._spool, self._helper, self._baselines, self._calls = spool, helper, baselines, calls
        self._lock = threading.Lock()
        self._last_look = unwatched_since
        self._event_times: list[float] = []  # of the first event since the last look, and of the first during this one
        self._look_started = 0.0
        self._decided: list[Written] = []  # of the last moments, since more of the same install may follow
        self._undone: list[Written] = []
        self._weighed: list[Written] = []
        self._writes: deque[_Write] | None = None
        self._by_place: dict[tuple[str, str | None], Arrival] = {}

    def on_event(self, event: Event) -> None:
        now = time.time()
        if event.what != "written":
            self._helper.renew(event.path)
        ends_a_write = event.what in ("closed", "replaced") and not event.by_inode
        stamp = stamp_of(event.path) if ends_a_write else None
        with self._lock:
            if not self._event_times or self._event_times[-1] < self._look_started:
                self._event_times.append(now)
            if ends_a_write:
                self._writes = self._writes or deque(maxlen=_MAX_WRITES)
                self._writes.append(_Write(event.path, now, event.what == "closed", stamp))

    def begin_look(self) -> None:
        self._look_started = time.time()

    def keep_leases(self, files: Iterable[str], *, again: bool = False) -> None:
        self._helper.keep(self, files, again=again)

    def hand_over(self, staged: str, path: str) -> None:
        """So that a write right after a revert is named too."""
        self._helper.hand_over(staged, path)

    def end_look(self, undecided: Sequence[Finding]) -> None:
        with self._lock:
            now, earlier = time.time(), self._by_place
            arrival = Arrival(min(self._last_look, now), now, min(self._event_times, default=None))
            self._by_place = {
                (f.path, f.key): earlier.get((f.path, f.key), arrival)._replace(before=now) for f in undecided
            }
            self._last_look = self._look_started
            self._event_times = [at for at in self._event_times if at >= self._look_started]
            oldest = min((known.after for known in self._by_place.values()), default=self._last_look)
            while self._writes and self._writes[0].heard_at < oldest:
                self._writes.popleft()
            self._decided = [each for each in self._decided if each.time > oldest - LONGEST_INSTALL_STEP_SECONDS]
            self._undone = [each for each in self._undone if each.time > oldest - LONGEST_INSTALL_STEP_SECONDS]

    def _writes_since(self, arrival: Arrival, path: str) -> list[_Write]:
        with self._lock:
            return [write for write in self._writes or () if write.path == path and write.heard_at >= arrival.after]

    def standing_since(self, findings: Sequence[Finding]) -> float:
        """When the first of these came; for one that is on record already, a time before any command."""
        arrivals = (self._by_place.get((finding.path, finding.key)) for finding in findings)
        return min(max(a.after, (a.noticed or 0) - _EVENT_LAG_SECONDS) if a else 0 for a in arrivals)

    def came_at(self, finding: Finding, path: str) -> float:
        """About when it came. A busy watcher hears late, so the file's own time counts too."""
        arrival = self._by_place.get((finding.path, finding.key))
        stamp = stamp_of(path) or stamp_of(os.path.dirname(path))
        since = self.standing_since([finding])
        return max(arrival.after, min(since, stamp.changed_at)) if arrival and stamp else since

    def earliest_write(self, finding: Finding, path: str) -> float:
        """For the gate, which lets a git pass that read the file before. `came_at` can be too late for that.

        A file's time tells only of its last write. If two events met the same version, the watcher was behind, and
        the earlier write may have been at any time since the last look, unless git's trace says when.
        """
        if (arrival := self._by_place.get((finding.path, finding.key))) is None:
            return 0
        stamps = [write.stamp for write in self._writes_since(arrival, path) if write.stamp]
        if len(set(stamps)) < len(stamps):
            return max(arrival.after, arrival.traced_start or 0)
        # A `chmod` moves only one of a file's two times.
        return max(
            arrival.after, min((min(stamp.written_at, stamp.changed_at) for stamp in stamps), default=arrival.before)
        )

    def write_of(self, finding: Finding, path: str, writer: Writer) -> Hashable | None:
        """Equal for the files that one `rm -r` took, and for keys written in place at once, which git never does."""
        arrival = self._by_place.get((finding.path, finding.key))
        if finding.key is None or arrival is None:
            folder = os.path.dirname(path)
            return folder if finding.change == "removed" and not os.path.lexists(folder) else None
        is_in_place = any(write.is_in_place for write in self._writes_since(arrival, path))
        # FSEvents does not say how a file was written. There, it is enough that no git has owned up to the key.
        is_in_place |= sys.platform == "darwin" and writer.origin == "unknown"
        return (path, arrival.after) if is_in_place else None

    def note_decided(self, left: Collection[Finding], reverted: Collection[Finding]) -> None:
        """Forgets when these findings came, and remembers their writers for the rest of their burst."""
        places = {(finding.path, finding.key) for finding in (*left, *reverted)}
        undone = {finding.fingerprint for finding in reverted}
        decided = [each for each in self._weighed if (each.finding.path, each.finding.key) in places]
        self._decided += decided
        self._undone += (each for each in decided if each.finding.fingerprint in undone)
        self._weighed = []
        for place in places:
            self._by_place.pop(place, None)

    def writers(
        self, inspection: Inspection, findings: Sequence[Finding], agent_processes: Sequence[str] | None
    ) -> dict[str, Writer]:
        """By fingerprint."""
        baseline, snapshot, _, facts = inspection
        baseline = baseline._replace(policy=policy_in_force(baseline, self._baselines))
        traces = self._spool.traces() if any(map(may_be_gits, findings)) else []
        read_calls = partial(self._calls.running_calls, baseline.repo)
        sightings = self._helper.sightings()
        attribution = Attribution(baseline, snapshot, facts, agent_processes, read_calls, traces, sightings)
        writes: dict[str, list[float]] = {}
        with self._lock:
            for write in self._writes or ():
                if write.is_in_place:
                    writes.setdefault(baseline.repo.relative(write.path), []).append(write.heard_at)
        arrivals = {}
        for finding in findings:
            arrival = self._by_place[finding.path, finding.key]
            arrival = arrival._replace(writes=sum(at >= arrival.after for at in writes.get(finding.path, ())))
            arrivals[finding] = arrival
            traced_start = attribution.evidence.traced_start(finding, arrival)
            self._by_place[finding.path, finding.key] = arrival._replace(traced_start=traced_start)
        self._weighed = attribution.writers_of(arrivals, self._decided, self._undone)
        return {each.finding.fingerprint: each.writer for each in self._weighed}
