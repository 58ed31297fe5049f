"""What an alert says, before any service's format. Every line is redacted, printable and bounded."""

import re
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from guard.alerts.destinations import is_global, severity_of
from guard.alerts.outbox import Alert
from guard.core.errors import GuardError
from guard.core.model.finding import SEVERITIES, Severity, worst
from guard.core.model.snapshot import digest_of
from guard.core.model.writer import Writer
from guard.core.records.journal_entry import JournalEntry, repo_fields, repo_key, with_fields
from guard.core.records.journal_text import count, finding_title, is_restore, summary, why_for_a_person
from guard.core.text.redact import safe_argv, safe_text
from guard.core.text.shell import quote
from guard.store.store import Store

_GLOBAL_CONFIG = "the global git config"
_MOST_FINDINGS = 3
_MOST_GROUPS = 10
_MOST_DIFF_LINES = 12
_MOST_CHARACTERS_READ = 4000

_HAPPENED = {
    "reverted": "reverted a {severity} change",
    "alerted": "found a {severity} change",
    "logged": "logged a {severity} change",
    "superseded": "saw a {severity} change come and go",
    "prevented": "stopped a {severity} change",
    "held": "is holding the owner's {severity} change",
    "paused": "left a {severity} change in place during a pause",
    "restored": "was asked to undo a {severity} change",
    "failed": "could not revert a {severity} change",
    "approval": "recorded an approval",
    "refusal": "refused an approval",
    "pause": "was paused",
    "pause end": "has resumed",
    "gate": "is blocking commits",
    "store": "has trouble with its store",
    "repository": "cannot check what it protects",
    "activity": "saw more than one writer at work",
    "activity head": "saw the primary's HEAD moved",
    "agent": "found an agent that skips the project's hooks",
    "evidence": "noted an agent's tool call",
    "unconfined": "ran a command without the wall",
    "notice": "noticed a change to what all worktrees share",
    "repeats": "kept undoing a change that was reviewed",
    "review": "recorded a review",
    "sweep": "removed a workspace",
    "prune": "pruned its journal",
    "garbled": "found its journal damaged",
    "watcher": "was not watching",
    "watcher stop": "has stopped watching",
    "settings": "found its settings edited",
    "test": "is testing alerts",
}
_DID = {
    "reverted": "Reverted it, and kept a copy.",
    "alerted": "Left it in place.",
    "logged": "Left it in place, because it harms nobody.",
    "superseded": "It was replaced or removed before guard could act. A copy is kept.",
    "prevented": "Stopped it before it landed.",
    "held": "Left it in place, as the owner's. Commits and pushes that it alters wait until it is accepted.",
    "paused": "Left it in place, because a pause was on. It is not approved yet.",
    "restored": "Someone ran guard restore, which undid it and kept a copy.",
}
_CERTAINTY = {"confirmed": "confirmed", "reported": "reported", "possible": "possible, not proven"}


class Message(NamedTuple):
    """One alert's content, before any service's format. Without facts, it is its title alone."""

    title: str  # guard's own words and plain names, so it needs no escaping anywhere
    severity: Severity
    facts: list[tuple[str, str]]  # guard's own label, and text that anyone may have chosen
    diff: list[str]
    commands: list[tuple[str, str]]
    evidence: str


class Sender(NamedTuple):
    """The machine and the key that an alert comes from."""

    host: str
    key: str

    @classmethod
    def of(cls, store: Store) -> "Sender":
        key = "unknown"
        with suppress(GuardError):  # an alert about damaged keys must still go out
            key = store.keys.last_good_keyring().current.fingerprint
        return cls(safe_text(socket.gethostname()), key)


