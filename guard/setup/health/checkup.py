"""What `guard doctor` checks about the user's set-up. Each repository's checks are in `repo_checkup`."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from guard.alerts.outbox import delivery_problems
from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.core.records.journal_text import count
from guard.core.text.redact import escape, safe_text
from guard.core.text.shell import quote
from guard.engine.accept_settings import unapproved_settings_note
from guard.engine.scans import Scans
from guard.engine.selection import error_in
from guard.setup.health import agent_checkup, repo_checkup, system_hints
from guard.setup.service import how_to_start_watcher
from guard.setup.tracing import is_tracing
from guard.store.heartbeat import read_heartbeat
from guard.store.store import Store

Check = Callable[[], Iterable[GuardError]]

# About what one incident needs.
_PROBE_BYTES = 64 << 10


class Complaint(NamedTuple):
    """A problem or a piece of advice, with the check that found it."""

    check: str
    cause: str
    fix: str
    repo: str | None = None


def checkup(
    store: Store, baselines: Iterable[Baseline | GuardError], agents: list[agent_checkup.AgentState] | None = None
) -> tuple[list[Complaint], list[Complaint]]:
    """Problems, and advice."""
    checks = {"store": store_problems, "watcher": _watcher, "tracing": _tracing, "settings": _settings}
    problems = [c for name, check in checks.items() for c in _run(name, partial(check, store))]
    agents = agent_checkup.agent_states(store) if agents is None else agents
    problems += [Complaint("agent", each.cause, each.fix) for each in agents if each.state == "broken"]
    problems += _run("alerts", partial(delivery_problems, store))
    advice = _run("key", partial(_key, store))
    advice += [Complaint("agent", each.cause, each.fix) for each in agents if each.state in ("absent", "unsure")]
    baselines = list(baselines)
    repos = [baseline.repo for baseline in baselines if isinstance(baseline, Baseline)]
    advice += _run("unprotected", partial(_new_clones, store))
    advice += _run("privacy", partial(system_hints.private_folders, store, repos))
    advice += _run("notifications", partial(system_hints.notifications, store))
    advice += _run("wall", system_hints.apparmor)
    for baseline in baselines:
        if isinstance(baseline, GuardError):
            problems.append(Complaint("store", baseline.cause, baseline.fix))
            continue
        repo = None if baseline.repo.is_user else escape(baseline.repo.path)
        try:
            examined = repo_checkup.Examined(store, baseline)
        except (GuardError, OSError) as failure:
            error = error_in(baseline.repo, failure)
            problems.append(Complaint("repository", error.cause, error.fix, repo))
            continue
        for name, check in repo_checkup.CHECKS.items():
            problems += _run(name, partial(check, examined), repo)
        advice += _run("gate", partial(repo_checkup.advice, examined), repo)
    # The watcher and a damaged store tell of the same things again.
    return list({complaint.cause: complaint for complaint in problems}.values()), advice


def _run(name: str, check: Check, repo: str | None = None) -> list[Complaint]:
    """A check that cannot be made is a problem too, and stops no other."""
    errors: list[GuardError] = []
    try:
        errors.extend(check())
    except GuardError as error:
        errors.append(error)
    except OSError as error:
        errors.append(GuardError(safe_text(f"{error.filename}: {error.strerror}."), "Check its permissions."))
    return [Complaint(name, error.cause, error.fix or "Run: guard verify --all", repo) for error in errors]


def store_problems(store: Store) -> Iterator[GuardError]:
    """Found by trying: a watcher has nowhere to write that the store takes no writes."""
    for folder in filter(os.path.isdir, (store.folders.data, store.folders.state)):
        try:
            with tempfile.TemporaryFile(dir=folder) as probe:
                probe.write(os.urandom(_PROBE_BYTES))  # zeros take no room on a disk that compresses
        except OSError as error:
            yield GuardError(
                f"The store {escape(folder)} takes no writes ({error.strerror}), so nothing is journalled or approved.",
                "Make room on its disk, or make it writable, before you stop the watcher: entries wait in its memory.",
            )
            return
    store.journal.take_in_deferred()
    if waiting := len(store.journal.deferred()):
        cause = f"The journal {escape(store.journal.path)} is held, with {count(waiting, 'entry', 'entries')} waiting."
        yield GuardError(cause, "Close the program that has it open, such as a backup or a database browser.")


def _watcher(store: Store) -> Iterator[GuardError]:
    if not store.watcher_is_running():
        yield GuardError("No watcher is running, so nothing is reverted.", f"Run: {how_to_start_watcher()}")
    elif heartbeat := read_heartbeat(store.folders):
        if not heartbeat.package and not heartbeat.stopped:
            yield GuardError("The watcher was started by an older guard, and may send no alerts.", "Run: guard install")
        for path, why in heartbeat.polled.items():
            fix = system_hints.how_to_end_polling()
            yield GuardError(f"The watcher is polling {path}, which is slower: {why}.", fix)
        yield from (GuardError(trouble, "See: guard log -n 10") for trouble in heartbeat.troubles)


def _tracing(store: Store) -> Iterator[GuardError]:
    if not is_tracing(store.folders):
        cause = "Git's tracing is off, so guard cannot tell your own git commands from an agent's."
        yield GuardError(cause, "Run: guard install")


def _settings(store: Store) -> Iterator[GuardError]:
    if note := unapproved_settings_note(store):
        yield GuardError(note, "Run: guard accept --settings")


def _new_clones(store: Store) -> Iterator[GuardError]:
    for repo in Scans(store).new_repositories():
        fix = f"Run: guard protect --new. To leave it so: guard protect --forget {quote(repo.path)}"
        yield GuardError(f"{escape(repo.path)} is new in a scanned folder, and unprotected.", fix)


def _key(store: Store) -> Iterator[GuardError]:
    if store.keys.exist() and not store.keys.is_locked():
        yield GuardError("The approval key has no passphrase, so any process of yours can sign.", "Run: guard key lock")
