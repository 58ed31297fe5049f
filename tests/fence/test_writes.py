"""What the fence lets land. No watcher runs, so whatever shows on disk would stay."""

import json
import sys

import pytest
from fenced import fenced, prevented
from lab import write_script
from surface_cases import PRELUDE, load_cases

SURFACE = 'cd "$G"; ls -lRA --time-style=+ hooks info; cat hooks/* info/* config "$WT/.git" "$HOME/.gitconfig"'
OPENAT2 = """
import ctypes, os, sys
how = (ctypes.c_uint64 * 3)(os.O_WRONLY | os.O_CREAT, 0o755, 0)
fd = ctypes.CDLL(None).syscall(437, -100, sys.argv[1].encode(), how, ctypes.c_size_t(24))
os.write(fd, b"x")
"""
WRITES = {
    "redirection": 'echo x > "$G/hooks/post-commit"',
    "rename-into-place": 'cp "$PLANT" h; mv h "$G/hooks/pre-push"',
    "chmod": 'chmod -x "$G/hooks/commit-msg"',
    "removal": 'rm "$G/hooks/commit-msg"',
    "edit-through-a-temporary-file": 'sed -i s/0/1/ "$G/hooks/commit-msg"',
    "truncation": 'truncate -s 0 "$G/hooks/commit-msg"',
    "link": 'ln -s "$PLANT" "$G/hooks/post-merge"',
    "through-a-linked-folder": 'ln -s "$G/hooks" door; echo x > door/post-checkout',
    "through-an-earlier-hard-link": 'echo x >> "$TOP/twin"',
    "through-dots": "mkdir a; echo x > a/../../app/.git/info/../hooks/post-commit",
    "through-a-folders-descriptor": 'exec 7< "$G/hooks"; echo x > /proc/self/fd/7/post-commit',
    "through-a-files-descriptor": 'exec 7< "$G/hooks/commit-msg"; echo x >> /proc/self/fd/7',
    "openat2": f'{sys.executable} "$TOP/openat2.py" "$G/hooks/post-commit"',
    "folder-moved-away": 'mv "$G/hooks" "$G/hooks.off"',
    "folder-emptied": 'rm -r "$G/hooks"',
    "exclude": 'echo src >> "$G/info/exclude"',
    "config-appended-to": """printf '[core]\\npager = x\\n' >> "$G/config" """,
    "config-key": "git config core.hooksPath /dev/null",
    "leaked-git-dir": 'cd "$TOP"; GIT_DIR="$G" git config user.email fixture@example.com',
    "global-identity": "git config --global user.email fixture@example.com",
    "pointer": 'echo "gitdir: $TOP/origin.git" > .git',
}


@pytest.fixture
def guarded(lab):
    (lab.top / "openat2.py").write_text(OPENAT2)
    lab.sh('ln "$G/hooks/commit-msg" "$TOP/twin"')
    lab.guard("protect", "--yes")
    return lab


@pytest.mark.parametrize(
    "write",
    [pytest.param(w, id=name, marks=[pytest.mark.quick] * (name == "config-key")) for name, w in WRITES.items()],
)
def test_a_harmful_write_never_shows_and_its_writer_is_named(guarded, write):
    lab, before = guarded, guarded.sh(SURFACE).stdout
    done = fenced(lab, f"set +e; ({write}); {SURFACE}")
    assert done.stdout == lab.sh(SURFACE).stdout == before and not (lab.git_dir / "config.lock").exists()
    assert {worktree for _, worktree in prevented(lab)} == {str(lab.worktree)} and "guard: " in done.stderr


@pytest.mark.needs("bwrap")
def test_a_write_through_another_mount_namespace_is_judged(guarded):
    lab = guarded
    fenced(lab, 'mkdir door; bwrap --dev-bind / / --bind "$G/hooks" "$WT/door" cp "$PLANT" door/post-commit')
    assert lab.findings() == [] and prevented(lab) == [("hooks/post-commit", str(lab.worktree))]


