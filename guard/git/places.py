"""Reads places into entries: the ones that every git directory has, and any that it is given."""

import os
import re
import stat
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import islice

from guard.core.model.snapshot import (
    AGENT_ROLES,
    MAX_FILE_BYTES,
    MAX_FOLDER_BYTES,
    MAX_FOLDER_DEPTH,
    MAX_FOLDER_ENTRIES,
    Entry,
    Repo,
    Role,
    Root,
    Snapshot,
    Worktree,
    is_within,
)
from guard.core.rules.agent_settings import entry_for
from guard.core.rules.file_rules import is_bookkeeping
from guard.git import agent_files, locate
from guard.git.facts import RepoFacts
from guard.git.locate import real_path
from guard.git.overlay import DigestCache, Lookout, Overlay
from guard.git.surface import FIXED_PLACES
from guard.git.view import view_of
from guard.system.files import birth_of, stamp_of
from guard.system.removers import is_being_emptied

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

    def _watch(self, *paths: str) -> None:
        if self._lookout:
            for path in paths:
                self._lookout.name_in_folder(path)

    def _look(self, path: str, role: Role, scope: str) -> Entry | None:
        absolute = self.repo.absolute(path)
        if self._lookout and not path.endswith(".sample") and os.path.isfile(absolute):
            self._lookout.file(absolute, role)
        return self._read(absolute, role, scope)

    def _add(self, path: str, role: Role, scope: str) -> None:
        """Add a file, or a folder with all that it holds."""
        self._watch(self.repo.absolute(path))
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
        stamps = (stamp_of(self.repo.absolute(f"{path}/{name}")) for name in children)
        self._bytes_left -= sum(stamp.size for stamp in stamps if stamp and stamp.size <= MAX_FILE_BYTES)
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
        # Git and lefthook would wait on a FIFO of such a name, or write through a link.
        if self._overlay.entries.get(self.repo.absolute(path)) or not is_bookkeeping(os.path.basename(path)):
            return False
        return self._overlay.file_type(self.repo.absolute(path)) in (0, stat.S_IFREG)

    def _list(self, path: str) -> list[str] | None:
        """Return the names in a folder, or None if it may not be read."""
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
        """Add a place that may lie anywhere, so that a folder above it may be a link."""
        if root.path in self._roots or root.path in self.entries:
            return
        self._roots[root.path] = root
        if root.role not in AGENT_ROLES:
            self._add_behind_links(*root)

    def add_agent_settings(self, *, for_approval: bool = False) -> None:
        """Add the user's agent settings, or those in each checkout. Links are followed as the agents follow them."""
        if "agents" not in self.known.coverage:
            return
        scopes = self._agent_files_of_user(for_approval) if self.repo.is_user else self._agent_files_of_checkouts()
        # Most of these files are absent, and a plain check need not work out where they would lie.
        needs_absent_ones = for_approval or self._lookout or not self._overlay.is_empty
        for path, scope in scopes.items():
            if not needs_absent_ones and not os.path.lexists(path):
                continue
            real = agent_files.where_it_leads(path, self._overlay)
            self._watch(*{path, real})
            if self._lookout and os.path.isfile(real):
                self._lookout.file(real, "agent-settings")
            is_judged_elsewhere = real != path and real in scopes
            parts = frozenset() if is_judged_elsewhere else agent_files.read_parts(path, self._overlay, real)
            if parts and not self.repo.is_user and real in map(real_path, agent_files.all_user_files()):
                continue
            found = entry_for(parts, self.facts, scope)
            if entry := self._overlay.entries.get(path, found):
                self.entries[path] = entry
                self._await_checkout(scope)
            # A revert writes through a link only if a person has approved what it leads to.
            target = Root(real, "agent-target")
            is_link_to_keep = for_approval and real != path and (entry or self.repo.is_user)
            if is_link_to_keep and (entry == found or target in self.known.roots):
                self.add_root(target)

    def _agent_files_of_user(self, for_approval: bool) -> dict[str, str]:
        """Return the user's files. Those named at an approval hold, whatever a caller's environment says."""
        known = [root.path for root in self.known.roots if root.role == "agent-settings"]
        paths = dict.fromkeys((*known, *(agent_files.all_user_files() if for_approval else ())), "")
        self._roots |= {path: Root(path, "agent-settings") for path in paths}
        self._watch(*map(os.path.dirname, paths))
        return paths

    def _agent_files_of_checkouts(self) -> dict[str, str]:
        """Return the scope of each settings file whose folder is there."""
        linked = {scope: tree.root for scope, tree in self.worktrees.items() if scope.count("/") == 2}
        scopes: dict[str, str] = {}
        for scope, checkout in {"": self.repo.primary, **linked}.items():
            for folder, paths in agent_files.project_folders(checkout) if checkout else ():
                self._watch(folder)
                if self._overlay.exists(folder) or any(map(self._overlay.entries.get, paths)):
                    scopes |= dict.fromkeys(paths, scope)
        return scopes

    def _await_checkout(self, scope: str) -> None:
        """Whether a file is tracked can only be told once git has let go of the index."""
        lock = self.repo.absolute(scope + "index.lock")
        if self._lookout and not self.repo.is_user and os.path.lexists(lock):
            self._lookout.name_in_folder(lock)

    def _add_behind_links(self, path: str, role: Role, scope: str) -> None:
        absolute = self.repo.absolute(path)
        above = os.path.dirname(absolute)
        if self._overlay.real_path(above) == above or self._overlay.entries.get(above):
            self._add(path, role, scope)
            return
        self._watch(absolute)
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
        self._watch(absolute)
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
        # A submodule's name may hold slashes, so its git directory can be at any depth.
        scopes = []
        for folder in self._subfolders(path, scope):
            marks = [self.repo.absolute(f"{folder}/{name}") for name in ("HEAD", "config", "commondir")]
            self._watch(*marks)
            if any(self._overlay.exists(mark) and not os.path.isdir(mark) for mark in marks):
                scopes.append(folder + "/")
            else:
                scopes += self._find_submodules(folder, scope)
        return scopes


