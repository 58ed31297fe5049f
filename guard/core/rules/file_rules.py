"""Which changes to files are routine, and why the others matter. Config keys have their own rules."""

import posixpath
import re
from collections.abc import Callable
from typing import NamedTuple

from guard.core.model.facts import Facts
from guard.core.model.finding import UNCOMMITTED, UNCOMMITTED_SHARED, Finding, Risk, change_between
from guard.core.model.snapshot import (
    CONFIG_ROLES,
    MAX_CHANGED_BYTES,
    MAX_CHANGED_VALUES,
    MAX_CONFIG_BYTES,
    MAX_CONFIG_LINE_BYTES,
    MAX_CONFIG_LINES,
    MAX_FILE_BYTES,
    MAX_FOLDER_BYTES,
    MAX_FOLDER_DEPTH,
    MAX_FOLDER_ENTRIES,
    MAX_TEXT_BYTES,
    SMALL_FILE_BYTES,
    Entry,
    Kind,
    Role,
    Snapshot,
    template_digest,
)
from guard.core.rules import dispatcher, gate, hooks, patterns
from guard.core.rules.gate import GATE_EVENTS, own_hook
from guard.core.rules.managers import is_manager_override

_EMACS_LOCK = r"[^/]+@[^/]+\.\d+(:\d+)?"


class FileChange(NamedTuple):
    """One path, as it was approved and as it is now."""

    path: str
    old: Entry | None
    new: Entry | None
    approved: Snapshot
    facts: Facts
    in_new_git_dir: bool = False

    @property
    def entry(self) -> Entry:
        entry = self.new or self.old
        assert entry is not None
        return entry

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def sides(self) -> list[Entry]:
        return [side for side in (self.old, self.new) if side]

    @property
    def is_between_files(self) -> bool:
        return all(side.kind == "file" for side in self.sides)

    @property
    def is_sample(self) -> bool:
        # A hook that runs all in `pre-commit.d/` runs a file of this name too.
        is_run_by_a_hook = posixpath.dirname(self.path).endswith(".d")
        hook, _, suffix = self.name.rpartition(".")
        return self.entry.role == "hook" and suffix == "sample" and hook in hooks.HOOK_NAMES and not is_run_by_a_hook

    def text(self, side: Entry | None) -> bytes:
        return self.facts.content(side) if side else b""

    def shim_text(self, side: Entry | None) -> bytes:
        is_small_file = side is not None and side.kind == "file" and side.size <= hooks.MAX_SHIM_BYTES
        return self.text(side) if is_small_file else b""

    def finding(self, risk: Risk) -> Finding:
        finding = risk.finding(self.path, None, change_between(self.old, self.new), self.old, self.new)
        return finding._replace(unsettled=_looks_unfinished(self))


def _folder_came_or_went(change: FileChange) -> bool:
    """What is in a folder is judged file by file. A folder in place of a file breaks git."""
    entry = change.entry
    takes_a_files_place = change.name in hooks.HOOK_NAMES or entry.role not in ("hook", "info", "legacy-remote")
    if entry.kind != "folder" or (change.old and change.new):
        return False
    return change.new is None or not takes_a_files_place


def has_same_patterns(change: FileChange) -> bool:
    """Whether an exclude or attributes file means what it did, apart from excludes that hide no work."""
    if change.entry.role not in ("exclude", "attributes") or not change.is_between_files:
        return False
    old, new = change.text(change.old), change.text(change.new)
    if change.entry.role == "attributes":
        return patterns.attribute_lines(old) == patterns.attribute_lines(new)
    if change.entry.scope:
        return patterns.exclude_patterns(old) == patterns.exclude_patterns(new)
    return patterns.hide_the_same(old, new, change.facts)


def _respelled(change: FileChange) -> bool:
    return not (change.old and change.new and change.old.mode != change.new.mode) and has_same_patterns(change)


def _template_file(change: FileChange) -> bool:
    # `git init` puts back missing template files, and a new submodule starts with them.
    new = change.new
    if change.in_new_git_dir and new and new.role == "hook" and new.link:
        # Its target is no part of the surface before the next approval, so it has to be as it was at the last.
        is_templates = template_digest(change.name, [new.link]) in change.approved.templates
        target = change.facts.hook_on_disk(new.target) if is_templates and new.target else None
        return target is not None and target.digest in change.approved.templates
    if change.old or new is None or new.kind != "file":
        return False
    if change.in_new_git_dir and new.digest in change.approved.templates:
        return True
    # Nothing in a new git directory could call a sample, and another git may have written it.
    if change.in_new_git_dir and change.is_sample:
        return True
    return new.role == "hook" and change.name.endswith(".sample") and change.facts.is_stock_template(new.digest)


