"""What a plain `sed` script makes of a text: `s`, `d`, `a` and `i`, each with at most one address."""

import re
from collections.abc import Sequence

from guard.agents.shell.command import UNFORESEEN

_LONGEST_TEXT, _LONGEST_SCRIPT = 64 << 10, 500
# A pattern with several stars can backtrack for ever, so its worst case is worked out first.
_MOST_MATCHING_STEPS = 5_000_000
_COMMAND = (
    r"[\s;]*(?:(?P<line>[0-9]{1,6}|\$)|/(?P<address>(?:\\.|[^\\/])+)/)?\s*"
    r"(?:(?P<delete>d)|(?P<side>[ai])\\?\s*(?P<text>.+)"
    r"|s(?P<mark>[^\\\w\s])(?P<old>(?:\\.|(?!(?P=mark))[^\\])+)(?P=mark)"
    r"(?P<new>(?:\\.|(?!(?P=mark))[^\\])*)(?P=mark)(?P<all>g?))\s*(?:;|$)"
)


def edited_by(scripts: Sequence[str], text: str, *, is_basic: bool) -> str:
    """Unforeseen for any other script. `is_basic` says that `+`, `?` and `(` are plain characters."""
    if sum(map(len, scripts)) > _LONGEST_SCRIPT or any(UNFORESEEN in each for each in (*scripts, text)):
        return UNFORESEEN
    lines, steps = text.splitlines(keepends=True), 0
    for script in scripts:
        while script.strip():
            command = re.match(_COMMAND, script)
            if command is None or sum(map(len, lines)) > _LONGEST_TEXT:
                return UNFORESEEN
            steps += sum(_worst_steps(command[part] or "", lines) for part in ("address", "old"))
            steps += sum(map(len, lines)) * len(command["new"] or "")
            try:
                if steps > _MOST_MATCHING_STEPS:
                    return UNFORESEEN
                lines = _applied(command, lines, is_basic)
            except re.error:
                return UNFORESEEN
            script = script[command.end() :]
    return "".join(lines)


def _worst_steps(pattern: str, lines: list[str]) -> int:
    """In a line that lacks the word with which the pattern begins, no star is ever reached."""
    first_word = re.match(r"(?:\^|\\?\()*([A-Za-z]*)(?!\\?[*+?{])", pattern)
    word, stars = first_word[1] if first_word else "", len(re.findall(r"[*+?]", pattern))
    return sum(len(line) ** (stars + 1 if word in line else 1) for line in lines)


def _applied(command: re.Match[str], lines: list[str], is_basic: bool) -> list[str]:
    address, old = (_pattern(command[part] or "", is_basic) for part in ("address", "old"))
    edited = []
    for number, line in enumerate(lines, 1):
        bare = line.removesuffix("\n")
        if command["line"] not in (None, str(number), "$" * (number == len(lines))) or not re.search(address, bare):
            edited.append(line)
        elif command["side"]:
            added = re.sub(r"\\(.)", lambda found: {"n": "\n", "t": "\t"}.get(found[1], found[1]), command["text"])
            edited.append(f"{bare}\n{added}\n" if command["side"] == "a" else f"{added}\n{line}")
        elif not command["delete"]:
            new = re.sub(r"\\([^\w\\])|(\\.)|&", lambda found: found[1] or found[2] or r"\g<0>", command["new"])
            edited.append(re.sub(old, new, bare, count=0 if command["all"] else 1) + line[len(bare) :])
    return edited


def _pattern(written: str, is_basic: bool) -> str:
    """As Python writes it. Raises for alternatives, counts and repeated groups."""
    written = written.replace("[[:space:]]", r"\s")
    tokens = re.findall(r"\[\^?[\w /.@-]+\]|\\.|.", written)
    if is_basic:
        tokens = [
            token[1] if re.fullmatch(r"\\[(){+?|]", token) else f"\\{token}" if token in "(){+?|" else token
            for token in tokens
        ]
    for before, token in zip(["", *tokens], tokens, strict=False):
        if token in ("[", "{", "|") or re.fullmatch(r"\\[^\WsStwWb]", token) or (token in "*+?" and before in "()*+?"):
            raise re.error("not understood")
    return "".join(tokens)
