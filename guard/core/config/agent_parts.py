"""The parts of an agent's settings that run programs or switch hooks off. Only these are on the surface.

A snapshot holds them in place of the file's text. So a new theme changes nothing, and no token beside them is kept.
"""

import json
import posixpath
import re
from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

from guard.core.config.agent_table import KNOWN_AGENTS, OWN_FILE, KnownAgent

MAX_SETTINGS_BYTES = 1 << 20
MAX_PARTS = 1000
# The launcher, and the module that the first release named.
CALL_OF_GUARD = r"/guard-agent-hook\b|guard\.integrations\.agent_hook"

# A `file` is one of guard's own, whole. `unreadable` stands for all of a file that does not parse.
PartKind = Literal["hook", "switch", "program", "file", "unreadable"]

# Keys of all the agents, since none gives another meaning to one of another's. A `*` is any name.
_HOOK_LISTS = ("hooks", "hooks.*")
_PROGRAMS = (
    "apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh", "otelHeadersHelper",
    "env.CLAUDE_CODE_SHELL", "env.CLAUDE_CODE_SHELL_PREFIX", "env.CLAUDE_CODE_PROCESS_WRAPPER", "env.BASH_ENV",
    "env.LD_PRELOAD", "notify", "tools.discoveryCommand", "tools.callCommand", "mcp.serverCommand", "shell",
    "shellPath", "shellCommandPrefix", "env.GIT_CONFIG_PARAMETERS", "env.GIT_CONFIG_GLOBAL", "env.GIT_CONFIG_SYSTEM",
)  # fmt: skip
# Other options of Node's, such as the size of its heap, are ordinary.
_LOADS_CODE = r"""(?:^|[\s"])(?:-r|--require|--import|--(?:experimental[-_])?loader)\b"""
# Git fails unless these agree with each other, so all are parts, and the rules say which matter.
_NUMBERED_GIT_SETTING = r"GIT_CONFIG_(?:COUNT|KEY_\d+|VALUE_\d+)"
# A table there is a program if it has a `command`.
_COMMAND_TABLES = (
    "statusLine", "subagentStatusLine", "ui.statusLine", "fileSuggestion", "mcpServers.*", "mcp_servers.*", "mcp.*",
    "formatter.*", "lsp.*",
)  # fmt: skip
_OFF_WHEN_SET = ("disableAllHooks", "hooksDisabled", "hooksConfig.disabled", "hooks.disabled", "env.CLAUDE_CODE_SIMPLE")
_OFF_WHEN_FALSE = (
    "hooksConfig.enabled", "hooks.enabled", "tools.enableHooks", "features.hooks", "features.codex_hooks",
    "hooks.state.*.enabled",
)  # fmt: skip
_TELLING_WORDS = rb"(?i)hook|command|helper|\\u"
_STRING_OR_COMMENT = r'(?s)("(?:[^"\\]|\\.?)*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)'
_SECRET_TABLES = ("env", "environment", "headers", "http_headers")


class Part(NamedTuple):
    """One setting. A hook is one item of the list at its keys."""

    kind: PartKind
    keys: tuple[str, ...]
    value: str  # as JSON with sorted keys

    @classmethod
    def of(cls, kind: PartKind, keys: tuple[str, ...], value: object) -> "Part":
        return cls(kind, keys, json.dumps(value, sort_keys=True, default=str))

    @property
    def name(self) -> str:
        return ".".join(self.keys) or "the whole file"

    @property
    def is_numbered_git_setting(self) -> bool:
        return re.fullmatch(rf"env\.{_NUMBERED_GIT_SETTING}", self.name) is not None

    @property
    def calls_guard(self) -> bool:
        return self.kind in ("hook", "file") and re.search(CALL_OF_GUARD, self.value) is not None


Parts = frozenset[Part]
# The first is for a file that may hold parts, to go by its words.
UNREADABLE, UNREADABLE_BUT_PLAIN = Part.of("unreadable", (), True), Part.of("unreadable", (), False)


def is_own_file(path: str) -> bool:
    return posixpath.basename(path).startswith(OWN_FILE + ".")


def is_unreadable(parts: Parts) -> bool:
    return UNREADABLE in parts or UNREADABLE_BUT_PLAIN in parts


def parse(path: str, text: bytes) -> dict[str, Any]:
    """Return all the settings in a file. Raise ValueError if there are none to be had."""
    source = text.decode("utf-8-sig", errors="replace")
    try:
        if path.endswith(".toml"):
            import tomllib

            return tomllib.loads(source)
        settings = json.loads(_without_comments(source).strip() or "{}")
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(settings, dict):
        raise ValueError("it holds no object")
    return settings


def _without_comments(source: str) -> str:
    """Line ends stay, so that an error names the right line."""
    return re.sub(_STRING_OR_COMMENT, lambda found: found[1] or " " + "\n" * found[0].count("\n"), source)


