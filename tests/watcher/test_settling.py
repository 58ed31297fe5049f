import pytest

from guard.core.model.finding import Finding
from guard.core.model.reach import Reach
from guard.core.model.snapshot import Entry
from guard.watcher.settle import Settling

pytestmark = pytest.mark.quick

KEY = Finding("config", "alias.st", "added", "high", "", None, ("status",), reach=Reach(()))


def unfinished(path, role):
    return Finding(path, None, "added", "critical", "", None, Entry(role, "file"), unsettled=True)


def ripe_after(seconds, findings):
    settling = Settling()
    assert settling.ripe(findings, 0, {}, lambda finding: False)[0] == []
    return settling.ripe(findings, seconds, {}, lambda finding: False)[0]


def test_a_change_waits_for_the_rest_of_its_install_but_not_for_another_agents_new_worktree():
    assert ripe_after(0.1, [KEY, unfinished("hooks/pre-commit", "hook")]) == []
    assert ripe_after(0.1, [KEY, unfinished("worktrees/new/gitdir", "pointer")]) == [KEY]


def test_a_key_that_alters_commits_waits_for_nothing():
    identity = KEY._replace(key="user.email", reach=Reach(("commit",)))
    findings = [identity, unfinished("hooks/pre-commit", "hook")]
    assert Settling().ripe(findings, 0, {}, lambda finding: False)[0] == [identity]
