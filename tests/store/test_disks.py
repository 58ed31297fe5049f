"""Disks that fill, turn read-only, or come and go."""

import shutil
from pathlib import Path

import pytest
from lab import wait_for
from stores import PLANT_HOOK, PLANT_KEY, second_repository
from watching import altered, assert_still_reverting, frozen, status, subjects, wait_for_log, wait_until_undone

STORE = '"$HOME/.local"'


def put_on_a_small_disk(lab, folder):
    lab.sh(
        f'mv {folder} "$TOP/moving"; mkdir {folder}; mount -t tmpfs -o size=2m tmpfs {folder}; cp -a moving/. {folder}',
        lab.top,
    )


def fill(lab, folder):
    assert "No space left" in lab.sh(f"cat /dev/zero > {folder}/filler", status=1).stderr


def quarantined(lab):
    return "".join(path.read_text() for path in lab.git_dir.glob("guard-quarantine/*"))


@pytest.fixture(params=["full", "read-only"])
def failing_store(request, lab, private):
    """Functions that make the store refuse writes, and take them again."""
    lab.protect(mode="strict")
    put_on_a_small_disk(lab, STORE)
    if request.param == "full":
        return lambda: fill(lab, STORE), lambda: lab.sh(f"rm {STORE}/filler")
    # The kernel refuses while the watcher has a file there open for writing.
    remounts = (f"mount -o remount,{mode} {STORE}" for mode in ("ro", "rw"))
    return [lambda remount=remount: wait_for(lambda: lab.holds(remount), remount) for remount in remounts]


def test_watcher_reverts_and_loses_nothing_while_the_store_takes_no_writes(lab, failing_store):
    fail, recover = failing_store
    with lab.watching():
        fail()
        assert_still_reverting(lab)
        wait_for_log(lab, "The journal cannot be written")
        assert "hooksPath" in quarantined(lab) and "touch" in quarantined(lab)
        assert "takes no writes" in "".join(status(lab)["problems"])
        assert "takes no writes" in lab.guard("doctor", status=1).stdout
        recover()
        key, hook = lab.wait_for_incidents(2)
    assert (subjects(key), subjects(hook)) == (["core.hookspath"], ["hooks/pre-commit"])
    for incident, path, planted in ((key, "config", "hooksPath = /dev/null"), (hook, "hooks/pre-commit", "touch")):
        kept = incident["moved"][path]
        assert planted in Path(kept).read_text()
        # The store took no snapshot, so the way to the content is the place that the message names.
        assert kept in lab.guard("diff", incident["id"], status=3).stderr
    assert (lab.top / "plant").read_bytes() == Path(hook["moved"]["hooks/pre-commit"]).read_bytes()
    assert status(lab)["problems"] == []
    lab.guard("log", "--check")


def test_a_stop_says_how_many_entries_the_store_did_not_take(lab, failing_store, request):
    fail, recover = failing_store
    with lab.watching():
        fail()
        assert_still_reverting(lab)
    word = "The journal lost 4 entries"  # two incidents, the notice of the failure, and the stop
    assert word in lab.watch_log.read_text()
    recover()
    if request.node.callspec.params["failing_store"] == "full":
        with lab.watching():
            wait_for(lambda: any(word in entry["detail"] for entry in lab.journal("store")), "word of the loss")


def test_watcher_starts_while_the_store_takes_no_writes(lab, failing_store):
    with lab.watching():
        pass
    failing_store[0]()
    with lab.watching():
        assert_still_reverting(lab)


def test_commands_check_and_restore_but_approve_nothing_while_the_store_takes_no_writes(lab, failing_store):
    fail, recover = failing_store
    fail()
    assert lab.findings() == []
    lab.sh(PLANT_HOOK)
    for command, exit_status in (("verify", 1), ("diff", 1), ("status", 0), ("log", 0)):
        lab.guard(command, status=exit_status)
    for command in ("accept", "unprotect"):
        assert "room" in lab.guard(command, "--yes", status=3).stderr
    assert len(lab.findings()) == 1
    done = lab.guard("restore", status=3)
    assert "guard-quarantine" in done.stdout and "journal" in done.stderr
    assert lab.findings() == [] and "touch" in quarantined(lab)
    recover()
    lab.guard("log", "--check")


