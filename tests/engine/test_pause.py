import contextlib
import json
import os
import shutil
import signal
import subprocess
import time

import pytest
from installs import trace
from lab import GUARD, wait_for

from guard.cli.duration import seconds_in
from guard.core.errors import UsageError

NEW_HOOK = 'cp "$G/hooks/commit-msg" "$TOP/copy"; mv "$TOP/copy" "$G/hooks/{}"'


def status(lab):
    return json.loads(lab.guard("status", "--json").stdout)


def next_action(lab, script, cwd=None):
    known = len(lab.incidents())
    lab.sh(script, cwd)
    return lab.wait_for_incidents(known + 1)[known]["action"]


def test_a_pause_holds_only_what_no_agent_or_other_worktree_wrote(lab):
    trace(lab)
    lab.protect(mode="strict")
    with lab.watching():
        lab.guard("pause", "10m", "--yes")
        assert next_action(lab, NEW_HOOK.format("pre-commit")) == "held"
        assert next_action(lab, "git config user.name Me") == "held"
        assert next_action(lab, "git config user.email a@example.com", lab.worktree) == "reverted"
        assert next_action(lab, "fake-agent git config user.email b@example.com") == "reverted"
        assert len(lab.findings()) == 2
        assert "2 findings" in lab.sh("fake-agent guard resume").stdout
        assert next_action(lab, NEW_HOOK.format("post-merge")) == "reverted"
        assert os.access(lab.git_dir / "hooks/pre-commit", os.X_OK)


def test_a_pause_outlives_a_restart_and_ends_by_itself(lab):
    lab.protect(mode="revert")
    lab.guard("pause", "1h", "--yes")
    with lab.watching():
        assert next_action(lab, NEW_HOOK.format("pre-commit")) == "held"
    lab.guard("resume")
    lab.guard("pause", "0.2s", "--yes")
    wait_for(lambda: not status(lab)["repos"][0]["paused_until"], "the pause to end")
    with lab.watching():
        assert next_action(lab, NEW_HOOK.format("post-merge")) == "reverted"


def test_another_repositorys_pause_is_no_pause(lab):
    lab.sh('git init -q "$TOP/other"')
    lab.protect(".", str(lab.top / "other"), mode="revert")
    lab.guard("pause", "1h", str(lab.top / "other"), "--yes")
    (paused,) = (path for path in (lab.data / "pauses").iterdir() if not path.name.startswith("user"))
    for baseline in (lab.data / "baselines").iterdir():
        if not (copy := paused.with_name(baseline.name)).exists():
            shutil.copy(paused, copy)
    assert [bool(repo["paused_until"]) for repo in status(lab)["repos"] if not repo["user"]] == [False, True]


@pytest.mark.needs("pre-commit")
@pytest.mark.quick
def test_allow_approves_what_its_command_changed_and_nothing_else(lab):
    trace(lab)
    lab.protect(mode="revert")
    lab.sh("git config pull.rebase true")
    meanwhile = '(cd "$WT"; git config user.name Agent)'
    with lab.watching():
        shown = lab.guard("allow", "--yes", "--", "sh", "-c", f"{meanwhile}; pre-commit install").stdout
        assert ("hooks/pre-commit added" in shown, "user.name" in shown) == (True, False)
        assert [finding["key"] for finding in lab.findings()] == ["pull.rebase"]
        assert os.access(lab.git_dir / "hooks/pre-commit", os.X_OK)
        assert next_action(lab, NEW_HOOK.format("post-merge")) == "reverted"


def test_allow_works_from_the_persons_own_worktree(lab):
    trace(lab)
    lab.protect(mode="revert")
    with lab.watching():
        assert lab.at_terminal("guard allow git config user.name Me", ("[y/N]", "y"), cwd=lab.worktree)[0] == 0
        assert (lab.findings(), lab.sh("git config user.name").stdout) == ([], "Me\n")


def test_allow_approves_nothing_of_a_command_that_fails(lab):
    lab.protect()
    assert (
        "not approved"
        in lab.guard("allow", "--yes", "--", "sh", "-c", "git config core.pager c; exit 7", status=7).stderr
    )
    assert len(lab.findings()) == 1
    assert "no program" in lab.guard("allow", "--yes", "--", "no-such-program", status=2).stderr


