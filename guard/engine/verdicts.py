"""Who wrote each finding, as far as a command can know, and what is to be done about it."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from guard.core.decision.decide import Asker, Case, Decision, decide
from guard.core.errors import GuardError
from guard.core.model.baseline import policy_in_force
from guard.core.model.finding import Finding
from guard.core.model.snapshot import digest_of
from guard.core.model.writer import UNKNOWN, Action, Writer
from guard.engine.inspection import Inspection, inspect_settled
from guard.engine.writers.calls import CallLog
from guard.engine.writers.matching import Arrival
from guard.engine.writers.writers import Attribution
from guard.store.incidents import Verdict
from guard.store.open_findings import load_open_findings
from guard.store.store import Store
from guard.system.files import stamp_of

# The watcher lets work in progress settle for up to a second.
_VERDICT_TIMEOUT_SECONDS = 2.0
_REVERT_TIMEOUT_SECONDS = 5.0
_VERDICT_STEP_SECONDS = 0.01
_STEPS_BETWEEN_LOOKS = 10


def decisions_on(store: Store, inspection: Inspection, asker: Asker) -> list[Decision]:
    """Asks `decide`, with what a command can know."""
    repo, writers = inspection.baseline.repo, writers_of(store, inspection)
    recorded = {fingerprint: found.action for fingerprint, found in load_open_findings(store, repo).items()}
    cases = (Case(f, writers[f.fingerprint], recorded.get(f.fingerprint)) for f in inspection.findings)
    policy = policy_in_force(inspection.baseline, store.sound_repo_baselines)
    return decide(cases, policy, store.pauses.active(repo.id), asker)


def verdicts_of(decisions: Iterable[Decision]) -> list[Verdict]:
    return group_verdicts((each.finding, each.writer, each.action) for each in decisions if each.action)


def group_verdicts(judged: Iterable[tuple[Finding, Writer, Action]]) -> list[Verdict]:
    """One verdict for each writer and action. Commands from one place count as one writer."""
    verdicts: dict[object, Verdict] = {}
    for finding, writer, action in judged:
        if action == "reverted" and not finding.revertible:
            action = "alerted"
        verdict = verdicts.setdefault((writer.place, action), Verdict([], writer, action))
        verdict.findings.append(finding)
        verdicts[writer.place, action] = verdict._replace(writer=_as_one_writer(verdict.writer, writer))
    return list(verdicts.values())


def _as_one_writer(first: Writer, second: Writer) -> Writer:
    """An installer is seen at only some of its writes. The incident shows the best that is known."""
    if first.confidence == "possible" and second.confidence != "possible":
        first, second = second, first
    if first.note or (first.argv, first.confidence) == (second.argv, second.confidence):
        return first
    if first.argv == second.argv:
        return first._replace(note="It was seen at some of these changes, and the others came with them.")
    return first._replace(note=second.note or "Other commands from there made some of these changes.")


def last_known_clean(store: Store, repo_id: str) -> float:
    """Git commands that ended before this explain nothing that is on disk now."""
    stamps = map(stamp_of, (store.baselines.path(repo_id), store.reverts.path(repo_id)))
    # A time in the future was written before the clock was set back.
    return max((written for stamp in stamps if stamp and (written := stamp[2] / 1e9) <= time.time()), default=0)


def evidence_id(incident: str) -> str:
    """Of the one journal entry in which an agent's hook names an incident's possible writer."""
    return digest_of(f"writer of {incident}".encode())[:10]


def _by_evidence(store: Store, incident: str) -> Writer | None:
    from guard.store.journal import waiting_at_most  # a clean check needs no SQLite

    # `restore` is waiting, and can do without a name.
    with suppress(GuardError, OSError), waiting_at_most():
        for entry in store.journal.find(evidence_id(incident)):
            if "writer" in entry:
                return Writer.from_json(entry["writer"])._replace(confidence="possible")
    return None


def writers_of(store: Store, inspection: Inspection) -> dict[str, Writer]:
    """By fingerprint. With no watcher to have seen a change, agents' calls or a person at work may still tell."""
    baseline, snapshot, findings, facts = inspection
    known = load_open_findings(store, baseline.repo)
    by_incident = {found.incident: found.writer for found in known.values()}
    by_incident |= {id_: _by_evidence(store, id_) or w for id_, w in by_incident.items() if w.origin == "unknown"}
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


def await_verdicts(
    store: Store, inspection: Inspection, matters: Callable[[Finding], bool] = lambda finding: True
) -> Inspection:
    """Gives a running watcher a moment to name, hold or revert what has only just come."""
    baseline, started = inspection.baseline, time.monotonic()
    while inspection.findings and store.watcher_is_running():
        is_under_way = store.locks.is_held(baseline.repo.id)
        if time.monotonic() - started > (_REVERT_TIMEOUT_SECONDS if is_under_way else _VERDICT_TIMEOUT_SECONDS):
            break
        news = (store.open_findings.path(baseline.repo.id), store.journal.path)
        stamps = list(map(stamp_of, news))
        known = load_open_findings(store, baseline.repo)
        if all(finding.fingerprint in known or not matters(finding) for finding in inspection.findings):
            break
        for _ in range(_STEPS_BETWEEN_LOOKS):
            if list(map(stamp_of, news)) == stamps:
                time.sleep(_VERDICT_STEP_SECONDS)
        inspection = inspect_settled(store, baseline)
    return inspection
