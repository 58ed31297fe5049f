"""Decides which workspaces may go, and removes them without losing anything."""

import os
from contextlib import ExitStack
from typing import Any, NamedTuple

from guard.core.errors import GuardError
from guard.core.redact import escape, safe_text
from guard.core.snapshot import Repo, is_within
from guard.git import locate
from guard.git.history import history_of
from guard.git.objects import take_large_files
from guard.protection.inspection import inspect
from guard.store.store import Store
from guard.system.files import make_private_folder, names_in
from guard.workspaces import tree
from guard.workspaces.clone import release_borrowed
from guard.workspaces.commits import FETCHED, Commits, commits_of
from guard.workspaces.dependents import Dependents
from guard.workspaces.inventory import Workspace, workspaces_of
from guard.workspaces.records import Records
from guard.workspaces.survey import Survey, mounts_in, occupants_of, survey
from guard.workspaces.trash import Trash, is_rebuilt, keep_copies
from guard.workspaces.trunk import Trunk, trunk_of
from guard.workspaces.turns import workspace_lock
from guard.workspaces.work import work_in, work_left_in

_CHECKING = "sweeping"


class Verdict(NamedTuple):
    survey: Survey
    kept_because: str = ""
    removed: bool = False
    trash: str = ""  # where something of it was put
    failed: bool = False

    @property
    def action(self) -> str:
        return "kept" if self.kept_because else "removed" if self.removed else "would-remove"

    def to_json(self) -> dict[str, Any]:
        outcome = {"action": self.action, "reason": self.kept_because or None, "trash": self.trash or None}
        return self.survey.to_json() | outcome


class _ChangedError(Exception):
    pass


