"""The list of health checks. `guard doctor` makes them all, and `guard status` the quick ones.

Those about one repository are written in `repo_checkup`, and those about one operating system in `system_hints`.
"""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from guard.alerts.outbox import delivery_problems
from guard.core.errors import GuardError, explained
from guard.core.model.snapshot import Repo
from guard.core.records.journal_text import count
from guard.core.text.redact import escape
from guard.core.text.shell import quote
from guard.engine.accept_settings import unapproved_settings_edit
from guard.engine.scans import Scans
from guard.engine.selection import Selection
from guard.setup.health import repo_checkup, system_hints
from guard.setup.health.agent_checkup import AgentState
from guard.setup.health.repo_checkup import Examined
from guard.setup.service import how_to_start_watcher
from guard.setup.settings_links import unapproved_links
from guard.setup.tracing import is_tracing
from guard.store.heartbeat import older_watcher, read_heartbeat
from guard.store.store import Store

Subject = TypeVar("Subject")

# About what one incident needs.
_PROBE_BYTES = 64 << 10


class Complaint(NamedTuple):
    """A problem or a piece of advice, with the check that found it."""

    check: str
    cause: str
    fix: str
    repo: str | None = None


class Setup(NamedTuple):
    """The subject of the checks that are not about one repository."""

    store: Store
    repos: Sequence[Repo] = ()
    agents: Sequence[AgentState] = ()


@dataclass(frozen=True)
class Check(Generic[Subject]):
    """One way in which guard may not be working."""

    name: str  # in the JSON of `doctor`
    find: Callable[[Subject], Iterable[GuardError]]
    is_advice: bool = False
    in_status: bool = False

    def run(self, subject: Subject, repo: str | None = None) -> list[Complaint]:
        """Make the check. One that cannot be made is a problem too, and stops no other."""
        errors: list[GuardError] = []
        try:
            errors.extend(self.find(subject))
        except GuardError as error:
            errors.append(error)
        except OSError as error:
            errors.append(explained(error))
        return [Complaint(self.name, error.cause, error.fix or "Run: guard verify --all", repo) for error in errors]


def checkup(
    store: Store, selection: Selection, agents: Sequence[AgentState]
) -> tuple[list[Complaint], list[Complaint]]:
    """Make every check. Return the problems, and the advice."""
    problems: list[Complaint] = []
    advice: list[Complaint] = []

    def run(checks: Iterable[Check[Subject]], subject: Subject, repo: str | None = None) -> None:
        for check in checks:
            complaints = advice if check.is_advice else problems
            complaints.extend(check.run(subject, repo))

    run(SETUP_CHECKS, Setup(store, [baseline.repo for baseline in selection.baselines], agents))
    problems += [Complaint("store", error.cause, error.fix) for error in selection.errors]
    for baseline in selection.baselines:
        repo = None if baseline.repo.is_user else escape(baseline.repo.path)
        try:
            examined = Examined(store, baseline)
        except GuardError as error:
            problems.append(Complaint("repository", error.cause, error.fix, repo))
        else:
            run(REPO_CHECKS, examined, repo)
    # The watcher and a damaged store tell of the same things again.
    return list({complaint.cause: complaint for complaint in problems}.values()), advice


def _store(setup: Setup) -> Iterator[GuardError]:
    """Found by trying: a watcher has nowhere to write that the store takes no writes."""
    store = setup.store
    for folder in filter(os.path.isdir, (store.folders.data, store.folders.state)):
        try:
            with tempfile.TemporaryFile(dir=folder) as probe:
                probe.write(os.urandom(_PROBE_BYTES))  # zeros take no room on a disk that compresses
        except OSError as error:
            yield GuardError(
                f"The store {escape(folder)} takes no writes ({error.strerror}), so nothing is logged or approved.",
                "Make room on its disk, or make it writable, before you stop the watcher: entries wait in its memory.",
            )
            return
    store.journal.take_in_spool()
    if waiting := len(store.spool.waiting()):
        cause = f"The journal {escape(store.journal.path)} is held, with {count(waiting, 'entry', 'entries')} waiting."
        yield GuardError(cause, "Close the program that has it open, such as a backup or a database browser.")


