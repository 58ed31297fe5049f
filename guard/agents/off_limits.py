"""Which files an agent's edit tool may not write: the surface, and guard's store."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from guard.core.baseline import Baseline
from guard.core.errors import GuardError
from guard.core.redact import safe_text
from guard.core.snapshot import CONFIG_ROLES, is_within
from guard.protection.inspection import baseline_at, user_baseline
from guard.store.store import Store

_IN_GIT_DIR = (
    r"(?:(?:modules|worktrees)/.+/)?(?:"
    r"(?:hooks|hooks\.chained|info|remotes|branches)(?:/.*)?"
    r"|config|config\.worktree|commondir|gitdir|objects/info/alternates|guard-gate|guard-id)"
)
_ASK = "Do not try another way. If the change is needed, tell the user what it is, and let them make it."


def why_off_limits(store: Store, path: str, working_folder: str, text: str) -> str:
    """Empty if the edit may go ahead. `text` is what it takes out and puts in."""
    # An edit may go through a link, or replace it.
    paths = {os.path.realpath(path), os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))}
    shown = safe_text(path)
    if any(is_within(real, folder) for real in paths for folder in store.folders) or (
        os.path.realpath(store.folders.settings_file) in paths
    ):
        return f"guard: {shown} belongs to guard, and only a person may change it. {_ASK}"
    for baseline in _baselines_near(store, (*paths, working_folder)):
        if any(_is_on_surface(baseline, real, text) for real in paths):
            return f"guard: {shown} is part of git's hooks and config, which all worktrees share. {_ASK}"
    return ""


def _baselines_near(store: Store, paths: tuple[str, ...]) -> Iterator[Baseline]:
    for path in paths:
        while not os.path.isdir(path) and path != os.path.dirname(path):
            path = os.path.dirname(path)
        with suppress(GuardError):
            yield baseline_at(store, path)
    yield from filter(None, [user_baseline(store)])


def _is_on_surface(baseline: Baseline, path: str, text: str) -> bool:
    repo, snapshot = baseline.repo, baseline.snapshot
    if is_within(path, repo.git_dir) and re.fullmatch(_IN_GIT_DIR, repo.relative(path), re.DOTALL):
        return True
    if os.path.basename(path) == ".git" and not repo.is_user and os.path.isfile(path):
        return True
    roles = {root.role for root in snapshot.roots if is_within(path, repo.absolute(root.path))}
    if not roles:
        return False
    if repo.is_user:
        return baseline.policy.all_keys or not roles <= CONFIG_ROLES or re.search(r"(?i)hook", text) is not None
    # Tracked hook code is the agent's to edit, like any other file that `git status` shows.
    in_checkout = is_within(path, repo.primary) or snapshot.worktree_holding(path)
    is_hidden = path in snapshot.hidden or f"{os.path.dirname(path)}/.gitignore" in snapshot.hidden
    return roles != {"hook"} or not in_checkout or is_hidden or is_within(path, repo.git_dir)
