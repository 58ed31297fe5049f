"""Git reads config as it starts. So `git config user.email x && git commit` outruns any revert."""

import os
import time

from guard.core.snapshot import Repo
from guard.store.store import Store

_MAX_ANCESTORS = 8


def git_has_reverted_keys(store: Store, repo: Repo) -> bool:
    """Whether the git that called this hook started while a key stood that has since been reverted."""
    spans = store.reverts.spans(repo.id)
    started = _start_of_calling_git() if spans else None
    return started is not None and any(since <= started <= until for since, until in spans)


def _start_of_calling_git() -> float | None:
    """Rounded up to the kernel's tick, so that a git started just after a revert passes. Linux only."""
    pid = os.getppid()
    for _ in range(_MAX_ANCESTORS):
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                name, _, rest = file.read().partition(b"(")[2].rpartition(b") ")
        except OSError:
            break
        fields = rest.split()
        if name == b"git":
            # psutil's start times are off by up to a second.
            since_boot = (int(fields[19]) + 1) / os.sysconf("SC_CLK_TCK")
            return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + since_boot
        pid = int(fields[1])
    return None
