"""`workspace remove`, `workspace repair`, and what `workspace new` sets and warns of."""

import json
from pathlib import Path

import pytest
from workspace_lab import running

COMMIT = "git commit -q --allow-empty -m work"
PRUNE = 'mv "$WT" "$TOP/unmounted"; git worktree prune; mv "$TOP/unmounted" "$WT"'


def new(lab, *options):
    return Path(lab.guard("workspace", "new", "job", *options).stdout.strip())


@pytest.mark.parametrize("options", [(), ("--clone", "reference")], ids=["worktree", "clone"])
def test_remove_takes_unsaved_work_to_the_trash(protected, options):
    place = new(protected, *options)
    commit = protected.sh(f"{COMMIT}; git rev-parse HEAD; echo draft > notes; echo more >> file", place).stdout.strip()
    status, _ = protected.at_terminal("guard workspace remove job", ("Remove it?", "n"))
    assert status == 4 and place.exists()
    trash = Path(json.loads(protected.guard("workspace", "remove", "job", "--yes", "--json").stdout)["trash"])
    assert not place.exists()
    assert [(trash / "files" / name).read_text() for name in ("notes", "file")] == ["draft\n", "one\nmore\n"]
    protected.sh(f'git --git-dir "{trash}/commits.git" cat-file -e {commit}')


@pytest.mark.parametrize(
    ("options", "work", "status"),
    [
        ((), "echo draft > notes", 4),
        (("--clone", "full"), COMMIT, 4),
        ((), COMMIT, 0),
        (("--clone", "full"), ":", 0),
    ],
)
def test_without_a_terminal_work_that_only_the_trash_would_have_needs_yes(protected, options, work, status):
    protected.sh(work, place := new(protected, *options))
    said = protected.guard("workspace", "remove", "job", status=status).stderr
    assert place.exists() == ("--yes" in said) == bool(status)


def test_remove_leaves_a_workspace_that_is_in_use(protected):
    place = new(protected)
    with running(protected, place):
        assert "in use" in protected.guard("workspace", "remove", "job", status=4).stderr
    assert "no workspace named" in protected.guard("workspace", "remove", "other", status=2).stderr


def test_without_a_watcher_repair_goes_by_the_name_and_otherwise_asks(lab):
    lab.protect()
    lab.sh(f"git branch spare; {PRUNE}")
    assert "on task" in lab.guard("workspace", "repair", lab.worktree).stdout
    assert "not broken" in lab.guard("workspace", "repair", lab.worktree).stdout
    lab.sh(f"git branch -m task renamed; {PRUNE}")
    assert "renamed" in lab.guard("workspace", "repair", lab.worktree, status=3).stderr
    assert "Nothing was changed" in lab.guard("workspace", "repair", lab.worktree, "--branch", "main", status=3).stderr
    lab.guard("workspace", "repair", lab.worktree, "--branch", "renamed")
    assert lab.sh("git status --short --branch", lab.worktree).stdout == "## renamed\n"


@pytest.mark.parametrize("setup", [":", "git config core.bare true"], ids=["usual", "bare"])
def test_an_identity_holds_in_that_workspace_alone(lab, setup):
    lab.sh(setup)
    lab.guard("protect", "--yes")
    place = new(lab, "--identity", " Ada Bot < ada@example.com > ")
    authors = [lab.sh(f"{COMMIT}; git log -1 --format='%an <%ce>'", each).stdout for each in (place, lab.worktree)]
    assert authors == ["Ada Bot <ada@example.com>\n", "Owner <owner@example.com>\n"]
    lab.guard("verify", "--min-severity", "high")
    assert "Name <address>" in lab.guard("workspace", "new", "x", "--identity", "ada@example.com", status=2).stderr


def test_an_identity_is_silent_only_in_the_workspace_that_it_was_given_to(lab):
    lab.protect()
    place = lab.guard("workspace", "new", "job", "--identity", "Bot <bot@example.com>").stdout.strip()
    lab.sh(f'git worktree move "{place}" "$TOP/moved"')
    assert lab.findings() == []
    lab.sh('cp "$G/worktrees/app-job/guard-workspace" "$G/worktrees/app-task/"')
    lab.sh("git config --worktree user.email bot@example.com", lab.worktree)
    lab.sh('git -C "$TOP/moved" config --worktree user.name Other')
    assert sorted((f["key"], f["severity"]) for f in lab.findings()) == [("user.email", "high"), ("user.name", "high")]


def test_new_and_doctor_say_where_the_approved_hooks_will_not_run(lab):
    lab.sh('mkdir .hooks "$WT/.hooks"; cp "$G/hooks/commit-msg" .hooks/; git config core.hooksPath .hooks')
    lab.protect()
    assert f"commit-msg will not run in {lab.main}-job" in lab.guard("workspace", "new", "job").stderr
    assert f"commit-msg will not run in {lab.worktree}" in lab.guard("doctor", status=1).stdout
