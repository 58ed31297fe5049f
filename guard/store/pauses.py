"""Pauses. Starting one takes the approval key; anyone may end one."""

import os
import time

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from guard.core.decision.decide import Pause
from guard.core.errors import DamagedStoreError
from guard.core.records.envelope import BadEnvelopeError, seal, unseal
from guard.store.keys import Keys
from guard.store.locks import Locks
from guard.system.files import names_in, read_regular, remove_if_there, write_durably


class Pauses:
    """The signed pauses of each repository. Each has a file of its own, so none can end or replace another."""

    def __init__(self, folder: str, keys: Keys, locks: Locks) -> None:
        self._folder, self._keys, self._locks = folder, keys, locks

    def active(self, repo_id: str) -> Pause | None:
        """Return all the pauses in force there, as one. It has a `lock` only if each of them is a command's."""
        pauses = [pause for path in self._paths(repo_id) if (pause := self._in_force(repo_id, path))]
        if not pauses:
            return None
        return Pause(
            since=min(pause.since for pause in pauses),
            until=max(pause.until for pause in pauses),
            worktrees=tuple(worktree for pause in pauses for worktree in pause.worktrees),
            lock=pauses[0].lock if all(pause.lock for pause in pauses) else "",
        )

    def start(self, repo_id: str, pause: Pause, key: Ed25519PrivateKey) -> None:
        """Sign and start one person's pause, which names at most one worktree."""
        self.remove_ended(repo_id)
        row = [pause.since, pause.until, next(iter(pause.worktrees), None), pause.lock]
        path = f"{self._folder}/{repo_id}.{os.urandom(4).hex()}.json"
        write_durably(path, seal("pause", {"name": repo_id, "pause": row}, key)[0])

    def end(self, repo_id: str) -> None:
        """Ends every pause there."""
        for path in self._paths(repo_id):
            remove_if_there(path)

    def remove_ended(self, repo_id: str) -> None:
        for path in self._paths(repo_id):
            if not self._in_force(repo_id, path):
                remove_if_there(path)

    def _paths(self, repo_id: str) -> list[str]:
        try:
            names = names_in(self._folder)
        except OSError:  # a pause that cannot be read is no pause
            return []
        return [f"{self._folder}/{name}" for name in names if name.startswith(f"{repo_id}.") and name.endswith("json")]

    def _in_force(self, repo_id: str, path: str) -> Pause | None:
        # A forged or damaged pause is no pause.
        try:
            data = read_regular(path, 65536)
            current = self._keys.last_good_keyring().current
            body = unseal("pause", data, {current.fingerprint: current.approval}).body
        except (OSError, BadEnvelopeError, DamagedStoreError):
            return None
        since, until, worktree, lock = body["pause"]
        # A clock that was set back ends the pause, where it would otherwise lengthen it.
        is_now = body["name"] == repo_id and since <= time.time() < until
        if not is_now or (lock and not self._locks.is_held(lock)):
            return None
        return Pause(since, until, (worktree,) if worktree else (), lock)
