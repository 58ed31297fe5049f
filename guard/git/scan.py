"""Captures the surface of a repository, or of the user's global config, as a snapshot.

An inspection reads only the places that the baseline lists. A link or an include that nobody
approved is a finding in itself, and what it leads to is neither read nor reverted. Only a capture
for approval follows everything.
"""

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from guard.core.model.facts import Facts, config_of
from guard.core.model.snapshot import (
    CONFIG_ROLES,
    PATTERN_ROLES,
    Entry,
    Root,
    Snapshot,
    Worktree,
    is_within,
    template_digest,
)
from guard.core.rules.hooks import HOOK_NAMES, MAX_SHIM_BYTES
from guard.core.rules.managers import OVERRIDE_FILES, managers_called_by
from guard.core.syntax.keys import Config, Item, by_key, is_include
from guard.git import locate
from guard.git.facts import digests_in
from guard.git.includes import IncludeCycleError, with_includes
from guard.git.locate import named_path
from guard.git.places import Places
from guard.git.run import parse_ahead
from guard.git.view import global_config_files, read_config, read_global_config
from guard.system.files import names_in

_OPTIONAL = ":(optional)"  # before a path that may be absent
_SMALL_CONFIG_BYTES = 4096


def _relative_hook_folders(config: Config) -> Config:
    folders = ((key, value) for key, value in config if key == "core.hookspath" and value)
    return tuple((key, value) for key, value in folders if not value.removeprefix(_OPTIONAL).startswith(("/", "~")))


class Follower:
    """Adds to a capture the places that its config and links name."""

    def __init__(self, places: Places) -> None:
        self.checkouts: dict[str, Worktree] = {}
        self._places, self._repo = places, places.repo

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

    def expand(self, root: Root) -> Config:
        """Return a config file's keys with its includes in place. Every file on the way joins the surface."""

        def read_included(path: str) -> Config:
            included = Root(self._repo.relative(named_path("/", path)), "include", root.scope)
            self._places.add_root(included)
            return self._own_keys(included)

        if self._repo.is_user:
            self._places.add_root(root)
        return with_includes(self._own_keys(root), self._repo.absolute(root.path), read_included, whole=True)

    def _own_keys(self, root: Root) -> Config:
        entry = self._places.entries.get(root.path)
        if entry and entry.kind == "link":
            # Among the user's roots, the role `config` marks the files that git starts from.
            role = "include" if self._repo.is_user else root.role
            self._places.add_root(target := Root(self._repo.relative(entry.target), role, root.scope))
            entry = self._places.entries.get(target.path)
        return config_of(entry, self._places.facts) or ()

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

    def follow_managers(self) -> None:
        """Add the ignored files with which the primary can override its hook managers' settings."""
        hooks = (e for path, e in self._places.entries.items() if os.path.basename(path) in HOOK_NAMES and not e.scope)
        small = [entry for entry in hooks if entry.kind == "file" and entry.size <= MAX_SHIM_BYTES]
        managers = {manager for entry in small for manager in managers_called_by(self._places.facts.content(entry))}
        for manager in sorted(managers) if self._repo.primary else ():
            for name in OVERRIDE_FILES.get(manager, ()):
                self._places.add_root(Root(f"{self._repo.primary}/{name}", "hook"))

    def follow_users_files(self, config: Config) -> None:
        """Add the ignore and attributes files that serve every repository, and what each new one starts with."""

        def named_by(wanted: str) -> list[str]:
            values = ((value or "").removeprefix(_OPTIONAL) for key, value in config if key == wanted)
            return sorted({named_path("/", v) for v in values if v.startswith(("/", "~")) and v != os.devnull})

        # The first of the files that git starts from lies in git's own folder.
        folder = os.path.dirname(_global_tops(self._places.known)[0].path)
        for path in (f"{folder}/ignore", *named_by("core.excludesfile")):
            self._places.add_root(Root(path, "exclude"))
        for path in (f"{folder}/attributes", *named_by("core.attributesfile")):
            self._places.add_root(Root(path, "attributes"))
        for template in named_by("init.templatedir"):
            self._add_hooks(f"{template}/hooks", "")
            for name in ("config", "info"):
                self._places.add_root(Root(f"{template}/{name}", "info"))

    def follow_links(self, only: Collection[str] = ()) -> None:
        followed: set[str] = set()
        entries = self._places.entries
        while links := [(p, e) for p, e in entries.items() if e.kind == "link" and p not in followed]:
            for path, entry in links:
                followed.add(path)
                if only and entry.role not in only:
                    continue
                if entry.role == "hook":
                    self._add_hooks(entry.target, entry.scope)
                elif entry.target and entry.role not in CONFIG_ROLES:
                    self._places.add_root(Root(self._repo.relative(entry.target), entry.role, entry.scope))


