"""What `guard install` does once its questions are answered."""

import sys
from collections.abc import Callable

from guard.alerts.destinations import SettingsDocument, targets_of
from guard.alerts.settings_edit import with_setting, with_table
from guard.cli.common import describe_policy, err, name_of, out
from guard.cli.install_questions import NONE, Answers
from guard.cli.settings_review import approved_settings_file
from guard.core.errors import GuardError
from guard.core.records.journal_text import count
from guard.core.records.settings import type_of_webhook
from guard.core.text.redact import escape
from guard.engine.accept_settings import propose_settings, settings_changes
from guard.engine.approval import Approval, agent_calling, confirm
from guard.engine.proposal import sign
from guard.engine.protect import Protection
from guard.gate.install import propose_repointing
from guard.setup import agent_hooks, installation
from guard.setup.installation import SetupStep
from guard.setup.service import Manager, outdated_watcher, start_in_background, stop_background_watcher
from guard.store.approval_entry import journalled_approval
from guard.store.store import Store


def edited_settings(store: Store, answers: Answers) -> tuple[bytes, SettingsDocument | None]:
    """The file as it is, and as the answers would have it if that differs."""
    url = None if answers.alerts_url == NONE else answers.alerts_url
    if url is None and answers.fence in (None, store.settings().fence):
        return b"", None
    before, settings = approved_settings_file(store)
    text = before if answers.fence in (None, settings.fence) else with_setting(before, "run", "fence", answers.fence)
    if url and all(destination.url != url for destination in settings.alerts):
        table = {"type": type_of_webhook(url), "url": url, "min_severity": "high"}
        text = with_table(text, table, store.folders.settings_file)
    return before, None if text == before else propose_settings(store, text, reread_sources=False)


def confirm_all(
    store: Store,
    manager: Manager | None,
    agents: list[str],
    to_sign: list[Protection],
    settings: SettingsDocument | None,
    *,
    sweep_timer: bool,
) -> None:
    steps = installation.plan_install(store, manager, agents=agents, sweep=sweep_timer)[0]
    lines = [f"set up {step.what}, in {' and '.join(map(escape, step.files))}" for step in steps]
    if gates := propose_repointing(store)[0]:
        lines.append(f"point {count(len(gates), 'gate')} at {escape(sys.executable)}")
    candidates = (plan.proposal.candidate for plan in to_sign)
    lines += [
        f"protect {name_of(each.repo).replace('Your', 'your', 1)}: {describe_policy(each)}" for each in candidates
    ]
    if settings:
        lines.append(f"write {escape(store.folders.settings_file)}: {'; '.join(settings_changes(store, settings))}")
    if lines:
        out.say("guard will:", "bold")
        for line in lines:
            out.say(f"  {line}")
        confirm("Approve all of this?")


def set_up(
    store: Store, manager: Manager | None, agents: list[str], approval_for: Callable[[], Approval], *, sweep_timer: bool
) -> tuple[list[SetupStep], list[GuardError]]:
    """The service's files, tracing, agents' hooks, and the gates that are there already."""

    def plan() -> tuple[list[SetupStep], str]:
        return installation.plan_install(store, manager, agents=agents, sweep=sweep_timer)

    changes, tracing_problem = plan()
    gates, errors = propose_repointing(store)
    replaced = [change.what for change in changes if change.replaces] + [count(len(gates), "gate")] * bool(gates)
    if installation.propose_global_edit(store, installation.files_of(changes)):
        replaced.append("your guarded global git config")
    approval = approval_for() if replaced else None
    if approval:
        approval.confirm(f"Update {', '.join(replaced)}, for {escape(sys.executable)}?")
        approval.key()
        changes, tracing_problem = plan()  # the files may have changed during the question

    files = installation.files_of(changes)
    installation.remember_originals(store, manager, files)
    if approval:
        proposals = list(filter(None, (installation.propose_global_edit(store, files), *gates)))
        with journalled_approval(
            store, "install", detail=f"updated {', '.join(replaced)}, for {escape(sys.executable)}"
        ):
            for proposal in proposals:
                sign(store, proposal, approval.key(), "install", alert=False, part=True)
            installation.finish_install(files)
    else:
        installation.finish_install(files)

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


def try_destination(store: Store, settings: SettingsDocument) -> None:
    from guard.alerts.senders import send_test  # the HTTP library is slow to import

    target = targets_of(store, settings)[-1]
    if error := send_test(store, target):
        out.say(f"A test message to {target.describe()} failed: {error}. See: guard alerts --help", "yellow")
    else:
        out.say(f"Sent a test message to {target.describe()}.")


def start_watcher(store: Store, manager: Manager | None, has_changed: bool, *, service: bool | None) -> None:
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
