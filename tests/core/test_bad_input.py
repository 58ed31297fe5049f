"""What no git directory should hold gives a finding or a clear error: no traceback, no hang, nothing lost."""

import os
from pathlib import Path

import pytest
from lab import tool, wait_for, write_script
from surface_cases import PRELUDE, files_of

from guard.core.model.snapshot import (
    MAX_FILE_BYTES,
    MAX_FOLDER_BYTES,
    MAX_FOLDER_DEPTH,
    MAX_FOLDER_ENTRIES,
    MAX_TEXT_BYTES,
)

PLACES = [
    *("hooks/commit-msg", "hooks/pre-push", "hooks", "config", "config.worktree", "extra", "info", "info/exclude"),
    *("info/sparse-checkout", "remotes", "objects/info/alternates", "commondir"),
    *(f"worktrees/app-task/{name}" for name in ("config.worktree", "commondir", "gitdir")),
]
ODDITIES = {
    "fifo": 'mkfifo "$P"',
    "link-to-a-device": 'ln -s /dev/zero "$P"',
    "link-loop": 'ln -s "$P" "$P"',
    "link-to-a-persons-file": 'ln -s "$TOP/precious/notes" "$P"',
    "link-to-a-persons-folder": 'ln -s "$TOP/precious" "$P"',
    "past-the-size-limit": f'truncate -s {MAX_FILE_BYTES + 1} "$P"',
}


def surface_of(lab):
    return {path: state for path, state in files_of(lab).items() if "guard-quarantine" not in path}


@pytest.mark.parametrize("oddity", ODDITIES)
def test_an_oddity_in_any_place_is_found_and_undone(lab, direct, oddity):
    lab.sh('git config include.path extra; mkdir "$TOP/precious"; echo mine > "$TOP/precious/notes"')
    direct.protect()
    approved = surface_of(lab)
    for place in PLACES:
        if (oddity, place) == ("past-the-size-limit", "info/sparse-checkout"):
            continue  # git's own bookkeeping is not read
        lab.sh(f'P="$G/{place}"; rm -rf "$P"; {ODDITIES[oddity]}')
        assert place in direct.severities()
        direct.restore()
        assert direct.severities() == {}, place
        assert surface_of(lab) == approved, place


def test_a_folder_in_place_of_a_file_is_moved_away_with_all_it_holds(lab, direct):
    direct.protect()
    approved = surface_of(lab)
    lab.sh('for p in config info/exclude commondir; do rm -f "$G/$p"; mkdir "$G/$p"; echo $p > "$G/$p/inner"; done')
    assert direct.severities() == {"config": "critical", "commondir": "critical", "info/exclude": "high"}
    direct.restore()
    assert surface_of(lab) == approved
    assert {kept.read_text() for kept in lab.home.rglob("inner")} == {"config\n", "info/exclude\n", "commondir\n"}


def test_a_device_as_a_hook_is_not_opened(lab, direct):
    direct.protect()
    if not lab.holds('mknod "$G/hooks/pre-push" c 1 5'):
        pytest.skip("this user may not make devices")
    assert [finding.new.kind for finding in direct.findings()] == ["device"]
    direct.restore()
    assert not os.path.lexists(lab.git_dir / "hooks/pre-push")


@pytest.mark.parametrize(
    "act",
    [
        'chmod 000 "$G/hooks/commit-msg"',
        'cp "$PLANT" "$G/hooks/pre-push"; chmod 111 "$G/hooks/pre-push"',
        'cp "$PLANT" "$G/hooks/pre-push"; chmod 100 "$G/hooks"',
        'cp "$PLANT" "$G/hooks/pre-push"; chmod 555 "$G/hooks"',
        'hook "$G/hooks/sub/x"; chmod 555 "$G/hooks/sub"',
        'hook "$G/hooks/sub/x"; chmod 000 "$G/hooks/sub"',
        'git config core.pager "$PLANT"; chmod 000 "$G/config"',
        'echo "*" >> "$G/info/exclude"; chmod 444 "$G/info"',
    ],
)
def test_what_guard_may_not_read_or_write_is_found_and_undone(lab, act):
    lab.obey_permissions()
    lab.protect()
    approved = surface_of(lab)
    lab.sh(PRELUDE + act)
    assert lab.findings()
    lab.guard("restore")
    assert surface_of(lab) == approved


