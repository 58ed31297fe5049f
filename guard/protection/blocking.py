"""Which findings stop a commit, who wrote them, and whether an agent can clear them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from guard.alerts.outbox import send_soon
from guard.core.agents import Agent
from guard.core.errors import GuardError
from guard.core.finding import Finding, worst
from guard.core.gate_rules import blocks
from guard.core.redact import escape
from guard.core.snapshot import digest_of
from guard.core.writer import Writer
from guard.protection.inspection import Inspection
from guard.protection.memory import held_among, load_open_findings
from guard.protection.verdicts import await_verdicts, writers_of
from guard.store.store import Store

_LISTED_FINDINGS = 20


class Standing(NamedTuple):
    """The findings of a repository and of the global config, once the watcher has had its say."""

    inspections: list[Inspection]
    blocking: list[Finding]
    passing: list[Finding]
    writers: dict[str, Writer]  # by fingerprint

    def agent_can_restore(self, finding: Finding) -> bool:
        return finding.revertible and self.writers[finding.fingerprint].is_worktree_or_agent


def standing_of(store: Store, inspections: Sequence[Inspection]) -> Standing:
    standing = Standing([], [], [], {})
    for inspection in inspections:
        inspection = await_verdicts(store, inspection, lambda finding: finding.severity != "low")
        policy, repo = inspection.baseline.policy, inspection.baseline.repo
        held, writers = held_among(load_open_findings(store, repo)), writers_of(store, inspection)
        is_paused = bool(held) and store.pauses.active(repo.id) is not None
        for finding in inspection.findings:
            if writers[finding.fingerprint].origin == "owner":
                # With a read-only store nothing is on record, but git's traces may still show the owner.
                is_held = finding.fingerprint in held or policy.mode != "strict"
            else:
                is_held = finding.fingerprint in held and is_paused  # a pause must not open the gate for good
            (standing.blocking if blocks(finding, is_held=is_held) else standing.passing).append(finding)
        standing.inspections.append(inspection)
        standing.writers.update(writers)
    return standing


def report_blocked_agents(store: Store, standing: Standing, agent: Agent) -> bool:
    """One alert, however many agents meet the same findings. Returns whether it is on record."""
    baseline, findings = standing.inspections[0].baseline, standing.blocking
    known = {f: o for i in standing.inspections for f, o in load_open_findings(store, i.baseline.repo).items()}
    names = sorted(f.fingerprint + (known[f.fingerprint].incident if f.fingerprint in known else "") for f in findings)
    entry = {
        "kind": "gate",
        "id": digest_of(" ".join((baseline.digest, *names)).encode())[:10],  # the journal takes an id once
        "repo": escape(baseline.repo.path),
        "detail": f"commits are blocked until a person decides, and an agent ({agent.name}) is waiting",
        "findings": [finding.to_json() for finding in findings[:_LISTED_FINDINGS]],
        "finding_count": len(findings),
        "severity": worst(finding.severity for finding in findings),
        "fix": "In the repository, keep the change with `guard accept` or undo it with `guard restore`.",
        "alert": True,
    }
    with suppress(GuardError, OSError):
        store.journal.append_all([entry])
        send_soon(store)
        return True
    return False
