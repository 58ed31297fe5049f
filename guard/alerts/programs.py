"""Runs a program that takes an alert: no shell, and a time limit that also ends its children."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from guard.core.errors import NotSentError
from guard.core.text.redact import escape


def run_program(argv: Sequence[str], stdin: bytes, seconds: float) -> None:
    """Its output is discarded: what `curl` prints when it fails would put a URL in the log."""
    program, quiet = os.path.expanduser(argv[0]), subprocess.DEVNULL
    # Set for git's hooks, and for the service manager's own child. Neither is meant for this program.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("GIT_", "NOTIFY_SOCKET", "WATCHDOG_"))}
    try:
        process = subprocess.Popen(
            [program, *argv[1:]],
            stdin=subprocess.PIPE,
            stdout=quiet,
            stderr=quiet,
            cwd="/",
            env=environment,
            start_new_session=True,
        )
    except OSError as error:
        raise NotSentError(f"cannot run {escape(program)} ({error.strerror})") from None
    with process:
        try:
            process.communicate(stdin, timeout=seconds)
        except subprocess.TimeoutExpired:
            with suppress(OSError):  # it has ended meanwhile
                os.killpg(process.pid, signal.SIGKILL)
            raise NotSentError(f"{escape(program)} did not end within {seconds:g} s") from None
    if process.returncode:
        raise NotSentError(f"{escape(program)} ended with status {process.returncode}")
