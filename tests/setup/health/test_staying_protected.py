"""New clones, a watcher that has stopped, a repository that has moved, and a machine that has been restarted."""

import json
import os
import shutil
import sys

import pytest
from installs import trace
from stores import PLANT_KEY, baseline_file, second_repository
from terminal import Terminal
from watching import status

COMMIT = "git commit -q --allow-empty -m more"


def policies(lab):
    return {os.path.basename(r["path"]): (r["mode"], r["gate"]) for r in status(lab)["repos"] if not r["user"]}


@pytest.mark.quick
def test_new_clones_are_listed_and_protected_like_their_folder(lab):
    for name in ("work/a", "play/b"):
        second_repository(lab, name)
    lab.guard("protect", "--scan", lab.top / "work", "--mode", "revert")
    lab.guard("protect", "--scan", "../play/", "--no-gate")
    new = [str(second_repository(lab, name)) for name in ("play/d", "work/host/team/c")]
    second_repository(lab, "elsewhere")
    assert status(lab)["unprotected"] == new
    assert f"  {new[0]}\n  {new[1]}\nProtect them with: guard protect --new" in lab.guard("status").stdout
    advice = json.loads(lab.guard("doctor", "--json", status=None).stdout)["advice"]
    assert [each["cause"].split()[0] for each in advice if each["check"] == "unprotected"] == new
    lab.guard("protect", "--new")
    assert policies(lab) == dict.fromkeys("ac", ("revert", "refuse")) | dict.fromkeys("bd", ("revert", "off"))
    assert status(lab)["unprotected"] == [] and "no new clone" in lab.guard("protect", "--new").stdout


def test_what_was_left_unprotected_on_purpose_is_not_new(lab):
    assert "--scan" in lab.guard("protect", "--new", status=2).stderr
    first, second = second_repository(lab, "src/a"), second_repository(lab, "src/b")
    lab.guard("protect", "--scan", lab.top / "src")
    lab.guard("unprotect", "--yes", second)
    lab.sh("git worktree add -q ../a-task", first)
    lab.guard("workspace", "new", "job", "--clone", "full", cwd=first)
    third = second_repository(lab, "src/c")
    assert status(lab)["unprotected"] == [str(third)]
    lab.guard("protect", "--forget", third)
    assert status(lab)["unprotected"] == []
    second_repository(lab, "src/d")
    lab.guard("protect", "--forget", lab.top / "src")
    assert status(lab)["unprotected"] == [] and list(policies(lab)) == ["a"]
    assert "not in a scanned folder" in lab.guard("protect", "--forget", lab.top / "src", status=2).stderr


def test_a_refused_scan_changes_no_remembered_option(lab):
    second_repository(lab, "src/a")
    lab.guard("protect", "--scan", lab.top / "src", "--mode", "strict")
    lab.sh("fake-agent guard protect --scan ../src --mode alert --yes", status=4)
    lab.guard("protect", "--scan", lab.top / "src")
    lab.guard("protect", second_repository(lab, "src/b"))
    assert policies(lab)["b"] == ("strict", "refuse")


def test_the_prompt_is_empty_until_something_needs_a_look(lab):
    def prompt(cwd=None):
        done = lab.guard("status", "--prompt", cwd=cwd)
        return done.stdout + done.stderr

    assert prompt() == ""
    lab.guard("protect", "--yes", "--mode", "alert", "--scan", lab.top)
    assert prompt(lab.worktree) == "guard: no watcher\n" and prompt(lab.home) == ""
    assert prompt(second_repository(lab)) == "guard: unprotected\n"
    with lab.watching():
        assert prompt() == ""
        lab.sh(PLANT_KEY, lab.worktree)
        assert prompt() == "guard: 1 finding\n"
    baseline_file(lab).write_text("damaged")
    assert prompt() == "guard: cannot check\n"
    assert lab.sh('mkdir "$TOP/gone"; cd "$TOP/gone"; rmdir "$TOP/gone"; guard status --prompt').stdout == ""


def test_the_prompt_imports_nothing_heavy(lab):
    modules = lab.run([sys.executable, "-I", "-c", "import sys, guard.cli.status; print(*sys.modules)"]).stdout.split()
    assert "guard.setup.health.prompt" in modules and not {*modules} & {
        "rich",
        "httpx",
        "psutil",
        "sqlite3",
        "plistlib",
    }


def test_the_gate_mentions_a_stopped_watcher_once_an_hour(lab):
    lab.guard("protect", "--yes", "--mode", "alert")
    assert lab.sh(COMMIT).stderr == ""
    lab.guard("protect", "--yes", "--mode", "revert")
    with lab.watching():
        assert lab.sh(COMMIT).stderr == ""
    (line,) = lab.sh(f"{COMMIT}; {COMMIT}; git push -q").stderr.splitlines()
    assert "no watcher is running" in line
    os.utime(note := lab.state / "notes/stopped-watcher/mentioned.json", (0, note.stat().st_mtime - 3601))
    assert lab.sh(COMMIT, lab.worktree).stderr == f"{line}\n"


def test_a_moved_repository_sends_one_alert_when_it_blocks_agents(lab):
    lab.guard("protect", "--yes")
    lab.main.rename(moved := lab.top / "moved")
    assert not lab.holds(COMMIT, moved) and lab.journal("gate") == []
    for _ in range(2):
        assert not lab.holds(f"fake-agent {COMMIT}", moved)
    (entry,) = lab.journal("gate")
    assert (entry["repo"], entry["alert"]) == (str(moved), True) and f"guard protect {moved}" in entry["fix"]


def test_the_owners_change_between_a_reboot_and_the_watchers_start_is_held(lab):
    trace(lab)
    lab.protect(mode="revert")
    with lab.watching():
        pass
    for emptied in ("run", "tmp"):
        shutil.rmtree(lab.top / emptied)
        (lab.top / emptied).mkdir(mode=0o700)
    with Terminal(lab) as owner:
        owner.type("git config user.email me@example.com")
        with lab.watching():
            (incident,) = lab.wait_for_incidents()
    assert (incident["action"], incident["writer"]["origin"]) == ("held", "owner")
