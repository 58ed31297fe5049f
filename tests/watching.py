"""Looking at a running watcher from outside."""

import contextlib
import json
import os
import signal
from pathlib import Path

from lab import wait_for


def wait_until_undone(lab, path="hooks/pre-commit", git_dir=None):
    wait_for(lambda: not os.path.lexists((git_dir or lab.git_dir) / path), f"{path} to be removed")


def wait_until_unset(lab, text="hooksPath", git_dir=None):
    wait_for(lambda: text not in ((git_dir or lab.git_dir) / "config").read_text(), f"{text} to be undone")


def wait_for_log(lab, words):
    wait_for(lambda: words in lab.watch_log.read_text(), f"the watcher to say {words!r}")


def assert_still_reverting(lab, repo=None):
    """With a key and a hook. The hook comes by rename, so it is whole."""
    git_dir = (repo or lab.main) / ".git"
    lab.sh("git config core.hooksPath /dev/null", repo)
    wait_until_unset(lab, git_dir=git_dir)
    lab.sh('cp "$PLANT" .git/staged; mv .git/staged .git/hooks/pre-commit', repo)
    wait_until_undone(lab, git_dir=git_dir)


def status(lab):
    return json.loads(lab.guard("status", "--json", cwd=lab.top).stdout)


def subjects(incident):
    return sorted(finding["key"] or finding["path"] for finding in incident["findings"])


@contextlib.contextmanager
def frozen(watcher):
    """Whatever happens inside reaches the watcher all at once, however slow the machine is."""
    watcher.send_signal(signal.SIGSTOP)
    threads = Path(f"/proc/{watcher.pid}/task")
    wait_for(lambda: all(") T " in (thread / "stat").read_text() for thread in threads.iterdir()), "it to stop")
    try:
        yield
    finally:
        watcher.send_signal(signal.SIGCONT)


def altered(code):
    """A wrapper for `guard` that first runs Python code in its process."""
    start = "import runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
    return ["python", "-c", f"{code}\n{start}"]


# For a test in which git removes or replaces files: however slow the machine, it ends before the watcher acts.
PATIENT_WITH_FILES = altered("from guard.watcher import progress; progress._UNFINISHED_FILE_SECONDS = 2")
