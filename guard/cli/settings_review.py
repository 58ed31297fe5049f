"""Shows an edit of the settings, and signs exactly what was shown."""

import os
import re

from guard.alerts.destinations import SettingsDocument
from guard.cli.common import out
from guard.core.comparison.diffs import text_diff
from guard.core.errors import GuardError, RefusedError
from guard.core.records.settings import Settings, parse_settings
from guard.core.text.redact import MASK, escape
from guard.engine.accept_settings import (
    approve_settings,
    propose_settings,
    settings_changes,
    sound_settings,
    unapproved_settings_note,
)
from guard.engine.approval import Approval
from guard.engine.showing import show_diff
from guard.store.store import Store
from guard.system.files import write_durably

_URL_LINE = rb"""(?im)^([ \t]*url[ \t]*=[ \t]*["'](?:https?://[\w.:-]+/|(?!https?:)\w+://))[^"'\n]+"""


def accept_settings(store: Store, approval: Approval) -> None:
    document, approved = propose_settings(store, store.settings_on_disk()), sound_settings(store)
    if approved and (document.text, document.sources) == (approved.text, approved.sources):
        out.say("The settings are approved as they stand.")
        return
    show_settings_edit(store, document)
    approval.confirm("Approve these settings?")
    approve_settings(store, document, approval.key, "accept --settings")
    out.say("Approved the settings.", "green")


def show_settings_edit(store: Store, document: SettingsDocument) -> None:
    approved = sound_settings(store) or SettingsDocument(b"", {})
    out.say(f"{store.folders.settings_file}:")
    if document.text != approved.text:
        show_diff(out, text_diff(_without_urls(approved.text), _without_urls(document.text)))
    for name, value in document.sources.items():
        if approved.sources.get(name, value) != value:
            out.say(f"  {escape(name)} holds another value than was approved.", "yellow")
    for change in settings_changes(store, document):
        out.say(f"This means: {change}")


def _without_urls(text: bytes) -> bytes:
    """Provisioning logs this output. Inside a string of several lines, though, such a line may be a command's code."""
    return text if b'"""' in text or b"'''" in text else re.sub(_URL_LINE, rb"\1" + MASK.encode(), text)


def approved_settings_file(store: Store) -> tuple[bytes, Settings]:
    """Signing the edited file must not approve someone else's edit along with it."""
    text = store.settings_on_disk()
    settings = parse_settings(text, store.folders.settings_file)
    note = unapproved_settings_note(store)
    if note or settings != store.settings():  # the file may have been switched between two readings
        raise RefusedError(
            note or "The settings were edited.", "Approve or undo that edit first, then run the command again."
        )
    return text, settings


def write_settings_file(store: Store, before: bytes, text: bytes) -> None:
    if store.settings_on_disk() != before:
        raise GuardError("The settings changed while you were being asked.", "Run the command again.")
    # A link into a dotfiles folder stays a link. The file may hold a secret, so it becomes private.
    write_durably(os.path.realpath(store.folders.settings_file), text)
