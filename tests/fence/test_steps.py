"""Programs whose work takes several calls. What the fence turns away must not leave them, or a person, half done."""

import json
import re
import sys

import pytest
from fenced import FENCE, fenced, prevented, require_fence

EXCLUDE = '"$G/info/exclude"'
# Vim makes no backup of a file in a temporary folder.
APPEND_IN_VIM = """vim -u NONE -N -es -c 'set backupskip=' -c 'call append("$", "{}")' -c wq {} < /dev/null"""
COMMIT_AND_PUSH = "git commit -q --allow-empty -m work; git push -q origin task"
HOOKS = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "make"}]}]}}


@pytest.fixture
def guarded(lab):
    lab.protect(gate=True)  # in alert mode the gate does not mention that no watcher runs
    return lab


def follow_advice(lab, said):
    status, screen = lab.at_terminal(re.search(r"cd .*", said)[0], ("[y/N]", "y"))
    assert status == 0, screen


@pytest.mark.parametrize(
    "path", [".claude/settings.local.json", "$MAIN/.claude/settings.json", "$HOME/.codex/hooks.json"]
)
def test_an_agents_settings_are_judged_when_written_in_place(guarded, path):
    write = f'mkdir -p "$(dirname "{path}")"; cat > new; cp new "{path}"'
    fenced(guarded, write, stdin='{"model": "opus"}')
    fenced(guarded, write, stdin=json.dumps(HOOKS), status=1)
    assert guarded.sh(f'cat "{path}"', guarded.worktree).stdout == '{"model": "opus"}'
    assert guarded.findings() == [] and len(prevented(guarded)) == 1


def test_a_renamed_section_is_applied_whole(guarded):
    fenced(guarded, "! git config --rename-section remote.origin remote.upstream")
    guarded.guard("accept", "--yes", guarded.incidents()[0]["id"])
    assert guarded.sh("git remote; git remote get-url upstream").stdout == f"upstream\n{guarded.top}/origin.git\n"
    assert guarded.findings() == []


@pytest.mark.parametrize(
    ("command", "then"),
    [
        ("git remote rename origin upstream", 'git pull -q; test "$(git config branch.main.remote)" = upstream'),
        ('install -m755 "$PLANT" "$G/hooks/post-merge"', "test -x .git/hooks/post-merge"),
    ],
)
def test_a_first_step_is_not_applied_alone_and_the_advice_does_it_all(guarded, command, then):
    said = fenced(guarded, f"! {command}").stderr
    incident = guarded.incidents()[0]
    assert "guard accept" not in said + guarded.guard("diff", incident["id"], status=None).stdout
    refusal = guarded.guard("accept", "--yes", incident["id"], status=3).stderr
    assert incident["fix"] in refusal and incident["fix"] in said
    follow_advice(guarded, refusal)
    guarded.sh(then)
    assert guarded.findings() == []


def test_the_gate_does_not_offer_to_apply_a_first_step(guarded):
    fenced(guarded, '! install -m755 "$PLANT" "$G/hooks/commit-msg"')
    status, screen = guarded.at_terminal(COMMIT_AND_PUSH, cwd=guarded.worktree)
    assert status == 1 and "run the command again" in screen and "guard accept" not in screen
    assert guarded.at_terminal(COMMIT_AND_PUSH, cwd=guarded.worktree)[0] == 0


def test_accepting_a_move_of_the_repository_does_not_empty_it(guarded):
    assert "guard protect" in fenced(guarded, 'mv "$MAIN" "$TOP/moved"', status=1).stderr
    guarded.guard("accept", "--yes", guarded.incidents()[0]["id"], status=3)
    guarded.sh("test -x .git/hooks/commit-msg; git pull -q")


def test_the_advice_runs_where_the_command_did(guarded):
    said = fenced(guarded, 'cd "$G/hooks"; find . -name "co*g" -delete', status=1).stderr
    follow_advice(guarded, said)
    assert (guarded.git_dir / "config").exists() and not (guarded.git_dir / "hooks/commit-msg").exists()


def test_the_advice_starts_a_git_that_changes_folder_where_it_was_started(guarded):
    follow_advice(guarded, fenced(guarded, "! git -C ../app remote rename origin upstream").stderr)
    assert guarded.sh("git remote").stdout == "upstream\n"


def test_the_advice_guesses_no_folder(guarded):
    assert "guard allow -- COMMAND" in fenced(guarded, '! env -C "$G/hooks" rm commit-msg').stderr


