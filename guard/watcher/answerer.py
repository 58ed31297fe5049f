"""The watcher's process that answers gates and agents' hooks, with their code already loaded.

It has one answer, that the caller may pass without a word, and gives it only after reading the store and the disk
afresh. In every other case it hangs up, and the caller checks for itself. It runs nothing that a question names.
"""

import gc
import marshal
import os
import select
import shutil
import signal
import socket
import sys
import time
from collections.abc import Mapping
from contextlib import suppress

from guard.agents import hook
from guard.engine.inspection import HIDDEN_STORE_VARIABLE
from guard.gate.calling_git import GateProcess
from guard.gate.check import check_at_gate, passes_quietly
from guard.git.run import run_sealed
from guard.store.folders import Folders
from guard.store.store import Store
from guard.system.ask_watcher import MAX_QUESTION_BYTES, PASSES, TAKEN, installation
from guard.system.files import stamp_of
from guard.system.peers import has_same_view, peer_of

# So a watcher that nobody asks does not pay for its memory, and code that was edited in place is soon loaded again.
_LIFE_SECONDS = 600
_READING_SECONDS = 0.05
# Past this the kernel ends the process, so that a volume that hangs keeps no other repository's askers waiting.
_LONGEST_ANSWER_SECONDS = 10
# They choose the files that a check reads.
_VARIABLES = (
    "HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM",
    "GIT_CONFIG_NOSYSTEM", HIDDEN_STORE_VARIABLE,
)  # fmt: skip


def _git_on(path: list[str]) -> object:
    """What tells the git that a check would run from any other."""
    found = shutil.which("git", path=os.pathsep.join(filter(os.path.isabs, path)))
    return stamp_of(os.path.realpath(found)) if found else None


class Answerer:
    """Answers one question at a time."""

    def __init__(self) -> None:
        self._folders, self._installation = Folders.of_user(), installation()
        # Git puts a folder with a copy of itself first on its hooks' PATH.
        own_folder = os.fsdecode(run_sealed("--exec-path").stdout).removesuffix("\n")
        self._git, self._gits_copy = _git_on(os.get_exec_path()), _git_on([own_folder])

    def is_outdated(self) -> bool:
        """Whether guard or git has been upgraded since this process started."""
        try:
            return self._installation != installation() or self._git != _git_on(os.get_exec_path())
        except FileNotFoundError:  # the upgrade is under way
            return True

    def _would_check_alike(self, theirs: object, environment: Mapping[str, str]) -> bool:
        is_same_git = _git_on(os.get_exec_path(environment)) in (self._git, self._gits_copy)
        has_same_variables = all(environment.get(name) == os.environ.get(name) for name in _VARIABLES)
        return theirs == self._installation and is_same_git and has_same_variables

    def answer(self, line: socket.socket) -> bool:
        """Whether the caller was told that it may pass."""
        pid, uid = peer_of(line)
        if uid != os.geteuid() or not has_same_view(pid):
            return False
        line.settimeout(_READING_SECONDS)
        line.sendall(TAKEN)  # fails at once for a caller that has given up
        with line.makefile("rb") as question:
            theirs, arguments, folder, variables, given = marshal.loads(question.read(MAX_QUESTION_BYTES))
        environment = {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
        if not self._would_check_alike(theirs, environment):
            return False
        match arguments:
            case ("gate", git_dir, data, key, event) if data == self._folders.data:
                store, gate = Store(self._folders, pinned=key), GateProcess.of(pid, folder, environment)
                report = check_at_gate(store, os.path.join(folder, git_dir), event, gate)
                passes = store.watcher_is_running() and passes_quietly(report, gate)
            case ("agent", agent):
                passes = hook.passes_quietly(agent, given, Store(self._folders), environment)
            case _:
                passes = False
        if passes:
            line.sendall(PASSES)
        return passes


def serve(listener: socket.socket) -> None:
    answerer = Answerer()
    hook.load_everything()
    gc.freeze()
    end = time.monotonic() + _LIFE_SECONDS
    # The watcher's end shows as the end of the input.
    while (left := end - time.monotonic()) > 0:
        readable, _, _ = select.select([listener, sys.stdin], [], [], left)
        if readable != [listener]:
            return
        signal.alarm(_LONGEST_ANSWER_SECONDS)
        has_passed = False
        with suppress(Exception), listener.accept()[0] as line:  # the caller's own check meets the error, and tells it
            has_passed = answerer.answer(line)
        signal.alarm(0)
        if not has_passed and answerer.is_outdated():
            return


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    serve(socket.socket(fileno=int(sys.argv[1])))
