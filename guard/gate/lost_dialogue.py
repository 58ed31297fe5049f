"""What the gate says about lost writes."""

from collections.abc import Sequence
from contextlib import suppress

from guard.core.decision.lost_writes import Kind, LostWrite
from guard.core.errors import GuardError
from guard.core.model.reach import Operation
from guard.core.model.snapshot import Repo
from guard.core.model.writer import Writer
from guard.core.text.redact import safe_text
from guard.core.text.shell import quote
from guard.engine.lost_writes import DECLINED, MENTION, STAGED
from guard.gate.calling_git import GateProcess
from guard.gate.lost_writes import Objection, Review
from guard.gate.terminal import ask, open_terminal, screen
from guard.store.store import Store

_MOST_SHOWN = 3
_MOST_PATHS = 20
_MOST_IN_A_COMMAND = 200
_CONSEQUENCES: dict[Kind, str] = {
    "push": "Without it, this push may go to another place than was meant. See where pushes go: git remote -v",
    "identity": "Without it, this commit has another author or signature than was meant. See: git var GIT_AUTHOR_IDENT",
    "ignored": "It would have had git ignore these files, which are now staged:",
    "attributes": "It would have changed how git filters or converts these staged files:",
    "filter": "It would have changed how git filters these staged files:",
    "line ends": "It would have changed the line ends of these staged files:",
    "checks": "Without it, this commit is not checked as was meant.",
}


def settle_lost_writes(
    store: Store, repos: Sequence[Repo], operation: Operation, gate: GateProcess, *, only_warns: bool
) -> bool:
    """Whether the commit or push may go on."""
    review = Review(store, repos, operation, gate)
    objections = review.objections
    if not objections:
        if undone := review.unmentioned:
            listed = "; ".join(lost.summary for lost in undone[:_MOST_SHOWN])
            screen.say(f"guard: undid what was changed from here: {listed}. If it is needed, ask the user.")
            review.told.note([(lost, MENTION) for lost in undone])
        return True
    is_only_checks = all(objection.kind == "checks" for objection in objections)
    can_come_back = not any(_is_one_step(store, objection.lost) for objection in objections)
    if is_only_checks and can_come_back and not only_warns and open_terminal():
        return all(_ask_to_bring_back(store, review, objection) for objection in objections)

    # Only what is shown counts as told. What may be a secret comes first.
    shown = sorted(objections, key=lambda objection: not objection.is_lasting)[:_MOST_SHOWN]
    verdict = "warning" if only_warns else f"{operation} refused"
    for objection in shown:
        screen.say(f"guard: {verdict}: {_what_happened(objection.lost)}", "red")
        _explain(objection)
    # One refusal tells of the rest too, where all that it asks for is a second look.
    told = [each for each in objections if each in shown or not each.paths]
    if len(objections) > len(shown):
        screen.say(f"There are {len(objections) - len(shown):,} more like this. See them: guard log")
    is_noted = review.told.note([(each.lost, topic) for each in told for topic in (each.topic, MENTION)])
    review.told.note([(each.lost, STAGED) for each in shown if review.is_callers_undoing(each.lost)])
    if not only_warns:
        _say_what_next(shown, review, is_noted=is_noted, can_come_back=can_come_back)
    return False


def _is_one_step(store: Store, lost: LostWrite) -> bool:
    """Whether the fence kept out only a command's first step, which `guard accept` does not apply."""
    if not lost.was_kept_out:
        return False
    from guard.store.incidents import find_incident  # most refusals need no journal

    with suppress(GuardError, OSError):  # the refusal stands without it
        return bool(find_incident(store, lost.incident).get("one_step"))
    return False


def _what_happened(lost: LostWrite) -> str:
    fate = "was kept out" if lost.was_kept_out else "was undone"
    return f"a change to git's hooks or config {fate} ({lost.summary})."


