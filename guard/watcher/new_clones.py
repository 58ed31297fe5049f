"""Notices the clones that appear in the scanned folders, and protects each once it is complete.

Only the folders between repositories are watched, so a thousand clones in one folder cost one watch.
"""

import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.core.model.snapshot import Repo, digest_of
from guard.engine.new_clone import may_take_the_place_of, protect_new_clone
from guard.engine.scans import CLONE_UNPROTECTED, Scans
from guard.gate.install import has_gate_on_disk, with_new_gate
from guard.gate.placement import without_gate
from guard.git import locate
from guard.git.clones import folders_of_running_clones, is_clone
from guard.store.incidents import describe_failure
from guard.watcher.events import Event, Watches
from guard.watcher.shared import SharedParts

# Between the steps of a clone, nothing on disk says that more is to come.
_SETTLING_SECONDS = 1.0
_AFTER_EVENT_SECONDS = 0.2
_POLL_SECONDS, _IDLE_SECONDS = 5.0, 60.0
# The shares of a core that searching may take: while folders come and go, and while nothing happens.
_BUSY_SHARE, _IDLE_SHARE = 0.05, 0.0002
# In each scanned folder, which may be a whole home. The timed search covers the deeper ones beyond these.
_MOST_WATCHED = 2000
_MARKS_OF_PROGRESS = ("HEAD", "config", "packed-refs", "refs", "objects")
_AWAITED_NAMES = (*_MARKS_OF_PROGRESS, "index.lock", ".git")


