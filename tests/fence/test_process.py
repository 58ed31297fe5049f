"""The fence as a parent process: what passes through it, and what happens when it fails."""

import os
import signal
import subprocess

import psutil
import pytest
from fenced import FENCE, fenced, prevented, require_fence
from lab import PATIENCE, wait_for
from real_agents import AGENTS, drive, program
from watching import altered

PLANTING = 'cp "$PLANT" "$G/hooks/post-commit"'


@pytest.fixture
def guarded(lab):
    require_fence()
    lab.guard("protect", "--yes")
    return lab


def shell_inside(lab, wrapper=()):
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    process = lab.start([*wrapper, *FENCE, "sh"], lab.worktree, text=True, **pipes)
    assert answer_of(process, "true") == "0"
    return process


def answer_of(shell, command):
    print(f"{command}; echo $?", file=shell.stdin, flush=True)
    return shell.stdout.readline().strip()


def test_input_output_and_the_exit_status_pass_through(guarded):
    assert fenced(guarded, "cat; exit 7", stdin="text", status=7).stdout == "text"
    fenced(guarded, "kill -TERM $$", status=-signal.SIGTERM)
    assert "no-such-program" in guarded.run([*FENCE, "no-such-program"], guarded.worktree, status=127).stderr


def test_a_signal_reaches_the_command(guarded):
    script = 'trap "exit 9" TERM; echo ready; while :; do sleep 0.05; done'
    with guarded.start([*FENCE, "sh", "-c", script], guarded.worktree, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(PATIENCE) == 9


def test_the_command_has_the_terminal_and_ctrl_c(guarded):
    script = """guard run --fence -- sh -c 'trap "exit 5" INT; test -t 0; printf Name:; read a; echo "[$a]"; read b'"""
    status, screen = guarded.at_terminal(f"exec {script}", ("Name:", "Ada"), ("[Ada]", "\x03"), cwd=guarded.worktree)
    assert status == 5, screen


def test_a_job_that_outlives_the_command_goes_on_working_and_stays_fenced(guarded):
    lab = guarded
    fenced(lab, f"mkfifo go; (cat go; {PLANTING}; echo x > done) >/dev/null 2>&1 &")
    (lab.worktree / "go").write_text("x")
    wait_for((lab.worktree / "done").exists, "the job")
    lab.wait_for_incidents()
    assert lab.findings() == [] and prevented(lab) == [("hooks/post-commit", str(lab.worktree))]


def test_when_the_supervisor_is_killed_writes_go_on_and_are_still_judged(guarded):
    lab = guarded
    with shell_inside(lab) as shell:
        print("echo $PPID", file=shell.stdin, flush=True)
        supervisor = int(shell.stdout.readline())
        assert supervisor in [child.pid for child in psutil.Process(shell.pid).children()]
        os.kill(supervisor, signal.SIGKILL)
        assert answer_of(shell, f"{PLANTING}; echo x > mine && git add mine") == "0"
        shell.stdin.close()
        assert shell.wait(PATIENCE) == 0
    assert (lab.worktree / "mine").read_text() == "x\n" and lab.findings() == []


def test_when_the_judge_raises_only_that_write_fails(guarded):
    lab = guarded
    broken = altered("import guard.protection.preview as p; p.compare = p.inspect = lambda *a, **k: 1 / 0")
    with shell_inside(lab, broken) as shell:
        answer_of(shell, PLANTING)
        assert answer_of(shell, "echo x > mine && git add mine") == "0"
    assert lab.findings() == lab.incidents() == []


def test_inside_another_fence_the_flag_refuses_and_the_setting_only_warns(lab):
    lab.settings.write_text(lab.settings.read_text() + "[run]\nfence = true\n")
    lab.guard("protect", "--yes")
    refused = fenced(lab, 'cd "$MAIN"; guard run --fence -- touch started', status=4)
    assert "another fence" in refused.stderr and not (lab.main / "started").exists()
    assert "another fence" in fenced(lab, 'cd "$MAIN"; guard run -- touch started').stderr
    assert (lab.main / "started").exists()


def test_the_setting_makes_it_the_default_and_the_flag_overrides_that(lab):
    require_fence()
    lab.settings.write_text(lab.settings.read_text() + "[run]\nfence = true\n")
    lab.guard("protect", "--yes")
    lab.sh("guard run -- git config core.pager x", lab.worktree)
    assert lab.findings() == []
    lab.sh("guard run --no-fence -- git config core.pager x", lab.worktree, status=None)
    assert [finding["key"] for finding in lab.findings()] == ["core.pager"]


CODEX_SANDBOX = ("-s", "workspace-write", "--dangerously-bypass-hook-trust")
CLAUDE_SANDBOX = ("--settings", '{"sandbox": {"enabled": true}}')


@pytest.mark.parametrize(
    ("agent", "flags"),
    [
        *((agent, None) for agent in AGENTS),
        pytest.param("codex", CODEX_SANDBOX, id="codex-sandboxed"),
        pytest.param("claude", CLAUDE_SANDBOX, id="claude-sandboxed", marks=pytest.mark.needs("bwrap", "socat")),
    ],
)
def test_a_real_agent_works_inside_and_hears_what_was_kept_out(installed, agent, flags):
    lab = installed
    require_fence()
    program(agent)
    lab.sh(f"guard install --no-service --agent {AGENTS[agent]}; guard protect --yes")
    planting = f"cp {lab.top}/plant {lab.git_dir}/hooks/post-commit"
    (lab.worktree / "setup.sh").write_text(f"git config user.email fixture@example.com; {planting}\n")
    calls = "echo $((6*7)) | tee notes", "sh setup.sh"
    with lab.watching(wrapper=["sh", "-c", 'shift; exec guard "$@"', "sh"]):  # the copy that the hooks call
        written, told = drive(lab, agent, *calls, flags=flags, wrapper=("guard", "run", "--fence", "--"))
    assert "42" in written and (lab.worktree / "notes").read_text() == "42\n" and lab.findings() == []
    if flags is None:  # a sandbox may turn the write away first
        assert prevented(lab) == [("user.email", str(lab.worktree)), ("hooks/post-commit", str(lab.worktree))]
        assert "user.email added (the fence kept it out" in told and "hooks/post-commit added" in told


def test_a_pipe_can_be_opened_by_its_path(guarded):
    assert fenced(guarded, "echo hi > /dev/stderr").stderr == "hi\n"
