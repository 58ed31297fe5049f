"""What guard remembers of each workspace.

It is kept in the store, since an agent can rewrite whatever its own folder says about it.
"""

import json
import os
from typing import Literal, NamedTuple

from guard.core.errors import DamagedStoreError
from guard.core.redact import escape
from guard.core.shell import quote
from guard.core.snapshot import Repo, digest_of
from guard.store.store import Store
from guard.system.files import names_in, read_regular, remove_if_there, write_durably

Kind = Literal["worktree", "reference", "blobless", "full"]
_MAX_RECORD_BYTES = 1 << 16


class Record(NamedTuple):
    repo: Repo
    name: str
    kind: Kind
    path: str
    branch: str = ""
    base: str = ""  # the commit that it started from; empty for a worktree that guard did not create
    base_ref: str = ""
    read_only: bool = False
    borrowed: str = ""  # the folder that holds a reference clone's objects


class Records:
    def __init__(self, store: Store) -> None:
        self._folder = f"{store.folders.data}/workspaces"

    def _file(self, path: str) -> str:
        return f"{self._folder}/{digest_of(os.fsencode(path))[:24]}.json"

    def at(self, path: str) -> Record | None:
        return self._load(self._file(path))

    def all(self) -> list[Record]:
        files = (f"{self._folder}/{name}" for name in names_in(self._folder) if name.endswith(".json"))
        return [record for record in map(self._load, files) if record]

    def of(self, repo: Repo) -> list[Record]:
        return [record for record in self.all() if record.repo.git_dir == repo.git_dir]

    @staticmethod
    def _load(file: str) -> Record | None:
        try:
            fields = json.loads(read_regular(file, _MAX_RECORD_BYTES))
            known = {name: fields[name] for name in Record._fields if name in fields}
            return Record(**known)._replace(repo=Repo(*fields["repo"]))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, LookupError, TypeError):
            raise DamagedStoreError(
                f"The workspace record {escape(file)} is garbled.",
                f"To forget that workspace and keep its files, run: rm {quote(file)}",
            ) from None

    def save(self, record: Record) -> None:
        write_durably(self._file(record.path), json.dumps({"version": 1, **record._asdict()}).encode())

    def forget(self, path: str) -> None:
        remove_if_there(self._file(path))
