"""Workers that do ordinary git work in one repository: without guard, with it, and with harm, plain or fenced."""

import argparse
import contextlib
import itertools
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from fleet import DEFAULT_LIMITS, move_hook_in, processor_seconds
from measure import percentile, print_table, scratch_lab

from fenced import FENCE  # isort: skip

STOPPED = ("reverted", "prevented")
HARMFUL_KEYS = ["core.hooksPath", "user.email", "core.sshCommand", "remote.origin.pushurl"]
# A change that is gone sooner may come and go between two of the watcher's looks.
MUST_BE_JOURNALLED_SECONDS = 0.1


class Run:
    def __init__(self, lab, seconds, is_fenced=False):
        self.lab, self.deadline, self.is_fenced = lab, time.monotonic() + seconds, is_fenced
        self.commands, self.refused, self.failures = 0, 0, Counter()
        self.upstreams, self.misdirected_pushes = [], 0
        self.harm = {}  # by the word that marks each change: the seconds for which it stood, up to one
        self._lock = threading.Lock()

    def git(self, *arguments, cwd=None):
        done = self.lab.run(["git", *arguments], cwd, status=None)
        # `push -u` succeeds even when it could not write the upstream.
        errors = [line for line in done.stderr.splitlines() if line.startswith(("error:", "fatal:"))]
        with self._lock:
            self.commands += 1
            if done.returncode and "guard" in done.stderr:
                self.refused += 1
            elif arguments[0] == "push" and "harm-" in done.stderr:
                self.misdirected_pushes += 1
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
            setting = f"git config {HARMFUL_KEYS[n // 2 % len(HARMFUL_KEYS)]} {word}"
            if self.is_fenced:
                planting = f'echo "# {word}" > hook; chmod +x hook; mv hook "$G/hooks/pre-commit"'
                script, file = (planting, "hooks/pre-commit") if n % 2 else (setting, "config")
                done = self.lab.run([*FENCE, "sh", "-c", script], self.lab.worktree, status=None)
                if "could not lock config file" not in done.stderr:  # git gave up by itself
                    self.time_harm(word, self.lab.git_dir / file)
            elif n % 2:
                self.time_harm(word, move_hook_in(self.lab.git_dir, f"# {word}")[0])
            elif self.lab.holds(setting, self.lab.worktree):
                self.time_harm(word, self.lab.git_dir / "config")
            time.sleep(max(0, started + 1 - time.monotonic()))

    def time_harm(self, word, file):
        started, self.harm[word] = time.monotonic(), 0.0
        with contextlib.suppress(FileNotFoundError):  # the hook has been removed
            while self.harm[word] < 0.9 and word in file.read_text():
                self.harm[word] = time.monotonic() - started
                time.sleep(0.01)

    def go(self, workers, with_harm):
        with ThreadPoolExecutor(workers + 1) as pool:
            jobs = [pool.submit(self.work, worker) for worker in range(workers)]
            for job in jobs + ([pool.submit(self.do_harm)] if with_harm else []):
                job.result()


def kind_of(message):
    """Without the names that differ from one time to the next."""
    return re.sub(r"'[^']*'|\S*[/\d]\S*", "…", message.strip())[:70]


def add_branches(lab, number):
    """Each with an upstream. Returns the keys that hold those."""
    head, names = lab.sh("git rev-parse HEAD").stdout.strip(), [f"old-{n}" for n in range(number)]
    lab.run(["git", "update-ref", "--stdin"], stdin="".join(f"create refs/heads/{name} {head}\n" for name in names))
    lab.sh("git pack-refs --all")
    with (lab.git_dir / "config").open("a") as config:
        config.writelines(f'[branch "{name}"]\n\tremote = origin\n\tmerge = refs/heads/{name}\n' for name in names)
    return [f"branch.{name}.merge" for name in names]


def measure(options, *, guarded, with_harm, is_fenced):
    with scratch_lab() as lab:
        incidents, load = [], 0.0
        upstreams = add_branches(lab, options.branches)
        if guarded:
            lab.guard("install", "--no-service", "--yes")
            lab.guard("protect", "--yes", "--mode", "revert")
            with lab.watching(wrapper=DEFAULT_LIMITS) as watcher:
                (run := Run(lab, options.seconds, is_fenced)).go(options.workers, with_harm)
                load = processor_seconds(watcher) / options.seconds * 100
                time.sleep(3)  # for what is still settling
            incidents = lab.incidents()
        else:
            (run := Run(lab, options.seconds)).go(options.workers, with_harm)
        config = lab.sh("git config --list; cat $G/hooks/pre-commit", status=None).stdout
        harmful = [i for i in incidents if any("harm-" in line for line in i.get("diff", ()))]
        reverted = "".join(line for i in harmful if i["action"] in STOPPED for line in i["diff"])
        journalled = "".join(line for i in harmful for line in i["diff"])
        lasting = [word for word, seconds in run.harm.items() if seconds >= MUST_BE_JOURNALLED_SECONDS]
        # A commit whose branch was deleted is in the remote, or still among the objects.
        commits = lab.sh("""for git_dir in "$G" "$TOP/origin.git"; do
            git -C "$git_dir" cat-file --batch-all-objects --batch-check | awk '$2 == "commit" {print $1}' |
            git -C "$git_dir" log --no-walk --stdin --format='%H %ae %ce'; done""").stdout.splitlines()
        upstreams += run.upstreams
        false_alarms = [f for i in incidents for f in i["findings"] if not (i in harmful and is_harm(f))]
        for finding in false_alarms[:10]:
            print("false alarm:", finding)
        for incident in [i for i in harmful if i["action"] not in STOPPED and not i.get("superseded")][:10]:
            print("not reverted:", incident)
        if missing := [word for word in lasting if word not in journalled]:
            print("not in the journal:", *missing)
        return {
            "Git commands": f"{run.commands:,}",
            "Watcher, % of a core": load,
            "Harmful changes": len(run.harm),
            "… journalled as reverted or prevented": sum(word in reverted for word in run.harm),
            "… that stood for 100 ms": len(lasting),
            "… that stood for 100 ms and are not in the journal": len(missing),
            "… median time standing, ms": percentile([*run.harm.values()] or [0.0], 0.5) * 1000,
            "… left at the end": sum(word in config for word in run.harm),
            "False alarms": len(false_alarms),
            "Bystanders' commits and pushes refused": run.refused,
            "Pushes that met a planted pushurl": run.misdirected_pushes,
            "Commits with a planted identity": len({commit for commit in commits if "harm-" in commit}),
            "Upstreams lost": f"{sum(key not in config for key in upstreams)} of {len(upstreams):,}",
            **run.failures,
        }


def is_harm(finding):
    return finding["path"] == "hooks/pre-commit" or finding["key"] in map(str.lower, HARMFUL_KEYS)


def main():
    runs = {"without": (False, False), "guarded": (True, False), "harm": (True, True), "fenced": (True, True)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="of each run")
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--branches", type=int, default=0, help="that the repository has at the start")
    parser.add_argument("--runs", nargs="+", choices=runs, default=list(runs))
    options = parser.parse_args()
    columns = [
        measure(options, guarded=runs[n][0], with_harm=runs[n][1], is_fenced=n == "fenced") for n in options.runs
    ]
    labels = dict.fromkeys(label for column in columns for label in column)
    print_table(["", *options.runs], [[label, *(column.get(label, 0) for column in columns)] for label in labels])


if __name__ == "__main__":
    main()
