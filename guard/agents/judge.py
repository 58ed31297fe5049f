"""Judges a tool call before it runs. It changes nothing, so `guard explain` asks it too."""

import os
from collections.abc import Mapping
from contextlib import suppress

from guard.agents.refusal import Refusal
from guard.agents.rules import writes
from guard.agents.rules.checks import skipped_checks
from guard.agents.rules.gate import operation_of, past_the_gate
from guard.agents.rules.shared import SharedRules, pruned_worktrees
from guard.agents.shell.command import Command
from guard.agents.shell.git_call import GitCall, GitPlace
from guard.agents.shell.planned_files import Planned
from guard.agents.shell.rehearsal import Rehearsal
from guard.agents.tool_call import AgentCall
from guard.core.config.keys import Values, by_key
from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.core.model.snapshot import Repo
from guard.git import locate
from guard.git.run import parse_config
from guard.store.store import USER, Store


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
        self._near: dict[str, Repo | None] = {}  # by folder
        self._judged_version = 0
        self._asked_of_gate: set[object] = set()  # a run of commits needs one look at the disk
        self._previewed: dict[str, Mapping[str, Planned | None]] = {}

    def refusal(self) -> Refusal | None:
        try:
            if self._call.command is not None:
                self.play(self._call.command, Command(("bash",), os.path.realpath(self._call.folder), {}))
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

    def approved_config(self, path: str) -> dict[str, Values]:
        self.budget.spend(self.budget.PROCESS_STEPS)
        repo = self._repo_near(os.path.dirname(path))
        for baseline in filter(None, (repo and self.baseline_of(repo.id), self.baseline_of(USER))):
            if entry := baseline.snapshot.entries.get(baseline.repo.relative(path)):
                with suppress(GuardError):  # the approved copy may be lost
                    return by_key(parse_config(self._store.contents.read(entry.digest)) or ())
        return {}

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
            if (
                asked := (place, operation_of(git), git.arguments * (git.name == "push"), runs_hook_files)
            ) in self._asked_of_gate:
                return
            self._asked_of_gate.add(asked)
            self._apply(
                baseline, past_the_gate(self._store, baseline, self, git, place, runs_hook_files=runs_hook_files)
            )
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
        here = self._caller and self.baseline_of(self._caller.repo.id)
        if self._store.keys.exist():
            # The store is no one repository's, so none can switch this off.
            self._apply(None, writes.write_to_store(self._store, self.files, here.repo if here else self._home()))
        repos = {self._repo_near(os.path.dirname(path)) for path in self.files.changes}
        ids = dict.fromkeys((*(repo.id for repo in (here and here.repo, *repos) if repo), USER))
        for baseline in filter(None, map(self.baseline_of, ids)):
            for refusal in pruned_worktrees(baseline.repo, self.files):
                self._apply(baseline, refusal)
            changes = writes.changes_on_surface(baseline, self.files)
            if self.new_worktrees:
                # A folder may be excluded if it holds worktrees, and the rules see only those that are there.
                changes.pop(baseline.repo.absolute("info/exclude"), None)
            if changes and changes != self._previewed.get(baseline.repo.id):
                self.touches_surface, self._previewed[baseline.repo.id] = True, changes
                with suppress(GuardError):  # what cannot be looked at passes
                    self._apply(
                        baseline,
                        writes.write_to_surface(
                            self._store, baseline, self.files, changes, is_edit=self._call.command is None
                        ),
                    )
                if not is_last:
                    self.budget.spend(self.budget.INSPECTION_STEPS * 2)

    def _home(self) -> Repo:
        return Repo("", self.environment.get("HOME", "/"))

    def _repo_near(self, folder: str) -> Repo | None:
        if folder not in self._near:
            is_on_disk = os.path.isdir(folder) or folder == "/"
            found = locate.locate(folder) if is_on_disk else None
            self._near[folder] = (found and found.repo) if is_on_disk else self._repo_near(os.path.dirname(folder))
        return self._near[folder]
