"""Asks git about a checkout without letting the repository's config or hooks near it.

`git ls-files` alone runs a planted `core.fsmonitor`, and `-c` cannot switch every such key off. So
git gets a stand-in git directory: the real objects, refs and index, with a config of guard's own.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cryptography.hazmat.primitives import hashes

from guard.core.config.editing import is_within_limits, render
from guard.core.errors import GuardError
from guard.core.model.snapshot import MAX_TEXT_BYTES
from guard.core.syntax.keys import Config, is_include, split_key
from guard.git.includes import with_conditions, with_includes
from guard.git.run import parse_config, run_sealed
from guard.system.files import read_or_empty

if TYPE_CHECKING:
    from subprocess import CompletedProcess

# Keys that describe the data and name no program.
_CARRIED_KEYS = frozenset({
    "core.repositoryformatversion", "extensions.objectformat", "extensions.refstorage", "core.filemode",
    "core.symlinks", "core.ignorecase", "core.precomposeunicode", "core.autocrlf", "core.eol", "core.excludesfile",
})  # fmt: skip
_PATHS_PER_COMMAND = 500


def global_config_files() -> list[str]:
    """Lowest precedence first."""
    home = os.path.expanduser("~")
    config_home = os.environ.get("XDG_CONFIG_HOME") or f"{home}/.config"
    files = [f"{config_home}/git/config", f"{home}/.gitconfig"]
    chosen = os.environ.get("GIT_CONFIG_GLOBAL", "")
    return [*files, chosen] if os.path.isabs(chosen) and chosen not in (*files, os.devnull) else files


def beside_global_config(name: str) -> str:
    """Return the path of the default `ignore` or `attributes` file."""
    return os.path.join(os.path.dirname(global_config_files()[0]), name)


def read_config(path: str) -> Config:
    """Return one file's own keys: none if it is absent, broken or past the limits."""
    text = read_or_empty(path, MAX_TEXT_BYTES, follow=True)
    return (parse_config(text) or ()) if is_within_limits(text) else ()


def read_config_with_includes(path: str) -> Config:
    """Return the keys that hold whatever the branch or folder: conditional includes are left out."""
    return with_includes(read_config(path), path, read_config, conditional=False)


def read_global_config() -> Config:
    return tuple(item for path in global_config_files() for item in read_config_with_includes(path))


def global_conditions_by_key() -> dict[str, set[str]]:
    """The keys that a conditional include sets, each with the conditions that it depends on."""
    found: dict[str, set[str]] = {}
    for path in global_config_files():
        for key, _, includes in with_conditions(with_includes(read_config(path), path, read_config)):
            if includes and not is_include(key):
                found.setdefault(key, set()).update(split_key(include)[1] for include in includes)
    return found


class View:
    """Runs git against a stand-in git directory."""

    def __init__(self, stand_in: str, checkout: str, index: str) -> None:
        self.stand_in, self._checkout = stand_in, checkout or "/"
        self.variables = {"GIT_DIR": stand_in, "GIT_INDEX_FILE": index, "GIT_LITERAL_PATHSPECS": "1"}
        self.variables |= {name: os.environ[name] for name in ("HOME", "XDG_CONFIG_HOME") if name in os.environ}
        if checkout:
            self.variables["GIT_WORK_TREE"] = checkout

    def run(self, *arguments: str, stdin: bytes = b"", accept: Sequence[int] = (0,)) -> "CompletedProcess[bytes]":
        return run_sealed(*arguments, stdin=stdin, cwd=self._checkout, accept=accept, variables=self.variables)

    def records(self, *arguments: str, accept: Sequence[int] = (0,)) -> list[str]:
        """The output of a command given `-z`."""
        return os.fsdecode(self.run(*arguments, accept=accept).stdout).split("\0")[:-1]

    def not_ignored(self, names: Sequence[str]) -> list[str]:
        """Return the names that git does not ignore. They need not exist."""
        # This command takes no literal paths, so `./` keeps a leading colon from being read as a pattern.
        asked = os.fsencode("".join(f"./{name}\0" for name in names))
        listing = self.run("--no-literal-pathspecs", "check-ignore", "-z", "--stdin", stdin=asked, accept=(0, 1)).stdout
        ignored = set(os.fsdecode(listing).split("\0"))
        return [name for name in names if f"./{name}" not in ignored]


