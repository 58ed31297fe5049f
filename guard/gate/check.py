"""What git runs before a commit or a push. It is on every commit's path, so it imports little."""

import os
import sys

from guard.core.errors import GuardError, NotProtectedError
from guard.core.model.baseline import Baseline
from guard.core.model.reach import Operation
from guard.core.model.snapshot import Repo
from guard.core.rules.gate import REFUSED_STATUS
from guard.core.text.redact import escape, safe_text
from guard.core.text.shell import quote
from guard.engine.inspection import Inspection, inspect, user_baseline
from guard.engine.verify import verify
from guard.engine.writers.spool_folder import remove_unread_spool
from guard.gate.calling_git import GateProcess, change_met_by_git, may_have_met_change, named_destination
from guard.gate.reminders import mention_stopped_watcher, report_agent_in_moved_repository
from guard.store.folders import Folders
from guard.store.store import Store
from guard.system.paths import as_stored


def _baselines(store: Store, git_dir: str, *, only_warns: bool) -> list[Baseline]:
    repo = Repo(as_stored(os.path.realpath(git_dir)))
    baseline = store.baseline(repo.id)
    if baseline is None:
        if not only_warns:
            report_agent_in_moved_repository(store, repo)
        where = repo.git_dir.removesuffix("/.git")
        raise NotProtectedError(
            f"{escape(where)} has guard's gate but is not protected: it was copied, moved, or mounted elsewhere.",
            f"Run `guard protect {quote(where)}`, or take the gate out with `guard unprotect {quote(where)}`. "
            "An agent should stop here, and ask the user.",
        )
    return [baseline, *filter(None, [user_baseline(store)])]


def passes_quietly(store: Store, git_dir: str, event: str, gate: GateProcess) -> bool:
    """Whether `main` would pass with nothing to say or to record. It asks the same, but never waits or writes."""
    from guard.gate.destination import is_unapproved_destination

    operation, baselines = _operation_at(event), _baselines(store, git_dir, only_warns=True)
    if not store.watcher_is_running():
        return False
    inspections = [inspect(store, baseline) for baseline in baselines]
    if _has_harmful_finding(inspections):
        return False
    repos = [baseline.repo for baseline in baselines]
    if _has_lost_writes(store, repos, gate):
        from guard.gate.lost_writes import Review

        review = Review(store, repos, operation, gate)
        if review.objections or review.unmentioned:
            return False
    if operation == "push":
        name, url = named_destination(gate.pid)
        if is_unapproved_destination(inspections[0], name, url, gate.checkout):
            return False
    return not any(may_have_met_change(store, baseline.repo, operation, gate) for baseline in baselines)


def _has_lost_writes(store: Store, repos: list[Repo], gate: GateProcess) -> bool:
    """To be asked after the look at the disk: a lost write is on record before it vanishes from there."""
    return any(store.lost_writes.has_any(repo.id, gate.checkout) for repo in repos)


def _has_harmful_finding(inspections: list[Inspection]) -> bool:
    return any(finding.severity != "low" for inspection in inspections for finding in inspection.findings)


def _operation_at(event: str) -> Operation:
    return "push" if event == "pre-push" else "commit"


def _passes(store: Store, git_dir: str, operation: Operation, *, only_warns: bool) -> bool:
    baselines = _baselines(store, git_dir, only_warns=only_warns)
    remove_unread_spool(store)
    mention_stopped_watcher(store, baselines[0])
    inspections = [verify(store, baseline) for baseline in baselines]
    gate = GateProcess.this_one()
    if _has_harmful_finding(inspections):
        from guard.gate.dialogue import settle_findings  # a clean check stays light

        if not settle_findings(store, inspections, operation, only_warns=only_warns):
            return False
        inspections[0] = inspect(store, store.baseline(baselines[0].repo.id) or baselines[0])
    repos = [baseline.repo for baseline in baselines]
    # This waits for a revert that is under way, so it comes first. A lost write then has more to say.
    met = next(filter(None, (change_met_by_git(store, repo, operation, gate) for repo in repos)), None)
    what = "may have skipped or run a hook" if met and met.is_hook else "read config"
    has_met = f"This git command {what} that guard has since reverted."
    if _has_lost_writes(store, repos, gate):
        from guard.gate.lost_dialogue import settle_lost_writes  # a clean check stays light

        if not settle_lost_writes(store, repos, operation, gate, only_warns=only_warns):
            if met:
                print(has_met, file=sys.stderr)
            return False
    if operation == "push":
        from guard.gate.destination import require_approved_destination

        require_approved_destination(store, inspections[0], gate.checkout)
    if met:
        raise GuardError(
            has_met,
            "Run the same command again, or with --continue if it stopped half way. See why with: guard log -n 1",
        )
    return True


def main(git_dir: str, data: str, state: str, key: str, mode: str, event: str) -> int:
    action, only_warns = _operation_at(event), mode == "warn"
    try:
        if _passes(Store(Folders(data, state), pinned=key), git_dir, action, only_warns=only_warns):
            return 0
    except KeyboardInterrupt:
        return REFUSED_STATUS
    except Exception as error:
        known = error if isinstance(error, GuardError) else GuardError(safe_text(f"{error!r}."), "Run: guard doctor")
        verdict = "guard:" if only_warns else f"guard: {action} refused."
        print(f"{verdict} {known.cause}\n{known.fix}".rstrip(), file=sys.stderr)
    return 0 if only_warns else REFUSED_STATUS
