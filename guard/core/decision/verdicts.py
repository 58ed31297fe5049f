"""Groups decisions into incidents, and says which of those raise an alert."""

from collections.abc import Iterable
from typing import NamedTuple

from guard.core.decision.decide import Decision
from guard.core.model.finding import Finding, Severity, worst
from guard.core.model.writer import Action, Writer

_MOST_NAMED = 3


class Verdict(NamedTuple):
    """The findings of one writer that get one action, and so make one incident."""

    findings: list[Finding]
    writer: Writer
    action: Action

    @property
    def severity(self) -> Severity:
        return worst(finding.severity for finding in self.findings)

    @property
    def raises_alert(self) -> bool:
        is_owners_preference = self.action == "logged" and self.writer.origin == "owner"
        return self.severity == "critical" or (self.action != "held" and not is_owners_preference)


def verdicts_of(decisions: Iterable[Decision]) -> list[Verdict]:
    """Return one verdict for each writer and action. Commands from one place count as one writer."""
    verdicts: dict[object, Verdict] = {}
    for decision in decisions:
        if decision.action is None:
            continue
        group = decision.writer.place, decision.action
        verdict = verdicts.setdefault(group, Verdict([], decision.writer, decision.action))
        verdict.findings.append(decision.finding)
        verdicts[group] = verdict._replace(writer=_as_one_writer(verdict.writer, decision.writer))
    return list(verdicts.values())


def _as_one_writer(first: Writer, second: Writer) -> Writer:
    """An incident is only as sure of its writer as its least sure finding."""
    if second.confidence == "possible":
        first = first._replace(confidence="possible")
    if first.argv == second.argv:
        return first
    return first._replace(note=first.note or second.note or "Other commands from there made some of these changes.")


def restore_command(decisions: Iterable[Decision]) -> str:
    """Return the command that undoes these. It names their incidents, so that nobody else's changes go too."""
    incidents = {decision.incident for decision in decisions}
    if "" in incidents or len(incidents) > _MOST_NAMED:
        return "guard restore"
    return f"guard restore {' '.join(sorted(incidents))}"
