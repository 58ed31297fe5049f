"""Checks `commondir`, `gitdir` and `.git` files against what they must be.

A snapshot holds a pointer only while it is wrong, so worktrees come and go without approval.
"""

import os
import re
import stat
from collections.abc import Callable, Collection
from contextlib import suppress

from guard.core.model.snapshot import Entry, Repo, Role, Worktree, is_within
from guard.git import locate
from guard.git.overlay import Overlay
from guard.git.reader import Lookout
from guard.git.view import view_of
from guard.system.files import birth_of, is_being_emptied

Read = Callable[[str, Role, str], Entry | None]


class Pointers:
    """Collects the wrong pointers of one capture."""

    def __init__(self, repo: Repo, read: Read, lookout: Lookout | None, overlay: Overlay | None = None) -> None:
        self.faults: dict[str, Entry] = {}
        self._repo, self._overlay, self._read, self._lookout = repo, overlay or Overlay(), read, lookout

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
        """A worktree whose record has gone may still be worked in, now with another repository's hooks."""
        target = checkout and locate.dot_git_target(checkout, locate.pointer_text(f"{checkout}/.git"))
        is_elsewhere = os.path.isdir(target) and target != locate.real_path(self._repo.absolute(scope))
        if is_elsewhere and not self._is_taken_over(checkout, target, submodules):
            self._fault(f"{checkout}/.git", "", mend=None)

    def _is_taken_over(self, checkout: str, target: str, submodules: Collection[str]) -> bool:
        """Another branch may keep another submodule at the same path, and any path may become a worktree."""
        return self._repo.relative(target) + "/" in submodules or locate.is_worktree_of(checkout, target)


def _holds_its_files(admin: str, checkout: str) -> bool:
    """`rm -r` may take `.git` first, and a build server may recreate a deleted folder."""
    if not os.path.isdir(checkout) or is_being_emptied(checkout):
        return False
    try:
        with view_of(locate.common_dir_of(admin), checkout, admin) as view:
            tracked = view.records("ls-files", "-z", accept=(0, 128))
    except FileNotFoundError:
        return False
    return any(os.path.lexists(f"{checkout}/{name}") for name in tracked)
