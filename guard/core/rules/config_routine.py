"""Grades a change to a config key. What is routine is an allow-list that looks at values.

`ROUTINE` maps the shape of a key to the test that its change must pass. Beyond that, only a tool's note and a
change with no effect are routine. `config_change.bad_effect_of` overrules all of them.
"""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from guard.core.model.facts import Standing
from guard.core.model.finding import Risk
from guard.core.model.snapshot import template_digest
from guard.core.rules.config_change import (
    BRANCH_NOTES,
    ConfigFile,
    KeyChange,
    bad_effect_of,
    has_no_effect,
    is_read_by_a_hook,
)
from guard.core.rules.config_risks import (
    FETCHED_BRANCHES,
    LFS_SKIPPED,
    MADE_ABSOLUTE,
    ONE_SAFE_FOLDER,
    OWN_IDENTITY,
    PRUNES_TAGS,
    READ_BY_A_HOOK,
    SECRET_NOTE,
    SHORT_NAME,
    SWITCHES_INCLUDE_ON,
    UNAPPROVED_UPSTREAM,
    UNKNOWN_IDENTITY,
    UNKNOWN_KEY,
    UNUSED_REMOTE,
    UNUSED_SUBMODULE,
    WORKTREE_IDENTITY,
    holds_a_secret,
    is_note,
    is_same_boolean,
    risk_of,
    runs_helper,
)
from guard.core.rules.config_tools import is_lfs_filter, is_scalars, is_stock_globally, skips_lfs_files
from guard.core.rules.dispatcher import include_items
from guard.core.rules.gate import config_items, is_gates_item
from guard.core.rules.hooks import HOOK_NAMES
from guard.core.syntax.keys import DISPATCHER, Value, Values, is_identity, key_shape, split_key, truth

# When a submodule's folder and addresses are git's own bookkeeping.


def _is_own_folder(change: KeyChange) -> bool:
    file, submodule = change.file, change.file.submodule
    if submodule is None:
        return False
    above = submodule.parent_checkout
    for folder in _folders(file, change.new):
        if not folder.startswith(above + "/") or "/.git/" in folder[len(above) :] + "/":
            return False
        if change.old and file.facts.holds_other_files(folder):
            return False
    return True


def _folders(file: ConfigFile, values: Values) -> list[str]:
    return [posixpath.normpath(posixpath.join(file.common_dir, value or "")) for value in values]


def _is_own_git_dir(change: KeyChange) -> bool:
    """Under `extensions.submodulePathConfig`, git writes a folder of `modules/`, whose name it may encode."""
    file = change.file
    # A relative path starts at the top of a working tree, whose `.git` is the git directory only in the primary.
    paths = [posixpath.join(file.common_dir, text.removeprefix(".git/")) for text in change.texts]
    modules = rf"{re.escape(file.common_dir)}/(?:worktrees/[^/]+/)?modules/.+"
    is_inside = all(re.fullmatch(modules, path) and posixpath.normpath(path) == path for path in paths)
    return not change.old and is_inside and all(text.startswith(("/", ".git/")) for text in change.texts)


def _is_named_url(change: KeyChange) -> bool:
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


def _is_named_origin(change: KeyChange) -> bool:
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
    folders = _folders(file, file.new.get("core.worktree") or file.main_worktree_config.get("core.worktree", ()))
    is_in_use = any(file.facts.is_checked_out(file.scope, folder) for folder in folders)
    return not is_in_use or submodule.parent_keys.get(f"submodule.{submodule.name}.url") == change.new


Test = Callable[[KeyChange], bool]


def _anything(change: KeyChange) -> bool:
    return True


def _boolean(change: KeyChange) -> bool:
    return all(truth(value) is not None for value in change.new)


def _switched_on(change: KeyChange) -> bool:
    return len(change.new) == 1 and truth(change.new[0]) is True


def _one_of(*allowed: str) -> Test:
    return lambda change: all(text in allowed for text in change.texts)


def _tracks_approved_remote(change: KeyChange) -> bool:
    return change.file.are_remotes(change.new)


