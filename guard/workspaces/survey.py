"""The state of each workspace, and who and what uses it, as `list` shows it and `sweep` judges it."""

import errno
import os
import re
import stat
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import psutil

from guard.core.errors import GuardError
from guard.core.model.snapshot import CONFIG_ROLES, Entry, Repo, Snapshot, is_within
from guard.core.rules.agents import agent_of
from guard.core.text.redact import escape, safe_text
from guard.engine.writers.process import look_at
from guard.git import locate
from guard.git.facts import RepoFacts
from guard.git.history import History, history_of
from guard.git.places import Places
from guard.git.scan import capture_for_approval
from guard.store.store import Store
from guard.system.paths import Mounts
from guard.workspaces.commits import Commits, Stage, Trunk, commits_of, progress_of, trunk_of
from guard.workspaces.inventory import Workspace, workspaces_of
from guard.workspaces.turns import Runs
from guard.workspaces.work import Work, work_in

_MOST_THREADS = 8
_CLOCK_SLACK_SECONDS = 60
# `shutil.rmtree` recurses, and keeps a folder open at each level.
_MAX_DEPTH = 200

State = Stage | Literal["dirty", "missing", "unknown"]

# Lists of repositories, which lose nothing when one goes.
_MERE_MENTIONS = ("maintenance.repo", "safe.directory")


class _Occupant(NamedTuple):
    """A process in a workspace."""

    rank: int  # runs come first, then other agents, then the rest
    description: str


class Tree(NamedTuple):
    """The size and the latest change of a folder."""

    size: int  # bytes on disk
    changed: float  # when something outside a git directory was last written
    stamp: int  # differs after any such write
    repositories: list[str]  # relative paths of each `.git` and bare repository below the top


class Survey(NamedTuple):
    """Everything that `list` and `sweep` know about one workspace."""

    workspace: Workspace
    state: State
    detail: str  # why it is in that state
    occupants: list[str]
    age: float  # seconds since its last change
    commits: Commits | None = None
    tree: Tree | None = None
    work: Work | None = None

    @property
    def branch(self) -> str:
        return self.commits.branch if self.commits else self.workspace.record.branch

    @property
    def is_locked(self) -> bool:
        return os.path.lexists(f"{self.workspace.git_dir}/locked")

    def to_json(self) -> dict[str, Any]:
        record = self.workspace.record
        return {
            "name": record.name,
            "path": record.path,
            "repo": record.repo.path,
            "kind": record.kind,
            "branch": self.branch or None,
            "state": self.state,
            "detail": self.detail,
            "age_seconds": round(self.age),
            "size_bytes": self.tree.size if self.tree else None,
            "occupants": self.occupants,
            "locked": self.is_locked,
            "read_only": record.read_only,
        }


def occupants_of(store: Store, repo: Repo, folders: Collection[str]) -> dict[str, list[str]]:
    """Describe each folder's runs, and the processes that stand in it or have a file there open. Agents come first."""
    found: dict[str, dict[int, _Occupant]] = {folder: {} for folder in folders}
    for run in Runs(store, repo).alive():
        if run.path in found:
            found[run.path][run.pid] = _Occupant(0, run.describe())
    agents = store.settings().agent_processes
    own_mounts = Mounts.of(os.getpid())
    by_source = {own_mounts.source_of(folder): folder for folder in folders}
    for process in psutil.process_iter(["name", "cwd", "exe", "open_files"]):
        for folder in _folders_used_by(process, by_source, folders):
            found[folder].setdefault(process.pid, _occupant(process.pid, process.info["name"] or "?", agents))
    return {
        folder: [occupant.description for occupant in sorted(by_pid.values(), key=attrgetter("rank"))]
        for folder, by_pid in found.items()
    }


def _folders_used_by(process: psutil.Process, by_source: dict[str, str], folders: Collection[str]) -> set[str]:
    open_files = (file.path for file in process.info["open_files"] or ())
    paths = {path for path in (process.info["cwd"], process.info["exe"], *open_files) if path}
    if not paths:
        return set()
    used, mounts = set(), Mounts.of(process.pid)
    for path in paths:
        used |= set(_upwards(path)).intersection(folders)
        # A container or a sandbox has the folder mounted at a path of its own.
        used |= {by_source[above] for above in _upwards(mounts.source_of(path)) if above in by_source}
    return used


