"""Whose change it is. The first of these that fits holds:

1. Its writer was seen, in git's trace or at a lease; or a running tool call spells the write out.
2. It came in one burst with a change whose writer is known.
3. A person is at work there. It is then possibly the owner's.
4. One agent's call that could have done it was running.
5. Otherwise the writer is unknown.

A writer that was seen is placed by `origin.py`, which asks the third question too. The doubt leans towards the owner
on purpose: to hold an agent's change costs one question to someone who is there, and the gate keeps commits safe.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from guard.core.comparison.global_config import ways_in
from guard.core.decision.burst import Written, completes_an_undone_install, writer_of_burst
from guard.core.model.baseline import Baseline
from guard.core.model.facts import Facts
from guard.core.model.finding import Finding
from guard.core.model.snapshot import SMALL_FILE_BYTES, Entry, Repo, Snapshot, digest_of, is_within
from guard.core.model.writer import UNKNOWN, Confidence, Writer, agreed
from guard.core.rules.agent_settings import PROGRAM
from guard.core.syntax.git_command import CHECKOUT_COMMANDS, CommandLine
from guard.core.syntax.keys import Values, by_key
from guard.engine.writers.calls import CallNote, RunningCalls
from guard.engine.writers.origin import Origins, is_typing_to_an_agent
from guard.engine.writers.process import Sighting, is_agents_own
from guard.engine.writers.traces import Trace
from guard.git import locate
from guard.git.view import global_config_files, has_blob
from guard.system.files import stamp_of

_MOST_LISTED = 5
# The longer a program has run, the less it says that a change came meanwhile.
_TELLING_SECONDS = 60
_PERSON_AT_WORK = Writer("owner", "possible", note="Its writer was not seen, and you were at work at a terminal there.")
_PERSON_AT_AN_AGENT = Writer("owner", "possible", note="You were typing to an agent, and it was running no tool.")
_LATE_HALF = UNKNOWN._replace(note="It came in one install with hooks that were undone.")

# An event reaches the watcher later than the write, and a file's time is coarse.
_SLACK_SECONDS = 0.1
# Each version of a config costs a git process, and a revert is waiting.
_MAX_WEIGHED = 6
_CLOCK_TICK_SECONDS = 0.01


class _Matches(NamedTuple):
    """The gits that can have written a key."""

    exact: list[tuple[Trace, CommandLine]]  # their command lines hold its value
    implied: list[tuple[Trace, CommandLine]]


class Arrival(NamedTuple):
    """When a finding came."""

    after: float  # the start of the last look that did not have it
    before: float  # the end of the first that had
    noticed: float | None  # the first event in between, if a watcher heard one
    writes: int = 0  # how often its file was closed after writing since `after`
    traced_start: float | None = None  # of the git that wrote it

    def earliest(self, path: str) -> float:
        """Return the earliest time at which evidence counts that does not hold the value itself."""
        stamp = stamp_of(path)
        return min(self.noticed or self.before, stamp.changed_at if stamp else self.before) - _SLACK_SECONDS

    def span(self, path: str) -> tuple[float, float]:
        """Return between which times the change was made, as closely as can be told."""
        written, changed = self._times_of(path)
        earliest = min(self.noticed or self.before, written) - _SLACK_SECONDS
        return earliest, min(self.before, changed + _CLOCK_TICK_SECONDS)

    def written_at(self, path: str) -> float:
        """Return the best single guess at when the change was made."""
        written, _ = self._times_of(path)
        return min(written, self.before)

    def _times_of(self, path: str) -> tuple[float, float]:
        """Return when the file was written, and when it last changed at all. A removal shows in the folder above."""
        while not (stamp := stamp_of(path)) and path != os.path.dirname(path):
            path = os.path.dirname(path)
        written, changed = (stamp.written_at, stamp.changed_at) if stamp else (0, self.before)
        # guard changes a new hook's mode itself, so the time of the content counts, if that is new.
        return min(written, changed) if written >= self.after - _CLOCK_TICK_SECONDS else changed, changed


def may_be_gits(finding: Finding) -> bool:
    """Whether git's traces can explain it: a config key, or what may be a working file."""
    return finding.key is not None or os.path.isabs(finding.path)


