"""The watcher is killed while a hook is disarmed. The mode that guard gave it must never pass for its writer's."""

import os

import pytest
from lab import wait_for
from stores import baseline_file, store_of

ARRIVALS = {"copy": 'cp "$PLANT"', "symbolic link": 'ln -s "$PLANT"', "hard link": 'ln "$PLANT"'}


def kill_while_disarmed(lab, hook, script):
    """Guard's own lock keeps the watcher from deciding."""
    lab.protect(mode="revert", gate=True)
    with lab.watching() as watcher, store_of(lab).locks.hold(baseline_file(lab).stem):
        lab.sh(script, lab.worktree)
        wait_for(lambda: not os.access(hook, os.X_OK), "the hook to be disarmed")
        watcher.kill()
        watcher.wait()


def test_a_hook_that_was_rewritten_to_what_is_approved_runs_again(lab):
    hook = lab.git_dir / "hooks/commit-msg"
    approved = hook.read_text()
    kill_while_disarmed(lab, hook, f"echo '# more' >> {hook}")
    hook.write_text(approved)
    with lab.watching():
        lab.settle()
        assert os.access(hook, os.X_OK)
    assert lab.incidents() == []


@pytest.mark.parametrize("arrival", ARRIVALS.values(), ids=ARRIVALS)
def test_the_next_watcher_reverts_the_hook_as_it_was_written(lab, arrival):
    hook = lab.git_dir / "hooks/post-merge"
    kill_while_disarmed(lab, hook, f"{arrival} {hook}")
    with lab.watching():
        (incident,) = lab.wait_for_incidents()
    assert [finding["path"] for finding in incident["findings"]] == ["hooks/post-merge"] and lab.findings() == []
    lab.guard("accept", incident["id"], "--yes")
    assert os.access(hook, os.X_OK)


@pytest.mark.parametrize("arrival", ["copy", "symbolic link"])
@pytest.mark.parametrize("command", ["accept --yes", "unprotect --yes"])
def test_a_command_that_keeps_the_hook_arms_it_again(lab, command, arrival):
    hook = lab.git_dir / "hooks/post-merge"
    kill_while_disarmed(lab, hook, f"{ARRIVALS[arrival]} {hook}")
    assert "refused" in lab.sh("git commit --allow-empty -m work", status=1).stderr
    lab.guard(*command.split())
    assert os.access(hook, os.X_OK) and not list(hook.parent.glob(".*"))
    lab.sh("git commit -q --allow-empty -m work")
