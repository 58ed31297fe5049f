"""The approval key, the watcher's key, and the keyring that links each generation to the last."""

import json
import os
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from guard.core.errors import DamagedStoreError, GuardError, RefusedError
from guard.core.records.envelope import BadEnvelopeError, fingerprint, seal, unseal
from guard.store.clock import timestamp
from guard.store.folders import Folders
from guard.system.files import names_in, read_or_empty, read_regular, remove_if_there, stamp_of, write_durably

_MAX_KEY_FILE_BYTES = 64 << 20
START_AFRESH = "Restore guard's folders from a backup, or review and sign afresh with: guard protect"

# Wraps the write that makes a key or a document count, and is told its fingerprint or digest beforehand.
AroundWrite = Callable[[str], AbstractContextManager[object]]
# Each salt is used once, so the derived key is too, and a fixed nonce is safe.
_NONCE = bytes(12)


class Generation(NamedTuple):
    """One approval key, and the watcher's key that was made with it."""

    approval: bytes  # public keys
    watcher: bytes
    endorsed: bool  # signed by the generation before, not by itself
    carried: frozenset[str]  # digests of what earlier keys signed and is still current
    time: str

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.approval)


class Keyring(NamedTuple):
    """Every generation of keys, oldest first."""

    generations: tuple[Generation, ...]

    @property
    def current(self) -> Generation:
        return self.generations[-1]

    @property
    def approval_keys(self) -> dict[str, bytes]:
        return {generation.fingerprint: generation.approval for generation in self.generations}

    @property
    def watcher_keys(self) -> dict[str, bytes]:
        return {fingerprint(generation.watcher): generation.watcher for generation in self.generations}

    def descends_from(self, pinned: str) -> bool:
        for generation in reversed(self.generations):
            if generation.fingerprint == pinned:
                return True
            if not generation.endorsed:
                break
        return False

    @classmethod
    def parse(cls, text: bytes) -> "Keyring":
        generations: list[Generation] = []
        for line in text.splitlines():
            signer_hex, _, envelope = line.partition(b" ")
            signer = bytes.fromhex(signer_hex.decode())
            body = unseal("key", envelope, {fingerprint(signer): signer}).body
            approval, watcher = bytes.fromhex(body["approval"]), bytes.fromhex(body["watcher"])
            endorsed = bool(generations) and signer == generations[-1].approval
            if not endorsed and signer != approval:
                raise BadEnvelopeError("holds a key that nothing vouches for")
            generations.append(Generation(approval, watcher, endorsed, frozenset(body["carried"]), body["time"]))
        if not generations:
            raise BadEnvelopeError("is empty")
        return cls(tuple(generations))


