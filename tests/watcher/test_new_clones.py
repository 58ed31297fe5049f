"""Clones that appear in a scanned folder."""

import json

import pytest
from installs import trace
from lab import PATIENCE, tool, wait_for, write_script
from stores import second_repository, store_of
from terminal import Terminal
from watching import frozen, status, subjects, wait_until_unset

from guard.core.model.snapshot import Repo
from guard.store.documents import Documents

CLONE = 'git clone -q "$TOP/origin.git"'


@pytest.fixture
def src(lab):
    lab.sh(f'git -C "$TOP/origin.git" symbolic-ref HEAD refs/heads/main; {CLONE} "$TOP/src/first"')
    return lab.top / "src"


def protected(lab):
    return {repo["path"].removeprefix(f"{lab.top}/src/"): repo for repo in status(lab)["repos"] if not repo["user"]}


def wait_until_protected(lab, *names):
    for name in names:
        wait_for((lab.top / "src" / name / ".git/guard-gate").exists, f"the gate in {name}")
        signing = Repo(f"{lab.top}/src/{name}/.git").id
        assert not store_of(lab).locks.is_held(signing, patience=PATIENCE)
    return protected(lab)


def test_only_complete_clones_of_the_owners_folders_protect_themselves(lab, src):
    trace(lab)
    lab.sh(f"{CLONE} src/left; {CLONE} agents/first", lab.top)
    lab.sh("guard protect --scan src --mode strict; guard unprotect --yes src/left", lab.top)
    lab.sh("fake-agent guard protect --scan agents; ! fake-agent guard protect --forget src", lab.top)
    write_script(lab.top / "slow/hooks/post-checkout", 'touch "$TOP/waits"; read line < "$TOP/go"; rm "$0"')
    lab.sh('mkfifo "$TOP/go"')
    with lab.watching():
        slow = lab.start(["sh", "-c", f'{CLONE} --template "$TOP/slow" slow'], src)
        wait_for((lab.top / "waits").exists)
        lab.sh(
            f"""git init -q scratch; git -C scratch remote add origin "$TOP/origin.git"
            git -C scratch pull -q origin main
            {CLONE} first/inside; {CLONE} scratch/inside; {CLONE} .tool/own; {CLONE} ../agents/second; cp -a first copy
            (cd first; guard workspace new job --clone full); ! git clone -q "$TOP/absent" failed
            {CLONE} --bare bare.git; {CLONE} host/team/deep""",
            src,
        )
        found = wait_until_protected(lab, "host/team/deep")
        assert set(found) == {"first", f"{lab.top}/agents/first", "bare.git", "host/team/deep"}
        assert (found["host/team/deep"]["mode"], found["host/team/deep"]["state"]) == ("strict", "clean")
        lab.sh('echo > "$TOP/go"')
        assert slow.wait() == 0 and wait_until_protected(lab, "slow")["slow"]["state"] == "clean"
        lab.sh("fake-agent git config core.hooksPath .husky/_", src / "slow")
        wait_until_unset(lab, git_dir=src / "slow/.git")
    assert [subjects(incident) for incident in lab.incidents()] == [["core.hookspath"]]


def test_a_bare_clone_behind_a_git_file_and_an_empty_clone_with_a_commit_protect_themselves(lab, src):
    lab.guard("protect", "--scan", src)
    commit = "git commit -q --allow-empty -m first"
    lab.sh(
        f"""git init -q --bare "$TOP/empty.git"; git clone -q "$TOP/empty.git" empty; (cd empty; {commit})
        git init -q --bare "$TOP/new.git"; {CLONE} --bare project/.bare
        for name in local pushed; do git init -q $name; (cd $name; {commit}; git remote add origin "$TOP/new.git"); done
        git -C pushed push -qu origin main; git -C pushed gc -q; git -C local gc -q""",
        src,
    )
    with lab.watching():
        wait_until_protected(lab, "empty")
        lab.sh("echo 'gitdir: ./.bare' > .git; git worktree add -q main", src / "project")
        wait_for((src / "project/.bare/guard-gate").exists)
        assert not store_of(lab).locks.is_held(Repo(f"{src}/project/.bare").id, patience=PATIENCE)
        states = {name: repo["state"] for name, repo in protected(lab).items()}
        assert states == dict.fromkeys(("first", "empty", "project"), "clean")
        lab.sh(f"{commit}; git config core.pager planted", src / "project/main")
        wait_until_unset(lab, "planted", src / "project/.bare")


