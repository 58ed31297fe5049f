"""Proposals for `guard protect`: a first baseline, a new policy, or a fresh start."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from guard.core.comparison.compare import compare, global_key_judge
from guard.core.comparison.global_config import is_covered, is_harmful
from guard.core.errors import DamagedStoreError, GuardError, RepositoryGoneError, RepositoryReplacedError
from guard.core.model.baseline import Baseline, Policy
from guard.core.model.facts import config_of
from guard.core.model.snapshot import CONFIG_ROLES, PATTERN_ROLES, Entry, Repo, Snapshot, is_within
from guard.core.rules.agent_settings import parts_of
from guard.core.rules.config_risks import risk_of
from guard.core.rules.gate import is_gates_item
from guard.core.rules.patterns import lines_of, meaning
from guard.core.syntax.keys import by_key, is_include
from guard.core.text.redact import escape, safe_key, safe_text, safe_value
from guard.engine.disarm import is_hook_name
from guard.engine.elsewhere import KnownElsewhere
from guard.engine.inspection import require_present
from guard.engine.proposal import Proposal, propose, propose_first, widened
from guard.git import locate
from guard.git.facts import RepoFacts
from guard.git.places import Places
from guard.git.scan import capture_for_inspection
from guard.store.store import Store


class Protection(NamedTuple):
    """What `guard protect` would do for one repository."""

    proposal: Proposal
    # Anyone may protect a repository for the first time. The other cases are approvals.
    case: Literal["first", "unchanged", "policy", "moved", "afresh"]
    why: str = ""


def user_repo() -> Repo:
    return Repo("", os.path.realpath(os.path.expanduser("~")))


class Planner:
    """Works out the protection of each repository in one run of `guard protect`."""

    def __init__(self, store: Store, defaults: Policy, changes: Mapping[str, Any], *, may_widen: bool = False) -> None:
        """`changes` are the fields of the policy that the user named. `may_widen` is for a caller who can approve."""
        self._may_widen = may_widen
        self._store, self._defaults, self._changes = store, defaults, changes
        self._gone: list[Baseline] | None = None

    def plan(self, repo: Repo) -> Protection:
        policy = self._defaults._replace(**self._changes)
        try:
            baseline = self._store.baseline(repo.id)
            if baseline is None:
                return self._adopt(repo) or Protection(propose_first(self._store, repo, policy), "first")
            policy = baseline.policy._replace(**self._changes)
            require_present(baseline)
            self._store.contents.mend(baseline)
            proposal = propose(self._store, baseline, lambda finding: False)
        except (DamagedStoreError, RepositoryReplacedError) as error:
            return Protection(propose_first(self._store, repo, policy), "afresh", error.cause)
        proposal = proposal._replace(candidate=proposal.candidate._replace(policy=policy))
        if baseline.covers_too_little and (self._may_widen or self._changes.get("all_keys")):
            return Protection(self._with_what_newer_rules_find(widened(self._store, proposal)), "policy")
        return Protection(proposal, "policy" if policy != baseline.policy else "unchanged")

    def _with_what_newer_rules_find(self, proposal: Proposal) -> Proposal:
        """Take in the changes that earlier releases let pass. They may stand in any repository, and in no baseline."""
        if "newer rules" not in proposal.widens:
            return proposal
        found: dict[str, str] = {}
        for baseline in self._store.sound_repo_baselines():
            elsewhere = KnownElsewhere(self._store, baseline.repo)
            facts = RepoFacts(baseline.repo, self._store.contents.read, elsewhere)
            with suppress(GuardError, OSError):  # `doctor` tells of a repository that cannot be checked
                require_present(baseline)
                compare(baseline, capture_for_inspection(Places(facts, baseline.snapshot)), facts)
            found |= elsewhere.to_take_in
        snapshot = proposal.candidate.snapshot._replace(taken_in=tuple(sorted(found)))
        candidate = proposal.candidate._replace(snapshot=snapshot)
        return proposal._replace(candidate=candidate, taken_in=sorted(found.values()))

    def _adopt(self, repo: Repo) -> Protection | None:
        """Plan for a protected repository that has moved here. It keeps its policy, and its findings are shown."""
        if repo.is_user:
            return None
        if self._gone is None:
            self._gone = [baseline for baseline in self._store.sound_repo_baselines() if is_gone(baseline)]
        identity = locate.identity_of(repo.git_dir)
        old = next((b for b in self._gone if any(b.identity) and b.identity.matches(identity)), None)
        if old is None:
            return None
        proposal = propose_first(self._store, repo, old.policy._replace(**self._changes))
        moved = old._replace(repo=repo, snapshot=_relocated(old.snapshot, old.repo.path, repo.path))
        shown = compare(moved, proposal.candidate.snapshot, proposal.facts)
        proposal = proposal._replace(shown=shown, moved_from=old.repo)
        return Protection(proposal, "moved", f"It has moved from {escape(old.repo.path)}.")


def is_gone(baseline: Baseline) -> bool:
    try:
        require_present(baseline)
    except (RepositoryGoneError, RepositoryReplacedError):
        return True
    return False


def _relocated(snapshot: Snapshot, old: str, new: str) -> Snapshot:
    def moved(path: str) -> str:
        return new + path[len(old) :] if is_within(path, old) else path

    entries = {moved(path): entry._replace(target=moved(entry.target)) for path, entry in snapshot.entries.items()}
    return snapshot._replace(entries=entries, hidden=frozenset(map(moved, snapshot.hidden)))


def what_runs_code(proposal: Proposal) -> Iterator[str]:
    """Yield one safe line for each hook and critical key that the global config's proposal would approve."""
    candidate, facts = proposal.candidate, proposal.facts
    judge = global_key_judge(candidate, facts)
    for path, entry in sorted(candidate.snapshot.entries.items()):
        if entry.role == "hook" and entry.runnable and is_hook_name(path):
            yield safe_text(path + (f" -> {entry.target}" if entry.kind == "link" else ""))
        elif entry.role == "agent-settings":
            yield from _names_of_parts(path, entry, facts)
        elif entry.role in CONFIG_ROLES:
            others = (item for item in config_of(entry, facts) or () if not is_gates_item(item))
            for key, values in by_key(others).items():
                is_shown = candidate.policy.all_keys or (not is_include(key) and is_harmful(judge(key, (), values)))
                if risk_of(key, (), values).severity == "critical" and is_shown:
                    yield from (f"{safe_text(path)}: {safe_key(key)} = {safe_value(key, v or '')}" for v in values)


