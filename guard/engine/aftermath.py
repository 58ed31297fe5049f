"""What was committed and pushed while an incident's change stood. A revert undoes none of that."""

import time
from typing import NamedTuple

from guard.core.model.snapshot import Entry, Repo
from guard.core.records.journal_entry import is_about
from guard.core.syntax.keys import is_identity
from guard.engine.inspection import inspect
from guard.git import locate
from guard.git.probe import Commit, Update, work_between
from guard.store.clock import seconds_of
from guard.store.incidents import Incident
from guard.store.store import Store


class Aftermath(NamedTuple):
    """What was done in one repository under an incident."""

    repo: Repo
    commits: list[Update]
    pushes: list[Update]
    with_identity: list[Commit]  # they carry a name or an address that the incident set


def aftermath_of(store: Store, incident: Incident) -> list[Aftermath]:
    """Return the aftermath in each repository that has one. A change to the global config concerns them all."""
    entry = incident.entry
    if entry["action"] == "prevented":
        return []
    start, end = seconds_of(entry.get("stood_since") or entry["time"]), _end_of(store, incident)
    values = (f.new for f in incident.findings if f.key and is_identity(f.key) and not isinstance(f.new, Entry))
    planted = {value for new in values for value in new or ()}
    repos = [each.repo for each in store.sound_repo_baselines()] if incident.repo.is_user else [incident.repo]
    found = []
    for repo in (repo for repo in repos if locate.is_git_dir(repo.git_dir)):
        commits, pushes, recent = work_between(repo.git_dir, start, end)
        with_identity = [commit for commit in recent if planted.intersection(commit.identities)]
        if commits or pushes or with_identity:
            found.append(Aftermath(repo, commits, pushes, with_identity))
    return found


def _end_of(store: Store, incident: Incident) -> float:
    """Return when the incident was undone or approved. That is now if it stands, or went without a word."""
    entry, baseline = incident.entry, store.baseline(incident.repo.id)
    if entry["action"] == "reverted" or entry.get("superseded"):
        return seconds_of(entry["time"])
    fingerprints = {finding.fingerprint for finding in incident.findings}
    if baseline and locate.is_git_dir(baseline.repo.git_dir):
        standing = {finding.fingerprint for finding in inspect(store, baseline).findings}
        if fingerprints & standing:
            return time.time()
    later = store.journal.mentioning(min(fingerprints), after=entry["sequence"])
    ends = (
        e for e in later if is_about(e, incident.repo) and (e["kind"] == "approval" or e.get("action") == "reverted")
    )
    return next((seconds_of(e["time"]) for e in ends), time.time())
