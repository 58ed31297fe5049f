"""Git's own commands, named from their traces by a real watcher."""

import os
import signal
import stat
import subprocess

import pytest
from installs import trace
from lab import wait_for, write_script
from watching import PATIENT_WITH_FILES

pytestmark = pytest.mark.fresh_processes


def last_writer(lab, script, cwd=None, **options):
    known = len(lab.incidents())
    lab.sh(script, cwd, **options)
    incident = lab.wait_for_incidents(known + 1)[known]
    if "remote add" in script:  # it writes twice, and a second incident must not pass for the next script's
        wait_for(lambda: any(f["key"].endswith(".fetch") for i in lab.incidents()[known:] for f in i["findings"]))
    return incident["action"], incident["writer"]


def place(action, writer):
    return action, writer["origin"], writer["confidence"], writer["worktree"], writer["agent"]


@pytest.mark.parametrize("users_own_target", ["", "eventTarget"])
def test_the_owners_change_stays_while_a_worktrees_or_an_agents_is_reverted(lab, users_own_target):
    if users_own_target:
        lab.sh(f'git config --global trace2.{users_own_target} "$TOP/own.log"')
    trace(lab)
    lab.protect(mode="revert")
    worktree = str(lab.worktree)
    with lab.watching():
        assert place(*last_writer(lab, "git config user.name Me")) == ("held", "owner", "reported", None, None)
        action, writer = last_writer(lab, 'git config user.name "It\'s!\n me"', lab.worktree)
        assert place(action, writer) == ("reverted", "worktree", "reported", worktree, None)
        assert writer["argv"][1:] == ["config", "user.name", "It's!\\n me"]
        assert writer["pid"] > 1
        by_agent = last_writer(lab, "fake-agent git config user.name Agent")
        assert place(*by_agent) == ("reverted", "agent", "reported", None, "fake-agent")
        by_both = last_writer(lab, "CODEX_THREAD_ID=7 git config user.name Codex", lab.worktree)
        assert place(*by_both) == ("reverted", "worktree", "reported", worktree, "codex")
        in_an_ide = last_writer(lab, "CLAUDECODE=1 CURSOR_TRACE_ID=1 git config pull.rebase true")
        assert place(*in_an_ide) == ("logged", "owner", "reported", None, None)
    assert lab.sh("git config user.name").stdout == "Me\n"
    assert not users_own_target or "Codex" in (lab.top / "own.log").read_text()


@pytest.mark.parametrize(
    ("mode", "owners", "worktrees"), [("alert", "held", "alerted"), ("strict", "reverted", "reverted")]
)
def test_the_other_modes(lab, mode, owners, worktrees):
    trace(lab)
    lab.protect(mode=mode)
    with lab.watching():
        assert last_writer(lab, "git config user.name Me")[0] == owners
        assert last_writer(lab, "git config user.email a@example.com", lab.worktree)[0] == worktrees
        assert last_writer(lab, "git config core.pager cat")[0] == owners
    # A held change goes to chat only if it is critical.
    assert [incident["alert"] for incident in lab.incidents()] == [owners != "held", True, True]


def test_a_command_belongs_to_where_it_was_started(lab):
    trace(lab)
    lab.sh('git worktree add -q -b inner .claude/worktrees/inner; mkdir "$TOP/fixture" "$WT/sub"')
    lab.protect(mode="revert")
    from_worktree = ("reverted", "worktree", "reported", str(lab.worktree), None)
    with lab.watching():
        for script in (
            "git -C ../app config user.name A",
            'cd sub; git config --file "$G/config" user.name B',
            "git config -f ../app/.git/config user.name C",
            'git --git-dir="$G" config user.name D',
            "git remote add fork https://example.com/fork.git",
            "git remote set-url origin https://example.com/other.git",
            "git config --unset remote.origin.url",
            "git config --remove-section remote.origin",
            "git config --global core.hooksPath /dev/null",
        ):
            action, writer = last_writer(lab, script, lab.worktree)
            expected = ("logged", *from_worktree[1:]) if "add fork" in script else from_worktree  # nothing uses it
            assert (place(action, writer), writer["note"]) == (expected, None), script
        inner = lab.main / ".claude/worktrees/inner"
        assert last_writer(lab, "git config user.name E", inner)[1]["worktree"] == str(inner)
        from_outside = last_writer(lab, "git -C app config user.name F", lab.top)
        assert place(*from_outside) == ("reverted", "unknown", "reported", None, None)
        assert last_writer(lab, "git remote add mine https://example.com/mine.git")[0] == "logged"
        assert last_writer(lab, "git config --global core.hooksPath ~/hooks", lab.home)[0] == "held"


