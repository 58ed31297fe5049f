"""Reads the refs, the reflogs and the uncommitted work of a checkout whose config cannot be trusted."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from guard.core.errors import GuardError
from guard.core.model.snapshot import new_hasher
from guard.core.text.redact import safe_text
from guard.git import locate
from guard.git.run import GitError, run_sealed
from guard.git.view import View, blob_hasher, is_blob, view_of
from guard.system.files import names_in, open_regular

# A larger file counts as changed. A sparse one of terabytes would otherwise be read for hours.
_MAX_COMPARED_BYTES = 2 << 30
_GITLINK = "160000"

_LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize {}\n"


class Refs(NamedTuple):
    """The refs of one repository."""

    ids: dict[str, str]  # by full name
    symbolic: dict[str, str]

    def under(self, *prefixes: str) -> dict[str, str]:
        return {name: target for name, target in self.ids.items() if name.startswith(prefixes)}


class Move(NamedTuple):
    """One entry in HEAD's reflog."""

    commit: str
    reason: str


class Update(NamedTuple):
    """One entry in any ref's reflog."""

    ref: str
    time: int
    commit: str
    reason: str

    @property
    def makes_a_commit(self) -> bool:
        return not re.match(_MAKES_NO_COMMIT, self.reason)


class Commit(NamedTuple):
    """Who made a commit, and when."""

    id: str
    time: int
    subject: str
    identities: tuple[str, ...]  # the author's and the committer's name and address


class CheckoutFiles(NamedTuple):
    """Paths are relative to the checkout. A folder's ends with a slash."""

    changed: list[str]
    staged: list[str]  # those of the changed that differ between HEAD and the index
    unstaged: list[str]  # and between the index and the disk
    untracked: list[str]
    ignored: list[str]
    submodules: dict[str, str]  # the commit that the index names


