import sys
from typing import Any

import click

from guard.cli.common import json_option, out, print_json
from guard.core.journal_text import count
from guard.health.status import overview
from guard.protection.inspection import require_store_in_sight
from guard.protection.selection import select_all
from guard.setup.service import how_to_start_watcher
from guard.store.store import Store
from guard.system.terminal import wants_colour

_STATE_STYLES = {"clean": "green", "tampered": "red"}


@click.command("status", short_help="Show the watcher and every protected repository.")
@json_option
def command(as_json: bool) -> None:
    """Show the watcher, and the state of every protected repository.

    \b
    Examples:
      guard status
      guard status --json | jq .watcher.running
    """
    store = Store()
    require_store_in_sight(store)
    report = overview(store)
    if as_json:
        print_json({"version": 1, **report})
        return
    _show_watcher(report["watcher"])
    if report["repos"]:
        _show_repos(report["repos"])
    elif not select_all(store).damaged:
        out.say("No repository is protected. In one, run: guard protect")
    if report["ways_around"] and report["repos"]:
        _show_ways_around(report["ways_around"])
    for problem in report["problems"]:
        out.say(problem, "yellow")
    if any(repo["findings"] for repo in report["repos"]):
        out.say("See the findings with: guard verify --all")


def _show_watcher(watcher: dict[str, Any]) -> None:
    if not watcher["running"]:
        out.say(f"Watcher: {out.paint('not running', 'red')}. Start it with: {how_to_start_watcher()}")
        return
    out.say(f"Watcher: {out.paint('running', 'green')} (pid {watcher['pid']})")
    if polled := watcher["polling"]:
        reasons = "; ".join(sorted(set(polled.values())))
        out.say(
            f"It is polling {count(len(polled), 'repository', 'repositories')}, which is slower: {reasons}.", "yellow"
        )
        out.say("If the limit is inotify's, raise it with: sudo sysctl fs.inotify.max_user_watches=524288")


def _show_ways_around(ways: dict[str, Any]) -> None:
    counts = [count(ways[f"{noun}s"], noun.replace("_", " ")) for noun in ("approval", "pause", "allow_rule")]
    rare = ("unconfined_run", "refused_approval")
    counts += [count(ways[f"{noun}s"], noun.replace("_", " ")) for noun in rare if ways[f"{noun}s"]]
    out.say(f"Last {ways['days']} days: {', '.join(counts)}, {ways['hours_without_watcher']} hours without a watcher.")


def _show_repos(repos: list[dict[str, Any]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table("Repository", "Mode", "State", "Gate", "Allow rules", box=None, pad_edge=False)
    table.columns[0].overflow = "fold"
    for repo in repos:
        state = repo["state"] + (f" ({repo['findings']})" if repo["findings"] else "")
        name = "global git config" if repo["user"] else repo["path"]
        # Text, so that brackets in a path are not taken for markup.
        style = _STATE_STYLES.get(repo["state"], "yellow")
        gate = Text("" if repo["user"] else repo["gate"])
        if repo["gate_gaps"]:
            gate = Text(count(repo["gate_gaps"], "problem"), "yellow")
        table.add_row(
            Text(name),
            repo["mode"] + ", paused" * bool(repo["paused_until"]),
            Text(state, style),
            gate,
            Text(" ".join(repo["allow"])),
        )
    width = None if sys.stdout.isatty() else 10_000
    Console(width=width, color_system="auto" if wants_colour(sys.stdout) else None).print(table)
