"""Setting the agents' hooks up, and what they say and record. The real agents are in test_real_agents.py."""

import json
import shutil
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from judging import ask, furnish, rule_for
from lab import HAS_CONFIG_HOOKS, write_script
from watching import altered

from guard.agents.dialects import read_call
from guard.core.config.agent_table import KNOWN_AGENTS

OWN_SETTINGS = """{
\t"model": "opus", "env": {"NAME": "Zoë"},
\t"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "mine"}]}], "Stop": []}
}"""
SETTINGS_FILES = {
    "claude-code": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
}
INSTALL_ALL = "guard install --no-service" + "".join(f" --agent {a}" for a in (*SETTINGS_FILES, "opencode", "copilot"))


def shell(lab, command, cwd=None, **options):
    """A whole call: announced, run, and reviewed."""
    assert ask(lab, "PreToolUse", command, cwd=cwd, **options) == ""
    done = lab.run(["bash", "-c", command], cwd or lab.worktree, status=None)
    return ask(lab, "PostToolUse", command, cwd=cwd, tool_response=done.stdout + done.stderr, **options)


def hidden(lab, command, **options):
    """In a script, where the judge does not look."""
    write_script(lab.top / "script", command)
    return shell(lab, 'sh "$TOP/script"', **options)


def users_files(lab):
    own = (".local", "dotgit-guard")
    paths = (path for path in lab.home.rglob("*") if not set(own) & set(path.relative_to(lab.home).parts))
    return {path: path.is_file() and path.read_bytes() for path in paths}


def test_the_users_settings_are_kept_and_come_back_as_they_were(installed):
    lab, own = installed, json.loads(OWN_SETTINGS)
    paths = [lab.home / name for name in SETTINGS_FILES.values()]
    for path, text in zip(
        paths, (OWN_SETTINGS, "\ufeff" + OWN_SETTINGS.replace("\n", "\r\n"), OWN_SETTINGS), strict=True
    ):
        path.parent.mkdir()
        path.write_text(text)
    before = users_files(lab)
    assert "trust" in lab.sh(INSTALL_ALL).stdout
    assert "Everything was set up already" in lab.sh(INSTALL_ALL).stdout
    for merged in (json.loads(path.read_bytes()) for path in paths):
        assert {**merged, "hooks": None} == {**own, "hooks": None} and len(merged["hooks"]) > 2
        assert merged["hooks"]["PreToolUse"][0] == own["hooks"]["PreToolUse"][0]
    lab.sh("guard uninstall --yes")
    assert users_files(lab) == before
    lab.sh(INSTALL_ALL)
    paths[0].write_text(paths[0].read_text().replace("opus", "other"))
    lab.sh("guard uninstall --yes")
    assert json.loads(paths[0].read_text()) == {**own, "model": "other"}


@pytest.mark.parametrize("text", ['{"hooks": ', "[]", '{"hooks": {"PreToolUse": 1}}', '{\n// mine\n"a": 1}'])
def test_settings_that_cannot_be_merged_are_left_alone(installed, text):
    path = installed.home / ".codex/hooks.json"
    path.parent.mkdir()
    path.write_text(text)
    said = installed.sh(INSTALL_ALL, status=3).stderr
    assert str(path) in said and ("comments" in said) == ("//" in text)
    assert path.read_text() == text and (installed.home / ".claude").exists()


def test_all_means_those_that_are_found_and_doctor_tells_of_each(installed):
    lab = installed
    # Without the folders of the machine's own agents.
    (lab.top / "bin/git").symlink_to(shutil.which("git"))
    (lab.top / "bin/dirname").symlink_to(shutil.which("dirname"))

    def guard(*words):
        return lab.run([lab.top / "bin/guard", *words], env={"PATH": f"{lab.top}/bin"}, status=None).stdout

    def states():
        return json.loads(guard("doctor", "--json"))["agents"]

    (lab.home / ".claude").mkdir()
    write_script(lab.top / "bin/gemini", "")
    assert states() == {"claude": "absent", "gemini": "absent"}
    guard("install", "--no-service", "--agent", "ALL")
    assert states() == {"claude": "working", "gemini": "working"}
    lab.sh("""sed -i '1a "disableAllHooks": true,' ~/.claude/settings.json""")
    assert states() == {"claude": "broken", "gemini": "working"}
    lab.sh('sed -i "s#/venv/#/gone/#" ~/.local/share/dotgit-guard/guard-agent-hook')
    assert "Gemini CLI's hooks do nothing" in guard("doctor")


