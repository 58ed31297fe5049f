"""The disk as a scan sees it: as it is, or as it would be after writes that have not landed yet."""

import os
import stat
import time
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from guard.core.config.editing import is_within_limits
from guard.core.model.snapshot import (
    CONFIG_ROLES,
    MAX_FILE_BYTES,
    MAX_TEXT_BYTES,
    SMALL_FILE_BYTES,
    Entry,
    Role,
    new_hasher,
)
from guard.git import locate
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
    return Overlay().file_type(path) in (0, stat.S_IFREG)


def read_entry(
    path: str, role: Role, scope: str, contents: dict[str, bytes], cache: DigestCache | None = None
) -> Entry | None:
    """Turn whatever stands at a path into an entry, without following links, blocking or overreading.

    The content of a text file or a small hook is added to `contents`.
    """
    for _ in range(3):
        mode = 0
        try:
            info = os.lstat(path)
            mode = stat.S_IMODE(info.st_mode)
            if stat.S_ISLNK(info.st_mode):
                return Entry(role, "link", link=os.readlink(path), target=locate.real_path(path), scope=scope)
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
        if info.st_size > _size_limit(entry.role):
            return entry._replace(kind="oversize")
        if entry.role != "hook" or info.st_size <= SMALL_FILE_BYTES:
            return _holding(entry, file.read(info.st_size), contents)

        stamp = (info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns)
        if cache is not None and path in cache and cache[path][0] == stamp:
            return entry._replace(digest=cache[path][1])
        hashed, left = new_hasher(), info.st_size
        # Bounded by the size first seen, since a writer may never stop.
        while chunk := file.read(min(left, SMALL_FILE_BYTES)):
            hashed.update(chunk)
            left -= len(chunk)
        digest = hashed.finalize().hex()
        if cache is not None and time.time_ns() - info.st_ctime_ns > _STAMP_MARGIN_NS:
            cache[path] = stamp, digest
        return entry._replace(digest=digest)


def _size_limit(role: Role) -> int:
    return MAX_FILE_BYTES if role == "hook" else MAX_TEXT_BYTES


def _holding(entry: Entry, content: bytes, contents: dict[str, bytes]) -> Entry:
    """Return the entry of a file with this content, which is added to `contents` unless it is past the limits."""
    if len(content) > _size_limit(entry.role) or (entry.role in CONFIG_ROLES and not is_within_limits(content)):
        return entry._replace(kind="oversize")
    entry = entry.holding(content)
    contents[entry.digest] = content
    return entry


class Write(NamedTuple):
    """What would stand at a path: a file, a link if `link` is given, or a folder if `content` is None."""

    content: bytes | None = b""
    mode: int = 0o644
    link: str = ""
    is_special: bool = False  # a FIFO, a socket or a device

    @property
    def file_type(self) -> int:
        if self.link or self.is_special:
            return stat.S_IFLNK if self.link else stat.S_IFIFO
        return stat.S_IFDIR if self.content is None else stat.S_IFREG


# By real, absolute path. None removes what stands there, with all that it holds.
Writes = Mapping[str, Write | None]


class Overlay:
    """The disk with something else in place at some paths, which are real and absolute. An empty one is the disk.

    The fence and agents' hooks lay writes over it that have not landed. An approval and the watcher lay entries
    over it that were read earlier: the state that a person was shown, or a hook as it was before it was disarmed.
    """

    def __init__(self, writes: Writes | None = None) -> None:
        self.entries: dict[str, Entry | None] = {}
        self.contents: dict[str, bytes] = {}  # of those entries, by digest
        self._writes: dict[str, Write | None] = {}
        self._names: dict[str, set[str]] = {}
        self.suppose(writes or {})

    def keep_entry(self, path: str, entry: Entry | None) -> None:
        """Have each scan from now on find this entry there."""
        self.entries[path] = entry
        self._note_name(path)

    def suppose(self, writes: Writes) -> None:
        """Answer from now on as if these writes had landed. The folders above them come to exist."""
        self._writes |= writes
        for path, write in writes.items():
            self._note_name(path)
            above = os.path.dirname(path)
            while write and not self.exists(above):
                self._writes[above] = Write(None, 0o755)
                self._note_name(above)
                above = os.path.dirname(above)

    def _note_name(self, path: str) -> None:
        self._names.setdefault(os.path.dirname(path), set()).add(os.path.basename(path))

    @property
    def is_empty(self) -> bool:
        """Whether it shows the disk as it is."""
        return not self._writes and not self.entries

    def is_supposed(self, path: str) -> bool:
        """Whether it is written, or lies in a folder that is removed or replaced."""
        if not self._writes or path in self._writes:
            return bool(self._writes)
        while path != (path := os.path.dirname(path)):
            if path in self._writes:
                return (write := self._writes[path]) is None or write.file_type != stat.S_IFDIR
        return False

    def file_type(self, path: str) -> int:
        """Return the type as `stat.S_IFMT` gives it, without following a link. 0 if nothing is there."""
        if self.is_supposed(path):
            return write.file_type if (write := self._writes.get(path)) else 0
        try:
            return stat.S_IFMT(os.lstat(path).st_mode)
        except (OSError, ValueError):
            return 0

    def exists(self, path: str) -> bool:
        return bool(self.file_type(path))

    def is_folder(self, path: str) -> bool:
        return self.file_type(path) == stat.S_IFDIR

    def may_enter(self, folder: str) -> bool:
        write = self._writes.get(folder)
        return write.mode & 0o500 == 0o500 if write else os.access(folder, os.R_OK | os.X_OK)

    def link_text(self, path: str) -> str:
        """Return a link's text, or "" if it is no link."""
        if self.is_supposed(path):
            return write.link if (write := self._writes.get(path)) else ""
        try:
            return os.readlink(path)
        except (OSError, ValueError):
            return ""

    def is_supposed_link(self, path: str) -> bool:
        return self.is_supposed(path) and bool(self.link_text(path))

    def real_path(self, path: str) -> str:
        link = self.link_text(path) if self.is_supposed(path) else ""
        return locate.real_path(os.path.join(os.path.dirname(path), link) if link else path)

    def pointer_text(self, path: str) -> str:
        if not self.is_supposed(path):
            return locate.pointer_text(path)
        content = write.content if (write := self._writes.get(path)) else None
        return os.fsdecode(content) if content and len(content) <= locate.MAX_POINTER_BYTES else ""

    def names_written_in(self, folder: str) -> set[str]:
        return self._names.get(folder, set())

    def entry(
        self, path: str, role: Role, scope: str, contents: dict[str, bytes], cache: DigestCache | None = None
    ) -> Entry | None:
        """Return what `read_entry` would, once the writes have landed."""
        if path in self.entries and role != "pointer":  # a pointer is judged afresh, by where it leads
            kept = self.entries[path]
            return kept and kept._replace(role=role, scope=scope)
        if not self.is_supposed(path):
            return read_entry(path, role, scope, contents, cache)
        if (write := self._writes.get(path)) is None:
            return None
        if write.link:
            return Entry(role, "link", link=write.link, target=self.real_path(path), scope=scope)
        if write.is_special or write.content is None:
            return Entry(role, "special" if write.is_special else "folder", write.mode, scope=scope)
        return _holding(Entry(role, "file", write.mode, size=len(write.content), scope=scope), write.content, contents)
