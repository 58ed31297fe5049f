import os
from typing import Any

import click

from guard.cli.common import mention_unapproved_settings, out, report_errors, yes_option
from guard.cli.protect_review import (
    needs_a_person,
    plan_protection,
    remember_folder,
    request_for,
    show_plan,
    show_result,
    with_progress,
)
from guard.core.errors import GuardError, UsageError
from guard.core.model.baseline import MODES, RULE_GROUPS
from guard.core.model.snapshot import Repo
from guard.core.text.redact import escape
from guard.core.text.shell import quote
from guard.engine.accept_settings import keyring_problem, start_afresh
from guard.engine.approve import approve
from guard.engine.approver import Approver
from guard.engine.inspection import locate_or_fail
from guard.engine.protect import Protection
from guard.engine.scans import Scans
from guard.git import locate
from guard.setup.service import how_to_start_watcher
from guard.store.store import Store
from guard.system.terminal import has_terminal


@click.command("protect", short_help="Approve a repository as it stands.")
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path())
@click.option(
    "--mode",
    type=click.Choice(MODES, case_sensitive=False),
    help="What the watcher does about a change; revert at first.",
)
@click.option(
    "--gate",
    type=click.Choice(["refuse", "warn", "off"], case_sensitive=False),
    help="What the check before commits and pushes does; refuse at first.",
)
@click.option("--no-gate", is_flag=True, help="The same as --gate off.")
@click.option(
    "--scan",
    "scans",
    metavar="DIR",
    multiple=True,
    type=click.Path(exists=True, file_okay=False),
    help="Protect every repository below DIR, and each later clone there, with the options that you name.",
)
@click.option(
    "--new", is_flag=True, help="Protect what is still unprotected in the scanned folders, with their options."
)
@click.option("--forget", metavar="DIR", help="Stop looking for new clones in DIR, and do nothing else.")
@click.option(
    "--writers",
    type=click.Choice(["one", "many"], case_sensitive=False),
    help="How many workspaces may write at a time; many at first.",
)
@click.option(
    "--owner-worktree",
    "owner_worktrees",
    metavar="PATH",
    multiple=True,
    help="A linked worktree that you work in yourself. Replaces the list; '' empties it.",
)
@click.option(
    "--user",
    is_flag=True,
    help="Guard all of your global git config, not only the harmful settings.",
)
@click.option(
    "--rules-off",
    multiple=True,
    type=click.Choice([*RULE_GROUPS, "none"], case_sensitive=False),
    help="A group of rules that agents' hooks do not apply here. Replaces the list; none empties it.",
)
@yes_option
def command(
    paths: tuple[str, ...],
    mode: str | None,
    gate: str | None,
    no_gate: bool,
    scans: tuple[str, ...],
    writers: str | None,
    owner_worktrees: tuple[str, ...],
    user: bool,
    yes: bool,
    new: bool,
    forget: str | None,
    rules_off: tuple[str, ...],
) -> int:
    """Show what each repository holds beyond a fresh clone, and approve its hooks and config as they stand.

    On a protected repository this approves no change that is waiting, and keeps the settings that you do not name.

    \b
    Modes:
      alert   report a change, and leave it in place
      revert  also undo it, unless you made it or it is harmless (the default)
      strict  undo those too

    The gate is a check before each commit and push. In every mode, alert too, it refuses one that
    an unapproved change would alter, and those of whoever made the change.

    \b
    Examples:
      guard protect
      guard protect --mode alert
      guard protect --scan ~/src --user
      guard protect --new
    """
    store = Store()
    if no_gate and gate not in (None, "off"):
        raise UsageError(f"--no-gate contradicts --gate {gate}.", "Leave one of them out.")
    named = {"mode": mode, "writers": writers, "gate": "off" if no_gate else gate}
    changes: dict[str, Any] = {field: value for field, value in named.items() if value}
    remembered = Scans(store)
    if forget is not None:
        if paths or scans or new or changes or owner_worktrees or user or rules_off:
            raise UsageError("--forget goes with no other option.", "Run it by itself.")
        if remembered.holds_approved(forget):
            Approver(store, f"protect --forget {quote(forget)}", yes=True)  # clones there would go unprotected
        remembered.forget(forget)
        out.say(f"guard no longer looks for new clones in {escape(forget)}. What is protected stays so.")
        return 0
    repos = _repositories(store, paths, scans, only_user=user) if paths or scans or not new else []
    if new:
        repos += [repo for repo in _new_clones(remembered) if repo not in repos]
    if rules_off:
        changes["rules_off"] = tuple(group for group in RULE_GROUPS if group in rules_off)
    if owner_worktrees:
        changes["owner_worktrees"] = _linked_worktrees(store, owner_worktrees, repos)
    plans, errors = plan_protection(store, repos, changes, yes=yes, user=user)
    if plans:
        _protect(store, plans, yes)
    for folder in scans if plans else ():
        remember_folder(store, folder, changes, repos)
    return report_errors(errors)


