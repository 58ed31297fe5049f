"""A change to one config key, with what its rules need to know of the file and the baseline."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from guard.core.config.keys import Value, Values, key_shape, split_key
from guard.core.model.facts import Facts
from guard.core.model.snapshot import Role
from guard.core.rules.config_notes import is_note

# What editors and gh write about a branch.
BRANCH_NOTES = (
    "description", "vscode-merge-base", "gh-merge-base", "github-pr-owner-number", "github-pr-base-branch",
    "gk-merge-base", "gk-merge-target", "gk-last-accessed", "gk-last-modified",
)  # fmt: skip
_TRACKING = frozenset({"merge", "rebase", *BRANCH_NOTES})
_TO_UPSTREAM = ("upstream", "tracking")

ValuesByKey = Mapping[str, Values]


class ApprovedConfig(NamedTuple):
    """What the baseline holds beyond the file in hand."""

    remotes: frozenset[str]  # of this git directory
    urls: frozenset[str]  # of any remote or submodule
    shared: ValuesByKey  # this git directory's `config`
    worktree_configs: tuple[ValuesByKey, ...]
    includes: tuple[ValuesByKey, ...] = ()
    inherited_push_default: str | None = None
    templates: frozenset[str] = frozenset()


class Submodule(NamedTuple):
    """Where a submodule's git directory stands in its superproject."""

    name: str
    git_dir: str
    parent_scope: str
    parent_checkout: str
    parent_keys: ValuesByKey


class ConfigPlace(NamedTuple):
    """Where a config file belongs."""

    git_dir: str = ""  # a linked worktree's own, if it is that worktree's file
    common_dir: str = ""
    checkout: str = ""  # of `git_dir`; empty if it has none, or is a submodule's

    @property
    def is_linked(self) -> bool:
        return self.git_dir != self.common_dir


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
        place: ConfigPlace | None = None,
    ) -> None:
        self.place = place or ConfigPlace()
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
            if name not in _TRACKING
            and not (name == "remote" and self.are_remotes(values))
            and not is_note(f"branch.any.{name}", values)
        )

    def are_remotes(self, values: Values) -> bool:
        # Git takes any other word for a URL or a folder.
        return all(value == "." or value in self.approved.remotes for value in values)

    @cached_property
    def remotes_in_use(self) -> set[str | None]:
        pointing = ("branch.*.remote", "branch.*.pushremote", "remote.pushdefault", "checkout.defaultremote")
        files = (self.new, self.main_worktree_config, *self.approved.worktree_configs, *self.approved.includes)
        named = {v for keys in files for key, values in keys.items() if key_shape(key) in pointing for v in values}
        remotes = {split_key(key)[1] for key in self.new if key_shape(key) == "remote.*.url"}
        # Git takes the only remote for the default, whatever its name.
        only = remotes if len(remotes | self.approved.remotes) == 1 else ()
        return {"origin", *named, *only, *(self.facts.inherited("remote.pushdefault", self.scope) or ())}

    @cached_property
    def pushes_to_upstream(self) -> bool:
        """A global setting that is newer than the approval must not turn every older upstream into a finding."""
        is_own = any("push.default" in keys for keys in (self.approved.shared, *self.approved.includes))
        then = None if is_own else self.approved.inherited_push_default
        if then is not None and then not in _TO_UPSTREAM:
            return False
        return (self.approved_value("push.default") or "").lower() in _TO_UPSTREAM

    @cached_property
    def renamed_branches(self) -> set[str]:
        """New ones with just the keys of one that has gone. If there are more of them than have gone, none counts."""
        old, new = self.old_branches, self.new_branches
        came = {branch: frozenset(new[branch].items()) for branch in new.keys() - old.keys()}
        # The default branch's own upstream is harmless only under its own name.
        left = old.keys() - new.keys() - self.facts.default_branches()
        gone = Counter(frozenset(old[branch].items()) for branch in left)
        too_many = Counter(came.values()) - gone
        return {branch for branch, section in came.items() if section not in too_many}

    def approved_value(self, key: str) -> Value:
        """Of a setting that this file's own keys depend on. Empty if it is not set."""
        files = (self.approved.shared, *self.approved.includes)
        values = next((keys[key] for keys in files if key in keys), None) or self.facts.inherited(key, self.scope)
        return values[-1] if values else ""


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
