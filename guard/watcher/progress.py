"""Follows each finding from the event that brought it until it is ripe, and then decided.

A finding ripens so that work in progress is no alarm, and one install is one incident.
"""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from guard.core.decision.burst import LONGEST_INSTALL_STEP_SECONDS, Written
from guard.core.model.finding import Finding
from guard.core.model.snapshot import Entry, Repo
from guard.core.model.writer import Writer
from guard.engine.writers.writers import Arrival, Attribution
from guard.system.files import Stamp, stamp_of
from guard.watcher.events import Event

# A burst is over when it has brought no new finding for this long.
_QUIET_SECONDS = 0.05
_LONGEST_BURST_SECONDS = 1.0
# Between an installer's unlink or truncate and its write.
_UNFINISHED_FILE_SECONDS = 0.15
# Between the steps of one git command, such as `worktree add`, `submodule add` or a merge.
_UNFINISHED_COMMAND_SECONDS = 1.0
# A file that is written without end is reverted all the same.
_LONGEST_WRITING_SECONDS = 2.0
_LONGEST_WAIT_SECONDS = 30.0
_BUSY_RECHECK_SECONDS = 0.1
# `truncate` and `utime` are writes that no close follows, and the queue can drop a close.
_UNDER_WAY_SECONDS = 1.0
_EVENT_LAG_SECONDS = 0.05
_MAX_WRITES = 2000


@dataclass(eq=False, slots=True)
class Progress:
    """How far one finding has come. Each look makes a new record, which carries on from the last."""

    finding: Finding
    path: str  # absolute
    undoes: str = ""  # the fingerprint of the held finding that this one takes back
    arrival: Arrival | None = None  # None once it is on record
    harmful_since: float | None = None  # by the wall clock, while it is finished harm that is not on record
    waiting_since: float | None = None  # by the monotonic clock, while it ripens
    written: Written | None = None  # once its writer has been looked for
    is_midway: bool = False  # a git that has not ended is still at work on it
    is_reverted: bool = False
    failed_at: float | None = None  # by the monotonic clock, when its revert last failed

    @property
    def place(self) -> tuple[str, str | None]:
        return self.finding.path, self.finding.key

    def came_at(self) -> float:
        """Return about when it came, or 0 if it is on record. A busy watcher hears late, so the file's time counts."""
        if self.arrival is None:
            return 0
        came = (self.arrival.noticed or 0) - _EVENT_LAG_SECONDS
        if stamp := stamp_of(self.path) or stamp_of(os.path.dirname(self.path)):
            came = min(came, stamp.changed_at)
        return max(self.arrival.after, came)


class _Write(NamedTuple):
    """The watcher has heard that a write to a file has ended."""

    path: str
    heard_at: float
    is_in_place: bool  # otherwise another file was renamed there
    stamp: Stamp | None  # of the file at that moment


