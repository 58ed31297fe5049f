"""Holds one commit or push against the rules of the group `checks`. It only reads, and seldom runs git."""

import os
import pwd
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import dropwhile

from guard.core.model.snapshot import Repo
from guard.core.rules import agents_commit as rules
from guard.core.rules.agents import Agent
from guard.core.rules.agents_commit import FIX_WHAT_FAILS, Breach, Keys, Signature
from guard.core.rules.checks import configured_checks
from guard.core.rules.managers import switches_set
from guard.core.syntax.git_command import CommandLine
from guard.core.syntax.keys import Config, by_key, split_key
from guard.core.text.redact import safe_key
from guard.engine.check import Report
from guard.engine.checkout_checks import CheckoutChecks
from guard.engine.gate_coverage import Checkout
from guard.gate.calling_git import GateProcess
from guard.git import locate
from guard.git.commit_config import approved_and_callers
from guard.git.committed import Committed
from guard.git.effective import settings_from
from guard.git.includes import with_includes
from guard.git.view import read_config
from guard.system.processes import ancestors, arguments_of

_GITS = ("git", "git-commit", "git-merge", "git-am", "git-push")


class CommitReview:
    """The git command that has called the gate, and the checkout that it works in."""

    def __init__(self, report: Report, gate: GateProcess) -> None:
        self._report, self._gate, self._variables = report, gate, gate.environment
        self._inspection = report.inspections[0]
        self._is_push = report.asker.operations == ("push",)
        self._git_dir = self._find_git_dir()
        common_dir, repo = locate.common_dir_of(self._git_dir), self._inspection.baseline.repo
        self._repo = repo if common_dir == repo.git_dir else Repo(common_dir, gate.folder)  # a submodule

    def _find_git_dir(self) -> str:
        checkout = self._gate.folder
        named = locate.resolve(checkout, self._variables.get("GIT_DIR", ""))
        named = named or locate.git_dir_named_by(checkout)
        return named or self._inspection.baseline.repo.git_dir

    @cached_property
    def agent(self) -> Agent | None:
        return self._gate.agent(self._report.store)

    @cached_property
    def argv(self) -> list[str]:
        return arguments_of(self._gits[0]) if self._gits else []

    @cached_property
    def _gits(self) -> list[int]:
        """The calling git, and its parent if that is a git too."""
        line = dropwhile(lambda process: process.name not in _GITS, ancestors(self._gate.pid))
        return [process.pid for process in (next(line, None), next(line, None)) if process and process.name in _GITS]

    @cached_property
    def line(self) -> CommandLine:
        parent = CommandLine.of(arguments_of(self._gits[1])) if self._gits[1:] else None
        return rules.as_typed(CommandLine.of(self.argv), parent)

    @cached_property
    def _configs(self) -> tuple[Config, Config]:
        user = (each.baseline for each in self._report.inspections if each.baseline.repo.is_user)
        files = [root.path for baseline in user for root in baseline.snapshot.roots if root.role == "config"]
        # A conditional include may name the repository by the link through which the caller has come.
        git_dir = as_typed = f"{self._variables.get('PWD', '')}/.git"
        if os.path.realpath(as_typed) != self._git_dir:
            git_dir = self._git_dir
        return approved_and_callers(self._repo.git_dir, git_dir, self._variables, files)

    @cached_property
    def _approved(self) -> Keys:
        return by_key(self._configs[0])

    @cached_property
    def _in_force(self) -> Keys:
        own = with_includes(self.line.settings(self._variables), f"{self._gate.folder}/", read_config)
        return by_key((*self._configs[1], *own))

    @cached_property
    def _checkout(self) -> Checkout:
        return Checkout(self._gate.folder, settings_from(dict(self._approved), self._repo, self._gate.folder))

    @cached_property
    def _checks(self) -> CheckoutChecks:
        index = self._variables.get("GIT_INDEX_FILE") or f"{self._git_dir}/index"
        index = "" if self._is_push else os.path.join(self._gate.folder, index)
        committed = Committed(self._repo.git_dir, self._gate.folder, self._git_dir, index)
        return CheckoutChecks(self._inspection, self._repo, self._checkout, rules.checking_hooks(self.line), committed)

    @cached_property
    def _is_on(self) -> bool:
        return "checks" not in self._inspection.baseline.policy.rules_off

    @cached_property
    def missing(self) -> list[Breach]:
        """The checks that cannot run here. A person is told of these too."""
        return list(self._checks.missing(self._variables)) if self._is_on else []

    @cached_property
    def breaches(self) -> list[Breach]:
        """Why the caller may not go on. Who the caller is takes longest to learn, so that comes last."""
        found = self._is_on and any(True for _ in self._breaches(agent=""))
        return list(dict.fromkeys(self._breaches(self.agent.name))) if found and self.agent else []

    def _breaches(self, agent: str) -> Iterator[Breach]:
        checks, command = self._checks, self.line.command
        names = sorted({check.name for check in (*checks.in_files, *checks.in_config)})
        yield from self.missing[:1]
        yield from rules.skipped_by_flag(self.line, names, agent)
        for switch in switches_set(self._variables):
            if checks.is_skipped_by(switch, self._variables[switch]):
                instead = f"Run `unset {switch}`, then `git {command}` without it. {FIX_WHAT_FAILS}"
                yield Breach("manager-switch", f"the variable {switch} skips this project's checks.", instead)
        yield from self._skipped_by_settings(agent)
        yield from checks.edited(self._variables)
        if not self._is_push:
            concludes_pick = self.line.command == "commit" and self._concludes_pick()
            signature = Signature(self.line, self._approved, self._in_force, self._variables, concludes_pick, _login())
            yield from signature.breaches(self._inspection.baseline.policy)

    def _concludes_pick(self) -> bool:
        # Among reftables it is no file, but git writes a pick's message beside them.
        marks = ("CHERRY_PICK_HEAD",) if not os.path.isdir(f"{self._git_dir}/reftable") else ("MERGE_MSG",)
        return any(os.path.exists(f"{self._git_dir}/{mark}") for mark in marks)

    def _skipped_by_settings(self, agent: str) -> Iterator[Breach]:
        approved, in_force, command = self._approved, self._in_force, self.line.command
        folder_of = partial(_real_hooks_folder, self._repo, self._gate.folder)
        changed = []
        if self._checks.in_files and folder_of(in_force) != folder_of(approved):
            if agent == "gemini" and in_force.get("core.hookspath", ())[-1:] == ("",):
                yield rules.hook_files_switched_off(agent, command)
            else:
                changed.append("core.hooksPath")
        for check in self._checks.in_config:
            keys = (key for key in {*approved, *in_force} if key.startswith("hook."))
            of_check = [key for key in keys if split_key(key)[1] in (check.name, split_key(check.source)[1])]
            still_runs = check.name in configured_checks(in_force)
            changed += (
                key
                for key in sorted(of_check)
                if approved.get(key, ())[-1:] != in_force.get(key, ())[-1:]
                and not (still_runs and key.endswith(".enabled"))
            )
        for key in changed[:1]:
            instead = f"Run `git {command}` with the project's own config. {FIX_WHAT_FAILS}"
            yield Breach("hooks-setting", f"a setting of {safe_key(key)} skips this project's checks.", instead)


def _real_hooks_folder(repo: Repo, checkout: str, keys: Keys) -> str:
    return os.path.realpath(settings_from(dict(keys), repo, checkout).folder)


def _login() -> str:
    with suppress(KeyError):  # a container's user may have no name
        return pwd.getpwuid(os.getuid()).pw_name
    return "unknown"