def _watcher(setup: Setup) -> Iterator[GuardError]:
    if not setup.store.watcher_is_running():
        yield GuardError("No watcher is running, so nothing is reverted.", f"Run: {how_to_start_watcher()}")
    elif heartbeat := read_heartbeat(setup.store.folders):
        for path, why in heartbeat.polled.items():
            fix = system_hints.how_to_end_polling()
            yield GuardError(f"The watcher is polling {path}, which is slower: {why}.", fix)


def _watchers_troubles(setup: Setup) -> Iterator[GuardError]:
    if older := older_watcher(setup.store):
        yield older
    if setup.store.watcher_is_running() and (heartbeat := read_heartbeat(setup.store.folders)):
        for trouble in heartbeat.troubles:
            yield GuardError(trouble, "See: guard log -n 10")


def _tracing(setup: Setup) -> Iterator[GuardError]:
    if not is_tracing(setup.store.folders):
        cause = "Git's tracing is off, so guard cannot tell your own git commands from an agent's."
        yield GuardError(cause, "Run: guard install")


def _settings(setup: Setup) -> Iterator[GuardError]:
    if edit := unapproved_settings_edit(setup.store):
        yield edit


def _agents_that_are(setup: Setup, *states: str) -> list[GuardError]:
    return [GuardError(each.cause, each.fix) for each in setup.agents if each.state in states]


def _settings_links(setup: Setup) -> Iterator[GuardError]:
    for path, target in unapproved_links(setup.store).items():
        cause = f"{escape(path)} now leads to {escape(target)}, where guard may not mend it."
        yield GuardError(cause, "To approve the link, run: guard install")


def _new_clones(setup: Setup) -> Iterator[GuardError]:
    for repo in Scans(setup.store).new_repositories():
        fix = f"Run: guard protect --new. To leave it so: guard protect --forget {quote(repo.path)}"
        yield GuardError(f"{escape(repo.path)} is new in a scanned folder, and unprotected.", fix)


def _key(setup: Setup) -> Iterator[GuardError]:
    if setup.store.keys.exist() and not setup.store.keys.is_locked():
        yield GuardError("The approval key has no passphrase, so any process of yours can sign.", "Run: guard key lock")


SETUP_CHECKS: tuple[Check[Setup], ...] = (
    Check("store", _store, in_status=True),
    Check("watcher", _watcher),
    Check("watcher", _watchers_troubles, in_status=True),
    Check("tracing", _tracing),
    Check("settings", _settings, in_status=True),
    Check("agent", lambda setup: _agents_that_are(setup, "broken")),
    Check("agent", _settings_links),
    Check("alerts", lambda setup: delivery_problems(setup.store), in_status=True),
    Check("key", _key, is_advice=True),
    Check("agent", lambda setup: _agents_that_are(setup, "absent", "unsure"), is_advice=True),
    Check("unprotected", _new_clones, is_advice=True),
    Check("privacy", lambda setup: system_hints.private_folders(setup.store, setup.repos), is_advice=True),
    Check("notifications", lambda setup: system_hints.notifications(setup.store), is_advice=True),
    Check("wall", lambda setup: system_hints.apparmor(), is_advice=True),
)
# `status` makes this one, and counts what it finds.
GATE_CHECK: Check[Examined] = Check("gate", repo_checkup.gate_problems)
REPO_CHECKS: tuple[Check[Examined], ...] = (
    Check("findings", repo_checkup.findings),
    Check("hooks", repo_checkup.hooks),
    Check("worktree-hooks", repo_checkup.missing_hooks),
    Check("notice", repo_checkup.notices),
    Check("global", repo_checkup.global_coverage),
    Check("lfs", repo_checkup.lfs_upload),
    GATE_CHECK,
    Check("worktree-path", repo_checkup.leads_into_worktree),
    Check("lock", repo_checkup.stale_locks),
    Check("credentials", repo_checkup.credentials),
    Check("gate", repo_checkup.missing_gate, is_advice=True),
)
