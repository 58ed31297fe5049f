"""The first process behind the wall. It is run as a script, and imports nothing of guard.

bubblewrap passes on no signal, and reports only an exit code. So this process starts the command,
sends it each signal whose number arrives on a socket, and reports there, a line each:

    started
    status N    the command has stopped or ended; N is as `waitpid` gave it

Arguments: the socket, the user's standard error, whether the session bus is abstract, and the command.
"""

import _thread
import errno
import os
import signal
import sys

_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF = 444, 446
_SCOPE_ABSTRACT_SOCKETS, _SCOPE_SIGNALS = 1, 2


def _keep_signals_and_sockets_inside() -> bool:
    """The command shares the network's abstract sockets, and a process group, with what is outside. Linux 6.12+."""
    import ctypes  # guard imports this file too, and has no use for it

    syscall = ctypes.CDLL(None).syscall
    # No rule for files: with one, the command could not build a sandbox of its own.
    rules = (ctypes.c_uint64 * 3)(0, 0, _SCOPE_ABSTRACT_SOCKETS | _SCOPE_SIGNALS)
    ruleset = syscall(_LANDLOCK_CREATE_RULESET, rules, ctypes.c_size_t(ctypes.sizeof(rules)), 0)
    if ruleset < 0:
        return False
    is_restricted: bool = syscall(_LANDLOCK_RESTRICT_SELF, ruleset, 0) == 0
    os.close(ruleset)
    return is_restricted


def become(command: list[str], environment: dict[str, str]) -> int:
    """Returns only if the command cannot be run, with the status that a shell would give."""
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


def _pass_on_signals(channel: int, pid: int) -> None:
    while number := os.read(channel, 1):
        try:
            os.kill(pid, number[0])
        except ProcessLookupError:
            return  # the command has just ended
    os._exit(1)  # guard was killed, and everything here ends with this process


def _main(channel: int, stderr: int, has_abstract_bus: bool, command: list[str]) -> None:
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
            os.write(channel, b"status %d\n" % status)
            if not os.WIFSTOPPED(status):
                os._exit(0)


if __name__ == "__main__":
    _main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "True", sys.argv[4:])
