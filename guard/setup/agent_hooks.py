"""Where each agent keeps its hooks, and what guard puts there. A new agent is one more row.

Every hook calls one small script in guard's store. So its command line stays the same when guard or Python moves,
which matters because Codex stops trusting a hook that has changed.
"""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from guard.agents.dialects import DIALECTS, Dialect
from guard.core.rules.agents import CALL_OF_GUARD
from guard.setup import hook_settings
from guard.setup.user_files import Files, differing, text_of
from guard.store.folders import Folders
from guard.system.ask_watcher import SOCKET_NAME
from guard.system.interpreter import asking_arguments, python_command

_TIMEOUT_SECONDS = 20
TRUST_IN_CODEX = (
    "Codex skips hooks until you trust them: start `codex`, and trust guard's on its start-up screen or under /hooks."
)

_LAUNCHER = """\
# Written by `guard install`. Agents' hooks run it.
[ -S {socket} ] && [ "$1" != --check ] || exec {check} "$@"
# The watcher can only say that there is nothing to say. In any other case the full check follows.
call=$(cat)
printf %s "$call" | {ask} "$1" || printf %s "$call" | {check} "$@"
"""

_OPENCODE_PLUGIN = """\
// Written by guard; `guard uninstall` removes it. If guard fails or is gone, every call runs.
import { execFile } from "node:child_process";

const COMMAND = %(command)s;
const TOOLS = %(tools)s;

export const DotgitGuard = async ({ directory }) => {
  const ask = (event, input, args, output) =>
    new Promise((resolve) => {
      if (!TOOLS[event].includes(input.tool)) return resolve("{}");
      const hook = execFile("/bin/sh", ["-c", COMMAND], { timeout: %(milliseconds)d }, (_, stdout) => resolve(stdout));
      hook.stdin.on("error", () => {});
      hook.stdin.end(JSON.stringify({
        hook_event_name: event, session_id: input.sessionID, tool_use_id: input.callID, cwd: directory,
        tool_name: input.tool, tool_input: args, tool_response: output,
      }));
    }).then(JSON.parse).catch(() => ({}));
  return {
    "tool.execute.before": async (input, output) => {
      const said = await ask("before", input, output.args);
      if (said.decision === "deny") throw new Error(said.message);
    },
    "tool.execute.after": async (input, output) => {
      const said = await ask("after", input, input.args, output?.output);
      if (said.message) output.output += `\\n\\n${said.message}`;
    },
  };
};
"""


def launcher_path(folders: Folders) -> str:
    return f"{folders.data}/guard-agent-hook"


def launcher_file(folders: Folders) -> Files:
    script = _LAUNCHER.format(
        socket=shlex.quote(f"{folders.state}/{SOCKET_NAME}"),
        ask=shlex.join([sys.executable, *asking_arguments(), folders.state, "agent"]),
        check=shlex.join(python_command("guard.agents.hook")),
    )
    return {launcher_path(folders): os.fsencode(script)}


def hook_command(folders: Folders, agent: str) -> str:
    """It succeeds even if guard is gone: on Gemini CLI, Copilot CLI and OpenCode a failing hook blocks the call."""
    return f"/bin/sh {shlex.quote(launcher_path(folders))} {agent} 2>/dev/null || true"


def _tools_by_event(dialect: Dialect) -> dict[str, tuple[str, ...]]:
    return {
        dialect.before: dialect.shell_tools + dialect.edit_tools,
        **dict.fromkeys(dialect.after, dialect.shell_tools),
    }


def _copilot_file(command: str, dialect: Dialect) -> str:
    handler = {"type": "command", "bash": command, "timeoutSec": _TIMEOUT_SECONDS}
    hooks = {event: [{**handler, "matcher": "|".join(tools)}] for event, tools in _tools_by_event(dialect).items()}
    return json.dumps({"version": 1, "hooks": hooks}, indent=2) + "\n"


def _opencode_file(command: str, dialect: Dialect) -> str:
    tools = json.dumps(_tools_by_event(dialect))
    return _OPENCODE_PLUGIN % {"command": json.dumps(command), "tools": tools, "milliseconds": _TIMEOUT_SECONDS * 1000}


class AgentHooks(NamedTuple):
    """How guard's hooks get into one agent."""

    name: str  # of its program, and in the journal
    flag: str  # for `--agent`
    title: str
    variable: str  # names another folder than `usual`
    usual: str
    file: str
    own_file: Callable[[str, Dialect], str] | None = None  # without this, the hooks are merged into a settings file
    timeout: int = _TIMEOUT_SECONDS
    next_step: str = ""

    def path(self) -> str:
        return os.path.realpath(f"{os.environ.get(self.variable) or os.path.expanduser(self.usual)}/{self.file}")

    def is_found(self) -> bool:
        folder = os.path.dirname(self.path())
        return bool(shutil.which(self.name)) or os.path.isdir(os.path.dirname(folder) if self.own_file else folder)

    def is_installed(self) -> bool:
        with suppress(OSError):  # a file that cannot be read must not stop the set-up of the other agents
            return re.search(CALL_OF_GUARD, os.fsdecode(text_of(self.path()) or b"")) is not None
        return False

    def plan(self, folders: Folders) -> Files:
        command, dialect = hook_command(folders, self.name), DIALECTS[self.name]
        if self.own_file:
            return differing({self.path(): self.own_file(command, dialect).encode()})
        handler = {"type": "command", "command": command, "timeout": self.timeout}
        groups = {e: {"matcher": "|".join(tools), "hooks": [handler]} for e, tools in _tools_by_event(dialect).items()}
        return hook_settings.with_hooks(self.path(), groups)

    def plan_removal(self) -> Files:
        if not self.is_installed():
            return {}
        return {self.path(): None} if self.own_file else hook_settings.without_hooks(self.path())


AGENTS = (
    AgentHooks("claude", "claude-code", "Claude Code", "CLAUDE_CONFIG_DIR", "~/.claude", "settings.json"),
    AgentHooks("codex", "codex", "Codex", "CODEX_HOME", "~/.codex", "hooks.json", next_step=TRUST_IN_CODEX),
    AgentHooks(
        "gemini",
        "gemini",
        "Gemini CLI",
        "GEMINI_CLI_HOME",
        "~",
        ".gemini/settings.json",
        timeout=_TIMEOUT_SECONDS * 1000,
    ),
    AgentHooks(
        "opencode",
        "opencode",
        "OpenCode",
        "XDG_CONFIG_HOME",
        "~/.config",
        "opencode/plugins/dotgit-guard.js",
        _opencode_file,
    ),
    AgentHooks(
        "copilot", "copilot", "Copilot CLI", "COPILOT_HOME", "~/.copilot", "hooks/dotgit-guard.json", _copilot_file
    ),
)
