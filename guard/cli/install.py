import sys

import click

from guard.cli.common import err, out, report_errors, yes_option
from guard.core.errors import UsageError
from guard.core.journal_text import count
from guard.core.redact import escape
from guard.gate.install import propose_repointing
from guard.protection.accept_settings import start_store
from guard.protection.approval import Approval
from guard.protection.proposal import sign
from guard.protection.selection import select_all
from guard.setup import agent_hooks, installation
from guard.setup.installation import SetupStep
from guard.setup.service import Manager, find_manager
from guard.store.approval_entry import journalled_approval
from guard.store.store import Store


@click.command("install", short_help="Set up the service, git's tracing and agents' hooks.")
@click.option("--no-service", is_flag=True, help="Leave the service as it is.")
@click.option(
    "--agent",
    multiple=True,
    type=click.Choice([*(each.flag for each in agent_hooks.AGENTS), "all"], case_sensitive=False),
    help="Add this agent's hooks; all means each one that is found. Can be repeated.",
)
@click.option("--sweep-timer", is_flag=True, help="Also run `guard workspace sweep` every day.")
@yes_option
def command(no_service: bool, agent: tuple[str, ...], sweep_timer: bool, yes: bool) -> int:
    """Start the watcher as a user service, and have git report which command changed what.

    Run it again after upgrading guard or Python: it re-points the service, the hooks and every gate.

    \b
    Examples:
      guard install
      guard install --no-service --agent all
    """
    installation.require_lasting_interpreter()
    store, manager = Store(), None if no_service else find_manager()
    if sweep_timer and manager is None:
        raise UsageError("The sweep timer needs the service.", "Run `guard workspace sweep --all --yes` from cron.")
    start_store(store)
    chosen = [each for each in agent_hooks.AGENTS if each.flag in agent or ("all" in agent and each.is_found())]
    if agent and not chosen:
        err.say(
            "guard: No agent was found. To set one up ahead of time, name it: guard install --agent codex", "yellow"
        )

    def plan() -> tuple[list[SetupStep], str]:
        return installation.plan_install(store, manager, agents=[each.name for each in chosen], sweep=sweep_timer)

    changes, tracing_problem = plan()
    gates, errors = propose_repointing(store)
    replaced = [change.what for change in changes if change.replaces] + [count(len(gates), "gate")] * bool(gates)
    if installation.propose_global_edit(store, installation.files_of(changes)):
        replaced.append("your guarded global git config")
    approval = Approval(store, "install", yes=yes) if replaced else None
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
            installation.finish_install(store, files)
    else:
        installation.finish_install(store, files)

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
    _start_watcher(store, manager, any(change.what == "the service" for change in changes), no_service=no_service)
    if not select_all(store).repos:
        out.say("Next, in each repository: guard protect")
    return report_errors(errors)


def _start_watcher(store: Store, manager: Manager | None, has_changed: bool, *, no_service: bool) -> None:
    if manager and manager.is_reachable():
        manager.start(has_changed=has_changed)
        out.say(f"The watcher runs as a service, now and at each login. Its log: {manager.log_command}")
    elif not no_service:
        out.say("No user service manager is running here, as in most containers and some WSL set-ups.", "yellow")
        out.say("Run the watcher yourself, for instance from your shell's profile: nohup guard watch &")
    elif not store.watcher_is_running():
        out.say("No watcher is running. Start one with: guard watch")
