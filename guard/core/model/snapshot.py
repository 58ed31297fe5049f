"""The surface at one moment.

Records are named tuples and paths are strings: `dataclasses` and `pathlib` would add a fifth to
the time that the gate takes.
"""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeVar

from cryptography.hazmat.primitives import hashes

Shared = TypeVar("Shared", bound=str | frozenset[str])

Kind = Literal["file", "folder", "link", "device", "special", "unreadable", "oversize", "missing"]
Role = Literal[
    "hook", "config", "worktree-config", "include", "info", "exclude", "attributes",
    "legacy-remote", "alternates", "pointer", "layout", "gate", "agent-settings", "agent-target",
]  # fmt: skip

CONFIG_ROLES = frozenset({"config", "worktree-config", "include"})
# An agent's settings under the name that it looks for, and the file that an approved link of that name leads to.
AGENT_ROLES = frozenset({"agent-settings", "agent-target"})
PATTERN_ROLES = frozenset({"exclude", "attributes"})

# What the user's baseline has come to cover since the first release, and the words for it. An older baseline lacks
# some, and goes on without them until a person's `install` or `protect` has shown and taken in what is there.
# To add one: add it here, read its places only if a snapshot's `coverage` has it, and list them in `newly_covered`.
Cover = Literal["identity", "harmful keys", "git files", "newer rules", "agents"]
COVERS: dict[Cover, str] = {
    "identity": "your global identity, signing and URL rewrites",
    "harmful keys": "the other harmful keys of your global git config",
    "git files": "your global ignore and attributes files, and your template folder",
    "newer rules": "worktrees' own identities, and some other settings in your repositories",
    "agents": "what agents' settings run",
}
FULL_COVERAGE = frozenset(COVERS)

MAX_FILE_BYTES = 256 << 20
MAX_TEXT_BYTES = 16 << 20
MAX_CONFIG_BYTES = 4 << 20
MAX_CONFIG_LINES = 100_000
MAX_CONFIG_LINE_BYTES = 64 << 10
# Of the findings in one config file.
MAX_CHANGED_VALUES = 2000
MAX_CHANGED_BYTES = 256 << 10
MAX_FOLDER_BYTES = 768 << 20
MAX_FOLDER_ENTRIES = 10_000
MAX_FOLDER_DEPTH = 32
# Larger contents are streamed and never held in memory.
SMALL_FILE_BYTES = 1 << 20


def new_hasher() -> hashes.Hash:
    """Return an empty SHA-256. `hashlib` would load a second OpenSSL into each process, beside that of the keys."""
    return hashes.Hash(hashes.SHA256())


def digest_of(content: bytes) -> str:
    hasher = new_hasher()
    hasher.update(content)
    return hasher.finalize().hex()


def template_digest(name: str, values: Sequence[str | None]) -> str:
    """Stands for a link's name and text, or for a key and its values, among a snapshot's `templates`."""
    return digest_of(ascii((name, *values)).encode())


def is_within(path: str, folder: str) -> bool:
    return bool(folder) and (path == folder or path.startswith(folder.rstrip("/") + "/"))


def folders_holding(name: str) -> list[str]:
    """Return the folders that a relative path lies in, the outermost first."""
    return [name[:index] for index, character in enumerate(name) if character == "/"]


class Repo(NamedTuple):
    """What one baseline covers: a common git directory or, without one, the user's global config."""

    git_dir: str
    primary: str = ""  # the primary checkout; empty for a bare repository, the home folder for the user

    @property
    def is_user(self) -> bool:
        return not self.git_dir

    @property
    def path(self) -> str:
        return self.primary or self.git_dir

    @property
    def id(self) -> str:
        return "user" if self.is_user else digest_of(self.git_dir.encode(errors="surrogateescape"))[:24]

    def absolute(self, path: str) -> str:
        return posixpath.join(self.git_dir, path)

    def relative(self, path: str) -> str:
        """Return a snapshot's name for an absolute path."""
        inside = self.git_dir and path.startswith(self.git_dir + "/")
        return path[len(self.git_dir) + 1 :] if inside else path


class Entry(NamedTuple):
    """One thing on disk."""

    role: Role
    kind: Kind
    mode: int = 0
    digest: str = ""
    size: int = 0
    link: str = ""  # a link's text; empty when it is a folder above that is the link
    target: str = ""  # where a link finally leads
    scope: str = ""  # the git directory that it serves: "", "modules/lib/" or "worktrees/x/"
    mend: str | None = None  # for a wrong pointer: its right text, "" to remove it, None to leave it

    @property
    def state(self) -> tuple[str, int, str, str, str]:
        return self.kind, self.mode, self.digest, self.link, self.target

    @property
    def runnable(self) -> bool:
        return self.kind == "link" or (self.kind != "folder" and bool(self.mode & 0o111))

    def holding(self, content: bytes) -> "Entry":
        return self._replace(kind="file", digest=digest_of(content), size=len(content))

    def to_json(self) -> list[Any]:
        """This order is signed, whatever that of the fields becomes."""
        return [self.role, self.kind, self.mode, self.digest, self.size, self.link, self.target, self.scope, self.mend]

    @classmethod
    def from_json(cls, row: Sequence[Any]) -> "Entry":
        return _entry_of(*row)


