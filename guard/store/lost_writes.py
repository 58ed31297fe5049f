"""Notes of the writes that guard undid or kept out, and of what each checkout has been told about them."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from guard.core.text.redact import escape
from guard.store.folders import Folders
from guard.store.keys import Keys
from guard.store.notes import Notes, note_name
from guard.system.files import read_or_empty, write_quickly

if TYPE_CHECKING:
    from guard.core.decision.lost_writes import LostWrite

_MOST_MARKS = 2000
_EVERY_CHECKOUT = "all"
# An agent's sandbox may keep the store read-only. Whoever commits can write the checkout's git directory.
_MARKS_IN_GIT_DIR = "guard-told"


class LostWrites:
    """One note for each lost write, since the watcher and any number of fences add them at once.

    A note's name starts with the writer's checkout, so that a bystander's gate reads none.
    """

    def __init__(self, folders: Folders, keys: Keys) -> None:
        self._folders, self._keys = folders, keys

    def _notes(self, repo_id: str) -> Notes:
        return Notes("lost-writes", self._folders, self._keys, repo_id)

    def _told(self) -> Notes:
        return Notes("lost-writes-told", self._folders, self._keys)

    def add(self, repo_id: str, lost: "LostWrite") -> None:
        """Note the lost write, in the place of an earlier one of the same change from the same checkout."""
        self._notes(repo_id).save(_name_of(lost), lost.to_json())

    def has_any(self, repo_id: str, checkouts: Collection[str] | None = None) -> bool:
        return bool(self._notes(repo_id).names(_prefixes_for(checkouts)))

    def load(self, repo_id: str, checkouts: Collection[str] | None = None) -> list["LostWrite"]:
        """Return the lost writes that may have come from these checkouts, or else all. The latest is first."""
        from guard.core.decision.lost_writes import LostWrite  # a clean check stays light

        found = []
        for fields in self._notes(repo_id).load_all(_prefixes_for(checkouts)):
            with suppress(ValueError, TypeError, LookupError):  # the note is damaged
                found.append(LostWrite.from_json(fields))
        return sorted(found, key=lambda lost: lost.time, reverse=True)

    def remove(self, repo_id: str, lost: "LostWrite") -> None:
        self._notes(repo_id).remove(_name_of(lost))

    def remove_approved(self, repo_id: str, incident: str | None, fingerprints: Collection[str]) -> None:
        """Forget the lost writes that a person has brought back."""
        for lost in self.load(repo_id):
            if lost.incident == incident or all(each in fingerprints for each in lost.fingerprints):
                self.remove(repo_id, lost)

    def marks(self, git_dir: str) -> list[str]:
        """Return what the checkout with this git directory of its own has been told."""
        note = self._told().load(note_name(git_dir)) or {}
        in_git_dir = os.fsdecode(read_or_empty(f"{git_dir}/{_MARKS_IN_GIT_DIR}", 1 << 20))
        return [*str(note.get("marks", "")).split(), *in_git_dir.split()]

    def add_marks(self, git_dir: str, marks: Iterable[str]) -> bool:
        """Add to what the checkout has been told, and return whether that could be kept."""
        unique = list(dict.fromkeys((*self.marks(git_dir), *marks)))
        text = "\n".join(unique[-_MOST_MARKS:])
        if self._told().save(note_name(git_dir), {"marks": text}):
            return True
        try:
            write_quickly(f"{git_dir}/{_MARKS_IN_GIT_DIR}", text.encode(errors="replace"))
        except OSError:
            return False
        return True


def _name_of(lost: "LostWrite") -> str:
    place = _EVERY_CHECKOUT if lost.checkout is None else note_name(lost.checkout)
    return f"{place}-{note_name(' '.join(sorted(lost.fingerprints)))}"


def _prefixes_for(checkouts: Collection[str] | None) -> tuple[str, ...]:
    if checkouts is None:
        return ("",)
    return _EVERY_CHECKOUT, *(note_name(escape(checkout)) for checkout in checkouts)
