"""What the gate tells about guard itself, seldom enough that it is read."""

import os
import sys
import time
from contextlib import suppress

from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.core.model.snapshot import Repo, digest_of
from guard.core.rules.gate import GATE_SCRIPT
from guard.core.text.redact import escape
from guard.core.text.shell import quote
from guard.store.store import Store
from guard.system.files import stamp_of, write_quickly

_REMINDER_SECONDS = 3600


def mention_stopped_watcher(store: Store, baseline: Baseline) -> None:
    """One line an hour for all repositories together, and none where the time cannot be noted."""
    if baseline.policy.mode == "alert" or store.watcher_is_running():
        return
    note = f"{store.folders.state}/watcher-mentioned"
    if (stamp := stamp_of(note)) and abs(time.time() - stamp.written_at) < _REMINDER_SECONDS:
        return
    with suppress(OSError):  # an agent's sandbox may keep the store read-only
        write_quickly(note, b"")
        print("guard: no watcher is running, so nothing is reverted. To start it, see: guard status", file=sys.stderr)


def report_agent_in_moved_repository(store: Store, repo: Repo) -> None:
    """One alert for each move, however many agents it stops. A person reads the refusal for themselves."""
    from guard.alerts.outbox import send_soon  # a clean check stays light
    from guard.engine.approval import agent_calling

    where = repo.git_dir.removesuffix("/.git")
    with suppress(GuardError, OSError):  # the refusal stands without it
        if agent := agent_calling(store):
            move = f"{repo.id} {stamp_of(repo.absolute(GATE_SCRIPT))}"  # `guard protect` writes the script afresh
            entry = {
                "kind": "gate",
                "id": digest_of(os.fsencode(move))[:10],  # the journal takes an id once
                "repo": escape(where),
                "repo_id": repo.id,
                "detail": f"it was moved or copied, so commits are blocked, and an agent ({agent.name}) is waiting",
                "severity": "high",
                "fix": f"Review it and protect it in its new place with: guard protect {quote(where)}",
                "alert": True,
            }
            store.journal.append_all([entry])
            send_soon(store)
