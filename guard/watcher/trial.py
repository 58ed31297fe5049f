"""Ends with status 0 if this copy of guard is whole and its watcher starts.

A running watcher calls this by its name before it takes up new code, so every later release has to keep it.
"""

import os
import re
import tempfile
from importlib import import_module

from guard.store.folders import Folders
from guard.store.store import Store
from guard.watcher.daemon import Watcher
from guard.watcher.own_code import files_of_module, sources_on_disk

# What a watcher loads only later, or in its other processes.
_NEEDED_LATER = (
    "guard.cli.main", "guard.cli.watch", "guard.watcher.logs", "guard.watcher.answerer", "guard.watcher.lease_helper",
    "guard.alerts.senders", "guard.alerts.http",
)  # fmt: skip


def _require_every_module() -> None:
    named = {name for _, source in sources_on_disk() for name in re.findall(rb"from (guard[\w.]*) import", source)}
    for name in sorted(map(bytes.decode, named)):
        if not any(map(os.path.isfile, files_of_module(name))):
            raise ModuleNotFoundError(f"{name} is missing")
    for name in _NEEDED_LATER:
        import_module(name)


def _start_a_watcher() -> None:
    # On an empty store, since the real one has its watcher.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as top:
        watcher = Watcher(Store(Folders(f"{top}/data", f"{top}/state", f"{top}/config")))
        watcher.run(on_ready=watcher.stopping.set, on_progress=lambda: None)


if __name__ == "__main__":
    _require_every_module()
    _start_a_watcher()
