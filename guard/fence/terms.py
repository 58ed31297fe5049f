"""What a fence is told about its run."""

import json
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

    @classmethod
    def from_json(cls, text: str) -> "Terms":
        folders, *rest = json.loads(text)
        return cls(Folders(*folders), *rest)
