import json
import os
import subprocess
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from stores import PLANT_HOOK, PLANT_KEY, sql, store_of, undo

from guard.cli.log import show_entry
from guard.core.records.journal_shape import parse_entry
from guard.store.incidents import change_key


@pytest.fixture
def journal(lab):
    """Two approvals, then three notes."""
    lab.protect()
    journal = store_of(lab).journal
    for word in ("three", "four", "five"):
        journal.append("watcher", detail=word)
    assert journal.check()[0] == 5
    return journal


@pytest.mark.parametrize(
    ("statements", "cause"),
    [
        (["UPDATE entries SET body = replace(body, 'four', 'nine')"], "Entry 4 of .* was altered"),
        (["UPDATE entries SET signature = 0 WHERE sequence = 2"], "Entry 2 of .* was altered"),
        (["DELETE FROM entries WHERE sequence = 1"], "earlier entries were removed"),
        (["DELETE FROM entries WHERE sequence = 3"], "Entry 4 of .* entries were removed"),
        (["DELETE FROM entries WHERE sequence = 5"], "latest entries were removed"),
        (["DELETE FROM entries"], "latest entries were removed"),
        (["UPDATE entries SET sequence = -3 WHERE sequence = 3"], "entries were removed"),
        ([f"UPDATE entries SET sequence = {b} WHERE sequence = {a}" for a, b in [(3, 9), (4, 3), (9, 4)]], "reordered"),
        (["UPDATE entries SET id = 'hidden' WHERE sequence = 3"], "Entry 3 of"),
        (["DROP TABLE entries"], "is damaged"),
    ],
    ids=["edited", "unsigned", "first", "middle", "last", "all", "hidden", "reordered", "renamed", "table"],
)
def test_check_finds_tampering(lab, journal, statements, cause):
    for statement in statements:
        sql(lab, statement)
    with pytest.raises(Exception, match=cause):
        journal.check()
    assert lab.guard("log", "--check", status=3).stdout == ""


@pytest.mark.quick
def test_check_reports_an_intact_journal(lab, journal):
    assert "intact: 5 entries" in lab.guard("log", "--check").stdout
    report = json.loads(lab.guard("log", "--check", "--json").stdout)
    assert (report["ok"], report["entries"], report["head"]) == (True, 5, lab.journal()[-1]["digest"])


@pytest.mark.parametrize("cut", ["DELETE FROM entries WHERE sequence > 3", None], ids=["tail", "whole file"])
def test_later_entries_do_not_cover_up_a_cut(lab, journal, cut):
    sql(lab, cut) if cut else os.unlink(journal.path)
    for _ in range(3):
        journal.append("watcher", detail="later")
    assert "entries were removed" in lab.guard("log", "--check", status=3).stderr


def test_deleting_the_head_with_the_tail_leaves_a_mark(lab, journal):
    sql(lab, "DELETE FROM entries WHERE sequence > 3")
    (lab.state / "journal.head").unlink()
    assert "head is missing" in lab.guard("log", "--check", status=3).stderr
    assert journal.append("watcher", detail="later")["detail"] == "later"
    (notice,) = lab.journal("store")
    assert notice["alert"] and "may have been removed" in notice["detail"]


GARBAGE = [
    "", "null", "[]", "{}", '"text"', "[" * 100_000, b"\xff\xfe\x00", 7, 1.5,
    '{"id": "x", "time": "never", "kind": "change", "repo": null, "sequence": 1}',
    '{"id": "x", "time": "0001-01-01T00:00:00.000Z", "kind": "note", "repo": null, "sequence": 1}',
    '{"id": "x", "time": "2026-01-01T00:00:00.000Z", "kind": "change", "repo": null, "sequence": 1}',
    '{"id": "x", "time": "2026-01-01T00:00:00.000Z", "kind": "note", "repo": null, "sequence": 1, "n": NaN}',
]  # fmt: skip


