"""Which findings in the user's own git files count.

People move, link and include these files freely, so only what they come to is judged. Without `--user`, only harm is.
"""

import posixpath
from collections.abc import Callable, Collection, Iterable

from guard.core.model.facts import Facts, Setting
from guard.core.model.finding import Finding, Risk, change_between, worst
from guard.core.model.reach import ALL_OPERATIONS, Reach
from guard.core.model.snapshot import CONFIG_ROLES, PATTERN_ROLES, Entry, Snapshot, is_within
from guard.core.rules import file_rules
from guard.core.rules.config_change import last_value_wins
from guard.core.rules.config_risks import UNKNOWN_KEY
from guard.core.syntax.keys import Values, chooses_hooks, is_identity_or_signing, is_include

# Grades a change of one key from some values to others. None is routine.
KeyJudge = Callable[[str, Values, Values], Risk | None]


class GlobalFiles:
    """The user's files, as they were approved and as they are now."""

    def __init__(self, approved: Snapshot, current: Snapshot, facts: Facts) -> None:
        self._approved, self._current, self._facts = approved, current, facts
        self._approved_places = {*approved.entries, *(root.path for root in approved.roots)}

    def by_their_effect(self, findings: Iterable[Finding]) -> list[Finding]:
        """Leave out the ignore and attributes files that have only moved, and let no template stop a commit."""
        kept = [finding for finding in findings if not self._has_only_moved(finding)]
        kept += [behind for finding in kept if (behind := self._behind_a_new_link(finding))]
        return [f._replace(reach=Reach(())) if self._is_only_a_template(f) else f for f in kept]

    def _entry(self, finding: Finding) -> Entry:
        side = finding.new or finding.old
        if isinstance(side, Entry):
            return side
        return self._current.entries.get(finding.path) or self._approved.entries[finding.path]

    def _behind_a_new_link(self, link: Finding) -> Finding | None:
        """The link may have been harmless until its target changed. Then the target is what a revert has to mend."""
        entry = self._entry(link)
        if entry.role not in PATTERN_ROLES or entry is not link.new or entry.kind != "link" or not entry.target:
            return None
        old, new = _behind_link(link.path, self._approved), self._current.entries.get(entry.target)
        if entry.target in self._approved_places or (new and new.kind != "file") or not (old or new):
            return None
        return link._replace(path=entry.target, change=change_between(old, new), old=old, new=new)

    def _has_only_moved(self, finding: Finding) -> bool:
        path = finding.path
        if self._entry(finding).role not in PATTERN_ROLES:
            return False
        # A new link or key can name any file of the user's. Then that link or key is the finding.
        if path not in self._approved_places:
            return True
        if _is_linked_to(path, self._approved) and not _is_linked_to(path, self._current):
            return True
        old, new = _behind_link(path, self._approved), _behind_link(path, self._current)
        if (old, new) == (finding.old, finding.new):
            return False
        change = file_rules.FileChange(path, old, new, self._approved, self._facts)
        return not (old or new) or file_rules.has_same_patterns(change)

    def _is_only_a_template(self, finding: Finding) -> bool:
        if self._entry(finding).role not in ("hook", "info"):
            return False
        settings = self._facts.global_settings(self._approved) or {}

        def is_in_folder_of(key: str) -> bool:
            folders = (self._facts.named_path("/", each.value) for each in settings.get(key, ()) if each.value)
            return any(is_within(finding.path, folder) for folder in folders)

        return is_in_folder_of("init.templatedir") and not is_in_folder_of("core.hookspath")

    def harmful(self, findings: Iterable[Finding], judge: KeyJudge) -> list[Finding]:
        """Return the findings that count by default."""
        in_config: list[Finding] = []
        others: list[Finding] = []
        for finding in findings:
            if self._entry(finding).role not in CONFIG_ROLES:
                if finding.severity != "low":
                    others.append(finding)
            # A new include can name any file or folder of the user's. Then the include is the finding.
            elif finding.key or finding.path in self._approved_places:
                in_config.append(finding)
        changed = self._harmfully_changed_keys(judge) if in_config else set()
        direct = [f for f in in_config if f.key in (changed or ())]
        if changed is None:
            direct = [f for f in in_config if f.path in self._approved_places and self._is_harmful_alone(f)]
        indirect = [f for f in in_config if (is_include(f.key) if f.key else f.severity != "low")]
        if changed is not None and changed <= {f.key for f in direct}:
            inside = [f for f in direct if f.path not in self._approved_places]
            ways = ways_in({f.path for f in inside}, indirect, self._current, self._facts)
            # All that they bring in is known, so they weigh as much as that, and no more.
            altered = tuple(op for op in ALL_OPERATIONS if any(op in f.reach.operations for f in inside))
            indirect = [way._replace(severity=worst(f.severity for f in inside), reach=Reach(altered)) for way in ways]
        return others + direct + indirect

    def _is_harmful_alone(self, finding: Finding) -> bool:
        is_graded = finding.severity != "low" and finding.rule != UNKNOWN_KEY.rule
        return is_graded and finding.key is not None and is_covered(finding.key, self._approved.coverage)

    def _harmfully_changed_keys(self, judge: KeyJudge) -> set[str] | None:
        """Return the keys that have changed for the worse. None if git cannot read the config to its end."""
        before, after = self._facts.global_settings(self._approved), self._facts.global_settings(self._current)
        if before is None or after is None:
            return None
        changed = set()
        for key in {*before, *after}:
            old, new = _in_force(key, before.get(key, ())), _in_force(key, after.get(key, ()))
            if old == new or not is_covered(key, self._approved.coverage):
                continue
            # Under other conditions, the same values hold where they did not before.
            old_values = _values(old) if _values(old) != _values(new) else ()
            if is_harmful(judge(key, old_values, _values(new))):
                changed.add(key)
        return changed


