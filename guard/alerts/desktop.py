"""Notifications on this machine's own screen."""

import os
import shutil
import sys
from typing import TYPE_CHECKING

from guard.alerts.destinations import Target
from guard.core.records.settings import Destination, Settings

if TYPE_CHECKING:
    from guard.alerts.message import Message

DEFAULT_DESKTOP = Target("desktop", "desktop", Destination("desktop", min_severity="high"))
_APPLESCRIPT = ("on run argv", "display notification (item 2 of argv) with title (item 1 of argv)", "end run")
_MOST_FACTS = 4
_WIDTH = 120


def is_on_by_default(settings: Settings) -> bool:
    return all(destination.type != "desktop" for destination in settings.alerts) and _has_desktop()


def _has_desktop() -> bool:
    if sys.platform == "darwin":
        return "SSH_CONNECTION" not in os.environ and bool(shutil.which("osascript"))
    # A service that starts before the graphical session knows only of the bus.
    has_session = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS")))
    return has_session and bool(shutil.which("notify-send"))


def notifier_command(message: "Message") -> list[str]:
    from guard.alerts.chat import shortened

    message = shortened(message, _WIDTH, 0)
    body = "\n".join(f"{label}: {text}" for label, text in [*message.facts[:_MOST_FACTS], *message.commands])
    if sys.platform == "darwin":
        return ["osascript", *(word for line in _APPLESCRIPT for word in ("-e", line)), message.title, body]
    # The body is markup, and notify-send first expands backslashes, with which any character can be spelled.
    body = body.replace("&", "&amp;").replace(">", "&gt;").replace("\\", "\\\\")
    urgency = "critical" if message.severity == "critical" else "normal"
    return ["notify-send", "--app-name=guard", f"--urgency={urgency}", "--", message.title, body]
