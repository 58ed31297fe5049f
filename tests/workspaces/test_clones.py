import json
import os

import pytest
from lab import write_script
from workspace_lab import BOOBY_TRAP, CLONES, commit, git, inside, listed, needs_wall, new, sweep

LFS = """
git lfs install; git lfs track '*.bin'; head -c 3000 /dev/urandom > old.bin
git add .; git commit -qm large; git push -q
"""


@pytest.mark.parametrize("kind", CLONES)
def test_a_clone_has_the_approved_hooks_identity_and_remote(lab, kind):
    write_script(lab.git_dir / "hooks/commit-msg", 'echo "Checked: yes" >> "$1"')
    lab.sh("""
        git config user.name 'Work Name'; git config remote.origin.url ../origin.git; git tag v1
        printf '[user]\\nemail = work@example.com\\n' > ~/work; git config --global "includeIf.gitdir:$G.path" ~/work
        printf '[project]\\nanswer = 42\\n' > shared.cfg; git config include.path ../shared.cfg
        echo '*.log' >> .git/info/exclude
    """)
    lab.guard("protect", "--yes")
    clone = new(lab, "fix", kind)
    commit(lab, clone)
    lab.sh("touch a.log; git push -q origin fix", clone)
    assert git(lab, "log -1 --format='%an %ae %B'", clone) == "Work Name work@example.com Write work\nChecked: yes"
    assert git(lab, "config project.answer", clone) == "42"
    assert git(lab, "status --short", clone) == ""
    assert git(lab, "rev-parse origin/HEAD main@{u} v1", clone).split() == [git(lab, "rev-parse main")] * 3


def with_work_settings(lab, scope="--global"):
    write_script(lab.home / "hooks/commit-msg", 'echo Scanned >> "$1"')
    lab.sh(f"""
        git config -f ~/work core.hooksPath '~/hooks'; git config -f ~/work core.sshCommand 'ssh -i work'
        git config -f ~/work url.git@work:.insteadOf git@host:; git config -f ~/work "includeIf.gitdir/i:$G.path" token
        git config -f ~/token http.extraHeader secret; git config {scope} "includeIf.gitdir:$MAIN/.path" ~/work
    """)


@pytest.mark.parametrize("scope", ["--global", "--local"])
def test_a_clone_gets_what_conditional_includes_give_the_primary(lab, scope):
    with_work_settings(lab, scope)
    lab.protect()
    commit(lab, clone := new(lab, "fix", "full"))
    assert git(lab, "log -1 --format=%B", clone) == "Write work\nScanned"
    settings = "config --get-regexp 'sshcommand|insteadof|extraheader'"
    assert git(lab, settings, clone) == git(lab, settings)
    assert "secret" not in (clone / ".git/config").read_text()


def test_a_conditional_include_gives_a_clone_no_more_than_it_gives_the_primary(lab):
    with_work_settings(lab)
    lab.sh("""
        git config -f ~/work project.local work; git config project.local own
        git config -f ~/work project.later work; git config --global project.later global
        git config -f ~/other project.other yes; git config --global includeIf.gitdir:/elsewhere/.path other
        git config -f ~/main project.main yes; git config --global includeIf.onbranch:main.path main
    """)
    lab.protect()
    lab.sh("git config core.sshCommand unapproved")
    clone = new(lab, "fix", "full")
    keys = ("project.local", "project.later", "project.other", "project.main", "core.sshCommand")
    values = [git(lab, f"config --default unset {key}", clone) for key in keys]
    assert values == ["own", "global", "unset", "unset", "ssh -i work"]


def test_a_clone_signs_where_the_primary_does_by_a_key_without_a_value(lab):
    lab.sh("""
        printf '[tag]\\ngpgsign\\n' > ~/main; git config --global includeIf.onbranch:main.path main
    """)
    lab.protect()
    assert git(lab, "config --type bool tag.gpgsign", new(lab, "fix", "full")) == "true"