class Probe:
    """Git's view of one checkout, with none of that checkout's config."""

    def __init__(self, view: View, common_dir: str, checkout: str, admin_dir: str) -> None:
        self.stand_in, self._checkout, self._admin_dir = view.stand_in, checkout, admin_dir
        self._head: tuple[str, str] | None = None
        # Files with a filter are found by a pattern.
        self._variables = view.variables | {"GIT_LITERAL_PATHSPECS": "0", "GIT_NO_REPLACE_OBJECTS": "1"}
        # Harmless here, where no driver is defined, and it tells which files have a filter.
        if os.path.isfile(attributes := f"{common_dir}/info/attributes"):
            self._variables |= {
                "GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "core.attributesFile", "GIT_CONFIG_VALUE_0": attributes,
            }  # fmt: skip

    def _output(self, *arguments: str, accept: Sequence[int] = (0,)) -> str:
        done = run_sealed(*arguments, cwd=self._checkout or "/", accept=accept, variables=self._variables)
        # Git only warns of a folder that it cannot open or a ref that it cannot read, and leaves it out.
        if b"could not open directory" in done.stderr or b"ignoring broken ref" in done.stderr:
            raise GitError(f"git cannot read everything: {safe_text(os.fsdecode(done.stderr).strip()[-200:])}")
        return os.fsdecode(done.stdout)

    def _records(self, command: str, *arguments: str) -> list[str]:
        return self._output(command, "-z", *arguments).split("\0")[:-1]

    def refs(self, *patterns: str) -> Refs:
        listing = self._output("for-each-ref", "--format=%(objectname) %(refname) %(symref)", *patterns)
        rows = [line.split(" ") for line in listing.split("\n")[:-1]]
        return Refs({name: target for target, name, _ in rows}, {name: link for _, name, link in rows if link})

    def head(self) -> str:
        """Return the commit that is checked out, or "" before the first."""
        return self._commit_and_ref()[0]

    def branch(self) -> str:
        """Return the branch that is checked out, or "" while HEAD is detached."""
        return self._commit_and_ref()[1].removeprefix("refs/heads/")

    def _commit_and_ref(self) -> tuple[str, str]:
        if self._head is None:
            lines = self._output("rev-parse", "HEAD", "--symbolic-full-name", "HEAD", "--", accept=(0, 128)).split("\n")
            if lines[2:3] == ["--"]:
                commit, ref, *_ = lines
                self._head = commit, "" if ref == "HEAD" else ref
            else:  # there is no commit yet, or a tag is named HEAD
                commit = self._output("rev-parse", "--quiet", "--verify", "HEAD", accept=(0, 1)).strip()
                self._head = commit, self._output("symbolic-ref", "--quiet", "HEAD", accept=(0, 1)).rstrip("\n")
        return self._head

    def may_have_own_refs(self) -> bool:
        """Whether a linked worktree may have refs that are its alone, as during a bisection."""
        return bool(names_in(f"{self.stand_in}/refs")) or os.path.lexists(f"{self.stand_in}/reftable")

    def moves(self) -> list[Move]:
        """Newest first. HEAD must name a commit."""
        records = self._records("log", "--walk-reflogs", "--format=%H %gs", "HEAD", "--")
        return [Move(*record.split(" ", 1)) for record in records]

    def updates(self, *refs: str, most: int) -> list[Update]:
        """Newest first, in either format of refs."""
        options = ("--walk-reflogs", "--ignore-missing", "--date=unix", f"-{most}", "--format=%gD %H %gs")
        shape = re.compile(r"(?s)(?P<ref>\S+)@\{(?P<time>\d+)\} (?P<commit>\w+) (?P<reason>.*)")
        rows = map(shape.fullmatch, self._records("log", *options, *refs, "--"))
        return [Update(row["ref"], int(row["time"]), row["commit"], row["reason"]) for row in rows if row]

    def commit_of(self, name: str) -> str:
        """Return the commit of this name, or "" if there is none."""
        options = ("--quiet", "--verify", "--end-of-options")
        return self._output("rev-parse", *options, f"{name}^{{commit}}", accept=(0, 1, 128)).strip()

    def commits(self, *revisions: str, most: int) -> list[Commit]:
        """Newest first. With no revision that exists, there are none."""
        # Git would fall back on HEAD, were it given none at all.
        options = ("--ignore-missing", f"-{most}", "--format=%H%n%ct%n%an%n%ae%n%cn%n%ce%n%s", "refs/none")
        rows = (row.split("\n", 6) for row in self._records("log", *options, *revisions, "--"))
        return [Commit(id_, int(at or 0), subject, tuple(identities)) for id_, at, *identities, subject in rows]

    def staged(self) -> list[str]:
        if not self.head():
            return self._records("ls-files")
        return self._records("diff-index", "--cached", "--name-only", "--ignore-submodules=none", "HEAD", "--")

    def files(self) -> CheckoutFiles:
        # Git would look into a submodule with that submodule's own config, so the caller does that.
        options = ("--porcelain", "--no-renames", "--ignore-submodules=all", "--ignored=matching", "-unormal")
        status = [(record[:2], record[3:]) for record in self._records("status", *options)]
        index = {}
        for record in self._records("ls-files", "--stage", "-v"):
            details, _, path = record.partition("\t")
            index[path] = details.split()[:3]

        changed = {path for code, path in status if code not in ("??", "!!", " M")}
        changed.update(staged := self.staged())
        # Without its filter, git takes a large file that was only touched for a changed one.
        suspects = {path for code, path in status if code == " M"}
        for path, (tag, mode, _) in index.items():
            is_left_out = tag in "Ss" and not os.path.lexists(f"{self._checkout}/{path}")
            if tag != "H" and mode != _GITLINK and not is_left_out:
                suspects.add(path)  # marked assume-unchanged or skip-worktree, so `git status` never looks
        changed.update(path for path in suspects if not self._holds(path, *index[path][1:]))

        return CheckoutFiles(
            changed=sorted(changed),
            staged=staged,
            unstaged=sorted(changed - {path for code, path in status if code[1] == " "}),
            untracked=[path for code, path in status if code == "??"],
            ignored=[path for code, path in status if code == "!!"],
            submodules={path: target for path, (_, mode, target) in index.items() if mode == _GITLINK},
        )

    def edited_since_merge(self, paths: Sequence[str]) -> list[str]:
        """Return those of the changed files that are not as git's latest merge left them, conflict markers and all."""
        name = locate.pointer_text(f"{self._admin_dir}/AUTO_MERGE").strip() or "AUTO_MERGE"  # or it is in a reftable
        options = ("--quiet", "--verify", "--end-of-options")
        tree = self._output("rev-parse", *options, f"{name}^{{tree}}", accept=(0, 1, 128)).strip()
        if not tree:  # only git's default strategy keeps one, and without it a conflict leaves no way to tell
            return [] if self._records("ls-files", "--unmerged") else list(paths)
        # The search makes git compare contents, with their line ends converted, and not only the files' times.
        records = self._records("diff-index", "--raw", "--text", "-G^", "--ignore-submodules=all", tree, "--")
        edited = set()
        for details, path in zip(records[::2], records[1::2], strict=True):
            mode, _, blob, *_ = details.removeprefix(":").split()
            if not self._holds(path, mode, blob):
                edited.add(path)
        return [path for path in paths if path in edited]

    def _holds(self, name: str, mode: str, blob: str) -> bool:
        """Whether a file is this blob, or the large file that it points to."""
        path = f"{self._checkout}/{name}"
        try:
            if mode == "120000":
                return is_blob(os.fsencode(os.readlink(path)), blob)
            with open_regular(path) as file:
                info = os.fstat(file.fileno())
                if bool(info.st_mode & stat.S_IXUSR) != (mode == "100755") or info.st_size > _MAX_COMPARED_BYTES:
                    return False
                as_blob, as_large_file = blob_hasher(blob, info.st_size), new_hasher()
                while chunk := file.read(1 << 20):
                    as_blob.update(chunk)
                    as_large_file.update(chunk)
        except OSError:
            return False
        pointer = _LFS_POINTER.format(as_large_file.finalize().hex(), info.st_size)
        return as_blob.finalize().hex() == blob or is_blob(pointer.encode(), blob)


