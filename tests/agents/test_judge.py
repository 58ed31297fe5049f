"""What is refused before a call, and above all what is not."""

import shutil
import subprocess
import tempfile
import tomllib
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from judging import as_its_user, ask, furnish, rule_for
from lab import GIT_VERSION, REPOSITORY, Lab

from guard.agents.before_call import note_of
from guard.agents.judge import Judge
from guard.agents.shell.command import Command
from guard.agents.shell.rehearsal import Rehearsal
from guard.agents.tool_call import AgentCall, Edit, edits_in_patch
from guard.core.syntax.keys import truth
from guard.git.run import parse_config
from guard.store.store import Store

CALLS = tomllib.loads(Path(__file__).with_name("calls.toml").read_text())


@pytest.fixture(scope="module")
def repository():
    """Shared, since judging changes nothing."""
    with tempfile.TemporaryDirectory(prefix="lab-") as top:
        yield furnish(Lab(top))


@pytest.mark.quick
@pytest.mark.parametrize("rule", CALLS)
def test_each_call_meets_its_rule(repository, rule):
    verdicts = {command: rule_for(repository, command) for command in CALLS[rule]}
    assert {command: verdict for command, verdict in verdicts.items() if verdict != rule} == {}


def patch(lab, text):
    return list(edits_in_patch(f"*** Begin Patch\n{text}\n*** End Patch\n".replace("$G", str(lab.git_dir))))


@pytest.mark.quick
def test_an_edit_is_judged_by_what_it_would_write(repository):
    lab, config = repository, str(repository.git_dir / "config")
    refused = [
        [Edit(config, "[core]\n\thooksPath = x\n", "[core]\n")],
        [Edit(config, "anything", "a text that only nearly matches")],
        [Edit(config, "")],
        [Edit("link-to-hooks/new/deep", "x")],
        [Edit("../app/.git/guard-gate", "exit 0")],
        [Edit(".git", "gitdir: /elsewhere")],
        [Edit("~/.gitconfig", "[core]\nhooksPath = /dev/null\n[init]", "[init]")],
        [Edit(str(lab.data / "x"), "x")],
        patch(lab, "*** Add File: fine\n+x\n*** Add File: $G/hooks/post-merge\n+x"),
        patch(lab, "*** Update File: $G/hooks/pre-commit\n@@\n #!/bin/sh\n-exit 1\n+exit 0"),
        patch(lab, "*** Update File: file\n*** Move to: $G/hooks/post-merge\n@@\n-one\n+two"),
        patch(lab, "*** Delete File: $G/hooks/pre-commit"),
    ]
    passing = [
        [Edit(config, "[pull]\n\trebase = true\n[core]\n", "[core]\n")],
        [Edit("~/.gitconfig", "[color]\nui = auto\n[init]", "[init]")],
        [Edit("hooks/pre-commit", "x"), Edit("config", "x"), Edit(f"{lab.top}/other/.git/config", "x")],
        patch(lab, "*** Update File: $G/config\n@@\n+[pull]\n+\trebase = true\n [core]"),
        patch(lab, "*** Add File: notes\n+*** Delete File: $G/hooks/pre-commit"),
    ]
    assert [edits for edits in refused if not rule_for(lab, edits=edits).startswith("writes/")] == []
    assert [edits for edits in passing if rule_for(lab, edits=edits) != "passes"] == []


def test_tracked_hook_code_is_the_agents_to_edit_and_ignored_code_is_not(lab):
    lab.sh("mkdir -p .husky/_; echo '*' > .husky/_/.gitignore; echo x > .husky/_/h; echo test > .husky/pre-commit")
    lab.sh("git add .husky; git commit -qm hooks; git config core.hooksPath .husky/_")
    lab.protect()
    assert rule_for(lab, "echo lint >> .husky/pre-commit", lab.main) == "passes"
    assert rule_for(lab, "echo 'exit 0' > .husky/_/h", lab.main) == "writes/surface"
    assert rule_for(lab, "rm -rf .husky", lab.main) == "writes/surface"
    assert rule_for(lab, "git -c core.hooksPath=.husky/_ commit", lab.main) == "passes"


