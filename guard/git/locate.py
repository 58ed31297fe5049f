"""Finds repositories by reading their files. It never runs git and never follows a `commondir`."""

import errno
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from guard.core.model.baseline import Identity
from guard.core.model.snapshot import Repo
from guard.core.rules.hooks import HOOK_NAMES
from guard.system.files import birth_of, names_in, read_or_empty, remove_if_there
from guard.system.paths import as_stored

MAX_POINTER_BYTES = 8192
_TOKEN_FILE = "guard-id"
_GITS_NAMES = HOOK_NAMES | {
    ".git", ".gitconfig", ".config", "git", "config", "config.worktree", "commondir", "gitdir", "hooks", "info",
    "attributes", "exclude", "grafts", "alternates", "remotes", "branches", "modules", "worktrees",
}  # fmt: skip
NOT_WORTH_SEARCHING = frozenset({"node_modules", "__pycache__", "site-packages", ".venv", ".cache", ".Trash"})


class Location(NamedTuple):
    """The repository and the checkout that a path lies in."""

    repo: Repo
    checkout: str  # the working tree that the path lies in; empty inside a bare repository
    linked: bool = False
    doubtful: bool = False  # found through a `.git` file that nothing confirms


def is_git_dir(path: str) -> bool:
    return os.path.lexists(f"{path}/HEAD") and os.path.isdir(f"{path}/objects") and os.path.isdir(f"{path}/refs")


def pointer_text(path: str) -> str:
    text = os.fsdecode(read_or_empty(path, MAX_POINTER_BYTES))
    # git-annex swaps a `.git` file for a link, which git takes in the same way.
    is_link = not text and path.endswith("/.git") and os.path.islink(path) and os.path.isdir(path)
    return f"gitdir: {real_path(path)}\n" if is_link else text


def real_path(path: str) -> str:
    """`os.path.realpath` recurses once for each link of a chain, while the kernel, and so git, gives up at 40."""
    try:
        os.stat(path)
    except OSError as error:
        if error.errno == errno.ELOOP:
            return os.path.normpath(path)
    return os.path.realpath(path)


def as_git_names_it(real: str) -> str:
    """Spell a path as git does. Where case is ignored, `.GIT/CommonDir` is `.git/commondir`."""
    return as_stored(real, _GITS_NAMES)


def resolve(folder: str, named: str) -> str:
    if not named or "\0" in named:
        return ""
    real = real_path(path := os.path.join(folder, named))
    # Python steps back out of `absent/..`, and the kernel does not.
    return as_stored(real) if os.path.lexists(path) or not os.path.lexists(real) else ""


def dot_git_target(checkout: str, text: str) -> str:
    """Return where the text of a `.git` file leads, or "" if git would reject it."""
    return resolve(checkout, text.removeprefix("gitdir: ").rstrip("\r\n")) if text.startswith("gitdir: ") else ""


def git_dir_named_by(checkout: str) -> str:
    """Return where a checkout's `.git` file leads, or "" if it has none that git would take."""
    return dot_git_target(checkout, pointer_text(f"{checkout}/.git"))


def named_checkout(admin_dir: str, text: str) -> str:
    """The worktree that the text of a `gitdir` file names, or "" if it names no `.git`."""
    folder, name = os.path.split(text.rstrip())
    return resolve(admin_dir, folder) if name == ".git" else ""


def is_worktree_of(checkout: str, admin_dir: str) -> bool:
    """Whether a linked worktree's git directory points back at this checkout."""
    is_admin_dir = os.path.basename(os.path.dirname(admin_dir)) == "worktrees"
    return is_admin_dir and named_checkout(admin_dir, pointer_text(f"{admin_dir}/gitdir")) == checkout


def is_pruned(repo: Repo, checkout: str) -> bool:
    """Whether a folder is still there as one of this repository's worktrees, while its git directory is not."""
    admin_dir = git_dir_named_by(checkout)
    return os.path.dirname(admin_dir) == repo.absolute("worktrees") and not os.path.lexists(admin_dir)


def linked_worktrees(git_dir: str) -> dict[str, str]:
    """Return each linked worktree's own git directory, and the checkout that it names."""
    admin_dirs = (f"{git_dir}/worktrees/{name}" for name in names_in(f"{git_dir}/worktrees"))
    return {admin: named_checkout(admin, pointer_text(f"{admin}/gitdir")) for admin in admin_dirs}


def checkouts_of(repo: Repo) -> dict[str, str]:
    """Return the primary and each linked worktree that names its checkout, by their own git directories."""
    checkouts = {repo.git_dir: repo.primary, **linked_worktrees(repo.git_dir)}
    return {git_dir: checkout for git_dir, checkout in checkouts.items() if checkout}


def common_dir_of(git_dir: str) -> str:
    above, parent = os.path.split(os.path.dirname(git_dir))
    return above if parent == "worktrees" and is_git_dir(above) else git_dir


def outermost_git_dir(git_dir: str) -> str:
    """The common git directory whose `worktrees/` or `modules/` holds this one."""
    parts = git_dir.split("/")
    for index, part in enumerate(parts):
        if part in ("worktrees", "modules") and is_git_dir(above := "/".join(parts[:index])):
            return above
    return git_dir


