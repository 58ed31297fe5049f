"""Sources of file events for where inotify is not to be had."""

import errno
import logging
import os
import stat
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from watchdog.events import FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver, ObservedWatch

from guard.core.model.snapshot import MAX_FOLDER_ENTRIES, is_within
from guard.git.locate import is_git_dir, outermost_git_dir
from guard.system.paths import folded
from guard.watcher.events import Happening, Interest

_CHANGES = frozenset({"created", "modified", "attrib", "deleted", "moved"})
# macOS has been seen to refuse at about 500, and editors need streams too.
_MOST_STREAMS = 256
# With more, the streams are kept for git directories.
_FEW_REPOSITORIES = 40
_RETRY_SECONDS = 5.0

_log = logging.getLogger(__name__)

_SHORTEST_ROUND_SECONDS = 0.2
# Keeps the cost of a second the same, however many places there are.
_SECONDS_PER_NAME = 0.002

# By name. None is for a name under which nothing stands.
_Stamps = dict[str, tuple[int, ...] | None]


@dataclass(eq=False)
class _Stream:
    """One recursive watch, and the interests that it serves."""

    root: str
    watch: ObservedWatch | None = None  # None while it does not run
    inode: int = 0  # of the root when it started; 0 once it can no longer be trusted
    interests: set[Interest] = field(default_factory=set)


class ObserverSource(FileSystemEventHandler):
    """watchdog's observer, as macOS needs it. It cannot tell a finished write from one under way.

    Streams are scarce there, and each hears of everything below its folder. So a git directory has one for all that
    is in it. A single name elsewhere, such as `~/.gitconfig` or a worktree's `.git`, is polled: a stream there
    would hear of every download and build.
    """

    watches_inodes = False

    def __init__(self) -> None:
        # The observer holds its own lock while it calls `on_any_event`, which therefore must not take this one.
        self._lock = threading.Lock()
        self._delivering = threading.Lock()  # listeners expect events one at a time
        self._streams: dict[str, _Stream] = {}  # by root
        self._interests: dict[str, frozenset[Interest]] = {}  # by folded path
        self._home = folded(os.path.realpath(os.path.expanduser("~")))
        self._has_streams_to_spare = True
        self._next_try = 0.0
        self._poller = Poller(self._deliver)
        self._observer = _observer(lambda path: folded(os.path.dirname(path)) in self._interests)
        self._observer.start()

    def plan_for(self, repositories: int) -> None:
        self._has_streams_to_spare = repositories <= _FEW_REPOSITORIES

    def subscribe(self, subscription: Interest) -> None:
        os.lstat(f"{subscription.path}/.")
        with self._lock:
            stream = subscription.handle if isinstance(subscription.handle, _Stream) else self._join(subscription)
            try:
                if stream:
                    self._keep_running(stream)
                    self._poller.remove(subscription)
                    return
            except OSError:
                if stream and is_git_dir(stream.root):
                    raise  # the whole repository is then polled, and `guard status` says so
        self._poller.add(subscription)

    def unsubscribe(self, subscription: Interest) -> None:
        self._poller.remove(subscription)
        with self._lock:
            stream, subscription.handle, folder = subscription.handle, None, folded(subscription.path)
            if not isinstance(stream, _Stream):
                return
            self._interests[folder] -= {subscription}
            if not self._interests[folder]:
                del self._interests[folder]
            stream.interests.discard(subscription)
            if not stream.interests:
                self._stop(stream)
                del self._streams[stream.root]

    def _join(self, interest: Interest) -> _Stream | None:
        """Add the interest to its stream. Return None if the place is to be polled."""
        root = self._root_for(interest)
        if not root or is_within(self._home, folded(root)):
            return None
        stream = interest.handle = self._streams.setdefault(root, _Stream(root))
        stream.interests.add(interest)
        folder = folded(interest.path)
        self._interests[folder] = self._interests.get(folder, frozenset()) | {interest}
        return stream

    def _root_for(self, interest: Interest) -> str:
        folder = interest.path
        while folder != "/":
            if folder in self._streams:
                return folder
            if is_git_dir(folder):
                return outermost_git_dir(folder)
            folder = os.path.dirname(folder)
        return interest.path if interest.names is None and self._has_streams_to_spare else ""

    def _keep_running(self, stream: _Stream) -> None:
        inode = os.lstat(stream.root).st_ino
        if stream.watch and stream.inode == inode:
            return
        self._stop(stream)
        if time.monotonic() >= self._next_try and len(self._observer.emitters) < _MOST_STREAMS:
            stream.inode = inode  # first, since the new stream may at once report its root gone
            try:
                stream.watch = self._observer.schedule(self, stream.root, recursive=True)
                return
            except (SystemError, RuntimeError, OSError):  # from FSEvents, for want of a thread, or of a descriptor
                self._next_try = time.monotonic() + _RETRY_SECONDS
        raise OSError(errno.EMFILE, "no further stream of file events can be started")

    def _stop(self, stream: _Stream) -> None:
        if stream.watch:
            self._observer.unschedule(stream.watch)
        stream.watch = None

    def on_any_event(self, event: FileSystemEvent) -> None:
        if event.event_type not in _CHANGES:
            return
        for path in filter(None, map(os.fsdecode, (event.src_path, event.dest_path))):
            folder, name = os.path.split(path)
            for interest in self._interests.get(folded(folder), ()):
                self._deliver(interest, name)
            if event.is_directory:
                self._on_folder(path, is_gone=event.event_type == "deleted")

    def _on_folder(self, path: str, *, is_gone: bool) -> None:
        """What lies in a folder that is moved has no events of its own."""
        path = folded(path)
        for stream in tuple(self._streams.values()):
            if is_within(path, root := folded(stream.root)):
                if is_gone and path == root:
                    stream.inode = 0
                for interest in tuple(stream.interests):
                    if is_within(folded(interest.path), path):
                        self._deliver(interest, "")

    def _deliver(self, interest: Interest, name: str) -> None:
        """Tell of a change to a name, or with none, to the folder itself."""
        what: Happening = "gone"
        if os.path.lexists(os.path.join(interest.path, name)):
            what = "replaced" if name else "touched"
        try:
            with self._delivering:
                interest.deliver(name, what)
        except Exception:
            _log.exception("an event could not be handled")

    def is_alive(self) -> bool:
        return self._observer.is_alive() and self._poller.is_alive()

    def close(self) -> None:
        self._poller.close()
        self._observer.stop()


