"""Takes folders away, to the trash or for good, and never follows a link.

A removed workspace waits in the trash for a while. Only what is certainly rebuilt does not go there.
"""

import errno
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Collection, Iterable, Set
from contextlib import ExitStack, suppress
from functools import partial

from guard.core.errors import GuardError
from guard.core.text.redact import safe_text
from guard.git.view import blob_hasher
from guard.store.store import Store
from guard.system.files import make_private_folder, names_in, open_regular, opened_parent, read_or_empty

KEEP_DAYS = 14
_TIME_FORMAT = "%Y%m%dT%H%M%SZ"
_CACHE_TAG = b"Signature: 8a477f597d28d172789f06886806bc55"
# `python -m venv .` also works in a folder of one's own files, so a virtualenv holds nothing but these.
_IN_A_VIRTUALENV = {"pyvenv.cfg", "bin", "lib", "lib64", "include", "share", "etc", ".gitignore", ".lock"}


class Trash:
    """The folder of removed workspaces."""

    def __init__(self, store: Store) -> None:
        self.folder = f"{store.folders.data}/trash"

    def new_entry(self, name: str) -> str:
        """Return the path for a new entry. It comes to exist with the first thing put there."""
        label = re.sub(r"[^\w.-]", "-", name, flags=re.ASCII)[:60]
        return f"{self.folder}/{time.strftime(_TIME_FORMAT, time.gmtime())}-{label}-{os.urandom(3).hex()}"

    def expired(self) -> list[str]:
        limit = time.strftime(_TIME_FORMAT, time.gmtime(time.time() - KEEP_DAYS * 86400))
        names = (name for name in names_in(self.folder) if re.match(r"\d{8}T\d{6}Z-", name))
        return [f"{self.folder}/{name}" for name in names if name < limit]

    def empty_expired(self) -> None:
        for entry in self.expired():
            delete(entry)


def delete(top: str) -> None:
    """Delete a folder, also where a package manager has made its folders read-only."""
    if not os.path.lexists(top):
        return
    try:
        shutil.rmtree(top)
    except PermissionError:
        os.chmod(top, 0o700)
        for folder, subfolders, _ in os.walk(top):
            for name in subfolders:
                if not os.path.islink(f"{folder}/{name}"):
                    os.chmod(f"{folder}/{name}", 0o700)
        shutil.rmtree(top)


def _hidden_name(path: str, purpose: str) -> str:
    """Return a hidden name beside a folder, so that it can be renamed out of use in one step."""
    above, name = os.path.split(path)
    return os.path.join(above, f".{name}.guard-{purpose}")


def path_while_checked(path: str) -> str:
    """Return where a workspace lies during the last check before its removal."""
    return _hidden_name(path, "sweeping")


def discard(path: str) -> None:
    """Delete a folder so that no watcher sees it half deleted. An interrupted call is finished by the next."""
    doomed = _hidden_name(path, "deleting")
    delete(doomed)
    if os.path.lexists(path):
        os.rename(path, doomed)
        delete(doomed)


def discard_admin_dir(admin_dir: str) -> None:
    """Delete a worktree's git directory. It first leaves `worktrees/`, where git would see it under any name."""
    doomed = f"{os.path.dirname(os.path.dirname(admin_dir))}/guard-deleting-{os.urandom(4).hex()}"
    os.rename(admin_dir, doomed)
    delete(doomed)


def rebuilt_folders(top: str, ignored: Iterable[str], repositories: Collection[str]) -> list[str]:
    """Return the folders, among or in the ignored paths, that a tool makes again. Each ends with a slash."""
    found, pending = [], [path for path in ignored if path.endswith("/")]
    while pending:
        folder = pending.pop()
        with os.scandir(f"{top}/{folder}") as listing:
            is_folder = {entry.name: entry.is_dir(follow_symlinks=False) for entry in listing}
        if _is_rebuilt(f"{top}/{folder}", is_folder.keys()) and not any(r.startswith(folder) for r in repositories):
            found.append(folder)
        elif not {".git", "HEAD"} & is_folder.keys():
            pending += (f"{folder}{name}/" for name in is_folder if is_folder[name])
    return sorted(found)


def _is_rebuilt(folder: str, names: Set[str]) -> bool:
    if "CACHEDIR.TAG" in names and read_or_empty(f"{folder}CACHEDIR.TAG", 1 << 16).startswith(_CACHE_TAG):
        return True
    return folder.endswith("/node_modules/") or ("pyvenv.cfg" in names and names <= _IN_A_VIRTUALENV)


def copies_of_blobs(top: str, blobs: Iterable[tuple[str, str]]) -> set[str]:
    """Return the paths whose file is, byte for byte, the blob that is given for it."""
    copies = set()
    for path, blob in blobs:
        # A file that is absent, or lies behind a link, is no copy.
        with suppress(OSError), opened_parent(f"{top}/{path}") as folder:
            with open_regular(os.path.basename(path), folder) as file:
                hashed = blob_hasher(blob, os.fstat(file.fileno()).st_size)
                while chunk := file.read(1 << 20):
                    hashed.update(chunk)
            if hashed.finalize().hex() == blob:
                copies.add(path)
    return copies


class Moves:
    """Moves several folders into the trash, all or none. The caller runs `deletions` once the last has arrived."""

    def __init__(self, undo: ExitStack) -> None:
        """Unwinding `undo` puts back what has been moved."""
        self._undo = undo
        self.deletions: list[Callable[[], None]] = []

    def add(
        self,
        source: str,
        destination: str,
        leaving_out: Collection[str] = (),
        discard: Callable[[str], None] = discard,
    ) -> None:
        """Move something into the trash.

        `leaving_out` are relative paths. `discard` deletes a source that had to be copied.
        """
        make_private_folder(os.path.dirname(destination))
        try:
            os.rename(source, destination)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            self._undo.callback(delete, destination)
            _copy(source, destination, leaving_out)
            self.deletions.append(partial(discard, source))
        else:
            self._undo.callback(os.rename, destination, source)
            self.deletions.append(partial(_delete_within, destination, leaving_out))


def _copy(source: str, destination: str, leaving_out: Collection[str]) -> None:
    left_out = {f"{source}/{path}".rstrip("/") for path in leaving_out}

    def passed_over(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if f"{folder}/{name}" in left_out or _holds_no_data(f"{folder}/{name}")]

    try:
        shutil.copytree(source, destination, symlinks=True, ignore=passed_over)
    except shutil.Error as error:
        _, _, why = error.args[0][0]  # it lists every file that failed
        raise GuardError(safe_text(f"The trash did not take a copy: {why}")) from None


def _delete_within(top: str, paths: Iterable[str]) -> None:
    for path in paths:
        # What cannot be deleted stays in the trash, and so does a folder that is not empty yet.
        with suppress(OSError):
            if path.endswith("/"):
                delete(f"{top}/{path}")
            else:
                os.unlink(f"{top}/{path}")
            while path := os.path.dirname(path.rstrip("/")):
                os.rmdir(f"{top}/{path}")


def _holds_no_data(path: str) -> bool:
    """Whether the path is a socket, a FIFO or a device."""
    return stat.S_IFMT(os.lstat(path).st_mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
