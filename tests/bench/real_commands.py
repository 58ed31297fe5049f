"""Shows real command lines to the judge, and lists those that it refuses, for reading through. None is run.

    python tests/bench/real_commands.py /usr/share/doc/git-doc

The lines come from this project's tests and from the examples in git's documentation (Debian's git-doc).
"""

import argparse
import ast
import re
import time
from collections import Counter
from pathlib import Path

from measure import percentile, print_table, scratch_lab

from judging import furnish, rule_for  # isort: skip
from surface_cases import PRELUDE, load_cases  # isort: skip

TESTS = Path(__file__).parents[1]
# These were written for the judge, so they would show nothing.
OWN = ("agents", "judging.py", "test_calls.py")


def from_tests():
    for path in (path for path in sorted(TESTS.rglob("*.py")) if not set(OWN) & set(path.relative_to(TESTS).parts)):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("sh", "holds", "at_terminal"):
                first = node.args[0] if node.args else None
                parts = first.values if isinstance(first, ast.JoinedStr) else [first]
                if isinstance(first, ast.Constant | ast.JoinedStr):
                    yield "".join(part.value if isinstance(part, ast.Constant) else "${UNKNOWN}" for part in parts)


def from_documentation(folder):
    for path in sorted([*folder.rglob("*.txt"), *folder.rglob("*.adoc")]):
        text = path.read_text(errors="replace").replace("\\\n", " ")
        yield from re.findall(r"(?m)^\s*(?:\w*[$%] )(\S.*)$", text)
        yield from re.findall(r"(?m)^\s+(git [a-z-][^<\[\n]*)$", text)
        yield from re.findall(r"`(git [a-z-][^`<\n]*)`", text)


def in_one_lab(lines):
    with scratch_lab() as lab:
        furnish(lab)
        yield from ((lab, line) for line in dict.fromkeys(lines))


def each_after_its_setup(kind):
    for case in load_cases(kind):
        with scratch_lab(preload=True) as lab:
            if lab.sh(PRELUDE + case["setup"], status=None).returncode == 0:  # or a tool that it needs is missing
                lab.protect(*["--user"] * case.get("user", False))
                yield lab, PRELUDE + case["act"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("documentation", type=Path)
    sources = {
        "git's documentation": in_one_lab(from_documentation(parser.parse_args().documentation)),
        "this project's tests": in_one_lab(from_tests()),
        "its routine cases": each_after_its_setup("routine"),
        "its harmful cases": each_after_its_setup("harmful"),
    }
    rows = []
    for source, calls in sources.items():
        rules, times = Counter(), []
        for lab, line in calls:
            started = time.perf_counter()
            rules[rule := rule_for(lab, line)] += 1
            times.append((time.perf_counter() - started) * 1000)
            if rule != "passes":
                print(f"{source}: {rule}: {line.removeprefix(PRELUDE)!r}")
        rows.append([source, rules.total(), rules.total() - rules["passes"], percentile(times, 0.5), max(times)])
    print_table(["Source", "Different lines", "Refused", "Median ms", "Slowest ms"], rows)


if __name__ == "__main__":
    main()
