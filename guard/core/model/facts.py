"""What the rules may ask about a repository. Answers cost a git process, so they come on demand."""

from collections.abc import Iterator, Mapping
from typing import Literal, Protocol

from guard.core.config.keys import Config, Values
from guard.core.model.snapshot import Entry

# committed: equal to HEAD's blob, or absent from both. modified: tracked, and `git status` shows it.
# untracked: `git status` shows it. hidden: present, and in no `git status`. unknown: git gave no answer.
Versioning = Literal["committed", "modified", "untracked", "hidden", "unknown"]


class Facts(Protocol):
    """The questions that the rules may ask. `git/facts.py` answers them."""

    def content(self, entry: Entry) -> bytes:
        """A regular file's bytes, checked against its digest."""

    def remember(self, entry: Entry, content: bytes) -> Entry:
        """The entry with new content, which `content` will know from now on."""

    def parse(self, text: bytes) -> Config | None:
        """Git's own reading of a config file, or None if git rejects it."""

    def versioning(self, files: Mapping[str, Entry | None]) -> Mapping[str, Versioning]:
        """How version control sees these absolute paths in the primary's working tree."""

    def submodule_urls(self, name: str, scope: str) -> Iterator[str]:
        """The URLs that a `.gitmodules` of this git directory gives to a submodule."""

    def is_checked_out(self, scope: str, folder: str) -> bool:
        """Whether a submodule's git directory has a finished working tree in this folder."""

    def holds_other_files(self, folder: str) -> bool:
        """Whether a folder has files in it and is no submodule's working tree."""

    def ref_format(self, scope: str) -> str:
        """How a git directory keeps its refs on disk: `files` or `reftable`."""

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

    def tracks_files_in(self, folder: str) -> bool:
        """Whether a checkout tracks a file in a folder of this relative path, at any depth."""

    def is_file_in_a_checkout(self, path: str) -> bool:
        """Whether this relative path is something other than a folder."""

    def holds_only_worktrees(self, folder: str) -> bool:
        """Whether this folder of the primary's is there, and has no file in it outside a linked worktree."""

    def kind_of_folder(self, path: str) -> Literal["protected checkout", "absent", "other"]:
        """What stands at an absolute path."""


def config_of(entry: Entry | None, facts: Facts) -> Config | None:
    """An absent file is an empty config. Anything but a file that git accepts is None."""
    if entry is None:
        return ()
    return facts.parse(facts.content(entry)) if entry.kind == "file" else None
