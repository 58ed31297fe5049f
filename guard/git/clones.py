"""Reads how a repository was made: by a clone or by `git init`, from where, and with which template."""

import os
import re
from contextlib import suppress

from guard.core.comparison.fresh_clone import Making
from guard.core.model.snapshot import Entry, Repo, Snapshot
from guard.core.syntax.keys import Config, by_key, key_shape
from guard.git.overlay import read_entry
from guard.git.view import read_config, read_global_config
from guard.system.files import open_regular

_LONGEST_LOG_LINE = 8192


def making_of(repo: Repo, snapshot: Snapshot) -> Making:
    named = os.environ.get("GIT_TEMPLATE_DIR") or by_key(read_global_config()).get("init.templatedir", ("",))[-1]
    template = os.path.expanduser(named or "")
    files, keys = set[str](), Config()
    if os.path.isabs(template):
        keys = read_config(f"{template}/config")
        for path, entry in snapshot.entries.items():
            is_copied = not os.path.isabs(path) and path != "config"
            original = read_entry(f"{template}/{path}", entry.role, "", {}) if is_copied else None
            if original and _as_copied(original) == _as_copied(entry):
                files.add(path)
    return Making(_source_of(repo), os.path.lexists(repo.absolute("index")), frozenset(files), keys)


def _as_copied(entry: Entry) -> tuple[str, str, str, bool]:
    # Git copies a link as a link, and of a file's mode only whether it runs.
    return entry.kind, entry.digest, entry.link, entry.runnable


def _first_logged(repo: Repo) -> bytes:
    """Return the message of the first line in HEAD's reflog."""
    with suppress(OSError), open_regular(repo.absolute("logs/HEAD")) as log:  # a bare clone keeps no log
        if first := re.fullmatch(rb"[^\t]*\t(.+)\n", log.readline(_LONGEST_LOG_LINE)):
            return first[1]
    return b""


def _source_of(repo: Repo) -> str:
    source = re.fullmatch(rb"clone: from (.+)", _first_logged(repo))
    return os.fsdecode(source[1]) if source else ""


def is_clone(repo: Repo) -> bool:
    """Whether `git clone` made it, and has fetched all. One that was killed earlier is none, nor is a `git init`."""
    has_log = os.path.lexists(repo.absolute("logs/HEAD"))
    if has_log and not _has_only_its_own_commits(repo):
        return bool(_source_of(repo))
    # A bare clone has packed its refs. An empty one, and one with reftables, has an upstream.
    shapes = {key_shape(key) for key, _ in read_config(repo.absolute("config"))}
    is_packed = not has_log and os.path.lexists(repo.absolute("packed-refs"))
    return "remote.*.url" in shapes and ("branch.*.merge" in shapes or is_packed)


def _has_only_its_own_commits(repo: Repo) -> bool:
    """Whether it began empty, and has neither fetched nor pushed. Until then a `git init` gets no upstream."""
    began_empty = _first_logged(repo).startswith(b"commit (initial)")
    return began_empty and not os.path.lexists(repo.absolute("logs/refs/remotes"))


def folders_of_running_clones() -> list[str]:
    """Return the folders in which a `git clone` still runs.

    Once it has fetched, `git clone` stands in the new checkout, until its hook and its submodules are done.
    """
    import psutil  # slow to import

    folders = []
    for process in psutil.process_iter(["name"]):
        with suppress(psutil.Error, OSError):  # it has ended, or is another user's
            if process.info["name"] == "git" and "clone" in process.cmdline():
                folders.append(process.cwd())
    return folders
