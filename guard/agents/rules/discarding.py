"""Which uncommitted work a git command throws away, as far as its words tell."""

import os
from fnmatch import fnmatchcase
from typing import NamedTuple

from guard.agents.shell.command import UNFORESEEN
from guard.agents.shell.git_call import GitCall
from guard.core.model.snapshot import is_within
from guard.core.rules.ref_writes import NEW_BRANCH_OPTIONS
from guard.core.syntax.git_command import Options, split_options

# The commands that can discard work, with their options that take a value.
_VALUED = {
    "am": "",
    "checkout": " ".join(NEW_BRANCH_OPTIONS),
    "checkout-index": "",
    "cherry-pick": "",
    "clean": "-e --exclude",
    "merge": "-m --message",
    "read-tree": "",
    "rebase": "",
    "reset": "",
    "restore": "-s --source",
    "revert": "",
    "rm": "",
    "stash": "-m --message",
    "submodule": "-j --jobs --depth --reference --filter",
    "switch": " ".join(NEW_BRANCH_OPTIONS),
    "worktree": "",
}
_FLAGS = (
    "--hard --force --discard-changes --dry-run --staged --worktree --include-untracked --abort --skip --merge "
    "--recurse-submodules --no-recurse-submodules"
)
# What a git directory holds while a command has stopped halfway.
_SIGNS_OF_A_STOP = {
    "am": ("rebase-apply",),
    "cherry-pick": ("MERGE_MSG", "sequencer"),
    "merge": ("MERGE_HEAD",),
    "rebase": ("rebase-merge", "rebase-apply"),
    "revert": ("MERGE_MSG", "sequencer"),
}
ALL_WORK = ("changed", "untracked")


class Discarded(NamedTuple):
    """The uncommitted work that a command throws away."""

    kinds: tuple[str, ...]  # fields of `CheckoutFiles`
    pathspecs: tuple[str, ...] = ()  # none for the whole checkout
    spares_folders: bool = False
    spared_names: tuple[str, ...] = ()
    kinds_in_submodules: tuple[str, ...] = ()
    takes_checkouts: bool = False  # those that lie within this one
    ends_a_merge: bool = False  # what git itself has merged is no work
    only_with: tuple[str, ...] = ()  # the command fails unless the git directory holds one of these

    def seen_from(self, top: str, folder: str) -> "Discarded":
        """Return it with paths that start at the checkout's top. The command runs in `folder`."""
        if any(UNFORESEEN in spec or spec.startswith(":") for spec in self.pathspecs):
            return self._replace(pathspecs=())
        start = folder if is_within(folder, top) else top
        paths = (os.path.normpath(os.path.join(start, spec)) for spec in self.pathspecs)
        # An absolute path may reach the checkout through a link.
        real = (path if is_within(path, top) else os.path.realpath(path) for path in paths)
        return self._replace(pathspecs=tuple(os.path.relpath(path, top) for path in real))

    def reaches(self, path: str) -> bool:
        """Whether the command's paths and exceptions take in a file, or a folder whose path ends with a slash."""
        if self.spares_folders and path.endswith("/"):
            return False
        path = path.rstrip("/")
        if any(_is_excluded(path, glob.strip("/")) for glob in self.spared_names):
            return False
        return any(_matches(path, spec) for spec in self.pathspecs or (".",))


def _is_excluded(path: str, glob: str) -> bool:
    return is_within(path, glob) or fnmatchcase(path, glob) or any(fnmatchcase(name, glob) for name in path.split("/"))


def _matches(path: str, pathspec: str) -> bool:
    return pathspec == "." or is_within(path, pathspec) or is_within(pathspec, path) or fnmatchcase(path, pathspec)


def options_of(git: GitCall) -> Options | None:
    """Return a command's options, or None if it never discards work."""
    return split_options(git.arguments, _VALUED[git.name], flags=_FLAGS) if git.name in _VALUED else None


def discarded_by(git: GitCall, options: Options) -> Discarded | None:
    is_forced, operands = options.has("-f", "--force", "--discard-changes"), tuple(options.operands)
    if options.has("-n", "--dry-run"):
        return None
    if git.name in _SIGNS_OF_A_STOP and options.has("--abort", "--skip"):
        kind = "changed" if git.name == "rebase" else "staged"
        return Discarded((kind,), ends_a_merge=True, only_with=_SIGNS_OF_A_STOP[git.name])
    match git.name:
        case "reset" | "read-tree" if options.has("--hard") or (options.has("--reset") and options.has("-u")):
            return Discarded(("changed",))
        case "reset" if options.has("--merge"):
            return Discarded(("staged",), ends_a_merge=True)
        case "checkout" | "switch" if is_forced and "--" not in git.arguments:
            return Discarded(("changed",))
        case "checkout" if operands and not options.has(*NEW_BRANCH_OPTIONS):
            # A commit's name is taken for one more path, which matches nothing.
            is_from_index = len(operands) == 1 or git.arguments[0] == "--"
            return Discarded(("unstaged" if is_from_index else "changed",), operands)
        case "restore" if operands and (options.has("-W", "--worktree") or not options.has("-S", "--staged")):
            return Discarded(("changed" if options.has("-S", "--staged", "-s", "--source") else "unstaged",), operands)
        case "checkout-index" if is_forced and not options.has("--prefix"):
            return Discarded(("unstaged",), operands)
        case "rm" if is_forced and operands and not options.has("--cached"):
            return Discarded(("changed",), operands, kinds_in_submodules=ALL_WORK)
        case "submodule" if is_forced and operands[:1] == ("update",):
            return Discarded((), operands[1:], kinds_in_submodules=("changed",))
        case "submodule" if is_forced and operands[:1] == ("deinit",):
            return Discarded((), operands[1:], kinds_in_submodules=ALL_WORK)
        case "clean":
            return _by_clean(options)
        case "stash":
            verb = operands[0] if operands and not git.arguments[0].startswith("-") else ""
            kinds = ALL_WORK if options.has("-u", "--include-untracked", "-a", "--all") else ("changed",)
            pathspecs = {"": operands, "push": operands[1:], "save": ()}
            return Discarded(kinds, pathspecs[verb]) if verb in pathspecs else None
    return None


def _by_clean(options: Options) -> Discarded:
    kinds = ("untracked", "ignored") if options.has("-x") else ("ignored" if options.has("-X") else "untracked",)
    return Discarded(
        kinds,
        tuple(options.operands) or (".",),
        spares_folders=not options.operands and not options.has("-d"),
        spared_names=tuple(options.values("-e", "--exclude")),
        takes_checkouts=len(options.values("-f", "--force")) > 1,
    )
