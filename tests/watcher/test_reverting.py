"""Strict mode wherever the writer is beside the point, so that no verdict hangs on who was seen."""

import contextlib
import mmap
import os
import time
from pathlib import Path

import pytest
from lab import wait_for, write_script
from stores import PLANT_HOOK, PLANT_KEY, baseline_file, store_of
from watching import (
    altered,
    assert_still_reverting,
    frozen,
    subjects,
    wait_for_log,
    wait_until_undone,
    wait_until_unset,
)


@pytest.fixture
def watcher(lab):
    lab.protect(mode="strict", gate=True)
    with lab.watching() as watcher:
        yield watcher


def test_alert_mode_reports_once_and_touches_nothing(lab):
    lab.protect(gate=True)
    with lab.watching():
        lab.sh(PLANT_HOOK, lab.worktree)
        (incident,) = lab.wait_for_incidents()
        lab.sh("touch $G/hooks/pre-commit; git branch -qu origin/main task")
        lab.settle()
    with lab.watching():
        lab.settle()
    assert lab.incidents() == [incident] and (incident["action"], incident["severity"]) == ("alerted", "critical")
    assert os.access(lab.git_dir / "hooks/pre-commit", os.X_OK)


@pytest.mark.quick
def test_revert_is_byte_for_byte_and_accept_brings_the_change_back_for_good(lab, watcher):
    lab.protect(mode="revert", gate=True)
    config = (lab.git_dir / "config").read_bytes()
    lab.sh(PLANT_KEY, lab.worktree)
    wait_until_unset(lab)
    lab.sh(PLANT_HOOK, lab.worktree)
    key, hook = lab.wait_for_incidents(2)
    assert (lab.git_dir / "config").read_bytes() == config and key["action"] == hook["action"] == "reverted"
    for incident in (hook, key):
        lab.guard("accept", incident["id"], "--yes")
    lab.settle()
    assert lab.holds("test -x $G/hooks/pre-commit && git config core.hooksPath") and len(lab.incidents()) == 2


def test_gits_own_work_passes_in_silence_and_survives_a_revert(lab, watcher):
    lab.sh("""git push -qu origin task; git branch -m task renamed; git gc -q; git worktree add -q ../third
        git worktree move ../third ../fourth; git worktree remove ../fourth; git update-server-info""")
    lab.settle()
    assert lab.incidents() == []
    lab.sh(PLANT_KEY)
    wait_until_unset(lab)
    assert lab.holds("git config branch.renamed.merge")


def test_overwritten_config_gets_back_the_routine_values_last_seen_even_after_a_restart(lab):
    lab.protect(mode="strict", gate=True)
    with lab.watching():
        lab.sh("git push -qu origin task")
        lab.settle()
        wait_for(lambda: list(lab.data.glob("seen/*.json")))
    config = (lab.git_dir / "config").read_bytes()
    (lab.git_dir / "config").write_text("[core]\n\tbare = true\n")
    with lab.watching():
        wait_for(lambda: (lab.git_dir / "config").read_bytes() == config)


def test_one_install_is_one_incident(lab):
    # However slow the machine, the installer's steps count as one burst.
    lenient = altered("""
from guard.core.decision import burst
from guard.watcher import progress
progress._QUIET_SECONDS, progress._LONGEST_BURST_SECONDS, burst._BURST_SECONDS = 2, 30, 30""")
    names = ["commit-msg", "post-checkout", "post-merge", "pre-commit", "pre-push"]
    lab.protect(mode="strict", gate=True)
    with lab.watching(wrapper=lenient):
        for name in names:
            (lab.git_dir / "hooks" / name).write_text("#!/bin/sh\nmanager run\n")
            (lab.git_dir / "hooks" / name).chmod(0o755)
        wait_until_undone(lab)
        lab.settle()
    assert len(lab.incidents()) == 1, [(subjects(i), i["writer"]) for i in lab.incidents()]
    (incident,) = lab.wait_for_incidents()
    assert subjects(incident) == [f"hooks/{name}" for name in names]
    assert {finding["new"]["mode"] for finding in incident["findings"]} == {"0755"}


def test_installer_that_rewrites_the_same_hook_raises_nothing(lab):
    # However slow the machine, each rewrite ends within the time that an unfinished file is given.
    lenient = altered("from guard.watcher import progress; progress._UNFINISHED_FILE_SECONDS = 20")
    hook = lab.git_dir / "hooks/commit-msg"
    text = hook.read_text()
    lab.protect(mode="strict", gate=True)
    with lab.watching(wrapper=lenient):
        for _ in range(10):
            hook.unlink()
            hook.write_text(text)
            hook.chmod(0o755)
            hook.write_text(text)
            time.sleep(0.02)
        lab.settle()
    assert lab.incidents() == [] and os.access(hook, os.X_OK)


