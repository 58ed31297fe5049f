"""The hook settings that really hold in one checkout, with the user's and the system's config."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from guard.core.model.snapshot import MAX_TEXT_BYTES, Repo, is_within
from guard.core.rules.gate import FIRST_GIT_WITH_CONFIG_HOOKS
from guard.core.syntax.keys import DISPATCHER, DISPATCHER_INCLUDE, Config, Values, by_key, is_include, truth
from guard.git.includes import with_conditions, with_includes
from guard.git.run import listed_config, run, version
from guard.git.view import read_config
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
    """Run `git config`, which runs nothing that a repository names. Only git can weigh conditional includes."""
    environment = {name: variables[name] for name in _PASSED_VARIABLES if name in variables}
    environment |= {**_UNTRACED, "GIT_DIR": git_dir}
    accept = (0, 1, 128) if may_be_broken else (0, 1)
    return run(["config", "-z", *arguments], environment, timeout=timeout, accept=accept).stdout


def hook_settings(repo: Repo, checkout: str, git_dir: str) -> HookSettings:
    return next(hook_settings_of_all(repo, [(checkout, git_dir)]))


def hook_settings_of_all(repo: Repo, checkouts: Iterable[tuple[str, str]]) -> Iterator[HookSettings]:
    """Yield the settings of each checkout and its git directory. Git is asked only where they may differ."""
    files = [*system_file(os.environ, ask_git=True), *global_files(os.environ), repo.absolute("config")]
    shared = read_without_git(files, _HOOK_KEYS, repo.git_dir)
    for checkout, git_dir in checkouts:
        if shared is None or _may_hold_hook_keys(f"{git_dir}/config.worktree"):
            keys = _matching(git_dir, _HOOK_KEYS)
        else:
            keys = by_key(shared)
        yield settings_from(keys, repo, checkout or git_dir)


def read_without_git(files: Iterable[str], pattern: str, common_dir: str) -> Config | None:
    """Return the matching keys of these files, or None where only git can tell, as behind a conditional include."""
    found = []
    for path in files:
        for key, value, conditions in with_conditions(with_includes(read_config(path), path, read_config)):
            if is_include(key) and (value or "").startswith(("%", ":")):
                return None
            if re.match(pattern, key):
                # The dispatcher's condition holds in every checkout.
                if conditions and (key, value) != ("core.hookspath", f"{common_dir}/{DISPATCHER}"):
                    return None
                found.append((key, value))
    return tuple(found)


def global_files(variables: Mapping[str, str]) -> list[str]:
    """Return the global config files that a git with these variables reads."""
    if "GIT_CONFIG_GLOBAL" in variables:
        return [os.path.normpath(variables["GIT_CONFIG_GLOBAL"])]
    home = variables.get("HOME", "")
    config_home = variables.get("XDG_CONFIG_HOME") or f"{home}/.config"
    return [os.path.normpath(path) for path in (f"{config_home}/git/config", f"{home}/.gitconfig")]


def system_file(variables: Mapping[str, str], *, ask_git: bool) -> list[str]:
    """Return the system's config file, unless it is switched off. Some builds of git keep it outside /etc."""
    if truth(variables.get("GIT_CONFIG_NOSYSTEM", "")):
        return []
    return [variables.get("GIT_CONFIG_SYSTEM") or (ask_git and _system_file_of_this_git()) or "/etc/gitconfig"]


@cache
def _system_file_of_this_git() -> str:
    """Return "" if that file is absent or has no key."""
    listing = ask_config(os.devnull, ["--system", "--show-origin", "--list"], {}, may_be_broken=True)
    return next((origin.removeprefix("file:") for origin, _ in _pairs(listing)), "")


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
