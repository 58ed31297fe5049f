"""Adds and removes `[[alerts]]` tables in the text of `config.toml`. The user's comments and layout stay."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from guard.core.errors import UsageError
from guard.core.settings import parse_settings

_HEADER = rb"""(?i)(?:\xef\xbb\xbf)?[ \t]*\[\[[ \t]*["']?alerts["']?[ \t]*\]\]"""
_BEFORE_COMMENT = rb"""(?>(?:[^"'#]|"(?:\\.|[^"\\])*"|'[^']*')*)(?=#)"""


def with_table(text: bytes, table: Mapping[str, Any], path: str) -> bytes:
    """JSON's strings and lists are also TOML's."""
    lines = ["[[alerts]]", *(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items())]
    newline = b"\r\n" if b"\r\n" in text else b"\n"
    gap = newline * (1 if text.endswith(b"\n") else 2) if text else b""
    addition = b"".join(line.encode(errors="surrogateescape") + newline for line in lines)
    parse_settings(addition, "the arguments")
    try:
        parse_settings(text + gap + addition, path)
    except UsageError:
        fix = "Add the destination there with an editor, then run: guard accept --settings"
        raise UsageError(
            f"{path} does not write its destinations as [[alerts]], so none can be appended.", fix
        ) from None
    return text + gap + addition


def without_table(text: bytes, index: int, path: str) -> bytes:
    """Cuts by lines, and lets the parser confirm that this destination went and nothing else."""
    settings, lines = parse_settings(text, path), text.splitlines(keepends=True)
    wanted = settings._replace(alerts=settings.alerts[:index] + settings.alerts[index + 1 :])
    starts = [number for number, line in enumerate(lines) if re.match(_HEADER, line)]
    if len(starts) == len(settings.alerts):
        start = starts[index]
        end = next((n for n in range(start + 1, len(lines)) if lines[n].lstrip().startswith(b"[")), len(lines))
        rest = b"".join([*lines[:start], *map(_comment_of, lines[start:end]), *lines[end:]])
        with suppress(UsageError):
            if parse_settings(rest, path) == wanted:
                return rest
    fix = "Remove it there with an editor, then run: guard accept --settings"
    raise UsageError(f"{path} does not write that destination as a plain [[alerts]] table.", fix)


def _comment_of(line: bytes) -> bytes:
    if not line.strip() or line.lstrip().startswith(b"#"):
        return line
    setting = re.match(_BEFORE_COMMENT, line)
    return line[setting.end() :] if setting else b""