def test_the_pause_of_a_killed_allow_ends_with_it(lab):
    lab.protect(mode="revert")
    with lab.start([GUARD, "allow", "--yes", "--", "sleep", "600"]) as allow:
        try:
            wait_for(lambda: status(lab)["repos"][0]["paused_until"], "the pause")
            allow.kill()
            allow.wait()
            assert not status(lab)["repos"][0]["paused_until"]
        finally:
            os.killpg(allow.pid, signal.SIGKILL)


@contextlib.contextmanager
def allowing(lab):
    """A `guard allow` whose command runs until the block ends."""
    argv = [GUARD, "allow", "--yes", "--", "sh", "-c", "echo running; cat"]
    with lab.start(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as allow:
        assert allow.stdout.readline() == b"running\n"
        yield
        allow.communicate()
    assert allow.returncode == 0


def is_paused(lab):
    (answer,) = {bool(repo["paused_until"]) for repo in status(lab)["repos"]}
    return answer


@pytest.mark.parametrize("pause_comes_first", [True, False])
def test_a_timed_pause_outlasts_an_allow(lab, pause_comes_first):
    lab.protect()
    if pause_comes_first:
        lab.guard("pause", "10m", "--yes")
    with allowing(lab):
        if not pause_comes_first:
            lab.guard("pause", "10m", "--yes")
    assert is_paused(lab)


@pytest.mark.parametrize("first_to_end", [0, 1])
def test_two_allows_end_in_either_order(lab, first_to_end):
    lab.protect()
    with contextlib.ExitStack() as earlier, contextlib.ExitStack() as later:
        earlier.enter_context(allowing(lab))
        later.enter_context(allowing(lab))
        (earlier, later)[first_to_end].close()
        assert is_paused(lab)
    assert not is_paused(lab) and not list((lab.data / "pauses").iterdir())


def test_a_short_pause_ends_no_other_and_allow_brings_none_back(lab):
    lab.protect()
    lab.guard("pause", "10m", "--yes")
    assert "Another pause" in lab.guard("pause", "0.001s", "--yes").stdout
    assert is_paused(lab)
    with allowing(lab):
        lab.guard("resume")
    assert not is_paused(lab)


def test_a_pause_under_the_file_name_of_a_release_holds_and_ends(lab):
    lab.protect()
    lab.guard("pause", "10m", "--yes")
    for path in list((lab.data / "pauses").iterdir()):
        path.rename(path.with_name(path.name.partition(".")[0] + ".json"))
    assert is_paused(lab)
    lab.guard("resume")
    assert not is_paused(lab)


def test_status_counts_the_ways_around_guard(lab):
    lab.protect()
    lab.sh("git config pull.rebase true; guard accept --yes --always 'pull.*'; guard pause 1m --yes; guard resume")
    lab.sh("fake-agent guard accept --yes", status=4)
    with lab.watching():
        pass
    heartbeat = json.loads((lab.state / "watcher.json").read_text())
    (lab.state / "watcher.json").write_text(json.dumps({**heartbeat, "time": time.time() - 1800}))
    ways = status(lab)["ways_around"]
    assert [ways[name] for name in ("approvals", "pauses", "allow_rules", "refused_approvals")] == [1, 1, 1, 1]
    # A machine that is off needs no watcher, so the count stops at its boot.
    expected = min(1800, time.clock_gettime(time.CLOCK_BOOTTIME)) / 3600
    assert ways["hours_without_watcher"] == pytest.approx(expected, abs=0.11)
    assert "1 approval, 1 pause, 1 allow rule, 1 refused approval" in lab.guard("status").stdout


@pytest.mark.parametrize(("typed", "seconds"), [("10m", 600), (" 1H 30 Min ", 5400), ("1.5 hours", 5400), ("0", 0)])
def test_durations(typed, seconds):
    assert seconds_in(typed) == seconds


@pytest.mark.parametrize("typed", ["", "10", "m", "-1h", "1 month", "1,5h", "nan s"])
def test_what_is_no_duration(typed):
    with pytest.raises(UsageError, match="not a length of time"):
        seconds_in(typed)
