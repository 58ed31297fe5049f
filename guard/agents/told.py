"""Remembers what has been said, so that each thing is said once."""

import os
import time
from contextlib import suppress

from guard.core.model.snapshot import digest_of
from guard.store.store import Store
from guard.system.files import names_in, remove_if_there, stamp_of, write_quickly

_DAY_SECONDS = 86400


def is_first_time(store: Store, what: str, *, days: int = 7) -> bool:
    """Whether it has not been said for so many days, a week at most. From now on it has."""
    path = _path(store, what)
    folder = os.path.dirname(path)
    if (stamp := stamp_of(path)) and abs(time.time() - stamp.written_at) < days * _DAY_SECONDS:
        return False
    with suppress(OSError):  # with a read-only store it is said again
        write_quickly(path, b"")
        if stamp is None:
            for other in (f"{folder}/{name}" for name in names_in(folder)):
                if time.time() - os.lstat(other).st_mtime > 7 * _DAY_SECONDS:
                    remove_if_there(other)
    return True


def last_time(store: Store, what: str) -> float | None:
    stamp = stamp_of(_path(store, what))
    return stamp.written_at if stamp else None


def note_time(store: Store, what: str) -> None:
    is_first_time(store, what, days=0)


def _path(store: Store, what: str) -> str:
    return f"{store.folders.state}/told/{digest_of(what.encode(errors='replace'))[:24]}"
