"""Finds a repository's workspaces, and the one that a path lies in. It runs no git."""

import os
from contextlib import AbstractContextManager
from typing import NamedTuple

from guard.core.comparison.undo import transplant
from guard.core.decision.decide import Asker
from guard.core.errors import GuardError, RefusedError, RepositoryGoneError, UsageError
from guard.core.model.snapshot import Repo
from guard.core.records.journal_text import count, finding_title
from guard.core.text.redact import escape
from guard.core.text.shell import quote
from guard.engine.inspection import Inspection, locate_or_fail, require_store_in_sight, user_baseline
from guard.engine.selection import Selection
from guard.engine.verify import after_the_watcher, verify
from guard.git import locate
from guard.store.store import Store
from guard.store.workspace_records import Record, Records, token_in

_LOCK_TIMEOUT_SECONDS = 600


class Workspace(NamedTuple):
    """A linked worktree or a clone, as it stands on disk."""

    record: Record
    git_dir: str  # a clone's `.git`, or a worktree's own git directory

    @property
    def path(self) -> str:
        return self.record.path

    @property
    def is_clone(self) -> bool:
        return self.record.kind != "worktree"

    @property
    def common_dir(self) -> str:
        return self.git_dir if self.is_clone else self.record.repo.git_dir

    @property
    def is_missing(self) -> bool:
        return not os.path.lexists(self.path)

    @property
    def is_remembered(self) -> bool:
        """Whether it is the very one that guard made, or ran a writer in."""
        return bool(self.record.token) and token_in(self.git_dir) == self.record.token

    def require_intact(self) -> None:
        dot_git = f"{self.path}/.git"
        if self.is_clone:
            is_intact = os.path.realpath(dot_git) == dot_git and locate.is_git_dir(dot_git)
        else:
            is_intact = locate.dot_git_target(self.path, locate.pointer_text(dot_git)) == self.git_dir
        if not is_intact:
            raise GuardError(
                f"{escape(dot_git)} is gone or leads elsewhere.", "Look at that folder by hand, without running git."
            )
        if self.is_clone and not self.is_remembered:
            raise GuardError(
                f"{escape(dot_git)} is not the git directory that guard made there.",
                "guard leaves that folder alone. Move it to another path, or delete it.",
            )
        if self.record.borrowed:
            self._require_lender()

    def _require_lender(self) -> None:
        borrowed, alternates = self.record.borrowed, ".git/objects/info/alternates"
        lender = locate.pointer_text(f"{self.path}/{alternates}").strip()
        if os.path.basename(lender) == os.path.basename(borrowed) and not os.path.isdir(lender):
            # Behind the wall, since that file may be a link that the agent has left.
            mend = f"echo {quote(borrowed)} | guard run -- tee {alternates}"
            raise GuardError(
                f"It borrows objects from where the primary used to be. In {escape(self.path)}, run `{mend}`."
            )


def workspace_lock(store: Store, repo: Repo, purpose: str = "workspaces") -> AbstractContextManager[None]:
    """Lock the repository's workspaces, by default to claim a workspace or a turn, or to take a workspace away."""
    return store.locks.hold(f"{purpose}-{repo.id}", _LOCK_TIMEOUT_SECONDS)


def _clone(record: Record) -> Workspace:
    return Workspace(record, f"{record.path}/.git")


def _worktree(records: Records, repo: Repo, admin_dir: str, path: str) -> Workspace:
    record = records.of_worktree(admin_dir) or Record(repo, os.path.basename(path), "worktree", path)
    return Workspace(record._replace(repo=repo, path=path), admin_dir)


def workspaces_of(store: Store, repo: Repo) -> list[Workspace]:
    """Return the repository's clones, and all its linked worktrees, whoever made them."""
    records = Records(store)
    found = [_clone(record) for record in records.of(repo) if record.kind != "worktree" and not record.is_displaced]
    for admin_dir, path in locate.linked_worktrees(repo.git_dir).items():
        if path and not os.path.islink(admin_dir):
            found.append(_worktree(records, repo, admin_dir, path))
    # A worktree that has taken the path of a deleted clone may have been deleted too.
    worktrees = {workspace.path for workspace in found if not workspace.is_clone}
    found = [each for each in found if not (each.is_clone and each.is_missing and each.path in worktrees)]
    return sorted(found, key=lambda workspace: workspace.path)


def named(store: Store, repo: Repo, name: str) -> Workspace:
    workspaces = workspaces_of(store, repo)
    for workspace in workspaces:
        if name == workspace.record.name:
            return workspace
    for workspace in workspaces:
        if workspace.path == os.path.realpath(name) or os.path.basename(workspace.path) == name:
            return workspace
    raise UsageError(f"{escape(repo.path)} has no workspace named {escape(name)}.", "See them: guard workspace list")


def place_of(store: Store, path: str) -> tuple[Repo, Workspace | None]:
    """Return the repository that a path belongs to, and the workspace unless it lies in the primary."""
    require_store_in_sight(store)
    records, folder = Records(store), os.path.realpath(path)
    # Records come first: an agent can make its clone look like a worktree, where no wall is built.
    while folder != "/":
        if record := records.clone_at(folder):
            return _present(record.repo), _clone(record)
        folder = os.path.dirname(folder)
    location = locate_or_fail(store, path)
    repo = _present(location.repo)
    for admin_dir, checkout in locate.linked_worktrees(repo.git_dir).items():
        if location.linked and checkout == location.checkout:
            return repo, _worktree(records, repo, admin_dir, checkout)
    return repo, None


def _present(repo: Repo) -> Repo:
    if not locate.is_git_dir(repo.git_dir):
        raise RepositoryGoneError(
            f"The repository {escape(repo.path)} is gone: it was moved or deleted, or its volume is not mounted.",
            "If it moved, run `guard protect` there. Otherwise put it back.",
        )
    return repo


def require_clean(store: Store, repo: Repo, because: str, checkout: str = "") -> Inspection | None:
    """Refuse while a finding would alter a checkout there.

    Return the hooks and config without any of their findings, or None if the repository is not protected.
    """
    baseline = store.baseline(repo.id)
    if baseline is None:
        return None
    asker = Asker("check", operations=("checkout",), checkout=checkout or repo.path)
    report = verify(store, Selection.of(*filter(None, (baseline, user_baseline(store)))), asker)
    if report.is_clean:
        return report.inspections[0]
    report = after_the_watcher(report)
    if findings := [decision.finding for decision in report.blocking]:
        first, where = finding_title(findings[0].to_json()), quote(repo.path)
        raise RefusedError(
            f"{escape(repo.path)} is tampered ({count(len(findings), 'finding')}, first: {first}), and {because}.",
            f"See it: guard diff {where}   Undo it: guard restore {where}   A person can keep it: guard accept {where}",
        )
    baseline, snapshot, findings, facts = report.inspections[0]
    approved = snapshot.with_plan(transplant([f for f in findings if f.revertible], baseline.snapshot, snapshot, facts))
    return Inspection(baseline, approved, [], facts)
