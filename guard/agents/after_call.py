"""After an agent's shell call: tells it what changed, and adds the call to the incident as evidence."""

import os
import time
from contextlib import suppress
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

from guard.core.decision import Asker
from guard.core.errors import GuardError
from guard.core.journal_text import finding_title
from guard.core.redact import escape, safe_text
from guard.core.snapshot import digest_of
from guard.core.writer import Writer
from guard.protection.inspection import Inspection, locate_or_fail
from guard.protection.selection import baselines_at
from guard.protection.verify import verify
from guard.store.clock import timestamp
from guard.store.store import Store
from guard.system.files import names_in, read_or_empty, remove_if_there, stamp_of, write_durably

if TYPE_CHECKING:
    from guard.store.journal import JournalEntry

# For a harness that does not say how long the call took, and for the time that it takes to start a hook.
_ASSUMED_CALL_SECONDS, _SLACK_SECONDS = 120, 5
_MOST_LINES = 10
_MAX_COMMAND_LENGTH = 1000
_SESSION_SECONDS = 7 * 86400


class _Call(NamedTuple):
    """A shell call that an agent has just made."""

    agent: str
    session: str
    worktree: str | None
    command: str


class _Told:
    """The incidents that a session has heard of. Each is told once."""

    def __init__(self, store: Store, session: str) -> None:
        self._folder = f"{store.folders.state}/sessions"
        self._path = f"{self._folder}/{digest_of(os.fsencode(session))[:24]}"
        self.ids = read_or_empty(self._path, 1 << 20).decode(errors="replace").split()

    def add(self, ids: list[str]) -> None:
        with suppress(OSError):  # in a read-only store, the session hears of them again
            for path in (f"{self._folder}/{name}" for name in names_in(self._folder)):
                if time.time() - os.lstat(path).st_mtime > _SESSION_SECONDS:
                    remove_if_there(path)
            write_durably(self._path, " ".join([*self.ids, *ids][-1000:]).encode())


def review_call(store: Store, agent: str, session: str, folder: str, command: str, seconds: float | None) -> str:
    """Empty if there is nothing to tell."""
    started = time.time() - (_ASSUMED_CALL_SECONDS if seconds is None else min(seconds, 86400)) - _SLACK_SECONDS
    inspections = [verify(store, baseline) for baseline in baselines_at(store, folder)]
    for inspection in inspections:
        store.locks.is_held(inspection.baseline.repo.id, patience=1)  # a revert is journalled under this lock
    stamps = (stamp_of(f"{store.folders.data}/{name}") for name in ("journal.sqlite", "deferred"))
    if not any(i.findings for i in inspections) and all(stamp[2] / 1e9 < started for stamp in stamps if stamp):
        return ""
    here = locate_or_fail(store, folder)
    call = _Call(agent, session, escape(here.checkout) if here.linked else None, command)
    asker = Asker("check", True, ("commit", "push"), here.checkout, here.linked)
    return _review(store, inspections, call, asker, timestamp(started))


def _review(store: Store, inspections: list[Inspection], call: _Call, asker: Asker, since: str) -> str:
    from guard.gate.standing import standing_of  # a quiet call stays light
    from guard.store.open_findings import load_open_findings

    standing, told = standing_of(store, inspections, asker), _Told(store, call.session)
    repos = {escape(inspection.baseline.repo.path) for inspection in inspections}
    recent = _entries_since(store, since)
    ours = [e for e in recent if e["kind"] == "change" and e["repo"] in repos and _may_be_from(e, call)]
    ours = [entry for entry in ours if entry["id"] not in told.ids]
    named = {entry["id"] for entry in ours if _add_evidence(store, entry, call)}

    open_findings = {f: o for i in inspections for f, o in load_open_findings(store, i.baseline.repo).items()}
    incident_of = {f.fingerprint: f.fingerprint for f in (*standing.blocking, *standing.passing)}
    incident_of |= {fingerprint: found.incident for fingerprint, found in open_findings.items()}
    left = [f for f in standing.blocking if incident_of[f.fingerprint] not in told.ids]
    left += [f for f in standing.passing if incident_of[f.fingerprint] in {entry["id"] for entry in ours}]
    reverted = [finding for entry in ours if entry["action"] == "reverted" for finding in entry["findings"]]
    if not left and not reverted:
        return ""
    told.add([*(entry["id"] for entry in ours), *(incident_of[finding.fingerprint] for finding in left)])

    lines = [f"- {finding_title(f)} (guard has reverted it). {f['reason']}" for f in reverted]
    lines += [f"- {finding_title(f)} (still in place). {f['reason']}" for f in (f.to_json() for f in left)]
    lines[_MOST_LINES:] = [f"- and {len(lines) - _MOST_LINES:,} more"] * (len(lines) > _MOST_LINES)
    if not left:
        advice = "If your command did this, do not repeat it. If the change is needed, ask the user."
    elif all(standing.agent_can_restore(f) or incident_of[f.fingerprint] in named for f in left):
        advice = "Run `guard restore` to undo it. If the change is needed, ask the user; only they can approve it."
    else:
        advice = "Only a person can settle this. Do not work around it: tell the user."
    head = "guard: git's hooks or config, which all worktrees share, changed without approval:"
    return "\n".join((head, *(line[:500] for line in lines), advice))


def _entries_since(store: Store, since: str) -> list["JournalEntry"]:
    from guard.store.journal import JournalBusyError, waiting_at_most

    recent = {entry["id"]: entry for entry in store.journal.deferred() if entry["time"] >= since}
    # While another program has the journal locked, what is new is among the deferred entries.
    with suppress(JournalBusyError), waiting_at_most(1):
        newest = takewhile(lambda entry: entry["time"] >= since, store.journal.entries(newest_first=True))
        recent |= {entry["id"]: entry for entry in newest}
    return list(recent.values())


def _may_be_from(entry: "JournalEntry", call: _Call) -> bool:
    writer = Writer.from_json(entry["writer"])
    is_placed = writer.confidence in ("confirmed", "reported") and writer.origin != "unknown"
    return entry["action"] != "held" and (not is_placed or writer.worktree == call.worktree)


def _add_evidence(store: Store, entry: "JournalEntry", call: _Call) -> bool:
    """Whether the command writes what changed, which makes the call its possible writer."""
    from guard.protection.verdicts import evidence_id

    is_named = all(_could_have_made(call, finding) for finding in entry["findings"])
    command = safe_text(call.command[: _MAX_COMMAND_LENGTH * 8])[:_MAX_COMMAND_LENGTH]
    where = f" in {call.worktree}" if call.worktree else ""
    fields = {"incident": entry["id"], "repo": entry["repo"], "session": safe_text(call.session)[:100]}
    fields |= {"detail": f"at the time of {entry['id']}, {call.agent}{where} ran: {command}", "tool_call": command}
    if is_named:
        writer = Writer(
            "worktree" if call.worktree else "agent", "possible", None, (command,), call.worktree, call.agent
        )
        fields |= {"id": evidence_id(entry["id"]), "writer": writer._asdict()}
    with suppress(GuardError, OSError):  # evidence that is not on record names nobody
        store.journal.append_all([{"kind": "evidence", **fields}])
        return is_named
    return False


def _could_have_made(call: _Call, finding: dict[str, Any]) -> bool:
    from guard.attribution.shell_calls import could_have_written

    old, new = (tuple(finding[side] or ()) if finding["key"] else () for side in ("old", "new"))
    return could_have_written(call.command, os.path.join("/.git", finding["path"]), finding["key"], old, new)
