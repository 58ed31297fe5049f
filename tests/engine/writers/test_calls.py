"""Naming a writer from the tool calls that were running."""

import subprocess
import time
from unittest import mock

import pytest
from judging import ask
from lab import write_script

from guard.core.rules.agents import agent_of
from guard.core.syntax.git_command import without_leading_settings
from guard.engine.writers.process import is_agents_own

WRITE = 'touch "$G/hooks/post-merge"'


@pytest.fixture
def two(lab):
    """A second worktree for Codex, and scripts that do and do not write."""
    lab.sh('git worktree add -q -b other "$TOP/other"; git init -q "$TOP/unrelated"')
    write_script(lab.top / "writes.sh", 'name=$1; touch "$(git rev-parse --git-common-dir)/hooks/$name"')
    write_script(lab.top / "tidy.sh", "rm -f notes; echo done")
    (lab.top / "writes.py").write_text("open(common_dir / 'hooks' / 'post-merge', 'w')")
    lab.protect()
    return lab


def writer_while(lab, claudes, codexs=None, codex_in="other"):
    """No watcher runs, so the calls are all the evidence that there is."""
    assert ask(lab, "PreToolUse", claudes) == ""
    assert not codexs or ask(lab, "PreToolUse", codexs, agent="codex", cwd=lab.top / codex_in) == ""
    lab.sh(WRITE, lab.top)
    lab.findings()
    return lab.incidents()[-1]["writer"]


@pytest.mark.parametrize(
    ("claudes", "codexs", "named"),
    [
        pytest.param("npm ci", "sleep 5; git status | head", "claude", marks=pytest.mark.quick),
        ("npm ci", "sh ../tidy.sh", "claude"),
        ("npm ci", "../writes.sh post-merge", "codex"),
        ("sh ../writes.sh post-commit", "sh ../writes.sh post-merge", "codex"),
        ("npm ci", "python3 ../writes.py", "codex"),
        ("pytest", "npx lefthook install", "codex"),
        ("cat $G/hooks/post-merge", None, None),
        ("npm run dev &", None, None),
    ],
)
def test_the_one_call_that_could_have_done_it_is_named(two, claudes, codexs, named):
    writer = writer_while(two, claudes, codexs)
    worktree = {"claude": str(two.worktree), "codex": str(two.top / "other")}.get(named)
    assert (writer["agent"], writer["worktree"]) == (named, worktree)
    assert writer["confidence"] == ("possible" if named else "unknown")


def test_several_calls_are_listed_and_none_is_named(two):
    writer = writer_while(two, "npm ci --token=s3cr3tv4lue", "make")
    assert writer["origin"] == "unknown" and all(
        word in writer["note"] for word in ("claude", "npm ci", "codex", "make")
    )
    assert not two.holds('grep -r s3cr3t "$HOME"')


def test_a_call_in_another_repository_does_not_count(two):
    assert writer_while(two, "npm ci", "make", "unrelated")["agent"] == "claude"


def test_a_call_in_another_repository_does_not_count_for_naming_the_file(two):
    assert writer_while(two, "true", "python3 ../writes.py", "unrelated")["agent"] is None


def test_a_denied_call_stops_counting_and_a_running_one_does_not(two):
    def agent_named_for(hook):
        two.sh(f'touch "$G/hooks/{hook}"', two.top)
        two.findings()
        return two.incidents()[-1]["writer"]["agent"]

    with mock.patch("time.time", return_value=time.time() - 10):
        ask(two, "PreToolUse", "npx lefthook install")
    assert agent_named_for("post-merge") is None
    with two.start(["cat"], two.worktree, stdin=subprocess.PIPE):
        assert agent_named_for("post-commit") == "claude"
    ask(two, "PreToolUse", "true")
    with two.start(["cat"], two.worktree, stdin=subprocess.PIPE):  # that later call's
        assert agent_named_for("post-checkout") is None


def test_a_call_that_began_afterwards_is_not_named(two):
    two.sh(WRITE, two.top)
    two.sh("sleep 0.05")  # a file's time is coarse
    ask(two, "PreToolUse", "npm ci")
    ask(two, "PostToolUse", "npm ci")
    assert two.incidents()[0]["writer"]["origin"] == "unknown"


@pytest.mark.parametrize("call", ["npm test", "npx lefthook install"])
def test_what_the_owner_does_in_a_pause_is_not_put_down_to_an_announced_call(two, call):
    two.guard("protect", "--yes", "--mode", "revert")
    with two.watching():
        two.guard("pause", "5m", "--yes")
        ask(two, "PreToolUse", call)
        two.sh(WRITE, two.top)
        assert [each["action"] for each in two.wait_for_incidents()] == ["held"]


def test_garbled_notes_name_nobody(two):
    (two.state / "notes/calls").mkdir(parents=True)
    for name, text in {
        "a": "{",
        "b": "[1, 2, 3, 4]",
        "c": '{"agent": "x", "folder": "/", "command": "", "started": "now"}',
        "d": '{"agent": "x", "folder": "/", "command": "", "started": 1, "words": [[]]}',
    }.items():
        (two.state / f"notes/calls/{name}.json").write_text(text)
    (two.state / "notes/calls/folder.json").mkdir()
    assert writer_while(two, "npm ci")["agent"] == "claude"


@pytest.mark.quick
def test_claude_code_has_one_name():
    given = ("claude-code_2-1-358_agent", "claude-code_2-1-358_harness", "Claude", "claudette")
    assert [agent_of({"AI_AGENT": name}, (), ()).name for name in given] == ["claude"] * 3 + ["claudette"]


@pytest.mark.quick
def test_an_agents_own_command_line_is_told_from_its_commands():
    own = ["claude -p x", "/v/claude/versions/2.1 x", "node --flag /n/.bin/gemini -p x", "/n/bin/opencode.exe run x"]
    others = ["cp claude x", "sh -c claude", "node setup.js codex", "python /src/claude/setup.py"]
    assert [line for line in own + others if is_agents_own(line.split())] == own


def test_an_agents_prompt_is_not_journalled(lab):
    write_script(lab.top / "bin/claude", 'echo x >> "$G/hooks/commit-msg"')
    lab.protect()
    with lab.watching():
        lab.sh("AI_AGENT=claude claude -p 'a private prompt'", lab.worktree)
        (incident,) = lab.wait_for_incidents()
    assert incident["writer"]["agent"] == "claude" and "private" not in str(incident)


@pytest.mark.quick
def test_a_git_command_is_not_lost_behind_its_settings():
    assert without_leading_settings(["git", *["-c", "some.long.key=value"] * 20, "-C", "x", "config", "-c"]) == [
        "git", "[20 -c left out]", "-C", "x", "config", "-c",
    ]  # fmt: skip
    assert without_leading_settings(["git", "-c", "a.b=c", "init"]) == ["git", "-c", "a.b=c", "init"]
