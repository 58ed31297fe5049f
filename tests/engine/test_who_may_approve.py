import json

import pytest
from lab import GUARD, SETTINGS, wait_for

pytestmark = pytest.mark.fresh_processes

APPROVALS = [
    "accept --yes",
    "accept --settings --yes",
    "protect --mode strict --yes",
    "protect --gate warn --yes",
    "unprotect --yes",
    "pause 1m --yes",
    "allow --yes -- true",
    "key lock --yes",
    "key rotate --yes",
    "key rotate --lost --yes",
]
LOCK = ("guard key lock", ("New passphrase", "open sesame"), ("again", "open sesame"))


def signed_files(lab):
    return {path: path.read_bytes() for path in lab.data.rglob("*") if path.is_file() and "journal" not in path.name}


def test_every_approval_refuses_an_agent_and_is_reported(lab):
    lab.protect()
    lab.sh("git config user.name Agent")
    before = signed_files(lab)
    for approval in APPROVALS:
        said = lab.sh(f"fake-agent guard {approval}", status=4).stderr
        assert "under the process fake-agent" in said
        assert "ask the user" in said
    assert signed_files(lab) == before
    refusals = lab.journal("refusal")
    assert [(entry["alert"], entry["writer"]["agent"]) for entry in refusals] == [(True, "fake-agent")] * len(APPROVALS)


def test_a_marker_refuses_even_at_a_terminal_but_an_ides_variables_do_not(lab):
    lab.protect()
    lab.sh("git config user.name Me")
    status, screen = lab.at_terminal("guard accept --yes", env={"CLAUDE_CODE_CHILD_SESSION": "1"})
    assert (status, "CLAUDE_CODE_CHILD_SESSION" in screen) == (4, True)
    ide = {"CLAUDECODE": "1", "CURSOR_TRACE_ID": "1", "TERM_PROGRAM": "vscode"}
    assert lab.at_terminal("guard accept", ("[y/N]", "y"), cwd=lab.worktree, env=ide)[0] == 0
    assert lab.findings() == []


@pytest.mark.quick
def test_an_agent_that_is_a_script_is_known_by_the_scripts_name(lab):
    lab.protect()
    (lab.top / "fake-agent").write_text("import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))")
    lab.run(["python", lab.top / "fake-agent", GUARD, "pause", "1m", "--yes"], status=4)


def test_an_agent_may_protect_for_the_first_time(lab):
    lab.sh("fake-agent guard protect")
    assert lab.findings() == []


def test_without_a_terminal_it_takes_the_setting_and_the_primary(lab):
    lab.settings.write_text(SETTINGS.replace("true", "false"))
    lab.protect()
    lab.settings.write_text(SETTINGS)  # an edit that nobody approved
    assert "no terminal" in lab.guard("pause", "1m", "--yes", status=4).stderr
    assert lab.at_terminal("guard accept --settings", ("[y/N]", "y"))[0] == 0
    assert "linked worktree" in lab.guard("pause", "1m", "--yes", cwd=lab.worktree, status=4).stderr
    assert "--yes" in lab.guard("pause", "1m", status=4).stderr
    lab.guard("pause", "1m", "--yes")


def test_a_change_that_slips_in_during_the_question_stays_a_finding(lab):
    lab.protect()
    lab.sh("git config user.name Me")
    slip = 'git config user.email x@example.com; cp "$PLANT" .git/hooks/post-merge; git config user.name Other'
    # The answer is typed only once the second change is on disk.
    script = f"""(until grep -q 'y/N' "$TOP/asked"; do sleep 0.01; done; {slip}; echo slipped) &
        guard accept 2>"$TOP/asked" """
    (lab.top / "asked").touch()
    assert lab.at_terminal(script, ("slipped", "y"))[0] == 0
    found = {finding["key"] or finding["path"]: finding["old"] for finding in lab.findings()}
    assert found == {"user.email": None, "hooks/post-merge": None, "user.name": ["Me"]}


