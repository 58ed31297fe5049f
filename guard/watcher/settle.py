"""Decides when findings are ripe, so that work in progress is no alarm and one install is one incident."""

import time
from collections.abc import Callable, Mapping

from guard.core.model.finding import Finding
from guard.core.model.snapshot import Entry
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


class Settling:
    """Remembers since when each finding of one repository has been waiting."""

    def __init__(self) -> None:
        self._since: dict[tuple[str, str | None], float] = {}

    def ripe(
        self, findings: list[Finding], now: float, last_writes: Mapping[str, float], is_busy: Callable[[Finding], bool]
    ) -> tuple[list[Finding], float | None]:
        """The findings to act on now, and the seconds until the others may be ripe.

        `last_writes` has the files that are still open for writing. `is_busy` tells of other signs
        that the command behind an unsettled finding is still running.
        """
        self._since = {(f.path, f.key): self._since.get((f.path, f.key), now) for f in findings}
        if not findings:
            return [], None
        waits = [self._wait_for(finding, now, last_writes, is_busy) for finding in findings]
        settled = [finding for finding, wait in zip(findings, waits, strict=True) if wait <= 0]
        # A key cannot be disarmed, so one that others' commits or pushes could meet does not wait for its burst.
        if not any(map(_is_urgent, settled)):
            # Where agents add and remove worktrees all the time, some pointer is always in progress.
            timed = [(f, self._since[f.path, f.key], wait) for f, wait in zip(findings, waits, strict=True)]
            burst = [item for item in timed if not _is_pointer(item[0])] or timed
            burst_ends = max(max(since + _QUIET_SECONDS - now, wait) for _, since, wait in burst)
            wait = min(burst_ends, min(since for _, since, _ in burst) + _LONGEST_BURST_SECONDS - now)
            if wait > 0:
                return [], wait
        return settled, min((wait for wait in waits if wait > 0), default=None)

    def forget(self, findings: list[Finding]) -> None:
        for finding in findings:
            self._since.pop((finding.path, finding.key), None)

    def _wait_for(
        self, finding: Finding, now: float, last_writes: Mapping[str, float], is_busy: Callable[[Finding], bool]
    ) -> float:
        age = now - self._since[finding.path, finding.key]
        if age > _LONGEST_WAIT_SECONDS:
            return 0
        if finding.path in last_writes and _is_new_and_cannot_run(finding):
            return UNDER_WAY_SECONDS  # there is no hurry, so it is kept whole
        writing = last_writes[finding.path] + UNDER_WAY_SECONDS - now if finding.path in last_writes else 0
        wait = max(_grace(finding) - age, min(writing, _LONGEST_WRITING_SECONDS - age))
        return _BUSY_RECHECK_SECONDS if wait <= 0 and finding.unsettled and is_busy(finding) else wait


# `truncate` and `utime` are writes that no close follows, and the queue can drop a close.
UNDER_WAY_SECONDS = 1.0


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
        return time.monotonic() - self._last.get(path, float("-inf")) < UNDER_WAY_SECONDS

    def times(self) -> dict[str, float]:
        """Of each one's last write."""
        return dict(self._last)