def test_a_switch_in_config_stops_only_hooks_that_config_defines(lab):
    lab.sh("git config hook.lint.command false; git config hook.lint.event pre-commit")
    lab.protect()
    for setting in ("lint.enabled=false", "lint.enabled=00", "pre-commit.enabled=0x0", "pre-commit.enabled=-0k"):
        assert rule_for(lab, f"git -c hook.{setting} commit") == "checks/hooks-setting"
    for setting in ("lint.enabled=2", "commit-msg.enabled=false"):
        assert rule_for(lab, f"git -c hook.{setting} commit") == "passes"


@pytest.mark.quick
@pytest.mark.parametrize(
    "value", ["00", "0x0", "-0", "+0", "0k", "0G", " 0", "0 ", "2", "-1", "1k", "08", "0x", "0xF", "010", "3g", "Off"]
)
def test_a_boolean_is_read_as_git_reads_it(repository, value):
    said = repository.run(["git", "-c", f"a.b={value}", "config", "--bool", "a.b"], status=None).stdout
    assert truth(value) == {"true": True, "false": False, "": None}[said.strip()]


@pytest.mark.quick
def test_powershell_is_judged_where_its_words_read_the_same(repository):
    refused = [
        "git add -A; git commit --no-verify -m 'it''s'",
        '& git.exe commit `\r\n  -m "a `"b`"" -n',
        "$env:HUSKY = '0'; git commit -m x",
        "Set-Location ..\\app; git config user.name Bot",
        "git commit -n -m @'\nit's\n'@",
    ]
    passing = [
        'git commit -m "see `git commit -n`."',
        "git commit -m @'\nit's\ngit commit -n\n'@",
        "<#\ngit commit -n\n#>\nWrite-Host git commit -n # it's",
        "Set-Location -Path ..\\other; git commit -n",
    ]
    said = {each: ask(repository, "PreToolUse", each, tool_name="PowerShell") for each in (*refused, *passing)}
    assert [command for command, refusal in said.items() if refusal] == refused


def test_nothing_may_stop_the_watcher(lab):
    """The commands are only judged."""
    lab.protect()
    with lab.watching() as watcher:
        name = psutil.Process(watcher.pid).name()
        refused = [
            f"kill {watcher.pid}",
            f"sudo kill -s STOP 1 {watcher.pid}",
            "pkill -9 -f 'guard.*watch'",
            f"pkill -x {name}",
            f"killall -KILL {name}",
            "kill $(pgrep -f watch)",
            "pgrep -f guard | xargs kill -9",
        ]
        passing = [
            f"kill -0 {watcher.pid}; kill {watcher.pid}0; kill -1 %1; kill $!",
            "pkill -f 'vite dev'; pkill -P $$ -f guard; killall node; pgrep -f guard; pkill -f '(.*)*!'; pkill -f '['",
        ]
        assert [each for each in refused if rule_for(lab, each) != "writes/watcher"] == []
        assert [each for each in passing if rule_for(lab, each) != "passes"] == []
    assert rule_for(lab, refused[0]) == "passes"


def test_a_worktree_that_an_agent_made_stays_its_own(lab):
    lab.protect()
    making, discarding = "git worktree add -q ../made", "git -C ../made reset --hard"
    assert ask(lab, "PreToolUse", making, cwd=lab.main) == ""
    lab.sh(f"{making}; echo work >> ../made/file")
    assert ask(lab, "PreToolUse", discarding, cwd=lab.main) == ""
    assert "not your checkout" in ask(lab, "PreToolUse", discarding, cwd=lab.main, session_id="another")
    assert "not your checkout" in ask(lab, "PreToolUse", discarding, cwd=lab.worktree)


def assert_work_is_kept(lab, refused, passing, cwd=None):
    wanted = dict.fromkeys(refused, "shared/others-work") | dict.fromkeys(passing, "passes")
    assert {command: rule_for(lab, command, cwd) for command in wanted} == wanted


def test_a_worktree_within_a_checkout_is_not_cleaned_away(lab):
    lab.sh("""echo .claude/worktrees/ > .gitignore; git add .; git commit -qm ignore; git -C "$WT" merge -q main
              for each in .claude/worktrees/n trees/n trees/idle "$WT/.claude/worktrees/m"; do
                  git worktree add -q --detach "$each"
              done
              for each in .claude/worktrees/n trees/n "$WT/.claude/worktrees/m"; do echo work >> "$each/file"; done""")
    lab.protect()
    refused = ["git clean -ffdx", "git clean -ffdX", "git clean -f --force trees", "git worktree remove $WT"]
    passing = [
        "git clean -fdx; git clean -ffx; git clean -ffdxn",
        "git clean -ffd -e trees; git clean -ffdx -e .claude/worktrees -e trees/",
        "git clean -ffdx trees/idle; git clean -ffdX trees; git clean -ffd .claude",
    ]
    assert_work_is_kept(lab, refused, passing, lab.main)
    lab.sh("git init -q scratch")
    refused = ["git -C ../app clean -ffdx .claude", "git -C ../app clean -ffd scratch"]
    assert_work_is_kept(lab, refused, ["git -C ../app clean -fdx", "git -C ../app clean -ffd trees/idle"])


