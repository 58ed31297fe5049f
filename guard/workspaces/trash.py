"""Where a swept workspace's ignored files and stray commits wait before they are gone for good."""

import os
import re
import stat
import time
from collections.abc import Iterable

from guard.git.objects import link_or_copy
from guard.store.store import Store
from guard.system.files import make_private_folder, names_in
from guard.workspaces import tree

KEEP_DAYS = 14
_TIME_FORMAT = "%Y%m%dT%H%M%SZ"

# Only tools write these, wherever they lie.
_TOOLS_FOLDERS = frozenset({
    "node_modules", "bower_components", ".venv", "__pycache__", ".tox", ".nox", ".mypy_cache", ".pytest_cache",
    ".ruff_cache", ".next", ".nuxt", ".svelte-kit", ".turbo", ".parcel-cache", ".dart_tool", ".stack-work",
    ".zig-cache",
})  # fmt: skip
# People use these names too, so the folder as a whole must be ignored.
_BUILD_FOLDERS = frozenset({"build", "_build", ".build", "dist", "target", "venv", ".gradle", "Pods", "DerivedData"})


def is_rebuilt(ignored: str) -> bool:
    """Whether an ignored path, as `git status` lists it, is a dependency or build folder, or in one."""
    *folders, name = ignored.split("/")
    return not _TOOLS_FOLDERS.isdisjoint(folders) or (not name and folders[-1] in _BUILD_FOLDERS)


class Trash:
    def __init__(self, store: Store) -> None:
        self.folder = f"{store.folders.data}/trash"

    def new_entry(self, name: str) -> str:
        """Its path. It comes to exist with the first thing put there."""
        label = re.sub(r"[^\w.-]", "-", name, flags=re.ASCII)[:60]
        return f"{self.folder}/{time.strftime(_TIME_FORMAT, time.gmtime())}-{label}-{os.urandom(3).hex()}"

    def expired(self) -> list[str]:
        limit = time.strftime(_TIME_FORMAT, time.gmtime(time.time() - KEEP_DAYS * 86400))
        names = (name for name in names_in(self.folder) if re.match(r"\d{8}T\d{6}Z-", name))
        return [f"{self.folder}/{name}" for name in names if name < limit]

    def empty_expired(self) -> None:
        for entry in self.expired():
            tree.delete(entry)


def keep_copies(top: str, paths: Iterable[str], destination: str) -> None:
    """The originals stay, so that a full disk loses nothing."""
    pending = [path.rstrip("/") for path in paths]
    while pending:
        path = pending.pop()
        source, copy = f"{top}/{path}", f"{destination}/{path}"
        mode = os.lstat(source).st_mode
        if stat.S_ISDIR(mode):
            if os.path.basename(path) not in _TOOLS_FOLDERS:
                pending += (f"{path}/{name}" for name in os.listdir(source))
        elif (stat.S_ISREG(mode) or stat.S_ISLNK(mode)) and not os.path.lexists(copy):
            make_private_folder(os.path.dirname(copy))
            link_or_copy(source, copy)
