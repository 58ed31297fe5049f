"""The hook settings that really hold in one checkout, with the user's and the system's config."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from guard.core.config.keys import DISPATCHER, DISPATCHER_INCLUDE, Values, by_key
from guard.core.model.snapshot import MAX_TEXT_BYTES, Repo, is_within
from guard.core.rules.gate import FIRST_GIT_WITH_CONFIG_HOOKS
from guard.git.run import listed_config, run, version
from guard.system.files import read_regular

GLOBAL_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")
_PASSED_VARIABLES = (*GLOBAL_VARIABLES, "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
_UNTRACED = {"GIT_TRACE2": "0", "GIT_TRACE2_EVENT": "0", "GIT_TRACE2_PERF": "0"}
_TIMEOUT_SECONDS = 3
_HOOK_KEYS = r"^(core\.hookspath|hook\..*)$"


class HookSettings(NamedTuple):
    """Where the project has its hooks in one checkout, and the hooks that config defines there."""

    folder: str
    is_chosen: bool  # by core.hooksPath
    keys: dict[str, Values]
    is_dispatched: bool = False  # git goes to `folder` by way of guard's dispatcher


def effective_config(git_dir: str, pattern: str, *, may_be_broken: bool = False) -> dict[str, Values]:
    """Return the matching keys as the project and the user have set them, so without the dispatcher."""
    return _without_dispatcher(_matching(git_dir, pattern, may_be_broken=may_be_broken), git_dir)


def _matching(git_dir: str, pattern: str, *, may_be_broken: bool = False) -> dict[str, Values]:
    return by_key(listed_config(ask_config(git_dir, ["--get-regexp", pattern], may_be_broken=may_be_broken)))


def _without_dispatcher(keys: dict[str, Values], git_dir: str) -> dict[str, Values]:
    def is_dispatcher(value: str) -> bool:
        above, name = os.path.split(value)
        return name == DISPATCHER and is_within(git_dir, above) and os.path.isfile(f"{above}/{DISPATCHER_INCLUDE}")

    chosen = tuple(value for value in keys.get("core.hookspath", ()) if not is_dispatcher(value or ""))
    return {key: values for key, values in (keys | {"core.hookspath": chosen}).items() if values}


def global_values(git_dir: str, key: str) -> Values:
    """What the user's and the system's config give a key there."""
    scoped = _pairs(ask_config(git_dir, ["--show-scope", "--get-all", key]))
    return tuple(value for scope, value in scoped if scope in ("system", "global"))


def _pairs(listing: bytes) -> Iterator[tuple[str, str]]:
    fields = os.fsdecode(listing).split("\0")
    return zip(fields[::2], fields[1::2], strict=False)


def ask_config(
    git_dir: str,
    arguments: list[str],
    variables: Mapping[str, str] = os.environ,
    *,
    timeout: float = _TIMEOUT_SECONDS,
    may_be_broken: bool = False,
) -> bytes:
    """`git config` runs nothing that a repository names. Only git can weigh conditional includes."""
    environment = {name: variables[name] for name in _PASSED_VARIABLES if name in variables}
    environment |= {**_UNTRACED, "GIT_DIR": git_dir}
    accept = (0, 1, 128) if may_be_broken else (0, 1)
    return run(["config", "-z", *arguments], environment, timeout=timeout, accept=accept).stdout


def hook_settings(repo: Repo, checkout: str, git_dir: str) -> HookSettings:
    return settings_from(_matching(git_dir, _HOOK_KEYS), repo, checkout or git_dir)


def hook_settings_of_all(repo: Repo, checkouts: Iterable[tuple[str, str]]) -> Iterator[HookSettings]:
    """For each checkout and its git directory. Git is asked once for all those whose settings cannot differ."""
    shared = None
    may_all_differ = _has_conditional_hook_keys(repo.git_dir)
    for checkout, git_dir in checkouts:
        if may_all_differ or _may_hold_hook_keys(f"{git_dir}/config.worktree"):
            keys = _matching(git_dir, _HOOK_KEYS)
        else:
            keys = shared = _matching(git_dir, _HOOK_KEYS) if shared is None else shared
        yield settings_from(keys, repo, checkout or git_dir)


def _has_conditional_hook_keys(git_dir: str) -> bool:
    for origin, item in _pairs(ask_config(git_dir, ["--show-origin", "--get-regexp", r"^includeif\..*\.path$"])):
        folder, named = os.path.dirname(origin.removeprefix("file:")), item.partition("\n")[2]
        if named == f"{git_dir}/{DISPATCHER_INCLUDE}":
            continue  # it holds in every checkout
        if named.startswith(("%", ":")) or _may_hold_hook_keys(os.path.join(folder, os.path.expanduser(named))):
            return True
    return False


def _may_hold_hook_keys(path: str) -> bool:
    try:
        return re.search(rb"(?i)hook|include", read_regular(path, MAX_TEXT_BYTES, follow=True)) is not None
    except OSError as error:
        return not isinstance(error, FileNotFoundError)


def settings_from(keys: dict[str, Values], repo: Repo, folder: str) -> HookSettings:
    is_dispatched = keys.get("core.hookspath", ())[-1:] == (repo.absolute(DISPATCHER),)
    keys = _without_dispatcher(keys, repo.git_dir)
    if "core.hookspath" not in keys:
        return HookSettings(repo.absolute("hooks"), False, keys, is_dispatched)
    chosen = os.path.expanduser(keys["core.hookspath"][-1] or "/")
    return HookSettings(os.path.normpath(os.path.join(folder, chosen)), True, keys, is_dispatched)


@cache
def git_has_config_hooks() -> bool:
    return version() >= FIRST_GIT_WITH_CONFIG_HOOKS
