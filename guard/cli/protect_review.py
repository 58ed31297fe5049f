"""Works out and shows the protection of some repositories, for `protect` and for `install`."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from guard.cli.common import describe_policy, name_of, out
from guard.core.errors import GuardError
from guard.core.model.baseline import DEFAULT_MODE, Policy
from guard.core.model.snapshot import Repo
from guard.core.records.journal_text import count
from guard.core.text.shell import quote
from guard.engine.accept_settings import start_store
from guard.engine.approve import Request
from guard.engine.approver import could_approve
from guard.engine.audit import beside_a_fresh_clone
from guard.engine.gate_coverage import gate_gaps
from guard.engine.inspection import user_baseline
from guard.engine.proposal import Proposal
from guard.engine.protect import Planner, Protection, is_gone, newly_covered, user_repo, what_runs_code
from guard.engine.scans import Scans
from guard.engine.selection import error_in
from guard.engine.showing import show_audit, show_findings
from guard.gate.install import has_foreign_gate, require_interpreter_outside, with_new_gate
from guard.gate.placement import without_gate
from guard.store.store import Store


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
