"""The Python interface, through the examples of its page."""

import re
import sys
from pathlib import Path

import pytest
from installs import trace

EXAMPLES = "".join(re.findall(r"(?s)```python\n(.*?)```", (Path(__file__).parents[1] / "docs/python.md").read_text()))


def python(lab, code, cwd=None):
    return lab.run([sys.executable, "-c", code], cwd).stdout.splitlines()


@pytest.mark.quick
def test_the_pages_examples_print_what_it_says(lab):
    lab.protect()
    lab.sh("git config user.email fixture@example.com", lab.worktree)
    assert python(lab, EXAMPLES) == re.findall(r"(?m)^# (.*)", EXAMPLES)


def test_restore_leaves_the_owners_change_and_can_take_one_incident(lab):
    trace(lab)
    lab.protect()
    with lab.watching():
        lab.sh("git config alias.mine status")
        lab.wait_for_incidents()
    for key in ("core.pager", "core.editor"):
        lab.sh(f"git config {key} planted", lab.worktree)
        lab.findings()
    first = next(incident["id"] for incident in lab.incidents() if "core.pager" in str(incident))
    left = "print(*sorted(finding.key for finding in guard.restore({}).remaining))"
    code = f"import guard; {left.format(f'incident={first!r}')}; {left.format('')}"
    assert python(lab, code) == ["alias.mine core.editor", "alias.mine"]


@pytest.mark.quick
def test_importing_guard_loads_none_of_it(lab):
    code = "import guard, sys; print(*(m for m in sys.modules if m.startswith('guard.')))"
    assert python(lab, code) == [""]


BAD_CALLS = {
    "verify(min_severity='urgent')": "min_severity",
    "verify(min_severity=None)": "min_severity",
    "verify(None)": "path",
    "verify('a\\0b')": "There is no",
    "restore(7)": "path",
    "restore(incident=7)": "incident",
    "restore(incident='')": "incident",
    "restore(incident='ab\\0cd')": "No incident",
    "incidents([])": "path",
    "incidents(limit=-1)": "limit",
    "incidents(limit='3')": "limit",
    "incidents(limit=1.5)": "limit",
    "verify(__import__('os').rmdir(__import__('os').getcwd()) or '.')": "",
}


def test_a_bad_argument_is_a_guard_error_and_undoes_nothing(lab):
    lab.protect()
    lab.sh("git config core.pager planted; mkdir empty", lab.worktree)
    attempt = "try:\n  guard.{}\nexcept guard.GuardError as error:\n  print(error.cause, '|', error.fix)\n"
    lines = python(lab, "import guard\n" + "".join(map(attempt.format, BAD_CALLS)), lab.worktree / "empty")
    for line, named in zip(lines, BAD_CALLS.values(), strict=True):
        cause, _, fix = line.partition(" | ")
        assert named in cause and fix
    assert len(lab.findings()) == 1
