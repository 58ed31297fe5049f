"""A thread of the supervisor, which can be ended when it takes too long."""

import ctypes
import os
import threading
from collections.abc import Callable


class _Overdue(BaseException):
    """Ends a thread that has taken too long. No handler of ordinary errors catches it."""


class Worker(threading.Thread):
    """A thread, and the call or copy that it has in hand."""

    def __init__(self, work: Callable[["Worker"], None]) -> None:
        super().__init__(daemon=True)
        self._work = work
        self.busy_since = 0.0  # zero while it waits for a call
        self.call_id: int | None = None
        self.path = ""  # once the call is known to touch a covered one

    def run(self) -> None:
        try:
            self._work(self)
        except _Overdue:
            pass
        except BaseException:
            os._exit(1)  # calls would wait for ever. If the process ends, a successor starts.

    def interrupt(self) -> None:
        """A loop ends at once. A system call that is stuck ends the thread if it ever returns."""
        self.busy_since = 0
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self.ident or 0), ctypes.py_object(_Overdue))
