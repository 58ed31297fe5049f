"""Everything that `guard status` reports."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from guard.core.errors import GuardError, RepositoryGoneError
from guard.core.model.baseline import Baseline, policy_in_force
from guard.core.model.finding import Finding
from guard.core.records.journal_entry import JournalEntry
from guard.core.records.journal_text import findings_summary
from guard.core.text.redact import escape
from guard.engine.inbox import Inbox, Standing, inbox_of
from guard.engine.scans import Scans
from guard.engine.selection import Selection, select_all
from guard.setup.health.checkup import GATE_CHECK, SETUP_CHECKS, Complaint, Setup
from guard.setup.health.repo_checkup import Examined
from guard.store.clock import seconds_of, timestamp
from guard.store.heartbeat import read_heartbeat, seconds_without_watcher
from guard.store.store import Store

# `guard doctor` lists them all.
_MOST_GAPS = 3
_DAYS = 30


def overview(store: Store) -> dict[str, Any]:
    selection = select_all(store)
    problems = [f"{error.cause} {error.fix}" for error in selection.errors]
    standing: Standing = {}
    repos = [_repository(store, baseline, selection, problems, standing) for baseline in selection.baselines]
    known = " ".join(problems)  # the watcher tells of the same damage again
    for check in SETUP_CHECKS:
        if check.in_status:
            problems += [f"{each.cause} {each.fix}" for each in check.run(Setup(store)) if each.cause not in known]

    heartbeat = read_heartbeat(store.folders) if store.watcher_is_running() else None
    key = None
    with suppress(GuardError):  # before first use there is none, and damage shows with the baselines
        key = {"fingerprint": store.keys.keyring().current.fingerprint, "locked": store.keys.is_locked()}
    ways, waiting = None, []
    try:
        waiting = _waiting(inbox_of(store, standing))
        ways = _count_ways_around(store, sum(len(repo["allow"]) for repo in repos))
    except GuardError as error:
        problems.append(f"{error.cause} {error.fix}")
    return {
        "waiting": waiting,
        "watcher": {
            "running": store.watcher_is_running(),
            "pid": heartbeat.pid if heartbeat else None,
            "polling": heartbeat.polled if heartbeat else {},
        },
        "key": key,
        "ways_around": ways,
        "repos": sorted(repos, key=lambda repo: (repo["user"], repo["path"])),
        "unprotected": [escape(repo.path) for repo in Scans(store).new_repositories()],
        "problems": list(dict.fromkeys(problems)),
    }


def _waiting(inbox: Inbox) -> list[dict[str, Any]]:
    """Oldest first. A change that is not in the log yet has no id."""
    rows = [(item.entry["id"], item.repo, _in_brief(item.entry)) for item in inbox.items]
    rows += [("", repo, "changed, and not in the log yet") for repo in inbox.unrecorded]
    return [
        {"id": id_ or None, "path": escape(repo.path), "user": repo.is_user, "summary": text}
        for id_, repo, text in rows
    ]


def _in_brief(entry: JournalEntry) -> str:
    return f"{entry['action']}: {findings_summary(entry)}" if entry["kind"] == "change" else entry.get("detail", "")


def _once_each(gaps: list[Complaint]) -> list[str]:
    """Many worktrees may have one problem, which one command mends."""
    by_fix: dict[str, list[Complaint]] = {}
    for gap in gaps:
        by_fix.setdefault(gap.fix, []).append(gap)
    return [_first_of(alike) for alike in by_fix.values()]


def _first_of(alike: Sequence[Complaint | GuardError]) -> str:
    first, *others = alike
    more = f" `guard doctor` lists {len(others):,} more of this kind." if others else ""
    return f"{first.cause}{more} {first.fix}"


def _repository(
    store: Store, baseline: Baseline, selection: Selection, problems: list[str], standing: Standing
) -> dict[str, Any]:
    """Return the repository's row, and add to `problems` and `standing`."""
    findings, gaps = 0, []
    try:
        examined = Examined(store, baseline)
        findings, state = len(examined.findings), _state_of(examined.findings)
        standing[baseline.repo] = examined.findings
        gaps = GATE_CHECK.run(examined)
        unchecked = examined.unchecked_checkouts
        if unchecked and state == "clean":
            state = "hooks missing"
        problems += _once_each(gaps)[:_MOST_GAPS]
        if unchecked:
            problems.append(_first_of(unchecked))
    except GuardError as error:
        state = "gone" if isinstance(error, RepositoryGoneError) else "unchecked"
        problems.append(f"{error.cause} {error.fix}")
    pause = store.pauses.active(baseline.repo.id)
    return {
        "path": escape(baseline.repo.path),
        "user": baseline.repo.is_user,
        "mode": policy_in_force(baseline, lambda: selection.baselines).mode,
        "state": state,
        "gate": baseline.policy.gate,
        "gate_gaps": len(gaps),
        "findings": findings,
        "paused_until": timestamp(pause.until) if pause else None,
        "allow": [escape(rule.glob) for rule in baseline.policy.allow],
    }


def _state_of(findings: list[Finding]) -> str:
    if not findings:
        return "clean"
    return "changed" if all(finding.severity == "low" for finding in findings) else "tampered"


def _count_ways_around(store: Store, allow_rules: int) -> dict[str, Any]:
    start = time.time() - _DAYS * 86400
    counts, unwatched = Counter[str](), 0.0
    fields = ("kind", "time", "down_seconds", "first", "part", "event")
    for kind, moment, down_seconds, is_first, is_part, event in store.journal.summaries_since(
        timestamp(start), *fields
    ):
        if kind == "watcher" and down_seconds:
            with suppress(TypeError, ValueError, OverflowError):  # `log --check` reports a garbled entry
                unwatched += min(down_seconds, seconds_of(moment) - start)
        elif not is_first and not is_part and event != "end":
            counts[kind] += 1
    if not store.watcher_is_running():
        unwatched += min(seconds_without_watcher(store), time.time() - start)
    return {
        "days": _DAYS,
        "approvals": counts["approval"],
        "pauses": counts["pause"],
        "allow_rules": allow_rules,
        "unconfined_runs": counts["unconfined"],
        "refused_approvals": counts["refusal"],
        "hours_without_watcher": round(unwatched / 3600, 1),
    }
