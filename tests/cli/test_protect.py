import json
import shutil

import pytest
from stores import PLANT_HOOK, PLANT_KEY, baseline_file, kept_contents, second_repository


def repos(lab):
    return {repo["path"]: repo for repo in json.loads(lab.guard("status", "--json").stdout)["repos"]}


@pytest.mark.quick
def test_first_protect_shows_what_can_run_code_and_changes_none_of_it(lab):
    lab.sh('git config core.fsmonitor "$PLANT"')
    config = (lab.git_dir / "config").read_bytes()
    done = lab.guard("protect", "--no-gate")
    assert "hooks/commit-msg" in done.stdout and "core.fsmonitor" in done.stdout and ".sample" not in done.stdout
    assert "revert mode" in done.stdout and done.stderr == ""
    assert (lab.git_dir / "config").read_bytes() == config and lab.findings() == []


def test_saying_no_at_the_terminal_protects_nothing(lab):
    assert lab.at_terminal("guard protect --no-gate", ("[y/N]", "n"))[0] == 4
    assert "not protected" in lab.guard("verify", status=3).stderr


def test_any_path_in_any_worktree_names_the_one_repository(lab):
    lab.sh('mkdir -p "$WT/a/b"; ln -s "$MAIN" "$TOP/link"')
    lab.protect(lab.worktree / "a/b", lab.top / "link", lab.git_dir / "hooks", lab.main / "file")
    assert set(repos(lab)) == {str(lab.main), str(lab.home)}


def test_protect_again_approves_no_finding_and_keeps_what_is_not_named(lab):
    lab.protect(mode="revert")
    lab.sh(f"guard accept --yes --always 'pull.*'; {PLANT_HOOK}")
    assert "already protected: revert mode" in lab.guard("protect", "--no-gate").stdout
    lab.protect(mode="STRICT")
    assert [finding["path"] for finding in lab.findings()] == ["hooks/pre-commit"]
    assert (repos(lab)[str(lab.main)]["mode"], repos(lab)[str(lab.main)]["allow"]) == ("strict", ["pull.*"])


def test_protect_again_mends_contents_that_the_store_has_lost(lab):
    lab.protect()
    before = kept_contents(lab)
    shutil.rmtree(lab.data / "contents")
    lab.protect()
    assert kept_contents(lab) == before


def test_scan_finds_nested_and_bare_repositories_and_goes_on_past_a_bad_one(lab):
    good, nested, bad = (second_repository(lab, f"src/{name}") for name in ("good", "good/vendor/nested", "bad"))
    lab.sh(
        'git init -q --bare "$TOP/src/bare.git"; mkfifo "$TOP/src/bad/.git/hooks/pre-commit"; ln -s .. "$TOP/src/up"'
    )
    done = lab.guard("protect", "--no-gate", "--scan", lab.top / "src", status=3)
    assert f"{bad}/.git/hooks/pre-commit cannot be approved" in done.stderr
    assert set(repos(lab)) == {str(good), str(nested), f"{lab.top}/src/bare.git", str(lab.home)}


def test_scan_shows_progress_only_on_a_terminal(lab):
    for n in range(5):
        second_repository(lab, f"src/{n}")
    assert "Reading" in lab.at_terminal('guard protect -y --no-gate --scan "$TOP/src"', env={"TERM": "xterm"})[1]
    assert lab.guard("protect", "--no-gate", "--scan", lab.top / "src").stderr == ""


def test_moved_repository_is_adopted_with_its_policy_after_its_findings_are_shown(lab):
    other = second_repository(lab)
    lab.protect(other, mode="revert")
    moved = other.rename(lab.top / "moved")
    lab.sh(PLANT_KEY, moved)
    assert "is gone" in lab.guard("verify", "--all", status=3).stderr
    lab.guard("protect", "--no-gate", cwd=moved, status=4)
    shown = lab.guard("protect", "--no-gate", "--yes", cwd=moved).stdout
    assert f"moved from {other}" in shown and "core.hookspath added" in shown and "revert mode" in shown
    assert str(other) not in repos(lab)
    lab.guard("verify", "--all")


