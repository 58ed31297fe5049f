"""Stops an unapproved hook from running while the watcher makes up its mind.

A commit reaches its hooks within a few milliseconds, so this runs on the event thread, before anyone
asks who wrote the file. Clearing the run bits leaves an installer's next step working, and is
undone if the hook proves routine or held. Each is noted in the store first, so that a kill leaves no
hook switched off for good, and the gate hears of every time in which git would have skipped one.
"""

import json
import os
import stat
import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from guard.core.comparison.compare import compare
from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.core.model.facts import Versioning
from guard.core.model.reach import Reach, operations_of_file, runs_after_the_gate
from guard.core.model.snapshot import SMALL_FILE_BYTES, Entry, Repo
from guard.core.rules.dispatcher import SHIM
from guard.core.rules.gate import GATE_EVENTS, LEGACY_MANAGERS, has_call
from guard.core.rules.hooks import HOOK_NAMES, manager_of
from guard.git.facts import RepoFacts
from guard.git.overlay import Overlay, read_entry
from guard.git.surface import Surface
from guard.store.reverts import Span
from guard.store.store import Store
from guard.system.files import open_regular, opened_parent, read_or_empty, remove_if_there, write_quickly
from guard.system.paths import folded
from guard.system.processes import Moment, this_moment, uptime_at

# A file's time is that of the kernel's last tick, so it is never late by more than this.
_CTIME_LAG = 0.001


class _Disarmed(NamedTuple):
    """A hook as its writer left it."""

    inode: int
    mode: int
    scope: str
    aside: str  # where a link was moved to: its mode is another file's
    since: float  # the uptime at which it was written
    at: Moment | None = None  # when it was disarmed


class _HiddenFromGit(RepoFacts):
    """Only folders that version control does not see are disarmed, so git need not be asked."""

    def versioning(self, files: Mapping[str, Entry | None]) -> dict[str, Versioning]:
        return dict.fromkeys(files, "hidden")


def is_hook_name(path: str) -> bool:
    """Whether git would run a file of this name. Letter case is ignored, since git on a Mac runs `Pre-Commit`."""
    return folded(os.path.basename(path)).removesuffix(".legacy") in HOOK_NAMES


def _aside_name(path: str) -> str:
    return f".{os.path.basename(path)}.disarmed.guard-tmp"


def _calls_the_gate(path: str) -> bool:
    """Whether the hook holds the gate, which disarming it would switch off."""
    event = os.path.basename(path).removesuffix(".legacy")
    if event not in GATE_EVENTS:
        return False
    text = read_or_empty(path, SMALL_FILE_BYTES)
    if manager_of(text) in LEGACY_MANAGERS:
        text += read_or_empty(f"{path}.legacy", SMALL_FILE_BYTES)
    return has_call(text, event) or SHIM in text


