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


class Standby:
    """The shell that stands by. It is started again if it is killed itself."""

    def __init__(self, listener: CallListener, notices: int, terms: Terms) -> None:
        self._descriptors = listener.fd, listener.ledger, notices
        command = [*python_command("guard.fence"), *map(str, self._descriptors), json.dumps(terms)]
        self._environment = {**os.environ, "SUCCESSOR": shlex.join(command)}
        self._reading, self._writing = os.pipe()
        is_started = threading.Event()
        threading.Thread(target=self._keep, args=(is_started,), daemon=True).start()
        is_started.wait()

    def _keep(self, is_started: threading.Event) -> None:
        while True:
            try:
                shell = subprocess.Popen(
                    ["/bin/sh", "-c", _STANDBY],
                    stdin=self._reading,
                    pass_fds=self._descriptors,
                    env=self._environment,
                    start_new_session=True,
                )
            finally:
                is_started.set()
            if shell.wait() >= 0:
                return

    def dismiss(self) -> None:
        os.write(self._writing, b"\n")


def supervise(
    listener: CallListener, notices: int, terms: Terms, announce: Callable[[], object], may_end: threading.Event
) -> Supervisor:
    """Starts the threads that serve the fence, and end this process when nothing is behind it any more.

    Before any call is answered, a kill of this process is survived, and `announce` has been called.
    """
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    supervisor = Supervisor(listener, terms, teller(notices))  # if this fails, so would every successor
    standby = Standby(listener, notices, terms)
    announce()
    supervisor.start()

    def end_when_deserted() -> None:
        listener.is_deserted(wait=True)
        supervisor.finish()
        may_end.wait()
        standby.dismiss()
        os._exit(0)

    threading.Thread(target=end_when_deserted).start()
    return supervisor
