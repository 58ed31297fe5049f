"""Protects a new clone with nobody asked. The owner's approval of its folder covers what a fresh clone holds."""

from collections.abc import Callable

from guard.core.comparison.compare import compare
from guard.core.decision.decide import Asker, verdicts_of
from guard.core.model.baseline import Policy
from guard.core.model.snapshot import Repo, Snapshot
from guard.core.records.journal_entry import JournalEntry
from guard.engine.apply import apply
from guard.engine.approve import Request, approve
from guard.engine.approver import Approver
from guard.engine.audit import beside_a_fresh_clone
from guard.engine.cases import decisions_on
from guard.engine.elsewhere import KnownElsewhere
from guard.engine.inspection import Inspection
from guard.engine.proposal import Proposal, propose_as_inspected
from guard.git.facts import RepoFacts
from guard.git.places import Places
from guard.git.scan import capture_for_approval, capture_for_inspection
from guard.store.open_findings import save_open_findings
from guard.store.store import Store

_DETAIL = "a new clone in a scanned folder"


def protect_new_clone(
    store: Store, repo: Repo, policy: Policy, with_gate: Callable[[Proposal], Proposal]
) -> list[JournalEntry]:
    """Return the incidents, for the journal, of whatever else was there already."""
    facts = RepoFacts(repo, store.contents.read, KnownElsewhere(store, repo))
    audited = beside_a_fresh_clone(capture_for_approval(Places(facts, Snapshot({}))), facts)
    audited = audited._replace(baseline=audited.baseline._replace(policy=policy))
    proposal = with_gate(propose_as_inspected(store, audited, lambda finding: False))
    # Before the baseline, so that no watcher ever meets these findings without knowing to leave them.
    store.notes("new-clones").save(repo.id)
    drafts = _hold_the_rest(store, proposal)
    described = proposal.journalled_with(detail=_DETAIL, first=True, alert=False)
    approve(Approver(store, "protect", yes=True, may_be_anyone=True), Request("protect", [described], is_answered=True))
    return drafts


def _hold_the_rest(store: Store, proposal: Proposal) -> list[JournalEntry]:
    """What is older than the protection is never reverted, whoever wrote it and whatever the mode."""
    baseline, facts = proposal.candidate, proposal.facts
    on_disk = capture_for_inspection(Places(facts, baseline.snapshot))
    # The gate adds its line to a hook that stands in its place, and that state is the one to hold.
    snapshot = on_disk.with_plan(proposal.edit(on_disk, facts))
    inspection = Inspection(baseline, snapshot, compare(baseline, snapshot, facts), facts)
    if not inspection.findings:
        return []
    decisions = []
    for decision in decisions_on(store, inspection, Asker("check")):
        is_left_anyway = decision.action == "logged" and baseline.policy.mode != "strict"
        decisions.append(decision if is_left_anyway else decision._replace(action="held"))
    outcome = apply(store, inspection, verdicts_of(decisions), baseline.snapshot)
    save_open_findings(store, baseline.repo, outcome.left)
    for draft in outcome.drafts:
        if draft["action"] == "held" and draft["severity"] != "low":
            draft["asks_owner"] = True
            draft["alert"] = draft["alert"] or draft["writer"]["origin"] != "owner"
    return outcome.drafts
