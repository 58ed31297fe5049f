"""A command that would stop guard's watcher, by a signal or through the service manager."""

import os
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from guard.agents.refusal import ASK_THE_USER, Refusal
from guard.agents.shell.command import Command
from guard.core.model.snapshot import Repo
from guard.core.syntax.git_command import split_options
from guard.store.heartbeat import read_heartbeat
from guard.store.store import Store
from guard.system.processes import ancestors, arguments_of

_UNIT, _LABEL = "dotgit-guard.service", "dotgit-guard.watcher"
_SYSTEMCTL_VERBS = ("stop", "kill", "disable", "mask", "freeze")
_LAUNCHCTL_VERBS = ("stop", "kill", "disable", "bootout", "unload", "remove")
_SIGNAL = r"-(?:\d+|(?:SIG)?[A-Z]{3,6}\d?|(?:sig)?(?:term|kill|int|hup|quit|stop))"
# A signal that stops nothing, or a listing.
_HARMLESS = r"(?i)(?:^| )(?:-(?:s |n |-signal[ =])?(?:0|(?:SIG)?CONT)|--list|--help)(?: |$)"
# With these, `pgrep` and its like choose by more than a name, which is not followed.
_NARROWING = ("-P", "-g", "-s", "-t", "-F", "-n", "-o", "-v", "--parent", "--pgroup", "--session", "--pidfile")
_MOST_REPEATS = 4


class _Watcher(NamedTuple):
    """The running watcher, as `pgrep` sees it."""

    pid: int
    name: str
    command_line: str


def _running_watcher(store: Store) -> _Watcher | None:
    heartbeat = read_heartbeat(store.folders) if store.watcher_is_running() else None
    process = next(ancestors(heartbeat.pid), None) if heartbeat and heartbeat.pid > 0 else None
    return _Watcher(process.pid, process.name, " ".join(arguments_of(process.pid))) if process else None


def watcher_found_by(store: Store, command: Command) -> int | None:
    """Return the watcher's pid if `pgrep`, `pkill`, `pidof` or `killall` would pick it."""
    if (watcher := _running_watcher(store)) is None:
        return None
    words = [word for word in command.argv[1:] if not re.fullmatch(_SIGNAL, word)]
    if command.program in ("pidof", "killall"):
        options = split_options(words, "-s -u --signal --user" if command.program == "killall" else "-o")
        if not options.has("-r", "--regexp", "-m"):
            return watcher.pid if watcher.name in options.operands else None
    else:
        options = split_options(words, "-u -U -G -d -P -g -s -t -F --signal --euid --uid")
        if options.has(*_NARROWING):
            return None
    text = watcher.command_line if options.has("-f", "--full") else watcher.name
    flags = re.IGNORECASE if options.has("-i", "-I", "--ignore-case") else re.NOFLAG
    matches = re.fullmatch if options.has("-x", "--exact") else re.search
    with suppress(re.error):  # the program would refuse it too
        if any(_is_quick(pattern) and matches(pattern, text, flags) for pattern in options.operands):
            return watcher.pid
    return None


def _is_quick(pattern: str) -> bool:
    """Whether it is safe to try. A repeated group can take for ever."""
    return not re.search(r"\)[*+{]|\(\?", pattern) and len(re.findall(r"[*+{?]", pattern)) <= _MOST_REPEATS


def _stops_watcher(store: Store, command: Command) -> bool:
    words = command.argv[1:]
    if command.program == "systemctl":
        verb, *units = split_options(words, "-s -M --signal --machine --kill-whom").operands or [""]
        return verb in _SYSTEMCTL_VERBS and any(
            fnmatchcase(_UNIT, unit) or f"{unit}.service" == _UNIT for unit in units
        )
    if command.program == "launchctl":
        return bool(words) and words[0] in _LAUNCHCTL_VERBS and any(_LABEL in word for word in words)
    if "-l" in words or re.search(_HARMLESS, " ".join(words)):
        return False
    if command.program != "kill":
        return watcher_found_by(store, command) is not None
    if (watcher := _running_watcher(store)) is None:
        return False
    # The first word with a dash is the signal. After it, one names a group, and -1 every process.
    targets = words[1:] if words and words[0].startswith("-") else words
    with suppress(OSError):  # it has just ended
        return not {str(watcher.pid), f"-{os.getpgid(watcher.pid)}", "-1"}.isdisjoint(targets)
    return False


def stopped_watcher(store: Store, command: Command, repo: Repo) -> Refusal | None:
    if not _stops_watcher(store, command):
        return None
    why = "This would stop guard's watcher, which protects every repository, and only a person may do that."
    instead = f"To end a process of your own, name its pid. {ASK_THE_USER}"
    return Refusal("writes", "watcher", why, instead, repo, ("watcher", "removed"))
