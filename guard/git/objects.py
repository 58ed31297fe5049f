"""Gives a private clone its objects, and takes its large files back."""

import os
import re
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import BinaryIO

from guard.core.errors import GuardError
from guard.core.model.snapshot import MAX_TEXT_BYTES, Repo, new_hasher
from guard.git.history import write_text
from guard.git.lfs import lfs_storage
from guard.git.trusted import git_in
from guard.system.files import names_in, open_regular, read_or_empty, write_durably

_ATTEMPTS = 5


def link_or_copy(source: str, destination: str) -> None:
    try:
        os.link(source, destination, follow_symlinks=False)
    except OSError:
        shutil.copy2(source, destination, follow_symlinks=False)


def _stores(objects: str) -> list[str]:
    """Return an object folder, and those that it borrows from."""
    stores = [os.path.realpath(objects)]
    for store in stores:
        for line in os.fsdecode(read_or_empty(f"{store}/info/alternates", MAX_TEXT_BYTES, follow=True)).splitlines():
            if (lender := os.path.realpath(os.path.join(store, line))) not in stores and os.path.isdir(lender):
                stores.append(lender)
    return stores


def _object_files(store: str) -> set[str]:
    # Loose ones first: a repack writes its pack before it deletes them.
    folders = [name for name in names_in(store) if re.fullmatch("[0-9a-f]{2}", name)]
    listed = (f"{folder}/{name}" for folder in (*folders, "pack") for name in names_in(f"{store}/{folder}"))
    return {path for path in listed if re.fullmatch(r"../[0-9a-f]+|pack/\w+-\w+\.(pack|idx|rev|promisor|mtimes)", path)}


def duplicate_objects(git_dir: str, destination: str, place: Callable[[str, str], object]) -> None:
    """Places every object file, also while a repack is replacing them."""
    for store in _stores(f"{git_dir}/objects"):
        for _ in range(_ATTEMPTS):
            files = _object_files(store)
            for folder in {os.path.dirname(path) for path in files}:
                os.makedirs(f"{destination}/{folder}", exist_ok=True)
            with suppress(FileNotFoundError):  # a repack took it, so list them again
                for path in files:
                    if not os.path.exists(f"{destination}/{path}"):
                        place(f"{store}/{path}", f"{destination}/{path}")
                break
        else:
            raise GuardError("The repository's objects keep being repacked.", "Try again when `git gc` has ended.")


def pack_without_old_blobs(repo: Repo, destination: str, tips: Collection[str], base: str, remote: str) -> None:
    """Commits and trees, with the blobs of `base` and those that `remote` could not supply."""
    listing = ("rev-list", "--objects", "--missing=allow-any", "--stdin")
    wanted = "".join(f"{tip}\n" for tip in tips)
    parts = (
        git_in(repo, *listing, "--filter=blob:none", stdin=wanted),
        git_in(repo, *listing, stdin=base + "^{tree}\n"),
        git_in(repo, *listing, "--not", f"--remotes={remote}", stdin=wanted),
    )
    objects = "".join(f"{part}\n" for part in parts if part)
    # Packing beside the destination lets git rename the result on any volume.
    options = ("--quiet", "--delta-base-offset", "--window=0")
    for pack in git_in(repo, "pack-objects", *options, f"{destination}/pack/pack", stdin=objects).split():
        write_text(f"{destination}/pack/pack-{pack}.promisor", "")


def duplicate_large_files(names: Collection[str], git_dir: str, destination: str) -> None:
    """Those of these git-lfs objects that `git_dir` has, into the git directory `destination`."""
    storage = lfs_storage(git_dir)
    for name in names:
        folder = f"objects/{name[:2]}/{name[2:4]}"
        if os.path.isfile(source := f"{storage}/{folder}/{name}"):
            os.makedirs(f"{destination}/lfs/{folder}", exist_ok=True)
            link_or_copy(source, f"{destination}/lfs/{folder}/{name}")


def take_large_files(clone_git_dir: str, git_dir: str) -> int:
    """Copies the git-lfs objects that only the clone has, and returns their number."""
    taken, storage = 0, lfs_storage(git_dir)
    for folder, _, names in os.walk(f"{lfs_storage(clone_git_dir)}/objects"):
        for name in names:
            destination = f"{storage}/objects/{name[:2]}/{name[2:4]}/{name}"
            if re.fullmatch("[0-9a-f]{64}", name) and not os.path.exists(destination):
                with suppress(_MisnamedError):  # a forged file stays behind
                    write_durably(destination, partial(_copy_checked, f"{folder}/{name}"), 0o644)
                    taken += 1
    return taken


class _MisnamedError(Exception):
    """A large file is not what its name says, and would stand in for the real one."""


def _copy_checked(path: str, destination: BinaryIO) -> None:
    if os.path.islink(path) or not os.path.isfile(path):
        raise _MisnamedError
    digest = new_hasher()
    with open_regular(path) as source:
        while chunk := source.read(1 << 20):
            digest.update(chunk)
            destination.write(chunk)
    if digest.finalize().hex() != os.path.basename(path):
        raise _MisnamedError
