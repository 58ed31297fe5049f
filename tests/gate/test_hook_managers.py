"""The gate beside the real hook managers, installed before it and after it."""

import pytest
from hook_managers import COMMIT, EVENTS, MANAGERS, PUSH, gate_problems, gate_refuses, hooks_that_run, prepare, surface
from lab import HAS_CONFIG_HOOKS, wait_for, write_script

EVERY_MANAGER = [pytest.param(name, marks=pytest.mark.needs(name)) for name in MANAGERS]


@pytest.mark.parametrize("name", EVERY_MANAGER)
def test_a_manager_that_came_first_goes_on_working_and_is_left_as_it_was(lab, name):
    prepare(lab, name)
    lab.sh(MANAGERS[name].install)
    before = surface(lab)
    lab.guard("protect")
    assert "already protected" in lab.guard("protect").stdout
    assert lab.sh("git status --short").stdout == ""
    for checkout in (lab.main, lab.worktree):
        assert hooks_that_run(lab, checkout) == (() if (name, checkout) == ("husky", lab.worktree) else EVENTS)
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
    is_displaced = name == "lefthook" and not HAS_CONFIG_HOOKS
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
def test_a_moved_hook_outlives_an_edit_of_the_file_that_calls_it(lab, edit):
    prepare(lab, "python3")
    lab.sh(f"{MANAGERS['python3'].install}; guard protect --yes; {edit}; guard accept --yes")
    assert hooks_that_run(lab) == EVENTS
    lab.guard("unprotect", "--yes")
    assert hooks_that_run(lab) == EVENTS


@pytest.mark.needs("git-lfs")
@pytest.mark.parametrize("has_own_line", [False, True])
@pytest.mark.parametrize("then", ["true", "guard protect --yes --no-gate", "guard unprotect --yes"])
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
