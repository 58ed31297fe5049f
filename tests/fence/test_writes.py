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
sys.exit(-ctypes.CDLL(None).close(fd))
"""
AT_THE_END_OF_MEMORY = """
import ctypes, mmap, sys
libc, path, pages = ctypes.CDLL(None), sys.argv[1].encode() + bytes(1), mmap.mmap(-1, 2 * mmap.PAGESIZE)
pages[mmap.PAGESIZE - len(path) : mmap.PAGESIZE] = path
end = ctypes.addressof(ctypes.c_char.from_buffer(pages)) + mmap.PAGESIZE
libc.mprotect(ctypes.c_void_p(end), ctypes.c_size_t(mmap.PAGESIZE), 0)
sys.exit(-libc.unlink(ctypes.c_void_p(end - len(path))))
"""
# Takes the execute bits away.
ACCESS_LIST = """
import ctypes, os, struct, sys
call, path, name = sys.argv[1], sys.argv[2], b"system.posix_acl_access"
value = struct.pack("<I" + "HHi" * 3, 2, 1, 6, -1, 4, 4, -1, 0x20, 4, -1)
if call == "setxattrat":
    arguments = struct.pack("PII", ctypes.cast(value, ctypes.c_void_p).value, len(value), 0)
    sys.exit(-ctypes.CDLL(None).syscall(463, -100, path.encode(), 0, name, arguments, ctypes.c_size_t(16)))
try:
    os.setxattr(path if call == "setxattr" else os.open(path, os.O_RDONLY), name, value)
except PermissionError:
    sys.exit(1)
