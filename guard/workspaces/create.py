"""Creates a workspace whole, or leaves nothing behind.

A clone is built from the primary's objects and its approved hooks and config, and needs no network.
"""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from guard.core.config.editing import render
from guard.core.errors import GuardError, NotProtectedError, UsageError
from guard.core.model.facts import config_of
from guard.core.model.snapshot import Entry, Repo, Snapshot, is_within
from guard.core.syntax.keys import Config, Item, Value, by_key, is_include, key_shape, truth
from guard.core.text.redact import escape
from guard.core.text.shell import quote
from guard.engine.inspection import Inspection
from guard.gate.placement import without_gate
from guard.git import locate
from guard.git.facts import RepoFacts
from guard.git.history import borrow_from, copy_shallow_roots, lay_out, write_text
from guard.git.lfs import lfs_storage
from guard.git.locate import named_path
from guard.git.objects import duplicate_objects, link_or_copy, pack_without_old_blobs
from guard.git.run import GitError, listed_config, run_sealed
from guard.git.trusted import git_in
from guard.git.view import read_config
from guard.store.store import Store
from guard.store.workspace_records import Record, Records, WorkspaceKind, birth_text, new_token, put_token
from guard.workspaces.commits import Trunk, trunk_of
from guard.workspaces.inventory import Workspace, require_clean, workspace_lock
from guard.workspaces.trash import delete, discard, discard_admin_dir
from guard.workspaces.turns import require_turn_for_new_workspace

_MAX_NAME_BYTES = 100
_ATTEMPTS = 8
# Keys about the primary's own layout and branches.
_LEFT_OUT = (
    "core.bare", "core.worktree", "core.repositoryformatversion", "core.logallrefupdates", "core.sparsecheckout*",
    "index.sparse", "extensions.*", "branch.*.*", "submodule.*.gitdir", "maintenance.*", "remote.*.mirror",
    "lfs.storage",
)  # fmt: skip
_KEPT_EXTENSIONS = ("extensions.objectformat", "extensions.partialclone")
_IDENTITY = r"^(user|author|committer|gpg)\.|^(commit|tag)\.gpgsign$"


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
    borrowed = f"{repo.git_dir}/guard-borrowed/{os.urandom(8).hex()}" if kind == "reference" else ""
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
            _make_clone(record, inspection, trunk)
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
    undo.callback(discard, path)
    if record.borrowed:
        undo.callback(delete, record.borrowed)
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
    undo.callback(discard, record.path)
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
        discard_admin_dir(admin_dir)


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
    scope = "--local"
    if record.kind == "worktree":
        scope = "--worktree"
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


def _make_clone(record: Record, inspection: Inspection, trunk: Trunk) -> None:
    repo, clone = record.repo, Repo(f"{record.path}/.git", record.path)
    facts = inspection.facts
    # The gate checks the primary against its baseline, which is neither the clone's nor in sight behind the wall.
    snapshot = inspection.snapshot.with_plan(without_gate(inspection.snapshot, facts))
    refs = {
        name: target
        for name, target in trunk.refs.under("refs/remotes/", "refs/tags/").items()
        if name not in trunk.refs.symbolic
    }
    # Scripts and agents expect the default branch to be there, as after `git clone`.
    if trunk.tip:
        refs[f"refs/heads/{trunk.branch}"] = trunk.tip
    refs[f"refs/heads/{record.branch}"] = record.base

    own_config = tuple(_config_for(record, snapshot, facts, trunk))
    lay_out(clone.git_dir, record.branch, own_config, refs)
    copy_shallow_roots([repo.git_dir], clone.git_dir)
    _supply_objects(record, set(refs.values()), trunk.remote)
    if (default := f"refs/remotes/{trunk.remote}/{trunk.branch}") in refs:
        folder = f"{clone.git_dir}/refs/remotes/{trunk.remote}"
        os.makedirs(folder)
        write_text(f"{folder}/HEAD", f"ref: {default}\n")
    for path, entry in sorted(snapshot.entries.items()):
        if path.partition("/")[0] in ("hooks", "info"):
            own = entry._replace(target=_own_copy(entry.target, record, snapshot))
            _place(f"{clone.git_dir}/{path}", own, facts)
    _carry_includes(repo, clone, own_config)
    _carry_identity(repo, clone)

    # A relative hooks folder would be the new checkout's own, which nobody approved.
    config = {"core.hooksPath": f"{clone.git_dir}/hooks"}
    if os.path.isdir(storage := lfs_storage(repo.git_dir)):
        config["lfs.storage"] = storage
    git_in(clone, "read-tree", "--reset", "-u", "--no-recurse-submodules", "HEAD", config=config)
    _place_ignored_hooks(record, snapshot, facts)


def _supply_objects(record: Record, tips: set[str], remote: str) -> None:
    git_dir, objects = record.repo.git_dir, f"{record.path}/.git/objects"
    if record.kind == "reference":
        # Hard links cost no room and outlast any gc. They lie outside the clone, or a write there would reach the
        # primary's files. Refs that pin today's commits would miss whatever a later fetch finds in the primary.
        duplicate_objects(git_dir, record.borrowed, link_or_copy)
        borrow_from(objects, [record.borrowed])
    elif record.kind == "full":
        duplicate_objects(git_dir, objects, shutil.copy)
    else:
        pack_without_old_blobs(record.repo, objects, tips, record.base, remote)


