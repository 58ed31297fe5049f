import os
import sys

import click

from guard.alerts.destinations import SettingsDocument, targets_of
from guard.alerts.settings_edit import with_setting, with_table
from guard.cli import doctor
from guard.cli.common import describe_policy, err, name_of, out, report_errors, yes_option
from guard.cli.install_questions import NONE, Answers, ask_the_rest
from guard.cli.protect_review import needs_a_person, plan_protection, request_for, show_plan, show_result, with_progress
from guard.cli.settings_review import approved_settings_file
from guard.core.errors import GuardError, UsageError
from guard.core.model.baseline import MODES
from guard.core.records.journal_text import count
from guard.core.records.settings import type_of_webhook
from guard.core.text.redact import MASK, escape
from guard.engine.accept_settings import SettingsEdit, propose_settings, settings_changes
from guard.engine.approve import Request, approve
from guard.engine.approver import Approver, agent_calling
from guard.engine.protect import Protection
from guard.engine.scans import Scans
from guard.engine.selection import select_all
from guard.gate.install import propose_repointing
from guard.git import locate
from guard.setup import agent_hooks, installation
from guard.setup.installation import SetupStep
from guard.setup.service import Manager, find_manager, outdated_watcher, start_in_background, stop_background_watcher
from guard.setup.user_files import differing, write_files
from guard.store.approval_entry import journalled_approval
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
    settings = _edited_settings(store, answers)
    to_sign = [plan for plan in plans if plan.case != "unchanged"]
    for plan in to_sign:
        show_plan(plan)
    needs_person = settings is not None or needs_a_person(plans)
    approver = Approver(store, "install", yes=yes, may_be_anyone=not needs_person)
    question = "Approve this?" if needs_person else ""
    if is_guided and _show_summary(store, manager, agents, to_sign, settings, sweep_timer=sweep_timer):
        question = "Approve all of this?"
    approve(approver, request_for(store, plans, "install")._replace(settings=settings, question=question))
    if to_sign:
        show_result(plans)

    steps, gate_errors = _set_up(approver, manager, agents, sweep_timer=sweep_timer, is_confirmed=is_guided)
    for folder in answers.folders or ():
        Scans(store).remember(folder, changes, repos)
    _start_watcher(store, manager, any(step.is_service for step in steps), service=answers.service)
    if settings and answers.alerts_url not in (None, NONE):
        _try_destination(store, settings.document)
    _say_what_next(store, answers, is_guided=is_guided)
    return report_errors(errors + gate_errors)


def _say_what_next(store: Store, answers: Answers, *, is_guided: bool) -> None:
    if answers.fence:
        out.say("To fence an agent, start it in its worktree as in: guard run -- claude")
    if not select_all(store).repos:
        out.say("Next, in each repository: guard protect")
    elif is_guided:
        out.say("\n$ guard doctor", "bold")
        click.get_current_context().invoke(doctor.command)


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


def _edited_settings(store: Store, answers: Answers) -> SettingsEdit | None:
    """Return the edit of config.toml that the answers call for, if any."""
    url = None if answers.alerts_url == NONE else answers.alerts_url
    if url is None and answers.fence in (None, store.settings().fence):
        return None
    before, settings = approved_settings_file(store)
    text = before if answers.fence in (None, settings.fence) else with_setting(before, "run", "fence", answers.fence)
    if url and all(destination.url != url for destination in settings.alerts):
        table = {"type": type_of_webhook(url), "url": url, "min_severity": "high"}
        text = with_table(text, table, store.folders.settings_file)
    if text == before:
        return None
    return SettingsEdit(propose_settings(store, text, reread_sources=False), replaces=before)


def _show_summary(
    store: Store,
    manager: Manager | None,
    agents: list[str],
    to_sign: list[Protection],
    settings: SettingsEdit | None,
    *,
    sweep_timer: bool,
) -> bool:
    """List all that guard will do, and return whether there is anything."""
    steps = installation.plan_install(store, manager, agents=agents, sweep=sweep_timer)[0]
    lines = [f"set up {step.what}, in {' and '.join(map(escape, step.files))}" for step in steps]
    if gates := propose_repointing(store)[0]:
        lines.append(f"point {count(len(gates), 'gate')} at {escape(sys.executable)}")
    candidates = (plan.proposal.candidate for plan in to_sign)
    lines += [
        f"protect {name_of(each.repo).replace('Your', 'your', 1)}: {describe_policy(each)}" for each in candidates
    ]
    if settings:
        changes = "; ".join(settings_changes(store, settings.document))
        lines.append(f"write {escape(store.folders.settings_file)}: {changes}")
    if lines:
        out.say("guard will:", "bold")
        for line in lines:
            out.say(f"  {line}")
    return bool(lines)


