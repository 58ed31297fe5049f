"""The tool calls that agents' hooks have announced, and which of them could have made a change.

Like git's traces, these notes are not signed. They can name an agent, and never the owner.
"""

import json
import math
import os
import re
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from guard.core.config.keys import split_key
from guard.core.model.finding import Finding
from guard.core.model.snapshot import Repo, digest_of, is_within
from guard.core.rules.agents import agent_of
from guard.engine.writers.process import look_at
from guard.git.locate import locate
from guard.store.store import Store
from guard.system.files import names_in, read_regular, remove_if_there, write_quickly
from guard.system.processes import ListedProcess, list_processes

_LONGEST_SECONDS = 900
_KEPT_SECONDS = 120
# A quick call's processes are gone before anybody looks, and the hook that reports its end is yet to run.
_QUICK_CALL_SECONDS = 3
_CLOCK_TICK_SECONDS = 0.02
_MOST_BYTES = 1 << 20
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
    """Checksums, so that no secret in a script is copied to disk."""
    words = list(dict.fromkeys(re.findall(r"[a-z0-9][a-z0-9_-]*", text.lower())))[:_MOST_WORDS]
    return [zlib.crc32(word.encode()) for word in words]


class CallLog:
    """One small file for each call. When the call ends, the time is added to the file's name."""

    def __init__(self, store: Store) -> None:
        self._store, self._folder = store, f"{store.folders.state}/calls"

    def _path(self, call_id: str) -> str:
        return f"{self._folder}/{digest_of(call_id.encode(errors='replace'))[:24]}"

    def begin(self, call_id: str, note: CallNote) -> None:
        with suppress(OSError):  # with a read-only store, the call names nobody
            suffix = "" if note.ended is None else f"-{note.ended:.3f}"
            write_quickly(self._path(call_id) + suffix, json.dumps(note).encode())

    def running(self, call_id: str) -> CallNote | None:
        with suppress(OSError):  # it was never announced
            return _read(self._path(call_id))
        return None

    def end(self, call_id: str) -> CallNote | None:
        path, now, note = self._path(call_id), time.time(), None
        with suppress(OSError):  # it was never announced, or another hook is clearing up too
            note = _read(path)
            if note and not note.stays_running:
                os.rename(path, f"{path}-{now:.3f}")
            for name in names_in(self._folder):
                ended = _end_in(name)
                age = now - (ended or os.lstat(f"{self._folder}/{name}").st_mtime)
                if abs(age) > (_KEPT_SECONDS if ended else _LONGEST_SECONDS):
                    remove_if_there(f"{self._folder}/{name}")
        return note

    def running_calls(self, repo: Repo) -> "RunningCalls":
        notes: list[CallNote] = []
        for _ in range(5):
            with suppress(OSError):  # a call has ended between the listing and the reading
                names = [name for name in names_in(self._folder) if not name.endswith(".tmp")]
                found = {name: _read(f"{self._folder}/{name}") for name in names}
                notes = [note._replace(ended=_end_in(name)) for name, note in found.items() if note]
                break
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


def _end_in(name: str) -> float | None:
    found = re.fullmatch(r"\w+-([0-9]{1,12}\.[0-9]+)", name)
    return float(found[1]) if found else None


def _content_of(path: str) -> bytes:
    try:
        return read_regular(path, _MOST_BYTES)
    except FileNotFoundError:
        raise
    except OSError:
        return b""


def _read(path: str) -> CallNote | None:
    """None if it is not shaped like a note."""
    with suppress(ValueError, TypeError, OverflowError, RecursionError):
        note = CallNote(*json.loads(_content_of(path)))
        texts = (note.agent, note.folder, note.command, *note.writes, *note.runs_in)
        if all(isinstance(text, str) and b"\0" not in os.fsencode(text) for text in texts):
            return note._replace(started=float(note.started), words=list(set(note.words)))
    return None
