"""Protects a new clone with nobody asked. The owner's approval of its folder covers what a fresh clone holds."""

from collections.abc import Callable
from functools import partial

from guard.core.comparison.compare import compare
from guard.core.config.editing import with_items
from guard.core.model.baseline import Baseline, Policy
from guard.core.model.facts import config_of
from guard.core.model.snapshot import Plan, Repo, Snapshot
from guard.core.records.journal_entry import JournalEntry
from guard.engine.approve import Request, approve
from guard.engine.approver import Approver
from guard.engine.audit import beside_a_fresh_clone
from guard.engine.cases import hold_findings
from guard.engine.inspection import Inspection, facts_of
from guard.engine.proposal import Edit, Proposal, no_edit, propose_as_inspected
from guard.engine.protect import is_gone
from guard.git.facts import RepoFacts
from guard.git.places import Places
from guard.git.scan import capture_for_approval, capture_for_inspection
from guard.store.store import Store

_DETAIL = "a new clone in a scanned folder"


def may_take_the_place_of(store: Store, earlier: Baseline, without_gate: Edit) -> bool:
    """Whether a clone that was deleted and made again loses nothing that a person approved, not even its address."""
    facts = RepoFacts(earlier.repo, store.contents.read)
    return is_gone(earlier) and not beside_a_fresh_clone(earlier.snapshot, facts, without_gate).findings


def protect_new_clone(
    store: Store, repo: Repo, policy: Policy, with_gate: Callable[[Proposal], Proposal], replaces: str = ""
) -> list[JournalEntry]:
    """Return the incidents, for the journal, of whatever else was there already."""
    facts = facts_of(store, repo)
    audited = beside_a_fresh_clone(capture_for_approval(Places(facts, Snapshot({}))), facts)
    audited = audited._replace(baseline=audited.baseline._replace(policy=policy, digest=replaces))
    fresh = propose_as_inspected(store, audited, lambda finding: False)
    proposal = with_gate(fresh)
    unapproved = {f.path: fresh.candidate.snapshot.entries.get(f.path) for f in audited.findings if f.key}
    if unapproved and proposal.edit is not no_edit:
        proposal = proposal._replace(edit=partial(_edit_as_signed, proposal.edit, unapproved))
    # Before the baseline, so that no watcher ever meets these findings without knowing to leave them.
    store.notes("new-clones").save(repo.id)
    drafts = _hold_the_rest(store, proposal)
    described = proposal.journalled_with(detail=_DETAIL, first=True, alert=False)
    approve(Approver(store, "protect", yes=True, may_be_anyone=True), Request("protect", [described], is_answered=True))
    return drafts


def _edit_as_signed(edit: Edit, signed_configs: Plan, on_disk: Snapshot, facts: RepoFacts) -> Plan:
    """Place the gate as the signed config wants it, and keep the other keys.

    To follow an unapproved `core.hooksPath`, the gate would write files that are in no baseline.
    """
    plan = edit(on_disk.with_plan(signed_configs), facts)
    for path in signed_configs.keys() & plan.keys():
        edited, entry = plan.pop(path), on_disk.entries.get(path)
        if entry and entry.kind == "file":
            known = {*(config_of(signed_configs[path], facts) or ()), *(config_of(entry, facts) or ())}
            added = tuple(item for item in config_of(edited, facts) or () if item not in known)
            plan[path] = facts.remember(entry, with_items(facts.content(entry), added))
    return plan


def _hold_the_rest(store: Store, proposal: Proposal) -> list[JournalEntry]:
    """What is older than the protection is never reverted, whoever wrote it and whatever the mode."""
    baseline, facts = proposal.candidate, proposal.facts
    on_disk = capture_for_inspection(Places(facts, baseline.snapshot))
    # The gate adds its line to a hook that stands in its place, and that state is the one to hold.
    snapshot = on_disk.with_plan(proposal.edit(on_disk, facts))
    return hold_findings(store, Inspection(baseline, snapshot, compare(baseline, snapshot, facts), facts))
