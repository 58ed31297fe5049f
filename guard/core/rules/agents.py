"""How to recognise a coding agent's process."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from guard.core.text.redact import safe_text

BUILT_IN_PROCESSES = (
    "claude", "codex", "cursor-agent", "gemini", "aider", "opencode", "copilot", "amp", "goose", "qwen", "droid",
    "kimi", "kimi-code", "cline", "pi", "crush", "auggie", "kiro-cli",
)  # fmt: skip

# Their value is the agent's name. `guard run` sets the first.
_NAMING_MARKERS = ("GUARD_AGENT", "AI_AGENT")
# Variable, the value that it must have (None for any), and the agent. Left out on purpose, because
# people's terminals carry them too: CLAUDECODE, CURSOR_TRACE_ID, GOOSE_PROVIDER, COPILOT_MODEL, REPL_ID.
_MARKERS: tuple[tuple[str, str | None, str], ...] = (
    ("AGENT", "amp", "amp"),
    ("AGENT", "goose", "goose"),
    ("AMP_CURRENT_THREAD_ID", None, "amp"),
    ("CLAUDE_CODE_CHILD_SESSION", None, "claude"),
    ("CLAUDE_CODE_SESSION_ID", None, "claude"),
    ("CODEX_THREAD_ID", None, "codex"),
    ("CODEX_CI", None, "codex"),
    ("CODEX_SANDBOX", None, "codex"),
    ("CODEX_SANDBOX_NETWORK_DISABLED", None, "codex"),
    ("CURSOR_AGENT", None, "cursor"),
    ("CURSOR_EXTENSION_HOST_ROLE", "agent-exec", "cursor"),
    ("GEMINI_CLI", None, "gemini"),
    ("OR_APP_NAME", "aider", "aider"),
    ("OPENCODE", None, "opencode"),
    ("OPENCODE_CLIENT", None, "opencode"),
    ("COPILOT_CLI", None, "copilot"),
    ("COPILOT_AGENT_SESSION_ID", None, "copilot"),
    ("GOOSE_TERMINAL", None, "goose"),
    ("QWEN_CODE", None, "qwen"),
    ("QWEN_CODE_SESSION_ID", None, "qwen"),
    ("PI_CODING_AGENT", None, "pi"),
)
MARKER_VARIABLES = tuple(dict.fromkeys((*_NAMING_MARKERS, *(variable for variable, _, _ in _MARKERS))))

_SWITCHED_OFF = ("", "0", "false")
# Linux keeps this much of a process's name.
_NAME_LENGTH = 15


class Agent(NamedTuple):
    """Its text is already redacted and escaped."""

    name: str
    evidence: str


def usual_name(given: str) -> str:
    """Return the one name for an agent. Claude Code also calls itself `claude-code_VERSION_agent`, for one."""
    known = re.match(rf"(?:github-)?({'|'.join(BUILT_IN_PROCESSES)})(-code|-cli)?([_@/]|$)", given.strip().lower())
    return known[1] if known else safe_text(given)[:40]


def agent_of(variables: Mapping[str, str], names: Sequence[str], processes: Sequence[str] | None) -> Agent | None:
    """Return the agent that a process runs under, if any.

    `names` are those of the process and its ancestors. `processes` replaces the built-in names.
    """
    values = {variable: value.strip().lower() for variable, value in variables.items()}
    markers = [(variable, None, "") for variable in _NAMING_MARKERS]
    for variable, wanted, name in (*markers, *_MARKERS):
        value = values.get(variable, "")
        if value not in _SWITCHED_OFF and wanted in (None, value):
            return Agent(name or usual_name(variables[variable]), f"the variable {variable} is set")

    known: dict[str, str] = {}
    for name in BUILT_IN_PROCESSES if processes is None else map(str.strip, processes):
        known |= {name.lower()[:_NAME_LENGTH]: name, name.lower(): name}
    for name in names:
        # npm packages name their binaries `claude.exe` on every system.
        if found := known.get(name.lower().removesuffix(".exe")):
            return Agent(usual_name(found), f"it runs under the process {safe_text(name)}")
    return None
