"""The Python interface, for programs that run agents. It approves nothing, and all text in it is safe to show."""

import os
import reprlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any, Literal

from guard.alerts.outbox import send_soon
from guard.core.errors import BadArgumentError, explained
from guard.core.errors import GuardError as GuardError
from guard.core.errors import NotProtectedError as NotProtectedError
from guard.core.model.finding import SEVERITIES, Finding, Severity
from guard.core.model.reach import Reach
from guard.core.model.writer import Action
from guard.core.model.writer import Writer as Writer
from guard.core.records.journal_entry import JournalEntry, is_about
from guard.core.text.redact import safe_text
from guard.engine import restore as restoring
from guard.engine import verify as verifying
from guard.engine.approver import agent_calling
from guard.engine.check import ONLOOKER, Report
from guard.engine.inspection import locate_or_fail, require_store_in_sight
from guard.engine.selection import baselines_at, select
from guard.setup.health.status import overview
from guard.store.incidents import describe_failure, load_incident
from guard.store.store import Store

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class FindingInfo:
    """A change that nobody has approved."""

    path: str  # from the git directory, or absolute
    key: str | None  # of a config file
    change: str  # added, removed, changed or moved
    severity: Severity
    reason: str
    alters: tuple[str, ...]  # of commit, push and checkout
    checkouts: tuple[str, ...] | None  # those that it affects; None is all
    writer: Writer
    rule: str | None = None  # such as config/hooks-path; None where an earlier release recorded it


@dataclass(frozen=True)
class VerifyResult:
    """What stands in a repository and in the global config. It is true when there is no finding."""

    findings: tuple[FindingInfo, ...]

    def __bool__(self) -> bool:
        return not self.findings


@dataclass(frozen=True)
class IncidentInfo:
    """One writer's findings, and what guard did about them."""

    id: str
    time: datetime
    repo: str
    action: Action
    severity: Severity
    writer: Writer
    findings: tuple[FindingInfo, ...]


@dataclass(frozen=True)
class RestoreResult:
    """What was undone, as incidents that a person can bring back, and what still stands."""

    undone: tuple[IncidentInfo, ...]
    remaining: tuple[FindingInfo, ...]


@dataclass(frozen=True)
class RepoStatus:
    """One protected repository, or the global config."""

    path: str
    is_global_config: bool
    mode: Literal["alert", "revert", "strict"]
    state: Literal["clean", "changed", "tampered", "gone", "unchecked", "hooks missing"]
    findings: int


@dataclass(frozen=True)
class StatusResult:
    """The watcher and everything that it protects."""

    watcher_is_running: bool
    repos: tuple[RepoStatus, ...]
    problems: tuple[str, ...]


@contextmanager
def _with_system_errors_explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise explained(error) from error


def _bad_argument(name: str, value: object, wanted: str) -> BadArgumentError:
    return BadArgumentError(safe_text(f"`{name}` cannot be {reprlib.repr(value)}."), f"Give {wanted}.")


def _path_in(path: StrPath) -> str:
    try:
        return os.fsdecode(path)
    except TypeError:
        raise _bad_argument("path", path, "a str or a pathlib.Path inside a git repository") from None


@_with_system_errors_explained()
def verify(path: StrPath = ".", *, min_severity: Severity = "low") -> VerifyResult:
    """Compares the repository that `path` lies in with what was approved. Raises GuardError if it cannot."""
    path = _path_in(path)
    if min_severity not in SEVERITIES:
        raise _bad_argument("min_severity", min_severity, f"one of {', '.join(map(repr, SEVERITIES))}")
    store, wanted = Store(), SEVERITIES[: SEVERITIES.index(min_severity) + 1]
    report = verifying.verify(store, select(store, path))
    if broken := verifying.pruned_worktree_at(path):
        raise broken
    findings = _standing(report)
    if findings:
        send_soon(store)
    return VerifyResult(tuple(finding for finding in findings if finding.severity in wanted))


@_with_system_errors_explained()
def restore(path: StrPath = ".", *, incident: str | None = None) -> RestoreResult:
    """Undoes the findings there, or only those of one incident. The owner's own changes stay."""
    path = _path_in(path)
    # An empty id must not come to mean everything.
    if incident is not None and not (isinstance(incident, str) and incident):
        raise _bad_argument("incident", incident, "the `id` of one of guard.incidents(), or None for every finding")
    store = Store()
    chosen = {finding.fingerprint for finding in load_incident(store, incident).findings} if incident else None

    def is_wanted(finding: Finding) -> bool:
        return chosen is None or finding.fingerprint in chosen

    is_agent, results = bool(agent_calling(store)), []
    for baseline in baselines_at(store, path):
        result = restoring.restore(store, baseline, is_agent=is_agent, spares_owner=True, is_wanted=is_wanted)
        results.append(result)
    send_soon(store)
    for error in (error for result in results for error in (*result.failures.values(), result.unrecorded) if error):
        raise GuardError(f"Not everything could be undone and recorded: {describe_failure(error)}", "Run: guard doctor")
    undone = (_incident(entry) for result in results for entry in result.entries if entry["action"] == "reverted")
    remaining = Report(store, ONLOOKER, [result.remaining for result in results], [])
    return RestoreResult(tuple(undone), _standing(remaining))


@_with_system_errors_explained()
def incidents(path: StrPath | None = None, *, limit: int | None = None) -> list[IncidentInfo]:
    """The latest `limit` incidents, oldest first: of the repository that `path` lies in, or of all."""
    if limit is not None and not (isinstance(limit, int) and 0 <= limit <= sys.maxsize):
        raise _bad_argument("limit", limit, "a whole number from 0 up, or None for all")
    store = Store()
    require_store_in_sight(store)
    repo = None if path is None else locate_or_fail(store, _path_in(path)).repo
    entries = store.journal.entries(newest_first=True)
    changes = (entry for entry in entries if entry["kind"] == "change" and (repo is None or is_about(entry, repo)))
    return list(map(_incident, islice(changes, limit)))[::-1]


@_with_system_errors_explained()
def status() -> StatusResult:
    """What `guard status` shows."""
    store = Store()
    require_store_in_sight(store)
    report = overview(store)
    repos = (RepoStatus(r["path"], r["user"], r["mode"], r["state"], r["findings"]) for r in report["repos"])
    return StatusResult(report["watcher"]["running"], tuple(repos), tuple(report["problems"]))


def _standing(report: Report) -> tuple[FindingInfo, ...]:
    return tuple(_finding(each.finding.to_json(), each.writer) for each in report.require_sound().decisions)


def _finding(shown: Mapping[str, Any], writer: Writer) -> FindingInfo:
    reach = Reach.from_json(shown["reach"]) if "reach" in shown else Reach()  # the first release did not record it
    described = (shown["path"], shown["key"], shown["change"], shown["severity"], shown.get("reason", ""))
    return FindingInfo(*described, reach.operations, reach.checkouts, writer, shown.get("rule"))


def _incident(entry: JournalEntry) -> IncidentInfo:
    writer, time = Writer.from_json(entry["writer"]), datetime.fromisoformat(entry["time"])
    findings = tuple(_finding(shown, writer) for shown in entry["findings"])
    return IncidentInfo(entry["id"], time, entry["repo"] or "", entry["action"], entry["severity"], writer, findings)
