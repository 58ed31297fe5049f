"""The hook that the first release installed for Claude Code. Status 2 shows stderr, and blocks a call not yet made."""

import json
import os
import sys
from typing import NamedTuple

from guard._released.off_limits import why_off_limits
from guard.agents.after_call import after_call
from guard.agents.tool_call import AgentCall
from guard.core.redact import safe_text
from guard.store.store import Store

_OBJECTION = 2
_MAX_INPUT_BYTES = 64 << 20


class ToolCall(NamedTuple):
    """What an agent is about to do, or has just done."""

    event: str
    session: str
    folder: str
    path: str  # of an edit
    text: str  # an edit's old and new text, or a shell call's command
    seconds: float | None


def parse_call(data: bytes) -> ToolCall | None:
    """None for anything but the documented JSON. Unknown fields are ignored."""
    try:
        call = json.loads(data)
        tool = call.get("tool_input") or {}
        edits = [tool, *tool.get("edits", [])]
        texts = (edit.get(name, "") for edit in edits for name in ("command", "content", "old_string", "new_string"))
        path = tool.get("file_path") or tool.get("notebook_path") or ""
        words = call["hook_event_name"], call.get("session_id", ""), call.get("cwd") or os.getcwd(), path
        if any(b"\0" in os.fsencode(word) for word in words):
            return None
        seconds = None if call.get("duration_ms") is None else max(0.0, float(call["duration_ms"]) / 1000)
        event, session, folder, path = words
        return ToolCall(event, session, folder, path, "\n".join(filter(None, texts)), seconds)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        return None


def review_call(store: Store, agent: str, session: str, folder: str, command: str, seconds: float | None) -> str:
    return after_call(store, AgentCall(agent, "after", folder, command, session=session, seconds=seconds)).to_agent


def objection_to(call: ToolCall) -> str:
    if call.event == "PreToolUse" and call.path:
        return why_off_limits(Store(), os.path.join(call.folder, os.path.expanduser(call.path)), call.folder, call.text)
    if call.event in ("PostToolUse", "PostToolUseFailure"):
        return review_call(Store(), "claude", call.session, call.folder, call.text, call.seconds)
    return ""


def main() -> int:
    try:
        call = parse_call(sys.stdin.buffer.read(_MAX_INPUT_BYTES))
        objection = objection_to(call) if call else ""
    except Exception as error:
        # Trouble of guard's own must not stop the agent. On status 0 this goes to the debug log.
        print(f"guard: {safe_text(repr(error))}", file=sys.stderr)
        return 0
    if objection:
        print(objection, file=sys.stderr)
    return _OBJECTION if objection else 0


if __name__ == "__main__":
    sys.exit(main())
