"""How each agent describes a tool call to its hooks, and how it takes their answer."""

import json
import os
from collections.abc import Callable, Mapping
from typing import Any

from guard.agents.shell.command import UNFORESEEN
from guard.agents.tool_call import AgentCall, Edit, Remarks, edits_in_patch
from guard.core.config.agent_table import KNOWN_AGENTS, PATCH_TOOLS, KnownAgent, Reply
from guard.core.rules.agents import usual_name

Json = dict[str, Any]

# The agents' tools differ in little but the spelling of these fields.
_PATH = ("file_path", "filePath", "path", "notebook_path")
_WHOLE_TEXT = ("content", "file_text", "new_source")
_OLD_TEXT = ("old_string", "oldString", "old_str", "oldText")
_NEW_TEXT = ("new_string", "newString", "new_str", "newText")
_EVERYWHERE = ("replace_all", "replaceAll", "allow_multiple", "change_all")
_PATCH = ("command", "patchText", "input", "patch")
_FOLDER = ("dir_path", "workdir", "directory", "working_directory", "cwd")
_BACKGROUND = ("run_in_background", "is_background", "isBackground", "detach", "fireAndForget")
_RESULT = ("tool_response", "toolResult", "tool_output", "error")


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


def _cursor_reply(remarks: Remarks, event: str) -> Json:
    if remarks.refusal:
        return {"permission": "deny", "agent_message": remarks.refusal, "user_message": remarks.refusal}
    return {"additional_context": remarks.to_agent}


def _vscode_reply(remarks: Remarks, event: str) -> Json:
    """The reason of a refusal is shown only to the user."""
    reply = _claude_reply(remarks, event)
    reply["hookSpecificOutput"]["additionalContext"] = remarks.refusal or remarks.to_agent
    return reply


REPLIES: dict[Reply, Callable[[Remarks, str], Json]] = {
    "claude": _claude_reply,
    "gemini": _gemini_reply,
    "copilot": _copilot_reply,
    "cursor": _cursor_reply,
    "vscode": _vscode_reply,
    "neutral": neutral_reply,
}


def caller_of(agent: str, body: Json) -> KnownAgent:
    """Return who is calling the hook that was written for `agent`. Cursor and VS Code run other agents' too."""
    named, editor = KNOWN_AGENTS[agent], KNOWN_AGENTS["vscode"]
    if "cursor_version" in body or "workspace_roots" in body:
        return KNOWN_AGENTS["cursor"]
    tool = _text(body, "tool_name", "toolName")
    is_own = tool in named.shell_tools + named.edit_tools
    return editor if not is_own and tool in editor.shell_tools + editor.edit_tools else named


def read_call(agent: str, body: Json) -> AgentCall | None:
    """Return the call, or None for a tool or an event that guard ignores. Raise ValueError if it is malformed."""
    caller, tool = caller_of(agent, body), _text(body, "tool_name", "toolName")
    results = [body[name] for name in _RESULT if name in body]
    event = (_text(body, "hook_event_name") or (caller.after[0] if results else caller.before)).lower()
    is_before, is_shell = event == caller.before.lower(), tool in caller.shell_tools
    is_after = event in map(str.lower, caller.after)
    if not ((is_shell and is_after) or (is_before and (is_shell or tool in caller.edit_tools))):
        return None
    given = body.get("tool_input", body.get("toolArgs")) or {}
    if isinstance(given, str):  # Copilot CLI passes a patch as it is, and earlier releases JSON as text
        given = {"patch": given} if tool in PATCH_TOOLS else json.loads(given)
    given, session = _object(given), _text(body, "session_id", "sessionId", "conversation_id")
    command, milliseconds = _text(given, "command") if is_shell else None, body.get("duration_ms")
    edits = [] if is_shell else _edits(tool, given)
    if caller.name == "gemini":  # it takes `@path` for `path`
        edits += [edit._replace(path=edit.path[1:]) for edit in edits if edit.path.startswith("@")]
    roots = body.get("workspace_roots")
    cwd = _text(body, "cwd") or (str(roots[0]) if roots and isinstance(roots, list) else "")
    return AgentCall(
        caller.name,
        "before" if is_before else "after",
        _folder(cwd, _text(given, *_FOLDER)),
        command,
        edits,
        session,
        f"{caller.name} {session} {_text(body, 'tool_use_id', 'tool_call_id') or command}",
        json.dumps(results),
        max(0, min(milliseconds, 10**9)) / 1000 if isinstance(milliseconds, int | float) else None,
        tool == "Monitor" or given.get("mode") == "async" or any(given.get(name) is True for name in _BACKGROUND),
        caller.runs_hook_files,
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
    edit_tool = PATCH_TOOLS[0] if "patch" in body else ""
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
    if tool in PATCH_TOOLS:
        return list(edits_in_patch(_text(given, *_PATCH)))
    if isinstance(given.get("replacements"), list):
        return [edit for each in given["replacements"] for edit in _edits("", _object(each))]
    path, parts = _text(given, *_PATH), given.get("edits")
    if tool == "Delete":
        return [Edit(path, None)]
    if given.keys() & _WHOLE_TEXT:
        return [Edit(path, UNFORESEEN if given.get("mode") == "append" else _text(given, *_WHOLE_TEXT))]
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
