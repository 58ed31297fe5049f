"""Which of the four lines of defence stand between each agent and the repositories."""

import os
import shutil
from collections.abc import Sequence
from typing import NamedTuple

from guard.core.errors import GuardError
from guard.core.text.redact import escape
from guard.fence.kernel import why_no_fence
from guard.setup import launchers
from guard.setup.health.agent_checkup import AgentState
from guard.store.store import Store


class Defences(NamedTuple):
    """What `doctor` says of one agent's lines of defence."""

    agent: str
    lines: dict[str, bool]  # in the order in which a write meets them
    no_fence: GuardError | None  # where a fence could stand

    def names(self, *, standing: bool) -> list[str]:
        return [name for name, stands in self.lines.items() if stands == standing]


def lines_of_defence(store: Store, states: Sequence[AgentState], *, has_gates: bool) -> list[Defences]:
    """`has_gates` is whether the repositories that were examined all have a gate that works."""
    folders = store.folders
    hooked = {each.agent for each in states if each.state == "working"}
    # Cursor's program is cursor-agent, and Kimi Code's may be kimi-code.
    programs = {name.removesuffix("-agent").removesuffix("-code"): name for name in launchers.agents_on_path(folders)}
    fenceable = programs if programs and not why_no_fence() else {}
    is_watched = store.watcher_is_running()
    defences = []
    for agent in dict.fromkeys((*(each.agent for each in states), *programs)):
        no_fence = _why_typing_gives_no_fence(store, fenceable[agent]) if agent in fenceable else None
        is_fenced = agent in fenceable and not no_fence
        lines = {"hooks": agent in hooked, "fence": is_fenced, "watcher": is_watched, "gate": has_gates}
        defences.append(Defences(agent, lines, no_fence))
    return defences


def _why_typing_gives_no_fence(store: Store, agent: str) -> GuardError | None:
    launcher = f"{launchers.launchers_folder(store.folders)}/{agent}"
    cause, fix = f"Typing {agent} does not put up the fence", "Run `guard install --launchers`"
    if not os.access(launcher, os.X_OK):
        return GuardError(f"{cause}: it has no launcher.", f"{fix}.")
    if launcher in launchers.plan_scripts(store.folders, launchers=None, prompt=None):
        return GuardError(f"{cause}: its launcher is for another copy of guard.", f"{fix}.")
    first = shutil.which(agent) or ""
    if os.path.realpath(first) != launcher:
        fix = f"Open a new terminal. If it stays so: {fix.lower()}, which moves its line to the end."
        return GuardError(f"{cause}: {escape(first)} comes first on PATH.", fix)
    return None