def locate(path: str) -> Location | None:
    """The repository that a path lies in. A submodule belongs to its superproject."""
    folder = as_stored(os.path.realpath(path))
    while True:
        dot_git = os.path.join(folder, ".git")
        if os.path.isdir(dot_git) and is_git_dir(real := os.path.realpath(dot_git)):
            return Location(Repo(real, folder), folder, doubtful=real != dot_git)
        if os.path.islink(dot_git) or (os.path.lexists(dot_git) and not os.path.isdir(dot_git)):
            return _through_pointer(folder)
        if is_git_dir(folder):
            repo = _repo_of(outermost_git_dir(folder))
            return Location(repo, repo.primary)
        if folder == "/":
            return None
        folder = os.path.dirname(folder)


def _through_pointer(checkout: str) -> Location:
    target = git_dir_named_by(checkout) or f"{checkout}/.git"
    common = outermost_git_dir(target)
    if common == target:
        return Location(Repo(target, checkout), checkout, doubtful=True)
    inner = target.removeprefix(common)
    if "/modules/" in inner and (above := locate(os.path.dirname(checkout))) and above.repo.git_dir == common:
        return above
    return Location(_repo_of(common), checkout, linked=True, doubtful=not is_worktree_of(checkout, target))


def _repo_of(git_dir: str) -> Repo:
    above, name = os.path.split(git_dir)
    is_primary = name == ".git" or git_dir_named_by(above) == git_dir
    return Repo(git_dir, above if is_primary else "")


def repositories_below(top: str, *, depth: int | None = None) -> Iterator[Repo]:
    """Links are not followed. Worktrees and submodules lead to their repository, so one can come twice.

    With a depth, it is a quick search: no deeper than that, and not inside the checkouts that it finds.
    """
    library = _macs_library()
    for folder, subfolders, files in os.walk(top):
        is_bare_repository = "HEAD" in files and is_git_dir(folder)
        found = locate(folder) if is_bare_repository or ".git" in subfolders or ".git" in files else None
        if found and is_git_dir(found.repo.git_dir):
            yield found.repo
        level = folder.removeprefix(top.rstrip("/")).rstrip("/").count("/")
        is_far_enough = depth is not None and (level >= depth or (found is not None and level > 0))
        is_last = is_bare_repository or is_far_enough or (level > 0 and folder == library)
        subfolders[:] = [] if is_last else sorted(set(subfolders) - {".git", *NOT_WORTH_SEARCHING})


def all_repositories_below(top: str, on_error: Callable[[OSError], None]) -> Iterator[Repo]:
    """Search caches and bare repositories too, since `git status` enters a submodule anywhere."""
    library = _macs_library()
    for folder, subfolders, files in os.walk(top, onerror=on_error):
        if ".git" in subfolders or ".git" in files or ("HEAD" in files and is_git_dir(folder)):
            if (found := locate(folder)) and is_git_dir(found.repo.git_dir):
                yield found.repo
            # With a `commondir`, git needs no objects or refs in it, and takes the config from elsewhere.
            git_dir = git_dir_named_by(folder) or f"{folder}/.git"
            if os.path.lexists(f"{git_dir}/commondir") and not is_git_dir(outermost_git_dir(git_dir)):
                yield Repo(git_dir, folder)
        subfolders[:] = [] if folder != top and folder == library else sorted(set(subfolders) - {".git"})


def _macs_library() -> str:
    """Return a Mac's ~/Library. To search it is to be asked for one permission after another."""
    return os.path.realpath(os.path.expanduser("~/Library")) if sys.platform == "darwin" else ""


def identity_of(git_dir: str) -> Identity:
    inode, generation = birth_of(git_dir)
    return Identity(pointer_text(f"{git_dir}/{_TOKEN_FILE}").strip(), f"{inode}:{generation}" if generation else "")


def has_token(git_dir: str) -> bool:
    """Whether it was protected once, here or elsewhere."""
    return os.path.lexists(f"{git_dir}/{_TOKEN_FILE}")


def give_identity(git_dir: str) -> Identity:
    """Give a repository its identity. A repository that cannot be written to goes by its folder alone."""
    if not identity_of(git_dir).token:
        with suppress(OSError):  # the folder's inode alone then tells the repository
            remove_identity(git_dir)
            with open(f"{git_dir}/{_TOKEN_FILE}", "x") as file:
                file.write(os.urandom(16).hex() + "\n")
    return identity_of(git_dir)


def remove_identity(git_dir: str) -> None:
    remove_if_there(f"{git_dir}/{_TOKEN_FILE}")


def named_path(folder: str, value: str) -> str:
    """The absolute path that a config value names, with its links still in it where possible."""
    path = os.path.join(folder, os.path.expanduser(value))
    parts = path.split("/")
    if ".." in parts:
        # Past a link, `..` is not the folder that the text suggests.
        last = len(parts) - parts[::-1].index("..")
        path = os.path.join(real_path("/".join(parts[:last])), *parts[last:])
    return "/" + os.path.normpath(path).lstrip("/")