def _upwards(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


def _occupant(pid: int, name: str, agents: tuple[str, ...] | None) -> _Occupant:
    process = look_at(pid)
    agent = agent_of(process.variables, process.names, agents) if process else None
    if agent:
        return _Occupant(1, f"{agent.name} (pid {pid})")
    return _Occupant(2, f"{escape(name)} (pid {pid})")


def survey_all(store: Store, repo: Repo, on_progress: Callable[[int, int], None]) -> list[Survey]:
    workspaces, trunk = workspaces_of(store, repo), trunk_of(repo)
    occupants = occupants_of(store, repo, [workspace.path for workspace in workspaces])
    surveys: list[Survey] = []
    # Most of the time is git's, so threads do run side by side.
    with (
        history_of(repo.git_dir) as history,
        ThreadPoolExecutor(min(_MOST_THREADS, (os.cpu_count() or 1) + 1)) as threads,
    ):
        history.expect(trunk.refs.under("refs/heads/").values())
        for found in threads.map(lambda each: survey(each, trunk, occupants[each.path], history), workspaces):
            surveys.append(found)
            on_progress(len(surveys), len(workspaces))
    return surveys


def survey(workspace: Workspace, trunk: Trunk, occupants: list[str], history: History | None = None) -> Survey:
    result = Survey(workspace, "unknown", "", occupants, _age(workspace, 0))
    try:
        if workspace.is_missing:
            commits = None if workspace.is_clone else commits_of(workspace)
            return result._replace(state="missing", detail="its folder has gone", commits=commits)
        workspace.require_intact()
        # First, so that whatever is written during the other looks changes the stamp.
        tree = measure(workspace.path)
        commits = commits_of(workspace)
        result = result._replace(tree=tree, commits=commits, age=_age(workspace, tree.changed))
        work = work_in(workspace, tree.repositories)
        result = result._replace(work=work)
        unsaved = [*work.unsaved, "a stash"] if "refs/stash" in commits.refs.ids else work.unsaved
        if unsaved:
            return result._replace(state="dirty", detail=escape("; ".join(unsaved)))
        progress = progress_of(workspace, commits, trunk, history)
        return result._replace(state=progress.stage, detail=escape(progress.unmerged))
    except (GuardError, OSError) as error:
        return result._replace(detail=describe_error(error))


def describe_error(error: GuardError | OSError) -> str:
    if isinstance(error, GuardError):
        return error.cause.rstrip(".")
    return safe_text(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))


def measure(top: str) -> Tree:
    """Measure a folder. Raises OSError unless it can see everything."""
    size, changed, stamp, repositories = 0, 0.0, 0, []
    # An unpacked archive can hold dates that never come.
    horizon = time.time() + _CLOCK_SLACK_SECONDS
    pending = [("", False)]
    while pending:
        folder, is_in_git_dir = pending.pop()
        if folder.count("/") > _MAX_DEPTH:
            raise OSError(errno.ELOOP, f"Folders nest deeper than the limit of {_MAX_DEPTH} levels", top)
        try:
            with os.scandir(f"{top}/{folder}") as listing:
                entries = [(entry.name, entry.stat(follow_symlinks=False)) for entry in listing]
        except FileNotFoundError:
            if not folder:
                raise
            stamp += time.time_ns()  # somebody is at work in it
            continue
        for name, info in entries:
            path, is_gits = folder + name, is_in_git_dir or name == ".git"
            size += info.st_blocks * 512
            if stat.S_ISDIR(info.st_mode):
                pending.append((path + "/", is_gits))
            if not is_gits:
                stamp += hash((path, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns))
                changed = max(changed, info.st_mtime if info.st_mtime < horizon else 0)
            if folder and not is_in_git_dir:
                if name == ".git":
                    repositories.append(path)
                elif name == "HEAD" and locate.is_git_dir(f"{top}/{folder}"):
                    repositories.append(folder.rstrip("/"))
    return Tree(size, changed, stamp, repositories)


def _age(workspace: Workspace, changed: float) -> float:
    times = [changed]
    names = ["HEAD", "logs/HEAD", "reftable"]
    if workspace.is_missing:  # while the folder is there, an editor's `git status` rewrites the index
        names.append("index")
    for path in (workspace.path, *(f"{workspace.git_dir}/{name}" for name in names)):
        with suppress(OSError):  # not every git directory has each of these
            times.append(os.lstat(path).st_mtime)
    return max(0, time.time() - max(times)) if any(times) else 0


class Dependents:
    """The shared hooks and config of one repository, searched for the paths of workspaces."""

    def __init__(self, store: Store, repo: Repo) -> None:
        self._repo, self._home = repo, os.path.realpath(os.path.expanduser("~"))
        self._entries: list[tuple[str, Entry, str]] = []
        for each in (repo, Repo("", self._home)):
            facts = RepoFacts(each, store.contents.read)
            for path, entry in capture_for_approval(Places(facts, Snapshot({}))).entries.items():
                self._entries.append((path, entry, _text_of(entry, facts)))

    def on(self, workspace: Workspace) -> list[str]:
        """Return the files that lie in the workspace, link into it or mention it."""
        path, repo = workspace.path, self._repo
        # A bare word, as for a worktree directly in the primary, may as well be a branch.
        relative = {os.path.relpath(path, start) for start in (repo.path, repo.git_dir)}
        spellings = {path, *(spelling if "/" in spelling else spelling + "/" for spelling in relative)}
        if is_within(path, self._home):
            spellings |= {home + path.removeprefix(self._home) for home in ("~", "$HOME", "${HOME}", '$HOME"')}
        mention = re.compile(rf"(?<![\w-])(?:{'|'.join(map(re.escape, spellings))})(?:(?<=/)|(?![\w.+-]))")
        own_scope = repo.relative(workspace.git_dir) + "/"
        return [
            name
            for name, entry, text in self._entries
            if not entry.scope.startswith(own_scope)
            and not name.endswith(".sample")
            and (is_within(name, path) or is_within(entry.target, path) or mention.search(text))
        ]


def _text_of(entry: Entry, facts: RepoFacts) -> str:
    content = facts.fresh.get(entry.digest, b"")
    if entry.role in CONFIG_ROLES and (config := facts.parse(content)):
        return "\n".join(value for key, value in config if value and key not in _MERE_MENTIONS)
    # A link's own text matters too: a virtualenv's `python` leads on out of the workspace.
    return entry.link if entry.role in ("exclude", "attributes", "pointer") else entry.link + os.fsdecode(content)
