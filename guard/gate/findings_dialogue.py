"""What the gate says about findings: to a person at a terminal, to an agent, and to anything else."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from guard.alerts.outbox import send_soon
from guard.core.decision.decide import restore_command
from guard.core.decision.lost_writes import Kind, kind_of_file, kind_of_key
from guard.core.errors import GuardError
from guard.core.model.finding import Finding, worst
from guard.core.model.snapshot import Entry, digest_of
from guard.core.records.journal_entry import JournalEntry
from guard.core.records.journal_text import count, findings_summary
from guard.core.rules.agents import Agent
from guard.core.syntax.keys import is_identity
from guard.core.text.redact import safe_text, safe_value
from guard.core.text.shell import quote
from guard.engine.approve import Request, approve, warn_before_keeping
from guard.engine.approver import Approver, agent_calling
from guard.engine.check import Report
from guard.engine.proposal import propose
from guard.engine.restore import restore
from guard.engine.selection import select_ids
from guard.engine.showing import show_findings
from guard.engine.verify import after_the_watcher, verify
from guard.gate.install import with_gates_that_follow, with_same_gate
from guard.gate.terminal import ask, open_terminal, screen
from guard.store.clock import seconds_of
from guard.store.incidents import alerted_incidents
from guard.store.store import Store

_MOST_SHOWN = 3
_MOST_JOURNALLED = 20
_INSTALL_SECONDS = 5
_MOST_NOTED_KEYS = 200
_CONSEQUENCES: dict[Kind | None, str] = {
    "push": "It can change where this push goes, or what it sends.",
    "identity": "It changes how this commit is signed, or by whom.",
    "checks": "It changes which checks run for this {action}.",
    "ignored": "It changes which files git ignores, and so what goes into this commit.",
    "attributes": "It can change the content of the files in this commit.",
    "filter": "It can change the content of the files in this commit.",
}


def settle_findings(report: Report, *, only_warns: bool) -> bool:
    """Whether the commit or push may go on."""
    report = after_the_watcher(report)
    store, (action,) = report.store, report.asker.operations
    blocking = [decision.finding for decision in report.blocking]
    agent = agent_calling(store)
    if not blocking:
        # An agent would only try to mend what is not its own.
        if not agent and (passing := [finding for finding in report.findings if finding.severity != "low"]):
            listed = JournalEntry(findings=[f.to_json() for f in passing[:2]], finding_count=len(passing))
            screen.say(f"guard: not approved yet: {findings_summary(listed)}. See: guard diff", "dim")
        return True
    repeated = _keys_refused_before(store, (safe_text(f.key) for f in blocking if f.key))
    can_ask = not agent and not only_warns and open_terminal()
    screen.say(_headline(report, action, only_warns=only_warns, can_ask=can_ask), "yellow" if can_ask else "red")
    if repeated and not agent:
        always = f"guard accept --always {quote(repeated[0])}"
        screen.say(f"That key has stopped work before. To let it change from now on: {always} [--everywhere]", "dim")
    if can_ask:
        return _ask(report, action)
    writers = {decision.finding.fingerprint: decision.writer for decision in report.blocking}
    if agent:
        blocking = [finding._replace(advice="") for finding in blocking]
    show_findings(screen, blocking, writers, most=_MOST_SHOWN, names_unknown=True)
    if not agent:
        screen.say(f"See it: guard diff   Undo it: {restore_command(report.blocking)}   Keep it: guard accept")
        if any(finding.was_approved_before for finding in blocking):
            screen.say("Keep both states from now on: guard accept --both")
    elif not only_warns:
        _tell_agent(report, agent)
    return False


def _keys_refused_before(store: Store, keys: Iterable[str]) -> list[str]:
    """Note that these config keys have stopped work, and return those that did so before, in any repository."""
    notes, unique = store.notes("refused-keys"), list(dict.fromkeys(keys))
    return [key for key in unique[:_MOST_NOTED_KEYS] if not notes.is_first_time(key)]


def _is_all_held(report: Report) -> bool:
    return all(decision.action == "held" for decision in report.blocking)


def _headline(report: Report, action: str, *, only_warns: bool, can_ask: bool) -> str:
    what = f"{count(len(report.blocking), 'change')} to git's hooks or config that nobody has approved"
    if only_warns:
        return f"guard: warning: {what}."
    if not can_ask:
        return f"guard: {action} refused: {what}."
    by_whom = "probably by you or a tool that you ran" if _is_all_held(report) else "maybe not by you"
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


def _tell_agent(report: Report, agent: Agent) -> None:
    if all(decision.agent_can_restore for decision in report.blocking):
        screen.say(f"Run `{restore_command(report.blocking)}` to undo it, then go on. If it is needed, ask the user.")
        return
    told = " guard has raised an alert." if _journal_blocked_agent(report, agent) else ""
    if _is_all_held(report):
        screen.say(f"This is probably the user's own change. Leave it as it is: stop, and ask the user.{told}")
        screen.say("They can run, in a terminal of their own: guard accept")
        return
    screen.say(f"Only a person can settle this. Do not work around it: stop, and ask the user.{told}")


def _ask(report: Report, action: str) -> bool:
    """Ask about the installs that stand in the way. One answer must not settle other people's changes."""
    store, chosen = report.store, _blocking_installs(report)
    writers = {decision.finding.fingerprint: decision.writer for decision in report.decisions}
    tampered = [i._replace(findings=[f for f in i.findings if f.fingerprint in chosen]) for i in report.inspections]
    tampered = [inspection for inspection in tampered if inspection.findings]
    for inspection in tampered:
        show_findings(screen, inspection.findings, writers, diffs_from=inspection.facts, names_unknown=True)
    for consequence in dict.fromkeys(_consequence(decision.finding, action) for decision in report.blocking):
        if consequence:
            screen.say(consequence)
    warn_before_keeping(store, screen, tampered)
    answer = ask(f"Keep it? [y]es and {action}, [u]ndo it, or [S]top?")
    if answer in ("y", "yes", "keep", "a", "approve"):
        approver = Approver(store, "accept", yes=True)
        proposals = []
        for inspection in tampered:
            # Only what was shown: anything that came during the question stays a finding.
            proposal = propose(store, inspection.baseline, lambda finding: finding.fingerprint in chosen)
            proposals.append(with_same_gate(store, proposal).journalled_with(detail="at the gate"))
        with_gates = partial(with_gates_that_follow, store)
        approve(approver, Request("accept", proposals, is_answered=True, with_gates=with_gates), screen)
        screen.say("Kept. guard will not ask about it again.", "green")
    elif answer in ("u", "undo", "r", "restore"):
        results = (restore(store, i.baseline, is_wanted=lambda f: f.fingerprint in chosen) for i in tampered)
        restored = [entry for result in results for entry in result.entries]
        for entry in restored:
            screen.say(f"Undone. To bring it back: guard accept {entry['id']}")
    else:
        screen.say("Stopped, and the change stays. Later, undo it with `guard restore` or keep it with `guard accept`.")
        return False
    selection = select_ids(store, [inspection.baseline.repo.id for inspection in report.inspections])
    return settle_findings(verify(store, selection, report.asker), only_warns=False)


