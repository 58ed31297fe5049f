"""Puts the gate into a repository and its submodules, and takes it out, beside whatever manages their hooks.

Git 2.54 takes hooks from config. Any git may be used in a repository, so the gate is in hook files too. Where the
hooks folder is not guard's to edit, those are the dispatcher's. In git's own folder:

* where no file stands, guard writes one;
* pre-commit's and prek's shims are left alone, and the gate goes into the `.legacy` file that they run;
* any other shell script gets one line after its first, so that its `$0` stays what it was;
* anything else moves to `hooks.chained/` and is called from there.
"""

import os
from collections.abc import Collection, Iterator

from guard.core.config import editing as config_text
from guard.core.model.facts import config_of
from guard.core.model.snapshot import SMALL_FILE_BYTES, Entry, Plan, Repo, Snapshot, is_within
from guard.core.rules.dispatcher import (
    DISPATCH,
    DISPATCH_SCRIPT,
    LINKED_WHEN_NEEDED,
    SHIM,
    SHIM_NAMES,
    include_items,
    is_in_dispatcher,
)
from guard.core.rules.gate import (
    CHAINED_HOOKS,
    GATE_EVENTS,
    GATE_SCRIPT,
    LEGACY_MANAGERS,
    LFS_UPLOAD,
    can_be_called_twice,
    chaining_hook,
    config_items,
    forwarding_script,
    has_call,
    is_rewritten_unasked,
    own_hook,
    with_call,
    without_call,
)
from guard.core.rules.hooks import is_lfs_hook, manager_of
from guard.core.syntax.keys import (
    DISPATCHER,
    DISPATCHER_INCLUDE,
    Config,
    Values,
    by_key,
    is_dispatcher_include,
    is_include,
)
from guard.git.effective import global_values
from guard.git.facts import RepoFacts
from guard.git.lfs import has_lfs_objects, stock_pre_push
from guard.system.removers import is_being_emptied

_NEW_HOOK = Entry("hook", "file", 0o755)
_NEW_FOLDER = Entry("hook", "folder", 0o755)
_NEW_SCRIPT = Entry("gate", "file", 0o644)


def with_gate(snapshot: Snapshot, facts: RepoFacts, script: bytes) -> Plan:
    plan: Plan = {GATE_SCRIPT: facts.remember(_NEW_SCRIPT, script)}
    if not can_be_called_twice(script):
        if _is_in_config(snapshot, facts):
            return _changes(plan | _with_keys("config", config_items(), snapshot, facts), snapshot)
        return _changes(plan | _into_files("", snapshot, facts) | _into_shims(snapshot, facts), snapshot)

    scopes = ("", *snapshot.submodules)
    dispatched = {scope for scope in scopes if _needs_dispatcher(scope, snapshot, facts)}
    pins = _pins(snapshot, facts)
    plan |= _into_dispatcher(snapshot, facts) if dispatched or pins else _out_of_dispatcher(snapshot, facts)
    for folder in _husky_folders(snapshot):
        plan |= _out_of_folder(folder, "", snapshot, facts)
    for scope in scopes:
        state = snapshot.with_plan(plan)
        if scope in dispatched:
            plan |= _out_of_folder(scope + "hooks", scope, state, facts)
            plan |= _with_keys(
                scope + "config", config_items() + _includes_for(scope + "config", state, facts), state, facts
            )
        else:
            plan |= _into_files(scope, state, facts) | _with_keys(scope + "config", config_items(), state, facts)
        plan |= _forwarded(scope, facts)
    for path in _worktree_configs(snapshot):
        plan |= _with_keys(path, _includes_for(path, snapshot, facts) if path in pins else (), snapshot, facts)
    return _changes(plan, snapshot)


def without_gate(snapshot: Snapshot, facts: RepoFacts) -> Plan:
    plan = _out_of_dispatcher(snapshot, facts)
    for folder in _husky_folders(snapshot):
        plan |= _out_of_folder(folder, "", snapshot.with_plan(plan), facts)
    for scope in ("", *snapshot.submodules):
        plan |= _out_of_folder(scope + "hooks", scope, snapshot.with_plan(plan), facts)
        plan |= _with_keys(scope + "config", (), snapshot, facts) | {scope + GATE_SCRIPT: None}
    for path in _worktree_configs(snapshot):
        plan |= _with_keys(path, (), snapshot, facts)
    return _changes(plan, snapshot)


