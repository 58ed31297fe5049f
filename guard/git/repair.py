"""Writes a plan to disk: never through a link, never over something that was not kept first."""

import errno
import os
import shutil
import stat
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

from guard.core.snapshot import CONFIG_ROLES, Entry, Plan, Repo, Snapshot
from guard.git.reader import read_entry
from guard.system.files import make_private_folder, opened_parent, remove_if_there

LOCK_PATIENCE_SECONDS = 1.0

# Writes an entry's content, and raises if it does not match the digest.
WriteContent = Callable[[Entry, BinaryIO], None]


class RacedError(Exception):
    """The file changed after it was captured, so the plan is out of date."""


def temporary_name(name: str) -> str:
    return f".{name[:50]}.guard-tmp"


def is_locked(repo: Repo, plan: Plan, current: Snapshot) -> bool:
    """Whether git has held the lock of one of these config files for less than guard's patience."""
    for path, entry in plan.items():
        known = entry or current.entries.get(path)
        if known and known.role in CONFIG_ROLES and _lock_age(repo.absolute(path), 60) < LOCK_PATIENCE_SECONDS:
            return True
    return False


def _lock_age(path: str, if_absent: float) -> float:
    try:
        return abs(time.time() - os.lstat(path + ".lock").st_ctime)
    except OSError:
        return if_absent


def clear_own_lock(path: str) -> None:
    """Removes what a guard killed in mid-write left. Its lock is a hard link to its temporary file."""
    temporary = os.path.join(os.path.dirname(path), temporary_name(os.path.basename(path)))
    if os.path.lexists(temporary):
        with suppress(FileNotFoundError):
            if os.path.samestat(os.lstat(temporary), os.lstat(path + ".lock")):
                os.unlink(path + ".lock")
        if stat.S_ISDIR(os.lstat(temporary).st_mode):
            os.rename(temporary, f"{temporary}-{os.urandom(3).hex()}")  # planted, or it would block every revert
        remove_if_there(temporary)


