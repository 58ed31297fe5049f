"""Whatever a swept workspace held is in the primary or in the trash, and the trash needs no other repository."""

import hashlib
import json
import random
import shutil
from pathlib import Path

import pytest
from lab import GUARD
from watching import altered
from workspace_lab import KINDS, commit, git, listed, needs_wall, new, started, sweep

# A submodule, ignored files, and a filter that only the user's own attributes file names.
PROJECT = """
git init -q "$TOP/lib"; (cd "$TOP/lib"; echo lib > code; git add .; git commit -qm lib)
git submodule -q add "$TOP/lib" lib; printf '%s\\n' .env 'data/*' node_modules/ > .gitignore; echo cell > notebook
git add .; git commit -qm project; git push -q
mkdir -p ~/.config/git; echo 'notebook filter=strip' > ~/.config/git/attributes
git config --global filter.strip.clean 'grep -v output'
"""
FORGET = "git reflog expire --expire=now --all; git gc -q --prune=now"
# No commit has any of its sides.
CONFLICT = """
stage=0; for side in base ours theirs; do
    printf '100644 %s %s\\tfile\\n' $(echo $side | git hash-object -w --stdin) $((stage += 1))
done > "$TOP/sides"; git rm -q --cached file; git update-index --index-info < "$TOP/sides"
"""
# `save` commits a file of its own, and notes the commit as one that must survive.
SAVE = 'save() { echo "$W" > "$W"; git add "$W"; git commit -qm "$W"; git rev-parse HEAD >> "$MADE"; }\n'
STEPS = (
    "save",
    "save; git reset -q --hard HEAD~",
    'save; echo amended >> "$W"; git commit -qa --amend --no-edit; git rev-parse HEAD >> "$MADE"',
    'echo "$W" >> file; git stash -q; git rev-parse stash >> "$MADE"; test ! -d .git || git stash drop -q',
    "(cd lib; save; git reset -q --hard HEAD~)",
    '(cd lib; save); git commit -qm bump lib; git rev-parse HEAD >> "$MADE"',
    'echo "output $W" >> notebook; touch -d yesterday notebook; git add notebook',
    'echo "$W" >> .env',
    'mkdir -p data/target data/build; echo "$W" > "data/target/$W"; ln -s nowhere "data/build/$W"',
    'mkdir -p node_modules/x; echo "$W" > node_modules/x/index.js',
)
# Each leaves nothing that looks like work.
ENDINGS = (
    'git reset -q --keep "$BASE"; git -C lib reset -q --hard "$(git rev-parse HEAD:lib)"',
    'git push -q origin HEAD; git -C lib push -q origin "HEAD:refs/heads/$W"',
)


def files_in(folder):
    """The content of each file and link, but for git's own and those in node_modules."""
    paths = (path for path in folder.rglob("*") if not {".git", "node_modules"} & {*path.relative_to(folder).parts})
    return {
        path.relative_to(folder): bytes(path.readlink()) if path.is_symlink() else path.read_bytes()
        for path in paths
        if path.is_symlink() or path.is_file()
    }


def whole_commits(lab, git_dirs, commits):
    """Those that one of the repositories has with all their files and history."""
    script = """for dir in "$@"; do for commit in $COMMITS; do
        if git --git-dir="$dir" rev-list --objects $commit >/dev/null 2>&1; then echo $commit; fi
    done; done"""
    return set(
        lab.run(["sh", "-c", script, "sh", *git_dirs], lab.top, env={"COMMITS": " ".join(commits)}).stdout.split()
    )


@pytest.mark.parametrize("seed", range(3))
def test_after_random_work_every_byte_is_in_the_primary_or_in_the_trash(lab, seed):
    lab.sh(PROJECT + 'git worktree remove "$WT"')
    lab.protect()
    chance, base, before = random.Random(seed), git(lab, "rev-parse HEAD"), {}
    for number, kind in enumerate(("worktree", "reference", "worktree", chance.choice(("full", "reference")))):
        path = new(lab, name := f"w{number}", kind)
        steps = ["git submodule -q update --init", *chance.choices(STEPS, k=8), chance.choice(ENDINGS)]
        script = "".join(f"W={name}-{n}; {step}\n" for n, step in enumerate(steps))
        lab.sh(f'touch "$MADE"; {SAVE}{script}', path, env={"MADE": f"{lab.top}/made", "BASE": base})
        before[name] = files_in(path)

    swept = sweep(lab, "--pushed")
    assert {name: row["reason"] for name, row in swept.items()} == dict.fromkeys(before)
    stashes = git(lab, "stash list --format=%H").split()
    lab.sh("".join(f"git tag stash-{stash} {stash}; " for stash in stashes) + FORGET)
    in_primary = set(git(lab, "cat-file --batch-all-objects --batch-check").split())
    for name, files in before.items():
        kept = files_in(Path(swept[name]["trash"], "files"))
        deleted = {path: content for path, content in files.items() if kept.get(path) != content}
        blobs = {path: hashlib.sha1(b"blob %d\0%b" % (len(text), text)).hexdigest() for path, text in deleted.items()}
        assert blobs and [path for path, blob in blobs.items() if blob not in in_primary] == []

    made = set((lab.top / "made").read_text().split())
    made -= whole_commits(lab, [lab.git_dir], made)
    for repository in (lab.main, lab.top / "origin.git", lab.top / "lib"):
        shutil.rmtree(repository)
    git_dirs = [objects.parent for objects in (lab.data / "trash").rglob("objects") if objects.is_dir()]
    assert made and made - whole_commits(lab, git_dirs, made) == set()


