"""The files of one repository that have been written to and not closed since."""

import time

from guard.watcher.events import Event

# `truncate` and `utime` are writes that no close follows, and the queue can drop a close.
UNDER_WAY_SECONDS = 1.0


class OpenWrites:
    def __init__(self) -> None:
        self._last: dict[str, float] = {}

    def note(self, path: str, event: Event) -> None:
        if event.what == "written":
            self._last[path] = time.monotonic()
        elif event.what in ("closed", "replaced") or (event.what == "gone" and not event.by_inode):
            self._last.pop(path, None)

    def is_under_way(self, path: str) -> bool:
        return time.monotonic() - self._last.get(path, float("-inf")) < UNDER_WAY_SECONDS

    def times(self) -> dict[str, float]:
        """Of each one's last write."""
        return dict(self._last)
