"""The addresses that `.gitmodules` files give to submodules, in each form in which git may write them to config."""

import io
import os
from collections.abc import Iterator

from guard.core.config.keys import by_key, key_shape, split_key
from guard.core.model.snapshot import MAX_TEXT_BYTES
from guard.git import locate
from guard.git.run import parse_config
from guard.git.view import read_config, view_of
from guard.system.files import read_or_empty

_MAX_REFS_SEARCHED = 2000
_MAX_GITMODULES_BYTES = 256 << 10


def urls_by_submodule(git_dir: str, primary: str, *, in_refs: bool) -> dict[str, set[str]]:
    """By name. From the files in the checkouts, or from those at the tips of the branches."""
    config = by_key(read_config(f"{git_dir}/config"))
    main = locate.resolve(git_dir, config.get("core.worktree", ("",))[-1] or "") or primary
    checkouts = [c for c in (main, *locate.linked_worktrees(git_dir).values()) if c]
    bases = [v for key, values in config.items() if key_shape(key) == "remote.*.url" for v in values if v]
    in_checkouts = (read_or_empty(f"{checkout}/.gitmodules", MAX_TEXT_BYTES) for checkout in checkouts)
    urls: dict[str, set[str]] = {}
    for text in set(_gitmodules_in_refs(git_dir) if in_refs else in_checkouts):
        modules = parse_config(text) or ()
        folders = {split_key(key)[1]: value for key, value in modules if key.endswith(".path")}
        for key, url in modules:
            if url and key_shape(key) == "submodule.*.url":
                name = split_key(key)[1]
                urls.setdefault(name, set()).update(_absolute_urls(url, bases or checkouts))
                urls[name].update(_under_relative_remotes(url, bases, checkouts, folders.get(name) or name))
    return urls


def _gitmodules_in_refs(git_dir: str) -> list[bytes]:
    if not locate.is_git_dir(git_dir):
        return []
    with view_of(git_dir) as view:
        listing = ("for-each-ref", f"--count={_MAX_REFS_SEARCHED}", "--format=%(objectname):.gitmodules")
        wanted = view.run(*listing, "refs/heads", "refs/remotes", accept=(0, 128)).stdout
        found = view.run("cat-file", "--batch-check", stdin=wanted, accept=(0, 128)).stdout
        rows = (line.split() for line in set(found.decode().splitlines()))
        sizes = {row[0]: int(row[2]) for row in rows if row[1] == "blob" and int(row[2]) <= _MAX_GITMODULES_BYTES}
        batch = io.BytesIO(view.run("cat-file", "--batch=", stdin="\n".join(sizes).encode()).stdout)
    # Each stands between two newlines.
    return [batch.read(size + 2)[1:-1] for size in sizes.values()]


def _absolute_urls(url: str, bases: list[str]) -> set[str]:
    """Git resolves a relative submodule URL against one of the superproject's remotes."""
    if not url.startswith(("./", "../")):
        return {url}
    urls = set()
    for base in bases:
        base, rest, separator = base.rstrip("/"), url, "/"
        while rest.startswith(("./", "../")):
            step, _, rest = rest.partition("/")
            if step == "..":
                separator = "/" if "/" in base else ":"
                base = base.rpartition(separator)[0]
        urls.add(base + separator + rest.rstrip("/"))
    return urls


def _under_relative_remotes(url: str, bases: list[str], checkouts: list[str], folder: str) -> Iterator[str]:
    """The result is relative too. In the submodule, git writes it from the checkout's top or from its own folder."""
    for base in bases if url.startswith(("./", "../")) else ():
        if not base.startswith("/") and ":" not in base:
            relative = os.path.normpath(os.path.join(base, url))
            for spelling in (relative, f"./{relative}"):
                yield from (spelling, "../" * (folder.count("/") + 1) + spelling)
                yield from (f"{checkout}/{spelling}" for checkout in checkouts)
