"""Judges a tool call before it runs. It changes nothing, so `guard explain` asks it too."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress

from guard.agents.refusal import Refusal
from guard.agents.rules import writes
from guard.agents.rules.checks import operation_of, past_the_gate, skipped_checks
from guard.agents.rules.shared import SharedRules, pruned_worktrees
from guard.agents.shell.command import Command
from guard.agents.shell.git_call import GitCall, GitPlace
from guard.agents.shell.rehearsal import Rehearsal
from guard.agents.tool_call import AgentCall
from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.core.model.snapshot import Repo
from guard.git import locate
from guard.git.overlay import Writes
from guard.store.store import USER, Store

# Files that are sourced to choose a toolchain or to load variables, and that leave the shell where it is.
_SETS_UP_TOOLS = r"activate|\.?env(\..*|rc)?|\.(bash|zsh)rc|\.?(bash_|z)?profile|(nvm|asdf|conda|sdkman-init)\.sh"


class _RefusedCallError(Exception):
    """Ends the rehearsal at the first refusal."""


class Judge(Rehearsal):
    """Rehearses one call, and asks the rules at each step."""

    def __init__(self, store: Store, call: AgentCall, environment: Mapping[str, str]) -> None:
        super().__init__(environment)
        self.switched_off: list[Refusal] = []
        self.unchecked: list[GitPlace] = []  # where it commits or pushes while git runs no hook files
        self.touches_surface = False
        self._store, self._call = store, call
        self._caller = locate.locate(call.folder)
        self._shared = SharedRules(self, self._caller)
        self._baselines: dict[str, Baseline | None] = {}
        self._judged_version = 0
        self._asked_of_gate: set[object] = set()  # a run of commits needs one look at the disk
        self._previewed: dict[str, Writes] = {}

    def refusal(self) -> Refusal | None:
        try:
            self.play_command(self._call)
            self.play_edits(self._call.folder, self._call.edits)
            self._judge_files(is_last=True)
        except _RefusedCallError as refused:
            refusal: Refusal = refused.args[0]
            return refusal
        return None

    def baseline_of(self, repo_id: str) -> Baseline | None:
        if repo_id not in self._baselines:
            self._baselines[repo_id] = None
            with suppress(GuardError):  # with a damaged baseline nothing can be judged, and the gate says so
                self._baselines[repo_id] = self._store.baseline(repo_id)
        return self._baselines[repo_id]

    def may_move_the_shell(self, sourced: str) -> bool:
        return not re.fullmatch(_SETS_UP_TOOLS, os.path.basename(sourced))

    def before_program(self, command: Command) -> None:
        # Not only at the end: `mv HOOK aside; git commit; mv aside HOOK` leaves nothing behind.
        self._judge_files()

    def before_git(self, git: GitCall) -> None:
        place = git.place
        if place is None or (baseline := self.baseline_of(place.location.repo.id)) is None:
            return
        runs_hook_files = self._call.runs_hook_files or "core.hookspath" in dict(git.settings)
        with suppress(GuardError):  # what cannot be looked at passes
            self._apply(baseline, skipped_checks(self, git, place))
            self._apply(baseline, self._shared.refusal_of(git, place))
            # Each push may name another destination.
            asked = (place, operation_of(git), git.arguments if git.name == "push" else (), runs_hook_files)
            if asked in self._asked_of_gate:
                return
            self._asked_of_gate.add(asked)
            refusal = past_the_gate(self._store, baseline, self, git, place, runs_hook_files=runs_hook_files)
            self._apply(baseline, refusal)
        if not runs_hook_files and operation_of(git):
            self.unchecked.append(place)

    def _apply(self, baseline: Baseline | None, refusal: Refusal | None) -> None:
        if refusal and baseline and refusal.group in baseline.policy.rules_off:
            self.switched_off.append(refusal)
        elif refusal:
            raise _RefusedCallError(refusal)

    def _judge_files(self, *, is_last: bool = False) -> None:
        if self.files.version == self._judged_version:
            return
        if not is_last:
            self.budget.spend(len(self.files.changes) // 4)
        self._judged_version = self.files.version
        here = self.baseline_of(self._caller.repo.id) if self._caller else None
        if self._store.keys.exist():
            # The store is no one repository's, so none can switch this off.
            repo = here.repo if here else Repo("", self.environment.get("HOME", "/"))
            self._apply(None, writes.write_to_store(self._store, self.files, repo))
        near = {self._repo_near(os.path.dirname(path)) for path in self.files.changes}
        ids = [here.repo.id] if here else []
        ids += (repo.id for repo in near if repo)
        for repo_id in dict.fromkeys((*ids, USER)):
            if baseline := self.baseline_of(repo_id):
                self._judge_surface(baseline, is_last=is_last)

    def _judge_surface(self, baseline: Baseline, *, is_last: bool) -> None:
        for pruned in pruned_worktrees(baseline.repo, self.files):
            self._apply(baseline, pruned)
        changes = writes.changes_on_surface(baseline, self.files)
        if self.new_worktrees:
            # A folder may be excluded if it holds worktrees, and the rules see only those that are there.
            changes.pop(baseline.repo.absolute("info/exclude"), None)
        if not changes or changes == self._previewed.get(baseline.repo.id):
            return
        self.touches_surface = True
        self._previewed[baseline.repo.id] = changes
        is_edit = self._call.command is None
        with suppress(GuardError):  # what cannot be looked at passes
            self._apply(baseline, writes.write_to_surface(self._store, baseline, self.files, changes, is_edit=is_edit))
        if not is_last:
            self.budget.spend(self.budget.INSPECTION_STEPS * 2)

    def _repo_near(self, folder: str) -> Repo | None:
        """Return the repository around a folder that may be only planned."""
        while not os.path.isdir(folder) and folder != "/":
            folder = os.path.dirname(folder)
        found = self.files.locate(folder)
        return found.repo if found else None