def _tracks_a_ref(change: KeyChange) -> bool:
    # `git branch -M` onto a tracking branch leaves both sections, so values come in pairs.
    if len(change.new) > 1 and len(change.new) > len(change.file.new.get(f"branch.{change.subsection}.remote", ())):
        return False
    return all(value and value.startswith("refs/") for value in change.new)


def _format_fits_extensions(change: KeyChange) -> bool:
    # Git raises the format for an extension, and `git init` lowers it again where none needs it.
    if change.new == ("1",):
        return change.old in ((), ("0",))
    extensions = {key for key in change.file.new if key.startswith("extensions.")}
    return (change.old, change.new) == (("1",), ("0",)) and extensions <= _EXTENSIONS_OF_FORMAT_0


def _refs_migrated(change: KeyChange) -> bool:
    # To undo only the key would hide every branch.
    return (change.new or ("files",)) == (change.file.facts.ref_format(change.file.scope),)


def _pushes_where_it_would_anyway(change: KeyChange) -> bool:
    # `gh pr checkout` names the branch's own remote once more.
    file = change.file
    upstream = file.new.get(f"branch.{change.subsection}.remote")
    usual = (file.approved_value("remote.pushdefault") or (upstream or ("origin",))[-1],)
    is_new_branch = change.subsection not in file.old_branches
    is_same = all(
        values in ((), usual) or (is_new_branch and values == upstream) for values in (change.old, change.new)
    )
    return is_same and set(change.new) <= file.approved.remotes


def _is_of_approved_remote(change: KeyChange) -> bool:
    return change.subsection in change.file.approved.remotes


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


def _fetches_into_own_namespace(change: KeyChange, remote: str = "") -> bool:
    # Each branch arrives under its own name. So may one tag, but only a new clone may force it.
    branches = rf"\+?refs/heads/([^:]+):refs/remotes/{re.escape(remote or change.subsection)}/\1"
    one_tag = r"\+?refs/(tags/[^:*]+):refs/\2" if change.file.in_new_git_dir else r"refs/(tags/[^:*]+):refs/\2"
    return all(re.fullmatch(f"{branches}|{one_tag}", text) for text in change.texts if text not in change.old)


def _fetches_into_unused_namespace(change: KeyChange) -> bool:
    """The namespace may be no remote's: `git remote rename` renames the section first, and the refspecs after."""
    named = re.search(r":refs/remotes/(\w[\w-]*)/", " ".join(change.texts))
    remotes = change.file.approved.remotes | {split_key(key)[1] for key in change.file.new if key.startswith("remote.")}
    if named and named[1] not in remotes and named[1].lower() not in map(str.lower, change.file.approved.remotes):
        return _fetches_into_own_namespace(change, named[1])
    return _fetches_into_own_namespace(change)


def _newly_trusted(change: KeyChange) -> set[str]:
    """What `safe.directory` now names. Taking the empty value out revives those before it."""
    added = set(change.new) - set(change.old) if "" in change.new or "" not in change.old else set(change.new)
    return {value for value in added if value}


def _trusts_protected_checkouts(change: KeyChange) -> bool:
    return all(
        path.startswith("/") and change.file.facts.is_protected_checkout(path) for path in _newly_trusted(change)
    )


# How many days git keeps each by default.
_USUAL_DAYS = {"reflogexpire": 90, "reflogexpireunreachable": 30, "pruneexpire": 14, "worktreepruneexpire": 90}
_DAYS_IN = {"day": 1, "week": 7, "month": 30, "year": 365}
_MOST_DAYS = 50 * 365  # a date before 1970 wraps round, and then everything has expired


def _keeps_as_long(change: KeyChange) -> bool:
    """Whether git keeps things at least as long as it does by default, and as it did before."""
    _, pattern, name = split_key(change.key)
    usual = _USUAL_DAYS[name]
    below = change.file.approved_value(f"gc.{name}") if pattern or not change.old else ""
    before, after = (change.old or (below,))[-1], (change.new or ("",))[-1]
    return _days(after, usual) >= max(usual, _days(before, usual)) and all(change.new)


