import click

from guard.cli.common import all_option, name_of, out, path_argument, path_suffix, report_errors
from guard.core.records.journal_text import count
from guard.engine.pause import end_pause
from guard.engine.selection import select
from guard.store.store import Store


@click.command("resume", short_help="End a pause.")
@path_argument
@all_option
@click.option("--yes", "-y", is_flag=True, hidden=True, expose_value=False)
def command(path: str, everything: bool) -> int:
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
