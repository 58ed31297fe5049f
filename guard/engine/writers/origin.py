"""Places a process: in a linked worktree, under an agent, with the owner, or nowhere that guard can tell.

For a writer that was not seen on a terminal, it also finds where a person is at work.
"""

import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from guard.core.model.baseline import Baseline
from guard.core.model.snapshot import Snapshot, is_within
from guard.core.model.writer import Confidence, Origin, Writer
from guard.core.rules.agents import agent_of
from guard.core.syntax.git_command import CommandLine, without_leading_settings
from guard.core.text.redact import escape, safe_argv
from guard.engine.writers.calls import CallNote
from guard.engine.writers.process import Process, is_agents_own, look_at, may_run_under_agent
from guard.engine.writers.traces import Trace
from guard.git import locate
from guard.system.process_table import ListedProcess, TerminalUse, list_processes, terminal_uses

_LEAK = (
    "It inherited GIT_DIR from a hook in that worktree, so it changed this repository and not its own. "
    "Before running tests from a hook: unset $(git rev-parse --local-env-vars)"
)
_SHOWN_ARGUMENTS = 30
_SHOWN_LENGTH = 300

_MOMENTS_SECONDS = 30
# An installer may download for minutes before it writes a hook.
_RECENT_JOB_SECONDS = 600
# What is typed into these goes to another terminal, which may well be an agent's.
_RELAYS = ("tmux", "screen", "zellij", "tmate", "dtach", "abduco", "script", "asciinema", "ssh", "mosh-client")


class Person(NamedTuple):
    """Somebody who is at work at one terminal."""

    folders: frozenset[str]  # where the shell and its job stand
    named_files: frozenset[str]  # what the job's command lines name, as `vim FILE` does
    since: float  # when the shell started, by the wall clock


