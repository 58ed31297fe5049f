"""A commit or a push that the gate would refuse, where git will not call the gate."""

import os
from typing import TYPE_CHECKING

from guard.agents.refusal import Refusal
from guard.agents.rules.checks import skipped_checks
from guard.agents.shell.command import UNFORESEEN
from guard.agents.shell.git_call import GitCall, GitPlace
from guard.agents.shell.rehearsal import Rehearsal
from guard.core.decision.decide import Asker
from guard.core.model.baseline import Baseline
from guard.core.model.finding import Change
from guard.core.model.reach import Operation
from guard.core.records.journal_text import findings_summary
from guard.core.text.redact import safe_value
from guard.git.effective import hook_settings
from guard.store.store import USER, Store

if TYPE_CHECKING:
    from guard.engine.inspection import Inspection

_SUBJECT: tuple[str, Change] = ("guard-gate", "skipped")


def operation_of(git: GitCall) -> Operation | None:
    """A merge or a pull mostly makes no commit, and is then none of the gate's business."""
    options = git.line.commit_or_push_options()
    if options is None or (git.name in ("merge", "pull") and not options.has("--no-ff", "--continue")):
        return None
    return "push" if git.name == "push" else "commit"


def past_the_gate(
    store: Store, baseline: Baseline, rehearsal: Rehearsal, git: GitCall, place: GitPlace, *, runs_hook_files: bool
) -> Refusal | None:
    operation, repo, checkout = operation_of(git), baseline.repo, place.location.checkout
    restores_first = any("restore" in each.argv[1:2] and "guard" in each.program for each in rehearsal.programs)
    if operation is None or baseline.policy.gate != "refuse" or place.is_submodule or restores_first:
        return None
    from guard.engine.check import check  # most calls neither commit nor push
    from guard.engine.selection import select_ids

    rehearsal.budget.spend(rehearsal.budget.INSPECTION_STEPS)
    asker = Asker("check", True, (operation,), checkout, place.location.linked)
    report = check(store, select_ids(store, [repo.id, USER]), asker).require_sound()
    destination = _unapproved_destination(report.inspections[0], rehearsal, git, place) if operation == "push" else ""
    if (report.is_harmless and not destination) or _gate_will_run(rehearsal, git, place, runs_hook_files):
        return None
    if destination:
        shown = safe_value("remote.any.url", destination)[:200]
        why = f"push refused: nobody has approved {shown} as a place for an agent to push to."
        instead = "Push to an approved remote, or ask the user."
        return Refusal("gate", "destination", why, instead, repo, _SUBJECT)

    from guard.core.decision.decide import restore_command
    from guard.engine.verify import after_the_watcher

    # The call may undo a change by itself before it commits.
    blocking = after_the_watcher(report).blocking
    blocking = [each for each in blocking if repo.absolute(each.finding.path) not in rehearsal.files.changes]
    if not blocking:
        return None
    shown_findings = [decision.finding.to_json() for decision in blocking[:3]]
    listed = findings_summary({"findings": shown_findings, "finding_count": len(blocking)})
    why = f"{operation} refused: nobody has approved this change to git's hooks or config: {listed}."
    if all(decision.agent_can_restore for decision in blocking):
        instead = f"Run `{restore_command(blocking)}` to undo it, then go on. If it is needed, ask the user."
    else:
        instead = "Only a person can settle this. Do not work around it: stop, and ask the user."
    return Refusal("gate", operation, why, instead, repo, _SUBJECT)


def _gate_will_run(rehearsal: Rehearsal, git: GitCall, place: GitPlace, runs_hook_files: bool) -> bool:
    from guard.engine.gate_coverage import Checkout, why_gate_does_not_run

    repo, checkout, _, _ = place.location
    hooks = hook_settings(repo, checkout, place.git_dir)
    hooks = hooks if runs_hook_files else hooks._replace(folder=os.devnull, is_chosen=True)
    return not why_gate_does_not_run(repo, Checkout(checkout, hooks)) and not skipped_checks(rehearsal, git, place)


def _unapproved_destination(inspection: "Inspection", rehearsal: Rehearsal, git: GitCall, place: GitPlace) -> str:
    """The remote or the address that the push names, if nobody has approved it."""
    from guard.engine.destination import is_unapproved_destination

    options = git.line.commit_or_push_options()
    name = "".join(options.operands[:1]) if options else ""
    if not name or UNFORESEEN in name:
        return ""
    keys = rehearsal.config_at(place)
    url = (keys.get(f"remote.{name}.pushurl") or keys.get(f"remote.{name}.url") or (name,))[0] or ""
    return name if is_unapproved_destination(inspection, name, url, place.location.checkout) else ""