def test_garbage_hides_no_other_entry_and_stops_no_command(lab, journal):
    for number, body in enumerate(GARBAGE, 6):
        sql(lab, "INSERT INTO entries VALUES (?, ?, ?, '')", number, f"{number:010}", body)
    sql(lab, "INSERT INTO entries VALUES (30, x'ff', CAST(x'ff' AS TEXT), 3)")
    incident = undo(lab, PLANT_KEY)
    kinds = [entry["kind"] for entry in lab.journal()]
    assert kinds[5:] == ["garbled"] * (len(GARBAGE) + 1) + ["change"]
    listing = lab.guard("log").stdout
    assert "entry 6 is garbled; run: guard log --check" in listing and incident in listing
    assert "not an incident" in lab.guard("diff", "0000000006", status=2).stderr
    lab.guard("status")
    lab.guard("log", "--check", status=3)


def test_control_characters_put_into_an_entry_stay_text(lab, journal):
    incident = undo(lab, PLANT_HOOK)
    sql(lab, "UPDATE entries SET body = replace(body, '/app', '\\u001b[2J\\n')")
    for command in (["log"], ["diff", incident]):
        shown = lab.guard(*command).stdout
        assert "\x1b" not in shown and "\\x1b[2J\\n" in shown


def test_file_that_is_no_database_is_named_with_the_fix(lab, journal):
    (lab.data / "journal.sqlite").write_bytes(b"not a database" * 100)
    assert "Move it away" in lab.guard("log", status=3).stderr
    assert lab.findings() == []


def test_journal_of_a_newer_guard_is_left_alone(lab, journal):
    sql(lab, "PRAGMA user_version = 2")
    assert "Upgrade guard" in lab.guard("log", status=3).stderr


FINDING = {"path": "config", "key": "a.b", "change": "added", "severity": "high", "fingerprint": "f", "new": {}}
ENTRY = {
    "id": "x", "time": "2026-01-01T00:00:00.000Z", "repo": "/r", "sequence": 1, "kind": "change", "command": "accept",
    "action": "held", "severity": "low", "finding_count": 1, "detail": "", "error": "", "moved": {"config": "/q"},
}  # fmt: skip
WRITER = {"origin": "agent", "confidence": "reported", "pid": 1, "argv": ["a"], "agent": "a", "note": "n"}
FIELDS = [(part, name) for part, fields in enumerate((ENTRY, FINDING, WRITER)) for name in fields]
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


@given(ANY_JSON, st.sampled_from(["change", "approval", "watcher"]))
def test_whatever_passes_for_an_entry_can_be_shown(value, kind):
    passed = 0
    for part, name in [(0, "findings"), (0, "writer"), (0, "unknown"), *FIELDS]:
        parts = [ENTRY | {"kind": kind}, dict(FINDING), dict(WRITER)]
        parts[part][name] = value
        if entry := parse_entry(json.dumps({"findings": [parts[1]], "writer": parts[2], **parts[0]}).encode()):
            show_entry(entry)
            change_key(entry)
            passed += 1
    assert passed or any(word in json.dumps(value) for word in ("NaN", "Infinity"))


def test_one_threads_write_does_not_drop_anothers_lock(journal):
    """POSIX locks belong to the process, and closing any descriptor of the file gives them all up."""
    intruder = f"import sqlite3; sqlite3.connect({journal.path!r}, timeout=0).execute('BEGIN IMMEDIATE')"
    with journal.database(write=True):
        other = threading.Thread(target=journal.append, args=["watcher"])
        other.start()
        attempts = [subprocess.run([sys.executable, "-c", intruder], capture_output=True) for _ in range(3)]
    other.join()
    assert all(b"locked" in attempt.stderr for attempt in attempts)


def test_writers_at_once_make_one_chain(lab, journal):
    def write():
        own = store_of(lab).journal
        for _ in range(10):
            own.append("watcher")

    threads = [threading.Thread(target=write) for _ in range(4)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        journal.check()
    assert journal.check()[0] == 45


def test_listing_crosses_pages_in_both_directions(journal):
    journal.append_all([{"kind": "watcher"}] * 395)
    assert [entry["sequence"] for entry in journal.entries()] == list(range(1, 401))
    assert [entry["sequence"] for entry in journal.entries(7, newest_first=True)] == list(range(400, 7, -1))
