"""Git commands that the watcher would raise a notice about. Afterwards, nothing could safely undo them."""

import os
import re
from collections.abc import Iterator

from guard.agents.refusal import Refusal
from guard.agents.rules.other_checkouts import branch_of
from guard.agents.shell.command import UNFORESEEN
from guard.agents.shell.git_call import GitCall, GitPlace
from guard.agents.shell.planned_files import PlannedFiles
from guard.agents.shell.rehearsal import Rehearsal
from guard.core.model.snapshot import Repo
from guard.core.rules.git_command import split_options
from guard.core.rules.ref_writes import NEW_BRANCH_OPTIONS
from guard.core.text.redact import escape, safe_text
from guard.git import locate
from guard.git.locate import Location
from guard.git.shared_state import SharedState, read_shared_state
from guard.git.view import view_of

_SHALLOW = ("--depth", "--shallow-since", "--shallow-exclude")


class SharedRules:
    """Judges the git commands of one call, in their order."""

    def __init__(self, rehearsal: Rehearsal, caller: Location | None) -> None:
        self._rehearsal, self._budget, self._caller = rehearsal, rehearsal.budget, caller
        self._stashes: dict[Repo, list[str]] = {}  # each entry's branch, newest first

    def refusal_of(self, git: GitCall, place: GitPlace) -> Refusal | None:
        repo = place.location.repo
        if place.is_submodule:
            return None
        if git.name == "stash":
            return self._stash(git, place)
        if git.name in ("fetch", "pull"):
            return self._fetch(git, repo)
        if git.name == "replace" and _adds_replace_ref(git):
            why = "A replace ref would change the history that every checkout of this repository sees."
            instead = "Rewrite your own branch instead, or ask the user."
            return Refusal("shared", "replace-ref", why, instead, repo, ("refs/replace", "added"))
        return None if place.location.linked else self._in_primary(git, place)

    def _state(self, repo: Repo) -> SharedState:
        self._budget.spend(self._budget.PROCESS_STEPS)
        return read_shared_state(repo)

    def _stash(self, git: GitCall, place: GitPlace) -> Refusal | None:
        """An entry is another checkout's if it was made on the branch that this other one has out."""
        repo, options = place.location.repo, split_options(git.arguments, "-m --message")
        verb, *named = options.operands if git.arguments and not git.arguments[0].startswith("-") else ["push"]
        if repo not in self._stashes:
            messages = list(self._state(repo).stashes.values())
            found = [re.match(r"(?:WIP on|On) (\S+):", message) for message in messages]
            # A reftable's log is read newest first, and a file's oldest first.
            order = 1 if os.path.isdir(repo.absolute("reftable")) else -1
            self._stashes[repo] = [each[1] if each else "" for each in found[::order]]
        branches = self._stashes[repo]
        if verb in ("push", "save", "store"):
            branches.insert(0, "")
        if verb == "branch":
            named = named[1:]  # the first is the new branch
        number = re.fullmatch(r"(?:(?:refs/)?stash@\{)?(\d{1,6})\}?", named[0] if named else "0")
        if verb not in ("pop", "drop", "branch", "clear") or number is None:
            return None
        taken = slice(None) if verb == "clear" else slice(int(number[1]), int(number[1]) + 1)
        foreign = set(branches[taken]) - {"", branch_of(self._rehearsal, place.git_dir)}
        checkouts = {repo.git_dir: repo.primary, **locate.linked_worktrees(repo.git_dir)} if foreign else {}
        for git_dir, checkout in checkouts.items():
            if os.path.isdir(checkout) and (branch := branch_of(self._rehearsal, git_dir)) in foreign:
                maker = f"{escape(checkout)} made on {safe_text(branch)}"
                why = f"All worktrees share one stash, and this would take an entry that {maker}."
                instead = "Find your own with `git stash list`, and name it: git stash pop 'stash@{N}'"
                return Refusal("shared", "stash", why, instead, repo, ("refs/stash", "removed"))
        del branches[taken]
        return None

    def _fetch(self, git: GitCall, repo: Repo) -> Refusal | None:
        options = split_options(git.arguments, " ".join((*_SHALLOW, "--filter")))
        instead = "Fetch without that option. For a small copy, use `git clone --depth` into another folder."
        if options.has("--dry-run"):
            return None
        if options.has(*_SHALLOW) and not self._state(repo).is_shallow:
            why = "A shallow fetch would cut off the history of this full clone, for every worktree."
            return Refusal("shared", "shallow", why, instead, repo, ("shallow", "added"))
        if options.has("--filter") and not self._state(repo).promisors:
            why = "A filtered fetch would turn this full clone into a partial one, for every worktree."
            return Refusal("shared", "partial", why, instead, repo, ("objects", "changed"))
        return None

    def _in_primary(self, git: GitCall, place: GitPlace) -> Refusal | None:
        repo = place.location.repo
        turns_sparse = git.name == "sparse-checkout" and git.arguments[:1] in (("set",), ("init",))
        if turns_sparse and not self._state(repo).is_sparse:
            why = f"This would make the primary checkout, {escape(repo.path)}, sparse, and hide its files."
            instead = "Do it in a worktree of your own, or ask the user."
            return Refusal("shared", "sparse", why, instead, repo, ("info/sparse-checkout", "added"))
        if self._caller and self._caller.linked and self._caller.repo == repo and self._moves_head(git, place):
            why = f"This would move the HEAD of the primary checkout, {escape(repo.path)}, where somebody else works."
            instead = "Work in your own worktree. To look at another branch there: git switch --detach BRANCH"
            return Refusal("shared", "primary-head", why, instead, repo, ("HEAD", "moved"))
        return None

    def _moves_head(self, git: GitCall, place: GitPlace) -> bool:
        if git.name not in ("checkout", "switch", "symbolic-ref"):
            return False
        options = split_options(git.arguments, "-m" if git.name == "symbolic-ref" else " ".join(NEW_BRANCH_OPTIONS))
        operands, current = options.operands, branch_of(self._rehearsal, place.git_dir)
        if git.name == "symbolic-ref":
            return operands[:1] == ["HEAD"] and operands[1:] not in ([], [f"refs/heads/{current}"])
        if options.has("-p", "--patch") or "--" in git.arguments[:-1]:
            return False
        if options.has("-d", "--detach"):
            return True
        if created := options.value(*NEW_BRANCH_OPTIONS):
            return created != current
        if len(operands) != 1 or operands[0] in (current, "HEAD", "@") or UNFORESEEN in operands[0]:
            return False
        return git.name == "switch" or operands[0] == "-" or self._names_a_commit(place, operands[0])

    def _names_a_commit(self, place: GitPlace, name: str) -> bool:
        """Whether `git checkout NAME` would switch to a commit, and not restore a file."""
        self._budget.spend(self._budget.PROCESS_STEPS * 2)
        names = f"{name}^{{commit}}\norigin/{name}^{{commit}}\n".encode(errors="replace")
        with view_of(place.common_dir) as view:
            types = view.run("cat-file", "--batch-check=%(objecttype)", stdin=names, accept=(0, 128)).stdout
        return b"commit" in types.splitlines()


def _adds_replace_ref(git: GitCall) -> bool:
    options = split_options(git.arguments, "--format")
    is_adding = len(options.operands) > 1 or options.has("-g", "--graft", "-e", "--edit")
    return is_adding and not options.has("-d", "--delete", "-l", "--list")


def pruned_worktrees(repo: Repo, files: PlannedFiles) -> Iterator[Refusal]:
    if any(path.startswith(repo.absolute("worktrees")) for path in files.removed_folders):
        for git_dir, checkout in locate.linked_worktrees(repo.git_dir).items():
            if files.is_removed(git_dir) and files.is_folder(checkout):
                why = f"This would remove the git directory of the worktree {escape(checkout)}, which is still there."
                instead = "If that worktree is yours and you are done with it: git worktree remove PATH"
                yield Refusal("shared", "live-worktree", why, instead, repo, (repo.relative(git_dir), "removed"))
