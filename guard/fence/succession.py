"""Keeps the listener open and answered if the supervisor is killed. Once it closes, every stopped call fails.

A shell stands by with the listener, and starts another supervisor when the last one's end of a pipe closes. It is
a shell, with its command in a variable, so that killing everything named after Python or guard spares it.
"""

import json
import os
import resource
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from guard.fence.kernel import CallListener
from guard.fence.supervisor import Supervisor
from guard.fence.terms import Terms
from guard.system.interpreter import python_command

_STANDBY = "trap '' HUP INT QUIT TERM; read line || eval \"exec $SUCCESSOR\""
# The thread that receives calls should not wait long for the one that judges.
_THREAD_SWITCH_SECONDS = 0.0002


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