"""
ACCESS_LIST_CALLS = ("setxattr", "fsetxattr", "setxattrat")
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
    "path-at-the-end-of-memory": f'{sys.executable} "$TOP/at_the_end.py" "$G/hooks/commit-msg"',
    "fifo": 'mkfifo "$G/hooks/post-merge"',
    "hard-link-in": 'ln "$PLANT" "$G/hooks/post-merge"',
    "copy-that-keeps-modes": 'cp "$G/hooks/commit-msg" h; chmod -x h; cp -a h "$G/hooks/commit-msg"',
    **{call: f'{sys.executable} "$TOP/access_list.py" {call} "$G/hooks/commit-msg"' for call in ACCESS_LIST_CALLS},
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
    (lab.top / "at_the_end.py").write_text(AT_THE_END_OF_MEMORY)
    (lab.top / "access_list.py").write_text(ACCESS_LIST)
    lab.sh('ln "$G/hooks/commit-msg" "$TOP/twin"')
    lab.guard("protect", "--yes")
    return lab


@pytest.mark.parametrize(
    "write",
    [pytest.param(w, id=name, marks=[pytest.mark.quick] * (name == "config-key")) for name, w in WRITES.items()],
)
def test_a_harmful_write_never_shows_and_its_writer_is_named(guarded, write):
    lab, before = guarded, guarded.sh(SURFACE).stdout
    done = fenced(lab, f'set +e; ({write}); echo $? > "$TOP/status"; {SURFACE}')
    # A shell does not check the close after a redirection.
    assert (lab.top / "status").read_text() != "0\n" or ">" in write
    assert done.stdout == lab.sh(SURFACE).stdout == before and not (lab.git_dir / "config.lock").exists()
    assert {worktree for _, worktree in prevented(lab)} == {str(lab.worktree)} and "guard: " in done.stderr


@pytest.mark.needs("bwrap")
def test_a_write_through_another_mount_namespace_is_judged(guarded):
    lab = guarded
    fenced(lab, 'mkdir door; bwrap --dev-bind / / --bind "$G/hooks" "$WT/door" cp "$PLANT" door/post-commit', status=1)
    assert lab.findings() == [] and prevented(lab) == [("hooks/post-commit", str(lab.worktree))]


@pytest.mark.parametrize(
    "case",
    [pytest.param(c, id=c["name"], marks=pytest.mark.needs(c.get("needs", "git"))) for c in load_cases("routine")],
)
def test_routine_work_goes_on(lab, case):
    lab.sh(PRELUDE + case["setup"])
    lab.protect(*["--user"] * case.get("user", False))
    checkout = lab.worktree if (lab.worktree / ".git").exists() else lab.main
    # One case plays git-annex, and only that program may take this step.
    act = case["act"].replace("rm .git; ln -s", 'cp /bin/rm "$TOP/git-annex"; "$TOP/git-annex" .git; ln -s')
    assert "guard:" not in fenced(lab, PRELUDE + act, checkout).stderr
    assert lab.holds(case.get("good", ":")) and lab.incidents() == []


def test_a_low_change_lands(guarded):
    fenced(guarded, "git config pull.rebase true")
    assert [(f["key"], f["severity"]) for f in guarded.findings()] == [("pull.rebase", "low")]


def test_what_was_turned_away_can_be_read_and_applied(guarded):
    lab, hook = guarded, guarded.git_dir / "hooks/post-commit"
    write_script(lab.worktree / "wanted", "echo wanted")
    fenced(lab, 'cp wanted "$G/hooks/post-commit"', status=1)
    (incident,) = lab.incidents()
    assert not hook.exists() and "+ echo wanted" in lab.guard("diff", incident["id"], status=None).stdout
    lab.guard("accept", "--yes", incident["id"])
    assert lab.sh(str(hook)).stdout == "wanted\n" and lab.findings() == []


def test_an_edit_in_place_is_kept_as_the_change_to_its_file(guarded):
    fenced(guarded, 'sed -i s/0/1/ "$G/hooks/commit-msg"', status=4)
    assert prevented(guarded) == [("hooks/commit-msg", str(guarded.worktree))]


def test_the_same_bytes_may_be_written_again_but_the_hook_may_not_be_removed_first(guarded):
    fenced(guarded, 'cd "$G/hooks"; cp commit-msg "$TOP/was"; cat "$TOP/was" > commit-msg; chmod 755 commit-msg')
    assert guarded.incidents() == []
    assert "guard allow -- rm commit-msg" in fenced(guarded, 'cd "$G/hooks"; rm commit-msg', status=1).stderr
    assert guarded.findings() == [] and "guard allow" in guarded.incidents()[0]["fix"]


def test_a_call_that_the_kernel_refuses_anyway_is_no_incident(guarded):
    fenced(guarded, 'cd "$G/hooks"; ! (echo x > new/); ! unlink commit-msg/; ! mkdir commit-msg; ! rmdir ../hooks')
    assert guarded.incidents() == []


def test_a_hard_link_out_of_the_surface_is_refused(guarded):
    assert "Refused a hard link" in fenced(guarded, 'ln "$G/config" twin', status=1).stderr


@pytest.mark.parametrize("size", ["1K", "1G"])
def test_a_file_that_may_not_be_moved_in_stays_where_it_was(guarded, size):
    fenced(guarded, f'truncate -s {size} only-copy; mv only-copy "$G/hooks/post-merge"', status=1)
    assert (guarded.worktree / "only-copy").exists() and guarded.findings() == [] and prevented(guarded)


@pytest.mark.parametrize(
    "steps",
    [
        'git remote add u "$TOP/origin.git"; git fetch -q u; git remote rename u v; git remote remove v',
        "git remote set-branches origin main; git remote set-branches origin '*'",
        'git worktree add -q "$TOP/a"; git worktree move "$TOP/a" "$TOP/b"; rm -r "$TOP/b"; git worktree prune',
        """sed -i '1i # a comment' "$G/info/exclude"; grep -q 'a comment' "$G/info/exclude" """,
    ],
)
def test_a_programs_middle_steps_pass(guarded, steps):
    assert fenced(guarded, steps).stderr == "" and guarded.incidents() == guarded.findings() == []


def test_every_close_of_a_kept_out_copy_fails_and_lets_its_file_go(guarded):
    code = """if 1:
        import os
        for n in range(20):
            fd = os.open(os.environ["G"] + "/hooks/post-commit", os.O_WRONLY | os.O_CREAT)
            try:
                os.close(fd)
            except PermissionError:
                print(fd)"""
    assert fenced(guarded, f"{sys.executable} -c '{code}'").stdout == "1000\n" * 20


def test_a_shells_write_is_on_record_before_its_next_program_starts(guarded):
    script = f'echo src >> "$G/info/exclude"; ls {guarded.data}/snapshots'
    assert guarded.incidents() == [] and fenced(guarded, script).stdout.split(".")[0] == guarded.incidents()[0]["id"]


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
    git -C lib config core.fsmonitor x || :; echo "gitdir: $TOP/origin.git" > "$TOP/new/.git"
    echo > "$TOP/started"; cat "$TOP/protected"
    ! git -C "$TOP/late" config core.pager x
    """
    with lab.start(["sh", "-ec", 'cat "$TOP/started"; guard protect --yes "$TOP/late"; echo > "$TOP/protected"']):
        fenced(lab, script)
    assert lab.findings() == lab.findings(lab.top / "late") == []
    assert {name for name, _ in prevented(lab)} == {"core.fsmonitor", f"{lab.top}/new/.git", "core.pager"}


