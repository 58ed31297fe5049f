"""Keeps the record of findings while no watcher runs."""

from contextlib import suppress

from guard.core.decision.decide import Asker, verdicts_of
from guard.core.errors import GuardError
from guard.engine.apply import apply
from guard.engine.cases import decisions_on, last_known_clean
from guard.engine.inspection import Inspection
from guard.store.clock import timestamp
from guard.store.incidents import record
from guard.store.open_findings import OpenFindings, load_open_findings, save_open_findings
from guard.store.store import Store


def forget_closed(store: Store, inspection: Inspection) -> OpenFindings:
    known = load_open_findings(store, inspection.baseline.repo)
    still_open = {f.fingerprint: known[f.fingerprint] for f in inspection.findings if f.fingerprint in known}
    if still_open != known:
        save_open_findings(store, inspection.baseline.repo, still_open)
    return still_open


def journal_unwatched(store: Store, inspection: Inspection) -> None:
    """With no watcher running, journals each finding once. A read-only store is left as it is."""
    baseline = inspection.baseline
    # The finding is reported all the same, and the next check journals it.
    with suppress(OSError, GuardError), store.locks.hold(baseline.repo.id, patience=1):
        known = forget_closed(store, inspection)
        if any(finding.fingerprint not in known for finding in inspection.findings):
            decisions = decisions_on(store, inspection, Asker("check"))
            verdicts = verdicts_of(each for each in decisions if each.finding.fingerprint not in known)
            since = timestamp(last_known_clean(store, baseline.repo.id))
            outcome = apply(store, inspection, verdicts, baseline.snapshot, by="verify", stood_since=since)
            record(store, outcome.drafts)
            save_open_findings(store, baseline.repo, known | outcome.left)
