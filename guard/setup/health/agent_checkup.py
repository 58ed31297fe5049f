"""For each agent that is found: whether guard's hooks will run in it, and which lines of defence stand."""

import json
import os
import re
import shutil
import signal
import subprocess
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from guard.core.config.agent_parts import CALL_OF_GUARD, Part, parse
from guard.core.errors import GuardError
from guard.core.model.snapshot import MAX_TEXT_BYTES, Repo, is_within
from guard.core.text.redact import escape, safe_text
from guard.fence.kernel import why_no_fence
from guard.git.agent_files import read_parts, user_files
from guard.git.locate import linked_worktrees
from guard.setup import launchers
from guard.setup.agent_hooks import AGENTS, TRUST_IN_CODEX, AgentHooks, launcher_path
from guard.store.store import Store
from guard.system.files import read_or_empty

_TIMEOUT_SECONDS = 15


class AgentState(NamedTuple):
    """What `doctor` says of one agent."""

    agent: str
    state: Literal["working", "absent", "broken", "unsure"]
    cause: str
    fix: str = ""


def agent_states(store: Store, repos: Iterable[Repo] = ()) -> list[AgentState]:
    """Judge by the user's settings, and by those in force in each checkout of these repositories."""
    linked = ((repo.primary, *linked_worktrees(repo.git_dir).values()) for repo in repos if not repo.is_user)
    checkouts = [checkout for each in linked for checkout in each if os.path.isdir(checkout)]
    found = [each for each in AGENTS if each.is_installed() or each.is_found()]
    failure = _why_launcher_fails(store) if any(each.is_installed() for each in found) else ""
    states = []
    for each in found:
        try:
            states.append(_state_of(store, each, failure, checkouts))
        except GuardError as error:
            states.append(AgentState(each.name, "broken", error.cause, error.fix))
    return states


def _state_of(store: Store, hooks: AgentHooks, failure: str, checkouts: list[str]) -> AgentState:
    name, title = hooks.name, hooks.title
    if not hooks.is_installed():
        return AgentState(
            name, "absent", f"{title} has no hooks of guard's.", f"Run: guard install --agent {hooks.flag}"
        )
    if hooks.plan(store.folders):
        return AgentState(name, "broken", f"{title}'s hooks are out of date, or were edited.", "Run: guard install")
    if failure:
        return AgentState(name, "broken", f"{title}'s hooks do nothing: {failure}", "Run: guard install")
    if switch := _switch_that_is_off(hooks, checkouts):
        return AgentState(name, "broken", f"{title} does not run guard's hooks.", f"Remove {switch}")
    if name == "gemini" and (folder := _distrusted_by_gemini(hooks, checkouts)):
        cause = f"{title} does not trust {escape(folder)}, and may run no hooks there."
        return AgentState(name, "unsure", cause, "If you trust it, say so under /permissions in `gemini`.")
    trust = _trust_in_codex(checkouts) if name == "codex" else {"trusted"}
    if trust is None:
        return AgentState(
            name, "unsure", f"{title}'s hooks are installed, but it did not say whether it trusts them.", TRUST_IN_CODEX
        )
    if not trust or "disabled" in trust:
        fix = "Switch them on under /hooks in `codex`, and look for `hooks = false` in its config.toml."
        return AgentState(name, "broken", f"{title} has guard's hooks switched off.", fix)
    if trust - {"trusted", "managed"}:
        return AgentState(
            name, "broken", f"{title} does not trust guard's hooks, and skips them without a word.", TRUST_IN_CODEX
        )
    return AgentState(name, "working", f"{title}'s hooks are installed and will run.")


