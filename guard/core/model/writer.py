"""Who wrote a change."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

Origin = Literal["worktree", "agent", "owner", "unknown"]
Confidence = Literal["confirmed", "reported", "possible", "unknown"]
Action = Literal["logged", "alerted", "reverted", "held", "prevented"]


class Writer(NamedTuple):
    """Its text is already redacted and escaped."""

    origin: Origin = "unknown"
    confidence: Confidence = "unknown"
    pid: int | None = None
    argv: tuple[str, ...] | None = None
    worktree: str | None = None
    agent: str | None = None
    note: str | None = None

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Writer":
        writer = cls(**{field: data[field] for field in cls._fields if field in data})
        return writer._replace(argv=writer.argv and tuple(writer.argv))

    @property
    def is_worktree_or_agent(self) -> bool:
        return self.origin in ("worktree", "agent")

    @property
    def place(self) -> tuple[Origin, str | None, str | None]:
        """Equal for the commands of one worktree, agent or person."""
        return self.origin, self.worktree, self.agent

    def describe(self) -> str:
        if self.confidence == "unknown":
            return "an unknown writer"
        who = "the owner" if self.origin == "owner" else self.agent or "a process"
        where = f" in worktree {self.worktree}" if self.worktree else ""
        command = " ".join(self.argv or ())
        how = f": {command[:200]}" if command else ""
        pid = f", pid {self.pid}" if self.pid else ""
        return f"{who}{where} ({self.confidence}{pid}){how}"


UNKNOWN = Writer()


def agreed(writers: Sequence[Writer]) -> Writer | None:
    """Return one of these writers, if they all come from one place."""
    return writers[0] if len({writer.place for writer in writers}) == 1 else None
