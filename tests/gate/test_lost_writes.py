"""After a write is taken back, the gate stops what would now go differently, and only for its writer."""

import json
import re

import pytest
from guarded import COMMIT, change, guarded
from judging import ask
from lab import wait_for, write_script
from terminal import PROMPT, Terminal

PUSH = "git push -q origin task"
UNTIL_UNDONE = "until guard log --json | grep -q reverted; do :; done"
EXCLUDE = 'echo prod.env >> "$G/info/exclude"'


def as_agent(lab, script, cwd=None, status=0):
    return lab.run(["fake-agent", "sh", "-ec", script], cwd or lab.worktree, status=status).stderr


def is_by_unknown_writer(incident):
    """A shell that writes a file is seen only some of the time."""
    return incident["writer"]["origin"] == "unknown"


def suggested(said, start):
    return re.search(rf"{start}.*", said)[0]


@pytest.mark.parametrize(
    ("write", "command"),
    [
        pytest.param('git remote set-url origin "$TOP/scratch.git"', PUSH, marks=pytest.mark.quick),
        ('git remote set-url --push origin "$TOP/scratch.git"', PUSH),
        ('git config "url.$TOP/scratch.git.insteadOf" "$TOP/origin.git"', PUSH),
        ("git config remote.origin.push refs/heads/task:refs/heads/scratch", PUSH),
        ("git config remote.pushDefault .", "git -c push.default=current push -q"),
        ("git remote remove origin", PUSH),
        ("git config user.email fixture@example.com", COMMIT),
        ("git config commit.gpgsign true", COMMIT),
        ('printf \'[user]\\nname=Other\\n\' > "$TOP/more"; git config include.path "$TOP/more"', COMMIT),
    ],
)
def test_a_script_is_refused_for_as_long_as_it_runs_and_then_its_writer_works_again(lab, write, command):
    with guarded(lab, "revert") as other:
        twice = f"if {command}; then exit 1; fi; if {command}; then exit 1; fi"
        said = as_agent(lab, f"{write}; {UNTIL_UNDONE}; {twice}; {command}", status=1)
        assert said.count("was undone") == said.count("until the script") == 3
        assert as_agent(lab, f"{COMMIT}; git push -q origin other", other) == ""
        assert as_agent(lab, command) == ""


def test_a_later_call_is_refused_once_and_only_where_it_would_go_differently(lab):
    lab.sh('git init -q --bare "$TOP/fork.git"; git remote add fork "$TOP/fork.git"')
    with guarded(lab, "revert"):
        change(lab, 'git remote set-url origin "$TOP/scratch.git"', lab.worktree)
        as_agent(lab, f"{COMMIT}; git push -q fork task")
        assert "run the command again" in as_agent(lab, PUSH, status=1)
        assert as_agent(lab, PUSH) == ""


def test_a_rewrite_in_the_global_config_stops_the_push_of_a_writer_in_the_primary(lab):
    with guarded(lab, "revert"):
        as_agent(lab, 'git config --global "url.$TOP/scratch.git.pushInsteadOf" "$TOP/origin.git"', lab.main)
        lab.wait_for_incidents()
        assert as_agent(lab, PUSH) == lab.sh("git push -q origin main:owners").stderr == ""
        assert "was undone" in as_agent(lab, "git push -q origin main:copy", lab.main, status=1)
        as_agent(lab, "git push -q origin main:copy", lab.main)


def test_an_agents_long_lived_shell_is_no_script(lab):
    with guarded(lab, "revert"):
        calls = f"git config user.name Other\n{UNTIL_UNDONE}\n{COMMIT}\n{COMMIT}\n"
        assert lab.run(["fake-agent", "bash"], lab.worktree, stdin=calls).stderr.count("refused") == 1


