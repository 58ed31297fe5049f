"""Writes that are held back while their program may still be at work on them.

An installer removes a hook, creates it, writes it and makes it runnable. Each step alone is a finding, and the
whole may change nothing. So a change is judged again after each step, and lands as soon as it passes. One that
has not passed when its steps cease is turned away.
"""

import time
from collections.abc import Iterable, Iterator

from guard.attribution.process import Process
from guard.core.snapshot import is_within
from guard.fence.copies import Copy
from guard.fence.judge import WriteJudge
from guard.fence.landing import land
from guard.git.disk import Write
from guard.protection.inspection import Inspection

# How long a change waits for its next step.
_PATIENCE_SECONDS = 2.0

# A file is a copy, a link or a folder is a write, and None is a removal.
Item = Copy | Write | None


def as_write(item: Item) -> Write | None:
    return item.as_write() if isinstance(item, Copy) else item


class HeldChange:
    """Writes that land together or not at all."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.items: dict[str, Item] = {}
        self.edited: set[str] = set()  # the files on disk that were opened, as opposed to replaced
        self.is_sweep = False  # a folder is being emptied
        self.note_step()

    def note_step(self) -> None:
        self.is_judged, self.deadline = False, time.monotonic() + _PATIENCE_SECONDS

    def writes(self) -> dict[str, Write | None]:
        return {path: as_write(item) for path, item in self.items.items()}

    def copies(self) -> Iterator[Copy]:
        return (item for item in self.items.values() if isinstance(item, Copy))


class Held:
    """All the changes that are held back, and what becomes of them."""

    def __init__(self, judge: WriteJudge) -> None:
        self.changes: list[HeldChange] = []
        self._judge = judge

    def __contains__(self, path: object) -> bool:
        return any(path in change.items for change in self.changes)

    def __bool__(self) -> bool:
        return bool(self.changes)

    def __getitem__(self, path: str) -> Item:
        return self.change_at(path).items[path]

    def change_at(self, path: str) -> HeldChange:
        return next(change for change in self.changes if path in change.items)

    def touching(self, paths: Iterable[str]) -> list[HeldChange]:
        """Those with a write at or below one of the paths."""
        paths = list(paths)
        return [c for c in self.changes if any(is_within(held, path) for path in paths for held in c.items)]

    def add(self, items: dict[str, Item], process: Process, along_with: Iterable[HeldChange] = ()) -> HeldChange:
        """The items join the changes that they touch. The writer is whoever last brought content."""
        change = HeldChange(process)
        earlier_copies: list[Copy] = []
        for earlier in dict.fromkeys((*along_with, *self.touching(items))):
            self.changes.remove(earlier)
            change.items |= earlier.items
            change.edited |= earlier.edited
            change.process = earlier.process
            earlier_copies += earlier.copies()
        if any(item is not None and item not in earlier_copies for item in items.values()):
            change.process = process
        change.items |= items
        change.edited -= {path for path, item in items.items() if item not in earlier_copies}
        self.changes.append(change)
        return change

    def wait_longer_for(self, pid: int) -> None:
        """It is still at work on the surface. husky removes a file first, and writes it again after sixteen others."""
        for change in self.changes:
            if change.process.pid == pid:
                change.deadline = time.monotonic() + _PATIENCE_SECONDS

    def review(self, *, finally_: bool = False, sweeper: int = 0) -> None:
        """Lands what passes now, and turns away what has waited long enough. `sweeper` is still removing files."""
        ended = []
        for change in list(self.changes):
            if change.process.pid == sweeper and not any(change.items.values()):
                change.deadline = time.monotonic() + _PATIENCE_SECONDS
            elif any(copy.is_being_written() for copy in change.copies()):
                change.note_step()
            elif finally_ or time.monotonic() > change.deadline:
                ended.append(change)
            elif not change.is_judged:
                self.settle([change], finally_=False)
        for pid in dict.fromkeys(change.process.pid for change in ended):
            self.settle([change for change in ended if change.process.pid == pid], finally_=True)

    def settle(self, changes: list[HeldChange], *, finally_: bool) -> None:
        """The changes are of one process. Those that are turned away make one incident."""
        failed: dict[HeldChange, list[Inspection]] = {}
        try:
            for change in changes:
                writes, change.is_judged = change.writes(), True
                if objections := self._judge.objections(writes):
                    failed[change] = objections
                else:
                    self.changes.remove(change)
                    land(writes, change.edited)
            if failed and (finally_ or _is_a_whole_config(changes[0], failed[changes[0]])):
                self._turn_away(failed)
        except Exception as error:
            self.changes = [change for change in self.changes if change not in changes]
            self._judge.report_failure(next(iter(changes[0].items)), error)

    def _turn_away(self, failed: dict[HeldChange, list[Inspection]]) -> None:
        first, *others = failed
        writes = {path: write for change in failed for path, write in change.writes().items()}
        self._judge.turn_away(self._judge.objections(writes) if others else failed[first], first.process)
        self.changes = [change for change in self.changes if change not in failed]


def _is_a_whole_config(change: HeldChange, objections: list[Inspection]) -> bool:
    """`git config` writes one in a single step, so there is no other to wait for. A checkout first removes the file."""
    return any(change.items.values()) and all(finding.key for each in objections for finding in each.findings)
