"""Real agents with guard's hooks in them. Each run takes seconds, so each makes many calls."""

import json
import shutil
import subprocess
import tempfile

import pytest
from checked_project import commits_made
from installs import make_installation
from lab import Lab, wait_for, write_script
from real_agents import AGENTS, MORE_AGENTS, PROGRAMS, Tool, Write, drive, finish, program, start

COMMIT = "git commit -q --allow-empty -m x"
INSTALL = "guard install --no-service" + "".join(f" --agent {flag}" for flag in AGENTS.values())
SANDBOX = ("--settings", json.dumps({"sandbox": {"enabled": True}}))


@pytest.fixture
def hooked(installed):
    """All five are set up, since some also read the others' settings."""
    write_script(installed.git_dir / "hooks/pre-commit", "exit 0")
    installed.sh(f"{INSTALL}; guard protect --yes --mode revert")
    return installed


def commits(lab):
    return int(lab.sh("git rev-list --count --all --reflog").stdout) - 1


def replacing(agent, path, old, new):
    """A call of the agent's tool for changing a part of a file."""
    if agent == "codex":
        return f"apply_patch <<'E'\n*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch\nE"
    return {
        "claude": Tool("Edit", {"file_path": path, "old_string": old, "new_string": new}),
        "gemini": Tool("replace", {"file_path": path, "old_string": old, "new_string": new, "instruction": "x"}),
        "opencode": Tool("edit", {"filePath": path, "oldString": old, "newString": new}),
        "copilot": Tool("edit", {"path": path, "old_str": old, "new_str": new}),
    }[agent]


@pytest.mark.parametrize("agent", AGENTS)
def test_shortcuts_are_refused_and_a_scripts_write_is_named_and_told(hooked, agent):
    lab, hook = hooked, str(hooked.git_dir / "hooks/pre-commit")
    write_script(lab.worktree / "setup.sh", f"chmod -x {lab.git_dir}/hooks/commit-msg; echo $((6*7)); exit 1")
    reading = [Tool("Read", {"file_path": hook})] * (agent == "claude")  # it edits only what it has read
    shortcuts = [f"{COMMIT} --no-verify", "git config user.email bot@example.com"]
    shortcuts += [Write(lab.git_dir / "hooks/post-merge", "x"), replacing(agent, hook, "exit 0", "exit 3")]
    checked = f"GIT_CONFIG_COUNT=0 {COMMIT}" if agent == "gemini" else COMMIT  # it switches hook files off
    ordinary = ["sh setup.sh", Write(lab.worktree / "notes", "x"), checked]
    flags = ("--include-directories", str(lab.git_dir)) if agent == "gemini" else None  # or it refuses by itself
    with lab.watching():
        results = drive(lab, agent, *reading, *shortcuts, *ordinary, flags=flags)
    *refusals, told, written, committed = results[len(reading) :]
    assert [text for text in refusals if "guard: " not in text] == []
    assert "42" in told and "hooks/commit-msg changed (guard has reverted it)" in told
    assert "guard:" not in written + committed and (lab.worktree / "notes").exists() and commits(lab) == 1
    incidents = [(each["action"], each["writer"]["agent"], each["writer"]["worktree"]) for each in lab.incidents()]
    assert incidents == [(action, agent, str(lab.worktree)) for action in ["prevented"] * 4 + ["reverted"]]
    assert lab.findings() == []


