"""The writes that guard undid or kept out, and which checkouts have been told. Nothing here is signed."""

import json
import os
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from guard.core.model.snapshot import MAX_TEXT_BYTES, digest_of
from guard.core.text.redact import escape
from guard.system.files import names_in, read_or_empty, remove_if_there, stamp_of, write_quickly

if TYPE_CHECKING:
    from guard.core.decision.lost_writes import LostWrite

# Long enough for work that is left over a weekend.
_KEPT_SECONDS = 7 * 86_400
_MOST_KEPT = 500
_MOST_MARKS = 4 * _MOST_KEPT
_EVERY_CHECKOUT = "all"


class LostWrites:
    """One file for each, since the watcher and any number of fences add them at once.

    A file's name starts with the writer's checkout, so that a bystander's gate reads none.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def add(self, repo_id: str, lost: "LostWrite") -> None:
        """It takes the place of an earlier one of the same change from the same checkout."""
        with suppress(OSError):  # the revert matters more
            write_quickly(self._path(repo_id, lost), json.dumps(lost.to_json()).encode())
            self._prune(f"{self._folder}/{repo_id}")

    def _path(self, repo_id: str, lost: "LostWrite") -> str:
        place = _EVERY_CHECKOUT if lost.checkout is None else _short_name(lost.checkout)
        return f"{self._folder}/{repo_id}/{place}-{_short_name(' '.join(sorted(lost.fingerprints)))}"

    @staticmethod
    def _prune(folder: str) -> None:
        times = {path: _written_at(path) for path in (f"{folder}/{name}" for name in names_in(folder))}
        for number, path in enumerate(sorted(times, key=times.__getitem__, reverse=True)):
            if number >= _MOST_KEPT or time.time() - times[path] > _KEPT_SECONDS:
                remove_if_there(path)

    def has_any(self, repo_id: str, checkout: str) -> bool:
        return bool(self._paths(repo_id, checkout))

    def _paths(self, repo_id: str, checkout: str | None) -> list[str]:
        folder = f"{self._folder}/{repo_id}"
        places = "" if checkout is None else (_EVERY_CHECKOUT, _short_name(escape(checkout)))
        paths = (f"{folder}/{name}" for name in names_in(folder) if name.startswith(places) and "." not in name)
        return [path for path in paths if time.time() - _written_at(path) < _KEPT_SECONDS]

    def load(self, repo_id: str, checkout: str | None = None) -> list["LostWrite"]:
        """Those that may have come from this checkout, or else all. The latest is first."""
        from guard.core.decision.lost_writes import LostWrite  # a clean check stays light

        found = []
        for path in self._paths(repo_id, checkout):
            with suppress(ValueError, TypeError, LookupError, RecursionError):  # it has just gone, or is damaged
                found.append(LostWrite.from_json(json.loads(read_or_empty(path, 8 * MAX_TEXT_BYTES))))
        return sorted(found, key=lambda lost: lost.time, reverse=True)

    def remove(self, repo_id: str, lost: "LostWrite") -> None:
        with suppress(OSError):  # it ends with age
            remove_if_there(self._path(repo_id, lost))

    def remove_approved(self, repo_id: str, incident: str | None, fingerprints: Collection[str]) -> None:
        """What a person has brought back is no longer lost."""
        for lost in self.load(repo_id):
            if lost.incident == incident or all(each in fingerprints for each in lost.fingerprints):
                self.remove(repo_id, lost)

    def _mark_files(self, git_dir: str) -> tuple[str, str]:
        """An agent's sandbox may keep the store read-only. Whoever commits can write the checkout's git directory."""
        return f"{self._folder}/told/{_short_name(git_dir)}", f"{git_dir}/guard-told"

    def marks(self, git_dir: str) -> list[str]:
        """What the checkout with this git directory of its own has been told."""
        return [mark for path in self._mark_files(git_dir) for mark in _words_in(path)]

    def add_marks(self, git_dir: str, marks: Iterable[str]) -> bool:
        """Returns whether they could be kept."""
        added = list(marks)
        for path in self._mark_files(git_dir):
            with suppress(OSError):  # the next place is tried
                kept = list(dict.fromkeys((*_words_in(path), *added)))[-_MOST_MARKS:]
                write_quickly(path, "\n".join(kept).encode())
                return True
        return False


def _short_name(text: str) -> str:
    return digest_of(os.fsencode(text))[:24]


def _written_at(path: str) -> float:
    stamp = stamp_of(path)
    return stamp.written_at if stamp else time.time()


def _words_in(path: str) -> list[str]:
    return read_or_empty(path, 1 << 20).decode(errors="replace").split()
