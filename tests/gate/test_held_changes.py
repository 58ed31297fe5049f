"""A held change is probably the owner's own. The gate asks a person about it, and sends an agent to ask."""

import pytest
from guarded import COMMIT, change, guarded


def test_one_answer_keeps_the_whole_install_and_commits(lab):
    with guarded(lab, "revert"):
        lab.sh("git config user.email me@example.com; git config alias.st status; git config pull.rebase true")
        lab.settle()
        status, screen = lab.at_terminal(COMMIT, ("[S]top?", "y"))
        assert status == 0 and "probably by you" in screen and "By the owner" in screen
        assert "It can put me@example.com on this commit" in screen
        assert lab.findings() == []
    assert lab.sh("git log -1 --format=%ae").stdout == "me@example.com\n"


def test_the_answer_does_not_settle_what_another_worktree_wrote(lab):
    with guarded(lab):
        change(lab, "git config alias.planted status", lab.worktree)
        change(lab, "git config user.email me@example.com", lab.main)
        assert lab.at_terminal(COMMIT, ("[S]top?", "y"))[0] == 0
        assert [finding["key"] for finding in lab.findings()] == ["alias.planted"]


@pytest.mark.quick
def test_an_agent_is_told_to_ask_the_user(lab):
    with guarded(lab, "revert"):
        change(lab, "git config user.email test@example.com", lab.main)
        said = lab.sh(f"fake-agent {COMMIT}", lab.worktree, status=1).stderr
    assert "probably the user's own change" in said and "ask the user" in said
    assert "guard restore" not in said and "git -c" not in said