def test_repository_that_took_anothers_path_is_neither_clean_nor_restored(lab):
    lab.protect(mode="revert")
    lab.sh('rm -rf "$MAIN"; git clone -q origin.git "$MAIN"', lab.top)
    for command in ("verify", "restore"):
        assert "Another repository has taken" in lab.guard(command, status=3).stderr
    assert not (lab.git_dir / "hooks/commit-msg").exists()
    lab.guard("protect", "--no-gate", status=4)
    assert "revert mode" in lab.guard("protect", "--no-gate", "--yes").stdout
    assert lab.findings() == []


def test_repository_restored_from_a_backup_is_the_same_one(lab):
    other = second_repository(lab)
    lab.protect(other)
    lab.sh("cp -a other backup; rm -rf other; mv backup other", lab.top)
    assert lab.findings(other) == []


def test_user_widens_the_global_baseline_and_unprotect_narrows_it_again(lab):
    lab.protect()
    lab.sh("git config --global color.ui auto")
    assert lab.findings() == []
    lab.guard("protect", "--user", "--yes", cwd=lab.top)
    lab.guard("verify", cwd=lab.top)
    lab.sh("git config --global pull.rebase true")
    assert [finding["key"] for finding in lab.findings()] == ["pull.rebase"]
    lab.guard("unprotect", "--user", "--yes")
    assert lab.findings() == []
    lab.sh("git config --global core.hooksPath /dev/null")
    assert [finding["key"] for finding in lab.findings()] == ["core.hookspath"]


def test_unprotect_needs_approval_and_keeps_the_log(lab):
    before = sorted(lab.git_dir.iterdir())
    lab.protect()
    lab.sh(f"{PLANT_HOOK}; guard restore")
    lab.guard("unprotect", status=4)
    lab.guard("verify")
    lab.guard("unprotect", "--yes")
    for command in ("verify", "diff", "restore", "unprotect"):
        assert "not protected" in lab.guard(command, status=3).stderr
    assert sorted(lab.git_dir.iterdir()) == before and repos(lab) == {}
    (incident,) = lab.incidents()
    assert "hooks/pre-commit" in lab.guard("diff", incident["id"]).stdout
    assert "no longer protected" in lab.guard("accept", incident["id"], "--yes", status=3).stderr


def test_baseline_from_before_unprotect_cannot_be_put_back(lab):
    lab.protect()
    baseline = baseline_file(lab)
    old = baseline.read_bytes()
    lab.guard("unprotect", "--yes")
    baseline.write_bytes(old)
    assert "replayed" in lab.guard("verify", status=3).stderr


@pytest.mark.parametrize("trouble", ["deleted", "damaged"])
def test_unprotect_forgets_a_repository_in_trouble(lab, trouble):
    other = second_repository(lab)
    lab.protect(lab.main, other)
    shutil.rmtree(other) if trouble == "deleted" else baseline_file(lab, other).write_text("")
    lab.guard("verify", "--all", status=3)
    lab.guard("unprotect", other, "--yes")
    lab.guard("verify", "--all")
    assert "guard unprotect" in lab.guard("log", other).stdout


def modes(lab):
    repos = json.loads(lab.guard("status", "--json", status=None).stdout)["repos"]
    return {"global" if repo["user"] else repo["path"]: repo["mode"] for repo in repos}


@pytest.mark.parametrize(
    "script",
    [
        "guard protect --yes",
        'guard protect --yes --scan "$TOP"',
        'mkdir "$TOP/src"; git init -q "$TOP/src/a"; guard protect --yes --scan "$TOP/src"\n'
        'git init -q "$TOP/src/b"; guard protect --yes --new',
        'guard install --yes --no-service --scan "$TOP"',
        'cd "$TOP"; guard protect --yes --user',
    ],
)
def test_every_way_to_protect_reverts_by_default(installed, script):
    installed.sh(script)
    assert set(modes(installed).values()) == {"revert"}


def test_a_protected_repository_keeps_its_mode(installed):
    installed.sh("guard protect --yes --mode alert; guard protect --yes; guard protect --yes --user")
    installed.sh('guard protect --yes --scan "$MAIN"; guard install --yes --no-service --scan "$MAIN"')
    assert modes(installed) == {str(installed.main): "alert", "global": "alert"}
