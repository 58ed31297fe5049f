"""Asks the rules about writes, and puts on record the ones that they turn away."""

import os
from collections.abc import Callable
from contextlib import suppress

from guard.alerts.outbox import send_soon
from guard.attribution.origin import Origins
from guard.attribution.process import Process
from guard.core.baseline import Baseline
from guard.core.errors import GuardError, RepositoryGoneError, RepositoryReplacedError
from guard.core.journal_text import findings_summary
from guard.core.redact import escape, safe_text
from guard.core.writer import Writer
from guard.fence.covered import Covered
from guard.fence.terms import Terms
from guard.git.disk import Writes
from guard.protection.inspection import Inspection
from guard.protection.preview import preview, record_prevented
from guard.store.store import Store


class WriteJudge:
    """The fence's way to the rules and to the journal."""

    def __init__(self, store: Store, terms: Terms, covered: Callable[[], Covered], say: Callable[[str], None]) -> None:
        self._store, self._terms, self._covered, self.say = store, terms, covered, say

    def objections(self, writes: Writes) -> list[Inspection]:
        """One for each baseline that has findings against these writes."""
        covered, previews = self._covered(), []
        for baseline in covered.baselines_for(writes):
            with suppress(RepositoryGoneError, RepositoryReplacedError):  # nothing is left there to protect
                previews.append(preview(self._store, baseline, writes))
        previews += (covered.own_files.preview(baseline, writes) for baseline in covered.baselines[-1:])
        return [each for each in previews if each.findings]

    def turn_away(self, objections: list[Inspection], process: Process) -> None:
        for each in objections:
            entry = record_prevented(self._store, each, self._writer(each.baseline, process), by="fence")
            program = safe_text(os.path.basename(process.argv[0])) if process.argv else "a process"
            self.say(
                f"Kept out what {program} wrote: {findings_summary(entry)}. "
                f"See it: guard diff {entry['id']}   A person can apply it: guard accept {entry['id']}"
            )
        send_soon(self._store)

    def _writer(self, baseline: Baseline, process: Process) -> Writer:
        """A process may clear its variables and leave its folder, but it is still of this run."""
        process = process._replace(variables={"GUARD_AGENT": self._terms.agent, **process.variables})
        writer = Origins(baseline, baseline.snapshot, None).writer(process, "confirmed")
        if writer.worktree or not self._terms.worktree:
            return writer
        return writer._replace(origin="worktree", worktree=escape(self._terms.worktree))

    def report_failure(self, path: str, error: Exception) -> None:
        cause = error.cause if isinstance(error, GuardError) else safe_text(f"{error!r}.")
        self.say(f"A write to {safe_text(path)} did not land, since the fence failed at it: {cause} Run: guard doctor")
