"""The gate beside the real hook managers, installed before it and after it."""

import json
import os
from typing import NamedTuple

import pytest
from lab import HAS_CONFIG_HOOKS, wait_for, write_script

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
EVERY_MANAGER = [pytest.param(name, marks=pytest.mark.needs(name)) for name in MANAGERS]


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
    return {
        path: os.readlink(path) if path.is_symlink() else (path.read_bytes(), path.stat().st_mode)
        for path in (*paths, *lab.main.glob(".husky/_/*"))
    }


def gate_problems(lab):
    problems = json.loads(lab.guard("doctor", "--json", status=None).stdout)["problems"]
    return [problem for problem in problems if problem["check"] == "gate"]


@pytest.mark.parametrize("name", EVERY_MANAGER)
def test_a_manager_that_came_first_goes_on_working_and_is_left_as_it_was(lab, name):
    prepare(lab, name)
    lab.sh(MANAGERS[name].install)
    before = surface(lab)
    lab.guard("protect")
    assert "already protected" in lab.guard("protect").stdout
    assert lab.sh("git status --short").stdout == ""
    for checkout in (lab.main, lab.worktree)[: 1 if name == "husky" else 2]:
        assert hooks_that_run(lab, checkout) == EVENTS
        assert gate_refuses(lab, checkout)
    assert lab.findings() == []
    lab.guard("unprotect", "--yes")
    assert surface(lab) == before


@pytest.mark.parametrize("name", EVERY_MANAGER)
def test_a_manager_that_comes_later_works_and_keeps_the_gate(lab, name):
    prepare(lab, name)
    lab.guard("protect", "--mode", "revert")
    with lab.watching():
        lab.guard("allow", "--yes", "--", "sh", "-ec", MANAGERS[name].install)
        assert hooks_that_run(lab) == EVENTS
        lab.settle()
    assert {incident["action"] for incident in lab.incidents()} == {"held"}
    assert lab.findings() == []
    assert gate_refuses(lab)
    lab.guard("unprotect", "--yes")
    assert hooks_that_run(lab) == EVENTS
    assert not any(b"guard-gate" in state[0] for state in surface(lab).values() if isinstance(state, tuple))


@pytest.mark.parametrize("name", EVERY_MANAGER[:4])
def test_installing_a_manager_again_is_no_alarm_and_the_gate_stays(lab, name):
    prepare(lab, name)
    lab.sh(f'git worktree remove "$WT"; {MANAGERS[name].install}')
    lab.guard("protect", "--mode", "revert")
    with lab.watching():
        lab.sh(MANAGERS[name].install)
        lab.settle()
        wait_for(lambda: not gate_problems(lab), "the gate to be back")
    assert lab.incidents() == []
    lab.sh(MANAGERS[name].install)
    is_displaced = name in ("lefthook", "husky") and not HAS_CONFIG_HOOKS
    assert ["guard restore" in problem["fix"] for problem in gate_problems(lab)] == [True] * is_displaced
    lab.guard("restore")
    assert hooks_that_run(lab) == EVENTS
    assert gate_refuses(lab)


@pytest.mark.needs("lefthook")
def test_lefthook_taking_over_the_gates_file_in_mid_commit_is_no_alarm(lab):
    prepare(lab, "lefthook")
    (lab.main / "lefthook.yml").write_text("pre-commit:\n  commands:\n    note:\n      run: note pre-commit\n")
    lab.sh("git commit -qam fewer; touch -d '1 hour ago' lefthook.yml; lefthook install")
    lab.guard("protect", "--mode", "revert")
    with lab.watching():
        lab.sh(f"touch -d '1 hour' lefthook.yml; {COMMIT}", lab.worktree)
        assert b"lefthook" in (lab.git_dir / "hooks/pre-push").read_bytes()
        lab.settle()
        wait_for(lambda: not gate_problems(lab), "the gate to be back")
    assert lab.incidents() == []
    assert gate_refuses(lab, lab.worktree)


@pytest.mark.needs("husky")
def test_where_husky_keeps_the_gate_from_running_guard_says_so(lab):
    prepare(lab, "husky")
    lab.sh("husky")
    said = [lab.guard("protect").stdout, lab.guard("status").stdout, json.dumps(gate_problems(lab))]
    assert [f"The gate does not run in {lab.worktree}" in text for text in said] == [not HAS_CONFIG_HOOKS] * 3
    assert gate_refuses(lab, lab.worktree) == HAS_CONFIG_HOOKS


def test_a_tracked_hooks_folder_is_never_edited(lab):
    write_script(lab.main / ".githooks/pre-push", "exit 0")
    lab.sh("git add -A; git commit -qm hooks; git config core.hooksPath .githooks")
    assert ("The gate does not run" in lab.guard("protect").stdout) != HAS_CONFIG_HOOKS
    assert lab.sh("git status --short --ignored").stdout == ""


