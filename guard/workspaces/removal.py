"""Takes a workspace away, so that neither a late change nor a crash on the way loses anything."""

import os
import shutil
from contextlib import ExitStack

from guard.core.snapshot import Repo
from guard.git import locate
from guard.git.history import history_of
from guard.git.objects import link_or_copy, take_large_files
from guard.git.run import GitError
from guard.protection.workspace_records import Records
from guard.store.store import Store
from guard.system.files import make_private_folder
from guard.workspaces import tree
from guard.workspaces.clone import release_borrowed
from guard.workspaces.commits import FETCHED, Commits, commits_of
from guard.workspaces.dependents import Dependents
from guard.workspaces.inventory import Workspace, workspace_lock, workspaces_of
from guard.workspaces.survey import Survey, occupants_of
from guard.workspaces.trash import Trash, keep_copies, sort_ignored
from guard.workspaces.trunk import Trunk
from guard.workspaces.work import work_in

BEING_CHECKED = "sweeping"


class ChangedError(Exception):
    """The workspace is no longer as it was judged, and stays."""


class Removal:
    def __init__(self, store: Store, repo: Repo) -> None:
        self._store, self._repo = store, repo

    def recover(self) -> None:
        """Puts back what an interrupted sweep had set aside, and forgets workspaces that are no more."""
        records = Records(self._store)
        with workspace_lock(self._store, self._repo):
            workspaces = workspaces_of(self._store, self._repo)
            for workspace in workspaces:
                if workspace.is_missing and os.path.lexists(aside := tree.aside(workspace.path, BEING_CHECKED)):
                    os.rename(aside, workspace.path)
            tokens = {workspace.record.token for workspace in workspaces}
            for record in records.of(self._repo):
                # A worktree that is being made has a folder, but no token yet.
                if record.token not in tokens and (record.kind != "worktree" or not os.path.lexists(record.path)):
                    release_borrowed(record)
                    records.forget(record)

    def remove(self, found: Survey, trunk: Trunk) -> str:
        """Returns the entry in the trash, or "" if there was nothing to keep."""
        workspace = found.workspace
        entry = Trash(self._store).new_entry(workspace.record.name)
        with workspace_lock(self._store, self._repo):
            if workspace.is_missing != (found.state == "missing") or found.is_locked:
                raise ChangedError
            if workspace.is_missing:
                self._prune(found, trunk, entry)
            else:
                self._take_away(found, trunk, entry)
        tree.delete(tree.aside(workspace.path, "deleting"))
        with workspace_lock(self._store, self._repo):
            self._forget(found)
        return entry if os.path.exists(entry) else ""

    def _prune(self, found: Survey, trunk: Trunk, entry: str) -> None:
        workspace = found.workspace
        if found.commits:
            # If the folder was only moved, this is all that it needs to work again.
            make_private_folder(entry)
            shutil.copytree(workspace.git_dir, f"{entry}/git-dir", symlinks=True, copy_function=link_or_copy)
            self._keep_stray_commits(workspace, found.commits, trunk, entry)

    def _take_away(self, found: Survey, trunk: Trunk, entry: str) -> None:
        workspace, path = found.workspace, found.workspace.path
        assert found.work and found.tree and found.commits
        is_needed = Dependents(self._store, self._repo).on(workspace)
        if is_needed or work_in(workspace, found.tree.repositories) != found.work:
            raise ChangedError
        self._keep_stray_commits(workspace, found.commits, trunk, entry)
        if workspace.is_clone:
            take_large_files(workspace.git_dir, self._repo.git_dir)
        aside = tree.aside(path, BEING_CHECKED)
        moved = workspace._replace(git_dir=f"{aside}/.git") if workspace.is_clone else workspace
        with ExitStack() as undo:
            undo.callback(tree.delete, entry)
            # From here on nobody can reach it by its path, so what the last look shows will stay true.
            os.rename(path, aside)
            undo.callback(os.rename, aside, path)
            is_in_use = any(occupants_of(self._store, self._repo, [path, aside]).values())
            if is_in_use or os.path.lexists(f"{moved.git_dir}/locked"):
                raise ChangedError
            if tree.measure(aside).stamp != found.tree.stamp or commits_of(moved) != found.commits:
                raise ChangedError
            keep_copies(aside, sort_ignored(aside, found.work.ignored).kept + found.work.filtered, f"{entry}/files")
            tree.delete(doomed := tree.aside(path, "deleting"))
            os.rename(aside, doomed)
            undo.pop_all()

    def _keep_stray_commits(self, workspace: Workspace, commits: Commits, trunk: Trunk, entry: str) -> None:
        """Those that were squashed, amended or reset away, and that only this workspace still knows of."""
        safe = set(trunk.refs.ids.values())
        refs = commits.refs.under("refs/heads/") | {f"refs/reflog/{m.commit[:12]}": m.commit for m in commits.moves}
        refs |= {"refs/last-head": commits.head} if commits.head else {}
        with history_of(self._repo.git_dir, workspace.common_dir) as history:
            if stray := history.beyond(refs.values(), safe):
                make_private_folder(entry)
                path, refs = f"{entry}/commits.bundle", {name: tip for name, tip in refs.items() if tip in stray}
                try:
                    history.bundle(path, refs, safe)
                except GitError:
                    # A partial clone lacks the files of commits that it only fetched, and the remote has those.
                    safe.update(commits.refs.under(*FETCHED).values())
                    if history.beyond(refs.values(), safe):
                        history.bundle(path, refs, safe)

    def _forget(self, found: Survey) -> None:
        workspace, record, records = found.workspace, found.workspace.record, Records(self._store)
        if not workspace.is_clone and locate.linked_worktrees(self._repo.git_dir).get(workspace.git_dir) == record.path:
            tree.discard_admin_dir(workspace.git_dir)
        if found.state == "missing":
            release_borrowed(record)
        elif record.borrowed:
            tree.delete(record.borrowed)
        records.forget(record)
