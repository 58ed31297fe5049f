import os
from contextlib import suppress
from functools import partial

import click

from guard.cli.common import err, name_of, out, path_or_incidents, path_suffix, targets_argument
from guard.core.errors import GuardError
from guard.core.model.baseline import AllowRule, Baseline
from guard.core.model.finding import Finding
from guard.core.model.snapshot import Repo, is_within
from guard.core.records.journal_text import count
from guard.core.text.redact import safe_text
from guard.engine.accept import baseline_of
from guard.engine.approver import agent_calling
from guard.engine.lost_writes import acknowledge
from guard.engine.restore import Restored, restore
from guard.engine.selection import Selection, baselines_at
from guard.engine.showing import show_findings
from guard.engine.verify import verify
from guard.gate.install import mend_gate
from guard.store.incidents import describe_failure, load_incident
from guard.store.store import Store
from guard.system.terminal import ask, has_terminal

_MOST_SHOWN = 20


@click.command("restore", short_help="Undo changes that nobody has approved.")
@targets_argument
@click.option("--only", metavar="KEY_OR_PATH", multiple=True, help="Only this config key or file. Globs work.")
@click.option("--yes", "-y", is_flag=True, help="Undo your own changes too, without asking.")
def command(targets: tuple[str, ...], only: tuple[str, ...], yes: bool) -> int:
    """Undo what nobody has approved in the repository at PATH, or only the incidents with these IDs.

    What is removed is kept, and `guard accept ID` brings it back. At a terminal it asks before it undoes
    changes of your own. For an agent, it undoes only what a worktree or an agent did.

    \b
    Examples:
      guard restore
      guard restore 3fa9c01b7e
      guard restore --only core.hooksPath --only hooks/pre-commit
    """
    store = Store()
    is_agent = bool(agent_calling(store))
    path, ids = path_or_incidents("restore", targets)
    incidents = [load_incident(store, id_prefix) for id_prefix in ids]
    fingerprints = {finding.fingerprint for incident in incidents for finding in incident.findings}
    if incidents:
        baselines = [baseline_of(store, incident) for incident in {each.repo.id: each for each in incidents}.values()]
        path = next((baseline.repo.path for baseline in baselines if not baseline.repo.is_user), ".")
    else:
        baselines = baselines_at(store, path, or_global="if it has findings")
    is_selective = bool(only or ids)
    may_ask = has_terminal() and not (is_selective or is_agent or yes)
    spared = _ask_about_held(store, baselines) if may_ask else set()

    def is_chosen(repo: Repo, finding: Finding) -> bool:
        is_named = not only or any(_names(word, repo, finding) for word in only)
        return is_named and (not ids or finding.fingerprint in fingerprints)

    def is_wanted(repo: Repo, finding: Finding) -> bool:
        return is_chosen(repo, finding) and finding.fingerprint not in spared

    results = []
    for baseline in baselines:
        result = restore(store, baseline, is_agent=is_agent, is_wanted=partial(is_wanted, baseline.repo))
        if mend_gate(store, result.remaining):
            out.say("Put the gate back into the hooks that their manager had written again.")
        left = [finding for finding in result.remaining.findings if is_chosen(baseline.repo, finding)]
        results.append(result._replace(remaining=result.remaining._replace(findings=left)))
        _show(results[-1], path, is_agent=is_agent)
    if not only:
        for lost in acknowledge(store, ids, is_agent=is_agent):
            out.say(f"Already undone or kept out: {lost.summary}. Commits and pushes from here go on without it.")
    if ids and not (only or is_agent):
        with suppress(GuardError, OSError):  # a person has chosen that these stay undone, but the store may be full
            store.journal.mark_reviewed([incident.entry["id"] for incident in incidents])
    if any(result.failures or result.unrecorded for result in results):
        return GuardError.status
    if not any(result.reverted or result.remaining.findings for result in results):
        name = name_of(baselines[0].repo)
        nothing = f"Nothing of that stands in {name}. See what does: guard diff{path_suffix(path)}"
        out.say(nothing if is_selective else f"{name} is clean; there is nothing to undo.")
    return int(any(result.remaining.findings for result in results))


def _names(word: str, repo: Repo, finding: Finding) -> bool:
    """Whether a word names the finding: as findings do, by its path from here, or by a folder above it."""
    places = (os.path.realpath(os.path.dirname(word) or ".") + "/" + os.path.basename(word), repo.absolute(word))
    is_inside = any(is_within(repo.absolute(finding.path), place.rstrip("/")) for place in places)
    return (bool(word.strip("./")) and is_inside) or AllowRule(word.strip()).names(finding)


def _ask_about_held(store: Store, baselines: list[Baseline]) -> set[str]:
    """Return the fingerprints of the owner's changes, if they are to stay."""
    report = verify(store, Selection.of(*baselines)).require_sound()
    held = [decision.finding for decision in report.decisions if decision.is_owners]
    if not held:
        return set()
    out.say("These changes are your own:")
    show_findings(out, held, most=_MOST_SHOWN)
    return set() if ask("Undo them too? [y/N]") in ("y", "yes") else {finding.fingerprint for finding in held}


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
        err.say(f"guard: This is not in the log. {describe_failure(result.unrecorded)}", "red")
    if remaining:
        out.say(f"{name}: {count(len(remaining), 'finding')} left in place.")
        show_findings(out, remaining, most=_MOST_SHOWN)
        where = path_suffix(path)
        if is_agent:
            out.say("That may be the user's own doing, so only they can settle it. Stop, and ask them.")
        else:
            out.say(f"See it: guard diff{where}   Undo it by hand, or keep it: guard accept{where}")
