import os
from collections.abc import Mapping
from typing import Any

import click

from guard.alerts.destinations import DEFAULT_DESKTOP, Target, covers, is_on_by_default, load_document, targets_of
from guard.alerts.settings_edit import with_table, without_table
from guard.cli.common import (
    err,
    hide_urls_in_command_line,
    json_option,
    mention_unapproved_settings,
    out,
    print_json,
    yes_option,
)
from guard.cli.settings_review import approved_settings_file, review_settings
from guard.core.errors import GuardError, UsageError
from guard.core.model.finding import SEVERITIES
from guard.core.records.settings import ALERT_TYPES, SettingError, destination_from
from guard.core.text.redact import escape
from guard.engine.accept_settings import SettingsEdit, propose_settings
from guard.engine.approver import Approver
from guard.engine.selection import select_all
from guard.git.locate import locate
from guard.store.clock import timestamp
from guard.store.store import Store
from guard.system.terminal import ask_secret, has_terminal

_ADD_ONE = "Add one with: guard alerts add slack URL"
_WHICH = {"low": "every alert", "high": "high and critical alerts", "critical": "critical alerts"}


@click.group("alerts", short_help="Add, remove, list and test the destinations of alerts.")
def command() -> None:
    """Send alerts to chat, a webhook, a program or the desktop.

    To change a destination, edit config.toml and run `guard accept --settings`.

    \b
    Examples:
      guard alerts add slack https://hooks.slack.com/services/...
      guard alerts test
    """


@command.command("add", short_help="Add a destination.")
@click.argument("kind", metavar="TYPE", type=click.Choice(ALERT_TYPES, case_sensitive=False))
@click.argument("words", metavar="[URL | -- PROGRAM ARGUMENT...]", nargs=-1)
@click.option("--name", help="What guard calls it.")
@click.option(
    "--min-severity",
    type=click.Choice(SEVERITIES, case_sensitive=False),
    default="high",
    help="Send nothing below this; high unless you say.",
)
@click.option("--repo", "repos", metavar="PATH", multiple=True, help="Only the repository here, or those below.")
@click.option("--url-file", metavar="FILE", help="Take the URL from a file.")
@click.option("--url-env", metavar="NAME", help="Take the URL from a variable.")
@click.option("--secret-file", metavar="FILE", help="Sign a webhook's requests with the secret in a file.")
@click.option("--secret-env", metavar="NAME", help="The same, from a variable.")
@yes_option
def add(kind: str, words: tuple[str, ...], yes: bool, **options: Any) -> None:
    """Add a destination to config.toml, and approve it.

    TYPE is slack, discord, mattermost, teams, webhook, command, desktop or apprise. Leave the URL out to
    be asked for it, which keeps it out of your shell's history.

    \b
    Examples:
      guard alerts add discord --min-severity critical
      guard alerts add webhook https://example.com/guard --secret-env GUARD_SECRET
      guard alerts add command -- logger -t guard
    """
    hide_urls_in_command_line(*(() if kind == "command" else words))
    store = Store()
    approver = Approver(store, "alerts add", yes=yes)
    before, settings = approved_settings_file(store)
    table = _table(store, kind, words, options)
    try:
        destination = destination_from(table, "alerts")
    except SettingError as error:
        raise UsageError(escape(f"{error}."), "See: guard alerts add --help") from None
    # One that was added when every alert was the default is still the same destination.
    if destination in settings.alerts or destination._replace(min_severity="low") in settings.alerts:
        out.say("That destination is there already. Try it with: guard alerts test")
        return
    document = propose_settings(store, with_table(before, table), reread_sources=False)
    added = targets_of(store, document)[-1]
    _mention_idle_filters(store, added)
    if added.destination.url.lower().startswith("http://"):
        err.say("guard: with http://, the alerts and the URL itself travel unencrypted.", "yellow")
    review_settings(approver, "alerts add", SettingsEdit(document, replaces=before), "Add this destination?")
    out.say("Added it. Try it with: guard alerts test", "green")


def _table(store: Store, kind: str, words: tuple[str, ...], options: Mapping[str, Any]) -> dict[str, Any]:
    table: dict[str, Any] = {"type": kind}
    if kind == "command":
        table["command"] = [_absolute(word) if "/" in word else word for word in words[:1]] + list(words[1:])
    elif len(words) > 1:
        raise UsageError(f"{kind} takes one URL at most.", "Put the URL in quotes.")
    elif words:
        table["url"] = words[0].strip()
    elif kind != "desktop" and not (options["url_file"] or options["url_env"]) and has_terminal():
        table["url"] = ask_secret("URL (it is not shown):").strip()
    for key, value in options.items():
        if value and key == "repos":
            table[key] = [_repo_filter(store, path) for path in value]
        elif value:
            table[key] = _absolute(value) if key.endswith("_file") else value
    return table


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _repo_filter(store: Store, path: str) -> str:
    """Entries name a repository by its primary, so a worktree or a subfolder would match none."""
    if path.startswith("*"):
        return path
    path = _absolute(path)
    found = locate(path) if os.path.exists(path) and not _covers_a_repository(store, path) else None
    # Dotfiles can make a repository of the home folder, and ~/work then still means ~/work.
    if found is None or found.repo.path in (os.path.realpath(path), os.path.realpath(os.path.expanduser("~"))):
        return path
    err.say(f"guard: {escape(path)} is part of {escape(found.repo.path)}, so the filter names that.")
    return found.repo.path


