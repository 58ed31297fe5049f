import json
import os
import time
from pathlib import Path

import pytest
from lab import GUARD, write_script
from workspace_lab import BOOBY_TRAP, KINDS, commit, git, listed, merge, needs_wall, new, running, started, sweep

LIBRARY = """
git init -q "$TOP/lib"; (cd "$TOP/lib"; echo lib > code; echo .env > .gitignore; git add .; git commit -qm lib)
git submodule -q add "$TOP/lib" deps/lib; git commit -qm submodule; git push -q
"""
IGNORES = "printf '%s\\n' .env node_modules/ build/ local/ '*.log' .claude/ > .gitignore; git add .; git commit -qm ignore; git push -q"  # noqa: E501

# By name: what is done in a workspace, and a part of the reason for which it must stay.
WORK = {
    "modified": ("echo more >> file", "uncommitted change (file)"),
    "staged": ("echo more >> file; git add file; git show HEAD:file > file", "uncommitted change"),
    "deleted": ("rm file", "uncommitted change"),
    "mode": ("chmod +x file", "uncommitted change"),
    "untracked": ("mkdir -p a/b; touch a/b/notes", "untracked path (a/)"),
    "intent-to-add": ("echo x > new; git add -N new", "uncommitted change (new)"),
    "assume-unchanged": ("git update-index --assume-unchanged file; echo two > file", "uncommitted change (file)"),
    "skip-worktree": ("git update-index --skip-worktree file; echo two > file", "uncommitted change (file)"),
    "unpushed": ("echo x > new; git add new; git commit -qm new", "neither merged nor pushed"),
    "empty-commit": ("git commit -q --allow-empty -m 'A thought'", "neither merged nor pushed"),
    "detached": ("git switch -q --detach; git commit -q --allow-empty -m new", "the detached HEAD"),
    "left-behind": ("git switch -q --detach; git commit -q --allow-empty -m new; git switch -q -", "left behind"),
    "own-ref": ("git update-ref refs/worktree/x $(git commit-tree -m x HEAD^{tree})", "refs/worktree/x"),
    "rebase": ("GIT_SEQUENCE_EDITOR='echo break >' git rebase -qi HEAD", "a rebase in progress"),
    "bisect": ("git bisect start", "a bisection in progress"),
    "merge": ("git merge -q --no-ff --no-commit $(git commit-tree -p HEAD -m x HEAD^{tree})", "a merge in progress"),
    "nested": ("git init -q node_modules/x; git -C node_modules/x commit -q --allow-empty -m x", "in node_modules/x/"),
    "nested-dirty": ('git clone -q "$TOP/origin.git" build/x; echo 2 > build/x/file', "change (build/x/file)"),
    "nested-bare": ('git clone -q --bare "$TOP/origin.git" build/x.git', "unpushed commits in build/x.git"),
    "nested-worktree": ('git -C "$TOP/origin.git" worktree add -q --detach "$PWD/build/x" main', "another checkout"),
}
WORK_IN_A_CLONE = {
    "stash": ("echo two > file; git stash -q", "a stash"),
    "other-branch": ("git branch side $(git commit-tree -m x HEAD^{tree})", "branch side"),
    "tag": ("git tag -am 'Release notes' v9", "refs/tags/v9"),
    "note": ("git notes add -m remark", "refs/notes/commits"),
    "own-worktree": ('git worktree add -q --detach "$TMPDIR/side"', "worktrees of its own"),
    "forged-merge": ("git commit -q --allow-empty -m x; git update-ref refs/remotes/origin/main HEAD", "not merged"),
    "own-exclude": ("mkdir dist; touch dist/new.py; echo dist/ >> .git/info/exclude", "may be hiding"),
    "deep": ("mkdir -p $(printf 'a/%.0s' $(seq 250))", "deeper than the limit"),
    "huge": ("truncate -s 1T file", "uncommitted change (file)"),
    "broken-ref": ("echo garbage > .git/refs/heads/side", "cannot be checked"),
}
WORK_IN_A_SUBMODULE = {
    "modified": ("echo two > deps/lib/code", "change (deps/lib/code)"),
    "untracked": ("touch deps/lib/notes", "path (deps/lib/notes)"),
    "moved-on": ("git -C deps/lib commit -q --allow-empty -m x", "another commit checked out in deps/lib/"),
    "stash": ("echo two > deps/lib/code; git -C deps/lib stash -q", "refs/stash"),
    "deinit": (
        "cd deps/lib; git branch side $(git commit-tree -m x HEAD^{tree}); cd ../..; git submodule -q deinit deps/lib",
        "the submodule deps/lib (branch side)",
    ),
    "plain-files": ("git submodule -q deinit deps/lib; touch deps/lib/notes", "deps/lib/"),
}


