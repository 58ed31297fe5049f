"""One install is one decision: findings that came in one burst share their writer.

An installer is seen at only some of its writes. husky's `git config` leaves a trace, and its new files leave none.
To keep one half and undo the other would switch the project's checks off.
"""

from collections.abc import Iterable
from typing import NamedTuple

from guard.core.model.finding import Finding
from guard.core.model.snapshot import Entry
from guard.core.model.writer import Writer, agreed
from guard.core.syntax.keys import chooses_hooks

_BURST_SECONDS = 0.15
# Between setting up hooks and writing them, an installer may start another program.
LONGEST_INSTALL_STEP_SECONDS = 1.0


class Written(NamedTuple):
    """A finding, with when it came and who wrote it."""

    finding: Finding
    time: float
    writer: Writer


def writer_of_burst(finding: Finding, time: float, others: Iterable[Written]) -> Writer | None:
    """Return the writer of what came together with this finding, if there is just one."""
    writers = [
        other.writer
        for other in others
        if other.writer.origin != "unknown" and other.finding.severity != "low" and _came_together(finding, time, other)
    ]
    writer = agreed(writers)
    return writer._replace(confidence="possible") if writer else None


def completes_an_undone_install(finding: Finding, time: float, undone: Iterable[Written]) -> bool:
    """Whether this key sends git to hooks that nobody was seen to write, and that have just been undone."""
    if finding.key is None or not chooses_hooks(finding.key):
        return False
    return any(
        other.writer.origin == "unknown" and _is_hook(other.finding) and _came_together(finding, time, other)
        for other in undone
    )


def _came_together(finding: Finding, time: float, other: Written) -> bool:
    gap = abs(time - other.time)
    if _sets_up(finding, other.finding) or _sets_up(other.finding, finding):
        return gap <= LONGEST_INSTALL_STEP_SECONDS
    return gap <= _BURST_SECONDS


def _sets_up(setting: Finding, hook: Finding) -> bool:
    """Whether these are the two halves of an install, such as husky's or git-lfs's."""
    key = setting.key
    return key is not None and (chooses_hooks(key) or key.startswith("filter.")) and _is_hook(hook)


def _is_hook(finding: Finding) -> bool:
    return any(isinstance(side, Entry) and side.role == "hook" for side in (finding.old, finding.new))