def _new_clones(remembered: Scans) -> list[Repo]:
    if not remembered.folders:
        raise UsageError("No folder has been scanned.", "Name one with: guard protect --scan DIR")
    if not (found := remembered.new_repositories()):
        out.say(f"There is no new clone in {', '.join(map(escape, remembered.folders))}.")
    return found


def _repositories(store: Store, paths: tuple[str, ...], scans: tuple[str, ...], *, only_user: bool) -> list[Repo]:
    if not paths and not scans:
        paths = () if only_user and locate.locate(".") is None else (".",)
    repos = [locate_or_fail(store, path).repo for path in paths]
    for repo in repos:
        if not locate.is_git_dir(repo.git_dir):
            cause = f"{escape(repo.path)}/.git leads to {escape(repo.git_dir)}, which is no git directory."
            raise GuardError(cause, "If its repository has moved, run `git worktree repair` there.")
    for top in scans:
        found = list(with_progress(locate.repositories_below(os.path.realpath(top)), "Searching"))
        if not found:
            raise UsageError(f"There is no git repository below {escape(top)}.", "Give another folder.")
        repos += found
    return list({repo.git_dir: repo for repo in reversed(repos)}.values())[::-1]


def _linked_worktrees(store: Store, paths: tuple[str, ...], repos: list[Repo]) -> tuple[str, ...]:
    if len(repos) != 1:
        raise UsageError("--owner-worktree applies to one repository.", "Run the command for each.")
    found = {path: locate_or_fail(store, path) for path in paths if path}
    for path, location in found.items():
        if not location.linked or location.repo.git_dir != repos[0].git_dir:
            cause = f"{escape(path)} is not a linked worktree of {escape(repos[0].path)}."
            raise UsageError(cause, "See them with: git worktree list")
    return tuple(sorted({location.checkout for location in found.values()}))


def _protect(store: Store, plans: list[Protection], yes: bool) -> None:
    request, damage = request_for(store, plans, "protect"), keyring_problem(store)
    is_first_time = not damage and not needs_a_person(plans)
    approver = Approver(store, "protect", yes=yes, may_be_anyone=is_first_time)
    if damage:
        out.say(f"{damage.cause} New keys will be made, and every repository will need `guard protect`.")
        request = request._replace(make_keys=start_afresh)
    has_code = [show_plan(plan) for plan in plans if plan.case != "unchanged"]
    if not is_first_time:
        request = request._replace(question="Approve this?")
    elif has_terminal():
        question = "Approve all of this as it stands?"
        request = request._replace(question=question if any(has_code) else "", question_after_a_warning=question)
    if request.proposals:
        approve(approver, request)
    show_result(plans)
    if not store.watcher_is_running():
        out.say(f"No watcher is running. Start one with: {how_to_start_watcher()}")
    mention_unapproved_settings(store)