def assert_all_stay(lab, kind, cases, prepare="true"):
    """Next to a workspace with nothing in it, which must go."""
    paths = {name: new(lab, name, kind) for name in (*cases, "control")}
    for name, path in paths.items():
        lab.sh(f"{prepare}; {cases.get(name, ('true',))[0]}", path)
    swept = sweep(lab)
    wrong = {name: swept[name]["reason"] for name in cases if cases[name][1] not in (swept[name]["reason"] or "")}
    assert wrong == {}
    assert swept["control"]["reason"] is None
    assert [name for name, path in paths.items() if not path.exists()] == ["control"]


@pytest.mark.parametrize("kind", ["worktree", "reference"])
def test_every_kind_of_work_keeps_a_workspace(protected, kind):
    protected.sh(IGNORES)
    assert_all_stay(protected, kind, WORK | (WORK_IN_A_CLONE if kind != "worktree" else {}))


@pytest.mark.parametrize("kind", ["worktree", "reference"])
def test_work_in_a_submodule_keeps_a_workspace(lab, kind):
    lab.sh(LIBRARY)
    lab.protect()
    assert_all_stay(lab, kind, WORK_IN_A_SUBMODULE, "git submodule -q update --init")


def test_what_only_looks_like_work_does_not_keep_a_workspace(protected):
    protected.sh(f"{IGNORES}; mkdir docs; touch docs/page; git add .; git commit -qm docs; git push -q; git tag v1")
    cases = {
        "touched": "touch file",
        "flagged": "git update-index --assume-unchanged file; touch file",
        "sparse": "git sparse-checkout set nothing; test ! -e docs",
        "cache": 'git clone -q "$TOP/origin.git" node_modules/x; mkdir build; touch build/.git; mkfifo a.log',
        "read-only": "mkdir -p build/mod; touch build/mod/file; chmod 555 build/mod",
    }
    for kind in ("worktree", "full"):
        for name, script in cases.items():
            protected.sh(script, new(protected, f"{name}-{kind}", kind))
    protected.obey_permissions()
    assert {name: row["reason"] for name, row in sweep(protected).items() if row["action"] != "removed"} == {}
    assert not list(protected.top.glob("*app-*"))


@pytest.mark.parametrize("kind", KINDS)
def test_merged_squashed_and_rebased_work_is_swept_and_nothing_that_differs(protected, kind):
    paths = {name: new(protected, name, kind) for name in ("merged", "squashed", "rebased", "more", "indented")}
    for name, path in paths.items():
        commit(protected, path, name, "draft")
        commit(protected, path, name, "return")
    merge(protected, paths["merged"])
    merge(protected, paths["squashed"], "--squash")
    merge(protected, paths["more"], "--squash")
    commit(protected, paths["more"], "more", "an afterthought")
    protected.sh(f"git fetch -q {paths['rebased']} HEAD; git cherry-pick ..FETCH_HEAD")
    commit(protected, protected.main, "indented", "  return")
    commit(protected, protected.main, "squashed", "rewritten since")
    protected.sh("git push -q")
    states = {name: (row["state"], row["action"]) for name, row in sweep(protected).items()}
    assert states == dict.fromkeys(("merged", "squashed", "rebased"), ("merged", "removed")) | dict.fromkeys(
        ("more", "indented"), ("unpushed", "kept")
    )