def with_lost_calls(snapshot: Snapshot, facts: RepoFacts, found: Collection[str]) -> Plan:
    """Follows routine changes: a manager's rewrite, a new submodule or a pin. `found` are the paths of findings.

    The watcher asks at each look, so this is cheap. Nobody signs it, so all it writes must be routine.
    """
    script = _text(snapshot.entries.get(GATE_SCRIPT), facts)
    if not can_be_called_twice(script):
        plan = _into_shims(snapshot, facts) if script and not _is_in_config(snapshot, facts) else {}
        return {path: entry for path, entry in plan.items() if path not in found}

    has_dispatcher = DISPATCHER_INCLUDE in snapshot.entries
    plan = {}
    if has_dispatcher and not any(path == DISPATCHER or is_in_dispatcher(path) for path in found):
        plan |= _handed_to_the_project(snapshot, facts)
        displaced = (path for path in plan if is_in_dispatcher(path) and os.path.basename(path) in SHIM_NAMES)
        plan |= dict.fromkeys(displaced, facts.remember(_NEW_HOOK, SHIM))
        for path in _pins(snapshot, facts):
            plan |= _with_keys(path, _includes_for(path, snapshot, facts), snapshot, facts)
    # A folder that was removed comes back whole, by its revert.
    was_removed = "hooks" not in snapshot.entries and any(path.startswith("hooks/") for path in found)
    if "hooks" not in found and not was_removed and not (has_dispatcher and _includes_dispatcher("", snapshot, facts)):
        plan |= _into_files("", snapshot, facts, may_move=False)
    for scope in snapshot.submodules:
        if scope + "config" in snapshot.entries and scope + "hooks" not in found:
            plan |= _into_submodule(scope, snapshot, facts)
    changes = _changes(plan, snapshot).items()
    return {path: entry for path, entry in changes if path not in found and path.removesuffix(".legacy") not in found}


def _into_submodule(scope: str, snapshot: Snapshot, facts: RepoFacts) -> Plan:
    git_dir = facts.repo.absolute(scope).rstrip("/")
    plan, keys = _forwarded(scope, facts), config_items()
    is_wanted = _includes_dispatcher(scope, snapshot, facts) or _needs_dispatcher(scope, snapshot, facts)
    if is_wanted and DISPATCHER_INCLUDE in snapshot.entries:
        keys += _includes_for(scope + "config", snapshot, facts)
    else:
        plan |= _into_files(scope, snapshot, facts, may_move=False)
    # Until a submodule is checked out, git writes its config, and before 2.54 fails if that is locked.
    if os.path.exists(f"{git_dir}/index"):
        plan |= _with_keys(scope + "config", keys, snapshot, facts)
    plan = _changes(plan, snapshot)
    return {} if plan and is_being_emptied(git_dir) else plan


def _changes(plan: Plan, snapshot: Snapshot) -> Plan:
    return {path: entry for path, entry in plan.items() if entry != snapshot.entries.get(path)}


def _text(entry: Entry | None, facts: RepoFacts) -> bytes:
    return facts.content(entry) if entry and entry.kind == "file" and entry.size <= SMALL_FILE_BYTES else b""


def _forwarded(scope: str, facts: RepoFacts) -> Plan:
    if not scope:
        return {}
    return {scope + GATE_SCRIPT: facts.remember(_NEW_SCRIPT._replace(scope=scope), forwarding_script(scope))}


# In config


def _is_in_config(snapshot: Snapshot, facts: RepoFacts) -> bool:
    config = config_of(snapshot.entries.get(_behind_link("config", snapshot, facts)), facts)
    return not by_key(config_items()).keys().isdisjoint(by_key(config or ()))


def _behind_link(path: str, snapshot: Snapshot, facts: RepoFacts) -> str:
    entry = snapshot.entries.get(path)
    return facts.repo.relative(entry.target) if entry and entry.kind == "link" else path


def _worktree_configs(snapshot: Snapshot) -> list[str]:
    return [path for path, entry in snapshot.entries.items() if entry.role == "worktree-config"]


