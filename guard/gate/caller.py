"""Who has called the gate. A refusal for a lost write follows its writer, and lasts while the writer's script runs."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import dropwhile, pairwise

from guard.core.decision.lost_writes import LostWrite
from guard.core.model.snapshot import Repo, is_within
from guard.core.rules.agents import agent_of
from guard.core.text.redact import escape, safe_text
from guard.engine.writers.calls import CallLog
from guard.engine.writers.process import Process, is_agents_own, look_at
from guard.gate.calling_git import GateProcess, checkouts_holding
from guard.store.store import Store
from guard.system.processes import Ancestor, Whereabouts, ancestors, boot_id, whereabouts_of

_SHELL = r"(ba|da|k|mk|z|a|c|tc|fi)?sh|nu|pwsh"
# An editor or a git client also outlives a write, and must not be refused for as long as it is open.
_SCRIPT_RUNNER = (
    r"(?i)git|(python|pypy|ruby|perl|php)[\d.]*|pytest|tox|nox|uv|node(js)?|MainThread|bun|deno|(p?npm|yarn)( .*)?"
    r"|g?make|just|task|rake|ninja|go|cargo|.*\.test"
)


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
        older = [each for each, is_script in self._line.items() if is_script and each.earliest <= lost.uptime]
        if older:
            return f"the script ({safe_text(older[-1].name)}, pid {older[-1].pid})"
        return "the tool call" if self.agent and self._is_in_call_since(lost.time) else ""

    @cached_property
    def _places(self) -> list[Whereabouts]:
        return [whereabouts_of(process.pid) for process in self._line]

    @cached_property
    def checkouts(self) -> set[str]:
        """The checkouts in which the caller's processes stand, or from which they came."""
        places = self._places
        # Where somebody was before they started the script says nothing about the script.
        inherited = places[-1].oldpwd if len(places) > 1 else ""
        left = (place.oldpwd for place in places if place.oldpwd != inherited)
        return checkouts_holding((*(place.folder for place in places), *(place.pwd for place in places), *left))

    def has_come_from(self, lost: LostWrite) -> bool:
        """Whether the caller may be the writer, who has gone on to another checkout, as by `cd` or `git -C`."""
        if lost.by_agent != bool(self.agent):
            return False
        if self.running_since(lost):
            return lost.checkout in {escape(each) for each in self.checkouts}
        # Agents that work in several worktrees are mostly started in the primary, so to stand there says nothing.
        if not self.agent or lost.checkout == escape(self._repo.primary):
            return False
        standing = checkouts_holding(place.folder for place in self._places)
        return lost.checkout in {escape(each) for each in standing}

    def _is_in_call_since(self, written: float) -> bool:
        """Whether the latest call here was running then. Some agents type each call into one long-lived shell."""
        calls = CallLog(self._store).running_calls(self._repo).at(written, time.time())
        here = [call for call in calls if is_within(call.folder, self._gate.checkout)]
        latest = max(here, key=lambda call: call.started, default=None)
        return latest is not None and latest.started <= written and latest.ended is None and not latest.stays_running

    @cached_property
    def _line(self) -> dict[Ancestor, bool]:
        """The caller's processes from git upwards, and whether each is a script."""
        line: dict[Ancestor, bool] = {}
        with suppress(OSError):  # a process has ended meanwhile, so those above it wait for no git
            line.update(self._walk_upwards())
        return line

    def _walk_upwards(self) -> Iterator[tuple[Ancestor, bool]]:
        """Go as far as the agent, and stop below a person's shell or an agent's long-lived one."""
        line = list(dropwhile(lambda each: each.name != "git", ancestors(self._gate.pid)))
        if line:
            yield line[0], True  # a shell becomes its script's last command
        for child, parent in pairwise(line):
            process = look_at(parent.pid)
            if process is None:
                return
            if self._is_agent(parent, process):
                yield parent, False
                return
            if os.getsid(parent.pid) != os.getsid(child.pid):
                return
            if not _is_shell(process.argv):
                if self._has_marker and not agent_of(process.variables, (), ()):
                    return  # it has marked its child, so it is the agent
                yield parent, bool(re.fullmatch(_SCRIPT_RUNNER, parent.name)) or _is_script_runner(process.argv)
            elif _was_given_a_script(process.argv):
                yield parent, True
            elif os.getpgid(parent.pid) != os.getpgid(child.pid):
                return  # only an interactive shell gives each command a process group
            else:
                yield parent, not self.agent  # as in `curl ... | sh`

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
