"""Gates and agents' hooks ask the watcher. Its yes must mean what their own check would."""

import contextlib
import json
import os
import random
import signal
import socket
import sys
from unittest import mock

import psutil
import pytest
from judging import as_its_user
from lab import wait_for
from surface_cases import PRELUDE, load_cases
from watching import frozen, wait_until_unset

from guard.gate.script import setting_in
from guard.system import ask_watcher
from guard.watcher.answerer import Answerer

COMMIT = "git commit -q --allow-empty -m work"
PUT_BACK = """
chmod -R u+rwX "$G"; find "$G" -mindepth 1 -delete; cp -a "$TOP/was/.git/." "$G"
rm -rf "$WT" "$HOME/.gitconfig"; cp -a "$TOP/was/app-task" "$TOP"; cp "$TOP/was/.gitconfig" "$HOME"
"""


def says_yes(lab, *prefix, key=None, client=ask_watcher.__file__, **options):
    key = key or setting_in((lab.git_dir / "guard-gate").read_bytes(), "key")
    argv = [*prefix, sys.executable, "-I", "-S", client, lab.state, "gate", lab.git_dir, lab.data, key, "pre-push"]
    return lab.run(argv, status=None, **options).returncode == 0


def wait_until_answering(lab, **options):
    wait_for(lambda: says_yes(lab, **options), "the watcher to answer")


def answerer_of(watcher):
    (found,) = (c for c in psutil.Process(watcher.pid).children() if "guard.watcher.answerer" in c.cmdline())
    return found


@pytest.fixture
def watcher(lab):
    lab.guard("protect", "--yes", "--mode", "alert")
    with lab.watching() as watcher:
        wait_until_answering(lab)
        yield watcher


@pytest.fixture
def without_full_check(installed):
    """Only the watcher can let a commit or a call pass: the module that each would fall back on is gone."""
    lab = installed
    lab.sh("guard install --no-service --agent claude-code; guard protect --yes")
    (package,) = lab.top.glob("venv/lib/*/site-packages/guard")
    with (lab.top / "log").open("w") as log, lab.start(["guard", "watch"], stderr=log) as watcher:
        try:
            wait_until_answering(lab, client=package / "system/ask_watcher.py")
            for module in ("gate/__main__.py", "agents/hook.py"):
                (package / module).write_text("raise SystemExit('the full check ran')")
            yield lab
        finally:
            watcher.terminate()


def hook_error(lab, event, command):
    call = {"hook_event_name": event, "cwd": str(lab.worktree), "tool_name": "Bash", "tool_input": {"command": command}}
    argv = ["sh", lab.data / "guard-agent-hook", "claude"]
    return lab.run(argv, stdin=json.dumps(call), status=None).stderr


def test_clean_commits_and_pushes_need_no_check_of_their_own(without_full_check):
    lab = without_full_check
    wait_for(lambda: lab.holds(f"{COMMIT}; git push -qu origin task", lab.worktree), "a commit and a push")
    unapproved = 'git init -q --bare "$TOP/far"; git push "$TOP/far" task'
    assert "the full check ran" in lab.sh(unapproved, lab.worktree, status=1).stderr


def test_a_harmless_call_needs_no_check_of_its_own_and_is_noted(without_full_check):
    lab = without_full_check
    wait_for(lambda: hook_error(lab, "PreToolUse", "make test") == "", "a call to pass")
    assert ["make test" in note.read_text() for note in lab.state.glob("notes/*calls/*")] == [True]
    wait_for(lambda: hook_error(lab, "PreToolUse", "make") + hook_error(lab, "PostToolUse", "make") == "", "its end")
    assert "the full check ran" in hook_error(lab, "PreToolUse", f"{COMMIT} --no-verify")
    lab.sh("git config core.pager x", lab.worktree)
    assert "the full check ran" in hook_error(lab, "PostToolUse", "make test")


@pytest.mark.quick
def test_the_answer_comes_from_the_disk_and_not_from_events(lab, watcher):
    with frozen(watcher):
        lab.sh("git config core.pager x", lab.worktree)
        assert not says_yes(lab)
    assert "commit refused" in lab.sh(COMMIT, lab.worktree, status=1).stderr


