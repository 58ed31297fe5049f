"""`guard install`. A flag answers its question, and what is set up already is not asked about."""

import os
import sys
import textwrap
from collections.abc import Iterable
from typing import NamedTuple

import click

from guard.alerts.destinations import SettingsDocument, targets_of
from guard.alerts.settings_edit import with_setting, with_table
from guard.cli.common import err, hide_urls_in_command_line, out, report_errors, yes_option
from guard.cli.protect import (
    needs_a_person,
    plan_protection,
    remember_folder,
    request_for,
    show_plan,
    show_result,
    with_progress,
)
from guard.cli.settings_review import approved_settings_file
from guard.core.errors import GuardError, RefusedError, UsageError
from guard.core.model.baseline import MODES
from guard.core.model.snapshot import SMALL_FILE_BYTES, is_within
from guard.core.records.journal_text import count
from guard.core.records.settings import type_of_webhook, url_mistake
from guard.core.text.redact import escape
from guard.engine.accept_settings import SettingsEdit, propose_settings, settings_changes
from guard.engine.approve import Request, approve, warn_of_broken_checks
from guard.engine.approver import Approver, agent_calling
from guard.engine.protect import Protection
from guard.engine.scans import Scans
from guard.engine.selection import select_all
from guard.engine.showing import show_findings
from guard.engine.uninstalled import hold_what_changed, is_uninstalled, note_installed
from guard.fence.kernel import why_no_fence
from guard.gate.install import propose_repointing
from guard.git import locate
from guard.setup import agent_hooks, installation, settings_links
from guard.setup.agent_hooks import AGENTS
from guard.setup.health.checkup import checkup
from guard.setup.installation import SetupPlan, Wishes
from guard.setup.launchers import agents_on_path, has_prompt, installed_launchers
from guard.setup.service import Manager, find_manager, outdated_watcher, start_in_background, stop_background_watcher
from guard.setup.tracing import is_tracing
from guard.setup.user_files import Originals, from_home, write_files
from guard.store.store import Store, journalled_approval
from guard.system.files import read_or_empty
from guard.system.terminal import has_terminal

_COLUMNS = 79
_NONE = "none"

_USUAL_FOLDERS = ("src", "code", "projects", "work", "dev", "repos", "git", "workspace", "developer", "github")
_WELCOME = """\
guard keeps coding agents from changing git's hooks and settings unseen.
Enter takes the answer in brackets. Nothing changes before the last question."""


class _Answers(NamedTuple):
    """What is to be set up. None is a question that has no answer yet."""

    service: bool | None
    agents: tuple[str, ...] | None  # as `--agent` names them
    launchers: bool | None
    prompt: bool | None
    folders: tuple[str, ...] | None
    alerts_url: str | None


