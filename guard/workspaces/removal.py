"""Moves a workspace to the trash, so that neither a late change nor a crash on the way loses anything."""

import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from typing import NamedTuple

from guard.core.config.editing import without_keys
from guard.core.errors import GuardError
from guard.core.model.snapshot import MAX_CONFIG_BYTES, Repo
from guard.core.syntax.keys import by_key
from guard.git import locate
from guard.git.history import bare_config_like, borrow_from, copy_shallow_roots, history_of, lay_out
from guard.git.objects import duplicate_large_files, duplicate_objects, link_or_copy, take_large_files
from guard.git.run import parse_config
from guard.git.view import view_of
from guard.store.store import Store
from guard.store.workspace_records import Records
from guard.system.files import make_private_folder, names_in, read_or_empty, remove_if_there, write_durably
from guard.workspaces.commits import Trunk, commits_of
from guard.workspaces.inventory import Workspace, workspace_lock, workspaces_of
from guard.workspaces.survey import Dependents, Survey, Tree, describe_error, measure, occupants_of
from guard.workspaces.trash import Moves, Trash, copies_of_blobs, delete, discard_admin_dir, path_while_checked
from guard.workspaces.work import modules_below, work_in

_SUBMODULE_OBJECTS = "submodule-objects"


class WorkspaceChangedError(Exception):
    """The workspace is no longer as it was judged, and stays."""


class UnfinishedRemovalError(Exception):
    """The workspace has left its place, and a later step has failed. The message says why."""


class _Staged(NamedTuple):
    """One entry of an index."""

    blob: str
    stage: str  # "0", or the side of a conflict


def _withdraw(entry: str) -> None:
    """Take back a trash entry's copies of objects, and no more: after a Ctrl-C, its files may be the only ones."""
    remove_if_there(f"{entry}/commits.bundle")
    delete(f"{entry}/commits.git")
    if not os.path.lexists(f"{entry}/files"):
        delete(f"{entry}/{_SUBMODULE_OBJECTS}")
    with suppress(OSError):  # it holds the files, or was never made
        os.rmdir(entry)


def _put_back(aside: str, path: str) -> None:
    if os.path.lexists(aside):
        os.rename(aside, path)


def _submodules_of(git_dir: str) -> Iterator[str]:
    """Yield the git directories of its submodules, at any depth."""
    for module in modules_below(f"{git_dir}/modules"):
        if os.path.realpath(module) == module:  # a link may lead anywhere
            yield module
            yield from _submodules_of(module)


def _detach_submodules(git_dir: str) -> None:
    """Unset each submodule's `core.worktree`. Git reads nothing there while that names a folder that has gone."""
    for module in _submodules_of(git_dir):
        text = read_or_empty(f"{module}/config", MAX_CONFIG_BYTES)
        if "core.worktree" in by_key(parse_config(text) or ()):
            write_durably(f"{module}/config", without_keys(text, {"core.worktree"}, parse_config))


def _borrowers_in(top: str, git_dir: str, measured: Tree | None) -> list[str]:
    """Return the git directories of those submodules and nested repositories that read another's objects."""
    nested = [f"{top}/{path}" for path in measured.repositories] if measured else []
    inner = (*nested, *(module for each in (git_dir, *nested) for module in _submodules_of(each)))
    return [each for each in inner if os.path.isfile(f"{each}/objects/info/alternates")]


def _borrow_only_from(lender: str, git_dir: str) -> None:
    objects = f"{git_dir}/objects"
    if os.path.realpath(info := f"{objects}/info") == info:  # its agent may have left a link there
        remove_if_there(f"{info}/alternates")
        borrow_from(objects, [os.path.relpath(lender, objects)])


def _keep_what_submodules_borrow(found: Survey, entry: str) -> None:
    for borrower in _borrowers_in(found.workspace.path, found.workspace.git_dir, found.tree):
        make_private_folder(entry)
        duplicate_objects(borrower, f"{entry}/{_SUBMODULE_OBJECTS}", link_or_copy)


