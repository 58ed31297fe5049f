"""Writes a plan to disk: never through a link, never over something that was not kept first."""

import errno
import io
import os
import shutil
import stat
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

from guard.core.config.agent_parts import Parts, decode, is_own_file, parts_in
from guard.core.config.agent_table import PROJECT_FILES
from guard.core.config.editing import merge_sections
from guard.core.model.snapshot import CONFIG_ROLES, MAX_TEXT_BYTES, Entry, Plan, Repo, Root, Snapshot, digest_of
from guard.git.config_lock import Attempts, LockedError, RacedError, release, take_lock, temporary_name
from guard.git.overlay import read_entry
from guard.system.files import (
    exchange,
    flush_to_disk,
    is_open_for_writing,
    make_private_folder,
    opened_parent,
    read_or_empty,
    read_regular,
    stamp_of,
)

# Writes an entry's content, and raises if it does not match the digest.
WriteContent = Callable[[Entry, BinaryIO], None]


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
        before_rename: Callable[[str, str], None] | None = None,
        attempts: Attempts | None = None,
    ) -> None:
        self._attempts = attempts or Attempts(repo)
        self.moved: dict[str, str] = {}
        self.failed: dict[str, Exception] = {}
        self._repo, self._current, self._write_content = repo, current, write_content
        self._quarantines, self._unkept = quarantines, unkept
        self._forced = self._attempts.forced
        self._before_rename = before_rename

    def apply(self, plan: Plan) -> None:
        """Write the plan to disk. One path's failure does not stop the others."""
        removals = sorted((path for path, entry in plan.items() if entry is None), reverse=True)
        # Folders come before what they hold, and the gate's script before the config that calls it.
        writes = sorted((entry.role != "gate", path) for path, entry in plan.items() if entry)
        for path in removals + [path for _, path in writes]:
            try:
                if (entry := plan[path] or self._current.entries.get(path)) and entry.role == "agent-settings":
                    self._put_agent_settings(path, plan[path])
                    continue
                if plan[path] and path.startswith("/"):
                    self._make_parents_in_primary(path)
                with self._writable_parent(path, plan), opened_parent(self._repo.absolute(path)) as folder:
                    self._put(path, plan[path], folder)
            except Exception as error:
                if not (plan[path] is None and isinstance(error, FileNotFoundError)):
                    self.failed[path] = error
        self._attempts.note(self.failed, self._current)

    def _put_agent_settings(self, path: str, entry: Entry | None) -> None:
        """The entry holds only the guarded parts. They go into the file as it is now."""
        real, sides = os.path.realpath(path), (self._current.entries.get(path), entry)
        if real != path and Root(real, "agent-target") not in self._current.roots:
            fix = ". A person can approve the link with: guard install" if self._repo.is_user else ""
            raise OSError(errno.ELOOP, f"It lies behind a link that nobody has approved{fix}")
        judged, wanted = (decode(self._text_of(side) if side else b"") for side in sides)
        stamp = stamp_of(real)
        text = _rewritten_settings(path, real, judged, wanted)
        # An agent's own folder is made again, but never a whole checkout.
        has_own_folder = path.endswith(tuple(f"/{name}" for name in PROJECT_FILES if "/" in name))
        if self._repo.is_user or (has_own_folder and os.path.isdir(os.path.dirname(os.path.dirname(real)))):
            os.makedirs(os.path.dirname(real), exist_ok=True)
        name = os.path.basename(real)
        with opened_parent(real) as folder:
            if text is None:
                os.unlink(name, dir_fd=folder)
                return
            mode = stat.S_IMODE(os.lstat(name, dir_fd=folder).st_mode) if stamp else 0o644
            temporary = temporary_name(name)
            release(real, temporary)
            try:
                with _written(temporary, folder, mode, os.O_CREAT | os.O_EXCL) as file:
                    file.write(text)
                if stamp_of(real) != stamp:
                    raise RacedError
                if self._before_rename:
                    self._before_rename(os.path.join(os.path.dirname(real), temporary), real)
                os.rename(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                release(real, temporary)

    def _make_parents_in_primary(self, path: str) -> None:
        # `git clean` takes the folder above an ignored hooks folder too. The checkout itself is never recreated.
        parent = os.path.dirname(path)
        is_in_primary = self._repo.git_dir and self._repo.primary and parent.startswith(self._repo.primary + "/")
        if is_in_primary and not os.path.lexists(parent) and not self._current.worktree_holding(parent):
            self._make_parents_in_primary(parent)
            with opened_parent(parent) as above:
                os.mkdir(os.path.basename(parent), dir_fd=above)

    @contextmanager
    def _writable_parent(self, path: str, plan: Plan) -> Iterator[None]:
        # Whoever plants a file can make its folder read-only, and some people keep theirs so.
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
        try:
            fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
        except PermissionError:
            os.chmod(name, entry.mode, dir_fd=folder, follow_symlinks=False)  # on Linux this needs /proc
            return
        try:
            os.fchmod(fd, entry.mode)
        finally:
            os.close(fd)

    def _replace(self, path: str, entry: Entry, folder: int) -> None:
        name, absolute = os.path.basename(path), self._repo.absolute(path)
        temporary = temporary_name(name)
        release(absolute, temporary)
        try:
            if entry.kind == "link":
                os.symlink(entry.link, temporary, dir_fd=folder)
            else:
                with _written(temporary, folder, entry.mode, os.O_CREAT | os.O_EXCL) as file:
                    self._write_content(entry, file)
            if entry.role in CONFIG_ROLES:
                self._replace_config(path, entry, folder)
            else:
                self._clear(path, folder)
                self._announce(path, entry)
                os.rename(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            release(absolute, temporary)

    def _announce(self, path: str, entry: Entry) -> None:
        if self._before_rename and entry.kind == "file":
            folder, name = os.path.split(final := self._repo.absolute(path))
            self._before_rename(os.path.join(folder, temporary_name(name)), final)

    def _replace_config(self, path: str, entry: Entry, folder: int) -> None:
        """The lock is taken with the new content already in it, so it is held only for a moment."""
        name, absolute = os.path.basename(path), self._repo.absolute(path)
        temporary, is_held = temporary_name(name), path in self._attempts.held
        try:
            has_lock = not is_held and take_lock(absolute, temporary, folder)
        except LockedError:
            if not self._attempts.may_skip_lock:
                raise
            has_lock = False
        replaced = self._merge_late_writes(path, entry, folder)
        if replaced is None:
            replaced = read_or_empty(absolute, MAX_TEXT_BYTES)
            self._clear(path, folder)
        self._announce(path, entry)
        if has_lock or is_held or not self._swap_in(path, replaced, folder):
            os.rename(f"{name}.lock" if has_lock else temporary, name, src_dir_fd=folder, dst_dir_fd=folder)

    def _merge_late_writes(self, path: str, entry: Entry, folder: int) -> bytes | None:
        """Takes what was written since the capture into the new file, and returns the text that it then replaces."""
        absolute, captured = self._repo.absolute(path), self._current.entries.get(path)
        if not (captured and captured.kind == entry.kind == "file") or path in self._unkept:
            return None
        current = read_or_empty(absolute, MAX_TEXT_BYTES)
        if not current or digest_of(current) == captured.digest or is_open_for_writing(absolute):
            return None
        merged = merge_sections(self._text_of(captured), self._text_of(entry), current)
        if merged is None:
            return None
        with _written(temporary_name(os.path.basename(path)), folder, entry.mode, os.O_TRUNC) as file:
            file.write(merged)
        return current

    def _text_of(self, entry: Entry) -> bytes:
        self._write_content(entry, text := io.BytesIO())
        return text.getvalue()

    def _swap_in(self, path: str, expected: bytes, folder: int) -> bool:
        # Without the lock, its holder may write at the last moment. A swap shows that; a rename would not.
        above, name = os.path.split(self._repo.absolute(path))
        temporary = temporary_name(name)
        ours = os.lstat(temporary, dir_fd=folder)
        if not exchange(temporary, name, folder):
            return False
        if read_or_empty(f"{above}/{temporary}", MAX_TEXT_BYTES) == expected:
            return True
        exchange(temporary, name, folder)
        if not os.path.samestat(ours, os.lstat(temporary, dir_fd=folder)):  # yet another write came in between
            self._quarantine(os.path.join(os.path.dirname(path), temporary), folder, leave_in_place=False)
        raise RacedError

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
            if not is_kept and path not in self._forced:
                raise RacedError
            if is_kept and path not in self._unkept:
                return True
        elif found.kind == "folder":
            with suppress(OSError):  # it is not empty, so it goes to quarantine
                os.rmdir(os.path.basename(path), dir_fd=folder)
                return False
            is_hooks = captured is not None and captured.kind == "folder" and captured.role == "hook"
            if (captured is None or (is_hooks and self._gained_files(path))) and path not in self._forced:
                raise RacedError
        is_config = found.kind in ("file", "oversize") and found.role in CONFIG_ROLES
        return self._quarantine(path, folder, leave_in_place=is_config)

    def _gained_files(self, path: str) -> bool:
        return any(f"{path}/{name}" not in self._current.entries for name in os.listdir(self._repo.absolute(path)))

    def _quarantine(self, path: str, folder: int, *, leave_in_place: bool) -> bool:
        # A config file is linked and not moved, so that git never finds it missing.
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
                with suppress(OSError):  # it holds earlier files, or was never made
                    os.rmdir(quarantine)
            else:
                self.moved[path] = f"{quarantine}/{unique}"
                return leave_in_place
        if failure.errno != errno.EXDEV or leave_in_place:
            raise failure
        make_private_folder(self._quarantines[0])
        self.moved[path] = shutil.move(self._repo.absolute(path), f"{self._quarantines[0]}/{unique}")
        return False


def _rewritten_settings(path: str, real: str, judged: Parts, wanted: Parts) -> bytes | None:
    """Return the present text of an agent's settings with the wanted parts, or None if it is to go."""
    from guard.core.config.agent_editing import with_parts  # its libraries are slow to import

    if is_open_for_writing(real):
        raise OSError(errno.EBUSY, "A program is still writing it")
    text = read_regular(real, MAX_TEXT_BYTES) if os.path.lexists(real) else b""
    if parts_in(path, text) != judged:
        raise RacedError
    return None if is_own_file(path) and not wanted else with_parts(path, text, wanted)


@contextmanager
def _written(name: str, folder: int, mode: int, flags: int) -> Iterator[BinaryIO]:
    with open(os.open(name, os.O_WRONLY | os.O_NOFOLLOW | flags, 0o600, dir_fd=folder), "wb") as file:
        yield file
        file.flush()
        os.fchmod(file.fileno(), mode)
        flush_to_disk(file.fileno())
