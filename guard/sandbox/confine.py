"""Runs a command behind the wall, and stands in for it: its signals, stops and end are this process's."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import BinaryIO, NoReturn

from guard.core.errors import RefusedError
from guard.core.text.redact import safe_text
from guard.sandbox.hidden import has_abstract_bus
from guard.sandbox.keystrokes import keystroke_filter
from guard.sandbox.stand_in import PASSED_ON, end_as, open_terminal
from guard.sandbox.wall import Wall, arguments_for

_FIRST_PROCESS = "/run/guard-run.py"
_ISOLATION = (
    "--unshare-user",
    "--unshare-pid",
    "--unshare-ipc",
    "--cap-drop",
    "ALL",
    "--die-with-parent",
    "--as-pid-1",
)


def _cannot_confine(reason: str, fix: str) -> RefusedError:
    return RefusedError(
        f"Cannot confine the command: {reason}.", f"{fix}To run it without the wall, add --unconfined.".lstrip()
    )


def find_bubblewrap() -> str:
    if sys.platform != "linux":
        raise _cannot_confine("that needs Linux", "")
    # A relative folder on PATH, or the clone's own virtualenv, could hold a stand-in left by the last agent.
    bubblewrap = shutil.which("bwrap", path=os.pathsep.join(filter(os.path.isabs, os.get_exec_path())))
    if bubblewrap is None:
        raise _cannot_confine("bubblewrap is not installed", "Install your distribution's `bubblewrap` package. ")
    return os.path.realpath(bubblewrap)


def _holding(content: bytes) -> int:
    reading, writing = os.pipe()
    os.write(writing, content)
    os.close(writing)
    return reading


def run_confined(bubblewrap: str, wall: Wall, command: list[str], environment: Mapping[str, str]) -> NoReturn:
    """Exits with the command's code, or dies of the signal that it died of."""
    terminal, seccomp = open_terminal(), keystroke_filter()
    ours, theirs = socket.socketpair()
    descriptors = [channel := theirs.detach(), stderr := os.dup(2)]
    arguments = [bubblewrap, *_ISOLATION, *arguments_for(wall, descriptors), "--chdir", os.getcwd()]
    if seccomp:
        descriptors.append(_holding(seccomp))
        arguments += ("--seccomp", str(descriptors[-1]))
    else:
        arguments.append("--new-session")
    arguments += ("--ro-bind", f"{os.path.dirname(__file__)}/inside.py", _FIRST_PROCESS, "--")
    arguments += (os.path.realpath(sys.executable), "-I", "-S", _FIRST_PROCESS)
    arguments += (str(channel), str(stderr), str(has_abstract_bus(os.environ)), *command)

    # bubblewrap inherits the mask, so a Ctrl-C that the command handles does not tear the wall down.
    signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)
    # Without a terminal to share, the command need not share a process group either.
    process = subprocess.Popen(
        arguments, env=environment, pass_fds=descriptors, stderr=subprocess.PIPE, start_new_session=terminal is None
    )
    for descriptor in descriptors:
        os.close(descriptor)
    reports = ours.makefile("rb")
    if reports.readline() != b"started\n":
        reason = safe_text(os.fsdecode(process.communicate()[1]).strip().rstrip(".")[-300:])
        about_namespaces = any(word in reason for word in ("namespace", "uid map", "proc"))
        fix = "bubblewrap needs unprivileged user namespaces, which a container or AppArmor may forbid. "
        raise _cannot_confine(reason or "bubblewrap ended without a word", fix * about_namespaces)
    shares_terminal = terminal is not None and seccomp is not None
    threading.Thread(target=_pass_on_signals, args=(ours, signal.sigpending(), shares_terminal), daemon=True).start()
    code = _follow(reports, stops_too=shares_terminal)
    process.wait()
    end_as(code, terminal)


def _pass_on_signals(channel: socket.socket, early: set[signal.Signals], shares_terminal: bool) -> None:
    with suppress(OSError):
        while True:
            received = signal.sigwaitinfo(PASSED_ON)
            # A terminal signals the whole group itself. Only its hang-up goes to the session's leader alone.
            is_hangup = received.si_signo == signal.SIGHUP and os.getsid(0) == os.getpid()
            if received.si_code <= 0 or not shares_terminal or is_hangup or received.si_signo in early:
                channel.sendall(bytes([received.si_signo]))
            early -= {received.si_signo}


def _follow(reports: BinaryIO, *, stops_too: bool) -> int:
    """The exit code, or the negated signal."""
    with suppress(OSError):
        for line in reports:
            status = int(line.removeprefix(b"status "))
            if not os.WIFSTOPPED(status):
                return os.waitstatus_to_exitcode(status)
            if stops_too:
                os.kill(os.getpid(), signal.SIGSTOP)  # the user's shell watches this process
    return -signal.SIGKILL
