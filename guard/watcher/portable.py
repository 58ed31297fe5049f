"""Sources of file events for where inotify is not to be had."""

import errno
import os
import threading

from watchdog.events import FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

from guard.watcher.events import Interest

_CHANGES = frozenset({"created", "modified", "attrib", "deleted", "moved"})


class ObserverSource(FileSystemEventHandler):
    """watchdog's public interface, as macOS needs. It cannot tell a finished write from one under way."""

    watches_inodes = False

    def __init__(self) -> None:
        self._observer = Observer()
        self._observer.start()
        self._lock = threading.Lock()
        self._folders: dict[str, tuple[int, ObservedWatch]] = {}
        self._subscribers: dict[str, frozenset[Interest]] = {}

    def subscribe(self, subscription: Interest) -> None:
        path = subscription.path
        inode = os.lstat(f"{path}/.").st_ino
        with self._lock:
            if path in self._folders and self._folders[path][0] != inode:
                self._observer.unschedule(self._folders.pop(path)[1])
            if path not in self._folders:
                self._folders[path] = inode, self._observer.schedule(self, path)
            self._subscribers[path] = self._subscribers.get(path, frozenset()) | {subscription}

    def unsubscribe(self, subscription: Interest) -> None:
        path = subscription.path
        with self._lock:
            self._subscribers[path] = self._subscribers.get(path, frozenset()) - {subscription}
            if not self._subscribers[path]:
                del self._subscribers[path]
                if path in self._folders:
                    self._observer.unschedule(self._folders.pop(path)[1])

    def on_any_event(self, event: FileSystemEvent) -> None:
        if event.event_type not in _CHANGES or (event.is_directory and event.event_type == "modified"):
            return
        for path in filter(None, map(os.fsdecode, (event.src_path, event.dest_path))):
            folder, name = os.path.split(path)
            for subscription in self._subscribers.get(folder, ()):
                subscription.deliver(name, "replaced" if os.path.lexists(path) else "gone")

    def plan_for(self, repositories: int) -> None:
        """A folder costs the same however many there are."""

    def is_alive(self) -> bool:
        return self._observer.is_alive()

    def close(self) -> None:
        self._observer.stop()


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
