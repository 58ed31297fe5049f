"""verify, diff, restore, accept, status and log."""

import json

import pytest
from stores import PLANT_HOOK, PLANT_KEY, second_repository, store_of, undo


@pytest.fixture(autouse=True)
def protected(lab):
    lab.protect()


@pytest.mark.quick
def test_verify_json_has_the_fields_that_scripts_rely_on(lab):
    report = json.loads(lab.guard("verify", "--json").stdout)
    assert (report["version"], report["ok"], report["repos"][0]["path"]) == (1, True, str(lab.main))
    lab.sh(PLANT_KEY, lab.worktree)
    report = json.loads(lab.guard("verify", "--json", cwd=lab.worktree, status=1).stdout)
    (finding,) = report["repos"][0]["findings"]
    wanted = {"path": "config", "key": "core.hookspath", "change": "added", "severity": "critical", "old": None}
    assert report["ok"] is False and finding.items() >= (wanted | {"new": ["/dev/null"]}).items() and finding["reason"]


def test_verify_all_reports_every_repository_and_exits_with_the_worst(lab):
    tampered, gone = second_repository(lab, "tampered"), second_repository(lab, "gone")
    lab.protect(tampered, gone)
    lab.sh(PLANT_KEY, tampered)
    shown = lab.guard("verify", "--all", cwd=lab.top, status=1).stdout
    assert f"{lab.main} is clean" in shown and f"guard restore {tampered}" in shown
    gone.rename(lab.top / "elsewhere")
    report = json.loads(lab.guard("verify", "--all", "--json", status=3).stdout)
    assert {repo["path"]: len(repo["findings"]) for repo in report["repos"]} == {str(lab.main): 0, str(tampered): 1}
    assert str(gone) in report["errors"][0]["cause"]
    states = {repo["path"]: repo["state"] for repo in json.loads(lab.guard("status", "--json").stdout)["repos"]}
    assert states == {str(lab.main): "clean", str(tampered): "tampered", str(gone): "gone", str(lab.home): "clean"}
    table = lab.guard("status").stdout
    assert "not running" in table and "tampered (1)" in table


def test_verify_without_a_watcher_journals_a_finding_once_each_time_it_appears(lab):
    lab.sh(f"{PLANT_HOOK}; guard verify || guard verify || rm $G/hooks/pre-commit; guard verify")
    assert [incident["action"] for incident in lab.incidents()] == ["alerted"]
    lab.sh(f"{PLANT_HOOK}; guard verify", status=1)
    assert len(lab.incidents()) == 2


def test_diff_shows_files_by_line_and_config_by_key_without_secrets(lab):
    assert lab.guard("diff").stdout == "No findings.\n"
    lab.sh("sed -i 's/exit 0/exit 1/' $G/hooks/commit-msg; git remote set-url origin https://me:hunter2@example.com/x")
    lines = [line.strip() for line in lab.guard("diff", status=1).stdout.splitlines()]
    assert {"- exit 0", "+ exit 1", f"- remote.origin.url = {lab.top}/origin.git"} <= set(lines)
    incident = undo(lab, "true")
    for command in (["diff", incident], ["log"], ["log", "--json"]):
        assert "hunter2" not in lab.guard(*command).stdout
    assert "+ exit 1" in lab.guard("diff", incident[:4].upper()).stdout


def test_diff_lists_the_evidence_of_that_incident_only(lab):
    first, second = undo(lab, PLANT_KEY), undo(lab, PLANT_HOOK)
    store_of(lab).journal.append("evidence", incident=first, detail=f"an agent ran: echo {second}")
    assert "Evidence: an agent ran" in lab.guard("diff", first).stdout
    assert "Evidence" not in lab.guard("diff", second).stdout


def test_diff_describes_a_binary_and_a_change_of_mode(lab):
    lab.sh("cp /bin/true $G/hooks/pre-push; chmod 644 $G/hooks/commit-msg")
    shown = lab.guard("diff", status=1).stdout
    assert "bytes, sha256" in shown and "+ [file, mode 0644]" in shown and "ELF" not in shown


