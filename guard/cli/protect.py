"""`guard protect`. `guard install` works out and shows its protection in the same way."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import click

from guard.cli.common import mention_unapproved_settings, name_of, out, report_errors, require_git_dir, yes_option
from guard.core.errors import GuardError, UsageError
from guard.core.model.baseline import DEFAULT_MODE, MODES, RULE_GROUPS, Baseline, Policy
from guard.core.model.snapshot import Repo
from guard.core.records.journal_text import count
from guard.core.text.redact import escape
from guard.core.text.shell import quote
from guard.engine.accept_settings import keyring_problem, start_afresh, start_store
from guard.engine.approve import Request, approve
from guard.engine.approver import Approver, could_approve
from guard.engine.audit import beside_a_fresh_clone
from guard.engine.gate_coverage import gate_gaps
from guard.engine.inspection import locate_or_fail, user_baseline
from guard.engine.proposal import Proposal
from guard.engine.protect import Planner, Protection, is_gone, newly_covered, user_repo, what_runs_code
from guard.engine.scans import Scans
from guard.engine.selection import error_in
from guard.engine.showing import show_audit, show_findings
from guard.gate.install import has_foreign_gate, require_interpreter_outside, with_new_gate
from guard.gate.placement import without_gate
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
        require_git_dir(repo, repo.path)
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


def plan_protection(
    store: Store,
    repos: list[Repo],
    changes: Mapping[str, Any],
    *,
    yes: bool,
    user: bool = False,
    expects_clones: bool = False,
    upgrades: bool = False,
) -> tuple[list[Protection], list[GuardError]]:
    """The global config's plan comes first. `changes` are the fields of the policy that the user named.

    With `upgrades`, a person also takes in the agents' settings of every repository that an earlier release protected.
    """
    remembered, is_upgrade = Scans(store), upgrades and store.keys.exist() and could_approve(store, yes=yes)
    planner_for = cache(lambda first_policy: Planner(store, first_policy, changes, may_widen=is_upgrade))
    plans, errors = [], []
    earlier = [b for b in store.sound_repo_baselines() if b.covers_too_little] if is_upgrade else []
    others = [baseline.repo for baseline in earlier if baseline.repo not in repos and not is_gone(baseline)]
    for repo in with_progress(repos + others, "Reading"):
        planner = planner_for(remembered.first_policy(repo))
        if repo in others:
            planner = Planner(store, Policy(), {}, may_widen=True)
        try:
            plans.append(_weigh_gate(store, planner.plan(repo)))
        except (GuardError, OSError) as error:
            errors.append(error_in(repo, error))
    widens = _global_config_covers_too_little(store) and could_approve(store, yes=yes)
    if plans or user or widens or expects_clones:
        mode = {"mode": changes["mode"]} if "mode" in changes and not repos else {}
        # The global config takes the strictest mode of the repositories, so beside them it needs none of its own.
        first_policy = Policy(mode="alert" if repos or expects_clones else DEFAULT_MODE, all_keys=False)
        planner = Planner(store, first_policy, {"all_keys": True, **mode} if user else {}, may_widen=widens)
        plans.insert(0, planner.plan(user_repo()))
    return plans, errors


def _global_config_covers_too_little(store: Store) -> bool:
    with suppress(GuardError):  # a damaged baseline is signed afresh
        baseline = user_baseline(store)
        return baseline is not None and baseline.covers_too_little
    return False


def _weigh_gate(store: Store, plan: Protection) -> Protection:
    """Changing a gate that is there already is an approval, whoever put it there."""
    candidate = plan.proposal.candidate
    require_interpreter_outside(candidate)
    if plan.case == "first" and has_foreign_gate(store, candidate.repo):
        return plan._replace(
            case="afresh",
            why=f"The gate in {name_of(candidate.repo)} belongs to another store, or its approvals are lost.",
        )
    if plan.case == "unchanged" and with_new_gate(store, plan.proposal) is not plan.proposal:
        return plan._replace(case="policy", why="Its gate is set up afresh, for this guard and these hooks.")
    return plan


def with_progress(items: Iterable[Any], label: str) -> Iterator[Any]:
    if not sys.stderr.isatty() or (isinstance(items, list) and len(items) < 5):
        return iter(items)
    from rich.console import Console
    from rich.progress import track

    return iter(track(items, label, console=Console(stderr=True), transient=True))


def show_plan(plan: Protection) -> bool:
    """Show the plan, and return whether it signs anything that a person should be asked about."""
    baseline = plan.proposal.candidate
    if plan.case == "policy":
        out.say(f"{name_of(baseline.repo)} changes to: {describe_policy(baseline)}. {plan.why}".rstrip())
        for line in newly_covered(plan.proposal):
            out.say(f"  {line}")
        return False
    if plan.why:
        out.say(plan.why)
    if plan.proposal.shown:
        out.say(f"{name_of(baseline.repo)} has {count(len(plan.proposal.shown), 'finding')}:")
        show_findings(out, plan.proposal.shown, diffs_from=plan.proposal.facts)
    if not baseline.repo.is_user:
        _, _, findings, facts = beside_a_fresh_clone(baseline.snapshot, plan.proposal.facts, without_gate)
        if findings:
            out.say(f"{name_of(baseline.repo)} holds more than a fresh clone would:")
            show_audit(out, findings, facts, is_brief=True)
        return any(finding.severity != "low" for finding in findings)
    lines = list(what_runs_code(plan.proposal))
    if lines:
        out.say(f"{name_of(baseline.repo)} can already run code through:")
        for line in lines:
            out.say(f"  {line}")
    return bool(lines)


def request_for(store: Store, plans: list[Protection], command: str) -> Request:
    planned_ids = {plan.proposal.candidate.repo.id for plan in plans}

    def described(plan: Protection) -> Proposal:
        is_first, detail = plan.case == "first", describe_policy(plan.proposal.candidate)
        proposal = plan.proposal
        if proposal.moved_from and proposal.moved_from.id in planned_ids:
            proposal = proposal._replace(moved_from=None)  # another repository is protected there now
        return proposal.journalled_with(command="protect", detail=detail, first=is_first, alert=not is_first)

    def with_gates(proposals: Sequence[Proposal]) -> Iterator[Proposal]:
        for proposal in with_progress(proposals, "Signing"):
            yield with_new_gate(store, proposal)

    proposals = [described(plan) for plan in plans if plan.case != "unchanged"]
    return Request(command, proposals, make_keys=start_store, with_gates=with_gates)


def remember_folder(store: Store, folder: str, changes: Mapping[str, Any], repos: list[Repo]) -> None:
    remembered = Scans(store)
    remembered.remember(folder, changes, repos)
    if not remembered.is_approved(folder):
        out.say(f"New clones there protect themselves once a person has run: guard protect --scan {quote(folder)}")


def needs_a_person(plans: list[Protection]) -> bool:
    """Anyone may protect a repository for the first time."""
    return any(plan.case not in ("first", "unchanged") for plan in plans)


def show_result(plans: list[Protection]) -> None:
    for plan in plans:
        baseline = plan.proposal.candidate
        if not baseline.repo.is_user or baseline.policy.all_keys:
            state = "is already protected" if plan.case == "unchanged" else "is protected"
            out.say(f"{name_of(baseline.repo)} {out.paint(state, 'green')}: {describe_policy(baseline)}.")
        elif plan.case != "unchanged":
            covered = describe_policy(baseline)
            out.say(f"In your global git config, guard covers {covered}. For all of it: guard protect --user")
        for gap in gate_gaps(baseline.repo, baseline.snapshot) if baseline.policy.gate != "off" else ():
            out.say(f"{gap.cause} {gap.fix}", "yellow")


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
