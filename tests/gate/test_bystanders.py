"""A git that ran while a change stood is refused, unless it cannot have read it."""

import contextlib
import subprocess

import pytest
from installs import trace
from lab import wait_for, write_script
from watching import frozen

COMMIT = "git commit -q --allow-empty -m work"
RESTORING = 'env -u GIT_DIR -u GIT_INDEX_FILE -C "$MAIN" guard restore >&2'
UNTIL_REVERTED = 'while grep -q planted "$G/config"; do sleep 0.01; done'
# The watcher takes a key to be up to 50 ms older than it is.
LATER = "sleep 0.1"


def protect_with_tracing(lab):
    trace(lab)
    lab.protect(mode="revert", gate=True)


@pytest.mark.parametrize(
    "planting",
    ["git config filter.x.clean 'sed s/hello/planted/'", 'echo "made filter=approved" > "$G/info/attributes"'],
    ids=["filter", "attributes"],
)
def test_what_a_slow_hook_added_under_a_change_is_not_committed(lab, planting):
    adding = f'until grep -q planted "$TOP/added"; do {planting}; git hash-object -w made > "$TOP/id"; '
    adding += 'git cat-file blob $(cat "$TOP/id") > "$TOP/added"; done'
    staging = 'git update-index --add --cacheinfo "100644,$(cat "$TOP/id"),made"'
    waiting = 'while [ -e "$G/info/attributes" ] || git config filter.x.clean; do sleep 0.01; done'
    write_script(lab.git_dir / "hooks/pre-commit", f"sleep 0.7; {adding}; {staging}; {waiting}")
    lab.sh("git config filter.approved.clean 'sed s/hello/planted/'; touch \"$TOP/added\"")
    lab.sh("echo 'made filter=x' > .gitattributes; echo hello > made", lab.worktree)
    protect_with_tracing(lab)
    with lab.watching():
        assert "has since reverted" in lab.sh(COMMIT, lab.worktree, status=1).stderr


def test_a_command_that_may_read_its_config_again_is_not_cleared(lab):
    lab.sh("for n in 1 2; do echo $n > $n; git add $n; git commit -qm $n; done")
    planting = f"{LATER}; git config user.email planted@example.com; {UNTIL_REVERTED}"
    write_script(lab.git_dir / "hooks/post-index-change", f'if rm "$TOP/due" 2>/dev/null; then {planting}; fi')
    protect_with_tracing(lab)
    with lab.watching():
        for _ in range(3):  # on a slow machine the key may come after the half second in which git reads its config
            done = lab.sh('touch "$TOP/due"; git cherry-pick -x main~1 main', lab.worktree, status=None)
            if not done.returncode or "has since reverted" in done.stderr:
                break
            lab.sh("git cherry-pick --abort", lab.worktree)
    assert done.returncode and "has since reverted" in done.stderr


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize(
    "afterwards",
    [":", "sleep 0.7; git config branch.task.remote origin", "sleep 0.7; chmod 644 .git/config"],
    ids=["alone", "then a write", "then a chmod"],
)
def test_a_git_that_read_the_key_is_refused_however_late_the_watcher_hears(lab, is_traced, afterwards):
    """A later write leaves the config with a time by which git had long read it."""
    write_script(lab.git_dir / "hooks/pre-commit", f'touch "$TOP/started"; {UNTIL_REVERTED}')
    if is_traced:
        trace(lab)
    lab.protect(mode="revert", gate=True)
    with lab.watching() as watcher, contextlib.ExitStack() as stack:
        with frozen(watcher):
            lab.sh("git config user.email planted@example.com", lab.worktree)
            commit = stack.enter_context(lab.start(COMMIT.split(), lab.worktree, stderr=subprocess.PIPE, text=True))
            wait_for((lab.top / "started").exists, "git to have read its config")
            lab.sh(afterwards)
        assert "read config that guard has since reverted" in commit.communicate()[1]


@pytest.mark.parametrize(
    "planting",
    ["git config user.name planted; git config user.email planted@example.com", "git config core.editor planted"],
)
def test_a_commit_that_is_long_in_its_hook_is_not_refused_for_a_key_that_it_never_reads(lab, planting):
    write_script(lab.git_dir / "hooks/pre-commit", 'sleep 0.7; touch "$TOP/started"; read -r line < "$TOP/go"')
    lab.sh('mkfifo "$TOP/go"')
    protect_with_tracing(lab)
    with lab.watching() as watcher, lab.start(COMMIT.split(), stderr=subprocess.PIPE, text=True) as commit:
        wait_for((lab.top / "started").exists, "the hook")
        with frozen(watcher):
            lab.sh(planting, lab.worktree)
        lab.wait_for_incidents()
        lab.sh('echo > "$TOP/go"')
        assert (commit.communicate()[1], commit.returncode) == ("", 0)


def test_a_hook_that_came_and_went_stops_the_commit_that_ran_it(lab):
    protect_with_tracing(lab)
    write_script(lab.git_dir / "hooks/pre-commit", RESTORING)
    assert "may have skipped or run a hook" in lab.sh(COMMIT, lab.worktree, status=1).stderr
    assert [incident["action"] for incident in lab.incidents()] == ["reverted"]


def test_a_planted_hook_that_an_approved_one_called_stops_the_merge(lab):
    """Git's own sample of pre-merge-commit does this."""
    write_script(lab.git_dir / "hooks/pre-merge-commit", 'exec "$G/hooks/pre-commit"')
    for checkout in (lab.main, lab.worktree):
        lab.sh(f'{COMMIT}" in $PWD"', checkout)
    protect_with_tracing(lab)
    write_script(lab.git_dir / "hooks/pre-commit", RESTORING)
    done = lab.sh("git merge --no-edit task", status=None)
    assert done.returncode and "may have skipped or run a hook" in done.stderr