def _days(expiry: Value, usual: int) -> float:
    """Return the days until an expiry, or 0 for a form that is not understood."""
    if not expiry:
        return usual
    if expiry in ("never", "false"):
        return float("inf")
    span = re.fullmatch(r"([1-9][0-9]{0,4})[ .]?(day|week|month|year)s?(?:[ .]ago)?", expiry.lower())
    days = int(span[1]) * _DAYS_IN[span[2]] if span else 0
    return days if days <= _MOST_DAYS else 0


def _keeps_reflogs(change: KeyChange) -> bool:
    return change.texts == ["always"] or (_switched_on(change) and "always" not in change.old)


_REMOTE_NOTES = ("gh-resolved", "glab-resolved", "glab-resolved-base", "glab-resolved-head")
_EXTENSIONS_OF_FORMAT_0 = {"extensions.worktreeconfig", "extensions.partialclone", "extensions.preciousobjects"}

_ROUTINE_ANYWHERE: dict[str, Test] = {
    **{f"filter.lfs.{name}": is_lfs_filter for name in ("clean", "smudge", "process", "required")},
    **{f"gc.{name}": _keeps_as_long for name in _USUAL_DAYS},
    **dict.fromkeys(("gc.*.reflogexpire", "gc.*.reflogexpireunreachable"), _keeps_as_long),
    "core.logallrefupdates": _keeps_reflogs,
}

