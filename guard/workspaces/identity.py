"""Gives one workspace a name and an address of its own to commit with."""

import re

from guard.core.config.keys import by_key, truth
from guard.core.errors import UsageError
from guard.core.model.snapshot import Repo
from guard.core.text.redact import escape
from guard.git.trusted import git_in
from guard.git.view import read_config
from guard.store.workspace_records import Record


def parse_identity(text: str) -> tuple[str, str]:
    parts = re.fullmatch(r"\s*([^<>]*[^<>\s])\s*<\s*([^<>\s]+)\s*>\s*", text)
    if parts is None or not text.strip().isprintable():
        raise UsageError(f"`{escape(text[:200])}` is not an identity.", "Give it as: --identity 'Name <address>'")
    return parts[1], parts[2]


def set_identity(record: Record, name: str, address: str) -> None:
    """In a linked worktree, plain `git config` would change who commits in all of them."""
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
