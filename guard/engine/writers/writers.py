"""Whose change it is. The first of these that fits holds:

1. Its writer was seen, in git's trace or at a lease; or a running tool call spells the write out.
2. It came in one burst with a change whose writer is known.
3. A person is at work there. It is then possibly the owner's.
4. One agent's call that could have done it was running.
5. Otherwise the writer is unknown.

A writer that was seen is placed by `origin.py`, which asks the third question too. The doubt leans towards the owner
on purpose: to hold an agent's change costs one question to someone who is there, and the gate keeps commits safe.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from guard.core.comparison.compare import ways_in
from guard.core.decision.burst import Written, completes_an_undone_install, writer_of_burst
from guard.core.model.baseline import Baseline
from guard.core.model.facts import Facts
from guard.core.model.finding import Finding
from guard.core.model.snapshot import Snapshot
from guard.core.model.writer import UNKNOWN, Writer, agreed
from guard.engine.writers.calls import CallNote, RunningCalls
from guard.engine.writers.matching import Arrival, Evidence
from guard.engine.writers.origin import Origins
from guard.engine.writers.process import Sighting
from guard.engine.writers.traces import Trace
from guard.system.files import stamp_of

_MOST_LISTED = 5
# The longer a program has run, the less it says that a change came meanwhile.
_TELLING_SECONDS = 60
_PERSON_AT_WORK = Writer("owner", "possible", note="Its writer was not seen, and you were at work at a terminal there.")
_LATE_HALF = UNKNOWN._replace(note="It came in one install with hooks that were undone.")


class Attribution:
    """Names the writers of one repository's findings."""

    def __init__(
        self,
        baseline: Baseline,
        snapshot: Snapshot,
        facts: Facts,
        agent_processes: Sequence[str] | None,
        read_calls: Callable[[], RunningCalls],
        traces: Sequence[Trace] = (),
        sightings: Sequence[Sighting] = (),
    ) -> None:
        self._baseline, self._repo, self._snapshot, self._facts = baseline, baseline.repo, snapshot, facts
        self._origins = Origins(baseline, snapshot, agent_processes)
        self._read_calls = read_calls
        self.evidence = Evidence(self._repo, snapshot, facts, self._origins, traces, sightings)

    def writers_of(
        self, arrivals: Mapping[Finding, Arrival], decided: Sequence[Written] = (), undone: Sequence[Written] = ()
    ) -> list[Written]:
        """`decided` is what came just before these findings, and `undone` is the part of it that was reverted."""
        seen = {finding: self._seen_writer(finding, arrival) for finding, arrival in arrivals.items()}
        times = {finding: arrival.written_at(self._path(finding)) for finding, arrival in arrivals.items()}
        known = [*decided, *(Written(finding, times[finding], writer) for finding, writer in seen.items() if writer)]
        # A thousand files of one install need only be compared with each moment of it once.
        known = list({(each.writer, each.finding.key, round(each.time, 2)): each for each in known}.values())
        writers = {}
        for finding, arrival in arrivals.items():
            writer = seen[finding] or writer_of_burst(finding, times[finding], known)
            writers[finding] = writer or self._likely_writer(finding, arrival)
            if self._is_late_half(finding, writers[finding], times[finding], undone):
                writers[finding] = _LATE_HALF
        self._join_files_with_their_way_in(writers)
        return [Written(finding, times[finding], writer) for finding, writer in writers.items()]

    def _path(self, finding: Finding) -> str:
        return self._repo.absolute(finding.path)

    @cached_property
    def _calls(self) -> RunningCalls:
        return self._read_calls()

    def _seen_writer(self, finding: Finding, arrival: Arrival) -> Writer | None:
        if writer := self.evidence.writer_of(finding, arrival):
            return writer
        calls = self._calls.at(*arrival.span(self._path(finding)))
        return self._writer_of_calls([call for call in calls if call.spells_out(self._repo, finding)])

    def _likely_writer(self, finding: Finding, arrival: Arrival) -> Writer:
        earliest, latest = arrival.span(self._path(finding))
        if self._origins.is_person_at_work(self._path(finding), at=latest):
            return _PERSON_AT_WORK
        calls = [call for call in self._calls.at(earliest, latest) if call.could_make(self._repo, finding)]
        if mentioning := [call for call in calls if call.mentions(self._repo, finding)]:
            return self._writer_of_calls(mentioning) or UNKNOWN
        if self._calls.is_paused:
            return UNKNOWN  # the person who asked for the pause is as likely as any of these
        is_telling = any(not call.stays_running and latest - call.started < _TELLING_SECONDS for call in calls)
        return self._writer_of_calls(calls, may_name=is_telling) or UNKNOWN

    def _writer_of_calls(self, calls: list[CallNote], *, may_name: bool = True) -> Writer | None:
        """Return their agent if they are all one's, or else an unknown writer whose note lists them."""
        writers = [self._origins.writer_of_call(call) for call in calls]
        if not writers:
            return None
        if may_name and (writer := agreed(writers)):
            return writer
        listed = "; ".join(writer.describe() for writer in writers[:_MOST_LISTED])
        if len(writers) > _MOST_LISTED:
            listed += f"; and {len(writers) - _MOST_LISTED} more"
        return UNKNOWN._replace(note=f"Calls that were running: {listed}")

    def _is_late_half(self, finding: Finding, writer: Writer, time: float, undone: Sequence[Written]) -> bool:
        """Whether it ends an install that an editor started, say, and whose first half is gone already."""
        if writer.origin != "owner" or not completes_an_undone_install(finding, time, undone):
            return False
        return not self._origins.is_person_at_work(self._path(finding), at=time)

    def _join_files_with_their_way_in(self, writers: dict[Finding, Writer]) -> None:
        """A file and the include or link that brings it into view are one change: that of whichever came last."""
        by_file: dict[str, list[Finding]] = {}
        for finding in writers:
            if finding.path not in self._baseline.snapshot.entries:
                by_file.setdefault(finding.path, []).append(finding)
        for path, inside in by_file.items() if self._repo.is_user else ():
            if ways := ways_in({path}, writers, self._snapshot, self._facts):
                last = max([*ways, inside[0]], key=self._changed_at)
                joined = ways if last is inside[0] else [*ways, *inside]
                writers |= dict.fromkeys(joined, writers[last])

    def _changed_at(self, finding: Finding) -> int:
        stamp = stamp_of(self._path(finding))
        return stamp.changed_ns if stamp else 0
