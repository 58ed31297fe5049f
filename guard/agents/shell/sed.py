"""What the simplest `sed` scripts make of a text: `s/a/b/` and `/a/d`, with patterns that cannot backtrack far."""

import re
from collections.abc import Sequence

from guard.agents.shell.command import UNFORESEEN

_LONGEST_TEXT, _LONGEST_LINE, _LONGEST_SCRIPT = 64 << 10, 500, 300
_SUBSTITUTION = r"s([^\\\w\s])((?:\\.|(?!\1)[^\\])+)\1((?:\\.|(?!\1)[^\\&])*)\1(g?)"
_DELETION = r"/((?:\\.|[^\\/])+)/d"


def edited_by(scripts: Sequence[str], text: str, *, is_basic: bool) -> str:
    """Unforeseen for any other script. `is_basic` says that `+`, `?`, `(` and `|` are plain characters."""
    lines = text.splitlines(keepends=True)
    if len(text) > _LONGEST_TEXT or max(map(len, lines), default=0) > _LONGEST_LINE:
        return UNFORESEEN
    if sum(map(len, scripts)) > _LONGEST_SCRIPT or any(UNFORESEEN in script for script in scripts):
        return UNFORESEEN
    for script in map(str.strip, scripts):
        if (found := re.fullmatch(_DELETION, script)) and (pattern := _pattern(found[1], is_basic)):
            lines = [line for line in lines if not re.search(pattern, line)]
        elif (found := re.fullmatch(_SUBSTITUTION, script)) and (pattern := _pattern(found[2], is_basic)):
            if re.search(r"\\[^\Wnt]|\$", found[3]) or sum(map(len, lines)) > _LONGEST_TEXT:
                return UNFORESEEN
            new = re.sub(r"\\([^nt\\])", r"\1", found[3])
            lines = [re.sub(pattern, new, line, count=0 if found[4] else 1) for line in lines]
        else:
            return UNFORESEEN
    return "".join(lines)


def _pattern(written: str, is_basic: bool) -> str:
    """As Python writes it. Empty for anything but plain characters, `.`, `^`, `$` and one `.*`."""
    parts = []
    tokens = re.findall(r"\.\*|\\.|.", written)
    for index, token in enumerate(tokens):
        if token in (".", ".*") or (token, index) in (("^", 0), ("$", len(tokens) - 1)):
            parts.append(token)
        elif token in ("*", "[") or re.fullmatch(r"\\[\w(){}+?|<>]" if is_basic else r"\\\w|[(){}+?|^$]", token):
            return ""
        else:
            parts.append(re.escape(token[-1]))
    return "".join(parts) if parts.count(".*") < 2 else ""
