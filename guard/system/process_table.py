"""The processes that run now, and the terminals that they run on.

psutil cannot serve here: it knows no foreground group, and it lists the terminals once, so a watcher would never see
one that is opened later.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from guard.system.files import has_proc, names_in
from guard.system.processes import stat_of, uptime

# By folder, what stands before the number in a terminal's name.
_DEVICES = {"/dev/pts": ("",), "/dev": ("tty", "ttys")}
_PS_TIMEOUT_SECONDS = 2


class TerminalUse(NamedTuple):
    """How long ago a terminal was used. Linux moves these times in steps of up to 8 seconds."""

    seconds_since_input: float
    seconds_since_output: float


class ListedProcess(NamedTuple):
    """One row of the system's table of processes."""

    pid: int
    parent: int
    started: float  # by the wall clock
    terminal: int  # the device's number; 0 for none
    is_in_foreground: bool


def terminal_uses() -> dict[int, TerminalUse]:
    """Return the last use of each terminal, by its device's number."""
    uses, now = {}, time.time()
    for folder, prefixes in _DEVICES.items():
        for name in names_in(folder):
            if name.rstrip("0123456789") in prefixes and name[-1].isdigit():
                with suppress(OSError):  # it has been closed
                    device = os.stat(f"{folder}/{name}")
                    uses[device.st_rdev] = TerminalUse(now - device.st_atime, now - device.st_mtime)
    return uses


def list_processes() -> list[ListedProcess]:
    """Return the processes that run now, without those that have ended and wait for their parent."""
    if not has_proc():
        return list(_listed_by_ps())
    booted = time.time() - uptime()
    found = (_listed_in_proc(int(name), booted) for name in names_in("/proc") if name.isdecimal())
    return [process for process in found if process]


def has_terminal(pid: int) -> bool:
    """Whether a process has a controlling terminal. Only Linux says so quickly, and elsewhere the answer is no."""
    process = _listed_in_proc(pid, booted=0)
    return process is not None and process.terminal != 0


def _listed_in_proc(pid: int, booted: float) -> ListedProcess | None:
    if (found := stat_of(pid)) is None:
        return None
    process, (state, parent, group, _session, terminal, foreground_group, *_) = found
    if state == b"Z":
        return None
    return ListedProcess(pid, int(parent), booted + process.earliest, int(terminal), group == foreground_group)


def _listed_by_ps() -> Iterator[ListedProcess]:
    import subprocess  # slow to import, and Linux does without

    import psutil

    columns = [word for name in ("pid", "ppid", "pgid", "tpgid", "tty") for word in ("-o", f"{name}=")]
    try:
        table = subprocess.check_output(["ps", "-U", str(os.getuid()), *columns], timeout=_PS_TIMEOUT_SECONDS)
    except (OSError, subprocess.SubprocessError):
        return
    for row in table.decode().splitlines():
        with suppress(OSError, psutil.Error):  # it has ended
            pid, parent, group, foreground_group, name = row.split()
            terminal = 0 if name.startswith("?") else os.stat(f"/dev/{name}").st_rdev
            started = psutil.Process(int(pid)).create_time()
            yield ListedProcess(int(pid), int(parent), started, terminal, group == foreground_group)
