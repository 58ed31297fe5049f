"""The socket on which gates and agents' hooks ask. The first question starts the process that answers them."""

import logging
import os
import select
import socket
import subprocess
import threading
from contextlib import suppress

from guard.store.folders import Folders
from guard.system.ask_watcher import SOCKET_NAME, short_address
from guard.system.files import opened_folder, remove_if_there, stamp_of
from guard.system.interpreter import python_command

_BACKLOG = 64
_RESTART_SECONDS = 1.0

_log = logging.getLogger(__name__)


class Questions:
    """No question is read in the watcher's own process, so no flood of them can delay a revert."""

    def __init__(self, folders: Folders) -> None:
        self._folders, self._path = folders, f"{folders.state}/{SOCKET_NAME}"
        self._closed = threading.Event()
        self._answerer: subprocess.Popen[bytes] | None = None
        self._stamp: object = None

    def open(self) -> None:
        listener = socket.socket(socket.AF_UNIX)
        try:
            remove_if_there(self._path)
            with opened_folder(self._folders.state) as folder:
                listener.bind(short_address(self._folders.state, folder))
            os.chmod(self._path, 0o600)
            listener.listen(_BACKLOG)
        except OSError as error:
            listener.close()
            _log.warning("gates and hooks will check for themselves, since no socket could be made: %s", error)
            return
        listener.setblocking(False)
        self._stamp = stamp_of(self._path)
        threading.Thread(target=self._start_answerers, args=[listener], name="questions", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        with suppress(OSError):  # an asker finds out that nobody listens
            if self._stamp == stamp_of(self._path):
                remove_if_there(self._path)
        if answerer := self._answerer:
            answerer.kill()
            answerer.wait()

    def _start_answerers(self, listener: socket.socket) -> None:
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        while waiting.poll() and not self._closed.is_set():
            with suppress(OSError):  # nobody else is waiting
                for _ in range(_BACKLOG):
                    listener.accept()[0].close()  # its own check is quicker than the start of an answerer
            command = [*python_command("guard.watcher.answerer"), str(listener.fileno())]
            # Its input ends when the watcher does, however that comes about. Linux shares a busy processor out by
            # session, so in the watcher's own it would use up the time that reverts need.
            with (
                suppress(OSError),  # the next question tries again
                subprocess.Popen(
                    command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], cwd="/", start_new_session=True
                ) as answerer,
            ):
                self._answerer = answerer
                answerer.wait()
            self._closed.wait(_RESTART_SECONDS)
