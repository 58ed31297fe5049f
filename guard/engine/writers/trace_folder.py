"""The folder that git writes its traces to. It exists only while a watcher reads it.

Traces hold whole command lines, tokens included, and git writes none to a folder that is missing. The path that git
is given is a link, so that one `unlink` ends all tracing, and so that the folder itself can lie in memory.
"""

import os
from contextlib import suppress
from typing import NamedTuple

from guard.core.errors import GuardError
from guard.git.view import read_config
from guard.store.folders import APP, Folders
from guard.store.store import Store
from guard.system.files import names_in, remove_if_there

MAX_FILES = 1000  # git writes no trace to a folder that holds more
FOLDER_PREFIX = "guard-traces-"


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


def remove_unread_traces(store: Store) -> None:
    """Remove a folder of traces that outlived its watcher: an earlier release's, or one that a power cut left."""
    with suppress(GuardError, OSError):  # the next command tries again
        if not store.watcher_is_running() and (target := trace_target(store.folders)):
            remove_traces(target.folder)


def folder_behind(link: str) -> str:
    """Return the folder that the link leads to, or "" unless a watcher made the link."""
    try:
        folder = os.readlink(link)
    except OSError:
        return ""
    return folder if os.path.isabs(folder) and os.path.basename(folder).startswith(FOLDER_PREFIX) else ""


def remove_traces(path: str) -> None:
    """Ends tracing, and deletes the traces. Earlier releases made a plain folder at `path`."""
    folder = folder_behind(path)
    if os.path.islink(path):
        remove_if_there(path)
    elif os.path.isdir(path):
        # Out of git's way first, or a new trace would keep the folder from being removed.
        folder = f"{os.path.dirname(path)}/{FOLDER_PREFIX}{os.urandom(6).hex()}"
        os.rename(path, folder)
    for name in names_in(folder):
        remove_if_there(f"{folder}/{name}")
    with suppress(OSError):  # it has gone
        os.rmdir(folder)
