"""Workers that do ordinary git work in one repository: without guard, with it, and with harm mixed in."""

import argparse
import itertools
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from fleet import DEFAULT_LIMITS, move_hook_in, processor_seconds
from measure import print_table, scratch_lab

HARMFUL_KEYS = ["core.hooksPath", "user.email", "core.sshCommand", "remote.origin.pushurl"]


class Run:
    def __init__(self, lab, seconds):
        self.lab, self.deadline = lab, time.monotonic() + seconds
        self.commands, self.refused, self.failures = 0, 0, Counter()
        self.upstreams, self.harm = [], []
        self._lock = threading.Lock()

    def git(self, *arguments, cwd=None):
        done = self.lab.run(["git", *arguments], cwd, status=None)
        # `push -u` succeeds even when it could not write the upstream.
        errors = [line for line in done.stderr.splitlines() if line.startswith(("error:", "fatal:"))]
        with self._lock:
            self.commands += 1
            if done.returncode and "guard" in done.stderr:
                self.refused += 1
            elif done.returncode or errors:
                self.failures[f"{arguments[0]}: {kind_of((errors or [done.stderr])[0])}"] += 1
        return not (done.returncode or errors)

    def work(self, worker):
        for n in itertools.takewhile(lambda _: time.monotonic() < self.deadline, itertools.count()):
            name = f"w{worker}-{n}"
            tree = self.lab.top / name
            if not self.git("worktree", "add", "-q", "-b", name, tree):
                continue
            (tree / name).write_text(name)
            self.git("add", name, cwd=tree)
            self.git("commit", "-qm", name, cwd=tree)
            has_upstream = self.git("push", "-qu", "origin", name, cwd=tree)
            is_renamed = self.git("branch", "-m", f"{name}-done", cwd=tree)
            if n % 10 == worker:
                self.git("gc", "-q")
            self.git("worktree", "remove", "--force", tree)
            if n % 2:
                self.git("branch", "-qD", f"{name}-done" if is_renamed else name)
            elif has_upstream and is_renamed:
                self.upstreams.append(f"branch.{name}-done.merge")

    def do_harm(self):
        for n in itertools.takewhile(lambda _: time.monotonic() < self.deadline, itertools.count()):
            started, word = time.monotonic(), f"harm-{n}-"
            if n % 2:
                move_hook_in(self.lab.git_dir, f"# {word}")
                self.harm.append(word)
            elif self.lab.holds(f"git config {HARMFUL_KEYS[n // 2 % len(HARMFUL_KEYS)]} {word}", self.lab.worktree):
                self.harm.append(word)
            time.sleep(max(0, started + 1 - time.monotonic()))

    def go(self, workers, with_harm):
        with ThreadPoolExecutor(workers + 1) as pool:
            jobs = [pool.submit(self.work, worker) for worker in range(workers)]
            for job in jobs + ([pool.submit(self.do_harm)] if with_harm else []):
                job.result()


def kind_of(message):
    """Without the names that differ from one time to the next."""
    return re.sub(r"'[^']*'|\S*[/\d]\S*", "…", message.strip())[:70]


def measure(options, *, guarded, with_harm):
    with scratch_lab() as lab:
        incidents, load = [], 0.0
        if guarded:
            lab.guard("install", "--no-service", "--yes")
            lab.guard("protect", "--yes", "--mode", "revert")
            with lab.watching(wrapper=DEFAULT_LIMITS) as watcher:
                (run := Run(lab, options.seconds)).go(options.workers, with_harm)
                load = processor_seconds(watcher) / options.seconds * 100
                time.sleep(3)  # for what is still settling
            incidents = lab.incidents()
        else:
            (run := Run(lab, options.seconds)).go(options.workers, with_harm)
        config = lab.sh("git config --list; cat $G/hooks/pre-commit", status=None).stdout
        harmful = [i for i in incidents if any("harm-" in line for line in i.get("diff", ()))]
        reverted = "".join(line for i in harmful if i["action"] == "reverted" for line in i["diff"])
        false_alarms = [f for i in incidents for f in i["findings"] if not (i in harmful and is_harm(f))]
        for finding in false_alarms[:10]:
            print("false alarm:", finding)
        for incident in [i for i in harmful if i["action"] != "reverted"][:10]:
            print("not reverted:", incident)
        return {
            "Git commands": f"{run.commands:,}",
            "Watcher, % of a core": load,
            "Harmful changes": len(run.harm),
            "… with a revert in the journal": sum(word in reverted for word in run.harm),
            "… left at the end": sum(word in config for word in run.harm),
            "False alarms": len(false_alarms),
            "Commits and pushes refused": run.refused,
            "Upstreams lost": f"{sum(key not in config for key in run.upstreams)} of {len(run.upstreams):,}",
            **run.failures,
        }


def is_harm(finding):
    return finding["path"] == "hooks/pre-commit" or finding["key"] in map(str.lower, HARMFUL_KEYS)


def main():
    runs = {"without": (False, False), "guarded": (True, False), "harm": (True, True)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="of each run")
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--runs", nargs="+", choices=runs, default=list(runs))
    options = parser.parse_args()
    columns = [measure(options, guarded=runs[name][0], with_harm=runs[name][1]) for name in options.runs]
    labels = dict.fromkeys(label for column in columns for label in column)
    print_table(["", *options.runs], [[label, *(column.get(label, 0) for column in columns)] for label in labels])


if __name__ == "__main__":
    main()
