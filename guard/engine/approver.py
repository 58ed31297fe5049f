"""Decides whether the caller may approve, asks, and hands over the approval key."""

import os
import sys
from contextlib import suppress
from typing import NoReturn

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from guard.core.errors import DamagedStoreError, GuardError, RefusedError
from guard.core.model.writer import Origin, Writer
from guard.core.records.settings import Settings, parse_settings
from guard.core.rules.agents import Agent
from guard.core.text.redact import escape, safe_argv
from guard.engine.inspection import current_location
from guard.engine.writers.process import calling_agent
from guard.store.store import Store
from guard.system.terminal import Screen, ask, ask_secret, has_terminal

_FOR_AN_AGENT = (
    "Do not try another way. Stop, and ask the user to run it in a terminal of their own. "
    "To undo a change of yours, run: guard restore"
)
_ASK_PASSPHRASE = "Passphrase of guard's approval key:"


def settings_for_approval(store: Store) -> Settings:
    try:
        return store.settings()
    except DamagedStoreError:
        # Nothing signed is left to go by, and the store must still be repairable.
        return parse_settings(store.settings_on_disk(), store.folders.settings_file)


def agent_calling(store: Store) -> Agent | None:
    return calling_agent(settings_for_approval(store).agent_processes)


def calling_worktree() -> str:
    """The linked worktree that this command was started from, if any."""
    here = current_location()
    return here.checkout if here and here.linked else ""


def caller_as_writer(agent: Agent | None) -> Writer:
    worktree, argv = calling_worktree(), tuple(safe_argv(["guard", *sys.argv[1:]]))
    origin: Origin = "unknown"
    if worktree:
        origin = "worktree"
    elif agent:
        origin = "agent"
    return Writer(origin, "confirmed", os.getpid(), argv, escape(worktree) or None, agent and agent.name)


def could_approve(store: Store, *, yes: bool) -> bool:
    """Return whether the caller could approve. Unlike `Approver`, this refuses nobody and reports nothing."""
    if agent_calling(store):
        return False
    if has_terminal():
        return True
    is_provisioning = yes and settings_for_approval(store).unattended_approval and not calling_worktree()
    return is_provisioning and not store.keys.is_locked()


class Approver:
    """The caller of one command, as somebody who may approve. Creating it refuses a caller who may not."""

    def __init__(self, store: Store, command: str, *, yes: bool, may_be_anyone: bool = False) -> None:
        """`may_be_anyone` is for a first protection or installation. It holds until `require_person` is called."""
        self.store, self._command, self._yes = store, command, yes
        self._key: Ed25519PrivateKey | None = None
        self._agent: Agent | None = None
        self._is_person = False
        if not may_be_anyone:
            self.require_person()

    def could_be_person(self) -> bool:
        return self._is_person or could_approve(self.store, yes=self._yes)

    def require_person(self) -> None:
        if self._is_person:
            return
        self._agent = agent_calling(self.store)
        if self._agent:
            self._require_passphrase(self._agent)
        elif not has_terminal():
            self._require_unattended(settings_for_approval(self.store))
        self._is_person = True

    def _require_passphrase(self, agent: Agent) -> None:
        # No evidence of an agent is certain, so the owner must have a way past it.
        cause = f"Only a person may approve, and an agent ({agent.name}) ran `guard {self._command}`: {agent.evidence}."
        self._report_refusal()  # first, since an agent may be killed while it waits at the question
        with suppress(GuardError):  # a wrong passphrase ends in the refusal below
            if has_terminal() and self.store.keys.is_locked():
                Screen(sys.stderr).say(f"{cause}\nThe passphrase proves you the owner. Otherwise press Enter.")
                self._key = unlock_key(self.store)
                return
        raise RefusedError(cause, _FOR_AN_AGENT)

    def _require_unattended(self, settings: Settings) -> None:
        at_a_terminal = f"A person has to run `guard {self._command}` at a terminal."
        if not settings.unattended_approval:
            fix = f"{at_a_terminal} For provisioning, see unattended_approval in the manual."
            self._refuse(f"`guard {self._command}` needs a person's approval, and there is no terminal.", fix)
        if calling_worktree():
            self._refuse("Approval without a terminal never works from a linked worktree.", at_a_terminal)
        if not self._yes:
            raise RefusedError("There is no terminal to ask at.", f"Run: guard {self._command} --yes")

    def _refuse(self, cause: str, fix: str) -> NoReturn:
        self._report_refusal()
        raise RefusedError(cause, fix)

    def _report_refusal(self) -> None:
        with suppress(GuardError, OSError):  # the refusal stands, whatever the state of the store
            here = current_location()
            self.store.journal.append(
                "refusal",
                repo=here and here.repo,
                command=self._command,
                detail=f"an agent: {self._agent.evidence}" if self._agent else "no terminal",
                writer=caller_as_writer(self._agent)._asdict(),
                severity="high",
                alert=True,
            )

    def confirm(self, question: str) -> None:
        if not self._yes:
            confirm(question)

    def offer(self, question: str) -> bool:
        """Offer something more than was asked for, which `--yes` therefore does not take."""
        return not self._yes and ask(f"{question} [y/N]") in ("y", "yes")

    def key(self) -> Ed25519PrivateKey:
        self._key = self._key or unlock_key(self.store)
        return self._key

    def replace_key(self, key: Ed25519PrivateKey) -> None:
        """Go on with the key that a rotation has just made."""
        self._key = key


def confirm(question: str) -> None:
    if ask(f"{question} [y/N]") not in ("y", "yes"):
        raise RefusedError("Not approved.")


def unlock_key(store: Store) -> Ed25519PrivateKey:
    def ask_passphrase() -> str:
        if not has_terminal():
            fix = "A person has to run the command at a terminal."
            raise RefusedError("The approval key is locked, and there is no terminal.", fix)
        return ask_secret(_ASK_PASSPHRASE)

    return store.keys.approval_key(ask_passphrase)
