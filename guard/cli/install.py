import os
import sys
from functools import cache, partial

import click

from guard.cli import doctor
from guard.cli.broken_checks import warn_of_broken_checks
from guard.cli.common import err, out, report_errors, yes_option
from guard.cli.install_questions import NONE, Answers, ask_the_rest
from guard.cli.install_steps import confirm_all, edited_settings, set_up, start_watcher, try_destination
from guard.cli.protect_review import plan_protection, show_plan, show_result, sign_plans, with_progress
from guard.cli.settings_review import write_settings_file
from guard.core.errors import UsageError
from guard.core.model.baseline import MODES
from guard.core.text.redact import MASK, escape
from guard.engine.accept_settings import approve_settings, start_store
from guard.engine.approval import Approval, agent_calling, unlock_key
from guard.engine.scans import Scans
from guard.engine.selection import select_all
from guard.git import locate
from guard.setup import agent_hooks, installation
from guard.setup.service import find_manager
from guard.store.store import Store
from guard.system.terminal import has_terminal


@click.command("install", short_help="Set everything up: the watcher, agents' hooks, repositories and alerts.")
@click.option("--service/--no-service", default=None, help="Keep the watcher running, or leave the service as it is.")
@click.option(
    "--agent",
    multiple=True,
    type=click.Choice([*(each.flag for each in agent_hooks.AGENTS), "all", NONE], case_sensitive=False),
    help="Add this agent's hooks; all means each one that is found. Can be repeated.",
)
@click.option(
    "--scan", multiple=True, metavar="DIR", help=f"Protect the repositories below DIR, or {NONE}. Can be repeated."
)
@click.option(
    "--mode", type=click.Choice(MODES, case_sensitive=False), help="Of those repositories; see protect --help."
)
@click.option("--fence/--no-fence", default=None, help="Whether `guard run` fences its command by default.")
@click.option("--alerts", metavar="URL", help=f"Send alerts to this webhook, or {NONE}.")
@click.option("--sweep-timer", is_flag=True, help="Also run `guard workspace sweep` every day.")
@yes_option
def command(
    service: bool | None,
    agent: tuple[str, ...],
    scan: tuple[str, ...],
    mode: str | None,
    fence: bool | None,
    alerts: str | None,
    sweep_timer: bool,
    yes: bool,
) -> int:
    """Set guard up. At a terminal it asks what no flag has answered, and changes nothing until you approve.

    With --yes, or without a terminal, it asks nothing. It then starts the watcher as a user service, has git
    report which command changed what, and does only what other flags name.

    Run it again after upgrading guard or Python: it re-points the service, the hooks and every
    repository's check before commits.

    \b
    Examples:
      guard install
      guard install --yes --agent all --scan ~/src
    """
    # A refusal journals the command line, and a webhook's URL is a secret.
    sys.argv[1:] = [MASK if "://" in word else word for word in sys.argv[1:]]
    installation.require_lasting_interpreter()
    store = Store()
    answers = Answers(service, agent or None, _folders(scan) if scan else None, mode, fence, alerts)
    is_guided = has_terminal() and not yes and not agent_calling(store)
    if is_guided:
        answers = ask_the_rest(store, answers)
    if answers.mode and not answers.folders:
        raise UsageError(
            "--mode is for the repositories that --scan finds.", "For the others: guard protect --mode MODE"
        )
    manager = None if answers.service is False else find_manager()
    if sweep_timer and manager is None:
        raise UsageError("The sweep timer needs the service.", "Run `guard workspace sweep --all --yes` from cron.")
    agents = _agents(answers.agents or ())

    # Everything is read first, so that what is signed is what was shown.
    changes = {"mode": answers.mode} if answers.mode else {}
    below = (repo for folder in answers.folders or () for repo in locate.repositories_below(folder))
    repos = list(dict.fromkeys(with_progress(below, "Searching"))) if answers.folders else []
    plans, errors = plan_protection(store, repos, changes, yes=yes)
    settings_before, settings = edited_settings(store, answers)
    to_sign = [plan for plan in plans if plan.case != "unchanged"]
    for plan in to_sign:
        show_plan(plan)
    warn_of_broken_checks(store, [plan.proposal for plan in to_sign])
    if is_guided:
        confirm_all(store, manager, agents, to_sign, settings, sweep_timer=sweep_timer)
    approval_for = cache(lambda: Approval(store, "install", yes=yes or is_guided))
    if settings or any(plan.case != "first" for plan in to_sign):
        approval_for().confirm("Approve this?")

    start_store(store)
    if settings:
        write = partial(write_settings_file, store, settings_before, settings.text)
        approve_settings(store, settings, approval_for().key, "install", write)
    if to_sign:
        sign_plans(store, plans, approval_for().key() if approval_for.cache_info().currsize else unlock_key(store))
        show_result(plans)
    steps, gate_errors = set_up(store, manager, agents, approval_for, sweep_timer=sweep_timer)
    for folder in answers.folders or ():
        Scans(store).remember(folder, changes, repos)
    start_watcher(store, manager, any(step.what == "the service" for step in steps), service=answers.service)
    if settings and answers.alerts_url not in (None, NONE):
        try_destination(store, settings)
    if answers.fence:
        out.say("To fence an agent, start it in its worktree as in: guard run -- claude")
    if not select_all(store).repos:
        out.say("Next, in each repository: guard protect")
    elif is_guided:
        out.say("\n$ guard doctor", "bold")
        click.get_current_context().invoke(doctor.command)
    return report_errors(errors + gate_errors)


def _folders(words: tuple[str, ...]) -> tuple[str, ...]:
    folders = [word for word in words if word != NONE]
    for folder in folders:
        if not os.path.isdir(folder):
            raise UsageError(f"{escape(folder)} is no folder.", "Give one that holds repositories, as in: --scan ~/src")
    return tuple(map(os.path.realpath, folders))


def _agents(flags: tuple[str, ...]) -> list[str]:
    names = [each.name for each in agent_hooks.AGENTS if each.flag in flags or ("all" in flags and each.is_found())]
    if "all" in flags and not names:
        err.say(
            "guard: No agent was found. To set one up ahead of time, name it: guard install --agent codex", "yellow"
        )
    return names
