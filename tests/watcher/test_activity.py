"""Alerts on the primary's HEAD, and on two writers where one is allowed."""

from installs import trace
from lab import wait_for, write_script

COMMIT = "pwd >> $(basename $PWD); git add -A; git commit -qm work"


def wait_for_alerts(lab, number):
    return wait_for(lambda: len(found := lab.journal("activity")) >= number and found, f"{number} alert(s)")


def test_who_may_move_the_primarys_head_in_silence(lab):
    trace(lab)
    lab.sh("git branch other")
    lab.protect(mode="strict")
    there_and_back = "git checkout -q other; git switch -q -"
    with lab.watching():
        lab.sh(f"{there_and_back}; {there_and_back}")
        lab.sh(f"fake-agent sh -c '{there_and_back}; git checkout -q main; git checkout -q -- file'")
        lab.sh("fake-agent sh -c 'git switch -qc a; git switch -qc b; git switch -q task'", lab.worktree)
        lab.sh("git -C ../app checkout -q other", lab.worktree)
        (from_worktree,) = wait_for_alerts(lab, 1)
        assert ("to other" in from_worktree["detail"], from_worktree["writer"]["worktree"]) == (True, str(lab.worktree))
        lab.sh("fake-agent git switch -qc third")
        by_agents = wait_for_alerts(lab, 2)[1]
    assert ("three times" in by_agents["detail"], by_agents["writer"]["agent"]) == (True, "fake-agent")
    assert (lab.sh("git branch --show-current").stdout, lab.incidents()) == ("third\n", [])


def test_a_move_of_the_primarys_head_is_told_after_a_slow_hook(lab):
    trace(lab)
    write_script(lab.git_dir / "hooks/post-checkout", "sleep 1")
    lab.protect(mode="revert")
    with lab.watching():
        lab.sh("git -C ../app switch -qc other", lab.worktree)
        assert "to other" in wait_for_alerts(lab, 1)[0]["detail"]


def test_two_worktrees_committing_at_once_where_one_writer_is_allowed(lab):
    second, third = lab.top / "second", lab.top / "third"
    lab.sh(f"git worktree add -q {second}; git worktree add -q {third}")
    lab.protect("--writers", "one")
    with lab.watching():
        lab.sh(f'{COMMIT}; git -C "$MAIN" merge -q task', lab.worktree)
        lab.sh(COMMIT, second)
        lab.sh(COMMIT, third)
        (alert,) = wait_for_alerts(lab, 1)
    assert f"but {second} and {third} commit" in alert["detail"]
