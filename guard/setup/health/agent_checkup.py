"""For each agent that is found: whether guard's hooks are installed in it, and will run."""

import json
import os
import re
import shutil
import signal
import subprocess
import threading
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from guard.core.errors import GuardError
from guard.core.rules.agents import CALL_OF_GUARD
from guard.core.text.redact import escape, safe_text
from guard.setup import hook_settings
from guard.setup.agent_hooks import AGENTS, TRUST_IN_CODEX, AgentHooks, hook_command, launcher_path
from guard.setup.user_files import text_of
from guard.store.store import Store

_TIMEOUT_SECONDS = 15


class AgentState(NamedTuple):
    """What `doctor` says of one agent."""

    agent: str
    state: Literal["working", "absent", "broken", "unsure"]
    cause: str
    fix: str = ""


def agent_states(store: Store) -> list[AgentState]:
    found = [each for each in AGENTS if each.is_installed() or each.is_found()]
    failure = _why_launcher_fails(store) if any(each.is_installed() for each in found) else ""
    states = []
    for each in found:
        try:
            states.append(_state_of(store, each, failure))
        except GuardError as error:
            states.append(AgentState(each.name, "broken", error.cause, error.fix))
    return states


def _state_of(store: Store, hooks: AgentHooks, failure: str) -> AgentState:
    name, title = hooks.name, hooks.title
    if not hooks.is_installed():
        return AgentState(
            name, "absent", f"{title} has no hooks of guard's.", f"Run: guard install --agent {hooks.flag}"
        )
    if hooks.plan(store.folders):
        return AgentState(name, "broken", f"{title}'s hooks are out of date, or were edited.", "Run: guard install")
    if failure:
        return AgentState(name, "broken", f"{title}'s hooks do nothing: {failure}", "Run: guard install")
    if switch := _switch_that_is_off(store, hooks):
        return AgentState(name, "broken", f"{title} does not run guard's hooks.", f"Remove {switch}")
    trust = _trust_in_codex() if name == "codex" else {"trusted"}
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
    return (
        safe_text(os.fsdecode(done.stderr).strip().rpartition("\n")[2][-300:] or "guard failed.")
        if done.returncode
        else ""
    )


def _switch_that_is_off(store: Store, hooks: AgentHooks) -> str:
    if hooks.name in ("claude", "gemini"):
        settings, path = hook_settings.load(hooks.path()), escape(hooks.path())
        config = found if isinstance(found := settings.get("hooksConfig"), dict) else {}
        if config.get("enabled") is False:
            return f"hooksConfig.enabled from {path}"
        if hook_command(store.folders, hooks.name) in (config.get("disabled") or ()):
            return f"guard's hook from hooksConfig.disabled in {path}"
        return f"disableAllHooks from {path}" if settings.get("disableAllHooks") is True else ""
    folder = os.path.dirname(os.path.dirname(hooks.path()))
    for path in (f"{folder}/{name}" for name in ("settings.json", "config.json") if hooks.name == "copilot"):
        with suppress(OSError):  # Copilot CLI cannot read it either
            if re.search(rb'(?m)^[^/\n]*"disableAllHooks"\s*:\s*true', text_of(os.path.realpath(path)) or b""):
                return f"disableAllHooks from {escape(path)}"
    return ""


def _trust_in_codex() -> set[str] | None:
    """Only Codex can tell. This asks, and never grants: that decision is the user's. None if it does not answer."""
    program = shutil.which("codex")
    if program is None or not os.path.isabs(program):
        return None
    requests: list[dict[str, Any]] = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "guard", "version": "1"}}},
        {"method": "initialized"},
        {"id": 2, "method": "hooks/list", "params": {"cwds": ["/"]}},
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
                    listed = (hook for entry in reply["result"]["data"] for hook in entry["hooks"])
                    ours = (hook for hook in listed if re.search(CALL_OF_GUARD, hook.get("command") or ""))
                    return {hook["trustStatus"] if hook.get("enabled", True) else "disabled" for hook in ours}
        finally:
            timer.cancel()
            _end_group(server.pid)
    return None


def _end_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # it has ended by itself
        os.killpg(pid, signal.SIGKILL)
