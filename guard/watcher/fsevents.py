"""watchdog's FSEvents observer, as the watcher needs it. Only macOS can import this."""

import resource
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from watchdog.events import DirDeletedEvent, DirModifiedEvent, FileModifiedEvent
from watchdog.observers.api import BaseObserver
from watchdog.observers.fsevents import FSEventsEmitter

# A stream keeps every folder above its own open, and macOS starts a process with room for 256 descriptors.
_DESCRIPTORS = 10_240


class _PathEmitter(FSEventsEmitter):
    """Passes on only which paths changed.

    watchdog's own translation ignores the report that events were dropped. It also remembers every inode that
    it hears of, and walks each folder that is moved in, however large.
    """

    def __init__(self, *arguments: Any, is_wanted: Callable[[str], bool], **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._is_wanted = is_wanted

    def queue_events(self, timeout: float, events: list[Any]) -> None:  # type: ignore[override]
        for event in events:
            if event.is_root_changed or event.must_scan_subdirs or event.is_mount or event.is_unmount:
                self.queue_event(DirDeletedEvent(self.watch.path))  # the source then has all of it read again
            elif event.is_directory:
                self.queue_event(DirModifiedEvent(event.path))
            elif self._is_wanted(event.path):
                self.queue_event(FileModifiedEvent(event.path))


def fsevents_observer(is_wanted: Callable[[str], bool]) -> BaseObserver:
    """Return an observer of the files that `is_wanted` picks. Most of what git writes is objects and refs."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _DESCRIPTORS:
        with suppress(ValueError, OSError):  # repositories are polled once the descriptors run out
            resource.setrlimit(resource.RLIMIT_NOFILE, (_DESCRIPTORS if hard < 0 else min(hard, _DESCRIPTORS), hard))
    return BaseObserver(_PathEmitter, is_wanted=is_wanted)
