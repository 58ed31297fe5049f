import json
import os
import time

import pytest
from stores import PLANT_HOOK, PLANT_KEY, baseline_at, baseline_file, kept_contents, sql, store_of, undo

from guard.core.errors import DamagedStoreError
from guard.core.model.snapshot import Entry
from guard.core.records.settings import Settings
from guard.engine.inspection import inspect
from guard.engine.restore import restore
from guard.store.open_findings import load_seen, save_seen
from guard.store.pruning import prune

DAY = 86_400
TINY = 0.001


@pytest.fixture
def store(lab):
    lab.protect()
    return store_of(lab)


def prune_after(store, days, **settings):
    return prune(store, Settings(**settings), time.time() + days * DAY)


def come_back(lab, store, times, text=lambda n: "again"):
    """The ids of that many reverts of one hook."""
    ids = []
    for n in range(times):
        (lab.git_dir / "hooks/pre-push").write_text(f"#!/bin/sh\n# {text(n)}\n")
        (lab.git_dir / "hooks/pre-push").chmod(0o755)
        ids += [entry["id"] for entry in restore(store, baseline_at(store, str(lab.main))).entries]
    return ids


def is_kept(lab, text):
    return any(text in content for content in kept_contents(lab).values())


def test_nothing_goes_from_a_young_store_within_its_limit(lab, store):
    store.journal.mark_reviewed(come_back(lab, store, 3))
    assert prune_after(store, 89) == (0, 0, 0, 0)


@pytest.mark.quick
def test_old_reviewed_incident_goes_with_its_contents_and_quarantine(lab, store):
    lab.sh("echo reviewed-text > $G/hooks/pre-push; mkfifo $G/hooks/pipe; guard restore")
    (incident,) = lab.incidents()
    lab.guard("diff", incident["id"])
    assert is_kept(lab, b"reviewed-text") and os.listdir(store.quarantine)
    assert prune_after(store, 91).snapshots == 1
    assert not is_kept(lab, b"reviewed-text") and not os.listdir(store.quarantine)
    assert store.snapshots.names() == [] and store.journal.reviewed() == set()
    assert [entry["kind"] for entry in lab.journal()] == ["prune"]
    lab.guard("log", "--check")


def test_baseline_can_still_be_restored_after_the_hardest_pruning(lab, store):
    before = (lab.git_dir / "config").read_bytes()
    assert prune_after(store, 5000, keep_days=1, keep_megabytes=TINY).excess > 0
    lab.sh("rm -r $G/hooks $G/info; echo > $G/config; guard restore")
    assert (lab.git_dir / "config").read_bytes() == before and lab.findings() == []


def test_unreviewed_incident_outlives_its_journal_entry(lab, store):
    incident = undo(lab, f"{PLANT_KEY}; echo precious > $G/hooks/pre-push")
    lab.sh("mkfifo $G/hooks/pipe; guard restore")
    prune_after(store, 5000, keep_megabytes=TINY)
    assert lab.incidents() == []
    first, second = map(json.loads, lab.guard("log", "--unreviewed", "--json").stdout.splitlines())
    assert first["id"] == incident and os.path.lexists(second["moved"]["hooks/pipe"])
    assert second["moved"]["hooks/pipe"] in lab.guard("diff", second["id"]).stdout
    lab.guard("accept", incident[:6], "--yes")
    assert (lab.git_dir / "hooks/pre-push").read_text() == "precious\n"
    assert lab.guard("log", "--unreviewed", "--json").stdout == ""


def test_reviewed_incident_stays_while_its_finding_stands(lab, store):
    lab.sh(f"{PLANT_HOOK}; guard verify", status=1)
    (incident,) = lab.incidents()
    lab.guard("diff", incident["id"])
    prune_after(store, 5000, keep_megabytes=TINY)
    lab.guard("accept", incident["id"], "--yes")
    assert lab.findings() == []


def test_contents_of_the_seen_note_stay(lab, store):
    lab.sh("git push -qu origin task", lab.worktree)
    baseline = baseline_at(store, str(lab.main))
    save_seen(store, baseline, seen := inspect(store, baseline).snapshot)
    prune_after(store, 5000, keep_megabytes=TINY)
    assert load_seen(store, baseline) == seen


def test_contents_of_an_interrupted_revert_stay(lab, store):
    incident = undo(lab, "echo precious > $G/hooks/pre-push")
    os.rename(store.snapshots.path(incident), store.spool.incidents.path(incident))
    prune_after(store, 5000, keep_megabytes=TINY)
    assert is_kept(lab, b"precious")


def test_contents_that_nothing_names_stay_for_an_hour(lab, store):
    entry = Entry("hook", "file").holding(b"on its way")
    store.contents.keep(entry, "", {entry.digest: b"on its way"})
    assert prune_after(store, 59 / 1440, keep_megabytes=TINY).contents == 0
    assert prune_after(store, 61 / 1440, keep_megabytes=TINY).contents == 1


