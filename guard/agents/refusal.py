"""A call that guard turns away, and its record."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from guard.core.errors import GuardError
from guard.core.model.baseline import RuleGroup
from guard.core.model.finding import Change
from guard.core.model.snapshot import Repo
from guard.core.model.writer import Writer
from guard.core.text.redact import safe_text
from guard.store.store import Store

if TYPE_CHECKING:
    from guard.engine.inspection import Inspection

ASK_THE_USER = "Do not try another way. If it is needed, tell the user what and why, and let them do it."


class Refusal(NamedTuple):
    """Why a call may not run, and what to do instead. The text is already redacted and escaped."""

    group: RuleGroup
    rule: str
    why: str
    instead: str
    repo: Repo
    subject: tuple[str, Change]  # what the journal says would have happened, and to what
    previewed: "Inspection | None" = None  # the write, if it is known well enough to be kept
    finding_rules: tuple[str, ...] = ()  # of the findings that the write would make
    is_routine: bool = False  # no choice of the agent's, so it raises no alert

    @property
    def message(self) -> str:
        return f"guard: {self.why}\n{self.instead}"


def first_and_count(paths: Sequence[str]) -> str:
    """Return the first of some paths, safe to show, and how many more there are."""
    more = f" and {len(paths) - 1:,} more" if paths[1:] else ""
    return safe_text(paths[0])[:200] + more


def journal_refusal(store: Store, refusal: Refusal, writer: Writer, command_id: str) -> None:
    """Journal a refused call. With a `command_id`, a person can let the same command through once."""
    from guard.engine.apply import record_prevented
    from guard.engine.refusals import is_news, record_refusal

    rule = f"{refusal.group}/{refusal.rule}"
    if refusal.previewed:
        with suppress(GuardError, OSError):  # the refusal stands, whatever the state of the store
            alert = is_news(store, refusal.repo, writer, rule, refusal.subject[0])
            record_prevented(store, refusal.previewed, writer, "hook", rule=rule, alert=alert)
        return
    fields = {"by": "hook", "alert": not refusal.is_routine, **({"command_id": command_id} if command_id else {})}
    record_refusal(store, refusal.repo, writer, refusal.subject, [(rule, refusal.why)], fields)
