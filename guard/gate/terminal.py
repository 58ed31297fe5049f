"""The gate's screen, and its questions to a person."""

import os
import select
import sys
from contextlib import suppress

from guard.system.terminal import Screen

# Something that only looks like a person must not wait for ever.
_ANSWER_TIMEOUT_SECONDS = 300

screen = Screen(sys.stderr)


def open_terminal() -> bool:
    """Read from the terminal, since git gives a hook no input. Return False without one, or in the background."""
    with suppress(OSError):
        if sys.stderr.isatty() and os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp():
            sys.stdin = open("/dev/tty")  # noqa: SIM115
            return True
    return False


def ask(question: str) -> str:
    """The answer in lower case, or "" if none comes. `open_terminal` must have succeeded."""
    print(question, end=" ", file=sys.stderr, flush=True)
    has_answer = select.select([sys.stdin], [], [], _ANSWER_TIMEOUT_SECONDS)[0]
    return sys.stdin.readline().strip().lower() if has_answer else ""
