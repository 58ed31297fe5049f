"""Finds the work that exists only in a workspace's files, its submodules and the repositories inside it."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from guard.core.model.snapshot import is_within
from guard.core.records.journal_text import count
from guard.git import locate
from guard.git.history import history_of
from guard.git.probe import Refs, probe_of
from guard.system.files import names_in
from guard.workspaces.commits import FETCHED, read_commits
from guard.workspaces.inventory import Workspace

_OPERATIONS = {
    "rebase-merge": "a rebase", "rebase-apply": "a rebase or `git am`", "MERGE_HEAD": "a merge",
    "MERGE_AUTOSTASH": "a merge", "CHERRY_PICK_HEAD": "a cherry-pick", "REVERT_HEAD": "a revert",
    "sequencer": "a cherry-pick or revert", "BISECT_LOG": "a bisection", "index.lock": "a git command",
}  # fmt: skip


class Work(NamedTuple):
    """What a workspace holds that is in no commit of the primary's."""

    unsaved: list[str]  # each in words
    ignored: list[str]  # relative paths; a folder's ends with a slash


def work_in(workspace: Workspace, repositories: Iterable[str] = ()) -> Work:
    """Return the work in a workspace. `repositories` are the relative paths of the git directories in it."""
    search = _Search(workspace)
    search.checkout("", workspace.common_dir, workspace.git_dir)
    for path in sorted(repositories):
        search.nested(path)
    search.git_dirs_within(workspace.git_dir)
    return search.work


def work_left_in(workspace: Workspace) -> list[str]:
    """Return the work that a worktree whose folder has gone still holds in its git directory."""
    search = _Search(workspace)
    search.operations(workspace.git_dir, "")
    with probe_of(workspace.common_dir, admin_dir=workspace.git_dir) as probe:
        search.note_files("staged change", probe.staged(), "")
    search.git_dirs_within(workspace.git_dir)
    return search.work.unsaved


class _Search:
    """One walk through a workspace and the repositories inside it."""

    def __init__(self, workspace: Workspace) -> None:
        self.work = Work([], [])
        self._workspace = workspace
        self._checkouts: set[str] = set()
        self._git_dirs: set[str] = set()

    def note_files(self, noun: str, paths: list[str], prefix: str) -> None:
        if paths:
            more = ", ..." if len(paths) > 1 else ""
            self.work.unsaved.append(f"{count(len(paths), noun)} ({prefix}{paths[0]}{more})")

    def operations(self, git_dir: str, prefix: str) -> None:
        running = {what for name, what in _OPERATIONS.items() if os.path.lexists(f"{git_dir}/{name}")}
        where = f" in {prefix}" if prefix else ""
        self.work.unsaved.extend(f"{what} in progress{where}" for what in sorted(running))

    def checkout(self, prefix: str, common_dir: str, git_dir: str, expected_head: str = "") -> None:
        self._checkouts.add(prefix)
        top = f"{self._workspace.path}/{prefix}".rstrip("/")
        with probe_of(common_dir, top, git_dir) as probe:
            files = probe.files()
            if expected_head and probe.head() != expected_head:
                self.work.unsaved.append(f"another commit checked out in {prefix}")
        self.operations(git_dir, prefix)
        self.note_files("uncommitted change", files.changed, prefix)
        self.note_files("untracked path", files.untracked, prefix)
        self.work.ignored.extend(prefix + path for path in files.ignored)
        for path, commit in files.submodules.items():
            folder = f"{top}/{path}"
            if os.path.realpath(folder) != folder or os.path.isfile(folder):
                self.work.unsaved.append(f"something else in place of the submodule {prefix}{path}")
            elif names_in(folder):
                self._inner_checkout(f"{prefix}{path}/", commit)

    def _git_dir_of(self, prefix: str) -> str:
        dot_git = f"{self._workspace.path}/{prefix}.git"
        if os.path.isdir(dot_git):
            return os.path.realpath(dot_git)
        return locate.dot_git_target(os.path.dirname(dot_git), locate.pointer_text(dot_git))

    def _inner_checkout(self, prefix: str, expected_head: str = "") -> None:
        git_dir = self._git_dir_of(prefix)
        is_own = any(is_within(git_dir, top) for top in (self._workspace.path, self._workspace.git_dir))
        if not is_own or not locate.is_git_dir(git_dir):
            self.work.unsaved.append(f"another checkout inside it ({prefix})")
            return
        self.checkout(prefix, git_dir, git_dir, expected_head)
        self._history(git_dir, prefix)

    def nested(self, path: str) -> None:
        above, name = os.path.split(path)
        if name != ".git":
            # A tracked one is a test's fixture.
            if any(is_within(path, ignored.rstrip("/")) for ignored in self.work.ignored):
                self._history(f"{self._workspace.path}/{path}", path)
        # Some caches hold an empty `.git` file, to stop tools from looking further up.
        elif above + "/" not in self._checkouts and self._git_dir_of(above + "/"):
            self._inner_checkout(above + "/")

    def git_dirs_within(self, git_dir: str) -> None:
        """Search the git directories of its submodules, which outlive their checkouts."""
        if names_in(f"{git_dir}/worktrees"):
            self.work.unsaved.append("worktrees of its own")
        for module in modules_below(f"{git_dir}/modules"):
            self._history(module, "the submodule " + module.rpartition("/modules/")[2])

    def _history(self, git_dir: str, where: str) -> None:
        if git_dir in self._git_dirs:
            return
        self._git_dirs.add(git_dir)
        with probe_of(git_dir) as probe:
            commits = read_commits(probe, is_linked=False)
        tips, labels = commits.tips(), commits.labels_not_in(self._primarys_refs(git_dir))
        tips |= {name: commits.refs.ids[name] for name in labels}
        with history_of(git_dir) as history:
            fetched = commits.refs.under(*FETCHED).values()
            # Tags come with every clone, so here one counts only if its commit is on no remote branch.
            if history.beyond(tips.values(), fetched):
                what = next(what for what, tip in tips.items() if history.beyond([tip], fetched))
                self.work.unsaved.append(f"unpushed commits in {where} ({what})")
        self.git_dirs_within(git_dir)

    def _primarys_refs(self, module: str) -> Refs:
        """Return the tags of the same submodule in the primary."""
        counterpart = self._workspace.record.repo.git_dir + module.removeprefix(self._workspace.git_dir)
        if not is_within(module, self._workspace.git_dir) or not locate.is_git_dir(counterpart):
            return Refs({}, {})
        with probe_of(counterpart) as probe:
            return probe.refs("refs/tags")


def modules_below(top: str) -> Iterator[str]:
    """Yield the outermost git directories below a `modules` folder. A submodule's name may hold slashes."""
    for folder, subfolders, _ in os.walk(top):
        if locate.is_git_dir(folder):
            subfolders.clear()
            yield folder