class Disarmer:
    """One repository's disarmed hooks. It takes over those that a killed watcher left."""

    def __init__(self, store: Store, repo: Repo) -> None:
        self.changes = 0  # a scan that overlaps one has seen a mode that is guard's, not the writer's
        self._repo = repo
        self._lock = threading.Lock()
        self._store, self._note = store, f"{store.folders.state}/disarmed/{repo.id}"
        self._disarmed = self._load()
        self._baseline: Baseline | None = None
        self._folders: dict[str, str] = {}
        self._tolerated: Collection[str] = ()

    def __bool__(self) -> bool:
        return bool(self._disarmed)

    def _load(self) -> dict[str, _Disarmed]:
        try:
            rows = json.loads(read_or_empty(self._note, 16 << 20))
            return {
                path: _Disarmed(int(inode), int(mode), str(scope), _aside_name(path) if aside else "", 0)
                for path, (inode, mode, scope, aside) in rows.items()
                if is_hook_name(path)
            }
        except (ValueError, TypeError, AttributeError):
            return {}

    def _save(self) -> None:
        with suppress(OSError):  # a store that takes no writes must not leave a planted hook armed
            if self._disarmed:
                write_quickly(self._note, json.dumps({p: hook[:4] for p, hook in self._disarmed.items()}).encode())
            else:
                remove_if_there(self._note)

    def span_of(self, path: str, *, is_new: bool) -> Span | None:
        """Return when a hook did harm: a new one until it was disarmed, an approved one until it is put back."""
        hook = self._disarmed.get(path)
        if hook is None:
            return None
        return Span(hook.since, hook.at if is_new else None)

    def aim(self, baseline: Baseline | None, tolerated: Collection[str] = ()) -> None:
        """Set the baseline to disarm by, or None for none. `tolerated` are the fingerprints of held findings."""
        with self._lock:
            if baseline and baseline is not self._baseline:
                self._folders = Surface(baseline).own_hook_folders()
            self._baseline, self._tolerated = baseline, tolerated

    def disarm(self, absolute: str) -> None:
        path = self._repo.relative(absolute)
        with self._lock, suppress(OSError, GuardError):  # the file has changed again, and the look will judge it
            scope = self._folders.get(os.path.dirname(path))
            if self._baseline is None or scope is None:
                return
            info = os.lstat(absolute)
            is_link = stat.S_ISLNK(info.st_mode)
            is_runnable = is_link or (stat.S_ISREG(info.st_mode) and info.st_mode & 0o111 and info.st_size)
            if (
                not is_runnable
                or _calls_the_gate(absolute)
                or not self._is_unapproved(self._baseline, path, scope, info)
            ):
                return
            self.changes += 1
            aside = _aside_name(path) if is_link or info.st_nlink > 1 else ""
            since = self._disarmed[path].since if path in self._disarmed else uptime_at(info.st_ctime - _CTIME_LAG)
            hook = self._disarmed[path] = _Disarmed(info.st_ino, info.st_mode, scope, aside, since)
            self._save()
            with opened_parent(absolute) as folder:
                name = os.path.basename(path)
                if aside:
                    os.rename(name, aside, src_dir_fd=folder, dst_dir_fd=folder)
                elif not _change_mode(name, folder, info.st_ino, info.st_mode, info.st_mode & ~0o111):
                    return
            self._disarmed[path] = hook._replace(at=this_moment())

    def _is_unapproved(self, baseline: Baseline, path: str, scope: str, info: os.stat_result) -> bool:
        approved = baseline.snapshot.entries.get(path)
        if info.st_size > SMALL_FILE_BYTES:
            # Too slow to hash here. A file that may be approved or held is left to the scan.
            return not self._tolerated and (approved is None or approved.size != info.st_size)
        facts = _HiddenFromGit(self._repo, self._store.contents.read)
        entry = read_entry(self._repo.absolute(path), "hook", scope, facts.fresh)
        snapshot = baseline.snapshot.with_plan({path: entry})
        findings = [f for f in compare(baseline, snapshot, facts) if f.fingerprint not in self._tolerated]
        return any(finding.severity == "critical" for finding in findings)

    def overlay(self) -> Overlay:
        """The disk with the disarmed hooks as their writers left them."""
        overlay = Overlay()
        with self._lock:
            disarmed = dict(self._disarmed)
        for path, hook in disarmed.items():
            absolute = self._repo.absolute(path)
            if hook.aside:
                aside = os.path.join(os.path.dirname(absolute), hook.aside)
                overlay.keep_entry(aside, None)
                if not os.path.lexists(absolute):
                    overlay.keep_entry(absolute, read_entry(aside, "hook", hook.scope, overlay.contents))
                continue
            with suppress(OSError):  # the hook has gone, which the scan will see
                info = os.lstat(absolute)
                if (info.st_ino, info.st_mode) == (hook.inode, hook.mode & ~0o111):
                    entry = read_entry(absolute, "hook", hook.scope, overlay.contents)
                    overlay.keep_entry(absolute, entry and entry._replace(mode=stat.S_IMODE(hook.mode)))
        return overlay

    def release(self, changes_seen: int, reverted: Collection[str], undecided: Collection[str]) -> None:
        """Arms again whatever proved routine or held, unless more was disarmed since the scan."""
        with self._lock:
            decided = self._disarmed.keys() - set(undecided) if changes_seen == self.changes else set()
            if not decided:
                return
            skipped = [self._skipped_span(path) for path in decided - set(reverted) if not runs_after_the_gate(path)]
            with self._store.reverts.ending(self._repo.id, skipped):
                for path in decided:
                    self._arm(path, self._disarmed.pop(path), is_reverted=path in reverted)
            self._save()

    def release_all(self) -> None:
        self.release(self.changes, (), ())

    def _skipped_span(self, path: str) -> Span:
        reach = Reach(operations_of_file(path, Entry("hook", "file")))
        return Span(self._disarmed[path].since, is_hook=True, reach=reach)

    def _arm(self, path: str, hook: _Disarmed, *, is_reverted: bool) -> None:
        absolute, name = self._repo.absolute(path), os.path.basename(path)
        with suppress(OSError), opened_parent(absolute) as folder:  # the hook or its folder has gone
            if not hook.aside:
                _change_mode(name, folder, hook.inode, hook.mode & ~0o111, hook.mode)
            elif is_reverted or os.path.lexists(absolute):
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
