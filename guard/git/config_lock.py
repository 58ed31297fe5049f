"""Git's lock on a config file: taking it, telling whose it is, and not losing the race for it for ever.

guard's lock is a hard link to a file of its own, so that one left by a kill is known for guard's.
"""

import errno
import os
import stat
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from guard.core.model.snapshot import CONFIG_ROLES, Repo, Snapshot
from guard.system.files import is_open_for_writing, opened_parent, remove_if_there

# A lock that nobody has open is stale after this long. One that a process is writing gets twice as long.
LOCK_PATIENCE_SECONDS = 1.0
# Git holds its lock for a moment, so a busy file is tried again at once and often.
_SPIN_SECONDS, _SPIN_STEP_SECONDS = 0.1, 0.0005
_RACES_BEFORE_FORCE = 3


class RacedError(Exception):
    """The file changed after it was captured, so the plan is out of date."""


class LockedError(RacedError):
    """Another process holds git's lock."""


def temporary_name(name: str) -> str:
    return f".{name[:50]}.guard-tmp"


def _held_name(name: str) -> str:
    return f".{name[:50]}.held.guard-tmp"


def take_lock(path: str, own: str, folder: int) -> bool:
    """Links the file `own` to the lock of `path`. False if there is no lock worth waiting for, and none was taken."""
    deadline = time.monotonic() + _SPIN_SECONDS
    while True:
        try:
            lock = os.path.basename(path) + ".lock"
            os.link(own, lock, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
        except FileExistsError:
            if is_abandoned(path + ".lock"):
                return False
            if time.monotonic() > deadline:
                raise LockedError from None
            time.sleep(_SPIN_STEP_SECONDS)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.ENOTSUP):
                raise
            return False  # a file system without hard links
        else:
            return True


def is_abandoned(lock: str) -> bool:
    """Whether no git is at work behind this lock. Git keeps its own open until it renames it."""
    try:
        info = os.lstat(lock)
    except OSError:
        return False
    age = abs(time.time() - info.st_ctime)
    if not stat.S_ISREG(info.st_mode):
        return True
    if age < _SPIN_SECONDS / 2 or (is_open := is_open_for_writing(lock)):
        return False
    # A sandbox puts an empty file there to mount over.
    return age > LOCK_PATIENCE_SECONDS or (is_open is False and not info.st_size)


def clear_own_lock(path: str) -> None:
    """Removes what a guard killed in mid-write left."""
    for name in (temporary_name, _held_name):
        release(path, name(os.path.basename(path)))


def release(path: str, own: str) -> None:
    """Removes the file `own` beside `path`, and the lock if it is that file."""
    own = os.path.join(os.path.dirname(path), own)
    if os.path.lexists(own):
        with suppress(FileNotFoundError):  # the lock was never taken, or has become the config
            if os.path.samestat(os.lstat(own), os.lstat(path + ".lock")):
                os.unlink(path + ".lock")
        if stat.S_ISDIR(os.lstat(own).st_mode):
            os.rename(own, f"{own}-{os.urandom(3).hex()}")  # planted, or it would block every revert
        remove_if_there(own)


class Attempts:
    """Remembers the races that a repair has lost, and makes each next attempt harder to outrun.

    A config that changed under the repair is next read with git's lock held. A file that changes even so is
    moved to quarantine as it is. A lock that is never free is gone past.
    """

    def __init__(self, repo: Repo) -> None:
        self.held: set[str] = set()  # the paths whose lock guard holds
        self._repo = repo
        self._races = Counter[str]()
        self._configs: set[str] = set()
        self._locked_since: float | None = None

    @property
    def may_skip_lock(self) -> bool:
        return self._locked_since is not None and time.monotonic() - self._locked_since > 2 * LOCK_PATIENCE_SECONDS

    @property
    def forced(self) -> set[str]:
        return {path for path, races in self._races.items() if races >= _RACES_BEFORE_FORCE}

    def note(self, failures: Mapping[str, Exception], current: Snapshot) -> None:
        """Note how an attempt went. With no failures, the count starts afresh."""
        raced = {path: error for path, error in failures.items() if isinstance(error, RacedError)}
        is_locked = any(isinstance(error, LockedError) for error in raced.values())
        self._locked_since = (self._locked_since or time.monotonic()) if is_locked else None
        self._races = Counter({path: self._races[path] for path in raced})
        self._configs = {p for p in raced if p in current.entries and current.entries[p].role in CONFIG_ROLES}
        for path, error in raced.items():
            # Only a writer that ignores the lock earns force: git's own writes must stay in the file.
            lost_to_git = path in self._configs and self._races[path] and path not in self.held
            self._races[path] += not (isinstance(error, LockedError) or lost_to_git)

    @contextmanager
    def holding_locks(self) -> Iterator[None]:
        """Around the reading and the repair that make one attempt."""
        with ExitStack() as stack:
            stack.callback(self.held.clear)
            for path in (path for path in self._configs if self._races[path]):
                absolute = self._repo.absolute(path)
                own = _held_name(os.path.basename(path))
                stack.callback(release, absolute, own)
                # Without the lock, the attempt goes on as the first did.
                with suppress(OSError, LockedError), opened_parent(absolute) as folder:
                    with open(os.open(own, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
                        file.write(b"# guard\n")  # not empty, which would pass for a sandbox's
                    if take_lock(absolute, own, folder):
                        self.held.add(path)
            yield
