"""Answers every call that the filter stops, for as long as any process is behind it.

One thread at a time is the receiver, and lets nearly all calls go on at once. When a call needs judging, or its path
is slow to resolve, that thread keeps the call and a new one takes over. So no call waits for another's judgement.
A timekeeper notices the slow ones, ends those that are overdue, and settles copies that ended without a `close`.
"""

import ctypes
import errno
import os
import re
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial

from guard.core.text.redact import safe_text
from guard.fence.calls import calls_by_number
from guard.fence.copies import MAX_COPY_BYTES, TOO_LARGE, Copy
from guard.fence.covered import Covered
from guard.fence.judge import Terms, WriteJudge
from guard.fence.kernel import CONVENTION, ID, LEDGER_SLOTS, NUMBER, THREAD, CallListener, Memory, Notification
from guard.fence.operations import GO_ON, REFUSED, Answer, Operations, is_close_of_a_copy
from guard.fence.request import ResolvedPath, StoppedCall, resolve
from guard.fence.shortcut import Shortcut
from guard.store.store import Store
from guard.system.files import read_proc, stamp_of

LONGEST_JUDGEMENT_SECONDS = 20.0
_OVERDUE = "Judging it took too long"
_TICK_SECONDS = 0.02
_INODES_LAST_SECONDS = 2.0
# The installed command, the client that asks the watcher, `python -m guard...`, or the same through runpy.
_GUARD_COMMAND = (
    rb"(?is)[^\0]*python[^\0/]*\0(-\w+\0)*"
    rb"(([^\0]*/)?((dotgit-)?guard|guard/system/ask_watcher\.py)\0"
    rb"|(?<=-m\0)guard\.|(?<=-c\0)import runpy[^\0]*run_module\('guard).*"
)


class _Overdue(BaseException):
    """Ends a thread that has taken too long. No handler of ordinary errors catches it."""


class Worker(threading.Thread):
    """A thread, and the call or copy that it has in hand."""

    def __init__(self, work: Callable[["Worker"], None]) -> None:
        super().__init__(daemon=True)
        self._work = work
        self.busy_since = 0.0  # zero while it waits for a call
        self.call_id: int | None = None
        self.path = ""  # once the call is known to touch a covered one

    def run(self) -> None:
        try:
            self._work(self)
        except _Overdue:
            pass
        except BaseException:
            os._exit(1)  # calls would wait for ever. If the process ends, a successor starts.

    def interrupt(self) -> None:
        """A loop ends at once. A system call that is stuck ends the thread if it ever returns."""
        self.busy_since = 0
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self.ident or 0), ctypes.py_object(_Overdue))


