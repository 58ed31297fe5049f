"""How long an unapproved hook stays runnable and a critical key stays set, under a watcher in revert mode."""

import argparse
import os
import random
import statistics
import subprocess
import time

from fleet import DEFAULT_LIMITS, has_critical_key, move_hook_in, protect_many, seconds_until, set_critical_key
from measure import percentile, print_table, scratch_lab

# Each sample meets a watcher at rest, not one that is still journalling the last.
REST_SECONDS = 0.1


def hook_milliseconds(git_dir, n):
    hook, moment = move_hook_in(git_dir, f"# {n}")
    seconds_until(lambda: not os.access(hook, os.X_OK))
    elapsed = time.perf_counter() - moment
    seconds_until(lambda: not hook.exists())
    return elapsed * 1000


def key_milliseconds(git_dir, n):
    moment = set_critical_key(git_dir, f"/nowhere/{n}")
    seconds_until(lambda: not has_critical_key(git_dir))
    return (time.perf_counter() - moment) * 1000


def hook_ran(lab, n):
    """Moves a hook in and commits at once."""
    helper = lab.top / f"ran-{n}"
    hook, _ = move_hook_in(lab.git_dir, f": > {helper}")
    command = ["git", "commit", "-q", "--allow-empty", "-m", "race"]
    subprocess.run(command, cwd=lab.worktree, env=lab.env, stderr=subprocess.DEVNULL)
    seconds_until(lambda: not hook.exists())
    return helper.exists()


def sample(action, targets, rounds):
    choose, samples = random.Random(1).choice, []
    for n in range(rounds):
        time.sleep(REST_SECONDS)
        samples.append(action(choose(targets), n))
    return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repositories", type=int, nargs="+", default=[1, 1000])
    parser.add_argument("--rounds", type=int, default=200)
    options = parser.parse_args()
    rows = []
    for number in options.repositories:
        with scratch_lab() as lab:
            git_dirs = protect_many(lab, number)
            with lab.watching(wrapper=DEFAULT_LIMITS):
                row = [f"{number:,}"]
                for action in (hook_milliseconds, key_milliseconds):
                    samples = sample(action, git_dirs, options.rounds)
                    row += [statistics.median(samples), percentile(samples, 0.99)]
                rows.append([*row, f"{sum(sample(hook_ran, [lab], options.rounds))} of {options.rounds}"])
    header = ["Repositories", "Hook disarmed, median ms", "p99", "Key undone, median ms", "p99", "Hook ran in a commit"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