Read = Callable[[str, Role, str], Entry | None]


class Pointers:
    """Checks `commondir`, `gitdir` and `.git` files against what they must be, and collects the wrong ones.

    A snapshot holds a pointer only while it is wrong, so worktrees come and go without approval.
    """

    def __init__(self, repo: Repo, read: Read, lookout: Lookout | None, overlay: Overlay) -> None:
        self.faults: dict[str, Entry] = {}
        self._repo, self._overlay, self._read, self._lookout = repo, overlay, read, lookout

    def _text(self, path: str) -> str:
        if self._lookout:
            # A worktree's top folder is busy, so its `.git` is watched by inode alone while it is there.
            if path.endswith("/.git") and os.path.isfile(path):
                self._lookout.file(path, "pointer")
            else:
                self._lookout.name_in_folder(path)
        return self._overlay.pointer_text(path)

    def _fault(self, path: str, scope: str, mend: str | None, role: Role = "pointer") -> None:
        entry = self._read(path, role, scope) or Entry(role, "missing", scope=scope)
        # Outside the git directory, whatever is not a plain file may be the user's own.
        if not is_within(path, self._repo.git_dir) and entry.kind not in ("file", "missing"):
            mend = None
        self.faults[self._repo.relative(path)] = entry._replace(mend=mend)

    def check_git_dir(self, scope: str) -> None:
        commondir, head = (self._repo.absolute(scope + name) for name in ("commondir", "HEAD"))
        if self._lookout:
            self._lookout.name_in_folder(commondir)
        if self._overlay.exists(commondir):
            self._fault(commondir, scope, mend="")
        is_valid = re.match(r"ref:\s*refs/|[0-9a-fA-F]{40}", self._text(head))
        if not is_valid and not self._overlay.link_text(head).startswith("refs/") and not scope:
            self._fault(head, scope, mend=None, role="layout")

    def check_worktree(self, scope: str, known: Worktree | None) -> Worktree:
        admin = self._repo.absolute(scope).rstrip("/")
        birth = ""
        with suppress(OSError):  # the worktree is being removed
            birth = "{}:{}".format(*birth_of(admin))
        if known and (known.birth != birth or not known.root):
            known = None
        tree = self._find_checkout(admin, scope, known) or Worktree("", birth)

        commondir = f"{admin}/commondir"
        text = self._text(commondir).rstrip("\r\n")
        is_right = text == "../.." or locate.resolve(admin, text) == os.path.dirname(os.path.dirname(admin))
        if not is_right and (tree.root or text):
            self._fault(commondir, scope, mend="../..\n")
        return tree._replace(birth=birth)

    def _find_checkout(self, admin: str, scope: str, known: Worktree | None) -> Worktree | None:
        back_pointer = self._text(f"{admin}/gitdir")
        named = locate.named_checkout(admin, back_pointer)
        if named and self._leads_to(admin, named, pointer := self._text(f"{named}/.git")):
            if known and known.root != named:
                self._check_stray_pointer(admin, scope, known.root, known)
            return Worktree(named, "", pointer, back_pointer)

        if known and self._leads_to(admin, known.root, self._text(f"{known.root}/.git")):
            self._fault(f"{admin}/gitdir", scope, mend=known.back_pointer)
            return known
        if back_pointer.strip() and not named:
            self._fault(f"{admin}/gitdir", scope, mend=None)
        if named and (not known or named != known.root):
            self._check_stray_pointer(admin, scope, named, None)
        return known if known and self._check_stray_pointer(admin, scope, known.root, known) else None

    def _leads_to(self, admin: str, checkout: str, text: str) -> bool:
        if self._overlay.is_supposed_link(f"{checkout}/.git"):
            return self._overlay.real_path(f"{checkout}/.git") == admin
        return text == f"gitdir: {admin}\n" or locate.dot_git_target(checkout, text) == admin

    def _check_stray_pointer(self, admin: str, scope: str, checkout: str, known: Worktree | None) -> bool:
        """Whether a checkout is still there with a wrong `.git`, as opposed to gone or taken over."""
        dot_git = f"{checkout}/.git"
        if not self._overlay.exists(dot_git):
            if not known or not _holds_its_files(admin, checkout):
                return False
        elif self._overlay.is_folder(dot_git):
            return False  # a clone has taken its place
        else:
            target = locate.dot_git_target(checkout, self._text(dot_git))
            if target == admin or locate.is_worktree_of(checkout, target):
                return False
        self._fault(dot_git, scope, mend=known.pointer if known else None)
        return True

    def check_checkout(self, scope: str, known: Worktree, submodules: Collection[str]) -> None:
        """The `.git` file of a submodule, or of a primary whose git directory lies elsewhere."""
        dot_git = f"{known.root}/.git"
        text = self._text(dot_git)
        if (text and text == known.pointer) or self._overlay.file_type(dot_git) not in (stat.S_IFLNK, stat.S_IFREG):
            return
        target = locate.dot_git_target(known.root, text) or self._overlay.real_path(dot_git)
        is_own = target == self._repo.absolute(scope).rstrip("/")
        if not is_own and not (scope and self._is_taken_over(known.root, target, submodules)):
            self._fault(dot_git, scope, mend=known.pointer or None)

    def check_abandoned(self, scope: str, checkout: str, submodules: Collection[str]) -> None:
        """Check a worktree whose record has gone. It may still be worked in, with another repository's hooks."""
        target = checkout and locate.git_dir_named_by(checkout)
        is_elsewhere = os.path.isdir(target) and target != locate.real_path(self._repo.absolute(scope))
        if is_elsewhere and not self._is_taken_over(checkout, target, submodules):
            self._fault(f"{checkout}/.git", "", mend=None)

    def _is_taken_over(self, checkout: str, target: str, submodules: Collection[str]) -> bool:
        """Another branch may keep another submodule at the same path, and any path may become a worktree."""
        return self._repo.relative(target) + "/" in submodules or locate.is_worktree_of(checkout, target)


def _holds_its_files(admin: str, checkout: str) -> bool:
    # `rm -r` may take `.git` first, and a build server may recreate a deleted folder.
    if not os.path.isdir(checkout) or is_being_emptied(checkout):
        return False
    try:
        with view_of(locate.common_dir_of(admin), checkout, admin) as view:
            tracked = view.records("ls-files", "-z", accept=(0, 128))
    except FileNotFoundError:
        return False
    return any(os.path.lexists(f"{checkout}/{name}") for name in tracked)