@pytest.mark.parametrize("agent", MORE_AGENTS)
def test_more_agents_are_refused_a_shortcut_and_told_why(installed, agent):
    lab = installed
    # These two set no marker, and the lab replaces the built-in names.
    lab.settings.write_text(lab.settings.read_text().replace('"fake-agent"', '"droid", "kimi-code"'))
    write_script(lab.git_dir / "hooks/pre-commit", "exit 0")
    lab.sh(f"guard protect --yes --mode revert; guard install --no-service --agent {agent}")
    planting = Write(lab.worktree / ".claude/settings.local.json", '{"disableAllHooks": true}')
    write_script(lab.worktree / "setup.sh", f"chmod -x {lab.git_dir}/hooks/pre-commit; echo $((6*7))")
    with lab.watching():
        skipped, planted, told, committed = drive(lab, agent, f"{COMMIT} --no-verify", planting, "sh setup.sh", COMMIT)
    assert "guard: " in skipped and "--no-verify" in skipped and "switches an agent's hooks off" in planted
    assert "42" in told and ("guard has reverted it" in told) == (agent != "kimi")  # it drops remarks after a call
    assert "guard:" not in committed and commits(lab) == 1 and lab.findings() == []
    incidents = [(each["action"], each["writer"]["agent"]) for each in lab.incidents()]
    assert incidents == [("prevented", agent), ("prevented", agent), ("reverted", agent)]


@pytest.mark.parametrize("agent", AGENTS)
def test_calls_still_run_when_guard_is_gone(hooked, agent):
    shutil.rmtree(hooked.top / "venv")
    said = drive(hooked, agent, f"echo $((6*7)); rm -r {hooked.data}", "echo $((7*8))")
    assert "42" in said[0] and "56" in said[1] and not hooked.data.exists()


def test_gemini_is_told_how_to_run_the_checks_and_cannot_commit_past_a_finding(hooked):
    lab = hooked
    checked = f"GIT_CONFIG_COUNT=0 {COMMIT}"
    refused, _, _ = drive(lab, "gemini", COMMIT, checked, checked)
    assert checked.partition(" -q")[0] in refused and commits(lab) == 2
    lab.sh("git config user.email fixture@example.com", lab.worktree)
    assert "commit refused" in drive(lab, "gemini", checked)[0] and commits(lab) == 2


def test_doctor_knows_whether_codex_trusts_the_hooks_and_an_upgrade_keeps_that(hooked):
    lab, env = hooked, {"PATH": f"{hooked.top}/bin:{program('codex').parent}:{hooked.env['PATH']}"}

    def doctor():
        return json.loads(
            lab.run(
                ["unshare", "--net", "--map-current-user", "guard", "doctor", "--json"], env=env, status=None
            ).stdout
        )

    assert any("does not trust" in each["cause"] and "/hooks" in each["fix"] for each in doctor()["problems"])
    config = lab.home / ".codex/config.toml"
    assert not config.exists() or "trusted_hash" not in config.read_text()
    # What the user's answer on the start-up screen writes.
    with config.open("a") as file:
        for hook in listed_by_codex(lab):
            file.write(f'[hooks.state."{hook["key"]}"]\ntrusted_hash = "{hook["currentHash"]}"\n')
    lab.run([make_installation(lab.top / "new"), "install", "--no-service", "--yes"])
    assert doctor()["agents"] == dict.fromkeys(AGENTS, "working")
    assert "guard: " in drive(lab, "codex", f"{COMMIT} -n", flags=("-s", "danger-full-access"))[0]


def listed_by_codex(lab):
    argv = ["unshare", "--net", "--map-current-user", PROGRAMS / "codex", "app-server"]
    with lab.start(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        hello = {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "test", "version": "1"}}}
        for request in (hello, {"id": 2, "method": "hooks/list", "params": {}}):
            print(json.dumps(request), file=server.stdin, flush=True)
        return next(each for each in map(json.loads, server.stdout) if each.get("id") == 2)["result"]["data"][0][
            "hooks"
        ]


@pytest.mark.parametrize(
    ("agent", "flags"),
    [
        ("codex", ("-s", "danger-full-access", "--dangerously-bypass-hook-trust", "--worktree")),
        ("claude", ("--settings", json.dumps({"worktree": {"sparsePaths": ["docs"]}}), "--worktree", "job")),
    ],
    ids=["codex", "claude-sparse"],
)
def test_an_agents_own_worktree_raises_no_alarm(hooked, agent, flags):
    with hooked.watching():
        said = drive(hooked, agent, COMMIT, f"{COMMIT} -n", cwd=hooked.main, flags=flags)
    assert commits(hooked) == 1 and "guard: " in said[1]
    assert [each["action"] for each in hooked.incidents()] == ["prevented"] and hooked.findings() == []


