"""Runs git as the user would, with the repository's own config and hooks.

Only for a repository that has just been verified, or one that nobody asked guard to protect.
"""

import os
from collections.abc import Mapping, Sequence

from guard.core.model.snapshot import Repo
from guard.git.run import run

# A hook or an alias hands these down, and they would send git to another repository.
_LOCATING_VARIABLES = frozenset({
    "GIT_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_PREFIX",
    "GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_SHALLOW_FILE", "GIT_GRAFT_FILE", "GIT_NAMESPACE",
})  # fmt: skip


def own_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _LOCATING_VARIABLES}


def git_in(
    repo: Repo,
    *arguments: str,
    config: Mapping[str, str] | None = None,
    stdin: str = "",
    accept: Sequence[int] = (0,),
) -> str:
    """Returns the output without its last line end. There is no time limit: a checkout can take minutes."""
    environment = own_environment() | {"LANGUAGE": "en"}
    if not repo.primary:
        environment["GIT_DIR"] = repo.git_dir
    for key, value in (config or {}).items():
        index = int(environment.get("GIT_CONFIG_COUNT") or 0)
        environment |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        environment["GIT_CONFIG_COUNT"] = str(index + 1)
    done = run(arguments, environment, stdin=os.fsencode(stdin), cwd=repo.path, timeout=None, accept=accept)
    return os.fsdecode(done.stdout).removesuffix("\n")
