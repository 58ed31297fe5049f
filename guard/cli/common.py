"""What several commands share."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click

from guard.cli.main import show_error
from guard.core.errors import DamagedStoreError, GuardError
from guard.core.model.baseline import Baseline
from guard.core.model.snapshot import Repo
from guard.core.text.redact import escape
from guard.core.text.shell import quote
from guard.engine.accept_settings import unapproved_settings_note
from guard.store.store import Store
from guard.system.terminal import Screen

_LONG_WORK_SECONDS = 0.5

out, err = Screen(sys.stdout), Screen(sys.stderr)

path_argument = click.argument("path", default=".", type=click.Path())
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


def is_incident_id(word: str) -> bool:
    """Return whether this argument names an incident, and not a path."""
    return not os.path.lexists(word) and "/" not in word


def mention_unapproved_settings(store: Store) -> None:
    try:
        note = unapproved_settings_note(store)
    except DamagedStoreError as error:
        note = f"{error.cause} {error.fix}"
    if note:
        err.say(f"guard: {note}", "yellow")


def describe_policy(baseline: Baseline) -> str:
    policy = baseline.policy
    if baseline.repo.is_user:
        return "every key" if policy.all_keys else "every harmful setting"
    gate = {"refuse": ["with the gate"], "warn": ["with a gate that only warns"], "off": []}[policy.gate]
    parts = [f"{policy.mode} mode", *gate]
    if policy.writers == "one":
        parts.append("one writer at a time")
    parts += [f"agents' {group} rules off" for group in policy.rules_off]
    return ", ".join((*parts, *(f"the owner also works in {escape(path)}" for path in policy.owner_worktrees)))


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function to call with the steps done and their total. It shows only on a terminal, and on long work."""
    from rich.console import Console
    from rich.progress import Progress

    bar, started = Progress(console=Console(stderr=True), transient=True), time.monotonic()
    task = bar.add_task(label)

    def show(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        if sys.stderr.isatty() and time.monotonic() - started > _LONG_WORK_SECONDS:
            bar.start()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


def mention_if_only_global(baselines: Sequence[Baseline]) -> None:
    if all(baseline.repo.is_user for baseline in baselines):
        err.say("guard: This is no protected repository, so only your global git config is covered.")
