"""Proposals that approve findings, bring an incident back, or add an allow rule."""

from guard.core.baseline import AllowRule, Baseline
from guard.core.compare import compare
from guard.core.errors import GuardError, NotProtectedError, UsageError
from guard.core.finding import Finding
from guard.core.redact import escape, safe_text
from guard.core.snapshot import Entry, Plan, Snapshot
from guard.core.undo import transplant
from guard.git.facts import RepoFacts
from guard.protection.inspection import Inspection, inspect
from guard.protection.proposal import Proposal, propose, with_edit
from guard.protection.restore import restore
from guard.store.incidents import Incident
from guard.store.journal import JournalEntry
from guard.store.store import Store


def propose_bringing_back(store: Store, incident: Incident) -> Proposal:
    """The incident's findings and no others. They may have been reverted, or still stand."""
    baseline = store.baseline(incident.repo.id)
    if baseline is None:
        raise NotProtectedError(
            f"{escape(incident.repo.path)} is no longer protected.", f"See it with: guard diff {incident.entry['id']}"
        )
    returnable = [finding for finding in incident.findings if _is_returnable(finding)]
    if not returnable:
        raise left_behind(incident)[0]

    def bring_back(state: Snapshot, facts: RepoFacts) -> Plan:
        return transplant(returnable, incident.after, state, facts)

    unchanged = propose(store, baseline, lambda finding: False)
    proposal = with_edit(store, unchanged, bring_back, always=True)
    before, after = unchanged.candidate, proposal.candidate.snapshot
    # Entries that only leave the surface are still on disk, and are no news.
    on_disk = before.snapshot.with_plan(bring_back(before.snapshot, proposal.facts))
    shown = compare(before, after._replace(entries={**on_disk.entries, **after.entries}), proposal.facts)
    # Approved already, but not on disk: guard was killed before it had written everything.
    standing = set() if shown else {(f.path, f.key) for f in inspect(store, baseline).findings}
    return proposal._replace(shown=shown or [f for f in returnable if (f.path, f.key) in standing])


def _is_returnable(finding: Finding) -> bool:
    new = finding.new
    return not isinstance(new, Entry) or (
        new.kind in ("file", "link", "folder") and new.role not in ("pointer", "layout")
    )


def later_edits(store: Store, incident: Incident) -> Inspection:
    """With only the findings that bringing the incident back would write over."""
    baseline = store.baseline(incident.repo.id)
    assert baseline is not None  # `propose_bringing_back` has said so otherwise
    inspection = inspect(store, baseline)
    own = {finding.fingerprint for finding in incident.findings}
    places = {(finding.path, finding.key) for finding in incident.findings if _is_returnable(finding)}
    paths = {path for path, _ in places}

    def is_overwritten(finding: Finding) -> bool:
        if finding.fingerprint in own or finding.new is None:
            return False
        return (finding.path, finding.key) in places or (finding.key is None and finding.path in paths)

    return inspection._replace(findings=list(filter(is_overwritten, inspection.findings)))


def keep_later_edits(store: Store, incident: Incident) -> list[JournalEntry]:
    """Undoes them as an incident of their own, which can be brought back in its turn."""
    later = later_edits(store, incident)
    if not later.findings:
        return []
    places = {(finding.path, finding.key) for finding in later.findings}
    restored = restore(store, later.baseline, is_wanted=lambda finding: (finding.path, finding.key) in places)
    if left := later_edits(store, incident).findings or (later.findings if restored.unrecorded else []):
        raise GuardError(
            f"{safe_text(left[0].path)} was edited after that incident, and guard cannot keep the edit.",
            "Copy it elsewhere and undo it by hand, or keep it instead with: guard accept",
        )
    return restored.entries


def left_behind(incident: Incident) -> list[GuardError]:
    """Why each of an incident's findings that cannot be approved stays where it is."""
    errors = []
    for shown in (finding.to_json() for finding in incident.findings if not _is_returnable(finding)):
        where = incident.entry.get("moved", {}).get(shown["path"])
        fix = f"It is kept at {where}" if where else f"See what it held with: guard diff {incident.entry['id']}"
        errors.append(GuardError(f"guard does not bring back {shown['path']}. {shown['reason']}", fix))
    return errors


def with_allow_rule(proposal: Proposal, glob: str) -> Proposal:
    """For a critical finding, the rule lets through only the value or content that it has now."""
    if not glob.strip():
        raise UsageError("An allow rule needs a key or a path.", "For example: guard accept --always 'pull.*'")
    policy = proposal.candidate.policy
    rule = next((rule for rule in policy.allow if rule.glob == glob), AllowRule(glob))
    pins = {f.fingerprint for f in proposal.shown if f.severity == "critical" and rule.names(f)}
    rule = rule._replace(pins=tuple(sorted({*rule.pins, *pins})))
    return _with_rules(proposal, (*(other for other in policy.allow if other.glob != glob), rule))


def propose_without_allow_rule(store: Store, baseline: Baseline, glob: str) -> Proposal:
    rules = tuple(rule for rule in baseline.policy.allow if rule.glob != glob)
    return _with_rules(propose(store, baseline, lambda finding: False), rules)


def _with_rules(proposal: Proposal, rules: tuple[AllowRule, ...]) -> Proposal:
    policy = proposal.candidate.policy._replace(allow=rules)
    return proposal._replace(candidate=proposal.candidate._replace(policy=policy))
