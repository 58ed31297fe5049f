"""What a fence is told about its run."""

from collections.abc import Sequence
from typing import NamedTuple

from guard.store.folders import Folders


class Terms(NamedTuple):
    """All that a supervisor needs to know, so that another can take its place."""

    folders: Folders
    agent: str
    repository: str  # that the run began in, if any
    worktree: str  # empty in the primary
    hook_files: Sequence[str] = ()  # the agents' files that call guard
