"""Reaching into a lab's store, as a test of damage or of pruning has to."""

import contextlib
import sqlite3

from guard.engine.selection import baselines_at
from guard.store.folders import Folders
from guard.store.store import Store

# By rename, or on a slow machine a watcher could act on the file while it is still empty.
PLANT_HOOK = 'cp "$PLANT" "$TOP/whole-hook"; mv "$TOP/whole-hook" "$G/hooks/pre-commit"'
PLANT_KEY = "git config core.hooksPath /dev/null"


def store_of(lab):
    return Store(Folders(str(lab.data), str(lab.state), str(lab.settings.parent)))


def baseline_at(store, path):
    return baselines_at(store, path)[0]


def baseline_file(lab, repo=None):
    store = store_of(lab)
    (baseline,) = (b for b in store.sound_repo_baselines() if b.repo.path == str(repo or lab.main))
    return lab.data / f"baselines/{baseline.repo.id}.json"


def head_file(lab, baseline):
    return lab.state / f"baselines/{baseline.stem}.head"


def kept_contents(lab):
    return {path: path.read_bytes() for path in (lab.data / "contents").iterdir()}


def sql(lab, statement, *values):
    with contextlib.closing(sqlite3.connect(lab.data / "journal.sqlite")) as database, database:
        return database.execute(statement, values).fetchall()


def second_repository(lab, name="other"):
    lab.run(["git", "clone", "-q", lab.top / "origin.git", lab.top / name])
    return lab.top / name


def undo(lab, script):
    """Makes a change and restores. Returns the incident's id."""
    lab.sh(script)
    return lab.guard("restore").stdout.split()[-1]
