"""Adds guard's hooks to Claude Code's user settings, and takes them out. All else in the file is kept."""

import json
import os
import shlex
from typing import Any

from guard.core.errors import GuardError
from guard.core.redact import escape
from guard.setup.user_files import Files, text_of
from guard.system.interpreter import python_command

_MODULE = "guard.integrations.agent_hook"
_MATCHERS = {
    "PreToolUse": "Edit|Write|MultiEdit|NotebookEdit",
    "PostToolUse": "Bash|PowerShell",
    # A command can write a file and then fail.
    "PostToolUseFailure": "Bash|PowerShell",
}
_TIMEOUT_SECONDS = 20


def settings_path() -> str:
    folder = os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")
    return os.path.realpath(f"{folder}/settings.json")


def _load() -> dict[str, Any]:
    try:
        settings = json.loads((text_of(settings_path()) or b"").strip() or b"{}")
        for groups in (settings.get("hooks") or {}).values():
            for group in groups:
                list(map(_is_ours, group.get("hooks", [])))
    except (ValueError, RecursionError) as error:
        problem = f"is not valid JSON ({error})"
    except (AttributeError, TypeError):
        problem = "does not list its hooks as Claude Code expects"
    else:
        return dict(settings)
    raise GuardError(f"{escape(settings_path())} {problem}.", "Correct it, then run the command again.")


def _is_ours(handler: dict[str, Any]) -> bool:
    return _MODULE in str(handler.get("command", ""))


def installed_commands() -> set[str]:
    if _MODULE.encode() not in (text_of(settings_path()) or b""):
        return set()
    groups = (group for groups in (_load().get("hooks") or {}).values() for group in groups)
    return {handler["command"] for group in groups for handler in group.get("hooks", []) if _is_ours(handler)}


def hooks_are_disabled() -> bool:
    return _load().get("disableAllHooks") is True


def _without_ours(settings: dict[str, Any]) -> dict[str, Any]:
    """A group, an event or the whole table goes only if taking guard out has emptied it."""
    events = {}
    for event, groups in (settings.get("hooks") or {}).items():
        kept = []
        for group in groups:
            others = [handler for handler in group.get("hooks", []) if not _is_ours(handler)]
            if others == group.get("hooks", []):
                kept.append(group)
            elif others:
                kept.append({**group, "hooks": others})
        if kept or not groups:
            events[event] = kept
    if events == (settings.get("hooks") or {}):
        return settings
    return {**settings, "hooks": events} if events else {key: v for key, v in settings.items() if key != "hooks"}


def _file(settings: dict[str, Any]) -> Files:
    text = json.dumps(settings, indent=2, ensure_ascii=False) + "\n"
    return {settings_path(): text.encode(errors="backslashreplace")} if settings != _load() else {}


def plan_hooks() -> Files:
    # One string for a shell, which every release of Claude Code takes.
    handler = {"type": "command", "command": shlex.join(python_command(_MODULE)), "timeout": _TIMEOUT_SECONDS}
    wanted = {event: {"matcher": matcher, "hooks": [handler]} for event, matcher in _MATCHERS.items()}
    settings = _load()
    if all(group in (settings.get("hooks") or {}).get(event, []) for event, group in wanted.items()):
        return {}
    settings = _without_ours(settings)
    events = settings.get("hooks") or {}
    return _file({**settings, "hooks": events | {e: [*events.get(e, []), group] for e, group in wanted.items()}})


def plan_no_hooks() -> Files:
    return _file(_without_ours(_load())) if installed_commands() else {}
