"""What the gate tells about guard itself, seldom enough that it is read."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress

from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.core.model.snapshot import Repo, digest_of
from guard.core.rules.gate import GATE_SCRIPT
from guard.core.text.redact import escape
from guard.core.text.shell import quote
from guard.store.store import Store
from guard.system.files import stamp_of

_MOST_NOTED_KEYS = 200


def mention_stopped_watcher(store: Store, baseline: Baseline) -> None:
    """Say that no watcher runs: once an hour for all repositories together, and never if that cannot be noted."""
    if baseline.policy.mode == "alert" or store.watcher_is_running():
        return
    notes = store.notes("stopped-watcher")
    if notes.written_at("mentioned") is None and notes.save("mentioned"):
        print("guard: no watcher is running, so nothing is reverted. To start it, see: guard status", file=sys.stderr)


def keys_refused_before(store: Store, keys: Iterable[str]) -> list[str]:
    """Note that these config keys have stopped work, and return those that did so before, in any repository."""
    notes, unique = store.notes("refused-keys"), list(dict.fromkeys(keys))
    return [key for key in unique[:_MOST_NOTED_KEYS] if not notes.is_first_time(key)]


def report_agent_in_moved_repository(store: Store, repo: Repo) -> None:
    """Raise one alert for each move, however many agents it stops. A person reads the refusal for themselves."""
    from guard.alerts.outbox import send_soon  # a clean check stays light
    from guard.engine.approver import agent_calling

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
