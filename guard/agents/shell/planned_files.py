"""The disk as it would be after a call's writes. Nothing is written."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Literal, NamedTuple

from guard.agents.shell.command import UNFORESEEN, Budget
from guard.core.model.snapshot import SMALL_FILE_BYTES, is_within
from guard.git.locate import as_git_names_it, locate
from guard.system.files import read_regular

_MOST_LINKS = 40
_LONGEST_PATH = 4096
_MOST_IN_A_TREE = 200
_MOST_BYTES_READ = 8 << 20


class Planned(NamedTuple):
    """What would stand at a path."""

    kind: Literal["file", "folder", "link", "special"]
    mode: int = 0o644
    text: str = ""  # a file's content or a link's target
    copy_of: str = ""  # a file on disk that has the content, which is read only if it is needed


class PlannedFiles:
    """Paths are real and absolute, as `resolve` gives them."""

    def __init__(self, budget: Budget) -> None:
        self.changes: dict[str, Planned | None] = {}
        self.removed: set[str] = set()  # what was below these is gone, even if they have been made again
        self.targets: set[str] = set()  # also those that a write would leave as they are; "" for an unknown one
        self.version = 0
        self.locate = cache(locate)  # the disk is taken to stand still while one call is judged
        self._budget, self._bytes_left = budget, _MOST_BYTES_READ

    def resolve(self, folder: str, path: str, *, follow: bool = True) -> str:
        """Empty if it cannot be told. Without `follow`, a link at the end stands for itself."""
        path = os.path.join(folder, path) if path else ""
        if UNFORESEEN in path or not os.path.isabs(path) or len(path) > _LONGEST_PATH:
            return ""
        real, names, links = "/", path.split("/")[::-1], 0
        while names:
            name = names.pop()
            real = os.path.dirname(real) if name == ".." else real if name in ("", ".") else os.path.join(real, name)
            if real in ("/dev", "/proc"):
                return os.devnull  # `/dev/stdout` and the like would be guard's own
            if (follow or names) and (found := self.at(real)) and found.kind == "link":
                if (links := links + 1) > _MOST_LINKS or UNFORESEEN in found.text:
                    return ""
                names += found.text.split("/")[::-1]
                real = "/" if found.text.startswith("/") else os.path.dirname(real)
        self._budget.spend(path.count("/") // 4 + links)
        return as_git_names_it(real)

    def at(self, path: str) -> Planned | None:
        if path in self.changes:
            return self.changes[path]
        if not path or self.is_removed(path):
            return None
        try:
            mode = os.lstat(path).st_mode
            if stat.S_ISLNK(mode):
                return Planned("link", text=os.readlink(path))
        except (OSError, ValueError):
            return None
        if stat.S_ISREG(mode):
            return Planned("file", stat.S_IMODE(mode), copy_of=path)
        return Planned("folder" if stat.S_ISDIR(mode) else "special", stat.S_IMODE(mode))

    def is_removed(self, path: str) -> bool:
        while self.removed and path not in self.removed and path.count("/") > 1:
            path = path.rpartition("/")[0]
        return path in self.removed

    def is_folder(self, path: str) -> bool:
        return (found := self.at(path)) is not None and found.kind == "folder"

    def text_of(self, file: Planned | None) -> str:
        if file is None or file.kind != "file":
            return UNFORESEEN
        if not file.copy_of:
            return file.text
        with suppress(OSError):  # it is too large, or may not be read
            content = read_regular(file.copy_of, min(SMALL_FILE_BYTES, self._bytes_left))
            self._bytes_left -= len(content)
            return os.fsdecode(content)
        return UNFORESEEN

    def read(self, path: str) -> str:
        return "" if path == os.devnull else self.text_of(self.at(path))

    def tree(self, top: str) -> list[str]:
        """A path and, up to a limit, all below it."""
        found = list(islice(self._walk(top), _MOST_IN_A_TREE))
        self._budget.spend(len(found) * 3)
        return found

    def _walk(self, path: str) -> Iterator[str]:
        if self.at(path):
            yield path
        if self.is_folder(path):
            self._budget.spend(len(self.changes) // 50)
            names = {os.path.basename(each) for each in self.changes if os.path.dirname(each) == path}
            with suppress(OSError), os.scandir(path) as listing:  # it may be only planned
                names.update(item.name for item in islice(listing, _MOST_IN_A_TREE))
            for name in sorted(names):
                yield from self._walk(os.path.join(path, name))

    def put(self, path: str, planned: Planned) -> None:
        """Nothing happens where the folder above is missing."""
        self.targets.add(path)
        if path and path != os.devnull and self.is_folder(os.path.dirname(path)) and planned != self.at(path):
            self.changes[path] = planned
            self.version += 1

    def write(self, path: str, text: str, *, append: bool = False) -> None:
        old = self.at(path)
        if old is None or old.kind == "file":
            text = self.text_of(old) + text if old and append else text
            self._budget.spend(1, text)
            self.put(path, Planned("file", old.mode if old else 0o644, text))

    def make_folders(self, path: str) -> None:
        missing = []
        while path and not self.at(path):
            missing.append(path)
            path = os.path.dirname(path) if path != "/" else ""
        for folder in reversed(missing):
            self.put(folder, Planned("folder", 0o755))

    def remove(self, path: str) -> None:
        self.targets.add(path)
        if path != os.devnull and self.at(path):
            if self.is_folder(path):
                self._budget.spend(len(self.changes) // 50)
                self.changes = {other: new for other, new in self.changes.items() if not is_within(other, path)}
                self.removed.add(path)
            self.changes[path] = None
            self.version += 1