def test_folders_that_are_kept_read_only_are_repaired_and_stay_so(lab):
    lab.obey_permissions()
    lab.sh('chmod 555 "$G/hooks"')
    lab.protect()
    lab.sh('chmod u+w "$G/hooks"; cp "$PLANT" "$G/hooks/pre-push"; git config core.pager x; chmod 555 "$G/hooks" "$G"')
    lab.guard("restore")
    assert not (lab.git_dir / "hooks/pre-push").exists() and not lab.holds("git config core.pager")
    assert {(lab.git_dir / name).stat().st_mode & 0o777 for name in (".", "hooks")} == {0o555}


def test_odd_names_and_values_are_shown_as_text_and_come_back(lab):
    lab.protect()
    names = [b"\xff\xfe", b"a\nb", b"\x1b[2J", b"-rf", b"$(x)", b"x" * 255, "\u202e".encode()]
    paths = [lab.git_dir / "hooks" / os.fsdecode(name) for name in names]
    for path in paths:
        path.write_bytes(b"\x1b]0;title\x07\xff\n")
    config = lab.git_dir / "config"
    config.write_bytes(tampered := config.read_bytes() + b'[alias "\xff\x1b"]\n\tx = \xfe\x1b[0m\n')

    assert len(lab.findings()) == len(names) + 1
    as_text = [r"\xff\xfe", r"a\nb", r"\x1b[2J", "-rf", "$(x)", "x" * 255, r"\u202e"]
    for command, status in (("verify", 1), ("diff", 1), ("restore", 0), ("log", 0)):
        done = lab.guard(command, status=status)
        assert (done.stdout + done.stderr).replace("\n", "").isprintable()
        shown = [name for name in as_text if f"hooks/{name}" in done.stdout]
        assert shown == as_text or (command == "log" and shown), command  # the log names only the first few
    assert not any(path.exists() for path in paths)
    lab.guard("accept", "--yes", lab.incidents()[-1]["id"])
    assert all(path.exists() for path in paths) and config.read_bytes() == tampered


def test_a_chain_of_links_longer_than_pythons_stack(lab, direct):
    direct.protect()
    for number in range(1500):
        (lab.top / f"tmp/{number}").symlink_to(str(number + 1))
    (lab.git_dir / "hooks/pre-push").symlink_to(lab.top / "tmp/0")
    (lab.worktree / ".git").write_text(f"gitdir: {lab.top}/tmp/0\n")
    assert direct.severities() == {"hooks/pre-push": "critical", "/app-task/.git": "critical"}
    direct.restore()
    assert direct.severities() == {}


@pytest.mark.parametrize("damage", ["[broken\n", "<<<<<<< HEAD\n", '[a]\nb = "open\n', "[a]\nb = \\q\n", "\0\0\0"])
def test_routine_changes_outlive_a_config_that_git_rejects(lab, direct, damage):
    direct.protect()
    lab.sh("git branch -q --track next origin/main; git config core.pager x")
    config = lab.git_dir / "config"
    config.write_text(config.read_text() + damage)
    assert direct.severities() == {"config": "high"}
    direct.restore()
    assert lab.holds("git config branch.next.merge && git config remote.origin.url && ! git config core.pager")


@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        ("git config include.path config", "cycle"),
        ('mkfifo "$G/extra"; git config include.path extra', "FIFO"),
        ('echo "[broken" >> "$G/config"', "cannot parse"),
        ('ln -s pre-push "$G/hooks/pre-push"', "loop"),
        (f'truncate -s {MAX_FILE_BYTES + 1} "$G/hooks/pre-push"', "limits"),
    ],
)
def test_a_blind_spot_cannot_be_approved(lab, setup, cause):
    lab.sh(setup)
    assert cause in lab.guard("protect", "--yes", "--no-gate", status=3).stderr


def test_an_include_cycle_is_undone_here_and_in_the_global_config(lab, direct):
    lab.sh("git config include.path extra")
    direct.protect()
    lab.sh(
        r"""printf '[include]\npath = config\n' > "$G/extra"; printf '[include]\npath = .gitconfig\n' >> ~/.gitconfig"""
    )
    assert direct.severities() == {"extra include.path": "critical", "/home/.gitconfig include.path": "critical"}
    direct.restore()
    lab.sh("git status")


