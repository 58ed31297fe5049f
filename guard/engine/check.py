"""The one check. It reads and decides, writes nothing, and waits for nothing.

The gate and commands call it on the disk. An agent's hook and the fence call it with the writes that have not landed.
`verify.py` wraps it for callers that may wait and write, and `apply.py` carries out what was decided.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial

from guard.core.comparison.compare import compare
from guard.core.decision.decide import Asker, Case, Decision, decide
from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.core.model.finding import Finding
from guard.core.model.snapshot import Entry, Role, is_within
from guard.core.model.writer import Writer
from guard.core.rules.file_rules import UNCOMMITTED_RULES
from guard.engine.elsewhere import KnownElsewhere
from guard.engine.inspection import Inspection, inspect, require_present
from guard.engine.selection import Selection, error_in
from guard.git.facts import RepoFacts
from guard.git.overlay import Overlay, Writes
from guard.store.store import Store

# For a caller that only wants to know what stands, and is about to do nothing.
ONLOOKER = Asker("check")


class Report:
    """What one check found in a repository and in the global config, and what that means for its asker."""

    def __init__(
        self,
        store: Store,
        asker: Asker,
        inspections: list[Inspection],
        damage: list[GuardError],
        *,
        cases: Mapping[str, list[Case]] | None = None,
    ) -> None:
        """The watcher saw each finding come, so it brings `cases`, by repository id, and the policy in force."""
        self._cases = cases or {}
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
        """For a caller that must not go on with only a part."""
        if self.damage:
            raise self.damage[0]
        return self

    def decisions_on(self, inspection: Inspection) -> list[Decision]:
        repo_id = inspection.baseline.repo.id
        if repo_id not in self._decisions:
            self._decisions[repo_id] = _decide(self.store, inspection, self.asker, self._cases.get(repo_id))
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
        """By fingerprint."""
        return {decision.finding.fingerprint: decision.writer for decision in self.decisions_on(inspection)}

    def with_each(self, step: Callable[[Inspection], Inspection]) -> "Report":
        """Return the report after a further step, such as a second look. A step that fails is damage."""
        steps = ((inspection.baseline, partial(step, inspection)) for inspection in self.inspections)
        inspections, damage = _attempt(steps)
        return Report(self.store, self.asker, inspections, self.damage + damage)


def check(store: Store, selection: Selection, asker: Asker = ONLOOKER, writes: Writes | None = None) -> Report:
    """With `writes`, the findings are those that the writes would bring about, and must not."""
    look: Callable[[Store, Baseline], Inspection] = inspect
    if writes is not None:
        look, asker = partial(preview, writes=writes), asker._replace(role="preview")
    inspections, damage = _attempt((baseline, partial(look, store, baseline)) for baseline in selection.baselines)
    return Report(store, asker, inspections, selection.errors + damage)


def _attempt(looks: Iterable[tuple[Baseline, Callable[[], Inspection]]]) -> tuple[list[Inspection], list[GuardError]]:
    """One repository's error stops no other's look."""
    inspections, damage = [], []
    for baseline, look in looks:
        try:
            inspections.append(look())
        except (GuardError, OSError) as error:
            damage.append(error_in(baseline.repo, error))
    return inspections, damage


def _decide(store: Store, inspection: Inspection, asker: Asker, cases: list[Case] | None) -> list[Decision]:
    if cases is not None:
        return decide(cases, inspection.baseline.policy, store.pauses.active(inspection.baseline.repo.id), asker)
    if asker.role == "preview" or not inspection.findings:
        return decide(map(Case, inspection.findings), inspection.baseline.policy, None, asker)
    from guard.engine.cases import decisions_on  # a clean check stays light

    return decisions_on(store, inspection, asker)


def preview(store: Store, baseline: Baseline, writes: Writes) -> Inspection:
    """The state after these writes, with only the findings that they must not bring about.

    `writes` is by real, absolute path, and None removes. A path outside the surface has no effect.
    """

    def is_written(finding: Finding) -> bool:
        return any(is_within(baseline.repo.absolute(finding.path), path) for path in writes)

    if writes.keys() == {baseline.repo.absolute("config")} and not baseline.repo.is_user:
        # Git writes it at each `push -u`, and a look at all the rest takes longer with each worktree.
        after = _inspect_only_config(store, baseline, writes)
        findings = _to_prevent(after)
        standing = _fingerprints(_inspect_only_config(store, baseline, {})) if findings else set()
        if all(finding.fingerprint in standing for finding in findings):
            return after._replace(findings=[])

    after = inspect(store, baseline, overlay=Overlay(writes))
    findings = _to_prevent(after)
    # Git writes a worktree's pointers one by one, so each is judged at its own write.
    findings = [f for f in findings if is_written(f) or not (isinstance(f.new, Entry) and f.new.role == "pointer")]
    if findings:
        standing = _fingerprints(inspect(store, baseline))
        findings = [finding for finding in findings if finding.fingerprint not in standing]
    if not all(map(is_written, findings)):
        # Somebody else's change may have been reverted between the two looks.
        lasting = _fingerprints(inspect(store, baseline, overlay=Overlay(writes)))
        findings = [finding for finding in findings if finding.fingerprint in lasting]
    return after._replace(findings=findings)


def _inspect_only_config(store: Store, baseline: Baseline, writes: Writes) -> Inspection:
    """Takes everything but the shared config, and the file that git moves its keys to, to be as approved."""
    require_present(baseline)
    facts = RepoFacts(baseline.repo, store.contents.read, KnownElsewhere(store, baseline.repo), Overlay(writes))
    roles: dict[str, Role] = {"config": "config", "config.worktree": "worktree-config"}
    plan = {
        name: facts.overlay.entry(baseline.repo.absolute(name), role, "", facts.fresh) for name, role in roles.items()
    }
    snapshot = baseline.snapshot.with_plan(plan)
    return Inspection(baseline, snapshot, compare(baseline, snapshot, facts), facts)


def _to_prevent(inspection: Inspection) -> list[Finding]:
    decisions = decide(map(Case, inspection.findings), inspection.baseline.policy, None, Asker("preview"))
    return [each.finding for each in decisions if each.action == "prevented"]


def _fingerprints(inspection: Inspection) -> set[str]:
    return {finding.fingerprint for finding in inspection.findings}