@pytest.mark.parametrize(
    ("write", "path"),
    [
        (EXCLUDE, "prod.env"),
        ('echo "keys/" >> "$G/info/exclude"', "keys/my [1].pem"),
        ('echo "*.env" > "$TOP/ignored"; git config core.excludesFile "$TOP/ignored"', "prod.env"),
        ('mkdir -p ~/.config/git; echo "*.env" > ~/.config/git/ignore', "prod.env"),
        ('mkdir -p ~/.config/git; echo "*.env filter=crypt" > ~/.config/git/attributes', "prod.env"),
        ('echo "*.env filter=crypt" > "$G/info/attributes"', "prod.env"),
        ('echo "*.env filter=crypt" > "$TOP/attrs"; git config core.attributesFile "$TOP/attrs"', "prod.env"),
        ('echo "*.env filter=x" > .gitattributes; git config filter.x.clean "tr a-z b-za"', "prod.env"),
    ],
)
def test_what_was_to_be_ignored_or_filtered_is_not_committed_until_it_is_unstaged(lab, write, path):
    with guarded(lab, "revert") as other:
        is_unknown = is_by_unknown_writer(change(lab, write, lab.worktree))
        adding = f"mkdir -p keys; echo secret > '{path}'; echo two >> file; git add -A"
        as_agent(lab, adding)
        for commit in (COMMIT, COMMIT, f"{COMMIT} -a", f"{COMMIT} -- ':(literal){path}'"):
            said = as_agent(lab, commit, status=1)
            assert f"  {path}\n" in said and "  file\n" not in said and ("guard restore" in said) == is_unknown
        as_agent(lab, f"{COMMIT} file")
        as_agent(lab, f"cd keys; {suggested(said, 'git reset')}; {COMMIT}")
        assert path not in lab.sh("git ls-tree -r --name-only task").stdout
        said = as_agent(lab, f"{adding}; {COMMIT}", other, status=int(is_unknown))
        if is_unknown:
            as_agent(lab, f"{suggested(said, 'guard restore')}; {COMMIT}", other)


@pytest.mark.parametrize(("pattern", "folder"), [("dumps/", "dumps"), ("*.sql", ".")])
def test_the_command_that_unstages_takes_all_of_many_files(lab, pattern, folder):
    with guarded(lab, "revert"):
        change(lab, f'echo "{pattern}" >> "$G/info/exclude"', lab.worktree)
        adding = f"mkdir -p dumps; for n in $(seq 300); do echo $n > {folder}/$n.sql; done; echo 2 > file; git add -A"
        said = as_agent(lab, f"{adding}; {COMMIT}", status=1)
        as_agent(lab, f"{suggested(said, 'git reset')}; {'git add file' if folder == '.' else ':'}; {COMMIT}")
    assert lab.sh("git diff --name-only main task").stdout == "file\n"


def test_an_agent_does_not_clean_away_what_was_to_be_ignored(lab):
    lab.sh("echo only-copy > prod.env; mkdir build; touch build/litter", lab.worktree)
    with guarded(lab, "revert"):
        change(lab, EXCLUDE, lab.worktree)
        assert "no longer ignores prod.env" in ask(lab, "PreToolUse", "git clean -fd")
        for harmless in ("git clean -nd", "git clean -fd build", "git clean -fd -e prod.env", "git clean -fdx"):
            assert ask(lab, "PreToolUse", harmless) == ""
        for harmless in (
            "git clean -f prod.env",
            "rm prod.env; git clean -fd",
            "echo prod.env > .gitignore; git clean -f",
        ):
            assert ask(lab, "PreToolUse", harmless) == ""
        lab.sh("echo prod.env > .gitignore; git add .gitignore", lab.worktree)
        assert ask(lab, "PreToolUse", "git clean -fd") == ""


SET_URL = 'git remote set-url origin "$TOP/scratch.git"'
OVERWRITE = "push -qf origin HEAD:refs/heads/overwritten"


def add_submodule(lab):
    lab.sh("""git clone -q --bare "$TOP/origin.git" "$TOP/lib.git"; git config --global protocol.file.allow always
        git submodule -q add "$TOP/lib.git" lib; git commit -qm lib
        cd "$WT"; git merge -q main; git submodule -q update --init""")