def parts_in(path: str, text: bytes) -> Parts:
    """Return the guarded parts of a settings file. `path`, as the agent names it, tells its format."""
    if len(text) > MAX_SETTINGS_BYTES:
        return frozenset({UNREADABLE})
    if is_own_file(path):
        return frozenset({Part.of("file", (), text.decode(errors="surrogateescape"))} if text else ())
    try:
        parts = frozenset(_parts_of(parse(path, text), has_events_at_the_top=path.endswith("/hooks.json")))
    except (ValueError, RecursionError):
        return frozenset({UNREADABLE if re.search(_TELLING_WORDS, text) else UNREADABLE_BUT_PLAIN})
    if len(parts) > MAX_PARTS or _is_switched_off_by_a_comment(path, text, parts):
        return frozenset({UNREADABLE})
    return parts


def has_stray_comments(agent: KnownAgent, text: bytes) -> bool:
    """Whether a file has comments that its agent rejects. Claude Code, for one, then passes over the whole file."""
    source = text.decode(errors="replace")
    return agent.file.endswith(".json") and not agent.reads_comments and _without_comments(source) != source


def _is_switched_off_by_a_comment(path: str, text: bytes, parts: Parts) -> bool:
    """The file's folder can have any name, so guard's hooks in it tell whose it is."""
    names = {name for part in parts for name in re.findall(r"/guard-agent-hook'? (\w+)", part.value)}
    agents = (KNOWN_AGENTS[name] for name in names & KNOWN_AGENTS.keys())
    return any(path.endswith(agent.file) and has_stray_comments(agent, text) for agent in agents)


def _parts_of(settings: dict[str, Any], *, has_events_at_the_top: bool) -> Iterator[Part]:
    for keys, value in _values_at(settings, ("*", "hooks.*") if has_events_at_the_top else _HOOK_LISTS):
        if isinstance(value, list):
            yield from (Part.of("hook", keys, item) for item in value if isinstance(item, dict))
    for keys, value in _values_at(settings, _PROGRAMS):
        if value and value != "/dev/null":
            yield Part.of("program", keys, value)
    for keys, value in _values_at(settings, ("env.*",)):
        loads_code = keys[-1] == "NODE_OPTIONS" and re.search(_LOADS_CODE, str(value))
        if loads_code or re.fullmatch(_NUMBERED_GIT_SETTING, keys[-1]):
            yield Part.of("program", keys, value)
    for keys, value in _values_at(settings, _COMMAND_TABLES):
        if isinstance(value, dict) and value.get("command"):
            yield Part.of("program", keys, value)
    for keys, value in _values_at(settings, _OFF_WHEN_SET):
        if value:
            yield Part.of("switch", keys, value)
    for keys, value in _values_at(settings, _OFF_WHEN_FALSE):
        if value is False:
            yield Part.of("switch", keys, value)


def _values_at(settings: dict[str, Any], patterns: Collection[str]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for pattern in patterns:
        found: list[tuple[tuple[str, ...], Any]] = [((), settings)]
        for wanted in pattern.split("."):
            tables = ((keys, table) for keys, table in found if isinstance(table, dict))
            found = [((*keys, key), table[key]) for keys, table in tables for key in table if wanted in (key, "*")]
        yield from found


def encode(parts: Collection[Part]) -> bytes:
    """The content of a snapshot's entry. Baselines hold its digest, so its form is fixed."""
    return "".join(json.dumps(part) + "\n" for part in sorted(parts)).encode()


def decode(content: bytes) -> Parts:
    return frozenset(Part(kind, tuple(keys), value) for kind, keys, value in map(json.loads, content.splitlines()))


def without_guard(parts: Parts) -> Parts:
    """Take guard's hooks out. A group that also holds a hook of the user's stays, with that hook."""
    kept = {part for part in parts if not part.calls_guard}
    for part in parts - kept:
        group = json.loads(part.value) if part.kind == "hook" else {}
        handlers = group["hooks"] if isinstance(group.get("hooks"), list) else []
        if others := [each for each in handlers if not re.search(CALL_OF_GUARD, json.dumps(each))]:
            kept.add(Part.of("hook", part.keys, {**group, "hooks": others}))
    return frozenset(kept)


def readable(parts: Parts) -> str:
    """Return a line for each part, without the values of variables and headers."""

    def plain(table: dict[str, Any]) -> dict[str, Any]:
        for key, value in table.items():
            if key in _SECRET_TABLES and isinstance(value, dict):
                table[key] = sorted(value)
            elif key in ("args", "command") and isinstance(value, list):
                table[key] = " ".join(map(str, value))  # so that redaction sees a flag beside its value
        return table

    lines = []
    for part in sorted(parts):
        value = json.loads(part.value, object_hook=plain)
        if part.kind == "unreadable":
            lines.append("[settings that guard cannot read]")
        else:
            lines.append(value if part.kind == "file" else f"{part.name} = {json.dumps(value, ensure_ascii=False)}")
    return "\n".join(lines)
