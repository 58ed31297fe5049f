"""Works out what bringing an incident back means once the same file or key has been approved anew.

Patterns, an agent's settings and some keys are lists. There the incident's own additions and removals are made again,
and what was approved since stays. Anything else is replaced whole.
"""

from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from guard.core.comparison.undo import transplant
from guard.core.config.agent_parts import Part
from guard.core.config.editing import with_items, without_items
from guard.core.model.facts import Facts, config_of
from guard.core.model.finding import Finding, Side, change_between
from guard.core.model.snapshot import PATTERN_ROLES, Entry, Plan, Snapshot
from guard.core.rules.agent_settings import entry_for, parts_of
from guard.core.rules.patterns import lines_of
from guard.core.syntax.keys import Values, index_of, key_shape, matches_any

Member = TypeVar("Member")

# Git uses every value of these keys, and their order does not choose among them.
_LIST_KEYS = "safe.directory url.*.insteadof url.*.pushinsteadof remote.*.fetch remote.*.push http.*extraheader"


class Redo(NamedTuple):
    """An incident's findings as they apply now, each with the snapshot that holds its new side."""

    whole: list[Finding]
    after: Snapshot
    merged: list[Finding]
    approved_after: Snapshot

    def plan(self, state: Snapshot, facts: Facts) -> Plan:
        plan = transplant(self.whole, self.after, state, facts)
        return plan | transplant(self.merged, self.approved_after, state.with_plan(plan), facts)


def redo_of(findings: Sequence[Finding], after: Snapshot, approved: Snapshot, on_disk: Snapshot, facts: Facts) -> Redo:
    """`after` is the state that the incident left. `approved` includes the routine changes since."""
    whole, merged, approved_after = [], [], approved
    for finding in findings:
        entry, present = approved_after.entries.get(finding.path), on_disk.entries.get(finding.path)
        merge = _merged_key if finding.key else _merged_file
        if result := merge(finding, entry, present, facts):
            old, new, file = result
            merged.append(finding._replace(old=old, new=new, change=change_between(old, new)))
            approved_after = approved_after.with_plan({finding.path: file})
        else:
            whole.append(finding)
    return Redo(whole, after, merged, approved_after)


class _Merge(NamedTuple):
    """A finding's two sides as they are now, and the file that holds the new one."""

    old: Side
    new: Side
    file: Entry | None


def _merged_key(finding: Finding, approved: Entry | None, on_disk: Entry | None, facts: Facts) -> _Merge | None:
    key = finding.key or ""
    if not (approved and approved.kind == "file" and matches_any(key_shape(key), _LIST_KEYS)):
        return None
    before, after = (side if side and not isinstance(side, Entry) else () for side in (finding.old, finding.new))
    now = _values(approved, key, facts)
    wanted = _merged(before, after, now, _values(on_disk, key, facts))
    if wanted is None:
        return None
    text = without_items(facts.content(approved), [(key, value) for value in now if value not in wanted], facts.parse)
    file = facts.remember(approved, with_items(text, tuple((key, value) for value in wanted if value not in now)))
    return _Merge(now or None, _values(file, key, facts) or None, file)


def _values(entry: Entry | None, key: str, facts: Facts) -> Values:
    return index_of(config_of(entry, facts) or ()).get(key, ())


def _merged_file(finding: Finding, approved: Entry | None, on_disk: Entry | None, facts: Facts) -> _Merge | None:
    before, after = (side if isinstance(side, Entry) else None for side in (finding.old, finding.new))
    sides, like = (before, after, approved, on_disk), after or approved
    if like is None or any(side and side.kind != "file" for side in sides):
        return None
    file: Entry | None
    if like.role in PATTERN_ROLES:
        lines = _merged(*(_lines(side, facts) for side in sides))
        if lines is None:
            return None
        file = facts.remember(like, b"".join(lines))
    elif like.role == "agent-settings":
        parts = _merged_parts(*(sorted(parts_of(side, facts)) for side in sides))
        if parts is None:
            return None
        file = entry_for(frozenset(parts), facts, like.scope)
    else:
        return None
    return _Merge(approved, file, file)


def _lines(entry: Entry | None, facts: Facts) -> list[bytes]:
    text = facts.content(entry).removeprefix(BOM_UTF8) if entry else b""
    return [line.removesuffix(b"\n") + b"\n" for line in lines_of(text)]


def _merged_parts(
    before: list[Part], after: list[Part], approved: list[Part], on_disk: list[Part]
) -> list[Part] | None:
    if any(part.kind in ("file", "unreadable") for part in (*before, *after, *approved)):
        return None
    parts = _merged(before, after, approved, on_disk)
    if parts is None:
        return None
    # Only hooks can share their keys. Of two values for another setting, the incident's is the one asked for.
    incidents = {part.keys: part for part in after if part.kind != "hook" and part not in before}
    return [part for part in parts if incidents.get(part.keys, part) == part]


def _merged(
    before: Sequence[Member], after: Sequence[Member], approved: Sequence[Member], on_disk: Sequence[Member]
) -> list[Member] | None:
    """Return `after` with what was approved since `before`, or None if nothing was."""
    old, new, now, present = map(_numbered, (before, after, approved, on_disk))
    # `before` may hold a held change, in which it differs from `approved` but not from the disk.
    added = (set(now) & set(present)) - set(old)
    removed = set(old) - set(now) - set(present)
    if not (added or removed):
        return None
    wanted = (set(new) - removed) | added
    result = [each for each in now if each in wanted]
    # Order counts among patterns, so each of the incident's goes before the one that followed it.
    places = {each: place for place, each in enumerate(result)}
    place = len(result)
    for each in reversed(new):
        if each in places:
            place = min(place, places[each])
        elif each in wanted:
            result.insert(place, each)
    return [member for member, _ in result]


def _numbered(members: Sequence[Member]) -> list[tuple[Member, int]]:
    """Tell equal members apart."""
    counts, numbered = Counter[Member](), []
    for member in members:
        counts[member] += 1
        numbered.append((member, counts[member]))
    return numbered
