"""The fence as a parent process: what passes through it, and what happens when it fails."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from fenced import FENCE, fenced, prevented, require_fence
from lab import PATIENCE, wait_for
from real_agents import AGENTS, drive, program
from watching import altered

PLANTING = 'cp "$PLANT" "$G/hooks/post-commit"'
SMALL_DISK = """
import os
def pwrite(fd, content, offset, real=os.pwrite):
    if offset >= 4096:
        raise OSError(28, os.strerror(28))
    return real(fd, content[:4096], offset)
os.pwrite = pwrite
"""
ENDLESS_JUDGEMENT = """
import os
from guard.fence import judge, supervisor
def check(store, selection, writes, real=judge.check):
    while None in writes.values():
        open(os.environ["TOP"] + "/judging", "w").close()
        if os.path.exists(os.environ["TOP"] + "/overdue"):
            supervisor.LONGEST_JUDGEMENT_SECONDS = 0.1
    return real(store, selection, writes=writes)
judge.check = check
"""
STUCK_MOUNT = """
import os
def stat(path, real=os.stat, **options):
    if str(path).endswith("/cwd/stuck"):
        open(os.environ["TOP"] + "/judging", "w").close()
        open(os.environ["TOP"] + "/mount").read()
    return real(path, **options)
os.stat = stat
"""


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
    fenced(lab, f"mkfifo go; (cat go; {PLANTING} || echo x > done) >/dev/null 2>&1 &")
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


def test_a_copy_whose_supervisor_was_killed_fails_at_its_close(guarded):
    code = """import os; f = open(os.environ["G"] + "/info/exclude", "a"); os.kill(os.getppid(), 9); f.close()"""
    assert "Input/output error" in fenced(guarded, f"exec {sys.executable} -c '{code}' 2>&1", status=1).stdout


def test_when_the_judge_raises_only_that_write_fails(guarded):
    lab = guarded
    broken = altered("import guard.engine.check as p; p.compare = p.inspect = lambda *a, **k: 1 / 0")
    with shell_inside(lab, broken) as shell:
        answer_of(shell, PLANTING)
        assert answer_of(shell, "echo x > mine && git add mine") == "0"
    assert lab.findings() == lab.incidents() == []


def test_it_steps_aside_inside_another_fence(lab):
    lab.guard("protect", "--yes", "--writers", "one")
    done = fenced(lab, "guard run --fence -- sh -c 'touch started; git config core.pager x || exit 7'", status=7)
    assert done.stderr.count("guard:") == 1 and (lab.worktree / "started").exists() and lab.findings() == []


def test_another_listener_is_named_for_what_it_is(guarded):
    listener = "from guard.fence import kernel; kernel.install_filter(bytes([6, 0, 0, 0, 0, 0, 255, 127]))"
    wsl = "import os; real = os.uname(); os.uname = lambda: os.uname_result((*real[:2], '6-microsoft', *real[3:]))"
    for code, reason in ((listener, "another tool"), (f"{listener}; {wsl}", "networkingMode=NAT")):
        assert reason in guarded.run([*altered(code), *FENCE, "true"], guarded.worktree, status=4).stderr


def test_it_starts_outside_any_repository_and_in_an_unprotected_one(lab):
    assert fenced(lab, "exit 7", lab.top, status=7).stderr == ""
    assert "is not protected" in fenced(lab, "git config core.pager x").stderr
    lab.guard("protect", "--yes")
    fenced(lab, 'git -C "$MAIN" config core.editor x || exit 7', lab.top, status=7)


def test_it_starts_and_keeps_writes_out_with_a_store_that_cannot_be_written(guarded):
    lab = guarded
    lab.sh(f"chmod -R a-w {lab.data} {lab.state}")
    lab.obey_permissions()
    done = fenced(lab, f"git config pull.rebase true; {PLANTING}", status=1)
    lab.sh(f"chmod -R u+w {lab.data} {lab.state}")
    assert "guard: Kept out" in done.stderr and [f["key"] for f in lab.findings()] == ["pull.rebase"]


@pytest.mark.parametrize("damage", ["rm $D/baselines/*", "rm $D/baselines/* $S/baselines/*"])
def test_a_baseline_that_is_lost_during_the_run_still_holds(guarded, damage):
    lab = guarded
    with shell_inside(lab) as shell:
        lab.sh(f"D={lab.data} S={lab.state}; {damage}")
        assert answer_of(shell, "git config core.hooksPath /dev/null") != "0"
        assert answer_of(shell, "git config branch.task.remote origin") == "0"


@pytest.mark.parametrize("damage", ['rm "$f"', 'echo junk > "$f"'])
def test_with_no_good_baseline_writes_to_the_surface_fail_and_others_go_on(guarded, damage):
    lab = guarded
    lab.sh(f"for f in {lab.data}/baselines/*; do {damage}; done")
    done = fenced(lab, f"echo x > mine; git add mine; ! git config --global user.name x; {PLANTING}", status=1)
    assert "guard protect" in done.stderr and not (lab.git_dir / "hooks/post-commit").exists()


@pytest.mark.parametrize(
    ("opening", "writing", "lands"),
    [("<>", ":", False), (">>", "echo '# mine' >&3", True), (">", "cat was >&3", False)],
)
def test_a_file_that_is_held_open_loses_no_other_write(guarded, opening, writing, lands):
    lab = guarded
    with shell_inside(lab) as shell:
        answer_of(shell, f'(cat "$G/config"; echo "# mine") > was; exec 3{opening}"$G/config"')
        lab.sh("git push -qu origin task", lab.worktree)
        answer_of(shell, f"{writing}; exec 3>&-; env true")
    assert lab.holds("git config branch.task.remote") and ("# mine" in (lab.git_dir / "config").read_text()) == lands


def test_a_private_copy_cannot_grow_without_limit(guarded):
    done = fenced(guarded, 'head -c 4G /dev/zero > "$G/hooks/post-commit"', status=1)
    assert "64 MiB" in done.stderr and guarded.findings() == []


@pytest.mark.parametrize("redirection", [">>", ">"])
def test_a_write_that_does_not_fit_leaves_the_file_as_it_was(guarded, redirection):
    exclude = guarded.git_dir / "info/exclude"
    before = exclude.read_text()
    (guarded.worktree / "comments").write_text("# a comment\n" * 50_000)
    script = f'cat comments {redirection} "$G/info/exclude"'
    done = guarded.run([*altered(SMALL_DISK), *FENCE, "sh", "-c", script], guarded.worktree)
    assert "No space left" in done.stderr and exclude.read_text() == before


def test_a_judgement_that_never_ends_holds_up_nobody_and_is_ended(guarded):
    lab = guarded
    with shell_inside(lab, altered(ENDLESS_JUDGEMENT)) as shell:
        answer_of(shell, """(rm "$G/hooks/commit-msg"; echo $? > status) &  :""")
        wait_for((lab.top / "judging").exists, "the judgement")
        assert answer_of(shell, "echo x > mine && git config pull.rebase true && test ! -e status") == "0"
        (lab.top / "overdue").touch()
        assert answer_of(shell, 'wait; test "$(cat status)" = 1') == "0"
    assert (lab.git_dir / "hooks/commit-msg").exists()


def test_a_path_that_will_not_resolve_holds_up_nobody(guarded):
    lab = guarded
    lab.sh('mkfifo "$TOP/mount"; mkdir "$WT/stuck"')
    with shell_inside(lab, altered(STUCK_MOUNT)) as shell:
        answer_of(shell, "touch stuck/file & :")
        wait_for((lab.top / "judging").exists, "the stuck call")
        assert answer_of(shell, f"echo x > mine && ! {PLANTING} && test ! -e stuck/file") == "0"
        (lab.top / "mount").write_text("")
        assert answer_of(shell, "wait; test -e stuck/file") == "0"


def test_the_setting_makes_it_the_default_and_the_flag_overrides_that(lab):
    require_fence()
    lab.settings.write_text(lab.settings.read_text() + "[run]\nfence = true\n")
    lab.guard("protect", "--yes")
    lab.sh("! guard run -- git config core.pager x", lab.worktree)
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
