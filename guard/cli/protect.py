import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import click

from guard.cli.common import describe_policy, mention_unapproved_settings, name_of, out, report_errors, yes_option
from guard.core.baseline import MODES, RULE_GROUPS, Policy
from guard.core.errors import GuardError, UsageError
from guard.core.journal_text import count
from guard.core.redact import escape
from guard.core.snapshot import Repo
from guard.gate.coverage import gate_gaps
from guard.gate.install import has_foreign_gate, require_interpreter_outside, with_new_gate
from guard.git import locate
from guard.protection.accept_settings import keyring_problem, start_afresh, start_store
from guard.protection.approval import Approval, confirm, unlock_key
from guard.protection.inspection import locate_or_fail
from guard.protection.proposal import sign
from guard.protection.protect import Planner, Protection, user_repo, what_runs_code, widen_global_coverage
from guard.protection.report import show_findings
from guard.protection.scans import Scans
from guard.protection.selection import error_in
from guard.setup.service import how_to_start_watcher
from guard.store.store import Store
from guard.system.terminal import has_terminal


@click.command("protect", short_help="Approve a repository as it stands.")
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path())
@click.option(
    "--mode",
    type=click.Choice(MODES, case_sensitive=False),
    help="What the watcher does about a change; alert at first.",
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
    help="Protect every repository below DIR, and remember the folder with the options that you name.",
)
@click.option("--new", is_flag=True, help="Protect the new clones in the scanned folders, with each folder's options.")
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
    help="Guard all of your global git config, not only hooks, identity, signing and URL rewrites.",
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
    new: bool = False,
    forget: str | None = None,
    rules_off: tuple[str, ...] = (),
) -> int:
    """Show what can already run code in each repository, and sign it as the baseline.

    On a protected repository this approves no finding, and keeps the settings that you do not name.

    \b
    Modes:
      alert   report a change, and leave it in place
      revert  also undo it, unless you made it or it is harmless
      strict  undo those too

    In every mode, alert too, the gate refuses a commit or a push that an unapproved change would
    alter, and those of whoever made the change.

    \b
    Examples:
      guard protect --mode revert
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
    planner_for = cache(lambda first_policy: Planner(store, first_policy, changes))
    plans, errors = [], []
    for repo in _with_progress(repos, "Reading"):
        try:
            plans.append(_weigh_gate(store, planner_for(remembered.first_policy(repo)).plan(repo)))
        except (GuardError, OSError) as error:
            errors.append(error_in(repo, error))
    if plans or user:
        user_changes = {"all_keys": True, **({"mode": mode} if mode and not repos else {})} if user else {}
        with suppress(GuardError):  # a damaged one is signed afresh below
            widen_global_coverage(store)
        for_user = Planner(store, Policy(all_keys=False), user_changes).plan(user_repo())
        _protect(store, [for_user, *plans], yes)
    for folder in scans if plans else ():
        remembered.remember(folder, changes, repos)
    return report_errors(errors)


def _new_clones(remembered: Scans) -> list[Repo]:
    if not remembered.folders:
        raise UsageError("No folder has been scanned.", "Name one with: guard protect --scan DIR")
    if not (found := remembered.new_repositories()):
        out.say(f"There is no new clone in {', '.join(map(escape, remembered.folders))}.")
    return found


def _weigh_gate(store: Store, plan: Protection) -> Protection:
    """Changing a gate that is there already is an approval, whoever put it there."""
    candidate = plan.proposal.candidate
    require_interpreter_outside(candidate)
    if plan.case == "first" and has_foreign_gate(store, candidate.repo):
        return plan._replace(
            case="afresh",
            why=f"The gate in {name_of(candidate.repo)} belongs to another store, or its baseline is lost.",
        )
    if plan.case == "unchanged" and with_new_gate(store, plan.proposal) is not plan.proposal:
        return plan._replace(case="policy", why="Its gate is set up afresh, for this guard and this git.")
    return plan


def _repositories(store: Store, paths: tuple[str, ...], scans: tuple[str, ...], *, only_user: bool) -> list[Repo]:
    if not paths and not scans:
        paths = () if only_user and locate.locate(".") is None else (".",)
    repos = [locate_or_fail(store, path).repo for path in paths]
    for repo in repos:
        if not locate.is_git_dir(repo.git_dir):
            cause = f"{escape(repo.path)}/.git leads to {escape(repo.git_dir)}, which is no git directory."
            raise GuardError(cause, "If its repository has moved, run `git worktree repair` there.")
    for top in scans:
        found = list(_with_progress(locate.repositories_below(os.path.realpath(top)), "Searching"))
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


def _with_progress(items: Iterable[Any], label: str) -> Iterator[Any]:
    if not sys.stderr.isatty() or (isinstance(items, list) and len(items) < 5):
        return iter(items)
    from rich.console import Console
    from rich.progress import track

    return iter(track(items, label, console=Console(stderr=True), transient=True))


def _protect(store: Store, plans: list[Protection], yes: bool) -> None:
    to_sign = [plan for plan in plans if plan.case != "unchanged"]
    damage = keyring_problem(store)
    approval = Approval(store, "protect", yes=yes) if damage or any(p.case != "first" for p in to_sign) else None
    if damage:
        out.say(f"{damage.cause} New keys will be made, and every repository will need `guard protect`.")
    has_code = [_show_plan(plan) for plan in to_sign]
    if approval:
        approval.confirm("Approve this?")
    elif any(has_code) and has_terminal() and not yes:
        confirm("Approve all of this as it stands?")

    if to_sign:
        start_afresh(store) if damage else start_store(store)
        key = approval.key() if approval else unlock_key(store)
        for plan in _with_progress(to_sign, "Signing"):
            detail = describe_policy(plan.proposal.candidate)
            is_first = plan.case == "first"
            sign(
                store,
                with_new_gate(store, plan.proposal),
                key,
                "protect",
                detail=detail,
                first=is_first,
                alert=not is_first,
            )
            if plan.moved_from and plan.moved_from.id not in {p.proposal.candidate.repo.id for p in plans}:
                store.retire_baseline(plan.moved_from, key)
    for plan in plans:
        baseline = plan.proposal.candidate
        if not baseline.repo.is_user or baseline.policy.all_keys:
            state = "is already protected" if plan.case == "unchanged" else "is protected"
            out.say(f"{name_of(baseline.repo)} {out.paint(state, 'green')}: {describe_policy(baseline)}.")
        elif plan.case != "unchanged":
            out.say(f"In your global git config, guard covers {describe_policy(baseline)}. For all of it, add --user.")
        for gap in gate_gaps(baseline.repo, baseline.snapshot) if baseline.policy.gate != "off" else ():
            out.say(f"{gap.cause} {gap.fix}", "yellow")
    if not store.watcher_is_running():
        out.say(f"No watcher is running. Start one with: {how_to_start_watcher()}")
    mention_unapproved_settings(store)


def _show_plan(plan: Protection) -> bool:
    """Returns whether anything there can already run code."""
    baseline = plan.proposal.candidate
    if plan.case == "policy":
        out.say(f"{name_of(baseline.repo)} changes to: {describe_policy(baseline)}. {plan.why}".rstrip())
        return False
    if plan.why:
        out.say(plan.why)
    if plan.proposal.shown:
        out.say(f"{name_of(baseline.repo)} has {count(len(plan.proposal.shown), 'finding')}:")
        show_findings(out, plan.proposal.shown, diffs_from=plan.proposal.facts)
    lines = list(what_runs_code(plan.proposal))
    if lines:
        out.say(f"{name_of(baseline.repo)} can already run code through:")
        for line in lines:
            out.say(f"  {line}")
    return bool(lines)