class Tracker:
    """The progress of one repository's findings, and the events and looks that date them."""

    def __init__(self, repo: Repo, unwatched_since: float) -> None:
        self.current: list[Progress] = []  # of the last look
        self._waiting: list[Progress] = []  # of the last look that was acted on; one in between may miss a file
        self._decided: list[Progress] = []  # of the last moments, since more of the same install may follow
        self._repo = repo
        self._last_look, self.look_started = unwatched_since, 0.0
        self._lock = threading.Lock()  # for the next two, which the event thread writes
        self._event_times: list[float] = []  # of the first event since the last look, and of the first during this one
        self._writes: deque[_Write] | None = None

    def on_event(self, event: Event) -> None:
        now = time.time()
        ends_a_write = event.what in ("closed", "replaced") and not event.by_inode
        stamp = stamp_of(event.path) if ends_a_write else None
        with self._lock:
            if not self._event_times or self._event_times[-1] < self.look_started:
                self._event_times.append(now)
            if ends_a_write:
                self._writes = self._writes or deque(maxlen=_MAX_WRITES)
                self._writes.append(_Write(event.path, now, event.what == "closed", stamp))

    def begin_look(self) -> None:
        self.look_started = time.time()

    def end_look(
        self, findings: Sequence[Finding], reversals: Mapping[Finding, str], on_record: Collection[str]
    ) -> None:
        """Make the records of what a look has found. A file or key keeps its arrival while its content changes."""
        with self._lock:
            now = time.time()
            new_arrival = Arrival(min(self._last_look, now), now, min(self._event_times, default=None))
            self._last_look = self.look_started
            self._event_times = [at for at in self._event_times if at >= self.look_started]
        arrivals = {each.place: each.arrival for each in self.current if each.arrival}
        earlier = {each.finding.fingerprint: each for each in self.current}
        self.current = []
        for finding in (*findings, *reversals):
            progress = Progress(finding, self._repo.absolute(finding.path), reversals.get(finding, ""))
            if progress.undoes or finding.fingerprint not in on_record:
                progress.arrival = arrivals.get(progress.place, new_arrival)._replace(before=now)
            if not progress.undoes and (last := earlier.get(finding.fingerprint)):
                progress.harmful_since, progress.failed_at = last.harmful_since, last.failed_at
            self.current.append(progress)
        self._forget_before(min((each.arrival.after for each in self.current if each.arrival), default=self._last_look))

    def _forget_before(self, oldest: float) -> None:
        with self._lock:
            while self._writes and self._writes[0].heard_at < oldest:
                self._writes.popleft()
        oldest -= LONGEST_INSTALL_STEP_SECONDS
        self._decided = [each for each in self._decided if each.written and each.written.time > oldest]

    def ripe(
        self,
        undecided: list[Progress],
        now: float,
        last_writes: Mapping[str, float],
        is_busy: Callable[[Finding], bool],
    ) -> tuple[list[Progress], float | None]:
        """Return the findings to act on now, and the seconds until the others may be ripe.

        `last_writes` has the files that are still open for writing. `is_busy` tells of other signs
        that the command behind an unsettled finding is still running.
        """
        since = {each.place: each.waiting_since for each in self._waiting if each.waiting_since is not None}
        self._waiting = undecided
        if not undecided:
            return [], None
        ages, waits = {}, {}
        for each in undecided:
            each.waiting_since = since.get(each.place, now)
            ages[each] = now - each.waiting_since
            last_write = last_writes.get(each.finding.path)
            quiet = None if last_write is None else now - last_write
            waits[each] = _seconds_until_settled(each, ages[each], quiet, is_busy)
        settled = [each for each in undecided if waits[each] <= 0]
        # A key cannot be disarmed, so one that others' commits or pushes could meet does not wait for its burst.
        if not any(_is_urgent(each.finding) for each in settled):
            # Where agents add and remove worktrees all the time, some pointer is always in progress.
            burst = [each for each in undecided if not _is_pointer(each.finding)] or undecided
            until_quiet = max(max(_QUIET_SECONDS - ages[each], waits[each]) for each in burst)
            until_too_long = _LONGEST_BURST_SECONDS - max(ages[each] for each in burst)
            if (wait := min(until_quiet, until_too_long)) > 0:
                return [], wait
        return settled, min((wait for wait in waits.values() if wait > 0), default=None)

    def find_writers(self, findings: Sequence[Progress], attribution: Attribution) -> None:
        """Fill in `written`, for those that are not on record."""
        heard_in_place: dict[str, list[float]] = {}
        with self._lock:
            for write in self._writes or ():
                if write.is_in_place:
                    heard_in_place.setdefault(write.path, []).append(write.heard_at)
        arrivals = {}
        for each in findings:
            if arrival := each.arrival:
                writes = sum(at >= arrival.after for at in heard_in_place.get(each.path, ()))
                arrival = arrivals[each.finding] = arrival._replace(writes=writes)
                each.arrival = arrival._replace(traced_start=attribution.evidence.traced_start(each.finding, arrival))
        decided = [each.written for each in self._decided if each.written]
        undone = [each.written for each in self._decided if each.written and each.is_reverted]
        found = {written.finding: written for written in attribution.writers_of(arrivals, decided, undone)}
        for each in findings:
            each.written = found.get(each.finding)

    def note_decided(self, progress: Progress, *, is_reverted: bool) -> None:
        """Whatever comes to its place next is a new arrival. Its writer is remembered for the rest of its burst."""
        progress.arrival = progress.harmful_since = progress.waiting_since = None
        progress.is_reverted = is_reverted
        self._decided.append(progress)

    def _writes_since(self, arrival: Arrival, path: str) -> list[_Write]:
        with self._lock:
            return [write for write in self._writes or () if write.path == path and write.heard_at >= arrival.after]

    def earliest_write(self, progress: Progress) -> float:
        """Return a time that the write cannot precede, for the gate. `came_at` can be too late for that.

        A file's time tells only of its last write. If two events met the same version, the watcher was behind, and
        the earlier write may have been at any time since the last look, unless git's trace says when.
        """
        if (arrival := progress.arrival) is None:
            return 0
        stamps = [write.stamp for write in self._writes_since(arrival, progress.path) if write.stamp]
        if len(set(stamps)) < len(stamps):
            return max(arrival.after, arrival.traced_start or 0)
        # A `chmod` moves only one of a file's two times.
        times = [min(stamp.written_at, stamp.changed_at) for stamp in stamps]
        return max(arrival.after, min(times, default=arrival.before))

    def write_of(self, progress: Progress, writer: Writer) -> Hashable | None:
        """Return what is equal for the files of one `rm -r`, and for keys written in place at once, unlike git's."""
        finding, arrival = progress.finding, progress.arrival
        if finding.key is None or arrival is None:
            folder = os.path.dirname(progress.path)
            return folder if finding.change == "removed" and not os.path.lexists(folder) else None
        is_in_place = any(write.is_in_place for write in self._writes_since(arrival, progress.path))
        # FSEvents does not say how a file was written. There, it is enough that no git has owned up to the key.
        is_in_place |= sys.platform == "darwin" and writer.origin == "unknown"
        return (progress.path, arrival.after) if is_in_place else None