class NewClones:
    """A job for the watcher's schedule."""

    def __init__(self, shared: SharedParts) -> None:
        self.signing = ""  # the id of a repository that must not be watched before its gate is in place
        self._shared, self._store = shared, shared.store
        self._watches = Watches(shared.source, self)
        self._complete_since: dict[Repo, float] = {}
        self._failed: set[str] = set()  # each is tried once, and then left to a person
        self._search_cost = 0.0
        self._protected: dict[str, Baseline] = {}  # by path

    def on_event(self, event: Event) -> None:
        name = os.path.basename(event.path)
        is_awaited = name in _AWAITED_NAMES or event.path.startswith(self._store.folders.data)
        if is_awaited or (event.what in ("created", "replaced") and os.path.isdir(event.path)):
            self._shared.schedule.soon(self, max(_AFTER_EVENT_SECONDS, self._search_cost / _BUSY_SHARE))

    def step(self) -> float | None:
        started, scans = time.thread_time(), Scans(self._store)
        with suppress(GuardError, OSError):  # until the store takes the list, no folder of a release's counts
            scans.note_older_clones()
        self._protected = {each.repo.path: each for each in self._shared.approved() if not each.repo.is_user}
        self._watches.begin()
        self._watches.name_in_folder(scans.path)
        self._watches.whole_folder(self._store.keys.folder)  # the key may be unlocked
        found = {repo for top in scans.approved_folders for repo in self._search(top, scans.depth_of(top))}
        complete = [repo for repo in sorted(found) if self._is_wanted(scans, repo) and self._is_complete(repo)]
        self._watches.end()
        self._search_cost = time.thread_time() - started

        now, cloning = time.monotonic(), folders_of_running_clones() if complete else []
        self._complete_since = {r: self._complete_since.get(r, now) for r in complete if r.path not in cloning}
        is_waiting = False
        for repo in complete:
            if now - self._complete_since.get(repo, now) >= _SETTLING_SECONDS:
                self._protect(scans, repo)
            else:
                is_waiting = True
        if is_waiting:
            return _SETTLING_SECONDS
        return max(_POLL_SECONDS if self._watches.problem else _IDLE_SECONDS, self._search_cost / _IDLE_SHARE)

    def _search(self, top: str, depth: int) -> Iterator[Repo]:
        """Yield the unprotected repositories, and watch each folder before it is read.

        It enters no checkout, but for a home that is one, and no hidden folder, where tools keep their own clones.
        """
        home = os.path.realpath(os.path.expanduser("~"))
        self._watches.name_in_folder(top)
        waiting, watched = deque([(top, 0)]), 0
        while waiting:
            folder, level = waiting.popleft()
            known = self._protected.get(folder)
            if known and folder != home and locate.has_token(known.repo.git_dir):
                continue
            if folder != home and os.path.lexists(f"{folder}/.git"):
                yield Repo(_git_dir_in(folder), folder)
                continue
            if watched < _MOST_WATCHED:
                self._watches.whole_folder(folder)
                watched += 1
            if locate.is_git_dir(folder):
                yield Repo(folder)
            elif level < depth and (level == 0 or folder != f"{home}/Library"):
                waiting += ((inner, level + 1) for inner in _visible_subfolders(folder))

    def _is_wanted(self, scans: Scans, repo: Repo) -> bool:
        # A protected repository that was moved or copied here needs a person, as does a worktree's `.git` file.
        if os.path.islink(repo.git_dir) or not os.path.isdir(repo.git_dir):
            return False
        if has_gate_on_disk(repo) or locate.has_token(repo.git_dir):
            return False
        earlier = self._protected.get(repo.path)
        if earlier is None:
            return scans.protects_by_itself(repo)
        return earlier.repo == repo and scans.is_approved(repo.path)

    def _is_complete(self, repo: Repo) -> bool:
        """Whether a clone has ended. A `git init` or a killed clone never does, so it is watched and not polled."""
        for name in _MARKS_OF_PROGRESS:
            self._watches.name_in_folder(repo.absolute(name))
        if not (locate.is_git_dir(repo.git_dir) and is_clone(repo)):
            return False
        self._watches.name_in_folder(lock := repo.absolute("index.lock"))
        return not os.path.lexists(lock)

    def _protect(self, scans: Scans, repo: Repo) -> None:
        clone = f"{repo.id} {locate.identity_of(repo.git_dir).birth}"
        if clone in self._failed:
            return
        try:
            earlier = self._store.baseline(repo.id)
            # The watch on the earlier one tells the owner that another has taken its place.
            if earlier and not may_take_the_place_of(self._store, earlier, without_gate):
                self._failed.add(clone)
                return
            if self._store.keys.is_locked():
                self._tell_unprotected(repo, clone, "the approval key is locked, so only you can sign it")
                return
            self.signing = repo.id
            gate = partial(with_new_gate, self._store)
            policy, replaces = (earlier.policy, earlier.digest) if earlier else (scans.first_policy(repo), "")
            self._shared.recorder.record(protect_new_clone(self._store, repo, policy, gate, replaces))
        except (GuardError, OSError) as error:
            if locate.is_git_dir(repo.git_dir):
                self._failed.add(clone)
                self._tell_unprotected(repo, clone, describe_failure(error).rstrip("."))
        finally:
            if self.signing:
                self.signing = ""
                self._shared.refresh_soon()

    def _tell_unprotected(self, repo: Repo, clone: str, why: str) -> None:
        incident = digest_of(f"{clone} {why}".encode())[:10]
        if not self._store.journal.find(incident):
            detail, fix = f"this new clone is not protected: {why}", "Run: guard protect --new"
            fields = {"id": incident, "repo": repo, "event": CLONE_UNPROTECTED, "fix": fix, "severity": "low"}
            self._shared.recorder.note("notice", detail, **fields)


def _git_dir_in(folder: str) -> str:
    """Return the folder's `.git`, or the clone beside it that a `.git` file names, such as `.bare`."""
    dot_git = f"{folder}/.git"
    named = "" if os.path.islink(dot_git) else locate.git_dir_named_by(folder)
    return named if os.path.dirname(named) == folder else dot_git


def _visible_subfolders(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as listing:
            names = [each.name for each in listing if each.is_dir(follow_symlinks=False)]
    except OSError:  # it has gone, or is not ours to read
        return []
    return [os.path.join(folder, n) for n in names if not n.startswith(".") and n not in locate.NOT_WORTH_SEARCHING]
