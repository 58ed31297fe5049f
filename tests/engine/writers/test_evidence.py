"""The tables and readers behind attribution, without a watcher."""

import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guard.core.rules.agents import agent_of
from guard.core.syntax.git_command import CommandLine
from guard.engine.writers.traces import parse_trace

NAME = "20261225T124230.555697Z-H1a2b3c4d-P000004d2"


@pytest.mark.parametrize(
    ("variable", "value", "agent"),
    [
        ("CLAUDE_CODE_CHILD_SESSION", "1", "claude"),
        ("CODEX_SANDBOX", "seatbelt", "codex"),
        ("CURSOR_EXTENSION_HOST_ROLE", "agent-exec", "cursor"),
        ("GEMINI_CLI", "1", "gemini"),
        ("OR_APP_NAME", "Aider", "aider"),
        ("OPENCODE", "1", "opencode"),
        ("COPILOT_CLI", "1", "copilot"),
        ("AGENT", "amp", "amp"),
        ("GOOSE_TERMINAL", "1", "goose"),
        ("QWEN_CODE", "1", "qwen"),
        ("PI_CODING_AGENT", "true", "pi"),
        ("AI_AGENT", "new\x1b[2J", "new\\x1b[2J"),
        ("CLAUDECODE", "1", None),
        ("CURSOR_TRACE_ID", "1", None),
        ("CURSOR_EXTENSION_HOST_ROLE", "user", None),
        ("GOOSE_PROVIDER", "x", None),
        ("COPILOT_GITHUB_TOKEN", "x", None),
        ("AGENT", "build-07", None),
        ("AI_AGENT", "", None),
    ],
)
def test_markers(variable, value, agent):
    found = agent_of({variable: value}, ["bash", "code", "cursor", "agent", "ssh-agent"], None)
    assert (found and found.name) == agent


def test_process_names():
    assert agent_of({}, ["sh", "claude.exe", "tmux"], None).name == "claude"
    assert agent_of({}, ["my-very-long-ag"], ["My-Very-Long-Agent"]).name == "My-Very-Long-Agent"
    assert [agent_of({}, [name], None).name for name in ("droid", "kimi-code", "cline")] == ["droid", "kimi", "cline"]
    assert agent_of({}, ["claude"], ["mine"]) is None


@pytest.mark.parametrize(
    ("typed", "key", "old", "new", "match"),
    [
        ("config User.Name X", "user.name", (), ("X",), "exact"),
        ("-c a=b -C . config set --local user.name -X", "user.name", (), ("-X",), "exact"),
        ("config --add remote.Origin.fetch b", "remote.Origin.fetch", ("a",), ("a", "b"), "exact"),
        ("config remote.origin.fetch b", "remote.Origin.fetch", (), ("b",), None),
        ("config unset user.name", "user.name", ("X",), (), "exact"),
        ("config --unset user.name", "user.name", (), ("X",), None),
        ("config user.name Y", "user.name", (), ("X",), None),
        ("config user.name", "user.name", (), ("X",), None),
        ("config --get-all user.name X", "user.name", (), ("X",), None),
        ("config --type=bool pull.rebase yes", "pull.rebase", (), ("true",), "implied"),
        ("config a.url https://u:<REDACTED>@h/", "a.url", (), ("https://u:pw@h/",), "exact"),
        ("remote add fork url", "remote.fork.url", (), ("url",), "exact"),
        ("remote add fork url", "remote.fork.url", (), ("another",), None),
        ("remote add fork url", "remote.origin.url", (), ("url",), None),
        ("remote show origin", "remote.origin.fetch", (), ("x",), None),
        ("push -u https://h/ main", "branch.main.remote", (), ("https://h/",), "implied"),
        ("push https://h/ main", "branch.main.remote", (), ("https://h/",), None),
        ("init", "core.bare", ("false",), ("true",), "implied"),
        ("init", "core.hookspath", (), ("x",), None),
    ],
)
def test_which_keys_a_command_line_writes(typed, key, old, new, match):
    argv = ["git", *shlex.split(typed)]
    command = next(word for word in argv if word in ("config", "remote", "push", "init"))
    assert CommandLine.parse(command, argv).match(key, old, new) == match


def test_a_value_cannot_forge_a_line_of_the_plain_format():
    text = (
        "12:00:00.000001 common-main.c:55                  start git config a.b 'x\n"
        "12:00:00.000002 git.c:1 worktree /forged\n'\n"
        "12:00:00.000003 repository.c:1                    worktree /real\n"
    )
    assert parse_trace(NAME, text.encode()).process.folder == "/real"


ANYTHING = st.recursive(st.none() | st.floats() | st.text(), st.lists, max_leaves=4)
EVENTS = st.tuples(
    st.sampled_from(["start", "cmd_ancestry", "def_repo", "cmd_name", "def_param", "exit"]),
    st.dictionaries(
        st.sampled_from(["argv", "ancestry", "worktree", "name", "param", "value", "t_abs", "code"]), ANYTHING
    ),
)


@given(st.lists(EVENTS, max_size=5))
def test_any_trace_is_read_as_plain_text_or_rejected(events):
    lines = (json.dumps({"event": event, **fields}, separators=(",", ":")) for event, fields in events)
    if trace := parse_trace(NAME, "\n".join(lines).encode()):
        words = (*trace.process.argv, *trace.process.names, trace.process.folder, trace.command)
        assert all(isinstance(word, str) and "\0" not in word for word in words)
        assert trace.process.pid == 1234
