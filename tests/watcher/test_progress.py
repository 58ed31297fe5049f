import pytest

from guard.core.model.finding import Finding
from guard.core.model.reach import Reach
from guard.core.model.snapshot import Entry, Repo
from guard.watcher.progress import Tracker

pytestmark = pytest.mark.quick

KEY = Finding("config", "alias.st", "added", "high", "", None, ("status",), reach=Reach(()))


def unfinished(path, role):
    return Finding(path, None, "added", "critical", "", None, Entry(role, "file"), unsettled=True)


def new_tracker():
    return Tracker(Repo("/app/.git", "/app"), 0)


def ripe_at(seconds, tracker, findings):
    tracker.end_look(findings, {}, ())
    ripe, _ = tracker.ripe(tracker.current, seconds, {}, lambda finding: False)
    return [progress.finding for progress in ripe]


def ripe_after(seconds, findings):
    tracker = new_tracker()
    assert ripe_at(0, tracker, findings) == []
    return ripe_at(seconds, tracker, findings)


def test_a_file_that_an_overtaken_look_missed_does_not_start_to_wait_again():
    tracker, hook = new_tracker(), unfinished("hooks/pre-commit", "hook")
    assert ripe_at(0, tracker, [hook]) == []
    tracker.end_look([], {}, ())
    assert ripe_at(0.2, tracker, [hook]) == [hook]


def test_what_comes_to_the_place_of_a_reverted_finding_waits_for_its_own_burst():
    tracker = new_tracker()
    assert (ripe_at(0, tracker, [KEY]), ripe_at(0.1, tracker, [KEY])) == ([], [KEY])
    tracker.note_decided(tracker.current[0], is_reverted=True)
    assert ripe_at(0.2, tracker, [KEY]) == []


def test_a_change_waits_for_the_rest_of_its_install_but_not_for_another_agents_new_worktree():
    assert ripe_after(0.1, [KEY, unfinished("hooks/pre-commit", "hook")]) == []
    assert ripe_after(0.1, [KEY, unfinished("worktrees/new/gitdir", "pointer")]) == [KEY]


def test_a_key_that_alters_commits_waits_for_nothing():
    identity = KEY._replace(key="user.email", reach=Reach(("commit",)))
    findings = [identity, unfinished("hooks/pre-commit", "hook")]
    assert ripe_at(0, new_tracker(), findings) == [identity]
