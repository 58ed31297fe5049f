"""The folder that git writes its traces to. It exists only while a watcher reads it.

Traces hold whole command lines, tokens included, and git writes none to a folder that is missing. The path that git
is given is a link, so that one `unlink` ends all tracing, and so that the folder itself can lie in memory.
"""

import os
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from guard.core.errors import GuardError
from guard.git.view import read_config
from guard.store.folders import APP, Folders
from guard.store.store import Store
from guard.system.files import make_private_folder, names_in, remove_if_there

if TYPE_CHECKING:
    from subprocess import Popen

MAX_FILES = 1000  # git writes no trace to a folder that holds more
_PREFIX = "guard-traces-"
_UNITS_RUNTIME_DIRECTORY = "dotgit-guard-watcher"
# Its input ends when the watcher does, however that comes about. The paths are variables, so that whoever kills
# every process with guard in its command line spares it.
_CLEANER = 'trap "" HUP INT TERM; read -r nothing; rm -f -- "$LINK"; rm -rf -- "$FOLDER"'


class TraceTarget(NamedTuple):
    """Where git has been told to write its traces."""

    key: str
    folder: str


def trace_config_path(folders: Folders) -> str:
    """The file that the global git config includes."""
    return f"{folders.data}/trace.gitconfig"


def trace_target(folders: Folders) -> TraceTarget | None:
    for key, value in read_config(trace_config_path(folders)):
        folder = (value or "").rstrip("/")
        # The watcher replaces what lies there, so an edited file must not lead it to any other folder.
        is_guards = folder == folders.traces or (os.path.isabs(folder) and folder.endswith(f"/{APP}/trace"))
        if key.endswith("target") and is_guards:
            return TraceTarget(key, folder)
    return None


def remove_unread_spool(store: Store) -> None:
    """Removes a spool that outlived its watcher: an earlier release's, or one that a power cut left."""
    with suppress(GuardError, OSError):  # the next command tries again
        if not store.watcher_is_running() and (target := trace_target(store.folders)):
            remove_spool(target.folder)


class SpoolFolder:
    """The link at `path`, the folder behind it, and a waiting shell that removes both if the watcher is killed."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._folder = ""
        self._cleaner: Popen[bytes] | None = None

    def keep_open(self) -> None:
        """Makes whatever is missing. A logout, for one, deletes the folder. Raises OSError."""
        if not os.path.isdir(self._folder):
            self.leave_open()
            self._folder = self._open_folder()
        if self._cleaner is None or self._cleaner.poll() is not None:
            self.leave_open()
            self._cleaner = self._start_cleaner()
        if _folder_behind(self.path) != self._folder:
            remove_spool(self.path)
            make_private_folder(os.path.dirname(self.path))
            os.symlink(self._folder, self.path)

    def leave_open(self) -> None:
        """For a watcher that is about to be replaced by one that takes the folder over."""
        if cleaner := self._cleaner:
            self._cleaner = None
            cleaner.kill()
            cleaner.communicate()

    def close(self) -> None:
        if cleaner := self._cleaner:
            self._cleaner = None
            cleaner.communicate()
        remove_spool(self.path)

    def _open_folder(self) -> str:
        inherited = _folder_behind(self.path)
        if os.path.isdir(inherited):
            return inherited
        folder = f"{_folder_in_memory() or os.path.dirname(self.path)}/{_PREFIX}{os.urandom(6).hex()}"
        make_private_folder(folder)
        return folder

    def _start_cleaner(self) -> "Popen[bytes]":
        import subprocess  # every command loads this module, and a clean check starts no process

        return subprocess.Popen(
            ["/bin/sh", "-c", _CLEANER],
            env={"PATH": os.pathsep.join((os.defpath, *os.get_exec_path())), "LINK": self.path, "FOLDER": self._folder},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,  # launchd, or a closed terminal, ends the watcher's whole group
        )


def _folder_in_memory() -> str:
    """One that a reboot empties. systemd also removes the unit's own when it kills the watcher and the shell."""
    candidates = [os.environ.get("XDG_RUNTIME_DIR", "")]
    if os.path.basename(units := os.environ.get("RUNTIME_DIRECTORY", "")) == _UNITS_RUNTIME_DIRECTORY:
        candidates.insert(0, units)
    for folder in candidates:
        if os.path.isabs(folder) and os.access(folder, os.W_OK) and os.stat(folder).st_uid == os.geteuid():
            return folder
    return ""


def _folder_behind(link: str) -> str:
    """Empty unless a watcher made the link."""
    try:
        folder = os.readlink(link)
    except OSError:
        return ""
    return folder if os.path.isabs(folder) and os.path.basename(folder).startswith(_PREFIX) else ""


def remove_spool(path: str) -> None:
    """Ends tracing, and deletes the traces. Earlier releases made a plain folder at `path`."""
    folder = _folder_behind(path)
    if os.path.islink(path):
        remove_if_there(path)
    elif os.path.isdir(path):
        # Out of git's way first, or a new trace would keep the folder from being removed.
        folder = f"{os.path.dirname(path)}/{_PREFIX}{os.urandom(6).hex()}"
        os.rename(path, folder)
    for name in names_in(folder):
        remove_if_there(f"{folder}/{name}")
    with suppress(OSError):  # it has gone
        os.rmdir(folder)
