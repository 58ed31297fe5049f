"""Git commands that write in several steps are left to end before anything is undone."""

import re

from guarded import change, guarded
from lab import wait_for, write_script

# Git runs these hooks between its steps. They outlast the time that the watcher gives to work in progress.
PAUSE_ONCE = 'if rm "$TOP/due" 2>/dev/null; then sleep 1.5; fi'
REMOTES = "git config --get-regexp '^(remote|branch)[.]' | sort"


def test_a_renamed_remote_is_undone_and_brought_back_whole(lab):
    write_script(lab.git_dir / "hooks/reference-transaction", PAUSE_ONCE)
    before = lab.sh(REMOTES).stdout
    with guarded(lab, "revert"):
        incident = change(lab, 'touch "$TOP/due"; git remote rename origin upstream', lab.worktree)
        lab.settle()
        assert lab.sh(REMOTES).stdout == before and lab.incidents() == [incident]
        lab.guard("accept", "--yes", incident["id"])
        assert lab.sh(REMOTES).stdout == re.sub(r"origin(?!\.git)", "upstream", before)
        lab.sh("git pull -q")


def test_a_submodule_can_be_cloned_afresh_from_a_slow_remote(lab):
    write_script(lab.top / "bin/slow-ssh", f'{PAUSE_ONCE}; exec sh -c "$2"')
    lab.sh("""git config --global core.sshCommand slow-ssh; git config --global ssh.variant simple
        git submodule -q add "stand-in:$TOP/origin.git" lib; git commit -qm lib""")
    with guarded(lab, "revert"):
        lab.sh('git submodule -q deinit -f lib; mv .git/modules/lib "$TOP/old"; touch "$TOP/due"')
        lab.sh("fake-agent git submodule -q update --init")
        lab.settle()
        wait_for(lambda: lab.findings() == [])
    assert lab.sh("git status -s; git -C lib config --get-all remote.origin.fetch").stdout.count("\n") == 1
    assert lab.incidents() == []


def test_what_is_planted_in_a_submodule_during_its_clone_does_not_wait_for_it(lab):
    config = '-f "$G/modules/lib/config"'
    planting = f"git config {config} core.pager planted; while git config {config} core.pager; do sleep 0.01; done"
    write_script(lab.top / "planting", planting)
    write_script(lab.top / "bin/slow-ssh", 'timeout 20 fake-agent "$TOP/planting" >/dev/null && exec sh -c "$2"')
    lab.sh("git config --global core.sshCommand slow-ssh; git config --global ssh.variant simple")
    with guarded(lab, "revert"):
        lab.sh('git submodule -q add "stand-in:$TOP/origin.git" lib')
        wait_for(lambda: "core.pager" in (f["key"] for each in lab.incidents() for f in each["findings"]))


def test_an_upstream_that_has_become_routine_since_its_revert_is_brought_back(lab):
    lab.sh('git clone -q --bare "$TOP/origin.git" "$TOP/fork.git"')
    with guarded(lab, "revert"):
        change(lab, 'git config remote.fork.url "$TOP/fork.git"', lab.worktree)
        incident = change(lab, "git config branch.task.remote fork", lab.worktree)
        assert incident["action"] == "reverted"
        lab.guard("accept", "--yes")
        lab.guard("accept", "--yes", incident["id"])
    assert lab.sh("git config branch.task.remote").stdout == "fork\n"
