"""A copy of guard in a virtual environment of its own: one that can be upgraded, deleted, or put in a worktree.

`guard install` refuses an interpreter in a linked worktree, which is where this suite may be running.
"""

import shutil
import sysconfig
import venv
from pathlib import Path

from lab import write_script

import guard


def make_installation(folder, package=Path(guard.__file__).parent):
    """Returns the path of its `guard` command."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    shutil.copytree(package, packages / "guard")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib") + "\n")
    write_script(folder / "bin/guard", 'exec "$(dirname "$0")/python" -I -m guard "$@"')
    return folder / "bin/guard"


def trace(lab):
    """Turns git's tracing on for the lab's user. Call it before `protect`."""
    return lab.run([make_installation(lab.top / "tracing-venv"), "install", "--no-service"], lab.top)
