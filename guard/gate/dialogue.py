"""What the gate does when it cannot pass quietly: it takes each obstacle in turn, and asks or refuses."""

import sys

from guard.core.errors import GuardError
from guard.core.model.reach import Operation
from guard.core.text.redact import safe_value
from guard.engine.check import Report, check
from guard.engine.destination import is_new_remote, is_unapproved_destination
from guard.engine.inspection import Inspection
from guard.engine.selection import select_ids
from guard.gate.calling_git import GateProcess, change_met_by_git, named_destination
from guard.gate.checks_dialogue import settle_checks
from guard.store.store import Store


def may_go_on(report: Report, gate: GateProcess, *, only_warns: bool) -> bool:
    store, (operation,) = report.store, report.asker.operations
    repos = [inspection.baseline.repo for inspection in report.inspections]
    if not report.is_harmless:
        from guard.gate.findings_dialogue import settle_findings  # slow to import

        if not settle_findings(report, only_warns=only_warns):
            return False
        report = check(store, select_ids(store, [repos[0].id])).require_sound()
    # This waits for a revert that is under way, so it comes first. A lost write then has more to say.
    met = next(filter(None, (change_met_by_git(store, repo, operation, gate) for repo in repos)), None)
    what = "may have skipped or run a hook" if met and met.is_hook else "read config"
    has_met = f"This git command {what} that guard has since reverted."
    if any(store.lost_writes.has_any(repo.id, gate.checkout) for repo in repos):
        from guard.gate.lost_dialogue import settle_lost_writes  # slow to import

        if not settle_lost_writes(store, repos, operation, gate, only_warns=only_warns):
            if met:
                print(has_met, file=sys.stderr)
            return False
    _require_approved_destination(store, report.inspections[0], operation, gate)
    if met:
        raise GuardError(
            has_met,
            "Run the same command again, or with --continue if it stopped half way. See why with: guard log -n 1",
        )
    # Last, so that a pass is not used up by a commit that something else stops.
    return settle_checks(report, gate, only_warns=only_warns)


def _require_approved_destination(
    store: Store, inspection: Inspection, operation: Operation, gate: GateProcess
) -> None:
    if operation != "push":
        return
    name, url = named_destination(gate.pid)
    if not is_unapproved_destination(inspection, name, url, gate.checkout):
        return
    from guard.engine.approver import agent_calling  # slow to import

    baseline = inspection.baseline
    is_owners = gate.checkout == baseline.repo.primary or gate.checkout in baseline.policy.owner_worktrees
    if is_owners and not agent_calling(store):
        return
    how = "guard accept" if is_new_remote(inspection, name) else "guard allow -- git remote add NAME URL"
    raise GuardError(
        f"Nobody has approved {safe_value('remote.any.url', name)} as a place for a worktree or an agent to push to.",
        f"Push to an approved remote, or ask the user. They can approve this one with: {how}",
    )
