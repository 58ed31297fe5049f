"""What the watcher says of itself: its log on stderr, and its signs of life to systemd."""

import json
import logging
import os
import socket
import sys
from contextlib import suppress

from guard.core.text.redact import safe_text
from guard.store.clock import timestamp

_SYSLOG_PRIORITIES = {logging.INFO: 6, logging.WARNING: 4}


class _Text(logging.Formatter):
    """Log lines for a person, or for journald."""

    def format(self, record: logging.LogRecord) -> str:
        lines = map(safe_text, super().format(record).split("\n") if record.exc_info else [record.getMessage()])
        # journald stamps each line itself, and reads its priority from a prefix.
        prefix = f"<{_SYSLOG_PRIORITIES.get(record.levelno, 3)}>" if _goes_to_journald() else ""
        clock = self.formatTime(record, "%H:%M:%S ") if sys.stderr.isatty() else ""
        return "\n".join(prefix + clock + line for line in lines)


class _Json(logging.Formatter):
    """Log lines for a collector."""

    def format(self, record: logging.LogRecord) -> str:
        # Twice, so that these come first in the line and no entry's field can replace them.
        own = {"level": record.levelname.lower(), "host": socket.gethostname()}
        own["message"] = safe_text(super().format(record))
        return json.dumps({"time": timestamp(record.created), **own, **getattr(record, "entry", {}), **own})


def _goes_to_journald() -> bool:
    info = os.fstat(sys.stderr.fileno())
    return os.environ.get("JOURNAL_STREAM") == f"{info.st_dev}:{info.st_ino}"


def start_logging(log_format: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Json() if log_format == "json" else _Text())
    # Only guard's own lines: an HTTP library would log a webhook's URL.
    logging.getLogger().addHandler(logging.NullHandler())
    logging.getLogger("guard").addHandler(handler)
    logging.getLogger("guard").setLevel(logging.INFO)


class Notifier:
    """The line to systemd, if systemd started the watcher."""

    def __init__(self) -> None:
        # Taken out of the environment, so that no child can speak for the watcher.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address

    def send(self, message: str) -> None:
        if self._address:
            # A service manager that does not listen must not stop the watcher.
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
                line.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)