@pytest.mark.parametrize(("kind", "git_dir"), [("worktree", "git-dir"), ("reference", "files/.git")])
def test_a_submodules_commit_that_only_a_branch_names_can_be_fetched_from_the_trash(lab, kind, git_dir):
    lab.sh(PROJECT)
    lab.protect()
    lab.sh("git submodule -q update --init; git switch -qc feature", path := new(lab, "fix", kind))
    precious = commit(lab, path / "lib", text="precious")
    lab.sh("git commit -qam bump; git push -q origin feature; git switch -q --recurse-submodules fix", path)
    trash = sweep(lab, "--pushed")["fix"]["trash"]
    assert git(lab, f"-C lib fetch -q {trash}/{git_dir}/modules/lib {precious}") == ""
    assert git(lab, f"-C lib show {precious}:work") == "precious"


@pytest.mark.quick
def test_data_that_only_looks_built_and_what_the_users_own_filter_hides_go_to_the_trash(lab):
    lab.sh(PROJECT)
    script = """
        mkdir -p data/target; truncate -s 12M data/target/x; head -c 11000000 /dev/zero > data/target/labels
        echo output >> notebook; touch -d yesterday notebook; git add notebook
    """
    lab.sh(script, new(lab, "fix"))
    swept = sweep(lab)["fix"]
    assert swept["deleted"] == [] and Path(swept["trash"], "files/data/target/labels").stat().st_size == 11_000_000
    assert Path(swept["trash"], "files/notebook").read_text() == "cell\noutput\n"


def test_a_renamed_reference_clone_outlives_the_primarys_gc(protected):
    protected.sh("git branch base $(git commit-tree -p HEAD -m base HEAD^{tree})")
    moved = new(protected, "fix", "reference", "--base", "base").rename(protected.top / "mine")
    assert sweep(protected)["fix"]["action"] == "removed"
    protected.sh(f"git branch -qD base; {FORGET}")
    protected.sh("git fsck --strict; git log -p", moved)


def test_a_detached_commit_is_not_merged_because_it_was_rebased(protected):
    path = new(protected, "fix")
    protected.sh("git switch -q --detach", path)
    commit(protected, path)
    commit(protected, protected.main, "other")
    protected.sh("git push -q; cd ../app-fix; git rebase -q main; git switch -q fix")
    assert listed(protected)["fix"]["state"] == "unpushed"


def test_commits_in_the_trash_need_no_commit_that_the_primary_later_prunes(protected):
    protected.sh("git branch base $(git commit-tree -p HEAD -m base HEAD^{tree})")
    lost = commit(protected, path := new(protected, "fix", "worktree", "--base", "base"))
    protected.sh("git reset -q --hard main", path)
    trash = sweep(protected)["fix"]["trash"]
    protected.sh(f"git branch -qD base; {FORGET}; git fetch -q {trash}/commits.bundle 'refs/*:refs/rescued/*'")
    assert git(protected, f"show {lost}:work") == "done"


@needs_wall
def test_a_process_that_works_through_a_bind_mount_keeps_a_workspace(lab):
    inside = lab.top / "tmp"
    container = ["bwrap", "--dev-bind", "/", "/", "--bind", lab.worktree, inside, "--chdir", inside]
    with started(lab, [*container, "sh", "-c", "echo ready; read line"], lab.top) as process:
        assert process.stdout.readline() == "ready\n"
        assert "in use by sh" in (sweep(lab)["app-task"]["reason"] or "")


