"""Git commands that would harm other checkouts: their uncommitted work, their branches, or the state that all share.

Afterwards, nothing could safely undo them.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator
from fnmatch import fnmatchcase

from guard.agents.refusal import Refusal
from guard.agents.rules.others_work import OthersWork, git_dirs_by_checkout
from guard.agents.shell.command import UNFORESEEN
from guard.agents.shell.git_call import GitCall, GitPlace
from guard.agents.shell.rehearsal import Rehearsal
from guard.core.model.snapshot import Repo, is_within
from guard.core.rules.ref_writes import BRANCHES, NEW_BRANCH_OPTIONS, RefWrite, ref_writes
from guard.core.syntax.git_command import split_options
from guard.core.text.redact import escape, safe_text
from guard.git import locate
from guard.git.locate import Location
from guard.git.probe import probe_of
from guard.git.shared_state import SharedState, read_shared_state
from guard.git.view import view_of

_SHALLOW = ("--depth", "--shallow-since", "--shallow-exclude")
_USUAL_DEFAULTS = ("main", "master", "trunk")


def _adds_replace_ref(git: GitCall) -> bool:
    options = split_options(git.arguments, "--format")
    is_adding = len(options.operands) > 1 or options.has("-g", "--graft", "-e", "--edit")
    return is_adding and not options.has("-d", "--delete", "-l", "--list")


def _branch_to_return_to(git_dir: str) -> str:
    """Return the branch that a checkout is rebasing or bisecting, with its HEAD detached meanwhile."""
    for name in ("rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START"):
        if branch := locate.pointer_text(f"{git_dir}/{name}").strip():
            return branch.removeprefix(BRANCHES)
    return ""


class SharedRules:
    """Judges the git commands of one call, in their order.

    The agent's own checkouts are the one where the call starts, and those that `has_made` says it made.
    """

    def __init__(
        self,
        rehearsal: Rehearsal,
        caller: Location | None,
        has_made: Callable[[str], bool],
        committed_in: Collection[str],
    ) -> None:
        self._has_made = has_made
        self._rehearsal, self._budget, self._caller = rehearsal, rehearsal.budget, caller
        self._stashes: dict[Repo, list[str]] = {}  # each entry's branch, newest first
        # The disk no longer tells how these checkouts will stand, so they get the benefit of the doubt.
        self._others_work = OthersWork(rehearsal, self._is_anothers, committed_in)
        self._left_their_branch: set[str] = set()

    def refusals_of(self, git: GitCall, place: GitPlace) -> Iterator[Refusal | None]:
        if place.is_submodule:  # its refs and its stash are not shared
            yield self._others_work.refusal_of(git, place)
            return
        yield self._shared_state(git, place)
        yield self._others_work.refusal_of(git, place)
        for write in ref_writes(git.line, git.command.stdin):
            if self._is_local(git, place, write):
                self._budget.spend()
                if refusal := self._shadow(place, write) or self._moved_branch(git, place, write):
                    yield refusal
                    break
        if git.name == "switch" or (git.name == "checkout" and "--" not in git.arguments):
            self._left_their_branch.add(place.location.checkout)
        if removed := self._others_work.removed_worktree(git, place.location.repo):
            self._left_their_branch.add(removed)

    def _branch_of(self, git_dir: str) -> str:
        """Return the branch that is checked out, or nothing while HEAD is detached."""
        head = locate.pointer_text(f"{git_dir}/HEAD").strip()
        if head.endswith("/.invalid"):  # the refs are in a reftable
            self._budget.spend(self._budget.PROCESS_STEPS)
            with probe_of(locate.common_dir_of(git_dir), admin_dir=git_dir) as probe:
                return probe.branch()
        return head.removeprefix("ref: refs/heads/") if head.startswith("ref: refs/heads/") else ""

    def _is_anothers(self, repo: Repo, checkout: str) -> bool:
        caller = self._caller
        if caller is None or checkout == caller.checkout or checkout in self._rehearsal.new_worktrees:
            return False
        # An agent that was started above a repository works in all of it.
        is_started_above = caller.repo != repo and is_within(checkout, caller.checkout)
        return not is_started_above and self._rehearsal.files.is_folder(checkout) and not self._has_made(checkout)

    # What the watcher would raise a notice about

    def _shared_state(self, git: GitCall, place: GitPlace) -> Refusal | None:
        repo = place.location.repo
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
        # An entry is another checkout's if it was made on the branch that this other one has out.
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
        foreign = set(branches[taken]) - {"", self._branch_of(place.git_dir)}
        checkouts = git_dirs_by_checkout(repo) if foreign else {}
        for checkout, git_dir in checkouts.items():
            if os.path.isdir(checkout) and (branch := self._branch_of(git_dir)) in foreign:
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
        operands, current = options.operands, self._branch_of(place.git_dir)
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

    # Refs

    def _is_local(self, git: GitCall, place: GitPlace, write: RefWrite) -> bool:
        """Whether the ref is this repository's own. A push's is if the repository pushes to itself."""
        if git.name not in ("push", "send-pack"):
            return git.name != "merge" and UNFORESEEN not in write.ref
        path = self._rehearsal.files.resolve(place.top, write.remote.removeprefix("file://"))
        return path in (place.location.repo.git_dir, *git_dirs_by_checkout(place.location.repo))

    def _moved_branch(self, git: GitCall, place: GitPlace, write: RefWrite) -> Refusal | None:
        repo = place.location.repo
        if write.ref == "HEAD":
            checkouts = {place.location.checkout: place.git_dir}
        else:
            checkouts = git_dirs_by_checkout(repo) if write.ref.startswith((BRANCHES, "refs/*")) else {}
        for checkout, git_dir in checkouts.items():
            if checkout in self._left_their_branch:
                continue
            branch = self._branch_of(git_dir)
            if not branch and write.ref != "HEAD":
                branch = _branch_to_return_to(git_dir)
            is_named = branch and (write.ref == "HEAD" or fnmatchcase(BRANCHES + branch, write.ref))
            if is_named and self._is_anothers(repo, checkout) and self._would_move(git, place, write, branch):
                why = f"This would move the branch {safe_text(branch)}, which {escape(checkout)} has checked out."
                instead = "Keep to your own branch. To bring your work into that one, run `git merge` in its checkout."
                if git.name in ("fetch", "pull"):
                    instead = "Fetch without naming a local branch, and use the remote's: git fetch"
                return Refusal("shared", "others-branch", why, instead, repo, (BRANCHES + branch, "moved"))
        return None

    def _would_move(self, git: GitCall, place: GitPlace, write: RefWrite, branch: str) -> bool:
        if not write.source or UNFORESEEN in write.source or git.name in ("fetch", "pull") or "*" in write.ref:
            return True
        self._budget.spend(self._budget.PROCESS_STEPS * 2)
        git_dir = place.git_dir if os.path.isdir(place.git_dir) else ""
        with probe_of(place.common_dir, admin_dir=git_dir) as probe:
            new, old = probe.commit_of(write.source), probe.commit_of(BRANCHES + branch)
        if not new and git.name == "reset":  # the word is a path, unless it is a name that the probe lacks
            return write.source.endswith("_HEAD") or "@{" in write.source
        return new != old

    def _shadow(self, place: GitPlace, write: RefWrite) -> Refusal | None:
        # Git looks for a short name among the tags first, then the branches, and only then those of the remotes.
        is_branch = write.ref.startswith(BRANCHES)
        short = write.ref.removeprefix(BRANCHES if is_branch else "refs/").removeprefix("" if is_branch else "tags/")
        remote, _, branch = short.removeprefix("refs/").removeprefix("remotes/").partition("/")
        is_remotes = bool(branch) and f'[remote "{remote}"]' in self._rehearsal.read(place.common_dir, "config")
        if not write.source or write.ref.startswith(("HEAD", "refs/remotes/")) or (is_branch and not is_remotes):
            return None
        self._budget.spend(self._budget.PROCESS_STEPS * 2)
        with probe_of(place.common_dir) as probe:
            wanted = (BRANCHES + short, f"refs/remotes/{remote}/{branch}", "refs/remotes/*/HEAD", write.ref)
            refs = probe.refs("--", *wanted)
        defaults = {*_USUAL_DEFAULTS, *(head.split("/", 3)[-1] for head in refs.symbolic.values())}
        if is_remotes:
            is_fetched_too = (write.remote, write.source) == (remote, branch)
            hides = f"refs/remotes/{remote}/{branch}" in refs.ids or branch in defaults or is_fetched_too
        else:
            hides = short in defaults and BRANCHES + short in refs.ids
        if not hides or write.ref in refs.ids:
            return None
        why = f"This would make {safe_text(write.ref)}, which every checkout would then take for {safe_text(short)}."
        instead = "Choose another name. To update a remote's branch: git fetch"
        return Refusal("shared", "shadowing-ref", why, instead, place.location.repo, (write.ref, "added"))
