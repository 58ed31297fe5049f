"""Released functions that each held a part of what `core/decision.py` and `protection/revert.py` now do."""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

from guard.core.baseline import Baseline, Mode, Policy, policy_in_force
from guard.core.decision import Asker, Case, Pause, _on_undoing, decide
from guard.core.finding import Finding
from guard.core.snapshot import CONFIG_ROLES, Plan, Repo, Snapshot
from guard.core.writer import Action, Origin, Writer
from guard.gate.calling_git import GateProcess, change_met_by_git
from guard.git.config_lock import is_abandoned
from guard.store.incidents import Verdict
from guard.store.store import Store

_ANY_FINDING = Finding("config", "key", "added", "high", "", None, None)


def action_for(mode: Mode, origin: Origin) -> Action:
    return action_under(mode, Writer(origin), None)


def action_under(mode: Mode, writer: Writer, pause: Pause | None) -> Action:
    return decide([Case(_ANY_FINDING, writer)], Policy(mode), pause, Asker("watcher"))[0].action or "alerted"


def action_on_reversal(usual: Action, writer: Writer, held_for: Writer) -> Action | None:
    return _on_undoing(usual, writer, held_for)


def blocks(finding: Finding, *, is_held: bool) -> bool:
    case = Case(_ANY_FINDING._replace(severity=finding.severity), Writer("owner" if is_held else "unknown"))
    return decide([case], Policy(), None, Asker("check", operations=("commit",)))[0].stops


def with_owner_worktrees(baseline: Baseline, repo_baselines: Callable[[], Iterable[Baseline]]) -> Baseline:
    return baseline._replace(policy=policy_in_force(baseline, repo_baselines)._replace(mode=baseline.policy.mode))


def noting_reverts(store: Store, repo: Repo, verdicts: Iterable[Verdict], since: float) -> AbstractContextManager[None]:
    reverted = (finding for verdict in verdicts if verdict.action == "reverted" for finding in verdict.findings)
    has_keys = any(finding.key is not None and finding.severity != "low" for finding in reverted)
    return store.reverts.reverting(repo.id, since) if has_keys else nullcontext()


def git_has_reverted_keys(store: Store, repo: Repo) -> bool:
    return any(change_met_by_git(store, repo, operation, GateProcess.this_one()) for operation in ("commit", "push"))


def is_locked(repo: Repo, plan: Plan, current: Snapshot) -> bool:
    known = ((path, entry or current.entries.get(path)) for path, entry in plan.items())
    locks = (repo.absolute(path) + ".lock" for path, entry in known if entry and entry.role in CONFIG_ROLES)
    return any(os.path.lexists(lock) and not is_abandoned(lock) for lock in locks)
