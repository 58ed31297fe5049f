"""Counts the ways around guard. A control that is being routed around should show it."""

import time
from collections import Counter
from typing import Any

from guard.store.clock import seconds_of, timestamp
from guard.store.heartbeat import read_heartbeat, seconds_unwatched_since
from guard.store.store import Store

DAYS = 30


def ways_around(store: Store, allow_rules: int) -> dict[str, Any]:
    start = time.time() - DAYS * 86400
    since, counts, unwatched = timestamp(start), Counter[str](), 0.0
    for entry in store.journal.entries(newest_first=True):
        if entry["time"] < since:
            continue  # the clock may have jumped, so older ones can follow newer
        if entry["kind"] == "watcher":
            unwatched += min(entry.get("down_seconds", 0), seconds_of(entry["time"]) - start)
        elif not entry.get("first") and not entry.get("part") and entry.get("event") != "end":
            counts[entry["kind"]] += 1
    if not store.watcher_is_running():
        unwatched += min(seconds_without_watcher(store), time.time() - start)
    return {
        "days": DAYS,
        "approvals": counts["approval"],
        "pauses": counts["pause"],
        "allow_rules": allow_rules,
        "unconfined_runs": counts["unconfined"],
        "refused_approvals": counts["refusal"],
        "hours_without_watcher": round(unwatched / 3600, 1),
    }


def seconds_without_watcher(store: Store) -> float:
    """Since the last one was heard of or, if none ever ran, since guard was first used."""
    if last := read_heartbeat(store.folders):
        return seconds_unwatched_since(last)
    return max(0, time.time() - seconds_of(store.keys.keyring().generations[0].time)) if store.keys.exist() else 0