ROUTINE: dict[str, Test] = {
    # Tracking, and editors' and gh's notes
    "branch.*.remote": _tracks_approved_remote,
    "branch.*.merge": _tracks_a_ref,
    "branch.*.pushremote": _pushes_where_it_would_anyway,
    "branch.*.rebase": _anything,
    **{f"branch.*.{note}": _anything for note in BRANCH_NOTES},
    **{f"remote.*.{note}": _anything for note in _REMOTE_NOTES},
    **dict.fromkeys(("gui.geometry", "gui.wmstate"), _anything),  # git-gui saves its window on exit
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
    "core.worktree": lambda change: _is_own_folder(change) or _moved_to_worktree_config(change),
    # Maintenance and partial clone
    "maintenance.auto": lambda change: [*map(truth, change.new)] == [False],
    "maintenance.strategy": lambda change: not change.old and set(change.texts) <= {"incremental", "geometric"},
    "fetch.bundlecreationtoken": _anything,
    "remote.*.promisor": lambda change: _is_of_approved_remote(change) and _switched_on(change),
    "remote.*.partialclonefilter": _is_of_approved_remote,
    "extensions.partialclone": _names_approved_remote,
    # Submodules
    "submodule.*.url": _is_named_url,
    "submodule.*.active": _boolean,
    "submodule.*.update": _one_of("checkout", "rebase", "merge", "none"),
    "submodule.*.gitdir": _is_own_git_dir,
    "remote.*.url": _is_named_origin,
    # prek's list of what it has installed. The hooks themselves are other keys.
    "prek.managedhook": lambda change: bool(change.old) and {*change.old} <= {*change.new} <= HOOK_NAMES,
    "gitflow.*.hooks": lambda change: change.texts == [f"{change.file.common_dir}/hooks"],
    # git-lfs
    "lfs.repositoryformatversion": _one_of("0"),
    "lfs.*.access": _one_of("basic", "negotiate", "private", "none"),
    "lfs.*.locksverify": _boolean,
    **_ROUTINE_ANYWHERE,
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

ROUTINE_IN_GLOBAL_CONFIG: dict[str, Test] = {
    "maintenance.repo": _anything,
    "scalar.repo": _anything,
    "safe.directory": _trusts_protected_checkouts,
    "credential.https://dev.azure.com.usehttppath": _switched_on,  # Git Credential Manager
    **_ROUTINE_ANYWHERE,
}


def without_plain_upstreams(keys: Iterable[str], file: ConfigFile) -> Iterator[str]:
    """Leaves out the commonest routine keys. The table lets them in too, but each check may meet thousands."""
    remotes = {(remote,) for remote in file.approved.remotes - {"."}}
    for key in keys:
        section, branch, name = split_key(key)
        values, is_plain = file.new.get(key, ()), False
        if section != "branch" or branch in file.facts.default_branches():
            is_plain = False
        elif branch and name == "remote":
            is_plain = values in remotes
        elif branch and name == "merge" and len(values) == 1:
            ref = values[0] or ""
            is_plain = ref == f"refs/heads/{branch}" or (ref.startswith("refs/") and not file.pushes_to_upstream)
        if not is_plain:
            yield key


def _is_routine(change: KeyChange) -> bool:
    file = change.file
    if file.in_new_git_dir and file.role == "config" and _came_with_the_clone(change):
        return True
    return (
        _passes(ROUTINE, change)
        or _came_with_its_branch(change)
        or _copied_into_new_worktree(change)
        or _is_another_prek_hook(change)
        or _only_moves_the_gate(change)
        or _is_only_a_note(change)
        or has_no_effect(change)
        or is_scalars(change)
        or _identity_standings(change) == {"given"}
    )


def _is_only_a_note(change: KeyChange) -> bool:
    if not is_note(change.key, change.old, change.new) or is_read_by_a_hook(change):
        return False
    return not holds_a_secret(change.key, change.old + change.new)


def _identity_standings(change: KeyChange) -> set[Standing] | None:
    """Return how each new name or address is known. None unless the key says who commits in one linked worktree."""
    file = change.file
    if not is_identity(change.key) or not file.is_for_one_linked_worktree:
        return None
    return {file.facts.standing_of(text, file.git_dir) for text in change.texts}


def _passes(table: Mapping[str, Test], change: KeyChange) -> bool:
    test = table.get(change.key) or table.get(key_shape(change.key))
    return test is not None and test(change)


def _came_with_the_clone(change: KeyChange) -> bool:
    is_from_template = template_digest(change.key, change.new) in change.file.approved_snapshot.templates
    return is_from_template or _passes(ROUTINE_IN_NEW_SUBMODULE, change)


def _came_with_its_branch(change: KeyChange) -> bool:
    # Git renames, copies and removes a branch's whole section, whatever keys it holds.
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
    # On git 2.54 and later, prek's shim is a pair of keys.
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


def _only_moves_the_gate(change: KeyChange) -> bool:
    """The watcher adds the gate for a new submodule or pin. A harness may pin the value that it finds in force."""
    file = change.file
    if file.submodule and not change.new:  # one that is cloned afresh starts without it
        return all(is_gates_item((change.key, value)) for value in change.old)
    if change.old or len(change.new) != 1 or file.role == "include":
        return False
    git_dir = f"{file.common_dir}/".removesuffix(file.scope).rstrip("/")
    includes = [item for beside in (False, True) for item in include_items(git_dir, beside_other_includes=beside)]
    if change.key == "core.hookspath":
        is_dispatched = any(value in file.approved.shared.get(key, ()) for key, value in includes)
        return is_dispatched and file.role == "worktree-config" and change.new == (f"{git_dir}/{DISPATCHER}",)
    return (change.key, change.new[0]) in (*includes, *config_items())


# Git reads no other keys in these sections. Git Credential Manager and others keep their own there.
_GITS_OWN_NAMES = {
    "user": ("name", "email", "signingkey", "useconfigonly"),
    "credential": ("helper", "username", "usehttppath", "protectprotocol", "sanitizeprompt"),
}
# No option that runs a program, writes a file or skips a hook.
_SHORT_NAME = (
    r"add|branch|checkout|cherry-pick|commit|fetch|merge|pull|push|rebase|restore|stash|switch"
    r"|(?:status|log|diff|show)(?: (?:-[0-9bsp]+|--(?:short|oneline|graph|decorate|all|cached|staged|stat)|HEAD))*"
)


def global_risk(change: KeyChange) -> Risk | None:
    """Grade a change to the user's own config. None is routine."""
    if _passes(ROUTINE_IN_GLOBAL_CONFIG, change) or is_stock_globally(change) or _is_only_a_note(change):
        return None
    if is_same_boolean(change.key, change.old, change.new):
        return None
    section, _, name = split_key(change.key)
    if section == "alias" and all(re.fullmatch(_SHORT_NAME, value or "") for value in change.old + change.new):
        return SHORT_NAME
    is_a_tools = name not in _GITS_OWN_NAMES.get(section, (name,)) or change.key.startswith("credential.azrepos:")
    # With some of its keys, Git Credential Manager sends a login elsewhere, or writes it to a plain file.
    if is_a_tools and not re.search("helper|endpoint", name) and "plaintext" not in change.texts:
        return UNKNOWN_KEY
    if change.key == "safe.directory" and not any("*" in path or path == "." for path in _newly_trusted(change)):
        return ONE_SAFE_FOLDER
    risk = LFS_SKIPPED if skips_lfs_files(change) else risk_of(change.key, change.old, change.new)
    return READ_BY_A_HOOK if risk == UNKNOWN_KEY and is_read_by_a_hook(change) else risk


def risk_in_repository(change: KeyChange) -> Risk | None:
    """Grade a change to a repository's config. None is routine."""
    if bad_effect := bad_effect_of(change):
        return bad_effect
    if _is_routine(change) or is_same_boolean(change.key, change.old, change.new):
        return None
    return _risk_in_context(change)


def _risk_in_context(change: KeyChange) -> Risk:
    if is_note(change.key, change.old, change.new):
        return READ_BY_A_HOOK if is_read_by_a_hook(change) else SECRET_NOTE
    if skips_lfs_files(change):
        return LFS_SKIPPED
    risk = risk_of(change.key, change.old, change.new)
    file, name, shape = change.file, change.subsection, key_shape(change.key)
    if (standings := _identity_standings(change)) is not None:
        # `git worktree add` copies the config of the workspace that it is run in.
        doubtful = {"unknown"} if file.in_new_git_dir else {"unknown", "another's"}
        return UNKNOWN_IDENTITY if standings & doubtful else OWN_IDENTITY
    if risk.rule == "config/identity" and file.role == "worktree-config":
        return WORKTREE_IDENTITY
    if shape == "core.hookspath" and file.role == "config" and _only_turns_absolute(change):
        return MADE_ABSOLUTE
    if shape == "remote.*.fetch" and change.old and change.new and _fetches_into_own_namespace(change):
        return FETCHED_BRANCHES
    if shape == "remote.*.fetch" and _only_adds_tags(change):
        return PRUNES_TAGS
    remotes = change.new if shape == "branch.*.remote" and risk.severity == "high" else ()
    if remotes and all(f"remote.{remote}.url" in file.new for remote in remotes):
        return UNAPPROVED_UPSTREAM
    if risk.severity != "high" or change.old:
        return risk
    if shape == "submodule.*.url" and not any(file.facts.submodule_urls(name, file.scope)):
        return UNUSED_SUBMODULE
    if shape in ("remote.*.url", "remote.*.fetch") and _meets_a_new_condition(change):
        return SWITCHES_INCLUDE_ON
    # A remote that is named like a URL captures every command given that URL.
    unused = name not in file.approved.remotes and name not in file.remotes_in_use and re.fullmatch(r"\w[\w-]*", name)
    is_plain = shape == "remote.*.url" or (shape == "remote.*.fetch" and _fetches_into_unused_namespace(change))
    return UNUSED_REMOTE if unused and is_plain else risk


def _only_adds_tags(change: KeyChange) -> bool:
    """Whether refspecs for tags are all that keeps a remote's fetches from being plain."""
    others = tuple(text for text in change.texts if not re.fullmatch(r"\+?refs/(tags/[^:]+):refs/\1", text))
    return not _fetches_into_own_namespace(change) and _fetches_into_own_namespace(change._replace(new=others))


def _meets_a_new_condition(change: KeyChange) -> bool:
    facts, approved = change.file.facts, change.file.approved
    urls = (url or "" for name in approved.remotes for url in approved.shared.get(f"remote.{name}.url", ()))
    own_urls = change.file.new.get(f"remote.{change.subsection}.url", ())
    met = {condition for url in own_urls for condition in facts.url_conditions(url or "")}
    return bool(met and met - {condition for url in urls for condition in facts.url_conditions(url)})


def _only_turns_absolute(change: KeyChange) -> bool:
    old, new = ("".join(filter(None, values[-1:])) for values in (change.old, change.new))
    checkout = change.file.checkout
    return bool(old and checkout) and old[0] not in "/~" and new == posixpath.normpath(f"{checkout}/{old}")
