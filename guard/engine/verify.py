"""The check for callers that may wait and write: commands, the gate, and agents' hooks.

Work in progress gets a second look, and while no watcher runs, each finding is journalled here.
"""

import os
import time
from collections.abc import Callable
from functools import partial

from guard.core.decision.decide import Asker
from guard.core.errors import GuardError
from guard.core.model.finding import Finding
from guard.core.text.redact import escape
from guard.core.text.shell import quote
from guard.engine.check import ONLOOKER, Report, check
from guard.engine.inspection import Inspection, inspect_settled, look_again_if_unsettled
from guard.engine.selection import Selection
from guard.git import locate
from guard.store.open_findings import load_open_findings
from guard.store.store import Store
from guard.system.files import stamp_of

# The watcher lets work in progress settle for up to a second.
_VERDICT_TIMEOUT_SECONDS = 2.0
_REVERT_TIMEOUT_SECONDS = 5.0
_VERDICT_STEP_SECONDS = 0.01
_STEPS_BETWEEN_LOOKS = 10


def verify(store: Store, selection: Selection, asker: Asker = ONLOOKER) -> Report:
    return settled(check(store, selection, asker))


def settled(report: Report) -> Report:
    return report.with_each(partial(_settle_and_record, report.store))


def after_the_watcher(report: Report, *, low_ones_too: bool = False) -> Report:
    """Give a running watcher a moment to name, hold or revert what has only just come."""

    def matters(finding: Finding) -> bool:
        return low_ones_too or finding.severity != "low"

    return report.with_each(partial(_await_verdicts, report.store, matters))


def _settle_and_record(store: Store, inspection: Inspection) -> Inspection:
    inspection = look_again_if_unsettled(store, inspection)
    has_news = inspection.findings or os.path.lexists(store.open_findings.path(inspection.baseline.repo.id))
    if has_news and not store.watcher_is_running():
        from guard.engine.cases import journal_unwatched  # a clean check stays light

        journal_unwatched(store, inspection)
    return inspection


def _await_verdicts(store: Store, matters: Callable[[Finding], bool], inspection: Inspection) -> Inspection:
    baseline, started = inspection.baseline, time.monotonic()
    while inspection.findings and store.watcher_is_running():
        is_under_way = store.locks.is_held(baseline.repo.id)
        if time.monotonic() - started > (_REVERT_TIMEOUT_SECONDS if is_under_way else _VERDICT_TIMEOUT_SECONDS):
            break
        news = (store.open_findings.path(baseline.repo.id), store.journal.path)
        stamps = list(map(stamp_of, news))
        known = load_open_findings(store, baseline.repo)
        if all(finding.fingerprint in known or not matters(finding) for finding in inspection.findings):
            break
        for _ in range(_STEPS_BETWEEN_LOOKS):
            if list(map(stamp_of, news)) == stamps:
                time.sleep(_VERDICT_STEP_SECONDS)
        inspection = inspect_settled(store, baseline)
    return inspection


def pruned_worktree_at(path: str) -> GuardError | None:
    """Return the error for a worktree that git has forgotten, and that so has no hooks or config to compare."""
    here = locate.locate(path)
    if not (here and here.linked and locate.is_pruned(here.repo, here.checkout)):
        return None
    return GuardError(
        f"The worktree {escape(here.checkout)} is broken: its git directory was pruned, and git fails there.",
        f"Its files are as they were. Run: guard workspace repair {quote(here.checkout)}",
    )
