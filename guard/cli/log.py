from collections.abc import Iterator
from datetime import datetime
from itertools import islice

import click

from guard.cli.common import json_option, out, print_json
from guard.core.journal_text import count, finding_title, summary
from guard.core.redact import escape
from guard.core.writer import Writer
from guard.protection.inspection import locate_or_fail
from guard.protection.report import SEVERITY_STYLES
from guard.store.journal import JournalEntry
from guard.store.store import Store

_MOST_FINDINGS = 5


@click.command("log", short_help="List incidents and approvals.")
@click.argument("path", required=False, type=click.Path())
@click.option("--limit", "-n", type=click.IntRange(min=1), help="Only the latest N entries.", metavar="N")
@click.option("--check", is_flag=True, help="Verify the journal's signatures and chain.")
@json_option
def command(path: str | None, limit: int | None, check: bool, as_json: bool) -> None:
    """List the journal, oldest first: of every repository, or of the one at PATH.

    \b
    Examples:
      guard log -n 10
      guard log --json | jq 'select(.kind == "change")'
      guard log --check
    """
    store = Store()
    if check:
        entries, head = store.journal.check()
        if as_json:
            print_json({"version": 1, "ok": True, "entries": entries, "head": head or None})
        else:
            out.say(f"The journal is intact: {count(entries, 'entry', 'entries')}, head {head[:16] or 'none'}.")
        return
    last = None
    for last in _entries(store, path, limit):
        print_json(last) if as_json else _show(last)
    if not as_json:
        out.say(
            "See an incident: guard diff ID   Approve it: guard accept ID" if last else "The journal is empty.", "dim"
        )


def _entries(store: Store, path: str | None, limit: int | None) -> Iterator[JournalEntry]:
    repo = path and escape(locate_or_fail(store, path).repo.path)
    entries = (e for e in store.journal.entries(newest_first=bool(limit)) if not repo or e["repo"] == repo)
    return reversed(list(islice(entries, limit))) if limit else entries


def _show(entry: JournalEntry) -> None:
    # Listing does not check signatures, so nothing in an entry is taken to be printable.
    time = out.paint(datetime.fromisoformat(entry["time"]).astimezone().strftime("%Y-%m-%d %H:%M:%S"), "dim")
    where = f"  {entry['repo']}" if entry["repo"] else ""
    if entry["kind"] != "change":
        out.say(f"{time}  {escape(summary(entry) + where)}")
        return
    action = out.paint(escape(entry["action"]), SEVERITY_STYLES[entry["severity"]])
    out.say(f"{time}  {out.paint(escape(entry['id']), 'bold')}  {action}{escape(where)}")
    lines = [f"{f['severity']:<8}  {finding_title(f)}" for f in entry["findings"][:_MOST_FINDINGS]]
    if entry["finding_count"] > _MOST_FINDINGS:
        lines.append(f"... and {entry['finding_count'] - _MOST_FINDINGS:,} more")
    writer = Writer.from_json(entry["writer"])
    lines += [
        f"by {writer.describe()}",
        writer.note or "",
        f"not reverted: {entry['error']}" if "error" in entry else "",
    ]
    for line in filter(None, lines):
        out.say(f"    {escape(line)}")