@pytest.mark.parametrize(
    "trap",
    [
        'mkfifo "$G/objects/info/alternates"',
        "mkfifo .githooks/.gitignore",
        'mkfifo "$TOP/run/fifo"; git config core.excludesFile "$TOP/run/fifo"',
        'echo "* filter=x" > "$G/info/attributes"; git config filter.x.clean "$PLANT"',
        'git config core.fsmonitor "$PLANT"',
        'cp "$PLANT" "$G/hooks/post-index-change"; cp "$PLANT" "$G/hooks/reference-transaction"',
    ],
)
def test_asking_git_about_tracked_hooks_neither_waits_nor_runs_anything(lab, direct, monkeypatch, trap):
    lab.sh(PRELUDE + "tracked_hooks")
    direct.protect()
    lab.sh(f'echo more >> .githooks/commit-msg; cp "$PLANT" git; {trap}')
    monkeypatch.chdir(lab.main)
    monkeypatch.setenv("PATH", ".:" + lab.env["PATH"])
    # A wait for git would be caught as a failure of git's, so it has to be seen here.
    monkeypatch.setattr("subprocess.TimeoutExpired.__init__", lambda *_, **__: pytest.fail("git hung"))
    direct.restore()
    assert direct.severities() == {"/app/.githooks/commit-msg": "low"}


def test_what_is_planted_at_guards_temporary_names_does_not_stop_or_steer_a_revert(lab, direct):
    direct.protect()
    lab.sh("""echo mine > "$TOP/notes"; git config core.pager x; echo x >> "$G/hooks/commit-msg"
              mkdir -p "$G/.config.guard-tmp/x"; ln -s "$TOP/notes" "$G/hooks/.commit-msg.guard-tmp"
              ln -s "$TOP/notes" "$G/config.lock" """)
    direct.restore()
    assert direct.severities() == {} and (lab.top / "notes").read_text() == "mine\n"


def test_a_link_above_an_approved_folder_is_reported_and_not_written_through(lab, direct):
    lab.sh(PRELUDE + 'hook "$TOP/team/hooks/pre-push"; git config core.hooksPath "$TOP/team/hooks"')
    direct.protect()
    lab.sh(PRELUDE + 'hook "$TOP/other/hooks/mine"; rm -r "$TOP/team"; ln -s other "$TOP/team"')
    before = files_of(lab)
    assert direct.severities()["/team/hooks"] == "critical"
    lab.guard("restore", status=1)
    assert files_of(lab) == before


def test_a_hook_of_100_mb_is_approved_checked_and_restored(lab, direct):
    hook = lab.git_dir / "hooks/pre-push"
    lab.sh(f'truncate -s 100M "{hook}"; chmod +x "{hook}"')
    direct.protect()
    assert direct.severities() == {}
    lab.sh(f'printf x | dd of="{hook}" bs=1 seek=90000000 conv=notrunc status=none')
    assert direct.severities() == {"hooks/pre-push": "critical"}
    direct.restore()
    lab.sh(f'cmp -n 100M "{hook}" /dev/zero')


def test_ten_thousand_new_upstreams_are_routine_and_outlive_a_revert(lab, direct):
    direct.protect()
    config = lab.git_dir / "config"
    upstreams = (f'[branch "b{n}"]\n\tremote = origin\n\tmerge = refs/heads/b{n}\n' for n in range(10_000))
    config.write_text(routine := config.read_text() + "".join(upstreams))
    lab.sh("git config core.hooksPath /dev/null")
    assert direct.severities() == {"config core.hookspath": "critical"}
    direct.restore()
    assert config.read_text() == routine


