"""Changes to shared state outside the surface: told, never undone, never in the way."""

import os
import re

import pytest
from guarded import COMMIT, guarded
from lab import GIT_VERSION, wait_for

from guard.engine.writers.process import Process
from guard.engine.writers.traces import Trace
from guard.git.probe import Update
from guard.watcher.unchecked import _logged_by

HISTORY = f'{COMMIT}; {COMMIT}; git push -q; git -C "$TOP/origin.git" config uploadpack.allowFilter true'
ACTS = {
    "shallow": "git fetch -q --depth=1 origin main",
    "partial": "git fetch -q --filter=blob:none origin",
    "sparse": 'git -C "$MAIN" sparse-checkout set docs',
    "replace": "git replace main main~1",
    "stash": "git stash drop -q",
}
REFTABLE = 'git worktree remove "$WT"; git refs migrate --ref-format=reftable; git worktree add -q "$WT" task'


def wait_for_notices(lab, number):
    return wait_for(lambda: len(found := lab.journal("notice")) >= number and found, f"{number} notice(s)")


def doctors_notices(lab):
    return [line for line in lab.guard("doctor", status=None).stdout.splitlines() if f"In {lab.main}, " in line]


def test_each_notice_names_its_writer_and_a_command_that_mends_it(lab):
    lab.sh(HISTORY)
    with guarded(lab, "revert") as other:
        for number, (event, act) in enumerate(ACTS.items(), 1):
            if event == "stash":
                lab.sh("echo unsaved >> file; git stash -q", other)
                lab.settle()
            lab.sh(act, lab.worktree)
            notice = wait_for_notices(lab, number)[-1]
            assert (notice["event"], notice["writer"]["worktree"], notice["alert"]) == (event, str(lab.worktree), True)
            assert len(wait_for(lambda: doctors_notices(lab))) == 1
            lab.sh(COMMIT, other)
            lab.sh(re.sub("^To mend it, run: ", "", notice["fix"]))
            assert doctors_notices(lab) == []
        lab.sh("git stash pop -q; grep -q unsaved file", other)
        lab.settle()
    assert len(lab.journal("notice")) == len(ACTS) and lab.incidents() == []


def test_an_agents_commits_that_got_past_the_checks_are_named(lab):
    lab.sh("cp .git/hooks/commit-msg .git/hooks/pre-push")
    plumbed = "$(git commit-tree HEAD^{tree} -p HEAD -m plumbed)"
    harmless = f"""{COMMIT}; git push -q origin task; git push -q --no-verify origin task
        git update-ref refs/snapshot {plumbed}; git -c core.hooksPath="$G/hooks" commit -q --allow-empty -m pinned
        git reset -q $(git rev-parse HEAD); git push -q origin task"""
    acts = [
        (f"{COMMIT}; {COMMIT}; git push -q --no-verify origin task", 2),
        (f'{COMMIT}; git send-pack "$TOP/origin.git" task', 1),
        (f"git update-ref refs/heads/task {plumbed}", 1),
        (f"git push -qu origin task; {COMMIT}; git push -q --no-verify", 1),
    ]
    if GIT_VERSION < (2, 54):
        acts.append(("git -c core.hooksPath=/dev/null commit -q --allow-empty -m unhooked", 1))
    with guarded(lab):
        lab.sh(f"{COMMIT} --no-verify; git push -q --no-verify")
        lab.sh(harmless, lab.worktree, env={"AI_AGENT": "claude"})
        for number, (act, count) in enumerate(acts, 1):
            lab.sh(act, lab.worktree, env={"AI_AGENT": "claude"})
            notice = wait_for_notices(lab, number)[-1]
            assert notice["commits"] == lab.sh(f"git rev-list -{count} task").stdout.split(), notice
            assert (notice["event"], notice["writer"]["agent"]) == ("unchecked", "claude")
        lab.settle()
    assert [notice["alert"] for notice in lab.journal("notice")] == [True, False, True, False, False][: len(acts)]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("others", "entries", "written_at", "own"),
    [
        pytest.param([(100.2, 100.399)], {"other": 100}, 100.398, [], id="one just before it"),
        pytest.param([(100.6, None)], {"other": 100}, 100.7, [], id="one after it that still runs"),
        pytest.param([(100.6, 101.01)], {"other": 100}, 100.99, [], id="one after it that ends in the next second"),
        pytest.param([(100.6, 101.2)], {"other": 101, "own": 100}, 101.1, ["own"], id="one that logs in the next"),
        pytest.param([(100.6, 101.01), (101.2, 101.4)], {"third": 101, "other": 100}, 101.3, [], id="two after it"),
        pytest.param([(100.6, 101.01)], {"unseen": 101, "other": 100}, 101.3, [], id="one whose trace is yet to come"),
        pytest.param([(100.2, 100.41), (100.6, 100.8)], {"after": 100, "before": 100}, 100.7, [], id="on both sides"),
        pytest.param([(100.2, 100.399)], {"own": 100, "other": 100}, 100.49, ["own"], id="both in one second"),
    ],
)
def test_a_push_is_not_blamed_for_what_another_sent_in_its_second(tmp_path, others, entries, written_at, own):
    process = Process(1, ("git", "push"), "/app", {}, ())
    push, *recent = (Trace(process, "push", *times, succeeded=True) for times in [(100.4, 100.5), *others])
    (reflog := tmp_path / "reflog").touch()
    os.utime(reflog, (written_at, written_at))
    updates = [Update("origin/task", second, commit, "update by push") for commit, second in entries.items()]
    assert [update.commit for update in _logged_by(push, updates, str(reflog), [push, *recent])] == own


