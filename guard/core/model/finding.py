"""A change that is not routine."""

import json
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from guard.core.config.keys import Values
from guard.core.model.reach import EVERYTHING, Reach
from guard.core.model.snapshot import Entry, digest_of
from guard.core.text.redact import MASK, escape, safe_key, safe_text, safe_value

Severity = Literal["critical", "high", "low"]
SEVERITIES: tuple[Severity, ...] = ("critical", "high", "low")
Change = Literal["added", "removed", "changed", "moved", "skipped"]  # the last only of hooks, by a refused call


class Risk(NamedTuple):
    """How bad a change is, and why."""

    severity: Severity
    reason: str


class Finding(NamedTuple):
    """A change to one file or key that is neither routine nor approved."""

    path: str
    key: str | None
    change: Change
    severity: Severity
    reason: str
    old: Entry | Values | None
    new: Entry | Values | None
    revertible: bool = True
    unsettled: bool = False  # looks like work in progress, so it is worth a second look
    reach: Reach = EVERYTHING
    was_approved_before: bool = False

    @property
    def fingerprint(self) -> str:
        """Names this exact state of this file or key."""
        new = self.new.state if isinstance(self.new, Entry) else self.new
        return _fingerprint(self.path, self.key, new) if self.key else _remembered_fingerprint(self.path, None, new)

    @property
    def fingerprint_before(self) -> str:
        """Of the state that it replaces."""
        return self._replace(new=self.old).fingerprint

    def as_approved_before(self) -> "Finding":
        return self._replace(was_approved_before=True, reason=f"{self.reason} It is back as it was once approved.")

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
            "reason": safe_text(self.reason),
            "old": self._side_to_json(old),
            "new": self._side_to_json(self.new),
            "revertible": self.revertible,
            "fingerprint": self.fingerprint,
            "approved_before": self.was_approved_before,
            "reach": self.reach._replace(checkouts=checkouts and tuple(map(escape, checkouts))).to_json(),
        }

    def _side_to_json(self, side: Entry | Values | None) -> object:
        if isinstance(side, Entry):
            fields = {"mode": side.mode and f"{side.mode:04o}", "sha256": side.digest, "size": side.size}
            fields["link"] = safe_text(side.link or side.target)
            return {"type": side.kind, **{name: value for name, value in fields.items() if value}}
        return side and [value and safe_value(self.key or "", value) for value in side]


def change_between(old: object, new: object) -> Change:
    return "added" if not old else "removed" if not new else "changed"


def worst(severities: Iterable[Severity]) -> Severity:
    return min(severities, key=SEVERITIES.index, default="low")


def _fingerprint(path: str, key: str | None, new: object) -> str:
    return digest_of(json.dumps([path, key, new]).encode())[:32]


# One revert asks some thirty times for each. A key's values may be large, so they are not held here.
_remembered_fingerprint = lru_cache(maxsize=4096)(_fingerprint)
