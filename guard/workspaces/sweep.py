"""`guard workspace sweep` and `remove`: decides which workspaces may go, and has them taken away."""

import os
from collections.abc import Callable, Collection
from contextlib import nullcontext
from itertools import chain
from typing import Any, NamedTuple

import psutil

from guard.core.errors import GuardError
from guard.core.model.snapshot import MAX_TEXT_BYTES, Repo, is_within
from guard.core.rules.patterns import exclude_patterns
from guard.core.syntax.keys import by_key
from guard.core.text.redact import escape
from guard.engine.inspection import inspect
from guard.git import locate
from guard.git.history import history_of
from guard.git.view import read_config
from guard.store.store import Store
from guard.system.files import names_in, read_or_empty
from guard.workspaces.commits import Trunk, trunk_of
from guard.workspaces.inventory import Workspace, workspace_lock, workspaces_of
from guard.workspaces.removal import Removal, UnfinishedRemovalError, WorkspaceChangedError, recover
from guard.workspaces.survey import Dependents, State, Survey, describe_error, occupants_of, survey
from guard.workspaces.trash import path_while_checked, rebuilt_folders
from guard.workspaces.work import work_left_in

# By state: why a workspace stays, given the state's detail.
_WHY_UNFINISHED: dict[State, str] = {
    "unknown": "it cannot be checked: {}",
    "dirty": "it has {}",
    "unpushed": "{} is neither merged nor pushed",
    "pushed": "{} is pushed but not merged; --pushed removes it",
}


class Disposal(NamedTuple):
    """Whether one workspace goes, and what became of it."""

    survey: Survey
    kept_because: str = ""
    removed: bool = False
    trash: str = ""  # where something of it was put
    failed: bool = False
    deleted: tuple[str, ...] = ()  # ignored folders that do not go to the trash
    unfinished: str = ""  # what failed after it had left its place

    @property
    def action(self) -> str:
        if self.kept_because:
            return "kept"
        return "removed" if self.removed else "would-remove"

    def to_json(self) -> dict[str, Any]:
        outcome = {"action": self.action, "reason": self.kept_because or None, "trash": self.trash or None}
        return self.survey.to_json() | outcome | {"deleted": self.deleted, "unfinished": self.unfinished or None}


class _Judge:
    """Looks for a reason to keep each workspace of one repository."""

    def __init__(self, store: Store, repo: Repo, *, min_age: float, despite: Collection[State]) -> None:
        """`despite` are the states of unfinished work that are no reason."""
        self._repo, self._min_age, self._despite = repo, min_age, despite
        self._dependents = Dependents(store, repo)
        baseline = store.baseline(repo.id)
        self._owners = baseline.policy.owner_worktrees if baseline else ()
        findings = inspect(store, baseline).findings if baseline else []
        self._doubts_ignores = any(f.path == "info/exclude" or f.key == "core.excludesfile" for f in findings)

    def judge(self, workspace: Workspace, trunk: Trunk, occupants: list[str]) -> Disposal:
        found = survey(workspace, trunk, occupants)
        try:
            if reason := self._reason_to_keep(found, trunk):
                return Disposal(found, reason)
            if not (found.work and found.tree):
                return Disposal(found)
            rebuilt = rebuilt_folders(found.workspace.path, found.work.ignored, found.tree.repositories)
            return Disposal(found, deleted=tuple(rebuilt))
        except (GuardError, OSError) as error:
            return Disposal(found, f"it cannot be checked: {describe_error(error)}")

    def _reason_to_keep(self, found: Survey, trunk: Trunk) -> str:
        workspace = found.workspace
        if found.state in _WHY_UNFINISHED and found.state not in self._despite:
            return _WHY_UNFINISHED[found.state].format(found.detail)
        if found.is_locked:
            return "it is locked"
        if found.occupants:
            return f"it is in use by {found.occupants[0]}"
        reason = self._why_not_prunable(found, trunk) if found.state == "missing" else self._why_needed(found, trunk)
        if reason:
            return reason
        has_age = not (workspace.is_clone and found.state == "missing")
        return "it is younger than --min-age" if has_age and found.age < self._min_age else ""

    def _why_needed(self, found: Survey, trunk: Trunk) -> str:
        workspace = found.workspace
        if workspace.path in self._owners:
            return "it is the owner's own worktree"
        if not workspace.is_clone and found.branch and found.branch == trunk.branch:
            return "it holds the default branch"
        if is_within(self._repo.git_dir, workspace.path):
            return "it holds the repository itself"
        if dependents := self._dependents.on(workspace):
            return f"{escape(dependents[0])} points into it"
        for mount in psutil.disk_partitions(all=True):
            if is_within(mount.mountpoint, workspace.path):
                return f"a volume is mounted at {escape(mount.mountpoint)}"
        if found.work and found.work.ignored:
            if self._doubts_ignores:
                return "a change that nobody approved may be hiding untracked files; see `guard diff`"
            if _private_ignores(workspace.common_dir) - _private_ignores(self._repo.git_dir):
                return "exclude rules that the primary lacks may be hiding untracked files"
        return ""

    def _why_not_prunable(self, found: Survey, trunk: Trunk) -> str:
        workspace, above = found.workspace, os.path.dirname(found.workspace.path)
        if os.path.lexists(aside := path_while_checked(workspace.path)):
            return f"an interrupted sweep left it at {escape(aside)}; --yes puts it back"
        # An unmounted volume leaves an empty folder, or none.
        if not names_in(above) and not is_within(above, self._repo.primary):
            return "the folder above it is gone or empty, so its volume may not be mounted"
        if os.path.basename(workspace.path) in names_in(above):
            return "its folder is there, but may not be entered"
        if found.commits is None:
            return ""
        for sibling in (f"{above}/{name}" for name in names_in(above)):
            if locate.git_dir_named_by(sibling) == workspace.git_dir:
                return f"it was moved to {escape(sibling)}; run `git worktree repair` there"
        with history_of(self._repo.git_dir) as history:
            tips = found.commits.tips()
            orphans = history.beyond(tips.values(), trunk.refs.ids.values())
        left = [what for what, tip in tips.items() if tip in orphans] + work_left_in(workspace)
        return f"its folder has gone, but git still holds {escape(left[0])}" if left else ""