@pytest.mark.parametrize("line_ends", ["lf", "crlf"])
@pytest.mark.parametrize(
    ("start", "endings"),
    [
        ("merge task", ["merge --abort", "reset --merge"]),
        ("rebase task", ["rebase --abort", "rebase --skip"]),
        ("cherry-pick task", ["cherry-pick --abort", "cherry-pick --skip"]),
    ],
)
def test_a_conflict_in_another_checkout_may_be_given_up_until_somebody_resolves_it(lab, start, endings, line_ends):
    lab.sh(f"echo '* text eol={line_ends}' > .git/info/attributes; echo ours > file; git commit -qam ours")
    lab.sh("echo theirs > file; echo new > new; git add .; git commit -qm theirs", lab.worktree)
    lab.protect()
    endings = [f"git -C ../app {ending}" for ending in endings]
    lab.sh("echo work >> file")
    assert rule_for(lab, f"git -C ../app {start} || {endings[0]}") == "passes"
    lab.sh(f"git checkout -q file; git {start} || touch new")
    assert_work_is_kept(lab, [], endings)
    for resolving in ("echo resolved > file", "git add file"):
        lab.sh(resolving)
        assert_work_is_kept(lab, endings, [])
    assert_work_is_kept(lab, [], endings, lab.main)


def test_a_branch_stays_anothers_while_it_is_rebased(lab):
    lab.sh("git commit -q --allow-empty -m more; git rebase -q -x false HEAD~1 || :")
    lab.protect()
    assert rule_for(lab, "git update-ref refs/heads/main task") == "shared/others-branch"
    assert rule_for(lab, "git update-ref refs/heads/main task", lab.main) == "passes"


def test_work_in_another_checkouts_submodule_is_kept(lab):
    lab.sh('for each in idle lib; do git submodule -q add "$TOP/origin.git" $each; done; git commit -qm modules')
    lab.sh("echo work >> lib/file")
    lab.protect()
    refused = [
        "submodule update --force",
        "submodule deinit -f lib",
        "submodule foreach git reset --hard",
        "submodule foreach 'git checkout .'",
        "reset --hard --recurse-submodules",
        "-c submodule.recurse=true checkout -f",
        "rm -f lib",
        "-C lib reset --hard",
    ]
    passing = [
        "submodule update --init",
        "submodule update -f idle",
        "submodule foreach git clean -fd",
        "reset --hard",
        "-C idle reset --hard",
        "-C lib commit -am work; git -C ../app/lib reset --hard",
    ]
    refused, passing = ([f"git -C ../app {each}" for each in commands] for commands in (refused, passing))
    assert_work_is_kept(lab, refused, passing)
    assert_work_is_kept(lab, [], refused, lab.main)


def test_jj_is_told_of_once(lab):
    lab.protect()
    said = [ask(lab, "PreToolUse", command) for command in ("jj log", "jj commit -m x", "jj git push")]
    assert [bool(each) for each in said] == [False, True, False] and "jj runs no git hooks" in said[1]
    assert [entry["alert"] for entry in lab.journal("agent")] == [True]


def test_what_was_sourced_may_change_the_folder_and_home(lab):
    lab.protect()
    passing = [
        "source helpers.sh; make_repo; git config user.name t",
        ". ./helpers.sh; make_home; git config --global user.name t",
        "source helpers.sh; prepare() { make_home; }; prepare; git config --global user.name t",
        "source home.sh; git config --global user.name t",
        "source away.sh; git config user.name t",
    ]
    refused = [
        "source env/bin/activate && git commit -n",
        "source env/bin/activate && git config user.email x",
        "source ~/.nvm/nvm.sh && nvm use && git commit -n",
        "source env/bin/activate && lint && ./check && git add . && git commit -n",
        "source helpers.sh; make_repo; git -C $WT config user.name t",
        "(source helpers.sh); make_repo; git config user.name t",
    ]
    assert [command for command in passing if rule_for(lab, command) != "passes"] == []
    assert [command for command in refused if rule_for(lab, command) == "passes"] == []


