import click

from guard.cli.common import json_option, out, print_json
from guard.core.errors import GuardError
from guard.core.records.journal_text import count
from guard.engine.inspection import require_store_in_sight
from guard.engine.selection import DamagedBaseline, Selection, select
from guard.setup.health.agent_checkup import Defences, agent_states, lines_of_defence
from guard.setup.health.checkup import Complaint, checkup
from guard.store.store import Store


@click.command("doctor", short_help="Say what is not working, and how to fix it.")
@click.argument("path", required=False, type=click.Path(exists=True))
@json_option
def command(path: str | None, as_json: bool) -> int:
    """Check your set-up, and every protected repository or the one at PATH. Exit 1 on any problem.

    \b
    Examples:
      guard doctor
      guard doctor . --json
    """
    store = Store()
    require_store_in_sight(store)
    selection = _selection(store, path)
    agents = agent_states(store, [baseline.repo for baseline in selection.baselines])
    problems, advice = checkup(store, selection, agents)
    has_gates = bool(selection.repos) and not any(each.check == "gate" for each in (*problems, *advice))
    defences = lines_of_defence(store, agents, has_gates=has_gates)
    advice += [Complaint("fence", each.no_fence.cause, each.no_fence.fix) for each in defences if each.no_fence]
    if as_json:
        lists = {"problems": [c._asdict() for c in problems], "advice": [c._asdict() for c in advice]}
        by_agent = {
            "agents": {each.agent: each.state for each in agents},
            "defences": {each.agent: each.names(standing=True) for each in defences},
        }
        print_json({"version": 1, "ok": not problems, **lists, **by_agent})
        return int(bool(problems))
    for each in (each for each in agents if each.state == "working"):
        out.say(f"{out.paint('ok     ', 'green')}  {each.cause}")
    for lines in defences:
        out.say(f"agent    {_describe(lines)}")
    for label, style, complaints in (("problem", "red", problems), ("advice ", "cyan", advice)):
        for complaint in complaints:
            out.say(f"{out.paint(label, style)}  {complaint.cause}")
            out.say(f"         {complaint.fix}", "dim")
    out.say(f"{count(len(problems), 'problem')}." if problems else out.paint("No problems.", "green"))
    return int(bool(problems))


def _describe(defences: Defences) -> str:
    standing, missing = (", ".join(defences.names(standing=stands)) for stands in (True, False))
    return f"{defences.agent} has: {standing or 'no defence'}." + (f" It lacks: {missing}." if missing else "")


def _selection(store: Store, path: str | None) -> Selection:
    """What cannot be selected is one more problem, and the rest of the set-up is still checked."""
    try:
        return select(store, path or ".", everything=not path)
    except GuardError as error:
        return Selection([], [DamagedBaseline("", None, error)])
