"""What guard puts among each agent's hooks.

Every hook calls one small script in guard's store. So its command line stays the same when guard or Python moves,
which matters because Codex stops trusting a hook that has changed.
"""

import json
import os
import re
import shlex
import shutil
import sys
from contextlib import suppress
from typing import Any

from guard.core.config import agent_parts
from guard.core.config.agent_parts import CALL_OF_GUARD, Part, Parts
from guard.core.config.agent_table import KNOWN_AGENTS, KnownAgent
from guard.core.errors import GuardError
from guard.core.model.finding import Finding
from guard.core.model.snapshot import Plan, Snapshot
from guard.core.rules.agent_settings import entry_for, parts_of
from guard.core.text.redact import escape, safe_text
from guard.engine.approve import Request, approve
from guard.engine.approver import Approver
from guard.engine.inspection import user_baseline
from guard.engine.proposal import propose, with_edit
from guard.git.agent_files import user_files
from guard.git.facts import RepoFacts
from guard.setup.user_files import Files, text_of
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

_PI_EXTENSION = """\
// Written by guard; `guard uninstall` removes it. If guard fails or is gone, every call runs.
import { execFile } from "node:child_process";

const COMMAND = %(command)s;
const TOOLS = %(tools)s;

const ask = (event, call, context) =>
  new Promise((resolve) => {
    if (!TOOLS[event].includes(call.toolName)) return resolve("{}");
    const hook = execFile("/bin/sh", ["-c", COMMAND], { timeout: %(milliseconds)d }, (_, stdout) => resolve(stdout));
    hook.stdin.on("error", () => {});
    hook.stdin.end(JSON.stringify({
      hook_event_name: event, session_id: context.sessionManager?.getSessionId?.(), tool_use_id: call.toolCallId,
      cwd: context.cwd, tool_name: call.toolName, tool_input: call.input, tool_response: call.content,
    }));
  }).then(JSON.parse).catch(() => ({}));

export default function (pi) {
  pi.on("tool_call", async (call, context) => {
    const said = await ask("before", call, context);
    if (said.decision === "deny") return { block: true, reason: said.message };
  });
  pi.on("tool_result", async (call, context) => {
    const said = await ask("after", call, context);
    if (said.message) return { content: [...call.content, { type: "text", text: said.message }] };
  });
}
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


def hook_command(launcher: str, agent: str) -> str:
    """Return the command that an agent runs as its hook.

    It succeeds even if guard is gone: on Gemini CLI, Copilot CLI and OpenCode a failing hook blocks the call.
    """
    return f"/bin/sh {launcher} {agent} 2>/dev/null || true"


def _own_file(agent: KnownAgent, command: str, tools: dict[str, tuple[str, ...]]) -> str:
    if agent.layout in ("opencode", "pi"):
        fields = {"command": json.dumps(command), "tools": json.dumps(tools), "milliseconds": _TIMEOUT_SECONDS * 1000}
        return (_PI_EXTENSION if agent.layout == "pi" else _OPENCODE_PLUGIN) % fields
    if agent.layout == "vscode":  # it ignores matchers
        handler = {"type": "command", "command": command, "timeout": _TIMEOUT_SECONDS}
        return json.dumps({"hooks": {event: [handler] for event in tools}}, indent=2) + "\n"
    handler = {"type": "command", "bash": command, "timeoutSec": _TIMEOUT_SECONDS}
    hooks = {event: [{**handler, "matcher": "|".join(names)}] for event, names in tools.items()}
    return json.dumps({"version": 1, "hooks": hooks}, indent=2) + "\n"


def _entries(agent: KnownAgent, command: str) -> Parts:
    """Return guard's hooks, as this agent wants them written."""
    tools = {agent.before: agent.shell_tools + agent.edit_tools, **dict.fromkeys(agent.after, agent.shell_tools)}
    if agent_parts.is_own_file(agent.file):
        return frozenset({Part.of("file", (), _own_file(agent, command, tools))})
    timeout = _TIMEOUT_SECONDS * 1000 if agent.counts_milliseconds else _TIMEOUT_SECONDS
    handler: dict[str, Any] = {"command": command, "timeout": timeout}
    parts = set()
    for event, names in tools.items():
        matcher = {"matcher": "|".join(names)}
        if agent.layout == "tables":
            parts.add(Part.of("hook", ("hooks",), {"event": event, **matcher, **handler}))
        elif agent.layout == "cursor":
            parts.add(Part.of("hook", ("hooks", event), {**matcher, **handler}))
        else:
            keys = ("hooks", event) if agent.layout == "groups" else (event,)
            parts.add(Part.of("hook", keys, {**matcher, "hooks": [{"type": "command", **handler}]}))
    return frozenset(parts)