@needs_wall
def test_behind_the_wall_a_conditional_include_holds_and_cannot_be_written(lab):
    with_work_settings(lab)
    lab.protect()
    clone = new(lab, "fix", "full")
    assert "Scanned" in inside(lab, clone, "git commit -q --allow-empty -m work; git log -1").stdout
    inside(lab, clone, "touch ~/work", status=1)


def test_a_clone_does_not_depend_on_the_primarys_gate(protected):
    clone = new(protected, "fix", "reference")
    protected.sh("git config core.fsmonitor /bin/false")
    done = protected.sh("git commit -q --allow-empty -m mine; git push -q origin fix", clone)
    assert done.stderr == ""
    assert not protected.holds("grep -rIl guard-gate .git", clone)


@pytest.mark.needs("husky")
def test_husky_runs_in_a_clone_without_the_gate(lab):
    write_script(lab.main / ".husky/pre-push", 'echo "$PWD" >> "$TOP/calls"')
    lab.sh('git add .; git commit -qm husky; git push -q; husky; git config core.hooksPath "$MAIN/.husky/_"')
    lab.guard("protect", "--yes")
    clone = new(lab, "fix", "reference")
    assert lab.sh("git push -q origin fix", clone).stderr == ""
    assert (lab.top / "calls").read_text() == f"{clone}\n"
    assert sweep(lab)["fix"]["action"] == "removed"


@pytest.mark.parametrize(
    "setup",
    [
        'git config core.hooksPath "$G/hooks"; cp "$TOP/hook" .git/hooks/pre-push',
        'ln -s "$TOP/hook" .git/hooks/pre-push',
        'mkdir .git/hooks/lib; cp "$TOP/hook" .git/hooks/lib; ln -s lib/hook .git/hooks/pre-push',
    ],
    ids=["absolute hooksPath", "link out", "link within"],
)
def test_a_hook_that_shares_its_place_with_the_gate_runs_in_a_clone(lab, setup):
    write_script(lab.top / "hook", "echo checked >&2")
    lab.sh(setup)
    lab.guard("protect", "--yes")
    assert lab.sh("git push -q origin fix", new(lab, "fix", "full")).stderr == "checked\n"


def test_linked_and_ignored_hooks_run_in_a_clone(lab):
    write_script(lab.main / "scripts/check", 'echo linked >> "$TOP/calls"')
    lab.sh("ln -s ../../scripts/check .git/hooks/pre-commit")
    lab.protect()
    commit(lab, new(lab, "linked", "full"))
    write_script(lab.main / ".husky/_/pre-commit", 'echo ignored >> "$TOP/calls"')
    lab.sh("echo '*' > .husky/_/.gitignore; git config core.hooksPath .husky/_")
    lab.guard("accept", "--yes")
    commit(lab, new(lab, "ignored", "full"))
    assert (lab.top / "calls").read_text() == "linked\nignored\n"


def test_creating_a_clone_runs_no_hook_from_its_base(lab):
    lab.sh("""
        mkdir .githooks; cp "$PLANT" .githooks/post-index-change; cp "$PLANT" .githooks/post-checkout
        git add .; git commit -qm trap
    """, lab.worktree)  # fmt: skip
    lab.sh("git config core.hooksPath .githooks")
    lab.protect()
    assert (new(lab, "review", "reference", "--base", "task") / ".githooks/post-checkout").exists()


def test_borrowed_objects_survive_the_harshest_gc_and_cannot_be_written_from_the_clone(protected):
    protected.sh("git switch -qc doomed")
    commit(protected, protected.main, "rare")
    clone = new(protected, "fix", "reference", "--base", "doomed")
    assert [path for path in (clone / ".git/objects").rglob("*") if path.is_file()] == [
        clone / ".git/objects/info/alternates"
    ]
    protected.sh(
        "git switch -q main; git branch -qD doomed; git reflog expire --expire=now --all; git gc -q --prune=now"
    )
    assert not protected.holds(f"git cat-file -e {git(protected, 'rev-parse HEAD', clone)}")
    assert protected.sh("git fsck --strict; git show HEAD:rare", clone).stdout == "done\n"