class Evidence:
    """What was seen of the writes to one repository."""

    def __init__(
        self,
        repo: Repo,
        snapshot: Snapshot,
        facts: Facts,
        origins: Origins,
        traces: Sequence[Trace],
        sightings: Sequence[Sighting],
    ) -> None:
        self._repo, self._snapshot, self._facts, self._origins = repo, snapshot, facts, origins
        self._traces, self._sightings = traces, sightings
        self._keys: dict[bytes, dict[str, Values]] = {}
        self._matches: dict[tuple[Finding, Arrival], _Matches] = {}
        self._is_versioned: dict[tuple[str, str], bool] = {}  # by checkout and digest

    def writer_of(self, finding: Finding, arrival: Arrival) -> Writer | None:
        """Return who was seen to write it, if anybody was."""
        path = self._repo.absolute(finding.path)
        seen = [s for s in self._sightings if s.path == path and s.time >= arrival.after - _SLACK_SECONDS]
        in_place = self._in_place(finding, arrival, seen)
        if in_place and in_place.confidence == "confirmed":
            return in_place
        by_git = self._by_git(finding, arrival) if finding.key is not None else self._by_git_clean(finding, arrival)
        writer = by_git or in_place
        if self._repo.is_user and not by_git and not (writer and writer.is_worktree_or_agent):
            return self._by_checkout(finding.path, arrival) or writer
        return writer

    def traced_start(self, finding: Finding, arrival: Arrival) -> float | None:
        """Return the start of the first git whose command line holds this very value."""
        exact = self._matching_traces(finding, arrival).exact if finding.key else []
        return min((trace.started for trace, _ in exact), default=None)

    # Git's own reports

    def _matching_traces(self, finding: Finding, arrival: Arrival) -> _Matches:
        if known := self._matches.get((finding, arrival)):
            return known
        key, old, new = finding.key or "", _values(finding.old), _values(finding.new)
        matches = _Matches([], [])
        for trace in self._traces:
            ended = arrival.before if trace.ended is None else trace.ended
            if trace.started > arrival.before or ended < arrival.after or (trace.ended and not trace.succeeded):
                continue
            line = CommandLine.parse(trace.command, trace.process.argv)
            match = line.match(key, old, new)
            if match and self._writes_to(trace, line, finding.path):
                if match == "exact":
                    matches.exact.append((trace, line))
                elif ended >= arrival.earliest(self._repo.absolute(finding.path)):
                    matches.implied.append((trace, line))
        self._matches[finding, arrival] = matches
        return matches

    def _by_git(self, finding: Finding, arrival: Arrival) -> Writer | None:
        exact, implied = self._matching_traces(finding, arrival)
        # One that is still running may be about to lose the race for git's lock.
        if succeeded := [self._origins.writer_of_trace(trace, line) for trace, line in exact if trace.succeeded]:
            # Each of these really wrote the value. It is the owner's only if no one else did.
            return min(succeeded, key=lambda writer: writer.origin == "owner")
        return agreed([self._origins.writer_of_trace(*found) for found in exact or implied])

    def _by_git_clean(self, finding: Finding, arrival: Arrival) -> Writer | None:
        """Return who removed an ignored hook file, such as husky's, with `git clean -x` or `git stash --all`."""
        writers = []
        for trace in self._traces if finding.new is None else ():
            folder, ended = trace.process.folder, trace.ended or arrival.before
            if trace.command == "clean" and folder == self._repo.primary and is_within(finding.path, folder):
                line = CommandLine.parse(trace.command, trace.process.argv)
                is_then = trace.started <= arrival.before and ended >= arrival.after
                if is_then and line.removes_ignored_files() and (trace.succeeded or not trace.ended):
                    writers.append(self._origins.writer_of_trace(trace, line))
        return agreed(writers)

    def _by_checkout(self, path: str, arrival: Arrival) -> Writer | None:
        """Return whose git was checking out the repository that holds this part of the global config."""
        entry, stamp = self._snapshot.entries.get(path), stamp_of(path)
        # The time of its content, since guard changes a hook's mode itself.
        written = stamp.written_at if stamp else 0
        if not entry or entry.size > SMALL_FILE_BYTES or written < arrival.after - _SLACK_SECONDS:
            return None
        traces = [
            trace
            for trace in self._traces
            if trace.command in CHECKOUT_COMMANDS
            and is_within(path, trace.process.folder)
            and trace.started - _CLOCK_TICK_SECONDS <= written <= (trace.ended or arrival.before)
        ]
        # It may only have been waiting for an editor, while somebody else wrote.
        if not traces or entry.kind != "file" or not self._is_in_repository(traces[0].process.folder, entry):
            return None
        return agreed([self._origins.writer_of_trace(t, CommandLine.parse(t.command, t.process.argv)) for t in traces])

    def _is_in_repository(self, checkout: str, entry: Entry) -> bool:
        if (checkout, entry.digest) not in self._is_versioned:  # each key of one file asks
            found, content = locate.locate(checkout), self._facts.content(entry)
            self._is_versioned[checkout, entry.digest] = found is not None and has_blob(found.repo.git_dir, content)
        return self._is_versioned[checkout, entry.digest]

    def _writes_to(self, trace: Trace, line: CommandLine, path: str) -> bool:
        file, absolute = line.config_file(), self._repo.absolute(path)
        if file in ("--global", "--system"):
            return file == "--global" and absolute in map(os.path.realpath, global_config_files())
        if file and file != "--worktree":
            return absolute in _resolved(trace, line, file)
        scope = self._scope_of(trace, line)
        if scope is None:
            return False
        shared, own = self._snapshot.git_dir_scope(scope) + "config", scope + "config.worktree"
        if file == "--worktree":
            # Without the extension it means the shared file. The worktree's own may be newer than the snapshot.
            has_own = own in self._snapshot.entries or os.path.lexists(self._repo.absolute(own))
            return path == (own if has_own else shared)
        if line.command == "submodule--helper":
            return path == shared or (path.startswith(scope + "modules/") and path.endswith("/config"))
        return path == shared or (path == own and line.command in ("sparse-checkout", "init", "init-db"))

    def _scope_of(self, trace: Trace, line: CommandLine) -> str | None:
        """Return which of this repository's git directories the command worked in, if any."""
        named = line.git_dir or trace.process.variables.get("GIT_DIR", "")
        if os.path.isabs(named) or line.git_dir:
            places = _resolved(trace, line, named)
        elif trace.process.folder:
            places = {trace.process.folder}
        else:
            # Inside a git directory there is no working tree to report, and `git init` reports none.
            words = [word for word in line.arguments if not word.startswith("-")] if line.command == "init" else []
            places = _resolved(trace, line, words[-1] if words else ".")
        repo, snapshot = self._repo, self._snapshot
        scopes = {"", *snapshot.worktrees, *snapshot.submodules}
        checkouts = {tree.root: scope for scope, tree in snapshot.worktrees.items()} | {repo.primary: ""}
        for place in sorted(places):
            if place in checkouts:
                return checkouts[place]
            git_dir = locate.git_dir_named_by(place) or place
            if is_within(git_dir, repo.git_dir):
                return max((s for s in scopes if f"{git_dir}/".startswith(repo.absolute(s))), key=len)
        return None

    # Leases

    def _in_place(self, finding: Finding, arrival: Arrival, seen: list[Sighting]) -> Writer | None:
        sighting = next((s for s in reversed(seen[-_MAX_WEIGHED:]) if self._explains(s, finding)), None)
        if sighting is None or sighting.process is None:
            return None
        old, new = finding.old, finding.new
        # Nothing sees who changes a mode, or who opens a file while its lease is down.
        mode_changed = isinstance(old, Entry) and isinstance(new, Entry) and old.mode != new.mode
        is_vague = finding.key is not None and sighting.before is None
        recent = [s for s in seen if s.time >= arrival.after or not s.is_over or s is sighting]
        is_crowded = arrival.writes > len(recent)
        confidence: Confidence = "possible" if mode_changed or is_vague or is_crowded else "confirmed"
        writer = self._origins.writer(sighting.process, confidence)
        if writer.origin == "owner" and finding.key is None:
            # The owner's save must not vouch for what somebody else wrote into the file just before.
            others = (s.process for s in seen if s.time >= arrival.after - _SLACK_SECONDS and s.before != s.after)
            writers = [self._origins.writer(process, "possible") for process in others if process]
            return next((other for other in writers if other.is_worktree_or_agent), writer)
        return writer

    def _explains(self, sighting: Sighting, finding: Finding) -> bool:
        if sighting.before is not None and self._has(sighting.before, finding):
            return False
        if sighting.after is not None:
            return self._has(sighting.after, finding)
        try:
            return os.lstat(sighting.path).st_ino == sighting.inode
        except OSError:
            return False

    def _has(self, content: bytes, finding: Finding) -> bool:
        if finding.key is None:
            return isinstance(finding.new, Entry) and finding.new.digest == digest_of(content)
        if content not in self._keys:
            self._keys[content] = by_key(self._facts.parse(content) or ())
        return self._keys[content].get(finding.key, ()) == _values(finding.new)


