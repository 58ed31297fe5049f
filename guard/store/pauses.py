"""Pauses. Starting one takes the approval key; anyone may end one."""

import time

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from guard.core.decision import Pause
from guard.core.envelope import BadEnvelopeError, seal, unseal
from guard.core.errors import DamagedStoreError
from guard.store.keys import Keys
from guard.store.locks import Locks
from guard.system.files import read_regular, remove_if_there, write_durably


class Pauses:
    """The signed pause of each repository that has one."""

    def __init__(self, folder: str, keys: Keys, locks: Locks) -> None:
        self._folder, self._keys, self._locks = folder, keys, locks

    def _path(self, repo_id: str) -> str:
        return f"{self._folder}/{repo_id}.json"

    def active(self, repo_id: str) -> Pause | None:
        """A forged or damaged pause is no pause."""
        try:
            data = read_regular(self._path(repo_id), 65536)
            current = self._keys.last_good_keyring().current
            body = unseal("pause", data, {current.fingerprint: current.approval}).body
        except (OSError, BadEnvelopeError, DamagedStoreError):
            return None
        since, until, worktree, lock = body["pause"]
        pause = Pause(since=since, until=until, worktree=worktree, lock=lock)
        # A clock that was set back ends the pause, where it would otherwise lengthen it.
        is_now = body["name"] == repo_id and pause.since <= time.time() < pause.until
        return pause if is_now and (not pause.lock or self._locks.is_held(pause.lock)) else None

    def start(self, repo_id: str, pause: Pause, key: Ed25519PrivateKey) -> None:
        row = [pause.since, pause.until, pause.worktree, pause.lock]
        write_durably(self._path(repo_id), seal("pause", {"name": repo_id, "pause": row}, key)[0])

    def end(self, repo_id: str) -> None:
        remove_if_there(self._path(repo_id))
