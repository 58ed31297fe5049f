"""The first release's test of an edit, which goes by the path and not by what would be written."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from guard.agents.rules.writes import is_guards_own, is_on_surface
from guard.core.baseline import Baseline
from guard.core.errors import GuardError
from guard.core.redact import safe_text
from guard.protection.inspection import baseline_at, user_baseline
from guard.store.store import Store

_ASK = "Do not try another way. If the change is needed, tell the user what it is, and let them make it."


def why_off_limits(store: Store, path: str, working_folder: str, text: str) -> str:
    """Empty if the edit may go ahead. `text` is what it takes out and puts in."""
    # An edit may go through a link, or replace it.
    paths = {os.path.realpath(path), os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))}
    shown = safe_text(path)
    if any(is_guards_own(store, real) for real in paths):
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
    is_hook_setting = baseline.policy.all_keys or re.search(r"(?i)hook", f"{path} {text}") is not None
    return path == baseline.repo.absolute("guard-id") or (is_on_surface(baseline, path) and is_hook_setting)
