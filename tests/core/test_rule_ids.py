"""A finding names its rule, and keeps advice for a person apart from its reason."""

import json

from guard.core.model.snapshot import MAX_CHANGED_VALUES
from guard.store.incidents import load_incident


def test_a_rule_is_named_by_verify_by_explain_and_in_the_incident(lab, direct):
    direct.protect()
    explained = lab.guard("explain", "--json", "git config core.hooksPath elsewhere", status=1)
    assert json.loads(explained.stdout)["finding_rules"] == ["config/hooks-path"]
    lab.sh("git config core.hooksPath elsewhere")
    assert [finding["rule"] for finding in lab.findings()] == ["config/hooks-path"]
    (incident,) = direct.restore()
    loaded = load_incident(direct.store, incident)
    assert [finding.rule for finding in loaded.findings] == ["config/hooks-path"]
    assert [finding["rule"] for finding in loaded.entry["findings"]] == ["config/hooks-path"]


def test_an_unknown_identity_and_a_worktrees_signing_have_rules_of_their_own(lab, direct):
    lab.sh("git config extensions.worktreeConfig true")
    direct.protect()
    lab.sh("git config --worktree user.email new@example.com; git config --worktree user.signingKey K", lab.worktree)
    rules = {finding.key: finding.rule for finding in direct.findings()}
    assert rules == {"user.email": "config/unknown-identity", "user.signingkey": "config/worktree-identity"}


def test_advice_to_approve_is_no_part_of_the_reason(lab, direct):
    lab.sh("git config core.hooksPath .githooks")
    direct.protect()
    lab.sh('git config core.hooksPath "$PWD/.githooks"')
    (finding,) = lab.findings()
    assert finding["rule"] == "config/hooks-path-absolute"
    assert "guard accept" in finding["advice"] and "guard accept" not in finding["reason"]
    assert "add --both" in " ".join(lab.guard("verify", status=1).stdout.split())


def test_a_whole_config_comes_back_from_a_snapshot_that_names_no_rules(lab, direct, monkeypatch):
    direct.protect()
    config = lab.git_dir / "config"
    changed = config.read_text() + "[alias]\n" + "".join(f"\ta{n} = status\n" for n in range(MAX_CHANGED_VALUES + 1))
    config.write_text(changed)
    notes = type(direct.store.spool.incidents)
    save = notes.save

    def save_as_released(self, name, body):
        return save(self, name, {field: value for field, value in body.items() if field != "rules"})

    monkeypatch.setattr(notes, "save", save_as_released)
    (incident,) = direct.restore()
    assert config.read_text() != changed
    direct.accept(incident)
    assert config.read_text() == changed


def test_the_gate_gives_advice_to_approve_only_to_a_person(lab):
    lab.sh("git config core.hooksPath .git/hooks")
    lab.guard("protect", "--yes", "--mode", "alert")
    lab.sh('git config core.hooksPath "$PWD/.git/hooks"')
    commit = ["git", "commit", "--allow-empty", "-m", "work"]
    told_person = " ".join(lab.run(commit, status=None).stderr.split())
    told_agent = " ".join(lab.run(commit, status=None, env={"GUARD_AGENT": "codex"}).stderr.split())
    assert "Claude Code writes" in told_agent and "--both" not in told_agent
    assert "add --both" in told_person