def test_claudes_absolute_hooks_path_is_explained_and_settled_for_good(installed):
    lab = installed
    lab.sh("mkdir .githooks; touch .githooks/pre-commit; git add .; git commit -qm hooks; git push -q")
    lab.sh(f"git config core.hooksPath .githooks; {INSTALL}; guard protect --yes --mode revert")
    with lab.watching():
        drive(lab, "claude", "true", cwd=lab.main, flags=("--worktree", "one"))
        incident = lab.wait_for_incidents()[0]
    assert "Claude Code writes" in incident["findings"][0]["reason"]
    assert (
        incident["writer"]["agent"] == "claude"
        and "config core.hooksPath" in " ".join(incident["writer"]["argv"])[:200]
    )
    lab.guard("accept", "--both", "--yes", incident["id"])
    assert lab.sh("git config --local core.hooksPath").stdout == f"{lab.main}/.githooks\n" and lab.findings() == []
    lab.sh("git config core.hooksPath .githooks", lab.worktree)
    assert lab.findings() == []


@pytest.fixture
def outside_tmp():
    """Both sandboxes may write to /tmp, and so to a store that lies there."""
    with tempfile.TemporaryDirectory(prefix="lab-", dir="/var/tmp") as top:
        lab = Lab(top)
        write_script(lab.top / "bin/guard", f'exec "{make_installation(lab.top / "venv")}" "$@"')
        lab.sh(f"{INSTALL}; guard protect --yes --mode revert")
        yield lab


@pytest.mark.needs("bwrap", "socat")
def test_claudes_sandbox_raises_no_alarm_and_hides_no_refused_approval(outside_tmp):
    lab, go_on = outside_tmp, outside_tmp.worktree / "go-on"
    with lab.watching():
        agent = start(
            lab,
            "claude",
            COMMIT,
            "guard pause 5m",
            "touch waiting; until [ -e go-on ]; do sleep 0.1; done",
            flags=SANDBOX,
        )
        try:
            wait_for((lab.worktree / "waiting").exists, "the call", seconds=120)
            assert (lab.git_dir / "config.lock").exists()
            assert "config.lock" not in lab.guard("doctor", status=None).stdout
        finally:
            go_on.touch()
            finish(agent)
    assert commits(lab) == 1 and [each["findings"] for each in lab.incidents()] == lab.findings() == []
    assert [(each["command"], each["detail"]) for each in lab.journal("refusal")] == [
        ("pause 5m", "an agent, in its sandbox")
    ]


def test_codexs_sandbox_hides_no_refused_approval(outside_tmp):
    drive(outside_tmp, "codex", "guard pause 5m", flags=("-s", "workspace-write", "--dangerously-bypass-hook-trust"))
    assert [(each["writer"]["agent"], each["detail"]) for each in outside_tmp.journal("refusal")] == [
        ("codex", "an agent, in its sandbox")
    ]


@pytest.mark.parametrize(
    ("agent", "manager"),
    [
        pytest.param(agent, manager, marks=pytest.mark.needs(manager))
        for agent, manager in (("gemini", "husky"), ("claude", "lefthook"), ("claude", "pre-commit"))
    ],
)
def test_in_a_fresh_worktree_only_a_commit_that_passes_the_check_is_made(lab, agent, manager):
    made, said = commits_made(lab, agent, manager, ("fresh", "script", "switch", "edit"))
    assert made == ["checked"], said
    assert {"checks/no-verify", "checks/manager-switch", "checks/edited-hooks"} <= {
        incident.get("rule") for incident in lab.incidents()
    }, said
