"""A call that guard turns away, and its record."""

from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from guard.core.errors import GuardError
from guard.core.model.baseline import RuleGroup
from guard.core.model.finding import Change, Finding
from guard.core.model.snapshot import Repo
from guard.core.model.writer import Writer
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

    @property
    def message(self) -> str:
        return f"guard: {self.why}\n{self.instead}"


def journal_refusal(store: Store, refusal: Refusal, writer: Writer) -> None:
    """Every refusal is an incident, but one agent's repeats make one alert a day."""
    from guard.core.decision.decide import Verdict
    from guard.engine.apply import record_prevented
    from guard.store.incidents import draft_of, record

    with suppress(GuardError, OSError):  # the refusal stands, whatever the state of the store
        occasion = (refusal.repo.id, refusal.rule, refusal.subject[0], writer.agent, writer.worktree)
        fields = {
            "rule": f"{refusal.group}/{refusal.rule}",
            "alert": store.notes("agent-alerts").is_first_time(repr(occasion)),
        }
        if refusal.previewed:
            record_prevented(store, refusal.previewed, writer, "hook", **fields)
        else:
            finding = Finding(refusal.subject[0], None, refusal.subject[1], "high", refusal.why, None, None, False)
            verdict = Verdict([finding._replace(rule=f"{refusal.group}/{refusal.rule}")], writer, "prevented")
            record(store, [draft_of(refusal.repo, verdict, {"by": "hook", **fields})])
