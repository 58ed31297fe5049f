import time

import click

from guard.cli.common import (
    all_option,
    mention_if_only_global,
    out,
    path_argument,
    path_suffix,
    report_errors,
    yes_option,
)
from guard.core.errors import UsageError
from guard.core.text.duration import seconds_in
from guard.core.text.shell import quote
from guard.engine.approver import Approver
from guard.engine.pause import LONGEST_PAUSE_SECONDS, start_pause
from guard.engine.selection import select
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
    mention_if_only_global(baselines)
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
