"""What guard remembers of each workspace.

It is kept in the store, since an agent can rewrite whatever its own folder says about it.
A token in the workspace's git directory tells it from whatever else comes to its path.
"""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Literal, NamedTuple

from guard.core.errors import DamagedStoreError
from guard.core.model.baseline import Baseline, Identity
from guard.core.model.snapshot import Repo, digest_of
from guard.core.text.redact import escape
from guard.core.text.shell import quote
from guard.git import locate
from guard.store.store import Store
from guard.system.files import birth_of, names_in, read_regular, remove_if_there, write_durably

WorkspaceKind = Literal["worktree", "reference", "blobless", "full"]
_MAX_RECORD_BYTES = 1 << 16
_TOKEN_FILE = "guard-workspace"


class Record(NamedTuple):
    """What guard noted about a workspace when it was made."""

    repo: Repo
    name: str
    kind: WorkspaceKind
    path: str
    branch: str = ""
    base: str = ""  # the commit that it started from; empty for a worktree that guard did not create
    base_ref: str = ""
    read_only: bool = False
    borrowed: str = ""  # the folder that holds a reference clone's objects
    token: str = ""  # empty for a worktree that guard does not remember
    birth: str = ""  # of a clone's folder, which a confined command cannot replace
    repo_identity: Identity = Identity()  # finds the primary after a move
    identity: Sequence[str] = ()  # the name and the address that it was given to commit under

    def is_of_worktree(self, admin_dir: str) -> bool:
        """Another worktree could copy the token, but not the folder, which stays the same through a move."""
        checkout = locate.named_checkout(admin_dir, locate.pointer_text(f"{admin_dir}/gitdir"))
        return checkout == self.path or birth_text(checkout) == self.birth

    @property
    def is_displaced(self) -> bool:
        """Whether another folder has taken a clone's path. A lost token alone proves nothing: an agent can do that."""
        if self.kind == "worktree" or not os.path.exists(self.path) or token_in(f"{self.path}/.git") == self.token:
            return False
        with suppress(PermissionError):  # an agent can also make its folder unreadable
            if birth_text(self.path) != self.birth:
                return True
        return self.path in locate.linked_worktrees(self.repo.git_dir).values()


def new_token() -> str:
    return os.urandom(16).hex()


def token_in(git_dir: str) -> str:
    return locate.pointer_text(f"{git_dir}/{_TOKEN_FILE}").strip()


def put_token(git_dir: str, token: str) -> None:
    write_durably(f"{git_dir}/{_TOKEN_FILE}", f"{token}\n".encode())


def birth_text(folder: str) -> str:
    return ":".join(map(str, birth_of(folder))) if os.path.isdir(folder) else ""


class Records:
    """The records of all workspaces."""

    def __init__(self, store: Store) -> None:
        self._store, self._folder = store, f"{store.folders.data}/workspaces"

    def _file(self, key: str) -> str:
        return f"{self._folder}/{digest_of(os.fsencode(key))[:24]}.json"

    def file_of(self, record: Record) -> str:
        """Git can move a worktree. A clone goes by its path, the one thing about it that its agent cannot change."""
        return self._file(f"token {record.token}" if record.kind == "worktree" else record.path)

    def made_at(self, path: str) -> Record | None:
        """The last clone that was made there, whatever has become of it."""
        return self._load(self._file(path))

    def clone_at(self, path: str) -> Record | None:
        record = self.made_at(path)
        return record if record and not record.is_displaced else None

    def of_worktree(self, admin_dir: str) -> Record | None:
        return self._load(self._file(f"token {token_in(admin_dir)}"))

    def all(self) -> list[Record]:
        files = (f"{self._folder}/{name}" for name in names_in(self._folder) if name.endswith(".json"))
        return [record for record in map(self._load, files) if record]

    def of(self, repo: Repo) -> list[Record]:
        return [record for record in self.all() if record.repo.git_dir == repo.git_dir]

    def _load(self, file: str) -> Record | None:
        try:
            fields = json.loads(read_regular(file, _MAX_RECORD_BYTES))
            known = {name: fields[name] for name in Record._fields if name in fields}
            known |= {"repo": Repo(*fields["repo"]), "repo_identity": Identity(*fields["repo_identity"])}
            known["identity"] = tuple(known.get("identity", ()))
            record = Record(**known)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, LookupError, TypeError):
            raise DamagedStoreError(
                f"The workspace record {escape(file)} is garbled.",
                f"To forget that workspace and keep its files, run: rm {quote(file)}",
            ) from None
        return self._following_its_primary(record)

    @cached_property
    def _baselines(self) -> list[Baseline]:
        return self._store.sound_repo_baselines()

    def _following_its_primary(self, record: Record) -> Record:
        # A primary that has moved is found once it is protected at its new place.

        def is_primary(repo: Repo) -> bool:
            return locate.is_git_dir(repo.git_dir) and record.repo_identity.matches(locate.identity_of(repo.git_dir))

        if not any(record.repo_identity) or is_primary(record.repo):
            return record
        repo = next((baseline.repo for baseline in self._baselines if is_primary(baseline.repo)), record.repo)
        borrowed = record.borrowed and repo.git_dir + record.borrowed.removeprefix(record.repo.git_dir)
        return record._replace(repo=repo, borrowed=borrowed)

    def save(self, record: Record) -> None:
        write_durably(self.file_of(record), json.dumps({"version": 1, **record._asdict()}).encode())

    def forget(self, record: Record) -> None:
        """Remove a workspace's record. A later clone at the same path stays."""
        saved = self._load(file := self.file_of(record))
        if saved and saved.token == record.token:
            remove_if_there(file)
