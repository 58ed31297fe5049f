"""One command of a script, as far as it can be foreseen."""

import posixpath
import re
from collections.abc import Mapping
from typing import NamedTuple

# Stands for text that only running the script would give. No shell word can hold it.
UNFORESEEN = "\0"
# What it becomes in the script of a nested shell, which is parsed again.
UNFORESEEN_WORD = "__guard_unforeseen__"
# What `git commit-tree` and `mktemp` are taken to print.
PLUMBED_COMMIT, TEMPORARY_PATH = "__guard_plumbed_commit__", "/tmp/tmp.XXXXXXXXXX"
SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"', "a": "\a", "e": "\x1b"}


class Command(NamedTuple):
    """A program with its words expanded."""

    argv: tuple[str, ...]
    folder: str  # empty if it cannot be told
    variables: Mapping[str, str]  # those that the script itself has exported
    stdin: str = UNFORESEEN

    @property
    def program(self) -> str:
        return posixpath.basename(self.argv[0])


class Result(NamedTuple):
    """What a command would print, and whether it would succeed. None is not known."""

    output: str = UNFORESEEN
    succeeds: bool | None = None


SILENT = Result("")


class NotUnderstoodError(Exception):
    """The rest of the script cannot be read, or is past the limits."""


class Budget:
    """Bounds the work on one call, whatever its loops and nesting. A step is about one word's worth."""

    PROCESS_STEPS, INSPECTION_STEPS = 150, 300
    _CHARACTERS_IN_A_STEP = 1000

    def __init__(self) -> None:
        self._steps = 8000
        self.parse_seconds = 0.15

    def spend(self, steps: int = 1, text: str = "") -> None:
        self._steps -= steps + len(text) // self._CHARACTERS_IN_A_STEP
        if self._steps < 0:
            raise NotUnderstoodError


def unescape(text: str) -> str:
    """Read backslashes as `$'...'` and `echo -e` do."""

    def meaning(found: re.Match[str]) -> str:
        if found[1] or found[2]:
            byte = (int(found[1], 16) if found[1] else int(found[2], 8)) & 0xFF
            return bytes([byte]).decode(errors="surrogateescape")  # it may be one of several that make a character
        return _ESCAPES.get(found[3], found[0])

    return re.sub(r"\\(?:x([0-9a-fA-F]{1,2})|(0?[0-7]{1,3})|(.))", meaning, text)