class Supervisor:
    """The threads, and what they share."""

    def __init__(self, listener: CallListener, terms: Terms, say: Callable[[str], None]) -> None:
        self._listener, self._terms = listener, terms
        self._calls = calls_by_number(os.uname().machine)
        self._judge = WriteJudge(terms, lambda: self._covered, say)
        self._operations = Operations(self._judge, listener)
        self._copies = self._operations.copies
        self._free_slots = set(range(LEDGER_SLOTS))
        self._is_active = threading.Event()
        self._handing_over, self._following_store = threading.Lock(), threading.Lock()
        self._has_told_of_hidden_process = False
        self._baselines_folder = Store(terms.folders).baselines.folder
        self._store_stamp = stamp_of(self._baselines_folder)
        self._load_store(None)

    def start(self) -> None:
        is_learnt = threading.Event()
        Worker(lambda _: self._keep_learning_inodes(is_learnt)).start()
        is_learnt.wait(_INODES_LAST_SECONDS)
        self._receiver = Worker(lambda _: None)
        for slot, notification in self._listener.left_waiting().items():
            self._free_slots.remove(slot)
            Worker(partial(self._answer_all, [notification], slot)).start()
        self._hand_over(self._receiver)
        self._is_active.set()
        Worker(lambda _: self._keep_time()).start()

    def finish(self) -> None:
        """Returns once every finished write has landed or is on record."""
        worker = Worker(partial(self._settle, self._finished_copies()))
        worker.start()
        worker.join(LONGEST_JUDGEMENT_SECONDS)

    # Receiving and answering

    def _hand_over(self, worker: Worker) -> None:
        # If `worker` is the receiver, a new thread takes its place.
        with self._handing_over:
            if worker is self._receiver and self._free_slots:
                slot = self._free_slots.pop()
                self._receiver = Worker(partial(self._answer_all, self._listener.receive(slot), slot))
                self._receiver.start()

    def _answer_all(self, notifications: Iterable[Notification], slot: int, worker: Worker) -> None:
        memory = Memory()
        try:
            for notification in notifications:
                worker.call_id, worker.path, worker.busy_since = notification[ID], "", time.monotonic()
                if not self._is_active.is_set():  # once in a tick
                    self._is_active.set()
                    self._follow_store()
                is_elsewhere = self._shortcut.is_elsewhere(notification, memory)
                answer = GO_ON if is_elsewhere else self._answer(notification, memory, worker)
                self._listener.answer(notification[ID], answer)
                worker.busy_since = 0
                if worker is not self._receiver:
                    return
        finally:
            self._free_slots.add(slot)

    def _answer(self, notification: Notification, memory: Memory, worker: Worker) -> Answer:
        try:
            call = StoppedCall(notification, self._calls[notification[CONVENTION], notification[NUMBER]], memory)
            if call.action == "execute":
                self._settle([copy for copy in self._finished_copies() if _may_depend_on(call, copy)], worker)
                return GO_ON
            if call.action != "close":
                return self._answer_write(call, worker)
            if not is_close_of_a_copy(call):
                return GO_ON
            self._take_on(worker, "a private copy")
            return self._operations.close(call)
        except Exception as error:
            if worker.path:
                self._judge.report_failure(worker.path, error)
                return REFUSED
            # It is not known to touch anything covered. Mostly its path leads nowhere, and the kernel says so.
            if getattr(error, "errno", None) == errno.EPERM:
                self._tell_of_hidden_process(notification[THREAD])
            return GO_ON

    def _answer_write(self, call: StoppedCall, worker: Worker) -> Answer:
        with ExitStack() as stack:
            source, target = self._resolve(call, stack)
            covered = self._covered
            is_link_to_covered = call.action == "link" and source.info and covered.path_of(source.info)
            if not (covered.may_matter(target.path) or covered.may_matter(source.path) or is_link_to_covered):
                return GO_ON
            if _is_guard(call.thread):
                # An agent's hook is about to read the journal, to tell what its last command did.
                self._settle(self._finished_copies(), worker)
                return GO_ON
            self._take_on(worker, target.path)
            paths = (source.path, target.path)
            earlier = [copy for copy in self._finished_copies() if copy.path in paths or _may_depend_on(call, copy)]
            if earlier:
                self._settle(earlier, worker)
                source, target = self._resolve(call, stack)
            if call.action in ("mkdir", "rename"):
                self._shortcut.forget()
            return self._operations.answer(call, source, target)

    def _take_on(self, worker: Worker, path: str) -> None:
        # From here on, a failure refuses the call.
        worker.path = path
        self._hand_over(worker)
        self._follow_store()

    def _resolve(self, call: StoppedCall, stack: ExitStack) -> tuple[ResolvedPath, ResolvedPath]:
        target = resolve(self._covered, call.operand, stack)
        return resolve(self._covered, call.source, stack) if "source" in call.arguments else target, target

    def _tell_of_hidden_process(self, thread: int) -> None:
        if not self._has_told_of_hidden_process:
            self._has_told_of_hidden_process = True
            name = safe_text(os.fsdecode(read_proc(f"{thread}/comm")).strip())
            self._judge.say(f"The fence may not look into {name}, so its writes are not judged.")

    # Copies that ended without a `close`

    def _finished_copies(self) -> list[Copy]:
        return [copy for copy in list(self._copies) if copy.is_finished()]

    def _settle(self, copies: list[Copy], worker: Worker) -> None:
        # If another thread is at one of them, this waits for its verdict.
        for copy in copies:
            self._hand_over(worker)
            worker.busy_since = worker.busy_since or time.monotonic()
            copy.settle(self._judge)
            self._copies.discard(copy)

    # Keeping time

    def _keep_time(self) -> None:
        while True:
            busy = [thread for thread in threading.enumerate() if isinstance(thread, Worker) and thread.busy_since]
            for worker in busy:
                self._check_on(worker)
            self._check_on_copies()
            if not (busy or self._copies):
                self._is_active.wait()
            self._is_active.clear()
            time.sleep(_TICK_SECONDS)

    def _check_on(self, worker: Worker) -> None:
        since = worker.busy_since
        seconds = time.monotonic() - since if since else 0
        if seconds > _TICK_SECONDS:
            self._hand_over(worker)
        if seconds > LONGEST_JUDGEMENT_SECONDS and worker is not self._receiver:
            worker.interrupt()
            if worker.path:
                self._judge.report_failure(worker.path, OSError(_OVERDUE))
            if worker.call_id is not None:
                # A path that will not resolve is on a stuck mount, where the call would wait without the fence too.
                self._listener.answer(worker.call_id, REFUSED if worker.path else GO_ON)

    def _check_on_copies(self) -> None:
        live = [copy for copy in list(self._copies) if not copy.error]
        if sum(copy.size for copy in live) > MAX_COPY_BYTES:
            largest = max(live, key=lambda copy: copy.size)
            self._judge.report_failure(largest.path, OSError(TOO_LARGE))
            largest.discard(errno.EFBIG)
        for copy in self._finished_copies():
            if copy.finished_at is None:
                copy.finished_at = time.monotonic()
                Worker(partial(self._settle, [copy])).start()
            elif time.monotonic() - copy.finished_at > LONGEST_JUDGEMENT_SECONDS:
                self._judge.report_failure(copy.path, OSError(_OVERDUE))
                self._copies.discard(copy)

    # Following the store

    def _load_store(self, earlier: Covered | None) -> None:
        self._covered = Covered(Store(self._terms.folders), self._terms.repository, earlier)
        self._shortcut = Shortcut(self._covered)

    def _follow_store(self) -> None:
        # A repository may be protected, or a change approved, during the run.
        if stamp_of(self._baselines_folder) == self._store_stamp:
            return
        with self._following_store, suppress(Exception):  # the last good baselines stay
            if (stamp := stamp_of(self._baselines_folder)) != self._store_stamp:
                self._load_store(earlier := self._covered)
                self._store_stamp = stamp
                for repo_id, damage in self._covered.damage.items():
                    if repo_id not in earlier.damage:
                        self._judge.say(f"{damage.cause} The fence goes by the last good one. {damage.fix}")

    def _keep_learning_inodes(self, is_learnt: threading.Event) -> None:
        while True:
            started = time.thread_time()
            with suppress(OSError):
                self._covered.learn_inodes()
            self._shortcut.forget()
            is_learnt.set()
            # With many worktrees it is done less often, and takes a hundredth of the time.
            time.sleep(max(_INODES_LAST_SECONDS, 100 * (time.thread_time() - started)))
            self._is_active.wait()


def _may_depend_on(call: StoppedCall, copy: Copy) -> bool:
    """Whether a call may come after the write: it is of the writer's session, or it starts git, which has the gate."""
    is_git = call.action == "execute" and os.path.basename(call.text("path")) == "git"
    return is_git or os.getsid(call.thread) == copy.session


def _is_guard(thread: int) -> bool:
    """Whether a thread is guard's, such as the gate. Its own commands refuse an agent what they must."""
    return re.fullmatch(_GUARD_COMMAND, read_proc(f"{thread}/cmdline")) is not None