def _private_ignores(git_dir: str) -> set[object]:
    patterns = exclude_patterns(read_or_empty(f"{git_dir}/info/exclude", MAX_TEXT_BYTES, follow=True))
    return {*chain(*patterns), *by_key(read_config(f"{git_dir}/config")).get("core.excludesfile", ())}


def _carry_out(store: Store, repo: Repo, disposal: Disposal, trunk: Trunk) -> Disposal:
    found = disposal.survey
    removal = Removal(store, repo, found, trunk)
    try:
        removal.run(disposal.deleted)
    except WorkspaceChangedError:
        return Disposal(found, "it changed while it was being swept")
    except (GuardError, OSError) as error:
        return Disposal(found, f"it could not be removed: {describe_error(error)}", failed=True)
    except UnfinishedRemovalError as late:
        unfinished = str(late)
        if os.path.lexists(aside := path_while_checked(found.workspace.path)):
            unfinished += f"; its folder is at {escape(aside)}"
        disposal = disposal._replace(failed=True, unfinished=unfinished)
    disposal = disposal._replace(removed=True, trash=removal.in_trash)
    try:
        _journal(store, repo, disposal)
    except (GuardError, OSError) as error:
        return disposal._replace(failed=True, unfinished=disposal.unfinished or describe_error(error))
    return disposal


def _journal(store: Store, repo: Repo, disposal: Disposal) -> None:
    if not store.keys.exist():
        return
    detail = f"swept the workspace {disposal.survey.workspace.path} ({disposal.survey.state})"
    if disposal.trash:
        detail += f"; it is in {disposal.trash}"
    store.journal.append("sweep", repo=repo, detail=escape(detail))


def sweep(store: Store, repo: Repo, *, min_age: float, pushed: bool, remove: bool) -> list[Disposal]:
    disposals = []
    with workspace_lock(store, repo, "sweep") if remove else nullcontext():
        if remove:
            recover(store, repo)
        # Inner ones first, since a workspace stays while another lies in it.
        workspaces = workspaces_of(store, repo)[::-1]
        if not workspaces:
            return []
        judge = _Judge(store, repo, min_age=min_age, despite=["pushed"] if pushed else [])
        trunk = trunk_of(repo)
        occupants = occupants_of(store, repo, [workspace.path for workspace in workspaces])
        for workspace in workspaces:
            disposal = judge.judge(workspace, trunk, occupants[workspace.path])
            goes = remove and not disposal.kept_because
            disposals.append(_carry_out(store, repo, disposal, trunk) if goes else disposal)
    return disposals[::-1]


def remove_one(store: Store, workspace: Workspace, confirm: Callable[[Disposal], None]) -> Disposal:
    """Remove one workspace, whatever its age and its work, which the trash takes too. `confirm` raises to keep it."""
    repo = workspace.record.repo
    with workspace_lock(store, repo, "sweep"):
        trunk, occupants = trunk_of(repo), occupants_of(store, repo, [workspace.path])[workspace.path]
        judge = _Judge(store, repo, min_age=0, despite=["dirty", "unpushed", "pushed"])
        disposal = judge.judge(workspace, trunk, occupants)
        if disposal.kept_because:
            return disposal
        confirm(disposal)
        return _carry_out(store, repo, disposal, trunk)
