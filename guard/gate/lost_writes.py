"""Finds the lost writes without which this commit or push goes differently. It only reads.

A refusal lasts while the script or tool call that made the write runs, so this also looks at who has called the gate.
"""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import dropwhile, pairwise
from typing import NamedTuple

from guard.core.decision.lost_writes import Effect, Kind, LostWrite, Push, would_steer
from guard.core.errors import GuardError
from guard.core.model.reach import Operation
from guard.core.model.snapshot import MAX_TEXT_BYTES, Repo, is_within
from guard.core.rules.agents import agent_of
from guard.core.syntax.keys import split_key
from guard.core.text.redact import safe_text
from guard.engine.lost_writes import EVERYTHING, MENTION, STAGED, Told
from guard.engine.writers.calls import CallLog
from guard.engine.writers.process import Process, is_agents_own, look_at
from guard.gate.calling_git import GateProcess, named_destination
from guard.git.effective import effective_config
from guard.git.staged import Attributes, Staged, staged_in
from guard.git.view import beside_global_config
from guard.store.incidents import describe_failure
from guard.store.store import Store
from guard.system.files import read_or_empty, stamp_of
from guard.system.processes import Ancestor, ancestors, arguments_of, boot_id

_SHELL = r"(ba|da|k|mk|z|a|c|tc|fi)?sh|nu|pwsh"
# An editor or a git client also outlives a write, and must not be refused for as long as it is open.
_SCRIPT_RUNNER = (
    r"(?i)git|(python|pypy|ruby|perl|php)[\d.]*|pytest|tox|nox|uv|node(js)?|MainThread|bun|deno|(p?npm|yarn)( .*)?"
    r"|g?make|just|task|rake|ninja|go|cargo|.*\.test"
)


class Objection(NamedTuple):
    """Why one lost write stops this commit or push."""

    lost: LostWrite
    kind: Kind
    paths: Sequence[str] = ()
    running: str = ""  # the script or tool call for whose life it lasts
    is_lasting: bool = False  # for as long as the paths are staged

    @property
    def topic(self) -> str:
        return self.kind.replace(" ", "-")