def _with_keys(path: str, wanted: Config, snapshot: Snapshot, facts: RepoFacts) -> Plan:
    """Makes these the only keys of guard's in one config file."""
    entry = snapshot.entries.get(path := _behind_link(path, snapshot, facts))
    if entry is None or (config := config_of(entry, facts)) is None:
        return {}
    hook_keys = by_key(config_items())
    own = tuple(item for item in config if item[0] in hook_keys or is_dispatcher_include(*item))
    stale = set(own)
    # A harness has pinned the dispatcher itself, which may be about to go.
    if entry.role == "worktree-config" and _hooks_paths(entry, facts) == (facts.repo.absolute(DISPATCHER),):
        stale.add(("core.hookspath", facts.repo.absolute(DISPATCHER)))
    elif by_key(own) == by_key(wanted) and not _outranks_dispatcher(config):
        return {}
    text = facts.content(entry)
    if stale:
        text = config_text.without_items(text, stale, facts.parse)
    return {path: facts.remember(entry, config_text.with_items(text, wanted) if wanted else text)}


def _includes_for(path: str, snapshot: Snapshot, facts: RepoFacts) -> Config:
    config = config_of(snapshot.entries.get(_behind_link(path, snapshot, facts)), facts) or ()
    has_others = any(key == "include.path" and not is_dispatcher_include(key, value) for key, value in config)
    return include_items(facts.repo.git_dir, beside_other_includes=has_others)


def _outranks_dispatcher(config: Config) -> bool:
    """Whether something that may choose a hooks folder comes after the dispatcher's include."""
    are_own = [is_dispatcher_include(key, v) for key, v in config if key == "core.hookspath" or is_include(key)]
    return any(are_own) and not are_own[-1]


# The dispatcher


def _hooks_paths(entry: Entry | None, facts: RepoFacts) -> Values:
    if entry is None or entry.kind != "file" or b"hookspath" not in facts.content(entry).lower():
        return ()
    return tuple(value for key, value in config_of(entry, facts) or () if key == "core.hookspath")


def _chosen_in(scope: str, snapshot: Snapshot, facts: RepoFacts) -> list[str]:
    """Return each `core.hooksPath` in one git directory's config, or in a file that it may include."""
    files = (e for e in snapshot.entries.values() if e.role in ("config", "include") and e.scope == scope)
    values = (value or "/" for entry in files for value in _hooks_paths(entry, facts))
    return [value for value in values if os.path.basename(value) != DISPATCHER]


def _includes_dispatcher(scope: str, snapshot: Snapshot, facts: RepoFacts) -> bool:
    entry = snapshot.entries.get(_behind_link(scope + "config", snapshot, facts))
    return entry is not None and entry.kind == "file" and DISPATCHER_INCLUDE.encode() in facts.content(entry)


def _needs_dispatcher(scope: str, snapshot: Snapshot, facts: RepoFacts) -> bool:
    if snapshot.entries.get(scope + "hooks", _NEW_FOLDER).kind != "folder":
        return True
    if chosen := _chosen_in(scope, snapshot, facts):
        return any(os.path.normpath(value) != facts.repo.absolute(scope + "hooks") for value in chosen)
    return facts.inherited("core.hookspath", scope) != ()


def _pins(snapshot: Snapshot, facts: RepoFacts) -> list[str]:
    """The `config.worktree` files that choose a hooks folder. Git reads them last, so each needs the include too."""
    pins = []
    for path in _worktree_configs(snapshot):
        entry = snapshot.entries[path]
        scope, values = snapshot.git_dir_scope(entry.scope), _hooks_paths(entry, facts)
        if not values or values[-1] == facts.repo.absolute(DISPATCHER):
            continue
        if values[-1] != facts.repo.absolute(scope + "hooks") or _needs_dispatcher(scope, snapshot, facts):
            pins.append(path)
    return pins


def _into_dispatcher(snapshot: Snapshot, facts: RepoFacts) -> Plan:
    plan = _handed_to_the_project(snapshot, facts)
    setting = config_text.render((("core.hookspath", facts.repo.absolute(DISPATCHER)),))
    plan[DISPATCHER] = snapshot.entries.get(DISPATCHER, _NEW_FOLDER)
    plan[DISPATCHER_INCLUDE] = facts.remember(_NEW_HOOK._replace(mode=0o644), setting)
    plan[f"{DISPATCHER}/{DISPATCH}"] = facts.remember(_NEW_HOOK, DISPATCH_SCRIPT)
    plan |= dict.fromkeys((f"{DISPATCHER}/{name}" for name in SHIM_NAMES), facts.remember(_NEW_HOOK, SHIM))
    names = {os.path.basename(path) for path, entry in snapshot.entries.items() if entry.runnable}
    for name in names.intersection(LINKED_WHEN_NEEDED):
        target = facts.repo.absolute(f"{DISPATCHER}/{DISPATCH}")
        link, there = Entry("hook", "link", link=DISPATCH, target=target), snapshot.entries.get(f"{DISPATCHER}/{name}")
        plan[f"{DISPATCHER}/{name}"] = there if there and there.link == DISPATCH else link
    return plan


