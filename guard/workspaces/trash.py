"""Where a swept workspace's ignored files and stray commits wait before they are gone for good."""

import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from guard.git.objects import link_or_copy
from guard.store.store import Store
from guard.system.files import make_private_folder, names_in
from guard.workspaces import tree

KEEP_DAYS = 14
_SMALL_BYTES = 10_000_000
_TIME_FORMAT = "%Y%m%dT%H%M%SZ"

# Only tools write these, wherever they lie.
_TOOLS_FOLDERS = frozenset({
    "node_modules", "bower_components", ".venv", "__pycache__", ".tox", ".nox", ".mypy_cache", ".pytest_cache",
    ".ruff_cache", ".next", ".nuxt", ".svelte-kit", ".turbo", ".parcel-cache", ".dart_tool", ".stack-work",
    ".zig-cache",
})  # fmt: skip
# People use these names too, so the folder must be ignored as a whole, and large.
_BUILD_FOLDERS = frozenset({"build", "_build", ".build", "dist", "target", "venv", ".gradle", "Pods", "DerivedData"})


class Ignored(NamedTuple):
    kept: list[str]  # files and links
    deleted: list[str]  # dependency and build folders; first those in which a person may have written


def sort_ignored(top: str, ignored: Iterable[str]) -> Ignored:
    """Which of the ignored paths, as `git status` lists them, go to the trash."""
    kept, builds, tools = list[str](), list[str](), set[str]()
    for listed in ignored:
        *folders, name = listed.split("/")
        path = listed.rstrip("/")
        if depth := next((depth for depth, folder in enumerate(folders, 1) if folder in _TOOLS_FOLDERS), 0):
            tools.add("/".join(folders[:depth]) + "/")
        elif not name and folders[-1] in _BUILD_FOLDERS and tree.measure(f"{top}/{path}").size >= _SMALL_BYTES:
            builds.append(listed)
            kept += (file for file in _files_in(top, path, set()) if _holds_secrets(file))
        else:
            kept += _files_in(top, path, tools)
    return Ignored(kept, sorted(builds) + sorted(tools))


def _holds_secrets(path: str) -> bool:
    return path.endswith(".env") or "/.env" in path


def _files_in(top: str, start: str, passed_over: set[str]) -> Iterator[str]:
    """Adds to `passed_over` the tools' folders, which it does not enter."""
    pending = [start]
    while pending:
        path = pending.pop()
        mode = os.lstat(f"{top}/{path}").st_mode
        if stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            yield path
        elif stat.S_ISDIR(mode) and os.path.basename(path) in _TOOLS_FOLDERS:
            passed_over.add(path + "/")
        elif stat.S_ISDIR(mode):
            pending += (f"{path}/{name}" for name in os.listdir(f"{top}/{path}"))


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
    for path in paths:
        for file in _files_in(top, path, set()):
            if not os.path.lexists(copy := f"{destination}/{file}"):
                make_private_folder(os.path.dirname(copy))
                link_or_copy(f"{top}/{file}", copy)
