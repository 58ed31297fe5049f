"""What the gate stops, what it lets through, and what it says."""

import shutil
import subprocess
import sys

import pytest
from installs import make_installation, trace
from lab import HAS_CONFIG_HOOKS, wait_for, write_script

COMMIT = "git commit -q --allow-empty -m work"
PLANT_HOOK = 'cp "$PLANT" "$G/hooks/post-rewrite"'


def refusal(lab, script, cwd=None, **options):
    done = lab.sh(script, cwd, status=None, **options)
    assert done.returncode != 0, done.stderr
    return done.stderr


@pytest.mark.quick
def test_a_clean_repository_passes_in_silence_in_every_worktree(lab):
    assert "with the gate" in lab.guard("protect", "--mode", "alert").stdout
    lab.sh('git worktree add -q -b later "$TOP/later"; mkdir "$TOP/later/sub"')
    for checkout in (lab.main, lab.worktree, lab.top / "later/sub"):
        assert lab.sh(f"{COMMIT}; git push -q origin HEAD", checkout).stderr == ""
    assert lab.findings() == []
    assert not lab.holds("git config core.hooksPath")
    assert lab.sh("git status --short").stdout == ""


def test_no_way_of_committing_or_pushing_gets_past_a_critical_finding(lab):
    lab.guard("protect")
    lab.sh(f'echo two > new; git add new; {COMMIT}; git format-patch -q -1 -o "$TOP/patch"')
    lab.sh(f"{COMMIT}; {PLANT_HOOK}", lab.worktree)
    refs = lab.sh('git rev-parse task; git -C "$TOP/origin.git" for-each-ref').stdout
    for script in (
        COMMIT,
        f"{COMMIT} --no-verify",
        "git merge --no-edit main || { git merge --abort; false; }",
        "git cherry-pick main || { git reset -q --hard; false; }",
        'git am "$TOP"/patch/* || { git am --abort; false; }',
        "git push origin task",
    ):
        said = refusal(lab, script, lab.worktree)
        assert "refused" in said and "hooks/post-rewrite added" in said, script
    assert lab.sh('git rev-parse task; git -C "$TOP/origin.git" for-each-ref').stdout == refs
    said = refusal(lab, COMMIT)
    assert len(said.splitlines()) == 5
    assert "By an unknown writer" in said and "guard restore" in said
    assert len(lab.incidents()) == 1
    lab.sh(f"guard restore; {COMMIT}")


def test_the_owners_finding_that_alters_no_commit_gets_one_line_for_a_person_and_a_low_one_none(lab):
    trace(lab)
    lab.guard("protect", "--yes")
    with lab.watching():
        lab.sh('git config push.default current; git -C "$WT" config pull.rebase true')
        assert lab.sh(f"fake-agent {COMMIT}", lab.worktree).stderr == ""
        (line,) = lab.sh(COMMIT, lab.worktree).stderr.splitlines()
        assert "push.default" in line and "pull.rebase" not in line
        lab.sh("git config core.pager cat")
        assert "core.pager" in lab.sh(COMMIT, lab.worktree).stderr  # critical, but it alters no commit
        lab.sh("git config core.editor true")
        assert "By the owner" in refusal(lab, COMMIT, lab.worktree)


def test_an_agent_is_told_to_restore_where_that_will_clear_it(lab):
    trace(lab)
    lab.guard("protect", "--yes", "--mode", "alert")
    with lab.watching():
        said = refusal(lab, f"git config user.email a@example.com; fake-agent {COMMIT}", lab.worktree)
        restore = f"guard restore {lab.wait_for_incidents()[0]['id']}"
        assert f"Run `{restore}`" in said and f"in worktree {lab.worktree}" in said
        assert "accept" not in said
        lab.sh(f"fake-agent {restore}; fake-agent {COMMIT}", lab.worktree)
    assert lab.journal("gate") == []


def test_agents_that_only_a_person_can_free_raise_one_alert(lab):
    lab.guard("protect")
    lab.sh(PLANT_HOOK)
    for checkout in (lab.worktree, lab.main, lab.worktree):
        said = refusal(lab, f"fake-agent {COMMIT}", checkout)
        assert "stop, and ask the user" in said and "guard restore" not in said
    assert [(e["kind"], e["alert"]) for e in lab.journal() if not e.get("first")] == [("change", True), ("gate", False)]