@click.command("install", short_help="Set everything up: the watcher, agents' hooks, repositories and alerts.")
@click.option("--service/--no-service", default=None, help="Keep the watcher running, or leave the service as it is.")
@click.option(
    "--agent",
    multiple=True,
    type=click.Choice([*(each.flag for each in AGENTS), "all", _NONE], case_sensitive=False),
    help="Add this agent's hooks; all means each one that is found. Can be repeated.",
)
@click.option(
    "--scan", multiple=True, metavar="DIR", help=f"Protect the repositories below DIR, or {_NONE}. Can be repeated."
)
@click.option(
    "--mode", type=click.Choice(MODES, case_sensitive=False), help="Of those repositories; see protect --help."
)
@click.option(
    "--launchers/--no-launchers",
    default=None,
    help="Put up the fence whenever you type an agent's name (Linux), or stop doing so.",
)
@click.option("--prompt/--no-prompt", default=None, help="Show in your shell's prompt what waits, or stop doing so.")
@click.option("--fence/--no-fence", default=None, help="Whether `guard run` fences its command by default.")
@click.option("--alerts", metavar="URL", help=f"Send alerts to this webhook, or {_NONE}.")
@click.option("--sweep-timer", is_flag=True, help="Also run `guard workspace sweep` every day.")
@yes_option
def command(
    service: bool | None,
    agent: tuple[str, ...],
    scan: tuple[str, ...],
    mode: str | None,
    launchers: bool | None,
    prompt: bool | None,
    fence: bool | None,
    alerts: str | None,
    sweep_timer: bool,
    yes: bool,
) -> int:
    """Set guard up. At a terminal it asks what no flag has answered, and changes nothing until you approve.

    With --yes, or without a terminal, it asks nothing. It then starts the watcher as a user service, has git
    report which command changed what, and does only what other flags name.

    Run it again after upgrading guard or Python: it re-points the service, the hooks, the launchers and
    every repository's check before commits.

    \b
    Examples:
      guard install
      guard install --yes --agent all --launchers --scan ~/src
    """
    hide_urls_in_command_line()
    installation.require_lasting_interpreter()
    store = Store()
    answers = _Answers(service, agent or None, launchers, prompt, _folders(scan) if scan else None, alerts)
    is_guided = has_terminal() and not yes and not agent_calling(store)
    if is_guided:
        answers = _ask_the_rest(store, answers)
    if mode and not answers.folders:
        raise UsageError(
            "--mode is for the repositories that --scan finds.", "For the others: guard protect --mode MODE"
        )
    manager = None if answers.service is False else find_manager()
    if sweep_timer and manager is None:
        raise UsageError("The sweep timer needs the service.", "Run `guard workspace sweep --all --yes` from cron.")
    wishes = Wishes(_agents(answers.agents or ()), sweep_timer, _launchers(store, answers.launchers), answers.prompt)

    # Everything is read first, so that what is signed is what was shown.
    changes = {"mode": mode} if mode else {}
    below = (repo for folder in answers.folders or () for repo in locate.repositories_below(folder))
    repos = list(dict.fromkeys(with_progress(below, "Searching"))) if answers.folders else []
    plans, errors = plan_protection(store, repos, changes, yes=yes, expects_clones=bool(answers.folders), upgrades=True)
    settings = _edited_settings(store, answers.alerts_url, fence)
    to_sign = [plan for plan in plans if plan.case != "unchanged"]
    for plan in to_sign:
        show_plan(plan)
    needs_person = settings is not None or needs_a_person(plans)
    approver = Approver(store, "install", yes=yes, may_be_anyone=not needs_person)
    request = request_for(store, plans, "install")._replace(settings=settings)
    if is_guided:
        warn_of_broken_checks(store, out, request.proposals)
        _ask_to_go_ahead(store, installation.plan_install(store, manager, wishes), to_sign, settings)
    approve(approver, request._replace(question="Approve this?" if needs_person else "", is_answered=is_guided))
    if to_sign and not is_guided:
        show_result(plans)

    _approve_links(approver, is_guided=is_guided)
    done = _set_up(approver, manager, wishes, is_guided=is_guided)
    errors += _end_time_without_guard(store)
    for folder in answers.folders or ():
        os.makedirs(folder, exist_ok=True)
        remember_folder(store, folder, changes, repos)
    _start_watcher(store, manager, done.changes_service, service=answers.service)
    if settings and answers.alerts_url not in (None, _NONE):
        _try_destination(store, settings.document)
    status = report_errors(errors + done.errors)
    if is_guided:
        _say_how_things_stand(store, is_complete=not status)
    _say_what_next(store, done, wishes, fence=fence)
    return status


def _end_time_without_guard(store: Store) -> list[GuardError]:
    """Hold what changed since an uninstall. guard's own edits come first, since only a file's present state is held."""
    # A watcher that runs has held them as it started, and keeps the record itself.
    must_hold = is_uninstalled(store) and not store.watcher_is_running()
    held, errors = hold_what_changed(store) if must_hold else (0, [])
    if held:
        changes = count(held, "change from the time without guard waits", "changes from the time without guard wait")
        out.say(f"{changes} for you, in: guard review", "yellow")
    if not errors:  # or else the watcher tries again as it starts
        note_installed(store)
    return errors


def _approve_links(approver: Approver, *, is_guided: bool) -> None:
    """Have a person approve the links through which guard would have to write to mend an agent's settings."""
    store = approver.store
    if not (approver.could_be_person() and (links := settings_links.unapproved_links(store))):
        return
    approver.require_person()
    what = _mending_through(links)
    if not is_guided:
        approver.confirm(f"May guard {what}?")
    proposal = settings_links.propose_links(store, links).journalled_with(detail=f"guard may {what}")
    approve(approver, Request("install", [proposal], is_answered=True))
    if not is_guided:
        out.say(f"From now on, guard may {what}.")


