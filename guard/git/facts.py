"""Answers what the rules ask about one repository, for the length of one inspection."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cache

from guard.core.config import Config, by_key, key_shape, split_key
from guard.core.facts import Versioning
from guard.core.snapshot import MAX_FILE_BYTES, MAX_TEXT_BYTES, Entry, Repo, digest_of
from guard.git import locate
from guard.git.reader import read_entry
from guard.git.run import parse_config, run_sealed
from guard.git.view import read_config, view_of
from guard.system.files import names_in, read_or_empty, stamp_of

_MAX_REFS_SEARCHED = 2000
_PATHS_PER_COMMAND = 500
_CHECKOUT_NS = 2_000_000_000


class RepoFacts:
    """Answers the rules' questions from the disk and from git."""

    def __init__(self, repo: Repo, stored: Callable[[str], bytes]) -> None:
        self.repo = repo
        self.fresh: dict[str, bytes] = {}  # contents read or made during this inspection, by digest
        self._stored = stored
        self._urls: dict[tuple[str, bool], dict[str, set[str]]] = {}

    def content(self, entry: Entry) -> bytes:
        content = self.fresh.get(entry.digest)
        return self._stored(entry.digest) if content is None else content

    def remember(self, entry: Entry, content: bytes) -> Entry:
        entry = entry.holding(content)
        self.fresh[entry.digest] = content
        return entry

    def parse(self, text: bytes) -> Config | None:
        return parse_config(text)

    def may_be_in_checkout(self, path: str) -> bool:
        if os.path.lexists(self.repo.absolute("index.lock")):
            return True
        while (stamp := stamp_of(path)) is None:
            path = os.path.dirname(path)  # a removal shows in the folder above
        return abs(time.time_ns() - stamp[-1]) < _CHECKOUT_NS

    def hook_on_disk(self, path: str) -> Entry | None:
        return read_entry(self.repo.absolute(path), "hook", "", self.fresh)

    def is_stock_template(self, digest: str) -> bool:
        return digest in _stock_templates()

    def is_checked_out(self, scope: str, folder: str) -> bool:
        git_dir = self.repo.absolute(scope).rstrip("/")
        return os.path.lexists(f"{git_dir}/index") and self._git_dir_of(folder) == git_dir

    def holds_other_files(self, folder: str) -> bool:
        if self._git_dir_of(folder).startswith(self.repo.git_dir + "/"):
            return False
        return os.path.isdir(folder) and (not os.access(folder, os.R_OK) or bool(names_in(folder)))

    def ref_format(self, scope: str) -> str:
        # Beside reftables, git keeps a file in place of `refs/heads` to stop older versions.
        marks = (self.repo.absolute(scope + name) for name in ("reftable/tables.list", "refs/heads"))
        return "reftable" if all(map(os.path.isfile, marks)) else "files"

    def versioning(self, files: Mapping[str, Entry | None]) -> dict[str, Versioning]:
        if any(entry and entry.kind == "special" for entry in files.values()):
            # Git would wait for ever on a FIFO named .gitignore, and shows no FIFO in its status.
            return {path: "hidden" if e and e.kind == "special" else "unknown" for path, e in files.items()}
        by_checkout: dict[str, list[str]] = {}
        for path in files:
            by_checkout.setdefault(self._nearest_checkout(path), []).append(path)
        result: dict[str, Versioning] = {}
        for checkout, paths in by_checkout.items():
            for start in range(0, len(paths), _PATHS_PER_COMMAND):
                result |= self._versioning_in(
                    checkout, {p: files[p] for p in paths[start : start + _PATHS_PER_COMMAND]}
                )
        return result

    def _nearest_checkout(self, path: str) -> str:
        """Hooks may live in a submodule, which has a HEAD of its own."""
        while (path := os.path.dirname(path)).startswith(self.repo.primary + "/"):
            if locate.is_git_dir(self._git_dir_of(path)) and self._git_dir_of(path).startswith(self.repo.git_dir + "/"):
                return path
        return self.repo.primary

    def _git_dir_of(self, checkout: str) -> str:
        if checkout == self.repo.primary:
            return self.repo.git_dir
        return locate.dot_git_target(checkout, locate.pointer_text(f"{checkout}/.git")) or os.devnull

    def _versioning_in(self, checkout: str, files: Mapping[str, Entry | None]) -> dict[str, Versioning]:
        names = {path: path.removeprefix(checkout + "/") for path in files}
        with view_of(self._git_dir_of(checkout), checkout) as view:
            listed = view.records("ls-files", "-zvco", "--exclude-standard", "--", *names.values())
            # HEAD is unborn in a repository without commits.
            committed = view.records("ls-tree", "-zr", "HEAD", "--", *names.values(), accept=(0, 128))
        tags = {record[2:]: record[0] for record in listed}
        blobs = {name: details.split() for details, _, name in (record.partition("\t") for record in committed)}
        result: dict[str, Versioning] = {}
        for path, entry in files.items():
            blob, tag = blobs.get(names[path]), tags.get(names[path], "")
            if self._is_blob(path, entry, blob):
                result[path] = "committed"
            elif tag == "?":
                result[path] = "untracked"
            elif tag in ("H", "M") or (entry is None and not tag):
                result[path] = "modified"
            else:
                # Ignored, or marked skip-worktree or assume-unchanged. A sparse checkout leaves files out.
                result[path] = "hidden" if entry else "committed"
        return result

    def _is_blob(self, path: str, entry: Entry | None, blob: list[str] | None) -> bool:
        if entry is None or entry.kind == "folder":
            return blob is None
        if blob is None or entry.kind not in ("file", "link"):
            return False
        if entry.kind == "link":
            mode, content = "120000", os.fsencode(entry.link)
        else:
            mode = "100755" if entry.mode & 0o100 else "100644"
            content = self.fresh.get(entry.digest) or read_or_empty(path, MAX_FILE_BYTES)
        algorithm = "sha1" if len(blob[2]) == 40 else "sha256"
        return (mode, hashlib.new(algorithm, b"blob %d\0%b" % (len(content), content)).hexdigest()) == (
            blob[0],
            blob[2],
        )

    def submodule_urls(self, name: str, scope: str) -> Iterator[str]:
        git_dir = locate.common_dir_of(self.repo.absolute(scope).rstrip("/"))
        yield from self._gitmodules_urls(git_dir, in_refs=False).get(name, ())
        # Config outlives a switch to a branch without the submodule.
        yield from self._gitmodules_urls(git_dir, in_refs=True).get(name, ())

    def _gitmodules_urls(self, git_dir: str, in_refs: bool) -> dict[str, set[str]]:
        if (git_dir, in_refs) not in self._urls:
            config = by_key(read_config(f"{git_dir}/config"))
            main = locate.resolve(git_dir, config.get("core.worktree", ("",))[-1] or "") or self.repo.primary
            checkouts = [c for c in (main, *locate.linked_worktrees(git_dir).values()) if c]
            bases = [v for key, values in config.items() if key_shape(key) == "remote.*.url" for v in values if v]
            in_checkouts = (read_or_empty(f"{checkout}/.gitmodules", MAX_TEXT_BYTES) for checkout in checkouts)
            urls: dict[str, set[str]] = {}
            for text in set(_gitmodules_in_refs(git_dir) if in_refs else in_checkouts):
                for key, url in parse_config(text) or ():
                    if url and key_shape(key) == "submodule.*.url":
                        urls.setdefault(split_key(key)[1], set()).update(_absolute_urls(url, bases or checkouts))
            self._urls[git_dir, in_refs] = urls
        return self._urls[git_dir, in_refs]