def _observer(is_wanted: Callable[[str], bool]) -> BaseObserver:
    if sys.platform == "darwin":
        from guard.watcher.fsevents import fsevents_observer

        return fsevents_observer(is_wanted)
    return Observer()


class NoSource:
    """Refuses every watch, so that every repository is polled."""

    watches_inodes = False

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def subscribe(self, subscription: Interest) -> None:
        raise OSError(errno.EMFILE, self._reason)

    def unsubscribe(self, subscription: Interest) -> None:
        """Nothing was watched."""

    def plan_for(self, repositories: int) -> None:
        """There is no budget to share."""

    def is_alive(self) -> bool:
        return True

    def close(self) -> None:
        """Nothing was opened."""


class Poller:
    """A thread that reports each name in a folder whose inode, size or times have changed."""

    def __init__(self, on_change: Callable[[Interest, str], None]) -> None:
        self._on_change = on_change
        self._lock = threading.Lock()
        self._stamps: dict[Interest, _Stamps] = {}
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="polling", daemon=True)
        self._thread.start()

    def add(self, interest: Interest) -> None:
        if interest not in self._stamps:
            stamps = _stamps_of(interest)
            with self._lock:
                self._stamps[interest] = stamps

    def remove(self, interest: Interest) -> None:
        with self._lock:
            self._stamps.pop(interest, None)

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        names = 0
        while not self._closed.wait(max(_SHORTEST_ROUND_SECONDS, names * _SECONDS_PER_NAME)):
            with self._lock:
                known = list(self._stamps.items())
            names = sum(self._look_again(interest, stamps) for interest, stamps in known)

    def _look_again(self, interest: Interest, stamps: _Stamps) -> int:
        """Returns how many names it looked at. One that is new here counts as changed: it may have, since its read."""
        now = _stamps_of(interest)
        changed = {name for name, _ in now.items() ^ stamps.items()}
        stamps.clear()
        stamps.update(now)
        for name in changed:
            self._on_change(interest, name)
        return len(now)


def _stamps_of(interest: Interest) -> _Stamps:
    wanted = interest.names
    names = [] if wanted is None else list(wanted)
    if wanted is None:
        with suppress(OSError), os.scandir(interest.path) as entries:  # a folder that has gone holds nothing
            names = [entry.name for entry in islice(entries, MAX_FOLDER_ENTRIES + 1)]
    return {name: _stamp(os.path.join(interest.path, name)) for name in names}


def _stamp(path: str) -> tuple[int, ...] | None:
    try:
        info = os.lstat(path)
    except OSError:
        return None
    # A folder's times change with whatever comes and goes in it.
    times = () if stat.S_ISDIR(info.st_mode) else (info.st_size, info.st_mtime_ns, info.st_ctime_ns)
    return info.st_ino, info.st_mode, *times
