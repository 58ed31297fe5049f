"""Writes to the surface, guard's store or a worktree's git directory. `check` says what one on the surface means."""

import os
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase

from guard.agents.refusal import ASK_THE_USER, Refusal
from guard.agents.shell.command import UNFORESEEN
from guard.agents.shell.planned_files import UNFORESEEN_BYTES, UNFORESEEN_FILE, PlannedFiles
from guard.core.model.baseline import Baseline
from guard.core.model.finding import SEVERITIES, Change, Finding
from guard.core.model.snapshot import AGENT_ROLES, Repo, is_within
from guard.core.records.journal_text import finding_title
from guard.core.rules.patterns import lines_of, meaning
from guard.core.text.redact import escape, safe_text
from guard.git import locate
from guard.git.overlay import Write, Writes
from guard.git.surface import Surface
from guard.store.store import Store

# For content that cannot be foreseen: it is no approved hook, and no valid config.
_STAND_IN = b"[unforeseen\n"


def write_to_store(store: Store, files: PlannedFiles, repo: Repo) -> Refusal | None:
    above = (path for path in files.removed_folders if any(is_within(folder, path) for folder in store.folders))
    for path in (*above, *filter(store.folders.holds, (*files.changes, *files.unforeseen_folders))):
        why = f"{safe_text(path)} holds guard's own files, and only a person may change those."
        return Refusal("writes", "store", why, ASK_THE_USER, repo, (path, _change_at(files, path)))
    return None


def _is_refusable(surface: Surface, path: str) -> bool:
    """Whether a write there is judged. Tracked hook code is the agent's to edit, like any file in `git status`."""
    role = surface.role_of(path)
    return role not in (None, "layout") and not (role == "hook" and surface.is_versioned(path))


def changes_on_surface(baseline: Baseline, files: PlannedFiles) -> dict[str, Write | None]:
    repo, surface = baseline.repo, Surface(baseline)
    changes = {path: write for path, write in files.changes.items() if _is_refusable(surface, path)}
    changes |= dict.fromkeys(_hooks_within_reach(baseline, surface, files), UNFORESEEN_FILE)
    # Deleting a whole repository, worktree or submodule changes no hook of one that stays.
    if not files.removed_folders or files.is_removed(repo.path):
        return changes
    for name, entry in baseline.snapshot.entries.items():
        path = repo.absolute(name)
        goes_with_its_owner = bool(entry.scope) and files.is_removed(repo.absolute(entry.scope).rstrip("/"))
        if files.is_removed(path) and not goes_with_its_owner and _is_refusable(surface, path):
            changes.setdefault(path, None)
    return changes


def _hooks_within_reach(baseline: Baseline, surface: Surface, files: PlannedFiles) -> Iterator[str]:
    """Yield the hooks that a program such as `find` may change, if it is aimed at them and not at a whole checkout."""
    repo = baseline.repo
    for folder, names in files.unforeseen_folders.items():
        is_in_git_dir = is_within(folder, repo.git_dir)
        is_of_hooks = surface.role_of(f"{folder}/pre-commit") == "hook"
        if not is_of_hooks and not (is_in_git_dir and names):
            continue
        paths = (path for path in map(repo.absolute, baseline.snapshot.entries) if is_within(path, folder))
        hooks = [path for path in paths if surface.role_of(path) == "hook" and not files.is_folder(path)]
        hooks = [path for path in hooks if _is_refusable(surface, path) and not path.endswith(".sample")]
        if is_in_git_dir and not hooks and not names:
            hooks = [f"{folder}/pre-commit"]  # it stands for whatever is put there
        yield from (path for path in hooks if fnmatchcase(os.path.basename(path), names or "*"))