def _blocking_installs(report: Report) -> set[str]:
    """Return the fingerprints of what is in the way, and of all that came with it. Half an install is no answer."""
    chosen = {decision.incident for decision in report.blocking} - {""}
    # A person's install is several incidents if its keys were judged before its files had come.
    owners = {decision.incident for decision in report.decisions if decision.is_owners} - {""}
    times = {each: seconds_of(entry["time"]) for each in owners for entry in report.store.journal.find(each)}
    starts = [time for each, time in times.items() if each in chosen]
    chosen |= {each for each, time in times.items() if any(abs(time - start) <= _INSTALL_SECONDS for start in starts)}
    return {each.finding.fingerprint for each in report.decisions if each.stops or each.incident in chosen}


def _journal_blocked_agent(report: Report, agent: Agent) -> bool:
    """Make one entry, however many agents meet the same findings. Return whether it is on record."""
    store, baseline = report.store, report.inspections[0].baseline
    findings = [decision.finding for decision in report.blocking]
    names = sorted(decision.finding.fingerprint + decision.incident for decision in report.blocking)
    by_repo = {each.baseline.repo: [f for f in each.findings if f in findings] for each in report.inspections}
    entry = {
        "kind": "gate",
        "id": digest_of(" ".join((baseline.digest, *names)).encode())[:10],  # the journal takes an id once
        "repo": baseline.repo,
        "detail": f"commits are blocked until a person decides, and an agent ({agent.name}) is waiting",
        "findings": [finding.to_json() for finding in findings[:_MOST_JOURNALLED]],
        "finding_count": len(findings),
        "severity": worst(finding.severity for finding in findings),
        "fix": "In the repository, keep the change with `guard accept` or undo it with `guard restore`.",
        "alert": not all(alerted_incidents(store, repo, own) for repo, own in by_repo.items() if own),
    }
    with suppress(GuardError, OSError):
        store.journal.append_all([entry])
        send_soon(store)
        return True
    return False
