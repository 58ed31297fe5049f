"""A change that is not routine."""

import json
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from guard.core.model.reach import EVERYTHING, Reach
from guard.core.model.snapshot import Entry, digest_of
from guard.core.syntax.keys import Values
from guard.core.text.redact import MASK, escape, safe_key, safe_text, safe_value

Severity = Literal["critical", "high", "low"]
SEVERITIES: tuple[Severity, ...] = ("critical", "high", "low")
Change = Literal["added", "removed", "changed", "moved", "skipped"]  # the last only of hooks, by a refused call
Side = Entry | Values | None  # a file or a key, before or after


class Risk(NamedTuple):
    """A rule that grades a change: how bad it is, and why."""

    rule: str  # its id, which programs rely on, so it never changes
    severity: Severity
    reason: str
    advice: str = ""

    def finding(self, path: str, key: str | None, change: Change, old: Side, new: Side) -> "Finding":
        return Finding(path, key, change, self.severity, self.reason, old, new, rule=self.rule, advice=self.advice)


# `decide` raises these two where an agent or a worktree has edited what another checkout runs.
UNCOMMITTED = Risk("hook/uncommitted", "low", "Hook code in the working tree differs from HEAD; `git status` shows it.")
UNCOMMITTED_SHARED = Risk("hook/uncommitted-shared", "low", "Hook code that every worktree runs differs from HEAD.")


class Finding(NamedTuple):
    """A change to one file or key that is neither routine nor approved."""

    path: str
    key: str | None
    change: Change
    severity: Severity
    reason: str  # only to be shown; code goes by `rule`
    old: Side
    new: Side
    revertible: bool = True
    unsettled: bool = False  # looks like work in progress, so it is worth a second look
    reach: Reach = EVERYTHING
    was_approved_before: bool = False
    rule: str = ""  # empty where an earlier release stored the finding
    advice: str = ""  # how a person can keep the change, which no agent is told
    is_versioning_unknown: bool = False

    @property
    def fingerprint(self) -> str:
        """Names this exact state of this file or key."""
        new = self.new.state if isinstance(self.new, Entry) else self.new
        return _fingerprint(self.path, self.key, new) if self.key else _remembered_fingerprint(self.path, None, new)

    @property
    def fingerprint_before(self) -> str:
        """Names the state that this change replaces."""
        return self._replace(new=self.old).fingerprint

    @property
    def both_states(self) -> tuple[str, str]:
        """Names this exact change. The same new state may replace another old one than a person was shown."""
        return self.fingerprint_before, self.fingerprint

    @property
    def explanation(self) -> str:
        """The rule's reason, with what else is known of this change."""
        sentences = [self.reason]
        if self.is_versioning_unknown:
            sentences.append("Git could not say whether version control sees it.")
        if self.was_approved_before:
            sentences.append("It is back as it was once approved.")
        return " ".join(sentences)

    def to_json(self, *, with_removed_values: bool = False) -> dict[str, Any]:
        """The public form, with secrets redacted and control characters escaped.

        A value that has gone may be a secret that no pattern tells, so by default only a mask stands in its place.
        """
        old = self.old
        if old and not isinstance(old, Entry) and not with_removed_values:
            kept = set(self.new or ())
            old = tuple(value if value in kept else MASK for value in old)
        checkouts = self.reach.checkouts
        return {
            "path": safe_text(self.path),
            "key": self.key and safe_key(self.key),
            "change": self.change,
            "severity": self.severity,
            "rule": self.rule or None,
            "reason": safe_text(self.explanation),
            "advice": safe_text(self.advice) or None,
            "old": self._side_to_json(old),
            "new": self._side_to_json(self.new),
            "revertible": self.revertible,
            "fingerprint": self.fingerprint,
            "approved_before": self.was_approved_before,
            "reach": self.reach._replace(checkouts=checkouts and tuple(map(escape, checkouts))).to_json(),
        }

    def _side_to_json(self, side: Side) -> object:
        if isinstance(side, Entry):
            fields = {"mode": side.mode and f"{side.mode:04o}", "sha256": side.digest, "size": side.size}
            fields["link"] = safe_text(side.link or side.target)
            return {"type": side.kind, **{name: value for name, value in fields.items() if value}}
        return side and [value and safe_value(self.key or "", value) for value in side]


def change_between(old: object, new: object) -> Change:
    if not old:
        return "added"
    return "changed" if new else "removed"


def worst(severities: Iterable[Severity]) -> Severity:
    return min(severities, key=SEVERITIES.index, default="low")


def _fingerprint(path: str, key: str | None, new: object) -> str:
    return digest_of(json.dumps([path, key, new]).encode())[:32]


# One revert asks some thirty times for each. A key's values may be large, so they are not held here.
_remembered_fingerprint = lru_cache(maxsize=4096)(_fingerprint)