def _mending_through(links: dict[str, str]) -> str:
    each = (f"{_listed([path])} through its link to {_listed([target])}" for path, target in links.items())
    return f"mend {', and '.join(each)}"


def _say_how_things_stand(store: Store, *, is_complete: bool) -> None:
    selection = select_all(store)
    # Whether a watcher runs has just been said.
    problems = [each for each in checkup(store, selection, ())[0] if each.check != "watcher"]
    if problems:
        more = f" For this and {len(problems) - 1} more, run: guard doctor" if problems[1:] else f" {problems[0].fix}"
        out.say(problems[0].cause + more, "yellow")
    protected = [count(len(selection.repos), "repository", "repositories")] if selection.repos else []
    if folders := Scans(store).folders:
        protected.append(f"each new clone in {_listed(folders)}")
    done = "Done." if is_complete else "The rest is done."
    out.say(f"{done} guard protects {' and '.join(protected)}." if protected else done, "green")


def _say_what_next(store: Store, done: SetupPlan, wishes: Wishes, *, fence: bool | None) -> None:
    for each in AGENTS:
        if each.next_step and each.path() in done.files:
            out.say(each.next_step, "yellow")
    if wishes.launchers:
        out.say(f"Next, open a new terminal and type {' or '.join(agents_on_path(store.folders))} as ever.")
    elif fence:
        out.say("To fence an agent, start it in its worktree as in: guard run -- claude")
    if select_all(store).repos or Scans(store).folders:
        out.say("To see what guard has stopped, and to keep or dismiss it: guard review")
    else:
        out.say("Next, in each repository: guard protect")


def _listed(paths: Iterable[str]) -> str:
    return ", ".join(escape(from_home(path)) for path in paths)


def _launchers(store: Store, are_wanted: bool | None) -> bool | None:
    if are_wanted and not agents_on_path(store.folders):
        err.say("guard: No agent is on PATH, so none gets a launcher. Install one, and run this again.", "yellow")
        return None
    return are_wanted


def _folders(words: tuple[str, ...]) -> tuple[str, ...]:
    folders = [word for word in words if word != _NONE]
    for folder in folders:
        if not os.path.isdir(folder):
            raise UsageError(f"{escape(folder)} is no folder.", "Give one that holds repositories, as in: --scan ~/src")
    return tuple(map(os.path.realpath, folders))


def _agents(flags: tuple[str, ...]) -> list[str]:
    names = [each.name for each in AGENTS if each.flag in flags or ("all" in flags and each.is_found())]
    if "all" in flags and not names:
        err.say(
            "guard: No agent was found. To set one up ahead of time, name it: guard install --agent codex", "yellow"
        )
    return names


def _edited_settings(store: Store, alerts_url: str | None, fence: bool | None) -> SettingsEdit | None:
    """Return the edit of config.toml that the answers call for, if any."""
    url = None if alerts_url == _NONE else alerts_url
    if url is None and fence in (None, store.settings().fence):
        return None
    before, settings = approved_settings_file(store)
    text = before if fence in (None, settings.fence) else with_setting(before, "run", "fence", fence)
    if url and all(destination.url != url for destination in settings.alerts):
        table = {"type": type_of_webhook(url), "url": url, "min_severity": "high"}
        text = with_table(text, table)
    if text == before:
        return None
    return SettingsEdit(propose_settings(store, text, reread_sources=False), replaces=before)


def _ask_to_go_ahead(store: Store, plan: SetupPlan, to_sign: list[Protection], settings: SettingsEdit | None) -> None:
    """List all that guard will do. Enter is a yes only for a first set-up, which overrules no earlier approval."""
    lines = []
    if protected := [each for each in to_sign if not each.proposal.candidate.repo.is_user]:
        lines.append(f"approve what is now in {count(len(protected), 'repository', 'repositories')}")
    if users_files := [path for path in plan.files if not store.folders.holds(path)]:
        lines.append(f"edit {_listed(users_files)}")
    if propose_repointing(store)[0] or any(step.replaces for step in plan.steps):
        lines.append(f"bring its checks up to date, for {escape(from_home(sys.executable))}")
    if links := settings_links.unapproved_links(store):
        lines.append(_mending_through(links))
    if settings:
        lines.append(f"change its settings: {'; '.join(settings_changes(store, settings.document))}")
    if not (lines or to_sign or plan.steps):
        return
    for line in lines:
        out.say(textwrap.fill(f"guard will {line}.", _COLUMNS, break_long_words=False, break_on_hyphens=False))
    if not click.confirm("Go ahead?", default=_is_first_time(store) and not (links or needs_a_person(to_sign))):
        raise RefusedError("Nothing was changed.")