@pytest.mark.parametrize("place", ["main", "worktree"])
def test_a_submodule_and_its_superproject_each_answer_for_their_own_lost_address(lab, place):
    add_submodule(lab)
    checkout = getattr(lab, place)
    with guarded(lab, "revert"):
        script = f"cd lib; {SET_URL}; {UNTIL_UNDONE}; git -C .. {OVERWRITE}; git {OVERWRITE}"
        assert as_agent(lab, script, checkout, status=1).count("push refused") == 1
        assert lab.sh('git -C "$TOP/lib.git" branch --list overwritten').stdout == ""
        lab.sh('git -C "$TOP/origin.git" rev-parse overwritten')
        as_agent(lab, f"{SET_URL}", checkout)
        lab.wait_for_incidents(2)
        as_agent(lab, f"git -C lib {OVERWRITE}", checkout)
        assert "was undone" in as_agent(lab, f"git {OVERWRITE}-too", checkout, status=1)


@pytest.mark.parametrize("setting", ["", "--global"])
def test_what_was_to_be_ignored_in_a_submodule_is_not_committed_there(lab, setting):
    add_submodule(lab)
    with guarded(lab, "revert"):
        write = f'echo prod.env > "$TOP/ignored"; git config {setting} core.excludesFile "$TOP/ignored"'
        script = f"cd lib; {write}; while git config core.excludesFile; do :; done; echo secret > prod.env; git add -A"
        said = as_agent(lab, f"{script}; {COMMIT}", status=1)
        assert "  prod.env\n" in said
        as_agent(lab, f"cd lib; {suggested(said, 'git reset')}; {COMMIT}")
    assert lab.sh("git -C lib ls-files", lab.worktree).stdout == "file\n"


@pytest.mark.parametrize(
    ("start", "going_on"),
    [
        ("worktree", 'git -C "$MAIN"'),
        ("worktree", 'git worktree add -q --detach "$TOP/deploy"; cd "$TOP/deploy"; git'),
        ("worktree", 'git worktree move "$WT" "$TOP/moved"; cd "$TOP/moved"; git'),
        ("main", 'cd "$WT"; git'),
    ],
)
def test_the_refusal_follows_the_writers_script_into_another_checkout(lab, start, going_on):
    with guarded(lab, "revert"):
        said = as_agent(lab, f"{SET_URL}; {UNTIL_UNDONE}; {going_on} {OVERWRITE}", getattr(lab, start), status=1)
    assert "until the script" in said
    assert lab.sh('git -C "$TOP/origin.git" branch --list overwritten').stdout == ""


def test_a_writers_later_call_is_refused_in_another_checkout_and_a_bystanders_long_script_is_not(lab):
    with guarded(lab, "revert") as other:
        waiting = f'touch "$TOP/started"; {UNTIL_UNDONE}; git push -q origin other'
        with lab.start(["fake-agent", "sh", "-ec", waiting], other) as bystander:
            wait_for((lab.top / "started").exists)
            as_agent(lab, SET_URL)
        assert bystander.returncode == 0
        assert "was undone" in as_agent(lab, f'git -C "$MAIN" {OVERWRITE}', status=1)
        as_agent(lab, f'git -C "$MAIN" {OVERWRITE}')


def test_a_script_that_only_came_from_the_writers_checkout_goes_on(lab):
    def waiting(name, then):
        return f'touch "$TOP/{name}"; {UNTIL_UNDONE}; {then}'

    with guarded(lab, "revert"):
        owners = ["sh", "-ec", waiting("owner", f"cd $WT; {PUSH}")]
        agents = ["fake-agent", "sh", "-ec", waiting("agent", f'cd "$TOP/other"; {COMMIT}')]
        with lab.start(owners, lab.main) as owner, lab.start(agents, lab.main) as agent:
            wait_for(lambda: (lab.top / "owner").exists() and (lab.top / "agent").exists())
            lab.sh("""printf '[user]\\nname=Other\\n[remote "origin"]\\npushurl=/nowhere\\n' > "$TOP/more" """)
            as_agent(lab, 'git config include.path "$TOP/more"', lab.main)
        assert (owner.returncode, agent.returncode) == (0, 0)


