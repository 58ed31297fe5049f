from typing import Any

import click

from guard.cli.common import json_option, out, print_json, show_table
from guard.core.errors import UsageError
from guard.core.records.journal_text import count
from guard.engine.inspection import require_store_in_sight
from guard.setup.health.prompt import prompt_text
from guard.store.store import Store

_STATE_STYLES = {"clean": "green", "tampered": "red"}
_MOST_WAITING = 5


@click.command("status", short_help="Show what waits, the watcher and every protected repository.")
@json_option
@click.option(
    "--prompt", is_flag=True, help="For a shell's prompt: a few words on this repository, or none if all is well."
)
def command(as_json: bool, prompt: bool) -> None:
    """Show what waits for you, the watcher, and the state of every protected repository.

    \b
    Examples:
      guard status
      guard status --json | jq .watcher.running
      PS1='$(guard status --prompt) '$PS1
    """
    if prompt and as_json:
        raise UsageError("--prompt contradicts --json.", "Leave one of them out.")
    if not prompt:
        _show_overview(Store(), as_json=as_json)
    elif text := prompt_text(Store()):
        out.say(text)


def _show_overview(store: Store, *, as_json: bool) -> None:
    # Imported here and below, so that a prompt does not wait for them.
    from guard.engine.selection import select_all
    from guard.setup.health.status import overview

    require_store_in_sight(store)
    report = overview(store)
    if as_json:
        print_json({"version": 1, **report})
        return
    if report["waiting"]:
        _show_waiting(report["waiting"])
    _show_watcher(report["watcher"])
    if report["repos"]:
        show_table([_row(repo) for repo in report["repos"]])
    elif not select_all(store).damaged:
        out.say("No repository is protected. In one, run: guard protect")
    if report["unprotected"]:
        _show_unprotected(report["unprotected"], is_locked=bool(report["key"] and report["key"]["locked"]))
    if report["ways_around"] and report["repos"]:
        _show_ways_around(report["ways_around"])
    for problem in report["problems"]:
        out.say(problem, "yellow")
    if any(repo["findings"] for repo in report["repos"]):
        out.say("See the findings with: guard verify --all")


def _show_waiting(waiting: list[dict[str, Any]]) -> None:
    them = "it" if len(waiting) == 1 else "them"
    out.say(f"{count(len(waiting), 'item waits', 'items wait')} for you. Settle {them} with: guard review", "yellow")
    for item in waiting[-_MOST_WAITING:]:
        out.say(f"  {'global git config' if item['user'] else item['path']}  {item['summary']}")
    if len(waiting) > _MOST_WAITING:
        out.say(f"  ... and {len(waiting) - _MOST_WAITING:,} older")


def _show_unprotected(paths: list[str], *, is_locked: bool) -> None:
    why = ", and guard signs none by itself while the approval key is locked" if is_locked else ""
    out.say(f"{count(len(paths), 'new clone is', 'new clones are')} unprotected{why}:", "yellow")
    for path in paths:
        out.say(f"  {path}")
    out.say(f"Protect {'it' if len(paths) == 1 else 'them'} with: guard protect --new")


def _show_watcher(watcher: dict[str, Any]) -> None:
    from guard.setup.health.system_hints import how_to_end_polling
    from guard.setup.service import how_to_start_watcher

    if not watcher["running"]:
        out.say(f"Watcher: {out.paint('not running', 'red')}. Start it with: {how_to_start_watcher()}")
        return
    out.say(f"Watcher: {out.paint('running', 'green')} (pid {watcher['pid']})")
    if polled := watcher["polling"]:
        reasons = "; ".join(sorted(set(polled.values())))
        out.say(
            f"It is polling {count(len(polled), 'repository', 'repositories')}, which is slower: {reasons}.", "yellow"
        )
        out.say(how_to_end_polling())


def _show_ways_around(ways: dict[str, Any]) -> None:
    counts = [count(ways[f"{noun}s"], noun.replace("_", " ")) for noun in ("approval", "pause", "allow_rule")]
    rare = ("unconfined_run", "refused_approval")
    counts += [count(ways[f"{noun}s"], noun.replace("_", " ")) for noun in rare if ways[f"{noun}s"]]
    out.say(f"Last {ways['days']} days: {', '.join(counts)}, {ways['hours_without_watcher']} hours without a watcher.")


def _row(repo: dict[str, Any]) -> dict[str, str | tuple[str, str]]:
    state = repo["state"] + (f" ({repo['findings']})" if repo["findings"] else "")
    gate = "" if repo["user"] else repo["gate"]
    return {
        "Repository": "global git config" if repo["user"] else repo["path"],
        "Mode": f"{repo['mode']}, paused" if repo["paused_until"] else repo["mode"],
        "State": (state, _STATE_STYLES.get(repo["state"], "yellow")),
        "Gate": (count(repo["gate_gaps"], "problem"), "yellow") if repo["gate_gaps"] else gate,
        "Allow rules": " ".join(repo["allow"]),
    }