def _set_up(approver: Approver, manager: Manager | None, wishes: Wishes, *, is_guided: bool) -> SetupPlan:
    """Write the user's files, and the gates of the repositories that were protected before."""
    store = approver.store
    plan = installation.plan_install(store, manager, wishes)
    gates, errors = propose_repointing(store)
    replaced = [step.what for step in plan.steps if step.replaces]
    if gates:
        replaced.append(count(len(gates), "gate"))
    if installation.propose_global_edit(store, plan.files):
        replaced.append("your guarded global git config")
    update = f"{', '.join(replaced)}, for {escape(sys.executable)}"
    if replaced:
        approver.require_person()
        if not is_guided:
            approver.confirm(f"Update {update}?")
        approver.key()
        plan = installation.plan_install(store, manager, wishes)  # the files may have changed during the question

    Originals(store.folders).remember(plan.files, installation.plan_uninstall(store, manager).files)
    if taken_in := agent_hooks.sign_hooks(approver, plan.files, "install", takes_in=approver.could_be_person()):
        out.say("Kept what your agents' settings already held:")
        show_findings(out, taken_in)
    if replaced:
        global_edit = installation.propose_global_edit(store, plan.files)
        proposals = [global_edit, *gates] if global_edit else gates
        with journalled_approval(store, "install", detail=f"updated {update}"):
            approve(approver, Request("install", [proposal.as_part() for proposal in proposals], is_answered=True))
            failed = write_files(plan.files)
    else:
        failed = write_files(plan.files)
    plan.errors += [*failed.values(), *errors]

    if not is_guided:
        for step in plan.steps:
            if written := [path for path in step.files if path not in failed]:
                out.say(f"Updated {step.what}, in {' and '.join(map(escape, written))}.")
        if gates:
            out.say(f"Pointed {count(len(gates), 'gate')} at {escape(sys.executable)}.")
    if not (plan.steps or gates or plan.errors):
        out.say("Everything was set up already.")
    if plan.tracing_problem:
        err.say(f"guard: Git cannot report which command made a change: {plan.tracing_problem}.", "yellow")
    return plan


def _try_destination(store: Store, settings: SettingsDocument) -> None:
    from guard.alerts.senders import send_test  # the HTTP library is slow to import

    target = targets_of(store, settings)[-1]
    if error := send_test(store, target):
        out.say(f"A test message to {target.describe()} failed: {error}. See: guard alerts --help", "yellow")
    else:
        out.say(f"Sent a test message to {target.describe()}.")


def _start_watcher(store: Store, manager: Manager | None, has_changed: bool, *, service: bool | None) -> None:
    outdated = outdated_watcher(store)
    if manager and manager.installed_files() and manager.is_reachable():
        manager.start(has_changed=has_changed or outdated is not None)
        out.say("guard keeps watch as a service, now and at each login.")
    elif outdated is not None:
        # A watcher that an agent started would have that agent's environment, and end with its sandbox.
        if service is not False and not agent_calling(store) and stop_background_watcher(store, outdated):
            log = start_in_background(store)
            out.say(f"Restarted the watcher in the background, with this guard. Its log: {escape(log)}")
        else:
            out.say(f"The watcher (pid {outdated}) runs an older guard. Restart it with: guard install", "yellow")
    elif service and not store.watcher_is_running():
        start_in_background(store)
        out.say("guard keeps watch until this machine restarts. Then run: guard install --service")
    elif service is None:
        out.say("No user service manager is running here, as in most containers and some WSL set-ups.", "yellow")
        out.say("Run the watcher yourself, for instance from your shell's profile: nohup guard watch &")
    elif not store.watcher_is_running():
        out.say("No watcher is running. Start one with: guard watch")


