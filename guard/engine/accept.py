"""Proposals that approve findings, bring an incident back, or add an allow rule."""

from collections.abc import Iterable

from guard.core.comparison.compare import compare
from guard.core.comparison.redo import Redo, redo_of
from guard.core.comparison.undo import transplant
from guard.core.errors import GuardError, NotProtectedError, UsageError
from guard.core.model.baseline import AllowRule, Baseline
from guard.core.model.finding import Finding
from guard.core.model.snapshot import Entry
from guard.core.records.journal_entry import JournalEntry
from guard.core.rules.config_risks import MADE_ABSOLUTE
from guard.core.text.redact import escape, safe_text
from guard.engine.inspection import Inspection, inspect
from guard.engine.proposal import Proposal, propose, with_edit
from guard.engine.restore import restore
from guard.store.incidents import Incident
from guard.store.store import Store


def baseline_of(store: Store, incident: Incident) -> Baseline:
    baseline = store.baseline(incident.repo.id)
    if baseline is None:
        raise NotProtectedError(
            f"{escape(incident.repo.path)} is no longer protected.", f"See it with: guard diff {incident.entry['id']}"
        )
    return baseline


def propose_bringing_back(store: Store, incident: Incident) -> Proposal:
    """Propose the incident's findings and no others. They may have been reverted, or still stand."""
    baseline = baseline_of(store, incident)
    if incident.entry.get("one_step"):
        cause = "The fence kept out the first step of a command, and that step alone would leave things half done."
        raise GuardError(cause, incident.entry["fix"])
    returnable = [finding for finding in incident.findings if _is_returnable(finding)]
    if not returnable:
        raise left_behind(incident)[0]

    unchanged = propose(store, baseline, lambda finding: False)
    inspection = inspect(store, baseline)
    redo = redo_in(inspection, incident)
    unchanged.facts.fresh |= inspection.facts.fresh
    proposal = with_edit(store, unchanged, redo.plan, always=True)
    # What an allow rule would let pass has to be brought back all the same.
    before = unchanged.candidate._replace(policy=baseline.policy._replace(allow=()))
    after = proposal.candidate.snapshot
    # Entries that only leave the surface are still on disk, and are no news.
    on_disk = before.snapshot.with_plan(redo.plan(before.snapshot, proposal.facts))
    shown = compare(before, after._replace(entries={**on_disk.entries, **after.entries}), proposal.facts)
    if shown:
        return proposal._replace(shown=shown)
    # It needs no approval, but is not on disk: it has become routine, or guard was killed before it had written it.
    standing = {(f.path, f.key) for f in inspection.findings}
    plan = redo.plan(inspection.snapshot, inspection.facts)
    unwritten = {path for path, entry in plan.items() if entry != inspection.snapshot.entries.get(path)}
    return proposal._replace(shown=[f for f in returnable if (f.path, f.key) in standing or f.path in unwritten])


def redo_in(inspection: Inspection, incident: Incident) -> Redo:
    """Return the incident's findings on top of what is approved now. Their contents are in the inspection's facts."""
    baseline, current, findings, facts = inspection
    approved = current.with_plan(transplant(findings, baseline.snapshot, current, facts))
    return redo_of(list(filter(_is_returnable, incident.findings)), incident.after, approved, current, facts)


def _is_returnable(finding: Finding) -> bool:
    new = finding.new
    return not isinstance(new, Entry) or (
        new.kind in ("file", "link", "folder") and new.role not in ("pointer", "layout")
    )


def later_edits(store: Store, incident: Incident) -> Inspection:
    """Return an inspection with only the findings that bringing the incident back would write over."""
    inspection = inspect(store, baseline_of(store, incident))
    baseline, current, findings, facts = inspection
    plan = redo_in(inspection, incident).plan(current, facts)
    # A link or a file in place of a folder takes all that was in the folder with it.
    replaced = tuple(path + "/" for path, entry in plan.items() if not (entry and entry.kind == "folder"))
    plan |= {path: None for path in current.entries if path.startswith(replaced) and path not in plan}
    survivors = {f.fingerprint for f in (*compare(baseline, current.with_plan(plan), facts), *incident.findings)}
    return inspection._replace(findings=[f for f in findings if f.new is not None and f.fingerprint not in survivors])