def test_restore_brings_files_back_byte_for_byte(lab):
    files = [lab.git_dir / name for name in ("config", "hooks/commit-msg", "info/exclude")]
    before = [(path.read_bytes(), path.stat().st_mode) for path in files]
    assert "nothing to undo" in lab.guard("restore").stdout
    lab.sh(f"{PLANT_KEY}; {PLANT_HOOK}; rm $G/hooks/commit-msg; echo '*.py' >> $G/info/exclude")
    assert "undid 4 findings" in lab.guard("restore", cwd=lab.worktree).stdout
    assert [(path.read_bytes(), path.stat().st_mode) for path in files] == before
    assert lab.findings() == []


def test_accept_by_id_brings_back_that_incident_and_approves_nothing_else(lab):
    incident = undo(lab, f"{PLANT_HOOK}; git config alias.x '!true'")
    lab.sh("git config user.name Mallory; git push -qu origin task")
    assert "Approved 2 changes" in lab.guard("accept", incident, "--yes").stdout
    assert lab.holds('test -x $G/hooks/pre-commit && cmp "$PLANT" $G/hooks/pre-commit && git config alias.x')
    assert lab.holds("git config branch.task.merge")
    assert [finding["key"] for finding in lab.findings()] == ["user.name"]
    assert "nothing to approve" in lab.guard("accept", incident, "--yes").stdout


def test_accept_signs_what_was_shown_not_what_came_during_the_question(lab):
    lab.sh("git config pull.rebase true")
    swap = f'(until grep -q "y/N" "$TOP/asked"; do sleep 0.02; done; {PLANT_HOOK}; echo planted) &'
    script = f'touch "$TOP/asked"; {swap} guard accept 2>"$TOP/asked"'
    assert lab.at_terminal(script, ("planted", "y"))[0] == 0
    assert [finding["path"] for finding in lab.findings()] == ["hooks/pre-commit"]


def test_accept_refused_or_declined_approves_nothing(lab):
    lab.sh(PLANT_HOOK)
    assert "--yes" in lab.guard("accept", status=4, stdin="y\n").stderr
    lab.guard("accept", "--yes", cwd=lab.worktree, status=4)
    assert lab.at_terminal("guard accept", ("[y/N]", ""))[0] == 4
    assert len(lab.findings()) == 1


def test_allow_rule_pins_a_critical_value_and_can_be_forgotten(lab):
    lab.sh("git config pull.rebase true; git config core.editor vi")
    lab.guard("accept", "--yes", "--always", "PULL.*", "--always", "core.editor")
    lab.sh('git config pull.ff only; git config core.editor "$PLANT"')
    assert [finding["key"] for finding in lab.findings()] == ["core.editor"]
    assert "PULL.*" in lab.guard("status").stdout
    assert "no allow rule" in lab.guard("accept", "--yes", "--forget", "push.*", status=2).stderr
    lab.guard("accept", "--yes", "--forget", "PULL.*")
    lab.sh("git config pull.rebase false")
    assert {finding["key"] for finding in lab.findings()} >= {"core.editor", "pull.rebase"}


def test_log_lists_oldest_first_and_narrows_by_path_number_and_review(lab):
    other = second_repository(lab)
    lab.protect(other)
    first, second = undo(lab, PLANT_KEY), undo(lab, PLANT_HOOK)
    lab.sh(f"{PLANT_KEY}; guard restore", other)

    def ids(*arguments):
        lines = lab.guard("log", "--json", *arguments).stdout.splitlines()
        return [entry["id"] for entry in map(json.loads, lines) if entry["kind"] == "change"]

    everything = ids()
    assert everything[:2] == ids(lab.worktree) == [first, second]
    assert ids("-n", "2") == everything[1:] and ids("-n", "1", ".") == [second] and ids("-n", "9" * 30) == everything
    lab.guard("diff", first, second)
    assert ids("--unreviewed") == everything[2:]
    assert lab.incidents()[0].keys() >= {"id", "time", "repo", "kind", "action", "findings", "writer"}
