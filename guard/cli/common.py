"""What several commands share."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import click

from guard.cli.main import show_error
from guard.core.errors import DamagedStoreError, GuardError, UsageError
from guard.core.model.snapshot import Repo
from guard.core.text.redact import MASK, escape
from guard.core.text.shell import quote
from guard.engine.accept_settings import unapproved_settings_note
from guard.git.locate import is_git_dir
from guard.store.store import Store
from guard.system.terminal import Screen, wants_colour

out, err = Screen(sys.stdout), Screen(sys.stderr)

path_argument = click.argument("path", default=".", type=click.Path())
targets_argument = click.argument("targets", metavar="[PATH or ID...]", nargs=-1, type=click.Path())
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
all_option = click.option("--all", "everything", is_flag=True, help="Every protected repository.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")


def print_json(value: Mapping[str, Any]) -> None:
    out.say(json.dumps(value))


def name_of(repo: Repo) -> str:
    return "Your global git config" if repo.is_user else escape(repo.path)


def path_suffix(path: str) -> str:
    """What to add to a suggested command so that it works from where the user stands."""
    return "" if path == "." else " " + quote(path)


def report_errors(errors: Sequence[GuardError]) -> int:
    """Shows each cause once, and returns the exit status that they call for."""
    for error in {error.cause: error for error in errors}.values():
        show_error(error)
    return max((error.status for error in errors), default=0)


def path_or_incidents(command: str, targets: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
    """Return the one path that the arguments name, or else "." and the ids of the incidents that they name."""
    if not any(os.path.lexists(word) or "/" in word for word in targets):
        return ".", targets
    if len(targets) > 1:
        raise UsageError(f"{command} takes one path, or any number of incident ids.", f"See: guard {command} --help")
    return targets[0], ()


def hide_urls_in_command_line(*other_secrets: str) -> None:
    """Mask the URLs in this command line. A refusal journals it and sends it on, and a webhook's URL is a secret."""
    sys.argv[1:] = [MASK if "://" in word or word in other_secrets else word for word in sys.argv[1:]]


def require_git_dir(repo: Repo, checkout: str) -> None:
    if not is_git_dir(repo.git_dir):
        cause = f"{escape(checkout)}/.git leads to {escape(repo.git_dir)}, which is no git directory."
        raise GuardError(cause, "If its repository has moved, run `git worktree repair` there.")


def mention_unapproved_settings(store: Store) -> None:
    try:
        note = unapproved_settings_note(store)
    except DamagedStoreError as error:
        note = f"{error.cause} {error.fix}"
    if note:
        err.say(f"guard: {note}", "yellow")


def show_table(rows: Sequence[Mapping[str, str | tuple[str, str]]]) -> None:
    """Print rows, which hold their cells by heading. A cell is a text, or a text and its style."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(heading, overflow="fold") for heading in rows[0]), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(Text.assemble, row.values()))  # Text, so that brackets in a name are not taken for markup
    width = None if sys.stdout.isatty() else 10_000
    Console(width=width, color_system="auto" if wants_colour(sys.stdout) else None).print(table)
