import contextlib
import signal

import pytest
from lab import GUARD, wait_for
from workspace_lab import commit, ended, inside, merge, needs_wall, new, running, started


@pytest.fixture
def one(lab):
    """One writer at a time, and a second worktree that git made."""
    lab.sh('git worktree add -q "$TOP/second"')
    lab.second = lab.top / "second"
    lab.protect("--writers", "one")
    return lab


@pytest.mark.quick
def test_many_writers_are_the_default(protected):
    first, second = new(protected, "first"), new(protected, "second")
    commit(protected, first)
    with running(protected, first):
        assert inside(protected, second, "echo in").stdout == "in\n"


@pytest.mark.parametrize("kind", ["worktree", "reference"])
def test_a_workspace_holds_the_turn_until_its_work_is_merged(one, kind):
    def refusal():
        return one.guard("workspace", "new", "next", status=4).stderr

    path = new(one, "first", kind)
    assert f"first ({path}) has the turn" in refusal()
    one.sh("git commit -q --allow-empty -m theirs; git push -q")
    one.sh("git pull -q origin main", path)
    assert "has the turn" in refusal()
    commit(one, path)
    one.sh("git push -q origin first", path)
    assert "unmerged work: branch first" in refusal()
    merge(one, path, "--squash")
    (path / "notes").touch()
    assert "uncommitted work" in refusal()
    (path / "notes").unlink()
    assert new(one, "next").exists()


@pytest.mark.parametrize("kind", ["worktree", "reference"])
def test_dropping_a_workspace_as_the_refusal_says_frees_the_turn(one, kind):
    commit(one, path := new(one, "first", kind))
    (path / "notes").touch()
    refusal = one.guard("workspace", "new", "next", status=4).stderr
    assert "to the trash" in refusal and ("`guard workspace collect first`" in refusal) == (kind != "worktree")
    one.sh(refusal.split("`")[-2] + " --yes")
    assert new(one, "next").exists()


@pytest.mark.parametrize("kind", ["worktree", "reference"])
def test_a_refused_agent_is_shown_no_command_that_destroys_anothers_work(one, kind):
    commit(one, new(one, "first", kind))
    for command in (("workspace", "new", "next"), ("run", "true")):
        refusal = one.guard(*command, cwd=one.second, env={"AI_AGENT": "robot"}, status=4).stderr
        assert "ask the user" in refusal and "`" not in refusal
        assert ("--wait" in refusal) == ("run" in command)


def test_of_eight_at_once_exactly_one_gets_the_turn(one):
    with contextlib.ExitStack() as stack:
        commands = ([GUARD, "workspace", "new", f"n{number}"] for number in range(8))
        processes = [stack.enter_context(started(one, argv, one.main)) for argv in commands]
        assert sorted(map(ended, processes)) == [0] + [4] * 7


def test_a_run_refuses_a_second_writer_and_names_the_first(one):
    with running(one, one.worktree) as first:
        for folder in (one.second, one.worktree):
            refusal = inside(one, folder, '"$PLANT"', status=4).stderr
            assert f"sh (pid {first.pid}) is running in app-task" in refusal and "--wait" in refusal
        assert f"pid {first.pid}" in one.guard("workspace", "new", "next", status=4).stderr


@needs_wall
def test_readers_are_always_let_in_and_hold_nothing(one):
    reader = new(one, "look", "worktree", "--read-only")
    with running(one, reader), running(one, one.worktree):
        assert inside(one, one.second, "cat file", "--read-only").stdout == "one\n"
        new(one, "another-look", "reference", "--read-only")


def test_a_crashed_run_frees_its_turn_even_before_it_is_reaped(one):
    with running(one, one.worktree, script="touch half-done; echo ready; read line") as first:
        first.kill()
        wait_for(lambda: inside(one, one.second, "true", status=None).returncode == 0, "the turn")


def test_a_daemon_left_by_a_run_does_not_keep_its_turn(one):
    with running(one, one.worktree, script="exec 3<&0; cat <&3 & echo ready") as first:
        ended(first)
        assert inside(one, one.second, "echo in").stdout == "in\n"


def test_waiting_runs_start_in_order_and_one_that_gives_up_is_passed_over(one):
    with contextlib.ExitStack() as stack:
        first, waiting = stack.enter_context(running(one, one.worktree)), []
        for number in range(4):
            argv = [GUARD, "run", "--wait", "--", "sh", "-c", f'echo {number} >> "$TOP/order"']
            waiting.append(process := stack.enter_context(started(one, argv, one.second)))
            assert "Waiting." in process.stderr.readline()
        waiting[1].send_signal(signal.SIGINT)
        assert ended(waiting.pop(1)) == 130 and not (one.top / "order").exists()
        first.stdin.close()
        assert [ended(process) for process in waiting] == [0] * 3
    assert (one.top / "order").read_text().split() == ["0", "2", "3"]


def test_the_next_run_waits_for_the_merge_while_the_first_may_go_on(one):
    inside(one, one.worktree, "touch work; git add work; git commit -qm work")
    with started(one, [GUARD, "run", "--wait", "--", "echo", "in"], one.second) as second:
        assert "app-task" in second.stderr.readline()
        inside(one, one.worktree, "git commit -q --amend -m reviewed")
        assert second.poll() is None
        merge(one, one.worktree)
        assert second.stdout.readline() == "in\n"


def test_workspaces_begun_before_the_policy_can_each_be_finished(protected):
    paths = [new(protected, name) for name in ("first", "second")]
    for path in paths:
        commit(protected, path, path.name)
    protected.guard("protect", "--yes", "--writers", "one")
    assert [inside(protected, path, "echo in").stdout for path in paths] == ["in\n"] * 2


def test_a_persons_own_worktree_holds_no_turn(one):
    commit(one, one.worktree)
    assert new(one, "first").exists()