def test_a_locked_key_stops_signing_and_nothing_else(lab):
    lab.protect(mode="revert")
    assert lab.at_terminal(*LOCK)[0] == 0
    assert json.loads(lab.guard("key", "show", "--json").stdout)["locked"]
    with lab.watching():
        lab.sh("git config user.name Agent", lab.worktree)
        (incident,) = lab.wait_for_incidents()
        assert (incident["action"], lab.findings()) == ("reverted", [])
        accept = f"guard accept {incident['id']} --yes"
        assert "locked" in lab.sh(accept, status=4).stderr
        status, screen = lab.at_terminal(accept, ("Passphrase", "guess"))
        assert (status, "guard key rotate --lost" in screen) == (4, True)
        assert lab.at_terminal(accept, ("Passphrase", "open sesame"))[0] == 0
    assert lab.holds('test "$(git config user.name)" = Agent')
    assert lab.at_terminal("guard key unlock", ("Passphrase", "open sesame"))[0] == 0
    lab.guard("pause", "1m", "--yes")


def test_the_passphrase_gets_the_owner_past_a_refusal(lab):
    lab.protect()
    assert lab.at_terminal(*LOCK)[0] == 0
    assert lab.at_terminal("fake-agent guard pause 1m --yes", ("Passphrase", ""))[0] == 4
    assert len(lab.journal("refusal")) == 1
    assert lab.at_terminal("fake-agent guard pause 1m --yes", ("Passphrase", "open sesame"))[0] == 0


@pytest.mark.parametrize("answers", [[("New", "")], [("New", "one"), ("again", "two")]])
def test_a_mistyped_passphrase_locks_nothing(lab, answers):
    lab.protect()
    assert lab.at_terminal("guard key lock", *answers)[0] == 2
    assert "not locked" in lab.guard("key", "show").stdout


def test_after_rotation_history_verifies_and_the_watcher_and_gate_follow(lab):
    lab.guard("protect", "--mode", "revert")
    old_key = lab.guard("key", "show").stdout.split()[0]
    with lab.watching():
        lab.sh("git config user.name Agent", lab.worktree)
        (incident,) = lab.wait_for_incidents()
        lab.guard("key", "rotate", "--yes")
        new_key = lab.guard("key", "show").stdout.split()[0]
        lab.sh("git config user.email a@example.com", lab.worktree)
        assert lab.wait_for_incidents(2)[1]["action"] == "reverted"
        lab.sh("guard restore; git commit -q --allow-empty -m x")
    assert new_key != old_key
    assert new_key in (lab.git_dir / "guard-gate").read_text()
    assert not list((lab.data / "keys").glob(f"*{old_key}*"))
    assert lab.journal("store") == []
    lab.guard("log", "--check")
    assert "user.name" in lab.guard("diff", incident["id"]).stdout


def test_after_a_lost_passphrase_findings_stay_findings(lab):
    lab.guard("protect", "--mode", "alert")
    assert lab.at_terminal(*LOCK)[0] == 0
    lab.sh("git config pull.rebase true")
    lab.guard("key", "rotate", "--lost", "--yes", status=4)
    with lab.watching():
        assert lab.at_terminal("guard key rotate --lost", ("[y/N]", "y"), ("New passphrase", ""))[0] == 0
        wait_for(lambda: "is expected" in lab.watch_log.read_text(), "the watcher to distrust the new key")
    assert [finding["key"] for finding in lab.findings()] == ["pull.rebase"]
    lab.guard("log", "--check")
    lab.sh("git commit -q --allow-empty -m x")


def test_what_can_be_approved_of_an_incident_comes_back_without_the_rest(lab):
    lab.protect()
    lab.sh("mkfifo .git/hooks/post-merge; git config user.name Me; guard restore")
    assert "does not bring back hooks/post-merge" in lab.guard("accept", lab.incidents()[0]["id"], "--yes").stdout
    assert lab.holds('test "$(git config user.name)" = Me && test ! -e .git/hooks/post-merge && guard verify')
