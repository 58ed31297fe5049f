"""Runs the tests in `macos/` where there is no Mac."""

import ctypes.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.needs("unshare")
@pytest.mark.parametrize("file", sorted(path.name for path in HERE.glob("macos/test_*.py")))
def test_in_the_simulation_of_macos(file):
    if not (ctypes.util.find_library("fuse3") and os.access("/dev/fuse", os.R_OK | os.W_OK)):
        give_up = pytest.fail if os.environ.get("GUARD_TESTS_NEED_EVERYTHING") else pytest.skip
        give_up("libfuse 3 is not installed, or /dev/fuse may not be opened")
    inner = ["python", "-m", "pytest", "-q", "-n0", "-p", "no:cacheprovider", HERE / "macos" / file]
    done = subprocess.run([sys.executable, HERE / "simulation/simulate.py", *inner], capture_output=True, text=True)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr
