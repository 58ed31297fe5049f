"""Answers every call that the filter stops, for as long as any process is behind it.

One thread receives calls and lets nearly all of them go on at once. Another judges the rest, so that a slow
judgement holds up nobody else. Whatever goes wrong in either, each call gets an answer.
"""

import errno
import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

from guard.core.redact import safe_text
from guard.fence.calls import AT_FDCWD, SystemCall, calls_by_number
from guard.fence.covered import Covered
from guard.fence.held import Held
from guard.fence.judge import WriteJudge
from guard.fence.kernel import CallListener, Memory, Notification
from guard.fence.operations import GO_ON, Answer, Operation, settle_at_close
from guard.fence.own_files import OwnFiles, is_guard
from guard.fence.paths import Paths
from guard.fence.request import CREATES_ANEW, StoppedCall, descriptor_in
from guard.fence.terms import Terms
from guard.store.store import Store
from guard.system.files import stamp_of

_STORE_CHECK_SECONDS = 0.02
_REVIEW_SECONDS = 0.02
_LONGEST_FINISH_SECONDS = 20
_FIRST_ARGUMENT = 4  # among a notification's fields


class _PathFields(NamedTuple):
    """Where to find one path among a notification's fields."""

    folder: int | None
    path: int | None
    flags: int | None  # of an `open`
    looks_at_file: bool  # the call could reach a covered file through a link of either kind


def _path_fields_of(call: SystemCall) -> list[_PathFields] | None:
    """None if the paths alone cannot tell."""
    at = {name: index for index, name in enumerate(call.arguments.split(), _FIRST_ARGUMENT)}
    if "how" in at:
        return None
    if call.action in ("stat", "execute", "close"):
        return []
    flags = at.get("flags") if call.action == "open" else None
    paths = [
        _PathFields(at.get("folder"), at.get("path"), flags, call.action in ("open", "chmod", "truncate", "setxattr"))
    ]
    if "source" in at:
        paths.append(_PathFields(at.get("source_folder"), at["source"], None, call.action == "link"))
    return paths


class Supervisor:
    """The two threads, and what they share."""

    def __init__(self, listener: CallListener, terms: Terms, say: Callable[[str], None]) -> None:
        self._listener, self._store, self._terms = listener, Store(terms.folders), terms
        self._calls = calls_by_number(os.uname().machine)
        self._judge = WriteJudge(self._store, terms, lambda: self._paths.covered, say)
        self._held = Held(self._judge)
        self._queue: SimpleQueue[Notification | threading.Event] = SimpleQueue()
        self._is_judging = self._has_told_of_hidden_process = False
        self._store_stamp = self._stamp_of_store()
        self._paths = Paths(Covered(self._store, OwnFiles(self._store, self._terms.hook_files)))

    def start(self) -> None:
        for notification in self._listener.left_waiting():
            self._queue.put(notification)
        for work in (self._receive, self._judge_calls):
            threading.Thread(target=_or_exit, args=(work,), daemon=True).start()

    def finish(self) -> None:
        """Returns once every finished write has landed or is on record."""
        self._queue.put(done := threading.Event())
        done.wait(_LONGEST_FINISH_SECONDS)

    def _stamp_of_store(self) -> object:
        return stamp_of(os.path.dirname(self._store.baselines.path("any")))

    def _follow_store(self) -> None:
        """A repository may be protected, or a change approved, during the run."""
        if (stamp := self._stamp_of_store()) != self._store_stamp:
            self._store_stamp, self._store = stamp, Store(self._terms.folders)
            self._paths = Paths(Covered(self._store, OwnFiles(self._store, self._terms.hook_files)))

    def _receive(self) -> None:
        listener, memory, next_check = self._listener, Memory(), 0.0
        paths = {key: _path_fields_of(call) for key, call in self._calls.items()}
        for fields in listener.receive():
            try:
                if (now := time.monotonic()) > next_check:
                    next_check = now + _STORE_CHECK_SECONDS
                    self._follow_store()
                # While a write is held back, any call may be its next step, or depend on it.
                goes_on = not (self._is_judging or self._held.changes) and self._is_elsewhere(
                    fields, paths[fields[3], fields[2]], memory
                )
            except Exception:
                goes_on = False  # the long way will tell
            if goes_on:
                listener.answer(fields[0])
            else:
                listener.remember_last()
                self._queue.put(Notification.of(fields))

    def _is_elsewhere(self, fields: tuple[int, ...], paths: list[_PathFields] | None, memory: Memory) -> bool:
        if paths is None:
            return False
        thread = fields[1]
        for folder, path, flags, looks_at_file in paths:
            number = AT_FDCWD if folder is None else descriptor_in(fields[folder])
            text = os.readlink(f"/proc/{thread}/fd/{number}") if path is None else memory.text(thread, fields[path])
            start = "root" if text[:1] == "/" else "cwd" if number == AT_FDCWD else f"fd/{number}"
            if flags is not None and fields[flags] & CREATES_ANEW == CREATES_ANEW:
                looks_at_file = False
            if not self._paths.is_elsewhere(f"/proc/{thread}/{start}", text, looks_at_file):
                return False
        return True

    def _judge_calls(self) -> None:
        memory = Memory()
        while True:
            try:
                work = self._queue.get(timeout=_REVIEW_SECONDS if self._held else None)
            except Empty:
                work = None
            self._is_judging = bool(self._held)
            if isinstance(work, Notification):
                self._listener.answer(work.id, self._answer(work, memory))
            else:
                self._held.review(finally_=work is not None)
                if work:
                    work.set()
            self._is_judging = False

    def _answer(self, notification: Notification, memory: Memory) -> Answer:
        with ExitStack() as stack:
            try:
                request = StoppedCall(notification, self._calls[notification.convention, notification.number], memory)
                operation = self._operation_for(request, stack)
            except Exception as error:
                # It is not known to touch anything covered. Mostly its path leads nowhere, and the kernel says so.
                if getattr(error, "errno", None) == errno.EPERM:
                    self._tell_of_hidden_process(notification.thread)
                return GO_ON
            if operation is None:
                return GO_ON
            try:
                return operation.answer()
            except Exception as error:
                self._judge.report_failure(operation.target.path, error)
                return errno.EIO
            finally:
                if self._held and request.action != "stat":
                    self._held.wait_longer_for(request.pid)
                if request.action == "rename":
                    self._paths.forget()

    def _operation_for(self, request: StoppedCall, stack: ExitStack) -> Operation | None:
        """None if the call is nothing to the fence."""
        from_guard = is_guard(request.thread)
        if self._held:
            # An agent's hook is about to read the journal, to tell what its last command did.
            self._held.review(finally_=from_guard, sweeper=request.pid if request.action == "unlink" else 0)
        if request.action == "close":
            settle_at_close(request, self._held)
        if from_guard or request.action in ("execute", "close") or (request.action == "stat" and not self._held):
            return None
        operation = Operation(request, self._paths, self._held, self._judge, self._listener, stack)
        return operation if operation.may_matter else None

    def _tell_of_hidden_process(self, thread: int) -> None:
        if not self._has_told_of_hidden_process:
            self._has_told_of_hidden_process = True
            with suppress(OSError), open(f"/proc/{thread}/comm") as name:
                self._judge.say(
                    f"The fence may not look into {safe_text(name.read().strip())}, so its writes are not judged."
                )


def _or_exit(work: Callable[[], None]) -> None:
    """A thread that died quietly would leave calls waiting for ever. If the process ends, a successor starts."""
    try:
        work()
    except BaseException:
        os._exit(1)
