"""Notes expire, and only a signed one can hold the watcher's alerts back."""

import os
import time

import pytest
from stores import store_of

from guard.store.documents import Documents
from guard.store.notes import note_name


def age(path, seconds):
    os.utime(path, (0, time.time() - seconds))


@pytest.mark.parametrize(("seconds", "is_new"), [(86_300, False), (86_500, True), (-86_500, True)])
def test_an_occasion_is_new_again_once_its_note_has_expired(lab, seconds, is_new):
    store = store_of(lab)
    assert store.notes("agent-alerts").is_first_time("this")
    age(*lab.state.glob("notes/agent-alerts/*"), seconds)
    assert store.notes("agent-alerts").is_first_time("this") == is_new


def test_a_new_note_removes_the_expired_ones_of_its_topic(lab):
    store, folder = store_of(lab), lab.state / "notes/ended-calls"
    for name in ("old", "recent"):
        store.notes("ended-calls").save(name)
    age(folder / "old.json", 121)
    store.notes("ended-calls").save("new")
    assert sorted(os.listdir(folder)) == ["new.json", "recent.json"]


def test_an_unsigned_note_holds_no_alert_of_the_watcher_back(lab):
    lab.protect()
    (lab.state / "notes/activity").mkdir(parents=True)
    (lab.state / f"notes/activity/{note_name('this')}.json").write_text("{}")
    assert [store_of(lab).notes("activity").is_first_time("this") for _ in range(2)] == [True, False]


def test_the_counts_of_repeats_that_a_release_stored_still_open(lab):
    lab.protect()
    store = store_of(lab)
    Documents("repeats", f"{lab.data}/repeats", store.keys).save("abc", {"count": 3, "since": 1})
    assert [note["count"] for note in store.notes("repeats").load_all()] == [3]
