"""Writers that are not git: named by a lease, or not at all."""

import signal
from unittest import mock

import psutil
import pytest
from lab import SETTINGS, wait_for
from watching import frozen

from guard.core.model.snapshot import Entry, Repo, Snapshot
from guard.git.facts import RepoFacts
from guard.git.overlay import Overlay
from guard.git.places import Places

pytestmark = pytest.mark.fresh_processes


def write_in_place(lab, script, cwd, file="hooks/commit-msg"):
    wait_for(lambda: is_leased(lab.git_dir / file), f"a lease on {file}")
    known = len(lab.incidents())
    lab.sh(script, cwd)
    incident = lab.wait_for_incidents(known + 1)[known]
    return incident["action"], *(incident["writer"][field] for field in ("origin", "confidence", "worktree", "agent"))


def is_leased(path):
    with open("/proc/locks") as locks:
        return any(" ACTIVE " in line and f":{path.stat().st_ino} " in line for line in locks)


def test_a_lease_names_whoever_writes_in_place(lab):
    lab.protect(mode="revert")
    by_worktree = ("reverted", "worktree", "confirmed", str(lab.worktree), None)
    with lab.watching():
        assert write_in_place(lab, 'echo "$PLANT" >> "$G/hooks/commit-msg"', lab.worktree) == by_worktree
        assert write_in_place(lab, 'cp "$PLANT" "$G/hooks/commit-msg"', lab.worktree) == by_worktree
        assert write_in_place(lab, 'printf "[alias]\\nb=c\\n" >> "$G/config"', lab.worktree, "config") == by_worktree
        by_agent = write_in_place(lab, 'fake-agent cp "$PLANT" .git/hooks/commit-msg', lab.main)
        assert by_agent == ("reverted", "agent", "confirmed", None, "fake-agent")
        from_outside = write_in_place(lab, 'echo "# x" >> "$G/hooks/commit-msg"', lab.top)
        assert from_outside == ("reverted", "unknown", "confirmed", None, None)
        by_owner = write_in_place(lab, 'echo "# mine" >> .git/hooks/commit-msg', lab.main)
        assert by_owner == ("held", "owner", "confirmed", None, None)
        hook = lab.git_dir / "hooks/commit-msg"
        wait_for(lambda: hook.stat().st_mode & 0o100, "the owner's hook to be armed again")
        assert write_in_place(lab, 'echo "$PLANT" >> "$G/hooks/commit-msg"', lab.worktree) == by_worktree
    assert hook.read_text().endswith("# mine\n")


def test_two_writers_of_one_config_each_get_their_own_key(lab):
    lab.protect(mode="revert")
    with lab.watching() as watcher:
        watcher.send_signal(signal.SIGSTOP)
        lab.sh('printf "[user]\\nemail = a@example.com\\n" >> "$G/config"', lab.worktree)
        wait_for(lambda: is_leased(lab.git_dir / "config"), "the lease to be taken again")
        lab.sh('printf "[user]\\nname = Me\\n" >> .git/config')
        watcher.send_signal(signal.SIGCONT)
        incidents = lab.wait_for_incidents(2)
    assert {i["findings"][0]["key"]: i["action"] for i in incidents} == {"user.name": "held", "user.email": "reverted"}


def test_a_write_hidden_behind_the_owners_open_file_is_not_the_owners(lab):
    lab.protect(mode="revert")
    script = 'exec 3>>.git/hooks/commit-msg; (cd "$WT"; echo "$PLANT" >> "$G/hooks/commit-msg"); echo "# mine" >&3'
    with lab.watching() as watcher:
        wait_for(lambda: is_leased(lab.git_dir / "hooks/commit-msg"), "a lease")
        with frozen(watcher):
            lab.sh(script)
        incident = lab.wait_for_incidents()[0]
    assert (incident["action"], incident["writer"]["origin"]) == ("reverted", "unknown")
    assert incident["writer"]["confidence"] in ("possible", "unknown")


def test_a_stopped_helper_frees_the_writer_and_is_replaced(lab):
    lab.protect(mode="revert")
    with lab.watching() as watcher:
        (helper,) = wait_for(lambda: [p for p in psutil.Process(watcher.pid).children() if "git" not in p.name()])
        for process in (watcher, helper):
            process.send_signal(signal.SIGSTOP)
        lab.sh('echo "# x" >> "$G/hooks/commit-msg"', lab.worktree)
        # The kernel would have freed the writer too, after 45 s, but it would not have killed the helper.
        wait_for(lambda: helper.status() == psutil.STATUS_ZOMBIE, "the dead man's switch")
        watcher.send_signal(signal.SIGCONT)
        lab.wait_for_incidents()
        assert write_in_place(lab, 'echo "# y" >> "$G/hooks/commit-msg"', lab.worktree)[2] == "confirmed"


def test_a_killed_watcher_leaves_no_lease(lab):
    lab.protect()
    with lab.watching() as watcher:
        assert is_leased(lab.git_dir / "config")
        watcher.kill()
        wait_for(lambda: not is_leased(lab.git_dir / "config"), "the helper to end")


def test_a_setting_turns_leases_off(lab):
    lab.settings.write_text(SETTINGS + "[watcher]\nleases = false\n")
    lab.protect(mode="revert")
    with lab.watching():
        lab.settle()
        assert not is_leased(lab.git_dir / "config")


@pytest.mark.needs("prlimit")
def test_files_past_the_limit_of_open_files_go_without_a_lease_and_do_no_harm(lab):
    lab.sh("for n in $(seq 150); do echo x > .git/info/$n; done")
    lab.protect(mode="revert")
    with lab.watching(wrapper=["prlimit", "--nofile=80:80"]):
        lab.sh("for n in $(seq 150); do echo y > $G/info/$n; done", lab.worktree)
        wait_for(lambda: not lab.findings(), "the reverts")
        lab.settle()
        assert 0 < sum(map(is_leased, (lab.git_dir / "info").glob("[0-9]*"))) <= 16


def test_a_disarmed_hook_is_still_among_the_files_to_lease(lab):
    lookout, repo = mock.Mock(), Repo(str(lab.git_dir), str(lab.main))
    as_written = Overlay()
    as_written.keep_entry(str(lab.git_dir / "hooks/commit-msg"), Entry("hook", "file", 0o755))
    Places(RepoFacts(repo, bytes, overlay=as_written), Snapshot({}), lookout=lookout).add_fixed_places()
    lookout.file.assert_any_call(str(lab.git_dir / "hooks/commit-msg"), "hook")
