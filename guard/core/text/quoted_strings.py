"""Finds the quoted strings of a script that are only data, so that a mask over one of them hides no code."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

RUNS_CODE = r"(?:ba|da|k|z)?sh|python[\d.]*|perl|ruby|node|curl|wget|nc|rm|env|sudo|system|exec|eval|spawn|require|load"
# One whose end is plain to see, as in "$(dirname "$0")".
_SUBSTITUTION = r"""\$\((?:[^()'"`#\\\n]|"[^()'"`\\\n]{0,200}+"|'[^'\n]{0,200}+'){0,200}\)|\$\{[^{}'"\n]{0,200}+\}"""
_TOKEN = rf"""\\.|'[^'\n]*+'|"(?>(?:{_SUBSTITUTION}|[^"\\\n]|\\.){{0,10000}})"|["'\n]|(?<!\S)\#|[}})`]"""
_LOOKS_LIKE_CODE = (
    rf"[$<>]\(|`|[$#@]\{{|[;|] |[;,&|+] ?[\w.]{{1,60}}+\([^()]{{0,200}}+[()]"
    rf"|(?:\A|[;&|(!]) *+(?:(?:{RUNS_CODE})(?![^\s;&|])|[~.]{{0,2}}/)"
)
# A variable where a command stands, handed to one that runs it, or piped into a shell.
_RUN_VARIABLE = (
    r"""(?m)(?:(?<!\\\n)^|[;&|(`]|\b(?:eval|exec|then|else|do|sudo|env|source)\b|[ \t]-c)[ \t]*+"?\$\{?(\w++)"""
    r"""|\$\{?(\w++)\}?"?[ \t]*+\|[ \t]*+(?:ba|da|k|z)?sh\b|\b(?:eval|exec|system)\((\w++)"""
)


class Quoted(NamedTuple):
    """Where the text between two quotes lies."""

    start: int
    end: int
    is_sure: bool  # otherwise the quotes may be paired wrongly, and this may be the code between two strings


def quoted_strings(text: str, *, is_sure: bool = True) -> Iterator[Quoted]:
    """Those on one line. After a string that spans lines or whose end is in doubt, no pairing is sure."""
    is_comment = False
    for token in re.finditer(_TOKEN, text):
        found = token[0]
        if found in ("#", "\n", "}", ")", "`"):
            is_comment = found == "#"  # in `${name:- #}` it begins none
        elif found in ("'", '"'):
            is_sure = is_sure and is_comment
        elif found[0] == "'":
            has_escaped_quote = text[token.start() - 1 : token.start()] == "$" and found.endswith("\\'")
            is_sure = is_sure and not has_escaped_quote
            yield Quoted(token.start() + 1, token.end() - 1, is_sure)
        elif found[0] == '"':
            rest = re.sub(_SUBSTITUTION, "", found)
            is_sure = is_sure and not re.search(r"\$[({]", rest) and rest.count("`") % 2 == 0
            yield Quoted(token.start() + 1, token.end() - 1, is_sure)


def looks_like_code(content: str, quote: str) -> bool:
    expands = quote == '"' and re.search(r"(?<![\\$])\$[A-Za-z_@*]", content)
    return bool(expands or re.search(_LOOKS_LIKE_CODE, content))


@lru_cache(maxsize=1)  # asked for each secret of one text
def variables_run_in(text: str) -> set[str]:
    """The names of those whose values the script runs as code."""
    return {"".join(names) for names in re.findall(_RUN_VARIABLE, text)}