def test_the_first_releases_hook_is_named_by_doctor_and_replaced_by_install(installed):
    lab, path = installed, installed.home / ".claude/settings.json"
    command = f"{sys.executable} -I -m guard.integrations.agent_hook"
    path.parent.mkdir()
    path.write_text(json.dumps({"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": command}]}]}}))
    lab.protect()
    assert "hooks are out of date, or were edited" in lab.sh("guard doctor", status=None).stdout
    lab.sh("guard install --no-service --yes")
    assert "integrations" not in path.read_text() and path.read_text().count("guard-agent-hook") == 3


@pytest.mark.quick
def test_a_refusal_is_journalled_each_time_and_alerts_once(lab):
    lab.protect()
    for _ in range(2):
        assert "--no-verify" in ask(lab, "PreToolUse", "TOKEN=s3cr3tv4lue git commit --no-verify")
    assert "core.hookspath" in ask(lab, "PreToolUse", "git config core.hooksPath mine")
    first, again, write = entries = lab.incidents()
    assert [(e["action"], e["alert"]) for e in entries] == [("prevented", alert) for alert in (True, False, True)]
    assert (first["writer"]["agent"], first["writer"]["worktree"]) == ("claude", str(lab.worktree))
    assert again["rule"] == "checks/no-verify" and "s3cr3t" not in json.dumps(entries)
    assert "refused before it ran" in lab.guard("diff", first["id"]).stdout
    assert lab.findings() == []
    lab.guard("accept", write["id"], "--yes")
    assert lab.sh("git config core.hooksPath").stdout == "mine\n"


def test_only_a_person_switches_rules_off_and_explain_says_so(lab):
    furnish(lab)
    assert "checks/no-verify" in lab.guard("explain", "git commit -anm x", status=1).stdout
    lab.sh("fake-agent guard protect --yes --rules-off checks", status=4)
    lab.guard("protect", "--yes", "--rules-off", "checks", "--rules-off", "Writes")
    assert "switched off" in lab.guard("explain", "git", "commit", "-n").stdout
    commands = ("git config user.name X", "git stash pop", "rm -r ~/.local/share/dotgit-guard")
    assert [rule_for(lab, command) for command in commands] == ["passes", "shared/stash", "writes/store"]
    lab.guard("protect", "--yes", "--rules-off", "none")
    assert json.loads(lab.guard("explain", "--json", "git ci -n", status=1).stdout)["rule"] == "checks/no-verify"
    assert lab.incidents() == []
    assert "not protected" in lab.guard("explain", "git commit -n", cwd=lab.top / "other", status=3).stderr


def test_the_hook_stands_in_for_a_gate_that_will_not_run(lab):
    lab.sh("rm .git/hooks/commit-msg; guard protect --yes")  # or the commit would be refused for skipping that check
    assert rule_for(lab, "git commit", runs_hook_files=False) == "passes"
    pushes = [rule_for(lab, f"git push {to} task", runs_hook_files=False) for to in ("origin", "git@example.com:x")]
    assert pushes == ["passes", "passes" if HAS_CONFIG_HOOKS else "gate/destination"]
    lab.sh("git config user.email fixture@example.com", lab.worktree)
    assert rule_for(lab, "git commit") == "passes"  # the gate will speak for itself
    expected = "passes" if HAS_CONFIG_HOOKS else "gate/commit"
    assert rule_for(lab, "git commit", runs_hook_files=False) == expected
    lab.sh("git config core.hooksPath /dev/null; git config hook.guard-pre-push.enabled false", lab.worktree)
    assert [rule_for(lab, f"{first} git push") for first in ("", "guard restore &&")] == ["gate/push", "passes"]


def test_an_agent_hears_once_what_its_call_changed_and_can_undo_it(lab):
    lab.protect()
    assert shell(lab, "git status") == ""
    said = hidden(lab, 'mkfifo "$G/hooks/post-merge"; false')
    assert "hooks/post-merge added (still in place)" in said and "guard restore" in said and "accept" not in said
    assert shell(lab, "git status") == shell(lab, "make", cwd=lab.main, agent="codex") == ""
    (evidence,), (incident,) = lab.journal("evidence"), lab.incidents()
    assert (evidence["incident"], incident["writer"]["agent"]) == (incident["id"], "claude")
    assert shell(lab, "fake-agent guard restore") == "" and lab.findings() == []


def test_it_hears_of_its_own_revert_and_of_nobody_elses(lab):
    lab.sh('git worktree add -q -b other "$TOP/other"')
    lab.protect(mode="revert")
    with lab.watching():
        assert ask(lab, "PreToolUse", "sleep 9", cwd=lab.top / "other", agent="codex") == ""
        assert "hooks/commit-msg removed (guard has reverted it)" in hidden(lab, 'rm "$G/hooks/commit-msg"')
        assert ask(lab, "PostToolUse", "sleep 9", cwd=lab.top / "other", agent="codex") == ""
    assert len(lab.journal("evidence")) == 1


