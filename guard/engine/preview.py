"""Judges a write before it lands, by the same rules as one that has. Agents' hooks and the fence ask this."""

from typing import Any

from guard.core.comparison.compare import compare
from guard.core.decision.decide import Asker, Case, decide
from guard.core.model.baseline import Baseline
from guard.core.model.finding import Finding
from guard.core.model.snapshot import Entry, Plan, Role, is_within
from guard.core.model.writer import Writer
from guard.core.records.journal_entry import JournalEntry
from guard.engine.inspection import Inspection, inspect, require_present, user_baseline
from guard.engine.revert import carry_out
from guard.git.disk import Write, Writes
from guard.git.facts import RepoFacts
from guard.store.incidents import Verdict, record
from guard.store.store import Store

__all__ = ["Write", "Writes", "preview", "record_prevented"]


def preview(store: Store, baseline: Baseline, writes: Writes) -> Inspection:
    """The state after these writes, with only the findings that they must not bring about.

    `writes` is by real, absolute path, and None removes. A path outside the surface has no effect.
    """

    def suppose(facts: RepoFacts) -> Plan:
        facts.disk.suppose(writes)
        return {}

    def is_written(finding: Finding) -> bool:
        return any(is_within(baseline.repo.absolute(finding.path), path) for path in writes)

    if writes.keys() == {baseline.repo.absolute("config")} and not baseline.repo.is_user:
        # Git writes it at each `push -u`, and a look at all the rest takes longer with each worktree.
        after = _inspect_only_config(store, baseline, writes)
        findings = _to_prevent(after)
        standing = _fingerprints(_inspect_only_config(store, baseline, {})) if findings else set()
        if all(finding.fingerprint in standing for finding in findings):
            return after._replace(findings=[])

    after = inspect(store, baseline, overlay=suppose)
    findings = _to_prevent(after)
    # Git writes a worktree's pointers one by one, so each is judged at its own write.
    findings = [f for f in findings if is_written(f) or not (isinstance(f.new, Entry) and f.new.role == "pointer")]
    if findings:
        standing = _fingerprints(inspect(store, baseline))
        findings = [finding for finding in findings if finding.fingerprint not in standing]
    if not all(map(is_written, findings)):
        # Somebody else's change may have been reverted between the two looks.
        lasting = _fingerprints(inspect(store, baseline, overlay=suppose))
        findings = [finding for finding in findings if finding.fingerprint in lasting]
    return after._replace(findings=findings)


def _inspect_only_config(store: Store, baseline: Baseline, writes: Writes) -> Inspection:
    """Takes everything but the shared config, and the file that git moves its keys to, to be as approved."""
    require_present(baseline)
    facts = RepoFacts(baseline.repo, store.contents.read, lambda: user_baseline(store))
    facts.disk.suppose(writes)
    roles: dict[str, Role] = {"config": "config", "config.worktree": "worktree-config"}
    plan = {name: facts.disk.entry(baseline.repo.absolute(name), role, "", facts.fresh) for name, role in roles.items()}
    snapshot = baseline.snapshot.with_plan(plan)
    return Inspection(baseline, snapshot, compare(baseline, snapshot, facts), facts)


def _to_prevent(inspection: Inspection) -> list[Finding]:
    decisions = decide(map(Case, inspection.findings), inspection.baseline.policy, None, Asker("preview"))
    return [each.finding for each in decisions if each.action == "prevented"]


def _fingerprints(inspection: Inspection) -> set[str]:
    return {finding.fingerprint for finding in inspection.findings}


def record_prevented(store: Store, previewed: Inspection, writer: Writer, by: str, **fields: Any) -> JournalEntry:
    """Keeps what was turned away as an incident, which `guard diff` shows and `guard accept` applies."""
    verdict = Verdict(previewed.findings, writer, "prevented")
    # An agent's hook refuses the whole call before it runs. A program may not notice that the fence failed its write.
    reference, is_told = previewed.baseline.snapshot, by == "hook"
    outcome = carry_out(store, previewed, [verdict], reference, knows=lambda _: is_told, by=by, **fields)
    return record(store, outcome.drafts)[0]
