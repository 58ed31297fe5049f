"""The watcher's own code across an upgrade: it runs on with what it started with, until the new code can start."""

import logging
import os
import subprocess
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType, ModuleType

from guard.core.model.snapshot import new_hasher
from guard.system.files import stamp_of
from guard.system.interpreter import PACKAGE_FOLDER, python_command

_LOOK_SECONDS = 2.0
_TRIAL_SECONDS = 60.0
_LONGEST_RETRY_SECONDS = 600.0

_log = logging.getLogger(__name__)


def _folders() -> Iterator[tuple[str, list[str]]]:
    for folder, below, names in os.walk(PACKAGE_FOLDER):
        below[:] = sorted(name for name in below if name != "__pycache__")
        yield folder, sorted(names)


def sources_on_disk() -> Iterator[tuple[str, bytes]]:
    """The path and the text of each of guard's modules."""
    for folder, names in _folders():
        for name in names:
            if name.endswith(".py"):
                with suppress(OSError), open(f"{folder}/{name}", "rb") as file:  # an installer has just removed it
                    yield f"{folder}/{name}", file.read()


def _digest_on_disk() -> bytes:
    digest = new_hasher()
    for path, source in sources_on_disk():
        digest.update(os.fsencode(path) + source)
    return digest.finalize()


def files_of_module(name: str) -> tuple[str, str]:
    """Return where a module of guard's would lie, as a package and as a single file."""
    stem = os.path.join(os.path.dirname(PACKAGE_FOLDER), *name.split("."))
    return f"{stem}/__init__.py", f"{stem}.py"


class _KeptLoader(SourceFileLoader):
    """Loads one module from its kept source."""

    def __init__(self, name: str, path: str, compressed: bytes) -> None:
        super().__init__(name, path)
        self._compressed = compressed

    def get_code(self, fullname: str) -> CodeType:
        return compile(zlib.decompress(self._compressed), self.path, "exec", dont_inherit=True)


class _KeptModules(MetaPathFinder):
    """Serves later imports from the sources as they are now. Importing them all at once would take far more memory."""

    def __init__(self) -> None:
        loaded = {getattr(module, "__file__", None) for module in list(sys.modules.values())}
        self._kept = {
            path: (stamp_of(path), zlib.compress(source, 1)) for path, source in sources_on_disk() if path not in loaded
        }

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        for file in files_of_module(name):
            if file in self._kept:
                stamp, compressed = self._kept[file]
                if stamp_of(file) != stamp:  # otherwise Python has it compiled already
                    return spec_from_file_location(name, file, loader=_KeptLoader(name, file, compressed))
        return None


class OwnCode:
    """A job for the watcher's schedule. It calls `on_upgrade` while other code is installed that has passed a trial."""

    def __init__(self, on_upgrade: Callable[[], None]) -> None:
        self._on_upgrade = on_upgrade
        # Installers and git replace files, which shows in their folders. Asking every file would be felt when idle.
        self._landmarks = [f"{PACKAGE_FOLDER}/__init__.py", *(folder for folder, _ in _folders())]
        self._stamps = self._read_stamps()
        self._running = self._on_disk = _digest_on_disk()
        self._next_trial, self._retry_seconds = 0.0, _LOOK_SECONDS
        sys.meta_path.insert(0, _KeptModules())

    def _read_stamps(self) -> list[object]:
        return [stamp_of(path) for path in self._landmarks]

    def step(self) -> float:
        stamps = self._read_stamps()
        if stamps != self._stamps:
            # An installer may still be at work, so the trial waits for a look that finds nothing new.
            self._stamps, self._on_disk = stamps, _digest_on_disk()
            self._next_trial, self._retry_seconds = 0.0, _LOOK_SECONDS
        elif self._on_disk != self._running and time.monotonic() >= self._next_trial:
            self._try_new_code()
        return _LOOK_SECONDS

    def _try_new_code(self) -> None:
        problem = _trial_problem()
        if problem is None and self._read_stamps() == self._stamps:
            self._on_upgrade()
        elif problem and not self._next_trial:
            _log.warning("guard's code has changed and cannot start, so the watcher keeps its own: %s", problem)
        # A library that it needs may still be on its way.
        self._retry_seconds = min(self._retry_seconds * 2, _LONGEST_RETRY_SECONDS)
        self._next_trial = time.monotonic() + self._retry_seconds


def _trial_problem() -> str | None:
    command = python_command("guard.watcher.trial")
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TRIAL_SECONDS, cwd="/")
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if done.returncode == 0:
        return None
    return os.fsdecode(done.stderr).strip().rpartition("\n")[2] or f"status {done.returncode}"