class Origins:
    """Turns a process into a writer, for one repository."""

    def __init__(self, baseline: Baseline, snapshot: Snapshot, agent_processes: Sequence[str] | None) -> None:
        self._baseline, self._snapshot, self._agent_processes = baseline, snapshot, agent_processes
        self._repo = baseline.repo
        self._people_by_minutes: dict[int, list[Person]] = {}

    def writer(self, process: Process, confidence: Confidence, *, called_from: str | None = None) -> Writer:
        """Place a process. `called_from` is the caller's folder where it was sent elsewhere, as by `git -C`."""
        agent = agent_of(process.variables, process.names, self._agent_processes)
        folder = process.folder if called_from is None else called_from
        by_git_dir = self._worktree_of_git_dir(process.variables.get("GIT_DIR", ""))
        has_leaked = bool(by_git_dir) and called_from is None and self._worktree_holding(folder) != by_git_dir
        # PWD stays behind when a test or a tool starts a child in another folder.
        places = (folder, process.folder, _real(process.variables.get("PWD", "")))
        worktree = by_git_dir if has_leaked else next(filter(None, map(self._worktree_holding, places)), by_git_dir)
        is_owners_worktree = worktree in self._baseline.policy.owner_worktrees
        is_owners_place = is_owners_worktree or (not worktree and self._is_in_primary(folder))

        origin: Origin = "worktree" if worktree and not is_owners_worktree else "unknown"
        if has_leaked:
            origin = "worktree"
        elif agent:
            origin = "agent" if origin == "unknown" else origin
        elif (is_owners_place or process.has_terminal) and process.is_whole and confidence != "possible":
            origin = "owner"
        # After `(cd ../task && git config ...)` the person's shell still stands in OLDPWD.
        elif self._is_person_in((*places, _real(process.variables.get("OLDPWD", "")))):
            origin, confidence = "owner", "possible"
        # An agent's own command line holds its prompt, which says nothing about the change and may be private.
        words = process.argv[:1] if agent and is_agents_own(process.argv) else without_leading_settings(process.argv)
        argv = tuple(word[:_SHOWN_LENGTH] for word in safe_argv(words[:_SHOWN_ARGUMENTS]))
        shown = escape(worktree) or None
        agents_name = agent.name if agent else None
        return Writer(origin, confidence, process.pid, argv, shown, agents_name, _LEAK if has_leaked else None)

    def _people(self, seconds_ago: float = 0) -> list[Person]:
        # One look at the terminals serves all changes of the same minute.
        minutes = max(0, round(seconds_ago / 60))
        if minutes not in self._people_by_minutes:
            self._people_by_minutes[minutes] = people_at_work(self._agent_processes, seconds_ago=minutes * 60)
        return self._people_by_minutes[minutes]

    def is_person_at_work(self, path: str, *, at: float) -> bool:
        """Whether somebody is there who could have written this file at that time, when no writer was seen."""
        for person in self._people(time.time() - at):
            is_near = any(map(self._checkout_holding, person.folders)) or os.path.dirname(path) in person.folders
            if person.since <= at and (self._repo.is_user or is_near or path in person.named_files):
                return True
        return False

    def _is_person_in(self, places: Sequence[str]) -> bool:
        """Whether somebody stands in one of a writer's folders or checkouts. Any checkout will do if it had none."""
        if self._repo.is_user:
            return bool(self._people())
        folders = {folder for person in self._people() for folder in person.folders}
        persons_checkouts = set(map(self._checkout_holding, folders)) - {""}
        writers_checkouts = set(map(self._checkout_holding, places)) - {""}
        is_in_a_checkout = persons_checkouts & writers_checkouts if writers_checkouts else persons_checkouts
        return bool(is_in_a_checkout) or not folders.isdisjoint(places)

    def _checkout_holding(self, folder: str) -> str:
        """The innermost checkout of this repository that a folder lies in. The git directory is the primary's."""
        worktree = self._snapshot.worktree_holding(folder)
        in_primary = is_within(folder, self._repo.primary) or is_within(folder, self._repo.git_dir)
        return max(worktree, self._repo.path if in_primary else "", key=len)

    def writer_of_call(self, call: CallNote, confidence: Confidence = "possible") -> Writer:
        process = Process(0, (call.command,), call.folder, {"GUARD_AGENT": call.agent}, ())
        return self.writer(process, confidence)._replace(pid=None)

    def writer_of_trace(self, trace: Trace, line: CommandLine) -> Writer:
        writer = self._by_folders(trace.process, line)
        if writer.origin == "owner" and may_run_under_agent(trace.process.names, self._agent_processes):
            return self._by_folders(trace.process._replace(is_whole=False), line)
        return writer

    def _by_folders(self, process: Process, line: CommandLine) -> Writer:
        pwd = _real(process.variables.get("PWD", ""))
        if not line.goes_to and not line.git_dir:
            return self.writer(process._replace(folder=process.folder or pwd), "reported")
        # With -C into a test's own folder, it is still an inherited GIT_DIR that chose the repository.
        by_git_dir = "" if line.git_dir else self._worktree_of_git_dir(process.variables.get("GIT_DIR", ""))
        has_leaked = by_git_dir and self._worktree_holding(process.folder) != by_git_dir
        return self.writer(process, "reported", called_from=None if has_leaked else pwd)

    def _worktree_holding(self, folder: str) -> str:
        """The linked worktree, of any repository, that a folder lies in."""
        if not folder:
            return ""
        worktree = self._snapshot.worktree_holding(folder)
        # Git's own files know of one that is newer than the snapshot.
        found = locate.locate(folder)
        if found and found.linked and len(found.checkout) > len(worktree):
            return found.checkout
        holds_primary = is_within(folder, self._repo.primary) and len(worktree) < len(self._repo.primary)
        return "" if holds_primary else worktree

    def _worktree_of_git_dir(self, git_dir: str) -> str:
        if not os.path.isabs(git_dir) or os.path.basename(os.path.dirname(git_dir := _real(git_dir))) != "worktrees":
            return ""
        return locate.named_checkout(git_dir, locate.pointer_text(f"{git_dir}/gitdir"))

    def _is_in_primary(self, folder: str) -> bool:
        # A folder that has gone may have been a worktree inside the primary.
        found = locate.locate(folder) if os.path.isdir(folder) else None
        if self._repo.is_user:
            return bool(found) or (os.path.isdir(folder) and is_within(folder, self._repo.primary))
        return found is not None and found.repo.git_dir == self._repo.git_dir and not found.linked


