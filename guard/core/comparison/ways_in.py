"""The new includes and links through which a file of the user's has come into view."""

import posixpath
from collections.abc import Collection, Iterable

from guard.core.config.keys import is_include
from guard.core.model.facts import Facts
from guard.core.model.finding import Finding
from guard.core.model.snapshot import CONFIG_ROLES, PATTERN_ROLES, Entry, Snapshot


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
