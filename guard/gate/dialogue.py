"""What the gate says about findings: to a person at a terminal, to an agent, and to anything else."""

import os
import select
import sys
from contextlib import suppress

from guard.core.agents import Agent
from guard.core.decision import Asker
from guard.core.journal_entry import JournalEntry
from guard.core.journal_text import count, findings_summary
from guard.core.redact import safe_text
from guard.core.shell import quote
from guard.gate.install import with_same_gate
from guard.gate.standing import Standing, report_blocked_agents, restore_command, standing_of
from guard.protection.approval import Approval, agent_calling
from guard.protection.inspection import Inspection
from guard.protection.proposal import propose, sign
from guard.protection.report import show_findings
from guard.protection.restore import restore
from guard.protection.verify import verify
from guard.store.store import Store
from guard.system.terminal import Screen

_MOST_SHOWN = 3
# Something that only looks like a person must not wait for ever.
_ANSWER_TIMEOUT_SECONDS = 300

_screen = Screen(sys.stderr)


def settle_findings(store: Store, inspections: list[Inspection], action: str, *, only_warns: bool) -> bool:
    """Whether the commit or push may go on."""
    checkout = os.getcwd()  # git runs its hooks at the top of the working tree
    is_linked = (
        bool(inspections[0].snapshot.worktree_holding(checkout)) and checkout != inspections[0].baseline.repo.primary
    )
    asker = Asker("check", False, ("push",) if action == "push" else ("commit",), checkout, is_linked)
    standing = standing_of(store, inspections, asker)
    agent = agent_calling(store)
    if not standing.blocking:
        # An agent would only try to mend what is not its own.
        if not agent and (passing := [finding for finding in standing.passing if finding.severity != "low"]):
            listed = JournalEntry(findings=[f.to_json() for f in passing[:2]], finding_count=len(passing))
            _screen.say(f"guard: not approved yet: {findings_summary(listed)}. See: guard diff", "dim")
        return True
    what = f"{count(len(standing.blocking), 'change')} to git's hooks or config that nobody has approved"
    _screen.say(f"guard: warning: {what}." if only_warns else f"guard: {action} refused: {what}.", "red")
    repeated = store.reminders.note_refusal(safe_text(f.key) for f in standing.blocking if f.key)
    if repeated and not agent:
        always = f"guard accept --always {quote(repeated[0])}"
        _screen.say(f"That key has stopped work before. To let it change from now on: {always} [--everywhere]", "dim")
    if not agent and not only_warns and _open_terminal():
        return _ask(store, standing, action)
    show_findings(_screen, standing.blocking, standing.writers, most=_MOST_SHOWN, names_unknown=True)
    if not agent:
        _screen.say(f"See it: guard diff   Undo it: {restore_command(store, standing)}   Keep it: guard accept")
        if any(finding.was_approved_before for finding in standing.blocking):
            _screen.say("Keep both states from now on: guard accept --both")
    elif not only_warns:
        _tell_agent(store, standing, agent)
    return False


def _tell_agent(store: Store, standing: Standing, agent: Agent) -> None:
    if all(map(standing.agent_can_restore, standing.blocking)):
        _screen.say(f"Run `{restore_command(store, standing)}` to undo it, then go on. If it is needed, ask the user.")
        return
    told = " guard has raised an alert." if report_blocked_agents(store, standing, agent) else ""
    _screen.say(f"Only a person can settle this. Do not work around it: stop, and ask the user.{told}")


def _open_terminal() -> bool:
    """Git gives a hook no input. A job in the background would be stopped for reading the terminal."""
    with suppress(OSError):
        if sys.stderr.isatty() and os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp():
            sys.stdin = open("/dev/tty")  # noqa: SIM115
            return True
    return False


def _ask(store: Store, standing: Standing, action: str) -> bool:
    """Only about what stands in the way: one answer must not settle other people's changes."""
    blocking = {finding.fingerprint for finding in standing.blocking}
    tampered = [i._replace(findings=[f for f in i.findings if f.fingerprint in blocking]) for i in standing.inspections]
    tampered = [inspection for inspection in tampered if inspection.findings]
    for inspection in tampered:
        show_findings(_screen, inspection.findings, standing.writers, diffs_from=inspection.facts, names_unknown=True)
    print("[a]pprove, [r]estore, or [S]top?", end=" ", file=sys.stderr, flush=True)
    has_answer = select.select([sys.stdin], [], [], _ANSWER_TIMEOUT_SECONDS)[0]
    answer = sys.stdin.readline().strip().lower() if has_answer else ""
    if answer in ("a", "approve"):
        approval = Approval(store, "accept", yes=True)
        for inspection in tampered:
            # Only what was shown: anything that came during the question stays a finding.
            proposal = propose(store, inspection.baseline, lambda finding: finding.fingerprint in blocking)
            sign(store, with_same_gate(store, proposal), approval.key(), "accept", detail="at the gate")
        _screen.say("Approved.", "green")
    elif answer in ("r", "restore"):
        results = (restore(store, i.baseline, is_wanted=lambda f: f.fingerprint in blocking) for i in tampered)
        restored = [entry for result in results for entry in result.entries]
        for entry in restored:
            _screen.say(f"Undone. To bring it back: guard accept {entry['id']}")
    else:
        _screen.say("Later, undo it with `guard restore` or keep it with `guard accept`.")
        return False
    baselines = (store.baseline(i.baseline.repo.id) or i.baseline for i in standing.inspections)
    return settle_findings(store, [verify(store, baseline) for baseline in baselines], action, only_warns=False)
