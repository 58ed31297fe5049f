"""The record of a command that the gate or an agent's hook has refused, and that has changed nothing."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from guard.core.decision.decide import Verdict
from guard.core.errors import GuardError
from guard.core.model.finding import Change, Finding
from guard.core.model.snapshot import Repo
from guard.core.model.writer import Writer
from guard.store.incidents import draft_of, record
from guard.store.store import Store


def is_news(store: Store, repo: Repo, writer: Writer, rule: str, path: str) -> bool:
    """Whether a refusal raises an alert. One agent's repeats make one a day."""
    return store.notes("agent-alerts").is_first_time(repr((repo.id, rule, path, writer.agent, writer.worktree)))


def record_refusal(
    store: Store,
    repo: Repo,
    writer: Writer,
    subject: tuple[str, Change],
    reasons: Sequence[tuple[str, str]],
    fields: Mapping[str, object],
) -> str:
    """Return the incident's id, or "" if the store does not take it. Each reason is a rule's id and a sentence."""
    (path, change), (rule, _) = subject, reasons[0]
    findings = [Finding(path, None, change, "high", why, None, None, False, rule=each) for each, why in reasons]
    with suppress(GuardError, OSError):  # the refusal stands, whatever the state of the store
        alert = fields.get("alert", True) and is_news(store, repo, writer, rule, path)
        draft = draft_of(repo, Verdict(findings, writer, "prevented"), {**fields, "rule": rule, "alert": alert})
        record(store, [draft])
        if not fields.get("alert", True):  # the agent mends it, so nothing waits for the owner
            store.journal.mark_reviewed([draft["id"]])
        return draft["id"]
    return ""