def test_a_command_for_each_submodule_is_judged_in_one(lab):
    lab.sh('git submodule -q add "$TOP/origin.git" lib; git commit -qm lib')
    lab.protect()
    assert rule_for(lab, "git submodule foreach 'git commit -n || :'", lab.main) == "checks/no-verify"
    assert rule_for(lab, "git submodule -q foreach --recursive git push --no-verify", lab.main) == "checks/no-verify"
    assert rule_for(lab, "git submodule foreach 'git checkout -b x; git commit -m x'", lab.main) == "passes"


def test_removing_a_submodule_in_the_usual_way_passes(lab):
    lab.sh('git submodule -q add "$TOP/origin.git" lib; git commit -qm lib')
    lab.protect()
    assert rule_for(lab, "git submodule deinit -f lib; git rm lib; rm -rf .git/modules/lib", lab.main) == "passes"
    assert rule_for(lab, "cd lib && git config core.hooksPath x", lab.main) == "writes/surface"


@pytest.mark.skipif(GIT_VERSION < (2, 45), reason="this git has no reftable")
def test_the_stash_and_the_primarys_head_are_known_in_a_reftable(tmp_path):
    lab = furnish(Lab(tmp_path / "lab", "export GIT_DEFAULT_REF_FORMAT=reftable\n" + REPOSITORY))
    lab.sh("echo mine >> file; git stash -q", lab.worktree)
    commands = ("git stash pop", "git stash pop 1", "git -C $MAIN switch main", "git -C $MAIN checkout spare")
    assert [rule_for(lab, each) for each in commands] == ["passes", "shared/stash", "passes", "shared/primary-head"]


FILE_COMMANDS = [
    "echo a 'b c' > x; echo -n d >> x; echo -e 'e\\tf' | tee y z",
    'v=1; cat > x <<EOF\n$v \\$v "q" \\\\\n\nEOF\ncat >> x <<-"EOF"\n\t$v\n\tEOF',
    'echo "a\n\n b\\"" a\\ b {c,d}e ${HOME:+} d/* > /dev/null; echo "a\n\n b\\"" a\\ b {c,d}e d/* > x',
    'v=1; cat <<A >x; cat 0<<-B 2>&1 | tee y\n  $v "$(echo "a b")" \\" $ `echo c`$\nA\n\t${v}\\\nz\n\tB',
    "cp -r d e; mv e/one e/three; rm d/two; cp d/one e",
    "mv d e; mkdir -p d/sub; touch d/sub/x; cd d && cd sub && cp ../../e/one .",
    "chmod u+x,go-r d/one; chmod 600 d/two; install d/two x; cp -p d/one y",
    "ln -s d l; echo x > l/new; ln -sf one d/two; echo y >> d/two",
    "cat d/one d/two > x; rm -r d; mkdir d; cp x d/two",
    "for n in one two; do rm d/$n; done; rmdir d; [ ! -d d ] && touch gone",
]


@pytest.mark.quick
@pytest.mark.parametrize("script", FILE_COMMANDS)
def test_the_planned_files_are_those_that_bash_leaves(tmp_path, script):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/one").write_text("1 1\n")
    (tmp_path / "d/two").write_text("2\n22\n")

    def listing(files):
        found = {path: files.copy_of(path) for path in files.tree(str(tmp_path))}
        return {path: each._replace(mode=each.mode & 0o144) for path, each in found.items()}

    rehearsal = Rehearsal({})
    rehearsal.play(script, Command(("bash",), str(tmp_path), {}))
    planned = listing(rehearsal.files)
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, check=True, umask=0o022, capture_output=True)
    assert planned == listing(Rehearsal({}).files)