@pytest.mark.quick
def test_a_test_that_inherits_git_dir_from_a_hook_is_told_so(lab):
    trace(lab)
    (lab.top / "fixture").mkdir()
    write_script(lab.git_dir / "hooks/post-commit", 'eval "$LEAK"')
    lab.protect(mode="revert")
    with lab.watching():
        for leak in (
            'cd "$TOP/fixture"; git config user.email test@example.com',
            'git -C "$TOP/fixture" config user.name Test',
            'cd "$TOP/fixture"; git init -q',
        ):
            action, writer = last_writer(lab, "git commit -q --allow-empty -m x", lab.worktree, env={"LEAK": leak})
            assert place(action, writer) == ("reverted", "worktree", "reported", str(lab.worktree), None), leak
            assert "inherited GIT_DIR" in writer["note"]
    assert "unset $(git rev-parse --local-env-vars)" in lab.guard("log").stdout


def test_a_command_that_failed_read_or_wrote_elsewhere_is_not_named(lab):
    trace(lab)
    lab.protect(mode="revert")
    with lab.watching() as watcher:
        watcher.send_signal(signal.SIGSTOP)
        lab.sh("""touch "$G/config.lock"; ! git config user.name X 2>/dev/null; rm "$G/config.lock"
            git config user.name; git config --get user.name X || :; git config --global user.name X
            git init -q other; git -C other config user.name X; (cd other; git config user.name X)
            git config -f "$TOP/elsewhere" user.name X
            GIT_TRACE2_EVENT=0 git config user.name X""")
        watcher.send_signal(signal.SIGCONT)
        # The global name is an incident of its own.
        (incident,) = (each for each in lab.wait_for_incidents(2) if each["repo"] == str(lab.main))
    assert place(incident["action"], incident["writer"]) == ("reverted", "unknown", "unknown", None, None)


def test_writers_at_the_same_moment_are_told_apart(lab):
    trace(lab)
    lab.protect(mode="revert")
    with lab.watching() as watcher:
        watcher.send_signal(signal.SIGSTOP)
        lab.sh('git config user.name Me; cd "$WT"; git config user.email a@example.com')
        watcher.send_signal(signal.SIGCONT)
        incidents = lab.wait_for_incidents(2)
    assert {i["findings"][0]["key"]: i["action"] for i in incidents} == {"user.name": "held", "user.email": "reverted"}


def test_the_owner_may_work_in_a_named_worktree(lab):
    trace(lab)
    lab.protect("--owner-worktree", str(lab.worktree), mode="revert")
    with lab.watching():
        assert place(*last_writer(lab, "git config user.name Me", lab.worktree))[:2] == ("held", "owner")
        assert place(*last_writer(lab, "fake-agent git config user.name A", lab.worktree))[:2] == ("reverted", "agent")
    assert "not a linked worktree" in lab.guard("protect", "--owner-worktree", ".", status=2).stderr
    assert "owner also works" not in lab.guard("protect", "--yes", "--owner-worktree", "").stdout


def test_secrets_reach_neither_the_journal_nor_stay_in_the_spool(lab):
    trace(lab)
    lab.protect(mode="revert")
    spool = lab.state / "trace"
    with lab.watching():
        script = "git remote set-url origin https://bot:s3cr3t@example.com/app.git"
        assert last_writer(lab, script, lab.worktree, env={"API_TOKEN": "s3cr3t"})[1]["confidence"] == "reported"
        wait_for(lambda: not os.listdir(spool), "the spool to be emptied")
        assert stat.S_IMODE(spool.stat().st_mode) == 0o700
    assert b"s3cr3t" not in (lab.data / "journal.sqlite").read_bytes() + lab.watch_log.read_bytes()


