"""The config changes that are routine: an allow-list that looks at values.

`ROUTINE` maps the shape of a key to the test that its change must pass. Any other key is a finding.
"""

import posixpath
import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import NamedTuple

from guard.core.config import Values, key_shape, split_key, truth
from guard.core.config_risks import FETCHED_BRANCHES, UNUSED_REMOTE, UNUSED_SUBMODULE, risk_of, runs_helper
from guard.core.facts import Facts
from guard.core.finding import Risk
from guard.core.hooks import HOOK_NAMES
from guard.core.snapshot import Role

Keys = Mapping[str, Values]


class Approved(NamedTuple):
    """What the baseline holds beyond the file in hand."""

    remotes: frozenset[str]  # of this git directory
    urls: frozenset[str]  # of any remote or submodule
    shared: Keys  # this git directory's `config`
    worktree_configs: tuple[Keys, ...]


class Submodule(NamedTuple):
    name: str
    git_dir: str
    parent_scope: str
    parent_checkout: str
    parent_keys: Keys


class ConfigFile:
    """One config file before and after, with what its rules need to know."""

    def __init__(
        self,
        *,
        role: Role,
        scope: str,
        old: Keys,
        new: Keys,
        approved: Approved,
        main_worktree_config: Keys,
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

    def beyond_tracking(self, section: Keys) -> frozenset[tuple[str, Values]]:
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


Test = Callable[[KeyChange], bool]


def _sections(keys: Keys, wanted: str) -> dict[str, dict[str, Values]]:
    sections: dict[str, dict[str, Values]] = {}
    for key, values in keys.items():
        section, subsection, name = split_key(key)
        if section == wanted and subsection:
            sections.setdefault(subsection, {})[name] = values
    return sections


def _anything(change: KeyChange) -> bool:
    return True


def _boolean(change: KeyChange) -> bool:
    return all(truth(value) is not None for value in change.new)


def _switched_on(change: KeyChange) -> bool:
    return len(change.new) == 1 and truth(change.new[0]) is True


def _one_of(*allowed: str) -> Test:
    return lambda change: all(text in allowed for text in change.texts)


def _added_as(*allowed: str) -> Test:
    return lambda change: not change.old and all(text in allowed for text in change.texts)


def _tracks_approved_remote(change: KeyChange) -> bool:
    return change.file.are_remotes(change.new)


def _tracks_a_ref(change: KeyChange) -> bool:
    # `git branch -M` onto a tracking branch leaves both sections, so values come in pairs.
    if len(change.new) > 1 and len(change.new) > len(change.file.new.get(f"branch.{change.subsection}.remote", ())):
        return False
    return all(value and value.startswith("refs/") for value in change.new)


def _format_fits_extensions(change: KeyChange) -> bool:
    """Git raises the format for an extension, and `git init` lowers it again where none needs it."""
    if change.new == ("1",):
        return change.old in ((), ("0",))
    extensions = {key for key in change.file.new if key.startswith("extensions.")}
    return (change.old, change.new) == (("1",), ("0",)) and extensions <= _EXTENSIONS_OF_FORMAT_0


def _refs_migrated(change: KeyChange) -> bool:
    """To undo only the key would hide every branch."""
    return (change.new or ("files",)) == (change.file.facts.ref_format(change.file.scope),)


def _names_the_only_remote(change: KeyChange) -> bool:
    """`gh pr checkout` writes this. With one remote, pushes have nowhere else to go."""
    return not change.old and set(change.new) == change.file.approved.remotes


def _on_approved_remote(test: Test) -> Test:
    return lambda change: change.subsection in change.file.approved.remotes and test(change)


def _names_approved_remote(change: KeyChange) -> bool:
    return not change.old and all(text in change.file.approved.remotes for text in change.texts)


def _sparse_checkout(change: KeyChange) -> bool:
    return change.file.role == "worktree-config" and _boolean(change)


def _moved_to_worktree_config(change: KeyChange) -> bool:
    """Turning on per-worktree config moves `core.bare` and `core.worktree` out of the shared file."""
    file = change.file
    if file.role == "config":
        enabled = file.new.get("extensions.worktreeconfig", ("false",))[-1]
        return not change.new and bool(truth(enabled)) and file.main_worktree_config.get(change.key) == change.old
    return file.is_main_worktree_config and not change.old and change.new == file.approved.shared.get(change.key)


def _submodule_folder(change: KeyChange) -> bool:
    file, submodule = change.file, change.file.submodule
    if submodule is None:
        return _moved_to_worktree_config(change)
    above = submodule.parent_checkout
    for folder in _folders(submodule, change.new):
        if not folder.startswith(above + "/") or "/.git/" in folder[len(above) :] + "/":
            return False
        if change.old and file.facts.holds_other_files(folder):
            return False
    return True


def _folders(submodule: Submodule, values: Values) -> list[str]:
    return [posixpath.normpath(posixpath.join(submodule.git_dir, value or "")) for value in values]


def _submodule_url(change: KeyChange) -> bool:
    if not change.new:
        return True
    file, url = change.file, change.texts[0]
    if len(change.new) > 1 or runs_helper(url):
        return False
    if not change.old and url in file.approved.urls:
        return True
    if url in file.facts.submodule_urls(change.subsection, file.scope):
        return True
    # `git rm` leaves both keys behind. They do nothing until a .gitmodules names the submodule again.
    was_initialised = f"submodule.{change.subsection}.active" in file.new or "submodule.active" in file.new
    return not change.old and was_initialised and not any(file.facts.submodule_urls(change.subsection, file.scope))


def _submodule_origin(change: KeyChange) -> bool:
    file, submodule = change.file, change.file.submodule
    if submodule is None or len(change.new) != 1 or runs_helper(url := change.texts[0]):
        return False
    named_urls = partial(file.facts.submodule_urls, submodule.name, submodule.parent_scope)
    if not file.in_new_git_dir:
        return change.subsection == "origin" and url in named_urls()
    if url in file.approved.urls or url in named_urls():
        return True
    if any(named_urls()):
        return False
    # No .gitmodules names it: `submodule add` writes that last, and `git rm` leaves the git directory.
    folders = _folders(submodule, file.new.get("core.worktree") or file.main_worktree_config.get("core.worktree", ()))
    is_in_use = any(file.facts.is_checked_out(file.scope, folder) for folder in folders)
    return not is_in_use or submodule.parent_keys.get(f"submodule.{submodule.name}.url") == change.new


def _fetches_into_own_namespace(change: KeyChange) -> bool:
    """Each branch or tag arrives under its own name."""
    own = rf"\+?refs/(?:heads/([^:]+):refs/remotes/{re.escape(change.subsection)}/\1|(tags/[^:]+):refs/\2)"
    return all(re.fullmatch(own, text) for text in change.texts)


_NOTES = (
    "description", "vscode-merge-base", "gh-merge-base", "github-pr-owner-number", "github-pr-base-branch",
    "gk-merge-base", "gk-merge-target", "gk-last-accessed", "gk-last-modified",
)  # fmt: skip
_TRACKING = frozenset({"merge", "rebase", *_NOTES})
_EXTENSIONS_OF_FORMAT_0 = {"extensions.worktreeconfig", "extensions.partialclone", "extensions.preciousobjects"}

_LFS_FILTER: dict[str, Test] = {
    "filter.lfs.clean": _added_as("git-lfs clean -- %f"),
    "filter.lfs.smudge": _added_as("git-lfs smudge -- %f", "git-lfs smudge --skip -- %f"),
    "filter.lfs.process": _added_as("git-lfs filter-process", "git-lfs filter-process --skip"),
    "filter.lfs.required": _switched_on,
}

ROUTINE: dict[str, Test] = {
    # Tracking, and editors' and gh's notes
    "branch.*.remote": _tracks_approved_remote,
    "branch.*.merge": _tracks_a_ref,
    "branch.*.pushremote": _names_the_only_remote,
    "branch.*.rebase": _anything,
    **{f"branch.*.{note}": _anything for note in _NOTES},
    "remote.*.gh-resolved": _anything,
    "remote.*.followremotehead": _one_of("warn"),
    # Sparse checkout and worktrees
    "extensions.worktreeconfig": _switched_on,
    "extensions.relativeworktrees": _switched_on,
    "core.repositoryformatversion": _format_fits_extensions,
    "extensions.refstorage": _refs_migrated,
    "core.sparsecheckout": _sparse_checkout,
    "core.sparsecheckoutcone": _sparse_checkout,
    "index.sparse": _sparse_checkout,
    "core.bare": _moved_to_worktree_config,
    "core.worktree": _submodule_folder,
    # Maintenance and partial clone
    "maintenance.auto": lambda change: [*map(truth, change.new)] == [False],
    "maintenance.strategy": _added_as("incremental", "geometric"),
    "fetch.bundlecreationtoken": _anything,
    "remote.*.promisor": _on_approved_remote(_switched_on),
    "remote.*.partialclonefilter": _on_approved_remote(_anything),
    "extensions.partialclone": _names_approved_remote,
    # Submodules
    "submodule.*.url": _submodule_url,
    "submodule.*.active": _boolean,
    "submodule.*.update": _one_of("checkout", "rebase", "merge", "none"),
    "submodule.*.gitdir": lambda change: _added_as(f".git/modules/{change.subsection}")(change),
    "remote.*.url": _submodule_origin,
    # prek's list of what it has installed. The hooks themselves are other keys.
    "prek.managedhook": lambda change: bool(change.old) and {*change.old} <= {*change.new} <= HOOK_NAMES,
    # git-lfs
    "lfs.repositoryformatversion": _one_of("0"),
    "lfs.*.access": _one_of("basic", "negotiate", "private", "none"),
    "lfs.*.locksverify": _boolean,
    **_LFS_FILTER,
}

# What `git clone` writes into a new submodule's git directory, besides its origin and tracking.
ROUTINE_IN_NEW_SUBMODULE: dict[str, Test] = {
    "core.repositoryformatversion": _one_of("0", "1"),
    "core.bare": _one_of("false"),
    "core.logallrefupdates": _switched_on,
    **dict.fromkeys(("core.filemode", "core.ignorecase", "core.precomposeunicode", "core.symlinks"), _boolean),
    "extensions.objectformat": _one_of("sha1", "sha256"),
    "extensions.refstorage": _one_of("files", "reftable"),
    "extensions.submodulepathconfig": _boolean,
    "remote.*.fetch": _fetches_into_own_namespace,
    "remote.*.tagopt": _one_of("--no-tags"),
    "submodule.alternatelocation": _one_of("superproject"),
    "submodule.alternateerrorstrategy": _one_of("die", "info"),
}

ROUTINE_IN_GLOBAL_CONFIG: dict[str, Test] = {"maintenance.repo": _anything, **_LFS_FILTER}


def is_routine(change: KeyChange) -> bool:
    file = change.file
    if file.in_new_git_dir and file.role == "config" and _passes(ROUTINE_IN_NEW_SUBMODULE, change):
        return True
    return (
        _passes(ROUTINE, change)
        or _came_with_its_branch(change)
        or _copied_into_new_worktree(change)
        or _is_another_prek_hook(change)
    )


def is_routine_globally(change: KeyChange) -> bool:
    return _passes(ROUTINE_IN_GLOBAL_CONFIG, change)


def _passes(table: Mapping[str, Test], change: KeyChange) -> bool:
    test = table.get(change.key) or table.get(key_shape(change.key))
    return test is not None and test(change)


def _came_with_its_branch(change: KeyChange) -> bool:
    """Git renames, copies and removes a branch's whole section, whatever keys it holds."""
    file, branch = change.file, change.subsection
    if not change.key.startswith("branch.") or not branch:
        return False
    if branch not in file.new_branches:
        return True
    settings = file.beyond_tracking(file.new_branches[branch])
    sources = file.approved_branch_settings.get(settings, []) if settings else []
    if (split_key(change.key)[2], change.new) not in settings:
        return False
    return any(branch not in file.old_branches or source not in file.new_branches for source in sources)


def _copied_into_new_worktree(change: KeyChange) -> bool:
    file = change.file
    if not file.in_new_git_dir or file.role != "worktree-config" or change.key in ("core.bare", "core.worktree"):
        return False
    return not change.new or any(keys.get(change.key) == change.new for keys in file.approved.worktree_configs)


def _is_another_prek_hook(change: KeyChange) -> bool:
    """On git 2.54 and later, prek's shim is a pair of keys."""
    prefix = "hook.prek-managed-"
    if change.old or not change.key.startswith(prefix):
        return False
    event, _, name = change.key.removeprefix(prefix).rpartition(".")
    for key, values in change.file.old.items():
        other, _, other_name = key.removeprefix(prefix).rpartition(".")
        if key.startswith(prefix) and other_name == name and re.fullmatch("[a-z-]+", event):
            renamed = [re.sub(rf"(^|=){re.escape(other)}(?=$|\s)", rf"\g<1>{event}", v or "") for v in values]
            if renamed == change.texts:
                return True
    return False


def risk_in_context(change: KeyChange) -> Risk:
    risk = risk_of(change.key, change.old, change.new)
    file, name, shape = change.file, change.subsection, key_shape(change.key)
    if shape == "remote.*.fetch" and change.old and change.new and _fetches_into_own_namespace(change):
        return FETCHED_BRANCHES
    if risk.severity != "high" or change.old:
        return risk
    if shape == "submodule.*.url" and not any(file.facts.submodule_urls(name, file.scope)):
        return UNUSED_SUBMODULE
    # A remote that is named like a URL captures every command given that URL.
    unused = name not in file.approved.remotes and name not in file.remotes_in_use and re.fullmatch(r"\w[\w-]*", name)
    is_plain = shape == "remote.*.url" or (shape == "remote.*.fetch" and _fetches_into_own_namespace(change))
    return UNUSED_REMOTE if unused and is_plain else risk