def _names_fifo(folder: str, name: str) -> bool:
    """Or anything else that git would wait on if it read it."""
    path = os.path.join(folder or "/", os.path.expanduser(name))
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


@contextmanager
def view_of(common_dir: str, checkout: str = "", admin_dir: str = "", index: str = "") -> Iterator[View]:
    """Make a stand-in git directory.

    `admin_dir` is a linked worktree's own git directory. `index` is a file to use instead of its index.
    """
    import tempfile  # slow to import, and a clean repository never needs a view

    admin_dir = admin_dir or common_dir
    config = (*read_global_config(), *read_config(f"{common_dir}/config"))
    carried = [(key, value) for key, value in config if key in _CARRIED_KEYS and not _names_fifo(checkout, value or "")]
    with tempfile.TemporaryDirectory(prefix="guard-view-") as scratch:
        own = f"{scratch}/worktrees/linked" if admin_dir != common_dir else scratch
        os.makedirs(own, exist_ok=True)
        os.mkdir(f"{scratch}/info")
        files = {
            f"{scratch}/config": render((("core.repositoryformatversion", "0"), *carried)),
            f"{scratch}/info/exclude": read_or_empty(f"{common_dir}/info/exclude", MAX_TEXT_BYTES, follow=True),
            f"{scratch}/HEAD": read_or_empty(f"{common_dir}/HEAD", 4096),
            f"{own}/HEAD": read_or_empty(f"{admin_dir}/HEAD", 4096),
        }
        links = {
            f"{scratch}/{n}": f"{common_dir}/{n}" for n in ("objects", "refs", "packed-refs", "reftable", "shallow")
        }
        if _names_fifo(common_dir, "objects/info/alternates"):
            del links[f"{scratch}/objects"]
            os.mkdir(f"{scratch}/objects")
        links[f"{own}/reftable"] = f"{admin_dir}/reftable"
        if own != scratch:
            files[f"{own}/commondir"] = b"../..\n"
        # A split index keeps its other half beside it.
        links |= {f"{own}/{n}": f"{admin_dir}/{n}" for n in os.listdir(admin_dir) if n.startswith("sharedindex.")}
        for path, content in files.items():
            with open(path, "wb") as file:
                file.write(content)
        for path, target in links.items():
            if os.path.isdir(target) or os.path.isfile(target):
                os.symlink(target, path)
        index = index or f"{admin_dir}/index"
        yield View(own, checkout, index if os.path.isfile(index) else f"{scratch}/no-index")


def in_portions(paths: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yield the paths in portions that fit on a command line."""
    for start in range(0, len(paths), _PATHS_PER_COMMAND):
        yield paths[start : start + _PATHS_PER_COMMAND]


def blob_hasher(blob_id: str, size: int) -> hashes.Hash:
    """Return a hash of the same kind as this id, ready for a content of that size."""
    hasher = hashes.Hash(hashes.SHA1() if len(blob_id) == 40 else hashes.SHA256())
    hasher.update(b"blob %d\0" % size)
    return hasher


def is_blob(content: bytes, blob_id: str) -> bool:
    hasher = blob_hasher(blob_id, len(content))
    hasher.update(content)
    return hasher.finalize().hex() == blob_id


def has_blob(git_dir: str, content: bytes) -> bool:
    """Whether the repository holds a file with this content. False in doubt."""
    try:
        with view_of(git_dir) as view:
            name = view.run("hash-object", "--stdin", stdin=content).stdout.decode().strip()
            return view.run("cat-file", "-e", name, accept=(0, 1)).returncode == 0
    except (GuardError, OSError):
        return False
