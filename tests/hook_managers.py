"""Real hook managers, and ways to see whether their hooks and the gate run."""

import json
import os
from typing import NamedTuple

from lab import write_script

COMMIT = "pwd >> file; git add file; git commit -qm work"
PUSH = "git push -q origin HEAD"
EVENTS = ("prepare-commit-msg", "pre-push")

PRE_COMMIT_CONFIG = "repos:\n- repo: local\n  hooks:\n" + "".join(
    f"  - {{id: {e}, name: {e}, entry: note {e}, language: system, stages: [{e}], always_run: true}}\n" for e in EVENTS
)
LEFTHOOK_CONFIG = "".join(f"{event}:\n  commands:\n    note:\n      run: note {event}\n" for event in EVENTS)
PYTHON_HOOK = "#!/usr/bin/env python3\nimport os, sys, beside\nbeside.note(os.path.basename(sys.argv[0]))\n"


class Manager(NamedTuple):
    files: dict
    install: str


MANAGERS = {
    "pre-commit": Manager(
        {".pre-commit-config.yaml": PRE_COMMIT_CONFIG}, "pre-commit install -t prepare-commit-msg -t pre-push"
    ),
    "prek": Manager({".pre-commit-config.yaml": PRE_COMMIT_CONFIG}, "prek install -t prepare-commit-msg -t pre-push"),
    "lefthook": Manager({"lefthook.yml": LEFTHOOK_CONFIG}, "lefthook install"),
    "husky": Manager({f".husky/{event}": f"note {event}\n" for event in EVENTS}, "husky"),
    "sh": Manager(
        {"scripts/hook": '#!/bin/sh -e\nnote "${0##*/}"\n'},
        "for e in prepare-commit-msg pre-push; do cp scripts/hook .git/hooks/$e; done",
    ),
    "ln": Manager(
        {"scripts/hook": '#!/bin/sh\nnote "${0##*/}"\n'},
        "for e in prepare-commit-msg pre-push; do ln -sf ../../scripts/hook .git/hooks/$e; done",
    ),
    "python3": Manager(
        {"scripts/hook": PYTHON_HOOK, "scripts/beside.py": "import os\ndef note(e): os.system('note ' + e)\n"},
        "cp scripts/beside.py .git/hooks; for e in prepare-commit-msg pre-push; do cp scripts/hook .git/hooks/$e; done",
    ),
}


def prepare(lab, name):
    write_script(lab.top / "bin/note", 'echo "$1" >> "$TOP/calls"')
    lab.env["PYTHONDONTWRITEBYTECODE"] = "1"
    for path, text in MANAGERS[name].files.items():
        (lab.main / path).parent.mkdir(exist_ok=True)
        (lab.main / path).write_text(text)
        (lab.main / path).chmod(0o755)
    lab.sh('git add -A; git commit -qm hooks; git push -q; git -C "$WT" merge -q main')


def hooks_that_run(lab, cwd=None):
    (lab.top / "calls").write_text("")
    lab.sh(f"{COMMIT}; {PUSH}", cwd)
    return tuple((lab.top / "calls").read_text().split())


def gate_refuses(lab, cwd=None):
    lab.sh("git config core.pager planted")
    said = [lab.sh(script, cwd, status=None) for script in (f"{COMMIT} --no-verify", f"{PUSH}:refs/heads/other")]
    lab.sh("git config --unset core.pager")
    return [done.returncode != 0 and "core.pager added" in done.stderr + done.stdout for done in said] == [True, True]


def surface(lab):
    paths = [lab.git_dir / "config", *lab.git_dir.glob("hooks*/*"), *lab.git_dir.glob("guard*")]
    paths = [path for path in (*paths, *lab.git_dir.glob("guard-hooks/*")) if not path.is_dir()]
    return {
        path: os.readlink(path) if path.is_symlink() else (path.read_bytes(), path.stat().st_mode)
        for path in (*paths, *lab.main.glob(".husky/_/*"))
    }


def gate_problems(lab):
    problems = json.loads(lab.guard("doctor", "--json", status=None).stdout)["problems"]
    return [problem for problem in problems if problem["check"] == "gate"]