@pytest.mark.parametrize("kind", ["worktree", "reference"])
def test_merely_pushed_work_goes_only_when_asked(protected, kind):
    commit(protected, path := new(protected, "fix", kind))
    protected.sh("git push -q origin fix", path)
    assert "--pushed" in sweep(protected)["fix"]["reason"]
    assert sweep(protected, "--pushed")["fix"]["action"] == "removed"
    assert listed(protected) == {} and not list(protected.git_dir.glob("guard-borrowed/*"))


def test_a_clones_word_that_it_has_pushed_loses_no_commit(protected):
    tip = commit(protected, path := new(protected, "fix", "reference"))
    protected.sh("git update-ref refs/remotes/origin/fix HEAD", path)
    protected.sh(f"git fetch -q {sweep(protected, '--pushed')['fix']['trash']}/commits.bundle fix:fix")
    assert git(protected, "rev-parse fix") == tip


def test_a_blobless_clone_that_is_ahead_of_the_primary_is_collected_after_a_fetch_and_swept(protected):
    path, idle = new(protected, "fix", "blobless"), new(protected, "idle", "blobless")
    protected.sh('git clone -q -b main "$TOP/origin.git" "$TOP/colleague"')
    for text in ("two", "three"):
        commit(protected, protected.top / "colleague", "file", text)
    protected.sh("git push -q", protected.top / "colleague")
    for clone in (path, idle):
        protected.sh("git pull -q origin main", clone)
    tip = commit(protected, path)
    assert sweep(protected, "--pushed")["idle"]["action"] == "removed"
    assert "git fetch" in protected.guard("workspace", "collect", "fix", status=3).stderr
    protected.sh("git fetch -q; guard workspace collect fix; git fsck --strict")
    assert git(protected, "rev-parse fix") == tip


def test_a_stash_made_in_a_worktree_outlives_it(lab):
    lab.sh("echo two > file; git stash -q", lab.worktree)
    assert sweep(lab)["app-task"]["action"] == "removed"
    assert git(lab, "show stash:file") == "two"


@pytest.mark.parametrize("kind", ["worktree", "full"])
def test_a_base_is_no_work_for_as_long_as_the_primary_holds_it(protected, kind):
    for name in ("held", "dropped"):
        protected.sh(f"git branch base-{name} $(git commit-tree -p HEAD -m {name} HEAD^{{tree}})")
        new(protected, name, kind, "--base", f"base-{name}~0")
    protected.sh("git branch -qD base-dropped")
    assert {name: row["state"] for name, row in listed(protected).items()} == {
        "held": "unchanged",
        "dropped": "unpushed",
    }


def test_two_sweeps_at_once_remove_each_workspace_once(lab):
    for number in range(3):
        new(lab, f"n{number}")
    argv = [GUARD, "workspace", "sweep", "--min-age", "0", "--yes"]
    with started(lab, argv, lab.main) as first, started(lab, argv, lab.main) as second:
        assert (first.communicate()[0] + second.communicate()[0]).count("Removed") == 4
    assert (first.returncode, second.returncode) == (0, 0)


def test_worktrees_inside_the_primary_or_each_other_go_from_the_inside_out(lab):
    lab.sh("git worktree add -q --track -b test test origin/main; git worktree add -q test/inner")
    assert {row["action"] for row in sweep(lab).values()} == {"removed"}


def test_without_yes_it_only_shows_and_the_command_that_it_names_works(lab):
    shown = lab.guard("workspace", "sweep", "--min-age", "0 s").stdout
    assert f"Would remove {lab.worktree}: merged" in shown and lab.worktree.exists()
    assert f"Removed {lab.worktree}" in lab.sh(shown.splitlines()[-1].partition("run: ")[2]).stdout
    assert git(lab, "worktree list --porcelain").count("worktree ") == 1
    assert git(lab, "branch --list task") == "task"


