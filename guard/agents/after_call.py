"""After an agent's shell call: tells it what it changed, and adds the call to the incident as evidence."""

import re
import time
from contextlib import suppress
from itertools import pairwise, takewhile
from typing import Any

from guard.agents.tool_call import AgentCall, Remarks
from guard.core.decision.decide import Asker, restore_command
from guard.core.errors import GuardError, NotProtectedError, UsageError
from guard.core.model.finding import Finding
from guard.core.model.snapshot import Repo
from guard.core.model.writer import Writer
from guard.core.records.journal_entry import JournalEntry, is_about, repo_fields
from guard.core.records.journal_text import finding_title, is_restore
from guard.core.text.redact import escape, safe_text
from guard.engine.check import Report, check
from guard.engine.inspection import locate_or_fail
from guard.engine.selection import select
from guard.engine.verify import after_the_watcher, settled
from guard.engine.writers.calls import CallLog, CallNote
from guard.git import locate
from guard.store.clock import timestamp
from guard.store.notes import note_name
from guard.store.open_findings import load_open_findings
from guard.store.store import Store
from guard.system.files import stamp_of

# For a call that was not announced, and for the time that it takes to start a hook.
_ASSUMED_CALL_SECONDS, _SLACK_SECONDS = 120, 5
# What a job in the background changed is told after the agent's next call.
_LONGEST_GAP_SECONDS = 3600
_MOST_LINES = 10
_MAX_COMMAND_LENGTH = 1000
_REFUSED_APPROVAL = r"Only a person may approve, and an agent \(.{1,40}\) ran `guard ([a-z][^`\\]{1,200})`"


def after_call(store: Store, call: AgentCall, *, only_if_quiet: bool) -> Remarks | None:
    """Tell the agent what its call has changed.

    With `only_if_quiet`, as the watcher asks, return None and write nothing unless there is nothing to say.
    """
    calls, has_tried_to_approve = CallLog(store), re.search(_REFUSED_APPROVAL, call.output)
    note = calls.running(call.id)
    if not only_if_quiet:
        calls.end(call.id)  # at once: what comes while this hook waits is not the call's doing
        _journal_refused_approval(store, call, _start_of(call, note))
    elif has_tried_to_approve:
        return None
    try:
        selection, here = select(store, call.folder), locate_or_fail(store, call.folder)
    except (NotProtectedError, UsageError):
        calls.end(call.id)
        return Remarks()
    report = check(store, selection, Asker("check", True, ("commit", "push"), here.checkout, here.linked))
    review = _Review(store, call, note, here)
    is_quiet = not review.may_have_news(report)
    if only_if_quiet and not is_quiet:
        return None
    calls.end(call.id)
    review.note_time()
    if is_quiet:
        return Remarks()
    report = after_the_watcher(settled(report).require_sound())
    for inspection in report.inspections:
        store.locks.is_held(inspection.baseline.repo.id, patience=2)  # a revert is journalled under this lock
    return Remarks(to_agent=review.text(report))


def _start_of(call: AgentCall, note: CallNote | None) -> float:
    seconds = _ASSUMED_CALL_SECONDS if call.seconds is None else min(call.seconds, 86400)
    return note.started if note else time.time() - seconds - _SLACK_SECONDS


