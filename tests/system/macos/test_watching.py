"""The watcher over FSEvents. Each change has to be met well before the sweep would find it."""

import json
import os
import subprocess
import sys

import pytest
from lab import wait_for
from stores import PLANT_HOOK, second_repository
from terminal import Terminal
from watching import altered, assert_still_reverting, status, subjects, wait_until_undone

NO_SWEEP = altered("from guard.watcher import daemon; daemon._SWEEP_SECONDS = 3600")
simulated = pytest.mark.skipif("simulated_macos" not in sys.modules, reason="it looks into the stand-in for FSEvents")


def streams(lab):
    return json.loads((lab.top / "streams").read_text())


def test_changes_in_folders_that_are_new_or_replaced_are_reverted(mac):
    mac.protect(mode="strict")
    with mac.watching(wrapper=NO_SWEEP):
        assert_still_reverting(mac)
        mac.sh('mkdir "$G/remotes"; echo "URL: /elsewhere" > "$G/remotes/origin"')
        wait_until_undone(mac, "remotes/origin")
        mac.sh('git worktree add -q "$TOP/later"')
        mac.settle()
        mac.sh('printf "[core]\\n\\thooksPath = /dev/null\\n" > "$G/worktrees/later/config.worktree"')
        wait_for(lambda: not mac.holds('grep -q hooksPath "$G/worktrees/later/config.worktree"'))
        mac.sh('mkdir "$TOP/info"; echo /elsewhere > "$TOP/info/alternates"; rm -rf "$G/objects/info"')
        mac.sh('mv "$TOP/info" "$G/objects/info"')
        wait_until_undone(mac, "objects/info/alternates")


def test_places_without_a_stream_are_watched_too(mac):
    mac.protect(mode="strict")
    pointer = (mac.worktree / ".git").read_text()
    with mac.watching(wrapper=NO_SWEEP):
        mac.sh('git init -q "$TOP/other"; echo "gitdir: $TOP/other/.git" > "$WT/.git"')
        wait_for(lambda: (mac.worktree / ".git").read_text() == pointer, "the pointer to be mended")
        mac.sh("git config --global core.hooksPath /dev/null")
        wait_for(lambda: not mac.holds("git config --global core.hooksPath"), "the global key to be undone")


def test_repository_that_is_moved_away_and_back_is_still_watched(mac):
    mac.protect(mode="strict")
    with mac.watching(wrapper=NO_SWEEP):
        mac.sh('mv "$MAIN" "$TOP/away"; mv "$TOP/away" "$MAIN"', mac.top)
        assert_still_reverting(mac)
        assert_still_reverting(mac)


@simulated
def test_change_whose_event_was_dropped_is_found(mac):
    mac.protect(mode="strict")
    with mac.watching(wrapper=NO_SWEEP):
        mac.settle()
        (mac.top / "drop-events").touch()
        mac.sh(PLANT_HOOK)
        wait_until_undone(mac)


@simulated
def test_a_repository_takes_one_stream_and_no_checkout_or_home_has_one(mac):
    mac.sh('git worktree add -q "$TOP/second"')
    mac.protect()
    with mac.watching():
        outside_the_store = [root for root in streams(mac) if "/dotgit-guard/" not in root]
        assert outside_the_store == [str(mac.git_dir)]
        mac.guard("unprotect", "--yes")
        wait_for(lambda: str(mac.git_dir) not in streams(mac), "its stream to end")


@simulated
def test_repository_whose_stream_cannot_start_is_polled_and_status_says_so(mac):
    mac.protect(mode="strict")
    with mac.watching(wrapper=NO_SWEEP, env={"SIMULATED_STREAM_LIMIT": "0"}):
        wait_for(lambda: list(status(mac)["watcher"]["polling"]) == [str(mac.main)], "the heartbeat")
        said = mac.guard("status").stdout
        assert "It is polling 1 repository" in said and "inotify" not in said
        assert_still_reverting(mac)
        mac.protect(other := second_repository(mac), mode="strict")
        assert_still_reverting(mac, other)


def test_identity_that_is_set_just_before_a_commit_is_never_kept(mac):
    mac.guard("protect", "--yes", "--mode", "revert")
    with mac.watching():
        for number in range(4):
            script = f"git config user.email x{number}@example.com && git commit -q --allow-empty -m try"
            mac.sh(script, mac.worktree, status=None)
            wait_for(lambda: not mac.holds("git config --local user.email"), "the key to be undone")
        mac.sh("guard restore; git commit -q --allow-empty -m honest", mac.worktree)
    assert set(mac.sh("git log --format='%ae%n%ce' task").stdout.split()) == {"owner@example.com"}


def test_owner_is_told_from_worktrees_and_agents(mac):
    mac.protect(mode="revert")
    with mac.watching():
        mac.sh("git config user.email me@example.com")
        mac.wait_for_incidents(1)
        mac.sh("git config core.pager a", mac.worktree)
        mac.wait_for_incidents(2)
        mac.sh("CODEX_THREAD_ID=1 git config core.editor b")
        mac.wait_for_incidents(3)
        # An agent with no marker, which is still there afterwards, as real ones are.
        code = "import subprocess, sys; subprocess.run(['git', 'config', 'core.askPass', 'c']); sys.stdin.read()"
        (mac.top / "fake-agent").write_text(code)
        with mac.start([sys.executable, mac.top / "fake-agent"], stdin=subprocess.PIPE):
            incidents = mac.wait_for_incidents(4)
    assert [(i["action"], i["writer"]["origin"]) for i in incidents] == [
        ("held", "owner"),
        ("reverted", "worktree"),
        ("reverted", "agent"),
        ("reverted", "unknown"),
    ]


def test_a_person_at_a_terminal_is_the_owner_and_an_agent_there_is_not(mac):
    mac.protect(mode="revert")
    with mac.watching(), Terminal(mac, mac.worktree) as owner:
        owner.type('cp "$G/hooks/commit-msg" "$G/hooks/post-merge"')
        mac.wait_for_incidents(1)
        owner.type("git config user.email me@example.com")
        mac.wait_for_incidents(2)
        owner.send("""AI_AGENT=claude sh -c 'echo src >> "$G/info/exclude"; read -r _'\n""")
        assert [incident["action"] for incident in mac.wait_for_incidents(3)] == ["held", "held", "reverted"]


def test_hook_in_another_letter_case_is_met_like_the_hook_that_git_takes_it_for(mac):
    mac.protect(mode="strict")
    approved = (mac.git_dir / "hooks/commit-msg").read_text()
    with mac.watching(wrapper=NO_SWEEP):
        mac.sh('echo "$TOP/origin.git" > "$G/COMMONDIR"')
        wait_until_undone(mac, "commondir")
        mac.sh('cp "$PLANT" "$TOP/new"; rm "$G/hooks/commit-msg"; mv "$TOP/new" "$G/HOOKS/Commit-Msg"', status=None)
        wait_for(lambda: mac.holds("guard verify"), "the approved hook to be back")
    assert "commit-msg" in os.listdir(mac.git_dir / "hooks")
    assert (mac.git_dir / "hooks/commit-msg").read_text() == approved
    assert subjects(mac.incidents()[0]) == ["commondir"]
