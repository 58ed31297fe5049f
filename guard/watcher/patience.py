"""Bounds a wait that is spread over many looks."""

import time


class Patience:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._since: float | None = None

    def has_run_out(self) -> bool:
        """The wait begins with the first call."""
        self._since = self._since or time.monotonic()
        return time.monotonic() - self._since > self._seconds

    def renew(self) -> None:
        self._since = None
