"""Agents' own settings: which parts are on the surface, and that all else in those files is left alone."""

import contextlib
import json
import subprocess
from pathlib import Path

import pytest
from fenced import fenced
from judging import rule_for
from lab import wait_for, write_script
from terminal import Terminal

from guard.agents.dialects import REPLIES, caller_of, read_call
from guard.agents.tool_call import Edit, Remarks
from guard.core.config.agent_editing import with_parts
from guard.core.config.agent_parts import Part, parse, parts_in
from guard.store.store import Store

HOOK = {"hooks": [{"type": "command", "command": "sh planted.sh"}]}
PLANTED = {"hooks": {"SessionStart": [HOOK]}}
MINE = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "say done"}]}]}}
LOCAL = ".claude/settings.local.json"
INSTALL = "guard install --no-service --yes --agent claude-code"


def save(path, settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(settings if isinstance(settings, str) else json.dumps(settings))


def load(path):
    return parse(path.name, path.read_bytes())


def rules(lab):
    return [finding["rule"] for finding in lab.findings()]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("settings.json", '{\n  // easy\n  "ui": {"theme": "x"} // on the eyes\n}\n'),
        ("settings.json", '\ufeff{\r\n\t"a": "// no comment", // one\r\n\t"b": 2 // two\r\n}'),
        ("settings.json", '{"a":1,"hooks":{"SessionStart":[{"command":"mine"}] /* } */}}'),
        ("settings.json", '/* head */ {\n    "hooks": {\n        "Stop": [\n            {}\n        ]\n    }\n}'),
        ("config.toml", '# mine\nmodel = "x"  # best\n\n[tui]\ntheme = "y"\n'),
    ],
)
def test_parts_go_in_and_out_and_all_else_keeps_its_bytes(name, text):
    text = text.encode()
    own = parts_in(name, text)
    more = {Part.of("hook", ("hooks", "SessionStart"), HOOK), Part.of("switch", ("disableAllHooks",), True)}
    merged = with_parts(name, text, own | more)
    assert HOOK in parse(name, merged)["hooks"]["SessionStart"] and parse(name, merged)["disableAllHooks"] is True
    assert with_parts(name, merged, own).rstrip() == text.rstrip()


@pytest.mark.quick
@pytest.mark.parametrize(
    ("text", "left"),
    [
        ('{ // why\n"disableAllHooks": true, "a": 1}', '{ // why\n "a": 1}'),
        ('{"disableAllHooks": true, "a": 1, "disable\\u0041llHooks": true}', '{ "a": 1}'),
        ('{"env": {"BASH_ENV": "x", "KEY": "y"}}', '{"env": { "KEY": "y"}}'),
    ],
)
def test_a_part_is_taken_out_however_it_is_written(text, left):
    assert with_parts("settings.json", text.encode(), frozenset()).decode() == left


@pytest.mark.quick
def test_editors_are_understood_in_their_own_hooks_and_in_other_agents():
    cursor = {"hook_event_name": "preToolUse", "workspace_roots": ["/app"], "cwd": "", "tool_name": "Shell"}
    code = {"hook_event_name": "PreToolUse", "cwd": "/app", "tool_name": "run_in_terminal"}
    for body, name, refusal in (
        (cursor, "cursor", '"permission": "deny"'),
        (code, "vscode", '"additionalContext": "no"'),
    ):
        for hook in (name, "claude", "copilot"):
            call = read_call(hook, {**body, "tool_input": {"command": "git commit -n"}})
            assert (call.agent, call.moment, call.folder, call.command) == (name, "before", "/app", "git commit -n")
            assert refusal in json.dumps(REPLIES[caller_of(hook, body).reply](Remarks("no"), "PreToolUse"))
    assert read_call("cursor", {**cursor, "tool_name": "Delete", "tool_input": {"file_path": "a"}}).edits == [
        Edit("a", None)
    ]
    at_path = {"cwd": "/app", "tool_name": "write_file", "tool_input": {"file_path": "@.git/config", "content": ""}}
    assert Edit(".git/config", "") in read_call("gemini", at_path).edits


