"""Which findings stop a commit, who wrote them, and whether an agent can clear them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from guard.alerts.outbox import send_soon
from guard.core.decision.decide import Asker
from guard.core.errors import GuardError
from guard.core.model.finding import Finding, worst
from guard.core.model.snapshot import digest_of
from guard.core.model.writer import Writer
from guard.core.rules.agents import Agent
from guard.engine.inspection import Inspection
from guard.engine.verdicts import await_verdicts, decisions_on
from guard.store.clock import seconds_of
from guard.store.incidents import alerted_incidents
from guard.store.open_findings import load_open_findings
from guard.store.store import Store

_LISTED_FINDINGS = 20
_MOST_NAMED = 3
_INSTALL_SECONDS = 5


class Standing(NamedTuple):
    """The findings of a repository and of the global config, once the watcher has had its say."""

    inspections: list[Inspection]
    blocking: list[Finding]
    passing: list[Finding]
    writers: dict[str, Writer]  # by fingerprint
    held: set[str]  # the fingerprints of what is left in place as a person's own change

    def agent_can_restore(self, finding: Finding) -> bool:
        if finding.fingerprint in self.held:
            return False
        return finding.revertible and self.writers[finding.fingerprint].is_worktree_or_agent


def standing_of(store: Store, inspections: Sequence[Inspection], asker: Asker | None = None) -> Standing:
    """Without an asker, it is for a commit or a push in the primary."""
    asker = asker or Asker("check", operations=("commit", "push"), checkout=inspections[0].baseline.repo.primary)
    standing = Standing([], [], [], {}, set())
    for inspection in inspections:
        inspection = await_verdicts(store, inspection, lambda finding: finding.severity != "low")
        standing.inspections.append(inspection)
        for decision in decisions_on(store, inspection, asker) if inspection.findings else ():
            (standing.blocking if decision.stops else standing.passing).append(decision.finding)
            standing.writers[decision.finding.fingerprint] = decision.writer
            if decision.action == "held":
                standing.held.add(decision.finding.fingerprint)
    return standing


def blocking_installs(store: Store, standing: Standing) -> set[str]:
    """The fingerprints of what stands in the way, and of all that came with it. Half an install leaves checks off."""
    known = {f: o for i in standing.inspections for f, o in load_open_findings(store, i.baseline.repo).items()}
    incidents = {f: known[f].incident for f in standing.writers if f in known}
    blocking = {finding.fingerprint for finding in standing.blocking}
    chosen = {incidents[f] for f in blocking if f in incidents}
    # A person's install is several incidents if guard saw its writer at only some files, or logged a part.
    own = {incidents[f] for f in incidents if f in standing.held or standing.writers[f].origin == "owner"}
    times = {each: seconds_of(entry["time"]) for each in own for entry in store.journal.find(each)}
    starts = [time for each, time in times.items() if each in chosen]
    chosen |= {each for each, time in times.items() if any(abs(time - s) <= _INSTALL_SECONDS for s in starts)}
    return blocking | {f for f, incident in incidents.items() if incident in chosen}


def restore_command(store: Store, standing: Standing) -> str:
    """By incident where they are on record, so that nobody else's changes go too."""
    known = {f: o for i in standing.inspections for f, o in load_open_findings(store, i.baseline.repo).items()}
    ids = {known[f.fingerprint].incident if f.fingerprint in known else "" for f in standing.blocking}
    return "guard restore" if "" in ids or len(ids) > _MOST_NAMED else f"guard restore {' '.join(sorted(ids))}"


def report_blocked_agents(store: Store, standing: Standing, agent: Agent) -> bool:
    """One entry, however many agents meet the same findings, and an alert unless one has told of them.

    Returns whether it is on record.
    """
    baseline, findings = standing.inspections[0].baseline, standing.blocking
    known = {f: o for i in standing.inspections for f, o in load_open_findings(store, i.baseline.repo).items()}
    names = sorted(f.fingerprint + (known[f.fingerprint].incident if f.fingerprint in known else "") for f in findings)
    entry = {
        "kind": "gate",
        "id": digest_of(" ".join((baseline.digest, *names)).encode())[:10],  # the journal takes an id once
        "repo": baseline.repo,
        "detail": f"commits are blocked until a person decides, and an agent ({agent.name}) is waiting",
        "findings": [finding.to_json() for finding in findings[:_LISTED_FINDINGS]],
        "finding_count": len(findings),
        "severity": worst(finding.severity for finding in findings),
        "fix": "In the repository, keep the change with `guard accept` or undo it with `guard restore`.",
        "alert": not all(
            alerted_incidents(store, i.baseline.repo, own)
            for i in standing.inspections
            if (own := [finding for finding in i.findings if finding in findings])
        ),
    }
    with suppress(GuardError, OSError):
        store.journal.append_all([entry])
        send_soon(store)
        return True
    return False
