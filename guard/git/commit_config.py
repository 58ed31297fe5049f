"""The config that decides a commit's hooks, identity and signing: as it was approved, and as one caller has it."""

import os
import re
from collections.abc import Mapping, Sequence

from guard.core.config.keys import DISPATCHER, Config, Item
from guard.git.effective import GLOBAL_VARIABLES, ask_config
from guard.git.includes import with_conditions, with_includes
from guard.git.run import TIMEOUT_SECONDS, listed_config
from guard.git.view import read_config

_KEYS = r"^(core\.hookspath|hook\..*|(user|author|committer)\.email|commit\.gpgsign|extensions\.worktreeconfig)$"


def approved_and_callers(
    common_dir: str, git_dir: str, variables: Mapping[str, str], approved_files: Sequence[str]
) -> tuple[Config, Config]:
    """Return the approved config and the caller's. They differ where its variables choose other global files."""
    files = _global_files(variables)
    if not approved_files or set(files) <= set(approved_files):
        config = _read(common_dir, git_dir, variables, files) or _ask_git(git_dir, variables)
        return config, config
    usual = {name: value for name, value in variables.items() if name not in GLOBAL_VARIABLES}
    return _ask_git(git_dir, usual | _variables_choosing(approved_files)), _ask_git(git_dir, variables)


def _global_files(variables: Mapping[str, str]) -> list[str]:
    if "GIT_CONFIG_GLOBAL" in variables:
        return [os.path.normpath(variables["GIT_CONFIG_GLOBAL"])]
    home = variables.get("HOME", "")
    config_home = variables.get("XDG_CONFIG_HOME") or f"{home}/.config"
    return [os.path.normpath(path) for path in (f"{config_home}/git/config", f"{home}/.gitconfig")]


def _variables_choosing(files: Sequence[str]) -> dict[str, str]:
    variables: dict[str, str] = {}
    for path in files:
        if path.endswith("/.gitconfig") and "HOME" not in variables:
            variables["HOME"] = os.path.dirname(path)
        elif path.endswith("/git/config") and "XDG_CONFIG_HOME" not in variables:
            variables["XDG_CONFIG_HOME"] = path.removesuffix("/git/config")
        else:
            variables["GIT_CONFIG_GLOBAL"] = path
    return variables


def _read(common_dir: str, git_dir: str, variables: Mapping[str, str], global_files: list[str]) -> Config | None:
    """Read the files without git. Return None in doubt: only git can weigh a conditional include."""
    system = [] if variables.get("GIT_CONFIG_NOSYSTEM") else [variables.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig")]
    found: list[Item] = []
    for path in (*system, *global_files, f"{common_dir}/config", own := f"{git_dir}/config.worktree"):
        for key, value, conditions in with_conditions(with_includes(read_config(path), path, read_config)):
            if not re.match(_KEYS, key):
                continue
            if (key, value) == ("core.hookspath", f"{common_dir}/{DISPATCHER}"):
                continue  # it only leads on to the project's own folder
            if conditions or (path == own and dict(found).get("extensions.worktreeconfig") != "true"):
                return None
            found.append((key, value))
    # Some builds of git keep the system's file elsewhere, and the address may be in that.
    return tuple(found) if "user.email" in dict(found) else None


def _ask_git(git_dir: str, variables: Mapping[str, str]) -> Config:
    return listed_config(ask_config(git_dir, ["--get-regexp", _KEYS], variables, timeout=TIMEOUT_SECONDS))
