"""kill -9 before every step that changes the disk. Each round starts from the same copy of the lab."""

import itertools
import signal

import pytest
from lab import GUARD, wait_for
from stores import store_of, undo
from watching import altered

from guard.engine.inspection import inspect

# Whatever else guard writes is a temporary file, or inside one of SQLite's transactions.
DIES_AT_STEP = """
import itertools, os, sys
steps = itertools.count(1)
def count(event, arguments):
    is_journal = event == "sqlite3.connect" and sys._getframe(1).f_locals.get("write")
    if (is_journal or event in ("os.rename", "os.link", "os.remove")) and next(steps) == {step}:
        os.kill(os.getpid(), 9)
sys.addaudithook(count)
"""
TAMPER = """git config core.fsmonitor offending-key; echo '# offending-edit' >> $G/hooks/commit-msg
printf '#!/bin/sh\\n# offending-hook\\n' > $G/hooks/pre-push; chmod +x $G/hooks/pre-push"""
OFFENDING = ["offending-key", "offending-edit", "offending-hook"]


@pytest.fixture(autouse=True)
def few_files(lab):
    lab.sh("rm $G/hooks/*.sample")


def rounds(lab):
    """Yields a wrapper that dies one step later each time. The caller stops when the command outlives it."""
    lab.sh("mkdir start; cp -a home app app-task start", lab.top)
    for step in itertools.count(1):
        lab.sh("rm -rf home app app-task; cp -a start/* .", lab.top)
        yield step, altered(DIES_AT_STEP.format(step=step))


def after_each_kill(lab, *arguments):
    for step, wrapper in rounds(lab):
        done = lab.run([*wrapper, GUARD, *arguments], status=None)
        if done.returncode != -signal.SIGKILL:
            assert done.returncode == 0 and step > 3, done.stderr
            return
        print(f"killed at step {step}")
        assert_whole(lab)
        yield


def assert_whole(lab):
    assert lab.holds("git config remote.origin.url && test -s $G/hooks/commit-msg")
    store = store_of(lab)
    approvals = [entry for entry in store.journal.entries() if entry["kind"] == "approval"]
    signed = {baseline.digest for baseline in map(store.baseline, store.baselines.names()) if baseline}
    # `unprotect` has one entry for all that it signs.
    assert signed <= {entry.get("baseline") for entry in approvals} or approvals[-1]["command"] == "unprotect"
    store.settings()
    store.journal.check()


def assert_finished(lab):
    store = store_of(lab)
    (baseline,) = store.repo_baselines()
    findings = inspect(store, baseline).findings
    assert not findings, (findings, lab.guard("log").stdout)
    assert [path for path in lab.git_dir.rglob("*") if path.name.endswith((".lock", "guard-tmp"))] == []
    assert store.spool.begun_incidents() == []
    store.journal.check()


def assert_offence_is_kept_and_on_record(lab):
    """As a person would look for it: by the incidents in the log."""
    entries = [entry for entry in store_of(lab).journal.entries() if entry["kind"] == "change"]
    shown = lab.guard("diff", *(entry["id"] for entry in entries)).stdout
    assert [text for text in OFFENDING if text not in shown] == []
    findings = [finding for entry in entries for finding in entry["findings"]]
    assert {finding["path"] for finding in findings} == {"config", "hooks/commit-msg", "hooks/pre-push"}
    assert {finding["new"]["mode"] for finding in findings if finding["path"] != "config"} == {"0755"}


def assert_gate_works(lab):
    lab.sh("git commit -q --allow-empty -m passes", lab.worktree)
    refused = lab.sh('cp "$PLANT" $G/hooks/post-merge; git commit --allow-empty -m no', lab.worktree, status=1)
    assert "hooks/post-merge" in refused.stderr


def protect(lab):
    lab.guard("protect", "--yes", "--mode", "strict")


def test_protect(lab):
    for _ in after_each_kill(lab, "protect", "--yes", "--mode", "strict"):
        protect(lab)
        lab.guard("restore")  # which writes what was signed just before the kill
        assert_finished(lab)
        assert_gate_works(lab)


def test_accept(lab):
    protect(lab)
    lab.sh(TAMPER)
    for _ in after_each_kill(lab, "accept", "--yes"):
        lab.guard("accept", "--yes")
        assert_finished(lab)
        assert lab.holds("git config core.fsmonitor && test -x $G/hooks/pre-push")


def test_accept_that_brings_an_incident_back(lab):
    protect(lab)
    incident = undo(lab, TAMPER)
    for _ in after_each_kill(lab, "accept", incident, "--yes"):
        lab.guard("accept", incident, "--yes")
        assert_finished(lab)
        assert lab.holds("git config core.fsmonitor && test -x $G/hooks/pre-push && grep -q edit $G/hooks/commit-msg")


def test_restore(lab):
    protect(lab)
    config = (lab.git_dir / "config").read_bytes()
    lab.sh(TAMPER)
    for _ in after_each_kill(lab, "restore"):
        lab.guard("restore")
        assert_finished(lab)
        assert_offence_is_kept_and_on_record(lab)
        assert (lab.git_dir / "config").read_bytes() == config


def test_watchers_revert(lab):
    protect(lab)
    lab.sh(TAMPER)
    for step, wrapper in rounds(lab):
        with lab.watch_log.open("w") as log, lab.start([*wrapper, GUARD, "watch"], stderr=log) as watcher:
            wait_for(lambda: watcher.poll() is not None or "reverted" in lab.watch_log.read_text())
            watcher.terminate()
        if watcher.returncode != -signal.SIGKILL:
            assert step > 10
            return
        print(f"killed at step {step}")
        assert_whole(lab)
        with lab.watching():
            wait_for(lambda: not lab.holds("grep -rq offending $G/config $G/hooks"))
        assert_finished(lab)
        assert_offence_is_kept_and_on_record(lab)


def test_key_rotation(lab):
    protect(lab)
    for _ in after_each_kill(lab, "key", "rotate", "--yes"):
        lab.guard("key", "rotate", "--yes")
        assert_finished(lab)
        assert len(list(lab.data.glob("keys/*.key"))) == 2
        assert_gate_works(lab)


def test_unprotect(lab):
    def git_dir():
        # The token goes last, and one that is left does nothing.
        return {p: p.read_bytes() for p in lab.git_dir.rglob("*") if p.is_file() and p.name != "guard-id"}

    before = git_dir()
    protect(lab)
    for _ in after_each_kill(lab, "unprotect", "--yes"):
        lab.guard("unprotect", "--yes", status=None)
        store = store_of(lab)
        assert [store.baseline(name) for name in store.baselines.names()] == [None, None]
        assert git_dir() == before
