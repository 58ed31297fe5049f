"""Runs a command on as much of a Mac as Linux can pretend to be.

    python tests/system/simulation/simulate.py python -m pytest -n0 tests/system/macos

For the command, `python` and `guard` take themselves for programs on macOS, and watchdog's FSEvents observer runs over
a stand-in for its C module. /proc is empty, also for git and the shell. TMPDIR is a volume that ignores letter case.
All of it lives in namespaces of its own, and needs unshare, libfuse 3 and the right to open /dev/fuse.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from pathlib import Path

import guard

HERE = Path(__file__).parent.resolve()


def make_environment(folder):
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    paths = HERE, Path(guard.__file__).parents[1], sysconfig.get_path("purelib")
    (packages / "simulation.pth").write_text("".join(f"{path}\n" for path in paths) + "import simulated_macos\n")
    (folder / "bin/guard").write_text(f"#!{folder}/bin/python -I\nfrom guard.cli.main import main\nmain()\n")
    (folder / "bin/guard").chmod(0o755)
    # The system's own: a build that can be moved, such as conda's, finds its libraries through /proc.
    (folder / "bin/git").symlink_to(shutil.which("git", path=os.defpath))
    # On a Mac `ps` asks the kernel. Here it alone gets /proc back.
    inside = f'mount --rbind "{folder.parent}/proc" /proc && exec {shutil.which("ps")} "$@"'
    (folder / "bin/ps").write_text(f"#!/bin/sh\nexec unshare -m sh -c '{inside}' sh \"$@\"\n")
    (folder / "bin/ps").chmod(0o755)


def simulate(folder, command):
    subprocess.run(["mount", "-t", "tmpfs", "simulation", folder], check=True)
    backing, volume, proc = (folder / name for name in ("backing", "Volume", "proc"))
    for each in (backing, volume, proc):
        each.mkdir()
    make_environment(folder / "venv")
    with subprocess.Popen([sys.executable, HERE / "volume.py", backing, volume, folder / "events"]) as server:
        try:
            while not os.path.ismount(volume):
                if server.poll() is not None:
                    sys.exit("The volume could not be mounted.")
                time.sleep(0.01)
            hide_proc = f'mount --rbind /proc "{proc}" && mount -t tmpfs none /proc && exec "$@"'
            variables = {"PATH": f"{folder}/venv/bin:{os.environ['PATH']}", "TMPDIR": str(volume)}
            argv = ["unshare", "-m", "sh", "-c", hide_proc, "sh", *command]
            return subprocess.run(argv, env=os.environ | variables).returncode
        finally:
            subprocess.run(["umount", "--lazy", volume], stderr=subprocess.DEVNULL)
            server.kill()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inside"]:
        sys.exit(simulate(Path(sys.argv[2]), sys.argv[3:]))
    if not sys.argv[1:]:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory(prefix="mac-") as scratch:
        namespaces = "-m" if os.geteuid() == 0 else "-Urm"
        # On a Mac guard looks among all processes for an agent, and would find those of other tests.
        own_processes = ["--pid", "--kill-child", "--mount-proc"]
        inside = [sys.executable, __file__, "--inside", os.path.realpath(scratch), *sys.argv[1:]]
        sys.exit(subprocess.run(["unshare", namespaces, *own_processes, *inside]).returncode)