@contextmanager
def probe_of(common_dir: str, checkout: str = "", admin_dir: str = "") -> Iterator[Probe]:
    """Open a probe of a repository. `admin_dir` is a linked worktree's own git directory."""
    admin_dir = admin_dir or common_dir
    with view_of(common_dir, checkout, admin_dir) as view:
        for name in ("logs", "refs"):
            if os.path.isdir(f"{admin_dir}/{name}") and not os.path.lexists(f"{view.stand_in}/{name}"):
                os.symlink(f"{admin_dir}/{name}", f"{view.stand_in}/{name}")
        yield Probe(view, common_dir, checkout, admin_dir)


# What the reflogs say: the latest moves of a HEAD, and the commits and pushes of a stretch of time.


_TAIL_BYTES = 16 << 10
_MOST_OF_A_HEAD = 200
_MOST_UPDATES = 5000
# These only move a ref to a commit that was there already.
_MAKES_NO_COMMIT = r"(?i)(?:checkout|reset|branch|clone|fetch|remote)\b|.*(?:fast-forward|\((?:start|abort)\))|$"


class Line(NamedTuple):
    """One entry of a reflog."""

    offset: int  # tells equal lines apart
    time: int
    reason: str


def reflog_path(git_dir: str) -> str:
    """The file that changes when HEAD's reflog does."""
    return f"{git_dir}/reftable/tables.list" if _has_reftable(git_dir) else f"{git_dir}/logs/HEAD"


def _has_reftable(git_dir: str) -> bool:
    return os.path.isdir(f"{git_dir}/reftable")


def latest_lines(git_dir: str) -> list[Line]:
    """Oldest first. The usual format is read without git, since this is asked often."""
    if _has_reftable(git_dir):
        return [Line(hash(each), each.time, each.reason) for each in reversed(_updates_of_head(git_dir))]
    with suppress(OSError), open_regular(reflog_path(git_dir)) as file:  # a checkout need not have a reflog
        start = file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
        found = re.finditer(rb"> (?P<time>\d{1,12}) [+-]\d{4}\t(?P<reason>.*)", file.read(_TAIL_BYTES))
        return [Line(start + line.start(), int(line["time"]), os.fsdecode(line["reason"])) for line in found]
    return []


def _updates_of_head(git_dir: str) -> list[Update]:
    try:
        with probe_of(locate.common_dir_of(git_dir), admin_dir=git_dir) as probe:
            return probe.updates("HEAD", most=_MOST_OF_A_HEAD)
    except (GuardError, OSError):  # the worktree has just gone
        return []


class RecentWork(NamedTuple):
    """What was done in a repository in a stretch of time, oldest first."""

    commits: list[Update]
    pushes: list[Update]
    recent: list[Commit]  # every commit since its start that a branch or one of `commits` leads to


def work_between(git_dir: str, start: float, end: float) -> RecentWork:
    """Reflogs count whole seconds, so the first and the last second are taken whole."""
    with probe_of(git_dir) as probe:
        updates = probe.updates("--branches", "--remotes", "HEAD", most=_MOST_UPDATES)
        for admin_dir in locate.linked_worktrees(git_dir):
            if not locate.pointer_text(f"{admin_dir}/HEAD").startswith("ref:") or _has_reftable(admin_dir):
                updates += _updates_of_head(admin_dir)  # a detached HEAD's commits are in no branch's reflog
        then = [each for each in reversed(updates) if int(start) <= each.time <= end]
        then.sort(key=lambda each: each.time)
        pushes = [each for each in then if each.reason == "update by push"]
        made = (each for each in then if "remotes/" not in each.ref and each not in pushes)
        commits: dict[str, Update] = {}
        for update in (each for each in made if each.makes_a_commit):
            if update.commit not in commits or commits[update.commit].ref == "HEAD":
                commits[update.commit] = update
        tips = ("--branches", "--remotes", *list(commits)[:_MOST_OF_A_HEAD])
        recent = probe.commits(f"--max-age={int(start)}", *tips, most=_MOST_UPDATES)
    return RecentWork(list(commits.values()), pushes, recent[::-1])
