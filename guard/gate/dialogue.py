"""What the gate does when it cannot pass quietly: it takes each obstacle in turn, and asks or refuses."""

import sys

from guard.alerts.outbox import send_soon
from guard.core.errors import GuardError
from guard.core.model.finding import Change
from guard.core.model.reach import Operation
from guard.core.model.writer import Writer
from guard.core.rules.agents_commit import IDENTITY_RULE, Breach
from guard.core.text.redact import escape, safe_argv, safe_value
from guard.core.text.shell import quote
from guard.engine.check import Report, check
from guard.engine.destination import is_new_remote, is_unapproved_destination
from guard.engine.inspection import Inspection
from guard.engine.refusals import record_refusal
from guard.engine.selection import select_ids
from guard.gate.agents_commit import CommitReview
from guard.gate.calling_git import GateProcess, change_met_by_git, destination_to_approve, may_meet_lost_writes
from guard.gate.terminal import screen
from guard.git import locate
from guard.store.passes import Passes, command_id
from guard.store.store import Store

_MOST_SHOWN = 5
_SUBJECTS: dict[str, tuple[str, Change]] = {"identity": ("identity", "changed"), "unsigned": ("signing", "skipped")}


def may_go_on(report: Report, gate: GateProcess, *, only_warns: bool) -> bool:
    store, (operation,) = report.store, report.asker.operations
    repos = [inspection.baseline.repo for inspection in report.inspections]
    if not report.is_harmless:
        from guard.gate.findings_dialogue import settle_findings  # slow to import

        if not settle_findings(report, only_warns=only_warns):
            return False
        report = check(store, select_ids(store, [repo.id for repo in repos]), report.asker).require_sound()
    # This waits for a revert that is under way, so it comes first. A lost write then has more to say.
    met = next(filter(None, (change_met_by_git(store, repo, operation, gate) for repo in repos)), None)
    what = "may have skipped or run a hook" if met and met.is_hook else "read config"
    has_met = f"This git command {what} that guard has since reverted."
    if may_meet_lost_writes(store, repos, gate):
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
    name, url = destination_to_approve(gate)
    if not is_unapproved_destination(inspection, name, url, gate.folder):
        return
    from guard.engine.approver import agent_calling  # slow to import

    baseline = inspection.baseline
    around = locate.locate(gate.checkout)  # a submodule is its superproject's
    checkout = around.checkout if around and around.repo.git_dir == baseline.repo.git_dir else gate.checkout
    is_owners = checkout == baseline.repo.primary or checkout in baseline.policy.owner_worktrees
    if is_owners and not agent_calling(store):
        return
    how = "guard accept" if is_new_remote(inspection, name, gate.folder) else "guard allow -- git remote add NAME URL"
    raise GuardError(
        f"Nobody has approved {safe_value('remote.any.url', name)} as a place for a worktree or an agent to push to.",
        f"Push to an approved remote, or ask the user. They can approve this one with: {how}",
    )


def settle_checks(report: Report, gate: GateProcess, *, only_warns: bool) -> bool:
    """Whether the commit or push may go on."""
    review = CommitReview(report, gate)
    if only_warns or not review.breaches or not review.agent:
        for breach in (review.breaches or review.missing)[:1]:
            screen.say(f"guard: warning: {breach.why} {breach.instead}", "yellow")
        return True
    store, repo, breaches = report.store, report.inspections[0].baseline.repo, review.breaches
    rules = [f"checks/{breach.rule}" for breach in breaches]
    command = command_id(gate.checkout, review.argv[1:], [breach.why for breach in breaches])
    passes = Passes(store, repo)
    if passes.use(command) or passes.use_handed_on(gate.checkout, report.asker.operations[0], rules):
        screen.say("guard: the user has allowed this command once.", "dim")
        return True

    worktree = escape(gate.checkout) if report.asker.is_linked else None
    argv = tuple(safe_argv(review.argv))
    writer = Writer("worktree" if worktree else "agent", "confirmed", None, argv, worktree, review.agent.name)
    addresses = [breach.address for breach in breaches if breach.address]
    reasons = [(rule, breach.why) for rule, breach in zip(rules, breaches, strict=True)]
    fields: dict[str, object] = {"by": "gate", "command_id": command, **({"addresses": addresses} if addresses else {})}
    if all(breach.is_routine for breach in breaches):
        fields["alert"] = False
    subject = _SUBJECTS.get(breaches[0].rule, ("hooks", "skipped"))
    incident = record_refusal(store, repo, writer, subject, reasons, fields)
    send_soon(store)
    for breach in breaches[:_MOST_SHOWN]:
        screen.say(f"guard: {report.asker.operations[0]} refused: {breach.why}", "red")
        screen.say(breach.instead)
    if not all(breach.is_routine for breach in breaches):
        screen.say(f"Do not try another way. If it is needed as it is, ask the user.{_leave(incident, breaches)}")
    return False


def _leave(incident: str, breaches: list[Breach]) -> str:
    """Say how the user can allow it. A read-only store has taken no incident."""
    address = next((breach.address for breach in breaches if breach.address), "")
    if incident:
        for_good = ", or that address for good by adding `--always`" if address else ""
        return f" They can allow it once with `guard accept {incident}`{for_good}."
    if address:
        return f" They can allow that address with: guard accept --always {quote(IDENTITY_RULE + address)}"
    return ""
