"""A person at a terminal is the owner, and needs no command of guard's for that. An agent beside them is undone."""

import subprocess

import pytest
from guarded import COMMIT
from installs import trace
from judging import as_its_user, ask
from lab import wait_for, write_script
from terminal import PROMPT, Terminal
from watching import frozen

from guard.engine.writers.origin import people_at_work

pytestmark = pytest.mark.fresh_processes

NEW_HOOK = 'cp "$G/hooks/commit-msg" "$G/hooks/post-merge"'


@pytest.fixture
def watched(lab):
    trace(lab)
    lab.guard("protect", "--yes")
    with lab.watching():
        yield lab


def outcome(lab, number=1):
    incident = lab.wait_for_incidents(number)[number - 1]
    return incident["action"], incident["writer"]["origin"]


@pytest.mark.parametrize(
    ("edit", "stays"),
    [
        ('sed -i s/project/our/ "$G/hooks/commit-msg"', "grep -q our .git/hooks/commit-msg"),
        (NEW_HOOK, "test -x .git/hooks/post-merge"),
        ('chmod -x "$G/hooks/commit-msg"', "test ! -x .git/hooks/commit-msg"),
        ('rm "$G/hooks/commit-msg"', "test ! -e .git/hooks/commit-msg"),
        ('echo src >> "$G/info/exclude"', "grep -q src .git/info/exclude"),
        ("git config user.email me@example.com", "git config --local user.email"),
        ('(cd "$WT" && git config core.editor vi)', "git config core.editor"),
        ("sed -i s/owner@/me@/ ~/.gitconfig", "grep -q me@ ~/.gitconfig"),
    ],
)
@pytest.mark.parametrize("checkout", ["main", "worktree"])
def test_the_owners_edit_stays(watched, checkout, edit, stays):
    with Terminal(watched, getattr(watched, checkout)) as owner:
        owner.type(edit)
        assert outcome(watched) == ("held", "owner")
        wait_for(lambda: watched.holds(stays))
        assert {incident["action"] for incident in watched.incidents()} == {"held"}


@pytest.mark.needs("vim")
@pytest.mark.parametrize("file", ["hooks/commit-msg", "config"])
def test_what_the_owner_saves_in_vim_stays(watched, file):
    text = "[core]\rpager = mine" if file == "config" else "# mine"
    with Terminal(watched, watched.worktree) as owner:
        owner.vim(watched.git_dir / file, f"Go{text}")
        assert outcome(watched) == ("held", "owner")
    assert "mine" in (watched.git_dir / file).read_text()
    wait_for(lambda: watched.holds("test -x .git/hooks/commit-msg"))


def test_a_terminal_anywhere_does_for_the_global_config_and_not_for_a_repository(watched):
    with Terminal(watched, "/") as owner:
        owner.type("git config --global user.email me@example.com")
        assert outcome(watched) == ("held", "owner")
        watched.sh(NEW_HOOK, watched.worktree)
        assert outcome(watched, 2) == ("reverted", "unknown")


def test_a_person_in_one_checkout_spares_no_writer_in_another(watched):
    with Terminal(watched) as owner:
        owner.type("true")
        watched.sh("git config core.pager planted", watched.worktree)
        assert outcome(watched) == ("reverted", "worktree")


@pytest.mark.parametrize("agent", ["AI_AGENT=claude", "QWEN_CODE=1", "fake-agent"])
@pytest.mark.parametrize("write", ["git config core.pager planted", NEW_HOOK])
def test_an_agent_started_at_the_owners_terminal_is_undone(watched, agent, write):
    with Terminal(watched) as owner:
        owner.send(f"{agent} sh -c '{write}; read -r _'\n")
        assert outcome(watched)[0] == "reverted"


def test_a_terminal_that_an_agent_opened_is_the_agents(watched):
    with Terminal(watched, env={"CODEX_THREAD_ID": "1"}) as shell:
        shell.type(NEW_HOOK)
        assert outcome(watched) == ("reverted", "unknown")


