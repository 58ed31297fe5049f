import json
import os
import shutil
import signal

import psutil
import pytest
from lab import SETTINGS, wait_for
from stores import PLANT_HOOK, PLANT_KEY, baseline_file, head_file, second_repository, sql, store_of, undo
from watching import altered, assert_still_reverting, frozen, status, subjects, wait_for_log, wait_until_undone

from guard.store.heartbeat import read_heartbeat

PORTABLE = altered(
    "from guard.watcher import daemon, portable; daemon._open_source = lambda *_: portable.ObserverSource()"
)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signal_ends_it_cleanly_and_is_journalled(lab, number):
    lab.protect()
    with lab.watching() as watcher:
        assert "watching 1 repository" in lab.watch_log.read_text()
        assert status(lab)["watcher"].items() >= {"running": True, "pid": watcher.pid, "polling": {}}.items()
        watcher.send_signal(number)
        assert watcher.wait(10) == 0
    assert [(entry["event"], entry.get("alert", False)) for entry in lab.journal("watcher")] == [
        ("start", False),
        ("stop", False),
    ]
    assert not status(lab)["watcher"]["running"]
    lab.guard("log", "--check")


def test_stopping_leaves_no_hook_disarmed_and_undecided(lab):
    lab.protect(mode="strict")
    hook = lab.git_dir / "hooks/pre-commit"
    with lab.watching():
        os.rename(shutil.copy(lab.top / "plant", lab.top / "whole-hook"), hook)
        wait_for(lambda: not os.access(hook, os.X_OK))
    (incident,) = lab.incidents()
    assert not hook.exists() and incident["findings"][0]["new"]["mode"] == "0755"


def test_next_start_reports_a_killed_watcher_and_what_happened_meanwhile(lab):
    lab.protect(mode="strict")
    with lab.watching() as watcher:
        watcher.kill()
    lab.sh(PLANT_HOOK)
    with lab.watching():
        wait_until_undone(lab)
    start = lab.journal("watcher")[1]
    assert start["alert"] and "killed" in start["detail"]


def test_second_watcher_is_refused_and_disturbs_nothing(lab):
    lab.protect(mode="strict")
    with lab.watching() as watcher:
        assert f"already running (pid {watcher.pid})" in lab.guard("watch", status=3).stderr
        assert_still_reverting(lab)
        assert len(lab.journal("watcher")) == 1


def test_protect_and_unprotect_are_picked_up_without_a_restart(lab):
    with lab.watching():
        assert "watching 0 repositories" in lab.watch_log.read_text()
        lab.protect()
        lab.sh(PLANT_HOOK, lab.worktree)
        lab.wait_for_incidents()
        lab.protect(mode="revert")
        wait_until_undone(lab)
        other = second_repository(lab)
        lab.protect(other, mode="strict")
        lab.guard("unprotect", "--yes")
        lab.sh(f"{PLANT_KEY}; {PLANT_HOOK}")
        assert_still_reverting(lab, other)
        assert lab.holds("test -x $G/hooks/pre-commit && git config core.hooksPath")
        lab.protect(mode="strict")
        lab.sh("rm $G/hooks/pre-commit")
        wait_for((lab.git_dir / "hooks/pre-commit").exists)
    assert lab.journal("store") == []


def test_accepted_finding_is_no_longer_one(lab):
    lab.protect()
    with lab.watching():
        lab.sh(PLANT_HOOK)
        lab.wait_for_incidents()
        lab.guard("accept", "--yes")
        lab.protect(mode="strict")
        lab.settle()
        assert os.access(lab.git_dir / "hooks/pre-commit", os.X_OK) and len(lab.incidents()) == 1


def test_threads_and_inotify_instances_do_not_grow_with_the_repositories(lab):
    def usage():
        with lab.watching() as watcher:
            fds = [os.readlink(fd.path) for fd in os.scandir(f"/proc/{watcher.pid}/fd")]
            return psutil.Process(watcher.pid).num_threads(), fds.count("anon_inode:inotify")

    lab.protect()
    with_one = usage()
    lab.protect(*(second_repository(lab, f"repo{n}") for n in range(12)))
    assert usage() == with_one and with_one[1] == 1


