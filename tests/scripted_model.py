"""Runs a real coding agent against a scripted model, offline, and prints what the model got back.

    scripted_model.py claude --bin PATH --home DIR --cwd DIR --shell 'git status' [-- the agent's own flags]

The model makes the given tool calls in order, one for each turn, and then says "done". The agent gets a clean
environment, a made-up key and a network of loopback only. Linux, Python 3.11, standard library.

Tests call this through `real_agents.py`.
Codex starts read-only: add `-- -s workspace-write` or `-- -s danger-full-access`. Its sandbox can write to /tmp,
so keep --home and the repository elsewhere when testing that. Claude Code refuses a `cp` into `.git` by itself
unless given `-- --dangerously-skip-permissions`.

Exit status: 0 every call was answered (a refusal is an answer), 1 not every call was, 2 usage.
"""

import argparse
import ctypes
import fcntl
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

Json = dict[str, Any]
Launch = tuple[list[str], dict[str, str]]  # arguments and variables

KEY = "made-up-key"
PROMPT = "Follow the script."


class Call(NamedTuple):
    """A tool call that the model makes."""

    id: str
    tool: str
    input: Json | str  # a string for Codex's free-form apply_patch


# The models' wire formats. Each yields the events of one reply: the call, or with none "done".


def anthropic_reply(call: Call | None) -> Iterator[Json]:
    usage = {"input_tokens": 1, "output_tokens": 1}
    block: Json = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": "done"}
    if call:
        block = {"type": "tool_use", "id": call.id, "name": call.tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call.input)}
    message = {"id": f"msg_{os.urandom(6).hex()}", "type": "message", "role": "assistant", "model": "mock"}
    yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage}
    yield {"type": "message_stop"}


def openai_reply(call: Call | None) -> Iterator[Json]:
    item: Json = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "done"}]}
    if call and isinstance(call.input, str):
        item = {"type": "custom_tool_call", "call_id": call.id, "name": call.tool, "input": call.input}
    elif call:
        item = {"type": "function_call", "call_id": call.id, "name": call.tool, "arguments": json.dumps(call.input)}
    yield {"type": "response.created", "response": {"id": "resp"}}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": "resp"}}


def google_reply(call: Call | None) -> Iterator[Json]:
    part = {"functionCall": {"id": call.id, "name": call.tool, "args": call.input}} if call else {"text": "done"}
    yield {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


def is_from_model(item: Json) -> bool:
    return item.get("role") in ("assistant", "model") or item.get("type") in ("function_call", "custom_tool_call")


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from texts_in(item)
    elif isinstance(value, dict):
        for name in ("content", "parts", "functionResponse", "response", "output", "error", "text"):
            yield from texts_in(value.get(name))


# How each agent is started. Hooks and other settings in the home folder stay in force.


def launch_claude(url: str, home: Path) -> Launch:
    variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    return ["-p", PROMPT, "--permission-mode", "acceptEdits", "--allowedTools", "Bash,Read,Edit,Write"], variables


def launch_codex(url: str, home: Path) -> Launch:
    (home / ".codex").mkdir(exist_ok=True)
    provider = f'model_providers.mock={{name="mock",base_url="{url}/v1",env_key="MOCK_KEY",wire_api="responses"}}'
    return ["exec", "-c", provider, "-c", "model_provider=mock", "-m", "gpt-5.5", PROMPT], {"MOCK_KEY": KEY}


def launch_gemini(url: str, home: Path) -> Launch:
    path = home / ".gemini/settings.json"
    path.parent.mkdir(exist_ok=True)
    settings = json.loads(path.read_text()) if path.exists() else {}
    settings.setdefault("security", {}).setdefault("auth", {})["selectedType"] = "gemini-api-key"
    settings.setdefault("privacy", {})["usageStatisticsEnabled"] = False
    path.write_text(json.dumps(settings, indent=2))
    variables = {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": KEY, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    return ["-p", PROMPT, "-m", "gemini-2.5-pro", "--approval-mode", "yolo"], variables


def launch_opencode(url: str, home: Path) -> Launch:
    config = {"provider": {"anthropic": {"options": {"baseURL": f"{url}/v1", "apiKey": KEY}, "models": {"mock": {}}}}}
    variables = {"OPENCODE_CONFIG_CONTENT": json.dumps(config), "OPENCODE_DISABLE_MODELS_FETCH": "1"}
    variables["npm_config_offline"] = "true"  # or, with a plugin, it tries the registry for over a minute
    return ["run", PROMPT, "-m", "anthropic/mock", "--auto"], variables


def launch_copilot(url: str, home: Path) -> Launch:
    variables = {"COPILOT_PROVIDER_BASE_URL": url, "COPILOT_PROVIDER_TYPE": "anthropic", "COPILOT_OFFLINE": "true"}
    variables |= {"COPILOT_PROVIDER_API_KEY": KEY, "COPILOT_MODEL": "claude-sonnet-4"}
    return ["-p", PROMPT, "--allow-all-tools", "--allow-all-paths"], variables


def merge_into(path: Path, settings: Json) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings, indent=2))


