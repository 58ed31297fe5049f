"""Runs a command behind the wall, and stands in for it: its signals, stops and end are this process's."""

import errno
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from typing import NoReturn

from guard.core.errors import RefusedError
from guard.core.text.redact import safe_text
from guard.system.interpreter import PACKAGE_FOLDER
from guard.system.seccomp import (
    ALLOW,
    CALL_CONVENTION,
    CALL_NUMBER,
    CONVENTIONS,
    EQUALS,
    X32_BIT,
    assemble,
    fail_with,
    load,
    load_argument,
    when,
)
from guard.system.stand_in import PASSED_ON, end_as, follow, open_terminal, pass_on_signals
from guard.workspaces.wall.access import has_abstract_bus
from guard.workspaces.wall.mounts import Wall, arguments_for

# Guard may be installed where the wall hides it, so the first process gets its modules at a place of its own.
_MODULES_INSIDE = "/run/guard-run"
_MODULES = ("workspaces/wall/inside.py", "system/stand_in.py")
_FIRST_PROCESS = f"import sys; sys.path.append({_MODULES_INSIDE!r}); import guard.workspaces.wall.inside as i; i.main()"
_ISOLATION = (
    "--unshare-user",
    "--unshare-pid",
    "--unshare-ipc",
    "--cap-drop",
    "ALL",
    "--die-with-parent",
    "--as-pid-1",
)

_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C
# By calling convention: the numbers of `ioctl`.
_IOCTLS = {"x86_64": (16, X32_BIT | 514, X32_BIT | 16), "i386": (54,), "aarch64": (29,), "arm": (54,)}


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


def _pipe_with(content: bytes) -> int:
    reading, writing = os.pipe()
    os.write(writing, content)
    os.close(writing)
    return reading


def run_confined(bubblewrap: str, wall: Wall, command: list[str], environment: Mapping[str, str]) -> NoReturn:
    """Exits with the command's code, or dies of the signal that it died of."""
    terminal, seccomp = open_terminal(), _keystroke_filter()
    ours, theirs = socket.socketpair()
    channel, stderr = theirs.detach(), os.dup(2)
    descriptors = [channel, stderr]
    arguments = [bubblewrap, *_ISOLATION, *arguments_for(wall, descriptors), "--chdir", os.getcwd()]
    if seccomp:
        descriptors.append(_pipe_with(seccomp))
        arguments += ("--seccomp", str(descriptors[-1]))
    else:
        arguments.append("--new-session")
    for module in _MODULES:
        arguments += ("--ro-bind", f"{PACKAGE_FOLDER}/{module}", f"{_MODULES_INSIDE}/guard/{module}")
    arguments += ("--", os.path.realpath(sys.executable), "-I", "-S", "-B", "-c", _FIRST_PROCESS)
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
        raise _failure_to_start(process.communicate()[1])
    shares_terminal = terminal is not None and seccomp is not None
    early = signal.sigpending()

    def has_missed_the_command(received: signal.struct_siginfo) -> bool:
        if received.si_signo in early:
            early.discard(received.si_signo)
            return True
        # A terminal signals the whole group itself. Only its hang-up goes to the session's leader alone.
        is_from_terminal = shares_terminal and received.si_code > 0
        return not is_from_terminal or (received.si_signo == signal.SIGHUP and os.getsid(0) == os.getpid())

    pass_on_signals(ours.fileno(), has_missed_the_command)
    code = follow(map(int, reports), should_stop=lambda: shares_terminal)
    process.wait()
    end_as(code, terminal)


def _failure_to_start(stderr: bytes) -> RefusedError:
    reason = safe_text(os.fsdecode(stderr).strip().rstrip(".")[-300:])
    fix = ""
    if any(word in reason for word in ("namespace", "uid map", "proc")):
        fix = "bubblewrap needs unprivileged user namespaces, which a container or AppArmor may forbid. "
    return _cannot_confine(reason or "bubblewrap ended without a word", fix)


def _keystroke_filter() -> bytes | None:
    """Return a filter that stops typing into the terminal of the user's shell, or None on an unknown machine.

    bubblewrap's other remedy, a new session, would take the terminal's job control and /dev/tty away.
    """
    conventions = CONVENTIONS.get(os.uname().machine)
    if conventions is None:
        return None
    refuse_ioctl = load(CALL_CONVENTION)
    for convention, code in conventions.items():
        by_number = load(CALL_NUMBER)
        for number in _IOCTLS[convention]:
            by_number += when(EQUALS, number, fail_with(errno.EPERM))
        refuse_ioctl += when(EQUALS, code, by_number + ALLOW)
    # The kernel ignores the high half of the request.
    program = load_argument(1)
    for request in (_TIOCSTI, _TIOCLINUX):
        program += when(EQUALS, request, refuse_ioctl + ALLOW)
    return assemble(program + ALLOW)
