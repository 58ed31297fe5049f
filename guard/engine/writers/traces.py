"""Reads what one git process wrote to its trace2 file, in the `event` or the `normal` format.

Any process of the user can write such a file, so nothing in one is taken to be well-formed.
"""

import json
import os
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from guard.engine.writers.process import KEPT_VARIABLES, Process, bounded
from guard.system.files import has_proc

# Git reports this one too. A trace without it was made under somebody else's `trace2.envVars`.
CANARY_VARIABLE = "HOME"
TRACED_VARIABLES = (*KEPT_VARIABLES, CANARY_VARIABLE)

_NAME = r"(\d{8}T\d{6}\.\d{6}Z)-(?:H[0-9a-f]{8}|Localhost)-P([0-9a-f]{8})(?:\.\d+)?"
_WANTED_EVENT = r'(?m)^\{"event":"(?:start|cmd_ancestry|def_repo|cmd_name|def_param|exit|signal)".*$'
_COMMAND_EVENT = rb'\n\{"event":"cmd_name",[^\n]*?"name":"([a-z][a-z0-9-]*)"'
# Atomic groups, because possessive ones misbehave before Python 3.11.5.
_QUOTED_WORD = r"(?>(?:'[^']*+'|\\.|[^\s'\\])+)"
_NORMAL_LINE = rf"(?m)^(?:\d\d:\S++ \S++ ++)?(?:start((?>(?: {_QUOTED_WORD})*))|(\w++) (.*+))$"


class Trace(NamedTuple):
    """What one git process reported of itself."""

    process: Process  # its folder is the working tree that git found, if it found one
    command: str  # the built-in command; empty until git has said
    started: float
    ended: float | None  # None while it runs, or if it was killed
    succeeded: bool


def is_trace_name(name: str) -> bool:
    return re.fullmatch(_NAME, name, re.ASCII) is not None


def named_command(content: bytes) -> str:
    """The built-in command of a trace in the `event` format, found without reading the rest. Empty in doubt."""
    names = re.findall(_COMMAND_EVENT, content) if content.startswith(b"{") else []
    return names[-1].decode() if names else ""


def parse_trace(name: str, content: bytes) -> Trace | None:
    """Return the trace in a file of this name and content, or None if it is no trace."""
    named = re.fullmatch(_NAME, name, re.ASCII)
    text = os.fsdecode(content)
    try:
        if named is None:
            return None
        events = _json_events(text) if text.startswith("{") else _normal_events(text)
        return _trace_of(int(named[2], 16), datetime.fromisoformat(named[1]).timestamp(), events)
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return None


def _json_events(text: str) -> Iterator[dict[str, Any]]:
    for line in re.findall(_WANTED_EVENT, text):
        if line.endswith("}"):  # the last line may be half written
            yield json.loads(line, strict=False)


def _normal_events(text: str) -> Iterator[dict[str, Any]]:
    for words, event, rest in re.findall(_NORMAL_LINE, text):
        if words:
            quoted = re.findall(_QUOTED_WORD, words)
            yield {"event": "start", "argv": [re.sub(r"'([^']*+)'|\\(.)", r"\1\2", word) for word in quoted]}
        elif event == "cmd_ancestry":
            yield {"event": event, "ancestry": rest.split(" <- ")}
        elif event == "worktree":
            yield {"event": "def_repo", "worktree": rest}
        elif event == "cmd_name":
            yield {"event": event, "name": rest.partition(" ")[0]}
        elif event == "def_param" and (found := re.fullmatch(r"(?:scope:\w+ )?(\w+)=(.*)", rest)):
            yield {"event": event, "param": found[1], "value": found[2]}
        elif event in ("exit", "signal") and (found := re.fullmatch(r"elapsed:([\d.]+) code:(-?\d+)", rest)):
            yield {"event": event, "t_abs": found[1], "code": int(found[2])}


def _trace_of(pid: int, started: float, events: Iterator[dict[str, Any]]) -> Trace:
    first: dict[str, dict[str, Any]] = {}
    variables: dict[str, str] = {}
    command = ""
    for event in events:
        first.setdefault(event["event"], event)
        if event["event"] == "def_param" and event["param"] in TRACED_VARIABLES:
            variables.setdefault(event["param"], _text(event["value"]))
        elif event["event"] == "cmd_name" and not _text(event["name"]).startswith("_"):
            command = event["name"]
    argv = bounded(list(map(_text, first["start"]["argv"]))) if "start" in first else ()
    names = tuple(map(_text, first["cmd_ancestry"]["ancestry"])) if "cmd_ancestry" in first else ()
    folder = _text(first["def_repo"]["worktree"]) if "def_repo" in first else ""
    # Without /proc, git reports ancestors only from 2.54, and Apple's is older.
    is_whole = bool(variables.pop(CANARY_VARIABLE, "") and (names or not has_proc()))
    end = first.get("exit") or first.get("signal")
    ended = started + float(end["t_abs"]) if end else None
    succeeded = "exit" in first and first["exit"]["code"] == 0
    return Trace(Process(pid, argv, folder, variables, names, is_whole), command, started, ended, succeeded)


def _text(value: object) -> str:
    """Raises for what no command line, path or variable can hold."""
    if not isinstance(value, str) or b"\0" in os.fsencode(value):
        raise TypeError
    return value