@pytest.mark.parametrize("is_on_another_disk", [False, True], ids=["renamed", "copied"])
def test_ctrl_c_while_dependencies_are_deleted_leaves_the_rest_in_the_trash(lab, is_on_another_disk):
    interrupted = altered(f"""
import errno, os, shutil
real_rename, real_rmtree, interrupts = os.rename, shutil.rmtree, [KeyboardInterrupt]
def rename(source, destination, **options):
    if {is_on_another_disk} and "/trash/" in destination:
        raise OSError(errno.EXDEV, "Invalid cross-device link")
    real_rename(source, destination, **options)
def rmtree(path, **options):
    if interrupts and ("node_modules" in path or "guard-deleting" in path):
        raise interrupts.pop()
    real_rmtree(path, **options)
os.rename, shutil.rmtree = rename, rmtree
""")
    lab.sh(
        "printf '.env\\nnode_modules/\\n' >> $G/info/exclude; mkdir node_modules; touch node_modules/x", lab.worktree
    )
    (lab.worktree / ".env").write_text("precious")
    assert lab.run([*interrupted, GUARD, "workspace", "sweep", "--min-age", "0", "--yes"], status=None).returncode
    assert [path.read_text() for path in lab.data.glob("trash/*/files/.env")] == ["precious"]


def remove_and_destroy_the_rest(lab, name):
    trash = json.loads(lab.guard("workspace", "remove", name, "--yes", "--json").stdout)["trash"]
    lab.sh('rm -rf "$MAIN" "$TOP/origin.git" "$TOP/lib"', lab.top)
    return trash


@pytest.mark.parametrize(
    ("kind", "then"),
    [
        *((kind, ":") for kind in KINDS),
        ("worktree", "git update-index --split-index"),
        ("worktree", "git sparse-checkout set --sparse-index other"),
    ],
)
def test_what_was_staged_is_in_the_trash(protected, kind, then):
    protected.sh("mkdir folder; echo done > folder/kept; git add folder; git commit -qm folder; git push -q")
    protected.sh(f"{then}; echo staged > file; git add file; echo later > file", new(protected, "fix", kind))
    trash = remove_and_destroy_the_rest(protected, "fix")
    assert git(protected, "show :file :folder/kept", f"{trash}/commits.git") == "staged\ndone"


def test_each_side_of_a_conflict_is_in_the_trash(protected):
    protected.sh(CONFLICT, new(protected, "fix"))
    trash = remove_and_destroy_the_rest(protected, "fix")
    assert git(protected, "show :1:file :2:file :3:file", f"{trash}/commits.git") == "base\nours\ntheirs"


@pytest.mark.parametrize("then", [":", 'rm -rf "$PWD"'], ids=["there", "missing"])
def test_a_sweep_keeps_the_sides_of_a_resolved_conflict(protected, then):
    protected.sh(f"{CONFLICT} git add file; {then}", new(protected, "fix"))
    kept = f"{sweep(protected)['fix']['trash']}/commits.git"
    shutil.rmtree(protected.main)
    sides = "show $(git ls-files --resolve-undo | cut -d' ' -f2)"
    assert git(protected, sides, kept) == "base\nours\ntheirs"


def test_what_a_rebase_has_stashed_is_in_the_trash(protected):
    script = "echo staged > file; git add file; GIT_SEQUENCE_EDITOR='echo break >' git rebase -qi --autostash HEAD"
    protected.sh(script, new(protected, "fix"))
    trash = remove_and_destroy_the_rest(protected, "fix")
    assert git(protected, "show $(cat ../git-dir/rebase-merge/autostash):file", f"{trash}/commits.git") == "staged"


@pytest.mark.parametrize(
    ("kind", "checkout", "git_dir"),
    [
        ("worktree", 'git submodule -q update --init --reference "$MAIN/lib"', "git-dir/modules/lib"),
        ("reference", 'git submodule -q update --init --reference "$MAIN/lib"', "files/.git/modules/lib"),
        ("worktree", 'git clone -q --shared "$MAIN/lib" lib', "files/lib/.git"),
    ],
)
def test_what_a_submodule_staged_is_in_the_trash_even_if_it_borrows_objects(lab, kind, checkout, git_dir):
    lab.sh(PROJECT + "echo staged | git -C lib hash-object -w --stdin")
    lab.protect()
    lab.sh(f"{checkout}; cd lib; echo staged > code; git add code; echo later > code", new(lab, "fix", kind))
    trash = remove_and_destroy_the_rest(lab, "fix")
    done = lab.sh(f"git --git-dir={git_dir} show :code HEAD:code", trash)
    assert (done.stdout, done.stderr) == ("staged\nlib\n", "")


@pytest.mark.needs("git-lfs")
def test_a_staged_large_file_is_in_the_trash(lab):
    lab.sh("git lfs install; git lfs track '*.bin'; echo old > old.bin; git add .; git commit -qm large; git push -q")
    lab.protect()
    lab.sh("echo staged > new.bin; git add new.bin; echo later > new.bin", new(lab, "fix"))
    kept = Path(remove_and_destroy_the_rest(lab, "fix"), "commits.git")
    assert [path.read_text() for path in kept.glob("lfs/objects/*/*/*")] == ["staged\n"]
    assert git(lab, "show :new.bin | git lfs smudge", kept) == "staged"


