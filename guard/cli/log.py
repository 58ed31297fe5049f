import json
import os
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta
from itertools import islice

import click

from guard.cli.common import json_option, out, print_json, report_errors
from guard.cli.duration import seconds_in
from guard.core.errors import UsageError
from guard.core.model.writer import Writer
from guard.core.records.journal_entry import JournalEntry, is_about
from guard.core.records.journal_text import count, finding_title, summary
from guard.core.text.redact import escape, without_known_secrets
from guard.engine.inbox import check_inbox
from guard.engine.inspection import locate_or_fail, require_store_in_sight
from guard.engine.showing import SEVERITY_STYLES
from guard.store.clock import timestamp
from guard.store.incidents import unreviewed_restores
from guard.store.store import USER, Store

_MOST_FINDINGS = 5
_DAYS_AGO = {"today": 0, "yesterday": 1}


@click.command("log", short_help="List incidents and approvals.")
@click.argument("path", required=False, type=click.Path())
@click.option("--limit", "-n", type=click.IntRange(min=1), help="Only the latest N entries.", metavar="N")
@click.option("--check", is_flag=True, help="Verify that nobody has changed or shortened the log.")
@click.option(
    "--unreviewed", is_flag=True, help="Only incidents that wait in review, or that restore took away unseen."
)
@click.option(
    "--since", metavar="WHEN", help="Only entries of the last 2h or 3d, or from yesterday or 2025-06-30 14:00 on."
)
@json_option
def command(
    path: str | None, limit: int | None, check: bool, unreviewed: bool, since: str | None, as_json: bool
) -> None:
    """List what has happened, oldest first: of every repository, or of the one at PATH.

    \b
    Examples:
      guard log -n 10
      guard log --since 12h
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
    for last in _entries(store, path, limit, unreviewed, "" if since is None else _moment(since)):
        show_entry(last, as_json=as_json)
    if not as_json:
        nothing = "There is no such entry." if path or unreviewed or since else "The journal is empty."
        out.say("See an incident: guard diff ID   Approve it: guard accept ID" if last else nothing, "dim")


def _entries(store: Store, path: str | None, limit: int | None, unreviewed: bool, since: str) -> Iterable[JournalEntry]:
    is_there = _is_about(store, path) if path else bool

    def is_wanted(entry: JournalEntry) -> bool:
        return entry["time"] >= since and is_there(entry)

    if unreviewed:
        inbox, errors = check_inbox(store)
        report_errors(errors)
        unseen = [item.entry for item in inbox.items if item.entry["kind"] == "change"] + unreviewed_restores(store)
        return sorted(filter(is_wanted, unseen), key=lambda entry: entry["time"])[-(limit or 0) :]
    entries = filter(is_wanted, store.journal.entries(newest_first=bool(limit)))
    return reversed(list(islice(entries, min(limit, sys.maxsize)))) if limit else entries


def _moment(text: str) -> str:
    """Return the timestamp of a length of time ago, or of a date. Without a zone, that is local time."""
    text = text.strip().lower()
    if text in _DAYS_AGO:
        text = (date.today() - timedelta(days=_DAYS_AGO[text])).isoformat()
    with suppress(ValueError, OverflowError):  # it may be a length of time
        return timestamp(max(0, datetime.fromisoformat(text.upper()).timestamp()))
    with suppress(UsageError):  # its error names only one of the forms
        return timestamp(max(0, time.time() - seconds_in(text.removesuffix("ago"))))
    raise UsageError(f"`{escape(text)}` is no time.", "Give one such as 90m, 2d, yesterday or '2025-06-30 14:00'.")


def _is_about(store: Store, path: str) -> Callable[[JournalEntry], bool]:
    # A repository that has gone has no id to ask for, but still has its entries under the path that they show.
    shown = escape(os.path.realpath(path))
    if not os.path.exists(path) and any(entry["repo"] == shown for entry in store.journal.entries()):
        return lambda entry: entry["repo"] == shown
    repo = locate_or_fail(store, path).repo
    return lambda entry: is_about(entry, repo)


def show_entry(entry: JournalEntry, *, as_json: bool = False, times: int = 1, with_findings: bool = True) -> None:
    # An entry may be older than the destination whose URL it holds.
    text = without_known_secrets(json.dumps(entry))
    if as_json:
        out.say(text)
        return
    entry = json.loads(text)
    when = out.paint(datetime.fromisoformat(entry["time"]).astimezone().strftime("%Y-%m-%d %H:%M:%S"), "dim")
    place = "the global git config" if entry.get("repo_id") == USER else entry["repo"]
    where = f"  {place}" if place else ""
    where += f"  ({times:,} times)" if times > 1 else ""
    if entry["kind"] != "change":
        out.say(f"{when}  {summary(entry)}{where}")
        return
    action = out.paint(entry["action"], SEVERITY_STYLES[entry["severity"]])
    out.say(f"{when}  {out.paint(entry['id'], 'bold')}  {action}{where}")
    findings = entry["findings"][:_MOST_FINDINGS] if with_findings else []
    lines = [f"{f['severity']:<8}  {finding_title(f)}" for f in findings]
    if findings and entry["finding_count"] > _MOST_FINDINGS:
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
