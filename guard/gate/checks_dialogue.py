"""What the gate says about the project's checks: a refusal to an agent, and one line to a person."""

from guard.alerts.outbox import send_soon
from guard.core.model.finding import Change
from guard.core.model.writer import Writer
from guard.core.rules.agents_commit import IDENTITY_RULE, Breach
from guard.core.text.redact import escape, safe_argv
from guard.core.text.shell import quote
from guard.engine.check import Report
from guard.engine.refusals import record_refusal
from guard.gate.agents_commit import CommitReview
from guard.gate.calling_git import GateProcess
from guard.gate.terminal import screen
from guard.store.passes import Passes, command_id

_MOST_SHOWN = 5
_SUBJECTS: dict[str, tuple[str, Change]] = {"identity": ("identity", "changed"), "unsigned": ("signing", "skipped")}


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
    if passes.use(command) or passes.use_handed_on(gate.checkout, rules):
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
