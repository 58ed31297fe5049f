"""One watcher over many repositories, at Linux's default limits: its start, memory and idle load."""

import argparse
import contextlib
import json
import os
import time

from fleet import DEFAULT_LIMITS, family, mebibytes, move_hook_in, processor_seconds, protect_many, seconds_until
from measure import print_table, scratch_lab

HOOKS_AT_ONCE = 25


def watches(watcher):
    folder = f"/proc/{watcher.pid}/fdinfo"
    total = 0
    for name in os.listdir(folder):
        with contextlib.suppress(FileNotFoundError), open(f"{folder}/{name}") as file:
            total += file.read().count("inotify wd:")
    return total


def cause_incidents(git_dirs, numbers):
    """Each with a content of its own, so that no cache hides a leak."""
    at_once = min(HOOKS_AT_ONCE, len(git_dirs))
    for start in range(0, len(numbers), at_once):
        hooks = [move_hook_in(git_dirs[n % len(git_dirs)], f"# {n}")[0] for n in numbers[start : start + at_once]]
        seconds_until(lambda hooks=hooks: not any(hook.exists() for hook in hooks))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repositories", type=int, default=1000)
    parser.add_argument("--incidents", type=int, default=10_000)
    parser.add_argument("--idle-seconds", type=int, default=120)
    options = parser.parse_args()
    with scratch_lab() as lab:
        git_dirs = protect_many(lab, options.repositories)
        started = time.perf_counter()
        with lab.watching(wrapper=DEFAULT_LIMITS) as watcher:
            rows = [["Ready, s", time.perf_counter() - started]]
            rows.append(["Processor time until ready, s", processor_seconds(watcher)])
            rows.append(["Memory when ready, MiB", mebibytes(watcher)])
            rows.append(["Processes, threads", f"{len(family(watcher))}, {family(watcher)[0].num_threads()}"])
            rows.append(["Open files, watches", f"{family(watcher)[0].num_fds()}, {watches(watcher):,}"])
            polled = json.loads((lab.state / "watcher.json").read_text())["polled"]
            rows.append(["Repositories polled", len(polled)])

            before = processor_seconds(watcher)
            time.sleep(options.idle_seconds)
            rows.append(["Idle, % of a core", (processor_seconds(watcher) - before) / options.idle_seconds * 100])

            step, started = options.incidents // 5, time.perf_counter()
            for done in range(step, options.incidents + 1, step):
                cause_incidents(git_dirs, range(done - step, done))
                rows.append([f"Memory after {done:,} incidents, MiB", mebibytes(watcher)])
            rows.append(["Incidents a second", options.incidents / (time.perf_counter() - started)])
        rows.append(["Incidents in the journal", f"{len(lab.incidents()):,}"])
    print_table([f"{options.repositories:,} repositories", ""], rows)


if __name__ == "__main__":
    main()
