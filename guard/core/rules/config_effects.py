"""What a config change makes git do differently: nothing at all, or harm through a key that is usually routine."""

from guard.core.config.keys import Values, is_covered_globally, key_shape, truth
from guard.core.model.finding import Risk
from guard.core.rules.config_change import KeyChange
from guard.core.rules.config_risks import BREAKS_WORKTREES, PUSHES_NOWHERE, PUSHES_TO_DEFAULT, is_same_boolean

# Of these only the last value counts, so one that repeats the value in force changes nothing.
_LAST_VALUE_WINS = frozenset({
    "core.hookspath", "core.editor", "core.pager", "core.sshcommand", "core.excludesfile", "core.attributesfile",
    "core.filemode", "core.fsmonitor", "commit.template", "push.default", "remote.pushdefault",
})  # fmt: skip


def has_no_effect(change: KeyChange) -> bool:
    """Whether each checkout resolves the key to what it did in the approved state."""
    key, file = change.key, change.file
    if key == "core.worktree":
        return _names_its_own_checkout(change)
    if key == "core.bare":
        return file.role == "worktree-config" and file.place.is_linked and not any(map(truth, change.old + change.new))
    if key not in _LAST_VALUE_WINS and (not is_covered_globally(key) or key.startswith("url.")):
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
        return f"{file.place.common_dir}/hooks"
    # In a shared file, a relative path is another folder in each checkout. This one stands for them all.
    checkout = (file.place.checkout if file.role == "worktree-config" else "") or "/any/checkout/of/any/depth"
    return file.facts.named_path(checkout, values[0] or "/")


def _names_its_own_checkout(change: KeyChange) -> bool:
    file, place = change.file, change.file.place
    if file.role != "worktree-config" and (file.role != "config" or _is_on(file.new.get("extensions.worktreeconfig"))):
        return False  # the linked worktrees would take it for theirs
    if not place.checkout:
        return place.is_linked  # its folder has gone, so nothing reads this
    named = {file.facts.named_path(place.git_dir, value or "") for value in change.old + change.new}
    return named == {place.checkout}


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
    return None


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
    """A new branch may well track a local one, as in a stack."""
    file, branch = change.file, change.subsection
    tracks_itself = file.new.get(f"branch.{branch}.merge") == (f"refs/heads/{branch}",)
    had_a_remote = any(value != "." for value in change.old)
    return had_a_remote or tracks_itself or branch in file.facts.default_branches()
