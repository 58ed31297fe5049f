"""What is done about a finding. The watcher, the gate, `restore` and the agents' hooks all ask `decide`.

The action. The first rule that fits holds:

1. A write that has not landed yet is prevented, unless it is `low`.
2. `restore` reverts what can be reverted. For an agent, that is only the work of a worktree or an agent.
3. What is on record as held stays held.
4. A `low` finding is logged, unless the mode is `strict`, or it is part of one write with a finding that is reverted.
5. A new finding is held while a pause covers its writer, or if it may be the owner's set-up of a new clone.
6. The owner's finding is held, unless the mode is `strict`.
7. In `alert` mode the finding is alerted. In `revert` and `strict` mode it is reverted.
8. Where it cannot be reverted, or the asker is not the watcher, it is alerted instead.
9. The undoing of a held change is itself undone only if another worktree or agent certainly did it.

Whether it stops the asker's commit, push or checkout:

10. A `low` finding stops nothing.
11. A held finding stops only what it alters. In a pause, only a `critical` one does.
12. Any other stops what it alters. It also stops its writer's commits and pushes, and everyone's if the
    writer is unknown.
"""

from collections.abc import Hashable, Iterable
from typing import Literal, NamedTuple

from guard.core.model.baseline import Mode, Policy
from guard.core.model.finding import UNCOMMITTED, UNCOMMITTED_SHARED, Finding, Severity, worst
from guard.core.model.reach import Operations
from guard.core.model.writer import UNKNOWN, Action, Writer
from guard.core.text.redact import escape

_MOST_NAMED = 3  # incidents in one suggested command


class Pause(NamedTuple):
    """A time in which a person's changes are left in place for them to approve."""

    since: float
    until: float
    worktrees: tuple[str, ...] = ()  # where those who asked for it work, as a writer would name them
    lock: str = ""  # of `guard allow`, whose pause must not outlive it

    def covers(self, writer: Writer) -> bool:
        return not writer.agent and writer.worktree in (None, *self.worktrees)


class Case(NamedTuple):
    """A finding, with all that is known about it."""

    finding: Finding
    writer: Writer = UNKNOWN
    recorded: Action | None = None  # what the journal has for it
    undoes: Writer | None = None  # the writer of the held change that this one takes back
    write: Hashable | None = None  # equal for findings that are known to have come in one write
    incident: str = ""  # where it is on record
    is_first_setup: bool = False  # of a clone that has only just protected itself


class Asker(NamedTuple):
    """Who wants to know. A `check` changes nothing. A `preview` is of a write that has not landed yet."""

    role: Literal["watcher", "restore", "check", "preview"]
    is_agent: bool = False
    operations: Operations = ()  # what it is about to do
    checkout: str = ""  # and where
    is_linked: bool = False
    spares_owner: bool = False  # a `restore` that leaves the owner's changes


class Decision(NamedTuple):
    """What to do about one finding."""

    finding: Finding
    writer: Writer
    action: Action | None  # None lets it pass without a word
    stops: bool
    incident: str = ""

    @property
    def is_owners(self) -> bool:
        """Whether it is a person's own change, as far as guard can tell."""
        return self.action == "held" or self.writer.origin == "owner"

    @property
    def agent_can_restore(self) -> bool:
        return self.action != "held" and self.finding.revertible and self.writer.is_worktree_or_agent


def decide(cases: Iterable[Case], policy: Policy, pause: Pause | None, asker: Asker) -> list[Decision]:
    judged = [(case, _action(case, policy, pause, asker)) for case in map(_weighed, cases)]
    reverted_writes = {case.write for case, action in judged if action == "reverted"} - {None}
    decisions = []
    for case, action in judged:
        if action == "logged" and case.write in reverted_writes and case.finding.revertible:
            action = "reverted"
        stops = _stops(case, action, pause, asker)
        decisions.append(Decision(case.finding, case.writer, action, stops, case.incident))
    return decisions


def _weighed(case: Case) -> Case:
    """Raise the severity of an edit to tracked hook code that an agent or a worktree made in another checkout."""
    rule, writer = case.finding.rule, case.writer
    is_anothers = (rule == UNCOMMITTED_SHARED.rule and writer.is_worktree_or_agent) or (
        rule == UNCOMMITTED.rule and writer.origin == "worktree"
    )
    if is_anothers and writer.confidence != "possible":
        return case._replace(finding=case.finding._replace(severity="high"))
    return case


