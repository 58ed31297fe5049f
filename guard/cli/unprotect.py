import os

import click

from guard.cli.common import all_option, chosen_baselines, name_of, out, yes_option
from guard.core.errors import DamagedStoreError, NotProtectedError
from guard.core.snapshot import Repo
from guard.integrations.gate_placement import without_gate
from guard.integrations.gate_setup import has_gate_on_disk
from guard.protection.approval import Approval
from guard.protection.inspection import locate_or_fail, user_baseline
from guard.protection.proposal import sign
from guard.protection.protect import Planner, unprotect
from guard.store.store import USER, Store


@click.command("unprotect", short_help="Stop protecting a repository.")
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path())
@click.option("--user", is_flag=True, help="Guard only the hook keys of your global git config again.")
@all_option
@yes_option
def command(paths: tuple[str, ...], user: bool, everything: bool, yes: bool) -> None:
    """Stop protecting each repository, and take its gate out. Its incidents stay in the log.

    \b
    Examples:
      guard unprotect
      guard unprotect ~/src/deleted-long-ago
    """
    store = Store()
    repos = [_protected_repo(store, path) for path in paths or ([] if user or everything else ["."])]
    if everything:
        repos = [
            b.repo for b in chosen_baselines(store, paths[0] if paths else ".", everything=True) if not b.repo.is_user
        ]
    global_baseline = user_baseline(store) if user else None
    if user and not (global_baseline and global_baseline.policy.all_keys):
        raise NotProtectedError("Only the hook keys of your global git config are guarded.", "See: guard status")
    approval = Approval(store, "unprotect", yes=yes)
    approval.confirm(f"Stop protecting {', '.join([*map(name_of, repos), *['your global git config'] * user])}?")
    # First, so that if guard is killed there is still a repository to run the command again for.
    others = {*store.baselines.names()} - {USER, *(repo.id for repo in repos)}
    is_last = not any(_has_baseline(store, repo_id) for repo_id in others)
    if is_last and (rest := user_baseline(store)) and (everything or user or not rest.policy.all_keys):
        store.retire_baseline(rest.repo, approval.key())
        if global_baseline:
            store.journal.append("approval", command="unprotect --user", alert=True)
            out.say("Your global git config is no longer protected.")
        global_baseline = None
    for repo in repos:
        unprotect(store, repo, approval.key(), without_gate)
        out.say(f"{name_of(repo)} is no longer protected.")
    if global_baseline:
        plan = Planner(store, global_baseline.policy, {"all_keys": False}).plan(global_baseline.repo)
        sign(store, plan.proposal, approval.key(), "unprotect --user")
        out.say("Of your global git config, only the keys that choose hooks stay guarded.")


def _protected_repo(store: Store, path: str) -> Repo:
    """Also one that has gone, whose baseline is damaged, or a copy that only has the gate."""
    real = os.path.realpath(path)
    for repo in (Repo(f"{real}/.git", real), Repo(real)):
        if _has_baseline(store, repo.id):
            return repo
    for baseline in store.sound_repo_baselines():
        if baseline.repo.path == real:
            return baseline.repo
    repo = locate_or_fail(store, path).repo
    if not _has_baseline(store, repo.id) and not has_gate_on_disk(repo):
        raise NotProtectedError(f"{name_of(repo)} is not protected.", "See what is with: guard status")
    return repo


def _has_baseline(store: Store, repo_id: str) -> bool:
    try:
        return store.baseline(repo_id) is not None
    except DamagedStoreError:
        return True