def test_age_counts_from_the_last_change_of_any_file(lab):
    lab.sh(IGNORES + '; git -C "$WT" merge -q main; mkdir "$WT/local"; touch "$WT/local/db"')
    backdate = 'find "$WT" "$G/worktrees" -exec touch -d "2 days ago" {} +'
    lab.sh(f'{backdate}; echo row >> "$WT/local/db"')
    assert "younger than" in lab.guard("workspace", "sweep", "--yes").stdout
    lab.sh(f'{backdate}; touch -d 2099-01-01 "$WT/local/db"; git -C "$WT" status')
    assert "last changed 2d ago" in lab.guard("workspace", "sweep", "--yes").stdout
    assert not lab.worktree.exists()


def test_an_age_without_a_unit_removes_nothing(lab):
    assert "Give a unit" in lab.guard("workspace", "sweep", "--min-age", "7", "--yes", status=2).stderr
    assert lab.worktree.exists()


def test_ignored_files_go_to_the_trash_for_a_fortnight_and_dependencies_do_not(lab):
    lab.sh(f"{IGNORES}; {LIBRARY} mkdir -p tools/dist; touch tools/dist/run; git add .; git commit -qm x; git push -q")
    path = new(lab, "fix")
    script = """
        git submodule -q update --init; mkdir -p node_modules/x build local/node_modules
        touch node_modules/x/i.js build/out local/node_modules/y local/db tools/dist/a.log deps/lib/.env
        echo TOKEN=1 > .env; ln -s "$MAIN" local/link
    """
    lab.sh(script, path)
    trash = Path(sweep(lab)["fix"]["trash"])
    kept = lab.sh("find . ! -type d | sort", trash / "files").stdout.split()
    ignored = ["./.env", "./build/out", "./deps/lib/.env", "./local/db", "./local/link", "./tools/dist/a.log"]
    # The primary's own objects do not hold a submodule's files.
    assert set(kept) == {*ignored, "./.git", "./deps/lib/.git", "./deps/lib/.gitignore", "./deps/lib/code"}
    assert (trash / "files/.env").read_text() == "TOKEN=1\n" and trash.stat().st_mode & 0o077 == 0
    assert (lab.main / "file").exists()
    for days, stays in ((13, True), (15, False)):
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(time.time() - days * 86400))
        trash = trash.rename(trash.with_name(f"{stamp}-fix"))
        sweep(lab)
        assert trash.exists() == stays


def test_only_what_is_certainly_rebuilt_is_deleted_and_it_is_named_first(lab):
    lab.sh(IGNORES)
    script = """
        mkdir -p src/build build/deep node_modules/x; head -c 11000000 /dev/zero > build/big
        touch src/build/gen.py src/build/.env build/deep/.env.local build/prod.env node_modules/x/.env
        mkdir local; cd local; mkdir -p node_modules env/bin own-env/bin cache mistagged
        touch node_modules/y env/pyvenv.cfg env/bin/python own-env/pyvenv.cfg own-env/notes cache/x
        echo 'Signature: 8a477f597d28d172789f06886806bc55' > cache/CACHEDIR.TAG; echo no > mistagged/CACHEDIR.TAG
    """
    lab.sh(script, new(lab, "fix"))
    rebuilt = ["local/cache/", "local/env/", "local/node_modules/", "node_modules/"]
    assert f"Would delete for good: {', '.join(rebuilt)}\n" in lab.guard("workspace", "sweep", "--min-age", "0").stdout
    swept = sweep(lab)["fix"]
    assert swept["deleted"] == rebuilt
    assert set(lab.sh("find * ! -type d", Path(swept["trash"], "files")).stdout.split()) == {
        *("build/big", "build/deep/.env.local", "build/prod.env", "src/build/.env", "src/build/gen.py"),
        *("local/own-env/pyvenv.cfg", "local/own-env/notes", "local/mistagged/CACHEDIR.TAG"),
    }


