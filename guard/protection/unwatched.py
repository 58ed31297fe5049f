"""Keeps the record of findings while no watcher runs."""

from contextlib import suppress

from guard.core.errors import GuardError
from guard.git.repair import RacedError
from guard.protection.incidents import carry_out, record
from guard.protection.inspection import Inspection
from guard.protection.memory import OpenFindings, load_open_findings, save_open_findings
from guard.protection.verdicts import action_under, group_verdicts, writers_of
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
    with suppress(OSError, GuardError, RacedError), store.locks.hold(baseline.repo.id, patience=1):
        known = forget_closed(store, inspection)
        new = [finding for finding in inspection.findings if finding.fingerprint not in known]
        if new:
            writers = writers_of(store, inspection)
            # Only the watcher and `restore` revert.
            mode, pause = baseline.policy.mode, store.pauses.active(baseline.repo.id)
            actions = ((f, writers[f.fingerprint], action_under(mode, writers[f.fingerprint], pause)) for f in new)
            verdicts = group_verdicts((f, w, "held" if action == "held" else "alerted") for f, w, action in actions)
            outcome = carry_out(store, inspection, verdicts, baseline.snapshot, by="verify")
            record(store, outcome.drafts)
            save_open_findings(store, baseline.repo, known | outcome.left)
