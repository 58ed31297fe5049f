"""Alerts on who works where: the primary's HEAD moved from elsewhere, or two writers where one is allowed.

Neither is part of the surface, so nothing here is ever a finding or is undone.
"""

import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress

from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.core.model.writer import Writer
from guard.core.records.settings import Settings
from guard.core.text.redact import escape, safe_text
from guard.engine.writers.git_commands import CommandLine
from guard.engine.writers.origin import Origins
from guard.engine.writers.traces import Trace
from guard.git import locate
from guard.git.reflog import latest_lines, reflog_path
from guard.store.store import Store
from guard.system.files import Stamp, stamp_of
from guard.watcher.recorder import Recorder

_AGENT_MOVES, _AGENT_MOVES_SECONDS = 3, 300
_SAME_TIME_SECONDS = 600
_QUIET_AFTER_ALERT_SECONDS = 300
_STEP_SECONDS = 1.0
_SHARE = 0.002


class Activity:
    """A job for the watcher's schedule."""

    def __init__(
        self,
        store: Store,
        recorder: Recorder,
        baselines: Callable[[], Iterable[Baseline]],
        settings: Callable[[], Settings],
    ) -> None:
        self._store, self._recorder, self._baselines, self._settings = store, recorder, baselines, settings
        self._traces: deque[Trace] = deque(maxlen=1000)
        self._explained: deque[tuple[str, int]] = deque(maxlen=1000)
        self._agent_moves: dict[str, list[float]] = {}
        self._reflogs: dict[str, Stamp | None] = {}
        self._commits: dict[str, float] = {}  # by a worktree's git directory
        self._alerted: dict[tuple[str, ...], float] = {}
        self._last_step = time.time()
        self._listed: Iterable[Baseline] = ()
        self._with_one_writer: list[Baseline] = []

    def on_trace(self, trace: Trace) -> None:
        if trace.command in ("checkout", "switch", "symbolic-ref"):
            self._traces.append(trace)

    def step(self) -> float:
        started = time.thread_time()
        if (baselines := self._baselines()) is not self._listed:  # going through a thousand each second would be felt
            self._listed = baselines
            self._with_one_writer = [b for b in baselines if b.policy.writers == "one" and not b.repo.is_user]
        while self._traces:
            trace = self._traces.popleft()
            for baseline in baselines:
                if trace.process.folder and trace.process.folder == baseline.repo.primary and not baseline.repo.is_user:
                    self._check_head(baseline, trace)
        self._check_commits(self._with_one_writer)
        self._alerted = {k: at for k, at in self._alerted.items() if time.monotonic() - at < _QUIET_AFTER_ALERT_SECONDS}
        return min(max(_STEP_SECONDS, (time.thread_time() - started) / _SHARE), 10 * _STEP_SECONDS)

    def _alert(self, baseline: Baseline, subject: tuple[str, ...], detail: str, fix: str, **fields: object) -> None:
        if (key := (baseline.repo.id, *subject)) not in self._alerted:
            self._alerted[key] = time.monotonic()
            repo = baseline.repo
            self._recorder.note("activity", detail, repo=repo, fix=fix, severity="high", alert=True, **fields)

    def _check_head(self, baseline: Baseline, trace: Trace) -> None:
        line = CommandLine.parse(trace.command, trace.process.argv)
        if not (target := self._new_head(baseline, trace, line)):
            return
        origins = Origins(baseline, baseline.snapshot, self._settings().agent_processes)
        writer = origins.writer_of_trace(trace, line)
        if writer.origin == "worktree":
            self._alert_on_head(baseline, writer, f"was moved to {target} from a linked worktree")
        elif writer.origin == "agent":
            earlier = self._agent_moves.get(baseline.repo.id, [])
            moves = [at for at in (*earlier, trace.started) if abs(trace.started - at) < _AGENT_MOVES_SECONDS]
            self._agent_moves[baseline.repo.id] = moves[-_AGENT_MOVES:]
            if len(moves) >= _AGENT_MOVES:
                self._alert_on_head(
                    baseline, writer, f"was moved by agents three times in five minutes, last to {target}"
                )

    def _alert_on_head(self, baseline: Baseline, writer: Writer, what: str) -> None:
        fix = "Give each agent a place of its own, and start it there: guard workspace new NAME --prompt"
        detail = f"the primary's HEAD {what}"
        self._alert(baseline, ("head", writer.worktree or ""), detail, fix, event="head", writer=writer._asdict())

    def _new_head(self, baseline: Baseline, trace: Trace, line: CommandLine) -> str:
        """Empty if the command only restored files, or named the branch that was checked out already."""
        words = [word for word in line.arguments if word == "-" or not word.startswith("-")]
        if line.command == "symbolic-ref":
            is_own_head = "/worktrees/" not in (line.git_dir or trace.process.variables.get("GIT_DIR", ""))
            return safe_text(words[-1]) if is_own_head and words[-2:-1] == ["HEAD"] else ""
        for logged in latest_lines(baseline.repo.git_dir):
            move = re.fullmatch(r"checkout: moving from (\S+) to (.+)", logged.reason)
            is_then = int(trace.started) - 1 <= logged.time <= (trace.ended or trace.started) + 1
            if not move or move[1] == move[2] or not is_then or (baseline.repo.id, logged.offset) in self._explained:
                continue
            if any(word == "-" or f"/{word}".endswith(f"/{move[2]}") for word in words or ["HEAD"]):
                self._explained.append((baseline.repo.id, logged.offset))
                return safe_text(move[2])
        return ""

    def _check_commits(self, baselines: list[Baseline]) -> None:
        since, self._last_step = self._last_step, time.time()
        reflogs, commits = {}, {}
        for baseline in baselines:
            worktrees, has_new_commit = {}, False
            with suppress(OSError):  # a repository that has gone is reported by its own watch
                worktrees = locate.linked_worktrees(baseline.repo.git_dir)
            for git_dir, path in worktrees.items():
                stamp = reflogs[git_dir] = stamp_of(reflog_path(git_dir))
                is_new = stamp and stamp != self._reflogs.get(git_dir) and stamp.written_at >= since - _STEP_SECONDS
                if is_new and path not in baseline.policy.owner_worktrees and _has_just_committed(git_dir, since):
                    commits[git_dir], has_new_commit = time.monotonic(), True
                elif time.monotonic() - self._commits.get(git_dir, float("-inf")) < _SAME_TIME_SECONDS:
                    commits[git_dir] = self._commits[git_dir]
            active = {worktrees[git_dir] for git_dir in worktrees.keys() & commits.keys()}
            if has_new_commit and len(active) > 1 and len(unmerged := self._with_unmerged_work(baseline, active)) > 1:
                detail = f"one writer is allowed, but {' and '.join(map(escape, unmerged))} commit at the same time"
                fix = "Have agents take turns with `guard run --wait`, or allow it: guard protect --writers many"
                self._alert(baseline, ("writers", *unmerged), detail, fix, event="writers")
        self._reflogs, self._commits = reflogs, commits

    def _with_unmerged_work(self, baseline: Baseline, paths: set[str]) -> list[str]:
        """A writer whose work is merged has had its turn."""
        from guard.workspaces.commits import commits_of, progress_of  # most watchers never need these
        from guard.workspaces.inventory import workspaces_of
        from guard.workspaces.trunk import trunk_of

        unmerged = []
        with suppress(GuardError, OSError):  # in doubt, nobody is accused of working at the same time
            trunk = trunk_of(baseline.repo)
            for workspace in workspaces_of(self._store, baseline.repo):
                if workspace.path in paths and os.path.isdir(workspace.path):
                    unmerged += [workspace.path] * bool(progress_of(workspace, commits_of(workspace), trunk)[1])
        return unmerged


def _has_just_committed(git_dir: str, since: float) -> bool:
    lines = latest_lines(git_dir)
    recent = [line for line in lines if line.time >= since - 2] or lines[-1:]
    return any(line.reason.startswith(("commit", "cherry-pick", "revert", "am:")) for line in recent)