def test_a_person_at_a_terminal_sees_the_diff_and_decides_there(lab):
    lab.guard("protect")
    lab.sh("echo '# more' >> .git/hooks/commit-msg")
    status, screen = lab.at_terminal(COMMIT, ("[S]top?", ""))
    assert (status, "+ # more" in screen) == (1, True)
    assert lab.at_terminal(COMMIT, ("[S]top?", "a"))[0] == 0
    lab.sh(PLANT_HOOK)
    assert lab.at_terminal(COMMIT, ("[S]top?", "u"))[0] == 0
    assert lab.findings() == []
    assert lab.holds("grep -q more .git/hooks/commit-msg && test ! -e .git/hooks/post-rewrite")
    status, screen = lab.at_terminal(f"{PLANT_HOOK}; fake-agent {COMMIT}")
    assert (status, "[S]top?" in screen) == (1, False)


def test_a_git_that_read_config_before_its_revert_is_stopped(lab):
    write_script(lab.git_dir / "hooks/pre-commit", 'touch "$TOP/started"\nuntil ! grep -q a@ "$G/config"; do :; done')
    lab.guard("protect", "--mode", "revert")
    lab.sh("git config user.email a@example.com")
    with lab.start(COMMIT.split(), lab.worktree, stderr=subprocess.PIPE, text=True) as commit:
        wait_for((lab.top / "started").exists, "git to have read its config")
        with lab.watching():
            assert "guard has since reverted" in commit.communicate()[1]
            lab.wait_for_incidents()
            lab.sh(COMMIT, lab.worktree)
    assert lab.sh("git log --format=%ae task | sort -u").stdout == "owner@example.com\n"


def test_restoring_config_at_the_gate_asks_for_the_command_again(lab):
    lab.guard("protect")
    lab.sh("git config user.email a@example.com")
    status, screen = lab.at_terminal(COMMIT, ("[S]top?", "r"))
    assert (status, "Run the same command again" in screen) == (1, True)
    lab.sh(COMMIT)


def test_the_global_hook_keys_are_checked_too(lab):
    lab.guard("protect")
    assert "hook.x.command" in refusal(lab, f'git config --global hook.x.command "$PLANT"; {COMMIT}')


def test_removing_the_gate_is_a_finding_and_approving_that_puts_it_back(lab):
    lab.guard("protect")
    remove = "git config --remove-section hook.guard-pre-push" if HAS_CONFIG_HOOKS else "rm .git/hooks/pre-push"
    for script in (remove, "echo 'exit 0' > .git/guard-gate", "rm .git/guard-gate"):
        lab.sh(script)
        assert {finding["severity"] for finding in lab.findings()} == {"critical"}
        assert "gate will be put back" in lab.guard("accept", "--yes").stdout
        assert "refused" in refusal(lab, f"{PLANT_HOOK}; git push origin main:other")
        lab.guard("restore")
    assert "gate is missing. Run: guard restore" in refusal(lab, f"rm .git/guard-gate; {COMMIT}")


def test_nothing_in_a_worktree_or_the_environment_stands_in_for_guard(lab):
    lab.guard("protect")
    lab.sh(f"mkdir guard; touch guard/__init__.py guard/gate.py; {PLANT_HOOK}", lab.worktree)
    elsewhere = {"PYTHONPATH": str(lab.worktree), "XDG_DATA_HOME": str(lab.top), "HOME": str(lab.top)}
    commit = "git -c user.name=A -c user.email=a@example.com commit --allow-empty -m x"
    assert "hooks/post-rewrite added" in refusal(lab, commit, lab.worktree, env=elsewhere)


def test_a_store_with_another_key_is_refused(lab):
    lab.guard("protect")
    script = (lab.git_dir / "guard-gate").read_bytes()
    shutil.rmtree(lab.data), shutil.rmtree(lab.state)
    assert "guard protect" in refusal(lab, COMMIT)
    lab.sh("fake-agent guard protect --yes", status=4)
    lab.guard("protect", "--yes")
    (lab.git_dir / "guard-gate").write_bytes(script)
    assert "is expected" in refusal(lab, COMMIT)


def test_a_gate_that_missed_a_change_of_key_is_not_shown_as_sound(lab):
    lab.guard("protect")
    lab.sh("mv app away; guard key rotate --lost --yes; mv away app", lab.top)
    assert "has an old key" in lab.guard("status").stdout
    assert "has an old key" in lab.guard("doctor", status=1).stdout
    lab.run([make_installation(lab.top / "venv"), "install", "--no-service", "--yes"])
    lab.sh(COMMIT)


def test_it_works_with_a_read_only_store(lab):
    lab.guard("protect")
    lab.obey_permissions()
    lab.sh('chmod -R a-w "$HOME/.local"')
    assert lab.sh(COMMIT).stderr == ""
    assert "hooks/post-rewrite added" in refusal(lab, f"{PLANT_HOOK}; {COMMIT}")


