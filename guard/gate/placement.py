"""Puts the gate into a repository and takes it out, beside whatever manages its hooks.

Git 2.54 takes hooks from config, which needs no file in `hooks/`. Older git has one file for each event:

* where none stands, guard writes one;
* pre-commit's and prek's shims are left alone, and the gate goes into the `.legacy` file that they run;
* any other shell script gets one line after its first, so that its `$0` stays what it was;
* anything else moves to `hooks.chained/` and is called from there.
"""

import os
from collections.abc import Iterator

from guard.core.config import editing as config_text
from guard.core.config.keys import by_key
from guard.core.model.facts import config_of
from guard.core.model.snapshot import SMALL_FILE_BYTES, Entry, Plan, Snapshot
from guard.core.rules.gate import (
    CHAINED_HOOKS,
    GATE_EVENTS,
    GATE_SCRIPT,
    LEGACY_MANAGERS,
    LFS_UPLOAD,
    REWRITING_MANAGERS,
    chaining_hook,
    config_items,
    has_call,
    own_hook,
    with_call,
    without_call,
)
from guard.core.rules.hooks import manager_of
from guard.git.facts import RepoFacts
from guard.git.lfs import has_lfs_objects, stock_pre_push

_NEW_HOOK = Entry("hook", "file", 0o755)
_NEW_FOLDER = Entry("hook", "folder", 0o755)


def with_gate(snapshot: Snapshot, facts: RepoFacts, script: bytes, *, in_config: bool) -> Plan:
    if in_config:
        plan = _out_of_files(snapshot, facts) | _into_config(snapshot, facts)
    else:
        plan = _out_of_config(snapshot, facts) | _into_files(snapshot, facts)
    plan[GATE_SCRIPT] = facts.remember(Entry("gate", "file", 0o644), script)
    return _changes(plan, snapshot)


def without_gate(snapshot: Snapshot, facts: RepoFacts) -> Plan:
    return _changes(_out_of_files(snapshot, facts) | _out_of_config(snapshot, facts) | {GATE_SCRIPT: None}, snapshot)


def with_lost_calls(snapshot: Snapshot, facts: RepoFacts) -> Plan:
    """Puts the line back into shims that their manager has written again."""
    plan: Plan = {}
    if GATE_SCRIPT in snapshot.entries and not is_in_config(snapshot, facts):
        for folder in _hook_folders(snapshot):
            for event in GATE_EVENTS:
                plan |= _into_shim(f"{folder}/{event}", snapshot, facts)
    return plan


def is_in_config(snapshot: Snapshot, facts: RepoFacts) -> bool:
    config = snapshot.entries.get("config")
    # Most looks at a repository need no git process, and this must not add one.
    is_likely = config is not None and config.kind == "file" and b"guard-pre-push" in facts.content(config)
    return is_likely and not by_key(config_items()).keys().isdisjoint(by_key(config_of(config, facts) or ()))


def _changes(plan: Plan, snapshot: Snapshot) -> Plan:
    return {path: entry for path, entry in plan.items() if entry != snapshot.entries.get(path)}


def _text(entry: Entry | None, facts: RepoFacts) -> bytes:
    return facts.content(entry) if entry and entry.kind == "file" and entry.size <= SMALL_FILE_BYTES else b""


def _config_path(snapshot: Snapshot, facts: RepoFacts) -> str:
    entry = snapshot.entries.get("config")
    return facts.repo.relative(entry.target) if entry and entry.kind == "link" else "config"


def _into_config(snapshot: Snapshot, facts: RepoFacts) -> Plan:
    entry = snapshot.entries.get(path := _config_path(snapshot, facts))
    config = config_of(entry, facts)
    if config is None or by_key(config_items()).items() <= by_key(config).items():
        return {}
    entry = _out_of_config(snapshot, facts).get(path, entry)
    text = config_text.with_items(facts.content(entry) if entry else b"", config_items())
    return {path: facts.remember(entry or Entry("config", "file", 0o644), text)}


def _out_of_config(snapshot: Snapshot, facts: RepoFacts) -> Plan:
    entry = snapshot.entries.get(path := _config_path(snapshot, facts))
    keys = by_key(config_items()).keys() & by_key(config_of(entry, facts) or ()).keys()
    if entry is None or not keys:
        return {}
    return {path: facts.remember(entry, config_text.without_keys(facts.content(entry), keys, facts.parse))}


def _hook_folders(snapshot: Snapshot) -> Iterator[str]:
    """Git's own, and husky's, which version control ignores. Any other is tracked, or shared with others."""
    yield "hooks"
    for root in snapshot.roots:
        if root.role == "hook" and not root.scope and f"{root.path}/h" in snapshot.hidden:
            yield root.path


def _into_shim(path: str, snapshot: Snapshot, facts: RepoFacts) -> Plan:
    entry, event = snapshot.entries.get(path), os.path.basename(path)
    text = _text(entry, facts)
    if entry is None or manager_of(text) not in REWRITING_MANAGERS or has_call(text, event):
        return {}
    called = with_call(text, event)
    return {path: facts.remember(entry, called)} if called else {}


