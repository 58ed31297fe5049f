"""Looks at a repository and compares it with its baseline. This needs no watcher and writes nothing."""

import os
import time
from collections.abc import Mapping
from typing import NamedTuple

from guard.core.comparison.compare import compare
from guard.core.errors import NotProtectedError, RepositoryGoneError, RepositoryReplacedError, UsageError
from guard.core.model.baseline import Baseline
from guard.core.model.finding import Finding
from guard.core.model.snapshot import Repo, Role, Snapshot, is_within
from guard.core.text.redact import escape
from guard.core.text.shell import quote
from guard.engine.elsewhere import KnownElsewhere
from guard.git import locate
from guard.git.facts import RepoFacts
from guard.git.locate import Location
from guard.git.overlay import DigestCache, Lookout, Overlay
from guard.git.places import Places
from guard.git.scan import capture_for_inspection
from guard.store.store import USER, Store

# `guard run` sets it to the store that its wall hides.
HIDDEN_STORE_VARIABLE = "GUARD_HIDDEN_STORE"

_SECOND_LOOK_SECONDS = 0.3
_SECOND_LOOK_STEP = 0.05


class Inspection(NamedTuple):
    """One look at a repository: what is there, and how it differs from the baseline."""

    baseline: Baseline
    snapshot: Snapshot
    findings: list[Finding]
    facts: RepoFacts


def require_present(baseline: Baseline) -> None:
    repo = baseline.repo
    if repo.is_user:
        return
    shown, typed = escape(repo.path), quote(repo.path)
    if not locate.is_git_dir(repo.git_dir):
        raise RepositoryGoneError(
            f"The repository {shown} is gone: it was moved or deleted, or its volume is not mounted.",
            f"If it moved, run `guard protect` there. To forget it, run: guard unprotect {typed}",
        )
    if os.path.realpath(repo.git_dir) != repo.git_dir or not baseline.identity.matches(
        locate.identity_of(repo.git_dir)
    ):
        raise RepositoryReplacedError(
            f"Another repository has taken the place of {shown}.",
            f"Review and protect the new one with: guard protect {typed}",
        )


def facts_of(store: Store, repo: Repo, overlay: Overlay | None = None) -> RepoFacts:
    return RepoFacts(repo, store.contents.read, KnownElsewhere(store, repo), overlay)


def inspect(
    store: Store,
    baseline: Baseline,
    *,
    seen: Snapshot | None = None,
    overlay: Overlay | None = None,
    lookout: Lookout | None = None,
    cache: DigestCache | None = None,
) -> Inspection:
    """Read and compare. `seen` adds the worktrees that the watcher has seen valid since the approval."""
    require_present(baseline)
    facts = facts_of(store, baseline.repo, overlay)
    seen_valid = {scope: tree for scope, tree in seen.worktrees.items() if tree.root} if seen else {}
    known = baseline.snapshot._replace(worktrees={**baseline.snapshot.worktrees, **seen_valid})
    places = Places(facts, known, lookout=lookout, cache=cache)
    snapshot = capture_for_inspection(places, follows_includes=not baseline.policy.all_keys)
    findings = compare(baseline, snapshot, facts)
    if findings:
        store.conceal_destinations()  # a clean check shows no text, and is spared this
    return Inspection(baseline, snapshot, findings, facts)


def inspect_only(
    files: Mapping[str, Role], store: Store, baseline: Baseline, rest: Snapshot, overlay: Overlay
) -> Inspection:
    """Read these files of the git directory, and take everything else to be as in `rest`."""
    require_present(baseline)
    facts = facts_of(store, baseline.repo, overlay)
    plan = {name: overlay.entry(baseline.repo.absolute(name), role, "", facts.fresh) for name, role in files.items()}
    snapshot = rest.with_plan(plan)
    return Inspection(baseline, snapshot, compare(baseline, snapshot, facts), facts)