def test_a_stalled_watchers_spool_stops_growing_and_is_cleared_when_it_goes_on(lab):
    trace(lab)
    lab.protect(mode="revert")
    spool = lab.state / "trace"
    with lab.watching() as watcher:
        watcher.send_signal(signal.SIGSTOP)
        for number in range(1000):
            (spool / f"20260101T000000.000000Z-H00000000-P{number:08x}").write_text("junk")
        lab.sh("git status")
        full = sorted(os.listdir(spool))
        assert lab.sh("git status --short; git log --oneline").stderr == ""
        assert sorted(os.listdir(spool)) == full
        watcher.send_signal(signal.SIGCONT)
        wait_for(lambda: not os.listdir(spool), "the spool to be emptied")
        assert last_writer(lab, "git config user.name A", lab.worktree)[1]["confidence"] == "reported"


def test_one_key_in_several_config_files_has_a_writer_for_each(lab):
    trace(lab)
    lab.sh('git config extensions.worktreeConfig true; git submodule -q add "$TOP/origin.git" lib')
    lab.protect()
    with lab.watching():
        lab.sh("git config alias.a x; git config --worktree alias.a x; git -C lib config alias.c x")
        lab.sh("fake-agent git config alias.c x")
        lab.sh("git config --worktree alias.a x", lab.worktree)
        wait_for(lambda: sum(len(incident["findings"]) for incident in lab.incidents()) == 5, "five findings")
    assert {(f["path"], f["key"]): i["writer"]["origin"] for i in lab.incidents() for f in i["findings"]} == {
        ("config", "alias.a"): "owner",
        ("config.worktree", "alias.a"): "owner",
        ("worktrees/app-task/config.worktree", "alias.a"): "worktree",
        ("modules/lib/config", "alias.c"): "owner",
        ("config", "alias.c"): "agent",
    }


def test_an_agent_that_git_reports_only_as_its_interpreter_is_not_the_owner(lab):
    lab.settings.write_text(lab.settings.read_text().replace("fake-agent", "script-agent"))
    trace(lab)
    lab.protect(mode="revert")
    script = "import os, sys; os.system(sys.argv[1]); sys.stdin.read()"
    with lab.watching():
        for number, (name, action) in enumerate((("script-agent", "reverted"), ("tool", "held"))):
            (lab.top / name).write_text(script)
            with lab.start(["python", lab.top / name, f"git config a.{name} 1"], stdin=subprocess.PIPE):
                assert lab.wait_for_incidents(number + 1)[number]["action"] == action


@pytest.mark.needs("husky")
def test_the_owner_may_stash_or_clean_away_ignored_hook_files(lab):
    trace(lab)
    lab.sh("husky")
    lab.protect(mode="revert")
    with lab.watching(wrapper=PATIENT_WITH_FILES):
        assert place(*last_writer(lab, "git -C ../app clean -xfdq", lab.worktree))[:3] == (
            "reverted",
            "worktree",
            "reported",
        )
        wait_for(lambda: not lab.findings(), "the revert")
        assert place(*last_writer(lab, "git stash -qa"))[:3] == ("held", "owner", "reported")
        lab.sh("git stash pop -q")
        wait_for(lambda: not lab.findings(), "the files to be back")


def test_an_upstream_is_reverted_and_brought_back_as_a_pair(lab):
    lab.sh("git push -qu origin task", lab.worktree)
    lab.protect()
    lab.sh('git remote add up "$TOP/origin.git"; git fetch -q up; git branch -qu up/main', lab.worktree)
    assert "not approved yet" in lab.guard("restore").stdout
    assert lab.sh("git rev-parse --abbrev-ref task@{u}").stdout == "origin/task\n"
    lab.guard("accept", lab.incidents()[-1]["id"], "--yes")
    assert lab.sh("git rev-parse --abbrev-ref task@{u}").stdout == "up/main\n"
