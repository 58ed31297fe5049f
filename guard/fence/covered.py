"""Which paths a write could matter at, and for which baselines. Whether it does matter is for the rules to say."""

import os
import stat
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial

from guard.core.errors import DamagedStoreError, GuardError, RefusedError
from guard.core.model.baseline import Baseline
from guard.core.model.finding import Finding, Risk, change_between
from guard.core.model.snapshot import Entry, Repo, Snapshot, is_within
from guard.engine.inspection import Inspection
from guard.git import locate
from guard.git.agent_files import PROJECT_ENDINGS
from guard.git.facts import RepoFacts
from guard.git.overlay import Overlay, Writes
from guard.git.surface import Surface, role_in_git_dir
from guard.git.view import global_config_files
from guard.store.store import USER, Store

# A device and an inode.
Inode = tuple[int, int]

_GUARDS = Risk("guard/own-file", "critical", "This belongs to guard, and only a person may change it.")


def inode_of(info: os.stat_result) -> Inode:
    return info.st_dev, info.st_ino


def folders_above(path: str) -> Iterator[str]:
    while (end := path.rfind("/")) >= 0 and path != "/":
        path = path[:end] or "/"
        yield path


class OwnFiles:
    """Files that no baseline lists and that only a person may change: guard's store and settings."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._settings = {store.folders.settings_file, os.path.realpath(store.folders.settings_file)}
        self.places = {*store.folders, *self._settings}

    def covers(self, path: str) -> bool:
        return (path in self.places or self._store.folders.holds(path)) and not self._is_trace(path)

    def _is_trace(self, path: str) -> bool:
        link = self._store.folders.traces
        return os.path.dirname(path) in (link, os.path.realpath(link))

    def is_sealed(self, path: str) -> bool:
        """Whether no content could be right at this path. None is copied or shown either: the store holds keys."""
        folders = self._store.folders
        is_in_store = is_within(path, folders.data) or is_within(path, folders.state)
        return is_in_store and path not in self._settings and not self._is_trace(path)

    def objections(self, baseline: Baseline | None, writes: Writes) -> list[Inspection]:
        """Return what these writes must not do, as findings of `baseline`. With no baseline, that is raised."""
        facts = RepoFacts(baseline.repo if baseline else Repo("", ""), self._store.contents.read)
        facts.overlay.suppose(writes)
        findings = list(self._findings(writes, facts))
        if not findings:
            return []
        if baseline is None:
            raise RefusedError(findings[0].reason)
        before = {f.path: f.old for f in findings if isinstance(f.old, Entry)}
        after = {f.path: f.new for f in findings if isinstance(f.new, Entry)}
        return [Inspection(baseline._replace(snapshot=Snapshot(before)), Snapshot(after), findings, facts)]

    def _findings(self, writes: Writes, facts: RepoFacts) -> Iterator[Finding]:
        replaced = [path for path, write in writes.items() if write is None or write.content is not None]
        carried_off = {p for p in self.places if os.path.lexists(p) and any(is_within(p, path) for path in replaced)}
        for path in sorted({*filter(self.covers, writes), *carried_off}):
            if self.is_sealed(path):
                yield _GUARDS.finding(path, None, "changed", None, Entry("layout", "unreadable"))
                continue
            old, new = (disk.entry(path, "info", "", facts.fresh) for disk in (Overlay(), facts.overlay))
            if old != new:
                yield _GUARDS.finding(path, None, change_between(old, new), old, new)


class Covered:
    """The places of every protected repository and of guard itself, as the store lists them at one moment.

    A baseline that is damaged or deleted gives way to its `earlier` version. Without one, its places are still
    covered, and no write to them can be judged.
    """

    def __init__(self, store: Store, checkout: str, earlier: "Covered | None") -> None:
        last_good = earlier.baselines if earlier else {}
        self.store, self.own_files = store, OwnFiles(store)
        self.baselines: dict[str, Baseline] = {}  # by repository id
        self.damage: dict[str, GuardError] = {}
        self._surfaces: dict[str, Surface] = {}
        self._git_dirs: set[str] = set()
        # The ids of the repositories that have a place at a path, and below it.
        self._at: dict[str, list[str]] = {path: [] for path in self.own_files.places}
        self._below: dict[str, list[str]] = {}
        for repo_id in sorted({*store.baselines.names(), *last_good}):
            self._load(repo_id, last_good.get(repo_id))
            for place in self._places_of(repo_id, checkout) - {""}:
                self._at.setdefault(place, []).append(repo_id)
        for place, repo_ids in self._at.items():
            for folder in folders_above(place):
                self._below.setdefault(folder, []).extend(repo_ids)
        self._is_in_a_place = lru_cache(maxsize=4096)(partial(_is_in_one_of, frozenset(self._at)))
        self._paths_by_inode: dict[Inode, str] = earlier._paths_by_inode if earlier else {}

    def _load(self, repo_id: str, last_good: Baseline | None) -> None:
        try:
            baseline = self.store.baseline(repo_id)
            # `guard unprotect` leaves a signed file behind.
            if last_good and not os.path.lexists(self.store.baselines.path(repo_id)):
                raise DamagedStoreError(
                    "A repository's approved state has been deleted.", "Approve it again with: guard protect"
                )
        except GuardError as error:
            baseline, self.damage[repo_id] = last_good, error
        if baseline:
            self.baselines[repo_id] = baseline

    def _places_of(self, repo_id: str, checkout: str) -> set[str]:
        if baseline := self.baselines.get(repo_id):
            self._git_dirs.add(baseline.repo.git_dir)
            surface = self._surfaces[repo_id] = Surface(baseline)
            return surface.places()
        if repo_id not in self.damage:
            return set()
        if repo_id == USER:
            return set(map(os.path.realpath, global_config_files()))
        head = self.store.baselines.head(repo_id)
        for location in map(locate.locate, filter(None, (head and head.label, checkout))):
            if location and location.repo.id == repo_id:
                self._git_dirs.add(location.repo.git_dir)
                return {location.repo.git_dir}
        return set()

    def may_matter(self, path: str) -> bool:
        if path in self._below:
            return True
        folder, _, name = path.rpartition("/")
        has_fixed_name = name == ".git" or path.endswith(PROJECT_ENDINGS)
        if not has_fixed_name and path not in self._at and not self._is_in_a_place(folder):
            return False
        return any(self._repo_ids_for(path)) or self.own_files.covers(path)

    def baselines_for(self, paths: Iterable[str]) -> list[Baseline]:
        """Return the baselines that these paths concern. Raises the damage of one that is needed and cannot be had."""
        repo_ids = sorted({repo_id for path in paths for repo_id in self._repo_ids_for(path)})
        for repo_id in repo_ids:
            if repo_id not in self.baselines:
                raise self.damage[repo_id]
        return [self.baselines[repo_id] for repo_id in repo_ids]

    def _repo_ids_for(self, path: str) -> Iterator[str]:
        yield from self._below.get(path, ())
        for place in (path, *folders_above(path)):
            if place not in self._git_dirs or place == path or role_in_git_dir(place, path):
                yield from self._at.get(place, ())
        if path.endswith("/.git"):  # spares every other path a loop over all repositories
            yield from (repo_id for repo_id, surface in self._surfaces.items() if surface.is_dot_git(path))
        elif path.endswith(PROJECT_ENDINGS):
            yield from (repo_id for repo_id, each in self._surfaces.items() if each.is_agents_in_a_checkout(path))

    def path_of(self, info: os.stat_result) -> str | None:
        """The covered path of a file or folder that was reached by another name: a hard link, or a mount."""
        path = self._paths_by_inode.get(inode_of(info))
        # A freed inode is soon used again.
        return path if path and _inode_at(path) == inode_of(info) else None

    def learn_inodes(self) -> None:
        """Learn the inodes for `path_of`. A repository may be on a stuck mount, so no call waits for this."""
        paths = {*self._at, *self._below}
        for baseline in self.baselines.values():
            paths.update(map(baseline.repo.absolute, baseline.snapshot.entries))
            if not baseline.repo.is_user:
                for admin_dir, checkout in locate.linked_worktrees(baseline.repo.git_dir).items():
                    paths |= {admin_dir, f"{admin_dir}/config.worktree", checkout, f"{checkout}/.git"}
        inodes = {path: _inode_at(path) for path in sorted(paths)}
        self._paths_by_inode = {inode: path for path, inode in inodes.items() if inode}


def _is_in_one_of(places: frozenset[str], folder: str) -> bool:
    return not places.isdisjoint((folder, *folders_above(folder)))


def _inode_at(path: str) -> Inode | None:
    try:
        info = os.lstat(path)
    except OSError:
        return None
    return None if stat.S_ISLNK(info.st_mode) or stat.S_ISCHR(info.st_mode) else inode_of(info)
