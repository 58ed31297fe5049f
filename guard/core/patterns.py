"""`info/exclude` and `info/attributes`, read for their meaning."""

import re

_BOM = b"\xef\xbb\xbf"

# Agents' runtime files. Their settings, commands and instructions are not here: those can run code.
_AGENT_RUNTIME = rb"""(?x) (?:\*\*/|/)? (?:
    \.claude/ (?: worktrees | checkpoints | mailbox | routines/\.state | agent-memory-local | first-run
                | scheduled_tasks\.(?:lock|json) | agent-registry\.json | assistant-daemon-state\.json
                | settings\.local\.json )
  | \.(?:gemini|codex|cursor|opencode)/worktrees
  | \.aider (?: \* | \.(?:chat\.history\.md|input\.history|tags\.cache\.v[0-9*]) )
) (?:/\*{0,2})?"""


def meaning(line: bytes) -> bytes:
    """A line as git reads it: empty for a comment or a blank."""
    line = line.removeprefix(_BOM).removesuffix(b"\n").removesuffix(b"\r")
    if line.startswith(b"#"):
        return b""
    trimmed = line.rstrip(b" ")
    # A backslash keeps one trailing space.
    return trimmed + b" " if trimmed.endswith(b"\\") and trimmed != line else trimmed


def lines_of(text: bytes) -> list[bytes]:
    """Split at line feeds only, as git does."""
    return re.findall(rb"[^\n]*\n|[^\n]+", text)


def is_agent_runtime(pattern: bytes) -> bool:
    return re.fullmatch(_AGENT_RUNTIME, pattern) is not None


def exclude_patterns(text: bytes) -> list[bytes]:
    """The patterns that matter, in order."""
    # Git skips a byte order mark only at the start of the file.
    lines = lines_of(text.removeprefix(_BOM))
    patterns = (line if line.startswith(_BOM) else meaning(line) for line in lines)
    return [pattern for pattern in patterns if pattern and not is_agent_runtime(pattern)]


def attribute_lines(text: bytes) -> list[bytes]:
    lines = (line.strip(b" \t\r\n") for line in lines_of(text.removeprefix(_BOM)))
    # Spacing means nothing, except inside a quoted pattern.
    spaced = (line if line.startswith(b'"') else re.sub(rb"[ \t\r]+", b" ", line) for line in lines)
    return [line for line in spaced if line and not line.startswith(b"#")]


def transplant_excludes(source: bytes, onto: bytes) -> bytes:
    """The source's patterns, and the agents' runtime patterns that `onto` has besides."""
    known = {meaning(line) for line in lines_of(source)}
    lines = lines_of(onto)
    kept = [line for line in lines if not (m := meaning(line)) or m in known or is_agent_runtime(m)]
    if exclude_patterns(b"".join(kept)) == exclude_patterns(source):
        return b"".join(kept)
    extra = [line for line in lines if is_agent_runtime(meaning(line)) and meaning(line) not in known]
    separator = b"\n" if extra and source and not source.endswith(b"\n") else b""
    return source + separator + b"".join(extra)
