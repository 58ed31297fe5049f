import os

import click

from guard.cli.common import all_option, name_of, out, report_errors, yes_option
from guard.core.errors import GuardError, NotProtectedError
from guard.core.model.snapshot import Repo
from guard.engine.approve import Request, approve, unprotect, unprotect_global_config
from guard.engine.approver import Approver
from guard.engine.inspection import locate_or_fail
from guard.engine.protect import Planner
from guard.engine.selection import Selection, error_in, select, select_all
from guard.gate.install import has_gate_on_disk
from guard.gate.placement import without_gate
from guard.store.store import USER, Store

_ONLY_HARMFUL = "Of your global git config, only the harmful settings are guarded."


@click.command("unprotect", short_help="Stop protecting a repository.")
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path())
@click.option("--user", is_flag=True, help="Undo `guard protect --user`.")
@all_option
@yes_option
def command(paths: tuple[str, ...], user: bool, everything: bool, yes: bool) -> int:
    """Stop protecting each repository, and take out its check before commits and pushes. Its incidents stay in the log.

    \b
    Examples:
      guard unprotect
      guard unprotect ~/src/deleted-long-ago
    """
    store = Store()
    if everything:
        selection = select(store, paths[0] if paths else ".", everything=True)
        repos, errors = selection.repos, _unplaced(store, selection)
    else:
        selection = select_all(store)
        if not paths and not user:
            paths = (".",)
        repos, errors = [_protected_repo(store, selection, path) for path in paths], []
    remaining = {baseline.repo.id for baseline in selection.baselines} | {each.repo_id for each in selection.damaged}
    remaining -= {repo.id for repo in repos}
    is_last = remaining == {USER}
    global_baseline = next((baseline for baseline in selection.baselines if baseline.repo.is_user), None)
    guards_all_keys = bool(global_baseline and global_baseline.policy.all_keys)
    if user and not everything and not guards_all_keys:
        damage = next((damaged.error for damaged in selection.damaged if damaged.repo_id == USER), None)
        raise damage or NotProtectedError(_ONLY_HARMFUL, "See: guard status")
    retires_global = is_last and (everything or user or (global_baseline is not None and not guards_all_keys))
    if not (repos or retires_global or user):
        return report_errors(errors)

    approver = Approver(store, "unprotect", yes=yes)
    names, is_global_asked_for = [name_of(repo) for repo in repos], user or not repos
    if is_global_asked_for:
        names.append("your global git config")
    approver.confirm(f"Stop protecting {', '.join(names)}?")
    approver.key()  # a wrong passphrase is no error of one repository's
    # First, so that if guard is killed there is still a repository to run the command again for.
    if retires_global:
        unprotect_global_config(approver, is_asked_for=is_global_asked_for)
        if is_global_asked_for:
            out.say("Your global git config is no longer protected.")
    for repo in repos:
        try:
            unprotect(approver, repo, without_gate)
        except (GuardError, OSError) as error:
            errors.append(error_in(repo, error))
        else:
            out.say(f"{name_of(repo)} is no longer protected.")
    if user and global_baseline and not retires_global:
        plan = Planner(store, global_baseline.policy, {"all_keys": False}).plan(global_baseline.repo)
        approve(approver, Request("unprotect --user", [plan.proposal], is_answered=True))
        out.say("Of your global git config, only the harmful settings stay guarded.")
    return report_errors(errors)


def _unplaced(store: Store, selection: Selection) -> list[GuardError]:
    """Return an error for each damaged baseline whose repository, and so whose gate, cannot be found."""
    errors = []
    for damaged in selection.damaged:
        if damaged.repo is None:
            files = f"{store.baselines.path(damaged.repo_id)} and {store.baselines.head_path(damaged.repo_id)}"
            fix = f"Run `guard unprotect` in the repository whose commits are refused. If it is gone, delete {files}"
            errors.append(GuardError(damaged.error.cause, fix))
    return errors


def _protected_repo(store: Store, selection: Selection, path: str) -> Repo:
    """Find the repository, even one that has gone, whose baseline is damaged, or a copy that only has the gate."""
    real = os.path.realpath(path)
    for repo in selection.repos:
        if real in (repo.path, repo.git_dir):
            return repo
    repo = locate_or_fail(store, path).repo
    ids = {each.id for each in selection.repos} | {damaged.repo_id for damaged in selection.damaged}
    if repo.id not in ids and not has_gate_on_disk(repo):
        raise NotProtectedError(f"{name_of(repo)} is not protected.", "See what is with: guard status")
    return repo
