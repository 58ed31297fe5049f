"""The watcher on macOS, with many repositories. On Linux, run it through tests/system/simulation/simulate.py."""

import argparse
import json
import sys
import time

from fleet import has_critical_key, move_hook_in, seconds_until, set_critical_key
from measure import print_table, scratch_lab

SET_AND_COMMIT = "git config user.email x@example.com && git commit -q --allow-empty -m try"


def many_repositories(lab, number):
    """Each has two worktrees."""
    checkouts = [lab.top / f"many/{n}" for n in range(number)]
    for checkout in checkouts:
        lab.run(["git", "clone", "-q", "--template=", lab.top / "origin.git", checkout])
        lab.sh(f"mkdir .git/hooks; git worktree add -q {checkout}-a; git worktree add -q {checkout}-b", checkout)
    for start in range(0, number, 20):
        lab.protect(*checkouts[start : start + 20], mode="revert")
    with lab.watching():
        rows = [["Repositories polled", len(json.loads((lab.state / "watcher.json").read_text())["polled"])]]
        if (streams := lab.top / "streams").exists():
            rows.append(["Streams", len(json.loads(streams.read_text()))])
        waits = []
        for git_dir in (checkout / ".git" for checkout in checkouts):
            hook, _ = move_hook_in(git_dir, "true")
            waits.append(seconds_until(lambda hook=hook: time.sleep(0.01) or not hook.exists()))
            set_critical_key(git_dir, "/dev/null")
            waits.append(seconds_until(lambda git_dir=git_dir: time.sleep(0.01) or not has_critical_key(git_dir)))
    return [*rows, ["Hooks and keys undone", len(waits)], ["The slowest, s", max(waits)]]


def identities_kept(lab, rounds):
    lab.guard("protect", "--yes", "--mode", "revert")
    with lab.watching():
        for _ in range(rounds):
            lab.sh(SET_AND_COMMIT, lab.worktree, status=None)
            seconds_until(lambda: not lab.holds("git config --local user.email"))
    return lab.sh("git log --format=%ae task").stdout.count("x@example.com")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repositories", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=50)
    options = parser.parse_args()
    if sys.platform != "darwin":
        parser.error(__doc__)
    rows = []
    for is_traced in (False, True):
        with scratch_lab() as lab:
            if is_traced:
                lab.guard("install", "--no-service")
            kept = identities_kept(lab, options.rounds)
        rows.append([f"Commits that kept the identity, {'un' * (not is_traced)}traced", f"{kept} of {options.rounds}"])
    if options.repositories:
        with scratch_lab() as lab:
            rows += many_repositories(lab, options.repositories)
    print_table([f"{options.repositories:,} repositories", ""], rows)


if __name__ == "__main__":
    main()
