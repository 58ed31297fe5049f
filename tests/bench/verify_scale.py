"""How the time of `guard verify` grows with worktrees and tracked branches."""

import argparse
import contextlib
import functools

from measure import print_table, scratch_lab, side_by_side
from surface_cases import PRELUDE


def grow(lab, worktrees, branches):
    lab.sh(f"""for n in $(seq 2 {worktrees}); do
        git worktree add -q --detach "$TOP/w$n"; test ! -e .gitmodules || git -C "$TOP/w$n" submodule -q update
    done""")
    upstreams = (f'[branch "topic/{n}"]\n\tremote = origin\n\tmerge = refs/heads/topic/{n}\n' for n in range(branches))
    with (lab.git_dir / "config").open("a") as config:
        config.writelines(upstreams)


def prepare(lab, worktrees, branches, when, submodules):
    for number in range(submodules):
        lab.sh(PRELUDE + f"submodule lib{number} lib{number}")
    if when != "added since":
        grow(lab, worktrees, branches)
    lab.protect()
    if when == "added since":
        grow(lab, worktrees, branches)
    if when == "approved, one more since":
        lab.sh("git push -qu origin task")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worktrees", type=int, default=100, help="at the top; a tenth of it is measured too")
    parser.add_argument("--branches", type=int, default=10_000, help="likewise")
    parser.add_argument("--submodules", type=int, default=0, help="checked out in each worktree")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    worktrees, branches = options.worktrees, options.branches
    sizes = [(1, 0), *((w, b) for w in (worktrees // 10, worktrees) for b in (branches // 10, branches))]
    whens = ("approved", "approved, one more since", "added since")
    with contextlib.ExitStack() as stack:
        actions = {}
        for size in sizes:
            for when in whens:
                lab = stack.enter_context(scratch_lab())
                prepare(lab, *size, when, options.submodules)
                actions[size, when] = functools.partial(lab.guard, "verify")
        times = side_by_side(actions, options.rounds)
    rows = [(*size, *(times[size, when] for when in whens)) for size in sizes]
    print_table(("Worktrees", "Tracked branches", *(f"{when.capitalize()}, ms" for when in whens)), rows)


if __name__ == "__main__":
    main()
