"""A commit or a push that the gate would refuse, where git will not call the gate."""

from guard.agents.refusal import Refusal
from guard.agents.rules.checks import checked_options, skipped_checks
from guard.agents.shell.git_call import GitCall, GitPlace
from guard.agents.shell.rehearsal import Rehearsal
from guard.core.baseline import Baseline
from guard.core.decision import Asker
from guard.core.journal_text import findings_summary
from guard.core.reach import Operation
from guard.protection.inspection import inspect, user_baseline
from guard.store.store import Store


def operation_of(git: GitCall) -> Operation | None:
    """A merge or a pull mostly makes no commit, and is then none of the gate's business."""
    options = checked_options(git)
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
    rehearsal.budget.spend(rehearsal.budget.INSPECTION_STEPS)
    inspections = [inspect(store, each) for each in (baseline, user_baseline(store)) if each]
    if not any(inspection.findings for inspection in inspections):
        return None

    from guard.gate.coverage import Checkout, why_gate_does_not_run  # a clean check stays light
    from guard.gate.standing import standing_of
    from guard.git.effective import hook_settings

    hooks = hook_settings(repo, checkout, place.git_dir)
    hooks = hooks if runs_hook_files else hooks._replace(folder="/dev/null", is_chosen=True)
    if not why_gate_does_not_run(repo, Checkout(checkout, hooks)) and not skipped_checks(rehearsal, git, place):
        return None
    standing = standing_of(store, inspections, Asker("check", True, (operation,), checkout, place.location.linked))
    # The call may undo a change by itself before it commits.
    blocking = [finding for finding in standing.blocking if repo.absolute(finding.path) not in rehearsal.files.changes]
    if not blocking:
        return None
    listed = findings_summary({"findings": [f.to_json() for f in blocking[:3]], "finding_count": len(blocking)})
    why = f"{operation} refused: nobody has approved this change to git's hooks or config: {listed}."
    if all(map(standing.agent_can_restore, blocking)):
        instead = "Run `guard restore` to undo it, then go on. If the change is needed, ask the user."
    else:
        instead = "Only a person can settle this. Do not work around it: stop, and ask the user."
    return Refusal("gate", operation, why, instead, repo, ("guard-gate", "skipped"))
