"""The part of `check` that looks at writes before they land. They are judged by the same rules as the disk."""

from guard.core.comparison.compare import compare
from guard.core.decision.decide import Asker, Case, decide
from guard.core.model.baseline import Baseline
from guard.core.model.finding import Finding
from guard.core.model.snapshot import Entry, Role, is_within
from guard.engine.inspection import Inspection, inspect, require_present, user_baseline
from guard.git.facts import RepoFacts
from guard.git.overlay import Overlay, Writes
from guard.store.store import Store


def preview(store: Store, baseline: Baseline, writes: Writes) -> Inspection:
    """The state after these writes, with only the findings that they must not bring about.

    `writes` is by real, absolute path, and None removes. A path outside the surface has no effect.
    """

    def is_written(finding: Finding) -> bool:
        return any(is_within(baseline.repo.absolute(finding.path), path) for path in writes)

    if writes.keys() == {baseline.repo.absolute("config")} and not baseline.repo.is_user:
        # Git writes it at each `push -u`, and a look at all the rest takes longer with each worktree.
        after = _inspect_only_config(store, baseline, writes)
        findings = _to_prevent(after)
        standing = _fingerprints(_inspect_only_config(store, baseline, {})) if findings else set()
        if all(finding.fingerprint in standing for finding in findings):
            return after._replace(findings=[])

    after = inspect(store, baseline, overlay=Overlay(writes))
    findings = _to_prevent(after)
    # Git writes a worktree's pointers one by one, so each is judged at its own write.
    findings = [f for f in findings if is_written(f) or not (isinstance(f.new, Entry) and f.new.role == "pointer")]
    if findings:
        standing = _fingerprints(inspect(store, baseline))
        findings = [finding for finding in findings if finding.fingerprint not in standing]
    if not all(map(is_written, findings)):
        # Somebody else's change may have been reverted between the two looks.
        lasting = _fingerprints(inspect(store, baseline, overlay=Overlay(writes)))
        findings = [finding for finding in findings if finding.fingerprint in lasting]
    return after._replace(findings=findings)


def _inspect_only_config(store: Store, baseline: Baseline, writes: Writes) -> Inspection:
    """Takes everything but the shared config, and the file that git moves its keys to, to be as approved."""
    require_present(baseline)
    facts = RepoFacts(baseline.repo, store.contents.read, lambda: user_baseline(store), Overlay(writes))
    roles: dict[str, Role] = {"config": "config", "config.worktree": "worktree-config"}
    plan = {
        name: facts.overlay.entry(baseline.repo.absolute(name), role, "", facts.fresh) for name, role in roles.items()
    }
    snapshot = baseline.snapshot.with_plan(plan)
    return Inspection(baseline, snapshot, compare(baseline, snapshot, facts), facts)


def _to_prevent(inspection: Inspection) -> list[Finding]:
    decisions = decide(map(Case, inspection.findings), inspection.baseline.policy, None, Asker("preview"))
    return [each.finding for each in decisions if each.action == "prevented"]


def _fingerprints(inspection: Inspection) -> set[str]:
    return {finding.fingerprint for finding in inspection.findings}
