"""Released names of `guard.workspaces`."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from guard.git.history import borrow_from
from guard.git.objects import link_or_copy
from guard.store.workspace_records import Record
from guard.system.files import make_private_folder
from guard.workspaces import tree
from guard.workspaces.trash import rebuilt_folders


class Ignored(NamedTuple):
    """The ignored files that go to the trash, and the folders that do not."""

    kept: list[str]
    deleted: list[str]


def sort_ignored(top: str, ignored: Iterable[str]) -> Ignored:
    deleted = rebuilt_folders(top, ignored := list(ignored))
    return Ignored([file for file in _files_in(top, ignored) if not file.startswith(tuple(deleted))], deleted)


def keep_copies(top: str, paths: Iterable[str], destination: str) -> None:
    for file in _files_in(top, paths):
        if not os.path.lexists(copy := f"{destination}/{file}"):
            make_private_folder(os.path.dirname(copy))
            link_or_copy(f"{top}/{file}", copy)


def _files_in(top: str, paths: Iterable[str]) -> Iterator[str]:
    for path in (path.rstrip("/") for path in paths):
        if os.path.islink(full := f"{top}/{path}") or os.path.isfile(full):
            yield path
        elif os.path.isdir(full):
            yield from _files_in(top, (f"{path}/{name}" for name in os.listdir(full)))


def release_borrowed(record: Record) -> None:
    """For a clone whose folder has gone. If it was only moved, it goes on with the primary's own objects."""
    if record.borrowed and os.path.isdir(record.borrowed):
        borrow_from(record.borrowed, [f"{record.repo.git_dir}/objects"])
        for name in set(os.listdir(record.borrowed)) - {"info"}:
            tree.delete(f"{record.borrowed}/{name}")
