"""The check that `guard verify`, the gate and agents' hooks share."""

import os

from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.core.text.redact import escape
from guard.core.text.shell import quote
from guard.engine.inspection import Inspection, inspect_settled
from guard.git import locate
from guard.store.store import Store


def verify(store: Store, baseline: Baseline) -> Inspection:
    inspection = inspect_settled(store, baseline)
    has_news = inspection.findings or os.path.lexists(store.open_findings.path(baseline.repo.id))
    if has_news and not store.watcher_is_running():
        from guard.engine.unwatched import journal_unwatched  # a clean check stays light

        journal_unwatched(store, inspection)
    return inspection


def pruned_worktree_at(path: str) -> GuardError | None:
    """Git has forgotten such a worktree, so it has no hooks or config to compare."""
    here = locate.locate(path)
    if not (here and here.linked and locate.is_pruned(here.repo, here.checkout)):
        return None
    return GuardError(
        f"The worktree {escape(here.checkout)} is broken: its git directory was pruned, and git fails there.",
        f"Its files are as they were. Run: guard workspace repair {quote(here.checkout)}",
    )