@pytest.mark.parametrize("gone", ["bin/python", "lib"])
@pytest.mark.parametrize("mode", ["refuse", "warn"])
def test_when_guard_is_gone_the_gate_names_the_repair(lab, gone, mode):
    old = make_installation(lab.top / "it's old")
    lab.run([old, "protect", "--gate", mode])
    lab.sh(COMMIT)
    subprocess.run(["rm", "-r", old.parent.parent / gone], check=True)
    done = lab.sh(COMMIT, status=int(mode == "refuse"))
    assert "guard: cannot check" in done.stderr
    assert ("guard install" in done.stderr) == (mode == "refuse")
    assert "1 gate" in lab.run([make_installation(lab.top / "new"), "install", "--no-service", "--yes"]).stdout
    assert lab.sh(COMMIT).stderr == ""


def test_a_gate_that_only_warns(lab):
    lab.guard("protect", "--gate", "warn")
    assert "warning" in lab.sh(f"{PLANT_HOOK}; {COMMIT}").stderr


def test_a_copy_of_a_protected_repository_says_how_to_go_on(lab):
    lab.guard("protect")
    for name, command in (("one", "protect"), ("two", "unprotect --yes")):
        lab.sh(f'cp -a "$MAIN" "$TOP/{name}"; rm -r "$TOP/{name}/.git/worktrees"')
        assert f"guard {command.split()[0]} " in refusal(lab, COMMIT, lab.top / name)
        lab.sh(f"guard {command}; {COMMIT}", lab.top / name)
    assert lab.findings() == []


def test_another_stores_gate_is_not_anyones_to_replace(lab):
    lab.guard("protect")
    own_store = {"XDG_DATA_HOME": f"{lab.top}/data", "XDG_STATE_HOME": f"{lab.top}/state"}
    for options in ("", "--no-gate"):
        lab.sh(f"fake-agent guard protect --yes {options}", env=own_store, status=4)
    assert lab.findings() == []


def test_the_gate_is_not_pointed_into_a_worktree(lab):
    inside = make_installation(lab.worktree / ".venv")
    assert "goes when the worktree" in lab.run([inside, "protect"], status=4).stderr
    lab.run([inside, "protect", "--no-gate"])


def test_a_pause_opens_the_gate_only_while_it_lasts(lab):
    lab.sh("guard protect --mode revert; guard pause 1h --yes; git config user.email a@example.com")
    lab.sh(f"{COMMIT}; guard resume")
    assert "user.email added" in refusal(lab, COMMIT)


@pytest.mark.parametrize("manager", ["", pytest.param("pre-commit", marks=pytest.mark.needs("pre-commit"))])
def test_a_rebase_is_checked_once_for_each_git_process(lab, manager):
    if manager:
        lab.env["PRE_COMMIT_ALLOW_NO_CONFIG"] = "1"
        lab.sh("pre-commit install -t prepare-commit-msg")
    guard = make_installation(lab.top / "venv")
    lab.run([guard, "protect"])
    lab.sh(f"echo > other; git add other; {COMMIT}")
    lab.sh(f"for n in 1 2 3 4; do echo $n > $n; git add $n; {COMMIT}; done", lab.worktree)
    starts = lab.top / "starts"
    (packages,) = (lab.top / "venv").glob("lib/*/site-packages")
    (packages / "count.pth").write_text(f"import os; open({str(starts)!r}, 'a').write('x')\n")
    lab.sh(COMMIT)
    one_start = starts.read_text()
    lab.sh("git rebase -q main", lab.worktree)
    assert starts.read_text() == one_start * 2
    lab.sh(f"echo > more; git add more; {COMMIT}")
    lab.sh("GIT_SEQUENCE_EDITOR='sed -i 2abreak' git rebase -qi main", lab.worktree)
    lab.sh('cp "$PLANT" "$G/hooks/pre-auto-gc"')
    assert "refused" in refusal(lab, "git rebase --continue", lab.worktree)


def test_the_gate_imports_nothing_heavy(lab):
    code = "import sys, guard.gate.check; print(*sys.modules)"
    modules = set(lab.run([sys.executable, "-I", "-c", code]).stdout.split())
    assert "guard.engine.verify" in modules and "guard.core.decision.lost_writes" not in modules
    assert not modules & {"click", "watchdog", "httpx", "http", "rich", "psutil", "sqlite3", "platformdirs"}


def test_a_clean_check_starts_no_process(lab):
    lab.guard("protect")
    lab.sh("git push -qu origin task")
    imports = lab.run([sys.executable, "-X", "importtime", "-m", "guard", "verify"]).stderr.split()
    assert "guard.git.run" in imports and "subprocess" not in imports