class Review:
    """One commit or push, held against the lost writes of its repository and of the global config."""

    def __init__(self, store: Store, repos: Sequence[Repo], operation: Operation, gate: GateProcess) -> None:
        self._repo, self._operation, self._gate = repos[0], operation, gate
        self._caller = Caller(store, self._repo, gate)
        self.is_agent = self._caller.agent is not None
        self.told = Told(store, self._repo, gate.checkout, is_agent=self.is_agent)
        found = [lost for repo in repos for lost in store.lost_writes.load(repo.id, gate.checkout)]
        self._lost = [lost for lost in found if self._may_be_callers(lost)]
        with ExitStack() as self._cleanup:
            self.objections = [each for lost in self._lost for each in self._objections_of(lost)]

    @property
    def unmentioned(self) -> list[LostWrite]:
        """What was undone of this checkout's writes, without a word to it so far."""
        undone = (lost for lost in self._lost if lost.checkout and not lost.was_kept_out)
        return [lost for lost in undone if not self.told.of(lost, MENTION) and not self.is_callers_undoing(lost)]

    def is_callers_undoing(self, lost: LostWrite) -> bool:
        return lost.is_for_agents and not self.is_agent

    def _may_be_callers(self, lost: LostWrite) -> bool:
        if self.is_callers_undoing(lost):
            # A person who undid it knows of that, but not of what an agent has staged since.
            has_met_an_agent = lost.by_agent or any(self.told.of(lost, effect.kind) for effect in lost.effects)
            return self._operation == "commit" and has_met_an_agent and not self.told.of(lost, STAGED)
        if self.told.of(lost, EVERYTHING):
            return False
        is_by_agent_anywhere = lost.checkout is None and lost.by_agent
        if is_by_agent_anywhere and not self.is_agent:
            return False
        if self._gate.checkout == self._repo.primary:
            return True
        # An agent that was seen in no linked worktree, or a write that is older than this one, concerns it only
        # if the writer's script has come here since.
        pointer = stamp_of(f"{self._gate.checkout}/.git")
        is_newer = pointer is not None and pointer.written_at > lost.time
        if is_newer or (is_by_agent_anywhere and self._repo.primary):
            return bool(self._caller.running_since(lost))
        return True

    def _objections_of(self, lost: LostWrite) -> list[Objection]:
        effects = [effect for effect in lost.effects if effect.alters(self._operation, self._gate.checkout)]
        objections = []
        for kind in dict.fromkeys(effect.kind for effect in effects):
            objection = Objection(lost, kind, running=self._caller.running_since(lost))
            is_due = bool(objection.running) or not self.told.of(lost, objection.topic)
            of_kind = [effect for effect in effects if effect.kind == kind]
            if kind == "push":
                stops = is_due and any(would_steer(effect, self._push) for effect in of_kind)
            elif kind == "identity":
                stops = is_due
            elif kind == "checks":
                stops = is_due and not self.is_agent
            else:
                try:
                    objection = self._with_paths(objection, of_kind, is_due=is_due)
                except (GuardError, OSError) as error:
                    raise GuardError(
                        f"guard took back {lost.summary}, and cannot tell which staged files that concerns: "
                        f"{describe_failure(error)}",
                        f"Look at `git status` for files that must not go in. Then: guard restore {lost.incident}",
                    ) from None
                stops = bool(objection.paths)
            if stops:
                objections.append(objection)
        return objections

    def _with_paths(self, objection: Objection, effects: list[Effect], *, is_due: bool) -> Objection:
        """Add the staged paths. One that was to be ignored or filtered may be a secret, so no second try passes."""
        kept_back = {path for effect in effects for path in self._kept_back_by(effect)}
        if kept_back:
            return objection._replace(paths=sorted(kept_back), is_lasting=True)
        converted = {path for effect in effects for path in self._converted_by(effect)} if is_due else set()
        return objection._replace(paths=sorted(converted))

    def _kept_back_by(self, effect: Effect) -> set[str]:
        if effect.kind == "ignored":
            old, new = self._texts_of(effect)
            matched = self._staged.ignored_by(new)
            return matched and matched - self._staged.ignored_by(old)
        if effect.kind == "filter":
            name = split_key(effect.key)[1]
            return {path for path, found in self._attributes_now.items() if found.get("filter") == name}
        if effect.kind == "attributes":
            now, meant = self._attributes_now, self._attributes_with(effect)
            return {path for path in now if now[path].get("filter") != meant[path].get("filter")}
        return set()

    def _converted_by(self, effect: Effect) -> set[str]:
        if effect.kind == "attributes":
            meant = self._attributes_with(effect)
            return {path for path, found in self._attributes_now.items() if found != meant[path]}
        return self._staged.with_carriage_returns() if effect.kind == "line ends" else set()

    def _texts_of(self, effect: Effect) -> tuple[str, str]:
        """Return a file's old and new text. A key names a file, which its writer may have filled in since."""
        if effect.key:
            return self._text_named(effect.old), self._text_named(effect.new)
        return effect.old[0], effect.new[0]

    def _text_named(self, values: Sequence[str | None]) -> str:
        if not values or not values[-1]:
            return ""
        path = os.path.join(self._gate.checkout, os.path.expanduser(values[-1]))
        return os.fsdecode(read_or_empty(path, MAX_TEXT_BYTES, follow=True))

    @cached_property
    def _staged(self) -> Staged:
        index = self._gate.environment.get("GIT_INDEX_FILE", "")
        return self._cleanup.enter_context(staged_in(self._repo.git_dir, self._gate.checkout, self.told.git_dir, index))

    @cached_property
    def _attribute_files(self) -> tuple[str, str]:
        """The texts of `info/attributes` and of the user's file."""
        named = effective_config(self.told.git_dir, r"^core\.attributesfile$").get("core.attributesfile")
        usual = beside_global_config("attributes")
        return self._text_named([self._repo.absolute("info/attributes")]), self._text_named(named or [usual])

    @cached_property
    def _attributes_now(self) -> Attributes:
        return self._staged.conversions(*self._attribute_files)

    def _attributes_with(self, effect: Effect) -> Attributes:
        (info, users), meant = self._attribute_files, self._texts_of(effect)[1]
        if effect.key or effect.is_global:
            return self._staged.conversions(info, meant)
        return self._staged.conversions(meant, users)

    @cached_property
    def _push(self) -> Push:
        remote, url = named_destination(self._gate.pid)
        configured = effective_config(self.told.git_dir, r"^remote\..*\.(push)?url$")
        named = (configured.get(f"remote.{remote}.{name}", ()) for name in ("url", "pushurl"))
        addresses = [address for values in named for address in values if address]
        git = next((process for process in ancestors(self._gate.pid) if process.name == "git"), None)
        return Push(remote, [url, *(addresses or [remote])], git is not None and remote in arguments_of(git.pid))


