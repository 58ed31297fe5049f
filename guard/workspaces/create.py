"""Creates a workspace whole, or leaves nothing behind."""

import os
import re
import time
from contextlib import ExitStack, suppress

from guard.core.config.keys import by_key, truth
from guard.core.errors import GuardError, NotProtectedError, UsageError
from guard.core.model.snapshot import Repo
from guard.core.text.redact import escape
from guard.core.text.shell import quote
from guard.git import locate
from guard.git.run import GitError, run_sealed
from guard.git.trusted import git_in
from guard.git.view import read_config
from guard.store.store import Store
from guard.store.workspace_records import Record, Records, WorkspaceKind, birth_text, new_token, put_token
from guard.workspaces import tree
from guard.workspaces.clone import borrowed_folder, make_clone
from guard.workspaces.commits import Trunk, trunk_of
from guard.workspaces.inventory import Workspace, require_clean, workspace_lock
from guard.workspaces.turns import require_turn_for_new_workspace

_MAX_NAME_BYTES = 100
_ATTEMPTS = 8


def create(
    store: Store,
    repo: Repo,
    here: Workspace | None,
    name: str,
    kind: WorkspaceKind,
    *,
    branch: str,
    base: str,
    read_only: bool,
    identity: str = "",
) -> tuple[Record, Trunk]:
    """Create a workspace. `here` is the one that the caller stands in, which gives `HEAD` its meaning."""
    path, branch = _path_for(repo, name), _checked_branch(branch or name)
    name_and_address = _parse_identity(identity) if identity else None
    inspection = require_clean(store, repo, "a checkout runs its hooks and filters", path)
    if kind != "worktree" and inspection is None:
        raise NotProtectedError(
            f"A clone gets the approved hooks and config, and {escape(repo.path)} is not protected.",
            f"Run: guard protect {quote(repo.path)}",
        )
    trunk = trunk_of(repo)
    if kind == "blobless" and not trunk.refs.under(f"refs/remotes/{trunk.remote}/"):
        raise GuardError(
            "A blobless clone gets old files from a remote, and this repository has fetched from none.",
            "Use --clone reference or --clone full.",
        )
    asked_in = Repo(here.git_dir, here.path) if here and not here.is_clone else repo
    commit, base_ref = _resolve(asked_in, base) if base else _tip_of(trunk)
    borrowed = borrowed_folder(repo) if kind == "reference" else ""
    record = Record(repo, name, kind, path, branch, commit, base_ref, read_only, borrowed, new_token())
    record = record._replace(repo_identity=locate.identity_of(repo.git_dir), identity=name_and_address or ())

    with ExitStack() as undo, ExitStack() as lock:
        lock.enter_context(workspace_lock(store, repo))
        takes_turn = inspection and inspection.baseline.policy.writers == "one" and not read_only
        if takes_turn:
            require_turn_for_new_workspace(store, repo, trunk)
        _claim(Records(store), record, trunk, undo)
        if not takes_turn:
            lock.close()
        if inspection and kind != "worktree":
            make_clone(store, record, inspection, trunk)
        else:
            _add_worktree(record, undo)
        if name_and_address:
            _set_identity(record, *name_and_address)
        undo.pop_all()
    return record, trunk


def _path_for(repo: Repo, name: str) -> str:
    if not re.fullmatch(r"\w[\w.+/-]*", name) or len(os.fsencode(name)) > _MAX_NAME_BYTES:
        raise UsageError(
            f"`{escape(name[:120])}` cannot name a workspace.",
            f"Use up to {_MAX_NAME_BYTES} letters, digits and . _ + - /, starting with a letter or digit.",
        )
    above, project = os.path.split(repo.path)
    if not repo.primary:
        project = project.removesuffix(".git")
    return os.path.join(above, f"{project}-{name.replace('/', '-')}")


def _checked_branch(branch: str) -> str:
    is_valid = not run_sealed("check-ref-format", f"refs/heads/{branch}", accept=(0, 1)).returncode
    if not is_valid or branch.startswith("-") or branch in ("HEAD", "@"):
        raise UsageError(f"`{escape(branch)}` cannot name a branch.", "Give another with --branch.")
    return branch


def _tip_of(trunk: Trunk) -> tuple[str, str]:
    if not trunk.names:
        raise GuardError("This repository has no default branch to start from.", "Commit first, or give --base.")
    return trunk.tip, trunk.names[0]


def _resolve(repo: Repo, base: str) -> tuple[str, str]:
    lookup = ("rev-parse", "--quiet", "--verify")
    commit = git_in(repo, *lookup, "--end-of-options", base + "^{commit}", accept=(0, 1, 128))
    if not re.fullmatch("[0-9a-f]+", commit):
        raise UsageError(f"`{escape(base)}` names no commit here.", "Fetch it first, or give another --base.")
    return commit, git_in(repo, *lookup, "--symbolic-full-name", "--end-of-options", base, accept=(0, 1))


