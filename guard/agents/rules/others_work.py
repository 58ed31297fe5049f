"""Git commands that would destroy uncommitted work in a checkout that is not the agent's."""

import os
from collections.abc import Callable, Collection, Iterator

from guard.agents.refusal import Refusal, first_and_count
from guard.agents.rules.discarding import ALL_WORK, Discarded, discarded_by, options_of
from guard.agents.shell.git_call import GitCall, GitPlace
from guard.agents.shell.rehearsal import Rehearsal
from guard.core.model.snapshot import Repo, is_within
from guard.core.syntax.git_command import Options
from guard.core.syntax.keys import truth
from guard.core.text.redact import escape
from guard.git import locate
from guard.git.probe import CheckoutFiles, probe_of

_CAN_RECURSE = ("checkout", "read-tree", "reset", "restore", "switch")
_RESETS_THE_INDEX = ("checkout", "read-tree", "reset", "stash", "switch")

# A checkout or a submodule, and the files in it whose work would be lost.
Loss = tuple[str, list[str]]


def git_dirs_by_checkout(repo: Repo) -> dict[str, str]:
    return {checkout: git_dir for git_dir, checkout in locate.checkouts_of(repo).items()}


def _git_dir_of_submodule(folder: str) -> str:
    """Return nothing for one that is not checked out."""
    git_dir = locate.git_dir_named_by(folder) or f"{folder}/.git"
    return git_dir if locate.is_git_dir(git_dir) else ""