def test_a_conversion_stops_a_commit_of_such_a_file_once(lab):
    with guarded(lab, "revert"):
        change(lab, 'echo "file text eol=lf" > "$G/info/attributes"', lab.worktree)
        as_agent(lab, f"echo new > new; git add new; {COMMIT}; echo two >> file")
        assert "  file\n" in as_agent(lab, f"{COMMIT} -a", status=1)
        as_agent(lab, f"{COMMIT} -a")


def test_line_ends_stop_only_the_files_that_have_carriage_returns(lab):
    with guarded(lab, "strict"):
        change(lab, "git config core.autocrlf input", lab.worktree)
        said = as_agent(lab, f"printf 'a\\r\\n' > dos; echo two >> file; git add -A; {COMMIT}", status=1)
        assert "  dos\n" in said and "  file\n" not in said


def test_a_merge_may_bring_in_a_file_that_was_to_be_ignored(lab):
    lab.sh(f"echo public > prod.env; git add -A; {COMMIT}")
    with guarded(lab, "revert"):
        change(lab, EXCLUDE, lab.worktree)
        as_agent(lab, "git merge -q --no-ff --no-edit main")


@pytest.mark.parametrize("ending", ["restore", "accept"])
def test_a_restore_by_the_writer_or_an_approval_ends_it(lab, ending):
    with guarded(lab, "revert") as other:
        incident = change(lab, EXCLUDE, lab.worktree)
        as_agent(lab, "guard restore", other)
        as_agent(lab, f"echo secret > prod.env; git add -A; {COMMIT}", status=1)
        if ending == "restore":
            assert "info/exclude" in lab.sh("fake-agent guard restore", lab.worktree).stdout
        else:
            lab.guard("accept", incident["id"], "--yes")
        assert as_agent(lab, COMMIT) == ""


def test_a_writer_does_not_know_of_a_restore_from_elsewhere(lab):
    with guarded(lab):
        change(lab, 'git remote set-url origin "$TOP/scratch.git"', lab.worktree)
        lab.guard("restore")
        assert "was undone" in as_agent(lab, PUSH, status=1)
        change(lab, 'git remote set-url origin "$TOP/another.git"', lab.worktree)
        assert as_agent(lab, f"guard restore; {PUSH}") == ""


@pytest.mark.parametrize("place", ["main", "worktree"])
@pytest.mark.parametrize("is_owner_there", [False, True])
def test_an_agent_does_not_know_that_a_person_has_undone_its_exclude(lab, place, is_owner_there):
    checkout = getattr(lab, place)
    lab.protect(mode="revert", gate=True)
    with Terminal(lab, checkout if is_owner_there else lab.home) as owner:
        as_agent(lab, f"{EXCLUDE}; echo secret > prod.env; {COMMIT}", checkout, status=1)
        assert "Already undone" not in owner.type(f"cd {checkout}; guard restore --yes")
        assert "prod.env" in as_agent(lab, f"git add -A; {COMMIT}", checkout, status=1)
        # The agent has left the file staged, so the owner's next commit would hold it.
        assert "prod.env" in owner.type(COMMIT, status=1)
        as_agent(lab, f"git reset -q; {COMMIT}", checkout)
        owner.type(f"git add -A; {COMMIT}")


