"""Shows an edit of the settings, and signs exactly what was shown."""

import re

from guard.alerts.destinations import SettingsDocument
from guard.cli.common import out
from guard.core.diffs import text_diff
from guard.core.redact import MASK, escape
from guard.protection.accept_settings import approve_settings, propose_settings, settings_changes, sound_settings
from guard.protection.approval import Approval
from guard.protection.report import show_diff
from guard.store.store import Store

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