def test_full_repository_disk_leaves_config_whole_and_the_revert_is_tried_again(lab, private):
    put_on_a_small_disk(lab, '"$MAIN"')
    lab.protect(mode="strict")
    lab.sh(PLANT_KEY)
    fill(lab, '"$MAIN"')
    assert "No space left" in lab.guard("restore", status=3).stderr
    assert lab.holds("git config remote.origin.url && ! ls -A $G | grep -e lock -e tmp")
    sooner = altered("from guard.watcher import responder; responder._FAILED_REVERT_RETRY_SECONDS = 0.2")
    with lab.watching(wrapper=sooner):
        assert "No space left" in lab.wait_for_incidents()[-1]["error"]
        lab.sh("rm filler")
        wait_for(lambda: not lab.holds("git config core.hooksPath"), "the revert")
    assert lab.findings() == []


def test_volume_that_comes_and_goes_is_never_recreated_and_is_checked_on_its_return(lab, private):
    second_repository(lab, "disk/repo")
    mount, repo = "mount --bind disk /mnt/volume", "/mnt/volume/repo"
    lab.sh(f"mount -t tmpfs tmpfs /mnt; mkdir /mnt/volume; {mount}", lab.top)
    lab.protect(lab.main, repo, mode="strict")
    with lab.watching():
        lab.sh("umount /mnt/volume")
        assert "not mounted" in lab.guard("verify", "--all", status=3).stderr
        shutil.copy(lab.top / "plant", lab.top / "disk/repo/.git/hooks/pre-commit")
        wait_for_log(lab, "is gone")
        assert_still_reverting(lab)
        assert lab.sh("ls -A /mnt/volume").stdout == ""
        lab.sh(mount, lab.top)
        wait_until_undone(lab, git_dir=lab.top / "disk/repo/.git")
        wait_for(lambda: status(lab)["problems"] == [])


def test_repository_being_deleted_is_not_fought_over_or_recreated(lab):
    doomed = [second_repository(lab, f"doomed{n}") for n in range(4)]
    lab.protect(lab.main, *doomed, mode="strict")
    with lab.watching():
        lab.sh("rm -rf doomed*", lab.top)
        wait_for(lambda: lab.watch_log.read_text().count("is gone") == 4)
        lab.settle()
    assert not any(repo.exists() for repo in doomed) and lab.incidents() == []
    assert not any(entry["alert"] for entry in lab.journal("repository"))


def test_repository_moved_away_is_left_alone_and_guarded_again_when_it_returns(lab):
    other = second_repository(lab)
    lab.protect(other, mode="strict")
    with lab.watching():
        away = other.rename(lab.top / "away")
        shutil.copy(lab.top / "plant", away / ".git/hooks/pre-commit")
        wait_for_log(lab, "is gone")
        assert (away / ".git/hooks/pre-commit").exists() and not other.exists()
        away.rename(other)
        wait_until_undone(lab, git_dir=other / ".git")


def test_another_repository_at_the_path_is_alerted_on_and_not_touched(lab):
    other = second_repository(lab)
    lab.protect(other, mode="strict")
    with lab.watching() as watcher:
        with frozen(watcher):
            lab.sh('rm -rf other; git init -q other; cp "$PLANT" other/.git/hooks/pre-commit', lab.top)
        wait_for_log(lab, "Another repository has taken")
        lab.sh("cp -p .git/hooks/pre-commit .git/hooks/pre-push", other)
    assert lab.holds("test -x .git/hooks/pre-commit && test -x .git/hooks/pre-push", other)
    assert [entry["alert"] for entry in lab.journal("repository")] == [True] and lab.incidents() == []