def test_change_that_keeps_coming_back_is_reverted_and_journalled_each_time(lab, watcher):
    for _ in range(5):
        assert_still_reverting(lab)
    assert [subjects(i) for i in lab.wait_for_incidents(10)] == [["core.hookspath"], ["hooks/pre-commit"]] * 5


def test_hook_rewritten_without_a_pause_is_still_reverted(lab, watcher):
    hook, n = lab.git_dir / "hooks/pre-commit", 0
    deadline = time.monotonic() + 20
    while "reverted" not in lab.watch_log.read_text():
        assert time.monotonic() < deadline
        hook.write_text(f"#!/bin/sh\n# {(n := n + 1)}\n")
        time.sleep(0.01)
    wait_until_undone(lab)


def test_hook_whose_writer_keeps_it_open_is_still_reverted_and_its_later_writes_are_kept(lab, watcher):
    with (lab.git_dir / "hooks/pre-commit").open("w") as hook:
        print("#!/bin/sh\nexit 1", file=hook, flush=True)
        os.fchmod(hook.fileno(), 0o755)
        wait_until_undone(lab)
        print("# the rest", file=hook)
    (incident,) = lab.wait_for_incidents()
    assert Path(incident["moved"]["hooks/pre-commit"]).read_text() == "#!/bin/sh\nexit 1\n# the rest\n"


def test_slowly_written_hook_that_cannot_run_yet_is_kept_whole(lab, watcher):
    lab.sh("(echo one; sleep 2.5; echo two) > $G/hooks/post-merge")
    (incident,) = lab.wait_for_incidents()
    lab.guard("accept", incident["id"], "--yes")
    assert (lab.git_dir / "hooks/post-merge").read_text() == "one\ntwo\n"


@pytest.mark.parametrize(("name", "line"), [("config", "[core]\nfsmonitor = evil\n"), ("hooks/commit-msg", "evil\n")])
def test_write_through_a_hard_link_is_undone_and_the_other_name_left_alone(lab, watcher, name, line):
    guarded, elsewhere = lab.git_dir / name, lab.top / "elsewhere"
    before, mode = guarded.read_text(), guarded.stat().st_mode
    os.link(guarded, elsewhere)
    lab.settle()
    with elsewhere.open("a") as file:
        file.write(line)
    lab.wait_for_incidents()
    assert (guarded.read_text(), guarded.stat().st_mode) == (before, mode)
    assert (elsewhere.read_text(), elsewhere.stat().st_mode) == (before + line, mode)
    wait_for(lambda: lab.findings() == [])


@pytest.mark.parametrize(
    "script",
    [
        "rm -r $G/hooks",
        'cp -a $G/hooks "$TOP/new"; cp "$PLANT" "$TOP/new/pre-push"; mv $G/hooks "$TOP/old"; mv "$TOP/new" $G/hooks',
        'mv $G/hooks "$TOP/old"; ln -s "$TOP/old" $G/hooks',
        'mv $G/hooks "$TOP/old"; touch $G/hooks',
    ],
    ids=["deleted", "swapped", "link", "file"],
)
def test_replaced_hooks_folder_is_put_right_and_watched_again(lab, watcher, script):
    before = sorted(os.listdir(lab.git_dir / "hooks"))
    with frozen(watcher):
        lab.sh(script)
    lab.wait_for_incidents()
    wait_for(lambda: lab.findings() == [])
    assert sorted(os.listdir(lab.git_dir / "hooks")) == before and not (lab.git_dir / "hooks").is_symlink()
    assert not (lab.top / "old").exists() or sorted(os.listdir(lab.top / "old")) == before
    assert_still_reverting(lab)


@pytest.mark.parametrize("is_refreshed", [False, True], ids=["stale", "kept fresh"])
def test_lock_that_never_goes_delays_a_revert_and_is_left_alone(lab, watcher, is_refreshed):
    lock = lab.git_dir / "config.lock"
    with frozen(watcher):
        lab.sh(PLANT_KEY)
        lock.write_text("another's")
    wait_for(lambda: (is_refreshed and lock.touch()) or "hooksPath" not in (lab.git_dir / "config").read_text())
    assert lock.read_text() == "another's"


