"""Commands that cover all repositories, and the global config that serves them all."""

import json

import pytest
from installs import trace
from lab import GUARD, wait_for
from stores import PLANT_KEY, baseline_file, head_file, second_repository
from watching import altered, assert_still_reverting, status

COMMIT = "git commit -q --allow-empty -m work"
FAILING_DISK = """
from guard.engine import inspection
real = inspection.require_present
def require_present(baseline):
    if baseline.repo.path.endswith("/app"):
        raise OSError(5, "Input/output error")
    real(baseline)
inspection.require_present = require_present
"""


@pytest.fixture
def other(lab):
    lab.protect(lab.main, other := second_repository(lab), mode="revert", gate=True)
    return other


@pytest.mark.parametrize("damage", ["echo { >", "rm"])
def test_unprotect_all_takes_the_gate_out_where_the_baseline_is_damaged(lab, other, damage):
    lab.sh(f"{damage} {baseline_file(lab)}; ! {COMMIT}")
    assert str(lab.main) in lab.guard("unprotect", "--all", "--yes").stdout
    lab.sh(f"{COMMIT}; cd {other}; {COMMIT}")
    assert status(lab)["repos"] == status(lab)["problems"] == []


def test_unprotect_all_fails_over_a_baseline_whose_repository_it_cannot_tell(lab, other):
    baseline = baseline_file(lab)
    for path in (baseline, head_file(lab, baseline)):
        path.write_text("{")
    assert "guard unprotect" in lab.guard("unprotect", "--all", "--yes", status=3).stderr
    lab.sh(f"guard unprotect --yes; {COMMIT}; cd {other}; {COMMIT}")


@pytest.mark.quick
def test_no_command_for_all_reports_success_over_a_damaged_baseline(lab, other):
    baseline_file(lab).write_text("{")
    assert str(lab.main) in lab.guard("pause", "1h", "--all", "--yes", status=3).stderr
    assert [repo["path"] for repo in status(lab)["repos"] if repo["paused_until"] and not repo["user"]] == [str(other)]
    for command in ("resume --all", "verify --all", "uninstall --yes"):
        assert str(lab.main) in lab.guard(*command.split(), status=3).stderr, command


def test_an_error_of_the_system_in_one_repository_hides_no_other(lab, other):
    lab.sh(PLANT_KEY, other)
    guard = [*altered(FAILING_DISK), GUARD]
    report = json.loads(lab.run([*guard, "verify", "--all", "--json"], lab.top, status=3).stdout)
    assert [(repo["path"], len(repo["findings"])) for repo in report["repos"]] == [(str(other), 1)]
    assert not report["ok"] and str(lab.main) in report["errors"][0]["cause"]
    repos = json.loads(lab.run([*guard, "status", "--json"], lab.top).stdout)["repos"]
    assert [repo["state"] for repo in repos] == ["unchecked", "tampered", "clean"]


def test_the_watcher_reads_a_baseline_again_that_it_once_failed_to_read(lab):
    once = altered("""
from guard.store.store import Store
real, failures = Store.baseline, [OSError(5, "Input/output error")]
def baseline(self, repo_id):
    if repo_id != "user" and failures:
        raise failures.pop()
    return real(self, repo_id)
Store.baseline = baseline
""")
    lab.protect(mode="strict")
    with lab.watching(wrapper=once):
        lab.protect(second_repository(lab))  # any change in the store makes it look again
        assert_still_reverting(lab)


def test_the_global_config_has_the_strictest_mode_whoever_looks_first(lab):
    trace(lab)
    lab.protect(mode="strict", gate=True)
    assert [repo["mode"] for repo in status(lab)["repos"]] == ["strict", "strict"]
    lab.sh("git config --global hook.mine.command true")
    lab.guard("verify", status=1)
    assert [(i["action"], i["writer"]["origin"]) for i in lab.incidents()] == [("alerted", "unknown")]
    with lab.watching():
        wait_for(lambda: not lab.holds("git config --global hook.mine.command"), "the revert")
