"""Findings as people read them: what changed, why it matters, who did it."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from guard.core.model.facts import Facts
from guard.core.model.finding import Finding
from guard.core.model.writer import Writer
from guard.core.records.journal_text import finding_title, why_for_a_person
from guard.system.terminal import Screen

SEVERITY_STYLES = {"critical": "red", "high": "yellow", "low": "cyan"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}
_INDENT = " " * 12


def show_findings(
    screen: Screen,
    findings: Sequence[Finding],
    writers: Mapping[str, Writer] | None = None,
    *,
    diffs_from: Facts | None = None,
    most: int | None = None,
    names_unknown: bool = False,
) -> None:
    """`writers` is by fingerprint. With `diffs_from`, each finding is followed by its diff."""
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


def show_diff(screen: Screen, lines: Iterable[str], indent: str = "  ") -> None:
    for line in lines:
        screen.say(indent + screen.paint(line, _DIFF_STYLES.get(line[0], "")))