def _config_for(record: Record, snapshot: Snapshot, facts: RepoFacts, trunk: Trunk) -> Iterator[Item]:
    repo = record.repo
    config = _config_in("config", snapshot, facts)
    if "extensions.worktreeconfig" in by_key(config):
        config += _config_in("config.worktree", snapshot, facts)
    yield from (("core.repositoryformatversion", "1"), ("core.bare", "false"), ("core.logallrefupdates", "true"))
    for key, value in config:
        if value and is_include(key):
            yield key, named_path(repo.git_dir, value)
        elif value and key_shape(key) in ("remote.*.url", "remote.*.pushurl") and re.match(r"\.\.?(/|$)", value):
            yield key, named_path(repo.path, value)
        elif value and key == "core.hookspath" and value.startswith(("/", "~")):
            yield key, _own_copy(named_path("/", value), record, snapshot)
        elif key in _KEPT_EXTENSIONS or not any(fnmatchcase(key, pattern) for pattern in _LEFT_OUT):
            yield key, value
    if f"refs/remotes/{trunk.remote}/{trunk.branch}" in trunk.refs.ids:
        yield f"branch.{trunk.branch}.remote", trunk.remote
        yield f"branch.{trunk.branch}.merge", f"refs/heads/{trunk.branch}"
    if record.kind == "blobless":
        yield f"remote.{trunk.remote}.promisor", "true"
        yield f"remote.{trunk.remote}.partialclonefilter", "blob:none"


def _own_copy(path: str, record: Record, snapshot: Snapshot) -> str:
    """Return where the clone has these hooks of the primary's, or the same path if it has no copy."""
    repo = record.repo
    if is_within(path, f"{repo.git_dir}/hooks"):
        return f"{record.path}/.git{path.removeprefix(repo.git_dir)}"
    if is_within(path, repo.primary) and any(is_within(hidden, path) for hidden in snapshot.hidden):
        return record.path + path.removeprefix(repo.primary)
    return path


def _config_in(path: str, snapshot: Snapshot, facts: RepoFacts) -> Config:
    entry = snapshot.entries.get(path)
    if entry and entry.kind == "link":
        entry = snapshot.entries.get(facts.repo.relative(entry.target))
    return config_of(entry, facts) or ()


class _Setting(NamedTuple):
    """One value that git reads, and the file that it is in."""

    file: str
    key: str
    value: Value


def _settings_of(repo: Repo) -> list[_Setting]:
    fields = git_in(repo, "config", "-z", "--list", "--show-origin").split("\0")[:-1]
    files = (named_path(repo.path, origin.removeprefix("file:")) for origin in fields[::2])
    items = listed_config(b"".join(os.fsencode(item) + b"\0" for item in fields[1::2]))
    return [_Setting(file, *item) for file, item in zip(files, items, strict=True)]


def _included_by_folder(settings: list[_Setting]) -> Iterator[str]:
    """Yield the files that an `includeIf "gitdir:"` names, whether it matches or not."""
    for file, key, value in settings:
        if value and is_include(key) and key.startswith("includeif.gitdir"):
            yield named_path(os.path.dirname(file), value)


def _carry_includes(repo: Repo, clone: Repo, config: Config) -> None:
    """Include the files that the primary gets for where it lies. A copy would go stale, and might hold a token."""
    wanted, found = _settings_of(repo), _settings_of(clone)
    native = {setting.file for setting in found}
    missing = {setting.file for setting in wanted} - native
    includes: list[Item] = []
    # One at a time, since each may bring others with it.
    while path := next((path for path in _included_by_folder(found) if path in missing), ""):
        includes.append(("include.path", path))
        write_text(f"{clone.git_dir}/config", os.fsdecode(render((*includes, *config))))
        found = _settings_of(clone)
        missing -= {path, *(setting.file for setting in found)}
    # They stand elsewhere in the order than in the primary, so another value may have come to win.
    winners, values = {key: value for _, key, value in wanted}, by_key((key, value) for _, key, value in found)
    for key in sorted({key for file, key, _ in found if file not in native and not is_include(key)}):
        # A value that the clone has nowhere is one that nobody approved, or that suits the primary alone.
        if key in winners and winners[key] in values[key] and winners[key] != values[key][-1]:
            config += ((key, winners[key]),)
    write_text(f"{clone.git_dir}/config", os.fsdecode(render((*includes, *config))))


def _carry_identity(repo: Repo, clone: Repo) -> None:
    """Give the clone the primary's identity, which a conditional include could otherwise change."""
    wanted, found = ({key: value for _, key, value in _settings_of(each)} for each in (repo, clone))
    for key, value in wanted.items():
        if re.match(_IDENTITY, key) and (key, value) not in found.items():
            # A key without a value is true, where an empty one is false.
            git_in(clone, "config", "--add", "--", key, "true" if value is None else value)


def _place(path: str, entry: Entry, facts: RepoFacts) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if entry.kind == "folder":
        os.makedirs(path, exist_ok=True)
    elif entry.kind == "link":
        # As in a worktree, a link out of the folder leads to the primary's approved file.
        os.symlink(entry.link if entry.link and "/" not in entry.link else entry.target, path)
    elif entry.kind == "file":
        with open(path, "xb") as file:
            file.write(facts.content(entry))
            os.fchmod(file.fileno(), entry.mode)


def _place_ignored_hooks(record: Record, snapshot: Snapshot, facts: RepoFacts) -> None:
    """Copy `.husky/_` and its like, without which the clone would silently run no hooks."""
    primary = record.repo.primary
    for path in sorted(snapshot.hidden & snapshot.entries.keys()):
        own, entry = record.path + path.removeprefix(primary), snapshot.entries[path]
        is_free = os.path.realpath(own) == own and not os.path.lexists(own)
        if is_within(path, primary) and entry.role == "hook" and entry.kind != "folder" and is_free:
            _place(own, entry, facts)
