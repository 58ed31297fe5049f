import contextlib
import json
import os
import signal
import sys

import pytest
from lab import GIT_VERSION, GUARD, Lab, wait_for, write_script
from workspace_lab import KINDS, commit, ended, git, listed, new, started, sweep


def traces(lab):
    """Everything that a workspace leaves."""
    folders = (lab.top, lab.git_dir / "worktrees", lab.git_dir / "guard-borrowed", lab.data / "workspaces")
    return git(lab, "for-each-ref"), [sorted(os.listdir(folder)) if folder.exists() else [] for folder in folders]


@pytest.mark.quick
def test_a_worktree_starts_beside_the_primary_from_the_remotes_default_branch(protected):
    pushed = git(protected, "rev-parse HEAD")
    commit(protected, protected.main, "not-pushed")
    config = (protected.git_dir / "config").read_bytes()
    done = protected.guard("workspace", "new", "fix")
    path = protected.top / "app-fix"
    assert (done.stdout, done.stderr) == (f"{path}\n", "")
    assert git(protected, "rev-parse HEAD", path) == pushed
    assert git(protected, "status --short --branch", path) == "## fix"
    assert (protected.git_dir / "config").read_bytes() == config


def test_the_remotes_own_choice_of_default_branch_wins(protected):
    protected.sh(
        "git switch -qc stable; git commit -qm two --allow-empty; git push -q origin stable; git switch -q main"
    )
    protected.sh("git remote set-head origin stable")
    assert git(protected, "rev-parse HEAD", new(protected, "fix")) == git(protected, "rev-parse stable")


def test_branch_and_base_are_as_given_and_head_is_the_callers(lab):
    tip = commit(lab, lab.worktree)
    done = lab.guard("workspace", "new", "feat/x", "--branch", "other", "--base", "HEAD", "--json", cwd=lab.worktree)
    answer = json.loads(done.stdout)
    assert (answer["path"], answer["branch"], answer["base"]) == (f"{lab.top}/app-feat-x", "other", tip)
    assert "guard protect" in done.stderr


def test_the_prompt_gives_the_four_rules(protected):
    prompt = protected.guard("workspace", "new", "fix", "--prompt").stdout
    for rule in (
        f"`cd {protected.top}/app-fix`",
        f"Stay out of {protected.main},",
        "branch fix",
        "git push origin fix",
    ):
        assert rule in prompt
    assert ("guard run --fence -- " in prompt) == (sys.platform == "linux")
    reader = json.loads(protected.guard("workspace", "new", "look", "--read-only", "--prompt", "--json").stdout)
    assert "do not edit" in reader["prompt"] and "git push" not in reader["prompt"]


@pytest.mark.parametrize("kind", ["worktree", "reference"])
def test_eight_at_once_all_succeed_even_while_config_is_locked(protected, kind):
    (protected.git_dir / "config.lock").touch()
    clone = [] if kind == "worktree" else ["--clone", kind]
    with contextlib.ExitStack() as stack:
        commands = ([GUARD, "workspace", "new", f"n{number}", *clone] for number in range(8))
        processes = [stack.enter_context(started(protected, argv, protected.main)) for argv in commands]
        assert [ended(process) for process in processes] == [0] * 8
    assert {name: row["branch"] for name, row in listed(protected).items()} == {f"n{n}": f"n{n}" for n in range(8)}


def test_of_several_with_one_name_exactly_one_wins_and_keeps_its_workspace(protected):
    with contextlib.ExitStack() as stack:
        argv = [GUARD, "workspace", "new", "same"]
        processes = [stack.enter_context(started(protected, argv, protected.main)) for _ in range(4)]
        assert sorted(map(ended, processes)) == [0, 2, 2, 2]
    assert listed(protected)["same"]["state"] == "unchanged"


def test_it_tries_again_when_git_trips_over_another_worktree_being_added(protected):
    real = protected.sh("command -v git").stdout.strip()
    half = protected.git_dir / "worktrees/half"
    script = f"""
        case "$*" in *"worktree add"*) [ -e "$TOP/tripped" ] || {{
            touch "$TOP/tripped"; mkdir -p {half}; echo "$TOP/half/.git" > {half}/gitdir; : > {half}/commondir
            {real} "$@"; status=$?; echo $status > "$TOP/tripped"; rm -r {half}; exit $status; }}
        esac; exec {real} "$@"
    """
    write_script(protected.top / "bin/git", script)
    assert (new(protected, "fix") / "file").exists()
    assert (protected.top / "tripped").read_text() == "128\n"


@pytest.mark.parametrize("kind", KINDS)
def test_a_failed_checkout_leaves_nothing(lab, kind):
    lab.sh("""
        echo 'file filter=broken' > .gitattributes; git add .; git commit -qm filter; git push -q
        git config filter.broken.smudge false; git config filter.broken.clean cat; git config filter.broken.required 1
    """)
    lab.protect()
    before = traces(lab)
    done = lab.guard("workspace", "new", "fix", *([] if kind == "worktree" else ["--clone", kind]), status=3)
    assert "smudge filter broken failed" in done.stderr
    assert traces(lab) == before


def test_a_failing_post_checkout_hook_leaves_nothing(lab):
    write_script(lab.git_dir / "hooks/post-checkout", "echo no database >&2; exit 1")
    before = traces(lab)
    assert "no database" in lab.guard("workspace", "new", "fix", status=3).stderr
    assert traces(lab) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_checkout_leaves_nothing(lab, number):
    write_script(lab.git_dir / "hooks/post-checkout", 'touch "$TMPDIR/reached"; exec sleep 60')
    before = traces(lab)
    with started(lab, [GUARD, "workspace", "new", "fix"], lab.main) as process:
        wait_for((lab.top / "tmp/reached").exists, "the hook")
        os.killpg(process.pid, number)
        assert ended(process) == 128 + number
    assert traces(lab) == before


