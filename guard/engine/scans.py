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

_NOTE = "folders"
_POLICY_FIELDS = ("mode", "gate", "writers")
# Enough for ~/src/HOST/OWNER/NAME. The bound keeps `status` quick when the folder is a whole home.
_LEAST_DEPTH = 3


class Scan(NamedTuple):
    """How one folder is searched, and how what is new there is protected."""

    choices: Mapping[str, Any]  # the fields of the policy that the user named
    depth: int  # 0 for a folder that is left out of the one around it


class Scans:
    """The remembered folders. They choose a first policy and what is listed, and never approve anything."""

    def __init__(self, store: Store) -> None:
        self._store, self._notes = store, Documents("scans", f"{store.folders.data}/scans", store.keys)
        body = self._notes.load_if_sound(_NOTE) or {}
        self._scans = {folder: Scan(*scan) for folder, scan in body.get("folders", {}).items()}

    @property
    def folders(self) -> list[str]:
        return sorted(folder for folder, scan in self._scans.items() if scan.depth)

    def _scan_holding(self, path: str) -> Scan:
        innermost = max((folder for folder in self._scans if is_within(path, folder)), key=len, default="")
        return self._scans.get(innermost, Scan({}, 0))

    def first_policy(self, repo: Repo) -> Policy:
        return Policy(gate="refuse")._replace(**self._scan_holding(repo.path).choices)

    def remember(self, folder: str, choices: Mapping[str, Any], found: Sequence[Repo]) -> None:
        """What is not named stays as it was for this folder."""
        folder = as_stored(os.path.realpath(folder))
        named = {field: choices[field] for field in _POLICY_FIELDS if field in choices}
        depths = (
            repo.path.count("/") - folder.rstrip("/").count("/") for repo in found if is_within(repo.path, folder)
        )
        choices = {**self._scan_holding(folder).choices, **named}
        self._scans[folder] = Scan(choices, max(_LEAST_DEPTH, *depths, 0))
        self._save()

    def forget(self, folder: str) -> None:
        """A folder or a clone inside a remembered one is left out of it."""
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

    def _save(self) -> None:
        self._notes.save(_NOTE, {"folders": self._scans})

    def is_new(self, repo: Repo) -> bool:
        """One that somebody has unprotected is not new, and a workspace's clone is its agent's."""
        if not self._scan_holding(repo.path).depth or os.path.lexists(self._store.baselines.path(repo.id)):
            return False
        from guard.store.workspace_records import Records  # a shell's prompt stays quick

        return Records(self._store).clone_at(repo.path) is None

    def new_repositories(self) -> list[Repo]:
        found = {repo for top in self.folders for repo in repositories_below(top, depth=self._scans[top].depth)}
        return sorted(filter(self.is_new, found))