def test_a_full_clone_shares_nothing(protected):
    clone = new(protected, "fix", "full")
    assert {path.stat().st_nlink for path in clone.rglob("*") if path.is_file()} == {1}
    protected.sh('rm -rf "$MAIN" "$TOP/origin.git"; git fsck --strict; git log -p', clone)


def test_a_blobless_clone_is_made_offline_and_fetches_old_files_on_demand(protected):
    commit(protected, protected.main, "file", "two")
    protected.sh("git push -q")
    commit(protected, protected.main, "file", "three, never pushed")
    commit(protected, protected.main, "file", "four")
    protected.sh('mv "$TOP/origin.git" "$TOP/offline.git"')
    done = protected.guard("workspace", "new", "fix", "--clone", "Blobless", "--base", "main")
    clone = done.stdout.strip()
    assert "offline" in done.stderr
    assert git(protected, "show HEAD~1:file", clone) == "three, never pushed"
    assert not protected.holds("git show HEAD~3:file", clone)
    protected.sh('mv "$TOP/offline.git" "$TOP/origin.git"')
    assert git(protected, "show HEAD~3:file", clone) == "one"


def test_a_blobless_clone_needs_a_remote(lab):
    lab.sh("git remote remove origin")
    lab.protect()
    assert "--clone reference" in lab.guard("workspace", "new", "fix", "--clone", "blobless", status=3).stderr


def test_two_clones_cannot_claim_one_branch(protected):
    new(protected, "fix", "reference")
    assert "exists already" in protected.guard("workspace", "new", "other", "--branch", "fix", status=2).stderr


@pytest.mark.parametrize("kind", CLONES)
def test_collect_list_and_sweep_run_nothing_that_a_clone_configures(protected, kind):
    clone = new(protected, "fix", kind)
    tip = commit(protected, clone)
    protected.sh(f"git tag theirs; {BOOBY_TRAP} touch file", clone)
    done = protected.guard("workspace", "collect", "fix")
    assert done.stdout == f"Collected fix at {tip[:10]}: 1 new commit.\n"
    assert "refs/tags/theirs" in done.stderr
    assert (git(protected, "rev-parse fix"), git(protected, "tag")) == (tip, "")
    assert sweep(protected)["fix"]["state"] == "unpushed"
    assert not protected.ran.exists()
    protected.sh("git status", clone)
    protected.ran.unlink()  # the trap was real


def test_collect_replaces_a_rebased_branch_only_when_forced(protected):
    clone = new(protected, "fix", "reference")
    first = commit(protected, clone)
    protected.guard("workspace", "collect", "fix", cwd=clone)
    protected.sh("git commit -q --amend -m better", clone)
    assert "--force" in protected.guard("workspace", "collect", "fix", status=4).stderr
    assert git(protected, "rev-parse fix") == first
    protected.guard("workspace", "collect", "fix", "--force")
    assert git(protected, "rev-parse fix fix@{1}").split() == [git(protected, "rev-parse HEAD", clone), first]


def test_collect_keeps_a_reviewers_commit(protected):
    commit(protected, clone := new(protected, "fix", "reference"))
    protected.guard("workspace", "collect", "fix")
    protected.sh("git switch -q fix")
    review = commit(protected, protected.main, "review")
    assert "Nothing new" in protected.guard("workspace", "collect", "fix").stdout
    assert git(protected, "rev-parse fix") == review
    later = commit(protected, clone, "later")
    protected.sh(protected.guard("workspace", "collect", "fix", status=4).stderr.split("`")[1])
    protected.guard("workspace", "collect", "fix")
    assert git(protected, f"rev-parse fix fix-{review[:7]}").split() == [later, review]


def test_collect_never_moves_a_branch_that_is_checked_out(protected):
    clone = new(protected, "fix", "reference")
    before = git(protected, "rev-parse main")
    protected.sh("git switch -q main", clone)
    commit(protected, clone)
    assert "Switch that checkout" in protected.guard("workspace", "collect", "fix", "--branch", "main", status=3).stderr
    assert git(protected, "rev-parse main") == before


