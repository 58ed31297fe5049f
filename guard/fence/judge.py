"""Turns a stopped call's writes into a `check`, and puts on record the ones that must be kept out."""

import os
from collections.abc import Callable
from typing import NamedTuple

from guard.alerts.outbox import send_soon
from guard.core.errors import GuardError, RepositoryGoneError, RepositoryReplacedError
from guard.core.model.baseline import Baseline
from guard.core.model.finding import Finding
from guard.core.model.snapshot import is_within
from guard.core.model.writer import Writer
from guard.core.records.journal_text import findings_summary
from guard.core.syntax.keys import by_key
from guard.core.text.redact import escape, safe_text
from guard.engine.apply import record_prevented
from guard.engine.check import check
from guard.engine.inspection import Inspection
from guard.engine.selection import Selection
from guard.engine.writers.origin import Origins
from guard.engine.writers.process import Process
from guard.fence.covered import Covered
from guard.fence.programs import command_to_allow, is_middle_step, leaves_half_a_change
from guard.fence.request import StoppedCall
from guard.git.overlay import Writes
from guard.git.view import read_config
from guard.store.folders import Folders


class Terms(NamedTuple):
    """All that a supervisor needs to know, so that another can take its place."""

    folders: Folders
    agent: str
    repository: str  # that the run began in, if any
    worktree: str  # empty in the primary


class WriteJudge:
    """The fence's way to the rules and to the journal."""

    def __init__(self, terms: Terms, covered: Callable[[], Covered], say: Callable[[str], None]) -> None:
        self._terms, self.covered, self.say = terms, covered, say

    def objections(self, writes: Writes, call: StoppedCall) -> list[Inspection]:
        """Return an inspection for each baseline that has findings against these writes."""
        covered = self.covered()
        report = check(covered.store, Selection.of(*covered.baselines_for(writes)), writes=writes)
        for error in report.damage:
            if not isinstance(error, RepositoryGoneError | RepositoryReplacedError):  # nothing is left to protect
                raise error
        objections = []
        for inspection in report.inspections:
            harmful = [f for f in inspection.findings if f.severity != "low" and not is_middle_step(f, call.process)]
            if not any(writes.values()):
                harmful = [f for f in harmful if not _is_in_abandoned_submodule(f, inspection.baseline)]
            if harmful:
                objections.append(inspection)
        return objections + covered.own_files.objections(next(reversed(covered.baselines.values()), None), writes)

    def admits(self, writes: Writes, call: StoppedCall) -> bool:
        """Whether these writes may land. If not, the incident is on record, and guard has said its line."""
        objections = self.objections(writes, call)
        for objection in objections:
            self._keep_out(objection, writes, call.process)
        return not objections

    def _keep_out(self, objection: Inspection, writes: Writes, process: Process) -> None:
        store, fields = self.covered().store, _advice_on(objection, writes, process)
        entry = record_prevented(store, objection, self._writer(objection.baseline, process), by="fence", **fields)
        program = safe_text(os.path.basename(process.argv[0])) if process.argv else "a process"
        advice = fields.get("fix") or f"A person can apply it: guard accept {entry['id']}"
        self.say(
            f"Kept out what {program} wrote: {findings_summary(entry)}. See it: guard diff {entry['id']}   {advice}"
        )
        send_soon(store)

    def _writer(self, baseline: Baseline, process: Process) -> Writer:
        # A process may clear its variables and leave its folder, but it is still of this run.
        process = process._replace(variables={"GUARD_AGENT": self._terms.agent, **process.variables})
        writer = Origins(baseline, baseline.snapshot, None).writer(process, "confirmed")
        if writer.worktree or not self._terms.worktree:
            return writer
        return writer._replace(origin="worktree", worktree=escape(self._terms.worktree))

    def report_failure(self, path: str, error: Exception) -> None:
        """Tell of a write that could not be judged, recorded or made."""
        if isinstance(error, GuardError):
            why = f"{error.cause} {error.fix}"
        elif isinstance(error, OSError):
            why = f"{safe_text(error.strerror or str(error))}."
        else:
            why = f"The fence failed at it with {safe_text(repr(error))}. Run: guard doctor"
        self.say(f"Kept out a write to {safe_text(path)}, and could not keep it as an incident: {why}")


def _is_in_abandoned_submodule(finding: Finding, baseline: Baseline) -> bool:
    """Whether it goes with the git directory of a submodule that has no checkout, which `rm -r` takes file by file."""
    approved = baseline.snapshot
    scope = max((each for each in approved.submodules if finding.path.startswith(each)), key=len, default="")
    if not scope:
        return False
    git_dir = baseline.repo.absolute(scope)
    named = by_key(read_config(os.path.join(git_dir, "config"))).get("core.worktree", ())
    checkouts = [os.path.join(git_dir, folder) for folder in named if folder]
    if scope in approved.checkouts:
        checkouts.append(approved.checkouts[scope].root)
    return not any(os.path.lexists(f"{checkout}/.git") for checkout in checkouts)


def _advice_on(objection: Inspection, writes: Writes, process: Process) -> dict[str, object]:
    """Return the fields of an incident that `guard accept` would not settle."""
    removed = [path for path, write in writes.items() if write is None]
    if any(is_within(objection.baseline.repo.git_dir, path) for path in removed):
        return {"fix": "A person can move it outside the fence, and then run: guard protect", "one_step": True}
    if leaves_half_a_change(process):
        return {"fix": f"A person can run: {command_to_allow(process)}", "one_step": True}
    if len(removed) == len(writes) and all(finding.old for finding in objection.findings):
        # To accept the removal alone would not finish an install that began with it.
        return {"fix": f"If this was an installer, a person can run: {command_to_allow(process)}"}
    return {}
