"""Folders of signed documents: those that the watcher's key signs, and those that a person has approved."""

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
from guard.system.files import names_in, read_or_empty, read_regular, remove_if_there, stamp_of, write_durably

_MAX_DOCUMENT_BYTES = 256 << 20


def _names_ending(suffix: str, folder: str) -> list[str]:
    return [name.removesuffix(suffix) for name in names_in(folder) if name.endswith(suffix)]


def _problem_of(error: BadEnvelopeError | OSError) -> str:
    """Return words that complete the sentence "The document ..."."""
    if isinstance(error, FileNotFoundError):
        return "is missing"
    return f"cannot be read ({error.strerror})" if isinstance(error, OSError) else str(error)


class Documents:
    """One folder of documents that the watcher's key has signed. They explain and assist, and approve nothing."""

    def __init__(self, kind: str, folder: str, keys: Keys) -> None:
        self.folder = folder
        self._kind, self._keys = kind, keys

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}.json"

    def names(self) -> list[str]:
        return _names_ending(".json", self.folder)

    def load(self, name: str) -> dict[str, Any] | None:
        try:
            data = read_regular(self.path(name), _MAX_DOCUMENT_BYTES)
            body = unseal(self._kind, data, self._keys.last_good_keyring().watcher_keys).body
            if body.get("name") != name:
                raise BadEnvelopeError("belongs to something else")
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (BadEnvelopeError, OSError) as error:
            cause = f"The {self._kind} {self.path(name)} {_problem_of(error)}."
            raise DamagedStoreError(cause, "Run: guard log --check") from None
        return body

    def load_if_sound(self, name: str) -> dict[str, Any] | None:
        try:
            return self.load(name)
        except DamagedStoreError:
            return None

    def save(self, name: str, body: Mapping[str, Any]) -> str:
        """Returns the digest."""
        envelope, digest = seal(self._kind, {**body, "name": name}, self._keys.watcher_key())
        write_durably(self.path(name), envelope)
        return digest

    def remove(self, name: str) -> None:
        remove_if_there(self.path(name))


class Head(NamedTuple):
    """The number and digest of the latest version of a document."""

    sequence: int
    digest: str
    label: str  # says in an error what the document was about


class Approved:
    """One folder of documents that a person has signed: baselines, or settings.

    An old document keeps its valid signature for ever. So each has a sequence number, and the latest number is kept
    apart from it, in a head. Once this object has read a document, it accepts no older one, whatever the head says.
    """

    def __init__(self, kind: str, folder_name: str, repair: str, folders: Folders, keys: Keys) -> None:
        self.folder, self.heads_folder = f"{folders.data}/{folder_name}", f"{folders.state}/{folder_name}"
        self._kind, self._repair, self._keys = kind, repair, keys
        self._latest: dict[str, Head] = {}

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}.json"

    def head_path(self, name: str) -> str:
        return f"{self.heads_folder}/{name}.head"

    def names(self) -> list[str]:
        return sorted({*_names_ending(".json", self.folder), *_names_ending(".head", self.heads_folder)})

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
            about = f" of {escape(latest.label)}" if latest.label else ""
            cause = f"The {self._kind}{about} {_problem_of(error)}: {self.path(name)}"
            raise DamagedStoreError(cause, self._repair) from None
        self._latest[name] = Head(sequence, opened.digest, head.label)
        return opened

    def _open(self, name: str) -> Opened:
        data = read_regular(self.path(name), _MAX_DOCUMENT_BYTES)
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