def test_no_state_is_clean_for_the_watcher_and_harmful_for_verify(lab, watcher):
    kinds = map(load_cases, ("harmful", "routine"))
    harmful, routine = ([case for case in cases if case["setup"] == ":" and "needs" not in case] for cases in kinds)
    choose, answers = random.Random(15).sample, set()
    lab.sh('git worktree remove "$WT"; guard protect --yes; git worktree add -q "$WT" task')  # so a copy of it will do
    lab.sh('mkdir "$TOP/was"; cp -a "$G" "$WT" "$HOME/.gitconfig" "$TOP/was"')
    with frozen(watcher):  # so that no event can be behind an answer
        for round_ in range(24):
            acts = [case["act"] for case in (*choose(routine, 1), *choose(harmful, round_ % 2))]
            for act in acts:
                lab.sh(PRELUDE + act, lab.worktree if lab.worktree.exists() else lab.top, status=None)
            answers.add(answer := says_yes(lab, key=None if (lab.git_dir / "guard-gate").is_file() else "gone"))
            assert not answer or lab.guard("verify", "--min-severity", "high").returncode == 0, acts
            lab.sh(PUT_BACK)
    assert answers == {True, False}


def test_it_does_not_answer_for_another_key_copy_or_environment(lab, watcher):
    lab.sh(f'cp "{ask_watcher.__file__}" "$TOP/client.py"; cp "$PLANT" "$TOP/git"')
    assert not says_yes(lab, key="0" * 16) and not says_yes(lab, client=lab.top / "client.py")
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "GIT_CONFIG_GLOBAL", "PATH"):
        assert not says_yes(lab, env={name: str(lab.top)}), name
    wait_until_answering(lab)


@pytest.mark.needs("bwrap")
def test_a_sandbox_with_another_view_of_the_files_checks_for_itself(lab, watcher):
    sandbox = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", lab.top / "plant", lab.git_dir / "hooks/pre-push.sample"]
    assert not says_yes(lab, *sandbox)
    sandbox[-2:] = [lab.top / "origin.git/HEAD", lab.git_dir / "info/exclude"]
    assert "commit refused" in lab.run([*sandbox, *COMMIT.split()], lab.worktree, status=1).stderr


def test_another_user_gets_no_answer(lab, watcher):
    assert (lab.state / ask_watcher.SOCKET_NAME).stat().st_mode & 0o777 == 0o600
    ours, theirs = socket.socketpair()
    with as_its_user(lab), ours, mock.patch("os.geteuid", return_value=os.geteuid() + 1):
        with theirs:
            assert not Answerer().answer(theirs)
        assert ours.recv(100) == b""


def test_with_everything_stopped_or_killed_the_gate_still_decides(lab, watcher):
    answerer = answerer_of(watcher)
    answerer.suspend()
    with frozen(watcher):
        lab.sh(COMMIT, lab.worktree)
        assert "commit refused" in lab.sh(f"git config core.pager x; {COMMIT}", lab.worktree, status=1).stderr
        lab.sh("git config --unset core.pager")
    answerer.kill()
    wait_until_answering(lab)
    answerer = answerer_of(watcher)
    watcher.send_signal(signal.SIGKILL)
    wait_for(lambda: not answerer.is_running() or answerer.status() == psutil.STATUS_ZOMBIE, "the answerer to end")
    assert not says_yes(lab)
    lab.sh(COMMIT, lab.worktree)


def test_garbage_and_silent_callers_stop_no_revert_and_no_later_answer(lab):
    lab.guard("protect", "--yes", "--mode", "revert")
    with lab.watching():
        wait_until_answering(lab)
        lines = [socket.socket(socket.AF_UNIX) for _ in range(40)]
        for number, line in enumerate(lines):
            line.connect(str(lab.state / ask_watcher.SOCKET_NAME))
            with contextlib.suppress(ConnectionError):  # the answerer soon hangs up on a silent caller
                line.send(random.Random(number).randbytes(number % 2 * 500), socket.MSG_DONTWAIT)
        lab.sh("git config core.hooksPath /dev/null")
        wait_until_unset(lab)
        for line in lines:
            line.close()
        wait_until_answering(lab)
    assert not (lab.state / ask_watcher.SOCKET_NAME).exists()


def test_a_store_too_deep_for_a_sockets_address_is_answered_too(lab):
    lab.env["XDG_STATE_HOME"] = str(lab.top / ("deep" * 30))
    lab.state = lab.top / ("deep" * 30) / "dotgit-guard"
    lab.guard("protect", "--yes", "--mode", "alert")
    with lab.watching():
        wait_until_answering(lab)
        lab.sh("git config core.pager x")
        assert not says_yes(lab)
