"""Passes: a person's leave for one refused command to run once.

A pass is signed with the approval key. It lies in the git directory, which whoever commits can write to even where a
sandbox keeps the store read-only, and to use it is to remove it.
"""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from guard.core.model.reach import Operation
from guard.core.model.snapshot import SMALL_FILE_BYTES, Repo
from guard.core.records.envelope import BadEnvelopeError, seal, unseal
from guard.store.notes import note_name
from guard.store.store import Store
from guard.system.files import names_in, read_or_empty, remove_if_there, stamp_of, write_quickly

PASS_HOURS = 24
_PREFIX = "guard-pass-"
# From an agent's hook to the gate: the user may be asked, and the project's checks may take long.
_HANDED_ON_SECONDS = 15 * 60


def command_id(*parts: object) -> str:
    """Return a name for one command in one place."""
    return note_name(ascii(parts))


class Passes:
    """The passes of one repository, or of what belongs to none."""

    def __init__(self, store: Store, repo: Repo) -> None:
        self._store, self._repo, self._folder = store, repo, repo.git_dir or store.folders.state

    def _path(self, name: str) -> str:
        return f"{self._folder}/{_PREFIX}{name}"

    def grant(self, command: str, rule: str, key: Ed25519PrivateKey) -> None:
        self.remove(older_than=PASS_HOURS * 3600)
        body = {"repo": self._repo.id, "command": command, "rule": rule, "time": time.time()}
        write_quickly(self._path(command), seal("pass", body, key)[0])

    def remove(self, older_than: float = 0) -> None:
        for name in names_in(self._folder):
            stamp = stamp_of(path := f"{self._folder}/{name}") if name.startswith(_PREFIX) else None
            if stamp and abs(time.time() - stamp.written_at) >= older_than:
                remove_if_there(path)

    def use(self, command: str, hand_on_to: Iterable[tuple[str, Operation]] = ()) -> bool:
        """Use up the pass of this command, if it has one. An agent's hook hands it on to the gate of some checkouts."""
        envelope, body = self._read(command)
        if body.get("command") != command or not self._spend(command, envelope):
            return False
        for checkout, operation in hand_on_to:
            with suppress(OSError):  # the gate then refuses, with an incident of its own
                write_quickly(self._path(command_id(checkout, operation)), envelope)
        return True

    def use_handed_on(self, checkout: str, operation: Operation, rules: Iterable[str]) -> bool:
        """Use up what an agent's hook has left for the gate, which has found these rules broken."""
        envelope, body = self._read(name := command_id(checkout, operation))
        stamp = stamp_of(self._path(name))
        if not body or not stamp or abs(time.time() - stamp.written_at) > _HANDED_ON_SECONDS:
            return False
        is_about_these = body["rule"] in rules or not body["rule"].startswith("checks/")
        was_used_by_hook = self._store.notes("used-passes").load(note_name(command_id(body["command"], envelope)))
        return is_about_these and was_used_by_hook is not None and self._spend(name, envelope)

    def _read(self, name: str) -> tuple[bytes, dict[str, Any]]:
        """Return the envelope and its body, which is empty unless the pass is sound and in date."""
        envelope = read_or_empty(self._path(name), SMALL_FILE_BYTES)
        with suppress(BadEnvelopeError):  # there is none, or no person has signed it
            keyring = self._store.keys.keyring()
            body, _, signer = unseal("pass", envelope, keyring.approval_keys)
            is_in_date = abs(time.time() - body["time"]) < PASS_HOURS * 3600
            if signer == keyring.current.fingerprint and body["repo"] == self._repo.id and is_in_date:
                return envelope, body
        return envelope, {}

    def _spend(self, name: str, envelope: bytes) -> bool:
        try:
            os.unlink(self._path(name))  # of two at once, only one succeeds
        except OSError:
            return False
        # Where the store takes a note, a copy that is put back does not work either.
        return self._store.notes("used-passes").is_first_time(command_id(name, envelope))
