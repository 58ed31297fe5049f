"""What the gate says about findings: to a person at a terminal, to an agent, and to anything else."""

import os

from guard.core.config.keys import is_identity
from guard.core.decision.decide import Asker
from guard.core.decision.lost_writes import Kind, kind_of_file, kind_of_key
from guard.core.model.finding import Finding
from guard.core.model.snapshot import Entry
from guard.core.records.journal_entry import JournalEntry
from guard.core.records.journal_text import count, findings_summary
from guard.core.rules.agents import Agent
from guard.core.text.redact import safe_text, safe_value
from guard.core.text.shell import quote
from guard.engine.approval import Approval, agent_calling
from guard.engine.inspection import Inspection
from guard.engine.proposal import propose, sign
from guard.engine.report import show_findings
from guard.engine.restore import restore
from guard.engine.verify import verify
from guard.gate.install import with_same_gate
from guard.gate.standing import Standing, blocking_installs, report_blocked_agents, restore_command, standing_of
from guard.gate.terminal import ask, open_terminal, screen
from guard.store.store import Store

_MOST_SHOWN = 3
_CONSEQUENCES: dict[Kind | None, str] = {
    "push": "It can change where this push goes, or what it sends.",
    "identity": "It changes how this commit is signed, or by whom.",
    "checks": "It changes which checks run for this {action}.",
    "ignored": "It changes which files git ignores, and so what goes into this commit.",
    "attributes": "It can change the content of the files in this commit.",
    "filter": "It can change the content of the files in this commit.",
}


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
            screen.say(f"guard: not approved yet: {findings_summary(listed)}. See: guard diff", "dim")
        return True
    repeated = store.reminders.note_refusal(safe_text(f.key) for f in standing.blocking if f.key)
    can_ask = not agent and not only_warns and open_terminal()
    screen.say(_headline(standing, action, only_warns=only_warns, can_ask=can_ask), "yellow" if can_ask else "red")
    if repeated and not agent:
        always = f"guard accept --always {quote(repeated[0])}"
        screen.say(f"That key has stopped work before. To let it change from now on: {always} [--everywhere]", "dim")
    if can_ask:
        return _ask(store, standing, action)
    show_findings(screen, standing.blocking, standing.writers, most=_MOST_SHOWN, names_unknown=True)
    if not agent:
        screen.say(f"See it: guard diff   Undo it: {restore_command(store, standing)}   Keep it: guard accept")
        if any(finding.was_approved_before for finding in standing.blocking):
            screen.say("Keep both states from now on: guard accept --both")
    elif not only_warns:
        _tell_agent(store, standing, agent)
    return False


def _is_all_held(standing: Standing) -> bool:
    return all(finding.fingerprint in standing.held for finding in standing.blocking)


def _headline(standing: Standing, action: str, *, only_warns: bool, can_ask: bool) -> str:
    what = f"{count(len(standing.blocking), 'change')} to git's hooks or config that nobody has approved"
    if only_warns:
        return f"guard: warning: {what}."
    if not can_ask:
        return f"guard: {action} refused: {what}."
    by_whom = "probably by you or a tool that you ran" if _is_all_held(standing) else "maybe not by you"
    return f"guard: git's hooks or settings were changed, {by_whom}. Please look before you {action}:"


def _consequence(finding: Finding, action: str) -> str:
    """What the change does to this commit or push. Empty where the finding's own reason has to do."""
    if not finding.reach.alters("push" if action == "push" else "commit", os.getcwd()):
        return ""
    entry = next((side for side in (finding.new, finding.old) if isinstance(side, Entry)), None)
    if entry:
        return _CONSEQUENCES.get(kind_of_file(finding.path, entry, finding.reach), "").format(action=action)
    key, values = finding.key or "", () if isinstance(finding.new, Entry) else finding.new
    if is_identity(key) and values:
        return f"It can put {safe_value(key, values[-1] or '')} on this commit, as who made it."
    return _CONSEQUENCES.get(kind_of_key(key), "").format(action=action)


def _tell_agent(store: Store, standing: Standing, agent: Agent) -> None:
    if all(map(standing.agent_can_restore, standing.blocking)):
        screen.say(f"Run `{restore_command(store, standing)}` to undo it, then go on. If it is needed, ask the user.")
        return
    told = " guard has raised an alert." if report_blocked_agents(store, standing, agent) else ""
    if _is_all_held(standing):
        screen.say(f"This is probably the user's own change. Leave it as it is: stop, and ask the user.{told}")
        screen.say("They can run, in a terminal of their own: guard accept")
        return
    screen.say(f"Only a person can settle this. Do not work around it: stop, and ask the user.{told}")


def _ask(store: Store, standing: Standing, action: str) -> bool:
    """Only about the installs that stand in the way: one answer must not settle other people's changes."""
    chosen = blocking_installs(store, standing)
    tampered = [i._replace(findings=[f for f in i.findings if f.fingerprint in chosen]) for i in standing.inspections]
    tampered = [inspection for inspection in tampered if inspection.findings]
    for inspection in tampered:
        show_findings(screen, inspection.findings, standing.writers, diffs_from=inspection.facts, names_unknown=True)
    for consequence in dict.fromkeys(_consequence(finding, action) for finding in standing.blocking):
        if consequence:
            screen.say(consequence)
    answer = ask(f"Keep it? [y]es and {action}, [u]ndo it, or [S]top?")
    if answer in ("y", "yes", "keep", "a", "approve"):
        approval = Approval(store, "accept", yes=True)
        for inspection in tampered:
            # Only what was shown: anything that came during the question stays a finding.
            proposal = propose(store, inspection.baseline, lambda finding: finding.fingerprint in chosen)
            sign(store, with_same_gate(store, proposal), approval.key(), "accept", detail="at the gate")
        screen.say("Kept. guard will not ask about it again.", "green")
    elif answer in ("u", "undo", "r", "restore"):
        results = (restore(store, i.baseline, is_wanted=lambda f: f.fingerprint in chosen) for i in tampered)
        restored = [entry for result in results for entry in result.entries]
        for entry in restored:
            screen.say(f"Undone. To bring it back: guard accept {entry['id']}")
    else:
        screen.say("Stopped, and the change stays. Later, undo it with `guard restore` or keep it with `guard accept`.")
        return False
    baselines = (store.baseline(i.baseline.repo.id) or i.baseline for i in standing.inspections)
    return settle_findings(store, [verify(store, baseline) for baseline in baselines], action, only_warns=False)
