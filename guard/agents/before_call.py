"""Before a tool call: refuses it, or notes that it is about to run."""

import os
from collections.abc import Mapping
from contextlib import suppress

from guard.agents.footprint import note_of, shown_command
from guard.agents.judge import Judge
from guard.agents.refusal import journal_refusal
from guard.agents.shell.git_call import GitPlace
from guard.agents.tool_call import AgentCall, Remarks
from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.core.model.snapshot import SMALL_FILE_BYTES, digest_of
from guard.core.model.writer import Writer
from guard.core.rules.gate import GATE_EVENTS, without_call
from guard.core.text.redact import escape
from guard.engine.writers.calls import CallLog
from guard.git import locate
from guard.git.effective import hook_settings
from guard.store.store import Store
from guard.system.files import read_or_empty

# No hook runs after an edit, which is done by then unless the user is being asked.
_EDIT_SECONDS = 5
_CHECKING_HOOKS = ("pre-commit", "commit-msg", *GATE_EVENTS)


def before_call(
    store: Store, call: AgentCall, environment: Mapping[str, str], *, only_if_quiet: bool
) -> Remarks | None:
    """With `only_if_quiet`, as the watcher asks, return None and write nothing unless there is nothing to say."""
    judge = Judge(store, call, environment)
    refusal = judge.refusal()
    if only_if_quiet and (refusal or judge.unchecked):
        return None
    if refusal:
        journal_refusal(store, refusal, writer_of(call))
        return Remarks(refusal=refusal.message)
    _note(store, call, judge)
    place = next(iter(judge.unchecked), None)
    baseline = place and judge.baseline_of(place.location.repo.id)
    return Remarks(to_user=_tell_of_skipped_hooks(store, call, baseline, place) if place and baseline else "")


def _note(store: Store, call: AgentCall, judge: Judge) -> None:
    if call.command is not None or judge.touches_surface:
        note = note_of(call, judge)
        ended = None if call.command is not None else note.started + _EDIT_SECONDS
        CallLog(store).begin(call.id, note._replace(ended=ended))


def writer_of(call: AgentCall) -> Writer:
    """The agent itself says what it is about to do."""
    here = locate.locate(call.folder)
    worktree = escape(here.checkout) if here and here.linked else None
    return Writer("worktree" if worktree else "agent", "reported", None, (shown_command(call),), worktree, call.agent)


def _tell_of_skipped_hooks(store: Store, call: AgentCall, baseline: Baseline, place: GitPlace) -> str:
    """Once for each repository. It is journalled too, since nobody may be watching the agent."""
    with suppress(GuardError, OSError):  # it can wait for the next commit
        folder = hook_settings(baseline.repo, place.location.checkout, place.git_dir).folder
        skipped = [name for name in _CHECKING_HOOKS if _is_projects_own(f"{folder}/{name}", name)]
        occasion = f"{call.agent} skips the hooks of {baseline.repo.id}"
        if skipped and store.notes("agent-alerts").is_first_time(occasion):
            detail = f"{call.agent} switches git's hook files off in its shells, so it skips {', '.join(skipped)}"
            fix = "Run the project's checks in CI too, or have the agent run them before it commits."
            entry = {"id": digest_of(occasion.encode())[:10], "kind": "agent", "repo": baseline.repo}
            # The journal takes an id once.
            if store.journal.append_all([{**entry, "detail": detail, "fix": fix, "severity": "high", "alert": True}]):
                return f"guard: {detail}. {fix}"
    return ""


def _is_projects_own(path: str, name: str) -> bool:
    text = read_or_empty(path, SMALL_FILE_BYTES, follow=True)
    return os.access(path, os.X_OK) and bool(without_call(text, name) if name in GATE_EVENTS else text)