def without_excludes_of(worktrees: Collection[str], repo: Repo, exclude: Write) -> Write:
    """A folder may be excluded if it holds only worktrees, but the rules see only those that are there already."""

    def is_made_for_one(line: bytes) -> bool:
        folder = f"{repo.primary}/" + os.fsdecode(meaning(line)).removeprefix("**").rstrip("*").strip("/")
        return not os.path.lexists(folder) and any(is_within(worktree, folder) for worktree in worktrees)

    if exclude.content is None:
        return exclude
    return exclude._replace(content=b"".join(line for line in lines_of(exclude.content) if not is_made_for_one(line)))


def _is_foreseen(files: PlannedFiles, path: str, write: Write) -> bool:
    if write.link:  # it may lead to a file that is not there yet
        return UNFORESEEN not in write.link and files.resolve("", path) not in files.changes
    return UNFORESEEN_BYTES not in (write.content or b"")


def write_to_surface(
    store: Store, baseline: Baseline, files: PlannedFiles, changes: Writes, *, is_edit: bool
) -> Refusal | None:
    from guard.engine.check import check  # most calls write nothing there
    from guard.engine.selection import Selection

    repo, writes, unforeseen = baseline.repo, dict[str, Write | None](), set()
    for path, write in changes.items():
        if write is None or _is_foreseen(files, path, write):
            writes[path] = write
        elif (role := Surface(baseline).role_of(path)) in AGENT_ROLES:
            continue  # most of such a file is the agent's to write
        elif role in ("hook", "gate") or (is_edit and not repo.is_user):
            # Whatever is written into a hook changes it. Another file may come out harmless, unless it is an
            # edit whose old text is not in the file, which the agent can simply correct.
            unforeseen.add(repo.relative(path))
            writes[path] = Write(link="unforeseen") if write.link else write._replace(content=_STAND_IN)
    if not writes:
        return None
    (previewed,) = check(store, Selection.of(baseline), writes=writes).require_sound().inspections
    harmful = [finding for finding in previewed.findings if finding.severity != "low"]
    if not harmful:
        return None
    first = min(harmful, key=lambda finding: SEVERITIES.index(finding.severity))
    whose = "the user's global git config" if repo.is_user else "git's hooks and config, which all worktrees share"
    if Surface(baseline).role_of(repo.absolute(first.path)) in AGENT_ROLES:
        whose = "what an agent's settings run, or which hooks"
    if first.path in unforeseen:
        change = _change_at(files, repo.absolute(first.path))
        why = f"{safe_text(first.path)} is part of {whose}, and this would write to it."
        return Refusal("writes", "surface", why, ASK_THE_USER, repo, (first.path, change))
    others = len(harmful) - 1
    more = f", and {others:,} more" if others else ""
    reason = safe_text(first.explanation)
    title = finding_title(first.to_json())
    why = f"This would change {whose}: {title[:200]}{more}. {reason}"
    subject = first.key or first.path, first.change
    rules = tuple(sorted({finding.rule for finding in harmful if finding.path not in unforeseen}))
    kept = None if unforeseen else previewed
    return Refusal("writes", "surface", why, _instead(first), repo, subject, kept, rules)


def _change_at(files: PlannedFiles, path: str) -> Change:
    if not files.exists(path):
        return "removed"
    return "changed" if os.path.lexists(path) else "added"


def _instead(finding: Finding) -> str:
    if finding.key and finding.key.startswith("user."):
        return "Commit under the identity that is set. If there is none, or it is wrong, ask the user."
    return ASK_THE_USER


def pruned_worktrees(repo: Repo, files: PlannedFiles) -> Iterator[Refusal]:
    if any(path.startswith(repo.absolute("worktrees")) for path in files.removed_folders):
        for git_dir, checkout in locate.linked_worktrees(repo.git_dir).items():
            if files.is_removed(git_dir) and files.is_folder(checkout):
                why = f"This would remove the git directory of the worktree {escape(checkout)}, which is still there."
                instead = "If that worktree is yours and you are done with it: git worktree remove PATH"
                yield Refusal("shared", "live-worktree", why, instead, repo, (repo.relative(git_dir), "removed"))
