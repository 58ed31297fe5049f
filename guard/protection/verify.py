"""The check that `guard verify`, the gate and agents' hooks share."""

import os

from guard.core.baseline import Baseline
from guard.protection.inspection import Inspection, inspect_settled
from guard.store.store import Store


def verify(store: Store, baseline: Baseline) -> Inspection:
    if baseline.covers_too_little and os.access(store.baselines.folder, os.W_OK) and not store.keys.is_locked():
        from guard.protection.protect import widen_global_coverage  # once, after an upgrade

        baseline = widen_global_coverage(store) or baseline
    inspection = inspect_settled(store, baseline)
    has_news = inspection.findings or os.path.lexists(store.open_findings.path(baseline.repo.id))
    if has_news and not store.watcher_is_running():
        from guard.protection.unwatched import journal_unwatched  # a clean check stays light

        journal_unwatched(store, inspection)
    return inspection
