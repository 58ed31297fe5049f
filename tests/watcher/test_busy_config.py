"""Others write the config, or hold its lock, while guard reverts a key in it."""

import contextlib
import os
import signal

import pytest
from lab import wait_for
from stores import PLANT_KEY, store_of
from watching import altered, frozen, subjects, wait_until_unset

from guard.core.comparison.undo import transplant
from guard.engine.inspection import inspect
from guard.git.config_lock import Attempts
from guard.git.repair import Repair

UPSTREAM = '[branch "task"]\n\tremote = origin\n\tmerge = refs/heads/task\n'
# A writer gets in after every look at the config, unless guard holds git's lock.
OUTRUN = """
import subprocess, itertools
from guard.git import repair
real, numbers = repair.Repair.apply, itertools.count()
def apply(self, plan):
    subprocess.run(["sh", "-c", {script!r}, "sh", str(next(numbers))])
    real(self, plan)
repair.Repair.apply = apply
"""
# The watcher is patient for 1,000 s, by a clock that the test moves on.
PATIENT = """
import os, time, types
from guard.git import config_lock
config_lock.LOCK_PATIENCE_SECONDS = 1000
clock = lambda: time.monotonic() + os.stat(os.environ["TOP"] + "/clock").st_mtime
config_lock.time = types.SimpleNamespace(monotonic=clock, time=time.time, sleep=time.sleep)
"""


@pytest.mark.parametrize(
    "write",
    [
        "git config -f $G/config branch.b$1.description d",
        "git config -f $G/config core.hooksPath /dev/null$1",
        r"printf '[core]\n\thooksPath = /dev/null%s\n' $1 >> $G/config",
    ],
    ids=["routine keys", "new values", "without the lock"],
)
def test_a_writer_that_wins_every_race_does_not_keep_a_key_from_being_reverted_and_journalled(lab, write):
    lab.protect(mode="revert", gate=True)
    outrun = altered(OUTRUN.format(script=f"test ! -e $TOP/stop && {write} 2>/dev/null && echo $1 >> $TOP/written"))
    with lab.watching(wrapper=outrun):
        lab.sh(PLANT_KEY, lab.worktree)
        wait_for(lambda: "reverted" in [incident["action"] for incident in lab.incidents()], "a revert")
        (lab.top / "stop").touch()
        wait_until_unset(lab)
    assert {subject for incident in lab.incidents() for subject in subjects(incident)} == {"core.hookspath"}
    written = (lab.top / "written").read_text().split()
    assert written and ("branch" not in write or all(lab.holds(f"git config branch.b{n}.description") for n in written))


def test_no_write_that_git_reported_as_done_is_lost_to_a_storm_of_reverts(lab):
    lab.protect(mode="revert", gate=True)
    loop = 'while :; do n=$((n+1)); git config branch.b$n.description d && echo $n >> "$TOP/written"; done 2>/dev/null'
    with lab.watching(), lab.start(["sh", "-c", loop]) as writer:
        try:
            for _ in range(5):
                lab.sh(f"until {PLANT_KEY}; do :; done", lab.worktree)
                wait_until_unset(lab)
        finally:
            os.killpg(writer.pid, signal.SIGTERM)
    config = (lab.git_dir / "config").read_text()
    assert [n for n in (lab.top / "written").read_text().split() if f'"b{n}"' not in config] == []
    assert [incident["action"] for incident in lab.incidents()] == ["reverted"] * 5


@pytest.mark.quick
def test_a_write_that_lands_as_guard_goes_past_its_lock_is_put_back(lab, monkeypatch):
    monkeypatch.setattr(Attempts, "may_skip_lock", True)
    config, lock = lab.git_dir / "config", lab.git_dir / "config.lock"
    lab.protect()
    lab.sh(PLANT_KEY)
    lock.write_text(config.read_text() + UPSTREAM)
    store = store_of(lab)
    baseline, current, findings, facts = inspect(store, *store.sound_repo_baselines())
    repair = Repair(
        baseline.repo,
        current,
        lambda entry, file: file.write(facts.content(entry)),
        [store.quarantine],
        before_rename=lambda *_: lock.rename(config),
    )
    repair.apply(transplant(findings, baseline.snapshot, current, facts))
    assert lab.holds("git config branch.task.merge") and list(repair.failed) == ["config"]
    lab.guard("restore")
    assert lab.holds("git config branch.task.merge && ! git config core.hooksPath")


def set_clock(lab, seconds):
    (lab.top / "clock").touch()
    os.utime(lab.top / "clock", (seconds, seconds))


@pytest.fixture
def patient_watcher(lab):
    set_clock(lab, 0)
    lab.protect(mode="strict", gate=True)
    with lab.watching(wrapper=altered(PATIENT)) as watcher:
        yield watcher


@contextlib.contextmanager
def key_planted_behind_a_lock(lab, watcher, text):
    """The lock is open for writing, as git's is. By the end of this set-up, the watcher has tried to revert."""
    with contextlib.ExitStack() as stack:
        with frozen(watcher):
            lab.sh(PLANT_KEY)
            print(text, end="", file=stack.enter_context((lab.git_dir / "config.lock").open("x")), flush=True)
        lab.settle()
        lab.settle()
        yield lab.git_dir / "config.lock"


def test_revert_waits_for_a_git_that_holds_the_lock_and_keeps_what_it_wrote(lab, patient_watcher):
    config = lab.git_dir / "config"
    written = config.read_text() + "[core]\n\thooksPath = /dev/null\n" + UPSTREAM
    with key_planted_behind_a_lock(lab, patient_watcher, written) as lock:
        assert "hooksPath" in config.read_text()
    lock.rename(config)
    wait_until_unset(lab)
    assert lab.holds("git config branch.task.merge")


def test_wait_for_one_lock_is_not_counted_against_the_next(lab, patient_watcher):
    config = lab.git_dir / "config"
    approved = config.read_text()
    with key_planted_behind_a_lock(lab, patient_watcher, approved) as lock:
        assert "hooksPath" in config.read_text()
    lock.rename(config)
    lab.settle()
    set_clock(lab, 10_000)
    with key_planted_behind_a_lock(lab, patient_watcher, approved):
        assert "hooksPath" in config.read_text()
        set_clock(lab, 20_000)
        wait_until_unset(lab)


def test_the_empty_lock_that_a_sandbox_leaves_is_not_waited_for(lab, patient_watcher):
    with frozen(patient_watcher):
        lab.sh(f'{PLANT_KEY}; touch "$G/config.lock"')
    wait_until_unset(lab)
    assert (lab.git_dir / "config.lock").exists()