def disarms_hooks(mode: Mode, pause: Pause | None) -> bool:
    """Whether an unapproved hook is kept from running until it is decided.

    In a pause a new hook is expected, and its installer may want to run it at once.
    """
    return mode != "alert" and pause is None


def _action(case: Case, policy: Policy, pause: Pause | None, asker: Asker) -> Action | None:
    if asker.role == "preview":
        return None if case.finding.severity == "low" else "prevented"
    if asker.role == "restore":
        if asker.is_agent and not case.writer.is_worktree_or_agent:
            return None
        if asker.spares_owner and case.writer.origin == "owner":
            return None
        return "reverted" if case.finding.revertible else None
    action = _by_policy(case, policy, pause)
    if action == "reverted" and not (case.finding.revertible and asker.role == "watcher"):
        action = "logged" if case.finding.severity == "low" else "alerted"
    return _on_undoing(action, case.writer, case.undoes) if case.undoes else action


def _by_policy(case: Case, policy: Policy, pause: Pause | None) -> Action:
    is_strict = policy.mode == "strict"
    if case.recorded == "held":
        return "held"
    if case.finding.severity == "low" and not is_strict:
        return "logged"
    if case.recorded is None and pause and pause.covers(case.writer):
        return "held"
    if case.recorded is None and case.is_first_setup and policy.mode != "alert":
        return "held"
    if case.writer.origin == "owner" and not is_strict:
        return "held"
    return "alerted" if policy.mode == "alert" else "reverted"


def _on_undoing(usual: Action, writer: Writer, held_for: Writer) -> Action | None:
    """Return the action on the undoing of a held change. People undo their own, so doubt puts none back."""
    is_same_writer = (writer.worktree, writer.agent) == (held_for.worktree, held_for.agent)
    if usual == "held" or is_same_writer or not writer.is_worktree_or_agent:
        return None
    return "alerted" if writer.confidence == "possible" else usual


def _stops(case: Case, action: Action | None, pause: Pause | None, asker: Asker) -> bool:
    finding, writer = case.finding, case.writer
    if finding.severity == "low":
        return False
    alters = any(finding.reach.alters(operation, asker.checkout) for operation in asker.operations)
    if action == "held" and pause:
        return alters and finding.severity == "critical"
    if action == "held":
        return alters
    is_writer = writer.origin == "unknown" or writer.worktree == (escape(asker.checkout) if asker.is_linked else None)
    return alters or (is_writer and bool({"commit", "push"}.intersection(asker.operations)))


class Verdict(NamedTuple):
    """The findings of one writer that get one action, and so make one incident."""

    findings: list[Finding]
    writer: Writer
    action: Action

    @property
    def severity(self) -> Severity:
        return worst(finding.severity for finding in self.findings)

    @property
    def raises_alert(self) -> bool:
        is_owners_preference = self.action == "logged" and self.writer.origin == "owner"
        return self.severity == "critical" or (self.action != "held" and not is_owners_preference)


def telling_of(action: Action, pause: Pause | None) -> Literal["question", "silence", "usual"]:
    """Return how the owner hears of an incident that the watcher has made."""
    if action != "held":
        return "usual"
    if pause is None:
        return "question"
    # `guard allow` sends one message, when its command has ended.
    return "silence" if pause.lock else "usual"


def verdicts_of(decisions: Iterable[Decision]) -> list[Verdict]:
    """Return one verdict for each writer and action. Commands from one place count as one writer."""
    verdicts: dict[object, Verdict] = {}
    for decision in decisions:
        if decision.action is None:
            continue
        group = decision.writer.place, decision.action
        verdict = verdicts.setdefault(group, Verdict([], decision.writer, decision.action))
        verdict.findings.append(decision.finding)
        verdicts[group] = verdict._replace(writer=_as_one_writer(verdict.writer, decision.writer))
    return list(verdicts.values())


def _as_one_writer(first: Writer, second: Writer) -> Writer:
    """Merge two writers. An incident is only as sure of its writer as its least sure finding."""
    if second.confidence == "possible":
        first = first._replace(confidence="possible")
    if first.argv == second.argv:
        return first
    return first._replace(note=first.note or second.note or "Other commands from there made some of these changes.")


def restore_command(decisions: Iterable[Decision]) -> str:
    """Return the command that undoes these. It names their incidents, so that nobody else's changes go too."""
    incidents = {decision.incident for decision in decisions}
    if "" in incidents or len(incidents) > _MOST_NAMED:
        return "guard restore"
    return f"guard restore {' '.join(sorted(incidents))}"
