import json
import os
import sys
from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import islice

import click

from guard.cli.common import json_option, out, print_json
from guard.core.model.writer import Writer
from guard.core.records.journal_entry import JournalEntry, is_about
from guard.core.records.journal_text import count, finding_title, summary
from guard.core.text.redact import escape, without_known_secrets
from guard.engine.inspection import locate_or_fail, require_store_in_sight
from guard.engine.showing import SEVERITY_STYLES
from guard.store.incidents import unreviewed_incidents
from guard.store.store import USER, Store

_MOST_FINDINGS = 5


@click.command("log", short_help="List incidents and approvals.")
@click.argument("path", required=False, type=click.Path())
@click.option("--limit", "-n", type=click.IntRange(min=1), help="Only the latest N entries.", metavar="N")
@click.option("--check", is_flag=True, help="Verify that nobody has changed or shortened the log.")
@click.option("--unreviewed", is_flag=True, help="Only incidents that nobody has seen with diff, or accepted.")
@json_option
def command(path: str | None, limit: int | None, check: bool, unreviewed: bool, as_json: bool) -> None:
    """List what has happened, oldest first: of every repository, or of the one at PATH.

    \b
    Examples:
      guard log -n 10
      guard log --json | jq 'select(.kind == "change")'
      guard log --check
    """
    store = Store()
    require_store_in_sight(store)
    if check:
        entries, head = store.journal.check()
        if as_json:
            print_json({"version": 1, "ok": True, "entries": entries, "head": head or None})
        else:
            out.say(f"The journal is intact: {count(entries, 'entry', 'entries')}, head {head[:16] or 'none'}.")
        return
    last = None
    for last in _entries(store, path, limit, unreviewed):
        # An entry may be older than the destination whose URL it holds.
        text = without_known_secrets(json.dumps(last))
        if as_json:
            out.say(text)
        else:
            _show(json.loads(text))
    if not as_json:
        nothing = "There is no such entry." if path or unreviewed else "The journal is empty."
        out.say("See an incident: guard diff ID   Approve it: guard accept ID" if last else nothing, "dim")


def _entries(store: Store, path: str | None, limit: int | None, unreviewed: bool) -> Iterable[JournalEntry]:
    is_wanted = _is_about(store, path) if path else bool
    if unreviewed:
        return list(filter(is_wanted, unreviewed_incidents(store)))[-(limit or 0) :]
    entries = filter(is_wanted, store.journal.entries(newest_first=bool(limit)))
    return reversed(list(islice(entries, min(limit, sys.maxsize)))) if limit else entries


def _is_about(store: Store, path: str) -> Callable[[JournalEntry], bool]:
    """A repository that has gone has no id to ask for, but still has its entries under the path that they show."""
    shown = escape(os.path.realpath(path))
    if not os.path.exists(path) and any(entry["repo"] == shown for entry in store.journal.entries()):
        return lambda entry: entry["repo"] == shown
    repo = locate_or_fail(store, path).repo
    return lambda entry: is_about(entry, repo)


def _show(entry: JournalEntry) -> None:
    time = out.paint(datetime.fromisoformat(entry["time"]).astimezone().strftime("%Y-%m-%d %H:%M:%S"), "dim")
    place = "the global git config" if entry.get("repo_id") == USER else entry["repo"]
    where = f"  {place}" if place else ""
    if entry["kind"] != "change":
        out.say(f"{time}  {summary(entry)}{where}")
        return
    action = out.paint(entry["action"], SEVERITY_STYLES[entry["severity"]])
    out.say(f"{time}  {out.paint(entry['id'], 'bold')}  {action}{where}")
    lines = [f"{f['severity']:<8}  {finding_title(f)}" for f in entry["findings"][:_MOST_FINDINGS]]
    if entry["finding_count"] > _MOST_FINDINGS:
        lines.append(f"... and {entry['finding_count'] - _MOST_FINDINGS:,} more")
    writer = Writer.from_json(entry["writer"])
    lines.append(f"by {writer.describe()}")
    if writer.note:
        lines.append(writer.note)
    if entry.get("error"):
        lines.append(f"not reverted: {entry['error']}")
    if entry.get("interrupted"):
        lines.append("guard was killed in the middle of this; what was left has its own entry")
    for line in lines:
        out.say(f"    {line}")
