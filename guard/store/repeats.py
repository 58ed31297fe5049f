"""A change that a person has reviewed, and that guard undoes again and again, is counted and told once a day."""

import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from guard.core.errors import GuardError
from guard.core.model.facts import Facts
from guard.core.model.finding import Finding, worst
from guard.core.model.snapshot import SMALL_FILE_BYTES, Entry, Repo, Snapshot, digest_of
from guard.core.records.journal_entry import JournalEntry, repo_fields, repo_key
from guard.core.records.journal_text import count, findings_summary, is_restore
from guard.store.notes import Notes

_DAY = 86_400
_FORGOTTEN_AFTER_SECONDS = 90 * _DAY
_MOST_FINDINGS = 50


def likeness_of(repo: Repo, findings: Sequence[Finding], snapshot: Snapshot, facts: Facts) -> str:
    """Equal for the same change from any checkout: an installer writes the path of the one that it runs in."""
    if len(findings) > _MOST_FINDINGS:
        return ""
    checkouts = sorted(filter(None, (repo.primary, *(t.root for t in snapshot.worktrees.values()))), key=len)
    states = []
    for finding in findings:
        new = finding.new
        is_text = isinstance(new, Entry) and new.kind == "file" and new.size <= SMALL_FILE_BYTES
        state = f"{new.mode} {os.fsdecode(facts.content(new))}" if isinstance(new, Entry) and is_text else str(new)
        for checkout in reversed(checkouts):
            state = state.replace(checkout, "\0")
        states.append([finding.path, finding.key, state])
    return digest_of(json.dumps([repo.id, states]).encode())[:24]


class Repeats:
    """The count of each reviewed change since it was last told, by likeness."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes

    def start_counting(self, entry: JournalEntry) -> None:
        if (likeness := _likeness_in(entry)) and not self._notes.load_if_sound(likeness):
            self._notes.save(likeness, {"count": 0, "since": time.time()})

    def count(self, entry: JournalEntry) -> bool:
        """Whether the entry was counted, and so needs no alert of its own."""
        counted = (likeness := _likeness_in(entry)) and self._notes.load_if_sound(likeness)
        if not counted:
            return False
        latest = {
            "id": entry["id"],
            "severity": entry["severity"],
            "title": findings_summary(entry),
            **repo_fields(entry),
        }
        since = counted["since"] if counted["count"] else time.time()
        with suppress(GuardError, OSError):  # it is then alerted as usual
            self._notes.save(likeness, {"count": counted["count"] + 1, "since": since, **latest})
            return True
        return False

    def take_due(self) -> list[dict[str, Any]]:
        """The fields of a journal entry for each repository in which a count is a day old."""
        by_repo: dict[str | None, list[dict[str, Any]]] = {}
        for counted in filter(None, map(self._notes.load_if_sound, self._notes.names())):
            if counted["count"]:
                by_repo.setdefault(repo_key(counted), []).append(counted)
            elif time.time() - counted["since"] > _FORGOTTEN_AFTER_SECONDS:
                self._notes.remove(counted["name"])
        due = [counts for counts in by_repo.values() if any(abs(time.time() - c["since"]) >= _DAY for c in counts)]
        for counted in (counted for counts in due for counted in counts):
            self._notes.save(counted["name"], {"count": 0, "since": time.time()})
        return list(map(_told, due))


def _likeness_in(entry: JournalEntry) -> str:
    likeness = str(entry.get("likeness", ""))
    is_undone = entry.get("action") in ("reverted", "prevented") and not is_restore(entry)
    return likeness if is_undone and likeness.isalnum() else ""


def _told(counts: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        **repo_fields(counts[0]),
        "detail": "; ".join(f"{c['title']}: {count(c['count'], 'time')}, last as {c['id']}" for c in counts),
        "severity": worst(counted["severity"] for counted in counts),
        "repeated": sum(counted["count"] for counted in counts),
    }
