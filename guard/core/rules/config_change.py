"""A change to one config key: what its rules need to know of the file and the baseline, and what effect it has."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

from guard.core.model.finding import Risk
from guard.core.model.snapshot import Entry, Repo, Snapshot
from guard.core.rules.config_risks import (
    BREAKS_WORKTREES,
    DEFAULT_UPSTREAM,
    PRUNES_TAGS,
    PUSHES_NOWHERE,
    PUSHES_TO_DEFAULT,
    is_note,
    is_same_boolean,
)
from guard.core.rules.file_rules import FileChange
from guard.core.syntax.keys import Value, Values, is_identity_or_signing, key_shape, split_key, truth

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
    includes: tuple[ValuesByKey, ...]
    hook_code: Callable[[], str]  # in lower case; read only when a rule asks


class Submodule(NamedTuple):
    """Where a submodule's git directory stands in its superproject."""

    name: str
    parent_scope: str
    parent_checkout: str
    parent_keys: ValuesByKey


class ConfigFile:
    """One config file before and after, with what its rules need to know."""

    def __init__(
        self,
        change: FileChange,
        old: ValuesByKey,
        new: ValuesByKey,
        approved: ApprovedConfig,
        repo: Repo,
        current: Snapshot,
        keys_of: Callable[[Entry | None], ValuesByKey],
    ) -> None:
        entry, worktree = change.entry, current.worktrees.get(change.entry.scope)
        self.old, self.new, self.approved, self.approved_snapshot = old, new, approved, change.approved
        self.role, self.facts, self.in_new_git_dir = entry.role, change.facts, change.in_new_git_dir
        self.scope = current.git_dir_scope(entry.scope)
        self.common_dir = repo.absolute(self.scope).rstrip("/")
        self.git_dir = repo.absolute(entry.scope).rstrip("/")  # a linked worktree's own, if this is its file
        self.is_linked = self.git_dir != self.common_dir
        self.is_for_one_linked_worktree = self.role == "worktree-config" and self.is_linked
        self.checkout = "" if self.scope else repo.primary  # empty if there is none, or it is a submodule's
        if worktree:
            self.checkout = worktree.root
        self.main_worktree_config = keys_of(current.entries.get(self.scope + "config.worktree"))
        self.is_main_worktree_config = change.path == self.scope + "config.worktree"
        self.submodule = _submodule(self.scope, repo, current, keys_of) if entry.scope in current.submodules else None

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
        then = None if is_own else self.approved_snapshot.inherited_push_default
        if then is not None and then not in _TO_UPSTREAM:
            return False
        return (self.approved_value("push.default") or "").lower() in _TO_UPSTREAM

    @cached_property
    def renamed_branches(self) -> set[str]:
        """New branches with just the keys of one that has gone. If more came than have gone, none counts."""
        old, new = self.old_branches, self.new_branches
        came = {branch: frozenset(new[branch].items()) for branch in new.keys() - old.keys()}
        # The default branch's own upstream is harmless only under its own name.
        left = old.keys() - new.keys() - self.facts.default_branches()
        gone = Counter(frozenset(old[branch].items()) for branch in left)
        too_many = Counter(came.values()) - gone
        return {branch for branch, section in came.items() if section not in too_many}

    def approved_value(self, key: str) -> Value:
        """Return the approved value of a setting that this file's own keys depend on. Empty if it is not set."""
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


def _submodule(scope: str, repo: Repo, current: Snapshot, keys_of: Callable[[Entry | None], ValuesByKey]) -> Submodule:
    # A name may itself hold `modules/`, so the text of the scope does not tell where the name starts.
    above = [scope[: n + 1] for n, character in enumerate(scope[:-1]) if character == "/"]
    parent = max((s for s in above if s in current.worktrees or s in current.submodules), default="")
    worktree = max((s for s in above if s in current.worktrees), default="")
    parent_keys = keys_of(current.entries.get(current.git_dir_scope(parent) + "config"))
    folder = scope[len(parent + "modules/") : -1]
    # Under `extensions.submodulePathConfig`, the folder's name is encoded and the config says whose it is.
    places = ((key, values[-1] or "") for key, values in parent_keys.items() if key.endswith(".gitdir"))
    return Submodule(
        name=next((split_key(key)[1] for key, path in places if path.endswith(f"/modules/{folder}")), folder),
        parent_scope=parent,
        parent_checkout=current.worktrees[worktree].root if worktree else repo.primary,
        parent_keys=parent_keys,
    )


