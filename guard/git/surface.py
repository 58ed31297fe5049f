"""What a path is: part of the surface, and in which role, or not.

The surface has two parts. `FIXED_PLACES` are in every git directory, and to watch one more file there takes one more
row. The others are named by config or by links, and a baseline lists them as its roots. Agents' settings are
roots of the user's baseline, and have fixed names in each checkout.
"""

import os
from typing import Literal, NamedTuple

from guard.core.model.baseline import Baseline
from guard.core.model.snapshot import AGENT_ROLES, Role, is_within
from guard.core.rules.gate import CHAINED_HOOKS, GATE_SCRIPT
from guard.core.syntax.keys import DISPATCHER
from guard.git.agent_files import PROJECT_ENDINGS
from guard.git.locate import checkouts_of, dot_git_target, pointer_text


class Place(NamedTuple):
    """A file, or a folder with all in it. Its role says which rules judge a change; those of `info` fit any file."""

    role: Role
    stands_in: Literal["each git directory", "each worktree's too", "the repository's alone"] = "each git directory"


# By the path inside a git directory. Submodules have git directories of their own.
FIXED_PLACES: dict[str, Place] = {
    "config": Place("config"),
    "config.worktree": Place("worktree-config", "each worktree's too"),
    "hooks": Place("hook"),
    "info": Place("info"),
    "info/exclude": Place("exclude"),
    "info/attributes": Place("attributes"),
    "remotes": Place("legacy-remote"),
    "branches": Place("legacy-remote"),
    "objects/info/alternates": Place("alternates"),
    GATE_SCRIPT: Place("gate"),
    CHAINED_HOOKS: Place("hook"),
    DISPATCHER: Place("hook", "the repository's alone"),
}
# `places.py` judges these by where they lead.
_POINTERS = ("commondir", "gitdir")
_FOLDERS_OF_GIT_DIRS = ("worktrees", "modules")


def role_in_git_dir(git_dir: str, path: str) -> Role | None:
    """Return the role of a path below a git directory. Objects, refs and the index have none.

    `layout` is for what only decides where a scan finds the places: a folder above one, or a `HEAD`.
    """
    inside = path[len(git_dir) + 1 :]
    top, _, rest = inside.partition("/")
    if top in _FOLDERS_OF_GIT_DIRS:
        inner = f"{git_dir}/{top}"
        for name in rest.split("/")[:-1]:  # a submodule's name may hold slashes
            inner += f"/{name}"
            if top == "worktrees" or os.path.isfile(f"{inner}/HEAD"):
                return role_in_git_dir(inner, path)
        return "layout"
    if holding := [name for name in FIXED_PLACES if is_within(inside, name)]:
        return FIXED_PLACES[max(holding, key=len)].role
    if inside in _POINTERS:
        return "pointer"
    if inside == "HEAD":
        return None if os.path.basename(os.path.dirname(git_dir)) == "worktrees" else "layout"
    return "layout" if any(is_within(name, inside) for name in FIXED_PLACES) else None


class Surface:
    """The surface of one repository, or of the global config. Paths are real and absolute."""

    def __init__(self, baseline: Baseline) -> None:
        self._repo, self._approved = baseline.repo, baseline.snapshot

    def places(self, *, with_agents: bool = True) -> set[str]:
        """Return the files and folders that hold all of it, but for what has a fixed name in each checkout."""
        wanted = (root for root in self._approved.roots if with_agents or root.role not in AGENT_ROLES)
        roots = {self._repo.absolute(root.path) for root in wanted}
        return roots if self._repo.is_user else {self._repo.git_dir, *roots}

    def role_of(self, path: str) -> Role | None:
        repo = self._repo
        in_git_dir = role_in_git_dir(repo.git_dir, path) if is_within(os.path.dirname(path), repo.git_dir) else None
        if in_git_dir not in (None, "layout"):
            return in_git_dir
        if path.endswith("/.git") and is_within(
            dot_git_target(os.path.dirname(path), pointer_text(path)), repo.git_dir
        ):
            return "pointer"
        if self.is_agents_in_a_checkout(path):
            return "agent-settings"
        roles = [root.role for root in self._approved.roots if is_within(path, repo.absolute(root.path))]
        # A config file may lie among hooks.
        return min(roles, key=lambda role: role == "hook", default=in_git_dir)

    def is_agents_in_a_checkout(self, path: str) -> bool:
        """Whether it is an agent's settings file in one of the checkouts, or the folder of one."""
        if self._repo.is_user or not path.endswith(PROJECT_ENDINGS):
            return False
        checkouts = checkouts_of(self._repo).values()
        return any(path.removesuffix(ending) in checkouts for ending in PROJECT_ENDINGS if path.endswith(ending))

    def is_dot_git(self, path: str) -> bool:
        """Whether it is a `.git` in one of the checkouts, at any depth, whatever stands there now."""
        folder, name = os.path.split(path)
        if name != ".git" or self._repo.is_user:
            return False
        approved = (self._repo.primary, *(tree.root for tree in self._approved.worktrees.values()))
        if any(is_within(folder, checkout) for checkout in approved):
            return True
        return any(is_within(folder, checkout) for checkout in checkouts_of(self._repo).values())

    def is_versioned(self, path: str) -> bool:
        """Whether it is a working file that `git status` shows. Hook code of that kind is the project's to edit."""
        repo, approved = self._repo, self._approved
        if repo.is_user or is_within(path, repo.git_dir):
            return False
        is_ignored = path in approved.hidden or f"{os.path.dirname(path)}/.gitignore" in approved.hidden
        return not is_ignored and (is_within(path, repo.primary) or bool(approved.worktree_holding(path)))

    def own_hook_folders(self) -> dict[str, str]:
        """Return the scope of each hooks folder that guard may revert in, by the snapshot's name for the folder."""
        approved = self._approved
        folders = {} if self._repo.is_user else {scope + "hooks": scope for scope in ("", *approved.submodules)}
        if DISPATCHER in approved.entries:
            folders[DISPATCHER] = ""
        for root in approved.roots:
            is_work = self.is_versioned(self._repo.absolute(f"{root.path}/.")) or approved.worktree_holding(root.path)
            if root.role == "hook" and not is_work:
                folders[root.path] = root.scope
        return folders
