"""A backup or a database browser has the journal open."""

import contextlib
import sqlite3

import pytest
from lab import GUARD, wait_for
from stores import PLANT_KEY, store_of
from watching import altered, assert_still_reverting, status, subjects

from guard.store.documents import Documents

# Whoever waits for the journal then waits for longer than any test.
ENDLESS_PATIENCE = altered(
    "import contextvars; from guard.store import journal; journal._timeout = contextvars.ContextVar('', default=600)"
)


@contextlib.contextmanager
def held(lab, how):
    with contextlib.closing(sqlite3.connect(lab.data / "journal.sqlite", timeout=30)) as other:
        other.execute(f"BEGIN {how}")
        other.execute("SELECT * FROM entries").fetchall()
        yield


@pytest.mark.parametrize("how", ["DEFERRED", "EXCLUSIVE"], ids=["reader", "writer"])
def test_the_watcher_reverts_and_a_stop_loses_no_entry(lab, how):
    lab.guard("protect", "--yes", "--mode", "revert")
    with held(lab, how), lab.watching(wrapper=ENDLESS_PATIENCE):
        for _ in range(2):
            assert_still_reverting(lab)
    assert list(map(subjects, lab.incidents())) == [["core.hookspath"], ["hooks/pre-commit"]] * 2
    assert [entry["event"] for entry in lab.journal("watcher")] == ["start", "stop"]
    lab.guard("log", "--check")


def test_status_shows_the_entries_that_wait_and_the_watcher_takes_them_in(lab):
    lab.protect(mode="strict")
    with lab.watching():
        with held(lab, "DEFERRED"):
            assert_still_reverting(lab)
            wait_for(lambda: "2 entries waiting" in "".join(status(lab)["problems"]))
        wait_for(lambda: not store_of(lab).spool.waiting(), "the watcher to take them in")
        assert status(lab)["problems"] == []
    assert [lab.watch_log.read_text().count(f"[{incident['id']}]") for incident in lab.incidents()] == [1, 1]


def test_restore_reverts_and_its_incident_is_kept(lab):
    lab.protect()
    lab.sh(f"{PLANT_KEY}; guard verify || true")
    with held(lab, "EXCLUSIVE"):
        lab.run([*ENDLESS_PATIENCE, GUARD, "restore"])
        assert not lab.holds("git config core.hooksPath")
    assert [incident["action"] for incident in lab.incidents()] == ["alerted", "reverted"]


def test_a_forged_note_does_not_get_into_the_journal(lab):
    lab.protect()
    journal = store_of(lab).journal
    with held(lab, "DEFERRED"):
        journal.append("watcher", detail="real")
    (lab.data / "pending/0-forged.json").write_text('{"drafts": [{"kind": "watcher", "detail": "forged"}]}')
    assert [entry["detail"] for entry in journal.entries() if entry["kind"] == "watcher"] == ["real"]
    assert not any((lab.data / "pending").iterdir())


def test_what_an_earlier_release_left_waiting_is_taken_in_once(lab):
    lab.protect()
    lab.sh(f"{PLANT_KEY}; guard restore")
    store, (incident,) = store_of(lab), lab.incidents()
    begun = store.snapshots.load(incident["id"])
    begun["entry"]["id"] = "0123456789"
    Documents("snapshot", f"{lab.data}/pending", store.keys).save("0123456789", begun)
    draft = {"id": "abcdef0123", "time": incident["time"], "repo": None, "kind": "watcher", "detail": "it waited"}
    Documents("deferred-entries", f"{lab.data}/deferred", store.keys).save("17-0a1b2c3d4e", {"drafts": [draft]})
    (lab.state / "entries-lost-7").touch()

    lab.guard("restore")
    assert [entry["detail"] for entry in lab.journal("watcher")] == ["it waited"]
    assert [entry["detail"][:26] for entry in lab.journal("store")] == ["The journal lost 7 entries"]
    assert [entry["id"] for entry in lab.incidents() if entry.get("interrupted")] == ["0123456789"]
    assert "hookspath" in lab.guard("diff", "0123456789").stdout.lower()
    assert not any((lab.data / "pending").iterdir())
    assert not (lab.data / "deferred").exists() and not (lab.state / "entries-lost-7").exists()
    lab.guard("log", "--check")


def test_entries_beyond_what_memory_holds_are_counted_in_the_journal(lab):
    lab.protect()
    spool = store_of(lab).spool
    spool.hold([{"kind": "watcher", "detail": str(number)} for number in range(1003)])
    spool.save_held()
    spool.record_loss()
    assert spool.record_loss() is None
    assert [entry["detail"] for entry in lab.journal("watcher")] == [str(number) for number in range(3, 1003)]
    assert [entry["detail"][:26] for entry in lab.journal("store")] == ["The journal lost 3 entries"]