def capture_for_inspection(places: Places, *, follows_includes: bool = False) -> Snapshot:
    known = places.known
    places.add_fixed_places()
    for root in known.roots:
        places.add_root(root)
    places.add_agent_settings()
    _check_checkouts(places, known.checkouts)
    for scope in known.worktrees.keys() - places.worktrees.keys():
        places.pointers.check_abandoned(scope, known.worktrees[scope].root, places.submodules)
    _add_copied_includes(places)
    if places.repo.is_user and places.entries != known.entries:
        # A new link or include among the user's files is no finding in itself, so it has to be followed.
        follower = Follower(places)
        follower.follow_links(only=PATTERN_ROLES)
        if follows_includes:
            with suppress(IncludeCycleError):  # the comparison meets it too, and makes a finding of it
                _expand_global_config(follower, known)
    return places.snapshot()


def _check_checkouts(places: Places, known: Mapping[str, Worktree]) -> None:
    for scope, checkout in known.items():
        places.pointers.check_checkout(scope, checkout, places.submodules)
    new = set(places.submodules) - known.keys()
    entries = (places.entries.get(scope + "config") for scope in new)
    parse_ahead(places.facts.content(e) for e in entries if e and e.kind == "file" and e.size <= _SMALL_CONFIG_BYTES)
    for scope in new:
        configs = (config_of(places.entries.get(scope + name), places.facts) for name in ("config", "config.worktree"))
        named = by_key(item for config in configs for item in config or ()).get("core.worktree", ("",))[-1]
        if folder := locate.resolve(places.repo.absolute(scope), named or ""):
            places.pointers.check_checkout(scope, Worktree(folder, ""), places.submodules)


def _add_copied_includes(places: Places) -> None:
    # `git worktree add` copies relative includes, which then name other files.
    repo, known = places.repo, places.known.entries
    copies = {scope: places.entries.get(scope + "config.worktree") for scope in places.worktrees}
    included = {s: _includes(e, places.facts) for s, e in copies.items() if e != known.get(s + "config.worktree")}
    if not any(included.values()):
        return
    # An unapproved include could name the index or HEAD, which a revert would then remove.
    approved = {name for e in known.values() if e.role == "worktree-config" for name in _includes(e, places.facts)}
    for scope, names in included.items():
        for target in sorted(named_path(repo.absolute(scope), name) for name in names & approved):
            if is_within(target, repo.git_dir) and not os.path.isdir(target):
                places.add_root(Root(repo.relative(target), "include", scope))


def _includes(entry: Entry | None, facts: Facts) -> set[str]:
    return {value for key, value in config_of(entry, facts) or () if is_include(key) and value}


def capture_for_approval(places: Places) -> Snapshot:
    follower = Follower(places)
    if places.repo.is_user:
        config = _expand_global_config(follower, places.known)
        follower.follow_hook_folders(config, "", base="")
        if "git files" in places.known.coverage:
            follower.follow_users_files(config)
        follower.follow_links()
        places.add_agent_settings(for_approval=True)
        return places.snapshot()

    places.add_fixed_places()
    global_config = read_global_config()
    for scope in ("", *places.submodules):
        follower.follow_git_dir(scope, global_config)
    follower.follow_managers()
    follower.follow_links()
    places.add_agent_settings(for_approval=True)
    _check_checkouts(places, follower.checkouts)
    template = by_key(global_config).get("init.templatedir", ("",))[-1]
    in_tree = {path: entry for path, entry in places.entries.items() if is_within(path, places.repo.primary)}
    in_tree = {path: entry for path, entry in in_tree.items() if entry.role != "agent-settings"}
    return places.snapshot()._replace(
        checkouts=follower.checkouts,
        templates=_template_digests(os.path.expanduser(template)) if template else frozenset(),
        inherited_push_default=((places.facts.inherited("push.default", "") or ("",))[-1] or "").lower(),
        hidden=frozenset(path for path, seen in places.facts.versioning(in_tree).items() if seen == "hidden"),
    )


def _template_digests(folder: str) -> frozenset[str]:
    # Git copies a link as a link, and adds its own keys to the template's config.
    paths = (f"{folder}/hooks/{name}" for name in names_in(f"{folder}/hooks"))
    links = [(os.path.basename(path), [os.readlink(path)]) for path in paths if os.path.islink(path)]
    keys = by_key(read_config(f"{folder}/config")).items()
    return digests_in(folder) | {template_digest(*each) for each in (*links, *keys)}


def _global_tops(known: Snapshot) -> list[Root]:
    """The files named at the first approval hold, whatever a later caller's environment says."""
    tops = [root for root in known.roots if root.role == "config"]
    return tops or [Root(named_path("/", path), "config") for path in global_config_files()]


def _expand_global_config(follower: Follower, known: Snapshot) -> Config:
    return tuple(item for root in _global_tops(known) for item in follower.expand(root))