def _claim(records: Records, record: Record, trunk: Trunk, undo: ExitStack) -> None:
    repo, path = record.repo, record.path
    if os.path.lexists(path):
        raise UsageError(f"{escape(path)} exists already.", "Choose another name. See: guard workspace list")
    if path in locate.linked_worktrees(repo.git_dir).values():
        raise UsageError(
            f"Git still lists a worktree at {escape(path)}, whose folder has gone.",
            "Choose another name, or run: guard workspace sweep --min-age 0 --yes",
        )
    clones = (r for r in records.of(repo) if r.kind != "worktree" and not r.is_displaced)
    in_clones = (clone.branch for clone in clones if os.path.lexists(clone.path))
    for taken in (*(name.removeprefix("refs/heads/") for name in trunk.refs.under("refs/heads/")), *in_clones):
        # Git cannot keep both `fix` and `fix/one`.
        if f"{taken}/".startswith(f"{record.branch}/") or record.branch.startswith(f"{taken}/"):
            raise UsageError(
                f"The branch {escape(taken)} exists already, and a workspace starts a new one.",
                f"Name another with --branch (and --base {quote(taken)} to go on from it), or delete it.",
            )
    os.mkdir(path)
    undo.callback(records.forget, record)
    undo.callback(tree.discard, path)
    if record.borrowed:
        undo.callback(tree.delete, record.borrowed)
    if earlier := records.made_at(path):
        records.forget(earlier)
    if record.kind != "worktree":
        os.mkdir(f"{path}/.git")
        put_token(f"{path}/.git", record.token)
    records.save(record._replace(birth=birth_text(path)))


def _add_worktree(record: Record, undo: ExitStack) -> None:
    repo, ref = record.repo, f"refs/heads/{record.branch}"
    # With no upstream, nothing takes `config.lock`, which old git does not wait for.
    git_in(repo, "update-ref", "-m", f"branch: Created from {record.base_ref or record.base}", ref, record.base, "")
    undo.callback(_delete_branch, record)
    undo.callback(_unregister, record)
    undo.callback(tree.discard, record.path)
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            git_in(repo, "worktree", "add", "--quiet", record.path, record.branch)
            break
        except GitError as error:
            # Git reads every other worktree's files, and dies on one that is being written.
            lost_a_race = re.search(r"failed to read \S*worktrees/|Invalid path '.*/worktrees/", error.cause)
            if attempt == _ATTEMPTS or not lost_a_race or os.path.lexists(f"{record.path}/.git"):
                raise GitError(error.cause, "Nothing was created. Mend that, then run the command again.") from None
            time.sleep(0.02 * attempt)
    for admin_dir in _admin_dirs(record):
        put_token(admin_dir, record.token)


def _admin_dirs(record: Record) -> list[str]:
    return [admin for admin, path in locate.linked_worktrees(record.repo.git_dir).items() if path == record.path]


def _unregister(record: Record) -> None:
    for admin_dir in _admin_dirs(record):
        tree.discard_admin_dir(admin_dir)


def _delete_branch(record: Record) -> None:
    config = {"core.hooksPath": os.devnull, "core.packedRefsTimeout": "10000"}
    # A branch that has moved since holds somebody's commit.
    with suppress(GitError):
        git_in(record.repo, "update-ref", "-d", f"refs/heads/{record.branch}", record.base, config=config)


def _parse_identity(text: str) -> tuple[str, str]:
    parts = re.fullmatch(r"\s*([^<>]*[^<>\s])\s*<\s*([^<>\s]+)\s*>\s*", text)
    if parts is None or not text.strip().isprintable():
        raise UsageError(f"`{escape(text[:200])}` is not an identity.", "Give it as: --identity 'Name <address>'")
    return parts[1], parts[2]


def _set_identity(record: Record, name: str, address: str) -> None:
    """Set who commits in this workspace alone. In a worktree, plain `git config` would set it for all."""
    scope = "--worktree" if record.kind == "worktree" else "--local"
    if record.kind == "worktree":
        _give_each_worktree_a_config(record.repo)
    for key, value in (("user.name", name), ("user.email", address)):
        git_in(Repo(f"{record.path}/.git", record.path), "config", scope, "--replace-all", "--", key, value)


def _give_each_worktree_a_config(repo: Repo) -> None:
    shared = by_key(read_config(repo.absolute("config")))
    if truth(shared.get("extensions.worktreeconfig", ("false",))[-1]):
        return
    # From then on these two would hold in every worktree, so they move to the primary's own file.
    moving = {"core.bare": "true"} if truth(shared.get("core.bare", ("false",))[-1]) else {}
    if "core.worktree" in shared:
        moving["core.worktree"] = shared["core.worktree"][-1] or ""
    for key, value in moving.items():
        git_in(repo, "config", "--file", repo.absolute("config.worktree"), "--", key, value)
    git_in(repo, "config", "extensions.worktreeConfig", "true")
    for key in moving:
        git_in(repo, "config", "--file", repo.absolute("config"), "--unset-all", key)