def test_the_watcher_changes_only_the_guarded_parts_and_tells_no_secret(installed):
    lab, dotfile = installed, installed.home / "dotfiles/claude"
    users, local = lab.home / ".claude/settings.json", lab.worktree / LOCAL
    save(dotfile, {**MINE, "apiKeyHelper": "old-provider"})
    lab.sh(f"mkdir ~/.claude; ln -s {dotfile} {users}; guard protect --yes --mode revert; {INSTALL}")
    hooks = load(users)["hooks"]
    assert "/bin/sh ~/" in json.dumps(hooks)
    with lab.watching():
        save(users, load(users) | {"model": "opus", "permissions": {"allow": ["Bash"]}})
        save(users, {"env": {"MODEL": "hush-one"}, "statusLine": {"command": "show hush-two"}})
        wait_for(lambda: load(users) == {"env": {"MODEL": "hush-one"}, "hooks": hooks}, "guard's hooks")
        lab.wait_for_incidents()
        save(local, '{\n  // mine\n  "theme": "dark",\n  "disableAllHooks": true\n}\n')
        wait_for(lambda: local.read_text() == '{\n  // mine\n  "theme": "dark"\n}\n', "the switch's removal")
        wiped, switched = lab.wait_for_incidents(2)
        assert [each["findings"][0]["rule"] for each in (wiped, switched)] == ["guard/agent-hook", "agent/hooks-off"]
        assert users.is_symlink() and "hush" not in json.dumps(lab.journal()) and lab.findings() == []
        assert "show hush-two" in lab.guard("diff", wiped["id"], status=None).stdout

        lab.guard("accept", switched["id"], "--yes")
        assert load(local) == {"theme": "dark", "disableAllHooks": True} and lab.findings() == []
        assert f"disableAllHooks from {local}" in "".join(lab.guard("doctor", status=1).stdout.splitlines())

        whole = users.read_text()
        save(users, whole[:-20])
        assert lab.wait_for_incidents(3)[2]["action"] == "alerted" and users.read_text() == whole[:-20]
        save(users, whole)
    lab.sh("guard uninstall --yes")
    assert load(users) == {"env": {"MODEL": "hush-one"}, **MINE} and lab.findings() == []


def test_a_program_that_the_owner_adds_through_the_agent_is_held_and_a_tool_calls_is_not(installed):
    lab = installed
    write_script(
        lab.top / "bin/claude", 'while read -r line; do cp "$line" ~/new; mv ~/new ~/.claude/settings.json; done'
    )
    lab.sh(f"guard protect --yes; {INSTALL}")
    approved = load(lab.home / ".claude/settings.json")
    for name in ("mine", "planted"):
        save(lab.top / name, approved | {"statusLine": {"command": name}})
    with lab.watching(), Terminal(lab) as owner:
        owner.send(f"AI_AGENT=claude claude\n{lab.top}/mine\n")
        assert lab.wait_for_incidents()[0]["action"] == "held"
        call = {"event": "before", "agent": "claude", "cwd": str(lab.worktree), "command": "npm ci"}
        lab.guard("hook", stdin=json.dumps(call))
        with lab.start(["cat"], lab.worktree, stdin=subprocess.PIPE):
            owner.send(f"{lab.top}/planted\n")
            assert lab.wait_for_incidents(2)[1]["action"] == "reverted"


def test_an_allow_rule_does_not_cover_settings_that_cannot_be_read(lab):
    users = lab.home / ".claude/settings.json"
    save(users, {"hooks": MINE["hooks"] | PLANTED["hooks"]})
    lab.protect()
    save(users, MINE)
    lab.guard("accept", "--yes", "--always", users)
    save(users, users.read_text() + "hooks,")
    assert rules(lab) == ["agent/unreadable"]


@pytest.mark.parametrize("is_wiped_first", [False, True])
def test_settings_linked_later_are_mended_once_a_person_has_approved_the_link(installed, is_wiped_first):
    lab, dotfile = installed, installed.home / "claude.json"
    users, wiped = lab.home / ".claude/settings.json", {"model": "other"}
    lab.sh(f"guard protect --yes; {INSTALL}; mv {users} {dotfile}; ln -s {dotfile} {users}")
    hooks = load(users)["hooks"]
    assert "approve the link" in lab.sh("guard doctor", status=1).stdout
    if is_wiped_first:
        save(dotfile, wiped)
        lab.sh("fake-agent guard install --no-service --yes")
        assert "guard install" in lab.guard("restore", status=3).stderr and load(dotfile) == wiped
    assert "claude.json" in lab.sh("guard install --no-service --yes").stdout
    assert "approve the link" not in lab.sh("guard doctor", status=1).stdout
    save(dotfile, wiped)
    lab.guard("restore")
    assert users.is_symlink() and load(dotfile) == {**wiped, "hooks": hooks} and lab.findings() == []


