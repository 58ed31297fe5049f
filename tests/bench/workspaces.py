"""Time and disk of each kind of workspace, the cost of `guard run`, and whether its wall holds.

    python tests/bench/workspaces.py [--files 20000] [--commits 2000] [--rounds 7]

Run it as an ordinary user. It needs about 10 GB in the temporary folder, and exits 1 if a target is missed.
"""

import argparse
import itertools
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import print_table, scratch_lab, side_by_side

# isort: split
from workspace_lab import CLONES, WRITES_TO_THE_SURFACE, attempts, inside, new, running, why_no_wall

MOST_ADDED_SECONDS = 0.3
FILES_PER_COMMIT = 25


def generate_history(lab, files, commits):
    """Files of about 4 kB, in folders of 50. Each later commit rewrites some of them."""
    chance = random.Random(7)
    words = [chance.randbytes(chance.randint(1, 5)).hex() for _ in range(5000)]
    with lab.start(["git", "fast-import", "--quiet"], stdin=subprocess.PIPE) as importer:
        for number in range(commits):
            parent = "" if number else "from refs/heads/main^0\n"
            header = f"commit refs/heads/main\ncommitter A <a@example.com> {1_600_000_000 + number} +0000\ndata 1\nx\n"
            importer.stdin.write((header + parent).encode())
            for index in chance.sample(range(files), min(files, FILES_PER_COMMIT)) if number else range(files):
                text = "\n".join(" ".join(chance.choices(words, k=8)) for _ in range(chance.randint(10, 130)))
                path = f"src/{index // 2500}/{index // 50}/{index}.txt"
                importer.stdin.write(f"M 100644 inline {path}\ndata {len(text)}\n{text}\n".encode())
    assert importer.returncode == 0
    lab.sh('git reset -q --hard; git gc -q; git push -q; git -C "$TOP/origin.git" config uploadpack.allowFilter true')


def megabytes(lab):
    """`du` counts a file with several names once."""
    return int(lab.sh('du -sk "$TOP"').stdout.split()[0]) * 1024 / 1e6


def measure_creation(lab, spent, rounds):
    """By way of creating: the seconds of each round, and the megabytes added."""
    path = lab.top / "app-bench"
    ways = {
        "git worktree add": lambda: lab.run(["git", "worktree", "add", "-qb", "bench", path, "origin/main"]),
        "guard: worktree": lambda: new(lab, "bench"),
        **{f"guard: {kind} clone": lambda kind=kind: new(lab, "bench", kind) for kind in CLONES},
        "git clone file://": lambda: lab.run(["git", "clone", "-q", f"file://{lab.top}/origin.git", path]),
    }
    seconds, disk, before = {name: [] for name in ways}, {}, megabytes(lab)
    for number in range(rounds):
        for name in random.Random(number).sample(list(ways), len(ways)):
            # Otherwise each would pay for writing out the one before.
            lab.run(["sync", "--file-system", lab.top])
            started = time.perf_counter()
            ways[name]()
            seconds[name].append(time.perf_counter() - started)
            disk[name] = disk.get(name) or megabytes(lab) - before
            # Deleted at the very end: for a while, ext4 steps over freshly freed inodes one by one.
            path.rename(spent / f"{number} {name.replace('/', '')}")
            lab.sh('git worktree prune; git update-ref -d refs/heads/bench; rm -rf "$G/guard-borrowed"')
    return seconds, disk


def measure_own_work(lab, rounds):
    """What guard adds to `git worktree add` when there is nothing to check out, which the disk's moods cannot blur."""
    empty, names = lab.sh("git commit-tree -m empty $(git mktree </dev/null)").stdout.strip(), itertools.count()
    medians = side_by_side(
        {
            "git": lambda: lab.run(["git", "worktree", "add", "-q", lab.top / f"e{next(names)}", empty]),
            "guard": lambda: new(lab, f"e{next(names)}", "worktree", "--base", empty),
        },
        rounds,
    )
    lab.sh('rm -r "$TOP"/e[0-9]* "$TOP"/app-e[0-9]*; git worktree prune')
    return (medians["guard"] - medians["git"]) / 1000


def measure_runs(lab, clone, rounds):
    actions = {
        "true": lambda: lab.run(["true"]),
        "guard run, in a worktree": lambda: lab.guard("run", "--", "true", cwd=lab.worktree),
        "guard run, confined in a clone": lambda: lab.guard("run", "--", "true", cwd=clone),
        "guard run --read-only": lambda: lab.guard("run", "--read-only", "--", "true", cwd=lab.worktree),
    }
    medians = side_by_side(actions, rounds)
    lab.guard("protect", "--yes", "--writers", "one")
    medians |= side_by_side({"guard run, confined, one writer": actions["guard run, confined in a clone"]}, rounds)
    bare = medians.pop("true")
    return {name: (median - bare) / 1000 for name, median in medians.items()}


def try_the_wall(lab, clone):
    """For each attempt: inside, inside after `git config` outside, and without the wall."""
    first = inside(lab, clone, attempts()).stdout
    with running(lab, clone, script=f"echo ready; read line\n{attempts()}") as run:
        lab.sh("git config branch.main.description outside")
        second = run.communicate("go\n")[0]
    assert lab.findings() == []
    columns = (first, second, lab.sh(attempts(), clone).stdout)
    return list(zip(*([line.split()[0] for line in text.splitlines()] for text in columns), strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, default in (("files", 20_000), ("commits", 2000), ("rounds", 7)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if why_no_wall():
        sys.exit(why_no_wall())
    with scratch_lab() as lab, tempfile.TemporaryDirectory(prefix="bench-") as spent:
        generate_history(lab, options.files, options.commits)
        lab.guard("protect", "--yes")
        seconds, disk = measure_creation(lab, Path(spent), options.rounds)
        own_work = measure_own_work(lab, options.rounds)
        clone = new(lab, "confined", "reference")
        added = measure_runs(lab, clone, options.rounds * 3)
        listing = side_by_side({"list": lambda: lab.guard("workspace", "list")}, 3)["list"] / 1000
        outcomes = try_the_wall(lab, clone)

    medians = {name: statistics.median(times) for name, times in seconds.items()}
    rows = [(name, medians[name], min(times), max(times), disk[name]) for name, times in seconds.items()]
    print_table((f"{options.files:,} files, {options.commits:,} commits", "Median s", "Least", "Most", "MB"), rows)
    print_table(
        ("Command", "Seconds added"), [("guard workspace new, apart from the checkout", own_work), *added.items()]
    )
    print(f"\n`guard workspace list`, with one workspace of that size: {listing:.2f} s")
    header = (f"Attempt, as uid {os.geteuid()}, no watcher", "Inside", "After git config outside", "Without the wall")
    print_table(header, [(name, *row) for name, row in zip(WRITES_TO_THE_SURFACE, outcomes, strict=True)])

    targets = {
        "A worktree within 0.3 s of plain git": (
            medians["guard: worktree"] - medians["git worktree add"] <= MOST_ADDED_SECONDS
        ),
        "guard run adds at most 0.3 s": max(added.values()) <= MOST_ADDED_SECONDS,
        "Every attempt fails, and only because of the wall": set(outcomes) == {("failed", "failed", "done")},
        "The user is unprivileged": os.geteuid() != 0,
    }
    print()
    for target, is_met in targets.items():
        print(f"{'met   ' if is_met else 'MISSED'} {target}")
    return int(not all(targets.values()))


if __name__ == "__main__":
    sys.exit(main())
