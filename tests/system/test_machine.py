"""The kernel's limits, the clock, git itself, and commands that collide."""

import os
import subprocess
from pathlib import Path

import pytest
from lab import GUARD, tool, wait_for, write_script
from stores import PLANT_HOOK, PLANT_KEY, second_repository, store_of
from watching import altered, assert_still_reverting, frozen, status, wait_for_log, wait_until_undone, wait_until_unset

PLANT_KEY_THAT_ONLY_GIT_READS = 'echo "[core] hooksPath=/dev/null" >> "$G/config"'


def test_change_that_the_full_queue_dropped_is_found(lab):
    capacity = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if capacity > 200_000:
        pytest.skip("this machine's queue is too long to fill")
    other = second_repository(lab)
    lab.protect(lab.main, other, mode="strict")
    with lab.watching() as watcher:
        with frozen(watcher):
            for n in range(capacity + 10):
                os.utime(other / ".git" / ("HEAD", "index")[n % 2])
            lab.sh(PLANT_HOOK)
        wait_for_log(lab, "dropped events")
        wait_until_undone(lab)


@pytest.mark.parametrize(("limit", "value"), [("watches", 0), ("watches", 12), ("instances", 0)])
def test_watcher_polls_and_says_so_when_inotify_runs_out(lab, private, limit, value):
    if not lab.holds(f"echo {value} > /proc/sys/user/max_inotify_{limit}"):
        pytest.skip("a namespace's own inotify limits cannot be set here")
    lab.protect(mode="strict")
    with lab.watching():
        assert str(lab.main) in status(lab)["watcher"]["polling"]
        assert "It is polling" in lab.guard("status").stdout
        assert_still_reverting(lab)
        lab.protect(other := second_repository(lab), mode="strict")
        assert_still_reverting(lab, other)
        if limit == "watches":
            lab.sh("echo 1000 > /proc/sys/user/max_inotify_watches")
            wait_for(lambda: status(lab)["watcher"]["polling"] == {}, "polling to end")


def test_clock_that_jumps_delays_no_revert_and_breaks_no_chain(lab):
    offset = lab.top / "offset"
    offset.touch()
    jumping = altered(
        f"import os, time; real = time.time; time.time = lambda: real() + os.stat({str(offset)!r}).st_mtime - 1e9"
    )
    os.utime(offset, (0, 1e9))
    lab.protect(mode="strict")
    with lab.watching(wrapper=jumping):
        for years in (10, -10):
            os.utime(offset, (0, 1e9 + years * 365 * 86_400))
            assert_still_reverting(lab)
            lab.wait_for_incidents(2 if years > 0 else 4)
    incidents = lab.incidents()
    assert int(incidents[0]["time"][:4]) - int(incidents[-1]["time"][:4]) >= 19
    lab.guard("log", "--check")
    lab.guard("accept", incidents[-1]["id"], "--yes")
    lab.guard("status")


def test_old_timestamps_hide_no_change(lab):
    lab.protect()
    lab.sh("cd $G/hooks; cp -p commit-msg $TOP/was; sed s/0/1/ $TOP/was > commit-msg; touch -r $TOP/was commit-msg")
    assert len(lab.findings()) == 1


@pytest.fixture
def own_git(lab):
    """The only git that guard finds under the environment that is returned with it."""
    (lab.top / "only").mkdir()
    (lab.top / "only/git").symlink_to(tool("git"))
    lab.protect(mode="strict")
    return lab.top / "only/git", {"PATH": f"{lab.top}/only"}


@pytest.mark.parametrize("stand_in", [None, "exit 1", "echo 'missing library' >&2; exit 128"])
def test_without_a_working_git_a_changed_config_is_never_clean(lab, own_git, stand_in):
    git, env = own_git
    git.unlink()
    if stand_in:
        write_script(git, stand_in)
    lab.sh(PLANT_KEY)
    assert "core.hookspath" in lab.guard("verify", env=env, status=1).stdout
    lab.sh(PLANT_KEY_THAT_ONLY_GIT_READS)
    for command in ("verify", "restore"):
        assert "git" in lab.guard(command, env=env, status=3).stderr
    assert lab.holds("git config remote.origin.url")


def test_watcher_outlasts_an_upgrade_of_git(lab, own_git):
    git, env = own_git
    with lab.watching(env=env):
        git.unlink()
        lab.sh(f"{PLANT_KEY_THAT_ONLY_GIT_READS}; {PLANT_HOOK}")
        wait_for_log(lab, "Cannot run git")
        assert not os.access(lab.git_dir / "hooks/pre-commit", os.X_OK)
        write_script(git, f'exec {tool("git")} "$@"')
        wait_until_unset(lab)
        wait_until_undone(lab)
        wait_for(lambda: status(lab)["problems"] == [])


def at_once(lab, *commands):
    """Their exit statuses, having checked that none crashed."""
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    processes = [lab.start([GUARD, *command.split()], **output) for command in commands]
    said = "".join(process.communicate()[0] for process in processes)
    assert "Traceback" not in said, said
    return [process.returncode for process in processes]


def test_first_uses_at_once_make_one_key_and_protect_all(lab):
    repos = [second_repository(lab, f"repo{n}") for n in range(4)]
    assert at_once(lab, *(f"protect --no-gate {repo}" for repo in repos)) == [0] * 4
    assert len(store_of(lab).keys.keyring().generations) == 1
    assert lab.guard("verify", "--all").stdout.count("clean") == 4
    lab.guard("log", "--check")


def test_restores_at_once_make_one_incident(lab):
    lab.protect()
    lab.sh(f"{PLANT_KEY}; {PLANT_HOOK}")
    assert at_once(lab, *["restore"] * 4) == [0] * 4
    assert len(lab.incidents()) == 1 and lab.findings() == []


def test_approval_that_another_has_overtaken_signs_nothing(lab):
    lab.protect()
    lab.sh(PLANT_HOOK)
    other = 'until grep -q "y/N" "$TOP/asked"; do sleep 0.02; done; guard protect --no-gate --mode strict --yes'
    script = f'touch "$TOP/asked"; ({other} </dev/null) & guard accept 2>"$TOP/asked"'
    assert lab.at_terminal(script, ("is protected", "y"))[0] == 3
    assert "Another approval" in (lab.top / "asked").read_text()
    assert len(lab.findings()) == 1 and status(lab)["repos"][0]["mode"] == "strict"


def test_commands_and_the_watcher_at_once_raise_no_false_alarm(lab):
    lab.protect(mode="strict")
    with lab.watching():
        for n in range(3):
            lab.sh(f"git config alias.a{n} status")
            incident = lab.wait_for_incidents(n + 1)[-1]["id"]
            assert at_once(lab, f"accept {incident} --yes", "verify", "restore", "log --check") == [0] * 4
        lab.settle()
    assert len(lab.incidents()) == 3 and lab.journal("store") == []
    assert lab.holds("git a0 && git a1 && git a2")