def _into_files(snapshot: Snapshot, facts: RepoFacts) -> Plan:
    entries = snapshot.entries
    plan: Plan = {}
    for folder in list(_hook_folders(snapshot))[1:]:
        for event in GATE_EVENTS:
            plan |= _into_shim(f"{folder}/{event}", snapshot, facts)
    if entries.get("hooks", _NEW_FOLDER).kind != "folder":
        return plan
    plan["hooks"] = entries.get("hooks", _NEW_FOLDER)
    moved: dict[str, Entry] = {}
    for event in GATE_EVENTS:
        entry = entries.get(path := f"hooks/{event}")
        if entry and entry.runnable and manager_of(_text(entry, facts)) in LEGACY_MANAGERS:
            entry = entries.get(path := f"{path}.legacy")
        text = _text(entry, facts)
        if entry is None:
            # Whoever deletes guard's file does not mean the hook that it called.
            is_chained = _is_moved_hook(entries.get(f"{CHAINED_HOOKS}/{event}"), event)
            plan[path] = facts.remember(_NEW_HOOK, chaining_hook(event) if is_chained else own_hook(event))
        elif has_call(text, event):
            plan[path] = entry if entry.runnable else entry._replace(mode=_NEW_HOOK.mode)
        elif entry.runnable and (called := with_call(text, event)):
            plan[path] = facts.remember(entry, called)
        elif entry.kind in ("file", "link"):
            plan[path], moved[event] = facts.remember(_NEW_HOOK, chaining_hook(event)), entry
    if moved or CHAINED_HOOKS in entries:
        plan |= _chained(moved, snapshot.with_plan(plan), facts)
    return plan


def _is_moved_hook(entry: Entry | None, name: str) -> bool:
    """As opposed to a link to a neighbour."""
    return entry is not None and entry.kind != "folder" and entry.link != f"../hooks/{name}"


def _chained(moved: dict[str, Entry], snapshot: Snapshot, facts: RepoFacts) -> Plan:
    """The moved hooks, and links by which they still find the files that stood beside them."""
    hooks, chained = (facts.repo.absolute(folder) + "/" for folder in ("hooks", CHAINED_HOOKS))
    names = {*moved, *(e for e in GATE_EVENTS if _is_moved_hook(snapshot.entries.get(f"{CHAINED_HOOKS}/{e}"), e))}
    plan: Plan = {CHAINED_HOOKS: snapshot.entries.get(CHAINED_HOOKS, _NEW_FOLDER)}
    for path, entry in snapshot.entries.items():
        folder, name = os.path.split(path)
        if folder != "hooks" or name.endswith(".sample") or name in names - moved.keys():
            continue
        entry = moved.get(name, entry)
        if (sibling := entry.target.removeprefix(hooks)) in names:
            entry = entry._replace(link=sibling, target=chained + sibling)
        elif name not in moved:
            entry = Entry("hook", "link", link=f"../{path}", target=entry.target or hooks + name)
        plan[f"{CHAINED_HOOKS}/{name}"] = entry
    return plan


def _out_of_files(snapshot: Snapshot, facts: RepoFacts) -> Plan:
    entries, plan = snapshot.entries, Plan()
    hooks, chained = (facts.repo.absolute(folder) + "/" for folder in ("hooks", CHAINED_HOOKS))
    unclaimed = {event for event in GATE_EVENTS if _is_moved_hook(entries.get(f"{CHAINED_HOOKS}/{event}"), event)}
    for folder in _hook_folders(snapshot):
        for event in GATE_EVENTS:
            # A manager that was installed later has moved guard's file to one of the other two names.
            for path in (f"{folder}/{event}{suffix}" for suffix in ("", ".legacy", ".old")):
                text = _text(entry := entries.get(path), facts)
                if text == chaining_hook(event):
                    hook = entries.get(f"{CHAINED_HOOKS}/{event}") if event in unclaimed else None
                    plan[path] = hook and hook._replace(target=hook.target.replace(chained, hooks, 1))
                    unclaimed.discard(event)
                elif entry and has_call(text, event):
                    rest = _without_call(text, event, facts)
                    plan[path] = facts.remember(entry, rest) if rest else None
    # A hook that was not moved back stays, since an edited file may still call it.
    return plan | {path: None for path in entries if path.partition("/")[0] == CHAINED_HOOKS and not unclaimed}


def _without_call(text: bytes, event: str, facts: RepoFacts) -> bytes:
    """Where guard's file kept git-lfs from installing its hook, the next push must still upload."""
    rest = without_call(text, event)
    if not (text.startswith(own_hook(event)) and LFS_UPLOAD in text and has_lfs_objects(facts.repo)):
        return rest
    shebang, newline, added = rest.partition(b"\n")
    return shebang + newline + LFS_UPLOAD + added if rest else stock_pre_push()
