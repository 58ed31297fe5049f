"""Tells how far a workspace's commits have come towards the default branch: unpushed, pushed or merged."""

import re
from collections.abc import Collection
from contextlib import nullcontext
from itertools import pairwise
from typing import Literal, NamedTuple

from guard.core.model.snapshot import Repo
from guard.core.syntax.keys import key_shape, split_key
from guard.git.history import History, history_of
from guard.git.probe import Move, Probe, Refs, probe_of
from guard.git.view import read_config_with_includes
from guard.workspaces.inventory import Workspace

_USUAL_NAMES = ("main", "master", "trunk", "develop")

Stage = Literal["unpushed", "pushed", "merged", "unchanged"]

# Copies of what a remote has.
FETCHED = ("refs/remotes/", "refs/prefetch/")
_WORKTREES_OWN = ("refs/worktree", "refs/bisect", "refs/rewritten")
_AUTHORING = ("commit", "cherry-pick", "revert", "am:")
_MERE_MOVES = ("checkout:", "reset:", "clone:", "rebase (start)", "rebase (abort)")


class Trunk(NamedTuple):
    """The default branch, under each name that it has."""

    refs: Refs  # all of the repository's
    remote: str  # empty if it has none
    branch: str

    @property
    def names(self) -> list[str]:
        """Its refs that exist, the remote's first."""
        names = (f"refs/remotes/{self.remote}/{self.branch}", f"refs/heads/{self.branch}")
        return [name for name in names if name in self.refs.ids]

    @property
    def tip(self) -> str:
        """Its commit, the remote's if there is one. Empty if there is no default branch."""
        return self.refs.ids[self.names[0]] if self.names else ""


def trunk_of(repo: Repo) -> Trunk:
    config = read_config_with_includes(f"{repo.git_dir}/config")
    remotes = [split_key(key)[1] for key, _ in config if key_shape(key) == "remote.*.url"]
    remote = "origin" if "origin" in remotes else next(iter(remotes), "")
    with probe_of(repo.git_dir) as probe:
        refs, tracking = probe.refs(), f"refs/remotes/{remote}/"
        # Only `git clone` and newer gits record the remote's HEAD.
        announced = refs.symbolic.get(tracking + "HEAD", "").removeprefix(tracking)
        names = (announced, *_USUAL_NAMES, "" if announced else probe.branch())
    found = (name for prefix in (tracking, "refs/heads/") for name in names if prefix + name in refs.ids)
    return Trunk(refs, remote, next(found, ""))


class Progress(NamedTuple):
    """How far a workspace's commits have come."""

    stage: Stage
    unmerged: str = ""  # the branch or commit that is furthest behind, in words


class Commits(NamedTuple):
    """Everything by which a git directory holds on to commits."""

    head: str
    branch: str
    refs: Refs  # those that go when the workspace goes
    moves: list[Move]

    def tips(self) -> dict[str, str]:
        """Return the commits that would have to be merged or pushed, by a description of each."""
        tips = {}
        if self.head:
            tips[f"branch {self.branch}" if self.branch else "the detached HEAD"] = self.head
        for name, target in self.refs.under("refs/heads/", *_WORKTREES_OWN).items():
            tips[re.sub("^refs/heads/", "branch ", name)] = target
        made_here = {move.commit for move in self.moves if move.reason and not move.reason.startswith(_MERE_MOVES)}
        for later, move in pairwise(self.moves):
            if move.commit in made_here and later.reason.startswith(f"checkout: moving from {move.commit} "):
                tips[f"commit {move.commit[:10]}, left behind on a detached HEAD"] = move.commit
        return tips

    def worktrees_own(self) -> dict[str, str]:
        """The refs that one checkout has to itself, by name. Unlike its branch, they go with it."""
        return self.refs.under(*_WORKTREES_OWN)

    def labels_not_in(self, other: Refs) -> list[str]:
        """Tags, notes, the stash and the like, which are work even on a merged commit."""
        labels = (name for name in self.refs.ids if not name.startswith(("refs/heads/", *_WORKTREES_OWN, *FETCHED)))
        return [name for name in labels if other.ids.get(name) != self.refs.ids[name]]


def read_commits(probe: Probe, *, is_linked: bool) -> Commits:
    head = probe.head()
    patterns = _WORKTREES_OWN if is_linked else ()
    refs = probe.refs(*patterns) if not is_linked or probe.may_have_own_refs() else Refs({}, {})
    return Commits(head, probe.branch(), refs, probe.moves() if head else [])


def commits_of(workspace: Workspace) -> Commits:
    with probe_of(workspace.common_dir, admin_dir=workspace.git_dir) as probe:
        return read_commits(probe, is_linked=not workspace.is_clone)


def progress_of(workspace: Workspace, commits: Commits, trunk: Trunk, shared: History | None = None) -> Progress:
    """Return how far the commits have come. Only the primary's refs can say "merged".

    `shared` is the primary's history, where many workspaces are asked about.
    """
    record = workspace.record
    targets = {
        trunk.refs.ids[name]
        for name in (*trunk.names, record.base_ref)
        if name in trunk.refs.ids and not (record.branch and name.endswith(f"/{record.branch}"))
    }
    # A clone's other remotes may be folders that went with its /tmp.
    pushed = {*trunk.refs.under(*FETCHED).values(), *commits.refs.under(f"refs/remotes/{trunk.remote}/").values()}
    git_dirs = record.repo.git_dir, workspace.common_dir
    with nullcontext(shared) if shared and not workspace.is_clone else history_of(*git_dirs) as history:
        unmerged = _unmerged(history, commits.tips(), targets)
        others = (target for name, target in trunk.refs.ids.items() if name != f"refs/heads/{record.branch}")
        if record.base in unmerged.values() and not history.beyond([record.base], others):
            unmerged = {what: tip for what, tip in unmerged.items() if tip != record.base}
        unpushed = history.tips_beyond(unmerged.values(), pushed)
    behind = [what for what, tip in unmerged.items() if tip in unpushed] + commits.labels_not_in(trunk.refs)
    if behind:
        return Progress("unpushed", behind[0])
    if unmerged:
        return Progress("pushed", next(iter(unmerged)))
    has_written = any(move.reason.startswith(_AUTHORING) for move in commits.moves)
    is_unused = record.base and not has_written and (commits.moves or commits.head == record.base)
    return Progress("unchanged" if is_unused else "merged")


def _unmerged(history: History, tips: dict[str, str], targets: Collection[str]) -> dict[str, str]:
    ahead = history.tips_beyond(tips.values(), targets)
    return {
        what: tip
        for what, tip in tips.items()
        if tip in ahead and not any(history.was_squashed_into(tip, target) for target in targets)
    }