class Sweep:
    def __init__(self, store: Store, repo: Repo, *, min_age: float, pushed: bool) -> None:
        self._store, self._repo, self._min_age, self._pushed = store, repo, min_age, pushed
        self._dependents = Dependents(store, repo)
        baseline = store.baseline(repo.id)
        self._owners = baseline.policy.owner_worktrees if baseline else ()
        findings = inspect(store, baseline).findings if baseline else []
        self._doubts_ignores = any(f.path == "info/exclude" or f.key == "core.excludesfile" for f in findings)

    def judge(self, workspace: Workspace, trunk: Trunk, occupants: list[str]) -> Verdict:
        found = survey(workspace, trunk, occupants)
        try:
            return Verdict(found, self._reason_to_keep(found, trunk))
        except (GuardError, OSError) as error:
            return Verdict(found, f"it cannot be checked: {_describe(error)}")

    def _reason_to_keep(self, found: Survey, trunk: Trunk) -> str:
        workspace = found.workspace
        if found.state == "unknown":
            return f"it cannot be checked: {found.detail}"
        if found.state == "dirty":
            return f"it has {found.detail}"
        if found.state == "unpushed":
            return f"{found.detail} is neither merged nor pushed"
        if found.state == "pushed" and not self._pushed:
            return f"{found.detail} is pushed but not merged; --pushed removes it"
        if found.is_locked:
            return "it is locked"
        if found.occupants:
            return f"it is in use by {found.occupants[0]}"
        if reason := self._why_not_dead(found, trunk) if found.state == "missing" else self._why_needed(found, trunk):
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
        if mounts := mounts_in(workspace.path):
            return f"a volume is mounted at {escape(mounts[0])}"
        if self._doubts_ignores and found.work and found.work.ignored:
            return "a change that nobody approved may be hiding untracked files; see `guard diff`"
        return ""

    def _why_not_dead(self, found: Survey, trunk: Trunk) -> str:
        workspace, above = found.workspace, os.path.dirname(found.workspace.path)
        if os.path.lexists(aside := tree.aside(workspace.path, _CHECKING)):
            return f"an interrupted sweep left it at {escape(aside)}; --yes puts it back"
        # An unmounted volume leaves an empty folder, or none.
        if not names_in(above) and not is_within(above, self._repo.primary):
            return "the folder above it is gone or empty, so its volume may not be mounted"
        if found.commits is None:
            return ""
        for sibling in (f"{above}/{name}" for name in names_in(above)):
            if locate.dot_git_target(sibling, locate.pointer_text(f"{sibling}/.git")) == workspace.git_dir:
                return f"it was moved to {escape(sibling)}; run `git worktree repair` there"
        with history_of(self._repo.git_dir) as history:
            tips = found.commits.tips()
            orphans = history.beyond(tips.values(), trunk.refs.ids.values())
        left = [what for what, tip in tips.items() if tip in orphans] + work_left_in(workspace)
        return f"its folder has gone, but git still holds {escape(left[0])}" if left else ""

    def recover(self) -> None:
        """Puts back what an interrupted sweep had set aside, and forgets worktrees that git has removed."""
        records = Records(self._store)
        with workspace_lock(self._store, self._repo):
            workspaces = workspaces_of(self._store, self._repo)
            for workspace in workspaces:
                if workspace.is_missing and os.path.lexists(aside := tree.aside(workspace.path, _CHECKING)):
                    os.rename(aside, workspace.path)
            for record in records.of(self._repo):
                if not os.path.lexists(record.path) and all(record.path != each.path for each in workspaces):
                    records.forget(record.path)

    def remove(self, verdict: Verdict, trunk: Trunk) -> Verdict:
        found, workspace = verdict.survey, verdict.survey.workspace
        entry = Trash(self._store).new_entry(workspace.record.name)
        try:
            with workspace_lock(self._store, self._repo):
                if found.state == "missing":
                    self._prune(found, trunk, entry)
                else:
                    self._take_away(found, trunk, entry)
            tree.delete(tree.aside(workspace.path, "deleting"))
            with workspace_lock(self._store, self._repo):
                self._forget(found)
        except _ChangedError:
            return Verdict(found, "it changed while it was being swept")
        except (GuardError, OSError) as error:
            return Verdict(found, f"it could not be removed: {_describe(error)}", failed=True)
        return Verdict(found, removed=True, trash=entry if os.path.exists(entry) else "")

    def _prune(self, found: Survey, trunk: Trunk, entry: str) -> None:
        workspace = found.workspace
        if not workspace.is_missing or found.is_locked:
            raise _ChangedError
        if found.commits:
            # If the folder was only moved, this is all that it needs to work again.
            keep_copies(workspace.git_dir, os.listdir(workspace.git_dir), f"{entry}/git-dir")
            self._keep_stray_commits(workspace, found.commits, trunk, entry)

    def _take_away(self, found: Survey, trunk: Trunk, entry: str) -> None:
        workspace, path = found.workspace, found.workspace.path
        assert found.work and found.tree and found.commits
        if work_in(workspace, found.tree.repositories) != found.work or Dependents(self._store, self._repo).on(
            workspace
        ):
            raise _ChangedError
        self._keep_stray_commits(workspace, found.commits, trunk, entry)
        if workspace.is_clone:
            take_large_files(workspace.git_dir, self._repo.git_dir)
        aside = tree.aside(path, _CHECKING)
        moved = workspace._replace(git_dir=f"{aside}/.git") if workspace.is_clone else workspace
        with ExitStack() as undo:
            undo.callback(tree.delete, entry)
            # From here on nobody can reach it by its path, so what the last look shows will stay true.
            os.rename(path, aside)
            undo.callback(os.rename, aside, path)
            is_in_use = any(occupants_of(self._store, self._repo, [path, aside]).values())
            if is_in_use or os.path.lexists(f"{moved.git_dir}/locked"):
                raise _ChangedError
            if tree.measure(aside).stamp != found.tree.stamp or commits_of(moved) != found.commits:
                raise _ChangedError
            kept = [ignored for ignored in found.work.ignored if not is_rebuilt(ignored)]
            keep_copies(aside, kept + found.work.filtered, f"{entry}/files")
            tree.delete(doomed := tree.aside(path, "deleting"))
            os.rename(aside, doomed)
            undo.pop_all()

    def _keep_stray_commits(self, workspace: Workspace, commits: Commits, trunk: Trunk, entry: str) -> None:
        """Those that were squashed, amended or reset away, and that only this workspace still knows of."""
        safe = {*trunk.refs.ids.values(), *commits.refs.under(*FETCHED).values()}
        refs = commits.refs.under("refs/heads/") | {f"refs/reflog/{m.commit[:12]}": m.commit for m in commits.moves}
        refs |= {"refs/last-head": commits.head} if commits.head else {}
        with history_of(self._repo.git_dir, workspace.common_dir) as history:
            if stray := history.beyond(refs.values(), safe):
                make_private_folder(entry)
                history.bundle(f"{entry}/commits.bundle", {n: t for n, t in refs.items() if t in stray}, safe)

    def _forget(self, found: Survey) -> None:
        workspace, record, records = found.workspace, found.workspace.record, Records(self._store)
        if not workspace.is_clone and locate.linked_worktrees(self._repo.git_dir).get(workspace.git_dir) == record.path:
            tree.discard_admin_dir(workspace.git_dir)
        if found.state == "missing":
            release_borrowed(record)
        elif record.borrowed:
            tree.delete(record.borrowed)
        if records.at(record.path) == record:
            records.forget(record.path)


def _describe(error: GuardError | OSError) -> str:
    if isinstance(error, GuardError):
        return error.cause.rstrip(".")
    return safe_text(f"{error.filename}: {error.strerror}")


def sweep(store: Store, repo: Repo, *, min_age: float, pushed: bool, remove: bool) -> list[Verdict]:
    broom = Sweep(store, repo, min_age=min_age, pushed=pushed)
    if remove:
        broom.recover()
    # Inner ones first, since a workspace stays while another lies in it.
    workspaces, trunk = workspaces_of(store, repo)[::-1], trunk_of(repo)
    occupants = occupants_of(store, repo, [workspace.path for workspace in workspaces])
    verdicts = []
    for workspace in workspaces:
        verdict = broom.judge(workspace, trunk, occupants[workspace.path])
        if remove and not verdict.kept_because:
            verdict = broom.remove(verdict, trunk)
        if verdict.removed and store.keys.exist():
            kept = f"; the rest is in {verdict.trash}" if verdict.trash else ""
            detail = f"swept the workspace {workspace.path} ({verdict.survey.state}){kept}"
            store.journal.append("sweep", repo=escape(repo.path), detail=escape(detail))
        verdicts.append(verdict)
    return verdicts[::-1]
