"""The gate stops the writer, and those whom a change affects."""

import json

import pytest
from guarded import COMMIT, change, guarded


@pytest.mark.quick
def test_a_destination_stops_everyones_pushes_and_only_its_writers_commits(lab):
    with guarded(lab) as other:
        incident = change(lab, 'git config remote.origin.pushurl "$TOP/elsewhere.git"', lab.worktree)
        assert incident["findings"][0]["reach"] == {"checkouts": "all", "alters": ["push"]}
        lab.sh('git init -q --bare "$TOP/elsewhere.git"')
        lab.sh("git push -q origin other", other, status=1)
        assert lab.sh(f"fake-agent {COMMIT}", other).stderr == ""
        assert f"guard restore {incident['id']}" in lab.sh(f"fake-agent {COMMIT}", lab.worktree, status=1).stderr


def test_an_upstream_stops_only_the_pushes_of_its_branch(lab):
    with guarded(lab) as other:
        change(lab, "git config branch.main.remote .", lab.worktree)
        lab.sh("git push -q origin other", other)
        lab.sh(f"{COMMIT}; git push -q origin main", status=1)


def test_the_owners_alias_and_a_preference_stop_nobody_and_stay(lab):
    with guarded(lab, "revert"):
        assert change(lab, "git config alias.st status", lab.main)["action"] == "held"
        assert change(lab, "git config pull.rebase true", lab.worktree)["action"] == "logged"
        assert lab.sh(f"fake-agent {COMMIT}", lab.worktree).stderr == ""
        lab.guard("workspace", "new", "job")
        clone = lab.guard("workspace", "new", "copy", "--clone", "full").stdout.strip()
        assert lab.holds("git config pull.rebase && git config alias.st")
        assert not lab.holds("git config alias.st", clone)


def test_a_preference_makes_nothing_tampered(lab):
    lab.protect()
    lab.sh("git config pull.rebase true")
    said = lab.guard("verify", status=1).stdout + lab.guard("status").stdout + lab.guard("status", "--json").stdout
    assert "1 harmless change" in said and "tampered" not in said
    assert "clean" not in lab.guard("verify", "--min-severity", "HIGH").stdout
    lab.sh("git config user.name Other")
    report = json.loads(lab.guard("verify", "--json", "--min-severity", "high", status=1).stdout)
    assert [finding["key"] for finding in report["repos"][0]["findings"]] == ["user.name"]


def test_a_hook_for_checkouts_stops_a_new_workspace(lab):
    lab.protect()
    lab.sh('cp "$PLANT" "$G/hooks/post-checkout"')
    assert "post-checkout" in lab.guard("workspace", "new", "job", status=4).stderr


def test_the_writer_alone_is_told_once_what_was_undone(lab):
    with guarded(lab, "revert") as other:
        change(lab, "git config core.pager planted", lab.worktree)
        assert lab.sh(COMMIT, other).stderr == ""
        assert "undid what was changed from here: core.pager added" in lab.sh(COMMIT, lab.worktree).stderr
        assert lab.sh(COMMIT, lab.worktree).stderr == ""


def test_a_push_to_a_remote_that_nobody_approved_is_the_owners_alone(lab):
    lab.sh('git clone -q --bare . "$TOP/fork.git"')
    with guarded(lab, "revert"):
        change(lab, 'git remote add fork "$TOP/fork.git"', lab.worktree)
        lab.sh("git fetch -q fork", lab.worktree)
        for push, cwd in (
            ("git push -q fork", lab.worktree),
            ('git push -q "$TOP/fork.git"', lab.worktree),
            ("fake-agent git push -q fork", lab.main),
        ):
            assert "Nobody has approved" in lab.sh(f"{push} HEAD:refs/heads/new", cwd, status=1).stderr
        for approved in ("origin", '"$TOP/origin.git"', '"file://$TOP/origin.git/"', "."):
            lab.sh(f"{COMMIT}; fake-agent git push -q {approved} task:refs/heads/fine", lab.worktree)
        lab.sh("git push -q fork main:refs/heads/owners")
        lab.guard("accept", "--yes")
        lab.sh("git push -q fork task:refs/heads/new", lab.worktree)


def test_the_second_refusal_of_a_key_suggests_a_rule_for_every_repository(lab):
    lab.sh('git clone -q "$TOP/origin.git" "$TOP/second"')
    lab.guard("protect", "--yes", ".", lab.top / "second")
    lab.sh("git config commit.cleanup verbatim")
    assert "--always" not in lab.sh(COMMIT, status=1).stderr
    assert "guard accept --always commit.cleanup" in lab.sh(COMMIT, status=1).stderr
    known = len([entry for entry in lab.journal() if entry.get("alert")])
    said = lab.guard("accept", "--yes", "--always", "commit.cleanup", "--everywhere").stdout
    assert "Changes to commit.cleanup are allowed from now on, in 2 repositories" in said
    assert len([entry for entry in lab.journal() if entry.get("alert")]) == known + 1
    lab.sh(f"git config commit.cleanup strip; {COMMIT}", lab.top / "second")
    lab.guard("accept", "--yes", "--forget", "commit.cleanup", "--everywhere")
    lab.sh("git config commit.cleanup scissors", lab.top / "second")
    assert lab.findings(lab.top / "second")[0]["key"] == "commit.cleanup"