@pytest.mark.quick
def test_an_entry_dated_by_a_lagging_clock_is_still_its_commands(tmp_path):
    commit = Trace(Process(1, ("git", "commit"), "/app", {}, ()), "commit", 100.002, 100.02, succeeded=True)
    (reflog := tmp_path / "reflog").touch()
    os.utime(reflog, (100.01, 100.01))
    updates = [Update("HEAD", 99, "own", "commit: work")]
    assert _logged_by(commit, updates, str(reflog), [commit]) == updates


def test_the_owners_doing_and_ones_own_stash_are_no_notice(lab):
    lab.sh(HISTORY)
    with guarded(lab):
        lab.sh("git fetch -q --depth=1 origin main; git sparse-checkout set docs")
        lab.sh("echo more >> file; git stash -q; git stash pop -q; git stash -q", lab.worktree)
        lab.sh('git stash drop -q; git worktree remove "$TOP/other"')
        lab.sh("git replace task main", lab.worktree)
        assert [notice["event"] for notice in wait_for_notices(lab, 1)] == ["replace"]


@pytest.mark.skipif(GIT_VERSION < (2, 48), reason="this git cannot migrate to reftable")
def test_notices_and_the_primarys_head_with_reftable(lab):
    lab.sh(f"{HISTORY}; {REFTABLE}")
    with guarded(lab):
        lab.sh(ACTS["replace"], lab.worktree)
        assert wait_for_notices(lab, 1)[0]["event"] == "replace"
        lab.sh('git -C "$MAIN" switch -qc elsewhere', lab.worktree)
        assert "HEAD was moved to elsewhere" in wait_for(lambda: lab.journal("activity"))[0]["detail"]


@pytest.mark.quick
def test_a_live_worktree_that_was_pruned_is_told_of_and_comes_back(lab):
    with guarded(lab):
        lab.sh("git switch -qc renamed; echo unsaved >> file", lab.worktree)
        lab.sh(f"{COMMIT}; git replace HEAD HEAD~1", lab.worktree)
        wait_for_notices(lab, 1)  # so the watcher has seen the new branch
        lab.sh('git replace -d renamed; mv "$WT" "$TOP/unmounted"; git worktree prune; mv "$TOP/unmounted" "$WT"')
        assert f"guard workspace repair {lab.worktree}" in wait_for_notices(lab, 2)[-1]["fix"]
        assert f"{lab.worktree} is broken" in lab.guard("doctor", status=1).stdout
        assert "is broken" in lab.guard("verify", cwd=lab.worktree, status=3).stderr
        lab.guard("workspace", "repair", cwd=lab.worktree)
        assert lab.sh("git branch --show-current; git status --short", lab.worktree).stdout == "renamed\n M file\n"
        lab.settle()
        assert lab.findings() == lab.incidents() == [] and "is broken" not in lab.guard("doctor", status=None).stdout