class OthersWork:
    """Looks in other checkouts for what a command would discard."""

    def __init__(
        self, rehearsal: Rehearsal, is_anothers: Callable[[Repo, str], bool], committed_in: Collection[str]
    ) -> None:
        self._rehearsal, self._budget = rehearsal, rehearsal.budget
        self._is_anothers, self._committed_in = is_anothers, committed_in

    def refusal_of(self, git: GitCall, place: GitPlace) -> Refusal | None:
        for checkout, lost in self._losses(git, place):
            if lost:
                why = f"This would take uncommitted work from {escape(checkout)}, which is not your checkout: "
                why += f"{first_and_count(lost)}."
                instead = "Leave it as it is, and work in your own checkout. If it is in your way, ask the user."
                return Refusal("shared", "others-work", why, instead, place.location.repo, (checkout, "changed"))
        return None

    def removed_worktree(self, git: GitCall, repo: Repo) -> str:
        """Return the worktree that a command removes, if any."""
        options = options_of(git) if git.name == "worktree" else None
        if options is None or len(options.operands) != 2 or options.operands[0] != "remove":
            return ""
        # Git first takes the word for the end of a worktree's path.
        word = options.operands[1]
        by_name = [path for path in git_dirs_by_checkout(repo) if path.endswith(f"/{word}")]
        return by_name[0] if len(by_name) == 1 else self._rehearsal.files.resolve(git.command.folder, word)

    def _losses(self, git: GitCall, place: GitPlace) -> Iterator[Loss]:
        options, repo = options_of(git), place.location.repo
        if options is None:
            return
        if not place.is_submodule and (removed := self.removed_worktree(git, repo)):
            kinds = ALL_WORK if options.has("-f", "--force") else ()
            yield from self._in_checkout(repo, removed, Discarded(kinds, kinds_in_submodules=kinds))
            # Even without force, git removes what is ignored.
            yield from self._in_nested_worktrees(repo, removed, Discarded((*kinds, "ignored")))
        elif discarded := discarded_by(git, options):
            if git.name in _CAN_RECURSE and self._recurses(git, place, options):
                discarded = discarded._replace(kinds_in_submodules=("changed",))
            if place.is_submodule:
                yield from self._by_command_in_submodule(git, place, discarded)
            else:
                yield from self._by_command_in_checkout(git, place, discarded)

    def _recurses(self, git: GitCall, place: GitPlace, options: Options) -> bool:
        if options.has("--recurse-submodules", "--no-recurse-submodules"):
            return not options.has("--no-recurse-submodules")
        if not os.path.lexists(f"{place.top}/.gitmodules"):  # spares a git process
            return False
        configured = self._rehearsal.config_at(place).get("submodule.recurse", ("false",))[-1]
        return bool(truth(dict(git.settings).get("submodule.recurse", configured)))

    def _by_command_in_checkout(self, git: GitCall, place: GitPlace, discarded: Discarded) -> Iterator[Loss]:
        repo, checkout = place.location.repo, place.location.checkout
        # With --git-dir or --work-tree, the files are one checkout's and the index may be another's.
        named = git.line.work_tree or git.command.variables.get("GIT_WORK_TREE")
        top = self._rehearsal.files.resolve(git.command.folder, named) if named else place.top
        if not top:
            return
        discarded = discarded.seen_from(top, git.command.folder)
        if top != checkout and discarded.kinds == ("unstaged",):
            discarded = discarded._replace(kinds=("changed",))
        yield from self._in_checkout(repo, top, discarded)
        if top != checkout and git.name in _RESETS_THE_INDEX:
            yield from self._in_checkout(repo, checkout, discarded._replace(kinds=("staged",)))
        if discarded.takes_checkouts:
            yield from self._in_nested_worktrees(repo, top, discarded)

    def _by_command_in_submodule(self, git: GitCall, place: GitPlace, discarded: Discarded) -> Iterator[Loss]:
        repo = place.location.repo
        if not self._is_anothers(repo, place.location.checkout):
            return
        discarded = discarded.seen_from(place.top, git.command.folder)
        # `git submodule foreach` sets this, and is rehearsed in one submodule for them all.
        above = git.command.variables.get("toplevel", "")
        if above and is_within(os.path.dirname(place.top), above):
            tops = self._submodules_of(above)
        else:
            tops = iter([place.top])
        for top in tops:
            yield from self._in_tree(repo, top, _git_dir_of_submodule(top), discarded)

    def _in_checkout(self, repo: Repo, checkout: str, discarded: Discarded) -> Iterator[Loss]:
        if self._is_anothers(repo, checkout):
            yield from self._in_tree(repo, checkout, git_dirs_by_checkout(repo).get(checkout, ""), discarded)

    def _in_tree(self, repo: Repo, top: str, git_dir: str, discarded: Discarded) -> Iterator[Loss]:
        """Look in a checkout or a submodule, and in the submodules below it."""
        if not git_dir:
            return
        if discarded.only_with and not any(os.path.lexists(f"{git_dir}/{name}") for name in discarded.only_with):
            return
        if discarded.kinds and top not in self._committed_in:
            yield top, self._lost_files(repo, top, git_dir, discarded)
        for inner in self._submodules_of(top) if discarded.kinds_in_submodules else ():
            if discarded.reaches(os.path.relpath(inner, top)):
                in_each = Discarded(discarded.kinds_in_submodules)
                yield from self._in_tree(repo, inner, _git_dir_of_submodule(inner), in_each)

    def _submodules_of(self, top: str) -> Iterator[str]:
        """Yield those that are checked out, at any depth."""
        for inner in self._rehearsal.submodules_of(top):
            yield inner
            yield from self._submodules_of(inner)

    def _in_nested_worktrees(self, repo: Repo, top: str, discarded: Discarded) -> Iterator[Loss]:
        """Look in the worktrees that go with their folders. The checkout around them may be the agent's own."""
        git_dirs = git_dirs_by_checkout(repo)
        nested = [each for each in git_dirs if each != top and is_within(each, top) and self._is_anothers(repo, each)]
        if not nested or top not in git_dirs:
            return
        ignored = tuple(self._files_of(top, git_dirs[top]).ignored)
        for worktree in nested:
            path = os.path.relpath(worktree, top) + "/"
            kind = "ignored" if path.startswith(tuple(each for each in ignored if each.endswith("/"))) else "untracked"
            if kind in discarded.kinds and discarded.reaches(path):
                yield from self._in_checkout(repo, worktree, Discarded(ALL_WORK, kinds_in_submodules=ALL_WORK))

    def _files_of(self, top: str, git_dir: str) -> CheckoutFiles:
        self._budget.spend(self._budget.INSPECTION_STEPS)
        with probe_of(locate.common_dir_of(git_dir), top, git_dir) as probe:
            return probe.files()

    def _lost_files(self, repo: Repo, top: str, git_dir: str, discarded: Discarded) -> list[str]:
        files = self._files_of(top, git_dir)
        lost = [path for kind in discarded.kinds for path in getattr(files, kind) if discarded.reaches(path)]
        if lost and discarded.ends_a_merge:
            self._budget.spend(self._budget.INSPECTION_STEPS)
            with probe_of(locate.common_dir_of(git_dir), top, git_dir) as probe:
                lost = probe.edited_since_merge(lost)
        # Git cleans away a checkout within another only if it is forced twice. Worktrees are then judged apart.
        spared = git_dirs_by_checkout(repo) if discarded.takes_checkouts else None
        return [path for path in lost if not self._holds_only_checkouts(f"{top}/{path}".rstrip("/"), spared)]

    def _holds_only_checkouts(self, path: str, among: Collection[str] | None) -> bool:
        for folder, subfolders, files in os.walk(path):
            self._budget.spend()
            if ".git" in (*subfolders, *files):
                if among is not None and folder not in among:
                    return False
                subfolders.clear()
            elif files:
                return False
        return os.path.isdir(path)
