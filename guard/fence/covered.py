"""Which paths a write could matter at, and for which baselines. Whether it does matter is for the rules to say."""

import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from guard.core.baseline import Baseline
from guard.core.errors import GuardError
from guard.core.snapshot import is_within
from guard.fence.own_files import OwnFiles
from guard.git import locate
from guard.git.places import FIXED_NAMES
from guard.protection.inspection import user_baseline
from guard.store.store import Store

# A device and an inode.
Inode = tuple[int, int]

_SINGLE_PATHS = frozenset({"commondir", "gitdir", "HEAD", "objects", "objects/info", "objects/info/alternates"})
_INODES_LAST_SECONDS = 1.0


def inode_of(info: os.stat_result) -> Inode:
    return info.st_dev, info.st_ino


def folders_above(path: str) -> Iterator[str]:
    # A descriptor's link may name no path, such as `pipe:[7]`, and that never comes to "/".
    while (folder := os.path.dirname(path)) != path:
        yield (path := folder)


class Covered:
    """The places of every protected repository and of guard itself, as the store lists them at one moment."""

    def __init__(self, store: Store, own_files: OwnFiles) -> None:
        self.own_files = own_files
        self.baselines = store.sound_repo_baselines()
        with suppress(GuardError):  # `guard verify` reports a damaged one, and there is nothing to judge by
            self.baselines += filter(None, [user_baseline(store)])
        self._at: dict[str, list[Baseline]] = {path: [] for path in self.own_files.places}
        self._below: dict[str, list[Baseline]] = {}
        for baseline in self.baselines:
            repo = baseline.repo
            for place in {repo.git_dir, *(repo.absolute(root.path) for root in baseline.snapshot.roots)} - {""}:
                self._at.setdefault(place, []).append(baseline)
        for place, baselines in self._at.items():
            for folder in folders_above(place):
                self._below.setdefault(folder, []).extend(baselines)
        self._paths_by_inode: dict[Inode, str] = {}
        self._inodes_expire = 0.0

    def holds(self, folder: str) -> bool:
        """Whether a folder lies in a place. If not, only `is_named` paths in it can matter."""
        return folder in self._at or any(above in self._at for above in folders_above(folder))

    def is_named(self, path: str) -> bool:
        return path in self._below or path in self._at or path.endswith("/.git")

    def may_matter(self, path: str) -> bool:
        return path in self._below or self.own_files.covers(path) or bool(self.baselines_for([path]))

    def baselines_for(self, paths: Iterable[str]) -> list[Baseline]:
        return list({baseline.repo: baseline for path in paths for baseline in self._baselines_for(path)}.values())

    def _baselines_for(self, path: str) -> Iterator[Baseline]:
        yield from self._below.get(path, ())
        for place in (path, *folders_above(path)):
            for baseline in self._at.get(place, ()):
                if place != baseline.repo.git_dir or place == path or _is_read_in_git_dir(place, path):
                    yield baseline
        folder, name = os.path.split(path)
        if name == ".git":
            yield from (each for each in self.baselines if any(is_within(folder, c) for c in _checkouts(each)))

    def path_of(self, info: os.stat_result) -> str | None:
        """The covered path of a file or folder that was reached by another name: a hard link, or a mount."""
        if time.monotonic() > self._inodes_expire:
            self._paths_by_inode = dict(self._inodes())
            self._inodes_expire = time.monotonic() + _INODES_LAST_SECONDS
        path = self._paths_by_inode.get(inode_of(info))
        # A freed inode is soon used again.
        return path if path and _inode_at(path) == inode_of(info) else None

    def _inodes(self) -> Iterator[tuple[Inode, str]]:
        paths = {*self._at, *self._below}
        for baseline in self.baselines:
            paths.update(map(baseline.repo.absolute, baseline.snapshot.entries))
            if not baseline.repo.is_user:
                for admin_dir, checkout in locate.linked_worktrees(baseline.repo.git_dir).items():
                    paths |= {
                        admin_dir,
                        f"{admin_dir}/config.worktree",
                        f"{checkout}/.git",
                        *folders_above(f"{checkout}/.git"),
                    }
        return ((inode, path) for path in sorted(paths) if (inode := _inode_at(path)))


def _inode_at(path: str) -> Inode | None:
    try:
        info = os.lstat(path)
    except OSError:
        return None
    return None if stat.S_ISLNK(info.st_mode) or stat.S_ISCHR(info.st_mode) else inode_of(info)


def _checkouts(baseline: Baseline) -> Iterator[str]:
    if not baseline.repo.is_user:
        yield baseline.repo.primary
        yield from (tree.root for tree in baseline.snapshot.worktrees.values())
        yield from locate.linked_worktrees(baseline.repo.git_dir).values()


def _is_read_in_git_dir(git_dir: str, path: str) -> bool:
    """Objects, refs and the index are most of what git writes, and no scan reads them."""
    inside = path[len(git_dir) + 1 :]
    top, _, rest = inside.partition("/")
    if top not in ("worktrees", "modules"):
        is_worktrees_head = inside == "HEAD" and os.path.basename(os.path.dirname(git_dir)) == "worktrees"
        return top in FIXED_NAMES or (inside in _SINGLE_PATHS and not is_worktrees_head)
    inner = f"{git_dir}/{top}"
    # A submodule's name may hold slashes.
    for name in rest.split("/")[:-1]:
        inner += f"/{name}"
        if top == "worktrees" or os.path.isfile(f"{inner}/HEAD"):
            return _is_read_in_git_dir(inner, path)
    return True