def test_holding_guards_own_lock_does_not_hold_reverts_off(lab, watcher):
    with store_of(lab).locks.hold(baseline_file(lab).stem):
        lab.sh(PLANT_HOOK)
        wait_for(lambda: not os.access(lab.git_dir / "hooks/pre-commit", os.X_OK))
        assert (lab.git_dir / "hooks/pre-commit").exists()
        wait_until_undone(lab)


@pytest.mark.needs("git-lfs")
def test_routine_hooks_are_left_runnable(lab):
    lab.protect(mode="strict")  # git-lfs installs nothing where the gate's pre-push stands
    with lab.watching():
        lab.sh("git lfs install --local")
        lab.settle()
    assert lab.incidents() == [] and os.access(lab.git_dir / "hooks/pre-push", os.X_OK)


@pytest.mark.parametrize("arrival", ['cp "$PLANT"', 'ln -s "$PLANT"', 'ln "$PLANT"'])
def test_disarming_is_undone_for_a_hook_that_is_not_to_be_reverted_after_all(lab, arrival):
    """The lock keeps the watcher from deciding until the mode has changed."""
    hook = lab.git_dir / "hooks/pre-commit"
    lab.protect(mode="strict", gate=True)
    with lab.watching(), contextlib.ExitStack() as held:
        held.enter_context(store_of(lab).locks.hold(baseline_file(lab).stem))
        lab.sh(f"{arrival} {hook}")
        wait_for(lambda: not os.access(hook, os.X_OK))
        assert os.access(lab.top / "plant", os.X_OK)
        store = store_of(lab)
        (baseline,) = store.sound_repo_baselines()
        store.save_baseline(
            baseline._replace(policy=baseline.policy._replace(mode="alert")), store.keys.approval_key(str)
        )
        held.close()
        wait_for(lambda: os.access(hook, os.X_OK))
    assert not [name for name in os.listdir(hook.parent) if name.startswith(".")]


def test_disarming_is_undone_when_a_hook_is_rewritten_to_what_was_approved(lab):
    # However slow the machine, the first half counts as gone within a moment.
    lenient = altered("from guard.watcher import responder; responder._WORTH_RECORDING_SECONDS = 600")
    hook = lab.git_dir / "hooks/commit-msg"
    approved = hook.read_text()
    lab.protect(mode="strict", gate=True)
    with lab.watching(wrapper=lenient):
        with store_of(lab).locks.hold(baseline_file(lab).stem):
            hook.write_text("#!/bin/sh\n# half of it\n")
            wait_for(lambda: not os.access(hook, os.X_OK))
            hook.write_text(approved)
            wait_for(lambda: os.access(hook, os.X_OK))
        lab.settle()
    assert lab.incidents() == []


def test_hook_that_was_found_and_then_replaced_before_its_revert_is_still_journalled(lab):
    announcing = altered("""
import os
from guard.watcher import responder
real, responder._WORTH_RECORDING_SECONDS = responder.Responder.take_in, 0
def take_in(self, inspection, *rest):
    real(self, inspection, *rest)
    if inspection.findings:
        open(os.environ["TOP"] + "/found", "w").close()
responder.Responder.take_in = take_in
""")
    hook = lab.git_dir / "hooks/pre-commit"
    lab.protect(mode="revert", gate=True)
    with lab.watching(wrapper=announcing):
        with store_of(lab).locks.hold(baseline_file(lab).stem):  # so that the watcher looks, and does not act
            for word in ("first", "second"):
                write_script(lab.top / "staged", f"# {word}")
                (lab.top / "staged").rename(hook)
                wait_for((lab.top / "found").exists, "a look to find it")
        incidents = lab.wait_for_incidents(2)
    assert [(each["action"], each.get("superseded", False), each["diff"][-1]) for each in incidents] == [
        ("alerted", True, "+ # first"),
        ("reverted", False, "+ # second"),
    ]
    assert "first" in lab.guard("diff", incidents[0]["id"]).stdout


def test_fifo_and_oversize_hook_are_moved_away_and_nothing_hangs(lab, watcher):
    with frozen(watcher):
        lab.sh("mkfifo $G/hooks/post-merge; truncate -s 10G $G/hooks/pre-commit")
    (incident,) = lab.wait_for_incidents()
    assert os.path.getsize(incident["moved"]["hooks/pre-commit"]) == 10 << 30
    assert_still_reverting(lab)


