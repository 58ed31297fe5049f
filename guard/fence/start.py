"""Runs a command behind the fence, and stands in for it: its signals, stops and end are this process's.

    guard run ─┬─ supervisor ─┬─ the command
               └─ relay       └─ standby

The supervisor has to be an ancestor of all that it judges, or Yama would not let it read their paths. It leaves
the caller's session and outlives `guard run` for as long as a job of the command does.

Once the listener closes, every stopped call fails. So a shell stands by with it, and starts another supervisor when
the last one's end of a pipe closes. It is a shell, with its command in a variable, so that killing everything named
after Python or guard spares it.
"""

import json
import os
import resource
import shlex
import signal
import socket
import subprocess
import sys
import termios
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import BinaryIO, NoReturn

import psutil

from guard.core.errors import GuardError
from guard.fence.calls import filter_for
from guard.fence.judge import Terms
from guard.fence.kernel import CallListener, adopt_orphans, install_filter
from guard.fence.supervisor import Supervisor
from guard.system.interpreter import python_command
from guard.system.stand_in import PASSED_ON, become, end_as, follow, open_terminal, pass_on_signals

# Not the children of other threads, such as a git that the judge has started.
_OF_THIS_THREAD = 0x20000000
_CHANGES = os.WUNTRACED | os.WCONTINUED | _OF_THIS_THREAD

_STANDBY = "trap '' HUP INT QUIT TERM; read line || eval \"exec $SUCCESSOR\""
# The thread that receives calls should not wait long for the one that judges.
_THREAD_SWITCH_SECONDS = 0.0002


def run_fenced(terms: Terms, command: list[str], environment: dict[str, str], say: Callable[[str], None]) -> NoReturn:
    """Exits with the command's code, or dies of the signal that it died of."""
    signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    adopt_orphans()  # the command, if the supervisor is killed
    (our_reports, reports), (our_notices, notices) = socket.socketpair(), socket.socketpair()
    supervisor = _fork(lambda: _supervise(terms, command, environment, reports, notices.fileno()))
    reports.close()
    notices.close()
    started, descriptors, *_ = socket.recv_fds(our_reports, 10, 1)
    if not descriptors:
        raise GuardError("The fence could not be put up.", "Run `guard doctor`, or the command with --no-fence.")
    pid, (relayed, to_relay) = int(started), os.pipe()
    _fork(lambda: _relay(relayed, pid, descriptors[0]))
    pass_on_signals(to_relay, lambda received: received.si_pid != supervisor)
    telling = threading.Thread(target=_tell, args=(our_notices.makefile("rb"), say))
    telling.start()
    code = follow(_statuses(our_reports.makefile("rb"), supervisor, pid), should_stop=lambda: _is_stopped(pid))
    our_notices.shutdown(socket.SHUT_RD)
    telling.join()
    end_as(code, open_terminal())


def _is_stopped(pid: int) -> bool:
    with suppress(psutil.Error):  # it has ended
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    return False


def _fork(work: Callable[[], int | None]) -> int:
    if pid := os.fork():
        return pid
    code: int | None = 1
    try:
        code = work()
    finally:
        os._exit(code or 0)


def _keep_only(descriptors: Collection[int]) -> None:
    # A caller that reads the command's output waits until every process has closed it.
    nothing = os.open(os.devnull, os.O_RDWR)
    # They are replaced, not closed, since objects of the parent may yet close these numbers.
    for fd in {0, 1, 2, *map(int, os.listdir("/proc/self/fd"))} - {nothing, *descriptors}:
        os.dup2(nothing, fd, inheritable=fd < 3)


