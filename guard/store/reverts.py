"""When reverted config keys stood. A git that started in such a time still runs with them."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from guard.system.files import make_private_folder, read_or_empty

_KEPT = 50
_LONGEST_REVERT_SECONDS = 2


class Reverts:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def path(self, repo_id: str) -> str:
        return f"{self._folder}/{repo_id}"

    def spans(self, repo_id: str) -> list[tuple[float, float]]:
        try:
            return [(float(a), float(b)) for a, b in json.loads(read_or_empty(self.path(repo_id), 65536) or "[]")]
        except (ValueError, TypeError, OverflowError, RecursionError):
            return []

    @contextmanager
    def reverting(self, repo_id: str, since: float) -> Iterator[None]:
        """Written before the revert too, so that the gate never finds a clean config and no word of it."""
        earlier = [span for span in self.spans(repo_id)[-_KEPT:] if span[0] != since]
        self._write(repo_id, [*earlier, (since, time.time() + _LONGEST_REVERT_SECONDS)])
        try:
            yield
        finally:
            self._write(repo_id, [*earlier, (since, time.time())])

    def _write(self, repo_id: str, spans: list[tuple[float, float]]) -> None:
        # Not durable, which would delay the revert: no git command outlives a crash of the machine.
        with suppress(OSError):
            make_private_folder(self._folder)
            with open(temporary := f"{self.path(repo_id)}.tmp", "w") as file:
                json.dump(spans, file)
            os.rename(temporary, self.path(repo_id))