def _sections(keys: ValuesByKey, wanted: str) -> dict[str, dict[str, Values]]:
    sections: dict[str, dict[str, Values]] = {}
    for key, values in keys.items():
        section, subsection, name = split_key(key)
        if section == wanted and subsection:
            sections.setdefault(subsection, {})[name] = values
    return sections


# What a config change makes git do differently: nothing at all, or harm through a key that is usually routine.


# Of these only the last value counts, so one that repeats the value in force changes nothing.
_LAST_VALUE_WINS = frozenset({
    "core.hookspath", "core.editor", "core.pager", "core.sshcommand", "core.excludesfile", "core.attributesfile",
    "core.filemode", "core.fsmonitor", "commit.template", "push.default", "remote.pushdefault",
})  # fmt: skip


def last_value_wins(key: str) -> bool:
    return key in _LAST_VALUE_WINS or is_identity_or_signing(key)


def is_read_by_a_hook(change: KeyChange) -> bool:
    """Whether an approved hook reads the key: by name, by a name that it puts together, or with all its section."""
    section, subsection, name = split_key(change.key)
    code = change.file.approved.hook_code()
    if section not in code:
        return False
    start = rf"(?<![\w./-]){re.escape(section)}"
    spellings = [rf"{start}\.(?:\S{{1,200}}\.)?{re.escape(name)}(?![\w-])"]
    if not (subsection and section in ("branch", "remote")):  # hooks read git's own keys there in these ways too
        spellings += [rf"""{start}\.["']?[$%{{]""", rf"-regexp\W{{1,9}}{re.escape(section)}\b"]
    return re.search("|".join(spellings), code) is not None


def has_no_effect(change: KeyChange) -> bool:
    """Whether each checkout resolves the key to what it did in the approved state."""
    key, file = change.key, change.file
    if key == "core.worktree":
        return _names_its_own_checkout(change)
    if key == "core.bare":
        return file.is_for_one_linked_worktree and not any(map(truth, change.old + change.new))
    if not last_value_wins(key):
        return False
    below = file.approved.shared.get(key) if file.role != "config" else None
    below = below or file.facts.inherited(key, file.scope)
    if below is None and not (change.old and change.new):
        return False
    before, after = ((values or below or ())[-1:] for values in (change.old, change.new))
    # Whether an included file's value wins depends on its place and condition, so it has to agree.
    included = [keys[key][-1:] for keys in file.approved.includes if key in keys]
    if file.role == "include" and below != change.new[-1:] and not change.old:
        return False
    return all(_means_the_same(change, values, after) for values in (before, *included))


def _means_the_same(change: KeyChange, one: Values, other: Values) -> bool:
    if change.key == "core.hookspath":
        return _hooks_folder(change, one) == _hooks_folder(change, other)
    return one == other or (bool(one) and is_same_boolean(change.key, one, other))


def _hooks_folder(change: KeyChange, values: Values) -> str:
    file = change.file
    if not values:
        return f"{file.common_dir}/hooks"
    # In a shared file, a relative path is another folder in each checkout. This one stands for them all.
    checkout = (file.checkout if file.role == "worktree-config" else "") or "/any/checkout/of/any/depth"
    return file.facts.named_path(checkout, values[0] or "/")