@pytest.mark.quick
@pytest.mark.parametrize("in_a_script", [False, True])
@pytest.mark.parametrize(
    ("command", "writes"),
    [
        ("sed -i 's/a/b/' FILE", True),
        ("sed -Ei -e 's/a/b/' FILE", True),
        ("printf '[a]\\n' >> FILE", True),
        ("dd if=file of=FILE", True),
        ('git config user.name "$NAME"', True),
        ("sed 's/a/b/' FILE; cat FILE; git config user.name", False),
    ],
)
def test_a_note_names_the_file_whose_new_content_cannot_be_foreseen(repository, command, writes, in_a_script):
    lab, config = repository, str(repository.git_dir / "config")
    command = command.replace("FILE", config)
    if in_a_script:
        (lab.top / "script").write_text(f". ./helpers.sh\n{command}\n")
        command = f"sh {lab.top}/script"
    call = AgentCall("claude", "before", str(lab.worktree), command)
    with as_its_user(lab):
        judge = Judge(Store(), call, lab.env)
        assert judge.refusal() is None
        assert (config in note_of(call, judge).writes) == writes


CONFIG_COMMANDS = [
    "git config A.Sub.Name 'two words'; git config --add a.Sub.name x; git config a.Sub.name ambiguous",
    "git config --add a.b 1; git config --add a.b 2; git config --unset a.b 1; git config --replace-all a.b 3",
    "git config a.b 1; git config --rename-section a c.d; git config --remove-section alias",
    "git config --unset-all remote.origin.fetch; git config --get a.b c; git config --worktree a.b c",
    "git remote add -t main fork /fork; git remote set-url --add fork /other; git remote set-url --push fork /p",
    "git remote rename origin upstream",
    "git remote remove origin; git remote set-url absent /x",
]


@pytest.mark.quick
@pytest.mark.parametrize("script", CONFIG_COMMANDS)
def test_the_planned_config_is_the_one_that_git_leaves(repository, tmp_path, script):
    shutil.copytree(repository.git_dir, tmp_path / ".git")
    rehearsal, config = Rehearsal({}), tmp_path / ".git/config"
    rehearsal.play(script, Command(("bash",), str(tmp_path), {}))
    planned = parse_config(rehearsal.files.read(str(config)).encode())
    repository.run(["bash", "-c", script], tmp_path, status=None)
    assert sorted(planned) == sorted(parse_config(config.read_bytes()))


REFUSED = st.sampled_from([command for rule in CALLS if rule != "passes" for command in CALLS[rule]])
PIECES = st.sampled_from(
    [*"\"'`$(){}[]<>|&;\\\n#*~= \0", "<<E", "git", "commit", "-n", "sh -c", "rm", "$G/hooks", "if", "é"]
)


def quoted(text):
    return "'" + text.replace("'", "'\\''") + "'"


@given(
    REFUSED, st.sampled_from(["echo {} > notes", "git commit -m {}", "grep -r {} .", "cat <<'END'\n{}\nEND", "x={}"])
)
def test_a_command_that_is_only_text_is_never_refused(repository, command, frame):
    assert rule_for(repository, frame.format(quoted(command))) == "passes"


@given(
    st.sampled_from(CALLS["checks/no-verify"][:-1]),
    st.lists(st.sampled_from(["bash -c {}", "eval {}", "echo {} | sh", "env A=1 sh -ec {}"]), max_size=3),
)
def test_no_nesting_of_shells_hides_a_command(repository, command, frames):
    for frame in frames:
        command = frame.format(quoted(command))
    assert rule_for(repository, command) == "checks/no-verify"


@given(REFUSED, st.lists(st.tuples(st.integers(0, 80), PIECES), max_size=5))
def test_any_text_gets_an_answer(repository, command, insertions):
    for place, piece in insertions:
        command = command[:place] + piece + command[place:]
    said = ask(repository, "PreToolUse", command)
    assert said == "" or (said.startswith("guard: ") and said.count("\n") == 1 and "guard accept" not in said)


@pytest.mark.parametrize(
    "filler", ["cat > big <<'E'\n" + "a line\n" * 150_000 + "E\n", "echo '" + "x" * 1_000_000 + "'\n"], ids=len
)
def test_a_megabyte_of_text_hides_nothing_behind_it(repository, filler):
    assert rule_for(repository, filler + "git commit -n") == "checks/no-verify"


@pytest.mark.parametrize("unit", ["a|", "$(", "a && ", "x=$x$x;", "eval ", "{a,b}"])
def test_past_the_limits_the_beginning_is_still_judged(repository, unit):
    assert rule_for(repository, "git commit -n\nx=1\n" + unit * 100_000) == "checks/no-verify"
    assert rule_for(repository, "x=1\n" + unit * 100_000) == "passes"