def _seconds_until_settled(
    progress: Progress, age: float, quiet: float | None, is_busy: Callable[[Finding], bool]
) -> float:
    """Return how long a finding has to wait. `quiet` is the seconds since the last write to a file still open."""
    finding = progress.finding
    if age > _LONGEST_WAIT_SECONDS:
        return 0
    if progress.is_midway:
        return _QUIET_SECONDS
    if quiet is not None and _is_new_and_cannot_run(finding):
        return _UNDER_WAY_SECONDS  # there is no hurry, so it is kept whole
    writing = 0 if quiet is None else _UNDER_WAY_SECONDS - quiet
    wait = max(_grace(finding) - age, min(writing, _LONGEST_WRITING_SECONDS - age))
    return _BUSY_RECHECK_SECONDS if wait <= 0 and finding.unsettled and is_busy(finding) else wait


def _is_pointer(finding: Finding) -> bool:
    return isinstance(finding.new, Entry) and finding.new.role == "pointer"


def _is_urgent(finding: Finding) -> bool:
    if finding.key is None or finding.severity == "low":
        return False
    return finding.severity == "critical" or bool(finding.reach.operations)


def _grace(finding: Finding) -> float:
    if not finding.unsettled:
        return 0
    is_command = _is_pointer(finding) or not finding.revertible or (finding.key is not None and finding.new is not None)
    return _UNFINISHED_COMMAND_SECONDS if is_command else _UNFINISHED_FILE_SECONDS


def _is_new_and_cannot_run(finding: Finding) -> bool:
    new = finding.new
    return finding.old is None and isinstance(new, Entry) and new.role == "hook" and not new.runnable


class OpenWrites:
    """The files of one repository that have been written to and not closed since."""

    def __init__(self) -> None:
        self._last: dict[str, float] = {}

    def note(self, path: str, event: Event) -> None:
        if event.what == "written":
            self._last[path] = time.monotonic()
        elif event.what in ("closed", "replaced") or (event.what == "gone" and not event.by_inode):
            self._last.pop(path, None)

    def is_under_way(self, path: str) -> bool:
        return time.monotonic() - self._last.get(path, float("-inf")) < _UNDER_WAY_SECONDS

    def times(self) -> dict[str, float]:
        """Return the time of each one's last write."""
        return dict(self._last)