def _lend_to_submodules(found: Survey, entry: str) -> None:
    git_dir = f"{entry}/files/.git" if found.workspace.is_clone else f"{entry}/git-dir"
    for borrower in _borrowers_in(f"{entry}/files", git_dir, found.tree):
        _borrow_only_from(f"{entry}/{_SUBMODULE_OBJECTS}", borrower)


def _index_of(workspace: Workspace) -> list[_Staged]:
    with view_of(workspace.common_dir, admin_dir=workspace.git_dir) as view:
        rows = view.records("ls-files", "-z", "--stage", "--resolve-undo")
    return [_Staged(*row.split(maxsplit=3)[1:3]) for row in rows]


def _copy_index(git_dir: str, destination: str) -> None:
    for name in names_in(git_dir):
        # A split index keeps its other half beside it.
        if (name == "index" or name.startswith("sharedindex.")) and os.path.isfile(f"{git_dir}/{name}"):
            link_or_copy(f"{git_dir}/{name}", f"{destination}/{name}")


def recover(store: Store, repo: Repo) -> None:
    """Put back what an interrupted sweep had set aside, and forget workspaces that are no more."""
    records = Records(store)
    with workspace_lock(store, repo):
        workspaces = workspaces_of(store, repo)
        for workspace in workspaces:
            if workspace.is_missing:
                _put_back(path_while_checked(workspace.path), workspace.path)
        tokens = {workspace.record.token for workspace in workspaces}
        for record in records.of(repo):
            # A worktree that is being made has a folder, but no token yet.
            if record.token not in tokens and (record.kind != "worktree" or not os.path.lexists(record.path)):
                records.forget(record)


