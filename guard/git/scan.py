"""Captures the surface of a repository, or of the user's global config, as a snapshot.

An inspection reads only the places that the baseline lists. A link or an include that nobody
approved is a finding in itself, and what it leads to is neither read nor reverted. Only a capture
for approval follows everything.
"""

import json
import os

from guard.core.config import Config, by_key, chooses_hooks, is_include
from guard.core.facts import config_of
from guard.core.snapshot import Root, Snapshot, digest_of, is_within
from guard.git.facts import digests_in
from guard.git.follow import Follower, IncludeCycleError, named_path
from guard.git.places import Places
from guard.git.view import global_config_files, read_global_config


def capture_for_inspection(places: Places, *, hook_keys_only: bool = False) -> Snapshot:
    known = places.known
    places.add_fixed_places()
    for root in known.roots:
        places.add_root(root)
    for scope, checkout in known.checkouts.items():
        places.pointers.check_checkout(scope, checkout)
    for scope in places.worktrees:
        _add_copied_includes(places, scope)
    if not hook_keys_only or places.entries == known.entries:
        return places.snapshot()
    # A new include in the global config is no finding, so it has to be followed.
    try:
        choice = _hook_choice(_expand_global_config(Follower(places), known))
    except IncludeCycleError:
        choice = "cycle"
    return places.snapshot()._replace(hook_choice=choice)


def _add_copied_includes(places: Places, scope: str) -> None:
    """`git worktree add` copies relative includes, which then name other files."""
    path, repo = scope + "config.worktree", places.repo
    if path in places.entries and path not in places.known.entries:
        for key, value in config_of(places.entries[path], places.facts) or ():
            target = named_path(repo.absolute(scope), value) if is_include(key) and value else ""
            if is_within(target, repo.git_dir) and not os.path.isdir(target):
                places.add_root(Root(repo.relative(target), "include", scope))


def capture_for_approval(places: Places) -> Snapshot:
    follower = Follower(places)
    if places.repo.is_user:
        config = _expand_global_config(follower, places.known)
        follower.follow_hook_folders(config, "", base="")
        follower.follow_links()
        return places.snapshot()._replace(hook_choice=_hook_choice(config))

    places.add_fixed_places()
    global_config = read_global_config()
    for scope in ("", *places.submodules):
        follower.follow_git_dir(scope, global_config)
    follower.follow_links()
    template = by_key(global_config).get("init.templatedir", ("",))[-1]
    in_tree = {path: entry for path, entry in places.entries.items() if is_within(path, places.repo.primary)}
    return places.snapshot()._replace(
        checkouts=follower.checkouts,
        templates=digests_in(os.path.expanduser(template)) if template else frozenset(),
        hidden=frozenset(path for path, seen in places.facts.versioning(in_tree).items() if seen == "hidden"),
    )


def _expand_global_config(follower: Follower, known: Snapshot) -> Config:
    # The files named at the first approval hold, whatever a later caller's environment says.
    tops = [root for root in known.roots if root.role == "config"]
    tops = tops or [Root(named_path("/", path), "config") for path in global_config_files()]
    return tuple(item for root in tops for item in follower.expand(root))


def _hook_choice(config: Config) -> str:
    return digest_of(json.dumps([item for item in config if chooses_hooks(item[0])]).encode())
