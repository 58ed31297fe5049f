"""Files that no baseline lists and that only a person may change: guard's store and settings."""

import os
import re
from collections.abc import Iterator

from guard.core.errors import RefusedError
from guard.core.model.baseline import Baseline
from guard.core.model.finding import Finding, Risk, change_between
from guard.core.model.snapshot import Entry, Repo, Snapshot, is_within
from guard.engine.inspection import Inspection
from guard.git.facts import RepoFacts
from guard.git.overlay import Overlay, Writes
from guard.store.store import Store
from guard.system.files import read_proc

_GUARDS = Risk("guard/own-file", "critical", "This belongs to guard, and only a person may change it.")
# The installed command, the client that asks the watcher, `python -m guard...`, or the same through runpy.
_GUARD_COMMAND = (
    rb"(?is)[^\0]*python[^\0/]*\0(-\w+\0)*"
    rb"(([^\0]*/)?((dotgit-)?guard|guard/system/ask_watcher\.py)\0"
    rb"|(?<=-m\0)guard\.|(?<=-c\0)import runpy[^\0]*run_module\('guard).*"
)


def is_guard(thread: int) -> bool:
    """Whether a thread is guard's, such as the gate. Its own commands refuse an agent what they must."""
    return re.fullmatch(_GUARD_COMMAND, read_proc(f"{thread}/cmdline")) is not None


class OwnFiles:
    """Says which writes to those files are turned away."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._settings = {store.folders.settings_file, os.path.realpath(store.folders.settings_file)}
        self.places = {*store.folders, *self._settings}

    def covers(self, path: str) -> bool:
        return (path in self.places or self._store.folders.holds(path)) and not self._is_trace(path)

    def _is_trace(self, path: str) -> bool:
        link = self._store.folders.traces
        return os.path.dirname(path) in (link, os.path.realpath(link))

    def is_sealed(self, path: str) -> bool:
        """Whether no content could be right at this path. None is copied or shown either: the store holds keys."""
        folders = self._store.folders
        is_in_store = is_within(path, folders.data) or is_within(path, folders.state)
        return is_in_store and path not in self._settings and not self._is_trace(path)

    def objections(self, baseline: Baseline | None, writes: Writes) -> list[Inspection]:
        """Return what these writes must not do, as findings of `baseline`. With no baseline, that is raised."""
        facts = RepoFacts(baseline.repo if baseline else Repo("", ""), self._store.contents.read)
        facts.overlay.suppose(writes)
        findings = list(self._findings(writes, facts))
        if not findings:
            return []
        if baseline is None:
            raise RefusedError(findings[0].reason)
        before = {f.path: f.old for f in findings if isinstance(f.old, Entry)}
        after = {f.path: f.new for f in findings if isinstance(f.new, Entry)}
        return [Inspection(baseline._replace(snapshot=Snapshot(before)), Snapshot(after), findings, facts)]

    def _findings(self, writes: Writes, facts: RepoFacts) -> Iterator[Finding]:
        replaced = [path for path, write in writes.items() if write is None or write.content is not None]
        carried_off = {p for p in self.places if os.path.lexists(p) and any(is_within(p, path) for path in replaced)}
        for path in sorted({*filter(self.covers, writes), *carried_off}):
            if self.is_sealed(path):
                yield _GUARDS.finding(path, None, "changed", None, Entry("layout", "unreadable"))
                continue
            old, new = (disk.entry(path, "info", "", facts.fresh) for disk in (Overlay(), facts.overlay))
            if old != new:
                yield _GUARDS.finding(path, None, change_between(old, new), old, new)
