"""What the agents run around their tool calls, as `python -m guard.agents.hook AGENT`.

The answer is JSON with status 0, always: on some agents any other status blocks the call or replaces its output.
"""

import gc
import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from typing import NamedTuple

from guard.agents.dialects import REPLIES, Json, caller_of, read_call
from guard.agents.tool_call import AgentCall, Remarks
from guard.core.errors import GuardError
from guard.core.text.redact import safe_text
from guard.store.store import Store

MAX_INPUT_BYTES = 64 << 20


class Answer(NamedTuple):
    """What a hook prints."""

    output: str = ""
    trouble: str = ""  # guard's own, for the agent's debug log


def answer(agent: str, raw: bytes, store: Store, environment: Mapping[str, str]) -> Answer:
    try:
        body = parse_input(raw)
        call = read_call(agent, body)
        remarks = remarks_on(store, call, environment) if call else Remarks()
        event = str(body.get("hook_event_name"))
        reply = REPLIES[caller_of(agent, body).reply]
        return Answer(json.dumps(reply(remarks, event)) + "\n" if any(remarks) else "")
    except Exception as error:
        # Trouble of guard's own must not stop the agent.
        return Answer(trouble=f"guard: {safe_text(repr(error)[:1000])}\n")


def passes_quietly(agent: str, raw: bytes, store: Store, environment: Mapping[str, str]) -> bool:
    """Whether `answer` would say nothing. If so the call has been noted, and otherwise nothing has been written."""
    call = read_call(agent, parse_input(raw))
    return call is None or _remarks_on(store, call, environment, only_if_quiet=True) is not None


def load_everything() -> None:
    """Import what a call otherwise loads only when it needs it."""
    for module in ("before_call", "after_call", "shell.script", "rules.shared", "rules.writes"):
        import_module(f"guard.agents.{module}")


def parse_input(raw: bytes) -> Json:
    body = json.loads(raw)
    if not isinstance(body, dict):
        raise ValueError("it must be a JSON object")
    return body


def _remarks_on(
    store: Store, call: AgentCall, environment: Mapping[str, str], *, only_if_quiet: bool
) -> Remarks | None:
    if not store.keys.exist():
        return Remarks()
    # Each half imports only what it needs, since this runs twice for every call.
    if call.moment == "before":
        from guard.agents.before_call import before_call

        return before_call(store, call, environment, only_if_quiet=only_if_quiet)
    from guard.agents.after_call import after_call

    return after_call(store, call, only_if_quiet=only_if_quiet)


def remarks_on(store: Store, call: AgentCall, environment: Mapping[str, str]) -> Remarks:
    remarks = _remarks_on(store, call, environment, only_if_quiet=False) or Remarks()
    if any(remarks) or "Only a person may approve" in call.output:
        from guard.alerts.outbox import send_soon

        with suppress(GuardError, OSError):  # the alerts wait for the watcher
            send_soon(store)
    return remarks


def main() -> None:
    if sys.argv[1:] == ["--check"]:
        load_everything()  # for `doctor`, which learns whether anything is missing
        return
    gc.disable()  # collecting among the imports takes longer than the rest
    said = answer("".join(sys.argv[1:2]), sys.stdin.buffer.read(MAX_INPUT_BYTES), Store(), os.environ)
    print(said.trouble, end="", file=sys.stderr, flush=True)
    print(said.output, end="", flush=True)
    os._exit(0)  # and so does tearing the interpreter down


if __name__ == "__main__":
    main()
