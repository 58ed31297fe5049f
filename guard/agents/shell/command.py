"""One command of a script, as far as it can be foreseen."""

import posixpath
from collections.abc import Mapping, Sequence
from typing import NamedTuple

# Stands for text that only running the script would give. No shell word can hold it.
UNFORESEEN = "\0"
# What it becomes in text that is read again: a config file, or the script of a nested shell.
UNFORESEEN_WORD = "__guard_unforeseen__"
SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_LONGEST_BUNDLE = 30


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


class Options(NamedTuple):
    """A command's options in their order, and its other words."""

    given: list[tuple[str, str]]
    operands: list[str]

    def has(self, *names: str) -> bool:
        return any(name in names for name, _ in self.given)

    def value(self, *names: str) -> str | None:
        return next((value for name, value in reversed(self.given) if name in names), None)


def split_options(words: Sequence[str], valued: str = "", *, in_front: bool = False) -> Options:
    """As getopt and git do it: short options can be bundled, and long ones shortened.

    `valued` lists the options that take a value. One that ends in `?` takes it only within the same word.
    With `in_front`, the first operand ends the options.
    """
    takes, options, rest = valued.split(), Options([], []), iter(words)
    for word in rest:
        if word == "--":
            options.given.append((word, ""))
            options.operands.extend(rest)
        elif word == "-" or not word.startswith("-"):
            options.operands.extend((word, *rest) if in_front else (word,))
        elif word.startswith("--"):
            name, has_value, value = word.partition("=")
            whole = [name] if name in takes else [each for each in takes if each.startswith(name)]
            options.given.append((whole[0], value if has_value else next(rest, "")) if whole else (name, value))
        else:
            for end, letter in enumerate(word[1:_LONGEST_BUNDLE], 2):
                name = f"-{letter}"
                if name in takes or f"{name}?" in takes:
                    options.given.append((name, word[end:] or (next(rest, "") if name in takes else "")))
                    break
                options.given.append((name, ""))
    return options
