"""The gate where the hooks folder is not guard's to edit, in submodules, and without guard."""

import pytest
from hook_managers import (
    COMMIT,
    EVENTS,
    MANAGERS,
    PUSH,
    gate_problems,
    gate_refuses,
    hooks_that_run,
    prepare,
    surface,
)
from lab import wait_for, write_script

from guard.core.rules.hooks import HOOK_NAMES

TELLING_HOOK = 'echo "$0 $*" | sed "s/[0-9a-f]\\{40\\}/ID/g" >> "$TOP/calls"'


def track_hooks(lab, names=EVENTS, body='echo "${0##*/}" >> "$TOP/calls"'):
    for name in names:
        write_script(lab.main / "checks" / name, body)
    lab.sh('git add -A; git commit -qm hooks; git -C "$WT" merge -q main; git config core.hooksPath checks')


def is_dispatched(lab, cwd=None):
    return lab.sh("git rev-parse --git-path hooks", cwd).stdout.strip().endswith("/guard-hooks")


def test_every_hook_runs_as_it_does_without_guard(lab):
    track_hooks(lab, HOOK_NAMES - {"post-index-change"}, f'{TELLING_HOOK}; wc -l >> "$TOP/calls"')
    work = f"""git switch -qc side; {COMMIT}; git commit -q --amend -m again; git switch -q -; git merge -q --no-ff side
               git push -q origin HEAD:refs/heads/side; git push -q origin :side
               git reset -q --hard HEAD~; git branch -qD side"""

    def calls():
        (lab.top / "calls").write_text("")
        lab.sh(work, lab.worktree)
        return (lab.top / "calls").read_text()

    before, expected = surface(lab), calls()
    assert "does not run" not in lab.guard("protect").stdout
    assert calls() == expected
    assert is_dispatched(lab, lab.worktree) and gate_refuses(lab, lab.worktree)
    assert lab.sh("git status --short --ignored").stdout == ""
    lab.guard("unprotect", "--yes")
    assert surface(lab) == before


def test_a_hook_that_is_added_later_runs_and_can_refuse(lab):
    track_hooks(lab, ["pre-push"])
    lab.guard("protect")
    write_script(lab.worktree / "checks/reference-transaction", TELLING_HOOK)
    write_script(lab.worktree / "checks/commit-msg", "test -e good")
    assert not lab.holds(f"git add -A; {COMMIT}", lab.worktree)
    lab.sh(f"touch good; {COMMIT}", lab.worktree)
    assert "checks/reference-transaction committed" in (lab.top / "calls").read_text()
    assert lab.findings() == []


@pytest.mark.parametrize("scope", ["--local", "--global"])
def test_the_dispatcher_comes_and_goes_with_the_approved_value(lab, scope):
    for name in EVENTS:
        write_script(lab.top / "team" / name, 'echo "${0##*/}" >> "$TOP/calls"')
    lab.guard("protect")
    before = surface(lab)
    lab.sh(f'git config {scope} core.hooksPath "$TOP/team"; guard accept --yes')
    assert is_dispatched(lab) and gate_refuses(lab) and hooks_that_run(lab) == EVENTS
    lab.sh(f"git config {scope} --unset core.hooksPath; guard accept --yes")
    assert surface(lab) == before and lab.findings() == []


@pytest.mark.parametrize("how", ["", "--add"])
def test_the_projects_own_include_can_be_set_and_set_again(lab, how):
    track_hooks(lab)
    lab.sh("git config -f shared.config color.ui never; guard protect --yes")
    assert "includeif" not in (lab.git_dir / "config").read_text().lower()
    lab.sh(f"git config {how} include.path ../shared.config; guard accept --yes")
    lab.sh("git config include.path ../shared.config")
    assert lab.findings() == [] and is_dispatched(lab) and gate_refuses(lab)
    lab.guard("unprotect", "--yes")
    assert lab.sh("git config --local --get-regexp ^include").stdout == "include.path ../shared.config\n"


def test_a_linked_hooks_folder_is_not_edited(lab):
    track_hooks(lab)
    lab.sh("git config --unset core.hooksPath; rm -r .git/hooks; ln -s ../checks .git/hooks; guard protect --yes")
    assert lab.sh("git status --short --ignored").stdout == ""
    assert gate_refuses(lab, lab.worktree) and hooks_that_run(lab, lab.worktree) == EVENTS


def test_keys_may_pass_the_include_unless_they_choose_hooks(lab):
    track_hooks(lab)
    lab.guard("protect")
    lab.sh('git remote remove origin; git remote add origin "$TOP/origin.git"')
    assert lab.findings() == []
    lab.sh("git config --unset core.hooksPath; printf '[core]\\n\\thooksPath = checks\\n' >> .git/config")
    assert {finding["change"] for finding in lab.findings()} == {"moved"}
    lab.guard("accept", "--yes")
    assert is_dispatched(lab) and lab.findings() == []


@pytest.mark.parametrize("pin", ["checks", "$(git config core.hooksPath)"])
def test_a_worktree_that_pins_its_hooks_keeps_them_and_the_gate(lab, pin):
    track_hooks(lab)
    lab.sh("git config extensions.worktreeConfig true; guard protect --yes --mode revert")
    with lab.watching():
        lab.sh(f'git config --worktree core.hooksPath "{pin}"', lab.worktree)
        lab.settle()
        wait_for(lambda: is_dispatched(lab, lab.worktree), "the gate to follow the pin")
    assert lab.incidents() == [] and gate_refuses(lab, lab.worktree)
    lab.guard("unprotect", "--yes")
    assert hooks_that_run(lab, lab.worktree) == EVENTS
    assert not lab.holds('grep -q guard "$G"/worktrees/*/config.worktree')


