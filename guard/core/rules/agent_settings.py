"""Reads out of an agent's settings how they call guard."""

import json
import re

# The launcher, and the module that the first release named.
CALL_OF_GUARD = r"/guard-agent-hook\b|guard\.integrations\.agent_hook"


def calls_of_guard(text: bytes) -> object:
    """Equal for two texts under which the agent runs guard at the same events. All else is the user's own business."""
    try:
        settings = json.loads(text.removeprefix(b"\xef\xbb\xbf"))
        calls = {
            json.dumps([event, group.get("matcher"), handler], sort_keys=True)
            for event, groups in settings["hooks"].items()
            if isinstance(groups, list)
            for group in groups
            if isinstance(group, dict)
            for handler in group.get("hooks", [group])
            if re.search(CALL_OF_GUARD, json.dumps(handler))
        }
        switches = settings.get("hooksConfig") or {}
        is_off = settings.get("disableAllHooks") is True or switches.get("enabled") is False
        return calls, is_off, re.findall(CALL_OF_GUARD, json.dumps(switches))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return text  # a plugin, or settings that the agent cannot read either