def _covers_a_repository(store: Store, pattern: str) -> bool:
    return any(covers(pattern, escape(repo.path)) for repo in select_all(store).repos)


def _mention_idle_filters(store: Store, target: Target) -> None:
    for pattern in target.destination.repos:
        if not _covers_a_repository(store, pattern):
            cause = f"{escape(pattern)}, a filter of {target.label}, covers no protected repository."
            err.say(f"guard: {cause} See their paths with: guard status", "yellow")


@command.command("remove", short_help="Remove a destination.")
@click.argument("name")
@yes_option
def remove(name: str, yes: bool) -> None:
    """Remove the destination called NAME from config.toml, and approve that. Comments stay.

    The destination is told of its removal. `guard alerts list` shows the names.
    """
    hide_urls_in_command_line()
    store = Store()
    approver = Approver(store, "alerts remove", yes=yes)
    before, settings = approved_settings_file(store)
    targets = targets_of(store, propose_settings(store, before, reread_sources=False))
    indexes = [index for index, destination in enumerate(settings.alerts) if destination.enabled]
    matches = [(t.label != name, i) for t, i in zip(targets, indexes, strict=True) if t.label.lower() == name.lower()]
    if not matches and name.lower() == DEFAULT_DESKTOP.label and is_on_by_default(settings):
        fix = 'Add an [[alerts]] table with type = "desktop" and enabled = false, then run: guard accept --settings'
        raise UsageError(f"The desktop is on by default, and is not in {store.folders.settings_file}.", fix)
    if not matches:
        raise _no_such_destination(name)
    text = without_table(before, min(matches)[1], store.folders.settings_file)
    document = propose_settings(store, text, reread_sources=False)
    review_settings(approver, "alerts remove", SettingsEdit(document, replaces=before), "Remove this destination?")
    out.say("Removed it.", "green")


def _no_such_destination(name: str) -> UsageError:
    return UsageError(f"No destination is called {escape(name)}.", "List them with: guard alerts list")


def _targets(store: Store) -> list[Target]:
    mention_unapproved_settings(store)
    document = load_document(store)
    if document is None and not store.baselines.names():  # before first use, the file is in force
        document = propose_settings(store, store.settings_on_disk())
    targets = targets_of(store, document)
    if is_on_by_default(store.settings()):
        return [*targets, DEFAULT_DESKTOP]
    return targets


@command.command("list", short_help="List the destinations.")
@json_option
def list_(as_json: bool) -> None:
    """List the destinations in force, with any trouble in reaching them. URLs are not shown."""
    from guard.alerts.outbox import Subscription, problems_of

    store = Store()
    listed = [(target, problems_of(store, Subscription(target, timestamp()))) for target in _targets(store)]
    if as_json:
        rows = [
            {
                "name": target.label,
                "type": target.destination.type,
                "min_severity": target.destination.min_severity,
                "repos": [escape(pattern) for pattern in target.destination.repos],
                "problems": [{"cause": problem.cause, "fix": problem.fix} for problem in problems],
            }
            for target, problems in listed
        ]
        print_json({"version": 1, "destinations": rows})
        return
    for target, problems in listed:
        severity, repos = target.destination.min_severity, escape(", ".join(target.destination.repos))
        out.say(f"{target.describe()}: {_WHICH[severity]}" + (f" in {repos}" if repos else ""))
        for problem in problems:
            out.say(f"  {problem.cause} {problem.fix}", "yellow")
        _mention_idle_filters(store, target)
    if not listed:
        out.say(f"Alerts have no destination. {_ADD_ONE}")


@command.command("test", short_help="Send a test message to each destination.")
@click.argument("name", required=False)
@json_option
def test(name: str | None, as_json: bool) -> int:
    """Send a test message to each destination, or to the one called NAME, and report each result.

    The exit status is 3 if any of them failed.
    """
    from concurrent.futures import ThreadPoolExecutor

    from guard.alerts.senders import send_test

    store = Store()
    targets = _targets(store)
    if not targets:
        raise GuardError("Alerts have no destination.", _ADD_ONE)
    chosen = [target for target in targets if name is None or target.label.lower() == name.lower()]
    if not chosen:
        raise _no_such_destination(name or "")
    with ThreadPoolExecutor(len(chosen)) as pool:
        results = list(zip(chosen, pool.map(lambda target: send_test(store, target), chosen), strict=True))
    is_ok = not any(error for _, error in results)
    if as_json:
        rows = [{"name": t.label, "type": t.destination.type, "ok": not error, "error": error} for t, error in results]
        print_json({"version": 1, "ok": is_ok, "destinations": rows})
        return 0 if is_ok else GuardError.status
    for target, error in results:
        result = f"{out.paint('failed', 'red')}: {error}" if error else out.paint("sent", "green")
        out.say(f"{target.describe()}: {result}")
    if not is_ok:
        err.say(f"To correct a destination, edit {store.folders.settings_file} and run: guard accept --settings")
    elif not store.watcher_is_running():
        err.say("No watcher is running, so changes raise no alert as they happen. Start it with: guard watch")
    return 0 if is_ok else GuardError.status