def _real(path: str) -> str:
    return os.path.realpath(path) if os.path.isabs(path) else ""


def people_at_work(agent_processes: Sequence[str] | None, *, seconds_ago: float = 0) -> list[Person]:
    """Return one for each terminal of this HOME that is in use and has no agent in its foreground or above it.

    For a change that came while no watcher ran, any use from `seconds_ago` on counts.
    """
    uses = {
        number: TerminalUse(use.seconds_since_input - seconds_ago, use.seconds_since_output - seconds_ago)
        for number, use in terminal_uses().items()
        if use.seconds_since_input - seconds_ago < _RECENT_JOB_SECONDS
    }
    if not uses:
        return []
    by_terminal: dict[int, dict[int, ListedProcess]] = {}
    for process in list_processes():
        if process.terminal in uses:
            by_terminal.setdefault(process.terminal, {})[process.pid] = process
    people = (_person_at(uses[number], listed, agent_processes) for number, listed in by_terminal.items())
    return [person for person in people if person]


def is_typing_to_an_agent() -> bool:
    """Whether an agent's own program is in the foreground of a terminal of this HOME that has just had input."""
    typed_in = {number for number, use in terminal_uses().items() if use.seconds_since_input < _MOMENTS_SECONDS}
    listed = (each for each in list_processes() if each.terminal in typed_in and each.is_in_foreground)
    processes = filter(None, (look_at(each.pid) for each in listed))
    return bool(typed_in) and any(process.has_this_home and is_agents_own(process.argv) for process in processes)


def _person_at(
    use: TerminalUse, on_terminal: dict[int, ListedProcess], agent_processes: Sequence[str] | None
) -> Person | None:
    # Nothing is in the foreground between the end of a job and its shell's next turn on the processor.
    in_use = _foreground_and_its_shells(on_terminal) or list(on_terminal.values())
    if not _is_in_use(use, in_use):
        return None
    processes = list(filter(None, (look_at(each.pid) for each in in_use)))
    if not any(process.has_this_home for process in processes):
        return None
    if any(agent_of(process.variables, process.names, agent_processes) or _is_relay(process) for process in processes):
        return None
    named = (os.path.join(process.folder, word) for process in processes for word in process.argv[1:])
    return Person(
        folders=frozenset(process.folder for process in processes),
        named_files=frozenset(map(os.path.normpath, named)),
        since=min(each.started for each in in_use),
    )


def _foreground_and_its_shells(on_terminal: dict[int, ListedProcess]) -> list[ListedProcess]:
    found: dict[int, ListedProcess] = {}
    for pid in (process.pid for process in on_terminal.values() if process.is_in_foreground):
        while pid in on_terminal and pid not in found:
            found[pid] = on_terminal[pid]
            pid = on_terminal[pid].parent
    return list(found.values())


def _is_in_use(use: TerminalUse, processes: list[ListedProcess]) -> bool:
    # Output counts because a silent job may have ended just now, which only the shell's new prompt shows.
    if min(use) < _MOMENTS_SECONDS:
        return True
    runs_a_job = any(not process.is_in_foreground for process in processes)
    started = (process.started for process in processes if process.is_in_foreground)
    return runs_a_job and time.time() - min(started, default=time.time()) < _RECENT_JOB_SECONDS


def _is_relay(process: Process) -> bool:
    return bool(process.argv) and os.path.basename(process.argv[0]) in _RELAYS
