"""Who wrote each finding, as far as a command can know, and what is to be done about it."""

import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress

from guard.core.baseline import Baseline, Mode
from guard.core.errors import GuardError
from guard.core.finding import Finding
from guard.core.snapshot import Repo, digest_of
from guard.core.writer import UNKNOWN, Action, Writer, action_for
from guard.protection.incidents import Verdict
from guard.protection.inspection import Inspection, inspect_settled
from guard.protection.memory import load_open_findings
from guard.store.pauses import Pause
from guard.store.store import Store
from guard.system.files import stamp_of
from guard.writers.attribution import Arrival, Attribution, may_be_gits
from guard.writers.spool import traces_left_in_spool

# The watcher lets work in progress settle for up to a second.
_VERDICT_PATIENCE_SECONDS = 2.0
_VERDICT_STEP_SECONDS = 0.01
_STEPS_BETWEEN_LOOKS = 10


def action_under(mode: Mode, writer: Writer, pause: Pause | None) -> Action:
    return "held" if pause and pause.covers(writer) else action_for(mode, writer.origin)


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
    """One install is one incident, although a lease or a glance catches its writer at only some of the files."""
    named = [verdict for verdict in verdicts if verdict.writer.confidence != "unknown"]
    writers = {(v.writer.origin, v.writer.worktree, v.writer.agent) for v in named}
    # What git itself has said of a key is not watered down.
    has_report = any(verdict.writer.confidence == "reported" for verdict in named)
    if len(verdicts) < 2 or len(writers) != 1 or has_report or len({verdict.action for verdict in verdicts}) > 1:
        return verdicts
    findings = [finding for verdict in verdicts for finding in verdict.findings]
    return [Verdict(findings, named[0].writer._replace(confidence="possible"), named[0].action)]


def noting_reverts(store: Store, repo: Repo, verdicts: Iterable[Verdict], since: float) -> AbstractContextManager[None]:
    """Tells the gate that harmful keys stood from `since` until the end of the block."""
    reverted = (finding for verdict in verdicts if verdict.action == "reverted" for finding in verdict.findings)
    has_keys = any(finding.key is not None and finding.severity != "low" for finding in reverted)
    return store.reverts.reverting(repo.id, since) if has_keys else nullcontext()


def last_known_clean(store: Store, repo_id: str) -> float:
    """Git commands that ended before this explain nothing that is on disk now."""
    stamps = map(stamp_of, (store.baselines.path(repo_id), store.reverts.path(repo_id)))
    return max((stamp[2] / 1e9 for stamp in stamps if stamp), default=0)


def with_owner_worktrees(baseline: Baseline, repo_baselines: Callable[[], Iterable[Baseline]]) -> Baseline:
    """The global config can be written from the owner's worktrees of any repository."""
    if not baseline.repo.is_user:
        return baseline
    worktrees = tuple(path for other in repo_baselines() for path in other.policy.owner_worktrees)
    return baseline._replace(policy=baseline.policy._replace(owner_worktrees=worktrees))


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
    """By fingerprint. With no watcher to have seen a change, git's traces may still tell."""
    from guard.alerts.destinations import conceal_destinations  # a clean check reads no settings

    conceal_destinations(store)
    baseline, snapshot, findings, facts = inspection
    known = load_open_findings(store, baseline.repo)
    by_incident = {found.incident: found.writer for found in known.values()}
    by_incident |= {id_: _by_evidence(store, id_) or w for id_, w in by_incident.items() if w.origin == "unknown"}
    writers = dict.fromkeys((finding.fingerprint for finding in findings), UNKNOWN)
    writers |= {found: by_incident[known[found].incident] for found in writers.keys() & known.keys()}
    unseen = [finding for finding in findings if finding.fingerprint not in known and may_be_gits(finding)]
    with suppress(GuardError, OSError):  # without the traces, the writers stay unknown
        if unseen and (traces := traces_left_in_spool(store.folders)):
            baseline = with_owner_worktrees(baseline, store.sound_repo_baselines)
            attribution = Attribution(baseline, snapshot, facts, store.settings().agent_processes, traces)
            arrival = Arrival(last_known_clean(store, baseline.repo.id), time.time(), None)
            writers |= {finding.fingerprint: attribution.writer_of(finding, arrival) for finding in unseen}
    return writers


def await_verdicts(
    store: Store, inspection: Inspection, matters: Callable[[Finding], bool] = lambda finding: True
) -> Inspection:
    """Gives a running watcher a moment to name, hold or revert what has only just come."""
    baseline, deadline = inspection.baseline, time.monotonic() + _VERDICT_PATIENCE_SECONDS
    while time.monotonic() < deadline and inspection.findings and store.watcher_is_running():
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