def test_the_advice_never_names_a_child_of_git(lab):
    lab.sh(
        "mkdir .hooks; echo '*' > .hooks/.gitignore; cp .git/hooks/commit-msg .hooks; git config core.hooksPath .hooks"
    )
    lab.protect()
    said = fenced(lab, "git stash -qa", lab.main, status=None).stderr
    assert "guard allow -- COMMAND" in said and "git clean" not in said


def test_a_submodule_can_be_set_up_afresh(lab):
    lab.sh('git submodule -q add "$TOP/origin.git" lib; git commit -qm lib')
    lab.guard("protect", "--yes")
    fenced(lab, "git mv lib moved; if rm .git/modules/lib/config; then exit 1; fi; git mv moved lib", lab.main)
    again = "git submodule -q deinit -f lib; rm -r .git/modules/lib; git submodule -q update --init; git status -s"
    done = fenced(lab, again, lab.main)
    assert done.stdout + done.stderr == "" and len(lab.incidents()) == 1 and lab.findings() == []


def test_a_submodules_new_address_is_not_applied_by_half(lab):
    lab.sh('git submodule -q add "$TOP/origin.git" lib; git commit -qm lib')
    lab.protect()
    said = fenced(lab, '! git submodule set-url lib "$TOP/other.git"', lab.main).stderr
    assert "guard allow -- COMMAND" in said and "guard accept" not in said


@pytest.mark.parametrize(
    "replace",
    [
        pytest.param(f"node -e 'fs.copyFileSync(\"new\", process.argv[1])' {EXCLUDE}", marks=pytest.mark.needs("node")),
        f"install -m644 new {EXCLUDE}",
    ],
)
def test_an_exclude_that_may_not_be_replaced_keeps_its_routine_lines(guarded, replace):
    fenced(guarded, f"echo .envrc >> {EXCLUDE}; (cat {EXCLUDE}; echo src) > new; ! {replace}")
    guarded.sh("git check-ignore .envrc; ! git check-ignore src")


@pytest.mark.needs("node")
def test_a_failed_copy_does_not_cost_an_agent_its_other_settings(guarded):
    script = """mkdir .claude; echo '{"model": "opus"}' > .claude/settings.json; cat > new
        ! node -e 'fs.copyFileSync("new", ".claude/settings.json")'; cat .claude/settings.json"""
    assert fenced(guarded, script, stdin=json.dumps(HOOKS)).stdout == '{"model": "opus"}\n'


@pytest.mark.needs("vim")
@pytest.mark.parametrize(("line", "path"), [("# note", "~/.gitconfig"), ("# note", '"$G/config"'), (".envrc", EXCLUDE)])
def test_a_harmless_save_in_vim_stops_nothing(guarded, line, path):
    done = fenced(guarded, f"{APPEND_IN_VIM.format(line, path)}; tail -n1 {path}; {COMMIT_AND_PUSH}")
    assert (done.stdout, done.stderr) == (f"{line}\n", "") and guarded.incidents() == guarded.findings() == []


@pytest.mark.needs("vim")
@pytest.mark.parametrize(("line", "path"), [("[core] pager = x", '"$G/config"'), ("src", EXCLUDE)])
def test_a_harmful_save_in_vim_leaves_the_file_as_it_was(guarded, line, path):
    before = guarded.sh(f"echo .envrc >> {EXCLUDE}; cat {path}").stdout
    fenced(guarded, APPEND_IN_VIM.format(line, path), status=None)
    assert guarded.sh(f"cat {path}").stdout == before and prevented(guarded) and guarded.findings() == []


@pytest.mark.usefixtures("private")
def test_a_move_from_another_file_system_is_judged_by_what_it_brings(lab):
    lab.sh(f'echo secrets >> {EXCLUDE}; mount -t tmpfs none "$TMPDIR"')
    lab.guard("protect", "--yes")
    move = f'(cat {EXCLUDE}; echo {{}}) > "$TMPDIR/new"; mv "$TMPDIR/new" {EXCLUDE}'
    assert fenced(lab, f'{move.format(".envrc")}; test ! -e "$TMPDIR/new"').stderr == ""
    fenced(lab, move.format("src"), status=1)
    lab.sh('test -e "$TMPDIR/new"; git check-ignore secrets; git check-ignore .envrc; ! git check-ignore src')
    assert prevented(lab) == [("info/exclude", str(lab.worktree))] and lab.findings() == []


def test_it_starts_for_a_caller_that_ignores_its_children(guarded):
    require_fence()
    code = "import os, signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); os.execv(sys.argv[1], sys.argv[1:])"
    assert guarded.run([sys.executable, "-c", code, *FENCE, "echo", "ran"]).stdout == "ran\n"
