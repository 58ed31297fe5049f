"""The one check. It reads and decides, writes nothing, and waits for nothing.

The gate and commands call it on the disk. An agent's hook and the fence call it with the writes that have not landed.
`verify.py` wraps it for callers that may wait and write, and `apply.py` carries out what was decided.
"""

from collections.abc import Callable
from functools import cached_property, partial

from guard.core.decision.decide import Asker, Case, Decision, decide
from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.core.model.finding import Finding
from guard.core.model.snapshot import Entry, Role, is_within
from guard.core.model.writer import Writer
from guard.core.rules.file_rules import UNCOMMITTED_RULES
from guard.engine.inspection import Inspection, inspect, inspect_only
from guard.engine.selection import Selection
from guard.git.overlay import Overlay, Writes
from guard.store.store import Store

# For a caller that only wants to know what stands, and is about to do nothing.
ONLOOKER = Asker("check")
# The shared config, and the file that git moves its keys to.
_CONFIG_FILES: dict[str, Role] = {"config": "config", "config.worktree": "worktree-config"}


class Report:
    """What one check found in a repository and in the global config, and what that means for its asker."""

    def __init__(self, store: Store, asker: Asker, inspections: list[Inspection], damage: list[GuardError]) -> None:
        self.store, self.asker, self.inspections = store, asker, inspections
        self.damage = damage  # why some baselines have no inspection
        self._decisions: dict[str, list[Decision]] = {}  # by repository id

    @property
    def findings(self) -> list[Finding]:
        return [finding for inspection in self.inspections for finding in inspection.findings]

    @property
    def is_clean(self) -> bool:
        return not self.damage and not self.findings

    @property
    def is_harmless(self) -> bool:
        """Whether nothing in it can stop anybody. This is known without asking who wrote what."""
        may_stop = (finding.severity != "low" or finding.rule in UNCOMMITTED_RULES for finding in self.findings)
        return not self.damage and not any(may_stop)

    def require_sound(self) -> "Report":
        """Raise the first damage, for a caller that must not go on with only a part."""
        if self.damage:
            raise self.damage[0]
        return self

    def decisions_on(self, inspection: Inspection) -> list[Decision]:
        repo_id = inspection.baseline.repo.id
        if repo_id not in self._decisions:
            self._decisions[repo_id] = _decide(self.store, inspection, self.asker)
        return self._decisions[repo_id]

    @cached_property
    def decisions(self) -> list[Decision]:
        return [decision for inspection in self.inspections for decision in self.decisions_on(inspection)]

    @property
    def blocking(self) -> list[Decision]:
        """Those that stop what the asker is about to do. Damage would stop it too, so it is raised."""
        self.require_sound()
        return [] if self.is_harmless else [decision for decision in self.decisions if decision.stops]

    def writers_in(self, inspection: Inspection) -> dict[str, Writer]:
        """Return each finding's writer, by fingerprint."""
        return {decision.finding.fingerprint: decision.writer for decision in self.decisions_on(inspection)}

    def with_each(self, step: Callable[[Inspection], Inspection]) -> "Report":
        """Return the report after a further step, such as a second look. A step that fails is damage."""
        earlier = {inspection.baseline.repo: inspection for inspection in self.inspections}
        selection = Selection.of(*(inspection.baseline for inspection in self.inspections))
        inspections, damage = selection.apply(lambda baseline: step(earlier[baseline.repo]))
        return Report(self.store, self.asker, inspections, self.damage + damage)


def check(store: Store, selection: Selection, asker: Asker = ONLOOKER, writes: Writes | None = None) -> Report:
    """Check the selection. With `writes`, the findings are those that the writes would bring about, and must not."""
    if writes is None:
        return Report(store, asker, *selection.apply(partial(inspect, store)))
    return Report(store, asker._replace(role="preview"), *selection.apply(partial(preview, store, writes=writes)))


def _decide(store: Store, inspection: Inspection, asker: Asker) -> list[Decision]:
    if asker.role == "preview" or not inspection.findings:
        return decide(map(Case, inspection.findings), inspection.baseline.policy, None, asker)
    from guard.engine.cases import decisions_on  # a clean check stays light

    return decisions_on(store, inspection, asker)


def preview(store: Store, baseline: Baseline, writes: Writes) -> Inspection:
    """The state after these writes, with the findings that they must not bring about, and their harmless keys.

    `writes` is by real, absolute path, and None removes. A path outside the surface has no effect.
    """

    def is_written(finding: Finding) -> bool:
        return any(is_within(baseline.repo.absolute(finding.path), path) for path in writes)

    if writes.keys() == {baseline.repo.absolute("config")} and not baseline.repo.is_user:
        # Git writes it at each `push -u`, and a look at all the rest takes longer with each worktree.
        only_config = partial(inspect_only, _CONFIG_FILES, store, baseline, baseline.snapshot)
        after = only_config(Overlay(writes))
        findings = _to_prevent(after)
        standing = _fingerprints(only_config(Overlay())) if findings else set()
        if all(finding.fingerprint in standing for finding in findings):
            return after._replace(findings=[])

    after = inspect(store, baseline, overlay=Overlay(writes))
    findings = _to_prevent(after)
    # Git writes a worktree's pointers one by one, so each is judged at its own write.
    findings = [f for f in findings if is_written(f) or not (isinstance(f.new, Entry) and f.new.role == "pointer")]
    standing = _fingerprints(inspect(store, baseline)) if findings else set()
    findings = [finding for finding in findings if finding.fingerprint not in standing]
    if not all(map(is_written, findings)):
        # Somebody else's change may have been reverted between the two looks.
        lasting = _fingerprints(inspect(store, baseline, overlay=Overlay(writes)))
        findings = [finding for finding in findings if finding.fingerprint in lasting]
    # A write is kept whole. To accept half of a renamed section would only remove it.
    configs = {finding.path for finding in findings if finding.key}
    harmless = (f for f in after.findings if f.path in configs and f.severity == "low")
    return after._replace(findings=findings + [f for f in harmless if f.fingerprint not in standing])


def _to_prevent(inspection: Inspection) -> list[Finding]:
    decisions = decide(map(Case, inspection.findings), inspection.baseline.policy, None, Asker("preview"))
    return [each.finding for each in decisions if each.action == "prevented"]


def _fingerprints(inspection: Inspection) -> set[str]:
    return {finding.fingerprint for finding in inspection.findings}
