"""Makes a journal entry safe to use. Reading checks no signature, so a body may hold anything."""

import json
import math
import re
from collections.abc import Callable
from datetime import datetime
from typing import Any

from guard.core.model.finding import SEVERITIES
from guard.core.records.journal_entry import JournalEntry
from guard.core.text.redact import escape

FieldTest = Callable[[Any], bool]


def _text(value: Any) -> bool:
    return isinstance(value, str)


def _number(value: Any) -> bool:
    return type(value) is int


def _time(value: Any) -> bool:
    # The years that can be shown in every time zone.
    return bool(re.fullmatch(r"(19[7-9]|[2-8]\d\d)\d-.*Z", value) and datetime.fromisoformat(value))


def _link(value: Any) -> bool:
    return isinstance(value, list) and list(map(type, value)) == [int, str]


def _or_empty(check: FieldTest) -> FieldTest:
    return lambda value: value in (None, []) or check(value)


def _list_of(check: FieldTest) -> FieldTest:
    return lambda value: isinstance(value, list) and all(map(check, value))


def _record(required: tuple[str, ...] = (), **fields: FieldTest) -> FieldTest:
    """Fields that are not named here pass, since later versions add some."""
    return lambda value: (
        isinstance(value, dict)
        and all(name in value for name in required)
        and all(check(value[name]) for name, check in fields.items() if name in value)
    )


_maybe_text = _or_empty(_text)
_FINDING = _record(
    ("path", "key", "change", "severity"),
    path=_text,
    key=_maybe_text,
    change=_text,
    severity=SEVERITIES.__contains__,
    rule=_maybe_text,
    reason=_text,
    advice=_maybe_text,
    fingerprint=_text,
)
_WRITER = _record(
    origin=_text,
    confidence=_text,
    pid=_or_empty(_number),
    argv=_or_empty(_list_of(_text)),
    worktree=_maybe_text,
    agent=_maybe_text,
    note=_maybe_text,
)
_ENTRY = _record(
    ("id", "time", "kind", "repo", "sequence"),
    id=_text,
    time=_time,
    kind=_text,
    repo=lambda value: value is None or _text(value),
    repo_id=_text,
    sequence=_number,
    action=_text,
    command=_text,
    command_id=str.isalnum,
    addresses=_list_of(_text),
    detail=_maybe_text,
    error=_maybe_text,
    severity=SEVERITIES.__contains__,
    findings=_list_of(_FINDING),
    finding_count=_number,
    writer=_WRITER,
    diff=_list_of(_text),
    through=_or_empty(_link),
    gaps=_list_of(lambda gap: _list_of(_link)(gap) and len(gap) == 2),
    repeats=_number,
    down_seconds=_number,
    event=_text,
    settles=_list_of(_text),
    stood_since=_time,
    incident=_maybe_text,
    moved=lambda value: isinstance(value, dict) and all(map(_text, value.values())),
)
_REQUIRED_BY_KIND = {
    "change": {"action", "severity", "findings", "finding_count", "writer"},
    "approval": {"command"},
    "refusal": {"command"},
}


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {escape(name): _escaped(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [_escaped(inner) for inner in value]
    return escape(value) if isinstance(value, str) else value


def parse_entry(body: bytes) -> JournalEntry | None:
    """The entry with all its text printable, or None if it is not shaped like one."""
    try:
        entry: JournalEntry = json.loads(body, parse_float=_finite, parse_constant=_finite)
        if re.search(rb'[^ -~]|\\[^"]', body):  # most entries are spared the walk
            entry = _escaped(entry)
        return entry if _ENTRY(entry) and _REQUIRED_BY_KIND.get(entry["kind"], set()) <= entry.keys() else None
    except (ValueError, TypeError, RecursionError):
        return None
