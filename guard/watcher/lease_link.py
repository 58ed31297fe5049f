"""The watcher's end of the line to its helper process, which holds the leases."""

import fcntl
import marshal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Iterable
from contextlib import suppress

from guard.engine.writers.process import MAX_MESSAGE_BYTES, HelperRequest, Sighting
from guard.system.files import open_regular
from guard.system.interpreter import python_command

# An open file keeps its volume from being unmounted.
_REMOVABLE = ("/media/", "/run/media/", "/mnt/")
_MAX_LEASES_PER_HOLDER = 200
_MAX_SIGHTINGS = 500
_MAX_SIGHTED_BYTES = 8 << 20
_KEPT_SECONDS = 60
_BUSY_SECONDS, _IDLE_SECONDS = 0.01, 2.0


class LeaseLink:
    """Nothing here waits for the helper: requests that do not fit in the socket are sent later."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._socket: socket.socket | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._takes_leases = True
        self._files: dict[object, frozenset[str]] = {}
        self._holders: Counter[str] = Counter()
        self._unsent: dict[str, None] = {}
        self._sightings: deque[Sighting] = deque(maxlen=_MAX_SIGHTINGS)

    def take_leases(self, wanted: bool) -> None:
        with self._lock:
            if wanted != self._takes_leases:
                self._takes_leases = wanted
                self._renew(self._holders)

    def keep(self, holder: object, paths: Iterable[str], *, again: bool = False) -> None:
        """The files that one repository's watch wants leases on. `again` repeats them, in case an event was missed."""
        fixed = (path for path in paths if not path.startswith(_REMOVABLE))
        files = frozenset(sorted(fixed, key=len)[:_MAX_LEASES_PER_HOLDER])
        with self._lock:
            before = self._files.pop(holder, frozenset())
            if files:
                self._files[holder] = files
            self._holders.update(files - before)
            for path in before - files:
                self._holders[path] -= 1
                if not self._holders[path]:
                    del self._holders[path]
            self._renew(files | before if again else files ^ before)
            self._receive()

    def renew(self, path: str) -> None:
        """Have the path leased again. A lease belongs to an inode, and the path may have a new one."""
        if self._takes_leases and path in self._holders and not self._send("keep", path):
            with self._lock:
                self._unsent[path] = None

    def hand_over(self, staged: str, path: str) -> None:
        """Leases a file that guard is about to rename to `path`, so that not one write finds it without."""
        line, helper = self._socket, self._process
        if line and helper and self._takes_leases and path in self._holders:
            with suppress(OSError), open_regular(staged) as file:
                # A lease belongs to the open file, which only the helper has by the time of the rename.
                fcntl.fcntl(file, fcntl.F_SETOWN, helper.pid)
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                socket.send_fds(line, [marshal.dumps(("keep", path))], [file.fileno()])

    def sightings(self) -> list[Sighting]:
        with self._lock:
            self._receive()
            return list(self._sightings)

    def catch_up(self, patience: float) -> None:
        """Waits until the helper holds every lease that was asked for."""
        deadline, has_asked = time.monotonic() + patience, False
        while self._socket and time.monotonic() < deadline and all(sighting.path for sighting in self.sightings()):
            with self._lock:
                self._renew(())
                has_asked = has_asked or (not self._unsent and self._send("echo", ""))
            time.sleep(_BUSY_SECONDS / 5)

    def step(self) -> float | None:
        """Starts the helper, and starts it again if its timer has killed it."""
        if sys.platform != "linux":
            return None
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self.close()
                with suppress(OSError):
                    self._start()
            self._renew(())
            self._receive()
            return _BUSY_SECONDS if self._socket and self._unsent else _IDLE_SECONDS

    def close(self) -> None:
        with self._lock:
            if self._process and self._socket:
                self._process.kill()
                self._process.wait()
                self._socket.close()
            self._process = self._socket = None

    def _start(self) -> None:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            # In a session of its own, so that Ctrl-Z stops only the watcher.
            command = python_command("guard.watcher.lease_helper")
            self._process = subprocess.Popen(command, stdin=theirs.fileno(), cwd="/", start_new_session=True)
        ours.setblocking(False)
        self._socket, self._unsent = ours, dict.fromkeys(self._holders)

    def _renew(self, paths: Iterable[str]) -> None:
        self._unsent.update(dict.fromkeys(paths if sys.platform == "linux" else ()))
        while self._unsent:
            path = next(iter(self._unsent))
            if not self._send("keep" if self._takes_leases and path in self._holders else "drop", path):
                return
            del self._unsent[path]

    def _send(self, request: HelperRequest, path: str) -> bool:
        with suppress(OSError):
            if line := self._socket:
                return bool(line.send(marshal.dumps((request, path))))
        return False

    def _receive(self) -> None:
        sightings = self._sightings
        with suppress(OSError):
            while self._socket and (message := self._socket.recv(MAX_MESSAGE_BYTES)):
                self._add(Sighting.decode(message))
        while sightings and abs(time.time() - sightings[0].time) > _KEPT_SECONDS:
            sightings.popleft()

    def _add(self, sighting: Sighting) -> None:
        sightings = self._sightings
        if not sighting.is_over:
            sightings.append(sighting)
        else:
            for index, begun in enumerate(sightings):
                if (begun.path, begun.time) == (sighting.path, sighting.time):
                    sightings[index] = sighting._replace(before=begun.before)
                    break
        while sum(len(s.before or b"") + len(s.after or b"") for s in sightings) > _MAX_SIGHTED_BYTES:
            sightings.popleft()
