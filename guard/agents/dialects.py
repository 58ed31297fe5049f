"""How each agent describes a tool call to its hooks, and how it takes their answer. A new agent is one more row."""

import json
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from guard.agents.shell.command import UNFORESEEN
from guard.agents.tool_call import AgentCall, Edit, Remarks, edits_in_patch
from guard.core.rules.agents import usual_name

Json = dict[str, Any]

# The agents' tools differ in little but the spelling of these fields.
_PATH = ("file_path", "filePath", "path", "notebook_path")
_WHOLE_TEXT = ("content", "file_text", "new_source")
_OLD_TEXT, _NEW_TEXT = ("old_string", "oldString", "old_str"), ("new_string", "newString", "new_str")
_EVERYWHERE = ("replace_all", "replaceAll", "allow_multiple")
_PATCH = ("command", "patchText", "input", "patch")
_FOLDER = ("dir_path", "workdir")
_BACKGROUND = ("run_in_background", "is_background", "detach")
_PATCH_TOOL = "apply_patch"


class Dialect(NamedTuple):
    """One agent's side of the conversation."""

    shell_tools: tuple[str, ...]
    edit_tools: tuple[str, ...]
    before: str  # the names of its events
    after: tuple[str, ...]
    reply: Callable[[Remarks, str], Json]  # given the event's name
    runs_hook_files: bool = True


def _claude_reply(remarks: Remarks, event: str) -> Json:
    said = {"additionalContext": remarks.to_agent}
    if remarks.refusal:
        said = {"permissionDecision": "deny", "permissionDecisionReason": remarks.refusal}
    return {"hookSpecificOutput": {"hookEventName": event, **said}}


def _gemini_reply(remarks: Remarks, event: str) -> Json:
    if remarks.refusal:
        return {"decision": "deny", "reason": remarks.refusal}
    return {"systemMessage": remarks.to_user} if remarks.to_user else _claude_reply(remarks, event)


def _copilot_reply(remarks: Remarks, event: str) -> Json:
    if remarks.refusal:
        return {"permissionDecision": "deny", "permissionDecisionReason": remarks.refusal}
    return {"additionalContext": remarks.to_agent}


def neutral_reply(remarks: Remarks, event: str = "") -> Json:
    return {"decision": "deny" if remarks.refusal else "allow", "message": remarks.refusal or remarks.to_agent}


DIALECTS = {
    "claude": Dialect(
        ("Bash", "Monitor", "PowerShell"),
        ("Edit", "Write", "MultiEdit", "NotebookEdit"),
        "PreToolUse",
        ("PostToolUse", "PostToolUseFailure"),  # a command can write a file and then fail
        _claude_reply,
    ),
    "codex": Dialect(("Bash",), (_PATCH_TOOL,), "PreToolUse", ("PostToolUse",), _claude_reply),
    "gemini": Dialect(
        ("run_shell_command",),
        ("write_file", "replace"),
        "BeforeTool",
        ("AfterTool",),
        _gemini_reply,
        runs_hook_files=False,
    ),
    "opencode": Dialect(("bash",), ("write", "edit", "multiedit", _PATCH_TOOL), "before", ("after",), neutral_reply),
    "copilot": Dialect(
        ("bash",), ("create", "edit", _PATCH_TOOL), "preToolUse", ("postToolUse", "postToolUseFailure"), _copilot_reply
    ),
}


def read_call(agent: str, body: Json) -> AgentCall | None:
    """Return the call, or None for a tool or an event that guard ignores. Raise ValueError if it is malformed."""
    dialect, tool = DIALECTS[agent], _text(body, "tool_name", "toolName")
    given = body.get("tool_input", body.get("toolArgs")) or {}
    if isinstance(given, str):  # Copilot CLI passes a patch as it is, and earlier releases JSON as text
        given = {"patch": given} if tool == _PATCH_TOOL else json.loads(given)
    results = [body[name] for name in ("tool_response", "toolResult", "error") if name in body]
    event = _text(body, "hook_event_name") or (dialect.after[0] if results else dialect.before)
    is_before = event == dialect.before
    is_shell = tool in dialect.shell_tools
    if not (is_before or event in dialect.after) or not (is_shell or (is_before and tool in dialect.edit_tools)):
        return None
    given, session = _object(given), _text(body, "session_id", "sessionId")
    command, milliseconds = _text(given, "command") if is_shell else None, body.get("duration_ms")
    return AgentCall(
        agent,
        "before" if is_before else "after",
        _folder(_text(body, "cwd"), _text(given, *_FOLDER)),
        command,
        () if is_shell else _edits(tool, given),
        session,
        f"{agent} {session} {_text(body, 'tool_use_id') or command}",
        json.dumps(results),
        max(0, min(milliseconds, 10**9)) / 1000 if isinstance(milliseconds, int | float) else None,
        tool == "Monitor" or given.get("mode") == "async" or any(given.get(name) is True for name in _BACKGROUND),
        dialect.runs_hook_files,
        is_powershell=tool.lower() == "powershell",
    )


def read_neutral_call(body: Json) -> AgentCall:
    """Read a call in the form that `guard hook` documents."""
    moment, agent, session = _text(body, "event"), usual_name(_text(body, "agent") or "agent"), _text(body, "session")
    if moment not in ("before", "after"):
        raise ValueError('"event" must be "before" or "after"')
    if not body.keys() & {"command", "path", "patch"}:
        raise ValueError('it needs a "command", a "path" or a "patch"')
    command = _text(body, "command") if "command" in body else None
    edit_tool = _PATCH_TOOL if "patch" in body else ""
    return AgentCall(
        agent,
        "before" if moment == "before" else "after",
        _folder(_text(body, "cwd"), ""),
        command,
        _edits(edit_tool, body) if command is None else (),
        session,
        f"{agent} {session} {_text(body, 'id') or command}",
        _text(body, "output"),
    )


def _edits(tool: str, given: Json) -> list[Edit]:
    if tool == _PATCH_TOOL:
        return list(edits_in_patch(_text(given, *_PATCH)))
    path, parts = _text(given, *_PATH), given.get("edits")
    if given.keys() & _WHOLE_TEXT:
        return [Edit(path, _text(given, *_WHOLE_TEXT))]
    edits = map(_object, parts) if isinstance(parts, list) else [given]
    return [Edit(path, *_replacement(edit), any(edit.get(name) is True for name in _EVERYWHERE)) for edit in edits]


def _replacement(edit: Json) -> tuple[str, str | None]:
    """Return the new text and the old. With neither, all that is known is that the file is written."""
    return (_text(edit, *_NEW_TEXT), _text(edit, *_OLD_TEXT)) if edit.keys() & _NEW_TEXT else (UNFORESEEN, None)


def _object(value: object) -> Json:
    if not isinstance(value, dict):
        raise ValueError("a tool's input must be a JSON object")
    return value


def _text(fields: Mapping[str, Any], *names: str) -> str:
    """Return the first of these fields that is there, without lone surrogates, which no file name can hold."""
    name = next((name for name in names if fields.get(name) is not None), "")
    if name and not isinstance(fields[name], str):
        raise ValueError(f'"{name}" must be a string')
    return str(fields[name]).encode(errors="replace").decode() if name else ""


def _folder(cwd: str, within: str) -> str:
    folder = os.path.join(cwd, within) if within else cwd
    if not os.path.isabs(folder) or "\0" in folder:
        raise ValueError('"cwd" must be an absolute path')
    return folder