class Repair:
    """`unkept` are paths whose content the store lacks. They go to the first `quarantines` that takes them.

    `before_rename` hears of each new file, by its temporary and final paths, before anyone can write to it there.
    """

    def __init__(
        self,
        repo: Repo,
        current: Snapshot,
        write_content: WriteContent,
        quarantines: Sequence[str],
        unkept: Collection[str] = (),
        *,
        may_skip_lock: bool = False,
        before_rename: Callable[[str, str], None] | None = None,
    ) -> None:
        self.moved: dict[str, str] = {}
        self.failed: dict[str, Exception] = {}
        self._repo, self._current, self._write_content = repo, current, write_content
        self._quarantines, self._unkept, self._may_skip_lock = quarantines, unkept, may_skip_lock
        self._before_rename = before_rename

    def apply(self, plan: Plan) -> None:
        """One path's failure does not stop the others."""
        removals = sorted((path for path, entry in plan.items() if entry is None), reverse=True)
        # Folders come before what they hold, and the gate's script before the config that calls it.
        writes = sorted((entry.role != "gate", path) for path, entry in plan.items() if entry)
        for path in removals + [path for _, path in writes]:
            try:
                if plan[path] and path.startswith("/"):
                    self._make_parents_in_primary(path)
                with self._writable_parent(path, plan), opened_parent(self._repo.absolute(path)) as folder:
                    self._put(path, plan[path], folder)
            except Exception as error:
                if not (plan[path] is None and isinstance(error, FileNotFoundError)):
                    self.failed[path] = error

    def _make_parents_in_primary(self, path: str) -> None:
        """`git clean` takes the folder above an ignored hooks folder too. The checkout itself is never recreated."""
        parent = os.path.dirname(path)
        is_in_primary = self._repo.git_dir and self._repo.primary and parent.startswith(self._repo.primary + "/")
        if is_in_primary and not os.path.lexists(parent) and not self._current.worktree_holding(parent):
            self._make_parents_in_primary(parent)
            with opened_parent(parent) as above:
                os.mkdir(os.path.basename(parent), dir_fd=above)

    @contextmanager
    def _writable_parent(self, path: str, plan: Plan) -> Iterator[None]:
        """Whoever plants a file can make its folder read-only, and some people keep theirs so."""
        parent = os.path.dirname(path)
        absolute = self._repo.absolute(parent).rstrip("/")
        is_in_surface = not path.startswith("/") or parent in self._current.entries or parent in plan
        if not is_in_surface or os.access(absolute, os.W_OK):
            yield
            return
        with opened_parent(absolute) as above:
            fd = os.open(os.path.basename(absolute), os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=above)
        with ExitStack() as stack:
            stack.callback(os.close, fd)
            mode = stat.S_IMODE(os.fstat(fd).st_mode)
            os.fchmod(fd, mode | stat.S_IWUSR)
            stack.callback(os.fchmod, fd, mode)
            yield

    def _put(self, path: str, entry: Entry | None, folder: int) -> None:
        name = os.path.basename(path)
        if entry is None:
            if self._clear(path, folder):
                os.unlink(name, dir_fd=folder)
        elif entry.kind == "folder":
            self._put_folder(path, entry, folder)
        elif entry.kind == "file" or (entry.kind == "link" and entry.link):
            self._replace(path, entry, folder)
        else:
            raise OSError(errno.EINVAL, f"guard cannot recreate this {entry.kind} entry")

    def _put_folder(self, path: str, entry: Entry, folder: int) -> None:
        name, captured = os.path.basename(path), self._current.entries.get(path)
        is_there = os.path.isdir(self._repo.absolute(path)) and not os.path.islink(self._repo.absolute(path))
        if not is_there or (captured and captured.kind == "oversize"):
            if self._clear(path, folder):
                os.unlink(name, dir_fd=folder)
            os.mkdir(name, 0o700, dir_fd=folder)
        os.chmod(name, entry.mode, dir_fd=folder, follow_symlinks=False)

    def _replace(self, path: str, entry: Entry, folder: int) -> None:
        name = os.path.basename(path)
        temporary = temporary_name(name)
        clear_own_lock(self._repo.absolute(path))
        try:
            if entry.kind == "link":
                os.symlink(entry.link, temporary, dir_fd=folder)
            else:
                fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
                with open(fd, "wb") as file:
                    self._write_content(entry, file)
                    file.flush()
                    os.fchmod(fd, entry.mode)
                    os.fsync(fd)
            source = self._take_lock(path, folder) if entry.role in CONFIG_ROLES else temporary
            self._clear(path, folder)
            if self._before_rename and entry.kind == "file":
                final = self._repo.absolute(path)
                self._before_rename(os.path.join(os.path.dirname(final), temporary), final)
            os.rename(source, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            clear_own_lock(self._repo.absolute(path))

    def _take_lock(self, path: str, folder: int) -> str:
        """Takes git's lock with the new content already in it, and returns the name to rename."""
        name = os.path.basename(path)
        temporary, lock = temporary_name(name), name + ".lock"
        try:
            os.link(temporary, lock, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
        except FileExistsError:
            if _lock_age(self._repo.absolute(path), 0) < LOCK_PATIENCE_SECONDS and not self._may_skip_lock:
                raise RacedError from None
            return temporary
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.ENOTSUP):
                raise
            return temporary  # a file system without hard links; the check of the content still holds
        return lock

    def _clear(self, path: str, folder: int) -> bool:
        """Makes sure that nothing is lost at this path. True if a kept file or link still stands there."""
        absolute, captured = self._repo.absolute(path), self._current.entries.get(path)
        found = read_entry(absolute, captured.role if captured else "hook", "", {})
        if found is None:
            return False
        # The mode may differ, because the watcher disarms a hook by clearing its run bits.
        is_kept = captured is not None and (found.kind, found.digest, found.link) == (
            captured.kind,
            captured.digest,
            captured.link,
        )
        if found.kind in ("file", "link"):
            if not is_kept:
                raise RacedError
            if path not in self._unkept:
                return True
        elif found.kind == "folder":
            with suppress(OSError):
                os.rmdir(os.path.basename(path), dir_fd=folder)
                return False
            if captured is None or (captured.kind == "folder" and captured.role == "hook" and self._gained_files(path)):
                raise RacedError
        return self._quarantine(path, folder, leave_in_place=found.kind == "file" and found.role in CONFIG_ROLES)

    def _gained_files(self, path: str) -> bool:
        return any(f"{path}/{name}" not in self._current.entries for name in os.listdir(self._repo.absolute(path)))

    def _quarantine(self, path: str, folder: int, *, leave_in_place: bool) -> bool:
        """A config file is linked and not moved, so that git never finds it missing."""
        name = os.path.basename(path)
        unique = f"{os.urandom(3).hex()}-{name[:50]}"
        info = os.lstat(name, dir_fd=folder)
        if stat.S_ISDIR(info.st_mode):
            os.chmod(name, stat.S_IMODE(info.st_mode) | 0o700, dir_fd=folder)  # a move rewrites its `..`
        move = os.link if leave_in_place else os.rename
        failure: OSError = OSError(errno.ENOENT, "No quarantine folder")
        for quarantine in self._quarantines:
            try:
                make_private_folder(quarantine)
                with opened_parent(f"{quarantine}/{unique}") as destination:
                    move(name, unique, src_dir_fd=folder, dst_dir_fd=destination)
            except OSError as error:
                failure = error
                with suppress(OSError):
                    os.rmdir(quarantine)
            else:
                self.moved[path] = f"{quarantine}/{unique}"
                return leave_in_place
        if failure.errno != errno.EXDEV or leave_in_place:
            raise failure
        make_private_folder(self._quarantines[0])
        self.moved[path] = shutil.move(self._repo.absolute(path), f"{self._quarantines[0]}/{unique}")
        return False
