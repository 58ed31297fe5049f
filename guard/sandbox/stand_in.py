"""What `guard run` needs to stand in for a command that is not its own process."""

import os
import resource
import signal
from contextlib import suppress
from typing import NoReturn

PASSED_ON = {
    signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM,
    signal.SIGWINCH, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT,
}  # fmt: skip


def open_terminal() -> int | None:
    try:
        return os.open("/dev/tty", os.O_RDWR)
    except OSError:
        return None


def end_as(code: int, terminal: int | None) -> NoReturn:
    """`code` is the command's exit code, or the negated signal that it died of."""
    if terminal is not None:
        _take_back(terminal)
    # Nothing is left to save, and Python's own clean-up would add a tenth to a short run.
    os._exit(code if code >= 0 else _die_of(-code))


def _take_back(terminal: int) -> None:
    """A shell behind the wall cannot name this process group, so it leaves the terminal to its own dead one."""
    with suppress(OSError):
        try:
            os.killpg(os.tcgetpgrp(terminal), 0)
        except ProcessLookupError:
            os.tcsetpgrp(terminal, os.getpgrp())


def _die_of(number: int) -> int:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    signal.raise_signal(number)
    return 128 + number
