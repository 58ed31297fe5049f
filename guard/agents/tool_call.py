"""A tool call and guard's word on it, in the same form for every agent."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from guard.agents.shell.edits import Edit


class AgentCall(NamedTuple):
    """What an agent is about to do, or has just done. It runs a command or makes edits."""

    agent: str
    moment: Literal["before", "after"]
    folder: str
    command: str | None = None
    edits: Sequence[Edit] = ()
    session: str = ""
    id: str = ""  # the same before and after
    output: str = ""
    seconds: float | None = None  # how long it took
    in_background: bool = False
    runs_hook_files: bool = True  # false where the agent switches git's hook files off in its shells


class Remarks(NamedTuple):
    """All are empty if guard has nothing to say."""

    refusal: str = ""
    to_agent: str = ""  # beside the call's own output
    to_user: str = ""
