"""Starts and ends pauses. In one, the watcher holds whatever it cannot pin on an agent or another worktree."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from guard.core.decision.decide import Pause
from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.core.text.redact import escape
from guard.engine.approver import calling_worktree
from guard.engine.check import Report
from guard.engine.inspection import Inspection
from guard.engine.selection import Selection
from guard.engine.verify import after_the_watcher, verify
from guard.store.clock import timestamp
from guard.store.store import Store

LONGEST_PAUSE_SECONDS = 24 * 3600
_LONGEST_COMMAND_SECONDS = 3600


def start_pause(
    store: Store, baselines: Sequence[Baseline], seconds: float, key: Ed25519PrivateKey, why: str, lock: str = ""
) -> Pause:
    worktree = escape(calling_worktree())
    pause = Pause(time.time(), time.time() + seconds, (worktree,) if worktree else (), lock)
    repos = [baseline.repo for baseline in baselines if not baseline.repo.is_user]
    # Journalled first, so that no pause is off the record. `guard allow` sends its one message at its end.
    store.journal.append(
        "pause",
        repo=repos[0] if len(repos) == 1 else None,
        detail=f"paused{' everywhere' if len(repos) > 1 else ''} {why}",
        event="start",
        until=timestamp(pause.until),
        alert=not lock,
    )
    for baseline in baselines:
        store.pauses.start(baseline.repo.id, pause, key)
    return pause


def judged_under_pause(store: Store, baseline: Baseline) -> Report:
    """What came in a pause's last moment is still to be held, so this waits for the watcher."""
    return after_the_watcher(verify(store, Selection.of(baseline)), low_ones_too=True).require_sound()


def end_pause(store: Store, baseline: Baseline) -> Inspection | None:
    """Returns what stands now, if that can be told."""
    inspection = None
    with suppress(GuardError, OSError):  # a pause must end even where its repository cannot be checked
        (inspection,) = judged_under_pause(store, baseline).inspections
    store.pauses.end(baseline.repo.id)
    if not baseline.repo.is_user:
        store.journal.append("pause", repo=baseline.repo, detail="resumed", event="end")
    return inspection


@contextmanager
def paused_for_command(
    store: Store, baselines: Sequence[Baseline], key: Ed25519PrivateKey, command: str
) -> Iterator[Pause]:
    """Pause for as long as a lock is held, so that the pause also ends if guard is killed."""
    lock = f"allow-{os.urandom(4).hex()}"
    with store.locks.hold(lock):
        try:
            yield start_pause(store, baselines, _LONGEST_COMMAND_SECONDS, key, f"for: {command}", lock)
        finally:
            os.unlink(f"{store.folders.state}/locks/{lock}")
            for baseline in baselines:
                store.pauses.remove_ended(baseline.repo.id)
