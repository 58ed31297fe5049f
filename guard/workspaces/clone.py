"""Builds a private clone from the primary's objects and its approved hooks and config. It needs no network."""

import os
import re
import shutil
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from guard.core.config.editing import render
from guard.core.config.keys import Config, Item, Value, by_key, is_include, key_shape
from guard.core.model.facts import config_of
from guard.core.model.snapshot import Entry, Repo, Snapshot, is_within
from guard.engine.inspection import Inspection
from guard.gate.placement import without_gate
from guard.git.facts import RepoFacts
from guard.git.history import borrow_from, copy_shallow_roots, lay_out, write_text
from guard.git.lfs import lfs_storage
from guard.git.locate import named_path
from guard.git.objects import duplicate_objects, link_or_copy, pack_without_old_blobs
from guard.git.run import listed_config
from guard.git.trusted import git_in
from guard.store.store import Store
from guard.store.workspace_records import Record
from guard.workspaces.commits import Trunk

# Keys about the primary's own layout and branches.
_LEFT_OUT = (
    "core.bare", "core.worktree", "core.repositoryformatversion", "core.logallrefupdates", "core.sparsecheckout*",
    "index.sparse", "extensions.*", "branch.*.*", "submodule.*.gitdir", "maintenance.*", "remote.*.mirror",
    "lfs.storage",
)  # fmt: skip
_KEPT_EXTENSIONS = ("extensions.objectformat", "extensions.partialclone")
_IDENTITY = r"^(user|author|committer|gpg)\.|^(commit|tag)\.gpgsign$"


def borrowed_folder(repo: Repo) -> str:
    return f"{repo.git_dir}/guard-borrowed/{os.urandom(8).hex()}"


def make_clone(store: Store, record: Record, inspection: Inspection, trunk: Trunk) -> None:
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
    """The files that an `includeIf "gitdir:"` names, whether it matches or not."""
    for file, key, value in settings:
        if value and is_include(key) and key.startswith("includeif.gitdir"):
            yield named_path(os.path.dirname(file), value)


def _carry_includes(repo: Repo, clone: Repo, config: Config) -> None:
    """Includes the files that the primary gets for where it lies. A copy would go stale, and might hold a token."""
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
    listings = (git_in(each, "config", "-z", "--get-regexp", _IDENTITY, accept=(0, 1)) for each in (repo, clone))
    wanted, found = (dict(item.partition("\n")[::2] for item in text.split("\0")[:-1]) for text in listings)
    for key, value in wanted.items():
        if found.get(key) != value:
            git_in(clone, "config", "--add", "--", key, value)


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
