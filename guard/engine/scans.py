"""The folders that `guard protect --scan` has searched, and the clones that have appeared in them since."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from guard.core.errors import UsageError
from guard.core.model.baseline import Policy
from guard.core.model.snapshot import Repo, is_within
from guard.core.text.redact import escape
from guard.git.locate import repositories_below
from guard.store.documents import Documents
from guard.store.store import Store
from guard.system.paths import as_stored

# The event of the notice that the watcher could not protect a new clone.
CLONE_UNPROTECTED = "unprotected"

_NOTE = "folders"
_POLICY_FIELDS = ("mode", "gate", "writers")
# Enough for ~/src/HOST/OWNER/NAME. The bound keeps `status` quick when the folder is a whole home.
_LEAST_DEPTH = 3


class Scan(NamedTuple):
    """How one folder is searched, and how what is new there is protected."""

    choices: Mapping[str, Any]  # the fields of the policy that the user named
    depth: int  # 0 for a folder that is left out of the one around it
    # By a person, so that its clones protect themselves. A release did not note who asked; anybody may protect
    # a repository for the first time, so its folders count.
    is_approved: bool = True


class Scans:
    """The remembered folders. They choose a first policy, and which clones protect themselves."""

    def __init__(self, store: Store) -> None:
        self._store, self._notes = store, Documents("scans", f"{store.folders.data}/scans", store.keys)
        body = self._notes.load_if_sound(_NOTE) or {}
        self._scans = {folder: Scan(*scan) for folder, scan in body.get("folders", {}).items()}
        # The clones that a release had left unprotected, by id. People work in them, so they wait for a person.
        self._older: list[str] | None = body.get("older") if body else []
        self.path = self._notes.path(_NOTE)

    @property
    def folders(self) -> list[str]:
        return sorted(folder for folder, scan in self._scans.items() if scan.depth)

    @property
    def approved_folders(self) -> list[str]:
        return [folder for folder in self.folders if self._scans[folder].is_approved]

    def depth_of(self, folder: str) -> int:
        return self._scans[folder].depth

    def is_approved(self, path: str) -> bool:
        scan = self._scan_holding(as_stored(os.path.realpath(path)))
        return bool(scan.depth) and scan.is_approved

    def holds_approved(self, path: str) -> bool:
        """Whether the path lies in an approved folder, or has one below it."""
        below = as_stored(os.path.realpath(path))
        return self.is_approved(path) or any(is_within(folder, below) for folder in self.approved_folders)

    def _scan_holding(self, path: str) -> Scan:
        innermost = max((folder for folder in self._scans if is_within(path, folder)), key=len, default="")
        return self._scans.get(innermost, Scan({}, 0))

    def first_policy(self, repo: Repo) -> Policy:
        return Policy(gate="refuse")._replace(**self._scan_holding(repo.path).choices)

    def remember(self, folder: str, choices: Mapping[str, Any], found: Sequence[Repo]) -> None:
        """What is not named stays as it was for this folder. Only a person changes an approved one."""
        from guard.engine.approver import could_approve  # a shell's prompt stays quick

        is_person = could_approve(self._store, yes=True)
        if self.is_approved(folder) and not is_person:
            return
        folder = as_stored(os.path.realpath(folder))
        named = {field: choices[field] for field in _POLICY_FIELDS if field in choices}
        depths = (
            repo.path.count("/") - folder.rstrip("/").count("/") for repo in found if is_within(repo.path, folder)
        )
        choices = {**self._scan_holding(folder).choices, **named}
        self._scans[folder] = Scan(choices, max(_LEAST_DEPTH, *depths, 0), is_person)
        self._save()

    def forget(self, folder: str) -> None:
        """Forget a folder. One that lies inside a remembered folder is left out of that."""
        folder = as_stored(os.path.realpath(folder))
        within = [each for each in self._scans if is_within(each, folder)]
        for each in within:
            del self._scans[each]
        if self._scan_holding(folder).depth:
            self._scans[folder] = Scan({}, 0)
        elif not within:
            known = ", ".join(map(escape, self.folders)) or "none"
            raise UsageError(f"{escape(folder)} is not in a scanned folder.", f"The scanned folders: {known}")
        self._save()

    def note_older_clones(self) -> None:
        if self._older is None:
            self._save()

    def _save(self) -> None:
        older = [repo.id for repo in self.new_repositories()] if self._older is None else self._older
        self._notes.save(_NOTE, {"folders": self._scans, "older": older})
        self._older = older

    def protects_by_itself(self, repo: Repo) -> bool:
        is_older = self._older is None or repo.id in self._older
        return not is_older and self._scan_holding(repo.path).is_approved and self.is_new(repo)

    def is_new(self, repo: Repo) -> bool:
        """Whether a clone is new. One that somebody has unprotected is not, and a workspace's clone is its agent's."""
        if not self._scan_holding(repo.path).depth or os.path.lexists(self._store.baselines.path(repo.id)):
            return False
        from guard.store.workspace_records import Records  # a shell's prompt stays quick

        return Records(self._store).clone_at(repo.path) is None

    def new_repositories(self) -> list[Repo]:
        found = {repo for top in self.folders for repo in repositories_below(top, depth=self._scans[top].depth)}
        return sorted(filter(self.is_new, found))