PROJECT = """
printf 'pre-commit:\\n  commands:\\n    lint:\\n      run: "true"\\n' > lefthook.yml
echo 'repos: []' > .pre-commit-config.yaml
"""
INSTALLERS = {"husky": "husky", "lefthook": "lefthook install", "pre-commit": "pre-commit install"}


def needing_their_programs(installers):
    return [pytest.param(command, id=name, marks=pytest.mark.needs(name)) for name, command in installers.items()]


@pytest.mark.parametrize("install", needing_their_programs(INSTALLERS))
def test_a_first_install_leaves_the_surface_untouched_and_says_why(guarded, install):
    lab, before = guarded, guarded.sh(SURFACE).stdout
    done = fenced(lab, PROJECT + install, status=None)
    assert done.returncode or install == "husky"  # which only prints git's error
    assert "guard: Kept out" in done.stderr and prevented(lab) and lab.findings() == []
    assert lab.sh(f'rm -f "$G/info/lefthook.checksum"; {SURFACE}').stdout == before


@pytest.mark.parametrize("install", needing_their_programs(INSTALLERS | {"git-lfs": "git lfs install --local"}))
def test_installing_again_what_is_approved_works(lab, install):
    lab.sh(PROJECT + install)
    # With or without the fence, git-lfs will not install over a hook that has the gate's line.
    lab.protect(mode="revert", gate="lfs" not in install)
    done = fenced(lab, f"{install}; git commit -q --allow-empty -m work", lab.main)
    assert "Kept out" not in done.stderr and lab.incidents() == lab.findings() == []


@pytest.mark.needs("lefthook")
def test_lefthook_cannot_uninstall_itself(lab):
    lab.sh(PROJECT + "lefthook install")
    lab.guard("protect", "--yes")
    fenced(lab, "lefthook uninstall", lab.main, status=None)
    assert lab.findings() == [] and ("hooks/pre-commit", None) in prevented(lab)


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
        fenced(
            lab, f"cat > {settings}.tmp; mv {settings}.tmp {settings}", stdin=json.dumps(text), status=int(text != own)
        )
        assert json.loads(settings.read_text()) == own
    assert len(lab.incidents()) == 2


def test_a_traced_git_raises_no_alarm(installed):
    installed.sh("guard install --no-service; guard protect --yes --mode alert")
    work = "git commit -q --allow-empty -m work; git push -qu origin task"
    assert fenced(installed, work).stderr == ""
    with installed.watching(wrapper=["sh", "-c", 'shift; exec guard "$@"', "sh"]):
        assert fenced(installed, f'{work}; echo x > "{installed.state}/trace/mine"').stderr == ""
    assert installed.incidents() == []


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
    fenced(lab, 'cp "$PLANT" .githooks/pre-push', lab.main, status=1)
    assert not (lab.main / ".githooks/pre-push").exists() and len(prevented(lab)) == 1


def test_a_checkout_cannot_remove_the_global_config(lab):
    lab.sh(f"""{PRELUDE}mkdir ~/dotfiles; cd ~/dotfiles; mv ~/.gitconfig gitconfig
        ln -s dotfiles/gitconfig ~/.gitconfig; git init -q; commit
        git switch -qc next; echo '[core] hooksPath=/dev/null' >> gitconfig; commit; git switch -q main""")
    lab.protect()
    before = (lab.home / ".gitconfig").read_text()
    assert "guard allow -- git" in fenced(lab, "git -C ~/dotfiles merge -q next", status=None).stderr
    assert (lab.home / ".gitconfig").read_text() == before