def _names_its_own_checkout(change: KeyChange) -> bool:
    file = change.file
    if file.role != "worktree-config" and (file.role != "config" or _is_on(file.new.get("extensions.worktreeconfig"))):
        return False  # the linked worktrees would take it for theirs
    if not file.checkout:
        return file.is_linked  # its folder has gone, so nothing reads this
    named = {file.facts.named_path(file.git_dir, value or "") for value in change.old + change.new}
    return named == {file.checkout}


def _is_on(values: Values | None) -> bool:
    return bool(values and truth(values[-1]))


def bad_effect_of(change: KeyChange) -> Risk | None:
    file, shape = change.file, key_shape(change.key)
    if shape == "extensions.worktreeconfig" and file.role == "config" and not _is_on(change.old):
        would_spread = _is_on(file.new.get("core.bare")) or (not file.scope and "core.worktree" in file.new)
        return BREAKS_WORKTREES if would_spread and _is_on(change.new) else None
    if shape == "branch.*.merge" and change.new and _pushes_to_the_default_branch(change):
        return PUSHES_TO_DEFAULT
    if shape == "branch.*.remote" and change.new[-1:] == (".",) and _was_meant_for_a_remote(change):
        return PUSHES_NOWHERE
    if shape in ("branch.*.remote", "branch.*.merge") and _moves_the_default_branchs_upstream(change):
        return DEFAULT_UPSTREAM
    if shape in ("fetch.prune", "remote.*.prune") and _is_on(change.new) and _would_prune_tags(change):
        return PRUNES_TAGS
    return None


def _moves_the_default_branchs_upstream(change: KeyChange) -> bool:
    file, (_, branch, name) = change.file, split_key(change.key)
    if file.scope or not change.new or branch not in (defaults := file.facts.default_branches()):
        return False
    # As after `git branch -m master main`.
    renamed = (file.old.get(f"branch.{other}.{name}", ()) for other in defaults if other not in file.new_branches)
    before = change.old or tuple(value for values in renamed for value in values)
    if set(change.new) <= set(before):
        return False
    if name == "merge":
        usual = {branch} if before else defaults
        return not set(change.new) <= {f"refs/heads/{each}" for each in usual}
    # Without an upstream, git goes to `origin`. A remote that is not approved is a finding by other rules.
    had_another = bool(before) or ("origin" in file.approved.remotes and change.new != ("origin",))
    return had_another and file.are_remotes(change.new)


def _would_prune_tags(change: KeyChange) -> bool:
    """Whether pruning is new, and meets an approved setting that extends it to tags."""
    file = change.file
    if _is_on(change.old) or truth(file.approved_value("fetch.prune")):
        return False
    for remote in [change.subsection] if change.subsection else file.approved.remotes:
        refspecs = file.approved.shared.get(f"remote.{remote}.fetch", ())
        switches = (file.approved_value(key) for key in ("fetch.prunetags", f"remote.{remote}.prunetags"))
        if any(map(truth, switches)) or any(re.search(r":refs/tags/.*\*", each or "") for each in refspecs):
            return True
    return False


def _pushes_to_the_default_branch(change: KeyChange) -> bool:
    file, branch, upstream = change.file, change.subsection, change.texts[0].removeprefix("refs/heads/")
    if upstream == branch or not file.pushes_to_upstream or branch in file.renamed_branches:
        return False
    remote = file.new.get(f"branch.{branch}.remote", ("",))[-1]
    # Git refuses a plain push of this kind to any remote but the upstream's.
    push_remote = file.new.get(f"branch.{branch}.pushremote", ("",))[-1] or file.approved_value("remote.pushdefault")
    defaults = file.facts.default_branches()
    return upstream in defaults and branch not in defaults and push_remote in ("", remote)


def _was_meant_for_a_remote(change: KeyChange) -> bool:
    # A new branch may well track a local one, as in a stack.
    file, branch = change.file, change.subsection
    tracks_itself = file.new.get(f"branch.{branch}.merge") == (f"refs/heads/{branch}",)
    had_a_remote = any(value != "." for value in change.old)
    return had_a_remote or tracks_itself or branch in file.facts.default_branches()
