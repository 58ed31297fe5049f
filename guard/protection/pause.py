"""Starts and ends pauses. In one, the watcher holds whatever it cannot pin on an agent or another worktree."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from guard.core.baseline import Baseline
from guard.core.decision import Pause
from guard.core.errors import GuardError
from guard.core.redact import escape
from guard.protection.approval import calling_worktree
from guard.protection.inspection import Inspection
from guard.protection.verdicts import await_verdicts
from guard.protection.verify import verify
from guard.store.clock import timestamp
from guard.store.store import Store

LONGEST_PAUSE_SECONDS = 24 * 3600
_LONGEST_COMMAND_SECONDS = 3600


def start_pause(
    store: Store, baselines: Sequence[Baseline], seconds: float, key: Ed25519PrivateKey, why: str, lock: str = ""
) -> Pause:
    pause = Pause(time.time(), time.time() + seconds, escape(calling_worktree()) or None, lock)
    paths = [escape(baseline.repo.path) for baseline in baselines if not baseline.repo.is_user]
    # Journalled first, so that no pause is off the record. `guard allow` sends its one message at its end.
    store.journal.append(
        "pause",
        repo=paths[0] if len(paths) == 1 else None,
        detail=f"paused{' everywhere' * (len(paths) > 1)} {why}",
        event="start",
        until=timestamp(pause.until),
        alert=not lock,
    )
    for baseline in baselines:
        store.pauses.start(baseline.repo.id, pause, key)
    return pause


def judged_under_pause(store: Store, baseline: Baseline) -> Inspection:
    """What came in a pause's last moment is still to be held, so this waits for the watcher."""
    return await_verdicts(store, verify(store, baseline))


def end_pause(store: Store, baseline: Baseline) -> Inspection | None:
    """Returns what stands now, if that can be told."""
    inspection = None
    with suppress(GuardError, OSError):  # a pause must end even where its repository cannot be checked
        inspection = judged_under_pause(store, baseline)
    store.pauses.end(baseline.repo.id)
    if not baseline.repo.is_user:
        store.journal.append("pause", repo=escape(baseline.repo.path), detail="resumed", event="end")
    return inspection


@contextmanager
def paused_for_command(
    store: Store, baselines: Sequence[Baseline], key: Ed25519PrivateKey, command: str
) -> Iterator[Pause]:
    """A timed pause that it interrupts goes on afterwards."""
    earlier = {baseline.repo.id: store.pauses.active(baseline.repo.id) for baseline in baselines}
    lock = f"allow-{os.urandom(4).hex()}"
    with store.locks.hold(lock):
        try:
            yield start_pause(store, baselines, _LONGEST_COMMAND_SECONDS, key, f"for: {command}", lock)
        finally:
            for repo_id, pause in earlier.items():
                store.pauses.start(repo_id, pause, key) if pause else store.pauses.end(repo_id)
            os.unlink(f"{store.folders.state}/locks/{lock}")
