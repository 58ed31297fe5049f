"""File events on Linux: one inotify instance and one thread, whatever the number of repositories.

What the kernel really does, and what follows from it:

* A watch belongs to an inode, not to a path. Git writes config by renaming a new file over it, and
  `mv hooks old` takes the folder's watch along. So every scan sets its watches again, each just
  before it reads the place, and the folder above always listens for the name.
* A write through a hard link raises nothing in the folder. Only a watch on the file's own inode
  hears it, so files get one too while the user's budget of watches has room.
* A store into a memory mapping raises nothing until the mapping is released, and renaming a folder
  further up raises nothing at all. The timed sweep is for those.
* The queue holds 16,384 events. Past that, events of any watch are dropped, so an overflow means
  looking at every repository.
* Identical neighbouring events merge, and none names a process. An event is therefore only a reason
  to look: the verdict always comes from the disk.
* A second watch on an inode replaces the first one's mask, so all watches use one mask. It leaves
  out reads, or each scan would cause the next.

watchdog's `Observer` would spend a thread on each watch and hold back events for half a second after
a move, so this uses the class below it, and keeps its own, smaller list of watches. That class is
private, hence the pinned version.
"""

import errno
import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from watchdog.observers.inotify_c import InotifyConstants as Bits
from watchdog.observers.inotify_c import InotifyEvent, InotifyFD, WatchDescriptor, inotify_add_watch, inotify_rm_watch

from guard.watcher.events import Happening, Interest

_HAPPENINGS: tuple[tuple[int, Happening], ...] = (
    (Bits.IN_CREATE, "created"),
    (Bits.IN_MODIFY, "written"),
    (Bits.IN_CLOSE_WRITE, "closed"),
    (Bits.IN_MOVED_TO, "replaced"),
    (Bits.IN_ATTRIB, "touched"),
    (Bits.IN_DELETE | Bits.IN_MOVED_FROM | Bits.IN_DELETE_SELF | Bits.IN_MOVE_SELF, "gone"),
)
_MASK = sum(bits for bits, _ in _HAPPENINGS) | Bits.IN_DONT_FOLLOW
_WATCHES_PER_REPOSITORY = 16
_LIMIT_FILES = ("/proc/sys/fs/inotify/max_user_watches", "/proc/sys/user/max_inotify_watches")

_log = logging.getLogger(__name__)


class Inotify:
    """The source of file events on Linux."""

    def __init__(self, on_overflow: Callable[[], None]) -> None:
        self.watches_inodes = True
        self._inotify = cast(Any, InotifyFD())
        self._on_overflow = on_overflow
        self._lock = threading.Lock()
        self._watches: dict[object, tuple[Interest, ...]] = {}
        self._closed = False
        self._thread = threading.Thread(target=self._read, name="events", daemon=True)
        self._thread.start()

    def plan_for(self, repositories: int) -> None:
        limits = []
        for path in _LIMIT_FILES:
            with suppress(OSError), open(path) as file:  # not every kernel has both limits
                limits.append(int(file.read()))
        self.watches_inodes = repositories * _WATCHES_PER_REPOSITORY <= min(limits, default=8192)

    def subscribe(self, subscription: Interest) -> None:
        mask = _MASK | (Bits.IN_ONLYDIR if subscription.is_folder else 0)
        with self._lock:
            descriptor = inotify_add_watch(self._inotify._inotify_fd, os.fsencode(subscription.path), mask)
            if descriptor == -1:
                self._inotify._raise_error()  # which passes over a place that may not be read
                raise PermissionError(errno.EACCES, "a folder may not be read")
            if subscription.handle != descriptor:
                self._drop(subscription)
                self._watches[descriptor] = (*self._watches.get(descriptor, ()), subscription)
                subscription.handle = descriptor

    def unsubscribe(self, subscription: Interest) -> None:
        with self._lock:
            self._drop(subscription)

    def _drop(self, subscription: Interest) -> None:
        if isinstance(descriptor := subscription.handle, int) and (subscribers := self._watches.pop(descriptor, ())):
            if others := tuple(each for each in subscribers if each is not subscription):
                self._watches[descriptor] = others
            else:
                inotify_rm_watch(self._inotify._inotify_fd, WatchDescriptor(descriptor))
        subscription.handle = None

    def _read(self) -> None:
        while not self._closed:
            for event in self._inotify.read_events():
                try:
                    self._dispatch(event)
                except Exception:
                    _log.exception("an event could not be handled")

    def _dispatch(self, event: InotifyEvent) -> None:
        if event.mask & Bits.IN_Q_OVERFLOW:
            self._on_overflow()
            return
        with self._lock:
            subscribers = self._watches.get(event.wd, ())
            if event.mask & Bits.IN_IGNORED:
                self._watches.pop(event.wd, None)
        what: Happening = next((what for bits, what in _HAPPENINGS if event.mask & bits), "gone")
        for subscription in subscribers:
            subscription.deliver(os.fsdecode(event.name), what)

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def close(self) -> None:
        self._closed = True
        self._inotify.close()
        self._thread.join(2)
