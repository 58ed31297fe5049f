"""A finding as lines of a diff, redacted and escaped."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from guard.core.config import agent_parts
from guard.core.errors import DamagedStoreError
from guard.core.model.facts import Facts
from guard.core.model.finding import Finding
from guard.core.model.snapshot import SMALL_FILE_BYTES, Entry
from guard.core.records.journal_text import count
from guard.core.rules.agent_settings import parts_of
from guard.core.text.redact import escape, redact, safe_key, safe_text, safe_value

_INVISIBLE_CHANGE = "@ The change lies in a redacted secret, or in the final line end."
_SHORT_LINES = 12
_SHORT_WIDTH = 200
# difflib is quadratic at worst. Longer files are shown as the lines that came and went.
_MAX_ALIGNED_LINES = 1000


def diff_lines(finding: Finding, facts: Facts) -> Iterator[str]:
    """Yield a finding's diff. Each line starts with `+`, `-`, `@` or a space."""
    old, new = finding.old, finding.new
    if finding.key is not None:
        key = safe_key(finding.key)
        sides = {" ": new} if finding.change == "moved" else {"-": old, "+": new}
        for sign, values in sides.items():
            if values is None or isinstance(values, Entry):
                continue
            for value in values:
                yield f"{sign} {key}" + ("" if value is None else f" = {safe_value(finding.key, value)}")
        return
    old, new = _entries(finding)
    old_text, new_text = _text_lines(old, facts), _text_lines(new, facts)
    yield from _kind_lines(finding, old_text, new_text)
    if old_text and not new_text:
        # Nothing is left whose meaning these lines could explain, and they may hold secrets.
        yield _removal_of(len(old_text), "line")
        return
    lines = list(_line_diff(old_text or [], new_text or []))
    yield from lines
    if not lines and old and new and old.digest != new.digest and None not in (old_text, new_text):
        yield _INVISIBLE_CHANGE


def _entries(finding: Finding) -> tuple[Entry | None, Entry | None]:
    old, new = finding.old, finding.new
    return old if isinstance(old, Entry) else None, new if isinstance(new, Entry) else None


def _is_agents(finding: Finding) -> bool:
    return any(side and side.role == "agent-settings" for side in _entries(finding))


def _kind_lines(finding: Finding, old_text: list[str] | None, new_text: list[str] | None) -> list[str]:
    """What a file was and is, if its kind, mode or unreadable content differs."""
    old, new = _entries(finding)
    was, is_now = _describe(old, old_text), _describe(new, new_text)
    if was == is_now or _is_agents(finding):
        return []
    return [f"{sign} [{described}]" for sign, described in (("-", was), ("+", is_now)) if described]


def _removal_of(number: int, noun: str) -> str:
    return f"- [{count(number, noun)} removed]"


def _describe(entry: Entry | None, text: list[str] | None) -> str:
    if entry is None:
        return ""
    if entry.kind == "link":
        leads = f" -> {entry.target}" if entry.target not in ("", entry.link) else ""
        return safe_text(f"link to {entry.link}{leads}" if entry.link else f"reached through a link{leads}")
    details: list[str] = [entry.kind]
    if entry.mode:
        details.append(f"mode {entry.mode:04o}")
    if text is None and entry.size:
        details.append(f"{entry.size:,} bytes")
        if entry.digest:
            details.append(f"sha256 {entry.digest[:16]}")
    return ", ".join(details)


def _text_lines(entry: Entry | None, facts: Facts) -> list[str] | None:
    """Return a file's lines, redacted and escaped, or None if it cannot be shown as text."""
    if entry is None:
        return []
    if entry.kind != "file" or entry.size > SMALL_FILE_BYTES:
        return None
    try:
        content = facts.content(entry)
    except DamagedStoreError:
        return None
    if entry.role == "agent-settings":
        return _safe_lines(agent_parts.readable(agent_parts.decode(content)).encode(errors="backslashreplace"))
    # A shell runs a script with a NUL further down, so only the first line tells a binary.
    if b"\0" in content.partition(b"\n")[0]:
        return None
    return _safe_lines(content)


def text_diff(old: bytes, new: bytes) -> list[str]:
    return list(_line_diff(_safe_lines(old), _safe_lines(new))) or [_INVISIBLE_CHANGE]


def _safe_lines(content: bytes) -> list[str]:
    text = redact(content.decode(errors="surrogateescape")).removesuffix("\n")
    return [escape(line.expandtabs(4)) for line in text.split("\n")] if content else []


def _line_diff(old: list[str], new: list[str]) -> Iterator[str]:
    import difflib

    if max(len(old), len(new)) <= _MAX_ALIGNED_LINES:
        for line in islice(difflib.unified_diff(old, new, n=2, lineterm=""), 2, None):
            if not line.startswith("@"):
                yield f"{line[0]} {line[1:]}"
            elif old and new:
                yield line
        return
    gone, came = Counter(old) - Counter(new), Counter(new) - Counter(old)
    yield from (f"- {line}" for line in gone.elements())
    yield from (f"+ {line}" for line in came.elements())
    if old != new and not gone and not came:
        yield "@ The same lines, in another order."


def short_diff(findings: Sequence[Finding], facts: Facts) -> list[str]:
    """The first added lines, for the journal and for chat. What was removed is only counted."""
    lines = (line for finding in findings for line in islice(_changed_lines(finding, facts), _SHORT_LINES // 2))
    return [line if len(line) <= _SHORT_WIDTH else line[:_SHORT_WIDTH] + "…" for line in islice(lines, _SHORT_LINES)]


def _changed_lines(finding: Finding, facts: Facts) -> Iterator[str]:
    old, new = finding.old, finding.new
    if finding.key is not None and not isinstance(new, Entry):
        before, after = set(old or ()), set(new or ())
        if gone := before - after:
            yield f"- {safe_key(finding.key)} [{count(len(gone), 'value')} removed]"
        added = tuple(value for value in new or () if value not in before)
        yield from diff_lines(finding._replace(old=None, new=added), facts)
        return
    if _is_agents(finding):
        # Only their names: people write tokens into these commands in ways that no pattern tells.
        was, is_now = parts_of(old, facts), parts_of(new, facts)
        for sign, parts in (("+", is_now - was), ("-", was - is_now)):
            yield from sorted({f"{sign} {safe_text(part.name)}" for part in parts})
        return
    # Redaction is linear but not free, and this runs in the watcher.
    if any(isinstance(side, Entry) and side.size > 64 << 10 for side in (old, new)):
        return
    old_text, new_text = (_text_lines(side, facts) for side in _entries(finding))
    yield from _kind_lines(finding, old_text, new_text)
    lines = list(_line_diff(old_text or [], new_text or []))
    if removed := sum(line[0] == "-" for line in lines):
        yield _removal_of(removed, "line")
    yield from (line for line in lines if line[0] == "+")
