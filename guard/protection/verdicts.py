"""Who wrote each finding, as far as a command can know, and what is to be done about it."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from guard.attribution.calls import CallLog
from guard.attribution.matching import Arrival, Attribution
from guard.core.baseline import policy_in_force
from guard.core.decision import Asker, Case, Decision, decide
from guard.core.errors import GuardError
from guard.core.finding import Finding
from guard.core.redact import safe_text
from guard.core.snapshot import digest_of
from guard.core.writer import UNKNOWN, Action, Writer
from guard.protection.inspection import Inspection, inspect_settled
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
        action = "alerted" if action == "reverted" and not finding.revertible else action
        place = (writer.origin, writer.confidence, writer.worktree, writer.agent, action)
        verdict = verdicts.setdefault(place, Verdict([], writer, action))
        verdict.findings.append(finding)
        if writer.argv != verdict.writer.argv:
            note = verdict.writer.note or writer.note or "Other commands from there made some of these changes."
            verdicts[place] = verdict._replace(writer=verdict.writer._replace(note=note))
    return _as_one_install(list(verdicts.values()))


def _as_one_install(verdicts: list[Verdict]) -> list[Verdict]:
    """One install is one incident, although its writer is caught at only some of the files.

    The incident then has no writer. Its note says who was seen, and at which files.
    """
    named = [verdict for verdict in verdicts if verdict.writer.confidence != "unknown"]
    places = {(v.writer.origin, v.writer.worktree, v.writer.agent) for v in named}
    # What git itself has said of a key is not watered down.
    has_report = any(verdict.writer.confidence == "reported" for verdict in named)
    if len(verdicts) < 2 or len(places) != 1 or has_report or len({verdict.action for verdict in verdicts}) > 1:
        return verdicts
    findings, writer = [finding for verdict in verdicts for finding in verdict.findings], named[0].writer
    if len(named) == len(verdicts):
        return [Verdict(findings, writer._replace(confidence="possible"), named[0].action)]
    if named[0].action != "reverted":
        return verdicts  # the gate and an agent's `restore` go by the writer of each finding that stands
    seen = [safe_text(finding.key or finding.path) for verdict in named for finding in verdict.findings]
    note = f"{', '.join(seen[:3])}{' and others' * (len(seen) > 3)} came from {writer.describe()}"
    return [Verdict(findings, UNKNOWN._replace(note=note), "reverted")]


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
    """By fingerprint. With no watcher to have seen a change, agents' calls may still tell."""
    baseline, snapshot, findings, facts = inspection
    known = load_open_findings(store, baseline.repo)
    by_incident = {found.incident: found.writer for found in known.values()}
    by_incident |= {id_: _by_evidence(store, id_) or w for id_, w in by_incident.items() if w.origin == "unknown"}
    writers = dict.fromkeys((finding.fingerprint for finding in findings), UNKNOWN)
    writers |= {found: by_incident[known[found].incident] for found in writers.keys() & known.keys()}
    unseen = [finding for finding in findings if finding.fingerprint not in known]
    with suppress(GuardError, OSError):  # without the calls, the writers stay unknown
        calls = CallLog(store).since(0, baseline.repo) if unseen else []
        if calls:
            baseline = baseline._replace(policy=policy_in_force(baseline, store.sound_repo_baselines))
            attribution = Attribution(baseline, snapshot, facts, store.settings().agent_processes, [], calls=calls)
            arrival = Arrival(last_known_clean(store, baseline.repo.id), time.time(), None)
            writers |= {finding.fingerprint: attribution.writer_of(finding, arrival) for finding in unseen}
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