def newly_covered(proposal: Proposal) -> Iterator[str]:
    """Yield one safe line for each global setting that the proposal would take into the baseline as it stands."""
    snapshot, facts = proposal.candidate.snapshot, proposal.facts
    judge, covered_before = global_key_judge(proposal.candidate, facts), snapshot.coverage - set(proposal.widens)
    settings = facts.global_settings(snapshot) if proposal.widens else None
    for key, found in (settings or {}).items():
        values = tuple(setting.value for setting in found)
        is_new = is_covered(key, snapshot.coverage) and not is_covered(key, covered_before)
        if is_new and is_harmful(judge(key, (), values)):
            yield from (f"{safe_key(key)} = {safe_value(key, value or '')}" for value in values)
    for path, entry in sorted(snapshot.entries.items()) if "git files" in proposal.widens else ():
        if entry.role in PATTERN_ROLES and entry.kind == "file":
            lines = filter(None, map(meaning, lines_of(facts.content(entry))))
            yield safe_text(f"{path}: {os.fsdecode(b'  '.join(lines))}")
        elif entry.role in ("hook", "info") and entry.kind != "folder" and not path.endswith(".sample"):
            yield safe_text(path)
    yield from proposal.taken_in
    for path, entry in sorted(snapshot.entries.items()):
        if entry.role == "agent-settings" and "agents" in proposal.widens:
            yield from _names_of_parts(path, entry, facts)


def _names_of_parts(path: str, entry: Entry, facts: RepoFacts) -> Iterator[str]:
    if names := sorted({part.name for part in parts_of(entry, facts) if not part.calls_guard}):
        yield safe_text(f"{path}: {', '.join(names)}")
