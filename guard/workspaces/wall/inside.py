"""The first process behind the wall. Of guard, only this module and `system/stand_in.py` are mounted for it.

bubblewrap passes on no signal, and reports only an exit code. So this process starts the command,
sends it each signal whose number arrives on a socket, and reports there, a line each: first `started`, then the
status that `waitpid` gave at each stop of the command and at its end.

Arguments: the socket, the user's standard error, whether the session bus is abstract, and the command.
"""

import _thread
import ctypes
import os
import signal
import sys

from guard.system.stand_in import become

_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF = 444, 446
_SCOPE_ABSTRACT_SOCKETS, _SCOPE_SIGNALS = 1, 2


def _keep_signals_and_sockets_inside() -> bool:
    """The command shares the network's abstract sockets, and a process group, with what is outside. Linux 6.12+."""
    syscall = ctypes.CDLL(None).syscall
    # No rule for files: with one, the command could not build a sandbox of its own.
    rules = (ctypes.c_uint64 * 3)(0, 0, _SCOPE_ABSTRACT_SOCKETS | _SCOPE_SIGNALS)
    ruleset = syscall(_LANDLOCK_CREATE_RULESET, rules, ctypes.c_size_t(ctypes.sizeof(rules)), 0)
    if ruleset < 0:
        return False
    is_restricted: bool = syscall(_LANDLOCK_RESTRICT_SELF, ruleset, 0) == 0
    os.close(ruleset)
    return is_restricted


def _pass_on_signals(channel: int, pid: int) -> None:
    while number := os.read(channel, 1):
        try:
            os.kill(pid, number[0])
        except ProcessLookupError:
            return  # the command has just ended
    os._exit(1)  # guard was killed, and everything here ends with this process


def main() -> None:
    channel, stderr = int(sys.argv[1]), int(sys.argv[2])
    has_abstract_bus, command = sys.argv[3] == "True", sys.argv[4:]
    if not _keep_signals_and_sockets_inside() and has_abstract_bus:
        sys.exit("your session bus has an abstract socket, which only Linux 6.12 or later with Landlock can shut off")
    os.dup2(stderr, 2)
    os.close(stderr)
    os.set_inheritable(channel, False)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    pid = os.fork()
    if pid == 0:
        os._exit(become(command, dict(os.environ)))
    os.write(channel, b"started\n")
    _thread.start_new_thread(_pass_on_signals, (channel, pid))
    while True:
        ended, status = os.waitpid(-1, os.WUNTRACED)
        if ended == pid:
            os.write(channel, b"%d\n" % status)
            if not os.WIFSTOPPED(status):
                os._exit(0)
