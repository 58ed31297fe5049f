import click

from guard.cli.common import out, report_errors, yes_option
from guard.core.records.journal_text import count
from guard.core.text.redact import escape
from guard.engine.approve import Request, approve
from guard.engine.approver import Approver
from guard.engine.selection import select_all
from guard.engine.writers.spool_folder import remove_spool, trace_target
from guard.setup import installation
from guard.setup.service import find_manager
from guard.setup.user_files import Originals, differing, require_writable, write_files
from guard.store.approval_entry import journalled_approval
from guard.store.store import Store


@click.command("uninstall", short_help="Take out what `install` set up.")
@yes_option
def command(yes: bool) -> int:
    """Stop the service, and leave your files as they were before `guard install`.

    Repositories stay protected, and the store stays. Before you delete guard itself, run both:

    \b
    Example:
      guard unprotect --all && guard uninstall
    """
    store, manager = Store(), find_manager()
    changes = installation.plan_uninstall(store, manager)
    if changes:
        names = ", ".join(change.what for change in changes)
        approver = Approver(store, "uninstall", yes=yes)
        approver.confirm(f"Remove {names}?")
        approver.key()  # a wrong passphrase must stop this before anything has changed
        spool, originals = trace_target(store.folders), Originals(store.folders)
        files, folders = originals.restoring(installation.files_of(installation.plan_uninstall(store, manager)))
        require_writable(files)
        global_edit = installation.propose_global_edit(store, files)
        # Journalled while the watcher can still send it.
        with journalled_approval(store, "uninstall", detail=f"removed {names}", severity="high"):
            running = manager if manager and manager.installed_files() and manager.is_reachable() else None
            if running:
                running.stop()
            if global_edit:
                approve(approver, Request("uninstall", [global_edit.as_part()], is_answered=True))
            write_files(differing(files))
            originals.forget(files)
            installation.remove_empty_folders(folders)
            if spool:
                remove_spool(spool.folder)
            if running:
                running.reload()
    for change in changes:
        out.say(f"Removed {change.what}, from {' and '.join(map(escape, change.files))}.")
    if not changes:
        out.say("Nothing is installed.")
    selection = select_all(store)
    if gated := sum(baseline.policy.gate != "off" for baseline in selection.baselines):
        out.say(f"{count(gated, 'gate')} will refuse commits if guard is deleted. First run: guard unprotect --all")
    if selection.damaged:
        out.say(
            "A gate whose record of approvals is damaged refuses every commit. Take it out with: guard unprotect --all"
        )
    return report_errors(selection.errors)