def is_covered(key: str, coverage: Collection[str]) -> bool:
    """Whether harm through this key counts in a baseline with this coverage. An include counts by what it sets."""
    if chooses_hooks(key):
        return True
    if is_identity_or_signing(key) or key.startswith("url."):
        return "identity" in coverage
    return "harmful keys" in coverage and not is_include(key)


def is_harmful(risk: Risk | None) -> bool:
    """Whether a global key does harm. An unknown one does not, since all kinds of tool keep settings there."""
    return risk is not None and risk.severity != "low" and risk != UNKNOWN_KEY


def _in_force(key: str, settings: Iterable[Setting]) -> list[Setting]:
    """Equal for two configs that give a key the same values under the same conditions, in whichever file."""
    if not last_value_wins(key):
        distinct = list(dict.fromkeys(reversed([*settings])))[::-1]
        return sorted(distinct, key=repr) if key.startswith("url.") else distinct
    kept: list[Setting] = []
    for setting in settings:
        if not setting.conditions:
            kept = [setting]
        elif kept != [Setting(setting.value, ())]:
            kept.append(setting)
    return kept


def _values(settings: Iterable[Setting]) -> Values:
    return tuple(setting.value for setting in settings)


def _is_linked_to(path: str, snapshot: Snapshot) -> bool:
    return any(entry.target == path for entry in snapshot.entries.values())


def _behind_link(path: str, snapshot: Snapshot) -> Entry | None:
    entry = snapshot.entries.get(path)
    return snapshot.entries.get(entry.target) if entry and entry.kind == "link" and entry.target else entry


def ways_in(paths: Collection[str], findings: Iterable[Finding], snapshot: Snapshot, facts: Facts) -> list[Finding]:
    """Return those of the findings that lead to one of these files, directly or through each other.

    Such a file is usually older than the include or link, and the owner's. So they are undone, and the file is left.
    """
    leading_to: dict[str, list[Finding]] = {}
    for finding in findings:
        for path in files_brought_in(finding, snapshot, facts):
            leading_to.setdefault(path, []).append(finding)
    ways: list[Finding] = []
    waiting = list(paths)
    while waiting:
        for finding in leading_to.pop(waiting.pop(), ()):
            if finding not in ways:
                ways.append(finding)
                waiting.append(finding.path)
    return ways


def files_brought_in(finding: Finding, snapshot: Snapshot, facts: Facts) -> set[str]:
    """Return the files that a new include or link names."""
    if isinstance(finding.new, Entry):
        is_followed = finding.new.kind == "link" and finding.new.role in CONFIG_ROLES | PATTERN_ROLES
        return {finding.new.target} if is_followed else set()
    if finding.key is None or not is_include(finding.key) or isinstance(finding.old, Entry):
        return set()
    # A relative include starts from the file as it was named, which may be a link to the one that holds it.
    names = [finding.path, *(path for path, entry in snapshot.entries.items() if entry.target == finding.path)]
    added = [value for value in finding.new or () if value and value not in (finding.old or ())]
    paths = {facts.named_path(posixpath.dirname(name), value) for name in names for value in added}
    links = (snapshot.entries.get(path) for path in paths)
    return paths | {link.target for link in links if link and link.target}
