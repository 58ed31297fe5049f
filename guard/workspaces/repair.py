"""Gives a live worktree whose git directory was pruned a new one. Its files are not touched."""

import os
import tempfile

from guard.core.errors import GuardError, UsageError
from guard.core.model.snapshot import Repo
from guard.core.text.redact import escape
from guard.core.text.shell import quote
from guard.engine.inspection import locate_or_fail
from guard.git import locate
from guard.git.history import write_text
from guard.git.trusted import git_in
from guard.store.notices import load_noticed
from guard.store.store import Store
from guard.store.workspace_records import Records, put_token
from guard.system.files import write_durably
from guard.workspaces.inventory import require_clean, workspace_lock

_NO_HOOKS = {"core.hooksPath": os.devnull}
_MOST_NAMED = 8


def repair(store: Store, path: str, branch: str = "") -> tuple[str, str]:
    """Repair a worktree. Return its path, and its branch or commit, which is empty if it was not broken."""
    repo, checkout, is_linked, _ = locate_or_fail(store, path)
    if not is_linked:
        raise UsageError(f"{escape(path)} is not a linked worktree.", "See the broken ones with: guard doctor")
    if not locate.is_pruned(repo, checkout):
        return checkout, ""
    require_clean(store, repo, "git reads its config to rebuild a worktree", checkout)
    record = next((each for each in Records(store).of(repo) if (each.kind, each.path) == ("worktree", checkout)), None)
    with workspace_lock(store, repo):
        head = branch or load_noticed(store, repo).forgotten.get(checkout, "").removeprefix("refs/heads/")
        head = head or _only_likely_branch(repo, checkout, record.branch if record else "")
        admin_dir = _new_admin_dir(repo, checkout, head)
        if record:
            put_token(admin_dir, record.token)
    return checkout, head


def _only_likely_branch(repo: Repo, checkout: str, started_on: str) -> str:
    """Find the branch of a worktree that no watcher saw. Never guess: a wrong one shows all files as changed."""
    listing = git_in(
        repo, "for-each-ref", "--sort=-committerdate", "--format=%(refname:strip=2) %(worktreepath)", "refs/heads"
    )
    free = [name for name, _, used_in in (line.partition(" ") for line in listing.splitlines()) if not used_in]
    folder = os.path.basename(checkout)
    named = [name for name in free if name == started_on or f"-{folder}".endswith("-" + name.replace("/", "-"))]
    if len(named) == 1:
        return named[0]
    choices = f" These are out nowhere: {escape(', '.join(free[:_MOST_NAMED]))}." if free else ""
    raise GuardError(
        f"guard does not know which branch {escape(checkout)} was on.{choices}",
        f"Name it, or a commit: guard workspace repair {quote(checkout)} --branch B",
    )


def _new_admin_dir(repo: Repo, checkout: str, head: str) -> str:
    """Make the worktree a git directory. Git does so only for an empty folder, so it is first made for a stand-in."""
    with tempfile.TemporaryDirectory(prefix="guard-repair-") as scratch:
        stand_in = f"{os.path.realpath(scratch)}/{os.path.basename(checkout)}"
        try:
            git_in(repo, "worktree", "add", "--quiet", "--no-checkout", "--", stand_in, head, config=_NO_HOOKS)
        except GuardError as error:
            raise GuardError(
                error.cause, "Nothing was changed. Give another branch or a commit with --branch."
            ) from None
        admin_dir = locate.git_dir_named_by(stand_in)
        git_in(Repo(admin_dir, stand_in), "read-tree", "HEAD", config=_NO_HOOKS)
        write_durably(f"{checkout}/.git", os.fsencode(f"gitdir: {admin_dir}\n"), 0o644)
        write_text(f"{admin_dir}/gitdir", f"{checkout}/.git\n")
    return admin_dir