def merge(alerts: Sequence[Alert]) -> JournalEntry:
    """Return one entry that stands for many. The same ones always get the same id."""
    entries = [alert.entry for alert in alerts]
    by_subject: dict[int, list[JournalEntry]] = {}
    for alert in alerts:
        by_subject.setdefault(alert.subject, []).append(alert.entry)
    # An approval, or the one odd change, must not drown among the repeats.
    ranked = sorted(
        by_subject.values(), key=lambda g: (g[0]["kind"] == "change", SEVERITIES.index(severity_of(g[0])), len(g))
    )
    ids, is_one_repo = [entry["id"] for entry in entries], len(set(map(repo_key, entries))) == 1
    head = next((entry for entry in reversed(entries) if "digest" in entry), JournalEntry())
    merged: JournalEntry = {
        "id": digest_of(repr(ids).encode())[:10],
        "time": entries[-1]["time"],
        "repo": None,
        "kind": "summary",
        "severity": worst(map(severity_of, entries)),
        "count": len(entries),
        "since": entries[0]["time"],
        "groups": [_group(group) for group in ranked[:_MOST_GROUPS]],
        "ids": ids,
        **head_of(head),
    }
    return with_fields(merged, repo_fields(entries[0])) if is_one_repo else merged


def head_of(entry: JournalEntry) -> JournalEntry:
    return {"sequence": entry["sequence"], "digest": entry["digest"]} if "digest" in entry else {}


def _group(entries: list[JournalEntry]) -> dict[str, Any]:
    last = entries[-1]
    return {
        "count": len(entries),
        "id": last["id"],
        "repo": None,
        **repo_fields(last),
        "detail": summary(last) or last["kind"],
    }


def compose(entry: JournalEntry, origin: Sender) -> Message:
    repo, severity = _text(entry.get("repo")), severity_of(entry)
    place = _GLOBAL_CONFIG if is_global(entry) else repo
    name = place if is_global(entry) else _name(repo.rpartition("/")[2])
    where = f" on {_name(origin.host.partition('.')[0])}"
    if repo:
        where = f" in {name}{where}"
    if settled := entry.get("settles"):
        how = "approved" if entry["kind"] == "approval" else "undone"
        return Message(f"guard: {', '.join(map(_name, settled[:3]))}{where} is now {how}", severity, [], [], [], "")
    facts = [("Where", f"{origin.host}: {place}" if repo else origin.host)]
    diff: list[str] = []
    commands: list[tuple[str, str]] = []
    try:
        happened = _happened(entry).format(severity=severity if severity == "critical" else f"{severity}-risk")
        facts += _summary_facts(entry) if entry["kind"] == "summary" else _facts(entry)
        diff = [_diff_line(line) for line in (entry.get("diff") or [])[:_MOST_DIFF_LINES]]
        commands = _commands(entry, "" if is_global(entry) else repo)
    except (LookupError, TypeError, AttributeError, ValueError):  # a row that was altered, yet is well formed
        happened, severity = "found a garbled entry in its journal", "critical"
        commands = [("Check", "guard log --check")]
    head = f"{_name(str(entry.get('sequence')))}:{entry['digest'][:16]}" if "digest" in entry else "none"
    time = re.sub(r"[^\d:-]", " ", entry["time"][:19])
    evidence = f"id {_name(entry['id'])} · {time} UTC · key {origin.key} · journal {head}"
    return Message(f"guard {happened}{where}", severity, [fact for fact in facts if fact[1]], diff, commands, evidence)


def _text(value: object) -> str:
    # A long run of spaces would push what follows to where it passes for a line of its own.
    return re.sub(" {3,}", "  ", safe_text(str(value or "")[:_MOST_CHARACTERS_READ])).strip()


def _name(text: str) -> str:
    """Return the text without anything that a service takes for a link, a mention or markup."""
    return re.sub(r"[\W_]+", "-", text[:32]).strip("-") or "unnamed"


def _diff_line(line: str) -> str:
    return f"{'-' if line[:1] == '-' else '+'} {_text(line[1:])}"


def _happened(entry: JournalEntry) -> str:
    if entry["kind"] == "summary":
        return f"has {count(min(int(entry['count']), 10**9), 'alert')}"
    what = _outcome(entry) if entry["kind"] == "change" else entry["kind"]
    return _HAPPENED.get(f"{what} {entry.get('event')}") or _HAPPENED.get(what, f"has a notice ({_name(what)[:16]})")


def _outcome(change: JournalEntry) -> str:
    if change.get("error"):
        return "failed"
    if change.get("superseded"):
        return "superseded"
    if change["action"] == "held" and change["writer"].get("origin") != "owner":
        return "paused"
    return "restored" if is_restore(change) else str(change["action"])


