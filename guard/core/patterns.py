"""`info/exclude` and `info/attributes`, read for their meaning."""

import re
from itertools import groupby

_BOM = b"\xef\xbb\xbf"
_LONGEST_ATTRIBUTE_LINE = 2047

# Agents' runtime files. Shared settings, commands and instructions are not here: those can run code.
# Claude Code itself has git ignore its `settings.local.json`.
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


def exclude_patterns(text: bytes) -> list[frozenset[bytes]]:
    """The patterns that matter. The last match wins, so order counts only across a negation."""
    # Git skips a byte order mark only at the start of the file.
    lines = lines_of(text.removeprefix(_BOM))
    patterns = (line.removesuffix(b"\n") if line.startswith(_BOM) else meaning(line) for line in reversed(lines))
    distinct = (pattern for pattern in dict.fromkeys(patterns) if pattern and not is_agent_runtime(pattern))
    return [frozenset(run) for _, run in groupby(distinct, lambda pattern: pattern.startswith(b"!"))]


def attribute_lines(text: bytes) -> list[bytes]:
    lines = []
    for line in lines_of(text.removeprefix(_BOM)):
        bare = line.strip(b" \t\r\n")
        if not bare or bare.startswith(b"#"):
            continue
        # Spacing means nothing, except inside a quoted pattern and where it makes git skip a long line.
        if len(line) >= _LONGEST_ATTRIBUTE_LINE:
            lines.append(line)
        else:
            lines.append(bare if bare.startswith(b'"') else re.sub(rb"[ \t\r]+", b" ", bare))
    return lines


def transplant_excludes(source: bytes, onto: bytes) -> bytes:
    """The source's patterns, and the comments and agents' runtime patterns that `onto` has besides."""
    known_lines = {line.strip() for line in lines_of(source.removeprefix(_BOM))}
    known = {meaning(line) for line in lines_of(source)}
    kept = [line for line in lines_of(onto) if not (m := meaning(line)) or m in known or is_agent_runtime(m)]
    routine = (line.removeprefix(_BOM) for line in kept if not (m := meaning(line)) or is_agent_runtime(m))
    extra = [line for line in routine if line.strip() and line.strip() not in known_lines and line[:3] != _BOM]
    if not extra:
        return source
    if exclude_patterns(b"".join(kept)) == exclude_patterns(source):
        return b"".join(kept)
    return source + (b"\n" if source and not source.endswith(b"\n") else b"") + b"".join(extra)