@pytest.mark.parametrize(
    "tampering", ['cp "$PLANT" "$G/hooks/post-checkout"', 'git config --global core.hooksPath "$TOP/bin"']
)
def test_a_tampered_repository_is_refused(protected, tampering):
    protected.sh(tampering)
    before = traces(protected)
    for clone in ([], ["--clone", "full"]):
        assert "guard restore" in protected.guard("workspace", "new", "fix", *clone, status=4).stderr
    assert traces(protected) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["../out"], "cannot name a workspace"),
        (["a b"], "cannot name a workspace"),
        (["\x1b[2J"], "\\x1b[2J` cannot name a workspace"),
        (["x" * 300], "cannot name a workspace"),
        (["a..b"], "cannot name a branch"),
        (["ok", "--branch=-f"], "cannot name a branch"),
        (["task"], "exists already"),
        (["ok", "--branch", "task"], "branch task exists already"),
        (["task/sub"], "branch task exists already"),
        (["ok", "--base", "nowhere"], "names no commit"),
        (["ok", "--base=--all"], "names no commit"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(lab, arguments, message):
    before = traces(lab)
    assert message in lab.guard("workspace", "new", *arguments, status=2).stderr
    assert traces(lab) == before


def test_a_clone_needs_a_protected_repository(lab):
    assert "guard protect" in lab.guard("workspace", "new", "fix", "--clone", "full", status=3).stderr


def test_variables_left_by_a_hook_do_not_redirect_it(protected):
    protected.sh('git init -q "$TOP/other"')
    leaked = {"GIT_DIR": f"{protected.top}/other/.git", "GIT_INDEX_FILE": f"{protected.top}/index"}
    protected.guard("workspace", "new", "fix", env=leaked)
    assert listed(protected)["fix"]["state"] == "unchanged"
    assert not (protected.top / "index").exists()


def test_a_repository_without_commits_says_so(lab):
    lab.sh('git init -q "$TOP/empty"')
    assert "Commit first" in lab.guard("workspace", "new", "fix", cwd=lab.top / "empty", status=3).stderr


@pytest.mark.parametrize(
    "make",
    [
        'git clone -q --bare "$TOP/origin.git" "$MAIN"',
        'git clone -q --depth 1 "file://$TOP/origin.git" "$MAIN"',
        'git clone -q --filter=blob:none "file://$TOP/origin.git" "$MAIN"',
        'git clone -q --shared "$TOP/origin.git" "$MAIN"',
        'git clone -q --origin upstream --separate-git-dir "$TOP/apart" "$TOP/origin.git" "$MAIN"',
        'git init -q -b odd --object-format=sha256 "$MAIN"; cd "$MAIN"; touch file; git add .; git commit -qm one',
        pytest.param(
            'git clone -q --ref-format=reftable "$TOP/origin.git" "$MAIN"',
            marks=pytest.mark.skipif(GIT_VERSION < (2, 45), reason="this git has no reftable"),
        ),
    ],
    ids=["bare", "shallow", "partial", "alternates", "separate", "sha256 without a remote", "reftable"],
)
def test_every_layout_can_create_collect_and_sweep(lab, make):
    commit(lab, lab.main, "file", "two")
    lab.sh('git push -q; git -C "$TOP/origin.git" config uploadpack.allowFilter true; rm -rf "$MAIN" "$WT"')
    lab.sh(make, lab.top)
    lab.protect()
    kinds = KINDS if git(lab, "branch -r") else ("worktree", "reference", "full")
    for kind in kinds:
        new(lab, f"idle-{kind}", kind)
        tip = commit(lab, path := new(lab, kind, kind))
        lab.sh("git fsck --strict; git log --oneline", path)
        lab.guard("workspace", "collect", kind)
        assert git(lab, f"rev-parse {kind}") == tip
    actions = {name: (row["action"], row["state"]) for name, row in sweep(lab).items()}
    assert actions == dict.fromkeys(kinds, ("kept", "unpushed")) | {
        f"idle-{k}": ("removed", "unchanged") for k in kinds
    }
    assert lab.findings() == []


def test_odd_characters_in_the_repositorys_path(tmp_path):
    lab = Lab(tmp_path / 'a "b" [c]: é\\')
    lab.protect()
    for kind in KINDS:
        commit(lab, new(lab, kind, kind))
        lab.guard("workspace", "collect", kind)
    assert {row["state"] for name, row in listed(lab).items() if name in KINDS} == {"unpushed"}


def test_new_collect_and_sweep_are_silent_under_a_reverting_watcher(protected):
    protected.sh("git sparse-checkout set; git sparse-checkout disable")
    protected.guard("install", "--no-service", "--yes")
    with protected.watching():
        for kind in KINDS:
            commit(protected, new(protected, kind, kind), kind)
            protected.guard("workspace", "collect", kind)
            protected.sh(f"git merge -q --no-edit {kind}")
        new(protected, "gone").rename(protected.top / "tmp/gone")
        protected.settle()
        assert [row["action"] for row in sweep(protected).values()] == ["removed"] * 5
        protected.settle()
    assert protected.incidents() == [] and protected.findings() == []
    assert not [
        entry for entry in protected.journal() if entry.get("alert") and entry["kind"] not in ("approval", "change")
    ]
    assert not list(protected.top.glob("*app-*"))
