import os
from contextlib import suppress

import click

from guard.cli.common import name_of, out, report_errors, yes_option
from guard.core.errors import GuardError
from guard.core.model.snapshot import Repo
from guard.core.records.journal_text import count
from guard.core.rules.gate import GATE_SCRIPT
from guard.engine.approve import Request, approve, edit_unsigned
from guard.engine.approver import Approver
from guard.engine.proposal import propose, with_edit
from guard.engine.protect import is_gone
from guard.engine.selection import Selection, error_in, select_all
from guard.engine.uninstalled import note_uninstalled
from guard.engine.writers.trace_folder import remove_traces, trace_target
from guard.gate.install import has_gate_on_disk
from guard.gate.placement import without_gate
from guard.setup import agent_hooks, installation
from guard.setup.service import find_manager, stop_background_watcher
from guard.setup.user_files import Originals, write_files
from guard.store.heartbeat import read_heartbeat
from guard.store.store import Store, journalled_approval


@click.command("uninstall", short_help="Take out what `install` set up.")
@yes_option
def command(yes: bool) -> int:
    """Stop the watcher, and take guard out of your files and repositories. You can then delete guard itself.

    Your approvals and the log stay, and `guard install` takes them up again.

    \b
    Example:
      guard uninstall
    """
    store, manager = Store(), find_manager()
    plan, selection = installation.plan_uninstall(store, manager), select_all(store)
    gated = _gated_repos(selection)
    names = [step.what for step in plan.steps]
    if store.watcher_is_running():
        names.insert(0, "the watcher")
    if gated:
        names.append(f"the check before commits in {count(len(gated), 'repository', 'repositories')}")
    if not names:
        if not plan.errors:
            out.say("Nothing is installed.")
        return report_errors(plan.errors + selection.errors)

    approver = Approver(store, "uninstall", yes=yes)
    approver.confirm(f"Remove {', '.join(names)}?")
    approver.key()  # a wrong passphrase must stop this before anything has changed
    plan = installation.plan_uninstall(store, manager)  # the files may have changed during the question
    traces, originals = trace_target(store.folders), Originals(store.folders)
    files, folders = originals.restoring(plan.files)
    global_edit = installation.propose_global_edit(store, files)
    # Journalled while the watcher can still send it.
    with journalled_approval(store, "uninstall", detail=f"removed {', '.join(names)}", severity="high"):
        running = manager if manager and manager.installed_files() and manager.is_reachable() else None
        if running:
            running.stop()
        note_uninstalled(store)
        errors = [*plan.errors, *_stop_watcher(store), *_take_out_gates(approver, selection, gated)]
        if global_edit:
            approve(approver, Request("uninstall", [global_edit.as_part()], is_answered=True))
        agent_hooks.sign_hooks(approver, files, "uninstall")
        failed = write_files(files)
        originals.forget({path: text for path, text in files.items() if path not in failed})
        for folder in folders:
            with suppress(OSError):  # only an empty one goes
                os.rmdir(folder)
        if traces:
            remove_traces(traces.folder)
        if running:
            running.reload()
    errors += failed.values()
    for baseline in selection.baselines:
        if GATE_SCRIPT in baseline.snapshot.entries and is_gone(baseline):
            out.say(f"{name_of(baseline.repo)} is gone. If it has moved, run there: guard unprotect", "yellow")
    out.say("Removed all but this:" if errors else "Removed. Your approvals and the log stay, for: guard install")
    return report_errors(errors + selection.errors)


def _gated_repos(selection: Selection) -> list[Repo]:
    present = (each for each in selection.baselines if not each.repo.is_user and not is_gone(each))
    sound = (each for each in present if GATE_SCRIPT in each.snapshot.entries or has_gate_on_disk(each.repo))
    damaged = (each.repo for each in selection.damaged if each.repo and has_gate_on_disk(each.repo))
    return [*(baseline.repo for baseline in sound), *damaged]


def _stop_watcher(store: Store) -> list[GuardError]:
    """Stop one that no service manager runs."""
    if not store.watcher_is_running():
        return []
    heartbeat = read_heartbeat(store.folders)
    if heartbeat and stop_background_watcher(store, heartbeat.pid):
        return []
    return [GuardError("The watcher could not be stopped.", "End `guard watch` where it was started.")]


def _take_out_gates(approver: Approver, selection: Selection, gated: list[Repo]) -> list[GuardError]:
    # Each policy keeps asking for its gate, which is how `guard install` knows to put it back.
    store, errors = approver.store, []
    baselines = {baseline.repo: baseline for baseline in selection.baselines}
    for repo in gated:
        try:
            if repo in baselines:
                approved = propose(store, baselines[repo], lambda finding: False)
                proposal = with_edit(store, approved, without_gate, always=True)
                approve(approver, Request("uninstall", [proposal.as_part()], is_answered=True))
            else:
                edit_unsigned(approver, repo, without_gate)
        except (GuardError, OSError) as error:
            cause = f"{name_of(repo)} keeps its check before commits. {error_in(repo, error).cause}"
            errors.append(GuardError(cause, "Run there: guard unprotect"))
    return errors