def _out_of_dispatcher(snapshot: Snapshot, facts: RepoFacts) -> Plan:
    own: Plan = {path: None for path in snapshot.entries if path.partition("/")[0] == DISPATCHER}
    plan = _handed_to_the_project(snapshot, facts) | own
    if own and has_lfs_objects(facts.repo) and stock_pre_push():
        # The dispatcher has kept git-lfs from installing its hook, and the next push must still upload.
        checkouts = (facts.repo.path, *(t.root for s, t in snapshot.worktrees.items() if not snapshot.git_dir_scope(s)))
        for folder in {_projects_folder(checkout, snapshot, facts) for checkout in checkouts if checkout}:
            absolute = facts.repo.absolute(folder)
            if os.path.isdir(absolute) and not os.path.lexists(f"{absolute}/pre-push"):
                plan.setdefault(f"{folder}/pre-push", facts.remember(_NEW_HOOK, stock_pre_push()))
    return plan


def _handed_to_the_project(snapshot: Snapshot, facts: RepoFacts) -> Plan:
    """Moves what a manager has installed into the dispatcher to where it would have gone without guard."""
    plan: Plan = {}
    entries = snapshot.entries
    for path, entry in entries.items():
        if not is_in_dispatcher(path) or path in (DISPATCHER_INCLUDE, f"{DISPATCHER}/{DISPATCH}"):
            continue
        name = os.path.basename(path)
        if entry.link == DISPATCH or (name in SHIM_NAMES and _text(entry, facts) == SHIM) or entry.kind == "folder":
            continue
        plan[path] = None
        if _text(entry, facts) == SHIM:
            continue  # the manager has moved it aside
        home = f"{_projects_folder(facts.repo.path, snapshot, facts)}/{name}"
        displaced = entries.get(home)
        if displaced and displaced.state == entry.state:
            continue
        if displaced is None and is_lfs_hook(name, _text(entry, facts)):
            continue  # the dispatcher does its work
        plan[home] = entry
        if displaced and manager_of(text := _text(displaced, facts)) is None and not is_lfs_hook(name, text):
            is_chained = manager_of(_text(entry, facts)) in LEGACY_MANAGERS
            plan[home + (".legacy" if is_chained else ".old")] = displaced
    return plan


def _projects_folder(checkout: str, snapshot: Snapshot, facts: RepoFacts) -> str:
    """Return a checkout's own hooks folder, by the snapshot's name for it."""
    chosen = _chosen_in("", snapshot, facts) or global_values(facts.repo.git_dir, "core.hookspath")
    if not chosen:
        return _behind_link("hooks", snapshot, facts)
    named = facts.named_path(checkout, os.path.expanduser(chosen[-1] or "/"))
    return _behind_link(facts.repo.relative(named), snapshot, facts)


# In hook files


def _husky_folders(snapshot: Snapshot) -> Iterator[str]:
    """Yield the folders of husky's ignored shims, into which a release put its line."""
    for root in snapshot.roots:
        if root.role == "hook" and not root.scope and f"{root.path}/h" in snapshot.hidden:
            yield root.path


def _into_shims(snapshot: Snapshot, facts: RepoFacts) -> Plan:
    plan: Plan = {}
    for folder in ("hooks", *_husky_folders(snapshot)):
        for event in GATE_EVENTS:
            text = _text(entry := snapshot.entries.get(path := f"{folder}/{event}"), facts)
            if entry and is_rewritten_unasked(text) and not has_call(text, event):
                plan[path] = facts.remember(entry, with_call(text, event) or text)
    return _changes(plan, snapshot)


