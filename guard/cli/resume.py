import click

from guard.cli.common import all_option, chosen_baselines, name_of, out, path_argument, path_suffix
from guard.core.journal_text import count
from guard.protection.pause import end_pause
from guard.store.store import Store


@click.command("resume", short_help="End a pause.")
@path_argument
@all_option
@click.option("--yes", "-y", is_flag=True, hidden=True, expose_value=False)
def command(path: str, everything: bool) -> None:
    """End the pause of the repository at PATH. Anyone may do that.

    \b
    Examples:
      guard resume
      guard resume --all
    """
    store = Store()
    paused = [b for b in chosen_baselines(store, path, everything=everything) if store.pauses.active(b.repo.id)]
    inspections = [end_pause(store, baseline) for baseline in paused]
    out.say("Resumed." if paused else "There is no pause to end.")
    for inspection in filter(None, inspections):
        repo = inspection.baseline.repo
        where = path_suffix(repo.path if everything and not repo.is_user else path)
        if findings := inspection.findings:
            out.say(f"{name_of(repo)} has {count(len(findings), 'finding')}. Review with: guard accept{where}")
