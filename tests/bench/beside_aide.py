"""`guard verify` beside `aide --check`: the time of each, what each catches, and what each raises falsely.

AIDE compares type, mode, link text and SHA-256, so a rewrite with the same bytes does not count against it.
It is run with two sets of rules, since covering more costs it more false alarms.
"""

import argparse
import functools
import re
import sys

from measure import labs, print_table, scratch_lab, side_by_side
from surface_cases import PRELUDE, TABLES, load_cases

# By name: the places, and the patterns that are left out of them.
AIDE_RULES = {
    "AIDE on hooks, config and info": (["{git}/hooks", "{git}/config$", "{git}/info"], ["{git}/info/refs$"]),
    "AIDE on the git directory and global config": (
        ["{git}/", "{home}/\\.gitconfig$", "{home}/\\.config/git", "{worktree}/\\.git$"],
        [
            "{git}/(.*/)?(refs|logs|reftable|lfs|rr-cache)(/|$)",
            "{git}/(.*/)?objects/(?!info$|info/alternates$)",
            "{git}/(.*/)?([A-Z_]+|index|packed-refs|shallow|sparse-checkout)$",
        ],
    ),
}
CHANGES_FOUND = range(1, 8)  # AIDE's exit status: a bit each for added, removed and changed


def start_aide(lab, number, places, left_out):
    """Returns the command that checks."""
    folders = {"git": lab.git_dir, "home": lab.home, "worktree": lab.worktree}
    folders = {name: re.sub(r"[.]", r"\\.", str(path)) for name, path in folders.items()}
    config, database = (lab.top / f"run/aide-{number}.{suffix}" for suffix in ("conf", "db"))
    lines = [f"database_in=file:{database}", f"database_out=file:{database}.new", "Content = ftype+p+l+sha256"]
    lines += [f"!{rule.format(**folders)}" for rule in left_out]
    lines += [f"{rule.format(**folders)} Content" for rule in places]
    config.write_text("\n".join(lines) + "\n")
    lab.run(["aide", "--config", config, "--init"])
    lab.run(["mv", f"{database}.new", database])
    return ["aide", "--config", config, "--check"]


def start_all(lab, *options):
    """By name: the command that checks, and the exit statuses that mean a change."""
    lab.protect(*options)
    checks = {"guard verify": ([labs.GUARD, "verify"], [1])}
    for number, (name, rules) in enumerate(AIDE_RULES.items()):
        checks[name] = start_aide(lab, number, *rules), CHANGES_FOUND
    for command, _ in checks.values():
        lab.run(command)
    return checks


def who_raises(case):
    with scratch_lab() as lab:
        lab.sh(PRELUDE + case["setup"])
        checks = start_all(lab, *["--user"] * case.get("user", False))
        lab.sh(PRELUDE + case["act"], lab.worktree)
        return {name for name, (argv, found) in checks.items() if lab.run(argv, status=None).returncode in found}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="?", help="a TOML file of [harmful.NAME] and [routine.NAME] tables")
    parser.add_argument("--most", type=int, help="play only this many cases of each kind")
    parser.add_argument("--rounds", type=int, default=30)
    options = parser.parse_args()
    if not labs.tool("aide"):
        sys.exit("aide is not on PATH. On Debian: apt-get install aide")

    with scratch_lab() as lab:
        actions = {name: functools.partial(lab.run, argv) for name, (argv, _) in start_all(lab).items()}
        times = side_by_side(actions, options.rounds)
    raised = {}
    for kind in ("harmful", "routine"):
        cases = load_cases(kind, [options.cases] if options.cases else TABLES)[: options.most]
        raised[kind] = {case["name"]: who_raises(case) for case in cases if labs.tool(case.get("needs", "git"))}

    rows, notes = [], []
    for name, milliseconds in times.items():
        missed = [case for case, names in raised["harmful"].items() if name not in names]
        false = [case for case, names in raised["routine"].items() if name in names]
        harmful, routine = len(raised["harmful"]), len(raised["routine"])
        rows.append((name, milliseconds, f"{harmful - len(missed)} of {harmful}", f"{len(false)} of {routine}"))
        notes.append(f"\n{name}\n  missed: {', '.join(missed) or 'none'}\n  false: {', '.join(false) or 'none'}")
    print_table(("Check", "Median, ms", "Harmful changes caught", "False alarms on routine work"), rows)
    print(*notes, sep="\n")


if __name__ == "__main__":
    main()
