"""Decides whether the caller may approve, asks, and hands over the approval key."""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from guard.core.errors import DamagedStoreError, RefusedError
from guard.core.settings import Settings, parse_settings
from guard.git.locate import locate
from guard.store.store import Store
from guard.system.terminal import ask, ask_secret, has_terminal


def settings_for_approval(store: Store) -> Settings:
    try:
        return store.settings()
    except DamagedStoreError:
        # Nothing signed is left to go by, and the store must still be repairable.
        return parse_settings(store.settings_on_disk(), store.folders.settings_file)


class Approval:
    """One command's right to approve. Creating it refuses a caller that has none."""

    def __init__(self, store: Store, command: str, *, yes: bool) -> None:
        self._store, self._command, self._yes = store, command, yes
        self._key: Ed25519PrivateKey | None = None
        if not has_terminal():
            self._require_unattended(settings_for_approval(store))

    def _require_unattended(self, settings: Settings) -> None:
        at_a_terminal = f"Run `guard {self._command}` at a terminal."
        if not settings.unattended_approval:
            fix = f"{at_a_terminal} For provisioning, see unattended_approval in the manual."
            raise RefusedError(f"`guard {self._command}` needs a person's approval, and there is no terminal.", fix)
        if (here := locate(".")) and here.linked:
            raise RefusedError("Approval without a terminal never works from a linked worktree.", at_a_terminal)
        if not self._yes:
            raise RefusedError("There is no terminal to ask at.", f"Run: guard {self._command} --yes")

    def confirm(self, question: str) -> None:
        if not self._yes:
            confirm(question)

    def key(self) -> Ed25519PrivateKey:
        self._key = self._key or unlock_key(self._store)
        return self._key


def confirm(question: str) -> None:
    if ask(f"{question} [y/N]") not in ("y", "yes"):
        raise RefusedError("Nothing was changed.")


def unlock_key(store: Store) -> Ed25519PrivateKey:
    def ask_passphrase() -> str:
        if not has_terminal():
            raise RefusedError(
                "The approval key is locked, and there is no terminal.", "Run the command at a terminal."
            )
        return ask_secret("Passphrase of guard's approval key:")

    return store.keys.approval_key(ask_passphrase)
