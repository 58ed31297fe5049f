"""A write to the surface or to guard's store. What a write amounts to is asked of `check`, as the fence does."""

import os
from collections.abc import Mapping

from guard.agents.refusal import ASK_THE_USER, Refusal
from guard.agents.shell.command import UNFORESEEN, UNFORESEEN_WORD
from guard.agents.shell.planned_files import Planned, PlannedFiles
from guard.core.model.baseline import Baseline
from guard.core.model.finding import SEVERITIES, Change, Finding
from guard.core.model.snapshot import Repo, is_within
from guard.core.records.journal_text import finding_title
from guard.core.text.redact import safe_text
from guard.git.surface import Surface
from guard.store.store import Store


def is_guards_own(store: Store, path: str) -> bool:
    # The settings may be a link into somebody's dotfiles.
    is_settings = path.endswith(".toml") and path == os.path.realpath(store.folders.settings_file)
    return is_settings or any(is_within(path, folder) for folder in store.folders)


def write_to_store(store: Store, files: PlannedFiles, repo: Repo) -> Refusal | None:
    above = (path for path in files.removed if any(is_within(folder, path) for folder in store.folders))
    for path in (*above, *(path for path in files.changes if is_guards_own(store, path))):
        why = f"{safe_text(path)} holds guard's own files, and only a person may change those."
        return Refusal("writes", "store", why, ASK_THE_USER, repo, (path, _change_at(files, path)))
    return None


def is_on_surface(baseline: Baseline, path: str) -> bool:
    """Tracked hook code is left out. It is the agent's to edit, like any other file that `git status` shows."""
    surface = Surface(baseline)
    role = surface.role_of(path)
    return role not in (None, "layout") and not (role == "hook" and surface.is_versioned(path))


def changes_on_surface(baseline: Baseline, files: PlannedFiles) -> dict[str, Planned | None]:
    repo = baseline.repo
    changes = {path: planned for path, planned in files.changes.items() if is_on_surface(baseline, path)}
    # Deleting a whole repository, worktree or submodule changes no hook of one that stays.
    for path, entry in baseline.snapshot.entries.items() if files.removed and not files.is_removed(repo.path) else ():
        absolute, owner = repo.absolute(path), repo.absolute(entry.scope).rstrip("/")
        if (
            files.is_removed(absolute)
            and not (entry.scope and files.is_removed(owner))
            and is_on_surface(baseline, absolute)
        ):
            changes.setdefault(absolute, None)
    return changes


def write_to_surface(
    store: Store, baseline: Baseline, files: PlannedFiles, changes: Mapping[str, Planned | None], *, is_edit: bool
) -> Refusal | None:
    from guard.engine.check import check  # most calls write nothing there
    from guard.engine.selection import Selection
    from guard.git.overlay import Write

    repo, writes, unforeseen = baseline.repo, dict[str, Write | None](), set()
    has_stand_in = False  # such a write is judged, but not kept for `guard accept` to apply
    for path, planned in changes.items():
        if planned is None or planned.kind in ("folder", "special"):
            writes[path] = planned and Write(None, planned.mode, is_special=planned.kind == "special")
            continue
        text = planned.text if planned.kind == "link" else files.text_of(planned)
        if planned.kind == "link" and files.resolve("", path) in files.changes:
            text = UNFORESEEN  # it leads to a file that is not there yet
        has_stand_in |= UNFORESEEN_WORD in text
        if UNFORESEEN in text:
            # Whatever is written into a hook changes it. Another file may come out harmless, unless it is an
            # edit whose old text is not in the file, which the agent can simply correct.
            is_code = Surface(baseline).role_of(path) in ("hook", "gate")
            if not (is_code or (is_edit and not repo.is_user)):
                continue
            unforeseen.add(repo.relative(path))
            text = text.replace(UNFORESEEN, "\n[unforeseen\n")
        writes[path] = (
            Write(link=text) if planned.kind == "link" else Write(text.encode(errors="surrogateescape"), planned.mode)
        )
    if not writes:
        return None
    (previewed,) = check(store, Selection.of(baseline), writes=writes).require_sound().inspections
    if not previewed.findings:
        return None
    first = min(previewed.findings, key=lambda finding: SEVERITIES.index(finding.severity))
    whose = "the user's global git config" if repo.is_user else "git's hooks and config, which all worktrees share"
    if first.path in unforeseen:
        change = _change_at(files, repo.absolute(first.path))
        why = f"{safe_text(first.path)} is part of {whose}, and this would write to it."
        return Refusal("writes", "surface", why, ASK_THE_USER, repo, (first.path, change))
    more = f", and {len(previewed.findings) - 1:,} more" * (len(previewed.findings) > 1)
    reason = safe_text(first.explanation)
    title = finding_title(first.to_json()).replace(UNFORESEEN_WORD, "...")
    why = f"This would change {whose}: {title[:200]}{more}. {reason}"
    subject = (first.key or first.path).replace(UNFORESEEN_WORD, "..."), first.change
    rules = tuple(sorted({finding.rule for finding in previewed.findings if finding.path not in unforeseen}))
    kept = None if unforeseen or has_stand_in else previewed
    return Refusal("writes", "surface", why, _instead(first), repo, subject, kept, rules)


def _change_at(files: PlannedFiles, path: str) -> Change:
    return "removed" if not files.at(path) else "changed" if os.path.lexists(path) else "added"


def _instead(finding: Finding) -> str:
    if finding.key and finding.key.startswith("user."):
        return "Commit under the identity that is set. If there is none, or it is wrong, ask the user."
    return ASK_THE_USER