def test_what_a_filter_leaves_out_of_a_commit_goes_to_the_trash(lab):
    lab.sh("git config filter.strip.clean 'grep -v output'; echo 'file filter=strip' > .git/info/attributes")
    lab.sh("echo output >> file; touch -d yesterday file; git add file", lab.worktree)
    assert git(lab, "status --short", lab.worktree) == ""
    assert Path(sweep(lab)["app-task"]["trash"], "files/file").read_text() == "one\noutput\n"


@pytest.mark.parametrize("kind", ["worktree", "blobless"])
def test_commits_that_were_reset_away_can_be_fetched_from_the_trash(protected, kind):
    lost = commit(protected, path := new(protected, "fix", kind), text="second thoughts")
    protected.sh("git reset -q --hard HEAD~", path)
    trash = sweep(protected)["fix"]["trash"]
    protected.sh(f"git reflog expire --expire=now --all; git gc -q --prune=now; ! git cat-file -e {lost}")
    protected.sh(f"git fetch -q {trash}/commits.bundle 'refs/*:refs/rescued/*'")
    assert git(protected, f"show {lost}:work") == "second thoughts"
    assert trash in protected.journal("sweep")[0]["detail"]


def test_a_locked_or_occupied_worktree_and_the_default_branch_stay(lab):
    paths = {name: new(lab, name) for name in ("locked", "shell", "editor", "agent", "trunk")}
    lab.sh(f"git worktree lock {paths['locked']}; git switch -q --detach; git -C {paths['trunk']} switch -q main")
    with (
        started(lab, ["cat"], paths["shell"]) as shell,
        (paths["editor"] / "file").open(),
        running(lab, paths["agent"], script="cd /; echo ready; read line") as agent,
    ):
        reasons = {name: row["reason"] for name, row in sweep(lab).items() if name in paths}
    assert f"(pid {os.getpid()})" in reasons.pop("editor")
    assert reasons == {
        "locked": "it is locked",
        "shell": f"it is in use by cat (pid {shell.pid})",
        "agent": f"it is in use by sh (pid {agent.pid})",
        "trunk": "it holds the default branch",
    }


def test_a_worktree_that_shared_hooks_or_config_point_into_stays(lab):
    for name in ("shim", "link", "key", "relative", "global", "shi"):
        new(lab, name)
    lab.sh("""
        echo "INSTALL_PYTHON=$TOP/app-shim/.venv/bin/python" > .git/hooks/pre-commit
        ln -s ../../../app-link/file .git/hooks/pre-push
        git config merge.ours.driver "$TOP/app-key/driver %A"; git config alias.x '!../app-relative/x'
        git config --global core.hooksPath "$TOP/app-global/hooks"; git config --global safe.directory "$TOP/app-shi"
    """)
    kept = {name: row["reason"].removesuffix(" points into it") for name, row in sweep(lab).items() if row["reason"]}
    assert kept.pop("global").endswith((".gitconfig", "/hooks"))
    assert kept == {"shim": "hooks/pre-commit", "link": "hooks/pre-push", "key": "config", "relative": "config"}


def test_list_and_sweep_run_nothing_in_a_tampered_repository_or_its_submodules(lab):
    lab.sh(LIBRARY)
    lab.protect()
    path = new(lab, "fix")
    lab.sh(f"git submodule -q update --init; cd deps/lib; {BOOBY_TRAP} touch code; cd ../..; {BOOBY_TRAP}", path)
    lab.sh('touch file; git config --global core.fsmonitor "$PLANT"', path)
    assert listed(lab)["fix"]["state"] == "unchanged"
    assert sweep(lab)["fix"]["action"] == "removed"
    assert not lab.ran.exists()


