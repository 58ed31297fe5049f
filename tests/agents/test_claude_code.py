"""Claude Code's hooks, run as its settings say and fed the JSON that its manual documents."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guard.agents.hook import parse_call

OWN_SETTINGS = """{
\t"model": "opus", "env": {"NAME": "Zoë"},
\t"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "mine"}]}], "Stop": []}
}"""


@pytest.fixture
def claude(installed):
    installed.sh("guard install --no-service --agent claude-code; guard protect --yes --mode revert")
    return installed


def call(lab, event, tool, tool_input, cwd=None, session="one", **fields):
    settings = json.loads((lab.home / ".claude/settings.json").read_text())
    (group,) = (group for group in settings["hooks"][event] if tool in group["matcher"].split("|"))
    cwd = cwd or lab.worktree
    body = {"session_id": session, "transcript_path": "/t.jsonl", "cwd": str(cwd), "hook_event_name": event}
    body |= {"tool_name": tool, "tool_input": tool_input, "tool_use_id": "toolu_1", **fields}
    done = lab.sh(group["hooks"][0]["command"], cwd, stdin=json.dumps(body), status=None)
    assert done.returncode in (0, 2) and done.stdout == ""
    return done.stderr if done.returncode else None


def shell(lab, command, event="PostToolUse", **options):
    lab.sh(command, options.get("cwd", lab.worktree), status=None)
    return call(lab, event, "Bash", {"command": command}, **options)


def test_the_users_settings_are_kept_and_come_back_as_they_were(installed):
    path = installed.home / ".claude/settings.json"
    path.parent.mkdir()
    path.write_text(OWN_SETTINGS)
    installed.sh("guard install --no-service --agent claude-code; guard install --no-service --agent claude-code")
    merged, own = json.loads(path.read_text()), json.loads(OWN_SETTINGS)
    assert {**merged, "hooks": None} == {**own, "hooks": None}
    assert [len(groups) for groups in merged["hooks"].values()] == [2, 0, 1, 1]
    installed.sh("guard uninstall --yes")
    assert path.read_text() == OWN_SETTINGS
    installed.sh("guard install --no-service --agent claude-code")
    path.write_text(path.read_text().replace("opus", "other"))
    installed.sh("guard uninstall --yes")
    assert json.loads(path.read_text()) == {**own, "model": "other"}


@pytest.mark.parametrize("text", ['{"hooks": ', "[]", '{"hooks": {"Stop": [1]}}'])
def test_broken_settings_are_left_alone(installed, text):
    path = installed.home / ".claude/settings.json"
    path.parent.mkdir()
    path.write_text(text)
    assert str(path) in installed.sh("guard install --no-service --agent claude-code", status=3).stderr
    assert path.read_text() == text


def test_edits_to_the_surface_and_the_store_are_refused(claude):
    lab = claude
    lab.sh('ln -s "$G/hooks" "$WT/link"; git init -q "$TOP/other"; mkdir .githooks')
    lab.sh('guard allow --yes -- sh -c "git config include.path ../extra; git config core.hooksPath .githooks"')

    def is_refused(path, content="x"):
        return call(lab, "PreToolUse", "Write", {"file_path": str(path), "content": content}) is not None

    in_git_dir = ("config", "hooks/new/deep", "info/exclude", "worktrees/app-task/config.worktree", "guard-gate")
    others = (lab.worktree / ".git", lab.worktree / "link/pre-commit", lab.main / "extra", lab.settings, lab.data / "x")
    assert [path for path in (*(lab.git_dir / name for name in in_git_dir), *others) if not is_refused(path)] == []
    assert is_refused(lab.home / ".gitconfig", "[core]\nhooksPath = /dev/null")
    free = (
        "app-task/config",
        "app/.githooks/pre-commit",
        "app/.git/COMMIT_EDITMSG",
        "other/.git/config",
        "home/.gitconfig",
    )
    assert [name for name in free if is_refused(lab.top / name)] == []


def test_an_agent_hears_once_what_its_call_changed_and_can_undo_it(claude):
    lab = claude
    assert shell(lab, "git status") is None
    command = 'TOKEN=s3cr3t; mkfifo "$G/hooks/post-merge"; false'
    said = shell(lab, command, "PostToolUseFailure", error="Exit code 1")
    assert "hooks/post-merge added (still in place)" in said and "guard restore" in said
    assert shell(lab, "git status") is None
    (evidence,), (incident,) = lab.journal("evidence"), lab.incidents()
    assert evidence["incident"] == incident["id"]
    assert "mkfifo" in evidence["tool_call"] and "s3cr3t" not in json.dumps(evidence)
    lab.sh("fake-agent guard restore", lab.worktree)


def test_it_hears_of_a_revert_but_not_of_another_worktrees(claude):
    lab = claude
    lab.sh('git worktree add -q -b other "$TOP/other"')
    with lab.watching():
        assert "core.hookspath added (guard has reverted it)" in shell(lab, "git config core.hooksPath /dev/null")
        assert shell(lab, "true", cwd=lab.top / "other", session="two") is None
        lab.sh("git config user.name Me")
        assert shell(lab, "true", cwd=lab.main, session="three") is None
    assert len(lab.journal("evidence")) == 1


def test_trouble_of_guards_own_never_blocks_the_agent(claude):
    lab = claude
    command = json.loads((lab.home / ".claude/settings.json").read_text())["hooks"]["PreToolUse"][0]["hooks"][0][
        "command"
    ]
    for stdin in ("", "[]", '{"hook_event_name": 3}', '{"hook_event_name": "PostToolUse", "cwd": "/no/such"}'):
        lab.sh(command, stdin=stdin)
    assert shell(lab, "git init -q other", cwd=lab.top) is None
    assert shell(lab, "git config user.name X", cwd=lab.top / "other") is None
    assert shell(lab, 'echo > "$HOME/.local/share/dotgit-guard/keys/keyring"') is None
    assert call(lab, "PreToolUse", "Edit", {"file_path": f"{lab.worktree}/file"}) is None


def test_the_documented_line_for_other_harnesses(lab):
    line = "guard verify >&2; [ $? != 1 ] || exit 2"
    assert lab.run(["sh", "-c", line], status=None).returncode == 0
    lab.protect()
    lab.sh("git config user.name X")
    assert "user.name" in lab.run(["sh", "-c", line], status=2).stderr


VALUES = st.recursive(st.none() | st.floats() | st.text(), lambda inner: st.lists(inner, max_size=2), max_leaves=3)
TOOL_INPUTS = VALUES | st.dictionaries(st.sampled_from(["file_path", "command", "edits", "content"]), VALUES)


@given(TOOL_INPUTS, VALUES, VALUES)
def test_any_input_is_read_as_text_or_ignored(tool_input, folder, duration):
    body = {"hook_event_name": "PostToolUse", "tool_input": tool_input, "cwd": folder, "duration_ms": duration}
    parsed = parse_call(json.dumps(body).encode())
    assert parsed is None or (all(isinstance(field, str) for field in parsed[:5]) and "\0" not in parsed.folder)
