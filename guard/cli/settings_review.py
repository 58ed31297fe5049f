"""Shows an edit of the settings, and signs exactly what was shown."""

import re

from guard.alerts.destinations import SettingsDocument
from guard.cli.common import out
from guard.core.comparison.diffs import text_diff
from guard.core.errors import RefusedError
from guard.core.records.settings import Settings, parse_settings
from guard.core.text.redact import MASK, escape
from guard.engine.accept_settings import (
    SettingsEdit,
    propose_settings,
    settings_changes,
    sound_settings,
    unapproved_settings_note,
)
from guard.engine.approve import Request, approve
from guard.engine.approver import Approver
from guard.engine.showing import show_diff
from guard.store.store import Store

_URL_LINE = rb"""(?im)^([ \t]*url[ \t]*=[ \t]*["'](?:https?://[\w.:-]+/|(?!https?:)\w+://))[^"'\n]+"""


def accept_settings(approver: Approver) -> None:
    store = approver.store
    document, approved = propose_settings(store, store.settings_on_disk()), sound_settings(store)
    if approved and (document.text, document.sources) == (approved.text, approved.sources):
        out.say("The settings are approved as they stand.")
        return
    review_settings(approver, "accept --settings", SettingsEdit(document), "Approve these settings?")
    out.say("Approved the settings.", "green")


def review_settings(approver: Approver, command: str, edit: SettingsEdit, question: str) -> None:
    """Show the edit, ask the question, and sign."""
    store, document = approver.store, edit.document
    approved = sound_settings(store) or SettingsDocument(b"", {})
    out.say(f"{store.folders.settings_file}:")
    if document.text != approved.text:
        show_diff(out, text_diff(_without_urls(approved.text), _without_urls(document.text)))
    for name, value in document.sources.items():
        if approved.sources.get(name, value) != value:
            out.say(f"  {escape(name)} holds another value than was approved.", "yellow")
    for change in settings_changes(store, document):
        out.say(f"This means: {change}")
    approve(approver, Request(command, settings=edit, question=question))


def _without_urls(text: bytes) -> bytes:
    """Provisioning logs this output. Inside a string of several lines, though, such a line may be a command's code."""
    return text if b'"""' in text or b"'''" in text else re.sub(_URL_LINE, rb"\1" + MASK.encode(), text)


def approved_settings_file(store: Store) -> tuple[bytes, Settings]:
    """Return the file to edit. Signing it must not approve someone else's edit along with guard's."""
    text = store.settings_on_disk()
    settings = parse_settings(text, store.folders.settings_file)
    note = unapproved_settings_note(store)
    if note or settings != store.settings():  # the file may have been switched between two readings
        raise RefusedError(
            note or "The settings were edited.", "Approve or undo that edit first, then run the command again."
        )
    return text, settings