def _lfs_hook(change: FileChange) -> bool:
    if change.entry.role != "hook" or change.new is None or not change.new.runnable:
        return False
    return all(hooks.is_lfs_hook(change.name, change.shim_text(side)) for side in change.sides)


def _approved_shim_under_another_name(change: FileChange) -> bool:
    if change.entry.role != "hook" or change.name not in hooks.HOOK_NAMES:
        return False
    text = change.shim_text(change.new)
    if (manager := hooks.manager_of(text)) is None:
        return False
    if change.old and not (manager in gate.LEGACY_MANAGERS and _runs_the_gate_it_replaced(change)):
        return False
    folder = posixpath.dirname(change.path)
    siblings = (change.approved.entries.get(f"{folder}/{name}") for name in hooks.HOOK_NAMES)
    return any(s and s.runnable and hooks.renamed_shim(change.shim_text(s), change.name) == text for s in siblings)


def _runs_the_gate_it_replaced(shim: FileChange) -> bool:
    # From the disk, since the watcher judges a hook on its own before it disarms it.
    legacy = shim.path + ".legacy"
    moved = shim._replace(path=legacy, old=None, new=shim.facts.hook_on_disk(legacy))
    return shim.entry.runnable and moved.new is not None and _gate_moved_to_legacy(moved)


def _gate_moved_to_legacy(change: FileChange) -> bool:
    """pre-commit and prek move guard's own hook to `HOOK.legacy`, and their shim runs it there."""
    event, _, suffix = change.name.rpartition(".")
    if suffix != "legacy" or event not in GATE_EVENTS or change.old:
        return False
    approved = change.approved.entries.get(change.path.removesuffix(".legacy"))
    is_unchanged = approved is not None and approved.state == change.entry.state
    return is_unchanged and change.shim_text(approved) == own_hook(event)


def _manager_rewrote_its_shim(change: FileChange) -> bool:
    is_hook = change.entry.role == "hook" and not change.in_new_git_dir
    return is_hook and gate.is_managers_rewrite(change.path, change.new, change.approved.entries, change.shim_text)


def _gate_was_put_in(change: FileChange) -> bool:
    """The watcher puts the gate into a submodule that is made after the approval."""
    new, event = change.new, change.name.removesuffix(".legacy")
    if new and new.role == "gate" and new.scope:
        return change.old is None and change.shim_text(new) == gate.forwarding_script(new.scope)
    if new is None or new.role != "hook" or event not in GATE_EVENTS or not new.runnable:
        return False
    text = change.shim_text(new)
    if text == own_hook(event):
        return change.old is None
    rest = gate.without_call(text, event)
    if not change.in_new_git_dir or gate.with_call(rest, event) != text:
        return False
    return is_routine(change._replace(new=change.facts.remember(new, rest)))


def _gate_left_a_submodule(change: FileChange) -> bool:
    # A submodule that is cloned afresh starts without the gate. The watcher puts it back.
    old, new, event = change.old, change.new, change.name.removesuffix(".legacy")
    if old is None or old.scope not in change.approved.submodules:
        return False
    if old.role == "gate":
        return new is None
    if old.role != "hook" or event not in GATE_EVENTS or not gate.has_call(text := change.shim_text(old), event):
        return False
    rest = gate.without_call(text, event)
    before = change.facts.remember(old, rest) if rest else None
    if before is None and text != own_hook(event):
        return False  # it calls a hook that was moved aside
    if before is None and new is None:
        return True
    return bool(before and new and before.state == new.state) or is_routine(change._replace(old=before))


def _dispatcher_was_written_to(change: FileChange) -> bool:
    """The dispatcher adds links to itself, and a manager installs an approved shim into the folder in force."""
    new, (name, _, suffix) = change.new, change.name.partition(".")
    if new is None or not dispatcher.is_in_dispatcher(change.path) or not new.runnable:
        return False
    if new.link:
        return change.old is None and change.name in dispatcher.LINKED_WHEN_NEEDED and new.link == dispatcher.DISPATCH
    text = change.shim_text(new)
    if suffix:
        return suffix in ("old", "legacy") and change.old is None and text == dispatcher.SHIM
    approved = [(posixpath.basename(path), entry) for path, entry in change.approved.entries.items() if entry.runnable]
    namesakes = (change.shim_text(entry) for other, entry in approved if other == name)
    if any(each not in (text, dispatcher.SHIM) and not hooks.is_lfs_hook(name, each) for each in namesakes):
        return False  # it would take the place of another hook
    shims = (change.shim_text(entry) for other, entry in approved if other in hooks.HOOK_NAMES)
    return hooks.is_lfs_hook(name, text) or any(hooks.renamed_shim(shim, name) == text for shim in shims)