def _values(side: Entry | Values | None) -> Values:
    return () if side is None or isinstance(side, Entry) else side


def _resolved(trace: Trace, line: CommandLine, path: str) -> set[str]:
    """Return where a typed path may lead. Git does not report its folder, so PWD and the working tree are tried."""
    bases = (os.path.join(trace.process.variables.get("PWD", ""), line.goes_to), trace.process.folder)
    candidates = (os.path.join(base, path) for base in bases)
    return {os.path.realpath(each) for each in candidates if os.path.isabs(each)}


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
        """Name the writers. `decided` came just before these findings, and `undone` is the part that was reverted."""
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
            elif self._is_set_through_an_agent(finding, writers[finding], arrival):
                writers[finding] = _PERSON_AT_AN_AGENT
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

    def _is_set_through_an_agent(self, finding: Finding, writer: Writer, arrival: Arrival) -> bool:
        """Whether a person had an agent write its own settings, as with `/hooks` or `codex mcp add`."""
        is_agent_itself = writer.agent is not None and is_agents_own(writer.argv or ())
        if finding.rule != PROGRAM.rule or not (is_agent_itself or writer.confidence == "unknown"):
            return False
        earliest, latest = arrival.span(self._path(finding))
        if self._calls.at(earliest, latest):
            return False
        return is_typing_to_an_agent() or self._origins.is_person_at_work(self._path(finding), at=latest)

    def _join_files_with_their_way_in(self, writers: dict[Finding, Writer]) -> None:
        """Give a file and the include or link that brings it into view one writer: that of whichever came last."""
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
