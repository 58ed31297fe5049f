"""Journal entries in words, for the log, the terminal and chat. Their text is already safe."""

from collections.abc import Mapping
from typing import Any

from guard.core.model.writer import Writer
from guard.core.records.journal_entry import JournalEntry
from guard.core.text.redact import escape, safe_text

_MAX_DEPTH = 8


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def finding_title(finding: Mapping[str, Any]) -> str:
    where = "" if finding["key"] is None or finding["path"] == "config" else f" in {finding['path']}"
    return f"{finding['key'] or finding['path']} {finding['change']}{where}"


def findings_summary(entry: JournalEntry, most: int = 3) -> str:
    findings = entry.get("findings", [])
    rest = entry.get("finding_count", len(findings)) - len(findings[:most])
    return ", ".join(map(finding_title, findings[:most])) + (f" and {rest:,} more" if rest > 0 else "")


def is_restore(entry: JournalEntry) -> bool:
    return entry.get("by") == "restore" and entry.get("action") == "reverted"


def summary(entry: JournalEntry) -> str:
    """Describe an entry in one line, without the time and the repository."""
    if entry["kind"] == "change":
        error = f"; not reverted: {entry['error']}" if entry.get("error") else ""
        action: str = "reverted on request" if is_restore(entry) else entry["action"]
        action += ", and gone already" if entry.get("superseded") else ""
        return f"{action}: {findings_summary(entry)}, by {Writer.from_json(entry['writer']).describe()}{error}"
    details = "; ".join(filter(None, (entry.get("detail"), findings_summary(entry))))
    if entry["kind"] in ("approval", "refusal"):
        verb = "approved" if entry["kind"] == "approval" else "refused"
        return f"{verb}: guard {entry['command']}" + (f" ({details})" if details else "")
    if entry["kind"] == "notice":
        return f"notice: {details}, by {Writer.from_json(entry.get('writer', {})).describe()}. {entry.get('fix', '')}"
    return details


def safe_json(value: Any, depth: int = 0) -> Any:
    """Make an entry safe to leave the machine. Its row may have been altered since it was written."""
    if depth > _MAX_DEPTH:
        return None
    if isinstance(value, dict):
        return {escape(key): safe_json(inner, depth + 1) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [safe_json(inner, depth + 1) for inner in value]
    return safe_text(value) if isinstance(value, str) else value


def why_for_a_person(finding: Mapping[str, Any]) -> str:
    """Return a finding's reason with its advice. An agent is told only the reason."""
    return " ".join(filter(None, (finding.get("reason"), finding.get("advice"))))
