"""Fetches a clone's branch into the primary."""

from typing import NamedTuple

from guard.core.errors import GuardError, RefusedError, UsageError
from guard.core.records.journal_text import count
from guard.core.text.redact import escape
from guard.core.text.shell import quote
from guard.git.history import history_of
from guard.git.objects import take_large_files
from guard.git.probe import probe_of
from guard.git.run import GitError
from guard.git.trusted import git_in
from guard.store.store import Store
from guard.workspaces.commits import Commits, Trunk, commits_of, read_commits, trunk_of
from guard.workspaces.inventory import Workspace, require_clean
from guard.workspaces.work import work_in

_FETCH_CONFIG = {"protocol.file.allow": "always", "fetch.fsckObjects": "true", "core.logAllRefUpdates": "true"}
_ONLY_THAT_BRANCH = (
    "--no-tags", "--no-prune", "--no-recurse-submodules", "--no-write-fetch-head", "--no-auto-maintenance",
)  # fmt: skip


class Collected(NamedTuple):
    """What `collect` brought into the primary, and what it left in the clone."""

    branch: str
    commit: str
    new_commits: int
    large_files: int
    left: list[str]  # what is still only in the clone, in words
    behind: int = 0  # commits that the primary's branch has on top of the clone's


def collect(store: Store, workspace: Workspace, branch: str, *, force: bool) -> Collected:
    record, repo = workspace.record, workspace.record.repo
    branch = branch or record.branch
    ref = f"refs/heads/{branch}"
    workspace.require_intact()
    if not workspace.is_clone:
        commits = commits_of(workspace)
        return Collected(commits.branch, commits.head, 0, 0, [])
    require_clean(store, repo, "a fetch runs its hooks")
    trunk = trunk_of(repo)
    known = trunk.refs.under("refs/heads/", "refs/remotes/").values()
    with probe_of(workspace.git_dir) as probe, history_of(repo.git_dir, workspace.git_dir) as history:
        commits = read_commits(probe, is_linked=False)
        tip, old = commits.refs.ids.get(ref), trunk.refs.ids.get(ref)
        if tip is None:
            raise _no_such_branch(workspace, branch, commits)
        behind = len(history.beyond([old], [tip])) if old and not force else 0
        if old and behind and history.beyond([tip], [old]):
            raise _diverged(workspace, branch, old, behind)
        if old and behind:
            tip = old
        new_commits = len(history.beyond([tip], known))
        unfetched = history.beyond(
            commits.tips().values(), [tip, *known, *commits.refs.under("refs/remotes/").values()]
        )
        large_files = take_large_files(workspace.git_dir, repo.git_dir)
        # The other end of the fetch runs in the stand-in, and so never reads the clone's config.
        if tip != old:
            _fetch(workspace, probe.stand_in, f"+{tip}:{ref}" if force else f"{tip}:{ref}")
    if git_in(repo, "rev-parse", "--quiet", "--verify", ref, accept=(0, 1)) != tip:
        raise GuardError(
            "The clone's history is cut short, and git will not cut the primary's.",
            "In the clone, run: guard run -- git fetch --unshallow",
        )
    return Collected(branch, tip, new_commits, large_files, _left_in(workspace, commits, unfetched, trunk), behind)


def _no_such_branch(workspace: Workspace, branch: str, commits: Commits) -> UsageError:
    has = ", ".join(name.removeprefix("refs/heads/") for name in commits.refs.under("refs/heads/"))
    return UsageError(
        f"The clone has no branch {escape(branch)}; it has: {escape(has[:200])}.",
        f"Run: guard workspace collect {quote(workspace.record.name)} --branch NAME",
    )


def _diverged(workspace: Workspace, branch: str, primarys_tip: str, behind: int) -> RefusedError:
    record = workspace.record
    rename = f"git -C {quote(record.repo.path)} branch -m {quote(branch)} {quote(f'{branch}-{primarys_tip[:7]}')}"
    replace = f"guard workspace collect {quote(record.name)} --branch {quote(branch)} --force"
    return RefusedError(
        f"The primary's {escape(branch)} has {count(behind, 'commit')} that the clone's lacks: "
        "the clone was rebased, or both have gone on.",
        f"To keep both, run `{rename}` and collect again. "
        f"To replace it, leaving those only in its reflog, run: {replace}",
    )


def _fetch(workspace: Workspace, source: str, refspec: str) -> None:
    try:
        git_in(workspace.record.repo, "fetch", "--quiet", *_ONLY_THAT_BRANCH, source, refspec, config=_FETCH_CONFIG)
    except GitError as error:
        if "checked out" in error.cause:
            fix = "Switch that checkout to another branch, then collect again."
        elif workspace.record.kind == "blobless":
            fix = "The clone may be ahead of the primary's last fetch. Run `git fetch` here, then collect again."
        else:
            fix = "No branch has changed. In the clone, check with: guard run -- git fsck"
        raise GitError(error.cause, fix) from None


def _left_in(workspace: Workspace, commits: Commits, unfetched: set[str], trunk: Trunk) -> list[str]:
    left = [what for what, tip in commits.tips().items() if tip in unfetched] + commits.labels_not_in(trunk.refs)
    try:
        return left + work_in(workspace).unsaved
    except GitError:
        return [*left, "files that git cannot read"]