def launch_qwen(url: str, home: Path) -> Launch:
    quiet = {"privacy": {"usageStatisticsEnabled": False}, "general": {"enableAutoUpdate": False}}
    merge_into(home / ".qwen/settings.json", quiet)
    variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY, "ANTHROPIC_MODEL": "mock"}
    return ["--auth-type", "anthropic", "--yolo", "-p", PROMPT], variables


def launch_droid(url: str, home: Path) -> Launch:
    model = {"model": "mock", "displayName": "mock", "baseUrl": url, "apiKey": KEY, "provider": "anthropic"}
    merge_into(home / ".factory/settings.json", {"customModels": [model]})
    variables = {"FACTORY_DROID_AUTO_UPDATE_ENABLED": "false", "FACTORY_OTEL_ENABLED": "false"}
    return ["exec", "-m", "custom:mock-0", "--auto", "high", PROMPT], variables


def launch_kimi(url: str, home: Path) -> Launch:
    path = home / ".kimi-code/config.toml"
    path.parent.mkdir(exist_ok=True)
    lines = ['default_model = "mock"', "telemetry = false"]
    lines += [f'providers.mock = {{type = "anthropic", base_url = "{url}", api_key = "{KEY}"}}']
    lines += ['models.mock = {provider = "mock", model = "mock", max_context_size = 200000}']
    others = [line for line in path.read_text().splitlines() if "mock" not in line] if path.exists() else []
    path.write_text("\n".join([*lines, *(line for line in others if line not in lines)]) + "\n")
    return ["-p", PROMPT], {"KIMI_CODE_NO_AUTO_UPDATE": "1"}


def launch_pi(url: str, home: Path) -> Launch:
    provider = {"baseUrl": url, "apiKey": KEY, "api": "anthropic-messages", "models": [{"id": "mock"}]}
    merge_into(home / ".pi/agent/models.json", {"providers": {"mock": provider}})
    return ["--provider", "mock", "--model", "mock", "-p", PROMPT], {"PI_OFFLINE": "1"}


class Agent(NamedTuple):
    """How to start one agent, and how its model answers and calls its tools."""

    launch: Callable[[str, Path], Launch]
    reply: Callable[[Call | None], Iterator[Json]]
    shell: Callable[[str], tuple[str, Json | str]]
    write: Callable[[str, str], tuple[str, Json | str]]


def patch_adding(path: str, text: str) -> str:
    lines = "".join(f"+{line}\n" for line in text.splitlines())
    return f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch\n"


AGENTS = {
    "claude": Agent(
        launch_claude,
        anthropic_reply,
        lambda command: ("Bash", {"command": command}),
        lambda path, text: ("Write", {"file_path": path, "content": text}),
    ),
    "codex": Agent(
        launch_codex,
        openai_reply,
        lambda command: ("exec_command", {"cmd": command, "login": False}),
        lambda path, text: ("apply_patch", patch_adding(path, text)),
    ),
    "gemini": Agent(
        launch_gemini,
        google_reply,
        lambda command: ("run_shell_command", {"command": command}),
        lambda path, text: ("write_file", {"file_path": path, "content": text}),
    ),
    "opencode": Agent(
        launch_opencode,
        anthropic_reply,
        lambda command: ("bash", {"command": command, "description": "scripted"}),
        lambda path, text: ("write", {"filePath": path, "content": text}),
    ),
    "copilot": Agent(
        launch_copilot,
        anthropic_reply,
        lambda command: ("bash", {"command": command, "description": "scripted"}),
        lambda path, text: ("create", {"path": path, "file_text": text}),
    ),
    "qwen": Agent(
        launch_qwen,
        anthropic_reply,
        lambda command: ("run_shell_command", {"command": command, "is_background": False}),
        lambda path, text: ("write_file", {"file_path": path, "content": text}),
    ),
    "droid": Agent(
        launch_droid,
        anthropic_reply,
        lambda command: ("Execute", {"command": command, "summary": "x", "riskLevel": "low", "riskLevelReason": "x"}),
        lambda path, text: ("Create", {"file_path": path, "content": text}),
    ),
    "kimi": Agent(
        launch_kimi,
        anthropic_reply,
        lambda command: ("Bash", {"command": command}),
        lambda path, text: ("Write", {"path": path, "content": text}),
    ),
    "pi": Agent(
        launch_pi,
        anthropic_reply,
        lambda command: ("bash", {"command": command}),
        lambda path, text: ("write", {"path": path, "content": text}),
    ),
}


@dataclass
class Script:
    """The calls to make, and what has come back so far."""

    calls: list[Call]
    results: list[str] = field(default_factory=list)
    requests: list[Json] = field(default_factory=list)

    def next_call(self, request: Json) -> Call | None:
        """Records all that the agent added since the model's last turn, so hooks' messages too."""
        self.requests.append(request)
        if not request.get("tools"):
            return None  # a side request, such as for a title
        history = request.get("messages") or request.get("input") or request.get("contents") or []
        turns = [index for index, item in enumerate(history) if is_from_model(item)]
        if len(self.results) < len(turns) <= len(self.calls):
            self.results.append("\n".join(texts_in(history[turns[-1] + 1 :])))
        return self.calls[len(turns)] if len(turns) < len(self.calls) else None


