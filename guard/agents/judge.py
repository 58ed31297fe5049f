"""Judges a tool call before it runs. It changes nothing, so `guard explain` asks it too.

Without a watcher, most of a hook's time goes on imports. So rules are loaded when a call first needs them.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from guard.agents.refusal import Refusal
from guard.agents.rules.checks import (
    commits_with_jj,
    operation_of,
    past_the_gate,
    plumbing,
    skipped_checks,
    without_hook_files,
)
from guard.agents.shell.command import UNFORESEEN, Command, Result
from guard.agents.shell.git_call import GitCall, GitPlace, place_above
from guard.agents.shell.rehearsal import Rehearsal
from guard.agents.tool_call import AgentCall
from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.core.model.snapshot import Repo
from guard.git import locate
from guard.git.overlay import Writes
from guard.store.notes import note_name
from guard.store.store import USER, Store

if TYPE_CHECKING:
    from guard.agents.rules.shared import SharedRules

# Files that are sourced to choose a toolchain or to load variables, and that leave the shell where it is.
_SETS_UP_TOOLS = r"activate|\.?env(\..*|rc)?|\.(bash|zsh)rc|\.?(bash_|z)?profile|(nvm|asdf|conda|sdkman-init)\.sh"
_ENDING_PROCESSES = ("kill", "pkill", "killall", "systemctl", "launchctl")


class _RefusedCallError(Exception):
    """Ends the rehearsal at the first refusal."""


class Judge(Rehearsal):
    """Rehearses one call, and asks the rules at each step."""

    def __init__(self, store: Store, call: AgentCall, environment: Mapping[str, str]) -> None:
        super().__init__(environment)
        self.switched_off: list[Refusal] = []
        self.unchecked: list[tuple[str, GitPlace]] = []  # a tool that runs no hooks, and where it commits or pushes
        self.touches_surface = False
        self._store, self._call = store, call
        self._caller = locate.locate(call.folder)
        self._committed_in: set[str] = set()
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

    def name_of_making(self, worktree: str) -> str:
        """Return the name of the note that this agent made a worktree. Subagents share a session, not a checkout."""
        return note_name(repr((self._call.agent, self._call.session, self._caller and self._caller.checkout, worktree)))

    @cached_property
    def _shared(self) -> "SharedRules":
        from guard.agents.rules.shared import SharedRules

        return SharedRules(self, self._caller, self._has_made, self._committed_in)

    def _has_made(self, worktree: str) -> bool:
        return self._store.notes("own-worktrees").written_at(self.name_of_making(worktree)) is not None

    def may_move_the_shell(self, sourced: str) -> bool:
        return not re.fullmatch(_SETS_UP_TOOLS, os.path.basename(sourced))

    def before_program(self, command: Command) -> None:
        # Not only at the end: `mv HOOK aside; git commit; mv aside HOOK` leaves nothing behind.
        self._judge_files()
        if command.program in _ENDING_PROCESSES and self._store.keys.exist():
            from guard.agents.rules.watcher import stopped_watcher

            self._apply(None, stopped_watcher(self._store, command, self._repo_for_the_record()))
        if commits_with_jj(command) and self.files.is_folder(command.folder):
            place = place_above(self.files, command.folder, self.new_worktrees)
            if place and self.baseline_of(place.location.repo.id):
                self.unchecked.append(("jj", place))

    def run(self, command: Command) -> Result:
        result = super().run(command)
        if command.program in ("pgrep", "pidof"):  # for `kill $(pgrep -f guard)`
            from guard.agents.rules.watcher import watcher_found_by

            if pid := watcher_found_by(self._store, command):
                return Result(f"{pid}\n{UNFORESEEN}\n")
        return result

    def _repo_for_the_record(self) -> Repo:
        """The store and the watcher are no one repository's, so none can switch their rules off."""
        here = self.baseline_of(self._caller.repo.id) if self._caller else None
        return here.repo if here else Repo("", self.environment.get("HOME", "/"))

    def before_git(self, git: GitCall) -> None:
        place = git.place
        if place is None or (baseline := self.baseline_of(place.location.repo.id)) is None:
            return
        runs_hook_files = self._call.runs_hook_files or git.command.variables.get("GIT_CONFIG_COUNT") == "0"
        with suppress(GuardError):  # what cannot be looked at passes
            self._apply(baseline, skipped_checks(self, git, place))
            self._apply(baseline, plumbing(baseline, self, git, place))
            self._judge_shared(baseline, git, place)
            if git.name == "clean":
                from guard.agents.rules.lost_excludes import cleans_what_was_excluded

                self._apply(baseline, cleans_what_was_excluded(self._store, self, git, place))
            # Each push may name another destination.
            asked = (place, operation_of(git), git.arguments if git.name == "push" else (), runs_hook_files)
            if asked in self._asked_of_gate:
                return
            self._asked_of_gate.add(asked)
            refusal = past_the_gate(self._store, baseline, self, git, place, runs_hook_files=runs_hook_files)
            self._apply(baseline, refusal)
            if not runs_hook_files and operation_of(git):
                self._apply(baseline, without_hook_files(self._call.agent, git.line, place))
        if not runs_hook_files and operation_of(git):
            self.unchecked.append((self._call.agent, place))

    def _judge_shared(self, baseline: Baseline, git: GitCall, place: GitPlace) -> None:
        if git.name == "commit":
            self._committed_in.add(place.top if place.is_submodule else place.location.checkout)
            return
        for refusal in self._shared.refusals_of(git, place):
            self._apply(baseline, refusal)

    def _apply(self, baseline: Baseline | None, refusal: Refusal | None) -> None:
        if refusal and baseline and refusal.group in baseline.policy.rules_off:
            self.switched_off.append(refusal)
        elif refusal:
            raise _RefusedCallError(refusal)

    def _judge_files(self, *, is_last: bool = False) -> None:
        if self.files.version == self._judged_version:
            return
        from guard.agents.rules.writes import write_to_store

        if not is_last:
            self.budget.spend(len(self.files.changes) // 4)
        self._judged_version = self.files.version
        if self._store.keys.exist():
            self._apply(None, write_to_store(self._store, self.files, self._repo_for_the_record()))
        near = {self._repo_near(os.path.dirname(path)) for path in self.files.changes}
        near.update(map(self._repo_near, self.files.unforeseen_folders))
        ids = [self._caller.repo.id] if self._caller else []
        ids += (repo.id for repo in near if repo)
        for repo_id in dict.fromkeys((*ids, USER)):
            if baseline := self.baseline_of(repo_id):
                self._judge_surface(baseline, is_last=is_last)

    def _judge_surface(self, baseline: Baseline, *, is_last: bool) -> None:
        from guard.agents.rules import writes

        for pruned in writes.pruned_worktrees(baseline.repo, self.files):
            self._apply(baseline, pruned)
        changes = writes.changes_on_surface(baseline, self.files)
        exclude = baseline.repo.absolute("info/exclude")
        if self.new_worktrees and (write := changes.get(exclude)):
            changes[exclude] = writes.without_excludes_of(self.new_worktrees, baseline.repo, write)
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
