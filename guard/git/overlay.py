"""The disk as a scan sees it: as it is, or as it would be after writes that have not landed yet."""

import os
import stat
from collections.abc import Mapping
from typing import NamedTuple

from guard.core.config.editing import is_within_limits
from guard.core.model.snapshot import CONFIG_ROLES, MAX_FILE_BYTES, MAX_TEXT_BYTES, Entry, Role, digest_of
from guard.git import locate
from guard.git.reader import DigestCache, read_entry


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
        """From now on, a scan finds this entry there."""
        self.entries[path] = entry
        self._names.setdefault(os.path.dirname(path), set()).add(os.path.basename(path))

    def suppose(self, writes: Writes) -> None:
        """From now on, answers as if these had landed. The folders above them come to exist."""
        self._writes |= writes
        for path in (path for path, write in writes.items() if write):
            while not self.exists(above := os.path.dirname(path)):
                self._writes[path := above] = Write(None, 0o755)
        for path in self._writes:
            self._names.setdefault(os.path.dirname(path), set()).add(os.path.basename(path))

    def _is_supposed(self, path: str) -> bool:
        """Whether it is written, or lies in a folder that is removed or replaced."""
        if not self._writes or path in self._writes:
            return bool(self._writes)
        while path != (path := os.path.dirname(path)):
            if path in self._writes:
                return (write := self._writes[path]) is None or write.file_type != stat.S_IFDIR
        return False

    def file_type(self, path: str) -> int:
        """As `stat.S_IFMT` gives it, without following a link. 0 if nothing is there."""
        if self._is_supposed(path):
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
        """Empty if it is no link."""
        if self._is_supposed(path):
            return write.link if (write := self._writes.get(path)) else ""
        try:
            return os.readlink(path)
        except (OSError, ValueError):
            return ""

    def is_supposed_link(self, path: str) -> bool:
        return self._is_supposed(path) and bool(self.link_text(path))

    def real_path(self, path: str) -> str:
        link = self.link_text(path) if self._is_supposed(path) else ""
        return locate.real_path(os.path.join(os.path.dirname(path), link) if link else path)

    def pointer_text(self, path: str) -> str:
        if not self._is_supposed(path):
            return locate.pointer_text(path)
        content = write.content if (write := self._writes.get(path)) else None
        return os.fsdecode(content) if content and len(content) <= locate.MAX_POINTER_BYTES else ""

    def names_written_in(self, folder: str) -> set[str]:
        return self._names.get(folder, set())

    def entry(
        self, path: str, role: Role, scope: str, contents: dict[str, bytes], cache: DigestCache | None = None
    ) -> Entry | None:
        """As `read_entry`."""
        if path in self.entries and role != "pointer":  # a pointer is judged afresh, by where it leads
            kept = self.entries[path]
            return kept and kept._replace(role=role, scope=scope)
        if not self._is_supposed(path):
            return read_entry(path, role, scope, contents, cache)
        if (write := self._writes.get(path)) is None:
            return None
        if write.link:
            return Entry(role, "link", link=write.link, target=self.real_path(path), scope=scope)
        if write.is_special or write.content is None:
            return Entry(role, "special" if write.is_special else "folder", write.mode, scope=scope)
        entry = Entry(role, "file", write.mode, size=len(write.content), scope=scope)
        is_too_large = entry.size > (MAX_FILE_BYTES if role == "hook" else MAX_TEXT_BYTES)
        if is_too_large or (role in CONFIG_ROLES and not is_within_limits(write.content)):
            return entry._replace(kind="oversize")
        contents[digest := digest_of(write.content)] = write.content
        return entry._replace(digest=digest)
