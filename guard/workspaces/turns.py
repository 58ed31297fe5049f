"""Keeps track of runs, and lets one writing agent in at a time where the repository's policy asks for that.

A run's note counts while its process lives, so a crash frees the turn. A lock would not do: the command
takes guard's place, and would either close the lock or hand it to every daemon that it starts.
"""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NamedTuple

import psutil

from guard.core.errors import GuardError, RefusedError
from guard.core.model.snapshot import Repo
from guard.core.text.redact import escape
from guard.core.text.shell import quote
from guard.engine.approver import agent_calling
from guard.git import locate
from guard.store.store import Store
from guard.store.workspace_records import Records, new_token, put_token
from guard.system.files import names_in, read_or_empty, remove_if_there, write_quickly
from guard.workspaces.commits import Trunk, commits_of, progress_of, trunk_of
from guard.workspaces.inventory import Workspace, workspace_lock, workspaces_of
from guard.workspaces.work import work_in

RunRole = Literal["writer", "reader", "waiting"]
_SAME_START_SECONDS = 0.05

_SHORTEST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.1, 10
_RESTING_SHARE = 20  # a waiting run rests this many times as long as a look takes
_QUEUE = "To queue, add --wait."
_READERS = "Readers are always let in: add --read-only."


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
        """Return the runs whose process lives, oldest first."""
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
        """Note a run, and forget those that have ended. The caller holds the repository's workspace lock."""
        for name, old in self._notes().items():
            if not (old and old.is_alive()):
                remove_if_there(f"{self._folder}/{name}")
        write_quickly(f"{self._folder}/{run.pid}", json.dumps(run._asdict()).encode())


def _taken(by: str, fix: str) -> RefusedError:
    return RefusedError(f"This repository takes one writer at a time, and {by}.", f"{fix} {_READERS}")


def _taken_by_run(run: Run, fix: str) -> RefusedError:
    doing = "is waiting for its turn" if run.role == "waiting" else "is running"
    return _taken(f"{run.describe()} {doing} in {escape(run.workspace)} ({escape(run.path)})", fix)


def _taken_by_workspace(store: Store, workspace: Workspace, why: str, *advice: str) -> RefusedError:
    record, name = workspace.record, quote(workspace.record.name)
    if agent_calling(store):
        # An agent runs the command that it is shown, and this work is another's.
        fix = "That work is not yours to merge or remove: wait until it is merged, or ask the user."
    else:
        fix = f"Merge its work and fetch, or move it to the trash with `guard workspace remove {name}`."
        if workspace.is_clone:
            fix = f"Get its commits with `guard workspace collect {name}`. {fix}"
    return _taken(f"the workspace {escape(record.name)} ({escape(workspace.path)}) {why}", " ".join((fix, *advice)))


def _writers(store: Store, repo: Repo) -> list[Workspace]:
    """Return the workspaces that can have the turn. One that guard neither made nor ran in may be a person's."""
    return [w for w in workspaces_of(store, repo) if w.is_remembered and not w.is_missing and not w.record.read_only]


def _remember(store: Store, worktree: Workspace) -> None:
    records = Records(store)
    if not records.of_worktree(worktree.git_dir):
        identity = locate.identity_of(worktree.common_dir)
        record = worktree.record._replace(token=new_token(), repo_identity=identity)
        records.save(record)
        put_token(worktree.git_dir, record.token)


def _why_unfinished(workspace: Workspace, trunk: Trunk, *, commits_only: bool) -> str:
    try:
        workspace.require_intact()
        progress = progress_of(workspace, commits_of(workspace), trunk)
        if progress.unmerged:
            return f"has unmerged work: {escape(progress.unmerged)}"
        if commits_only:
            return ""
        if progress.stage == "unchanged":
            return "has the turn, and has not committed yet"
        return "has uncommitted work" if work_in(workspace).unsaved else ""
    except GuardError as error:
        return f"cannot be read ({error.cause.rstrip('.')})"


def require_turn_for_new_workspace(store: Store, repo: Repo, trunk: Trunk) -> None:
    """Refuse while another writer has the turn. The caller holds the lock until its own workspace exists."""
    for run in Runs(store, repo).alive():
        if run.role != "reader":
            raise _taken_by_run(run, "Try again when its work is merged or dropped.")
    for workspace in _writers(store, repo):
        if why := _why_unfinished(workspace, trunk, commits_only=False):
            raise _taken_by_workspace(store, workspace, why)


def _obstacle(store: Store, repo: Repo, own: Workspace, run: Run) -> RefusedError | None:
    others = [other for other in Runs(store, repo).alive() if other.pid != run.pid]
    for other in others:
        if other.role == "writer":
            return _taken_by_run(other, _QUEUE)
    waiting = [other for other in others if other.role == "waiting" and other.since < run.since]
    rivals = [workspace for workspace in _writers(store, repo) if workspace.path != own.path]
    if waiting or rivals:
        trunk = trunk_of(repo)
        # Work that has begun may be finished. Otherwise two such workspaces would wait for each other.
        if _why_unfinished(own, trunk, commits_only=True):
            rivals, waiting = [], [other for other in waiting if other.path == own.path]
        for workspace in rivals:
            if why := _why_unfinished(workspace, trunk, commits_only=True):
                return _taken_by_workspace(store, workspace, why, _QUEUE)
    return _taken_by_run(waiting[0], _QUEUE) if waiting else None


def take_turn(
    store: Store, repo: Repo, workspace: Workspace | None, run: Run, *, wait: bool, say: Callable[[str], None]
) -> None:
    """Note the run, once it may begin. Its turn lasts as long as this process."""
    runs, said = Runs(store, repo), ""
    while True:
        with workspace_lock(store, repo):
            started, obstacle = time.monotonic(), None
            if workspace and workspace.is_missing:
                raise GuardError(f"{escape(workspace.path)} has been removed.", "See: guard workspace list")
            baseline = store.baseline(repo.id)
            if workspace and run.role == "writer" and baseline and baseline.policy.writers == "one":
                obstacle = _obstacle(store, repo, workspace, run)
                if not obstacle and not workspace.is_clone:
                    _remember(store, workspace)
            if obstacle and not wait:
                raise obstacle
            runs.note(run._replace(role="waiting") if obstacle else run)
        if not obstacle:
            return
        if obstacle.cause != said:
            say(f"{obstacle.cause} Waiting.")
            said = obstacle.cause
        rest = (time.monotonic() - started) * _RESTING_SHARE
        time.sleep(min(_LONGEST_WAIT_SECONDS, max(_SHORTEST_WAIT_SECONDS, rest)))