def test_it_hears_of_a_revert_that_is_on_disk_well_before_it_is_in_the_journal(lab):
    slow = altered("""
import time
from guard.git.repair import Repair
from guard.watcher import progress
real, progress._UNFINISHED_FILE_SECONDS = Repair.apply, 0.9
def apply(self, plan):
    real(self, plan)
    time.sleep(0.4 if plan else 0)
Repair.apply = apply
""")
    lab.protect(mode="revert")
    with lab.watching(wrapper=slow):
        assert "(guard has reverted it)" in hidden(lab, 'rm "$G/hooks/commit-msg"')


def test_the_gate_does_not_repeat_what_the_hook_has_told(lab):
    lab.guard("protect", "--yes", "--mode", "revert")
    with lab.watching():
        assert "(guard has reverted it)" in hidden(lab, 'chmod -x "$G/hooks/commit-msg"')
        assert lab.sh("fake-agent git commit -q --allow-empty -m next", lab.worktree).stderr == ""


def test_a_refused_approval_is_journalled_once_even_from_a_sandbox(lab):
    lab.protect()
    lab.sh("git config user.name X; guard verify || true")
    shell(lab, "AI_AGENT=claude-code_2_agent guard accept --yes")
    (own,) = lab.journal("refusal")
    said = "guard: Only a person may approve, and an agent (codex) ran `guard accept`: the variable X is set."
    for command in ("grep 'guard accept' log", "cd . && guard accept"):
        ask(lab, "PostToolUse", command, agent="codex", tool_response=said)
    assert [(e["command"], e["writer"]["agent"]) for e in lab.journal("refusal")] == [
        ("accept", "claude"),
        ("accept", "codex"),
    ]
    assert "sandbox" not in own["detail"]


def test_a_damaged_store_refuses_nothing(lab):
    lab.protect()
    lab.sh('for file in "$HOME"/.local/share/dotgit-guard/baselines/*; do echo > "$file"; done')
    assert ask(lab, "PreToolUse", "git commit -n; rm $G/hooks/commit-msg") == ""


@pytest.mark.quick
def test_the_entry_for_other_harnesses(lab):
    def hook(**body):
        return json.loads(lab.guard("hook", stdin=json.dumps({"agent": "mine", "event": "before", **body})).stdout)

    lab.protect()
    assert hook(command="git status") == {"decision": "allow", "message": ""}
    assert hook(path=".git/hooks/pre-commit", content="x")["decision"] == "deny"
    assert '"event" must be' in hook(event="during", command="git commit -n")["error"]
    assert hook(command="make")["decision"] == "allow"
    lab.sh("chmod -x .git/hooks/commit-msg")
    assert "hooks/commit-msg" in hook(event="after", command="make")["message"]
    assert [incident["writer"]["agent"] for incident in lab.incidents()] == ["mine", "mine"]


VALUES = st.recursive(st.none() | st.floats() | st.text(), lambda inner: st.lists(inner, max_size=2), max_leaves=3)
TOOL_INPUTS = VALUES | st.dictionaries(st.sampled_from(["file_path", "command", "edits", "content"]), VALUES)


@pytest.mark.quick
@given(st.sampled_from(sorted(KNOWN_AGENTS)), st.booleans(), TOOL_INPUTS, st.just("/") | VALUES, VALUES)
def test_any_input_is_read_as_text_or_rejected(agent, kind, tool_input, folder, duration):
    tools = KNOWN_AGENTS[agent].edit_tools if kind else KNOWN_AGENTS[agent].shell_tools
    body = {"tool_name": tools[0], "tool_input": tool_input, "cwd": folder, "duration_ms": duration}
    try:
        call = read_call(agent, body)
    except ValueError:
        return
    assert call.folder.startswith("/") and isinstance(call.command, str) == (kind == 0)


def test_an_ordinary_call_loads_only_the_rules_that_it_needs(lab):
    lab.protect()

    def loaded_by(tool, **given):
        body = {"hook_event_name": "PreToolUse", "cwd": str(lab.worktree), "tool_name": tool, "tool_input": given}
        hook = [sys.executable, "-X", "importtime", "-m", "guard.agents.hook", "claude"]
        done = lab.run(hook, stdin=json.dumps(body))
        assert done.stdout == "" and "guard: " not in done.stderr
        return set(done.stderr.split())

    commit = loaded_by("Bash", command="npm test && git add -A && git commit -m work")
    assert "tree_sitter" in commit
    assert not commit & {"guard.engine.check", "guard.agents.rules.shared", "guard.agents.rules.writes"}
    edit = loaded_by("Write", file_path="notes", content="text")
    assert "guard.agents.rules.writes" in edit
    assert not edit & {"guard.engine.check", "tree_sitter"}