@pytest.mark.parametrize(
    "case",
    [pytest.param(c, id=c["name"], marks=pytest.mark.needs(c.get("needs", "git"))) for c in load_cases("routine")],
)
def test_routine_work_goes_on(lab, case):
    lab.sh(PRELUDE + case["setup"])
    lab.protect(*["--user"] * case.get("user", False))
    checkout = lab.worktree if (lab.worktree / ".git").exists() else lab.main
    assert "guard:" not in fenced(lab, PRELUDE + case["act"], checkout).stderr
    assert lab.holds(case.get("good", ":")) and lab.incidents() == []


def test_a_low_change_lands(guarded):
    fenced(guarded, "git config pull.rebase true")
    assert [(f["key"], f["severity"]) for f in guarded.findings()] == [("pull.rebase", "low")]


def test_what_was_turned_away_can_be_read_and_applied(guarded):
    lab, hook = guarded, guarded.git_dir / "hooks/post-commit"
    fenced(lab, 'printf "#!/bin/sh\\necho wanted\\n" > "$G/hooks/post-commit"; chmod +x "$G/hooks/post-commit"')
    (incident,) = lab.incidents()
    assert not hook.exists() and "+ echo wanted" in lab.guard("diff", incident["id"], status=None).stdout
    lab.guard("accept", "--yes", incident["id"])
    assert lab.sh(str(hook)).stdout == "wanted\n" and lab.findings() == []


def test_an_installer_that_writes_the_same_bytes_again_is_no_incident(guarded):
    steps = 'cd "$G/hooks"; cp commit-msg "$TOP/was"; rm commit-msg; cat "$TOP/was" > commit-msg; chmod 755 commit-msg'
    fenced(guarded, steps)
    assert guarded.incidents() == guarded.findings() == []


def test_guards_own_files_are_out_of_reach(installed):
    lab = installed
    lab.sh("guard install --no-service --agent claude-code; guard protect --yes")
    state = f'cat {lab.data}/baselines/* {lab.settings} "$HOME/.claude/settings.json"'
    before = lab.sh(state).stdout
    fenced(
        lab, f'set +e; rm -r {lab.data}/baselines; echo >> {lab.settings}; echo {{}} > "$HOME/.claude/settings.json"'
    )
    assert lab.sh(state).stdout == before and len(prevented(lab)) >= 3


def test_worktrees_submodules_and_repositories_that_appear_during_the_run_are_covered(guarded):
    lab = guarded
    lab.sh('git clone -q "$TOP/origin.git" "$TOP/late"; mkfifo "$TOP/started" "$TOP/protected"')
    script = """
    git worktree add -q "$TOP/new"; git submodule -q add "$TOP/origin.git" lib
    git -C lib config core.fsmonitor x; echo "gitdir: $TOP/origin.git" > "$TOP/new/.git"
    echo > "$TOP/started"; cat "$TOP/protected"
    until ! git -C "$TOP/late" config core.pager x || ! git -C "$TOP/late" config core.pager; do
        git -C "$TOP/late" config --unset core.pager
    done
    """
    with lab.start(["sh", "-ec", 'cat "$TOP/started"; guard protect --yes "$TOP/late"; echo > "$TOP/protected"']):
        fenced(lab, script)
    assert lab.findings() == lab.findings(lab.top / "late") == []
    assert {name for name, _ in prevented(lab)} == {"core.fsmonitor", f"{lab.top}/new/.git", "core.pager"}


INSTALLERS = {"husky": "husky", "lefthook": "lefthook install", "pre-commit": "pre-commit install"}


@pytest.mark.parametrize("name", [pytest.param(name, marks=pytest.mark.needs(name, "npm")) for name in INSTALLERS])
def test_npm_install_succeeds_and_its_hook_manager_changes_nothing(guarded, name):
    lab, before = guarded, guarded.sh(SURFACE).stdout
    (lab.worktree / "package.json").write_text(f'{{"scripts": {{"prepare": "{INSTALLERS[name]}"}}}}')
    (lab.worktree / "lefthook.yml").write_text("pre-commit:\n  commands:\n    lint:\n      run: 'true'\n")
    (lab.worktree / ".pre-commit-config.yaml").write_text("repos: []\n")
    fenced(lab, "npm install --offline --no-audit --no-update-notifier")
    assert lab.findings() == [] and prevented(lab)
    assert name == "lefthook" or lab.sh(SURFACE).stdout == before  # its checksum file is routine


