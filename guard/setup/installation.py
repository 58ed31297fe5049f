"""What `guard install` and `guard uninstall` change, worked out before anything is touched."""

import os
import sys
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from guard.core.errors import GuardError, RefusedError
from guard.core.model.snapshot import Entry, Plan, Snapshot
from guard.core.text.redact import escape
from guard.engine.inspection import inspect_settled, user_baseline
from guard.engine.proposal import Proposal, propose, with_edit
from guard.engine.writers.spool_folder import trace_config_path
from guard.git.facts import RepoFacts
from guard.git.locate import locate
from guard.setup import agent_hooks, tracing
from guard.setup.service import Manager
from guard.setup.user_files import Files, Originals, differing, mode_for, require_writable
from guard.store.store import Store
from guard.system.interpreter import interpreter_folders

_LAUNCHER = "the script that agents' hooks call"


class SetupStep(NamedTuple):
    """One thing that `install` or `uninstall` does, as the files that it writes."""

    what: str
    files: Files
    replaces: bool = False  # something that guard installed before, which takes an approval
    is_service: bool = False


def require_lasting_interpreter() -> None:
    for folder in interpreter_folders():
        if (found := locate(folder)) and found.linked:
            raise RefusedError(
                f"{escape(sys.executable)} lives in the linked worktree {escape(found.checkout)}, "
                "where an agent can change it and `git worktree remove` would delete it.",
                "Install guard outside any linked worktree, for instance with pipx, and run that one.",
            )


def plan_install(
    store: Store, manager: Manager | None, *, sweep: bool = False, agents: Collection[str] = ()
) -> tuple[list[SetupStep], str]:
    """Return the changes, and why tracing cannot be set up, if it cannot."""
    traced = tracing.plan_tracing(store.folders)
    changes = [SetupStep("git's tracing", traced.files, trace_config_path(store.folders) in _existing(traced.files))]
    if manager:
        files = differing(manager.files(with_sweep=sweep))
        adds_sweep = sweep and bool(manager.installed_files())
        changes.append(SetupStep("the service", files, bool(_existing(files)) or adds_sweep, is_service=True))
    hooked = [each for each in agent_hooks.AGENTS if each.name in agents or each.is_installed()]
    launcher = differing(agent_hooks.launcher_file(store.folders)) if hooked else {}
    changes.append(SetupStep(_LAUNCHER, launcher, bool(_existing(launcher))))
    changes += [SetupStep(f"{each.title}'s hooks", each.plan(store.folders), each.is_installed()) for each in hooked]
    return [change for change in changes if change.files], traced.problem


def plan_uninstall(store: Store, manager: Manager | None) -> list[SetupStep]:
    changes = [
        SetupStep("git's tracing", tracing.plan_no_tracing(store.folders)),
        SetupStep("the service", dict.fromkeys(manager.installed_files() if manager else ())),
        *(SetupStep(f"{each.title}'s hooks", each.plan_removal()) for each in agent_hooks.AGENTS),
        SetupStep(_LAUNCHER, dict.fromkeys(_existing(agent_hooks.launcher_file(store.folders)))),
    ]
    return [change for change in changes if change.files]


def files_of(changes: list[SetupStep]) -> Files:
    return {path: text for change in changes for path, text in change.files.items()}


def _existing(files: Files) -> set[str]:
    return set(filter(os.path.lexists, files))


def propose_global_edit(store: Store, files: Files) -> Proposal | None:
    """Where all of the global config is guarded, guard's own edit has to be signed like any other."""
    baseline = user_baseline(store)
    guarded = {trace_config_path(store.folders), *(baseline.snapshot.entries if baseline else ())}
    edits = {path: text for path, text in files.items() if path in guarded or tracing.is_global_config(path)}
    if baseline is None or not baseline.policy.all_keys or not edits:
        return None
    if inspect_settled(store, baseline).findings:
        raise GuardError("Your global git config has findings.", "Settle them first: guard accept, or guard restore")

    def edit(snapshot: Snapshot, facts: RepoFacts) -> Plan:
        like = {path: snapshot.entries.get(path) or Entry("include", "file", mode_for(path)) for path in edits}
        return {path: None if text is None else facts.remember(like[path], text) for path, text in edits.items()}

    return with_edit(store, propose(store, baseline, lambda finding: False), edit)


def remember_originals(store: Store, manager: Manager | None, files: Files) -> None:
    require_writable(files)
    Originals(store.folders).remember(files, files_of(plan_uninstall(store, manager)))


def remove_empty_folders(folders: list[str]) -> None:
    for folder in folders:
        with suppress(OSError):
            os.rmdir(folder)
