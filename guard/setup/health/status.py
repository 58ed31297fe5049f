"""Everything that `guard status` reports."""

import time
from collections import Counter
from contextlib import suppress
from typing import Any

from guard.alerts.outbox import delivery_problems
from guard.core.errors import GuardError, RepositoryGoneError
from guard.core.model.baseline import Baseline, policy_in_force
from guard.core.text.redact import escape
from guard.engine.accept_settings import unapproved_settings_note
from guard.engine.gate_coverage import gate_gaps
from guard.engine.inspection import inspect_settled
from guard.engine.scans import Scans
from guard.engine.selection import Selection, error_in, select_all
from guard.gate.install import why_gate_cannot_check
from guard.setup.health.checkup import store_problems
from guard.store.clock import seconds_of, timestamp
from guard.store.heartbeat import read_heartbeat, seconds_without_watcher
from guard.store.store import Store

# `guard doctor` lists them all.
_MOST_GAPS = 3


def overview(store: Store) -> dict[str, Any]:
    selection = select_all(store)
    problems = [f"{error.cause} {error.fix}" for error in selection.errors]
    try:
        problems.append(unapproved_settings_note(store))
    except GuardError as error:
        problems.append(f"{error.cause} {error.fix}")
    repos = [_repository(store, baseline, selection, problems) for baseline in selection.baselines]

    heartbeat = read_heartbeat(store.folders) if store.watcher_is_running() else None
    known = " ".join(problems)
    problems += [trouble for trouble in heartbeat.troubles if trouble not in known] if heartbeat else []
    key = None
    with suppress(GuardError):  # before first use there is none, and damage shows with the baselines
        key = {"fingerprint": store.keys.keyring().current.fingerprint, "locked": store.keys.is_locked()}
    ways = None
    try:
        problems += [f"{error.cause} {error.fix}" for error in store_problems(store)]
        problems += [f"{error.cause} {error.fix}" for error in delivery_problems(store)]
        ways = count_bypasses(store, sum(len(repo["allow"]) for repo in repos))
    except GuardError as error:
        problems.append(f"{error.cause} {error.fix}")
    return {
        "watcher": {
            "running": store.watcher_is_running(),
            "pid": heartbeat and heartbeat.pid,
            "polling": heartbeat.polled if heartbeat else {},
        },
        "key": key,
        "ways_around": ways,
        "repos": sorted(repos, key=lambda repo: (repo["user"], repo["path"])),
        "unprotected": [escape(repo.path) for repo in Scans(store).new_repositories()],
        "problems": list(dict.fromkeys(filter(None, problems))),
    }


def _repository(store: Store, baseline: Baseline, selection: Selection, problems: list[str]) -> dict[str, Any]:
    findings, gaps = 0, []
    try:
        inspection = inspect_settled(store, baseline)
        findings = len(inspection.findings)
        is_harmless = all(finding.severity == "low" for finding in inspection.findings)
        state = "clean" if not findings else "changed" if is_harmless else "tampered"
        gaps = gate_gaps(baseline.repo, inspection.snapshot) if baseline.policy.gate != "off" else []
        gaps += filter(None, [why_gate_cannot_check(store, baseline)])
        problems += [f"{gap.cause} {gap.fix}" for gap in gaps[:_MOST_GAPS]]
    except (GuardError, OSError) as failure:
        error = error_in(baseline.repo, failure)
        state = "gone" if isinstance(error, RepositoryGoneError) else "unchecked"
        problems.append(f"{error.cause} {error.fix}")
    return {
        "path": escape(baseline.repo.path),
        "user": baseline.repo.is_user,
        "mode": policy_in_force(baseline, lambda: selection.baselines).mode,
        "state": state,
        "gate": baseline.policy.gate,
        "gate_gaps": len(gaps),
        "findings": findings,
        "paused_until": (pause := store.pauses.active(baseline.repo.id)) and timestamp(pause.until),
        "allow": [escape(rule.glob) for rule in baseline.policy.allow],
    }


DAYS = 30


def count_bypasses(store: Store, allow_rules: int) -> dict[str, Any]:
    start = time.time() - DAYS * 86400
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
        "days": DAYS,
        "approvals": counts["approval"],
        "pauses": counts["pause"],
        "allow_rules": allow_rules,
        "unconfined_runs": counts["unconfined"],
        "refused_approvals": counts["refusal"],
        "hours_without_watcher": round(unwatched / 3600, 1),
    }