def test_global_hooks_path_is_reverted_and_other_global_keys_are_not(lab, watcher):
    lab.sh("git config --global pull.rebase true; git config --global core.hooksPath /dev/null")
    assert subjects(lab.wait_for_incidents()[0]) == ["core.hookspath"]
    assert lab.holds("git config --global pull.rebase && ! git config --global core.hooksPath")


def test_new_worktrees_pointer_and_own_config_are_watched(lab):
    lab.sh("git config extensions.worktreeConfig true")
    lab.protect(mode="strict", gate=True)
    with lab.watching():
        lab.sh("git worktree add -q ../third")
        lab.settle()
        pointer = (lab.top / "third/.git").read_text()
        lab.sh("git config --worktree core.hooksPath /dev/null", lab.top / "third")
        wait_until_undone(lab, "worktrees/third/config.worktree")
        (lab.top / "third/.git").write_text(f"gitdir: {lab.top}/origin.git\n")
        wait_for(lambda: (lab.top / "third/.git").read_text() == pointer)


def test_sweep_finds_a_write_that_raises_no_event(lab):
    lab.protect(mode="strict", gate=True)
    often = altered("from guard.watcher import daemon; daemon._SWEEP_SECONDS = 0.1; daemon._SWEEP_SHARE = 1")
    hook = lab.git_dir / "hooks/commit-msg"
    with hook.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping, lab.watching(wrapper=often):
        mapping[-2:] = b"1\n"
        wait_for_log(lab, "reverted: hooks/commit-msg changed")
    assert hook.read_text().endswith("exit 0\n")


@pytest.mark.parametrize(
    "write",
    ['rm -r "$G/hooks"', """printf '[core]\\nabbrev = 9\\npager = x\\n' >> "$G/config" """],
    ids=["rm", "append"],
)
def test_the_harmless_part_of_a_harmful_write_is_undone_with_it(lab, write):
    lab.protect(mode="revert", gate=True)
    with lab.watching() as watcher:
        with frozen(watcher):
            lab.sh(write, lab.worktree)
        lab.wait_for_incidents()
        lab.settle()
    assert lab.findings() == [] and {incident["action"] for incident in lab.incidents()} == {"reverted"}


def test_a_harmless_key_that_git_set_beside_a_harmful_one_stays(lab):
    lab.protect(mode="revert", gate=True)
    with lab.watching() as watcher:
        with frozen(watcher):
            lab.sh("git config core.abbrev 9; git config core.pager x", lab.worktree)
        lab.wait_for_incidents(2)
    assert [finding["key"] for finding in lab.findings()] == ["core.abbrev"]


def test_in_a_large_repository_a_look_at_the_config_alone_misses_nothing_else(lab):
    lab.sh('for n in $(seq 8); do git submodule -q add "$TOP/origin.git" lib$n; done; git commit -qm libs')
    lab.protect(mode="revert", gate=True)
    with lab.watching() as watcher:
        for number in range(3):
            lab.sh(f"git switch -qc b{number}; git push -qu origin b{number}; git config core.hooksPath x")
            wait_until_unset(lab)
            lab.wait_for_incidents(number + 1)  # or the next push might have read the key
        lab.sh('ln "$G/config" "$TOP/twin"; printf "[core]\\nhooksPath = y\\n" >> "$TOP/twin"', lab.worktree)
        wait_until_unset(lab)
        with frozen(watcher):
            lab.sh('git config core.hooksPath z; cp "$PLANT" "$G/modules/lib3/hooks/pre-commit"')
        wait_until_unset(lab)
        wait_until_undone(lab, "modules/lib3/hooks/pre-commit")
    assert lab.findings() == [] and lab.holds("git config branch.b0.merge && git config branch.b2.merge")


def test_hundreds_of_planted_files_are_all_kept_and_can_be_brought_back(lab):
    lab.protect()
    lab.sh('for n in $(seq 120); do echo "$n" > "$G/hooks/planted-$n"; done')
    lab.guard("restore")
    assert not list(lab.git_dir.glob("hooks/planted-*"))
    lab.guard("accept", "--yes", lab.incidents()[-1]["id"])
    assert sorted(int(path.read_text()) for path in lab.git_dir.glob("hooks/planted-*")) == [*range(1, 121)]


def test_a_sample_that_was_removed_by_itself_does_not_come_back_with_a_hook(lab):
    lab.protect(mode="revert", gate=True)
    with lab.watching() as watcher:
        with frozen(watcher):
            lab.sh('rm "$G/hooks/update.sample"; rm "$G/hooks/commit-msg"')
        lab.wait_for_incidents(2)
    assert [finding["path"] for finding in lab.findings()] == ["hooks/update.sample"]
