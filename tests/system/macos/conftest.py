"""These tests run on a Mac. On Linux, `test_simulation.py` runs them in the simulation."""

import sys

import pytest

collect_ignore_glob = [] if sys.platform == "darwin" else ["test_*.py"]


@pytest.fixture
def mac(lab):
    """A lab whose git is traced, as after `guard install`, on a volume that ignores letter case."""
    if not (lab.top / "APP").exists():
        pytest.skip("this volume tells letter case apart")
    lab.preload = False
    lab.guard("install", "--no-service", cwd=lab.top)
    return lab
