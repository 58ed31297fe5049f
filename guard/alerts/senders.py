"""Sends alerts to one destination, whatever its type, within its time limit."""

import hashlib
import hmac
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from guard.alerts import chat
from guard.alerts.destinations import Target
from guard.alerts.message import Message, Sender, compose, head_of, merge
from guard.alerts.outbox import Alert, forget_dropped
from guard.core.errors import GuardError, NotSentError
from guard.core.records.journal_entry import JournalEntry, with_fields
from guard.core.records.journal_text import safe_json
from guard.core.records.settings import Destination
from guard.core.text.redact import escape
from guard.store.clock import timestamp
from guard.store.spool import new_id
from guard.store.store import Store

_MOST_MERGED_BYTES = 256 << 10
_APPLESCRIPT = ("on run argv", "display notification (item 2 of argv) with title (item 1 of argv)", "end run")
_MOST_DESKTOP_FACTS = 4
_DESKTOP_WIDTH = 120
_APPRISE_CHARACTERS = 1000
_APPRISE_TYPES = {"critical": "failure", "high": "warning", "low": "info"}


def send(store: Store, destination: Destination, alerts: Sequence[Alert]) -> None:
    """Send the alerts as one message. Raises NotSentError."""
    origin = Sender.of(store)
    entry = alerts[0].entry if len(alerts) == 1 else merge(alerts)
    message = compose(entry, origin)
    if destination.type == "desktop":
        run_program(notifier_command(message), b"", destination.timeout)
    elif destination.type == "command":
        run_program(destination.command, _as_json(entry, alerts, message, origin), destination.timeout)
    elif destination.type == "apprise":
        _within(destination.timeout, lambda: _notify_apprise(destination, message))
    elif destination.type == "webhook":
        body = _as_json(entry, alerts, message, origin)
        headers = {"X-Guard-Id": "".join(c for c in entry["id"][:64] if c.isascii() and c.isalnum())}
        if destination.secret:
            signature = hmac.new(destination.secret.encode(), body, hashlib.sha256).hexdigest()
            headers["X-Guard-Signature"] = f"sha256={signature}"
        _post(destination, body, headers)
    else:
        _post(destination, json.dumps(chat.FORMATS[destination.type](message)).encode(), {})


def send_test(store: Store, target: Target) -> str | None:
    """Send a test, and return what went wrong. A success settles the alerts that were given up on, for `status`."""
    entry = {"id": new_id(), "time": timestamp(), "repo": None, "kind": "test", "severity": "low"}
    entry["detail"] = "This is a test. Alerts from this machine arrive here."
    head: JournalEntry = {}
    with suppress(GuardError, OSError):  # a test message can do without the journal's head
        head = next(store.journal.entries(newest_first=True), JournalEntry())
    try:
        send(store, target.destination, [Alert.of(with_fields(head_of(head), entry))])
    except NotSentError as error:
        return error.cause
    with suppress(GuardError, OSError):  # the message arrived, and the old count only shows for longer
        forget_dropped(store, target)
    return None


def _as_json(entry: JournalEntry, alerts: Sequence[Alert], message: Message, origin: Sender) -> bytes:
    text = f"{message.title}\n{chat.plain_text(message, 2000)}".rstrip()
    fields: dict[str, Any] = {**safe_json(entry), "version": 1, "host": origin.host, "key": origin.key, "text": text}
    if len(alerts) > 1:
        fields["entries"], room = [], _MOST_MERGED_BYTES
        for alert in alerts:
            room -= len(json.dumps(merged := safe_json(alert.entry)))
            if room < 0 or alert.is_abridged:
                break
            fields["entries"].append(merged)
    return json.dumps(fields).encode() + b"\n"


def _post(destination: Destination, body: bytes, headers: dict[str, str]) -> None:
    # httpx would load its own command line, and rich with it, which doubles the time to the first alert.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    from guard.alerts.http import post  # 10 MB that a watcher with nothing to say does without

    _within(destination.timeout, lambda: post(destination, body, headers))


def _within(seconds: float, action: Callable[[], None]) -> None:
    """Run a request with a time limit. A library's own covers neither a name lookup nor a slow trickle of bytes."""
    outcome: Future[None] = Future()

    def act() -> None:
        try:
            action()
            outcome.set_result(None)
        except NotSentError as error:
            outcome.set_exception(error)
        except Exception as error:  # its text may quote the URL
            outcome.set_exception(NotSentError(f"sending failed ({type(error).__name__})"))

    threading.Thread(target=act, name="request", daemon=True).start()
    try:
        outcome.result(seconds)
    except TimeoutError:
        raise NotSentError(f"no answer within {seconds:g} s") from None


def _notify_apprise(destination: Destination, message: Message) -> None:
    try:
        import apprise
    except ImportError:
        raise NotSentError("Apprise is not installed; install guard as 'dotgit-guard[apprise]'") from None
    services = apprise.Apprise()
    if not services.add(destination.url):
        raise NotSentError("Apprise does not understand the URL", is_final=True)
    limit = min(_APPRISE_CHARACTERS, *(service.body_maxlen - len(message.title) for service in services))
    body, kind = chat.plain_text(message, limit), apprise.NotifyType(_APPRISE_TYPES[message.severity])
    if not services.notify(body or message.title, body and message.title, kind, body_format=apprise.NotifyFormat.TEXT):
        raise NotSentError("Apprise could not deliver it")


def notifier_command(message: Message) -> list[str]:
    message = chat.shortened(message, _DESKTOP_WIDTH, 0)
    body = "\n".join(f"{label}: {text}" for label, text in [*message.facts[:_MOST_DESKTOP_FACTS], *message.commands])
    if sys.platform == "darwin":
        return ["osascript", *(word for line in _APPLESCRIPT for word in ("-e", line)), message.title, body]
    # The body is markup, and notify-send first expands backslashes, with which any character can be spelled.
    body = body.replace("&", "&amp;").replace(">", "&gt;").replace("\\", "\\\\")
    urgency = "critical" if message.severity == "critical" else "normal"
    return ["notify-send", "--app-name=guard", f"--urgency={urgency}", "--", message.title, body]


def run_program(argv: Sequence[str], stdin: bytes, seconds: float) -> None:
    """Run a program that takes an alert, with no shell and a time limit that also ends its children.

    Its output is discarded: what `curl` prints when it fails would put a URL in the log.
    """
    program, quiet = os.path.expanduser(argv[0]), subprocess.DEVNULL
    # Set for git's hooks, and for the service manager's own child. Neither is meant for this program.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("GIT_", "NOTIFY_SOCKET", "WATCHDOG_"))}
    try:
        process = subprocess.Popen(
            [program, *argv[1:]],
            stdin=subprocess.PIPE,
            stdout=quiet,
            stderr=quiet,
            cwd="/",
            env=environment,
            start_new_session=True,
        )
    except OSError as error:
        raise NotSentError(f"cannot run {escape(program)} ({error.strerror})") from None
    with process:
        try:
            process.communicate(stdin, timeout=seconds)
        except subprocess.TimeoutExpired:
            with suppress(OSError):  # it has ended meanwhile
                os.killpg(process.pid, signal.SIGKILL)
            raise NotSentError(f"{escape(program)} did not end within {seconds:g} s") from None
    if process.returncode:
        raise NotSentError(f"{escape(program)} ended with status {process.returncode}")
