"""Colour and questions, without click, which the gate cannot afford to import."""

import os
import sys
from typing import TextIO

_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


class Screen:
    """An output stream that has colour if it is a terminal."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._has_colour = wants_colour(stream)

    def paint(self, text: str, style: str) -> str:
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if self._has_colour and style else text

    def say(self, line: str = "", style: str = "") -> None:
        print(self.paint(line, style), file=self._stream, flush=True)


def has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def ask(question: str) -> str:
    print(question, end=" ", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower()


def ask_key(question: str, keys: str) -> str:
    """Wait for one of these keys, with no Enter. Return "" at the end of input. What was typed ahead is dropped."""
    import termios
    import tty

    terminal = sys.stdin.fileno()
    before = termios.tcgetattr(terminal)
    tty.setcbreak(terminal, termios.TCSAFLUSH)
    try:
        print(question, end=" ", file=sys.stderr, flush=True)
        while True:
            # An arrow key or a paste is several characters, and no answer.
            typed = os.read(terminal, 1024).decode(errors="replace")
            key = "" if typed in ("", "\x04") else typed.strip().lower() or " "
            if key in ("", *keys):
                print(key, file=sys.stderr)
                return key
    finally:
        termios.tcsetattr(terminal, termios.TCSAFLUSH, before)


def ask_secret(question: str) -> str:
    import getpass

    try:
        return getpass.getpass(question + " ")
    except EOFError:
        return ""
