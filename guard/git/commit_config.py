"""The config that decides a commit's hooks, identity and signing: as it was approved, and as one caller has it."""

import os
from collections.abc import Mapping, Sequence

from guard.core.syntax.keys import DISPATCHER, Config
from guard.git.effective import GLOBAL_VARIABLES, ask_config, global_files, read_without_git, system_file
from guard.git.run import TIMEOUT_SECONDS, listed_config

_KEYS = r"^(core\.hookspath|hook\..*|(user|author|committer)\.email|commit\.gpgsign|extensions\.worktreeconfig)$"


def approved_and_callers(
    common_dir: str, git_dir: str, variables: Mapping[str, str], approved_files: Sequence[str]
) -> tuple[Config, Config]:
    """Return the approved config and the caller's. They differ where its variables choose other global files."""
    files = global_files(variables)
    if not approved_files or set(files) <= set(approved_files):
        config = _read(common_dir, git_dir, variables, files) or _ask_git(git_dir, variables)
        return config, config
    usual = {name: value for name, value in variables.items() if name not in GLOBAL_VARIABLES}
    return _ask_git(git_dir, usual | _variables_choosing(approved_files)), _ask_git(git_dir, variables)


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


def _read(common_dir: str, git_dir: str, variables: Mapping[str, str], users_files: list[str]) -> Config | None:
    """Read the files without git. Return None in doubt."""
    files = [*system_file(variables, ask_git=False), *users_files, f"{common_dir}/config"]
    shared = read_without_git(files, _KEYS, common_dir)
    own = read_without_git([f"{git_dir}/config.worktree"], _KEYS, common_dir)
    if shared is None or own is None or (own and dict(shared).get("extensions.worktreeconfig") != "true"):
        return None
    dispatcher = ("core.hookspath", f"{common_dir}/{DISPATCHER}")  # it only leads on to the project's own folder
    found = tuple(item for item in (*shared, *own) if item != dispatcher)
    # The address may be in a system file that lies elsewhere.
    return found if "user.email" in dict(found) else None


def _ask_git(git_dir: str, variables: Mapping[str, str]) -> Config:
    return listed_config(ask_config(git_dir, ["--get-regexp", _KEYS], variables, timeout=TIMEOUT_SECONDS))
