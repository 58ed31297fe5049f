"""Answers questions about commits from several repositories at once, by id alone.

The answers come from a scratch repository that borrows their objects. It has no config, grafts or
replacements, and the trees that a trial merge writes go with it.
"""

import os
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from guard.core.config.editing import render
from guard.core.model.snapshot import MAX_TEXT_BYTES
from guard.core.syntax.keys import Config, by_key
from guard.git.run import run_sealed
from guard.git.view import read_config
from guard.system.files import read_or_empty

_MOST_TRIAL_MERGES = 30
_MOST_PATHS_NAMED = 200
_MAX_LFS_POINTER_BYTES = 1024


def lay_out(git_dir: str, head: str, config: Config, refs: Mapping[str, str]) -> None:
    """Make a git directory with nothing from any template."""
    for folder in ("objects/info", "objects/pack", "refs/heads", "refs/tags"):
        os.makedirs(f"{git_dir}/{folder}", exist_ok=True)
    write_text(f"{git_dir}/HEAD", f"ref: refs/heads/{head}\n")
    write_text(f"{git_dir}/config", os.fsdecode(render(config)))
    write_text(f"{git_dir}/packed-refs", "".join(f"{refs[name]} {name}\n" for name in sorted(refs)))


def write_text(path: str, text: str) -> None:
    with open(path, "wb") as file:
        file.write(os.fsencode(text))


def borrow_from(objects: str, lenders: Iterable[str]) -> None:
    quoted = (lender.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") for lender in lenders)
    lines = (f'"{path}"\n' if "\\" in path else f"{path}\n" for path in quoted)
    os.makedirs(f"{objects}/info", exist_ok=True)
    write_text(f"{objects}/info/alternates", "".join(lines))


def copy_shallow_roots(sources: Iterable[str], git_dir: str) -> None:
    if roots := b"".join(read_or_empty(f"{source}/shallow", MAX_TEXT_BYTES) for source in sources):
        write_text(f"{git_dir}/shallow", os.fsdecode(roots))


class History:
    """A scratch repository that borrows the objects of others, to compare their commits."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._expected: frozenset[str] = frozenset()
        self._expected_beyond: dict[frozenset[str], set[str]] = {}

    def _output(self, *arguments: str, lines: Iterable[str] = (), accept: Sequence[int] = (0,)) -> str:
        stdin = "".join(f"{line}\n" for line in lines).encode()
        done = run_sealed(*arguments, stdin=stdin, accept=accept, variables={"GIT_DIR": self._scratch})
        return os.fsdecode(done.stdout)

    def beyond(self, tips: Iterable[str], others: Iterable[str]) -> set[str]:
        """The commits that `tips` reach and `others` do not."""
        return set(self._output("rev-list", "--stdin", lines=[*tips, *(f"^{other}" for other in others)]).split())

    def expect(self, tips: Iterable[str]) -> None:
        """Say that `tips_beyond` will be asked about many of these, so that each of its walks covers them all."""
        self._expected = frozenset(tips)

    def tips_beyond(self, tips: Collection[str], others: Iterable[str]) -> set[str]:
        """Those of `tips` that `others` do not reach."""
        if not tips or not self._expected.issuperset(tips):
            return self.beyond(tips, others).intersection(tips) if tips else set()
        if (bounds := frozenset(others)) not in self._expected_beyond:
            self._expected_beyond[bounds] = self.beyond(self._expected, bounds) & self._expected
        return self._expected_beyond[bounds].intersection(tips)

    def files_of(self, commit: str) -> dict[str, str]:
        """The blob of each regular file, by path."""
        rows = (record.partition("\t") for record in self._output("ls-tree", "-rz", commit).split("\0")[:-1])
        return {path: details.split()[2] for details, _, path in rows if details.startswith("100")}

    def large_files_behind(self, blobs: Iterable[str]) -> set[str]:
        """The git-lfs objects that these blobs point to."""
        sizes = re.findall(r"(\w+) blob (\d+)", self._output("cat-file", "--batch-check", lines=blobs))
        small = (blob for blob, size in sizes if int(size) < _MAX_LFS_POINTER_BYTES)
        return set(re.findall(r"(?m)^oid sha256:([0-9a-f]{64})$", self._output("cat-file", "--batch", lines=small)))

    def fork_point(self, one: str, other: str) -> str:
        """Return the commit at which two others part, or "" if they share no history."""
        return self._output("merge-base", one, other, accept=(0, 1)).strip()

    def was_squashed_into(self, tip: str, target: str) -> bool:
        """Whether `target` took all that `tip` changed, as by a squash or a rebase.

        That is so if merging `tip` into one of its commits would change nothing. Patch ids would be
        quicker, but they take code that differs only in indentation for the same.
        """
        fork = self.fork_point(tip, target)
        names = ("-r", "-z", "--name-only", "--no-renames")
        changed = set(self._output("diff-tree", *names, fork, tip).split("\0")[:-1]) if fork not in ("", target) else ()
        if not changed:
            return False
        commits = self._output("rev-list", "--reverse", "--first-parent", target, f"^{tip}").split()
        # Naming the paths spares git most of a long history.
        paths = [f":(literal){path}" for path in changed] if len(changed) <= _MOST_PATHS_NAMED else []
        listing = self._output(
            "diff-tree", "--stdin", "--diff-merges=first-parent", *names, "--", *paths, lines=commits
        )
        known, untouched, commit = set(commits), set(changed), ""
        candidates: dict[str, None] = {}
        for record in listing.split("\0"):
            if record in known:
                commit = record
            elif record in changed:
                untouched.discard(record)
                if not untouched:
                    candidates[commit] = None
        if not candidates:
            return False
        trials = [*list(candidates)[:_MOST_TRIAL_MERGES], target]
        return any(self._merge_changes_nothing(tip, onto) for onto in trials)

    def _merge_changes_nothing(self, tip: str, onto: str) -> bool:
        # A conflict adds lines after the tree. A partial clone may lack the blobs to merge at all.
        merged = self._output("merge-tree", "--write-tree", onto, tip, accept=(0, 1, 128))
        return merged == self._output("rev-parse", onto + "^{tree}")


def bare_config_like(git_dir: str) -> Config:
    algorithm = by_key(read_config(f"{git_dir}/config")).get("extensions.objectformat", ("sha1",))[-1]
    return ("core.repositoryformatversion", "1"), ("core.bare", "true"), ("extensions.objectformat", algorithm)


@contextmanager
def history_of(*git_dirs: str) -> Iterator[History]:
    with tempfile.TemporaryDirectory(prefix="guard-history-") as scratch:
        lay_out(scratch, "none", bare_config_like(git_dirs[0]), {})
        borrow_from(f"{scratch}/objects", (f"{git_dir}/objects" for git_dir in git_dirs))
        copy_shallow_roots(git_dirs, scratch)
        yield History(scratch)