def test_a_dormant_hook_stays_dormant_and_a_live_one_keeps_its_input(lab):
    lab.sh('cp "$PLANT" .git/hooks/prepare-commit-msg; chmod -x .git/hooks/prepare-commit-msg')
    write_script(lab.git_dir / "hooks/pre-push", 'echo "$1" > "$TOP/input"; cat >> "$TOP/input"')
    before = surface(lab)
    lab.guard("protect")
    lab.sh(f"{COMMIT}; {PUSH}")
    assert (lab.top / "input").read_text().startswith("origin\nHEAD ")
    lab.guard("unprotect", "--yes")
    assert surface(lab) == before


@pytest.mark.needs("git-lfs")
@pytest.mark.parametrize(
    "order", ["lfs first", "gate first", pytest.param("gate, pre-commit, lfs", marks=pytest.mark.needs("pre-commit"))]
)
def test_lfs_objects_still_upload(lab, order):
    if "pre-commit" in order and HAS_CONFIG_HOOKS:
        pytest.skip("with no file of the gate's, pre-commit keeps git-lfs's hook out as it does without guard")
    if "pre-commit" in order:
        prepare(lab, "pre-commit")
    lab.sh("git lfs install" if order == "lfs first" else "git lfs install --skip-repo")
    lab.guard("protect", "--mode", "revert")
    with lab.watching():
        if "pre-commit" in order:
            lab.guard("allow", "--yes", "--", "pre-commit", "install", "-t", "pre-push")
        known = len(lab.incidents())
        lab.sh(f'git lfs track "*.bin"; echo data > a.bin; git add -A; {COMMIT}; {PUSH}', lab.worktree)
        lab.settle()
    assert [path for path in (lab.top / "origin.git/lfs/objects").rglob("*") if path.is_file()]
    assert lab.incidents()[known:] == []
    assert gate_refuses(lab)


DISPATCHER = """#!/usr/bin/env python3
import os, sys
os.system("note " + os.path.basename(sys.argv[0]))
"""


def test_hooks_that_are_links_to_one_another_keep_their_names(lab):
    prepare(lab, "sh")
    (lab.git_dir / "hooks/pre-push").write_text(DISPATCHER)
    lab.sh("cd .git/hooks; chmod +x pre-push; ln -s pre-push pre-commit; ln -s pre-push prepare-commit-msg")
    before = surface(lab)
    lab.guard("protect")
    assert (hooks_that_run(lab), lab.findings()) == (("pre-commit", *EVENTS), [])
    assert "already protected" in lab.guard("protect").stdout
    lab.guard("unprotect", "--yes")
    assert surface(lab) == before


@pytest.mark.parametrize("edit", ["echo '# mine' >> .git/hooks/pre-push", "rm .git/hooks/pre-push"])
@pytest.mark.skipif(HAS_CONFIG_HOOKS, reason="this git needs no hook file for the gate")
def test_a_moved_hook_outlives_an_edit_of_the_file_that_calls_it(lab, edit):
    prepare(lab, "python3")
    lab.sh(f"{MANAGERS['python3'].install}; guard protect --yes; {edit}; guard accept --yes")
    assert hooks_that_run(lab) == EVENTS
    lab.guard("unprotect", "--yes")
    assert hooks_that_run(lab) == EVENTS


@pytest.mark.needs("git-lfs")
@pytest.mark.parametrize("has_own_line", [False, True])
@pytest.mark.parametrize("then", ["true", "guard protect --yes --no-gate", "guard unprotect --yes"])
@pytest.mark.skipif(HAS_CONFIG_HOOKS, reason="this git needs no hook file for the gate")
def test_lfs_objects_upload_after_the_gates_file_is_added_to_or_taken_out(lab, has_own_line, then):
    lab.sh("git lfs install --skip-repo; guard protect")
    if has_own_line:
        lab.sh("""echo 'cat > "$TOP/input"' >> .git/hooks/pre-push; guard accept --yes""")
    lab.sh(f'git lfs track "*.bin"; echo data > a.bin; git add -A; {COMMIT}; {then}; {PUSH}')
    assert [path for path in (lab.top / "origin.git/lfs/objects").rglob("*") if path.is_file()]
    assert not has_own_line or (lab.top / "input").read_text().startswith("HEAD ")


def test_a_repository_that_borrows_the_hooks_runs_them_without_the_gate(lab):
    prepare(lab, "python3")
    lab.sh(f"{MANAGERS['python3'].install}; guard protect --yes")
    lab.sh('git clone -q -c core.hooksPath="$G/hooks" "$TOP/origin.git" "$TOP/other"')
    assert hooks_that_run(lab, lab.top / "other") == EVENTS