class Keys:
    """Once it has read a keyring, it accepts only that keyring's descendants."""

    def __init__(self, folders: Folders, pinned: str = "") -> None:
        self.folder = f"{folders.data}/keys"
        self._keyring_file, self._pin_file = f"{self.folder}/keyring", f"{folders.state}/key"
        self._pinned = pinned
        self._read: tuple[object, Keyring] | None = None
        self._private: dict[bytes, Ed25519PrivateKey] = {}

    def exist(self) -> bool:
        return os.path.lexists(self._keyring_file) or os.path.lexists(self._pin_file)

    def keyring(self) -> Keyring:
        stamp = stamp_of(self._keyring_file)
        if self._read is None or self._read[0] != stamp:
            keyring = self._load_keyring()
            self._read, self._pinned = (stamp, keyring), keyring.current.fingerprint
        return self._read[1]

    def last_good_keyring(self) -> Keyring:
        try:
            return self.keyring()
        except DamagedStoreError:
            if self._read is None:
                raise
            return self._read[1]

    def _load_keyring(self) -> Keyring:
        pins = read_or_empty(self._pin_file, 4096).decode(errors="replace").split()
        try:
            keyring = Keyring.parse(read_regular(self._keyring_file, _MAX_KEY_FILE_BYTES))
        except OSError as error:
            problem = f"cannot be read ({error.strerror})"
        except BadEnvelopeError as error:
            problem = str(error)
        except (ValueError, LookupError, TypeError):
            problem = "is truncated or garbled"
        else:
            expected = [[self._pinned] if self._pinned else [], pins]
            if all(not pinned or any(map(keyring.descends_from, pinned)) for pinned in expected):
                return keyring
            problem = f"holds the key {keyring.current.fingerprint}, where {self._pinned or pins[0]} is expected"
        raise DamagedStoreError(f"The keyring {self._keyring_file} {problem}.", START_AFRESH)

    def _path(self, role: str, public_key: bytes) -> str:
        return f"{self.folder}/{role}-{fingerprint(public_key)}.key"

    def is_locked(self) -> bool:
        return b'"salt"' in read_or_empty(self._path("approval", self.keyring().current.approval), 4096)

    def approval_key(self, ask_passphrase: Callable[[], str]) -> Ed25519PrivateKey:
        passphrase = ask_passphrase() if self.is_locked() else ""
        return self._load_private("approval", self.keyring().current.approval, passphrase)

    def require_current(self, key: Ed25519PrivateKey) -> None:
        if key.public_key().public_bytes_raw() != self.keyring().current.approval:
            raise GuardError("The key was rotated meanwhile.", "Run the command again.")

    def watcher_key(self) -> Ed25519PrivateKey:
        public_key = self.last_good_keyring().current.watcher
        if public_key not in self._private:
            self._private[public_key] = self._load_private("watcher", public_key, "")
        return self._private[public_key]

    def _load_private(self, role: str, public_key: bytes, passphrase: str) -> Ed25519PrivateKey:
        path = self._path(role, public_key)
        with suppress(ValueError, LookupError, TypeError):  # a file that holds no such key gets the error below
            key = decode_key(read_or_empty(path, 4096), passphrase)
            if key.public_key().public_bytes_raw() == public_key:
                return key
        raise DamagedStoreError(f"The private key {path} is missing or damaged.", "Run: guard key rotate --lost")

    def save_private(self, role: str, key: Ed25519PrivateKey, passphrase: str = "") -> None:
        write_durably(self._path(role, key.public_key().public_bytes_raw()), encode_key(key, passphrase))

    def add_generation(
        self,
        endorser: Ed25519PrivateKey | None = None,
        carried: Collection[str] = (),
        passphrase: str = "",
        *,
        keep_history: bool = False,
        around: AroundWrite = nullcontext,
    ) -> Ed25519PrivateKey:
        """Makes new keys and returns the approval key. Writing the keyring is the one step that counts."""
        approval, watcher = Ed25519PrivateKey.generate(), Ed25519PrivateKey.generate()
        approval_public, watcher_public = (key.public_key().public_bytes_raw() for key in (approval, watcher))
        self.save_private("approval", approval, passphrase)
        self.save_private("watcher", watcher)
        body = {"approval": approval_public.hex(), "watcher": watcher_public.hex(), "carried": sorted(carried)}
        signer = endorser or approval
        envelope, _ = seal("key", {**body, "time": timestamp()}, signer)
        history = read_regular(self._keyring_file, _MAX_KEY_FILE_BYTES) if keep_history else b""

        new_pin = fingerprint(approval_public).encode() + b"\n"
        if old_pins := read_or_empty(self._pin_file, 4096):
            write_durably(self._pin_file, old_pins + new_pin)
        line = signer.public_key().public_bytes_raw().hex().encode() + b" " + envelope
        with around(fingerprint(approval_public)):
            write_durably(self._keyring_file, history + line)
        write_durably(self._pin_file, new_pin)
        self._pinned, self._read = "", None
        self.remove_retired_keys()
        return approval

    def remove_retired_keys(self) -> None:
        current = self.keyring().current
        in_use = (self._path("approval", current.approval), self._path("watcher", current.watcher))
        for name in names_in(self.folder):
            if name.endswith((".key", ".tmp")) and f"{self.folder}/{name}" not in in_use:
                remove_if_there(f"{self.folder}/{name}")


def _apply_cipher(data: bytes, passphrase: str, salt: bytes, *, encrypt: bool) -> bytes:
    import hashlib  # only a passphrase needs these
    import unicodedata

    from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

    secret = unicodedata.normalize("NFKC", passphrase).encode(errors="surrogateescape")
    cipher = ChaCha20Poly1305(hashlib.scrypt(secret, salt=salt, n=1 << 17, r=8, p=1, maxmem=1 << 28, dklen=32))
    return (cipher.encrypt if encrypt else cipher.decrypt)(_NONCE, data, None)


def encode_key(key: Ed25519PrivateKey, passphrase: str) -> bytes:
    seed = key.private_bytes_raw()
    if not passphrase:
        return json.dumps({"seed": seed.hex()}).encode()
    salt = os.urandom(16)
    return json.dumps({"salt": salt.hex(), "seed": _apply_cipher(seed, passphrase, salt, encrypt=True).hex()}).encode()


def decode_key(data: bytes, passphrase: str) -> Ed25519PrivateKey:
    fields = json.loads(data)
    seed = bytes.fromhex(fields["seed"])
    if "salt" in fields:
        try:
            seed = _apply_cipher(seed, passphrase, bytes.fromhex(fields["salt"]), encrypt=False)
        except InvalidTag:
            raise RefusedError("Wrong passphrase.", "If it is lost, run: guard key rotate --lost") from None
    return Ed25519PrivateKey.from_private_bytes(seed)
