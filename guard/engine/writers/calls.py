"""The tool calls that agents' hooks have announced, and which of them could have made a change.

Like git's traces, these notes are not signed. They can name an agent, and never the owner.
"""

import math
import os
import re
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from guard.core.model.finding import Finding
from guard.core.model.snapshot import Repo, is_within
from guard.core.rules.agents import agent_of
from guard.core.syntax.keys import split_key
from guard.engine.writers.process import look_at
from guard.git.locate import locate
from guard.store.notes import note_name
from guard.store.store import Store
from guard.system.process_table import ListedProcess, list_processes

_LONGEST_SECONDS = 900
# A quick call's processes are gone before anybody looks, and the hook that reports its end is yet to run.
_QUICK_CALL_SECONDS = 3
_CLOCK_TICK_SECONDS = 0.02
_MOST_WORDS = 5000


class CallNote(NamedTuple):
    """What is known of one tool call. Its command is already redacted."""

    agent: str
    folder: str
    command: str
    started: float
    writes: Sequence[str] = ()  # files, and folders with all in them
    runs_in: Sequence[str] = ()  # the git directories where it starts programs that could do anything; "" for none
    words: Sequence[int] = ()  # of its text and its scripts, as `word_codes` gives them
    stays_running: bool = False
    ended: float | None = None

    def spells_out(self, repo: Repo, finding: Finding) -> bool:
        """Whether its own text, or that of a script that it runs, says that it writes this."""
        is_written = any(is_within(repo.absolute(finding.path), target) for target in self.writes)
        if finding.key:
            # Countless scripts have the words "user" and "email" in them.
            return is_written and self.mentions(repo, finding)
        return is_written or (self._runs_programs_in(repo) and self.mentions(repo, finding))

    def mentions(self, repo: Repo, finding: Finding) -> bool:
        section, _, name = split_key(finding.key or "")
        named = f"{section} {name}" if finding.key else " ".join(repo.absolute(finding.path).split("/")[-2:])
        return set(word_codes(named)) <= set(self.words)

    def could_make(self, repo: Repo, finding: Finding) -> bool:
        is_written = repo.absolute(finding.path) in self.writes
        return is_written or self._runs_programs_in(repo) or self.spells_out(repo, finding)

    def _runs_programs_in(self, repo: Repo) -> bool:
        return bool(self.runs_in) if repo.is_user else repo.git_dir in self.runs_in


def word_codes(text: str) -> list[int]:
    """Return a checksum of each word, so that no secret in a script is copied to disk."""
    words = list(dict.fromkeys(re.findall(r"[a-z0-9][a-z0-9_-]*", text.lower())))[:_MOST_WORDS]
    return [zlib.crc32(word.encode()) for word in words]


class CallLog:
    """One note for each call. When the call ends, its note moves to a topic that expires sooner."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def begin(self, call_id: str, note: CallNote) -> None:
        if note.ended is None:
            self._store.notes("calls").save(note_name(call_id), note._asdict())
        else:
            self._store.notes("ended-calls").save(note_name(f"{call_id} {note.ended}"), note._asdict())

    def running(self, call_id: str) -> CallNote | None:
        return _call_in(self._store.notes("calls").load(note_name(call_id)) or {})

    def end(self, call_id: str) -> CallNote | None:
        note = self.running(call_id)
        if note and not note.stays_running:
            self.begin(call_id, note._replace(ended=time.time()))
            self._store.notes("calls").remove(note_name(call_id))
        return note

    def running_calls(self, repo: Repo) -> "RunningCalls":
        # In this order, a call that ends meanwhile is not missed, and counts as ended.
        found = [*self._store.notes("calls").load_all(), *self._store.notes("ended-calls").load_all()]
        notes = {(note.agent, note.folder, note.started): note for note in filter(None, map(_call_in, found))}.values()
        recent = [note for note in notes if time.time() - note.started < _LONGEST_SECONDS]
        return RunningCalls(recent, is_paused=bool(recent and self._store.pauses.active(repo.id)))


class RunningCalls:
    """Tells which of the announced calls can have been running at some time.

    A call that the agent's own rules or the user deny is announced too. It never starts, and never reports an end.
    """

    def __init__(self, notes: Sequence[CallNote], *, is_paused: bool) -> None:
        self.is_paused = is_paused
        self._notes = notes
        self._has_process: dict[int, bool] = {}  # by the note's index

    def at(self, earliest: float, latest: float) -> list[CallNote]:
        return [note for index, note in enumerate(self._notes) if self._was_running(index, earliest, latest)]

    def _was_running(self, index: int, earliest: float, latest: float) -> bool:
        note = self._notes[index]
        if note.started > latest:
            return False
        if note.ended is not None:
            return note.ended >= earliest
        same_agent = (each for each in self._notes if (each.agent, each.folder) == (note.agent, note.folder))
        next_start = min((each.started for each in same_agent if each.started > note.started), default=math.inf)
        # In a pause the owner is likely to be running the very command that was denied.
        if latest < min(note.started + _QUICK_CALL_SECONDS, next_start) and not self.is_paused:
            return True
        if index not in self._has_process:
            self._has_process[index] = self._finds_process(note, next_start)
        return self._has_process[index]

    @cached_property
    def _processes(self) -> list[ListedProcess]:
        return list_processes()

    def _finds_process(self, note: CallNote, next_start: float) -> bool:
        """Whether something that was started in the call's time still runs in its checkout, and is no person's."""
        checkout = _checkout_of(note.folder)
        for listed in self._processes:
            # The kernel rounds a process's start down.
            is_in_time = note.started <= listed.started + _CLOCK_TICK_SECONDS < next_start
            if is_in_time and (process := look_at(listed.pid)):
                is_a_persons = listed.terminal and not agent_of(process.variables, process.names, None)
                if not is_a_persons and _checkout_of(process.folder) == checkout:
                    return True
        return False


def _checkout_of(folder: str) -> str:
    found = locate(folder) if os.path.isdir(folder) else None
    return found.checkout if found else folder


def _call_in(fields: dict[str, Any]) -> CallNote | None:
    """Return the call that a note describes, or None if it is not shaped like one."""
    with suppress(ValueError, TypeError, OverflowError):
        note = CallNote(**fields)
        texts = (note.agent, note.folder, note.command, *note.writes, *note.runs_in)
        if all(isinstance(text, str) and b"\0" not in os.fsencode(text) for text in texts):
            ended = None if note.ended is None else float(note.ended)
            return note._replace(started=float(note.started), ended=ended, words=list(set(note.words)))
    return None