class _Review:
    """Picks out the incidents that one call may have caused."""

    def __init__(self, store: Store, call: AgentCall, note: CallNote | None, here: locate.Location) -> None:
        self._store, self._call, self._note, self._here = store, call, note, here
        self._worktree = escape(here.checkout) if here.linked else None
        self._started = started = _start_of(call, note)
        self._who = f"{call.agent} {call.session} {self._worktree}"
        last_told = store.notes("agent-told").written_at(note_name(self._who))
        earlier = max(last_told or started, time.time() - _LONGEST_GAP_SECONDS)
        self.since = min(started, earlier) - 1

    def note_time(self) -> None:
        self._store.notes("agent-told").save(note_name(self._who))

    def may_have_news(self, report: Report) -> bool:
        """Whether something is not on record yet, or the journal has grown since this agent was last told."""
        for baseline, _, findings, _ in report.require_sound().inspections:
            known = load_open_findings(self._store, baseline.repo) if findings else {}
            is_being_reverted = self._store.locks.is_held(baseline.repo.id)
            if is_being_reverted or any(finding.fingerprint not in known for finding in findings):
                return True
        stamps = map(stamp_of, (f"{self._store.folders.data}/journal.sqlite", self._store.folders.spool))
        return any(stamp.written_at >= self.since for stamp in stamps if stamp)

    def text(self, report: Report) -> str:
        """Return what to tell the agent, and journal its call beside each incident that it is told of."""
        store = self._store
        repos = [inspection.baseline.repo for inspection in report.inspections]
        changes = (e for e in _entries_since(store, self.since) if e["kind"] == "change")
        ours = [
            e
            for e in changes
            if any(is_about(e, repo) and self._may_have_caused(e, repo) for repo in repos)
            and store.notes("agent-told").is_first_time(self._who + e["id"])
        ]
        for entry in ours:
            self._add_evidence(entry)

        ids = {entry["id"] for entry in ours}
        self._spare_the_gates_mention(repos, ids)
        left = [decision for decision in report.decisions if decision.incident in ids] if ids else []
        reverted = [finding for entry in ours if entry["action"] == "reverted" for finding in entry["findings"]]
        kept_out = [finding for entry in ours if entry["action"] == "prevented" for finding in entry["findings"]]
        if not (left or reverted or kept_out):
            return ""
        lines = [_line(finding, "guard has reverted it") for finding in reverted]
        lines += [_line(finding, "the fence kept it out, though the command may say it worked") for finding in kept_out]
        lines += [_line(decision.finding.to_json(), "still in place") for decision in left]
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = [f"- and {len(lines) - _MOST_LINES:,} more"]
        if not left:
            advice = "If your command did this, do not repeat it. If the change is needed, ask the user."
        elif not (reverted or kept_out) and all(decision.finding.severity == "low" for decision in left):
            advice = "It harms nobody and may stay. Mention it to the user."
        elif all(decision.agent_can_restore for decision in left):
            undo = restore_command(left)
            advice = f"Run `{undo}` to undo it. If the change is needed, ask the user; only they can approve it."
        else:
            advice = "Only a person can settle this. Do not work around it: tell the user."
        what = "changed without approval" if left or reverted else "may not be changed without approval"
        head = f"guard: git's hooks or config, which all worktrees share, {what}:"
        return "\n".join((head, *lines, advice))

    def _spare_the_gates_mention(self, repos: list[Repo], incidents: set[str]) -> None:
        """Note that the agent knows of these reverts. The gate still refuses what goes differently for them."""
        from guard.engine.lost_writes import MENTION, Told  # a quiet call stays light

        store, here = self._store, self._here
        lost = (each for repo in repos for each in store.lost_writes.load(repo.id, [here.checkout]))
        told = Told(store, here.repo, here.checkout, is_agent=True)
        told.note([(each, MENTION) for each in lost if each.incident in incidents])

    def _may_have_caused(self, entry: JournalEntry, repo: Repo) -> bool:
        writer = Writer.from_json(entry["writer"])
        if entry["action"] == "prevented":  # a refused call has been told already
            return entry.get("by") == "fence" and writer.worktree == self._worktree
        if entry["action"] == "held" or is_restore(entry):
            return False
        if writer.origin != "unknown":
            return writer.worktree == self._worktree and writer.agent in (None, self._call.agent)
        findings = (Finding(f["path"], f["key"], "changed", "high", "", None, None) for f in entry["findings"])
        is_able = self._note is None or any(self._note.could_make(repo, finding) for finding in findings)
        return is_able and entry["time"] >= timestamp(self._started - 1)

    def _add_evidence(self, entry: JournalEntry) -> None:
        """Journal the call beside an incident of its time. Who wrote the change has been weighed already."""
        if entry["time"] < timestamp(self._started - 1) or entry["action"] == "prevented":
            return
        call = self._call
        command = safe_text((call.command or "")[: _MAX_COMMAND_LENGTH * 8])[:_MAX_COMMAND_LENGTH]
        where = f" in {self._worktree}" if self._worktree else ""
        evidence = {
            "kind": "evidence",
            "incident": entry["id"],
            **repo_fields(entry),
            "session": safe_text(call.session)[:100],
            "detail": f"at the time of {entry['id']}, {call.agent}{where} ran: {command}",
            "tool_call": command,
        }
        with suppress(GuardError, OSError):  # the agent is told all the same
            self._store.journal.append_all([evidence])


def _line(finding: dict[str, Any], state: str) -> str:
    return f"- {finding_title(finding)} ({state}). {finding['reason']}"[:500]


def _entries_since(store: Store, seconds: float) -> list[JournalEntry]:
    from guard.store.journal import JournalBusyError, waiting_at_most

    since = timestamp(seconds)
    recent = {entry["id"]: entry for entry in store.spool.waiting() if entry["time"] >= since}
    # While another program has the journal locked, what is new is in the spool.
    with suppress(JournalBusyError), waiting_at_most(1):
        newest = takewhile(lambda entry: entry["time"] >= since, store.journal.entries(newest_first=True))
        recent |= {entry["id"]: entry for entry in newest}
    return list(recent.values())


def _journal_refused_approval(store: Store, call: AgentCall, started: float) -> None:
    """Inside an agent's sandbox the store cannot be written, so guard could not journal it there."""
    refused = re.search(_REFUSED_APPROVAL, call.output)
    if refused is None:
        return
    from guard.agents.before_call import programs_started_by, writer_of

    # A call that only prints the sentence, from a log or from guard's source, tried nothing.
    verb = refused[1].split()[0]
    pairs = (pair for program in programs_started_by(call) for pair in pairwise(program.argv))
    if not any(name.endswith("guard") and word == verb for name, word in pairs):
        return
    with suppress(GuardError, OSError):  # the refusal has stood, whatever the state of the store
        entries = (
            e for e in _entries_since(store, started) if e["kind"] == "refusal" and e["command"].startswith(verb)
        )
        if not any(entry["writer"].get("agent") == call.agent for entry in entries):
            here = locate.locate(call.folder)
            store.journal.append(
                "refusal",
                repo=here and here.repo,
                command=safe_text(refused[1]),
                detail="an agent, in its sandbox",
                writer=writer_of(call)._asdict(),
                severity="high",
                alert=True,
            )