class Removal:
    """The move of one surveyed workspace to the trash."""

    def __init__(self, store: Store, repo: Repo, found: Survey, trunk: Trunk) -> None:
        self._store, self._repo, self._found, self._trunk = store, repo, found, trunk
        self._entry = Trash(store).new_entry(found.workspace.record.name)

    @property
    def in_trash(self) -> str:
        """The entry in the trash, or "" if nothing was put there, as for a clone whose folder had gone already."""
        return self._entry if os.path.exists(self._entry) else ""

    def run(self, rebuilt: Collection[str]) -> None:
        """Remove the workspace, and delete the `rebuilt` folders for good.

        After any error but UnfinishedRemovalError, the workspace stays.
        """
        found, workspace = self._found, self._found.workspace
        with workspace_lock(self._store, self._repo):
            if workspace.is_missing != (found.state == "missing") or found.is_locked:
                raise WorkspaceChangedError
            places = [path for path in (workspace.path, workspace.git_dir) if os.path.lexists(path)]
            try:
                self._move(rebuilt)
            except (GuardError, OSError) as error:
                if all(map(os.path.lexists, places)):
                    raise
                raise UnfinishedRemovalError(describe_error(error)) from error

    def _move(self, rebuilt: Collection[str]) -> None:
        found, workspace, entry = self._found, self._found.workspace, self._entry
        is_registered = locate.linked_worktrees(self._repo.git_dir).get(workspace.git_dir) == workspace.path
        # A clone that has gone may only have been renamed, so the objects that it borrows stay where they are.
        takes_borrowed = found.state != "missing" and os.path.isdir(workspace.record.borrowed)
        with ExitStack() as undo:
            undo.callback(_withdraw, entry)
            moves = Moves(undo)
            index = _index_of(workspace) if found.commits else []
            if found.commits:
                self._keep_objects(index)
            _keep_what_submodules_borrow(found, entry)
            if found.state != "missing":
                aside, copies = self._set_aside(index, undo)
                moves.add(aside, f"{entry}/files", {*rebuilt, *copies})
            if is_registered:
                moves.add(workspace.git_dir, f"{entry}/git-dir", discard=discard_admin_dir)
            elif takes_borrowed:
                moves.add(workspace.record.borrowed, f"{entry}/borrowed-objects")
            undo.pop_all()
        # All has arrived. The steps that are left run last to first, and one that fails stops no other.
        real = os.path.realpath(entry)
        with ExitStack() as steps:
            steps.callback(Records(self._store).forget, workspace.record)
            steps.callback(_lend_to_submodules, found, real)
            if is_registered:
                steps.callback(_detach_submodules, f"{real}/git-dir")
            elif takes_borrowed:
                steps.callback(_borrow_only_from, f"{real}/borrowed-objects", f"{real}/files/.git")
            for deletion in reversed(moves.deletions):
                steps.callback(deletion)

    def _set_aside(self, index: list[_Staged], undo: ExitStack) -> tuple[str, set[str]]:
        """Take the folder out of use and check it a last time. Return its new path, and the trunk's files in it."""
        found, workspace, path = self._found, self._found.workspace, self._found.workspace.path
        assert found.work and found.tree and found.commits
        is_needed = Dependents(self._store, self._repo).on(workspace)
        if is_needed or work_in(workspace, found.tree.repositories) != found.work:
            raise WorkspaceChangedError
        if workspace.is_clone:
            take_large_files(workspace.git_dir, self._repo.git_dir)
        blobs = self._blobs_on_the_trunk(found.commits.head)
        aside = path_while_checked(path)
        moved = workspace._replace(git_dir=f"{aside}/.git") if workspace.is_clone else workspace
        # From here on nobody can reach it by its path, so what the last look shows will stay true.
        os.rename(path, aside)
        undo.callback(_put_back, aside, path)
        is_in_use = any(occupants_of(self._store, self._repo, [path, aside]).values())
        if is_in_use or os.path.lexists(f"{moved.git_dir}/locked"):
            raise WorkspaceChangedError
        if measure(aside).stamp != found.tree.stamp or commits_of(moved) != found.commits:
            raise WorkspaceChangedError
        if _index_of(moved) != index:
            raise WorkspaceChangedError
        return aside, copies_of_blobs(aside, blobs)

    def _blobs_on_the_trunk(self, head: str) -> set[tuple[str, str]]:
        """Return the paths and blobs that need no keeping. Only the default branch is trusted to last."""
        tip = self._trunk.tip
        if not (tip and head):
            return set()
        with history_of(self._repo.git_dir, self._found.workspace.common_dir) as history:
            commits = {tip, history.fork_point(head, tip)} - {""}
            return {file for commit in commits for file in history.files_of(commit).items()}

    def _keep_objects(self, index: list[_Staged]) -> None:
        """Keep the index and the commits off the default branch, in a repository of hard links that needs no other."""
        found, trunk, entry = self._found, self._trunk, self._entry
        workspace, commits = found.workspace, found.commits
        assert commits
        refs = commits.refs.under("refs/heads/") | {f"refs/reflog/{m.commit[:12]}": m.commit for m in commits.moves}
        if commits.head:
            refs["refs/last-head"] = commits.head
        # Under their own names, they would again be seen from only one checkout.
        own = {name.replace("refs/", "refs/own/", 1): target for name, target in commits.worktrees_own().items()}
        with history_of(self._repo.git_dir, workspace.common_dir) as history:
            stray = history.beyond(refs.values(), (trunk.refs.ids[name] for name in trunk.names))
            # Even a clean index remembers the sides of a conflict that was resolved.
            if not (stray or own) and found.state != "dirty" and all(staged.stage == "0" for staged in index):
                return
            lasting = set(history.files_of(trunk.tip).values()) if trunk.tip else set()
            large_files = history.large_files_behind({staged.blob for staged in index} - lasting)
        make_private_folder(entry)
        kept, refs = f"{entry}/commits.git", {name: tip for name, tip in refs.items() if tip in stray} | own
        lay_out(kept, "none", bare_config_like(self._repo.git_dir), refs)
        _copy_index(workspace.git_dir, kept)
        duplicate_large_files(large_files, workspace.common_dir, kept)
        git_dirs = {self._repo.git_dir, workspace.common_dir}
        for git_dir in git_dirs:
            duplicate_objects(git_dir, f"{kept}/objects", link_or_copy)
        copy_shallow_roots(git_dirs, kept)
        os.symlink("commits.git", f"{entry}/commits.bundle")  # scripts fetch from this name
