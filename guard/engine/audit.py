"""Compares a repository with a fresh clone of itself, for `audit`, a first `protect` and a new clone."""

from guard.core.comparison.compare import compare
from guard.core.comparison.fresh_clone import fresh_clone_of
from guard.core.model.baseline import Baseline, Identity, Policy
from guard.core.model.snapshot import Repo, Snapshot
from guard.engine.inspection import Inspection
from guard.engine.proposal import Edit, no_edit
from guard.git.clones import making_of
from guard.git.facts import RepoFacts
from guard.git.includes import IncludeCycleError
from guard.git.places import Places
from guard.git.scan import capture_for_approval, capture_for_inspection
from guard.store.store import Store


def audit(store: Store, repo: Repo, leave_out: Edit = no_edit) -> Inspection:
    """Read all that a first approval would sign. Nothing is written, and the store need not exist."""
    facts = RepoFacts(repo, store.contents.read)
    try:
        snapshot = capture_for_approval(Places(facts, Snapshot({})))
    except IncludeCycleError:  # the first include is a finding all the same
        snapshot = capture_for_inspection(Places(facts, Snapshot({})))
    return beside_a_fresh_clone(snapshot, facts, leave_out)


def beside_a_fresh_clone(snapshot: Snapshot, facts: RepoFacts, leave_out: Edit = no_edit) -> Inspection:
    """Return the check of a snapshot against a fresh clone's baseline. `leave_out` takes guard's own gate away."""
    snapshot = snapshot.with_plan(leave_out(snapshot, facts))
    fresh = fresh_clone_of(snapshot, making_of(facts.repo, snapshot), facts)
    baseline = Baseline(facts.repo, Identity(), Policy(), fresh)
    return Inspection(baseline, snapshot, compare(baseline, snapshot, facts), facts)
