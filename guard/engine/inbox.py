"""What waits for a person in all repositories: what was held, undone, prevented or noticed, and is not settled.

The inbox is worked out afresh from the journal and the disk, so no command has to remember to take an item out.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, get_args

from guard.core.errors import GuardError
from guard.core.model.finding import Finding
from guard.core.model.snapshot import Repo
from guard.core.records.journal_entry import JournalEntry, repo_fields, repo_key
from guard.core.records.journal_text import findings_summary
from guard.core.text.redact import escape
from guard.engine.check import Report, check
from guard.engine.scans import CLONE_UNPROTECTED, Scans
from guard.engine.selection import select_all, select_ids
from guard.engine.verify import after_the_watcher, verify
from guard.git import locate
from guard.git.shared_state import read_shared_state
from guard.store.clock import seconds_of
from guard.store.incidents import entry_in, find_incident
from guard.store.notices import NoticeEvent, load_noticed
from guard.store.open_findings import load_open_findings
from guard.store.repeats import start_counting
from guard.store.store import Store

# Colliding agents leave nothing on disk to go by, and nothing to mend.
_ACTIVITY_SECONDS = 86_400

Standing = dict[Repo, list[Finding]]  # the findings of each protected repository that could be checked


class Item(NamedTuple):
    """One thing to settle."""

    entry: JournalEntry  # the latest of its repeats
    repo: Repo
    ids: Sequence[str]  # of that entry and its repeats
    standing: Sequence[Finding] = ()  # those of its findings that are still on disk


class Inbox(NamedTuple):
    """All that waits."""

    items: list[Item]  # oldest first
    unrecorded: list[Repo]  # with a finding that matters, and that the journal does not have yet


def check_inbox(store: Store) -> tuple[Inbox, list[GuardError]]:
    """Check every repository first, so that the inbox is right with no watcher too. Also return what hindered that."""
    selection = select_all(store)
    present = [each for each in selection.baselines if each.repo.is_user or locate.is_git_dir(each.repo.git_dir)]
    report = after_the_watcher(verify(store, selection._replace(baselines=present)))
    return inbox_of(store, _standing_in(report)), report.damage


def as_it_waits_now(store: Store, item: Item) -> Item | None:
    """Return the item after a fresh look at its repository, or None if it has been settled meanwhile."""
    items = inbox_of(store, _standing_in(check(store, select_ids(store, [item.repo.id])))).items
    return next((each for each in items if item.entry["id"] in each.ids), None)


def _standing_in(report: Report) -> Standing:
    return {inspection.baseline.repo: inspection.findings for inspection in report.inspections}


def inbox_of(store: Store, standing: Standing) -> Inbox:
    settled = _Settled(store)
    items, unrecorded = [], []
    for repo, findings in standing.items():
        known = load_open_findings(store, repo) if findings else {}
        by_incident: dict[str, list[Finding]] = {}
        for finding in findings:
            recorded = known.get(finding.fingerprint)
            if recorded is None and finding.severity != "low":
                unrecorded.append(repo)
            elif recorded and recorded.action != "logged" and recorded.incident not in settled.dismissed:
                by_incident.setdefault(recorded.incident, []).append(finding)
        for incident, its_findings in by_incident.items():
            try:
                items.append(Item(find_incident(store, incident), repo, [incident], its_findings))
            except GuardError:  # the watcher is about to journal it
                unrecorded.append(repo)
    items += _past_items(store, list(standing), settled)
    return Inbox(sorted(items, key=lambda item: item.entry["time"]), list(dict.fromkeys(unrecorded)))


class _Settled:
    """What people have approved, seen or dismissed."""

    def __init__(self, store: Store) -> None:
        self.dismissed: set[str] = set()
        self.reviewed = store.journal.reviewed()
        # The sequence of the latest approval, by an incident's id or by a repository's finding.
        self._approved: dict[object, int] = {}
        for entry in store.journal.settlements():
            if entry["kind"] == "review":
                self.dismissed.update(entry.get("settles", ()))
            else:
                findings = ((repo_key(entry), each.get("fingerprint")) for each in entry.get("findings", ()))
                self._approved |= dict.fromkeys((entry.get("incident"), *findings), entry["sequence"])

    def covers(self, incident: str) -> bool:
        return incident in self.dismissed or incident in self.reviewed or incident in self._approved

    def was_approved_since(self, entry: JournalEntry, ids: Sequence[str]) -> bool:
        """Whether it was approved by the id of any repeat, or made again and then accepted."""

        def is_later(subject: object) -> bool:
            return self._approved.get(subject, 0) > entry["sequence"]

        findings = [(repo_key(entry), each.get("fingerprint")) for each in entry.get("findings", ())]
        return any(map(is_later, ids)) or (bool(findings) and all(map(is_later, findings)))


def _past_items(store: Store, repos: list[Repo], settled: _Settled) -> Iterator[Item]:
    """Yield what was undone, prevented or noticed."""
    by_key = {key: repo for repo in repos for key in (repo.id, escape(repo.path))}
    kept = set(store.snapshots.names())
    groups = store.journal.events_with_repeats(unseen := kept - settled.reviewed)
    # A snapshot that nobody has seen outlives its journal entry.
    orphans = map(entry_in, map(store.snapshots.load_if_sound, store.journal.lacking(unseen)))
    groups += [(entry, [entry["id"]]) for entry in orphans if entry and _was_undone_unasked(entry)]
    has_clones = any(entry.get("event") == CLONE_UNPROTECTED for entry, _ in groups)
    new_clones = {repo.id: repo for repo in Scans(store).new_repositories()} if has_clones else {}
    for entry, ids in groups:
        if settled.covers(entry["id"]) or settled.was_approved_since(entry, ids):
            continue
        repo = (new_clones if entry.get("event") == CLONE_UNPROTECTED else by_key).get(repo_key(entry) or "")
        is_pruned = entry.get("snapshot") and entry["id"] not in kept
        if repo and not is_pruned and (entry["kind"] == "change" or _lasts(store, repo, entry)):
            yield Item(entry, repo, [each for each in ids if not settled.covers(each)])


def _was_undone_unasked(entry: JournalEntry) -> bool:
    return entry["action"] in ("reverted", "prevented") and entry.get("by") != "restore"


def _lasts(store: Store, repo: Repo, notice: JournalEntry) -> bool:
    event = notice.get("event")
    if event not in get_args(NoticeEvent):
        return notice["kind"] == "notice" or time.time() - seconds_of(notice["time"]) < _ACTIVITY_SECONDS
    with suppress(GuardError, OSError):  # in doubt, it stays
        state = read_shared_state(repo)
        return any(each.event == event and each.lasts(repo, state) for each in load_noticed(store, repo).notices)
    return True


def dismiss(store: Store, item: Item) -> None:
    """Take an item out of the inbox. It approves nothing, so a change that stands stays a finding."""
    entry = item.entry
    detail = f"dismissed: {findings_summary(entry) or entry.get('detail')}"
    store.journal.append("review", detail=detail, settles=[entry["id"]], **repo_fields(entry))
    store.journal.mark_reviewed(item.ids)
    start_counting(store, entry)
    # The gate would ask the same person whether to bring a check back, which has now been answered.
    for lost in store.lost_writes.load(item.repo.id):
        if lost.incident in item.ids:
            effects = [effect for effect in lost.effects if effect.kind != "checks"]
            store.lost_writes.add(item.repo.id, lost._replace(effects=effects))
