"""Follows what config and links name, so that those places join the surface."""

import os
from collections.abc import Iterable

from guard.core.config.keys import Config, Item, by_key, chooses_hooks, is_include
from guard.core.errors import GuardError
from guard.core.model.facts import config_of
from guard.core.model.snapshot import CONFIG_ROLES, Root, Worktree, is_within
from guard.core.rules.hooks import HOOK_NAMES
from guard.core.text.redact import safe_text
from guard.git import locate
from guard.git.locate import named_path
from guard.git.places import Places

# In an expanded config, starts a conditional include or, without a value, ends it. No real key is like it.
CONDITION = "include condition"

_MAX_INCLUDES = 1000
_MAX_INCLUDE_DEPTH = 10  # git's own limit
_OPTIONAL = ":(optional)"  # before a path that may be absent


class IncludeCycleError(GuardError):
    """Config files include each other without end."""


def _relative_hook_folders(config: Config) -> Config:
    folders = (item for item in config if item[0] == "core.hookspath")
    return tuple(item for item in folders if not (item[1] or "/").removeprefix(_OPTIONAL).startswith(("/", "~")))


class Follower:
    """Adds to a capture the places that its config and links name."""

    def __init__(self, places: Places) -> None:
        self.checkouts: dict[str, Worktree] = {}
        self._places, self._repo = places, places.repo
        self._includes_left = _MAX_INCLUDES

    def follow_git_dir(self, scope: str, global_config: Config) -> None:
        git_dir = self._repo.absolute(scope).rstrip("/")
        shared = self.expand(Root(scope + "config", "config", scope))
        main_own = self.expand(Root(scope + "config.worktree", "worktree-config", scope))
        named = by_key((*shared, *main_own)).get("core.worktree", ("",))[-1] or ""
        main = locate.resolve(git_dir, named) if scope else self._repo.primary
        pointer = locate.pointer_text(f"{main}/.git") if main else ""
        if locate.dot_git_target(main, pointer) == git_dir:
            self.checkouts[scope] = Worktree(main, "", pointer)

        # An absolute global value belongs to the user's baseline; a relative one differs by repository.
        shared = (*_relative_hook_folders(global_config), *shared)
        self.follow_hook_folders((*shared, *main_own), scope, main or git_dir)
        relative = _relative_hook_folders(shared)
        for own, tree in self._places.worktrees.items():
            if own[: own.rindex("worktrees/")] == scope:
                config = self.expand(Root(own + "config.worktree", "worktree-config", own))
                self.follow_hook_folders((*relative, *config), own, tree.root, but_not_in=tree.root)

    def expand(self, root: Root, depth: int = 0) -> Config:
        """A config file's keys with its includes in place. Every file on the way joins the surface."""
        if depth or self._repo.is_user:
            self._places.add_root(root)
        if not depth:
            self._includes_left = _MAX_INCLUDES
        entry = self._places.entries.get(root.path)
        if entry and entry.kind == "link":
            # Among the user's roots, the role `config` marks the files that git starts from.
            role = "include" if self._repo.is_user else root.role
            self._places.add_root(target := Root(self._repo.relative(entry.target), role, root.scope))
            entry = self._places.entries.get(target.path)
        config = config_of(entry, self._places.facts)
        if config is None:
            # Stands for whatever hooks such a file might choose.
            return () if entry and entry.kind == "device" else (("hook.unreadable", root.path),)
        expanded: list[Item] = []
        for key, value in config:
            expanded.append((key, value))
            if is_include(key) and value:
                expanded += self._include(root, key, value, depth)
        return tuple(expanded)

    def _include(self, root: Root, key: str, value: str, depth: int) -> Config:
        including = self._repo.absolute(root.path)
        self._includes_left -= 1
        if depth >= _MAX_INCLUDE_DEPTH or self._includes_left < 0:
            raise IncludeCycleError(
                f"The includes in {safe_text(including)} form a cycle, or pass the limit of "
                f"{_MAX_INCLUDE_DEPTH} levels or {_MAX_INCLUDES:,} files.",
                "Remove the include that leads back. In a protected repository, run: guard restore",
            )
        # Relative to the including file as it was named, even if that is a link.
        path = self._repo.relative(named_path(os.path.dirname(including), value))
        inner = self.expand(Root(path, "include", root.scope), depth + 1)
        if key == "include.path":
            return inner
        if any(chooses_hooks(inner_key) for inner_key, _ in inner):
            inner = ("hook.if", key), *inner, ("hook.endif", key)
        return (CONDITION, key), *inner, (CONDITION, None)

    def follow_hook_folders(self, config: Iterable[Item], scope: str, base: str, but_not_in: str = "") -> None:
        for value in sorted({value for key, value in config if key == "core.hookspath" and value is not None}):
            # An empty value makes git look in the root folder.
            named = os.path.expanduser(value.removeprefix(_OPTIONAL) or "/")
            if (base or os.path.isabs(named)) and not is_within(folder := named_path(base, named), but_not_in):
                self._add_hooks(folder, scope)
                if os.path.basename(folder) == "_":
                    self._add_by_name(os.path.dirname(folder), scope)  # husky's shims run the scripts beside `_`

    def _add_hooks(self, path: str, scope: str) -> None:
        held = (self._repo.git_dir, os.path.expanduser("~"), *(t.root for t in self._places.worktrees.values()))
        # A folder that holds a whole checkout or home is mostly not hooks.
        is_too_wide = any(is_within(inner, locate.real_path(path)) for inner in (*held, self._repo.primary) if inner)
        if is_too_wide:
            self._add_by_name(path, scope)
        else:
            self._places.add_root(Root(self._repo.relative(path), "hook", scope))

    def _add_by_name(self, folder: str, scope: str) -> None:
        for name in sorted(HOOK_NAMES):
            self._places.add_root(Root(self._repo.relative(os.path.join(folder, name)), "hook", scope))

    def follow_links(self) -> None:
        followed: set[str] = set()
        entries = self._places.entries
        while links := [(p, e) for p, e in entries.items() if e.kind == "link" and p not in followed]:
            for path, entry in links:
                followed.add(path)
                if entry.role == "hook":
                    self._add_hooks(entry.target, entry.scope)
                elif entry.target and entry.role not in CONFIG_ROLES:
                    self._places.add_root(Root(self._repo.relative(entry.target), entry.role, entry.scope))
