"""What `guard install` and `guard uninstall` change, worked out before anything is touched."""

import os
import sys
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

from guard.core.errors import GuardError, RefusedError, explained
from guard.core.model.snapshot import Entry, Plan, Snapshot
from guard.core.text.redact import escape
from guard.engine.inspection import inspect_settled, user_baseline
from guard.engine.proposal import Proposal, propose, with_edit
from guard.engine.writers.trace_folder import trace_config_path
from guard.git.facts import RepoFacts
from guard.git.locate import locate
from guard.setup import agent_hooks, launchers, tracing
from guard.setup.service import Manager
from guard.setup.user_files import Files, differing, edit_by_hand, is_writable, mode_for
from guard.store.store import Store
from guard.system.interpreter import interpreter_folders

# What `guard demo` installs is gone before any worktree is.
DEMO_VARIABLE = "GUARD_DEMO"

_TRACING = "git's reports to guard"
_SERVICE = "the service"
_HOOK_SCRIPT = "the script that agents' hooks call"
_SHELL_SCRIPTS = "the scripts for your shell"
_SHELL_LINES = "the lines in your shell's start-up files"


class SetupStep(NamedTuple):
    """One thing that `install` or `uninstall` does, as the files that it writes."""

    what: str
    files: Files
    replaces: bool = False  # something that guard installed before, which takes an approval


class Wishes(NamedTuple):
    """What `install` is to set up, beyond bringing up to date what is there."""

    agents: Collection[str] = ()
    sweep: bool = False
    launchers: bool | None = None  # False takes them out
    prompt: bool | None = None


class SetupPlan:
    """The steps that can be taken. A file that cannot be read, understood or written stops no other."""

    def __init__(self) -> None:
        self.steps: list[SetupStep] = []
        self.errors: list[GuardError] = []
        self.tracing_problem = ""

    def add(self, what: str, plan: Callable[[], Files], replaces: bool | Callable[[Files], bool] = False) -> None:
        try:
            files = plan()
            self.errors += [edit_by_hand(path, text) for path, text in files.items() if not is_writable(path)]
        except (GuardError, OSError) as error:
            self.errors.append(error if isinstance(error, GuardError) else explained(error))
            return
        if files := {path: text for path, text in files.items() if is_writable(path)}:
            self.steps.append(SetupStep(what, files, replaces(files) if callable(replaces) else replaces))

    @property
    def files(self) -> Files:
        return {path: text for step in self.steps for path, text in step.files.items()}

    @property
    def changes_service(self) -> bool:
        return any(step.what == _SERVICE for step in self.steps)


def require_lasting_interpreter() -> None:
    if DEMO_VARIABLE in os.environ:
        return
    for folder in interpreter_folders():
        if (found := locate(folder)) and found.linked:
            raise RefusedError(
                f"{escape(sys.executable)} lives in the linked worktree {escape(found.checkout)}, "
                "where an agent can change it and `git worktree remove` would delete it.",
                "Install guard outside any linked worktree, for instance with pipx, and run that one.",
            )


def plan_install(store: Store, manager: Manager | None, wishes: Wishes) -> SetupPlan:
    plan, folders = SetupPlan(), store.folders
    own_config = trace_config_path(folders)

    def plan_tracing() -> Files:
        files, plan.tracing_problem = tracing.plan_tracing(folders)
        return files

    plan.add(_TRACING, plan_tracing, lambda files: own_config in files and os.path.lexists(own_config))
    if manager:
        adds_sweep = wishes.sweep and bool(manager.installed_files())
        units = differing(manager.files(with_sweep=wishes.sweep))
        plan.add(_SERVICE, lambda: units, lambda files: adds_sweep or _any_exists(files))
    hooked = [each for each in agent_hooks.AGENTS if each.name in wishes.agents or each.is_installed()]
    if hooked:
        plan.add(_HOOK_SCRIPT, lambda: differing(agent_hooks.launcher_file(folders)), _any_exists)
    for each in hooked:
        plan.add(f"{each.title}'s hooks", partial(each.plan, folders), each.is_installed())
    for_shell = {"launchers": wishes.launchers, "prompt": wishes.prompt}
    plan.add(_SHELL_SCRIPTS, partial(launchers.plan_scripts, folders, **for_shell), _any_exists)
    plan.add(_SHELL_LINES, partial(launchers.plan_start_up_files, folders, **for_shell), wishes.launchers is False)
    return plan


def plan_uninstall(store: Store, manager: Manager | None) -> SetupPlan:
    plan, folders = SetupPlan(), store.folders
    plan.add(_TRACING, partial(tracing.plan_no_tracing, folders))
    plan.add(_SERVICE, lambda: dict.fromkeys(manager.installed_files() if manager else ()))
    for each in agent_hooks.AGENTS:
        plan.add(f"{each.title}'s hooks", each.plan_removal)
    plan.add(_HOOK_SCRIPT, lambda: dict.fromkeys(filter(os.path.lexists, [agent_hooks.launcher_path(folders)])))
    plan.add(_SHELL_SCRIPTS, partial(launchers.plan_scripts, folders, launchers=False, prompt=False))
    plan.add(_SHELL_LINES, partial(launchers.plan_start_up_files, folders, launchers=False, prompt=False))
    return plan


def _any_exists(files: Files) -> bool:
    return any(map(os.path.lexists, files))


def propose_global_edit(store: Store, files: Files) -> Proposal | None:
    """Propose guard's own edit of the global config, which has to be signed where all of that is guarded."""
    baseline = user_baseline(store)
    entries = baseline.snapshot.entries if baseline else {}
    guarded = {trace_config_path(store.folders), *(path for path in entries if entries[path].role != "agent-settings")}
    edits = {path: text for path, text in files.items() if path in guarded or tracing.is_global_config(path)}
    if baseline is None or not baseline.policy.all_keys or not edits:
        return None
    if inspect_settled(store, baseline).findings:
        raise GuardError("Your global git config has findings.", "Settle them first: guard accept, or guard restore")

    def edit(snapshot: Snapshot, facts: RepoFacts) -> Plan:
        like = {path: snapshot.entries.get(path) or Entry("include", "file", mode_for(path)) for path in edits}
        return {path: None if text is None else facts.remember(like[path], text) for path, text in edits.items()}

    return with_edit(store, propose(store, baseline, lambda finding: False), edit)
