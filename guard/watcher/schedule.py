"""Runs jobs on a few threads: each job on one at a time, and timed work before background work."""

import heapq
import itertools
import logging
import threading
import time
from collections.abc import Iterable
from typing import NamedTuple, Protocol

_RETRY_AFTER_BUG_SECONDS = 5.0

_log = logging.getLogger(__name__)


class Job(Protocol):
    """Work that the schedule runs again and again."""

    def step(self) -> float | None:
        """Does its work, and returns the seconds until it wants to run again."""


class _Queued(NamedTuple):
    """A job's place in the queue."""

    due: float
    order: int
    job: Job


class Schedule:
    """The watcher's worker threads, and what each is to run next."""

    def __init__(self, threads: int) -> None:
        self._changed = threading.Condition()
        self._queue: list[_Queued] = []
        self._order = itertools.count()
        self._due: dict[Job, float] = {}
        self._background: dict[Job, None] = {}
        self._running: dict[Job, float] = {}
        self._in_background: Job | None = None
        self._stopping = False
        self._threads = [threading.Thread(target=self._work, name="worker", daemon=True) for _ in range(threads)]
        for thread in self._threads:
            thread.start()

    def soon(self, job: Job, delay: float = 0) -> None:
        with self._changed:
            if self._enqueue(job, delay):
                self._changed.notify()

    def _enqueue(self, job: Job, delay: float) -> bool:
        """Whether the queue has changed."""
        due = time.monotonic() + delay
        if due >= self._due.get(job, float("inf")):
            return False
        self._due[job] = due
        if job not in self._running:
            heapq.heappush(self._queue, _Queued(due, next(self._order), job))
        return job not in self._running

    def in_background(self, jobs: Iterable[Job]) -> None:
        with self._changed:
            self._background.update(dict.fromkeys(jobs))
            self._changed.notify()

    def background_is_done(self) -> bool:
        with self._changed:
            return not self._background and self._in_background is None

    def is_making_progress(self, patience: float) -> bool:
        """Whether every thread lives, and not all are stuck. One stuck repository is no failure."""
        with self._changed:
            stuck = sum(time.monotonic() - started > patience for started in self._running.values())
        return stuck < len(self._threads) and all(thread.is_alive() for thread in self._threads)

    def stop(self, patience: float) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        deadline = time.monotonic() + patience
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def is_running(self, job: Job) -> bool:
        return job in self._running

    def _take(self) -> Job | None:
        while not self._stopping:
            now = time.monotonic()
            wait = self._queue[0].due - now if self._queue else None
            if wait is not None and wait <= 0:
                due, _, job = heapq.heappop(self._queue)
                if self._due.get(job) == due and job not in self._running:
                    del self._due[job]
                    return job
                continue
            if self._background:
                # One at a time, since threads that share the interpreter only slow each other,
                # unless that one is stuck.
                slow_in = self._running[self._in_background] + 0.2 - now if self._in_background else 0
                if slow_in <= 0:
                    job = next(iter(self._background))
                    del self._background[job]
                    if job not in self._running:
                        self._in_background = job
                        return job
                    self._due[job] = now
                    continue
                wait = min(wait or slow_in, slow_in)
            self._changed.wait(wait)
        return None

    def _work(self) -> None:
        while True:
            with self._changed:
                job = self._take()
                if job is None:
                    return
                self._running[job] = time.monotonic()
                if self._queue or self._background:
                    self._changed.notify()  # another thread has to take over the waiting
            try:
                again = job.step()
            except Exception:
                _log.exception("a check failed and will be tried again")
                again = _RETRY_AFTER_BUG_SECONDS
            with self._changed:
                del self._running[job]
                if self._in_background is job:
                    self._in_background = None
                delays = [] if again is None else [again]
                if job in self._due:  # it was asked for while it ran
                    delays.append(self._due.pop(job) - time.monotonic())
                if delays:
                    self._enqueue(job, min(delays))  # this thread looks at the queue next, so no other is woken


class Timeout:
    """A limit on a wait that is spread over many looks."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._since: float | None = None

    def has_run_out(self) -> bool:
        """The wait begins with the first call."""
        self._since = self._since or time.monotonic()
        return time.monotonic() - self._since > self._seconds

    def renew(self) -> None:
        self._since = None