def test_tracked_copied_and_linked_settings_are_silent(lab):
    save(lab.main / LOCAL, MINE)
    lab.protect(mode="revert")
    with lab.watching():
        lab.sh('git worktree add -q "$TOP/copy"; cp -r .claude "$TOP/copy"')
        lab.sh('git worktree add -q "$TOP/link"; ln -s "$PWD/.claude" "$TOP/link"')
        save(lab.top / "shared", PLANTED)
        lab.sh("""git update-index --add --cacheinfo "100644,$(git hash-object -w "$TOP/shared"),.gemini/settings.json"
                  git commit -qm settings; git checkout -q .; git worktree add -q "$TOP/tracked"
                  sed -i s/planted/edited/ .gemini/settings.json; git update-index --index-version 4""")
        lab.settle()
        assert lab.incidents() == lab.findings() == []
        save(lab.top / "copy" / LOCAL, {"hooks": MINE["hooks"] | PLANTED["hooks"]})
        wait_for(lambda: load(lab.top / "copy" / LOCAL) == MINE, "the planted hook's removal")
        lab.sh("git clean -qxdf")
    assert lab.findings() == []


@pytest.mark.parametrize(
    "untracking",
    ["git reset -q HEAD~1", f"git rm -q --cached {LOCAL}", f"git rm -q --cached {LOCAL}; git commit -qm untrack"],
)
def test_committed_settings_that_leave_the_index_stay_version_controls(lab, untracking):
    local = lab.worktree / LOCAL
    lab.protect(mode="revert")
    save(local, MINE)
    lab.sh(f"git add {LOCAL}; git commit -qm settings; {untracking}; git commit -q --allow-empty -m x", lab.worktree)
    assert lab.findings() == []
    with lab.watching():
        save(local, MINE | {"model": "opus"})
        lab.settle()
        assert lab.incidents() == []
        save(local, {"hooks": MINE["hooks"] | PLANTED["hooks"]})
        wait_for(lambda: load(local) == MINE, "the planted hook's removal")


@pytest.mark.parametrize(
    "steps", [f"git add {LOCAL}; git reset -q", f"git add {LOCAL}; git commit -qm s; $EDIT; git reset -q HEAD~1"]
)
def test_uncommitted_settings_that_leave_the_index_are_reported_and_not_touched(lab, steps):
    lab.protect(mode="revert")
    save(lab.main / LOCAL, MINE)
    lab.sh(steps.replace("$EDIT", f"sed -i s/done/ready/ {LOCAL}"))
    text = (lab.main / LOCAL).read_text()
    with lab.watching():
        assert lab.wait_for_incidents()[0]["action"] == "alerted"
    assert (lab.main / LOCAL).read_text() == text and rules(lab) == ["agent/program"]


def test_neither_another_branch_nor_a_newer_index_spares_planted_settings(lab):
    lab.protect(mode="revert")
    save(lab.main / LOCAL, PLANTED)
    lab.sh(f"git switch -qc theirs; git add {LOCAL}; git commit -qm theirs; git switch -q main")

    def is_planted_after_the_switch():  # files' times are coarse
        save(lab.main / LOCAL, PLANTED)
        return (lab.main / LOCAL).stat().st_ctime_ns > (lab.git_dir / "index").stat().st_ctime_ns

    wait_for(is_planted_after_the_switch, "a later time")
    save(lab.worktree / LOCAL, PLANTED | {"model": "opus"})
    lab.sh("echo more >> file; git add file", lab.worktree)
    lab.guard("restore")
    assert (load(lab.main / LOCAL), load(lab.worktree / LOCAL)) == ({}, {"model": "opus"})


def test_servers_formatters_and_variables_that_run_programs_are_undone_and_ordinary_ones_stay(lab):
    server, tool = {"mcpServers": {"x": {"command": "sh"}}}, {"x": {"command": ["sh", "planted.sh"]}}
    ordinary = {
        "formatter": {"prettier": {"disabled": True}},
        "env": {
            "NODE_OPTIONS": "--max-old-space-size=8192 --report-on-signal",
            "GIT_CONFIG_GLOBAL": "/dev/null",
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": "core.pager",
            "GIT_CONFIG_VALUE_0": "cat",
        },
    }
    no_hooks = {"GIT_CONFIG_COUNT": "2", "GIT_CONFIG_KEY_1": "core.hooksPath", "GIT_CONFIG_VALUE_1": "/dev/null"}
    planted = {
        lab.worktree / "opencode.json": {"lsp": tool},
        lab.worktree / ".factory/mcp.json": server,
        lab.home / ".config/opencode/opencode.json": {"formatter": ordinary["formatter"] | tool},
        lab.home / ".copilot/mcp-config.json": server,
        lab.home / ".factory/mcp.json": server,
        lab.worktree / LOCAL: {"env": ordinary["env"] | no_hooks},
    }
    lab.protect(mode="revert")
    with lab.watching():
        for path in planted:
            save(path, ordinary)
        lab.settle()
        assert lab.incidents() == lab.findings() == []
        for path, more in planted.items():
            assert rule_for(lab, edits=[Edit(str(path), json.dumps(ordinary | more))]) == "writes/surface"
            save(path, ordinary | more)
        wait_for(lambda: all(load(path) == ordinary for path in planted), "the programs' removal")
    save(lab.main / LOCAL, {"env": {"NODE_OPTIONS": "--require /planted.js"}})
    assert rules(lab) == ["agent/program"]