def _why_launcher_fails(store: Store) -> str:
    """Found by trying, since the hooks hide their own failures from the agents."""
    try:
        argv = ["/bin/sh", launcher_path(store.folders), "--check"]
        done = subprocess.run(argv, input=b"", capture_output=True, timeout=_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        return f"guard gave no answer in {_TIMEOUT_SECONDS} s."
    if not done.returncode:
        return ""
    return safe_text(os.fsdecode(done.stderr).strip().rpartition("\n")[2][-300:] or "guard failed.")


def _switch_that_is_off(hooks: AgentHooks, checkouts: list[str]) -> str:
    """Tracked settings count too, since the agent obeys them all the same."""
    for checkout in checkouts or [""]:
        in_project = [f"{checkout}/{name}" for name in hooks.agent.project_files if checkout]
        paths = [*user_files(hooks.agent), *in_project]
        for index, path in enumerate(paths):
            for part in sorted(read_parts(path)):
                if _stops_guard(part) and not any(_overrides(later, part) for later in paths[index + 1 :]):
                    what = f"guard's hook from {part.name} in" if part.keys[-1] == "disabled" else f"{part.name} from"
                    return f"{what} {escape(path)}"
    return ""


def _stops_guard(part: Part) -> bool:
    # Some switches are for single hooks. Codex is asked about its own.
    if part.kind != "switch" or "state" in part.keys:
        return False
    return part.keys[-1] != "disabled" or re.search(CALL_OF_GUARD, part.value) is not None


def _overrides(path: str, switch: Part) -> bool:
    value: Any = _settings_at(path)
    for key in switch.keys:
        value = value.get(key) if isinstance(value, dict) else None
    return isinstance(value, bool)


def _settings_at(path: str) -> dict[str, Any]:
    with suppress(ValueError):  # the agent cannot read it either
        return parse(path, read_or_empty(path, MAX_TEXT_BYTES, follow=True))
    return {}


def _distrusted_by_gemini(hooks: AgentHooks, checkouts: list[str]) -> str:
    """Return a checkout for which the nearest answer on record is "do not trust"."""
    answers = _settings_at(f"{os.path.dirname(hooks.named_path())}/trustedFolders.json")
    for checkout in checkouts:
        nearest = max((folder for folder in answers if is_within(checkout, folder)), key=len, default="")
        if answers.get(nearest) == "DO_NOT_TRUST":
            return checkout
    return ""


def _trust_in_codex(checkouts: list[str]) -> set[str] | None:
    """Ask Codex whether it trusts the hooks; only the user may grant that. None if it does not answer."""
    program = shutil.which("codex")
    if program is None or not os.path.isabs(program):
        return None
    requests: list[dict[str, Any]] = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "guard", "version": "1"}}},
        {"method": "initialized"},
        {"id": 2, "method": "hooks/list", "params": {"cwds": ["/", *checkouts]}},
    ]
    pipe = subprocess.PIPE
    with (
        suppress(OSError, ValueError, LookupError, TypeError, AttributeError),  # another release may answer otherwise
        subprocess.Popen(
            [program, "app-server"], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, cwd="/", start_new_session=True
        ) as server,
    ):
        assert server.stdin and server.stdout
        timer = threading.Timer(_TIMEOUT_SECONDS, _end_group, [server.pid])
        timer.start()
        try:
            server.stdin.write("".join(f"{json.dumps(request)}\n" for request in requests).encode())
            server.stdin.flush()
            for reply in map(json.loads, server.stdout):
                if reply.get("id") == 2:
                    return {state for folder in reply["result"]["data"] for state in _states_in(folder["hooks"])}
        finally:
            timer.cancel()
            _end_group(server.pid)
    return None


def _states_in(listed: list[dict[str, Any]]) -> set[str]:
    ours = (hook for hook in listed if re.search(CALL_OF_GUARD, hook.get("command") or ""))
    return {hook["trustStatus"] if hook.get("enabled", True) else "disabled" for hook in ours} or {"disabled"}


def _end_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # it has ended by itself
        os.killpg(pid, signal.SIGKILL)


class Defences(NamedTuple):
    """What `doctor` says of one agent's lines of defence."""

    agent: str
    lines: dict[str, bool]  # in the order in which a write meets them
    no_fence: GuardError | None  # where a fence could stand

    def names(self, *, standing: bool) -> list[str]:
        return [name for name, stands in self.lines.items() if stands == standing]


def lines_of_defence(store: Store, states: Sequence[AgentState], *, has_gates: bool) -> list[Defences]:
    """Return each agent's lines of defence.

    `has_gates` is whether the repositories that were examined all have a gate that works.
    """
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
