"""Git reads config as it starts, and each hook as it comes to it. So `chmod -x HOOK; git commit` outruns any revert."""

import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from guard.core.model.reach import Operation
from guard.core.model.snapshot import Repo
from guard.core.rules.agents import Agent, agent_of
from guard.core.syntax.git_command import CommandLine
from guard.git import locate
from guard.store.reverts import Span
from guard.store.store import Store
from guard.system.processes import Ancestor, ancestors, arguments_of, this_moment, uptime, uptime_at, whereabouts_of

# By then even a git on a busy machine has read its config.
_READING_SECONDS = 0.5
_LONGEST_REVERT_SECONDS = 2
_TRACE_ID = r"(?:.*/)?(\d{8}T\d{6}\.\d{6}Z)-\w+-P([0-9a-f]{8})"


class GateProcess(NamedTuple):
    """The process that git has started as the gate. The watcher may be checking on its behalf."""

    pid: int
    folder: str  # git runs its hooks at the top of what it takes for the working tree
    checkout: str  # the one whose index and branch git is using
    environment: Mapping[str, str]

    @classmethod
    def of(cls, pid: int, folder: str, environment: Mapping[str, str]) -> "GateProcess":
        git_dir, checkout = locate.resolve(folder, environment.get("GIT_DIR", "")), ""
        # A test that has inherited a GIT_DIR commits that checkout's index from any folder.
        if os.path.basename(git_dir) == ".git":
            checkout = os.path.dirname(git_dir)
        elif git_dir and locate.git_dir_named_by(folder) != git_dir:
            checkout = locate.named_checkout(git_dir, locate.pointer_text(f"{git_dir}/gitdir"))
        return cls(pid, folder, checkout or folder, environment)

    def agent(self, store: Store) -> Agent | None:
        """Return the agent whose git this is, if it is one's."""
        if marked := agent_of(self.environment, (), ()):
            return marked
        from guard.engine.writers.process import look_at  # a clean commit does not ask

        process = look_at(self.pid)
        return agent_of({}, process.names if process else (), store.settings().agent_processes)


class _CallingGit:
    """The git that has called the gate. Times are seconds of uptime."""

    def __init__(self, process: Ancestor, called_gate: float, *, is_traced: bool = False) -> None:
        """Without a trace its start is not exact: it may have been a shell for a while, and then become git."""
        self.process, self.called_gate, self._is_traced = process, called_gate, is_traced

    def has_met(self, span: Span, operation: Operation) -> bool:
        if span.is_hook:
            # Other hooks of the gate's own event run beside it, and for a push there are no others.
            last_read = uptime() if operation == "push" else self.called_gate
        elif self._is_traced and not (span.is_read_later and operation == "commit"):
            last_read = min(self.process.latest + _READING_SECONDS, self.called_gate)
        else:
            last_read = self.called_gate
        ended_before = (span.until or this_moment()).is_before_start_of(self.process)
        return span.since <= last_read and not ended_before and span.exempt_pid != self.process.pid


def spans_met(store: Store, repo: Repo, operation: Operation, gate: GateProcess) -> list[Span]:
    """Return the reverted changes that the calling git may have met. A revert that is under way is not waited for."""
    spans = [span for span in store.reverts.load(repo.id) if span.reach.alters(operation, gate.checkout)]
    git = _calling_git(gate) if spans else None
    return [span for span in spans if git and git.has_met(span, operation)]


def change_met_by_git(store: Store, repo: Repo, operation: Operation, gate: GateProcess) -> Span | None:
    """Return a change that is gone from the disk, but altered what the git that called this hook has done so far."""
    deadline = time.monotonic() + _LONGEST_REVERT_SECONDS
    while (met := spans_met(store, repo, operation, gate)) and not any(span.until for span in met):
        if time.monotonic() > deadline or not store.locks.is_held(repo.id):
            # Its revert was killed, so nobody will end it. It ends now, and a second try passes.
            store.reverts.add(repo.id, [], ending=this_moment())
            met = spans_met(store, repo, operation, gate)
            break
        time.sleep(0.005)
    return next((span for span in met if span.until), None)


def checkouts_holding(folders: Iterable[str]) -> set[str]:
    """Return the checkouts that these folders lie in. A submodule counts as the checkout around it."""
    checkouts = set()
    for folder in filter(os.path.isabs, set(folders)):
        if not os.path.isdir(folder):
            checkouts.add(folder)  # a worktree that has been moved or removed
        elif found := locate.locate(folder):
            checkouts.add(found.checkout)
    return checkouts


def may_meet_lost_writes(store: Store, repos: Sequence[Repo], gate: GateProcess) -> bool:
    """Whether a write was lost from where the caller is or has been. It spares bystanders the closer look."""
    with_any = [repo for repo in repos if store.lost_writes.has_any(repo.id)]
    if not with_any:
        return False
    folders = [folder for process in ancestors(gate.pid) for folder in whereabouts_of(process.pid)]
    checkouts = {gate.checkout, *checkouts_holding((gate.checkout, *folders))}
    return any(store.lost_writes.has_any(repo.id, checkouts) for repo in with_any)


def named_destination(gate_pid: int) -> Sequence[str]:
    """Return a push's remote and URL. The gate's line does not pass them on, but git's own child has them."""
    hooks = (child for child, parent in pairwise(ancestors(gate_pid)) if parent.name == "git")
    arguments = next((arguments_of(hook.pid) for hook in hooks), [])
    return arguments[-2:] if len(arguments) > 2 else ("", "")


def destination_to_approve(gate: GateProcess) -> tuple[str, str]:
    """Return a push's remote and URL. A remote that has its address from `git -c` counts as that address."""
    name, url = named_destination(gate.pid)
    settings = dict(CommandLine("push", ()).settings(gate.environment))
    is_one_off = f"remote.{name}.url" in settings or f"remote.{name}.pushurl" in settings
    return url if is_one_off else name, url


def _calling_git(gate: GateProcess) -> _CallingGit | None:
    line = list(ancestors(gate.pid))
    git = next((process for process in line if process.name == "git"), None)
    if git is None:
        return None
    called_gate = line[line.index(git) - 1].latest
    # A git that is traced tells its children when it started.
    traced = re.fullmatch(_TRACE_ID, gate.environment.get("GIT_TRACE2_PARENT_SID", ""))
    if traced and int(traced[2], 16) == git.pid:
        from datetime import datetime

        started = uptime_at(datetime.fromisoformat(traced[1]).timestamp())
        if git.earliest <= started <= called_gate:  # or the clock was set meanwhile
            return _CallingGit(git._replace(earliest=started, latest=started), called_gate, is_traced=True)
    return _CallingGit(git, called_gate)
