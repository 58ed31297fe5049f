"""The commands that let the owner's changes stand, for a while or while one command runs, and that end this."""

import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack

import click

from guard.cli.accept import review_and_approve
from guard.cli.common import all_option, err, name_of, out, path_argument, path_suffix, report_errors, yes_option
from guard.cli.duration import seconds_in
from guard.core.decision.decide import Pause
from guard.core.errors import UsageError
from guard.core.model.baseline import Baseline
from guard.core.model.finding import worst
from guard.core.records.journal_text import count
from guard.core.text.redact import escape, safe_argv
from guard.core.text.shell import quote
from guard.engine.approver import Approver
from guard.engine.inspection import inspect_settled
from guard.engine.pause import LONGEST_PAUSE_SECONDS, end_pause, judged_under_pause, paused_for_command, start_pause
from guard.engine.proposal import Proposal, propose
from guard.engine.selection import baselines_at, select
from guard.store.incidents import MAX_LISTED_FINDINGS
from guard.store.store import Store


@click.command("pause", short_help="Let your own changes stand for a while.")
@click.argument("duration")
@path_argument
@all_option
@yes_option
def command(duration: str, path: str, everything: bool, yes: bool) -> int:
    """For DURATION, at most 24h, leave changes to the repository at PATH in place for you to approve.

    Those of agents and of other worktrees are handled as usual, and `verify` is never paused.

    \b
    Examples:
      guard pause 10m
      guard pause 1h --all
    """
    seconds = seconds_in(duration)
    if not 0 < seconds <= LONGEST_PAUSE_SECONDS:
        raise UsageError(
            "A pause lasts from a moment to 24h.", "To stop reverting for good: guard protect --mode alert"
        )
    store = Store()
    selection = select(store, path, everything=everything, or_global="always")
    baselines = selection.baselines if everything else selection.require_sound()
    if selection.damaged and all(baseline.repo.is_user for baseline in baselines):
        return report_errors(selection.errors)
    _mention_if_only_global(baselines)
    where = " --all" if everything else path_suffix(path)
    approver = Approver(store, f"pause {quote(duration)}{where}", yes=yes)
    length = " ".join(duration.split())
    approver.confirm(f"Pause for {length}?")
    pause = start_pause(store, baselines, seconds, approver.key(), f"for {length}")
    out.say(f"Paused until {time.strftime('%H:%M:%S', time.localtime(pause.until))}. End it with: guard resume{where}")
    in_force = filter(
        None, (store.pauses.active(baseline.repo.id) for baseline in baselines if not baseline.repo.is_user)
    )
    if any(other.until > pause.until for other in in_force):
        out.say("Another pause goes on for longer. See: guard status")
    out.say("Your changes stay unapproved until you run: guard accept")
    if selection.damaged:
        out.say("That leaves out each repository whose record of approvals is damaged.", "yellow")
    return report_errors(selection.errors)


@click.command(
    "allow",
    short_help="Run a command, then approve what it changed.",
    context_settings={"allow_interspersed_args": False},
)
@yes_option
@click.argument("argv", metavar="-- CMD...", nargs=-1, required=True, type=click.UNPROCESSED)
def allow(yes: bool, argv: tuple[str, ...]) -> int:
    """Run CMD without having its changes reverted, then show them and approve them.

    Earlier changes, and those that agents or other worktrees make meanwhile, are not approved.
    If CMD fails, nothing is approved and its exit status is passed on.

    \b
    Examples:
      guard allow -- pre-commit install
      guard allow -- git config --edit
    """
    if not shutil.which(argv[0]):
        raise UsageError(f"There is no program {escape(argv[0])}.", "For example: guard allow -- pre-commit install")
    store = Store()
    baselines = baselines_at(store, ".", or_global="always")
    _mention_if_only_global(baselines)
    shown = " ".join(safe_argv(argv))[:300]
    approver = Approver(store, "allow", yes=yes)
    earlier = {f.fingerprint for baseline in baselines for f in inspect_settled(store, baseline).findings}
    with paused_for_command(store, baselines, approver.key(), shown) as pause:
        status = _run(argv)
        proposals = [_propose(store, baseline, pause, earlier) for baseline in baselines]
    changed = [proposal for proposal in proposals if proposal.shown]
    with ExitStack() as unless_approved:
        for proposal in changed:
            unless_approved.callback(_report_unapproved, store, proposal, shown)
        if status == 0:
            review_and_approve(approver, proposals, command="allow")
            unless_approved.pop_all()
        elif changed:
            err.say("guard: The command failed, so its changes are not approved. See them with: guard diff")
    return status


def _report_unapproved(store: Store, proposal: Proposal, command: str) -> None:
    # No alert went out while the command ran.
    store.journal.append(
        "pause",
        event="end",
        repo=proposal.candidate.repo,
        detail=f"`guard allow -- {command}` left changes that are not approved",
        findings=[finding.to_json() for finding in proposal.shown[:MAX_LISTED_FINDINGS]],
        severity=worst(finding.severity for finding in proposal.shown),
        fix="In the repository, keep them with `guard accept` or undo them with `guard restore`.",
        alert=True,
    )


def _run(argv: tuple[str, ...]) -> int:
    # Ctrl-C is the command's to handle. A handler, unlike SIG_IGN, is not inherited.
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        status = subprocess.call(argv)
    finally:
        signal.signal(signal.SIGINT, before)
    return status if status >= 0 else 128 - status


def _propose(store: Store, baseline: Baseline, pause: Pause, earlier: set[str]) -> Proposal:
    report = judged_under_pause(store, baseline)
    chosen = {each.finding.fingerprint for each in report.decisions if pause.covers(each.writer)} - earlier
    return propose(store, report.inspections[0].baseline, lambda finding: finding.fingerprint in chosen)


def _mention_if_only_global(baselines: Sequence[Baseline]) -> None:
    if all(baseline.repo.is_user for baseline in baselines):
        err.say("guard: This is no protected repository, so only your global git config is covered.")


@click.command("resume", short_help="End a pause.")
@path_argument
@all_option
@click.option("--yes", "-y", is_flag=True, hidden=True, expose_value=False)
def resume(path: str, everything: bool) -> int:
    """End every pause of the repository at PATH. Anyone may do that.

    \b
    Examples:
      guard resume
      guard resume --all
    """
    store = Store()
    selection = select(store, path, everything=everything, or_global="always")
    paused = [baseline for baseline in selection.baselines if store.pauses.active(baseline.repo.id)]
    # A running watcher goes on with the baseline that it had verified, and so with its pause.
    paused_and_damaged = [damaged for damaged in selection.damaged if store.pauses.active(damaged.repo_id)]
    for damaged in paused_and_damaged:
        store.pauses.end(damaged.repo_id)
    inspections, errors = selection._replace(baselines=paused).apply(lambda baseline: end_pause(store, baseline))
    if inspections or paused_and_damaged:
        out.say("Resumed.")
    elif not paused:
        out.say("There is no pause to end.")
    if not selection.repos and any(map(store.pauses.active, store.baselines.names())):
        out.say("A repository is still paused. Run this in it, or: guard resume --all", "yellow")
    for inspection in filter(None, inspections):
        repo = inspection.baseline.repo
        where = path_suffix(repo.path if everything and not repo.is_user else path)
        if findings := inspection.findings:
            out.say(f"{name_of(repo)} has {count(len(findings), 'finding')}. Review with: guard accept{where}")
    return report_errors(errors)
