"""What a commit under way has staged, and which of it a set of patterns or attributes would match."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from guard.core.model.snapshot import folders_holding
from guard.git import locate
from guard.git.view import View, in_portions, view_of

# A commit that concludes one of these takes files over from there.
_OTHER_PARENTS = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REBASE_HEAD")
_CONVERTING_ATTRIBUTES = ("filter", "text", "eol", "crlf", "ident", "working-tree-encoding")

# By path, the attributes that are set.
Attributes = dict[str, dict[str, str]]


class Staged:
    """The index of one commit. For `commit -a` or a partial commit, that is a temporary one."""

    def __init__(self, view: View, git_dir: str) -> None:
        self._view, self._git_dir = view, git_dir
        # The stand-in's files of its own lie above those of a linked worktree.
        self._scratch = view.stand_in.removesuffix("/worktrees/linked")

    @cached_property
    def added(self) -> set[str]:
        return self._differing("A")

    @cached_property
    def changed(self) -> list[str]:
        """The staged paths, with those that are added."""
        return sorted(self._differing("AMT"))

    def _differing(self, statuses: str, other_parents: Sequence[str] = _OTHER_PARENTS) -> set[str]:
        listing = ["diff-index", "--cached", "--name-only", "-z", "--ita-invisible-in-index", "--no-renames"]
        listing.append(f"--diff-filter={statuses}")
        if self._view.run("rev-parse", "--verify", "--quiet", "HEAD", accept=(0, 1)).returncode:
            return set(self._view.records("ls-files", "-z"))  # the first commit
        paths = set(self._view.records(*listing, "HEAD", "--"))
        for name in other_parents:
            for commit in filter(str.isalnum, locate.pointer_text(f"{self._git_dir}/{name}").split()):
                paths.intersection_update(self._view.records(*listing, commit, "--"))
        return paths

    def covering(self, paths: set[str]) -> list[str]:
        """Return these staged paths, with a folder in the place of several where it holds no other staged change."""
        others = self._differing("ADMT", other_parents=()) - paths
        mixed = {folder for path in others for folder in folders_holding(path)}
        counts = Counter(folder for path in paths for folder in folders_holding(path))
        whole = {folder for folder, count in counts.items() if count > 1 and folder not in mixed}
        return sorted({next((folder for folder in folders_holding(path) if folder in whole), path) for path in paths})

    def ignored_by(self, patterns: str) -> set[str]:
        """Return the added paths that these patterns ignore. Git ignores no file that it already tracks."""
        if not self.added or not patterns:
            return set()
        file = self._write("patterns", patterns)
        return self.added.intersection(self._view.records("ls-files", "-z", "-ci", f"--exclude-from={file}"))

    def untracked_ignored_by(self, patterns: str) -> set[str]:
        """Return the untracked files that only these patterns would ignore."""
        matched = self._view.records("ls-files", "-z", "-oi", f"--exclude-from={self._write('patterns', patterns)}")
        return set(self._view.not_ignored(matched)) if matched else set()

    def untracked_folders(self) -> list[str]:
        """Return the folders that hold nothing tracked, each with a slash at its end."""
        return [path for path in self._view.records("ls-files", "-zo", "--directory") if path.endswith("/")]

    def conversions(self, info_attributes: str, user_attributes: str) -> Attributes:
        """The attributes that alter a changed path's content as it is staged, under these two files' texts."""
        self._write("info/attributes", info_attributes)
        setting = f"core.attributesFile={self._write('user-attributes', user_attributes)}"
        paths = os.fsencode("".join(f"{path}\0" for path in self.changed))
        listing = self._view.run("-c", setting, "check-attr", "-z", "--stdin", *_CONVERTING_ATTRIBUTES, stdin=paths)
        fields = os.fsdecode(listing.stdout).split("\0")
        found: Attributes = {path: {} for path in self.changed}
        for path, name, value in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
            if value != "unspecified":
                found[path][name] = value
        return found

    def with_carriage_returns(self) -> set[str]:
        """The changed text files that have such line ends, in the index or on disk."""
        found = set()
        for paths in in_portions(self.changed):
            for record in self._view.records("ls-files", "-z", "--eol", "--", *paths):
                line_ends, _, path = record.partition("\t")
                if {"i/crlf", "i/mixed", "w/crlf", "w/mixed"}.intersection(line_ends.split()):
                    found.add(path)
        return found

    def _write(self, name: str, text: str) -> str:
        with open(path := f"{self._scratch}/{name}", "wb") as file:
            file.write(os.fsencode(text))
        return path


@contextmanager
def staged_in(common_dir: str, checkout: str, git_dir: str, index: str) -> Iterator[Staged]:
    """Open what is staged. `index` is what git gives its hooks as GIT_INDEX_FILE, if anything."""
    with view_of(common_dir, checkout, git_dir, index and os.path.join(checkout, index)) as view:
        yield Staged(view, git_dir)
