"""A tool call and guard's word on it, in the same form for every agent."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple


class Edit(NamedTuple):
    """Writes `new` in the place of `old`, or of the whole file. With no `new`, it removes the file."""

    path: str
    new: str | None
    old: str | None = None
    everywhere: bool = False
    moves_to: str = ""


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
    is_powershell: bool = False


class Remarks(NamedTuple):
    """All are empty if guard has nothing to say."""

    refusal: str = ""
    to_agent: str = ""  # beside the call's own output
    to_user: str = ""


def edits_in_patch(patch: str) -> Iterator[Edit]:
    """Yield the edits of a patch in the format of Codex's models."""
    parts = re.split(r"(?m)^[ \t]*\*\*\* (Add|Update|Delete) File: (.+)\n?", patch.replace("\r\n", "\n"))
    for verb, path, body in zip(parts[1::3], map(str.strip, parts[2::3]), parts[3::3], strict=True):
        if verb != "Update":
            yield Edit(path, _lines(body, "+") if verb == "Add" else None)
            continue
        for hunk in re.split(r"(?m)^@@.*\n", body):
            if (old := _lines(hunk, "- ")) != (new := _lines(hunk, "+ ")):
                yield Edit(path, new, old)
        if moved := re.match(r"\*\*\* Move to: (.+)", body):
            yield Edit(path, None, moves_to=moved[1].strip())


def _lines(hunk: str, marks: str) -> str:
    return "".join(f"{line[1:]}\n" for line in hunk.splitlines() if line[:1] in marks)
