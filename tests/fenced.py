"""Running things behind the fence."""

import functools
import os
import pwd
import subprocess
import sys

import pytest
from lab import GUARD

FENCE = (GUARD, "run", "--fence", "--")


@functools.cache
def why_no_fence_here():
    code = "from guard.fence.kernel import why_no_fence; print(why_no_fence(), end='')"
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def require_fence():
    if why := why_no_fence_here():
        (pytest.fail if os.environ.get("GUARD_TESTS_NEED_EVERYTHING") else pytest.skip)(f"no fence here: {why}")


def fenced(lab, script, cwd=None, **options):
    require_fence()
    return lab.run([*FENCE, "sh", "-ec", script], cwd or lab.worktree, **options)


def prevented(lab):
    """What was turned away, and the worktree that each was put down to."""
    incidents = lab.incidents()
    assert {incident["action"] for incident in incidents} <= {"prevented"}
    return [(f["key"] or f["path"], each["writer"]["worktree"]) for each in incidents for f in each["findings"]]


def rust_toolchain():
    """Where cargo is rustup's, it looks for the compiler below the home, and a lab has another."""
    return {"RUSTUP_HOME": os.environ.get("RUSTUP_HOME", f"{pwd.getpwuid(os.getuid()).pw_dir}/.rustup")}
