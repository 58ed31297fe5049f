"""The tool calls that agents' hooks have announced, and which of them could have made a change.

Like git's traces, these notes are not signed. They can name an agent, and never the owner.
"""

import json
import os
import re
import time
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from guard.core.config import split_key
from guard.core.finding import Finding
from guard.core.snapshot import Repo, digest_of, is_within
from guard.store.store import Store
from guard.system.files import names_in, read_regular, remove_if_there, write_quickly

# How long a call counts that never reported its end, or left something running.
_LONGEST_SECONDS = 900
_KEPT_SECONDS = 120
# The longer a program has run, the less it says that a change came meanwhile.
_TELLING_SECONDS = 60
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
        path = repo.absolute(finding.path)
        is_written = any(is_within(path, target) for target in self.writes)
        section, _, name = split_key(finding.key or "")
        named = f"{section} {name}" if finding.key else " ".join(path.split("/")[-2:])
        is_mentioned = set(word_codes(named)) <= set(self.words)
        return (is_written and not finding.key) or (is_mentioned and (is_written or bool(self.runs_in)))

    def could_make(self, repo: Repo, finding: Finding) -> bool:
        is_near = bool(self.runs_in) if repo.is_user else repo.git_dir in self.runs_in
        return is_near or repo.absolute(finding.path) in self.writes or self.spells_out(repo, finding)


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

    def since(self, earliest: float, repo: Repo) -> list[CallNote]:
        """The calls that had not ended by then. A person who has paused guard counts as one without an agent."""
        notes: list[CallNote] = []
        for _ in range(5):
            with suppress(OSError):  # a call has ended between the listing and the reading
                ends = {name: _end_in(name) for name in names_in(self._folder) if not name.endswith(".tmp")}
                found = (
                    (_read(f"{self._folder}/{name}"), end)
                    for name, end in ends.items()
                    if (end or earliest) >= earliest
                )
                notes = [
                    note._replace(ended=end)
                    for note, end in found
                    if note and time.time() - note.started < _LONGEST_SECONDS
                ]
                break
        if notes and (pause := self._store.pauses.active(repo.id)):
            notes.append(CallNote("", "", "", pause.since, runs_in=(repo.git_dir,)))
        return notes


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


class Suspects(NamedTuple):
    """The calls that could have made a change."""

    calls: list[CallNote]
    is_telling: bool  # whether that is enough to name the agent, if they are all one's


def suspects_among(calls: Iterable[CallNote], repo: Repo, finding: Finding, earliest: float, latest: float) -> Suspects:
    running = [call for call in calls if call.started <= latest and (call.ended is None or call.ended >= earliest)]
    able = [call for call in running if call.could_make(repo, finding)]
    if explicit := [call for call in able if call.spells_out(repo, finding)]:
        return Suspects(explicit, True)
    return Suspects(able, any(not call.stays_running and latest - call.started < _TELLING_SECONDS for call in able))
