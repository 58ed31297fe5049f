"""The runs that are going on or waiting.

A note counts while its process lives, so a crash frees the turn. A lock would not do: the command
takes guard's place, and would either close the lock or hand it to every daemon that it starts.
"""

import json
import os
import time
from contextlib import suppress
from typing import Literal, NamedTuple

import psutil

from guard.core.model.snapshot import Repo
from guard.core.text.redact import escape
from guard.store.store import Store
from guard.system.files import make_private_folder, names_in, read_or_empty, remove_if_there

RunRole = Literal["writer", "reader", "waiting"]
_SAME_START_SECONDS = 0.05


class Run(NamedTuple):
    """One `guard run` that is going on or waiting."""

    role: RunRole
    agent: str
    workspace: str  # its name
    path: str
    since: float
    pid: int
    # A process's start, by the clock and since boot. Setting the clock moves one, and which depends on the system.
    started: tuple[float, float]

    def describe(self) -> str:
        return f"{escape(self.agent)} (pid {self.pid})"

    def is_alive(self) -> bool:
        with suppress(psutil.Error):  # the process has ended
            is_same = any(
                abs(a - b) < _SAME_START_SECONDS for a, b in zip(self.started, _start_of(self.pid), strict=True)
            )
            return is_same and psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        return False


def _start_of(pid: int) -> tuple[float, float]:
    started = psutil.Process(pid).create_time()
    return started, started - psutil.boot_time()


def this_run(role: RunRole, agent: str, workspace: str, path: str) -> Run:
    return Run(role, agent, workspace, path, time.time(), os.getpid(), _start_of(os.getpid()))


class Runs:
    """The runs of one repository."""

    def __init__(self, store: Store, repo: Repo) -> None:
        self._folder = f"{store.folders.state}/runs/{repo.id}"

    def alive(self) -> list[Run]:
        """Oldest first."""
        return sorted((run for run in self._notes().values() if run and run.is_alive()), key=lambda run: run.since)

    def _notes(self) -> dict[str, Run | None]:
        notes: dict[str, Run | None] = {}
        for name in filter(str.isdigit, names_in(self._folder)):
            try:
                notes[name] = Run(**json.loads(read_or_empty(f"{self._folder}/{name}", 1 << 16)))
            except (ValueError, TypeError):
                notes[name] = None  # cut short by a power failure
        return notes

    def note(self, run: Run) -> None:
        """The caller holds the repository's workspace lock."""
        for name, old in self._notes().items():
            if not (old and old.is_alive()):
                remove_if_there(f"{self._folder}/{name}")
        make_private_folder(self._folder)
        with open(f"{self._folder}/next", "w") as file:
            json.dump(run._asdict(), file)
        os.rename(file.name, f"{self._folder}/{run.pid}")