def _is_first_time(store: Store) -> bool:
    """Whether guard is not installed yet, or has been uninstalled."""
    return not ((select_all(store).repos or Scans(store).folders) and is_tracing(store.folders))


def _ask_the_rest(store: Store, given: _Answers) -> _Answers:
    is_first, answers = _is_first_time(store), given
    if is_first:
        out.say(_WELCOME, "dim")
    if given.service is None and is_first and not store.watcher_is_running():
        question = "Keep watch in the background, and undo harmful changes?"
        answers = answers._replace(service=click.confirm(question, default=True))
    if given.agents is None:
        answers = answers._replace(agents=_ask_agents())
    if given.launchers is None and _ask_launchers(store):
        answers = answers._replace(launchers=True)
    may_offer_prompt = given.prompt is None and is_first and not has_prompt(store.folders)
    if may_offer_prompt and click.confirm("Show in your shell's prompt when something waits for you?"):
        answers = answers._replace(prompt=True)
    if given.folders is None and not select_all(store).repos:
        answers = answers._replace(folders=_ask_folders(Scans(store).folders or _suggested_folders()))
    if given.alerts_url is None and is_first and not store.settings().alerts:
        answers = answers._replace(alerts_url=_ask_url())
    return answers


def _ask_agents() -> tuple[str, ...]:
    found = [each for each in AGENTS if each.is_found() and not each.is_installed()]
    question = f"Refuse shortcuts such as --no-verify in {', '.join(each.title for each in found)}?"
    return tuple(each.flag for each in found) if found and click.confirm(question, default=True) else ()


def _ask_launchers(store: Store) -> bool:
    names = agents_on_path(store.folders)
    if not names or installed_launchers(store.folders) or why_no_fence():
        return False
    out.say(f"When you type {' or '.join(names)}, guard can block harmful changes before they land.")
    return click.confirm("sudo will not work inside an agent then. Block them?", default=True)


def _is_guards_own_clone(path: str) -> bool:
    # Whoever has just installed guard from its clone still stands there.
    return b'name = "dotgit-guard"' in read_or_empty(f"{path}/pyproject.toml", SMALL_FILE_BYTES)


def _suggested_folders() -> list[str]:
    home = os.path.realpath(os.path.expanduser("~"))
    usual = (f"{home}/{name}" for name in sorted(os.listdir(home)) if name.lower() in _USUAL_FOLDERS)
    suggested = [os.path.realpath(folder) for folder in usual if os.path.isdir(folder)]
    if here := locate.locate("."):
        path = here.repo.path
        if path != home and not any(is_within(path, each) for each in suggested) and not _is_guards_own_clone(path):
            suggested.append(path)
    return suggested or [f"{home}/{_USUAL_FOLDERS[0]}"]  # `install` makes it, so that clones have a place to go


def _ask_folders(suggested: list[str]) -> tuple[str, ...]:
    # What is shown is escaped, so Enter is told apart from typing the same text.
    shown = ", ".join(escape(from_home(folder)) for folder in suggested)

    def folders_in(answer: str) -> tuple[str, ...]:
        return tuple(suggested) if answer == shown else _typed_folders(answer)

    folders: tuple[str, ...] = click.prompt("Folders where you keep repositories", shown, value_proc=folders_in)
    return folders


def _typed_folders(answer: str) -> tuple[str, ...]:
    if answer.strip().lower() == _NONE:
        return ()
    words = [answer] if os.path.isdir(os.path.expanduser(answer)) else answer.split(",")
    folders = [os.path.expanduser(word.strip().strip("'\"")) for word in words if word.strip()]
    for folder in folders:
        if not os.path.isdir(folder):
            raise click.BadParameter(f"{escape(folder)} is no folder. Put commas between folders, or say {_NONE}.")
    return tuple(map(os.path.realpath, folders))


def _ask_url() -> str:
    question = "Webhook URL for alerts in Slack, Discord or the like (hidden) [none]"
    while True:
        # It is a secret, so it is not shown, and click does not repeat it in an error.
        url: str = click.prompt(question, "", hide_input=True, show_default=False).strip()
        if not url or url.lower() == _NONE or not (mistake := url_mistake("webhook", url)):
            return url or _NONE
        out.say(f"The URL {mistake}.", "yellow")
