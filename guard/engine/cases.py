"""What a command knows of each finding, and the record that it keeps of them while no watcher runs."""

import time
from contextlib import suppress
from functools import partial

from guard.core.decision.decide import Asker, Case, Decision, decide, verdicts_of
from guard.core.errors import GuardError
from guard.core.model.baseline import policy_in_force
from guard.core.model.writer import UNKNOWN, Action, Writer
from guard.core.records.journal_entry import JournalEntry
from guard.engine.apply import apply
from guard.engine.inspection import Inspection
from guard.engine.writers.calls import CallLog
from guard.engine.writers.writers import Arrival, Attribution
from guard.store.clock import timestamp
from guard.store.incidents import record
from guard.store.open_findings import OpenFindings, load_open_findings, save_open_findings
from guard.store.store import Store
from guard.system.files import stamp_of


def decisions_on(store: Store, inspection: Inspection, asker: Asker) -> list[Decision]:
    repo = inspection.baseline.repo
    known = load_open_findings(store, repo)
    writers = _writers_of(store, inspection, known)
    cases = []
    for finding in inspection.findings:
        case = Case(finding, writers[finding.fingerprint])
        if recorded := known.get(finding.fingerprint):
            case = case._replace(recorded=recorded.action, incident=recorded.incident)
        cases.append(case)
    policy = policy_in_force(inspection.baseline, store.sound_repo_baselines)
    return decide(cases, policy, store.pauses.active(repo.id), asker)


def last_known_clean(store: Store, repo_id: str) -> float:
    """Return the time before which no git command can explain what is on disk now."""
    stamps = map(stamp_of, (store.baselines.path(repo_id), store.reverts.path(repo_id)))
    # A time in the future was written before the clock was set back.
    return max((written for stamp in stamps if stamp and (written := stamp.written_at) <= time.time()), default=0)


def _writers_of(store: Store, inspection: Inspection, known: OpenFindings) -> dict[str, Writer]:
    """Return each finding's writer, by fingerprint. With no watcher, calls or a person at work may still tell."""
    baseline, snapshot, findings, facts = inspection
    by_incident = {found.incident: found.writer for found in known.values()}
    writers = dict.fromkeys((finding.fingerprint for finding in findings), UNKNOWN)
    writers |= {found: by_incident[known[found].incident] for found in writers.keys() & known.keys()}
    unseen = [finding for finding in findings if finding.fingerprint not in known]
    with suppress(GuardError, OSError):  # with damaged settings, the writers stay unknown
        if unseen:
            baseline = baseline._replace(policy=policy_in_force(baseline, store.sound_repo_baselines))
            read_calls = partial(CallLog(store).running_calls, baseline.repo)
            attribution = Attribution(baseline, snapshot, facts, store.settings().agent_processes, read_calls)
            arrival = Arrival(last_known_clean(store, baseline.repo.id), time.time(), None)
            for finding, _, writer in attribution.writers_of(dict.fromkeys(unseen, arrival)):
                writers[finding.fingerprint] = writer
    return writers


def forget_closed(store: Store, inspection: Inspection) -> OpenFindings:
    known = load_open_findings(store, inspection.baseline.repo)
    still_open = {f.fingerprint: known[f.fingerprint] for f in inspection.findings if f.fingerprint in known}
    if still_open != known:
        save_open_findings(store, inspection.baseline.repo, still_open)
    return still_open


def journal_unwatched(store: Store, inspection: Inspection) -> None:
    """Journal each finding once, for when no watcher runs. A read-only store is left as it is."""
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


def hold_findings(store: Store, inspection: Inspection) -> list[JournalEntry]:
    """Put the findings on record as held, so that no watcher reverts them. Return the incidents, for the journal."""
    if not inspection.findings:
        return []
    baseline, known = inspection.baseline, forget_closed(store, inspection)
    is_strict = policy_in_force(baseline, store.sound_repo_baselines).mode == "strict"
    decisions = []
    for decision in decisions_on(store, inspection, Asker("check")):
        action: Action = "logged" if decision.action == "logged" and not is_strict else "held"
        recorded = known.get(decision.finding.fingerprint)
        if not (recorded and recorded.action in (action, "held")):
            decisions.append(decision._replace(action=action))
    outcome = apply(store, inspection, verdicts_of(decisions), baseline.snapshot)
    save_open_findings(store, baseline.repo, known | outcome.left)
    for draft in outcome.drafts:
        if draft["action"] == "held" and draft["severity"] != "low":
            draft["asks_owner"] = True
            draft["alert"] = draft["alert"] or draft["writer"]["origin"] != "owner"
    return outcome.drafts