class AgentHooks:
    """How guard's hooks get into one agent, and out again."""

    def __init__(self, agent: KnownAgent) -> None:
        self.agent, self.name, self.flag, self.title = agent, agent.name, agent.flag, agent.title
        self.next_step = TRUST_IN_CODEX if agent.name == "codex" else ""

    def named_path(self) -> str:
        return user_files(self.agent)[0]

    def path(self) -> str:
        return os.path.realpath(self.named_path())

    def is_found(self) -> bool:
        if self.agent.editor_folder:
            return os.path.isdir(os.path.expanduser(self.agent.editor_folder))
        folder = os.path.dirname(self.named_path())
        if agent_parts.is_own_file(self.agent.file):
            folder = os.path.dirname(folder)
        return bool(shutil.which(self.name)) or os.path.isdir(folder)

    def is_installed(self) -> bool:
        with suppress(OSError):  # a file that cannot be read must not stop the set-up of the other agents
            return re.search(CALL_OF_GUARD, os.fsdecode(text_of(self.path()) or b"")) is not None
        return False

    def command(self, folders: Folders) -> str:
        """With `~`, since people share these files between machines. One that is there in full stays as it is."""
        launcher, home = launcher_path(folders), os.path.realpath(os.path.expanduser("~"))
        in_full = hook_command(shlex.quote(launcher), self.name)
        present = agent_parts.parts_in(self.named_path(), text_of(self.path()) or b"")
        if not launcher.startswith(home + "/") or any(json.dumps(in_full)[1:-1] in part.value for part in present):
            return in_full
        return hook_command("~/" + shlex.quote(launcher.removeprefix(home + "/")), self.name)

    def plan(self, folders: Folders) -> Files:
        return self._holding(_entries(self.agent, self.command(folders)))

    def plan_removal(self) -> Files:
        return self._holding(frozenset()) if self.is_installed() else {}

    def _holding(self, entries: Parts) -> Files:
        """Return the file with these as guard's only hooks, unless it is so already."""
        from guard.core.config.agent_editing import with_parts  # its libraries are slow to import

        named, path = self.named_path(), self.path()
        text = text_of(path)
        if agent_parts.is_own_file(named):
            new = with_parts(named, b"", entries) or None
            return {} if new == text else {path: new}
        if not text:
            text = b'{\n  "version": 1\n}\n' if self.agent.layout == "cursor" else b""
        try:
            agent_parts.parse(named, text)
            if agent_parts.has_stray_comments(self.agent, text):
                raise ValueError("it has comments, with which no hook in it runs")
            new = with_parts(named, text, agent_parts.without_guard(agent_parts.parts_in(named, text)) | entries)
        except ValueError as error:
            cause = f"{escape(path)} is not valid for {self.title}: {safe_text(str(error))}."
            raise GuardError(cause, "Correct it, then run the command again.") from None
        return {} if new == text else {path: new}


AGENTS = tuple(map(AgentHooks, KNOWN_AGENTS.values()))


def sign_hooks(approver: Approver, files: Files, command: str, *, takes_in: bool = False) -> list[Finding]:
    """Approve guard's own entries in these files, before they are written. Or the watcher would undo them.

    With `takes_in`, also approve what a file holds that gets guard's hooks for the first time, and return that.
    """
    store, baseline = approver.store, user_baseline(approver.store)
    texts = {each.named_path(): files[each.path()] or b"" for each in AGENTS if each.path() in files}
    if not (texts and baseline and "agents" in baseline.snapshot.coverage):
        return []
    approved = baseline.snapshot.entries

    def is_the_users_own(finding: Finding) -> bool:
        before = parts_of(approved.get(finding.path), RepoFacts(baseline.repo, store.contents.read))
        return not any(part.calls_guard for part in before)

    def edit(snapshot: Snapshot, facts: RepoFacts) -> Plan:
        plan: Plan = {}
        for path, text in texts.items():
            parts = agent_parts.parts_in(path, text)
            others = agent_parts.without_guard(parts_of(snapshot.entries.get(path), facts))
            kept = {part for part in others if part.kind not in ("file", "unreadable")}
            plan[path] = entry_for(frozenset(kept | {part for part in parts if part.calls_guard}), facts)
        return plan

    proposal = propose(store, baseline, lambda found: takes_in and found.path in texts and is_the_users_own(found))
    approve(approver, Request(command, [with_edit(store, proposal, edit).as_part()], is_answered=True))
    return proposal.shown