def _set_up(
    approver: Approver, manager: Manager | None, agents: list[str], *, sweep_timer: bool, is_confirmed: bool
) -> tuple[list[SetupStep], list[GuardError]]:
    """Write the service's files, tracing, agents' hooks, and the gates that are there already."""
    store = approver.store

    def plan() -> tuple[list[SetupStep], str]:
        return installation.plan_install(store, manager, agents=agents, sweep=sweep_timer)

    changes, tracing_problem = plan()
    gates, errors = propose_repointing(store)
    replaced = [change.what for change in changes if change.replaces]
    if gates:
        replaced.append(count(len(gates), "gate"))
    if installation.propose_global_edit(store, installation.files_of(changes)):
        replaced.append("your guarded global git config")
    update = f"{', '.join(replaced)}, for {escape(sys.executable)}"
    if replaced:
        approver.require_person()
        if not is_confirmed:
            approver.confirm(f"Update {update}?")
        approver.key()
        changes, tracing_problem = plan()  # the files may have changed during the question

    files = installation.files_of(changes)
    installation.remember_originals(store, manager, files)
    if replaced:
        global_edit = installation.propose_global_edit(store, files)
        proposals = [global_edit, *gates] if global_edit else gates
        with journalled_approval(store, "install", detail=f"updated {update}"):
            approve(approver, Request("install", [proposal.as_part() for proposal in proposals], is_answered=True))
            write_files(differing(files))
    else:
        write_files(differing(files))

    for change in changes:
        out.say(f"Set up {change.what}, in {' and '.join(map(escape, change.files))}.")
    for each in agent_hooks.AGENTS:
        if each.next_step and each.path() in files:
            out.say(each.next_step, "yellow")
    if gates:
        out.say(f"Pointed {count(len(gates), 'gate')} at {escape(sys.executable)}.")
    if not changes and not gates:
        out.say("Everything was set up already.")
    if tracing_problem:
        err.say(f"guard: Git's commands cannot be traced: {tracing_problem}.", "yellow")
    return changes, errors


def _try_destination(store: Store, settings: SettingsDocument) -> None:
    from guard.alerts.senders import send_test  # the HTTP library is slow to import

    target = targets_of(store, settings)[-1]
    if error := send_test(store, target):
        out.say(f"A test message to {target.describe()} failed: {error}. See: guard alerts --help", "yellow")
    else:
        out.say(f"Sent a test message to {target.describe()}.")


def _start_watcher(store: Store, manager: Manager | None, has_changed: bool, *, service: bool | None) -> None:
    outdated = outdated_watcher(store)
    if manager and manager.is_reachable():
        manager.start(has_changed=has_changed or outdated is not None)
        out.say(f"The watcher runs as a service, now and at each login. Its log: {manager.log_command}")
    elif outdated is not None:
        # A watcher that an agent started would have that agent's environment, and end with its sandbox.
        if service is not False and not agent_calling(store) and stop_background_watcher(store, outdated):
            log = start_in_background(store)
            out.say(f"Restarted the watcher in the background, with this guard. Its log: {escape(log)}")
        else:
            out.say(f"The watcher (pid {outdated}) runs an older guard. Restart it with: guard install", "yellow")
    elif service and not store.watcher_is_running():
        log = start_in_background(store)
        out.say(f"The watcher runs in the background until this machine restarts. Its log: {escape(log)}")
        out.say("To start it again then, put this in your shell's profile: nohup guard watch &")
    elif service is None:
        out.say("No user service manager is running here, as in most containers and some WSL set-ups.", "yellow")
        out.say("Run the watcher yourself, for instance from your shell's profile: nohup guard watch &")
    elif not store.watcher_is_running():
        out.say("No watcher is running. Start one with: guard watch")