def test_a_terminal_that_only_passes_keys_on_to_another_is_no_sign_of_a_person(watched):
    with Terminal(watched) as outer:
        outer.send("(exec -a tmux sh -c 'echo $((6*7)); read -r _')\n")
        outer.expect("42")
        watched.sh(NEW_HOOK)
        assert outcome(watched) == ("reverted", "unknown")


def test_a_terminal_of_another_home_or_one_that_was_left_spares_nothing(watched):
    with Terminal(watched, env={"HOME": str(watched.top)}), Terminal(watched) as left:
        left.leave_for(120)
        watched.sh(NEW_HOOK)
        assert outcome(watched) == ("reverted", "unknown")


def test_a_slow_and_silent_installer_is_still_the_owners(watched):
    watched.sh('mkfifo "$TOP/download"')
    with Terminal(watched) as owner:
        owner.send(f"sh -c 'echo $((6*7)); cat \"$TOP/download\"; {NEW_HOOK}; read -r _'\n")
        owner.expect("42")
        owner.leave_for(120)
        watched.sh(': > "$TOP/download"')
        assert outcome(watched) == ("held", "owner")


def test_an_installer_that_has_ended_before_its_shell_takes_the_terminal_back_is_the_owners(watched):
    with Terminal(watched) as owner:
        owner.send(f"""sh -c 'mkfifo "$TOP/go"; read go < "$TOP/go"; exec {NEW_HOOK}'\n""")
        wait_for((watched.top / "go").exists)
        with frozen(owner.shell):
            (watched.top / "go").write_text("\n")
            assert outcome(watched) == ("held", "owner")


def test_a_git_dir_that_leaked_into_the_owners_test_is_undone(watched):
    with Terminal(watched, watched.worktree) as owner:
        owner.type('(cd "$TOP/tmp" && GIT_DIR="$G/worktrees/app-task" git config user.email test@example.com)')
        assert outcome(watched) == ("reverted", "worktree")


def test_a_running_call_that_spells_the_write_out_is_the_agents_though_the_owner_is_there(watched):
    write_script(watched.worktree / "setup.sh", f"{NEW_HOOK}; read -r _")
    with Terminal(watched, watched.worktree):
        assert ask(watched, "PreToolUse", "./setup.sh") == ""
        with watched.start(["./setup.sh"], watched.worktree, stdin=subprocess.PIPE):
            assert outcome(watched) == ("reverted", "worktree")


@pytest.mark.parametrize("call", ['cat "$G/hooks/post-merge"; make', "npm test"])
def test_a_running_call_that_only_could_have_done_it_yields_to_the_owner(watched, call):
    with Terminal(watched) as owner:
        ask(watched, "PreToolUse", call)
        with watched.start(["cat"], watched.worktree, stdin=subprocess.PIPE):
            owner.type(NEW_HOOK)
            assert outcome(watched) == ("held", "owner")


def test_the_owner_is_told_at_once_and_a_bystander_does_not_commit_under_the_held_name(lab):
    shown = lab.top / "shown"
    write_script(lab.top / "bin/notify-send", f'printf "%s\\n" "$@" >> "{shown}"')
    trace(lab)
    lab.guard("protect", "--yes")
    with lab.watching(env={"DISPLAY": ":0"}), Terminal(lab) as owner:
        owner.type("sh -c 'git config user.email test@example.com'")
        wait_for(lambda: shown.exists() and "guard accept" in shown.read_text(), "the notification")
        assert "guard: 1 change of yours waits for guard accept" in owner.type("guard status --prompt")
        assert not lab.holds(f"fake-agent {COMMIT}", lab.worktree)
        owner.send("git config --unset user.email\n")
        owner.expect(PROMPT)
        wait_for(lambda: lab.holds(f"fake-agent {COMMIT}", lab.worktree))
    assert "test@" not in lab.sh("git log --format=%ae%ce task").stdout
    assert not lab.incidents()[0]["alert"]  # chat hears only of a critical one


def test_a_terminal_that_was_left_counts_for_a_change_from_the_time_when_it_was_used(lab):
    with Terminal(lab) as owner, as_its_user(lab):
        owner.leave_for(3600)
        assert people_at_work(["fake-agent"]) == []
        (person,) = people_at_work(["fake-agent"], seconds_ago=3600)
    assert person.folders == {str(lab.main)}
