"""What the rules may ask about a repository. Answers cost a git process, so they come on demand."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple, Protocol

from guard.core.model.snapshot import Entry, Snapshot
from guard.core.syntax.keys import Config, Value, Values

# committed: equal to HEAD's blob, or absent from both. modified: tracked, and `git status` shows it.
# untracked: `git status` shows it. hidden: present, and in no `git status`. unknown: git gave no answer.
Versioning = Literal["committed", "modified", "untracked", "hidden", "unknown"]


# How a name or an address in a worktree's own config is known. given: by `workspace new --identity`, to this
# worktree. approved: by the owner, anywhere. another's: given to another workspace.
Standing = Literal["given", "approved", "another's", "unknown"]


class Setting(NamedTuple):
    """One value of a global key, and the conditional includes that it lies behind."""

    value: Value
    conditions: tuple[str, ...]


class Facts(Protocol):
    """The questions that the rules may ask. `git/facts.py` answers them."""

    def content(self, entry: Entry) -> bytes:
        """Return a regular file's bytes, checked against its digest."""

    def remember(self, entry: Entry, content: bytes) -> Entry:
        """The entry with new content, which `content` will know from now on."""

    def parse(self, text: bytes) -> Config | None:
        """Return git's own reading of a config file, or None if git rejects it."""

    def versioning(self, files: Mapping[str, Entry | None]) -> Mapping[str, Versioning]:
        """Return how version control sees these absolute paths in the primary's working tree."""

    def submodule_urls(self, name: str, scope: str) -> Iterator[str]:
        """The URLs that a committed `.gitmodules` gives to a submodule or, while there is none, any other."""

    def is_checked_out(self, scope: str, folder: str) -> bool:
        """Whether a submodule's git directory has a finished working tree in this folder."""

    def holds_other_files(self, folder: str) -> bool:
        """Whether a folder has files in it and is no submodule's working tree."""

    def ref_format(self, scope: str) -> str:
        """Return how a git directory keeps its refs on disk: `files` or `reftable`."""

    def may_be_in_checkout(self, path: str) -> bool:
        """Whether git may be writing the primary's files just now. Only ever a reason to look again."""

    def hook_on_disk(self, path: str) -> Entry | None:
        """What stands now at a snapshot's path."""

    def is_stock_template(self, digest: str) -> bool:
        """Whether the installed git ships a template file with this content."""

    def inherited(self, key: str, scope: str) -> Values | None:
        """What the user's global config gives a key in this git directory. None if that is not known to be approved."""

    def url_conditions(self, url: str) -> set[str]:
        """The patterns under which a remote at this address switches on an include of the global config."""

    def named_path(self, folder: str, value: str) -> str:
        """The absolute path that a config value names from this folder, with its links left in."""

    def default_branches(self) -> set[str]:
        """The names under which this repository's main line may go."""

    def checkouts_on(self, branch: str) -> tuple[str, ...] | None:
        """The checkouts that have this branch out. None if that cannot be told."""

    def is_null_device(self, path: str) -> bool:
        """Whether `/dev/null` itself stands at a snapshot's path."""

    def is_tracked(self, path: str, scope: str) -> bool:
        """Whether the checkout of this scope tracks the file at an absolute path, or git may be checking it out."""

    def committed_texts(self, path: str, scope: str) -> list[bytes]:
        """The versions of the file at an absolute path in the recent history of this scope's checkout."""

    def may_have_left_the_index(self, path: str, scope: str) -> bool:
        """Whether an untracked file may have been tracked since it was last written."""

    def tracks_files_in(self, folder: str) -> bool:
        """Whether a checkout tracks a file in a folder of this relative path, at any depth."""

    def is_file_in_a_checkout(self, path: str) -> bool:
        """Whether this relative path is something other than a folder."""

    def holds_only_worktrees(self, folder: str) -> bool:
        """Whether this folder of the primary's is there, and has no file in it outside a linked worktree."""

    def is_protected_checkout(self, path: str) -> bool:
        """Whether an absolute path is the top of a checkout that guard protects."""

    def ignored_by_the_project(self) -> bytes:
        """The text of the primary's `.gitignore`."""

    def global_settings(self, snapshot: Snapshot) -> Mapping[str, list[Setting]] | None:
        """Return what a snapshot's global config sets, by key. None if git could not read it to its end."""

    def users_file(self, value: str) -> bytes:
        """The text of the file that a global key names. Empty if there is none."""

    def default_ignore_file(self) -> bytes:
        """The text that git ignores by while `core.excludesFile` is not set."""

    def holds_programs(self, folder: str) -> bool:
        """Whether programs are installed there. Whoever can write to such a folder can replace git itself."""

    def global_hooks(self) -> list[Entry]:
        """The approved hook files that serve every repository."""

    def predates_its_rule(self, name: str, value: str) -> bool:
        """Whether a state that earlier releases let pass was taken in after the upgrade, or is still to be."""

    def standing_of(self, value: str, git_dir: str) -> Standing:
        """Return how a name or an address is known, in the config of the worktree with this git directory."""


def config_of(entry: Entry | None, facts: Facts) -> Config | None:
    """Return an entry's keys: none for an absent file, and None for anything but a file that git accepts."""
    if entry is None:
        return ()
    return facts.parse(facts.content(entry)) if entry.kind == "file" else None
