"""Reads places into entries: the ones that every git directory has, and any that it is given."""

import os
import stat
from itertools import islice

from guard.core.model.snapshot import (
    MAX_FILE_BYTES,
    MAX_FOLDER_BYTES,
    MAX_FOLDER_DEPTH,
    MAX_FOLDER_ENTRIES,
    Entry,
    Role,
    Root,
    Snapshot,
    Worktree,
)
from guard.core.rules.file_rules import is_bookkeeping
from guard.git.facts import RepoFacts
from guard.git.locate import real_path
from guard.git.overlay import Overlay
from guard.git.pointers import Pointers
from guard.git.reader import DigestCache, Lookout
from guard.git.surface import FIXED_PLACES

_IN_WORKTREES = [name for name, place in FIXED_PLACES.items() if place.stands_in == "each worktree's too"]
_FOLDER_ROLES = ("hook", "info", "legacy-remote")


class _TooLargeError(Exception):
    """A folder is past guard's limits."""


class Places:
    """One capture in the making. It reads through the overlay of `facts`, unless it is given another."""

    def __init__(
        self,
        facts: RepoFacts,
        known: Snapshot,
        *,
        overlay: Overlay | None = None,
        lookout: Lookout | None = None,
        cache: DigestCache | None = None,
    ) -> None:
        self.repo, self.facts, self.known, self._overlay = facts.repo, facts, known, overlay or facts.overlay
        self.entries: dict[str, Entry] = {}
        self.worktrees: dict[str, Worktree] = {}
        self.submodules: list[str] = []
        self.pointers = Pointers(self.repo, self._read, lookout, self._overlay)
        self._lookout, self._cache = lookout, cache
        self._roots: dict[str, Root] = {}
        self._bytes_left = 0  # of the folder being read

    def snapshot(self) -> Snapshot:
        faults = {p: e for p, e in self.pointers.faults.items() if self.repo.absolute(p) not in self._overlay.entries}
        return self.known._replace(
            entries=self.entries | faults,
            roots=tuple(self._roots.values()),
            worktrees=self.worktrees,
            submodules=tuple(self.submodules),
        )

    def _read(self, absolute: str, role: Role, scope: str) -> Entry | None:
        return self._overlay.entry(absolute, role, scope, self.facts.fresh, self._cache)

    def _look(self, path: str, role: Role, scope: str) -> Entry | None:
        absolute = self.repo.absolute(path)
        if self._lookout and not path.endswith(".sample") and os.path.isfile(absolute):
            self._lookout.file(absolute, role)
        return self._read(absolute, role, scope)

    def _add(self, path: str, role: Role, scope: str) -> None:
        """A file, or a folder with all that it holds."""
        if self._lookout:
            self._lookout.name_in_folder(self.repo.absolute(path))
        found: dict[str, Entry] = {}
        self._bytes_left = MAX_FOLDER_BYTES
        try:
            self._descend(path, role, scope, found, depth=0)
        except _TooLargeError:
            found = {path: found[path]._replace(kind="oversize")}
        for found_path, entry in found.items():
            self.entries.setdefault(found_path, entry)

    def _descend(self, path: str, role: Role, scope: str, found: dict[str, Entry], depth: int) -> None:
        entry = self._look(path, role, scope)
        if entry is None:
            return
        found[path] = entry
        if entry.kind != "folder" or role not in _FOLDER_ROLES:
            return
        names = self._list(path)
        if names is None:
            found[path] = entry._replace(kind="unreadable")
            return
        if depth >= MAX_FOLDER_DEPTH or len(found) + len(names) > MAX_FOLDER_ENTRIES:
            raise _TooLargeError
        is_info = role == "info" and depth == 0
        children = [name for name in names if not (is_info and self._is_bookkeeping(f"{path}/{name}"))]
        # Sparse files cost nothing to make and minutes to read. One that is too large alone is not read.
        sizes = (self._size(f"{path}/{name}") for name in children)
        self._bytes_left -= sum(size for size in sizes if size <= MAX_FILE_BYTES)
        if self._bytes_left < 0:
            raise _TooLargeError
        # A team's hooks folder is often a clone, as lefthook's remote configs are. Its git directory is no hook.
        if path.startswith("/") or os.path.dirname(path).endswith("info/lefthook-remotes"):
            children = [name for name in children if name != ".git"]
        for name in children:
            child = f"{path}/{name}"
            place = FIXED_PLACES.get(child.removeprefix(scope))
            self._descend(child, place.role if place else role, scope, found, depth + 1)

    def _is_bookkeeping(self, path: str) -> bool:
        """Git and lefthook would wait on a FIFO of such a name, or write through a link."""
        if self._overlay.entries.get(self.repo.absolute(path)) or not is_bookkeeping(os.path.basename(path)):
            return False
        return self._overlay.file_type(self.repo.absolute(path)) in (0, stat.S_IFREG)

    def _size(self, path: str) -> int:
        try:
            return os.lstat(self.repo.absolute(path)).st_size
        except OSError:
            return 0

    def _list(self, path: str) -> list[str] | None:
        """None if the folder may not be read."""
        absolute = self.repo.absolute(path)
        if self._lookout:
            self._lookout.whole_folder(absolute)
        names = set(self._overlay.names_written_in(absolute))
        try:
            if not os.path.islink(absolute):
                with os.scandir(absolute) as listing:
                    names.update(item.name for item in islice(listing, MAX_FOLDER_ENTRIES + 1))
                os.lstat(f"{absolute}/.")  # listing needs only the read bit
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError:
            return None
        return sorted(names)

    def add_root(self, root: Root) -> None:
        """A place that may lie anywhere, so that a folder above it may be a link."""
        if root.path in self._roots or root.path in self.entries:
            return
        self._roots[root.path] = root
        self._add_behind_links(*root)

    def _add_behind_links(self, path: str, role: Role, scope: str) -> None:
        absolute = self.repo.absolute(path)
        above = os.path.dirname(absolute)
        if self._overlay.real_path(above) == above or self._overlay.entries.get(above):
            self._add(path, role, scope)
            return
        if self._lookout:
            self._lookout.name_in_folder(absolute)
        self.entries[path] = Entry(role, "link", target=real_path(absolute), scope=scope)

    def add_fixed_places(self) -> None:
        pending = [] if self.repo.is_user else [""]
        while pending:
            scope = pending.pop()
            for name, place in FIXED_PLACES.items():
                if not (scope and place.stands_in == "the repository's alone"):
                    self._add_fixed_place(name, scope)
            self.pointers.check_git_dir(scope)
            submodules = self._find_submodules(scope + "modules", scope)
            for admin in self._subfolders(scope + "worktrees", scope):
                own = admin + "/"
                self.worktrees[own] = self.pointers.check_worktree(own, self.known.worktrees.get(own))
                for name in _IN_WORKTREES:
                    self._add_fixed_place(name, own)
                submodules += self._find_submodules(own + "modules", own)
            self.submodules += submodules
            pending += submodules

    def _add_fixed_place(self, name: str, scope: str) -> None:
        folder, role = os.path.dirname(name), FIXED_PLACES[name].role
        if not folder:
            self._add(scope + name, role, scope)
        elif folder not in FIXED_PLACES:  # or else it is read with that folder
            self._add_behind_links(scope + name, role, scope)

    def _subfolders(self, path: str, scope: str) -> list[str]:
        """The folders in one of git's own. A link or a closed folder there could hide a git directory."""
        absolute = self.repo.absolute(path)
        if self._lookout:
            self._lookout.name_in_folder(absolute)
        if not self._overlay.exists(absolute) or not self._is_open_folder(path, scope):
            return []
        names = self._list(path) or []
        if len(names) > MAX_FOLDER_ENTRIES or path.count("/") > MAX_FOLDER_DEPTH:
            self.entries[path] = Entry("layout", "oversize", scope=scope)
            return []
        return [f"{path}/{name}" for name in names if self._is_open_folder(f"{path}/{name}", scope)]

    def _is_open_folder(self, path: str, scope: str) -> bool:
        absolute = self.repo.absolute(path)
        if link := self._overlay.link_text(absolute):
            self.entries[path] = Entry("layout", "link", link=link, scope=scope)
        elif self._overlay.is_folder(absolute):
            if self._overlay.may_enter(absolute):
                return True
            if self._overlay.is_folder(absolute):
                self.entries[path] = Entry("layout", "unreadable", scope=scope)
        return False

    def _find_submodules(self, path: str, scope: str) -> list[str]:
        """A submodule's name may hold slashes, so its git directory can be at any depth."""
        scopes = []
        for folder in self._subfolders(path, scope):
            marks = [self.repo.absolute(f"{folder}/{name}") for name in ("HEAD", "config", "commondir")]
            if self._lookout:
                for mark in marks:
                    self._lookout.name_in_folder(mark)
            if any(self._overlay.exists(mark) and not os.path.isdir(mark) for mark in marks):
                scopes.append(folder + "/")
            else:
                scopes += self._find_submodules(folder, scope)
        return scopes
