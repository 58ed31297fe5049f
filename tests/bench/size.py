"""How large guard is: its modules, its lines, and the source files that one reverted key runs through.

The last is counted in a real watcher, with tracing and the gate on, after a linked worktree sets `core.hooksPath`:
every file that the repository's watch enters, on any thread, from the event until the incident is in the journal.
A first revert goes uncounted, so that no import is taken for work. Sweeps are off. A file counts if any of three rounds
enters it, since a timer may read git's trace first.
"""

import argparse
import json
import signal
import time
from pathlib import Path

from measure import print_table, scratch_lab

from installs import make_installation  # isort: skip
from lab import wait_for  # isort: skip
from watching import altered  # isort: skip

ROUNDS = 3
REST_SECONDS = 1.5

# Runs in the watcher. A signal begins each round, and the log line of a journalled incident ends it.
PROFILER = """
import json, logging, os, signal, sys, threading
import guard.watcher.daemon
guard.watcher.daemon._SWEEP_SECONDS = 3600
package, entered = os.path.dirname(guard.__file__) + "/", None

def profile(frame, event, argument):
    files, path = entered, frame.f_code.co_filename
    if event == "call" and files is not None and path.startswith(package) and path not in files:
        while frame and frame.f_code.co_filename != package + "watcher/repo_watch.py":
            frame = frame.f_back
        if frame:
            files.add(path)

def begin(*_):
    global entered
    entered = set()
    open(os.environ["TOP"] + "/begun", "w").close()

class End(logging.Handler):
    def emit(self, record):
        global entered
        if entered is not None and getattr(record, "entry", {}).get("action") == "reverted":
            files, entered = entered, None
            with open(os.environ["TOP"] + "/entered.tmp", "w") as file:
                json.dump([package, [path.removeprefix(package) for path in files]], file)
            os.rename(file.name, os.environ["TOP"] + "/entered")

signal.signal(signal.SIGUSR1, begin)
logging.getLogger("guard").addHandler(End())
threading.setprofile(profile)
"""


def files_of_one_revert(checkout):
    rounds = []
    with scratch_lab() as lab:
        command = make_installation(lab.top / "venv", checkout / "guard")
        (packages,) = lab.top.glob("venv/lib/python*/site-packages")
        lab.env["PYTHONPATH"] = str(packages)
        lab.run([command, "install", "--no-service"], lab.top)
        lab.protect(mode="revert", gate=True)
        begun, entered = lab.top / "begun", lab.top / "entered"
        with lab.watching(wrapper=altered(PROFILER)) as watcher:
            for number in range(ROUNDS + 1):
                time.sleep(REST_SECONDS)
                watcher.send_signal(signal.SIGUSR1)
                wait_for(begun.exists, "the round to begin")
                lab.sh(f"git config core.hooksPath /nowhere/{number}", lab.worktree)
                wait_for(entered.exists, "the incident")
                package, files = json.loads(entered.read_text())
                assert Path(package) == packages / "guard", f"the watcher ran {package}"
                rounds.append(set(files))
                begun.unlink()
                entered.unlink()
    return sorted(set.union(*rounds[1:]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkouts", nargs="*", type=Path, default=[Path(__file__).parents[2]], help="of guard")
    parser.add_argument("--list", action="store_true", help="name the files")
    options = parser.parse_args()
    rows = []
    for checkout in map(Path.resolve, options.checkouts):
        modules = list((checkout / "guard").rglob("*.py"))
        lines = sum(len(module.read_bytes().splitlines()) for module in modules)
        files = files_of_one_revert(checkout)
        if options.list:
            print(checkout, *files, sep="\n  ")
        rows.append([checkout, len(modules), lines, len(files)])
    print_table(["Checkout", "Modules", "Lines", "Files that one reverted key runs through"], rows)


if __name__ == "__main__":
    main()