def _into_files(scope: str, snapshot: Snapshot, facts: RepoFacts, *, may_move: bool = True) -> Plan:
    entries, hooks, new_hook = snapshot.entries, scope + "hooks", _NEW_HOOK._replace(scope=scope)
    plan: Plan = {hooks: entries.get(hooks, _NEW_FOLDER._replace(scope=scope))}
    if entries.get(hooks, _NEW_FOLDER).kind != "folder":
        return {}
    moved: dict[str, Entry] = {}
    for event in GATE_EVENTS:
        entry = entries.get(path := f"{hooks}/{event}")
        if entry and entry.runnable and manager_of(_text(entry, facts)) in LEGACY_MANAGERS:
            entry = entries.get(path := f"{path}.legacy")
        text = _text(entry, facts)
        if entry is None:
            # Whoever deletes guard's file does not mean the hook that it called.
            is_chained = _is_moved_hook(entries.get(f"{scope}{CHAINED_HOOKS}/{event}"), event)
            plan[path] = facts.remember(new_hook, chaining_hook(event) if is_chained else own_hook(event))
        elif has_call(text, event):
            plan[path] = entry if entry.runnable else entry._replace(mode=_NEW_HOOK.mode)
        elif entry.runnable and (called := with_call(text, event)):
            plan[path] = facts.remember(entry, called)
        elif may_move and entry.kind in ("file", "link"):
            plan[path], moved[event] = facts.remember(new_hook, chaining_hook(event)), entry
    if may_move and (moved or scope + CHAINED_HOOKS in entries):
        plan |= _chained(scope, moved, snapshot.with_plan(plan), facts)
    return plan


def _is_moved_hook(entry: Entry | None, name: str) -> bool:
    """Whether an entry among the chained hooks is a hook, and not a link to a neighbour."""
    return entry is not None and entry.kind != "folder" and entry.link != f"../hooks/{name}"


def _chained(scope: str, moved: dict[str, Entry], snapshot: Snapshot, facts: RepoFacts) -> Plan:
    """The moved hooks, and links by which they still find the files that stood beside them."""
    aside = scope + CHAINED_HOOKS
    hooks, chained = (facts.repo.absolute(folder) + "/" for folder in (scope + "hooks", aside))
    names = {*moved, *(e for e in GATE_EVENTS if _is_moved_hook(snapshot.entries.get(f"{aside}/{e}"), e))}
    plan: Plan = {aside: snapshot.entries.get(aside, _NEW_FOLDER._replace(scope=scope))}
    for path, entry in snapshot.entries.items():
        folder, name = os.path.split(path)
        if folder != scope + "hooks" or name.endswith(".sample") or name in names - moved.keys():
            continue
        entry = moved.get(name, entry)
        if (sibling := entry.target.removeprefix(hooks)) in names:
            entry = entry._replace(link=sibling, target=chained + sibling)
        elif name not in moved:
            entry = Entry("hook", "link", link=f"../hooks/{name}", target=entry.target or hooks + name, scope=scope)
        plan[f"{aside}/{name}"] = entry
    return plan


def _out_of_folder(folder: str, scope: str, snapshot: Snapshot, facts: RepoFacts) -> Plan:
    entries, plan, aside = snapshot.entries, Plan(), scope + CHAINED_HOOKS
    hooks, chained = (facts.repo.absolute(each) + "/" for each in (folder, aside))
    unclaimed = {event for event in GATE_EVENTS if _is_moved_hook(entries.get(f"{aside}/{event}"), event)}
    for event in GATE_EVENTS:
        # A manager that was installed later has moved guard's file to one of the other two names.
        for path in (f"{folder}/{event}{suffix}" for suffix in ("", ".legacy", ".old")):
            text = _text(entry := entries.get(path), facts)
            if text == chaining_hook(event):
                hook = entries.get(f"{aside}/{event}") if event in unclaimed else None
                plan[path] = hook and hook._replace(target=hook.target.replace(chained, hooks, 1))
                unclaimed.discard(event)
            elif entry and has_call(text, event):
                rest = _without_call(text, event, facts.repo.absolute(scope))
                plan[path] = facts.remember(entry, rest) if rest else None
    # A hook that was not moved back stays, since an edited file may still call it.
    return plan | {path: None for path in entries if is_within(path, aside) and not unclaimed}


def _without_call(text: bytes, event: str, git_dir: str) -> bytes:
    """Take the gate out of a hook. Where it kept git-lfs from installing its own, the next push must still upload."""
    rest = without_call(text, event)
    if not (text.startswith(own_hook(event)) and LFS_UPLOAD in text and has_lfs_objects(Repo(git_dir))):
        return rest
    shebang, newline, added = rest.partition(b"\n")
    return shebang + newline + LFS_UPLOAD + added if rest else stock_pre_push()
