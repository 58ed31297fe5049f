"""Turns whatever stands at a path into an entry, without following links, blocking or overreading."""

import hashlib
import os
import stat
import time
from typing import Protocol

from guard.core.config.editing import is_within_limits
from guard.core.model.snapshot import (
    CONFIG_ROLES,
    MAX_FILE_BYTES,
    MAX_TEXT_BYTES,
    SMALL_FILE_BYTES,
    Entry,
    Role,
    digest_of,
)
from guard.git.locate import real_path
from guard.system.files import open_regular

# Digests of large files by path, with the stamp that they had.
DigestCache = dict[str, tuple[tuple[int, ...], str]]

# A write in the same clock tick as the last would leave the stamp as it is.
_STAMP_MARGIN_NS = 2_000_000_000


class Lookout(Protocol):
    """Hears of each place just before it is read, so that a watch is never later than the read."""

    def name_in_folder(self, path: str) -> None: ...

    def whole_folder(self, path: str) -> None: ...

    def file(self, path: str, role: Role) -> None: ...


def is_file_or_absent(path: str) -> bool:
    try:
        return stat.S_ISREG(os.lstat(path).st_mode)
    except OSError:
        return True


def read_entry(
    path: str, role: Role, scope: str, contents: dict[str, bytes], cache: DigestCache | None = None
) -> Entry | None:
    """Adds the content of a text file or a small hook to `contents`."""
    for _ in range(3):
        mode = 0
        try:
            info = os.lstat(path)
            mode = stat.S_IMODE(info.st_mode)
            if stat.S_ISLNK(info.st_mode):
                return Entry(role, "link", link=os.readlink(path), target=real_path(path), scope=scope)
            if stat.S_ISREG(info.st_mode):
                return _read_file(path, Entry(role, "file", mode, scope=scope), contents, cache)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except PermissionError:
            break
        except OSError:
            continue  # swapped for something else between the two looks
        if stat.S_ISDIR(info.st_mode):
            return Entry(role, "folder", mode, scope=scope)
        return Entry(role, "device" if stat.S_ISCHR(info.st_mode) else "special", mode, scope=scope)
    return Entry(role, "unreadable", mode, scope=scope)


def _read_file(path: str, entry: Entry, contents: dict[str, bytes], cache: DigestCache | None) -> Entry:
    with open_regular(path) as file:
        info = os.fstat(file.fileno())
        entry = entry._replace(mode=stat.S_IMODE(info.st_mode), size=info.st_size)
        if info.st_size > (MAX_FILE_BYTES if entry.role == "hook" else MAX_TEXT_BYTES):
            return entry._replace(kind="oversize")
        if entry.role != "hook" or info.st_size <= SMALL_FILE_BYTES:
            content = file.read(info.st_size)
            if entry.role in CONFIG_ROLES and not is_within_limits(content):
                return entry._replace(kind="oversize")
            contents[digest := digest_of(content)] = content
            return entry._replace(digest=digest, size=len(content))

        stamp = (info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns)
        if cache is not None and path in cache and cache[path][0] == stamp:
            return entry._replace(digest=cache[path][1])
        hashed, left = hashlib.sha256(), info.st_size
        # Bounded by the size first seen, since a writer may never stop.
        while chunk := file.read(min(left, SMALL_FILE_BYTES)):
            hashed.update(chunk)
            left -= len(chunk)
        if cache is not None and time.time_ns() - info.st_ctime_ns > _STAMP_MARGIN_NS:
            cache[path] = stamp, hashed.hexdigest()
        return entry._replace(digest=hashed.hexdigest())