def _supervise(
    terms: Terms, command: list[str], environment: dict[str, str], reports: socket.socket, notices: int
) -> None:
    ours, theirs = socket.socketpair()

    def start_command() -> int:
        listener = install_filter(filter_for(os.uname().machine))
        socket.send_fds(theirs, [b"."], [listener])
        os.close(listener)
        return become(command, environment)

    adopt_orphans()
    caller, pid = os.pidfd_open(os.getppid()), _fork(start_command)
    theirs.close()
    os.setsid()
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    (listener,) = socket.recv_fds(ours, 1, 1)[1]
    os.set_inheritable(listener, False)
    _keep_only((listener, caller, notices, reports.fileno()))
    announce = partial(socket.send_fds, reports, [b"%10d" % pid], [os.pidfd_open(pid)])
    is_reported = threading.Event()
    supervisor = supervise(
        CallListener(listener, os.memfd_create("guard-calls")), notices, terms, announce, is_reported
    )
    while True:  # until `supervise` ends this process
        changed, status = os.waitpid(-1, _CHANGES)
        if changed != pid or is_reported.is_set():
            continue
        has_ended = os.WIFEXITED(status) or os.WIFSIGNALED(status)
        if has_ended:
            supervisor.finish()
        with suppress(OSError):  # `guard run` was killed
            if not os.WIFCONTINUED(status):
                reports.sendall(b"%d\n" % status)
            if not os.WIFSTOPPED(status):
                signal.pidfd_send_signal(caller, signal.SIGCONT)
        if has_ended:
            is_reported.set()


def _statuses(reports: BinaryIO, supervisor: int, pid: int) -> Iterator[int]:
    """Yield each stop of the command, and its end."""
    yield from map(int, reports)
    # The supervisor was killed, so its children are this process's.
    os.waitpid(supervisor, 0)
    with suppress(ChildProcessError):  # it took the command's status with it
        while True:
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # raises unless it is our child
            changed, status = os.waitpid(-1, os.WUNTRACED)
            if changed == pid:
                yield status


def _relay(signals: int, pid: int, command: int) -> None:
    # A signal for the whole process group has reached the command already. It has reached this process too.
    _keep_only((signals, command))
    with suppress(ProcessLookupError):  # the command has ended
        while number := os.read(signals, 1):
            if signal.sigtimedwait(set(number), 0) is None or os.getpgid(pid) != os.getpgrp():
                signal.pidfd_send_signal(command, number[0])
        signal.pidfd_send_signal(command, signal.SIGKILL)  # as `guard run` was


def _tell(notices: BinaryIO, say: Callable[[str], None]) -> None:
    # A line would garble the screen of a full-screen program, so it waits for that to end.
    waiting = []
    with suppress(OSError):  # nobody reads standard error
        for line in notices:
            waiting.append(line.decode(errors="replace").rstrip())
            while waiting and not _is_full_screen():
                say(waiting.pop(0))
        for text in waiting:
            say(text)


def _is_full_screen() -> bool:
    return os.isatty(2) and not termios.tcgetattr(2)[3] & termios.ICANON


def teller(notices: int) -> Callable[[str], None]:
    """Sends a line to `guard run`, if that is still there and listening."""

    def say(line: str) -> None:
        with suppress(OSError):
            os.write(notices, line.encode(errors="backslashreplace") + b"\n")

    os.set_blocking(notices, False)
    return say


def _start_standby(listener: CallListener, notices: int, terms: Terms) -> int:
    """Returns this process's end of the pipe. A line there dismisses the shell."""
    descriptors = listener.fd, listener.ledger, notices
    successor = shlex.join([*python_command("guard.fence"), *map(str, descriptors), json.dumps(terms)])
    reading, writing = os.pipe()
    shell, environment = ["/bin/sh", "-c", _STANDBY], {**os.environ, "SUCCESSOR": successor}
    subprocess.Popen(shell, stdin=reading, pass_fds=descriptors, env=environment, start_new_session=True)
    return writing


def supervise(
    listener: CallListener, notices: int, terms: Terms, announce: Callable[[], object], may_end: threading.Event
) -> Supervisor:
    """Starts the threads that serve the fence, and end this process when nothing is behind it any more.

    Before any call is answered, a kill of this process is survived, and `announce` has been called.
    """
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    supervisor = Supervisor(listener, terms, teller(notices))  # if this fails, so would every successor
    standby = _start_standby(listener, notices, terms)
    announce()
    supervisor.start()

    def end_when_deserted() -> None:
        listener.is_deserted(wait=True)
        supervisor.finish()
        may_end.wait()
        os.write(standby, b"\n")
        os._exit(0)

    threading.Thread(target=end_when_deserted).start()
    return supervisor