def keep_later_edits(store: Store, incident: Incident) -> list[JournalEntry]:
    """Undo the later edits as an incident of their own, which can be brought back in its turn."""
    later = later_edits(store, incident)
    if not later.findings:
        return []
    places = {(finding.path, finding.key) for finding in later.findings}
    restored = restore(store, later.baseline, is_wanted=lambda finding: (finding.path, finding.key) in places)
    left = later_edits(store, incident).findings
    if not left and restored.unrecorded:
        left = later.findings
    if left:
        raise GuardError(
            f"{safe_text(left[0].path)} was edited after that incident, and guard cannot keep the edit.",
            "Copy it elsewhere and undo it by hand, or keep it instead with: guard accept",
        )
    return restored.entries


def left_behind(incident: Incident) -> list[GuardError]:
    """Return why each of an incident's findings that cannot be approved stays where it is."""
    errors = []
    for shown in (finding.to_json() for finding in incident.findings if not _is_returnable(finding)):
        where = incident.entry.get("moved", {}).get(shown["path"])
        fix = f"It is kept at {where}" if where else f"See what it held with: guard diff {incident.entry['id']}"
        errors.append(GuardError(f"guard does not bring back {shown['path']}. {shown['reason']}", fix))
    return errors


def with_allow_rule(proposal: Proposal, glob: str, also_pinned: Iterable[Finding] = ()) -> Proposal:
    """Add an allow rule. For a critical finding, it lets through only the value or content that it has now."""
    if not glob.strip():
        raise UsageError("An allow rule needs a key or a path.", "For example: guard accept --always 'pull.*'")
    named = filter(AllowRule(glob).names, (*proposal.shown, *also_pinned))
    return _with_pins(proposal, glob, {finding.fingerprint for finding in named if finding.severity == "critical"})


def going_back(store: Store, proposal: Proposal) -> list[Finding]:
    """Return the findings that go back to a state which was approved before, so that both could be allowed."""
    baseline = store.baseline(proposal.candidate.repo.id)
    # Only the places that the baseline lists are watched, so the other state must name no others.
    is_same_surface = baseline and {*baseline.snapshot.roots} == {*proposal.candidate.snapshot.roots}
    # Husky writes the relative path again at each install, so Claude Code's is bound to come and go.
    returning = (f for f in proposal.shown if f.was_approved_before or f.rule == MADE_ABSOLUTE.rule)
    return list(returning) if is_same_surface else []


def with_both_allowed(proposal: Proposal, findings: Iterable[Finding]) -> Proposal:
    for finding in findings:
        states = {finding.fingerprint, finding.fingerprint_before}
        proposal = _with_pins(proposal, f"={finding.key or finding.path}", states)
    return proposal


def _with_pins(proposal: Proposal, glob: str, pins: set[str]) -> Proposal:
    rules = proposal.candidate.policy.allow
    earlier = (pin for rule in rules if rule.glob == glob for pin in rule.pins)
    others = (rule for rule in rules if rule.glob != glob)
    return _with_rules(proposal, (*others, AllowRule(glob, tuple(sorted({*earlier, *pins})))))


def propose_without_allow_rule(store: Store, baseline: Baseline, glob: str) -> Proposal:
    rules = tuple(rule for rule in baseline.policy.allow if rule.glob != glob)
    return _with_rules(propose(store, baseline, lambda finding: False), rules)


def _with_rules(proposal: Proposal, rules: tuple[AllowRule, ...]) -> Proposal:
    policy = proposal.candidate.policy._replace(allow=rules)
    return proposal._replace(candidate=proposal.candidate._replace(policy=policy))
