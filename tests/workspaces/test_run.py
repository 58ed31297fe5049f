"""What a command sees of its caller, with the wall and without."""

import os
import signal
import sys

import psutil
import pytest
from lab import GUARD, wait_for, write_script
from workspace_lab import ended, inside, needs_wall, new, running


@pytest.fixture(params=["worktree", pytest.param("reference", marks=needs_wall)])
def place(request, protected):
    return new(protected, "fix", request.param)


def test_input_output_arguments_and_status_pass_through(protected, place):
    script = 'cat; printf "[%s]" "$@"; echo oops >&2; exit 7'
    done = protected.guard("run", "sh", "-c", script, "-", "--wait", "", "a b", "--", cwd=place, stdin="in", status=7)
    assert done.stdout == "in[--wait][][a b][--]" and done.stderr.endswith("oops\n")


@pytest.mark.quick
def test_the_command_is_tagged_and_stands_where_the_caller_stood(protected, place):
    (place / "sub").mkdir()
    script = 'echo "$GUARD_AGENT $PWD ${GIT_DIR-unset} $GUARD_SESSION"'
    first, second = (inside(protected, place / "sub", script, env={"GIT_DIR": "/x"}).stdout.split() for _ in range(2))
    assert first[:3] == ["sh", f"{place}/sub", "unset"]
    assert first[3] != second[3]


def test_no_signal_is_blocked_or_ignored_and_no_file_left_open(protected, place):
    for argv in (["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]):
        assert protected.guard("run", "--", *argv, cwd=place).stdout == protected.run(argv).stdout


def test_a_command_that_cannot_run_ends_as_in_a_shell(protected, place):
    assert "Cannot run 'nothing-here'" in protected.guard("run", "--", "nothing-here", cwd=place, status=127).stderr
    protected.guard("run", "--", "./file", cwd=place, status=126)
    protected.sh("echo 'echo \"ran $1\"' > bare; chmod +x bare", place)
    assert protected.guard("run", "--", "./bare", "it", cwd=place).stdout == "ran it\n"


def test_signals_reach_the_command_and_its_death_by_one_reaches_the_caller(protected, place):
    names = ("INT", "TERM", "HUP", "QUIT", "USR1", "WINCH")
    traps = "".join(f"trap 'echo {name}' {name}; " for name in names)
    with running(protected, place, script=traps + "echo ready; while :; do sleep 0.02; done") as run:
        for name in names:
            run.send_signal(signal.Signals[f"SIG{name}"])
            assert run.stdout.readline() == f"{name}\n"
        run.send_signal(signal.SIGUSR2)
        assert ended(run) == -signal.SIGUSR2
    inside(protected, place, "kill -KILL $$", status=-signal.SIGKILL)


def test_ctrl_c_reaches_the_command_once_and_does_not_end_one_that_handles_it(protected, place):
    (place / "agent.py").write_text("""
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("terminal:", os.isatty(0), os.isatty(os.open("/dev/tty", os.O_RDWR)), flush=True)
signal.sigwait([signal.SIGINT])
input("interrupted")
input("again? ")
print("pending:", len(signal.sigpending()))
""")
    script = f"exec {GUARD} run -- {sys.executable} agent.py"
    answers = ("terminal: True True", "\x03"), ("again?", "no")
    status, screen = protected.at_terminal(script, *answers, cwd=place)
    assert status == 0 and "pending: 0" in screen


@pytest.mark.parametrize("stop", ["", "kill -TSTP 0;"], ids=["ctrl-z", "by itself"])
def test_a_stopped_run_returns_to_the_shell_and_goes_on(protected, place, stop):
    write_script(place / "agent", f'echo begun; {stop} while [ "$word" != end ]; do read word; echo "got $word"; done')
    write_script(place / "shell", f'set -m; {GUARD} run -- ./agent; echo "stopped"; read go; fg; echo "status $?"')
    answers = [*([] if stop else [("begun", "\x1a")]), ("stopped", "go\nend")]
    status, screen = protected.at_terminal("exec bash ./shell", *answers, cwd=place)
    assert status == 0 and "status 0" in screen


def test_the_terminal_comes_back_from_an_interactive_shell(protected, place):
    script = f"PS1=inner: {GUARD} run -- bash --norc -i; echo outer:; read word; echo got $word"
    status, screen = protected.at_terminal(script, ("inner:", "exit"), ("outer:", "it"), cwd=place)
    assert status == 0 and "got it" in screen


@needs_wall
def test_everything_behind_the_wall_ends_when_guard_is_killed(protected):
    script = "setsid sleep 100 & echo ready; read line"
    with running(protected, new(protected, "fix", "full"), script=script) as run:
        family = psutil.Process(run.pid).children(recursive=True)
        os.kill(run.pid, signal.SIGKILL)
        wait_for(lambda: not any(map(is_alive, family)), "the command to end")
    assert len(family) >= 4


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_worktree_says_in_one_line_that_it_has_no_wall(lab):
    (line,) = inside(lab, lab.worktree, "git commit -q --allow-empty -m work").stderr.splitlines()
    assert line.startswith("guard: Not confined")


def test_a_writer_is_refused_in_the_primary(lab):
    assert "guard workspace new" in inside(lab, lab.main, '"$PLANT"', status=4).stderr
    assert "guard run -- " in lab.guard("run", cwd=lab.worktree, status=2).stderr


def test_where_it_cannot_confine_it_refuses_and_unconfined_is_journalled(protected):
    clone = new(protected, "fix", "reference")
    missing = inside(protected, clone, '"$PLANT"', status=4, env={"PATH": str(protected.top / "bin")}).stderr
    assert "bubblewrap is not installed" in missing and "--unconfined" in missing
    write_script(protected.top / "bin/bwrap", "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    forbidden = inside(protected, clone, '"$PLANT"', status=4).stderr
    assert "uid map: Permission denied" in forbidden and "user namespaces" in forbidden
    assert protected.journal("unconfined") == []

    protected.guard("run", "--unconfined", "--", "true", "--token", "hunter2", cwd=clone)
    (entry,) = protected.journal("unconfined")
    assert (
        entry["repo"] == str(protected.main) and "true --token" in entry["detail"] and "hunter2" not in entry["detail"]
    )