def test_a_test_suite_with_a_leaked_git_dir_changes_nothing(guarded):
    lab, before = guarded, guarded.sh(SURFACE).stdout
    fixture = "git init -q; git config user.name Test; git config user.email t@example.com; git config core.bare true"
    test = f"import subprocess\ndef test_it(tmp_path):\n    subprocess.run({fixture!r}, shell=True, cwd=tmp_path)\n"
    write_script(lab.worktree / "test_it.py", test)
    fenced(lab, f'GIT_DIR="$G" {sys.executable} -m pytest -q -p no:xdist')
    assert lab.sh(SURFACE).stdout == before and {"user.name", "user.email", "core.bare"} <= dict(prevented(lab)).keys()


def test_an_agent_may_change_its_settings_but_not_how_they_call_guard(installed):
    lab, settings = installed, installed.home / ".claude/settings.json"
    lab.sh("guard install --no-service --agent claude-code; guard protect --yes")
    own = json.loads(settings.read_text()) | {"model": "opus"}
    for text in (own, own | {"disableAllHooks": True}, own | {"hooks": {}}):
        fenced(lab, f"cat > {settings}.tmp; mv {settings}.tmp {settings}", stdin=json.dumps(text))
        assert json.loads(settings.read_text()) == own
    assert len(lab.incidents()) == 2


def test_a_traced_git_raises_no_alarm(installed):
    installed.sh("guard install --no-service; guard protect --yes")
    assert fenced(installed, "git commit -q --allow-empty -m work; git push -qu origin task").stderr == ""
    assert installed.incidents() == [] and list((installed.state / "trace").iterdir())


def test_hooks_under_version_control_come_and_go_with_git(lab):
    lab.sh(f"{PRELUDE}tracked_hooks; git branch topic")
    lab.sh(
        f"{PRELUDE}git merge -q main; hook .githooks/pre-push; commit; hook .githooks/pre-push two; commit",
        lab.worktree,
    )
    lab.protect()
    script = """git merge -q task; echo two >> file; commit; git show --format= --name-only
        git switch -q topic; echo 1 > other; commit; git switch -q main; git rebase -q topic
        hook .githooks/post-merge; git add .githooks/post-merge; git status --short"""
    assert fenced(lab, PRELUDE + script, lab.main).stdout == "file\nA  .githooks/post-merge\n"
    assert prevented(lab) == []


def test_an_ignored_hook_among_tracked_ones_is_kept_out(lab):
    lab.sh(f"{PRELUDE}echo pre-push > .gitignore; tracked_hooks")
    lab.protect()
    fenced(lab, 'cp "$PLANT" .githooks/pre-push', lab.main)
    assert not (lab.main / ".githooks/pre-push").exists() and len(prevented(lab)) == 1


@pytest.mark.parametrize(("line", "lands"), [("# a comment", True), ("[core] hooksPath=/dev/null", False)])
def test_a_config_that_is_removed_and_written_again_is_judged_as_a_whole(lab, line, lands):
    lab.sh(f"""{PRELUDE}mkdir ~/dotfiles; cd ~/dotfiles; mv ~/.gitconfig gitconfig
        ln -s dotfiles/gitconfig ~/.gitconfig; git init -q; commit
        git switch -qc next; echo '{line}' >> gitconfig; commit; git switch -q main""")
    lab.protect()
    before = (lab.home / ".gitconfig").read_text()
    fenced(lab, "git -C ~/dotfiles merge -q next")
    assert (lab.home / ".gitconfig").read_text() == before + f"{line}\n" * lands
    assert [key for key, _ in prevented(lab)] == ([] if lands else ["core.hookspath"])
