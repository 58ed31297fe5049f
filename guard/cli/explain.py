import os
import shlex

import click

from guard.agents.judge import Judge
from guard.agents.refusal import Refusal
from guard.agents.tool_call import AgentCall
from guard.cli.common import json_option, out, print_json
from guard.core.config.agent_table import KNOWN_AGENTS
from guard.core.rules.agents import usual_name
from guard.engine.selection import baselines_at
from guard.setup.agent_hooks import AGENTS
from guard.store.store import Store


@click.command(
    "explain",
    short_help="Show whether an agent's command would be refused, and why.",
    context_settings={"allow_interspersed_args": False},
)
@click.option(
    "--agent", type=click.Choice([each.flag for each in AGENTS], case_sensitive=False), help="Judge it as this agent's."
)
@json_option
@click.argument("words", metavar="COMMAND", nargs=-1, required=True)
def command(agent: str | None, as_json: bool, words: tuple[str, ...]) -> int:
    """Judge a command line as the agents' hooks would, here. Nothing is run or journalled. Exit 1 if it is refused.

    \b
    Examples:
      guard explain 'git commit -anm wip'
      guard explain --agent gemini 'git push'
    """
    store, name = Store(), usual_name(agent or "claude")
    baselines_at(store, ".")  # where nothing is protected, "passes" would mislead
    script = words[0] if len(words) == 1 else shlex.join(words)
    call = AgentCall(name, "before", os.getcwd(), script, runs_hook_files=KNOWN_AGENTS[name].runs_hook_files)
    judge = Judge(store, call, os.environ)
    refusal = judge.refusal()
    switched_off = sorted({f"{each.group}/{each.rule}" for each in judge.switched_off})
    if as_json:
        print_json({"version": 1, **_verdict(refusal), "switched_off": switched_off, "understood": judge.is_whole})
    elif refusal:
        out.say(f"{out.paint('Refused', 'red')} by the rule {refusal.group}/{refusal.rule}. The agent would be told:")
        for line in refusal.message.splitlines():
            out.say(f"  {line}")
        if refusal.finding_rules:
            out.say(f"What it writes falls under: {', '.join(refusal.finding_rules)}")
        if refusal.rule != "store":
            out.say(f"The owner can switch these rules off here: guard protect --rules-off {refusal.group}", "dim")
    else:
        why = (
            f"The rule {' and '.join(switched_off)} would refuse it, but is switched off here."
            if switched_off
            else "No rule applies."
        )
        out.say(f"{out.paint('Passes', 'green')}. {why}")
        if not judge.is_whole:
            out.say("A part of it could not be understood. The watcher and the gate stand behind that part.", "dim")
    return int(refusal is not None)


def _verdict(refusal: Refusal | None) -> dict[str, object]:
    if refusal is None:
        return {"verdict": "passes", "rule": None, "reason": None, "finding_rules": []}
    rule = f"{refusal.group}/{refusal.rule}"
    return {"verdict": "refused", "rule": rule, "reason": refusal.message, "finding_rules": refusal.finding_rules}
