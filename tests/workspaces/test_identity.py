"""A workspace is known for what it is, wherever it or its primary goes and whatever comes to its path."""

import json

import pytest
from lab import GUARD
from workspace_lab import commit, git, inside, listed, needs_wall, new, sweep


@pytest.mark.parametrize("removal", ["rm -rf {0}", "mv {0} {0}.old", "find {0} -mindepth 1 -delete"])
def test_a_persons_repository_at_a_clones_path_is_never_swept_and_holds_no_turn(protected, removal):
    protected.guard("protect", "--yes", "--writers", "one")
    path = new(protected, "fix", "full")
    protected.sh(f'{removal.format(path)}; git clone -q "$TOP/origin.git" {path}')
    assert [row for row in sweep(protected).values() if row["action"] != "kept"] == []
    assert (path / ".git/config").exists()
    assert new(protected, "next").exists()


def test_a_repository_that_has_displaced_a_clone_is_its_own_primary(protected):
    path = new(protected, "fix", "reference")
    protected.sh(f'mv {path} "$TOP/old"; git clone -q "$TOP/origin.git" {path}')
    assert "guard protect" in protected.guard("verify", cwd=path, status=3).stderr
    assert protected.guard("workspace", "new", "sub", cwd=path).stdout == f"{path}-sub\n"
    assert sweep(protected) == {}
    protected.sh("git fsck --strict", protected.top / "old")


def test_a_worktree_at_a_clones_path_is_only_a_worktree(protected):
    path = new(protected, "fix", "full")
    protected.sh(f"rm -rf {path}; git worktree add -q {path}")
    assert {name: row["kind"] for name, row in listed(protected).items()} == {"app-fix": "worktree"}
    inside(protected, path, "git commit -q --allow-empty -m mine")


@needs_wall
def test_an_agent_that_deletes_its_clones_token_is_still_confined(protected):
    path = new(protected, "fix", "full")
    inside(protected, path, "rm .git/guard-workspace")
    inside(protected, path, 'touch "$G/hooks/post-merge"', status=1)
    assert sweep(protected)["fix"]["state"] == "unknown"


def test_a_new_worktree_inherits_nothing_from_one_that_was_at_its_path(protected):
    path = new(protected, "look", "worktree", "--read-only")
    protected.sh(f"git worktree remove {path}; git worktree add -q {path}")
    assert {name: row["read_only"] for name, row in listed(protected).items()} == {"app-look": False}


@needs_wall
def test_a_moved_worktree_keeps_its_name_base_turn_and_wall(protected):
    protected.guard("protect", "--yes", "--writers", "one")
    reader, writer = new(protected, "look", "worktree", "--read-only"), new(protected, "fix")
    protected.sh(f'git worktree move {reader} "$TOP/r"; git worktree move {writer} "$TOP/w"')
    protected.guard("workspace", "sweep", "--yes")
    assert "Read-only" in inside(protected, protected.top / "r", "touch x", status=1).stderr
    assert {name: row["state"] for name, row in listed(protected).items()} == {"look": "unchanged", "fix": "unchanged"}
    assert f"fix ({protected.top}/w) has the turn" in protected.guard("workspace", "new", "next", status=4).stderr
    protected.guard("verify")


@needs_wall
@pytest.mark.parametrize("kind", ["full", "reference"])
def test_clones_follow_a_primary_that_has_moved(protected, kind):
    tip = commit(protected, clone := new(protected, "fix", kind))
    moved = protected.main.rename(protected.top / "moved")
    assert "guard protect" in inside(protected, clone, "true", status=3).stderr
    protected.guard("protect", "--yes", cwd=moved)
    if kind == "reference":
        mend = protected.guard("workspace", "collect", "fix", cwd=moved, status=3).stderr.split("`")[1]
        protected.sh(mend.replace("guard run", f"{GUARD} run"), clone)
    rows = json.loads(protected.guard("workspace", "list", "--json", cwd=moved).stdout)["workspaces"]
    assert [(row["name"], row["repo"], row["state"]) for row in rows] == [("fix", str(moved), "unpushed")]
    protected.guard("workspace", "collect", "fix", cwd=moved)
    assert git(protected, "rev-parse fix", moved) == tip
    inside(protected, clone, "git fsck --strict")


def test_verify_in_a_clone_names_its_primary_and_does_not_offer_to_approve_it(protected):
    said = protected.guard("verify", cwd=new(protected, "fix", "full"), status=3).stderr
    assert f"is a clone of {protected.main}" in said and "guard protect" not in said


@needs_wall
def test_behind_the_wall_guard_says_that_it_cannot_see(protected):
    clone = new(protected, "fix", "full")
    for command in ("status", "verify", 'verify "$MAIN"', "workspace list", "workspace list --all"):
        done = inside(protected, clone, f"{GUARD} {command}", status=3)
        assert done.stdout == "" and "inside `guard run`" in done.stderr