def test_remove_names_every_folder_that_it_deletes(protected):
    protected.sh("echo node_modules/ > .gitignore; git add .; git commit -qm ignore; git push -q")
    folders = [f"p{number}/node_modules/" for number in range(10)]
    protected.sh(f"for f in {' '.join(folders)}; do mkdir -p $f; touch $f/x; done; touch new", new(protected, "fix"))
    assert ", ".join(folders) in protected.guard("workspace", "remove", "fix", status=4).stderr
    assert f"Deleted for good: {', '.join(folders)}\n" in protected.guard("workspace", "remove", "fix", "-y").stdout


@pytest.mark.parametrize("ref", ["worktree/saved", "bisect/bad", "rewritten/onto"])
def test_what_only_a_worktrees_own_ref_holds_is_in_the_trash(protected, ref):
    script = f"git update-ref refs/{ref} $(git commit-tree -p HEAD -m precious HEAD^{{tree}})"
    protected.sh(script, new(protected, "fix"))
    trash = remove_and_destroy_the_rest(protected, "fix")
    rescue = f"git init -q rescue; cd rescue; git fetch -q {trash}/commits.git 'refs/*:refs/rescued/*'"
    assert protected.sh(f"{rescue}; git log --format=%s rescued/own/{ref}", protected.top).stdout == "precious\none\n"


def test_a_sweep_keeps_a_file_that_only_a_worktrees_own_ref_holds(protected):
    protected.sh(
        "git update-ref refs/worktree/note $(echo precious | git hash-object -w --stdin)", new(protected, "fix")
    )
    kept = f"{sweep(protected)['fix']['trash']}/commits.git"
    assert git(protected, "show refs/own/worktree/note", kept) == "precious"


def with_a_full_trash(at, is_on_another_disk):
    """The disk is full for any path in the trash that holds `at`."""
    return altered(f"""
import errno, os, shutil
real_rename, real_copy = os.rename, shutil.copyfile
def take(destination):
    if "/trash/" in destination and {at!r} in destination:
        raise OSError(errno.ENOSPC, "No space left on device", destination)
def rename(source, destination, **options):
    if {is_on_another_disk} and "/trash/" in destination and "/trash/" not in source:
        raise OSError(errno.EXDEV, "Invalid cross-device link")
    take(destination)
    real_rename(source, destination, **options)
def copyfile(source, destination, **options):
    take(destination)
    return real_copy(source, destination, **options)
os.rename, shutil.copyfile = rename, copyfile
""")


@pytest.mark.parametrize("is_on_another_disk", [False, True], ids=["renamed", "copied"])
@pytest.mark.parametrize(
    ("kind", "at"), [("worktree", "/files"), ("worktree", "/git-dir"), ("reference", "/borrowed-objects")]
)
def test_a_workspace_stays_whole_when_the_trash_fills_up(protected, kind, at, is_on_another_disk):
    protected.sh("echo node_modules/ > .gitignore; git add .; git commit -qm ignore; git push -q")
    folder = new(protected, "fix", kind)
    protected.sh("mkdir node_modules; echo mine > node_modules/x; echo staged > file; git add file", folder)
    remove = [GUARD, "workspace", "remove", "fix", "--yes"]
    said = protected.run([*with_a_full_trash(at, is_on_another_disk), *remove], status=3).stderr
    assert "stays" in said and "No space left" in said
    assert protected.sh("git show :file HEAD:file; cat node_modules/x", folder).stdout == "staged\none\nmine\n"
    assert not list(protected.data.glob("trash/*")) and not list(protected.git_dir.glob("guard-leaving-*"))
    protected.run([*with_a_full_trash("nowhere", is_on_another_disk), *remove])
    assert not folder.exists() and listed(protected) == {}


def test_a_failure_after_the_move_is_not_told_as_staying(protected):
    folder = new(protected, "fix", "reference")
    (folder / "new").write_text("precious")
    full = altered("""
import errno, guard.workspaces.removal
def borrow_from(objects, lenders):
    raise OSError(errno.ENOSPC, "No space left on device", objects)
guard.workspaces.removal.borrow_from = borrow_from
""")
    done = protected.run([*full, GUARD, "workspace", "remove", "fix", "--yes", "--json"], status=3)
    told = json.loads(done.stdout)
    assert told["action"] == "removed" and "No space left" in told["unfinished"] and "stays" not in done.stderr
    assert Path(told["trash"], "files/new").read_text() == "precious"