def replay(lab, old):
    for path, content in old.items():
        path.write_bytes(content)


def swap_store(lab, old):
    for ours, theirs in ((lab.data, "data"), (lab.state, "state")):
        ours.rename(lab.top / f"our-{theirs}")
        (lab.top / theirs / "dotgit-guard").rename(ours)


DAMAGE = {
    "truncated": lambda lab, old: baseline_file(lab).write_text("{"),
    "deleted with its head": lambda lab, old: [path.unlink() for path in old],
    "replayed with its head": replay,
    "keyring deleted": lambda lab, old: (lab.data / "keys/keyring").unlink(),
    "store deleted": lambda lab, old: [shutil.rmtree(folder) for folder in (lab.data, lab.state)],
    "store swapped": swap_store,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_store_raises_an_incident_and_protection_goes_on(lab, damage):
    lab.guard("protect", "--no-gate", env={"XDG_DATA_HOME": f"{lab.top}/data", "XDG_STATE_HOME": f"{lab.top}/state"})
    lab.protect()
    old = {path: path.read_bytes() for path in (baseline_file(lab), head_file(lab, baseline_file(lab)))}
    lab.protect(mode="strict")
    with lab.watching() as watcher:
        with frozen(watcher):
            DAMAGE[damage](lab, old)
        wait_for(lambda: "keyring" in (log := lab.watch_log.read_text()) or "The baseline" in log, "an incident")
        assert_still_reverting(lab)
        lab.sh("rm $G/hooks/commit-msg")
        wait_for((lab.git_dir / "hooks/commit-msg").exists)
    assert "project checks" in (lab.git_dir / "hooks/commit-msg").read_text()
    assert any(entry["alert"] and entry["severity"] == "critical" for entry in lab.journal("store"))


def test_closing_the_baselines_folder_does_not_switch_it_off(lab):
    lab.obey_permissions()
    lab.protect(mode="strict")
    with lab.watching():
        (lab.data / "baselines").chmod(0)
        wait_for_log(lab, "cannot be listed")
        assert_still_reverting(lab)


def test_deleting_its_lock_lets_no_second_watcher_in(lab):
    lab.protect()
    with lab.watching():
        shutil.rmtree(lab.state / "locks")
        wait_for(store_of(lab).watcher_is_running)
        assert "already running" in lab.guard("watch", status=3).stderr


def test_baseline_signed_while_the_keyring_was_away_is_taken_once_it_is_back(lab):
    lab.protect()
    with lab.watching() as watcher:
        with frozen(watcher):
            lab.protect(mode="strict")
            (lab.data / "keys/keyring").rename(lab.top / "keyring")
        wait_for_log(lab, "The keyring")
        lab.settle()
        (lab.top / "keyring").rename(lab.data / "keys/keyring")
        assert_still_reverting(lab)


def test_fault_in_guard_itself_is_an_incident_and_stops_no_other_repository(lab):
    other = second_repository(lab)
    lab.protect(lab.main, other, mode="strict")
    faulty = altered(f"""from guard.watcher import repo_watch, schedule
real, schedule._RETRY_AFTER_BUG_SECONDS = repo_watch.inspect, 0.3
repo_watch.inspect = lambda store, b, **rest: 1 / 0 if b.repo.path == {str(other)!r} else real(store, b, **rest)""")
    with lab.watching(wrapper=faulty):
        wait_for_log(lab, f"A check of {other} failed")
        assert_still_reverting(lab)
        lab.watch_log.unlink()
        lab.watch_log.touch()  # without the traceback that is due here
    assert [entry["alert"] for entry in lab.journal("repository")] == [True]


def test_baseline_that_is_damaged_at_the_start_stops_no_other_and_is_picked_up_once_mended(lab):
    other = second_repository(lab)
    lab.protect(lab.main, other, mode="strict")
    baseline_file(lab).write_text("")
    with lab.watching():
        assert_still_reverting(lab, other)
        assert any(str(lab.main) in problem for problem in status(lab)["problems"])
        lab.protect(mode="strict")
        assert_still_reverting(lab)
        wait_for(lambda: status(lab)["problems"] == [])


def test_lost_contents_are_reported_and_mended_by_the_sweep(lab):
    lab.protect(mode="strict")
    before = sorted(os.listdir(lab.data / "contents"))
    often = altered("from guard.watcher import daemon; daemon._SWEEP_SECONDS = 0.1; daemon._SWEEP_SHARE = 1")
    with lab.watching(wrapper=often) as watcher:
        with frozen(watcher):
            shutil.rmtree(lab.data / "contents")
        wait_for_log(lab, "missing or altered")
        wait_for(lambda: sorted(path.name for path in lab.data.glob("contents/*")) == before)
        (lab.state / "watcher.json").unlink()
        lab.settings.write_text("unattended_approval = false")  # news, so that the heartbeat is written again
        folders = store_of(lab).folders
        wait_for(lambda: (beat := read_heartbeat(folders)) and ["was edited" in t for t in beat.troubles] == [True])


@pytest.mark.parametrize("damage", ["file", "table", "row"])
def test_damaged_journal_loses_no_later_incident(lab, damage):
    lab.protect(mode="strict")
    with lab.watching():
        if damage == "file":
            (lab.data / "journal.sqlite").write_bytes(b"garbage" * 1000)
        else:
            sql(lab, "DROP TABLE entries" if damage == "table" else "UPDATE entries SET body = x'ff'")
        assert_still_reverting(lab)
    assert len(lab.incidents()) == 2
    lab.guard("log", "--check", status=3)


def test_one_repositorys_trouble_does_not_stop_another(lab):
    lab.obey_permissions()
    troubled = [second_repository(lab, name) for name in ("closed", "flooded", "cyclic")]
    lab.protect(lab.main, *troubled, mode="strict")
    with lab.watching() as watcher:
        with frozen(watcher):
            lab.sh(
                """chmod 0 closed/.git; git -C cyclic config include.path config
                cd flooded/.git/hooks; seq 11000 | xargs touch""",
                lab.top,
            )
        assert_still_reverting(lab)
        wait_for(lambda: not (lab.top / "flooded/.git/hooks/1").exists())
        wait_for(lambda: any("closed" in problem for problem in status(lab)["problems"]))
        lab.sh("chmod 755 closed/.git", lab.top)
        assert_still_reverting(lab, troubled[0])


def test_json_log_has_one_object_a_line(lab):
    lab.protect(mode="strict")
    with lab.watching("--log-format", "json"):
        assert_still_reverting(lab)
    lines = [json.loads(line) for line in lab.watch_log.read_text().splitlines()]
    assert [line["id"] for line in lines if line.get("kind") == "change"] == [i["id"] for i in lab.incidents()]


def test_portable_source_reverts_and_follows_a_replaced_folder(lab):
    lab.protect(mode="strict")
    with lab.watching(wrapper=PORTABLE) as watcher:
        assert_still_reverting(lab)
        with frozen(watcher):
            lab.sh('cp -a $G/hooks "$TOP/new"; rm -r $G/hooks; mv "$TOP/new" $G/hooks')
        lab.settle()
        assert_still_reverting(lab)
        lab.sh("chmod -x $G/hooks/commit-msg")
        wait_for(lambda: os.access(lab.git_dir / "hooks/commit-msg", os.X_OK))
        lab.sh("git push -qu origin task; git worktree add -q ../third; git worktree remove ../third")
        lab.settle()
    assert [subjects(i) for i in lab.incidents()] == [["core.hookspath"], ["hooks/pre-commit"]] * 2 + [
        ["hooks/commit-msg"]
    ]


def test_watcher_prunes_and_says_when_the_limit_cannot_be_met(lab):
    lab.settings.write_text(SETTINGS + "[store]\nkeep_megabytes = 0.001\n")
    lab.protect()
    reviewed, unreviewed = undo(lab, PLANT_HOOK), undo(lab, PLANT_KEY)
    lab.guard("diff", reviewed)
    with lab.watching(wrapper=altered("from guard.watcher import daemon; daemon.Upkeep.FIRST_DELAY_SECONDS = 0")):
        wait_for(lambda: any("keep_megabytes" in problem for problem in status(lab)["problems"]))
    assert store_of(lab).snapshots.names() == [unreviewed]
