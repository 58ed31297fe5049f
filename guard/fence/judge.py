"""Turns a stopped call's writes into a `check`, and puts on record the ones that must be kept out."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

from guard.alerts.outbox import send_soon
from guard.core.errors import GuardError, RepositoryGoneError, RepositoryReplacedError
from guard.core.model.baseline import Baseline
from guard.core.model.finding import Finding
from guard.core.model.snapshot import Entry
from guard.core.model.writer import Writer
from guard.core.records.journal_text import findings_summary
from guard.core.rules.config_risks import BREAKS_WORKTREES
from guard.core.rules.hooks import MAX_SHIM_BYTES, manager_of
from guard.core.syntax.keys import key_shape
from guard.core.text.redact import escape, safe_argv, safe_text
from guard.core.text.shell import quote
from guard.engine.apply import record_prevented
from guard.engine.check import check
from guard.engine.inspection import Inspection
from guard.engine.selection import Selection
from guard.engine.writers.origin import Origins
from guard.engine.writers.process import Process
from guard.fence.covered import Covered
from guard.fence.request import StoppedCall
from guard.git.overlay import Writes
from guard.store.folders import Folders
from guard.system.files import read_or_empty

_LONGEST_COMMAND = 200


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
        objections = [
            inspection
            for inspection in report.inspections
            if not all(_is_middle_step(finding, call.process) for finding in inspection.findings)
        ]
        return objections + covered.own_files.objections(next(reversed(covered.baselines.values()), None), writes)

    def admits(self, writes: Writes, call: StoppedCall) -> bool:
        """Whether these writes may land. If not, the incident is on record, and guard has said its line."""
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


def _is_middle_step(finding: Finding, process: Process) -> bool:
    """Whether this is a known program whose next call takes the finding away again. That call is judged too."""
    program = process.names[0] if process.names else ""
    if program == "git" and "sparse-checkout" in process.argv:
        # In a bare repository it turns worktrees' configs on, reads that back, and only then moves `core.bare`.
        return finding.rule == BREAKS_WORKTREES.rule
    if program == "git" and "set-branches" in process.argv[:-2]:
        # It removes a remote's refspecs, then adds the new ones.
        return key_shape(finding.key or "") == "remote.*.fetch" and finding.new is None
    if program == "git" and "refs" in process.argv and "migrate" in process.argv:
        # It removes the old HEAD before it moves the new one in. To stop it there would leave no usable refs.
        return finding.path == "HEAD"
    if program == "git-annex":
        # It swaps a worktree's `.git` file for a link.
        return finding.path.endswith("/.git") and isinstance(finding.new, Entry) and finding.new.kind == "missing"
    # `sed -i` renames its temporary file into place, and removes it if that fails.
    return program == "sed" and re.fullmatch(r"sed\w{6}", os.path.basename(finding.path)) is not None


def is_about_to_be_rewritten(path: str, process: Process) -> bool:
    """Whether lefthook or husky is removing a file of its own to write it again, which works as well if it stays.

    Were it removed, and its new content then kept out, the project would have lost a hook.
    """
    if path.endswith("/_/husky.sh"):
        return "node" in os.path.basename(process.argv[0]) and "husky" in "".join(process.argv[1:2])
    is_lefthook = bool(process.names) and process.names[0].startswith("lefthook") and "uninstall" not in process.argv
    return is_lefthook and manager_of(read_or_empty(path, MAX_SHIM_BYTES)) == "lefthook"
