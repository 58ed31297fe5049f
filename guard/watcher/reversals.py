"""A held change that something has undone. The disk then equals the baseline, so no finding shows the loss."""

from collections.abc import Collection

from guard.core.compare import compare
from guard.core.finding import Finding, change_between
from guard.core.snapshot import Snapshot
from guard.protection.inspection import Inspection
from guard.protection.memory import OpenFindings, held_among

# Each undoing, as a finding, with the fingerprint of the held finding that it undoes.
Reversals = dict[Finding, str]


def find_reversals(inspection: Inspection, seen: Snapshot | None, known: OpenFindings) -> Reversals:
    baseline, snapshot, findings, facts = inspection
    vanished = held_among(known) - {finding.fingerprint for finding in findings}
    if not vanished or seen is None:
        return {}
    places = {(finding.path, finding.key) for finding in findings}
    reversals = {}
    for held in compare(baseline, seen, facts):
        if held.fingerprint in vanished and _is_simply_gone(held, places):
            now = held.old if held.key else snapshot.entries.get(held.path)
            incident = known[held.fingerprint].incident
            reason = f"This undoes a change of the owner's. To keep that one: guard accept {incident}"
            change = change_between(held.new, now)
            # An installer removes a file before it writes it.
            undoing = Finding(held.path, held.key, change, held.severity, reason, held.new, now, True, not held.key)
            undoing = undoing._replace(reach=held.reach)
            reversals[undoing] = held.fingerprint
    return reversals


def _is_simply_gone(held: Finding, places: Collection[tuple[str, str | None]]) -> bool:
    """What was written over has a finding in its place, and reverting that one brings it back."""
    is_overwritten = (held.path, held.key) in places or (held.path, None) in places
    return held.revertible and held.change != "moved" and not is_overwritten