def test_an_unapproved_exclude_pattern_cannot_make_work_disposable(protected):
    path = new(protected, "fix")
    protected.sh('mkdir build; echo code > build/new.py; echo build/ >> "$G/info/exclude"', path)
    assert "may be hiding" in sweep(protected)["fix"]["reason"]


def test_an_unreadable_folder_keeps_a_workspace(lab):
    lab.sh("mkdir closed; touch closed/notes; chmod 0 closed", lab.worktree)
    lab.obey_permissions()
    lab.sh('git worktree add -q "$TOP/shut/in"; chmod 600 "$TOP/shut"')
    swept = sweep(lab)
    assert "Permission denied" in swept["app-task"]["reason"] and "may not be entered" in swept["in"]["reason"]


@needs_wall
def test_a_volume_mounted_inside_keeps_a_workspace(lab):
    lab.sh('echo build/ >> .git/info/exclude; mkdir "$WT/build" "$TOP/volume"; touch "$TOP/volume/data"')
    mounted = ["bwrap", "--dev-bind", "/", "/", "--bind", lab.top / "volume", lab.worktree / "build"]
    done = lab.run([*mounted, GUARD, "workspace", "sweep", "--min-age", "0", "--yes"])
    assert "a volume is mounted" in done.stdout and (lab.top / "volume/data").exists()


def test_dead_entries_are_pruned_unless_something_may_still_need_them(protected):
    paths = {name: new(protected, name) for name in ("dead", "detached", "staged", "moved", "locked")}
    commit(protected, paths["dead"])
    protected.sh("git switch -q --detach; git commit -q --allow-empty -m x", paths["detached"])
    protected.sh("touch new; git add new", paths["staged"])
    protected.sh("""
        git worktree lock ../app-locked; git worktree add -q "$TOP/volume/unmounted"
        cd ..; rm -r app-dead app-detached app-staged app-locked volume/*; mv app-moved elsewhere
    """)
    reasons = {name: row["reason"] for name, row in sweep(protected).items()}
    assert reasons.pop("dead") is None
    expected = {"detached": "detached HEAD", "staged": "staged change", "moved": "worktree repair"}
    for name, part in (expected | {"locked": "locked", "unmounted": "not be mounted"}).items():
        assert part in reasons[name]
    assert listed(protected).keys() == reasons.keys()
    assert git(protected, "show dead:work") == "done"


def test_a_worktree_that_was_moved_far_away_can_be_mended_from_the_trash(lab):
    tip = commit(lab, lab.worktree)
    moved = lab.worktree.rename(lab.top / "tmp/far")
    trash = sweep(lab)["app-task"]["trash"]
    lab.sh(f"mv {trash}/git-dir $(cut -c9- .git); git worktree repair", moved)
    assert (git(lab, "status --short", moved), git(lab, "rev-parse HEAD", moved)) == ("", tip)


def test_a_reference_clone_that_was_moved_still_works_after_it_is_forgotten(protected):
    commit(protected, path := new(protected, "fix", "reference"))
    moved = path.rename(protected.top / "mine")
    assert sweep(protected)["fix"]["action"] == "removed"
    protected.sh("git fsck --strict; git log -p", moved)


def intercept(lab, command, script):
    """Runs a script the first time that guard calls this git command."""
    real = lab.sh("command -v git").stdout.strip()
    once = f"mkdir {lab.top}/once 2>/dev/null && env -i PATH='{os.environ['PATH']}' HOME={lab.home} sh -c '{script}'"
    write_script(lab.top / "bin/git", f'case "$*" in *"{command}"*) {once};; esac; exec {real} "$@"')


