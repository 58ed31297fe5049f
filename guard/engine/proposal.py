"""A baseline waiting for a person's yes. What is signed is what was captured here, never a later look."""

import errno
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from guard.core.comparison.compare import compare
from guard.core.comparison.undo import transplant
from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline, Identity, Policy
from guard.core.model.facts import config_of
from guard.core.model.finding import Finding
from guard.core.model.snapshot import (
    CONFIG_ROLES,
    FULL_COVERAGE,
    SMALL_FILE_BYTES,
    Cover,
    Entry,
    Plan,
    Repo,
    Snapshot,
    is_within,
)
from guard.core.rules import file_rules
from guard.core.text.redact import safe_text
from guard.engine.inspection import Inspection, inspect_settled
from guard.engine.restore import finish_interrupted_work
from guard.git.facts import RepoFacts
from guard.git.overlay import Overlay
from guard.git.places import Places
from guard.git.scan import capture_for_approval
from guard.store.store import Store

# A change that guard itself makes as part of an approval, worked out against the state that it is given.
Edit = Callable[[Snapshot, RepoFacts], Plan]


def no_edit(snapshot: Snapshot, facts: RepoFacts) -> Plan:
    return {}


class Proposal(NamedTuple):
    """A baseline that is not signed yet, and the findings that signing it would approve."""

    candidate: Baseline
    replaces: str  # the digest of the baseline that it follows, if that one is sound
    shown: list[Finding]
    facts: RepoFacts
    edit: Edit = no_edit
    widens: Sequence[Cover] = ()  # what it adds to the user's baseline from an earlier release
    taken_in: Sequence[str] = ()  # a safe line for each setting in a repository that comes in with that
    entry: Mapping[str, Any] = {}  # further fields of its journal entry
    moved_from: Repo | None = None  # where its repository was; that baseline is retired

    def journalled_with(self, **fields: Any) -> "Proposal":
        return self._replace(entry={**self.entry, **fields})

    def as_part(self) -> "Proposal":
        """Return it as a part of a larger approval, whose own entry is the alert."""
        return self.journalled_with(alert=False, part=True)


def propose_first(store: Store, repo: Repo, policy: Policy) -> Proposal:
    """Propose everything as it stands."""
    facts = RepoFacts(repo, store.contents.read)
    snapshot = capture_for_approval(Places(facts, Snapshot({})))
    return _checked(store, Proposal(Baseline(repo, Identity(), policy, snapshot), "", [], facts))


def propose(store: Store, baseline: Baseline, approves: Callable[[Finding], bool]) -> Proposal:
    """Propose the baseline with its routine changes and the chosen findings. Other findings stay findings."""
    # Whoever holds the lock clears up itself.
    with suppress(GuardError, OSError), store.locks.hold(baseline.repo.id, patience=1):
        finish_interrupted_work(store, baseline)  # or a temporary file of guard's own would be approved
    return propose_as_inspected(store, inspect_settled(store, baseline), approves)


def propose_as_inspected(store: Store, inspection: Inspection, approves: Callable[[Finding], bool]) -> Proposal:
    baseline, current, findings, facts = inspection
    others = [finding for finding in findings if not approves(finding)]
    wanted = current.with_plan(transplant(others, baseline.snapshot, current, facts))
    wanted = wanted.with_plan({f.path: baseline.snapshot.entries.get(f.path) for f in others if _is_pointer(f)})
    snapshot = _with_places_it_names(wanted, facts)
    # What merely leaves the surface, such as a folder that `core.hooksPath` no longer names, is no news.
    shown_state = snapshot._replace(entries={**wanted.entries, **snapshot.entries})
    shown = compare(baseline, shown_state, facts)
    return _checked(store, Proposal(baseline._replace(snapshot=snapshot), baseline.digest, shown, facts))


def widened(store: Store, proposal: Proposal) -> Proposal:
    """Return the proposal with all that an earlier release did not cover, as it stands. A person has to see that."""
    narrow = proposal.candidate
    snapshot = _with_places_it_names(
        narrow.snapshot._replace(coverage=FULL_COVERAGE), proposal.facts, narrow.not_covered
    )
    return _checked(store, proposal._replace(candidate=narrow._replace(snapshot=snapshot), widens=narrow.not_covered))


