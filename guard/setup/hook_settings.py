"""Adds guard's hooks to a settings file in Claude Code's shape, and takes them out. All else in the file is kept."""

import json
import re
from typing import Any

from guard.core.errors import GuardError
from guard.core.rules.agents import CALL_OF_GUARD
from guard.core.text.redact import escape
from guard.setup.user_files import Files, text_of

AgentSettings = dict[str, Any]


def load(path: str) -> AgentSettings:
    text = (text_of(path) or b"").removeprefix(b"\xef\xbb\xbf").strip()
    try:
        settings = json.loads(text or b"{}")
        list(map(_is_ours, handlers_in(settings)))
    except (ValueError, RecursionError) as error:
        has_comments = re.search(rb"(?m)^\s*/[/*]|[,{\[]\s*/[/*]", text)
        problem = "has comments, which guard would lose" if has_comments else f"is not valid JSON ({error})"
    except (AttributeError, TypeError):
        problem = "does not list its hooks as its agent expects"
    else:
        return dict(settings)
    raise GuardError(f"{escape(path)} {problem}.", "Correct it, then run the command again.")


def _groups(value: Any) -> Any:
    """Gemini CLI has kept switches and lists of names beside its events."""
    is_switch = isinstance(value, bool) or (isinstance(value, list) and all(isinstance(each, str) for each in value))
    return [] if is_switch else value


def handlers_in(settings: AgentSettings) -> list[dict[str, Any]]:
    groups = (group for value in (settings.get("hooks") or {}).values() for group in _groups(value))
    return [handler for group in groups for handler in group.get("hooks", [])]


def _is_ours(handler: dict[str, Any]) -> bool:
    return re.search(CALL_OF_GUARD, str(handler.get("command", ""))) is not None


def commands_in(path: str) -> set[str]:
    return {handler["command"] for handler in handlers_in(load(path)) if _is_ours(handler)}


def _without_ours(settings: AgentSettings) -> AgentSettings:
    """A group, an event or the whole table goes only if taking guard out has emptied it."""
    events = {}
    for event, groups in (settings.get("hooks") or {}).items():
        kept = []
        for group in _groups(groups):
            others = [handler for handler in group.get("hooks", []) if not _is_ours(handler)]
            if others == group.get("hooks", []):
                kept.append(group)
            elif others:
                kept.append({**group, "hooks": others})
        if kept or not _groups(groups):
            events[event] = kept or groups
    if events == (settings.get("hooks") or {}):
        return settings
    return {**settings, "hooks": events} if events else {key: v for key, v in settings.items() if key != "hooks"}


def _file(path: str, settings: AgentSettings) -> Files:
    text = json.dumps(settings, indent=2, ensure_ascii=False) + "\n"
    return {path: text.encode(errors="backslashreplace")} if settings != load(path) else {}


def with_hooks(path: str, wanted: dict[str, Any]) -> Files:
    """`wanted` has one group for each event."""
    settings = load(path)
    if all(group in (settings.get("hooks") or {}).get(event, []) for event, group in wanted.items()):
        return {}
    settings = _without_ours(settings)
    events = settings.get("hooks") or {}
    return _file(path, {**settings, "hooks": events | {e: [*events.get(e, []), group] for e, group in wanted.items()}})


def without_hooks(path: str) -> Files:
    return _file(path, _without_ours(load(path)))
