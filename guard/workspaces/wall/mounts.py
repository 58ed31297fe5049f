"""Lays out the file system that a confined command sees, as arguments for bubblewrap.

The whole tree is mounted read-only, and only what is allowed is mounted writable on top. Nothing
that matters rests on a mount over a single file: the kernel drops such a mount as soon as anyone
outside renames another file to that name, as git and most editors do to save.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import IntEnum, auto
from typing import NamedTuple

from guard.core.model.snapshot import is_within
from guard.system.files import names_in

# These hold other programs' sockets, so the command gets empty ones of its own.
_PRIVATE_FOLDERS = ("/tmp", "/var/tmp", "/run")
# What name lookup and NixOS keep among them.
_SYSTEM_PLACES = (
    "/run/nscd", "/run/systemd/resolve", "/run/resolvconf", "/run/current-system", "/run/wrappers",
    "/run/opengl-driver",
)  # fmt: skip
_SSH_SNIPPETS = "/etc/ssh/ssh_config.d"


class Wall(NamedTuple):
    """What a confined command may write, and what it may not see."""

    writable: Collection[str]
    needed: Collection[str]  # must stay readable, even if it lies in a private folder
    shown: Collection[str]  # the same, but without its neighbours
    hidden: Collection[str]
    substitutes: Mapping[str, str]  # by path: the file to show there instead


class _Rank(IntEnum):
    """Why a path is mounted. Of two mounts at one path, the later kind wins."""

    NEIGHBOUR = auto()  # of a hidden file
    KEPT = auto()
    PRIVATE = auto()
    WRITABLE = auto()
    HIDING = auto()
    SUBSTITUTE = auto()


class _Mount(NamedTuple):
    """One mount of the wall."""

    path: str
    rank: _Rank
    arguments: tuple[str, ...]


def _bind(path: str, rank: _Rank, option: str = "--ro-bind-try") -> _Mount:
    if os.path.islink(path):
        return _Mount(path, rank, ("--symlink", os.readlink(path), path))
    return _Mount(path, rank, (option, path, path))


def _tmpfs(path: str, rank: _Rank, mode: str = "0700") -> _Mount:
    return _Mount(path, rank, ("--perms", mode, "--tmpfs", path))


def _nearest(path: str, folders: Iterable[str]) -> str:
    """The innermost of the folders that holds the path, or ""."""
    return max((folder for folder in folders if is_within(path, folder)), key=len, default="")


def _private_folders() -> set[str]:
    runtime = (os.environ.get("XDG_RUNTIME_DIR", ""), f"/run/user/{os.getuid()}")
    return {os.path.realpath(path) for path in (*_PRIVATE_FOLDERS, *runtime) if os.path.isdir(path)} - {"/"}


def _kept_in(private: Collection[str], needed: Iterable[str]) -> set[str]:
    """Return what stays in private folders: whole top-level entries, so a write beside a needed one fails."""
    return {
        f"{folder}/{path.removeprefix(folder + '/').partition('/')[0]}"
        for named in needed
        for path in (os.path.abspath(named), os.path.realpath(named))
        for folder in private
        if path.startswith(folder + "/") and os.path.exists(path)
    }


def _hiding(wall: Wall, private: Collection[str], kept: Collection[str]) -> Iterator[_Mount]:
    def is_in_sight(path: str) -> bool:
        is_in_hidden_folder = _nearest(os.path.dirname(path), wall.hidden)
        return not is_in_hidden_folder and _nearest(path, (*private, *kept, *wall.writable)) not in private

    by_folder: dict[str, set[str]] = {}
    for path in filter(is_in_sight, wall.hidden):
        if os.path.isdir(path):
            yield _tmpfs(path, _Rank.HIDING)
        elif os.path.dirname(path) in ("/", *private) or _nearest(path, wall.writable):
            yield _Mount(path, _Rank.HIDING, ("--ro-bind", os.devnull, path))
        else:
            by_folder.setdefault(os.path.dirname(path), set()).add(path)
    # The folder is built anew without the file, which then stays out of sight however it is replaced.
    for folder, files in by_folder.items():
        yield _tmpfs(folder, _Rank.HIDING)
        neighbours = {f"{folder}/{name}" for name in names_in(folder)} - files
        yield from (_bind(path, _Rank.NEIGHBOUR) for path in neighbours)


def _ssh_snippets(descriptors: list[int]) -> Iterator[_Mount]:
    """Mount copies of ssh's snippets. Inside, root's files seem to be nobody's, and ssh refuses to include those."""
    paths = [f"{_SSH_SNIPPETS}/{name}" for name in names_in(_SSH_SNIPPETS)] if os.access(_SSH_SNIPPETS, os.R_OK) else []
    if paths:
        yield _tmpfs(os.path.realpath(_SSH_SNIPPETS), _Rank.HIDING)
    for path in paths:
        if os.path.isfile(path) and os.access(path, os.R_OK):
            descriptors.append(os.open(path, os.O_RDONLY))
            copy = f"{os.path.realpath(_SSH_SNIPPETS)}/{os.path.basename(path)}"
            yield _Mount(copy, _Rank.HIDING, ("--perms", "0644", "--file", str(descriptors[-1]), copy))


def arguments_for(wall: Wall, descriptors: list[int]) -> list[str]:
    """Return bubblewrap's arguments. Adds to `descriptors` the open files that the arguments name."""
    private = {folder for folder in _private_folders() if folder not in wall.writable}
    kept = _kept_in(private, (*wall.needed, *wall.writable)) - private
    wanted = {*wall.shown, *_SYSTEM_PLACES, os.path.realpath("/etc/resolv.conf")} - private
    covered = {path for path in wanted if _nearest(path, (*private, *kept, *wall.hidden, *wall.writable)) in private}
    single = {path for path in covered if _nearest(os.path.dirname(path), covered) == ""}
    hiding = [*_hiding(wall, private, kept | single), *_ssh_snippets(descriptors)]
    mounts = [
        *(_bind(path, _Rank.KEPT) for path in kept | single if os.path.exists(path)),
        *(_tmpfs(path, _Rank.PRIVATE, "1777" if path.endswith("/tmp") else "0700") for path in private),
        *(_bind(path, _Rank.WRITABLE, "--dev-bind" if is_within(path, "/dev") else "--bind") for path in wall.writable),
        *hiding,
        *(_Mount(path, _Rank.SUBSTITUTE, ("--ro-bind", other, path)) for path, other in wall.substitutes.items()),
    ]
    # A folder sorts before what is in it.
    by_path = {mount.path: mount for mount in sorted(mounts)}
    arguments = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    for mount in by_path.values():
        arguments += mount.arguments
    for mount in hiding:
        if "--tmpfs" in mount.arguments:
            arguments += ("--remount-ro", mount.path)
    return arguments