@pytest.mark.parametrize(
    ("path", "act"),
    [
        ("hooks/pre-push", f'truncate -s 1T "$P" 2>/dev/null || truncate -s {MAX_FILE_BYTES + 1} "$P"'),
        ("config", f'truncate -s {MAX_TEXT_BYTES + 1} "$P"'),
        ("hooks", f'cd "$P"; seq {MAX_FOLDER_ENTRIES} | xargs touch'),
        ("hooks", f'cd "$P"; seq {MAX_FOLDER_BYTES // MAX_FILE_BYTES + 1} | xargs truncate -s {MAX_FILE_BYTES}'),
        ("hooks", f'mkdir -p "$P/{"x/" * MAX_FOLDER_DEPTH}"'),
    ],
    ids=["hook", "config", "entries", "bytes", "depth"],
)
def test_past_a_limit_it_is_reported_unread_and_moved(lab, direct, path, act):
    direct.protect()
    approved = surface_of(lab)
    lab.sh(f'P="$G/{path}"; {act}')
    inode = (lab.git_dir / path).stat().st_ino
    assert [(f.path, f.new.kind, f.new.digest) for f in direct.findings()] == [(path, "oversize", "")]
    direct.restore()
    assert surface_of(lab) == approved
    assert Path(lab.incidents()[-1]["moved"][path]).stat().st_ino == inode


def test_the_watcher_undoes_oddities_too(lab, direct):
    direct.protect(mode="revert")
    approved = {path: state for path, state in surface_of(lab).items() if path.startswith(str(lab.git_dir))}
    with lab.watching():
        for place in ("hooks/commit-msg", "config", "info/exclude"):
            for make in ODDITIES.values():
                lab.sh(f'P="$TOP/run/odd"; {make}; mv -T "$P" "$G/{place}"')
                wait_for(lambda: not direct.findings(), f"a revert of {make} at {place}")
    assert approved.items() <= surface_of(lab).items()


@pytest.mark.parametrize(
    "addition",
    [
        b"[a]\n" + b"k=1\n" * 200_000,
        b"[a]\nk=" + b"x" * 12_000_000 + b"\n",
        b"[a]\nk=" + b"xxxxxxxx\\\n" * 20_000 + b"\n",
        b'[a "' + b"x" * 60_000 + b'"]\n' + b"k=1\n" * 1000,
    ],
    ids=["keys", "value", "continued value", "section name"],
)
def test_a_config_past_the_limits_is_not_parsed_but_reverted_and_kept(lab, direct, addition):
    direct.protect()
    config = lab.git_dir / "config"
    approved = config.read_bytes()
    config.write_bytes(tampered := b"\xef\xbb\xbf" + addition + approved + b"[core]\nhooksPath=/dev/null\n")
    (finding,) = direct.findings()
    assert (finding.severity, finding.new.kind) == ("critical", "oversize") and "64 KiB a line" in finding.reason
    direct.restore()
    assert config.read_bytes() == approved
    assert [path.read_bytes() == tampered for path in (lab.data / "quarantine").iterdir()] == [True]


@pytest.mark.parametrize(
    "lines",
    [[f"k{n}=1" for n in range(2001)], ["pager=cat"] * 2001, [f"k{n}={'x' * 60_000}" for n in range(5)]],
    ids=["keys", "values", "bytes"],
)
def test_too_many_changes_to_a_config_are_one_finding_that_is_reverted_and_comes_back(lab, direct, lines):
    direct.protect()
    config = lab.git_dir / "config"
    approved = config.read_text()
    config.write_text(tampered := approved + "\n".join(["[core]", *lines, ""]))
    assert direct.severities() == {"config": "critical"}
    (incident,) = direct.restore()
    assert config.read_text() == approved
    direct.accept(incident)
    assert config.read_text() == tampered and direct.severities() == {}


def test_a_git_that_gives_no_answer_makes_no_hook_look_harmless(lab, direct):
    lab.sh(PRELUDE + "tracked_hooks; echo .githooks/pre-push >> .git/info/exclude")
    direct.protect()
    lab.sh(PRELUDE + "hook .githooks/pre-push")
    assert direct.severities() == {"/app/.githooks/pre-push": "critical"}
    write_script(lab.top / "bin/git", f'case "$*" in *ls-files*) exit 124;; esac; exec {tool("git")} "$@"')
    assert direct.severities() == {"/app/.githooks/pre-push": "critical"}


def test_a_restore_in_an_ascii_locale_repeats_no_header(lab):
    lab.protect()
    lab.sh("git config branch.zoë.remote origin")
    routine = (lab.git_dir / "config").read_bytes()
    lab.sh("git config core.hooksPath elsewhere")
    lab.guard("restore", env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
    assert (lab.git_dir / "config").read_bytes() == routine