def _gitmodules_in_refs(git_dir: str) -> list[bytes]:
    if not locate.is_git_dir(git_dir):
        return []
    with view_of(git_dir) as view:
        listing = ("for-each-ref", f"--count={_MAX_REFS_SEARCHED}", "--format=%(objectname):.gitmodules")
        wanted = view.run(*listing, "refs/heads", "refs/remotes", accept=(0, 128)).stdout
        found = view.run("cat-file", "--batch-check", stdin=wanted, accept=(0, 128)).stdout
        rows = (line.split() for line in set(found.decode().splitlines()))
        blobs = [row[0] for row in rows if row[1] == "blob" and int(row[2]) <= MAX_TEXT_BYTES]
        return [view.run("cat-file", "blob", blob).stdout for blob in blobs]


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


def digests_in(folder: str) -> frozenset[str]:
    paths = (os.path.join(above, name) for above, _, names in os.walk(folder) for name in names)
    return frozenset(digest_of(read_or_empty(path, MAX_TEXT_BYTES, follow=True)) for path in paths)


@cache
def _stock_templates() -> frozenset[str]:
    import tempfile  # slow to import, and rarely needed

    with tempfile.TemporaryDirectory(prefix="guard-template-") as scratch:
        run_sealed("init", "--quiet", "--bare", variables={"GIT_DIR": scratch})
        return digests_in(f"{scratch}/hooks")
