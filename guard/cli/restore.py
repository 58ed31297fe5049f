import click

from guard.cli.common import err, name_of, out, path_argument, path_suffix
from guard.core.journal_text import count
from guard.core.redact import safe_text
from guard.gate.install import mend_gate
from guard.protection.approval import agent_calling
from guard.protection.report import show_findings
from guard.protection.restore import Restored, restore
from guard.protection.selection import baselines_at
from guard.store.incidents import describe_failure
from guard.store.store import Store

_MOST_SHOWN = 20


@click.command("restore", short_help="Undo the findings now.")
@path_argument
def command(path: str) -> int:
    """Undo the findings at PATH, asking nothing. Routine changes stay, and what is removed is kept.

    For an agent, it undoes only what is attributed to a worktree or an agent.

    \b
    Examples:
      guard restore
      guard restore ~/src/app
    """
    store = Store()
    baselines, is_agent = baselines_at(store, path), bool(agent_calling(store))
    results = [restore(store, baseline, is_agent=is_agent) for baseline in baselines]
    for result in results:
        if mend_gate(store, result.remaining):
            out.say("Put the gate back into the hooks that their manager had written again.")
        _show(result, path, is_agent=is_agent)
    if any(result.failures or result.unrecorded for result in results):
        return 3
    if not any(result.reverted or result.remaining.findings for result in results):
        out.say(f"{name_of(results[0].remaining.baseline.repo)} is clean; there is nothing to undo.")
    return int(any(result.remaining.findings for result in results))


def _show(result: Restored, path: str, *, is_agent: bool) -> None:
    name, remaining = name_of(result.remaining.baseline.repo), result.remaining.findings
    if result.reverted:
        out.say(f"{name}: undid {count(len(result.reverted), 'finding')}.")
        show_findings(out, result.reverted, most=_MOST_SHOWN)
    for entry in result.entries:
        for moved, kept in entry.get("moved", {}).items():
            out.say(f"{moved} was moved to {kept}")
        if entry["action"] == "reverted" and not entry.get("moved") and not is_agent:
            out.say(f"Bring it back: guard accept {entry['id']}")
    for failed, error in result.failures.items():
        err.say(f"guard: Could not put back {safe_text(failed)}: {describe_failure(error)}", "red")
    if result.unrecorded:
        err.say(f"guard: This is not in the journal. {describe_failure(result.unrecorded)}", "red")
    if remaining:
        out.say(f"{name}: {count(len(remaining), 'finding')} left in place.")
        show_findings(out, remaining, most=_MOST_SHOWN)
        where = path_suffix(path)
        if is_agent:
            out.say("That may be the user's own doing, so only they can settle it. Stop, and ask them.")
        else:
            out.say(f"See it: guard diff{where}   Undo it by hand, or keep it: guard accept{where}")
