"""Whether git will really call the gate, checkout by checkout."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from guard.core.errors import GuardError
from guard.core.model.snapshot import SMALL_FILE_BYTES, Repo, Snapshot
from guard.core.rules.dispatcher import SHIM
from guard.core.rules.gate import (
    GATE_EVENTS,
    GATE_SCRIPT,
    LEGACY_MANAGERS,
    can_be_called_twice,
    config_items,
    has_call,
    is_gates_item,
    is_rewritten_unasked,
)
from guard.core.rules.hooks import manager_of
from guard.core.syntax.keys import DISPATCHER, truth
from guard.core.text.redact import escape, safe_text
from guard.core.text.shell import quote
from guard.git.effective import HookSettings, git_has_config_hooks, hook_settings_of_all
from guard.system.files import read_or_empty


class Checkout(NamedTuple):
    """A working tree, and the hook settings that hold in it."""

    path: str
    hooks: HookSettings


def checkouts_of(repo: Repo, snapshot: Snapshot) -> Iterator[Checkout]:
    places = [(repo.primary, repo.git_dir)]
    for scope, tree in sorted(snapshot.worktrees.items()):
        if tree.root and scope.count("/") == 2:  # not a submodule's
            places.append((tree.root, repo.absolute(scope)))
    for (checkout, _), hooks in zip(places, hook_settings_of_all(repo, places), strict=True):
        yield Checkout(checkout or repo.path, hooks)


def why_gate_does_not_run(repo: Repo, checkout: Checkout) -> GuardError | None:
    hooks = checkout.hooks
    folder = repo.absolute(DISPATCHER) if hooks.is_dispatched else hooks.folder
    missed = [event for event in GATE_EVENTS if not _is_called(hooks, folder, event)]
    if not missed:
        return None
    restore, protect = (f"guard {command} {quote(repo.path)}" for command in ("restore", "protect"))
    is_in_config = git_has_config_hooks() and any(key in hooks.keys for key, _ in config_items())
    if is_in_config:
        why, fix = "config switches it off", "See how with: git config --show-origin --get-regexp ^hook"
    elif not hooks.is_dispatched and (hooks.is_chosen or os.path.islink(folder)):
        why = f"git takes its hooks straight from {safe_text(os.path.realpath(folder))}"
        fix = f"Run: {restore} && {protect}"
    elif is_rewritten_unasked(_runnable_text(f"{folder}/{missed[0]}")):
        why, fix = "its hook manager wrote its hooks again", f"Put it back with: {restore}"
    else:
        why, fix = f"{os.path.basename(folder)}/{missed[0]} does not call it", f"Run: {restore} && {protect}"
    return GuardError(f"The gate does not run in {escape(checkout.path)}: {why}.", fix)


def gate_gaps(repo: Repo, snapshot: Snapshot) -> list[GuardError]:
    gaps, last_sound = [], None
    try:
        for checkout in checkouts_of(repo, snapshot):
            if checkout.hooks != last_sound and (gap := why_gate_does_not_run(repo, checkout)):
                gaps.append(gap)
            else:
                last_sound = checkout.hooks
        return gaps + _submodule_gaps(repo, snapshot)
    except GuardError as error:
        cause = f"Cannot tell whether the gate runs in {escape(repo.path)}. {error.cause}"
        return [GuardError(cause, f"Run: guard verify {quote(repo.path)}")]


def _submodule_gaps(repo: Repo, snapshot: Snapshot) -> list[GuardError]:
    bare = [scope for scope in snapshot.submodules if not os.path.exists(repo.absolute(scope + GATE_SCRIPT))]
    if not bare or not can_be_called_twice(read_or_empty(repo.absolute(GATE_SCRIPT), SMALL_FILE_BYTES)):
        return []
    where = safe_text(repo.absolute(bare[0])) + (f" and {len(bare) - 1:,} more" if bare[1:] else "")
    return [
        GuardError(f"The gate does not run in the submodule {where} yet.", f"Run: guard restore {quote(repo.path)}")
    ]


def _is_called(hooks: HookSettings, folder: str, event: str) -> bool:
    text = _runnable_text(f"{folder}/{event}")
    if manager_of(text) in LEGACY_MANAGERS:
        text = _runnable_text(f"{folder}/{event}.legacy")
    is_in_file = text == SHIM if hooks.is_dispatched else has_call(text, event)
    return is_in_file or _is_called_from_config(hooks, event)


def _is_called_from_config(hooks: HookSettings, event: str) -> bool:
    own = (key for key, _ in config_items() if key.startswith(f"hook.guard-{event}."))
    is_configured = all(key in hooks.keys and is_gates_item((key, hooks.keys[key][-1])) for key in own)
    switches = (hooks.keys.get(f"hook.{name}.enabled", ("true",))[-1] for name in (event, f"guard-{event}"))
    return is_configured and False not in map(truth, switches) and git_has_config_hooks()


def _runnable_text(path: str) -> bytes:
    return read_or_empty(path, SMALL_FILE_BYTES * 2, follow=True) if os.access(path, os.X_OK) else b""