def _facts(entry: JournalEntry) -> list[tuple[str, str]]:
    facts = [("Command", entry.get("command") and f"guard {entry['command']}"), ("What", entry.get("detail"))]
    findings = sorted(entry.get("findings") or (), key=lambda finding: SEVERITIES.index(severity_of(finding)))
    shown = findings[:_MOST_FINDINGS]
    for why, alike in groupby(shown, why_for_a_person):
        facts += [(finding["severity"].title(), finding_title(finding)) for finding in alike]
        facts.append(("Why", why))
    if (more := entry.get("finding_count", len(findings)) - len(shown)) > 0:
        facts.append(("And", count(more, "more finding")))
    if entry.get("writer"):
        facts += _writer_facts(entry["writer"], sum(bool(finding["key"]) for finding in findings))
    if entry["kind"] == "change":
        error = entry.get("error")
        facts.append(("Action", f"Could not revert it: {error}" if error else _DID[_outcome(entry)]))
    facts += [("Incident", entry.get("incident")), ("Next", str(entry.get("fix") or "").replace("`", '"'))]
    return [(label, _text(text)) for label, text in facts]


def _writer_facts(fields: Mapping[str, Any], keys: int) -> list[tuple[str, Any]]:
    writer = Writer.from_json(fields)
    if writer.confidence == "unknown":
        return [("Who", "unknown"), ("Note", writer.note)]
    who = "the owner" if writer.origin == "owner" else writer.agent or "a process"
    where = f" in worktree {writer.worktree}" if writer.worktree else ""
    pid = f", pid {writer.pid}" if writer.pid else ""
    argv = safe_argv([argument[:_MOST_CHARACTERS_READ] for argument in (writer.argv or ())[:50]])
    # How sure guard is comes first, where a long name cannot push it out or imitate it.
    certainty = _CERTAINTY.get(writer.confidence, "unsure")
    # Commands from one place make one incident, which names only the first.
    ran = "Ran, perhaps among others" if keys > 1 else "Ran"
    return [("Who", f"({certainty}) {who}{where}{pid}"), (ran, " ".join(argv)), ("Note", writer.note)]


def _summary_facts(entry: JournalEntry) -> list[tuple[str, str]]:
    facts = []
    for group in entry["groups"][:_MOST_GROUPS]:
        name = _GLOBAL_CONFIG if is_global(group) else str(group["repo"]).rpartition("/")[2]
        where = f" in {name}" if group["repo"] and not entry["repo"] else ""
        facts.append((count(int(group["count"]), "time")[:20], _text(f"{group['id']}{where}: {group['detail']}")))
    if rest := entry["count"] - sum(group["count"] for group in entry["groups"]):
        facts.append(("And", count(rest, "other alert")))
    return facts


def _commands(entry: JournalEntry, repo: str) -> list[tuple[str, str]]:
    if entry["kind"] == "test" or (entry["kind"] != "change" and entry.get("fix")):
        return []
    # A command is never cut short, so a path that would not fit, or would not survive chat, is left out.
    path = f" {quote(repo)}" if re.fullmatch(r"(?i)(?!.*(www\.|  ))/[\w ./+-]{1,100}", repo) else ""
    if entry["kind"] == "summary":
        return [("List them", f"guard log{path} -n {min(int(entry['count']), 10**9) + 10}")]
    if entry["kind"] != "change":
        return [("See", f"guard log{path} -n 10" if repo else "guard status")]
    id_ = _name(entry["id"])
    if entry["action"] == "prevented" and not entry.get("snapshot"):
        once = [("Allow it once", f"guard accept {id_}")] if entry.get("command_id") else []
        return [("See", f"guard log{path} -n 10"), *once]
    if entry.get("one_step"):
        return [("See it", f"guard diff {id_}")]
    if entry["action"] in ("reverted", "prevented"):
        return [("See it", f"guard diff {id_}"), ("Bring it back", f"guard accept {id_}")]
    return [("See it", f"guard diff {id_}"), ("Undo it", f"guard restore {id_}"), ("Keep it", f"guard accept {id_}")]
