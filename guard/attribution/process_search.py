"""One look at the processes, just after a file changed. It is a race, and the writer often wins it.

A process is named only for what it has open or for what its command line says, never for being there.
The search reads /proc itself: psutil would take longer to list the processes than `cp` takes to end.
"""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from guard.attribution.process import Process, bounded, look_at
from guard.attribution.shell_calls import changes_file, redirects_into
from guard.attribution.sighting import Sighting

_NEWEST_PIDS = 32
_SEARCH_SECONDS = 0.02
_INSTALLER = (
    r"(?:^|/|^(?:npx|uvx|uv run|pnpm|pnpm exec|yarn) | -m )"
    r"(?:(?:pre[-_]commit|prek|lefthook|git-lfs)(?: \S+)* (?:un)?install|husky|simple-git-hooks)(?: |$)"
)


def search_processes(path: str, *, may_be_open: bool) -> Sighting | None:
    now, hints = time.time(), []
    with open("/proc/loadavg") as file:
        last = int(file.read().split()[-1])
    newest = range(last, max(last - _NEWEST_PIDS, 0), -1)
    for pid in newest:
        with suppress(OSError):
            folder = os.readlink(f"/proc/{pid}/cwd")
            if may_be_open and (inode := _inode_open_for_writing(pid, path)):
                return Sighting(path, now, "descriptor", _process(pid, (), folder), inode)
            with open(f"/proc/{pid}/cmdline", "rb") as command_line:
                argv = os.fsdecode(command_line.read(65536)).split("\0")[:-1]
            if argv and _could_change(argv, folder, path):
                hints.append(_process(pid, argv, folder))
    # Newest first, a child comes before the shell that started it.
    if hints and len({process.folder for process in hints}) == 1:
        return Sighting(path, now, "command", hints[0])
    for pid in _older_pids(newest, now + _SEARCH_SECONDS) if may_be_open else ():
        with suppress(OSError):
            if inode := _inode_open_for_writing(pid, path):
                return Sighting(path, now, "descriptor", look_at(pid), inode)
    return None


def _process(pid: int, argv: Sequence[str], folder: str) -> Process:
    """What was read a moment ago stands in for a process that has ended since."""
    process = look_at(pid)
    return process if process and process.argv else Process(pid, bounded(argv), folder, {}, (), is_whole=False)


def _older_pids(newest: range, deadline: float) -> Iterator[int]:
    for pid in sorted((int(name) for name in os.listdir("/proc") if name.isdigit()), reverse=True):
        if time.time() > deadline:
            return
        if pid not in newest:
            yield pid


def _inode_open_for_writing(pid: int, path: str) -> int:
    for fd in os.listdir(f"/proc/{pid}/fd"):
        link = f"/proc/{pid}/fd/{fd}"
        # The mode of the link says how the file was opened.
        with suppress(OSError):
            if os.readlink(link) == path and os.lstat(link).st_mode & 0o200:
                return os.stat(link).st_ino
    return 0


def _could_change(argv: Sequence[str], folder: str, path: str) -> bool:
    if changes_file(argv, lambda word: os.path.normpath(os.path.join(folder, word)) == path, os.path.basename(path)):
        return True
    if re.fullmatch(r"(ba|da|z)?sh", os.path.basename(argv[0])):
        return any(redirects_into(script, path) for script in argv[1:4]) and _serves(folder, path)
    return is_installer(argv) and re.search(r"/(hooks|\.husky/_)/", path) is not None and _serves(folder, path)


def is_installer(argv: Sequence[str]) -> bool:
    """Whether it is a hook manager that writes its hooks."""
    return re.search(_INSTALLER, " ".join(argv[:6])[:1000]) is not None


def _serves(folder: str, path: str) -> bool:
    """Whether the path belongs to the repository that this folder lies in."""
    from guard.git.locate import locate

    found = locate(folder)
    return found is not None and path.startswith((found.repo.git_dir + "/", found.repo.path + "/"))
