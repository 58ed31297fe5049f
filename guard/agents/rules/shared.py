"""Git commands that change what all checkouts share outside the surface, and that nothing could safely undo."""

import os
import re
from collections.abc import Iterator

from guard.agents.refusal import Refusal
from guard.agents.shell.command import UNFORESEEN, split_options
from guard.agents.shell.git_call import GitCall, GitPlace
from guard.agents.shell.planned_files import PlannedFiles
from guard.agents.shell.rehearsal import Rehearsal
from guard.core.config import truth
from guard.core.redact import escape, safe_text
from guard.core.snapshot import MAX_TEXT_BYTES, Repo
from guard.git import locate
from guard.git.locate import Location
from guard.git.view import view_of
from guard.system.files import read_or_empty

_NEW_BRANCH = ("-b", "-B", "-c", "-C", "--orphan", "--create", "--force-create")
_OWN_PLACE = "Work in your own worktree. To look at another branch there: git switch --detach BRANCH"


class SharedState:
    """Judges the git commands of one call, in their order."""

    def __init__(self, rehearsal: Rehearsal, caller: Location | None) -> None:
        self._rehearsal, self._caller = rehearsal, caller
        self._stashes: dict[str, list[str]] = {}  # by git directory: each entry's branch, newest first

    def refusal_of(self, git: GitCall, place: GitPlace) -> Refusal | None:
        if place.is_submodule:
            return None
        if git.name == "stash":
            return self._stash(git, place)
        if git.name in ("fetch", "pull"):
            return self._fetch(git, place)
        if git.name == "replace":
            options = split_options(git.arguments, "--format")
            if (
                options.operands
                and not options.has("-d", "--delete", "-l", "--list")
                and (len(options.operands) > 1 or options.given)
            ):
                why = "A replace ref would change the history that every checkout of this repository sees."
                instead = "Rewrite your own branch instead, or ask the user."
                return Refusal("shared", "replace-ref", why, instead, place.location.repo, ("refs/replace", "added"))
        return None if place.location.linked else self._in_primary(git, place)

    def _stash(self, git: GitCall, place: GitPlace) -> Refusal | None:
        repo, options = place.location.repo, split_options(git.arguments, "-m --message")
        verb, *named = options.operands if git.arguments and not git.arguments[0].startswith("-") else ["push"]
        if repo.git_dir not in self._stashes:
            log = os.fsdecode(read_or_empty(f"{repo.git_dir}/logs/refs/stash", MAX_TEXT_BYTES))
            found = (re.search(r"\t(?:WIP on|On) ([^:]+):", line) for line in reversed(log.splitlines()))
            self._stashes[repo.git_dir] = [each[1] if each else "" for each in found]
        branches = self._stashes[repo.git_dir]
        if verb in ("push", "save", "store"):
            branches.insert(0, "")
        number = re.fullmatch(r"(?:(?:refs/)?stash@\{)?(\d{1,6})\}?", "".join(named[verb == "branch" :][:1]) or "0")
        if verb not in ("pop", "drop", "branch", "clear") or number is None:
            return None
        taken = slice(None) if verb == "clear" else slice(int(number[1]), int(number[1]) + 1)
        checkouts = {repo.git_dir: repo.primary, **locate.linked_worktrees(repo.git_dir)}
        for git_dir, checkout in checkouts.items() if branches[taken] else ():
            branch = _branch_of(git_dir)
            if branch and branch in branches[taken] and branch != _branch_of(place.git_dir) and os.path.isdir(checkout):
                maker = f"{escape(checkout)} made on {safe_text(branch)}"
                why = f"All worktrees share one stash, and this would take an entry that {maker}."
                instead = "Find your own with `git stash list`, and name it: git stash pop 'stash@{N}'"
                return Refusal("shared", "stash", why, instead, repo, ("refs/stash", "removed"))
        del branches[taken]
        return None

    def _fetch(self, git: GitCall, place: GitPlace) -> Refusal | None:
        options, repo = (
            split_options(git.arguments, "--depth --shallow-since --shallow-exclude --filter"),
            place.location.repo,
        )
        instead = "Fetch without that option. For a small copy, use `git clone --depth` into another folder."
        if options.has("--dry-run"):
            return None
        if options.has("--depth", "--shallow-since", "--shallow-exclude") and not os.path.exists(
            repo.absolute("shallow")
        ):
            why = "A shallow fetch would cut off the history of this full clone, for every worktree."
            return Refusal("shared", "shallow", why, instead, repo, ("shallow", "added"))
        if options.has("--filter"):
            keys = self._rehearsal.config_at(place)
            if not any(key.endswith((".promisor", ".partialclone")) for key in keys):
                why = "A filtered fetch would turn this full clone into a partial one, for every worktree."
                return Refusal("shared", "partial", why, instead, repo, ("objects", "changed"))
        return None

    def _in_primary(self, git: GitCall, place: GitPlace) -> Refusal | None:
        repo = place.location.repo
        if git.name == "sparse-checkout" and git.arguments[:1] in (("set",), ("init",)):
            if not truth(self._rehearsal.config_at(place).get("core.sparsecheckout", ("false",))[-1]):
                why = f"This would make the primary checkout, {escape(repo.path)}, sparse, and hide its files."
                instead = "Do it in a worktree of your own, or ask the user."
                return Refusal("shared", "sparse", why, instead, repo, ("info/sparse-checkout", "added"))
        elif self._caller and self._caller.linked and self._caller.repo == repo and self._moves_head(git, place):
            why = f"This would move the HEAD of the primary checkout, {escape(repo.path)}, where somebody else works."
            return Refusal("shared", "primary-head", why, _OWN_PLACE, repo, ("HEAD", "moved"))
        return None

    def _moves_head(self, git: GitCall, place: GitPlace) -> bool:
        options = split_options(git.arguments, "-m" if git.name == "symbolic-ref" else " ".join(_NEW_BRANCH))
        operands, current = options.operands, _branch_of(place.git_dir)
        if git.name == "symbolic-ref":
            return operands[:1] == ["HEAD"] and operands[1:] not in ([], [f"refs/heads/{current}"])
        if git.name not in ("checkout", "switch") or options.has("-p", "--patch") or "--" in git.arguments[:-1]:
            return False
        if options.has("-d", "--detach"):
            return True
        if created := options.value(*_NEW_BRANCH):
            return created != current
        if len(operands) != 1 or operands[0] in (current, "HEAD", "@") or UNFORESEEN in operands[0]:
            return False
        if git.name == "switch" or operands[0] == "-":
            return True
        # `git checkout NAME` restores a file unless NAME is a commit.
        self._rehearsal.budget.spend(self._rehearsal.budget.PROCESS_STEPS * 2)
        with view_of(place.common_dir) as view:
            names = f"{operands[0]}^{{commit}}\norigin/{operands[0]}^{{commit}}\n".encode(errors="replace")
            return (
                b"commit"
                in view.run("cat-file", "--batch-check=%(objecttype)", stdin=names, accept=(0, 128)).stdout.splitlines()
            )


def pruned_worktrees(repo: Repo, files: PlannedFiles) -> Iterator[Refusal]:
    if any(path.startswith(repo.absolute("worktrees")) for path in files.removed):
        for git_dir, checkout in locate.linked_worktrees(repo.git_dir).items():
            if files.is_removed(git_dir) and files.is_folder(checkout):
                why = f"This would remove the git directory of the worktree {escape(checkout)}, which is still there."
                instead = "If that worktree is yours and you are done with it: git worktree remove PATH"
                yield Refusal("shared", "live-worktree", why, instead, repo, (repo.relative(git_dir), "removed"))


def _branch_of(git_dir: str) -> str:
    head = locate.pointer_text(f"{git_dir}/HEAD").strip()
    return head.removeprefix("ref: refs/heads/") if head.startswith("ref: refs/heads/") else ""