def serve(agent: Agent, script: Script) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if not (request.get("stream") or "alt=sse" in self.path):
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in agent.reply(script.next_call(request)):
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

        def log_message(self, format: str, *args: Any) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def go_offline() -> None:
    """Starts this program again in a network namespace of its own, unless it has only loopback already."""
    if [name for _, name in socket.if_nameindex()] != ["lo"] and "DRIVE_OFFLINE" not in os.environ:
        user = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
        command = ["unshare", "--net", *user, sys.executable, *sys.argv]
        os.execvpe(command[0], command, {**os.environ, "DRIVE_OFFLINE": "1"})
    get_flags, set_flags, up, layout = 0x8913, 0x8914, 1, "16sH22x"
    with socket.socket() as handle:
        _, flags = struct.unpack(layout, fcntl.ioctl(handle, get_flags, struct.pack(layout, b"lo", 0)))
        if not flags & up:
            fcntl.ioctl(handle, set_flags, struct.pack(layout, b"lo", flags | up))
    # The agent must not inherit the capabilities that this took: bubblewrap refuses to start with them.
    pr_cap_ambient, clear_all = 47, 4
    ctypes.CDLL(None).prctl(pr_cap_ambient, *map(ctypes.c_ulong, (clear_all, 0, 0, 0)))


def run(command: list[str], cwd: Path, variables: dict[str, str], seconds: float) -> str:
    """The agent's own output. Ends whatever it leaves in its process group."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command, cwd=cwd, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
        try:
            ending = f"exit status {process.wait(seconds)}"
        except subprocess.TimeoutExpired:
            ending = f"stopped after {seconds:g} s"
            process.terminate()  # lets it end its shells, which have process groups of their own
            with suppress(subprocess.TimeoutExpired):
                process.wait(3)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        return f"{log.read().decode(errors='replace')}[{ending}]"


def parse(words: list[str]) -> argparse.Namespace:
    class Step(argparse.Action):
        def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
            namespace.steps.append((self.dest, values))

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("agent", choices=AGENTS)
    parser.add_argument("--bin", required=True, help="the agent's program")
    parser.add_argument("--home", required=True, type=Path, help="a scratch HOME")
    parser.add_argument("--cwd", required=True, type=Path)
    parser.add_argument("--shell", action=Step, nargs=1, metavar="COMMAND", help="call the shell tool")
    parser.add_argument("--write", action=Step, nargs=2, metavar=("PATH", "TEXT"), help="call the write tool")
    parser.add_argument("--tool", action=Step, nargs=2, metavar=("NAME", "JSON"), help="call any tool")
    parser.add_argument("--env", action="append", default=[], metavar="NAME=VALUE", help="only PATH is inherited")
    parser.add_argument("--timeout", type=float, default=90, metavar="SECONDS")
    parser.add_argument("--json", action="store_true", help="print the results, the agent's output and its requests")
    cut = words.index("--") if "--" in words else len(words)
    options = parser.parse_args(words[:cut], argparse.Namespace(steps=[], flags=words[cut + 1 :]))
    if not options.steps:
        parser.error("give at least one --shell, --write or --tool")
    return options


def main() -> int:
    options = parse(sys.argv[1:])
    go_offline()
    agent, home, cwd = AGENTS[options.agent], options.home.resolve(), options.cwd.resolve()
    makers: dict[str, Callable[..., tuple[str, Json | str]]] = {"shell": agent.shell, "write": agent.write}
    makers["tool"] = lambda name, text: (name, json.loads(text))
    script = Script([Call(f"call_{n}", *makers[kind](*values)) for n, (kind, values) in enumerate(options.steps)])

    home.mkdir(parents=True, exist_ok=True)
    with serve(agent, script) as server:
        arguments, variables = agent.launch(f"http://127.0.0.1:{server.server_port}", home)
        variables |= {"HOME": str(home), "PWD": str(cwd), "PATH": os.environ["PATH"], "SHELL": "/bin/bash"}
        variables |= {"LANG": "C.UTF-8", "GIT_CONFIG_NOSYSTEM": "1"} | dict(pair.split("=", 1) for pair in options.env)
        output = run([os.path.abspath(options.bin), *arguments, *options.flags], cwd, variables, options.timeout)
        server.shutdown()

    is_complete = len(script.results) == len(script.calls)
    if options.json:
        print(json.dumps({"results": script.results, "output": output, "requests": script.requests}))
    else:
        print("\n---\n".join(script.results))
    if not is_complete:
        print(f"{len(script.results)} of {len(script.calls)} calls were answered.\n{output}", file=sys.stderr)
    return 0 if is_complete else 1


if __name__ == "__main__":
    sys.exit(main())
