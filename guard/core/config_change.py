"""A change to one config key, with what its rules need to know of the file and the baseline."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from guard.core.config import Values, key_shape, split_key
from guard.core.facts import Facts
from guard.core.snapshot import Role

# What editors and gh write about a branch.
BRANCH_NOTES = (
    "description", "vscode-merge-base", "gh-merge-base", "github-pr-owner-number", "github-pr-base-branch",
    "gk-merge-base", "gk-merge-target", "gk-last-accessed", "gk-last-modified",
)  # fmt: skip
_TRACKING = frozenset({"merge", "rebase", *BRANCH_NOTES})

ValuesByKey = Mapping[str, Values]


class ApprovedConfig(NamedTuple):
    """What the baseline holds beyond the file in hand."""

    remotes: frozenset[str]  # of this git directory
    urls: frozenset[str]  # of any remote or submodule
    shared: ValuesByKey  # this git directory's `config`
    worktree_configs: tuple[ValuesByKey, ...]


class Submodule(NamedTuple):
    """Where a submodule's git directory stands in its superproject."""

    name: str
    git_dir: str
    parent_scope: str
    parent_checkout: str
    parent_keys: ValuesByKey


class ConfigFile:
    """One config file before and after, with what its rules need to know."""

    def __init__(
        self,
        *,
        role: Role,
        scope: str,
        old: ValuesByKey,
        new: ValuesByKey,
        approved: ApprovedConfig,
        main_worktree_config: ValuesByKey,
        is_main_worktree_config: bool,
        in_new_git_dir: bool,
        submodule: Submodule | None,
        facts: Facts,
    ) -> None:
        self.role, self.scope, self.old, self.new = role, scope, old, new
        self.approved, self.main_worktree_config = approved, main_worktree_config
        self.is_main_worktree_config = is_main_worktree_config
        self.in_new_git_dir, self.submodule, self.facts = in_new_git_dir, submodule, facts

    @cached_property
    def old_branches(self) -> dict[str, dict[str, Values]]:
        return _sections(self.old, "branch")

    @cached_property
    def new_branches(self) -> dict[str, dict[str, Values]]:
        return _sections(self.new, "branch")

    @cached_property
    def approved_branch_settings(self) -> dict[frozenset[tuple[str, Values]], list[str]]:
        branches: dict[frozenset[tuple[str, Values]], list[str]] = {}
        for branch, section in self.old_branches.items():
            branches.setdefault(self.beyond_tracking(section), []).append(branch)
        return branches

    def beyond_tracking(self, section: ValuesByKey) -> frozenset[tuple[str, Values]]:
        return frozenset(
            (name, values)
            for name, values in section.items()
            if name not in _TRACKING and not (name == "remote" and self.are_remotes(values))
        )

    def are_remotes(self, values: Values) -> bool:
        # Git takes any other word for a URL or a folder.
        return all(value == "." or value in self.approved.remotes for value in values)

    @cached_property
    def remotes_in_use(self) -> set[str | None]:
        pointing = ("branch.*.remote", "branch.*.pushremote", "remote.pushdefault", "checkout.defaultremote")
        return {"origin", *(v for key, values in self.new.items() if key_shape(key) in pointing for v in values)}


class KeyChange(NamedTuple):
    """The values of one key, before and after."""

    file: ConfigFile
    key: str
    old: Values
    new: Values

    @property
    def subsection(self) -> str:
        return split_key(self.key)[1]

    @property
    def texts(self) -> list[str]:
        return [value or "" for value in self.new]


def _sections(keys: ValuesByKey, wanted: str) -> dict[str, dict[str, Values]]:
    sections: dict[str, dict[str, Values]] = {}
    for key, values in keys.items():
        section, subsection, name = split_key(key)
        if section == wanted and subsection:
            sections.setdefault(subsection, {})[name] = values
    return sections
