"""Stops an unapproved hook from running while the watcher makes up its mind.

A commit reaches its hooks within a few milliseconds, so this runs on the event thread, before anyone
asks who wrote the file. Clearing the run bits leaves an installer's next step working, and is
undone if the hook proves routine or held.
"""

import os
import stat
import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from guard.core.baseline import Baseline
from guard.core.compare import compare
from guard.core.errors import GuardError
from guard.core.facts import Versioning
from guard.core.hooks import HOOK_NAMES
from guard.core.snapshot import SMALL_FILE_BYTES, Entry, Plan, Repo, is_within
from guard.git.facts import RepoFacts
from guard.git.reader import read_entry
from guard.system.files import open_regular, opened_parent, remove_if_there


class _Disarmed(NamedTuple):
    inode: int
    mode: int
    scope: str
    aside: str  # where a link was moved to: its mode is another file's


class _HiddenFromGit(RepoFacts):
    """Only folders that version control does not see are disarmed, so git need not be asked."""

    def versioning(self, files: Mapping[str, Entry | None]) -> dict[str, Versioning]:
        return dict.fromkeys(files, "hidden")


def is_hook_name(path: str) -> bool:
    return os.path.basename(path).removesuffix(".legacy") in HOOK_NAMES


class Disarmer:
    def __init__(self, repo: Repo, stored: Callable[[str], bytes]) -> None:
        self.changes = 0  # a scan that overlaps one has seen a mode that is guard's, not the writer's
        self._repo, self._stored = repo, stored
        self._lock = threading.Lock()
        self._disarmed: dict[str, _Disarmed] = {}
        self._baseline: Baseline | None = None
        self._folders: dict[str, str] = {}
        self._tolerated: Collection[str] = ()

    def __bool__(self) -> bool:
        return bool(self._disarmed)

    def aim(self, baseline: Baseline | None, tolerated: Collection[str] = ()) -> None:
        """None switches it off. `tolerated` are the fingerprints of held findings."""
        with self._lock:
            if baseline and baseline is not self._baseline:
                self._folders = _hook_folders(baseline)
            self._baseline, self._tolerated = baseline, tolerated

    def disarm(self, absolute: str) -> None:
        path = self._repo.relative(absolute)
        with self._lock, suppress(OSError, GuardError):
            scope = self._folders.get(os.path.dirname(path))
            if self._baseline is None or scope is None:
                return
            info = os.lstat(absolute)
            is_link = stat.S_ISLNK(info.st_mode)
            is_runnable = is_link or (stat.S_ISREG(info.st_mode) and info.st_mode & 0o111 and info.st_size)
            if not is_runnable or not self._is_unapproved(self._baseline, path, scope, info):
                return
            self.changes += 1
            with opened_parent(absolute) as folder:
                name, aside = os.path.basename(path), ""
                if is_link or info.st_nlink > 1:
                    aside = f".{name}.disarmed.guard-tmp"
                    os.rename(name, aside, src_dir_fd=folder, dst_dir_fd=folder)
                elif not _change_mode(name, folder, info.st_ino, info.st_mode, info.st_mode & ~0o111):
                    return
            self._disarmed[path] = _Disarmed(info.st_ino, info.st_mode, scope, aside)

    def _is_unapproved(self, baseline: Baseline, path: str, scope: str, info: os.stat_result) -> bool:
        approved = baseline.snapshot.entries.get(path)
        if info.st_size > SMALL_FILE_BYTES:
            # Too slow to hash here. A file that may be approved or held is left to the scan.
            return not self._tolerated and (approved is None or approved.size != info.st_size)
        facts = _HiddenFromGit(self._repo, self._stored)
        entry = read_entry(self._repo.absolute(path), "hook", scope, facts.fresh)
        findings = compare(baseline, baseline.snapshot.with_plan({path: entry}), facts)
        return any(f.severity == "critical" and f.fingerprint not in self._tolerated for f in findings)

    def overlay(self, facts: RepoFacts) -> Plan:
        """The disarmed hooks as their writers left them."""
        overlay: Plan = {}
        with self._lock:
            disarmed = dict(self._disarmed)
        for path, hook in disarmed.items():
            absolute = self._repo.absolute(path)
            if hook.aside:
                aside = os.path.join(os.path.dirname(path), hook.aside)
                overlay[aside] = None
                if not os.path.lexists(absolute):
                    overlay[path] = read_entry(self._repo.absolute(aside), "hook", hook.scope, facts.fresh)
                continue
            with suppress(OSError):
                info = os.lstat(absolute)
                if (info.st_ino, info.st_mode) == (hook.inode, hook.mode & ~0o111):
                    entry = read_entry(absolute, "hook", hook.scope, facts.fresh)
                    overlay[path] = entry and entry._replace(mode=stat.S_IMODE(hook.mode))
        return overlay

    def release(self, changes_seen: int, reverted: Collection[str], undecided: Collection[str]) -> None:
        """Arms again whatever proved routine or held, unless more was disarmed since the scan."""
        with self._lock:
            for path in self._disarmed.keys() - set(undecided) if changes_seen == self.changes else ():
                hook, name = self._disarmed.pop(path), os.path.basename(path)
                with suppress(OSError), opened_parent(self._repo.absolute(path)) as folder:
                    if not hook.aside:
                        _change_mode(name, folder, hook.inode, hook.mode & ~0o111, hook.mode)
                    elif path in reverted or os.path.lexists(self._repo.absolute(path)):
                        remove_if_there(hook.aside, folder)
                    else:
                        os.rename(hook.aside, name, src_dir_fd=folder, dst_dir_fd=folder)


def _change_mode(name: str, folder: int, inode: int, expected: int, mode: int) -> bool:
    with open_regular(name, folder) as file:
        info = os.fstat(file.fileno())
        if (info.st_ino, info.st_mode) != (inode, expected):
            return False
        os.fchmod(file.fileno(), stat.S_IMODE(mode))
    return True


def _hook_folders(baseline: Baseline) -> dict[str, str]:
    """The folders that git takes hooks from and guard may revert in, with their scopes."""
    repo, snapshot = baseline.repo, baseline.snapshot
    folders = {scope + "hooks": scope for scope in ("", *snapshot.submodules) if not repo.is_user}
    for root in snapshot.roots:
        is_tracked = not repo.is_user and is_within(root.path, repo.primary)
        is_tracked &= f"{root.path}/.gitignore" not in snapshot.hidden
        if root.role == "hook" and not is_tracked and not snapshot.worktree_holding(root.path):
            folders[root.path] = root.scope
    return folders
