"""What git runs before a commit or a push. It is on every commit's path, so it imports little."""

import os
import sys
from contextlib import suppress

from guard.core.decision.decide import Asker
from guard.core.errors import GuardError, NotProtectedError
from guard.core.model.baseline import Baseline
from guard.core.model.reach import Operation
from guard.core.model.snapshot import Repo, digest_of
from guard.core.rules.gate import GATE_SCRIPT, REFUSED_STATUS
from guard.core.text.redact import escape, safe_text
from guard.core.text.shell import quote
from guard.engine.check import Report, check
from guard.engine.selection import select_ids
from guard.engine.verify import settled
from guard.engine.writers.trace_folder import remove_unread_traces
from guard.gate.agents_commit import CommitReview
from guard.gate.calling_git import GateProcess, destination_to_approve, may_meet_lost_writes, spans_met
from guard.store.folders import Folders
from guard.store.store import USER, Store
from guard.system.files import stamp_of
from guard.system.paths import as_stored


def check_at_gate(store: Store, git_dir: str, event: str, gate: GateProcess) -> Report:
    """The repository's inspection comes first in the report."""
    repo = _repo_at(git_dir)
    selection = select_ids(store, [repo.id, USER])
    own = [baseline for baseline in selection.require_sound() if not baseline.repo.is_user]
    if not own:
        where = repo.git_dir.removesuffix("/.git")
        raise NotProtectedError(
            f"{escape(where)} has guard's gate but is not protected: it was copied, moved, or mounted elsewhere.",
            f"Run `guard protect {quote(where)}`, or take the gate out with `guard unprotect {quote(where)}`. "
            "An agent should stop here, and ask the user.",
        )
    report = check(store, selection).require_sound()
    is_linked = gate.checkout != own[0].repo.primary and report.inspections[0].snapshot.worktree_holding(gate.checkout)
    report.asker = Asker("check", False, (_operation_at(event),), gate.checkout, bool(is_linked))
    return report


def passes_quietly(report: Report, gate: GateProcess) -> bool:
    """Whether the gate has nothing to refuse or to say. It only reads, so the watcher can ask it for a gate."""
    if not report.is_harmless:
        return False
    store, (operation,) = report.store, report.asker.operations
    repos = [inspection.baseline.repo for inspection in report.inspections]
    # After the look at the disk: a lost write is on record before it vanishes from there.
    if may_meet_lost_writes(store, repos, gate):
        from guard.gate.lost_writes import Review  # a clean check stays light

        review = Review(store, repos, operation, gate)
        if review.objections or review.unmentioned:
            return False
    commit = CommitReview(report, gate)
    if commit.missing or commit.breaches:
        return False
    if operation == "push":
        from guard.engine.destination import is_unapproved_destination

        name, url = destination_to_approve(gate)
        if is_unapproved_destination(report.inspections[0], name, url, gate.folder):
            return False
    return not any(spans_met(store, repo, operation, gate) for repo in repos)


def _repo_at(git_dir: str) -> Repo:
    return Repo(as_stored(os.path.realpath(git_dir)))


def _operation_at(event: str) -> Operation:
    return "push" if event == "pre-push" else "commit"


def _passes(store: Store, git_dir: str, event: str, *, only_warns: bool) -> bool:
    gate = GateProcess.of(os.getpid(), os.getcwd(), os.environ)
    try:
        report = settled(check_at_gate(store, git_dir, event, gate))
    except NotProtectedError:
        if not only_warns:
            report_agent_in_moved_repository(store, _repo_at(git_dir))
        raise
    remove_unread_traces(store)
    mention_stopped_watcher(store, report.require_sound().inspections[0].baseline)
    if passes_quietly(report, gate):
        return True
    from guard.gate.dialogue import may_go_on  # a clean check stays light

    return may_go_on(report, gate, only_warns=only_warns)


def main(git_dir: str, data: str, state: str, key: str, mode: str, event: str) -> int:
    only_warns = mode == "warn"
    try:
        if _passes(Store(Folders(data, state), pinned=key), git_dir, event, only_warns=only_warns):
            return 0
    except KeyboardInterrupt:
        return REFUSED_STATUS
    except Exception as error:
        known = error if isinstance(error, GuardError) else GuardError(safe_text(f"{error!r}."), "Run: guard doctor")
        verdict = "guard:" if only_warns else f"guard: {_operation_at(event)} refused."
        print(f"{verdict} {known.cause}\n{known.fix}".rstrip(), file=sys.stderr)
    return 0 if only_warns else REFUSED_STATUS


def mention_stopped_watcher(store: Store, baseline: Baseline) -> None:
    """Say that no watcher runs: once an hour for all repositories together, and never if that cannot be noted."""
    if baseline.policy.mode == "alert" or store.watcher_is_running():
        return
    notes = store.notes("stopped-watcher")
    if notes.written_at("mentioned") is None and notes.save("mentioned"):
        print("guard: no watcher is running, so nothing is reverted. To start it, see: guard status", file=sys.stderr)


def report_agent_in_moved_repository(store: Store, repo: Repo) -> None:
    """Raise one alert for each move, however many agents it stops. A person reads the refusal for themselves."""
    from guard.alerts.outbox import send_soon  # a clean check stays light
    from guard.engine.approver import agent_calling

    where = repo.git_dir.removesuffix("/.git")
    with suppress(GuardError, OSError):  # the refusal stands without it
        if agent := agent_calling(store):
            move = f"{repo.id} {stamp_of(repo.absolute(GATE_SCRIPT))}"  # `guard protect` writes the script afresh
            entry = {
                "kind": "gate",
                "id": digest_of(os.fsencode(move))[:10],  # the journal takes an id once
                "repo": escape(where),
                "repo_id": repo.id,
                "detail": f"it was moved or copied, so commits are blocked, and an agent ({agent.name}) is waiting",
                "severity": "high",
                "fix": f"Review it and protect it in its new place with: guard protect {quote(where)}",
                "alert": True,
            }
            store.journal.append_all([entry])
            send_soon(store)
