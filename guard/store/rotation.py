"""Replaces guard's keys. What was validly signed until now is carried over, and nothing older."""

from contextlib import AbstractContextManager, suppress

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from guard.core.errors import DamagedStoreError
from guard.store.store import Store, journalled_approval


def rotate_keys(store: Store, old_key: Ed25519PrivateKey | None, passphrase: str) -> Ed25519PrivateKey:
    """Return the new approval key. Without the old one to vouch for it, the watcher and the gates will not follow."""
    with store.locks.hold("keys"):
        old = store.keys.keyring().current.fingerprint
        carried = set()
        for documents in (store.baselines, store.approved_settings):
            for name in documents.names():
                with suppress(DamagedStoreError):  # it stays as untrusted as it was
                    if opened := documents.load(name):
                        carried.add(opened.digest)
        if old_key:
            store.keys.require_current(old_key)

        def journalled(new: str) -> AbstractContextManager[None]:
            command, severity = ("key rotate", "high") if old_key else ("key rotate --lost", "critical")
            return journalled_approval(store, command, detail=f"key {new} replaces {old}", severity=severity)

        if _can_journal(store):
            return store.keys.add_generation(old_key, carried, passphrase, keep_history=True, around=journalled)
        key = store.keys.add_generation(old_key, carried, passphrase, keep_history=True)
        with journalled(store.keys.keyring().current.fingerprint):
            return key


def _can_journal(store: Store) -> bool:
    """Rotation is also the repair for a lost watcher's key, without which no entry can be signed."""
    try:
        store.keys.watcher_key()
    except DamagedStoreError:
        return False
    return True