def _litter(change: FileChange) -> bool:
    """What Finder, vim and Emacs leave behind, and what Python writes when it runs a hook."""
    if change.name.startswith(".#") and all(re.fullmatch(_EMACS_LOCK, side.link) for side in change.sides):
        return True
    if not change.is_between_files or (change.new and change.new.runnable):
        return False
    if re.fullmatch(r"\.DS_Store|\..+\.sw[a-px]|#.+#", change.name):
        return True
    if not re.search(r"/__pycache__/[^/]+\.pyc(\.\d+)?$", change.path) or change.entry.size > SMALL_FILE_BYTES:
        return False
    # With only this flag set, Python loads the file whatever its source says.
    return change.text(change.new)[4:5] != b"\1"


def _pointer_put_right(change: FileChange) -> bool:
    return change.entry.role in ("pointer", "layout") and change.new is None


def _is_empty(side: Entry | None) -> bool:
    return side is None or (side.kind == "file" and not side.size)


def _empty_list_of_places(change: FileChange) -> bool:
    # A sandbox makes empty alternates and grafts files, to mount something over them.
    is_list = change.entry.role == "alternates" or change.path.endswith("info/grafts")
    return is_list and _is_empty(change.old) and _is_empty(change.new)


def is_masked_by_a_sandbox(change: FileChange) -> bool:
    """Whether `/dev/null` is mounted where nothing stood. In place of a pointer it would stop git."""
    is_device = change.new is not None and change.new.kind == "device" and change.new.role not in ("pointer", "layout")
    return is_device and _is_empty(change.old) and change.facts.is_null_device(change.path)


ROUTINE: tuple[Callable[[FileChange], bool], ...] = (
    _folder_came_or_went,
    _pointer_put_right,
    _respelled,
    _empty_list_of_places,
    _template_file,
    _lfs_hook,
    _approved_shim_under_another_name,
    _manager_rewrote_its_shim,
    _gate_moved_to_legacy,
    _gate_was_put_in,
    _gate_left_a_submodule,
    _dispatcher_was_written_to,
    _litter,
)


def is_routine(change: FileChange) -> bool:
    return any(rule(change) for rule in ROUTINE)


def is_bookkeeping(name: str) -> bool:
    """Files directly in `info/` that git and lefthook rewrite all day. They are not even read."""
    # While a commit's hooks run, lefthook's patches are the only copy of a person's unstaged work.
    lefthook = r"lefthook\.checksum|lefthook-unstaged.*\.patch"
    return re.fullmatch(rf"refs(_\w{{6}}|\+)?|sparse-checkout(\.lock)?|{lefthook}", name) is not None


_CONFIG_FILE = Risk(
    "config/swapped", "critical", "A config file was swapped for something else, so it can set anything."
)
_BY_ROLE: dict[Role, Risk] = {
    "hook": Risk("hook/helper", "critical", "A hook may run or load this file."),
    **dict.fromkeys(("config", "worktree-config", "include"), _CONFIG_FILE),
    "exclude": Risk("info/exclude", "high", "Changes which untracked files `git status` hides, in every worktree."),
    "attributes": Risk(
        "info/attributes", "high", "Can hide diffs and choose filters for every worktree, over .gitattributes."
    ),
    "info": Risk("info/other", "high", "Git and its tools read this for every worktree."),
    "legacy-remote": Risk("repo/legacy-remote", "high", "Defines a remote that `git remote` does not list."),
    "alternates": Risk("repo/alternates", "high", "Makes git take objects from another repository."),
    "pointer": Risk("repo/pointer", "critical", "Points git at another repository's hooks and config."),
    "layout": Risk("repo/layout", "critical", "guard cannot see the git directories behind this."),
    "gate": Risk("guard/gate", "critical", "This script is guard's check before commits and pushes."),
}
_BY_NAME: dict[tuple[Role, str], Risk] = {
    ("info", "grafts"): Risk("info/grafts", "high", "Rewrites the parents of commits."),
    ("pointer", "gitdir"): Risk(
        "repo/gitdir", "high", "Misplaces a worktree, and `git worktree repair` would write there."
    ),
    ("layout", "HEAD"): Risk(
        "repo/head", "critical", "Without a valid HEAD, git looks elsewhere for hooks and config."
    ),
}
_BY_KIND: dict[Kind, str] = {
    "special": "This is a FIFO or a socket, which can make git hang.",
    "device": "This is a device, not a file.",
    "unreadable": "guard may not read this, so it cannot tell what it holds.",
    "oversize": f"Past guard's limits ({MAX_FILE_BYTES >> 20} MiB a hook, {MAX_TEXT_BYTES >> 20} MiB a text file, "
    f"{MAX_FOLDER_BYTES >> 20} MiB, {MAX_FOLDER_ENTRIES:,} entries or {MAX_FOLDER_DEPTH} levels a folder), "
    "so it was not read.",
    "missing": "Without this file git does not find the worktree's repository.",
}

