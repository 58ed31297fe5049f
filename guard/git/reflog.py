"""What the reflogs say: the latest moves of a HEAD, and the commits and pushes of a stretch of time."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from guard.core.errors import GuardError
from guard.git import locate
from guard.git.probe import Commit, Update, probe_of
from guard.system.files import open_regular

_TAIL_BYTES = 16 << 10
_MOST_OF_A_HEAD = 200
_MOST_UPDATES = 5000
# These only move a ref to a commit that was there already.
_MAKES_NO_COMMIT = r"(?i)(?:checkout|reset|branch|clone|fetch|remote)\b|.*(?:fast-forward|\((?:start|abort)\))|$"


class Line(NamedTuple):
    """One entry of a reflog."""

    offset: int  # tells equal lines apart
    time: int
    reason: str


def reflog_path(git_dir: str) -> str:
    """The file that changes when HEAD's reflog does."""
    return f"{git_dir}/reftable/tables.list" if _has_reftable(git_dir) else f"{git_dir}/logs/HEAD"


def _has_reftable(git_dir: str) -> bool:
    return os.path.isdir(f"{git_dir}/reftable")


def latest_lines(git_dir: str) -> list[Line]:
    """Oldest first. The usual format is read without git, since this is asked often."""
    if _has_reftable(git_dir):
        return [Line(hash(each), each.time, each.reason) for each in reversed(_updates_of_head(git_dir))]
    with suppress(OSError), open_regular(reflog_path(git_dir)) as file:  # a checkout need not have a reflog
        start = file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
        found = re.finditer(rb"> (\d{1,12}) [+-]\d{4}\t(.*)", file.read(_TAIL_BYTES))
        return [Line(start + line.start(), int(line[1]), os.fsdecode(line[2])) for line in found]
    return []


def _updates_of_head(git_dir: str) -> list[Update]:
    try:
        with probe_of(locate.common_dir_of(git_dir), admin_dir=git_dir) as probe:
            return probe.updates("HEAD", most=_MOST_OF_A_HEAD)
    except (GuardError, OSError):  # the worktree has just gone
        return []


class RecentWork(NamedTuple):
    """What was done in a repository in a stretch of time, oldest first."""

    commits: list[Update]
    pushes: list[Update]
    recent: list[Commit]  # every commit since its start that a branch or one of `commits` leads to


def work_between(git_dir: str, start: float, end: float) -> RecentWork:
    """Reflogs count whole seconds, so the first and the last second are taken whole."""
    with probe_of(git_dir) as probe:
        updates = probe.updates("--branches", "--remotes", "HEAD", most=_MOST_UPDATES)
        for admin_dir in locate.linked_worktrees(git_dir):
            if not locate.pointer_text(f"{admin_dir}/HEAD").startswith("ref:") or _has_reftable(admin_dir):
                updates += _updates_of_head(admin_dir)  # a detached HEAD's commits are in no branch's reflog
        then = sorted(
            (each for each in reversed(updates) if int(start) <= each.time <= end), key=lambda each: each.time
        )
        pushes = [each for each in then if each.reason == "update by push"]
        made = (each for each in then if "remotes/" not in each.ref and each not in pushes)
        commits: dict[str, Update] = {}
        for update in (each for each in made if not re.match(_MAKES_NO_COMMIT, each.reason)):
            if update.commit not in commits or commits[update.commit].ref == "HEAD":
                commits[update.commit] = update
        recent = probe.commits_since(start, *list(commits)[:_MOST_OF_A_HEAD], most=_MOST_UPDATES)
    return RecentWork(list(commits.values()), pushes, recent[::-1])
