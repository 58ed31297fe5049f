"""Asks the rules about writes, and puts on record the ones that they keep out."""

import os
from collections.abc import Callable
from contextlib import suppress

from guard.alerts.outbox import send_soon
from guard.core.errors import GuardError, RepositoryGoneError, RepositoryReplacedError
from guard.core.model.baseline import Baseline
from guard.core.model.writer import Writer
from guard.core.records.journal_text import findings_summary
from guard.core.text.redact import escape, safe_argv, safe_text
from guard.core.text.shell import quote
from guard.engine.apply import record_prevented
from guard.engine.inspection import Inspection
from guard.engine.preview import preview
from guard.engine.writers.origin import Origins
from guard.engine.writers.process import Process
from guard.fence.covered import Covered
from guard.fence.middle_steps import is_middle_step
from guard.fence.request import StoppedCall
from guard.fence.terms import Terms
from guard.git.overlay import Writes

_LONGEST_COMMAND = 200


class WriteJudge:
    """The fence's way to the rules and to the journal."""

    def __init__(self, terms: Terms, covered: Callable[[], Covered], say: Callable[[str], None]) -> None:
        self._terms, self.covered, self.say = terms, covered, say

    def objections(self, writes: Writes, call: StoppedCall) -> list[Inspection]:
        """One for each baseline that has findings against these writes."""
        covered, objections = self.covered(), []
        for baseline in covered.baselines_for(writes):
            with suppress(RepositoryGoneError, RepositoryReplacedError):  # nothing is left there to protect
                previewed = preview(covered.store, baseline, writes)
                if not all(is_middle_step(finding, call.process) for finding in previewed.findings):
                    objections.append(previewed)
        return objections + covered.own_files.objections(next(reversed(covered.baselines.values()), None), writes)

    def admits(self, writes: Writes, call: StoppedCall) -> bool:
        """If not, the incident is on record, and guard has said its line."""
        objections = self.objections(writes, call)
        for objection in objections:
            self._keep_out(objection, call.process, is_removal=not any(writes.values()))
        return not objections

    def _keep_out(self, objection: Inspection, process: Process, *, is_removal: bool) -> None:
        store, fields = self.covered().store, {}
        if is_removal and all(finding.old for finding in objection.findings):
            # To accept the removal alone would not finish an install that began with it.
            command = " ".join(map(quote, safe_argv(process.argv)))
            shown = command if len(command) <= _LONGEST_COMMAND else "COMMAND"
            fields["fix"] = f"If this was an installer, a person can run: guard allow -- {shown}"
        entry = record_prevented(store, objection, self._writer(objection.baseline, process), by="fence", **fields)
        program = safe_text(os.path.basename(process.argv[0])) if process.argv else "a process"
        advice = fields.get("fix") or f"A person can apply it: guard accept {entry['id']}"
        self.say(
            f"Kept out what {program} wrote: {findings_summary(entry)}. See it: guard diff {entry['id']}   {advice}"
        )
        send_soon(store)

    def _writer(self, baseline: Baseline, process: Process) -> Writer:
        """A process may clear its variables and leave its folder, but it is still of this run."""
        process = process._replace(variables={"GUARD_AGENT": self._terms.agent, **process.variables})
        writer = Origins(baseline, baseline.snapshot, None).writer(process, "confirmed")
        if writer.worktree or not self._terms.worktree:
            return writer
        return writer._replace(origin="worktree", worktree=escape(self._terms.worktree))

    def report_failure(self, path: str, error: Exception) -> None:
        """For a write that could not be judged, recorded or made."""
        if isinstance(error, GuardError):
            why = f"{error.cause} {error.fix}"
        elif isinstance(error, OSError):
            why = f"{safe_text(error.strerror or str(error))}."
        else:
            why = f"The fence failed at it with {safe_text(repr(error))}. Run: guard doctor"
        self.say(f"Kept out a write to {safe_text(path)}, and could not keep it as an incident: {why}")
