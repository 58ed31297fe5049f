"""Edits the text of `config.toml`: a destination, or one setting. The user's comments and layout stay."""

import re
from collections.abc import Mapping
from typing import Any

import tomlkit

from guard.core.records.settings import parse_settings

_BOM = "\ufeff"
_UP_TO_A_COMMENT = r"""(?>(?:[^"'#]|"(?:\\.|[^"\\])*"|'[^']*')*)(?=#)"""


def with_table(text: bytes, table: Mapping[str, Any]) -> bytes:
    addition = tomlkit.dumps({"alerts": [dict(table)]})
    parse_settings(addition.encode(errors="surrogateescape"), "the arguments")
    document, alerts = _parsed(text)
    if isinstance(alerts, tomlkit.items.Array):
        alerts.append(dict(table))
        return _saved_like(text, document.as_string())
    before = document.as_string()
    if before:
        before += "\n" if before.endswith("\n") else "\n\n"
    return _saved_like(text, before + addition)


def without_table(text: bytes, index: int, path: str) -> bytes:
    document, alerts = _parsed(text)
    old = document.as_string().splitlines(keepends=True)
    del alerts[index]
    new = document.as_string().splitlines(keepends=True)
    # tomlkit drops a table's comments with it, and those above the next table too.
    kept_above = len(new) - _length_of_common_end(old, new)
    kept_above = next((n for n in range(kept_above, len(old)) if old[n].lstrip().startswith("[")), kept_above)
    removed = old[kept_above : kept_above + len(old) - len(new)]
    plain = _saved_like(text, "".join(new))
    with_comments = _saved_like(text, "".join((*new[:kept_above], *map(_comment_in, removed), *new[kept_above:])))
    return with_comments if parse_settings(with_comments, path) == parse_settings(plain, path) else plain


def _length_of_common_end(old: list[str], new: list[str]) -> int:
    length = 0
    while length < min(len(old), len(new)) and old[-1 - length] == new[-1 - length]:
        length += 1
    return length


def with_setting(text: bytes, section: str, name: str, value: object) -> bytes:
    document = _parsed(text)[0]
    table = document.setdefault(_as_typed(document, section), tomlkit.table())
    table[_as_typed(table, name)] = value
    return _saved_like(text, document.as_string())


def _as_typed(table: Mapping[str, Any], name: str) -> str:
    return next((key for key in table if key.strip().lower() == name), name)


def _parsed(text: bytes) -> tuple[tomlkit.TOMLDocument, Any]:
    """Return the document, and its destinations under whatever letter case they have."""
    document = tomlkit.parse(text.decode("utf-8-sig"))
    return document, document.get(_as_typed(document, "alerts"))


def _saved_like(original: bytes, text: str) -> bytes:
    text = re.sub(r"\r?\n", "\r\n", text) if b"\r\n" in original else text
    return ((_BOM if original.startswith(_BOM.encode()) else "") + text).encode()


def _comment_in(line: str) -> str:
    if not line.strip() or line.lstrip().startswith("#"):
        return line
    setting = re.match(_UP_TO_A_COMMENT, line)
    return line[setting.end() :] if setting else ""
