"""Starts a command, and stands in for one that is not this process: its signals, stops and end become ours.

The wall's first process imports this module, and can see no other of guard's.
"""

import errno
import os
import resource
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NoReturn

PASSED_ON = {
    signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM,
    signal.SIGWINCH, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT,
}  # fmt: skip


def become(command: list[str], environment: dict[str, str]) -> int:
    """Replace this process. Returns only if the command cannot be run, with the status that a shell would give."""
    # Python ignores these two, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        try:
            os.execvpe(command[0], command, environment)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            # As in a shell, a script needs no `#!` line.
            os.execve("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *command], environment)
    except OSError as error:
        print(f"guard: Cannot run {command[0]!r}: {error.strerror}.", file=sys.stderr, flush=True)
        return 127 if error.errno == errno.ENOENT else 126


def pass_on_signals(channel: int, is_wanted: Callable[["signal.struct_siginfo"], bool]) -> None:
    """Start a thread that writes the number of each wanted signal to `channel`. The caller has blocked PASSED_ON."""

    def forward() -> None:
        with suppress(OSError):  # the other end has gone
            while True:
                received = signal.sigwaitinfo(PASSED_ON)
                if is_wanted(received):
                    os.write(channel, bytes([received.si_signo]))

    threading.Thread(target=forward, daemon=True).start()


def follow(statuses: Iterable[int], should_stop: Callable[[], bool]) -> int:
    """Stop whenever the command does, and return its exit code or negated signal. Statuses are as from `waitpid`."""
    with suppress(OSError):  # whoever reported them was killed
        for status in statuses:
            if not os.WIFSTOPPED(status):
                return os.waitstatus_to_exitcode(status)
            if should_stop():
                os.kill(os.getpid(), signal.SIGSTOP)  # the user's shell watches this process
    return -signal.SIGKILL


def open_terminal() -> int | None:
    try:
        return os.open("/dev/tty", os.O_RDWR)
    except OSError:
        return None


def end_as(code: int, terminal: int | None) -> NoReturn:
    """Exit with the command's code or, if that is negative, die of that signal."""
    if terminal is not None:
        _take_back(terminal)
    # Nothing is left to save, and Python's own clean-up would add a tenth to a short run.
    os._exit(code if code >= 0 else _die_of(-code))


def _take_back(terminal: int) -> None:
    # A shell behind the wall cannot name this process group, so it leaves the terminal to its own dead one.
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
