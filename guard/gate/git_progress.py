"""What the gate's git has done so far, by its own trace. That can clear a git which only ran while a change stood."""

import json
import os
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from guard.core.config import is_identity
from guard.core.gate import GATE_EVENTS
from guard.store.reverts import Span
from guard.system.files import read_or_empty
from guard.system.processes import uptime_at

_MAX_TRACE_BYTES = 1 << 20


class Progress(NamedTuple):
    """Of one git process."""

    command: str
    had_read_config: float | None  # the uptime by which it had
    hooks_started: frozenset[str]

    def clears(self, span: Span) -> bool:
        """Whether the change cannot have altered this command. Only a few cases are sure.

        Hooks, filters and helpers read config for themselves, and one hook can call another. A command such as
        `cherry-pick` reads config again half way.
        """
        if self.command not in ("commit", "push"):
            return False
        ran_only_the_gate = self.hooks_started <= set(GATE_EVENTS)
        if span.is_new_pre_commit:
            return ran_only_the_gate
        came_later = self.had_read_config is not None and self.had_read_config < span.since
        return came_later and (is_identity(span.key) or (span.key == "core.hookspath" and ran_only_the_gate))


def progress_of(pid: int, trace_name: str) -> Progress | None:
    """None where there is no /proc, or no trace in the `event` format that reaches as far as a hook."""
    try:
        events = [json.loads(line, strict=False) for line in os.fsdecode(_open_trace(pid, trace_name)).split("\n")[:-1]]
        commands = [event["name"] for event in events if event["event"] == "cmd_name"]
        hooks = frozenset(event["hook_name"] for event in events if event.get("child_class") == "hook")
        times = (uptime_at(datetime.fromisoformat(event["time"]).timestamp()) for event in events if _is_at_work(event))
        return Progress(commands[-1], next(times, None), hooks) if hooks else None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _open_trace(pid: int, name: str) -> bytes:
    """Through git's own descriptor, since the watcher has probably removed the file."""
    with suppress(OSError):  # the git has ended, or this is no Linux
        for fd in os.listdir(f"/proc/{pid}/fd"):
            link = f"/proc/{pid}/fd/{fd}"
            if os.readlink(link).removesuffix(" (deleted)").endswith(f"/{name}"):
                return read_or_empty(link, _MAX_TRACE_BYTES, follow=True)
    return b""


def _is_at_work(event: dict[str, Any]) -> bool:
    """Git needs its config to read the index or to reach a remote. A pager, say, is started before that."""
    has_read_index = (event["event"], event.get("label")) == ("region_leave", "do_read_index")
    return has_read_index or event.get("child_class", "").startswith(("transport/", "remote-"))
