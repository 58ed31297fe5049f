from contextlib import suppress
from functools import partial

import click

from guard.cli.common import name_of, out, path_or_incidents, path_suffix, report_errors, targets_argument
from guard.core.errors import GuardError
from guard.core.model.writer import Writer
from guard.core.records.journal_entry import JournalEntry
from guard.core.records.journal_text import count
from guard.core.text.redact import safe_text
from guard.engine.aftermath import aftermath_of
from guard.engine.approver import agent_calling
from guard.engine.check import check
from guard.engine.inspection import look_again_if_unsettled
from guard.engine.selection import select
from guard.engine.showing import show_findings
from guard.git.facts import RepoFacts
from guard.store.incidents import Incident, describe_failure, evidence_for, find_incident, load_incident
from guard.store.repeats import start_counting
from guard.store.store import Store

_MOST_LISTED = 50


@click.command("diff", short_help="Show unapproved changes, or an incident's, as a diff.")
@targets_argument
def command(targets: tuple[str, ...]) -> int:
    """Show the unapproved changes at PATH, or those of each incident ID: files by line, config by key.

    For an incident, it also lists the commits and pushes that were made while the change stood.
    One that you have seen counts as reviewed: it may be pruned in time, and if guard has to undo the
    same change again, chat gets a daily count.

    \b
    Examples:
      guard diff
      guard diff 3fa9c01b7e
    """
    store = Store()
    path, ids = path_or_incidents("diff", targets)
    if ids:
        for id_prefix in ids:
            entry = find_incident(store, id_prefix)
            if entry.get("rule") and not entry.get("snapshot"):
                _show_refused(entry)
            else:
                _show_incident(store, load_incident(store, id_prefix))
            _note_as_seen(store, entry)
        return 0
    selection = select(store, path, or_global="if it has findings")
    report = check(store, selection).with_each(partial(look_again_if_unsettled, store))
    inspections, errors = report.inspections, report.damage
    tampered = [inspection for inspection in inspections if inspection.findings]
    for inspection in tampered:
        out.say(f"{name_of(inspection.baseline.repo)}: {count(len(inspection.findings), 'finding')}")
        show_findings(out, inspection.findings, report.writers_in(inspection), diffs_from=inspection.facts)
    where = path_suffix(path)
    if tampered:
        out.say(f"Undo it: guard restore{where}   Keep it: guard accept{where}")
    elif not errors:
        out.say("No findings.")
    return report_errors(errors) or int(bool(tampered))


def _show_refused(entry: JournalEntry) -> None:
    out.say(f"Incident {entry['id']}, {entry['time']}: refused before it ran in {entry['repo']}")
    out.say(f"By {Writer.from_json(entry['writer']).describe()}")
    for finding in entry["findings"]:
        out.say(f"  {finding.get('reason')}")
    if "command_id" in entry:
        out.say(f"Allow it once: guard accept {entry['id']}")


def _show_incident(store: Store, incident: Incident) -> None:
    entry, writer = incident.entry, Writer.from_json(incident.entry["writer"])
    out.say(f"Incident {entry['id']}, {entry['time']}: {entry['action']} in {entry['repo']}")
    out.say(f"By {writer.describe()}")
    if writer.note:
        out.say(writer.note)
    if entry.get("error"):
        out.say(f"Not reverted: {entry['error']}")
    for evidence in evidence_for(store, entry):
        out.say(f"Evidence: {evidence.get('detail')}")
    show_findings(out, incident.findings, diffs_from=RepoFacts(incident.repo, store.contents.read))
    for path, kept in entry.get("moved", {}).items():
        out.say(f"{path} was moved to {kept}")
    _show_aftermath(store, incident)
    if entry.get("one_step"):
        out.say(entry["fix"])
    elif entry["action"] in ("reverted", "prevented"):
        out.say(f"{'Bring it back' if entry['action'] == 'reverted' else 'Apply it'}: guard accept {entry['id']}")
    else:
        out.say(f"Undo it: guard restore {entry['id']}   Keep it: guard accept {entry['id']}")


def _note_as_seen(store: Store, entry: JournalEntry) -> None:
    with suppress(GuardError, OSError):  # showing works with a read-only store
        if not agent_calling(store):
            store.journal.mark_reviewed([entry["id"]])
            start_counting(store, entry)


def _show_aftermath(store: Store, incident: Incident) -> None:
    try:
        aftermaths = aftermath_of(store, incident)
    except (GuardError, OSError) as error:
        out.say(f"guard cannot tell what was committed meanwhile: {describe_failure(error)}", "yellow")
        return
    for repo, commits, pushes, with_identity in aftermaths:
        where = f" in {name_of(repo)}" if incident.repo.is_user else ""
        _show_list(
            f"Commits made while it stood{where}:", [f"{u.commit[:10]} {_short(u.ref)}: {u.reason}" for u in commits]
        )
        _show_list(f"Pushes made while it stood{where}:", [f"{u.commit[:10]} to {_short(u.ref)}" for u in pushes])
        _show_list(f"Commits that carry this identity{where}:", [f"{c.id[:10]} {c.subject}" for c in with_identity])


def _short(ref: str) -> str:
    return ref.removeprefix("refs/").removeprefix("heads/").removeprefix("remotes/")


def _show_list(title: str, lines: list[str]) -> None:
    if lines:
        out.say(title, "yellow")
    for line in lines[:_MOST_LISTED]:
        out.say(f"  {safe_text(line[:200])}")
    if len(lines) > _MOST_LISTED:
        out.say(f"  ... and {len(lines) - _MOST_LISTED:,} more")