def test_collect_says_what_it_left_behind(protected):
    clone = new(protected, "fix", "reference")
    protected.sh("git switch -qc second; git commit -q --allow-empty -m two; touch notes; git branch -qD fix", clone)
    assert "it has: main, second" in protected.guard("workspace", "collect", "fix", status=2).stderr
    answer = json.loads(protected.guard("workspace", "collect", str(clone), "--branch", "main", "--json").stdout)
    assert answer["left"] == ["branch second", "1 untracked path (notes)"]
    assert "workspace list" in protected.guard("workspace", "collect", "nothing", status=2).stderr


def test_collect_refuses_a_commit_that_would_write_into_dot_git(protected):
    clone = new(protected, "fix", "reference")
    script = """
        tree=$(printf '040000 tree %s\\t.git\\n' $(git rev-parse HEAD^{tree}) | git mktree)
        git update-ref refs/heads/fix $(git commit-tree -p HEAD -m odd $tree)
    """
    protected.sh(script, clone)
    assert "hasDotgit" in protected.guard("workspace", "collect", "fix", status=3).stderr
    assert git(protected, "branch --list fix") == ""


def test_collect_refuses_a_tampered_primary_and_a_redirected_clone(protected):
    clone = new(protected, "fix", "reference")
    commit(protected, clone)
    protected.sh('cp "$PLANT" "$G/hooks/reference-transaction"')
    protected.guard("workspace", "collect", "fix", status=4)
    protected.sh('rm -rf .git; ln -s "$G" .git', clone)
    assert "leads elsewhere" in protected.guard("workspace", "collect", "fix", status=3).stderr
    assert listed(protected)["fix"]["state"] == "unknown"


@pytest.mark.needs("git-lfs")
def test_large_files_reach_the_clone_and_come_back(lab):
    lab.sh(LFS)
    lab.guard("protect", "--yes")
    lab.sh('rm -r "$TOP/origin.git/lfs"')
    clone = new(lab, "fix", "reference")
    assert (clone / "old.bin").read_bytes() == (lab.main / "old.bin").read_bytes()
    assert (clone / ".git/hooks/pre-push").read_text().count("git lfs pre-push") == 1
    content, forged = os.urandom(3000), "ab" * 32
    (clone / "new.bin").write_bytes(content)
    lab.sh(f"git add .; git commit -qm more; echo lie > .git/lfs/objects/{forged}", clone)
    assert "1 large file" in lab.guard("workspace", "collect", "fix").stdout
    assert not list(lab.git_dir.rglob(forged))
    lab.sh("git merge -q fix")
    assert (lab.main / "new.bin").read_bytes() == content


@pytest.mark.needs("git-lfs")
def test_a_touched_large_file_is_clean_and_an_edited_one_is_not(lab):
    lab.sh(LFS)
    lab.sh("touch old.bin", new(lab, "touched"))
    lab.sh("head -c 3000 /dev/urandom > old.bin", new(lab, "edited"))
    swept = sweep(lab)
    assert (swept["touched"]["action"], swept["edited"]["state"]) == ("removed", "dirty")


@pytest.mark.needs("git-lfs")
@pytest.mark.parametrize(
    ("in_the_primary", "in_the_clone"),
    [
        ('git config lfs.storage "$TOP/large"', "true"),
        ("git config --global lfs.storage large", "true"),
        ("true", "git config lfs.storage elsewhere"),
    ],
)
def test_large_files_are_found_wherever_lfs_storage_puts_them(lab, in_the_primary, in_the_clone):
    lab.sh(in_the_primary + LFS + 'rm -rf "$TOP/origin.git/lfs" "$TOP/origin.git/large"')
    lab.guard("protect", "--yes")
    clone = new(lab, "fix", "reference")
    assert (clone / "old.bin").read_bytes() == (lab.main / "old.bin").read_bytes()
    lab.sh(f"{in_the_clone}; echo large > new.bin; git add new.bin; git commit -qm more", clone)
    lab.sh("guard workspace collect fix; git merge -q fix")
    assert (lab.main / "new.bin").read_text() == "large\n"