def _explain(objection: Objection) -> None:
    screen.say(_CONSEQUENCES[objection.kind])
    for path in objection.paths[:_MOST_PATHS]:
        screen.say(f"  {safe_text(path)}")
    if len(objection.paths) > _MOST_PATHS:
        screen.say(f"  ... and {len(objection.paths) - _MOST_PATHS:,} more")
    if objection.is_lasting:
        # Unlike `git restore --staged`, this also works before the first commit.
        if len(objection.to_unstage) <= _MOST_IN_A_COMMAND:
            paths = " ".join(quote(_pathspec(path)) for path in objection.to_unstage)
            screen.say(f"Unstage them, and commit the rest without -a: git reset -q -- {paths}")
        else:
            screen.say("Unstage everything, and then stage only the rest: git reset -q -- :/")
        if objection.kind == "ignored":
            screen.say("To keep them out of later commits, list them in .gitignore.")


def _pathspec(path: str) -> str:
    """Return a pathspec that counts from the top of the checkout, and is never read as a pattern."""
    return f":(top,literal){path}" if set(path) & set("*?[\\") or path.startswith((":", "!", "^")) else f":/{path}"


def _say_what_next(objections: Sequence[Objection], review: Review, *, is_noted: bool, can_come_back: bool) -> None:
    is_agent = review.is_agent
    ids = list(dict.fromkeys(objection.lost.incident for objection in objections))
    running = next((objection.running for objection in objections if objection.running), "")
    lasting = [each.lost for each in objections if each.is_lasting and not review.is_callers_undoing(each.lost)]
    confirm = f"guard restore {' '.join(ids)}"
    if lasting and not is_agent:
        screen.say(f"To commit them as they are, first confirm the undoing here: {confirm}")
    elif lasting:
        # Where the writer is not known, this may be a bystander, who must not be left waiting for a person.
        if all(lost.checkout is None for lost in lasting):
            screen.say(f"Only if you did not make that change, and they hold no secret, confirm its undoing: {confirm}")
    elif not is_noted:
        screen.say(f"guard cannot note here that it has said so. Outside any sandbox: {confirm}")
    elif running:
        screen.say(f"This holds until {running} has ended. If it is right as it is, then run the command again.")
    else:
        screen.say("If it is right as it is, run the command again.")
    if is_agent:
        screen.say(f"If the change is needed, stop and ask the user. See it: guard diff {ids[0]}")
    elif can_come_back:
        screen.say(f"See the change: guard diff {ids[0]}   Bring it back: guard accept {ids[0]}")
    else:
        screen.say(f"See the change, and how to make it: guard diff {ids[0]}")


def _ask_to_bring_back(store: Store, review: Review, objection: Objection) -> bool:
    from guard.engine.accept import propose_bringing_back
    from guard.engine.approve import Request, approve, warn_of_broken_checks
    from guard.engine.approver import Approver
    from guard.engine.showing import show_findings
    from guard.gate.install import with_same_gate  # most refusals approve nothing
    from guard.store.incidents import load_incident

    lost = objection.lost
    screen.say(f"guard: {_what_happened(lost)}", "yellow")
    review.told.note([(lost, objection.topic), (lost, MENTION)])
    incident = load_incident(store, lost.incident)
    proposal = propose_bringing_back(store, incident)
    writer = Writer.from_json(incident.entry["writer"])
    writers = {finding.fingerprint: writer for finding in proposal.shown}
    show_findings(screen, proposal.shown, writers, diffs_from=proposal.facts, names_unknown=True)
    screen.say("It would have changed which checks run. Bring it back only if you know where it came from.")
    warn_of_broken_checks(store, screen, [proposal])
    answer = ask("Bring it back? [y]es, [n]o and commit without it, or [S]top?")
    if answer in ("n", "no"):
        review.told.note([(lost, DECLINED)])
        return True
    if answer in ("y", "yes"):
        proposal = with_same_gate(store, proposal).journalled_with(detail="at the gate")
        request = Request("accept", [proposal], incident=incident, is_answered=True)
        approve(Approver(store, "accept", yes=True), request, screen)
        screen.say("It is back. Run the same command again, so that the checks run.", "green")
    else:
        screen.say(f"Nothing was committed. To bring it back later: guard accept {lost.incident}")
    return False