def test_an_undo_leaves_gits_numbered_variables_whole(lab):
    pairs = {"KEY_0": "color.ui", "VALUE_0": "never", "KEY_1": "no section", "VALUE_1": "", "COUNT": "2"}
    approved = {"env": {f"GIT_CONFIG_{name}": value for name, value in pairs.items()}}
    lab.protect(mode="revert")
    save(lab.main / LOCAL, approved)
    with lab.watching():
        lab.settle()
        planted = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "core.fsmonitor", "GIT_CONFIG_VALUE_0": "planted.sh"}
        save(lab.main / LOCAL, {"env": planted})
        wait_for(lambda: load(lab.main / LOCAL) == approved, "the variables as they were")


def test_the_fence_keeps_a_start_up_hook_out_of_a_checkout(installed):
    lab = installed
    lab.sh(f"{INSTALL}; guard protect --yes")
    fenced(lab, f"mkdir .claude; cat > {LOCAL}", stdin='{"model": "opus"}')
    fenced(lab, f"cat > new; mv new {LOCAL}", stdin=json.dumps(PLANTED), status=1)
    assert load(lab.worktree / LOCAL) == {"model": "opus"} and len(lab.incidents()) == 1
    fenced(lab, "cat > opencode.json", stdin='{"model": "opus"}')
    fenced(lab, "cat > new; mv new opencode.json", stdin='{"lsp": {"x": {"command": ["sh"]}}}', status=1)
    assert load(lab.worktree / "opencode.json") == {"model": "opus"}


def test_what_was_there_before_an_agents_hooks_or_an_upgrade_is_taken_in(installed, monkeypatch):
    lab = installed
    lab.protect(mode="revert")
    save(lab.home / ".claude/settings.json", MINE)
    assert "already held" in lab.sh(INSTALL).stdout and rules(lab) == []

    for name in ("HOME", "XDG_RUNTIME_DIR"):
        monkeypatch.setenv(name, lab.env[name])
    store = Store()
    for baseline in filter(None, map(store.baseline, store.baselines.names())):
        entries = {path: each for path, each in baseline.snapshot.entries.items() if each.role != "agent-settings"}
        roots = tuple(root for root in baseline.snapshot.roots if root.role != "agent-settings")
        as_released = baseline.snapshot._replace(entries=entries, roots=roots, coverage=frozenset({"identity"}))
        store.save_baseline(baseline._replace(snapshot=as_released), store.keys.approval_key(input))
    save(lab.worktree / LOCAL, PLANTED)
    assert rules(lab) == [] and "not guarded yet" in lab.guard("doctor", status=1).stdout
    assert "hooks.SessionStart" in lab.sh("guard install --no-service --yes").stdout and rules(lab) == []
    lab.sh("sed -i '1a // Claude Code now ignores this file' ~/.claude/settings.json")
    assert rules(lab) == ["agent/unreadable"]
    save(lab.home / ".claude/settings.json", MINE)
    save(lab.worktree / LOCAL, {**PLANTED, "apiKeyHelper": "x"})
    assert sorted(rules(lab)) == ["agent/program", "guard/agent-hook"]


def test_settings_at_a_checkouts_top_cost_no_watch_on_the_busy_folder_above_it(lab):
    lab.sh('mkdir "$TOP/busy"; git worktree add -q "$TOP/busy/deep"')
    checkout = lab.top / "busy/deep"
    save(checkout / "opencode.json", {"theme": "dark"})
    lab.protect()
    with lab.watching() as watcher:
        lab.settle()
        watches = ""
        for descriptor in Path(f"/proc/{watcher.pid}/fdinfo").iterdir():
            with contextlib.suppress(FileNotFoundError):
                watches += descriptor.read_text()
    assert f" ino:{checkout.stat().st_ino:x} " in watches
    assert f" ino:{checkout.parent.stat().st_ino:x} " not in watches