@pytest.mark.skipif(not tool("pre-commit"), reason="needs pre-commit")
def test_what_else_is_there_is_held_and_a_first_install_is_not_undone(lab, src):
    lab.guard("protect", "--scan", src, "--mode", "strict")
    clone = src / "second"
    with lab.watching() as watcher:
        with frozen(watcher):
            lab.sh(
                f"{CLONE} second; cd second; git config user.email bot@example.com; git config pull.rebase true", src
            )
            lab.sh('git remote set-url origin /elsewhere; cp "$PLANT" .git/hooks/pre-push', clone)
            lab.sh("git config core.hooksPath older", clone)
        wait_until_protected(lab, "second")
        older = {"user.email", "pull.rebase", "remote.origin.url", "hooks/pre-push", "core.hookspath"}
        assert {name for incident in lab.wait_for_incidents() for name in subjects(incident)} == older
        lab.sh("git config --unset core.hooksPath; pre-commit install; git config core.hooksPath .husky/_", clone)
        wait_for(lambda: len([name for incident in lab.incidents() for name in subjects(incident)]) == len(older) + 2)
        assert {incident["action"] for incident in lab.incidents()} == {"held"}
    with lab.watching():
        lab.sh("git config core.pager planted", clone)
        wait_until_unset(lab, "planted", clone / ".git")
        assert {f["key"] or f["path"] for f in lab.findings(clone)} == {*older, "hooks/pre-commit"}
        assert lab.holds("test -x .git/hooks/pre-commit -a -x .git/hooks/pre-push", clone)
        lab.guard("accept", "--yes", cwd=clone)
        assert lab.findings(clone) == [] and lab.guard("review", "--json", status=1).stdout.count("\n") == 1


def test_a_clone_that_is_made_again_protects_itself_unless_an_approval_would_be_lost(lab, src):
    lab.sh(f"{CLONE} special; git -C special config user.email me@example.com", src)
    lab.guard("protect", "--scan", src)
    with lab.watching() as watcher:
        with frozen(watcher):
            lab.sh(f"rm -rf first special; {CLONE} special; {CLONE} first; git -C first config core.pager older", src)
        found = wait_until_protected(lab, "first")
        assert (found["first"]["findings"], found["special"]["state"]) == (1, "unchecked")
        lab.sh("git config core.editor planted", src / "first")
        wait_until_unset(lab, "planted", src / "first/.git")
        assert [finding["key"] for finding in lab.findings(src / "first")] == ["core.pager"]


def test_with_a_locked_key_the_clone_waits_for_the_owner_and_says_so(lab, src):
    lab.guard("protect", "--scan", src)
    store = store_of(lab)
    store.set_passphrase(store.keys.approval_key(str), "secret")
    with lab.watching():
        lab.sh(f"{CLONE} second", src)
        wait_for(lambda: lab.journal("notice"))
        assert "key is locked" in json.loads(lab.guard("review", "--json", status=1).stdout)["detail"]
        assert "key is locked" in lab.guard("status").stdout
        assert lab.guard("status", "--prompt", cwd=src / "second").stdout == "guard: unprotected, key locked\n"
        with Terminal(lab) as owner:
            owner.send("guard review\n")
            owner.expect(r"\[q\]uit")
            owner.send("k")
            owner.expect("Passphrase.*: ")
            owner.type("secret")
        assert protected(lab)["second"]["state"] == "clean" and lab.guard("review", "--json").stdout == ""


def test_a_folder_that_a_release_remembered_covers_only_later_clones(lab, src):
    lab.guard("protect", src / "first")
    scans = Documents("scans", f"{lab.data}/scans", store_of(lab).keys)
    scans.save("folders", {"folders": {str(src): [{}, 3]}})
    lab.sh(f"{CLONE} older", src)
    second_repository(lab, "src/scratch")
    with lab.watching():
        wait_for(lambda: "older" in scans.load("folders"))
        lab.sh(f"{CLONE} later", src)
        assert set(wait_until_protected(lab, "later")) == {"first", "later"}