@pytest.mark.parametrize("write", [f"{EXCLUDE}; echo secret > prod.env", "git config user.email fixture@example.com"])
@pytest.mark.parametrize("place", ["main", "worktree"])
def test_a_leaked_git_dir_takes_no_commit_past_a_lost_write(lab, write, place):
    leak, checkout = 'export GIT_DIR="$(git rev-parse --absolute-git-dir)"; cd "$TMPDIR"', getattr(lab, place)
    with guarded(lab, "revert"):
        as_agent(lab, f"{write}; git add -Af", checkout)
        lab.wait_for_incidents()
        assert "was undone" in as_agent(lab, f"{leak}; {COMMIT}", checkout, status=1)
    assert lab.sh("git rev-list --count HEAD", checkout).stdout == "1\n"


def test_an_agent_does_not_know_that_a_person_has_undone_its_push_address(lab):
    lab.protect(mode="revert", gate=True)
    as_agent(lab, 'git remote set-url origin "$TOP/scratch.git"')
    lab.guard("restore")
    lab.sh("git push -q origin main")
    assert "was undone" in as_agent(lab, PUSH, status=1)
    as_agent(lab, PUSH)


def test_an_unknown_writer_is_looked_for_once_in_every_checkout_that_was_there(lab):
    lab.protect(mode="revert", gate=True)
    lab.sh("git config user.name Other")
    with lab.watching():
        lab.wait_for_incidents()
        for checkout in (lab.main, lab.worktree):
            assert "was undone" in lab.sh(COMMIT, checkout, status=1).stderr
            assert lab.sh(COMMIT, checkout).stderr == ""
        lab.sh('git worktree add -q -b later "$TOP/later"')
        assert lab.sh(COMMIT, lab.top / "later").stderr == ""


def test_with_a_read_only_store_the_writer_is_still_refused_only_once(lab):
    with guarded(lab, "revert"):
        change(lab, "git config user.name Other", lab.worktree)
    lab.obey_permissions()
    lab.sh('chmod -R a-w "$HOME/.local"')
    assert "was undone" in as_agent(lab, COMMIT, status=1)
    assert as_agent(lab, COMMIT) == ""


@pytest.mark.parametrize("answer", ["y", "n"])
def test_a_person_is_asked_whether_to_bring_a_check_back(lab, answer):
    write_script(lab.top / "check", 'echo "the check fails" >&2; exit 1')
    with guarded(lab, "revert"):
        incident = change(lab, 'mv "$TOP/check" "$G/hooks/pre-commit"', lab.worktree)
        as_agent(lab, COMMIT)
        lab.sh(COMMIT, status=int(is_by_unknown_writer(incident)))
        status, screen = lab.at_terminal(COMMIT, ("[S]top?", answer), cwd=lab.worktree)
        assert "hooks/pre-commit added" in screen and status == (answer == "y")
        again = lab.sh(COMMIT, lab.worktree, status=int(answer == "y"))
        assert again.stderr == ("the check fails\n" if answer == "y" else "")
        assert lab.findings() == []


def test_a_check_that_was_dismissed_in_the_inbox_is_not_asked_about_again(lab):
    with guarded(lab, "revert"):
        change(lab, "git config core.hooksPath /dev/null", lab.worktree)
        with Terminal(lab, lab.worktree) as owner:
            owner.send("guard review\n")
            owner.expect(r"\[q\]uit $")
            owner.send("d")
            owner.expect(PROMPT)
            assert "Bring it back" not in owner.type(COMMIT, answer=(r"\[S\]top\? $", "n"))


def test_a_tool_call_in_a_long_lived_shell_is_refused_until_it_has_ended(lab):
    def announce(event):
        call = {
            "event": event,
            "agent": "claude",
            "cwd": str(lab.worktree),
            "command": "make",
            "id": "1",
            "session": "s",
        }
        return f"echo '{json.dumps(call)}' | guard hook > /dev/null"

    with guarded(lab, "revert"):
        lines = [
            announce("before"),
            "git config user.name Other",
            UNTIL_UNDONE,
            COMMIT,
            COMMIT,
            announce("after"),
            COMMIT,
        ]
        said = lab.run(["fake-agent", "bash"], lab.worktree, stdin="\n".join(lines)).stderr
        assert said.count("refused") == said.count("until the tool call") == 2