def test_a_copy_says_that_it_is_one_and_can_be_protected(lab):
    track_hooks(lab)
    lab.sh('guard protect --yes; cp -R "$MAIN" "$TOP/c[o]py *"; rm -r "$TOP/c[o]py *"/.git/worktrees')
    copy = lab.top / "c[o]py *"
    assert "is not protected" in lab.sh(COMMIT, copy, status=1).stderr
    lab.guard("protect", "--yes", cwd=copy)
    assert f"{lab.git_dir}" not in (copy / ".git/config").read_text()
    assert is_dispatched(lab, copy) and hooks_that_run(lab, copy) == EVENTS
    assert "core.pager added" in lab.sh(f"git config core.pager planted; {COMMIT}", copy, status=1).stderr
    assert lab.findings() == []


@pytest.mark.parametrize("is_tracked", [False, True])
def test_the_gate_speaks_once_and_passes_where_guard_and_its_store_are_both_absent(lab, is_tracked):
    if is_tracked:
        track_hooks(lab)
    lab.guard("protect")
    lab.sh('sed -i.bak "s|^python=.*|python=/gone|" .git/guard-gate')
    refused = lab.sh(COMMIT, status=1).stderr
    lab.data.rename(lab.top / "store")
    passed = [lab.sh(script).stderr for script in (COMMIT, PUSH)]
    assert refused.count("is gone") == 1
    assert [text.count("\n") for text in passed] == [1, 1] and "not checked" in passed[0]


@pytest.mark.needs("git-lfs")
@pytest.mark.parametrize("is_tracked", [False, True])
def test_lfs_uploads_only_what_the_gate_lets_through(lab, is_tracked):
    if is_tracked:
        track_hooks(lab, ["pre-commit"])
    lab.sh(f"git lfs install {'--skip-repo' * is_tracked}; guard protect --yes")
    lab.sh(f'git lfs track "*.bin"; echo data > a.bin; git add -A; {COMMIT}')
    assert not lab.holds(f"git config core.pager planted; {PUSH}")
    assert not lab.holds('grep -rqx data "$TOP/origin.git/lfs"')
    lab.sh(f'git config --unset core.pager; {PUSH}; grep -rqx data "$TOP/origin.git/lfs"')
    assert lab.findings() == []


@pytest.mark.needs("git-lfs")
def test_lfs_may_force_its_hooks_in_and_uploads_once_the_dispatcher_has_gone(lab):
    track_hooks(lab, ["pre-commit"])
    lab.sh("guard protect --yes; git lfs install --force")
    assert lab.findings() == []
    lab.guard("restore")
    assert lab.sh("git status --short").stdout == "" and gate_refuses(lab)
    lab.sh(f'git lfs track "*.bin"; echo data > a.bin; git add -A; {COMMIT}', lab.worktree)
    lab.guard("unprotect", "--yes")
    lab.sh(f'{PUSH}; grep -rqx data "$TOP/origin.git/lfs"', lab.worktree)


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("name", [pytest.param(name, marks=pytest.mark.needs(name)) for name in ("lefthook", "prek")])
def test_a_manager_that_installs_into_the_folder_in_force(lab, name, when):
    prepare(lab, name)
    install = MANAGERS[name].install + " -f" * (name == "lefthook")
    lab.sh('git config core.hooksPath "$G/team"; mkdir "$G/team"')
    steps = (
        [install, "guard protect --yes"]
        if when == "before"
        else ["guard protect --yes", f"guard allow --yes -- {install}"]
    )
    lab.sh("; ".join(steps))
    with lab.watching():
        known = len(lab.incidents())
        lab.sh(install)
        lab.settle()
        wait_for(lambda: not gate_problems(lab), "the gate to be back")
        assert hooks_that_run(lab) == EVENTS
    assert lab.incidents()[known:] == [] and lab.findings() == [] and gate_refuses(lab)
    lab.guard("unprotect", "--yes")
    assert hooks_that_run(lab) == EVENTS and not (lab.git_dir / "guard-hooks").exists()


def test_simple_git_hooks_may_delete_the_gates_files(lab):
    write_script(lab.git_dir / "hooks/pre-push", 'if [ "$SKIP_SIMPLE_GIT_HOOKS" = "1" ]; then exit 0; fi')
    lab.sh('cp -p .git/hooks/pre-push "$TOP"; guard protect --yes')
    lab.sh('cp "$TOP/pre-push" .git/hooks; rm .git/hooks/prepare-commit-msg .git/hooks/pre-applypatch')
    assert lab.findings() == []
    lab.guard("restore")
    assert gate_refuses(lab)


@pytest.mark.parametrize("hooks_path", ["", "checks"])
def test_the_gate_runs_in_submodules_old_and_new(lab, hooks_path):
    add = 'git submodule -q add "$TOP/origin.git"'
    lab.sh(f"git config --global core.hooksPath {hooks_path}" if hooks_path else "true")
    lab.sh(f"{add} old; guard protect --yes --mode revert")
    with lab.watching():
        lab.sh(f"{add} deep/new")
        lab.settle()
        wait_for(lambda: "guard" in (lab.git_dir / "modules/deep/new/config").read_text(), "the submodule's gate")
    assert lab.incidents() == [] and lab.findings() == []
    lab.sh("git submodule -q deinit -f old; rm -rf .git/modules/old; git submodule -q update --init old")
    assert lab.findings() == [] and ["modules/old" in each["cause"] for each in gate_problems(lab)] == [True]
    lab.guard("restore")
    for name in ("old", "deep/new"):
        lab.sh(f"{COMMIT}; {PUSH}:refs/heads/{name}", lab.main / name)
        assert gate_refuses(lab, lab.main / name)
    lab.guard("unprotect", "--yes")
    assert not lab.holds("grep -rIl guard-gate .git/modules")