class Caller:
    """What stands above one run of the gate."""

    def __init__(self, store: Store, repo: Repo, gate: GateProcess) -> None:
        self._store, self._repo, self._gate = store, repo, gate
        self._agent_processes = store.settings().agent_processes
        self.agent = gate.agent(store)

    def running_since(self, lost: LostWrite) -> str:
        """Names the script or tool call that this git belongs to, if that may have made the write."""
        if lost.boot != boot_id():
            return ""
        older = [script for script in self._scripts if script.earliest <= lost.uptime]
        if older:
            return f"the script ({safe_text(older[-1].name)}, pid {older[-1].pid})"
        return "the tool call" if self.agent and self._is_in_call_since(lost.time) else ""

    def _is_in_call_since(self, written: float) -> bool:
        """Whether the latest call here was running then. Some agents type each call into one long-lived shell."""
        calls = CallLog(self._store).running_calls(self._repo).at(written, time.time())
        here = [call for call in calls if is_within(call.folder, self._gate.checkout)]
        latest = max(here, key=lambda call: call.started, default=None)
        return latest is not None and latest.started <= written and latest.ended is None and not latest.stays_running

    @cached_property
    def _scripts(self) -> list[Ancestor]:
        scripts: list[Ancestor] = []
        with suppress(OSError):  # a process has ended meanwhile, so those above it wait for no git
            scripts += self._find_scripts()
        return scripts

    def _find_scripts(self) -> Iterator[Ancestor]:
        """Yield the scripts from git upwards, as far as a person's shell, an agent or the agent's shell."""
        line = list(dropwhile(lambda each: each.name != "git", ancestors(self._gate.pid)))
        yield from line[:1]  # a shell becomes its script's last command
        for child, parent in pairwise(line):
            process = look_at(parent.pid)
            if process is None or os.getsid(parent.pid) != os.getsid(child.pid) or self._is_agent(parent, process):
                return
            if not _is_shell(process.argv):
                if self._has_marker and not agent_of(process.variables, (), ()):
                    return  # it has marked its child, so it is the agent
                if re.fullmatch(_SCRIPT_RUNNER, parent.name) or _is_script_runner(process.argv):
                    yield parent
            elif _was_given_a_script(process.argv):
                yield parent
            elif os.getpgid(parent.pid) != os.getpgid(child.pid):
                return  # only an interactive shell gives each command a process group
            elif not self.agent:
                yield parent  # as in `curl ... | sh`

    @cached_property
    def _has_marker(self) -> bool:
        return agent_of(self._gate.environment, (), ()) is not None

    def _is_agent(self, ancestor: Ancestor, process: Process) -> bool:
        names = [ancestor.name, *map(os.path.basename, process.argv[:2])]
        return is_agents_own(process.argv) or agent_of({}, names, self._agent_processes) is not None


def _program(argv: Sequence[str]) -> str:
    # A script's process is named after the script, but its command line starts with the interpreter.
    return os.path.basename(argv[0]).removeprefix("-") if argv else ""


def _is_shell(argv: Sequence[str]) -> bool:
    return re.fullmatch(_SHELL, _program(argv)) is not None


def _is_script_runner(argv: Sequence[str]) -> bool:
    return re.fullmatch(_SCRIPT_RUNNER, _program(argv)) is not None


def _was_given_a_script(argv: Sequence[str]) -> bool:
    """Whether a shell was given a file or `-c`. Otherwise it reads its commands from its input."""
    words = iter(argv[1:])
    for word in words:
        if word in ("--rcfile", "--init-file") or re.fullmatch(r"[-+][a-z]*[oO]", word):
            next(words, None)
        elif re.fullmatch(r"-[a-z]*s[a-z]*", word):
            return False
        elif not word.startswith(("-", "+")):
            return True
    return False