def test_content_kept_again_at_the_last_moment_is_not_discarded(lab, store):
    entry = Entry("hook", "file").holding(b"old")
    store.contents.keep(entry, "", {entry.digest: b"old"})
    os.utime(store.contents.path(entry.digest), (0, 0))
    store.contents.keep(entry, "", {})
    store.contents.discard(entry.digest, time.time() - 3600)
    assert store.contents.read(entry.digest) == b"old"


def test_size_limit_takes_the_oldest_first_and_no_more_than_it_must(lab, store):
    ids = come_back(lab, store, 5, lambda n: f"{n}" * 500_000)
    store.journal.mark_reviewed(ids)
    assert prune_after(store, 1, keep_megabytes=1.5).excess == 0
    assert store.snapshots.names() == sorted(ids[3:])
    assert "was pruned" in lab.guard("diff", ids[0], status=3).stderr


def test_change_that_comes_back_for_ever_leaves_the_store_bounded(lab, store):
    ids = []
    for _ in range(4):
        ids += come_back(lab, store, 8)
        store.journal.append("watcher", detail="in between")
        ids += come_back(lab, store, 4)
        prune_after(store, 0, keep_megabytes=TINY)
        entries = list(store.journal.entries())
        assert store.snapshots.names() == [ids[-1]]
        assert [entry["id"] for entry in entries if entry["kind"] == "change"] == [ids[0], ids[-1]]
        assert sum(entry.get("repeats", 0) for entry in entries) == len(ids) - 2
        assert store.journal.check()[0] == len(entries)
    assert len(lab.journal("watcher")) == 4
    lab.guard("accept", ids[0], "--yes")
    assert "again" in (lab.git_dir / "hooks/pre-push").read_text()
    prune_after(store, 100)
    assert store.journal.check()[0] == 1


def test_changes_that_differ_are_no_repeats(lab, store):
    ids = come_back(lab, store, 3, str)
    for _ in range(2):
        lab.sh("truncate -s 300M $G/hooks/huge; guard restore")
    prune_after(store, 5000, keep_megabytes=TINY)
    assert set(ids) < set(store.snapshots.names()) and len(os.listdir(store.quarantine)) == 2


def test_entries_of_the_last_30_days_stay_whatever_the_settings(lab, store):
    assert prune_after(store, 29, keep_days=1, keep_megabytes=TINY).entries == 0
    assert prune_after(store, 31).entries == 0
    assert prune_after(store, 31, keep_megabytes=TINY).entries == 2


@pytest.mark.parametrize("days", [0, 5000])
def test_entries_that_a_destination_still_waits_for_stay(lab, store, days):
    come_back(lab, store, 6)
    for destination, delivered in (("slow", 4), ("fast", 8)):
        sql(lab, "INSERT INTO outbox (destination, settings, delivered) VALUES (?, '', ?)", destination, delivered)
    prune_after(store, days, keep_megabytes=TINY)
    assert {5, 6, 7, 8} <= {entry["sequence"] for entry in store.journal.entries()}
    store.journal.check()


def test_entry_removed_beside_a_pruned_stretch_is_still_found(lab, store):
    come_back(lab, store, 4)
    store.journal.append("watcher", detail="evidence")
    come_back(lab, store, 4)
    sql(lab, "DELETE FROM entries WHERE body LIKE '%evidence%'")
    assert prune_after(store, 0, keep_megabytes=TINY).entries == 6
    assert "entries were removed" in lab.guard("log", "--check", status=3).stderr


def test_backdating_entries_does_not_get_them_pruned(lab, store):
    sql(lab, "UPDATE entries SET body = json_set(body, '$.time', '2001-01-01T00:00:00.000Z')")
    prune_after(store, 0)
    assert len(lab.journal("approval")) == 2


def test_other_things_in_the_data_folder_are_neither_counted_nor_touched(lab, store):
    (lab.data / "trash").mkdir()
    (lab.data / "trash/.work.tmp").write_bytes(os.urandom(2_000_000))
    assert prune_after(store, 5000, keep_megabytes=1).excess == 0
    assert (lab.data / "trash/.work.tmp").exists()


def test_nothing_goes_while_a_baseline_is_unreadable(lab, store):
    before = kept_contents(lab)
    baseline_file(lab).write_text("")
    with pytest.raises(DamagedStoreError):
        prune_after(store, 5000)
    assert kept_contents(lab) == before


def test_leftovers_of_a_killed_guard_go_and_what_it_moved_aside_returns(lab, store):
    before = kept_contents(lab)
    leftovers = [lab.data / "contents/.0a.tmp", lab.state / ".0b.tmp", lab.data / "journal.sqlite.damaged-0c"]
    for path in leftovers:
        path.touch()
    next(iter(before)).rename(f"{next(iter(before))}.discarded")
    prune_after(store, 0)
    assert all(path.exists() for path in leftovers)
    prune_after(store, 91)
    assert not any(path.exists() for path in leftovers) and kept_contents(lab) == before
