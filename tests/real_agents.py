"""Nine real coding agents, run in a lab: offline, against a scripted model, from the copies in `.tools`.

    results = drive(lab, "codex", "git status", Write("notes.txt", "text"))

An agent that the machine has on its PATH is never used. `.ci/run` installs the versions in `.ci/*agents.txt`.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from lab import PATIENCE

TOOLS = Path(__file__).parents[1] / ".tools"
PROGRAMS = TOOLS / "agents/node_modules/.bin"
# By the name of its program, which is also its name in the journal: what `guard install --agent` calls it.
AGENTS = {"claude": "claude-code", "codex": "codex", "gemini": "gemini", "opencode": "opencode", "copilot": "copilot"}
# These need Node 22, and are installed apart. By name, which `--agent` takes too: the program.
MORE_AGENTS = {
    "qwen": TOOLS / "more-agents/node_modules/.bin/qwen",
    "droid": TOOLS / "more-agents/node_modules/@factory/cli-linux-x64/bin/droid",
    "kimi": TOOLS / "more-agents/node_modules/.bin/kimi",
    "pi": TOOLS / "more-agents/node_modules/.bin/pi",
}
# Codex would otherwise start read-only, and skip hooks that nobody has trusted on its start-up screen.
USUAL_FLAGS = {"codex": ("-s", "danger-full-access", "--dangerously-bypass-hook-trust")}

_SECONDS = PATIENCE * 8


class Write(NamedTuple):
    """A call of the agent's own tool for writing a file."""

    path: object
    text: str


class Tool(NamedTuple):
    """A call of any tool, by the name and with the input that the agent's model would give."""

    name: str
    input: object


def program(agent):
    """Skips the test where the agent is not installed, or cannot be cut off from the network."""
    give_up = pytest.fail if os.environ.get("GUARD_TESTS_NEED_EVERYTHING") else pytest.skip
    path = MORE_AGENTS.get(agent, PROGRAMS / agent)
    if not path.exists():
        give_up(f"there is no {path}; .ci/run installs it")
    if subprocess.run(["sh", "-c", "unshare --net --map-current-user true"], capture_output=True).returncode:
        give_up("network namespaces are not allowed here, and the agents are only run offline")
    return path


def command(lab, agent, *calls, cwd=None, flags=None, env=None):
    """The command line that runs the agent through these calls. A string is a shell call."""
    words = [sys.executable, Path(__file__).with_name("scripted_model.py"), agent, "--bin", program(agent), "--json"]
    words += ["--home", lab.home, "--cwd", cwd or lab.worktree, "--timeout", _SECONDS]
    if agent in MORE_AGENTS:
        words += ["--env", f"PATH={TOOLS}/node22/bin:{lab.env['PATH']}"]
    for name, value in ({"XDG_RUNTIME_DIR": lab.env["XDG_RUNTIME_DIR"]} | (env or {})).items():
        words += ["--env", f"{name}={value}"]
    for call in calls:
        if isinstance(call, Write):
            words += ["--write", *call]
        else:
            words += ["--tool", call.name, json.dumps(call.input)] if isinstance(call, Tool) else ["--shell", call]
    return [*map(str, words), "--", *(USUAL_FLAGS.get(agent, ()) if flags is None else flags)]


def start(lab, agent, *calls, wrapper=(), **options):
    """`wrapper` is a command to run it under. Hand the process to `finish`."""
    argv = [*wrapper, *command(lab, agent, *calls, **options)]
    return lab.start(argv, options.get("cwd") or lab.worktree, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def finish(process):
    """The model's `results`, one for each call, the agent's own `output`, and its `requests` to the model."""
    stdout, stderr = process.communicate(timeout=_SECONDS + PATIENCE)
    assert process.returncode == 0, stderr.decode(errors="replace")
    return json.loads(stdout)


def drive(lab, agent, *calls, **options):
    """What the model got back for each call."""
    return finish(start(lab, agent, *calls, **options))["results"]
