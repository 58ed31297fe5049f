"""Measures a folder and removes one, never following a link."""

import errno
import os
import shutil
import stat
import time
from typing import NamedTuple

from guard.git import locate

_CLOCK_SLACK_SECONDS = 60
# `shutil.rmtree` recurses, and keeps a folder open at each level.
_MAX_DEPTH = 200


class Tree(NamedTuple):
    """The size and the latest change of a folder."""

    size: int  # bytes on disk
    changed: float  # when something outside a git directory was last written
    stamp: int  # differs after any such write
    repositories: list[str]  # relative paths of each `.git` and bare repository below the top


def measure(top: str) -> Tree:
    """Measure a folder. Raises OSError unless it can see everything."""
    size, changed, stamp, repositories = 0, 0.0, 0, []
    # An unpacked archive can hold dates that never come.
    horizon = time.time() + _CLOCK_SLACK_SECONDS
    pending = [("", False)]
    while pending:
        folder, is_in_git_dir = pending.pop()
        if folder.count("/") > _MAX_DEPTH:
            raise OSError(errno.ELOOP, f"Folders nest deeper than the limit of {_MAX_DEPTH} levels", top)
        try:
            with os.scandir(f"{top}/{folder}") as listing:
                entries = [(entry.name, entry.stat(follow_symlinks=False)) for entry in listing]
        except FileNotFoundError:
            if not folder:
                raise
            stamp += time.time_ns()  # somebody is at work in it
            continue
        for name, info in entries:
            path, is_gits = folder + name, is_in_git_dir or name == ".git"
            size += info.st_blocks * 512
            if stat.S_ISDIR(info.st_mode):
                pending.append((path + "/", is_gits))
            if not is_gits:
                stamp += hash((path, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns))
                changed = max(changed, info.st_mtime if info.st_mtime < horizon else 0)
            if folder and not is_in_git_dir:
                if name == ".git":
                    repositories.append(path)
                elif name == "HEAD" and locate.is_git_dir(f"{top}/{folder}"):
                    repositories.append(folder.rstrip("/"))
    return Tree(size, changed, stamp, repositories)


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


def aside(path: str, purpose: str) -> str:
    """Return a hidden name beside a folder, so that it can be renamed out of use in one step."""
    above, name = os.path.split(path)
    return os.path.join(above, f".{name}.guard-{purpose}")


def discard(path: str) -> None:
    """Delete a folder so that no watcher sees it half deleted. An interrupted call is finished by the next."""
    doomed = aside(path, "deleting")
    delete(doomed)
    if os.path.lexists(path):
        os.rename(path, doomed)
        delete(doomed)


def discard_admin_dir(admin_dir: str) -> None:
    """Delete a worktree's git directory. It first leaves `worktrees/`, where git would see it under any name."""
    doomed = f"{os.path.dirname(os.path.dirname(admin_dir))}/guard-deleting-{os.urandom(4).hex()}"
    os.rename(admin_dir, doomed)
    delete(doomed)
