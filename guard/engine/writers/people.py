"""Finds where a person is at work, for the changes whose writer was not seen on a terminal."""

import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from guard.core.rules.agents import agent_of
from guard.engine.writers.process import Process, look_at
from guard.system.terminals import ListedProcess, TerminalUse, list_processes, terminal_uses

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


def _person_at(
    use: TerminalUse, on_terminal: dict[int, ListedProcess], agent_processes: Sequence[str] | None
) -> Person | None:
    in_use = _foreground_and_its_shells(on_terminal)
    if not in_use or not _is_in_use(use, in_use):
        return None
    processes = [process for each in in_use if (process := look_at(each.pid))]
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
    return runs_a_job and time.time() - min(started) < _RECENT_JOB_SECONDS


def _is_relay(process: Process) -> bool:
    return bool(process.argv) and os.path.basename(process.argv[0]) in _RELAYS
