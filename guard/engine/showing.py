"""Findings as people read them: what changed, why it matters, who did it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from guard.core.comparison.fresh_clone import shim_text
from guard.core.model.facts import Facts
from guard.core.model.finding import Finding, worst
from guard.core.model.snapshot import Entry
from guard.core.model.writer import Writer
from guard.core.records.journal_text import count, finding_title, why_for_a_person
from guard.core.rules.agent_settings import parts_of
from guard.core.rules.hooks import manager_of, renamed_shim
from guard.core.text.redact import safe_text
from guard.system.terminal import Screen

SEVERITY_STYLES = {"critical": "red", "high": "yellow", "low": "cyan"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}
_INDENT = " " * 12
_BESIDE_HUSKYS_SHIMS = ("h", "husky.sh", ".gitignore")
_MOST_SHIMS_NAMED = 5


def show_findings(
    screen: Screen,
    findings: Sequence[Finding],
    writers: Mapping[str, Writer] | None = None,
    *,
    diffs_from: Facts | None = None,
    most: int | None = None,
    names_unknown: bool = False,
) -> None:
    """Show each finding with its writer, from `writers` by fingerprint. With `diffs_from`, its diff follows."""
    for finding in islice(findings, most):
        shown = finding.to_json()
        severity = screen.paint(f"{finding.severity:<8}", SEVERITY_STYLES[finding.severity])
        screen.say(f"  {severity}  {screen.paint(finding_title(shown), 'bold')}")
        screen.say(_INDENT + why_for_a_person(shown))
        writer = writers.get(finding.fingerprint) if writers else None
        if writer and (names_unknown or writer.confidence != "unknown"):
            screen.say(f"{_INDENT}By {writer.describe()}", "dim")
            if writer.note:
                screen.say(_INDENT + writer.note, "dim")
        if diffs_from:
            from guard.core.comparison.diffs import diff_lines

            show_diff(screen, diff_lines(finding, diffs_from), _INDENT)
    if most is not None and len(findings) > most:
        screen.say(f"  ... and {len(findings) - most:,} more")


def show_audit(screen: Screen, findings: Sequence[Finding], facts: Facts, *, is_brief: bool) -> None:
    """Show each finding with its value. The brief form has no reasons, and one line for a hook manager's shims."""
    shims = _shims_by_manager(findings, facts) if is_brief else {}
    grouped = {finding.path for group in shims.values() for finding in group}
    rows = []
    for (manager, folder, _), group in shims.items():
        names = safe_text(", ".join(os.path.basename(finding.path) for finding in group))
        listed = names if len(group) <= _MOST_SHIMS_NAMED else count(len(group), "file")
        rows.append((worst(f.severity for f in group), f"{manager}'s shims in {safe_text(folder)}: {listed}", ""))
    rows += [(f.severity, _with_value(f, facts), safe_text(f.reason)) for f in findings if f.path not in grouped]
    for severity, title, reason in rows:
        screen.say(f"  {screen.paint(f'{severity:<8}', SEVERITY_STYLES[severity])}  {title}")
        if not is_brief:
            screen.say(_INDENT + reason, "dim")


def _shims_by_manager(findings: Sequence[Finding], facts: Facts) -> dict[tuple[str, str, bytes | None], list[Finding]]:
    """Group the shims by manager, folder and text, so that one which somebody has added to stands apart."""
    groups: dict[tuple[str, str, bytes | None], list[Finding]] = {}
    for finding in findings:
        text = shim_text(finding, facts)
        if manager := manager_of(text):
            groups.setdefault((manager, os.path.dirname(finding.path), renamed_shim(text, "pre-commit")), []).append(
                finding
            )
    for (manager, folder, _), group in groups.items():
        if manager == "husky":
            group += (f for f in findings if f.path in [f"{folder}/{name}" for name in _BESIDE_HUSKYS_SHIMS])
    return groups


def _with_value(finding: Finding, facts: Facts) -> str:
    shown = finding.to_json(with_removed_values=True)
    if isinstance(finding.new, Entry) and finding.new.role == "agent-settings":
        names = sorted({part.name for part in parts_of(finding.new, facts) if not part.calls_guard})
        return safe_text(f"{finding.path}: {', '.join(names)}")
    if not finding.key:
        link = (shown["new"] or {}).get("link")
        return f"{shown['path']} -> {link}" if link else str(shown["path"])
    old, new = (", ".join("true" if v is None else v for v in shown[side] or ()) for side in ("old", "new"))
    where = "" if finding.path == "config" else f"{shown['path']}: "
    return f"{where}{shown['key']} = {new}" + (f" (in a fresh clone: {old})" if old else "")


def show_diff(screen: Screen, lines: Iterable[str], indent: str = "  ") -> None:
    for line in lines:
        screen.say(indent + screen.paint(line, _DIFF_STYLES.get(line[0], "")))
