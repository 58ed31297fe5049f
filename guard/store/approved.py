"""Documents that a person signed: baselines and settings.

An old document keeps its valid signature for ever. So each has a sequence number, and the latest
number is kept apart from it, in a head.
"""

import json
import os
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from guard.core.errors import DamagedStoreError
from guard.core.records.envelope import BadEnvelopeError, Opened, seal, unseal
from guard.core.text.redact import escape
from guard.store.clock import timestamp
from guard.store.folders import Folders
from guard.store.keys import AroundWrite, Keys
from guard.system.files import names_in, read_or_empty, read_regular, stamp_of, write_durably

MAX_DOCUMENT_BYTES = 256 << 20


class Head(NamedTuple):
    """The number and digest of the latest version of a document."""

    sequence: int
    digest: str
    label: str  # says in an error what the document was about


class Approved:
    """Once it has read a document, it accepts no older one, whatever the head says."""

    def __init__(self, kind: str, folder_name: str, repair: str, folders: Folders, keys: Keys) -> None:
        self.folder, self.heads_folder = f"{folders.data}/{folder_name}", f"{folders.state}/{folder_name}"
        self._kind, self._repair, self._keys = kind, repair, keys
        self._latest: dict[str, Head] = {}

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}.json"

    def head_path(self, name: str) -> str:
        return f"{self.heads_folder}/{name}.head"

    def names(self) -> list[str]:
        documents = (name.removesuffix(".json") for name in names_in(self.folder) if name.endswith(".json"))
        heads = (name.removesuffix(".head") for name in names_in(self.heads_folder) if name.endswith(".head"))
        return sorted({*documents, *heads})

    def stamp(self, name: str) -> object:
        return stamp_of(self.path(name))

    def head(self, name: str) -> Head | None:
        try:
            sequence, digest, label = json.loads(read_or_empty(self.head_path(name), 65536))
            return Head(int(sequence), str(digest), str(label))
        except (ValueError, TypeError, OverflowError, RecursionError):
            return None

    def load(self, name: str) -> Opened | None:
        """Return the verified document, or None if there never was one."""
        # Read against the order of writing: an empty head, the document, its head.
        was_there = os.path.lexists(self.path(name))
        head = self.head(name)
        latest = max(filter(None, (head, self._latest.get(name))), default=Head(0, "", ""))
        if not latest.sequence and not was_there:
            return None
        try:
            opened = self._open(name)
            sequence = opened.body["sequence"]
            if head is None:
                raise BadEnvelopeError(f"has lost its head in {self.heads_folder}, so it may be an old copy")
            if sequence < latest.sequence or (sequence == latest.sequence and opened.digest != latest.digest):
                raise BadEnvelopeError(f"is number {sequence}, replayed in place of number {latest.sequence}")
        except (BadEnvelopeError, OSError) as error:
            problem = str(error)
            if isinstance(error, FileNotFoundError):
                problem = "is missing"
            elif isinstance(error, OSError):
                problem = f"cannot be read ({error.strerror})"
            about = f" of {escape(latest.label)}" if latest.label else ""
            raise DamagedStoreError(f"The {self._kind}{about} {problem}: {self.path(name)}", self._repair) from None
        self._latest[name] = Head(sequence, opened.digest, head.label)
        return opened

    def _open(self, name: str) -> Opened:
        data = read_regular(self.path(name), MAX_DOCUMENT_BYTES)
        keyring = self._keys.keyring()
        opened = unseal(self._kind, data, keyring.approval_keys)
        if opened.signer != keyring.current.fingerprint and opened.digest not in keyring.current.carried:
            raise BadEnvelopeError("was signed by a key that has been rotated out")
        if opened.body.get("name") != name:
            raise BadEnvelopeError("belongs to another repository")
        return opened

    def save(
        self, name: str, label: str, body: Mapping[str, Any], key: Ed25519PrivateKey, around: AroundWrite = nullcontext
    ) -> str:
        """Returns the new document's digest. The caller holds the document's lock."""
        previous = self.head(name)
        if previous is None and not os.path.lexists(self.path(name)):
            self._write_head(name, Head(0, "", label))
        candidates = [previous or Head(0, "", label)]
        try:
            # One ahead of its head if guard was killed between the two writes.
            opened = self._open(name)
            candidates.append(Head(opened.body["sequence"], opened.digest, label))
        except (BadEnvelopeError, OSError):
            pass
        sequence, digest, _ = max(candidates)
        numbered = {**body, "name": name, "sequence": sequence + 1, "previous": digest or None, "time": timestamp()}
        envelope, digest = seal(self._kind, numbered, key)
        with around(digest):
            write_durably(self.path(name), envelope)
            self._write_head(name, Head(sequence + 1, digest, label))
        return digest

    def _write_head(self, name: str, head: Head) -> None:
        write_durably(self.head_path(name), json.dumps(head).encode())
