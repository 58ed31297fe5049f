"""Compares paths as the file system does. A Mac's usual one ignores letter case and how an accent is encoded."""

import os
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache

from guard.core.model.snapshot import is_within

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
    """A real path, with each name that exists spelled as its folder lists it. `os.path.realpath` keeps it as typed.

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
    """`is_within` for two real paths, however they are spelled. Neither has to exist."""
    return is_within(path, folder) or (is_within(folded(path), folded(folder)) and ignores_case(path))
