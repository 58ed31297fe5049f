"""The approved destinations, and which entries each wants.

A URL or secret that comes from a file or a variable is read when the settings are approved, and signed
with them. Otherwise whoever can write that file, or start the watcher, could redirect every alert.
"""

import json
import os
import shutil
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from guard.core.errors import UsageError
from guard.core.model.finding import SEVERITIES, Severity
from guard.core.model.snapshot import digest_of
from guard.core.records.journal_entry import JournalEntry
from guard.core.records.settings import Destination, Settings, parse_settings, url_mistake
from guard.core.text.redact import escape
from guard.store.store import USER, Store
from guard.system.files import read_regular

SETTINGS = "settings"
_MAX_SOURCE_BYTES = 16 << 10


class SettingsDocument(NamedTuple):
    """The settings as a person signs them."""

    text: bytes
    sources: Mapping[str, str]  # by the file's path, or by `$NAME`
    time: str = ""

    @classmethod
    def from_json(cls, body: Mapping[str, Any]) -> "SettingsDocument":
        return cls(body["text"].encode(), body.get("sources", {}), body["time"])


class Target(NamedTuple):
    """A destination with its URL and secret filled in."""

    id: str  # stays the same when only a filter, the name or the secret changes
    label: str  # safe to log
    destination: Destination

    def describe(self) -> str:
        """Return the label and the URL's domain. The rest of the URL, subdomains included, may be the secret."""
        from urllib.parse import urlsplit

        kind, url = self.destination.type, self.destination.url
        if kind == "command":
            return f"{self.label} ({escape(self.destination.command[0])})"
        if kind in ("apprise", "desktop"):
            return self.label + (f" ({escape(url.partition('://')[0])})" if url else "")
        host = urlsplit(url).hostname or ""
        is_address = host[-1:].isdigit()
        domain = host if is_address else ".".join(host.split(".")[-2:])
        return f"{self.label} ({escape(domain)})"

    def wants(self, entry: JournalEntry) -> bool:
        if SEVERITIES.index(severity_of(entry)) > SEVERITIES.index(self.destination.min_severity):
            return False
        repo, patterns = entry.get("repo"), self.destination.repos
        return not patterns or not isinstance(repo, str) or is_global(entry) or any(covers(p, repo) for p in patterns)


DEFAULT_DESKTOP = Target("desktop", "desktop", Destination("desktop", min_severity="high"))


def severity_of(entry: JournalEntry) -> Severity:
    return next((severity for severity in SEVERITIES if severity == entry.get("severity")), "high")


def is_global(entry: Mapping[str, Any]) -> bool:
    """Whether an entry is about the global git config, which concerns every repository."""
    if "repo_id" in entry:
        return bool(entry["repo_id"] == USER)
    # An earlier release told it only by the home folder.
    return entry.get("repo") == escape(os.path.realpath(os.path.expanduser("~")))


def covers(pattern: str, repo: str) -> bool:
    folder = escape(os.path.realpath(os.path.expanduser(pattern)) if pattern[0] in "/~" else "*/" + pattern).rstrip("/")
    return f"{repo}/".startswith(f"{folder}/") or fnmatchcase(f"{repo}/", f"{folder}/*")


def load_document(store: Store) -> SettingsDocument | None:
    """Return the approved settings, or None before first use."""
    opened = store.approved_settings.load(SETTINGS)
    return SettingsDocument.from_json(opened.body) if opened else None


def save_document(store: Store, document: SettingsDocument, key: Ed25519PrivateKey) -> None:
    store.approved_settings.save(SETTINGS, "guard", {"text": document.text.decode(), "sources": document.sources}, key)


def targets_of(store: Store, document: SettingsDocument | None) -> list[Target]:
    if document is None:
        return []
    targets, seen = [], Counter[str]()
    for destination in parse_settings(document.text, store.folders.settings_file).alerts:
        if destination.enabled:
            values: dict[str, Any] = {field: document.sources.get(name, "") for field, name in _sources(destination)}
            destination = destination._replace(**values)
            address = json.dumps([destination.type, destination.url, destination.command])
            label = escape(destination.name or destination.type)
            seen.update((address, label))
            if seen[label] > 1:
                label += f"-{seen[label]}"
            targets.append(Target(digest_of(f"{address} {seen[address]}".encode())[:16], label, destination))
    return targets


def _sources(destination: Destination) -> Iterator[tuple[str, str]]:
    for field in ("url", "secret"):
        file, variable = getattr(destination, f"{field}_file"), getattr(destination, f"{field}_env")
        if file or variable:
            yield field, file or f"${variable}"


def read_sources(store: Store, settings: Settings, approved: Mapping[str, str], *, afresh: bool) -> dict[str, str]:
    """Read URLs and secrets from files and variables. Approved values stay if absent now, or unless `afresh`."""
    values = {}
    for destination in (destination for destination in settings.alerts if destination.enabled):
        for field, name in _sources(destination):
            try:
                values[name] = approved[name] if name in approved and not afresh else _read_source(store, name)
            except UsageError:
                if name not in approved:
                    raise
                values[name] = approved[name]
            if field == "url" and (mistake := url_mistake(destination.type, values[name])):
                raise UsageError(f"The URL in {escape(name)} {mistake}.", "Correct it, then run the command again.")
    return values


def changed_source_file(store: Store, document: SettingsDocument) -> str:
    """Return a file whose URL or secret differs from the approved one. Variables differ by process, so none counts."""
    for name, value in document.sources.items():
        try:
            if not name.startswith("$") and _read_source(store, name) != value:
                return escape(name)
        except UsageError:
            continue
    return ""


def _read_source(store: Store, name: str) -> str:
    if name.startswith("$"):
        value, fix = os.environ.get(name[1:], ""), "Set it, then run the command again. It is needed only to approve."
    else:
        path = os.path.join(store.folders.config, os.path.expanduser(name))
        fix = "Make it a UTF-8 text file that holds the value alone, then run the command again."
        try:
            value = read_regular(path, _MAX_SOURCE_BYTES, follow=True).decode("utf-8-sig")
        except (OSError, ValueError) as error:
            problem = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
            raise UsageError(f"Cannot read {escape(path)}, which the settings name: {problem}.", fix) from None
    if not value.strip() or not value.strip().isprintable():
        raise UsageError(f"{escape(name)}, which the settings name, is empty or is not one line of text.", fix)
    return value.strip()


def describe_changes(old: list[Target], new: list[Target]) -> list[str]:
    before, after = ({target.id: target for target in targets} for targets in (old, new))
    changed = (t for t in new if t.id in before and t.destination != before[t.id].destination)
    return [
        *(f"no more alerts to {target.describe()}" for target in old if target.id not in after),
        *(f"alerts to {target.describe()}" for target in new if target.id not in before),
        *(f"other settings for alerts to {target.describe()}" for target in changed),
    ]


def is_on_by_default(settings: Settings) -> bool:
    return all(destination.type != "desktop" for destination in settings.alerts) and _has_desktop()


def _has_desktop() -> bool:
    if sys.platform == "darwin":
        return "SSH_CONNECTION" not in os.environ and bool(shutil.which("osascript"))
    # A service that starts before the graphical session knows only of the bus.
    has_session = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS")))
    return has_session and bool(shutil.which("notify-send"))
