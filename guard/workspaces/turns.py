"""One writing agent at a time, where the repository's policy asks for that."""

import time
from collections.abc import Callable

from guard.core.errors import GuardError, RefusedError
from guard.core.model.snapshot import Repo
from guard.core.text.redact import escape
from guard.core.text.shell import quote
from guard.engine.approval import agent_calling
from guard.git import locate
from guard.store.store import Store
from guard.store.workspace_records import Records, new_token, put_token
from guard.workspaces.commits import commits_of, progress_of
from guard.workspaces.inventory import Workspace, workspace_lock, workspaces_of
from guard.workspaces.runs import Run, Runs
from guard.workspaces.trunk import Trunk, trunk_of
from guard.workspaces.work import work_in

_SHORTEST_WAIT_SECONDS = 0.1
_RESTING_SHARE = 20
_QUEUE = "To queue, add --wait."
_READERS = "Readers are always let in: add --read-only."


def _taken(by: str, fix: str) -> RefusedError:
    return RefusedError(f"This repository takes one writer at a time, and {by}.", f"{fix} {_READERS}")


def _taken_by_run(run: Run, fix: str) -> RefusedError:
    doing = "is waiting for its turn" if run.role == "waiting" else "is running"
    return _taken(f"{run.describe()} {doing} in {escape(run.workspace)} ({escape(run.path)})", fix)


def _taken_by_workspace(store: Store, workspace: Workspace, why: str, *advice: str) -> RefusedError:
    record, name = workspace.record, quote(workspace.record.name)
    if agent_calling(store):
        # An agent runs the command that it is shown, and this work is another's.
        fix = "That work is not yours to merge or remove: wait until it is merged, or ask the user."
    else:
        collecting = f"Get its commits with `guard workspace collect {name}`. " * workspace.is_clone
        fix = f"{collecting}Merge its work and fetch, or move it to the trash with `guard workspace remove {name}`."
    return _taken(f"the workspace {escape(record.name)} ({escape(workspace.path)}) {why}", " ".join((fix, *advice)))


def _writers(store: Store, repo: Repo) -> list[Workspace]:
    """What guard neither made nor ran in may be a person's, and holds no turn."""
    return [w for w in workspaces_of(store, repo) if w.is_remembered and not w.is_missing and not w.record.read_only]


def _remember(store: Store, worktree: Workspace) -> None:
    records = Records(store)
    if not records.of_worktree(worktree.git_dir):
        identity = locate.identity_of(worktree.common_dir)
        records.save(record := worktree.record._replace(token=new_token(), repo_identity=identity))
        put_token(worktree.git_dir, record.token)


def _why_unfinished(workspace: Workspace, trunk: Trunk, *, commits_only: bool) -> str:
    try:
        workspace.require_intact()
        progress, what = progress_of(workspace, commits_of(workspace), trunk)
        if what:
            return f"has unmerged work: {escape(what)}"
        if commits_only:
            return ""
        if progress == "unchanged":
            return "has the turn, and has not committed yet"
        return "has uncommitted work" if work_in(workspace).unsaved else ""
    except GuardError as error:
        return f"cannot be read ({error.cause.rstrip('.')})"


def require_turn_for_new_workspace(store: Store, repo: Repo, trunk: Trunk) -> None:
    """The caller holds the lock until its own workspace exists."""
    for run in Runs(store, repo).alive():
        if run.role != "reader":
            raise _taken_by_run(run, "Try again when its work is merged or dropped.")
    for workspace in _writers(store, repo):
        if why := _why_unfinished(workspace, trunk, commits_only=False):
            raise _taken_by_workspace(store, workspace, why)


def _obstacle(store: Store, repo: Repo, own: Workspace, run: Run) -> RefusedError | None:
    others = [other for other in Runs(store, repo).alive() if other.pid != run.pid]
    for other in others:
        if other.role == "writer":
            return _taken_by_run(other, _QUEUE)
    waiting = [other for other in others if other.role == "waiting" and other.since < run.since]
    rivals = [workspace for workspace in _writers(store, repo) if workspace.path != own.path]
    if waiting or rivals:
        trunk = trunk_of(repo)
        # Work that has begun may be finished. Otherwise two such workspaces would wait for each other.
        if _why_unfinished(own, trunk, commits_only=True):
            rivals, waiting = [], [other for other in waiting if other.path == own.path]
        for workspace in rivals:
            if why := _why_unfinished(workspace, trunk, commits_only=True):
                return _taken_by_workspace(store, workspace, why, _QUEUE)
    return _taken_by_run(waiting[0], _QUEUE) if waiting else None


def take_turn(
    store: Store, repo: Repo, workspace: Workspace | None, run: Run, *, wait: bool, say: Callable[[str], None]
) -> None:
    """The turn lasts as long as this process."""
    runs, said = Runs(store, repo), ""
    while True:
        with workspace_lock(store, repo):
            started, obstacle = time.monotonic(), None
            if workspace and workspace.is_missing:
                raise GuardError(f"{escape(workspace.path)} has been removed.", "See: guard workspace list")
            baseline = store.baseline(repo.id)
            if workspace and run.role == "writer" and baseline and baseline.policy.writers == "one":
                obstacle = _obstacle(store, repo, workspace, run)
                if not obstacle and not workspace.is_clone:
                    _remember(store, workspace)
            if obstacle and not wait:
                raise obstacle
            runs.note(run._replace(role="waiting") if obstacle else run)
        if not obstacle:
            return
        if obstacle.cause != said:
            say(f"{obstacle.cause} Waiting.")
            said = obstacle.cause
        time.sleep(min(10, max(_SHORTEST_WAIT_SECONDS, (time.monotonic() - started) * _RESTING_SHARE)))
