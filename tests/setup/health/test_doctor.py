import json

import pytest
from lab import HAS_CONFIG_HOOKS, write_script


def report(lab):
    done = lab.guard("doctor", "--json", status=None)
    found = json.loads(done.stdout)
    assert done.returncode == (not found["ok"]) == bool(found["problems"])
    assert all(problem["fix"] for problem in found["problems"])
    return found


def causes(lab, check):
    return [problem["cause"] for problem in report(lab)["problems"] if problem["check"] == check]


@pytest.mark.quick
def test_a_sound_set_up_has_only_advice(installed):
    lab = installed
    assert {problem["check"] for problem in report(lab)["problems"]} == {"watcher", "tracing", "store"}
    lab.sh("git remote add ssh ssh://me@example.com/app; git remote add named https://me@example.com/app")
    lab.sh("git remote add azure https://contoso-engineering-team-2@dev.azure.com/contoso-engineering-team-2/app")
    lab.sh("guard install --no-service; guard protect --yes")
    with lab.watching():
        found = report(lab)
        assert (found["problems"], [advice["check"] for advice in found["advice"]]) == ([], ["key"])
        assert "guard key lock" in lab.guard("doctor").stdout


@pytest.mark.parametrize(
    ("arrange", "check", "words"),
    [
        ("chmod -x .git/hooks/commit-msg", "hooks", ["no run bit"]),
        ("ln -s ../../gone .git/hooks/pre-commit", "hooks", ["leads nowhere"]),
        (r"printf '#!/bin/sh\r\n' > .git/hooks/commit-msg", "hooks", ["Windows line ends"]),
        ("echo '#!/gone/python' > .git/hooks/commit-msg", "hooks", ["/gone/python is gone"]),
        ("mkdir .githooks; git config core.hooksPath .githooks", "hooks", ["app-task/.githooks is no folder"]),
        ("git config core.hooksPath .git/hooks", "hooks", ["No hook files run in", "app-task"]),
        ('echo "exec $WT/.venv/bin/python" >> .git/hooks/commit-msg', "worktree-path", ["commit-msg", "app-task"]),
        ('touch "$WT/hook"; ln -s "$WT/hook" .git/hooks/pre-commit', "worktree-path", ["pre-commit"]),
        ('git config core.fsmonitor "$WT/watch"', "worktree-path", ["core.fsmonitor"]),
        ("mkdir -p .git/lfs/objects/ab; cp .git/hooks/commit-msg .git/hooks/pre-push", "lfs", ["no LFS objects"]),
        ("touch .git/config.lock", "lock", ["config.lock stays"]),
        ("git remote set-url origin https://me:s3cr3t@example.com/", "credentials", ["remote.origin.url"]),
        ("git config http.extraHeader 'Authorization: Bearer s3cr3t'", "credentials", ["http.extraheader"]),
        ("git config url.https://me:s3cr3t@example.com/.insteadOf x:", "credentials", ["insteadof"]),
    ],
)
def test_each_problem_is_named(lab, arrange, check, words):
    lab.sh(arrange)
    lab.protect()
    (cause,) = causes(lab, check)
    assert all(word in cause for word in words)
    assert "s3cr3t" not in lab.guard("doctor", status=1).stdout


def test_a_name_that_only_starts_like_a_worktrees_is_no_problem(lab):
    lab.sh('echo "# $WT-tools" >> .git/hooks/commit-msg')
    lab.protect()
    assert causes(lab, "worktree-path") == []


@pytest.mark.skipif(not HAS_CONFIG_HOOKS, reason="git is older than 2.54")
def test_under_an_older_git_the_gate_is_green_only_with_its_hook_files(lab):
    lab.guard("protect")
    write_script(
        lab.top / "bin/git", '[ "$2" != version ] || exec echo git version 2.39.5\nPATH=${PATH#*:} exec git "$@"'
    )
    assert causes(lab, "gate") == []
    (lab.git_dir / "hooks/pre-push").unlink()
    assert all("hooks/pre-push does not call it" in cause for cause in causes(lab, "gate")) and causes(lab, "gate")
    lab.guard("restore")
    assert (causes(lab, "gate"), (lab.git_dir / "hooks/pre-push").exists()) == ([], True)


def test_one_broken_repository_hides_no_other_problem(lab):
    lab.sh(
        'git init -q "$TOP/other"; chmod -x .git/hooks/commit-msg; guard protect . "$TOP/other"; rm -rf "$TOP/other"'
    )
    lab.sh('echo "[broken" >> .git/config')
    assert {"repository", "findings", "watcher"} <= {problem["check"] for problem in report(lab)["problems"]}


@pytest.mark.skipif(HAS_CONFIG_HOOKS, reason="this git runs the gate whatever the hooks folder")
@pytest.mark.parametrize(
    "setting",
    [
        'git config extensions.worktreeConfig true; git -C "$WT" config --worktree core.hooksPath /nowhere',
        'git config -f "$G/extra" core.hooksPath /nowhere; git config includeIf.onbranch:task.path extra',
    ],
    ids=["its-own-config", "a-conditional-include"],
)
def test_status_finds_the_one_worktree_among_several_that_has_no_gate(lab, setting):
    lab.sh(f'git worktree add -q "$TOP/a"; git worktree add -q "$TOP/z"; guard protect --yes; {setting}')
    problems = json.loads(lab.guard("status", "--json", status=None).stdout)["problems"]
    (problem,) = (each for each in problems if each.startswith("The gate"))
    assert problem.startswith(f"The gate does not run in {lab.worktree}:")
    lab.guard("accept", "--yes")
    assert "The gate does not run" not in lab.guard("status", status=None).stdout