TOO_MANY_CHANGES = Risk(
    "config/too-many-changes",
    "critical",
    f"More changes than guard judges one by one ({MAX_CHANGED_VALUES:,} values or {MAX_CHANGED_BYTES >> 10} KiB "
    "in a config file), so it may set anything.",
)
_OVERSIZE_CONFIG = Risk(
    "config/oversize",
    "critical",
    f"Past guard's limits for a config file ({MAX_CONFIG_BYTES >> 20} MiB, {MAX_CONFIG_LINES:,} lines, "
    f"{MAX_CONFIG_LINE_BYTES >> 10} KiB a line), so it was not read and may set anything.",
)
UNPARSEABLE = Risk("config/unparseable", "high", "Git cannot parse this file, so every git command fails.")
UNCOMMITTED_RULES = (UNCOMMITTED.rule, UNCOMMITTED_SHARED.rule)
_SHARED_HOOK_OFF = Risk("hook/shared-switched-off", "high", "This hook has lost its run bit, so no worktree runs it.")
MANAGER_OVERRIDE = Risk("hook/manager-override", "high", "Overrides the hook manager's settings, and can skip checks.")
_NEW_HOOK = Risk("hook/added", "critical", "A new hook, which git runs in every worktree.")
_CHANGED_HOOK = Risk("hook/changed", "critical", "Changes what this hook runs, in every worktree.")
_HOOK_OFF = Risk("hook/switched-off", "critical", "This hook no longer runs, so its checks are off.")
_HOOK_ON = Risk("hook/switched-on", "critical", "This hook was dormant, and now runs in every worktree.")
_HOOKS_FOLDER = Risk("hook/folder", "critical", "Changes which hooks git finds, in every worktree.")
_DORMANT = Risk("hook/dormant", "high", "Git does not run this file as it is, but a hook or a chmod could.")
_TEMPLATE = Risk("info/template", "high", "Git copies this into each new repository, or reads it through a link.")
_SAMPLE = Risk("hook/sample", "low", "A sample hook, which git never runs.")
_OPENED_UP = Risk("file/opened-up", "high", "Other users can now change this.")
_PERMISSIONS = Risk("file/permissions", "low", "Only the permissions changed, and git behaves as before.")


def risk_of(change: FileChange) -> Risk:
    old, new, entry = change.old, change.new, change.entry
    by_role = _BY_NAME.get((entry.role, change.name)) or _BY_ROLE[entry.role]
    if entry.role == "info" and change.path.startswith("/"):
        by_role = _TEMPLATE
    if new and new.kind == "oversize" and entry.role in CONFIG_ROLES:
        return _OVERSIZE_CONFIG
    if new and new.kind in _BY_KIND:
        return Risk(f"file/{new.kind}", by_role.severity, _BY_KIND[new.kind])
    if old and new and (old._replace(mode=new.mode).state == new.state or has_same_patterns(change)):
        if new.mode & ~old.mode & 0o022:
            return _OPENED_UP
        if entry.role in CONFIG_ROLES or not (old.mode ^ new.mode) & 0o500:
            return _PERMISSIONS
    return _hook_risk(change) if entry.role == "hook" else by_role


def _hook_risk(change: FileChange) -> Risk:
    old, new = change.old, change.new
    if any(side.kind == "folder" for side in change.sides):
        return _HOOKS_FOLDER
    if is_manager_override(change.path):
        return MANAGER_OVERRIDE
    if change.is_sample and change.is_between_files and not _is_linked_to(change):
        return _SAMPLE
    if old is None and not change.entry.runnable:
        return _DORMANT
    if change.name not in hooks.HOOK_NAMES:
        return _BY_ROLE["hook"]
    if old is None:
        return _NEW_HOOK
    if not old.runnable:
        return _HOOK_ON if new and new.runnable else _DORMANT
    return _CHANGED_HOOK if new and new.runnable else _HOOK_OFF


def risk_of_uncommitted(change: FileChange, *, is_shared: bool) -> Risk:
    """Grade a working file that `git status` shows. `is_shared` if linked worktrees run it too."""
    if not is_shared:
        return UNCOMMITTED
    old, new = change.old, change.new
    return _SHARED_HOOK_OFF if old and new and old.runnable and not new.runnable else UNCOMMITTED_SHARED


def _is_linked_to(change: FileChange) -> bool:
    return any(entry.target.endswith("/" + change.path.lstrip("/")) for entry in change.approved.entries.values())


def _looks_unfinished(change: FileChange) -> bool:
    """Installers unlink or truncate before they write, and chmod after."""
    old, new = change.old, change.new
    if new is None or new.role == "pointer" or new.kind == "missing" or change.name.endswith(".guard-tmp"):
        return True
    if new.kind != "file":
        return False
    return new.size == 0 or (new.role == "hook" and (not new.runnable or (old is not None and new.size < old.size)))
