"""Compares paths as the file system does: through mounts, and on a Mac whatever their letter case or accents."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from guard.core.model.snapshot import is_within
from guard.system.files import read_proc

# Only ASCII, on which all file systems agree.
_OTHER_CASE = {code: code ^ 32 for code in range(128) if chr(code).isalpha()}


def folded(text: str) -> str:
    """The same for any two names that a file system which ignores case takes for one."""
    if text.isascii():
        return text.lower()
    import unicodedata

    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", text).casefold())


def ignores_case(path: str) -> bool:
    """Whether the file system does, where this absolute path lies or would lie. Found by trying."""
    while path != (folder := os.path.dirname(path)):
        name = os.path.basename(path)
        respelled = name.translate(_OTHER_CASE)
        if respelled != name and (found := _file_id(path)):
            return found == _file_id(os.path.join(folder, respelled))
        path = folder
    return False


def _file_id(path: str) -> tuple[int, int] | None:
    try:
        info = os.lstat(path)
    except (OSError, ValueError):
        return None
    return info.st_dev, info.st_ino


def as_stored(path: str, usual_names: Collection[str] = ()) -> str:
    """Spell each name in a real path as its folder lists it. `os.path.realpath` keeps it as typed.

    A name that does not exist yet, and would stand for one of `usual_names`, is spelled as that one.
    """
    if not ignores_case(path):
        return path
    stored = "/"
    for name in filter(None, path.split("/")):
        name = folded(name) if folded(name) in usual_names else name
        with suppress(OSError, ValueError):  # the rest does not exist, or this folder may not be listed
            info = os.stat(stored)
            name = _listed_name(stored, name, (info.st_ino, info.st_mtime_ns))
        stored = os.path.join(stored, name)
    return stored


@lru_cache(maxsize=4096)
def _listed_name(folder: str, name: str, _version_of_folder: tuple[int, int]) -> str:
    names, wanted = os.listdir(folder), folded(name)
    if name in names or not os.path.lexists(os.path.join(folder, name)):
        return name
    return next((listed for listed in names if folded(listed) == wanted), name)


def lies_within(path: str, folder: str) -> bool:
    """Whether one real path lies within another, however they are spelled. Neither has to exist."""
    return is_within(path, folder) or (is_within(folded(path), folded(folder)) and ignores_case(path))


# Names a path by its file system, so that it is the same through any bind mount or mount namespace.


class Mounts(NamedTuple):
    """What one process has mounted. Empty without /proc, where a path then stands for itself."""

    roots: dict[str, str]  # by mount point: the device, and the folder of it that is mounted there

    @classmethod
    def of(cls, pid: int) -> "Mounts":
        roots = {}
        for line in read_proc(f"{pid}/mountinfo").splitlines():
            _, _, device, folder, point, *_ = line.split(b" ")
            roots[_unescaped(point)] = f"/{device.decode()}{_unescaped(folder)}".rstrip("/")
        return cls(roots)

    def source_of(self, path: str) -> str:
        point = max((point for point in self.roots if is_within(path, point)), key=len, default=None)
        return path if point is None else self.roots[point] + path[len(point.rstrip("/")) :].rstrip("/")


def _unescaped(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field))
