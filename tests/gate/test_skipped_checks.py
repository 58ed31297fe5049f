"""In revert mode, no commit gets past an approved check because its hook was tampered with or disarmed."""

import os
import subprocess

import pytest
from lab import GUARD, wait_for, write_script
from stores import baseline_file, store_of
from watching import altered

COMMIT = "git commit -q --allow-empty -m work"
TAMPERING = (
    'chmod -x "$HOOK"',
    'rm "$HOOK"',
    'echo "# more" >> "$HOOK"',
    ': > "$HOOK"',
    'cp /bin/true "$G/staged"; mv "$G/staged" "$HOOK"',
    'ln -sf /bin/true "$HOOK"',
)
IGNORED_FOLDER = "mkdir .hooks; echo '*' > .hooks/.gitignore; git config core.hooksPath \"$MAIN/.hooks\""


@pytest.mark.parametrize(
    ("hook", "setup"),
    [
        pytest.param(".git/hooks/pre-commit", ":", marks=pytest.mark.quick, id="before the gate"),
        pytest.param(".git/hooks/commit-msg", ":", id="after the gate"),
        pytest.param(".hooks/pre-commit", IGNORED_FOLDER, id="in an ignored folder"),
    ],
)
def test_a_failing_check_stops_the_commit_that_follows_tampering_with_it(lab, hook, setup):
    lab.sh(setup)
    write_script(hook := lab.main / hook, 'test -e "$TOP/passes"')
    approved = hook.read_bytes()
    lab.protect(mode="revert", gate=True)
    with lab.watching():
        for number, act in enumerate(TAMPERING, 1):
            assert lab.sh(f"{act}; {COMMIT}", lab.worktree, env={"HOOK": str(hook)}, status=None).returncode, act
            lab.wait_for_incidents(number)
            assert hook.read_bytes() == approved and os.access(hook, os.X_OK)
        # Where the hook was back in time to fail the commit, the gate has yet to tell of the revert.
        lab.sh(f'touch "$TOP/passes"; guard restore; {COMMIT}', lab.worktree)
    assert lab.sh("git rev-list --count main..task").stdout == "1\n"


def test_a_commit_that_skipped_a_hook_while_it_was_disarmed_is_refused_although_nothing_was_reverted(lab):
    """An installer writes the approved hook again in two steps."""
    hook = lab.git_dir / "hooks/pre-commit"
    write_script(hook, "exit 1")
    approved = hook.read_text()
    lab.protect(mode="revert", gate=True)
    with lab.watching():
        with store_of(lab).locks.hold(baseline_file(lab).stem):
            hook.write_text("#!/bin/sh\n# half of it\n")
            wait_for(lambda: not os.access(hook, os.X_OK))
            commit = lab.start(COMMIT.split(), lab.worktree, stderr=subprocess.PIPE, text=True)
            assert "pre-commit' hook was ignored" in commit.stderr.readline()
            hook.write_text(approved)
        with commit:
            assert "Run the same command again" in commit.stderr.read()
    assert commit.returncode == 1 and "reverted" not in [incident["action"] for incident in lab.incidents()]


def test_a_clock_that_is_set_back_after_a_restore_refuses_no_commit(lab):
    lab.protect(gate=True)
    lab.sh("git config user.email a@example.com; chmod -x .git/hooks/commit-msg")
    lab.run([*altered("import time; real = time.time; time.time = lambda: real() + 3600"), GUARD, "restore"])
    lab.sh('cd "$HOME/.local/state/dotgit-guard"; find reverts notes -type f -exec touch -d "1 hour" {} +')
    assert lab.sh(f"{COMMIT}; git push -q").stderr == ""
    assert not store_of(lab).was_restored_since(baseline_file(lab).stem, 0)


PUSH = "git push -q origin task"
TWO_ADDRESSES = (
    'git config remote.origin.pushurl "$TOP/other.git"; git config --add remote.origin.pushurl "$TOP/origin.git"'
)


@pytest.mark.parametrize(
    ("approved", "planting", "command"),
    [
        (":", 'git config remote.origin.pushurl "$TOP/other.git"', PUSH),
        (
            'git config "url.$TOP/other.git.pushInsteadOf" "$TOP/origin.git"',
            'git config remote.origin.pushurl "$TOP/origin.git"',
            PUSH,
        ),
        (TWO_ADDRESSES, "git config --unset remote.origin.pushurl other.git", PUSH),
        (":", 'git config core.hooksPath "$TOP/forwarding"', "git commit -q --allow-empty -m work"),
    ],
    ids=["another-address", "past-a-rewrite", "one-address-left-out", "hooks-folder-that-forwards-to-the-gate"],
)
def test_a_git_that_did_read_the_key_is_refused_after_its_revert(lab, approved, planting, command):
    restoring = 'env -u GIT_DIR -u GIT_INDEX_FILE -C "$MAIN" guard restore >&2'
    write_script(lab.top / "receive", f'{restoring}; exec git receive-pack "$@"')
    lab.sh(f'git init -q --bare "$TOP/other.git"; git config remote.origin.receivepack "$TOP/receive"; {approved}')
    lab.protect(gate=True)
    write_script(lab.top / "forwarding/pre-commit", restoring)
    write_script(lab.top / "forwarding/prepare-commit-msg", 'h="$G/hooks/${0##*/}"; [ ! -x "$h" ] || exec "$h" "$@"')
    lab.sh(planting, lab.worktree)
    assert "has since reverted" in lab.sh(command, lab.worktree, status=1).stderr and lab.findings() == []
