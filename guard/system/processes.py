"""When processes started, and their ancestors. The gate uses this, so on Linux it reads /proc itself."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from guard.system.files import read_proc

_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_MAX_ANCESTORS = 32


class Ancestor(NamedTuple):
    """A process, which started between `earliest` and `latest` seconds of uptime."""

    pid: int
    name: str
    earliest: float
    latest: float


class Moment(NamedTuple):
    """A point in time. The kernel keeps a process's start only to 10 ms, so the last process id breaks a tie."""

    uptime: float
    last_pid: int = 0
    pid_namespace: str = ""

    def is_before_start_of(self, process: Ancestor) -> bool:
        if self.uptime < process.earliest or self.uptime > process.latest:
            return self.uptime < process.earliest
        return 0 < self.last_pid < process.pid and self.pid_namespace == pid_namespace()


def uptime() -> float:
    return time.clock_gettime(_CLOCK)


def uptime_at(wall_time: float) -> float:
    return uptime() - (time.time() - wall_time)


def this_moment() -> Moment:
    last_pid = read_proc("loadavg").split()[-1:]
    return Moment(uptime(), int(last_pid[0]) if last_pid else 0, pid_namespace())


def pid_namespace() -> str:
    with suppress(OSError):  # there is none without /proc
        return os.readlink("/proc/self/ns/pid")
    return ""


def boot_id() -> str:
    """Differs after a restart, from which uptime counts afresh."""
    if found := read_proc("sys/kernel/random/boot_id"):
        return found.decode().strip()
    import psutil

    return str(round(psutil.boot_time()))


def is_running(pid: int) -> bool:
    """Whether one of this user's processes has that id."""
    try:
        os.kill(pid, 0)
    except (OSError, OverflowError):
        return False
    return pid > 0


def ancestors(pid: int = 0) -> Iterator[Ancestor]:
    """Yield that process or this one, and then those above it."""
    pid, look = pid or os.getpid(), _from_proc if read_proc("self/stat") else _from_psutil
    for _ in range(_MAX_ANCESTORS):
        if (found := look(pid)) is None:
            return
        process, pid = found
        yield process


def stat_of(pid: int) -> tuple[Ancestor, list[bytes]] | None:
    """Return a process as /proc has it, and the fields that follow its name. None if it has gone."""
    name, _, rest = read_proc(f"{pid}/stat").partition(b"(")[2].rpartition(b") ")
    if not rest:
        return None
    fields, tick = rest.split(), 1 / os.sysconf("SC_CLK_TCK")
    started = int(fields[19]) * tick
    return Ancestor(pid, os.fsdecode(name), started, started + tick), fields


def _from_proc(pid: int) -> tuple[Ancestor, int] | None:
    if (found := stat_of(pid)) is None:
        return None
    process, (_state, parent, *_) = found
    return process, int(parent)


def _from_psutil(pid: int) -> tuple[Ancestor, int] | None:
    import psutil

    try:
        process = psutil.Process(pid)
        started = uptime_at(process.create_time())
        return Ancestor(pid, process.name(), started, started), process.ppid()
    except psutil.Error:
        return None


def arguments_of(pid: int) -> list[str]:
    """Return a process's command line, which is empty if it has gone."""
    if command_line := read_proc(f"{pid}/cmdline"):
        return os.fsdecode(command_line).split("\0")[:-1]
    import psutil

    try:
        return psutil.Process(pid).cmdline()
    except psutil.Error:
        return []


class Whereabouts(NamedTuple):
    """Where a process works, and where its variables say that it came from. Each is empty if it is not known."""

    folder: str = ""
    pwd: str = ""
    oldpwd: str = ""


def whereabouts_of(pid: int) -> Whereabouts:
    if read_proc("self/stat"):
        try:
            folder = os.readlink(f"/proc/{pid}/cwd")
        except OSError:
            return Whereabouts()
        pairs = (each.partition("=") for each in os.fsdecode(read_proc(f"{pid}/environ")).split("\0"))
        variables = {name: value for name, _, value in pairs}
    else:
        import psutil

        try:
            folder, variables = psutil.Process(pid).cwd(), psutil.Process(pid).environ()
        except (psutil.Error, OSError):
            return Whereabouts()
    return Whereabouts(folder, variables.get("PWD", ""), variables.get("OLDPWD", ""))
