"""Creates the keys, and approves the settings: as they stand at first use, and after an edit."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from guard.alerts.destinations import (
    SettingsDocument,
    changed_source_file,
    describe_changes,
    load_document,
    read_sources,
    save_document,
    targets_of,
)
from guard.core.errors import DamagedStoreError, GuardError, UsageError
from guard.core.records.settings import KEY_OF_FIELD, Settings, parse_settings
from guard.store.store import Store, journalled_approval
from guard.system.files import write_durably

_LOCK = "keys"


class SettingsEdit(NamedTuple):
    """Settings that are not signed yet."""

    document: SettingsDocument
    replaces: bytes | None = None  # the text of config.toml, where guard itself is to write the new one


def start_store(store: Store) -> None:
    """Make the keys and sign the settings, unless the store has them."""
    if store.keys.exist() and (store.baselines.names() or store.approved_settings_text() is not None):
        return
    with store.locks.hold(_LOCK):
        document = propose_settings(store, store.settings_on_disk())
        if not store.keys.exist():
            store.keys.add_generation()
        if store.approved_settings_text() is None and not store.keys.is_locked():
            save_document(store, document, store.keys.approval_key(str))


def sound_settings(store: Store) -> SettingsDocument | None:
    """Return the approved settings, unless there are none or they are damaged."""
    try:
        return load_document(store)
    except DamagedStoreError:
        return None


def propose_settings(store: Store, text: bytes, *, reread_sources: bool = True) -> SettingsDocument:
    settings, approved = parse_settings(text, store.folders.settings_file), sound_settings(store)
    sources = read_sources(store, settings, approved.sources if approved else {}, afresh=reread_sources)
    return SettingsDocument(text, sources)


def settings_changes(store: Store, document: SettingsDocument) -> list[str]:
    """Describe the changes, in words that give no URL or secret away."""
    approved = sound_settings(store)
    old, new = (parse_settings(d.text if d else b"", store.folders.settings_file) for d in (approved, document))
    others = [field for field in Settings._fields if field != "alerts" and getattr(old, field) != getattr(new, field)]
    return describe_changes(targets_of(store, approved), targets_of(store, document)) + [
        f"changed {KEY_OF_FIELD[field]}" for field in others
    ]


def sign_settings(store: Store, edit: SettingsEdit, key: Callable[[], Ed25519PrivateKey], command: str) -> None:
    from guard.alerts.outbox import subscriptions  # a clean check needs no SQLite

    document = edit.document
    with store.locks.hold(_LOCK):
        if not store.keys.exist():
            store.keys.add_generation()
    signing_key = key()
    with store.locks.hold(_LOCK):
        if edit.replaces is not None:
            _write_settings_file(store, edit.replaces, document.text)
        changes = "; ".join(settings_changes(store, document))
        # The old destinations are owed the news before the change takes effect, whenever guard is killed.
        # It counts as critical so that no filter keeps it from them.
        with suppress(DamagedStoreError):  # approving is how damaged settings are repaired
            subscriptions(store)
        with journalled_approval(store, command, detail=changes, severity="critical"):
            save_document(store, document, signing_key)
        with suppress(GuardError):  # the watcher would catch up on this
            subscriptions(store)


def _write_settings_file(store: Store, before: bytes, text: bytes) -> None:
    if store.settings_on_disk() != before:
        raise GuardError("The settings changed while you were being asked.", "Run the command again.")
    # A link into a dotfiles folder stays a link. The file may hold a secret, so it becomes private.
    write_durably(os.path.realpath(store.folders.settings_file), text)


def keyring_problem(store: Store) -> DamagedStoreError | None:
    try:
        if store.keys.exist() or store.baselines.names():
            store.keys.keyring()
    except DamagedStoreError as error:
        return error
    return None


def start_afresh(store: Store) -> None:
    """Make new keys for a store whose keyring is lost. Every baseline then has to be signed again."""
    with store.locks.hold(_LOCK):
        document = propose_settings(store, store.settings_on_disk())
        key = store.keys.add_generation()  # until now nothing could sign an entry; the new keys vouch for nothing yet
        with journalled_approval(store, "protect", detail="made new keys for a damaged store"):
            save_document(store, document, key)


def unapproved_settings_edit(store: Store) -> GuardError | None:
    """Return a problem if `config.toml` says other than what was approved. Comments and spacing do not count."""
    if not _unapproved_edit(store):
        return None
    store.locks.is_held(_LOCK, patience=2)  # `alerts add` writes the file just before it signs it
    return _unapproved_edit(store)


def unapproved_settings_note(store: Store) -> str:
    edit = unapproved_settings_edit(store)
    return f"{edit.cause} {edit.fix}" if edit else ""


def _unapproved_edit(store: Store) -> GuardError | None:
    path = store.folders.settings_file
    try:
        approved, on_disk = load_document(store), store.settings_on_disk()
        if approved is None:
            return None
        is_same = approved.text == on_disk or parse_settings(on_disk, path) == parse_settings(approved.text, path)
    except UsageError as error:
        cause = f"{error.cause} The settings approved earlier stay in force."
        return GuardError(cause, "Correct it, then run: guard accept --settings")
    edited = changed_source_file(store, approved) if is_same else path
    if not edited:
        return None
    return GuardError(f"{edited} was edited, and the edit is not in force.", "Review it with: guard accept --settings")
