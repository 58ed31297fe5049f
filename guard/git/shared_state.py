"""Reads what all worktrees share outside the surface. A change here is a notice: never reverted, never in the way."""

import os
import re
from typing import NamedTuple

from guard.core.model.snapshot import MAX_FILE_BYTES, MAX_TEXT_BYTES, Repo, one_copy_of
from guard.core.syntax.keys import Values, by_key, key_shape, split_key, truth
from guard.git import locate
from guard.git.probe import probe_of
from guard.git.view import read_config
from guard.system.files import names_in, read_or_empty

_MOST_STASHES = 1000


class SharedState(NamedTuple):
    """One repository's, at one moment."""

    is_shallow: bool
    promisors: frozenset[str]  # the remotes that make it a partial clone
    is_sparse: bool  # the primary
    replaced: frozenset[str]  # objects
    stashes: dict[str, str]  # the message of each, by commit


class CheckedOut(NamedTuple):
    """A working tree, and what it has out."""

    path: str
    head: str  # `refs/heads/NAME` or a commit; empty where the refs are in a reftable


def read_shared_state(repo: Repo) -> SharedState:
    if os.path.isdir(repo.absolute("reftable")):
        with probe_of(repo.git_dir) as probe:
            replaced = {name.rpartition("/")[2] for name in probe.refs("refs/replace").ids}
            stashes = {each.commit: each.reason for each in probe.updates("refs/stash", most=_MOST_STASHES)}
    else:
        packed = re.findall(rb" refs/replace/(\w+)", read_or_empty(repo.absolute("packed-refs"), MAX_FILE_BYTES))
        replaced = {*map(os.fsdecode, packed), *filter(str.isalnum, names_in(repo.absolute("refs/replace")))}
        stashes = read_stash_log(repo)
    keys = {**_keys_if_named(repo, "config", b"promisor"), **_keys_if_named(repo, "config.worktree", b"sparsecheckout")}
    promisors = {split_key(key)[1] for key in keys if key_shape(key) == "remote.*.promisor" and truth(keys[key][-1])}
    is_sparse = bool(repo.primary and truth(keys.get("core.sparsecheckout", ("false",))[-1]))
    is_shallow = os.path.lexists(repo.absolute("shallow"))
    return SharedState(
        is_shallow, one_copy_of(frozenset(promisors)), is_sparse, one_copy_of(frozenset(replaced)), stashes
    )


def _keys_if_named(repo: Repo, name: str, word: bytes) -> dict[str, Values]:
    """Return the file's keys if it has this word. Most repositories are spared a git process."""
    path = repo.absolute(name)
    return by_key(read_config(path)) if word in read_or_empty(path, MAX_TEXT_BYTES, follow=True).lower() else {}


def read_stash_log(repo: Repo) -> dict[str, str]:
    """Return each stash's message by commit, without git. Empty where the refs are in a reftable."""
    lines = re.findall(
        rb"(?m)^\w+ (\w+) [^\t\n]*\t(.*)", read_or_empty(repo.absolute("logs/refs/stash"), MAX_TEXT_BYTES)
    )
    return {os.fsdecode(commit): os.fsdecode(message) for commit, message in lines[-_MOST_STASHES:]}


def read_checkouts(repo: Repo) -> dict[str, CheckedOut]:
    """Return the checkouts by git directory, the primary's too."""
    checkouts = {}
    for git_dir, path in locate.checkouts_of(repo).items():
        head = locate.pointer_text(f"{git_dir}/HEAD").strip().removeprefix("ref: ")
        checkouts[git_dir] = CheckedOut(path, "" if head.endswith("/.invalid") else head)
    return checkouts
