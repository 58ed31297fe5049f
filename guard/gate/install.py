"""Keeps a baseline's gate in step with its policy, as part of whatever is being approved."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from guard.core.errors import GuardError, RefusedError
from guard.core.model.baseline import Baseline
from guard.core.model.snapshot import SMALL_FILE_BYTES, Repo
from guard.core.rules.gate import GATE_SCRIPT
from guard.core.syntax.keys import is_include
from guard.core.text.redact import escape
from guard.engine.apply import keep_contents, write_plan
from guard.engine.inspection import Inspection
from guard.engine.proposal import Proposal, propose, with_edit
from guard.engine.selection import select_all
from guard.gate.placement import with_gate, with_lost_calls, without_gate
from guard.gate.script import script_for, setting_in
from guard.store.store import Store
from guard.system.files import read_or_empty
from guard.system.interpreter import interpreter_folders


def script_on_disk(repo: Repo) -> bytes:
    return b"" if repo.is_user else read_or_empty(repo.absolute(GATE_SCRIPT), SMALL_FILE_BYTES)


def has_foreign_gate(store: Store, repo: Repo) -> bool:
    """Whether an unprotected repository has another store's gate. That in a copy of one of ours is nobody's."""
    script = script_on_disk(repo)
    is_copied = setting_in(script, "data") == store.folders.data and repo.id.encode() not in script
    return bool(script) and not (is_copied and trusts_key_of(store, script))


def trusts_key_of(store: Store, script: bytes) -> bool:
    with suppress(GuardError):
        return store.keys.keyring().descends_from(setting_in(script, "key"))
    return False


def why_gate_cannot_check(store: Store, baseline: Baseline) -> GuardError | None:
    entry = baseline.snapshot.entries.get(GATE_SCRIPT)
    script = store.contents.read(entry.digest) if entry and entry.kind == "file" else b""
    gate, python = f"The gate of {escape(baseline.repo.path)}", setting_in(script, "python")
    if entry is None and not baseline.repo.is_user:
        return GuardError(f"{gate} was taken out by `guard uninstall`.", "Run: guard install")
    if script and not os.access(python, os.X_OK):
        return GuardError(f"{gate} calls {escape(python)}, which is gone.", "Run: guard install")
    if script and not trusts_key_of(store, script):
        return GuardError(f"{gate} has an old key, and refuses everything.", "Run: guard install")
    return None


def require_interpreter_outside(candidate: Baseline) -> None:
    worktree = next(filter(None, map(candidate.snapshot.worktree_holding, interpreter_folders())), "")
    if worktree and candidate.policy.gate != "off":
        raise RefusedError(
            f"The gate would call {escape(sys.executable)}, which goes when the worktree {escape(worktree)} does.",
            "Install guard outside any linked worktree, for instance with pipx, or add --no-gate.",
        )


def with_new_gate(store: Store, proposal: Proposal) -> Proposal:
    """Add the gate that the proposal's policy wants, calling this copy of guard."""
    candidate = proposal.candidate
    if candidate.repo.is_user:
        return proposal
    if candidate.policy.gate == "off":
        return with_edit(store, proposal, without_gate)
    script = script_for(store, candidate)
    return with_edit(store, proposal, partial(with_gate, script=script))


def with_same_gate(store: Store, proposal: Proposal, script: bytes | None = None) -> Proposal:
    """Puts back the gate that was approved, wherever the change to be approved has displaced it."""
    baseline = store.baseline(proposal.candidate.repo.id)
    if baseline is None or GATE_SCRIPT not in baseline.snapshot.entries:
        return proposal
    script = script or proposal.facts.content(baseline.snapshot.entries[GATE_SCRIPT])
    return with_edit(store, proposal, partial(with_gate, script=script))


def with_gates_that_follow(store: Store, proposals: Sequence[Proposal]) -> Iterator[Proposal]:
    """Yield the proposals. Once a global `core.hooksPath` is signed, yield each gate that has to move for it."""
    yield from proposals
    shown = (finding for each in proposals if each.candidate.repo.is_user for finding in each.shown)
    if any(finding.key and (finding.key == "core.hookspath" or is_include(finding.key)) for finding in shown):
        for baseline in store.sound_repo_baselines():
            with suppress(GuardError):  # `status` names a gate that does not run
                unchanged = propose(store, baseline, lambda finding: False)
                if (moved := with_same_gate(store, unchanged)) is not unchanged:
                    yield moved.as_part()


def propose_repointing(store: Store) -> tuple[list[Proposal], list[GuardError]]:
    """Propose a new script for each gate that names another interpreter or key, or that `uninstall` took out."""

    def repointed(baseline: Baseline) -> Proposal | None:
        entry = baseline.snapshot.entries.get(GATE_SCRIPT)
        if entry and entry != entry.holding(script := script_for(store, baseline)):
            return with_same_gate(store, propose(store, baseline, lambda finding: False), script)
        if entry is None and baseline.policy.gate != "off" and not baseline.repo.is_user:
            return with_new_gate(store, propose(store, baseline, lambda finding: False))
        return None

    proposals, errors = select_all(store).apply(repointed)
    return [proposal for proposal in proposals if proposal], errors


def mend_gate(store: Store, inspection: Inspection) -> bool:
    """Whether the gate was put where a routine change had left none. A file with a finding is left as it is."""
    found = {finding.path for finding in inspection.findings}
    plan = (
        {}
        if inspection.baseline.policy.gate == "off"
        else with_lost_calls(inspection.snapshot, inspection.facts, found)
    )
    if not plan:
        return False
    # If the store is busy or read-only, the next look tries again.
    with suppress(GuardError, OSError), store.locks.hold(inspection.baseline.repo.id, patience=0):
        unkept = keep_contents(store, inspection, inspection.snapshot, plan)
        return len(write_plan(store, inspection, plan, unkept).failed) < len(plan)
    return False


def has_gate_on_disk(repo: Repo) -> bool:
    return not repo.is_user and os.path.lexists(repo.absolute(GATE_SCRIPT))