@lru_cache(maxsize=256)
def _entry_of(
    role: Role, kind: Kind, mode: int, digest: str, size: int, link: str, target: str, scope: str, mend: str | None
) -> Entry:
    # A thousand repositories have the same sample hooks, and a watcher then holds one entry for each.
    return Entry(role, kind, mode=mode, digest=digest, size=size, link=link, target=target, scope=scope, mend=mend)


_first_equal: Callable[[Any], Any] = lru_cache(maxsize=256)(lambda value: value)


def one_copy_of(value: Shared) -> Shared:
    """Return an equal text or set that is in memory already, since most repositories have the same ones."""
    shared: Shared = _first_equal(value)
    return shared


class Root(NamedTuple):
    """A place that config or a link brings into the surface. It is watched even while absent."""

    path: str
    role: Role
    scope: str = ""


class Worktree(NamedTuple):
    """A checkout, and the two files that tie it to its git directory."""

    root: str  # empty once its folder has gone
    birth: str  # tells it from an earlier worktree with the same id
    pointer: str = ""  # the text of its `.git` file
    back_pointer: str = ""  # the text of its `gitdir` file

    def to_json(self) -> list[str]:
        """This order is signed, whatever that of the fields becomes."""
        return [self.root, self.birth, self.pointer, self.back_pointer]

    @classmethod
    def from_json(cls, row: Sequence[str]) -> "Worktree":
        root, birth, pointer, back_pointer = row
        return cls(root=root, birth=birth, pointer=pointer, back_pointer=back_pointer)


# Entries to put in place; None removes one.
Plan = dict[str, Entry | None]


class Snapshot(NamedTuple):
    """Every entry of the surface by path, with the layout that they were found in."""

    entries: Mapping[str, Entry]
    roots: tuple[Root, ...] = ()
    worktrees: Mapping[str, Worktree] = {}  # by scope
    submodules: tuple[str, ...] = ()  # scopes
    checkouts: Mapping[str, Worktree] = {}  # by scope: a submodule's or a detached primary's `.git` file
    hidden: frozenset[str] = frozenset()  # in the primary's working tree, yet in no `git status`
    templates: frozenset[str] = frozenset()  # digests of the files, links and keys in the user's template folder
    coverage: frozenset[Cover] = FULL_COVERAGE  # of these, a repository has only `agents` to lack
    taken_in: tuple[str, ...] = ()  # in the user's: digests of what the newer rules found in repositories at first
    approved_before: tuple[str, ...] = ()  # fingerprints of the states that later approvals replaced
    inherited_push_default: str | None = None  # from the global config; None in an earlier release's baseline

    def with_plan(self, plan: Plan) -> "Snapshot":
        if not plan:
            return self
        merged = {**self.entries, **plan}
        return self._replace(entries={path: entry for path, entry in merged.items() if entry})

    def to_json(self) -> dict[str, Any]:
        return {
            "entries": {path: entry.to_json() for path, entry in self.entries.items()},
            "roots": [[root.path, root.role, root.scope] for root in self.roots],
            "worktrees": {scope: tree.to_json() for scope, tree in self.worktrees.items()},
            "submodules": list(self.submodules),
            "checkouts": {scope: tree.to_json() for scope, tree in self.checkouts.items()},
            "hidden": sorted(self.hidden),
            "templates": sorted(self.templates),
            "taken_in": list(self.taken_in),
            "coverage": sorted(self.coverage),
            "approved_before": list(self.approved_before),
            "inherited_push_default": self.inherited_push_default,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Snapshot":
        released_coverage = [] if data.get("covered_keys") is None else ["identity"]
        return cls(
            entries={one_copy_of(path): Entry.from_json(row) for path, row in data["entries"].items()},
            roots=tuple(Root(path=path, role=role, scope=scope) for path, role, scope in data["roots"]),
            worktrees={scope: Worktree.from_json(row) for scope, row in data["worktrees"].items()},
            submodules=tuple(data["submodules"]),
            checkouts={scope: Worktree.from_json(row) for scope, row in data["checkouts"].items()},
            hidden=one_copy_of(frozenset(data["hidden"])),
            templates=one_copy_of(frozenset(data["templates"])),
            taken_in=tuple(data.get("taken_in", ())),
            coverage=one_copy_of(frozenset(data.get("coverage", released_coverage))),
            approved_before=tuple(data.get("approved_before", ())),
            inherited_push_default=data.get("inherited_push_default"),
        )

    def git_dir_scope(self, scope: str) -> str:
        """The common git directory that a worktree's scope belongs to."""
        return scope[: scope.rindex("worktrees/")] if scope in self.worktrees else scope

    def worktree_holding(self, path: str) -> str:
        """The innermost linked worktree that an absolute path lies in, or ""."""
        return max((t.root for t in self.worktrees.values() if is_within(path, t.root)), key=len, default="")
