"""An answer, a pass or a standing change settles what it is about, and nothing beside it."""

import pytest
from guarded import COMMIT, guarded
from judging import ask
from lab import write_script

AS_BOT = "fake-agent git -c user.email=bot@example.org commit -q --allow-empty -m work"
SUBMODULE = 'git submodule -q add "$TOP/origin.git" lib; git commit -qm lib; git init -q --bare "$TOP/fork.git"'


@pytest.mark.parametrize("words", ["--always {}", "{} --always", "--always identity:bot@example.org"])
def test_allowing_an_address_approves_no_finding(lab, words):
    lab.protect(gate=True)
    lab.sh(AS_BOT, lab.worktree, status=1)
    refused = lab.incidents()[-1]["id"]
    lab.sh("git config remote.elsewhere.url /elsewhere", lab.worktree)
    lab.guard("accept", "--yes", *words.format(refused).split())
    lab.sh(AS_BOT, lab.worktree)
    assert [finding["key"] for finding in lab.findings()] == ["remote.elsewhere.url"]


def test_a_pass_for_a_push_lets_no_commit_through(lab):
    lab.sh("cp .git/hooks/commit-msg .git/hooks/pre-push")
    lab.protect(gate=True)
    push = "git push --no-verify origin task"
    assert ask(lab, "PreToolUse", push)
    lab.guard("accept", "--yes", lab.incidents()[-1]["id"])
    assert ask(lab, "PreToolUse", push) == ""
    assert "refused" in lab.sh(f"fake-agent {push}; {AS_BOT} --no-verify", lab.worktree, status=1).stderr


def test_doing_without_a_lost_check_does_not_let_in_what_was_to_be_ignored(lab):
    write_script(lab.top / "check", "exit 0")
    lab.protect(mode="revert", gate=True)
    lab.sh('echo prod.env >> "$G/info/exclude"; mv "$TOP/check" "$G/hooks/pre-commit"', lab.worktree)
    with lab.watching():
        (incident,) = lab.wait_for_incidents()
        assert len(incident["findings"]) == 2
        assert lab.at_terminal(COMMIT, ("[S]top?", "n"), cwd=lab.worktree)[0] == 0
        lab.sh(COMMIT, lab.worktree)
        assert "prod.env" in lab.sh(f"echo secret > prod.env; git add -A; {COMMIT}", lab.worktree, status=1).stderr


def test_a_new_remote_in_a_submodule_stops_an_agents_push_only_there(lab):
    lab.sh(f'{SUBMODULE}; git remote add fork "$TOP/fork.git"')
    lab.protect(gate=True)
    lab.sh('git init -q --bare "$TOP/elsewhere.git"; git -C lib remote add fork "$TOP/elsewhere.git"')
    lab.sh("fake-agent git push -q fork task", lab.worktree)
    assert "Nobody has approved fork" in lab.sh("fake-agent git -C lib push -q fork HEAD", status=1).stderr


def test_the_owner_pushes_from_the_primarys_submodule_as_from_the_primary(lab):
    lab.sh(SUBMODULE)
    lab.protect(gate=True)
    lab.sh('cd lib; git remote add fork "$TOP/fork.git"; git push -q fork HEAD')
    lab.sh('git -C "$TOP/fork.git" rev-parse main')


def test_after_a_pause_a_held_change_stops_only_what_it_alters(lab):
    with guarded(lab, "revert"):
        lab.guard("pause", "--yes", "10m")
        lab.sh("git -C app config alias.mine status", lab.top)
        (incident,) = lab.wait_for_incidents()
        assert (incident["action"], incident["writer"]["origin"]) == ("held", "unknown")
        lab.guard("resume")
        lab.sh(f"fake-agent {COMMIT}; fake-agent git push -q origin task", lab.worktree)
