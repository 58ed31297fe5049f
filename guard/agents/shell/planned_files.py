"""The overlay in which a call's writes are planned, with the operations that a shell needs. Nothing is written."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice

from guard.agents.shell.command import UNFORESEEN, Budget
from guard.agents.tool_call import Edit
from guard.core.model.snapshot import SMALL_FILE_BYTES, is_within
from guard.git.locate import as_git_names_it, locate
from guard.git.overlay import Overlay, Write, Writes
from guard.system.files import read_regular

UNFORESEEN_BYTES = UNFORESEEN.encode()
UNFORESEEN_FILE = Write(UNFORESEEN_BYTES)

_MOST_LINKS = 40
_LONGEST_PATH = 4096
_MOST_IN_A_TREE = 200
_MOST_BYTES = 4 << 20


class PlannedFiles(Overlay):
    """Paths are real and absolute, as `resolve` gives them. Content may hold `UNFORESEEN`."""

    def __init__(self, budget: Budget) -> None:
        super().__init__()
        self.removed_folders: set[str] = set()  # what was below these is gone, even if they have been made again
        self.targets: set[str] = set()  # also those that a write would leave as they are; "" for an unknown one
        self.unforeseen_folders: dict[str, str] = {}  # anything below may change, or only files whose names match
        self.version = 0
        self.locate = cache(locate)  # the disk is taken to stand still while one call is judged
        self._budget = budget
        # Apart, so that copying a large folder cannot keep a config file from being read afterwards.
        self._bytes_left = {"read": _MOST_BYTES, "copy": _MOST_BYTES}

    @property
    def changes(self) -> Writes:
        return self._writes

    def is_supposed(self, path: str) -> bool:
        return super().is_supposed(path) or self.is_removed(path)

    def is_removed(self, path: str) -> bool:
        """Whether it is, or lies in, a folder that has been removed."""
        while self.removed_folders and path not in self.removed_folders and path.count("/") > 1:
            path = path.rpartition("/")[0]
        return path in self.removed_folders

    def resolve(self, folder: str, path: str, *, follow: bool = True) -> str:
        """Return the real path, or nothing if it cannot be told. Without `follow`, a link at the end stays."""
        path = os.path.join(folder, path) if path else ""
        if UNFORESEEN in path or not os.path.isabs(path) or len(path) > _LONGEST_PATH:
            return ""
        real, names, links = "/", path.split("/")[::-1], 0
        while names:
            name = names.pop()
            if name == "..":
                real = os.path.dirname(real)
            elif name not in ("", "."):
                real = os.path.join(real, name)
            if real in ("/dev", "/proc"):
                return os.devnull  # `/dev/stdout` and the like would be guard's own
            if (follow or names) and (link := self.link_text(real)):
                links += 1
                if links > _MOST_LINKS or UNFORESEEN in link:
                    return ""
                names += link.split("/")[::-1]
                real = "/" if link.startswith("/") else os.path.dirname(real)
        self._budget.spend(path.count("/") // 4 + links)
        return as_git_names_it(real)

    def is_file(self, path: str) -> bool:
        return self.file_type(path) == stat.S_IFREG

    def mode_of(self, path: str) -> int:
        """Return the permissions of what stands there, or those that a new file would get."""
        if write := self._writes.get(path):
            return write.mode
        with suppress(OSError):  # it has gone meanwhile
            if self.exists(path):
                return stat.S_IMODE(os.lstat(path).st_mode)
        return Write().mode

    def read(self, path: str) -> str:
        return "" if path == os.devnull else os.fsdecode(self._content_of(path, "read"))

    def copy_of(self, path: str) -> Write:
        """Return a write that would make the like of what stands there. If nothing does, an earlier command may."""
        if path == os.devnull:
            return Write()
        if link := self.link_text(path):
            return Write(link=link)
        if self.is_folder(path):
            return Write(None, self.mode_of(path))
        if self.exists(path) and not self.is_file(path):
            return Write(None, self.mode_of(path), is_special=True)
        return Write(self._content_of(path, "copy"), self.mode_of(path))

    def _content_of(self, path: str, purpose: str) -> bytes:
        if not self.is_file(path):
            return UNFORESEEN_BYTES
        if write := self._writes.get(path):
            return write.content or b""
        with suppress(OSError):  # it is too large, or may not be read
            content = read_regular(path, min(SMALL_FILE_BYTES, self._bytes_left[purpose]))
            self._bytes_left[purpose] -= len(content)
            return content
        return UNFORESEEN_BYTES

    def tree(self, top: str) -> list[str]:
        """Return a path and, up to a limit, all below it."""
        found = list(islice(self._walk(top), _MOST_IN_A_TREE))
        self._budget.spend(len(found) * 3)
        return found

    def _walk(self, path: str) -> Iterator[str]:
        if self.exists(path):
            yield path
        if self.is_folder(path):
            names = set(self.names_written_in(path))
            self._budget.spend(len(names) // 50)
            with suppress(OSError), os.scandir(path) as listing:  # it may be only planned
                names.update(item.name for item in islice(listing, _MOST_IN_A_TREE))
            for name in sorted(names):
                yield from self._walk(os.path.join(path, name))

    def put(self, path: str, write: Write) -> None:
        """Plan a write. As on a real disk, nothing happens where the folder above is missing."""
        self.targets.add(path)
        if not path or path == os.devnull or not self.is_folder(os.path.dirname(path)):
            return
        if write.file_type == stat.S_IFREG or self.is_file(path) or write != self.copy_of(path):
            self.suppose({path: write})
            self.version += 1

    def write(self, path: str, text: str, *, append: bool = False) -> None:
        if self.exists(path) and not self.is_file(path):
            return
        if append and self.exists(path):
            text = self.read(path) + text
        self._budget.spend(1, text)
        self.put(path, Write(os.fsencode(text), self.mode_of(path)))

    def write_below(self, folder: str, names: str = "") -> None:
        """Plan that any file in a folder may be written or removed. `names` is a glob that narrows it."""
        if self.is_folder(folder):
            self.unforeseen_folders[folder] = names if self.unforeseen_folders.get(folder, names) == names else ""
            self.version += 1

    def make_folders(self, path: str) -> None:
        missing = []
        while path and not self.exists(path):
            missing.append(path)
            path = os.path.dirname(path) if path != "/" else ""
        for folder in reversed(missing):
            self.put(folder, Write(None, 0o755))

    def remove(self, path: str) -> None:
        self.targets.add(path)
        if path == os.devnull or not self.exists(path):
            return
        if self.is_folder(path):
            self._budget.spend(len(self._writes) // 50)
            self._writes = {other: write for other, write in self._writes.items() if not is_within(other, path)}
            self.removed_folders.add(path)
        self.suppose({path: None})
        self.version += 1

    def edit(self, folder: str, edit: Edit) -> None:
        """Plan what an agent's edit tool would do."""
        path = self.resolve(folder, edit.path)
        if edit.new is None:
            if edit.moves_to:
                self.edit(folder, Edit(edit.moves_to, self.read(path)))
            self.remove(self.resolve(folder, edit.path, follow=False))
            return
        self.make_folders(os.path.dirname(path))
        if not edit.old:
            self.write(path, edit.new, append=edit.old is not None)
        elif self.exists(path):
            text = self.read(path)
            count = text.count(edit.old) if edit.everywhere else 1
            if edit.old in text and count * len(edit.new) < _MOST_BYTES:
                self.write(path, text.replace(edit.old, edit.new, count))
            else:  # some tools also take a text that nearly matches
                self.write(path, UNFORESEEN)
