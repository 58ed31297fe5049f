"""A change that a person has reviewed, and that guard undoes again and again, is counted and told once a day."""

import json
import os
import time
from collections.abc import Sequence
from typing import Any

from guard.core.model.facts import Facts
from guard.core.model.finding import Finding, worst
from guard.core.model.snapshot import SMALL_FILE_BYTES, Entry, Repo, Snapshot, digest_of
from guard.core.records.journal_entry import JournalEntry, repo_fields, repo_key
from guard.core.records.journal_text import count, findings_summary, is_restore
from guard.store.store import Store

_DAY = 86_400
_MOST_FINDINGS = 50


def likeness_of(repo: Repo, findings: Sequence[Finding], snapshot: Snapshot, facts: Facts) -> str:
    """Return a name for the change that is the same from any checkout, though installers write the checkout's path."""
    if len(findings) > _MOST_FINDINGS:
        return ""
    checkouts = sorted(filter(None, (repo.primary, *(t.root for t in snapshot.worktrees.values()))), key=len)
    states = []
    for finding in findings:
        new = finding.new
        state = str(new)
        if isinstance(new, Entry) and new.kind == "file" and new.size <= SMALL_FILE_BYTES:
            state = f"{new.mode} {os.fsdecode(facts.content(new))}"
        for checkout in reversed(checkouts):
            state = state.replace(checkout, "\0")
        states.append([finding.path, finding.key, state])
    return digest_of(json.dumps([repo.id, states]).encode())[:24]


def start_counting(store: Store, entry: JournalEntry) -> None:
    """Count this change from now on, since a person has reviewed it."""
    notes, likeness = store.notes("repeats"), _likeness_in(entry)
    if likeness and not notes.load(likeness):
        notes.save(likeness, {"count": 0, "since": time.time()})


def count_repeat(store: Store, entry: JournalEntry) -> bool:
    """Return whether the entry was counted, and so needs no alert of its own."""
    notes, likeness = store.notes("repeats"), _likeness_in(entry)
    counted = notes.load(likeness) if likeness else None
    if not counted:
        return False
    latest = {"id": entry["id"], "severity": entry["severity"], "title": findings_summary(entry), **repo_fields(entry)}
    since = counted["since"] if counted["count"] else time.time()
    return notes.save(likeness, {"count": counted["count"] + 1, "since": since, **latest})


def take_due_repeats(store: Store) -> list[dict[str, Any]]:
    """Return the fields of a journal entry for each repository in which a count is a day old, and count afresh."""
    notes = store.notes("repeats")
    by_repo: dict[str | None, list[dict[str, Any]]] = {}
    for counted in notes.load_all():
        if counted["count"]:
            by_repo.setdefault(repo_key(counted), []).append(counted)
    due = []
    for counts in by_repo.values():
        if all(abs(time.time() - counted["since"]) < _DAY for counted in counts):
            continue
        # A count that the store does not reset is kept for the next round.
        taken = [counted for counted in counts if notes.save(counted["name"], {"count": 0, "since": time.time()})]
        if taken:
            due.append(_summary_of(taken))
    return due


def _likeness_in(entry: JournalEntry) -> str:
    likeness = str(entry.get("likeness", ""))
    is_undone = entry.get("action") in ("reverted", "prevented") and not is_restore(entry)
    return likeness if is_undone and likeness.isalnum() else ""


def _summary_of(counts: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        **repo_fields(counts[0]),
        "detail": "; ".join(f"{c['title']}: {count(c['count'], 'time')}, last as {c['id']}" for c in counts),
        "severity": worst(counted["severity"] for counted in counts),
        "repeated": sum(counted["count"] for counted in counts),
    }
