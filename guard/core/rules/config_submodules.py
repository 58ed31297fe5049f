"""When a submodule's folder and addresses are git's own bookkeeping."""

import posixpath
import re
from functools import partial

from guard.core.config.keys import Values
from guard.core.rules.config_change import KeyChange, Submodule
from guard.core.rules.config_risks import runs_helper


def is_own_folder(change: KeyChange) -> bool:
    file, submodule = change.file, change.file.submodule
    if submodule is None:
        return False
    above = submodule.parent_checkout
    for folder in _folders(submodule, change.new):
        if not folder.startswith(above + "/") or "/.git/" in folder[len(above) :] + "/":
            return False
        if change.old and file.facts.holds_other_files(folder):
            return False
    return True


def _folders(submodule: Submodule, values: Values) -> list[str]:
    return [posixpath.normpath(posixpath.join(submodule.git_dir, value or "")) for value in values]


def is_own_git_dir(change: KeyChange) -> bool:
    """Under `extensions.submodulePathConfig`, git writes a folder of `modules/`, whose name it may encode."""
    file = change.file
    # A relative path starts at the top of a working tree, whose `.git` is the git directory only in the primary.
    paths = [posixpath.join(file.place.common_dir, text.removeprefix(".git/")) for text in change.texts]
    modules = rf"{re.escape(file.place.common_dir)}/(?:worktrees/[^/]+/)?modules/.+"
    is_inside = all(re.fullmatch(modules, path) and posixpath.normpath(path) == path for path in paths)
    return not change.old and is_inside and all(text.startswith(("/", ".git/")) for text in change.texts)


def is_named_url(change: KeyChange) -> bool:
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


def is_named_origin(change: KeyChange) -> bool:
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
