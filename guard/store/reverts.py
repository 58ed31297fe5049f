"""When changes stood that are gone now. A git that ran in such a time may still go by them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from threading import Lock
from typing import NamedTuple

from guard.core.model.reach import EVERYTHING, Reach
from guard.system.files import read_or_empty, write_quickly
from guard.system.processes import Moment, boot_id, this_moment

_KEPT = 100
_MAX_BYTES = 1 << 20


class Span(NamedTuple):
    """The time in which one change stood, in seconds of uptime."""

    since: float
    until: Moment | None = None  # None while its revert is under way
    is_hook: bool = False  # git reads config as it starts, and a hook when it comes to it
    reach: Reach = EVERYTHING
    exempt_pid: int = 0  # the shell that ran `guard restore`, which may go on to become git
    is_read_later: bool = False  # by a commit's hooks, or by git as it comes to each file


class Reverts:
    """Each repository's latest spans."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._lock = Lock()

    def path(self, repo_id: str) -> str:
        return f"{self._folder}/{repo_id}"

    def load(self, repo_id: str) -> list[Span]:
        try:
            noted = json.loads(read_or_empty(self.path(repo_id), _MAX_BYTES) or "{}")
            rows = noted["spans"] if noted["boot"] == boot_id() else []
            return [
                Span(
                    float(since), until and Moment(float(until[0]), *until[1:]), is_hook, Reach.from_json(reach), *rest
                )
                for since, until, is_hook, reach, *rest in rows
            ]
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
            return []

    @contextmanager
    def ending(self, repo_id: str, spans: Sequence[Span]) -> Iterator[None]:
        """The spans end with the block. They are written before it too, so that the gate never misses one."""
        self.add(repo_id, spans)
        try:
            yield
        finally:
            if any(span.until is None for span in spans):
                self.add(repo_id, [], ending=this_moment())

    def add(self, repo_id: str, spans: Sequence[Span], ending: Moment | None = None) -> None:
        """Add spans. `ending` also ends those that are open: of this revert, or of a guard that was killed."""
        if not spans and not ending:
            return
        with self._lock, suppress(OSError):  # without the note, the gate still sees whatever is on disk
            kept = [span._replace(until=span.until or ending) for span in (*self.load(repo_id), *spans)]
            if len(kept) > _KEPT:
                # The oldest become one, so that a storm of reverts lets no slow commit through.
                old, kept = kept[: -_KEPT // 2], kept[-_KEPT // 2 :]
                until = max(span.until or this_moment() for span in old)
                kept.insert(0, Span(min(span.since for span in old), until, is_hook=True))
            rows = [[*span[:3], span.reach.to_json(), *span[4:]] for span in kept]
            write_quickly(self.path(repo_id), json.dumps({"boot": boot_id(), "spans": rows}).encode())
