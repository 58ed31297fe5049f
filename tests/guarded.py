"""A repository as its users have it: traced, with the gate, a watcher, and a second worktree for a bystander."""

import contextlib

from installs import trace

COMMIT = "git commit -q --allow-empty -m work"


@contextlib.contextmanager
def guarded(lab, mode="alert"):
    """Yields the bystander's worktree."""
    lab.sh('git worktree add -q -b other "$TOP/other"')
    trace(lab)
    lab.guard("protect", "--yes", "--mode", mode)
    with lab.watching():
        yield lab.top / "other"


def change(lab, script, cwd):
    """Returns its incident."""
    known = len(lab.incidents())
    lab.sh(script, cwd)
    return lab.wait_for_incidents(known + 1)[-1]
