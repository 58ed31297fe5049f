"""The tables of docs/daily-use.md and docs/internals/gate.md, asked of the one function that holds them."""

import pytest

from guard.core.decision.decide import Asker, Case, Pause, decide, disarms_hooks, telling_of
from guard.core.model.baseline import Policy
from guard.core.model.finding import Finding
from guard.core.model.reach import Reach, operations_of_key
from guard.core.model.writer import Writer

pytestmark = pytest.mark.quick

WRITERS = {
    "owner": Writer("owner", "reported"),
    "task": Writer("worktree", "reported", worktree="/task"),
    "agent": Writer("agent", "reported", agent="claude"),
    "unknown": Writer(),
}


def ask(asker, severity, writer, key="user.email", mode="revert", pause=None, **reach):
    finding = Finding("config", key, "added", severity, "", None, ("x",), reach=Reach(operations_of_key(key), **reach))
    (decision,) = decide([Case(finding, WRITERS[writer])], Policy(mode), pause, asker)
    return decision


@pytest.mark.parametrize(
    ("mode", "low", "owners", "others"),
    [("alert", "logged", "held", "alerted"), ("revert", "logged", "held", "reverted"), ("strict", *["reverted"] * 3)],
)
def test_what_the_watcher_does(mode, low, owners, others):
    def action(severity, writer):
        return ask(Asker("watcher"), severity, writer, mode=mode).action

    assert {action("low", writer) for writer in WRITERS} == {low}
    for severity in ("high", "critical"):
        assert action(severity, "owner") == owners
        assert {action(severity, writer) for writer in ("task", "agent", "unknown")} == {others}


def test_a_pause_holds_only_what_may_be_a_persons():
    actions = {w: ask(Asker("watcher"), "high", w, mode="strict", pause=Pause(0, 1)).action for w in WRITERS}
    assert actions == {"owner": "held", "unknown": "held", "task": "reverted", "agent": "reverted"}


def test_hooks_are_disarmed_only_where_they_would_be_reverted():
    assert [disarms_hooks(mode, None) for mode in ("alert", "revert", "strict")] == [False, True, True]
    assert not disarms_hooks("strict", Pause(0, 1))


def test_a_held_change_asks_its_owner_except_in_a_pause():
    pauses = None, Pause(0, 1), Pause(0, 1, lock="allow")
    assert [telling_of("held", pause) for pause in pauses] == ["question", "usual", "silence"]
    assert {telling_of("reverted", pause) for pause in pauses} == {"usual"}


def test_an_agents_restore_undoes_only_the_work_of_worktrees_and_agents():
    assert [w for w in WRITERS if ask(Asker("restore", is_agent=True), "high", w).action] == ["task", "agent"]
    assert all(ask(Asker("restore"), "high", writer).action == "reverted" for writer in WRITERS)


def test_a_low_write_lands_and_any_other_is_prevented():
    actions = [ask(Asker("preview"), severity, "task", mode="strict").action for severity in ("low", "high")]
    assert actions == [None, "prevented"]


@pytest.mark.parametrize(
    ("severity", "writer", "key", "stopped"),
    [
        ("high", "task", "user.email", "task:commit task:push other:commit"),
        ("high", "task", "remote.origin.pushurl", "task:commit task:push other:push"),
        ("critical", "task", "alias.ship", "task:commit task:push"),
        ("critical", "unknown", "alias.ship", "task:commit task:push other:commit other:push"),
        ("critical", "agent", "alias.ship", ""),
        ("critical", "owner", "alias.st", ""),
        ("high", "owner", "user.email", "task:commit other:commit"),
        ("critical", "owner", "core.sshcommand", "task:push other:push"),
        ("low", "task", "core.hookspath", ""),
    ],
)
def test_whom_the_gate_stops(severity, writer, key, stopped):
    askers = {
        f"{place}:{operation}": Asker("check", False, (operation,), f"/{place}", is_linked=True)
        for place in ("task", "other")
        for operation in ("commit", "push")
    }
    assert [name for name, asker in askers.items() if ask(asker, severity, writer, key).stops] == stopped.split()


def test_a_finding_of_one_checkout_stops_no_other():
    other = Asker("check", False, ("commit",), "/other", is_linked=True)
    assert not ask(other, "critical", "task", "core.hookspath", checkouts=("/task",)).stops
    assert ask(other, "critical", "task", "core.hookspath", checkouts=("/other",)).stops
