"""Creates the keys and approves the settings as they stand."""

from collections.abc import Callable

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from guard.core.errors import DamagedStoreError, UsageError
from guard.core.settings import parse_settings
from guard.store.store import Store


def start_store(store: Store) -> None:
    """Does nothing to a store that has its keys and settings."""
    if store.keys.exist() and (store.baselines.names() or store.approved_settings_text() is not None):
        return
    with store.locks.hold("keys"):
        text = store.settings_on_disk()
        parse_settings(text, store.folders.settings_file)
        if not store.keys.exist():
            store.keys.add_generation()
        if store.approved_settings_text() is None and not store.keys.is_locked():
            store.save_settings(text, store.keys.approval_key(str))


def approve_settings(store: Store, text: bytes, key: Callable[[], Ed25519PrivateKey], command: str) -> None:
    with store.locks.hold("keys"):
        if not store.keys.exist():
            store.keys.add_generation()
        store.save_settings(text, key())
    store.journal.append("approval", command=command, alert=True)


def keyring_problem(store: Store) -> DamagedStoreError | None:
    try:
        if store.keys.exist() or store.baselines.names():
            store.keys.keyring()
    except DamagedStoreError as error:
        return error
    return None


def start_afresh(store: Store) -> None:
    """New keys for a store whose keyring is lost. Every baseline then has to be signed again."""
    with store.locks.hold("keys"):
        text = store.settings_on_disk()
        parse_settings(text, store.folders.settings_file)
        store.save_settings(text, store.keys.add_generation())
    store.journal.append("approval", command="protect", detail="made new keys for a damaged store", alert=True)


def unapproved_settings_note(store: Store) -> str:
    """Empty while `config.toml` says what was approved. Comments and spacing do not count."""
    path = store.folders.settings_file
    try:
        approved, on_disk = store.approved_settings_text(), store.settings_on_disk()
        if approved in (None, on_disk) or parse_settings(on_disk, path) == store.settings():
            return ""
    except UsageError as error:
        return f"{error.cause} The settings approved earlier stay in force."
    return f"{path} was edited, and the edit is not in force. Review it with: guard accept --settings"