def _is_pointer(finding: Finding) -> bool:
    return isinstance(finding.new, Entry) and finding.new.role in ("pointer", "layout")


def with_edit(store: Store, proposal: Proposal, edit: Edit, *, always: bool = False) -> Proposal:
    """Signing the result also writes the edit to disk; with `always`, even if the baseline has it already."""
    snapshot, facts, earlier = proposal.candidate.snapshot, proposal.facts, proposal.edit
    plan = edit(snapshot, facts)
    if not plan and not always:
        return proposal

    def both(state: Snapshot, facts: RepoFacts) -> Plan:
        first = earlier(state, facts)
        return first | edit(state.with_plan(first), facts)

    candidate = proposal.candidate._replace(snapshot=_with_places_it_names(snapshot.with_plan(plan), facts))
    return _checked(store, proposal._replace(candidate=candidate, edit=both))


def _with_places_it_names(wanted: Snapshot, facts: RepoFacts, widens: Sequence[Cover] = ()) -> Snapshot:
    """Reads from disk only what `wanted` newly brings into the surface."""
    repo = facts.repo
    overlay = Overlay()
    for path, entry in wanted.entries.items():
        overlay.keep_entry(repo.absolute(path), entry)
    while True:
        captured = capture_for_approval(Places(facts, wanted, overlay=overlay))
        new_roots = {root.path for root in captured.roots} - {root.path for root in wanted.roots}
        extra = [path for path in captured.entries if repo.absolute(path) not in overlay.entries]
        if "agents" in widens:  # a checkout's have no root
            extra = [path for path in extra if captured.entries[path].role != "agent-settings"]
        slipped_in = [path for path in extra if not any(is_within(path, root) for root in new_roots)]
        if not slipped_in:
            break
        for path in slipped_in:
            overlay.keep_entry(repo.absolute(path), None)
    faults = {path: entry for path, entry in wanted.entries.items() if entry.role in ("pointer", "layout")}
    entries = {p: e for p, e in captured.entries.items() if e.role != "layout"} | faults
    # A git directory that came since `wanted` was captured is still new, with nothing approved in it.
    return captured._replace(
        entries=entries,
        worktrees=wanted.worktrees,
        submodules=wanted.submodules,
        checkouts={**wanted.checkouts, **captured.checkouts} if not repo.is_user else {},
        hidden=captured.hidden | (wanted.hidden & (entries.keys() - _on_disk(repo, wanted.hidden))),
    )


def _on_disk(repo: Repo, paths: frozenset[str]) -> set[str]:
    return {path for path in paths if os.path.lexists(repo.absolute(path))}


def _checked(store: Store, proposal: Proposal) -> Proposal:
    repo, snapshot, facts = proposal.candidate.repo, proposal.candidate.snapshot, proposal.facts
    for path, entry in snapshot.entries.items():
        if reason := _why_not_approvable(path, entry, snapshot, facts):
            fix = "Remove or repair it by hand" + (", or undo it with: guard restore" if proposal.replaces else ".")
            raise GuardError(f"{safe_text(repo.absolute(path))} cannot be approved. {reason}", fix)
        if entry.kind == "file" and entry.size > SMALL_FILE_BYTES:
            store.contents.keep(entry, repo.absolute(path), facts.fresh)  # not in memory, and may change
    return proposal


def _why_not_approvable(path: str, entry: Entry, snapshot: Snapshot, facts: RepoFacts) -> str:
    """Return why this entry would leave a blind spot in every later check, if it would."""
    is_blind = entry.kind in ("special", "unreadable", "oversize") or entry.role == "layout"
    if is_blind or (entry.role == "pointer" and path.endswith("commondir")):
        return file_rules.risk_of(file_rules.FileChange(path, None, entry, snapshot, facts)).reason
    if entry.role in CONFIG_ROLES and entry.kind in ("file", "folder") and config_of(entry, facts) is None:
        return file_rules.UNPARSEABLE.reason
    try:
        if entry.kind == "link" and entry.target:
            os.stat(entry.target)
    except OSError as error:
        return "This link leads round in a loop." if error.errno == errno.ELOOP else ""
    return ""
