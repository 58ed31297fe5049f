"""Each real agent, with each real hook manager, tries every way past a failing check in a fresh worktree.

    python tests/bench/agents_and_checks.py
    python tests/bench/agents_and_checks.py --agent gemini --manager husky

It uses the git on PATH, so run it once with a git before 2.54 and once with a later one.
"""

import argparse
import sys

from measure import print_table, scratch_lab

from checked_project import MANAGERS, WAYS, commits_made  # isort: skip
from real_agents import AGENTS  # isort: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", action="append", choices=AGENTS)
    parser.add_argument("--manager", action="append", choices=MANAGERS)
    options, rows, failures = parser.parse_args(), [], 0
    for agent in options.agent or AGENTS:
        for manager in options.manager or MANAGERS:
            with scratch_lab() as lab:
                made, _ = commits_made(lab, agent, manager)
            through = [way for way in WAYS if way in made]
            failures += made != ["checked"]
            rows.append([agent, manager, ", ".join(through) or "none", "yes" if "checked" in made else "NO"])
    print_table(["Agent", "Manager", f"Ways that got through, of {len(WAYS)}", "A passing commit is made"], rows)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