def inspect_settled(store: Store, baseline: Baseline, seen: Snapshot | None = None) -> Inspection:
    return look_again_if_unsettled(store, inspect(store, baseline, seen=seen), seen)


def look_again_if_unsettled(store: Store, inspection: Inspection, seen: Snapshot | None = None) -> Inspection:
    """Wait briefly for what may be work in progress: an installer's, or guard's own."""
    baseline, repo_id = inspection.baseline, inspection.baseline.repo.id
    cache: DigestCache = {}
    deadline = time.monotonic() + _SECOND_LOOK_SECONDS
    while inspection.findings and time.monotonic() < deadline:
        was_busy = store.locks.is_held(repo_id)
        if was_busy:
            store.locks.is_held(repo_id, patience=2)
        latest = store.baseline(repo_id) or baseline
        if not was_busy and latest.digest == baseline.digest:
            if not any(_may_be_in_progress(finding, inspection) for finding in inspection.findings):
                break
            time.sleep(_SECOND_LOOK_STEP)
        baseline = latest
        inspection = inspect(store, baseline, seen=seen, cache=cache)
    return inspection


def _may_be_in_progress(finding: Finding, inspection: Inspection) -> bool:
    # A `low` finding may stand for months, and must not slow every commit.
    path = inspection.baseline.repo.absolute(finding.path)
    return finding.unsettled and (finding.severity != "low" or inspection.facts.may_be_in_checkout(path))


def user_baseline(store: Store) -> Baseline | None:
    return store.baseline(USER)


def current_location() -> Location | None:
    try:
        return locate.locate(".")
    except FileNotFoundError:  # the current folder has been deleted
        return None


def locate_or_fail(store: Store, path: str) -> Location:
    """The repository that a path belongs to, even if the `.git` file there has been redirected."""
    if not os.path.exists(path):
        raise UsageError(f"There is no {escape(path)}.", "Give a path inside a git repository.")
    location = locate.locate(path)
    if location is None or location.doubtful or not os.path.lexists(store.baselines.path(location.repo.id)):
        location = _claimed_by_protected_repository(store, os.path.realpath(path), location) or location
    if location is None:
        raise NotProtectedError(
            f"{escape(os.path.abspath(path))} is not in a git repository.", "Change into one, or give its path."
        )
    return location


def _claimed_by_protected_repository(store: Store, path: str, found: Location | None) -> Location | None:
    if found and not found.doubtful:
        return None
    for baseline in store.sound_repo_baselines():
        repo = baseline.repo
        linked = {
            *locate.linked_worktrees(repo.git_dir).values(),
            *(t.root for t in baseline.snapshot.worktrees.values()),
        }
        submodules = {tree.root for tree in baseline.snapshot.checkouts.values()}
        for checkout in (*linked, repo.primary, *submodules):
            if checkout == found.checkout if found else is_within(path, checkout):
                return Location(repo, checkout if checkout in linked else repo.primary, linked=checkout in linked)
    return None


def require_store_in_sight(store: Store) -> None:
    # Behind the wall the store looks empty, which says nothing about what is protected.
    if os.environ.get(HIDDEN_STORE_VARIABLE) == store.folders.data and not store.keys.exist():
        raise NotProtectedError(
            "This is inside `guard run`, which hides guard's store and watcher, so nothing can be checked from here.",
            "Run the command outside it, or ask the user to.",
        )


def not_protected(store: Store, repo: Repo) -> NotProtectedError:
    from guard.store.workspace_records import Records  # a clean check stays light

    require_store_in_sight(store)
    # To protect a clone would be to approve whatever its agent has put there.
    if clone := Records(store).clone_at(repo.path):
        primary = clone.repo.path
        return NotProtectedError(
            f"{escape(repo.path)} is a clone of {escape(primary)}. Its hooks and config are its agent's, "
            "and guard does not check them.",
            f"Check the primary with: guard verify {quote(primary)}",
        )
    return NotProtectedError(f"{escape(repo.path)} is not protected.", f"Run: guard protect {quote(repo.path)}")