@pytest.mark.parametrize("kind", ["worktree", "reference"])
@pytest.mark.parametrize("change", ["echo late > notes", "echo two > file", "git commit -q --allow-empty -m late"])
def test_a_change_between_the_look_and_the_removal_keeps_the_workspace(protected, kind, change):
    commit(protected, path := new(protected, "fix", kind))
    merge(protected, path, "--squash")
    protected.sh("git commit -q --amend -m reworded", path)
    # The default branch's files are listed after every check but the last.
    intercept(protected, "ls-tree -rz", f"cd {path}; {change}")
    assert sweep(protected)["fix"]["reason"] == "it changed while it was being swept"
    assert path.exists() and not list(protected.data.glob("trash/*"))


def test_a_sweep_that_was_killed_is_undone_by_the_next(protected):
    path = new(protected, "fix", "reference")
    aside = path.rename(protected.top / ".app-fix.guard-sweeping")
    (aside / "notes").touch()
    assert "interrupted sweep" in protected.guard("workspace", "sweep").stdout
    assert sweep(protected)["fix"]["state"] == "dirty"
    assert (path / "notes").exists()


def test_nothing_is_removed_when_the_trash_cannot_be_written(lab):
    lab.sh('echo .env >> .git/info/exclude; touch "$WT/.env"')
    lab.data.mkdir(parents=True)
    (lab.data / "trash").touch()
    assert "could not be removed" in sweep(lab, status=3)["app-task"]["reason"]
    assert (lab.worktree / ".env").exists()


def test_list_shows_every_worktree_and_clone(protected):
    protected.sh("git worktree add -q .claude/worktrees/own")
    (protected.main / ".claude/worktrees/own/big").write_bytes(os.urandom(3_000_000))
    commit(protected, clone := new(protected, "spike", "reference"))
    new(protected, "look", "worktree", "--read-only")
    with started(protected, ["cat"], clone), started(protected, ["cat"], clone, env={"AI_AGENT": "robot"}) as process:
        rows = [" ".join(line.split()) for line in protected.guard("workspace", "list").stdout.splitlines()]
    assert rows[0] == "Name Kind Branch State Age Size In it Path"
    assert rows[1].startswith("look worktree, read-only look unchanged ")
    assert rows[2].startswith("spike reference spike unpushed ") and rows[2].endswith(
        f"robot (pid {process.pid}) +1 {clone}"
    )
    assert rows[3].startswith("own worktree own dirty ") and " 3.0 MB " in rows[3]


def test_control_characters_in_names_never_reach_the_terminal(lab):
    odd = lab.top / "odd\x1b[2J[bold]"
    lab.run(["git", "worktree", "add", "-q", "-b", "odd", odd])
    (odd / "\x1b]0;title\x07").touch()
    for command in ("list", "sweep"):
        shown = lab.guard("workspace", command).stdout
        assert "odd\\x1b[2J[bold]" in shown and "\x1b" not in shown


def test_the_timers_command_sweeps_every_repository_from_anywhere(protected):
    protected.sh('git clone -q "$TOP/origin.git" "$TOP/second"; git init -q "$TOP/gone"')
    protected.guard("protect", "--yes", protected.top / "gone")
    protected.guard("workspace", "new", "old", cwd=protected.top / "second")
    new(protected, "old")
    new(protected, "young")
    protected.sh('rm -rf gone; find *-old */.git/worktrees/*-old -exec touch -d "2 days ago" {} +', protected.top)
    unit = (Path(__file__).parents[2] / "systemd/dotgit-guard-sweep.service").read_text()
    protected.sh(unit.partition("ExecStart=")[2].splitlines()[0], "/")
    rows = json.loads(protected.guard("workspace", "list", "--all", "--json", cwd="/").stdout)["workspaces"]
    assert [row["name"] for row in rows] == ["young"]


@pytest.mark.needs("systemd-analyze")
def test_systemd_accepts_the_units(lab):
    units = sorted(Path(__file__).parents[2].glob("systemd/*sweep*"))
    done = lab.run(["systemd-analyze", "--user", "verify", *units], env={"SYSTEMD_LOG_LEVEL": "warning"})
    assert len(units) == 2 and "dotgit-guard-sweep" not in done.stderr
