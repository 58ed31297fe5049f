import os
import sys

import click

from guard.agents.dialects import neutral_reply, read_neutral_call
from guard.agents.hook import MAX_INPUT_BYTES, parse_input, remarks_on
from guard.agents.tool_call import Remarks
from guard.cli.common import print_json
from guard.core.errors import GuardError
from guard.core.text.redact import safe_text
from guard.store.store import Store


@click.command("hook", short_help="Judge a tool call for any agent harness.")
def command() -> int:
    """Read one tool call as JSON, and print the verdict. Run it before each call, and after each shell call.

    It exits 0 whatever the verdict. If it cannot judge, it allows the call and says why in "error".

    \b
    Example:
      echo '{"event": "before", "agent": "mine", "command": "git commit -n"}' | guard hook
    """
    try:
        call = read_neutral_call({"cwd": os.getcwd(), **parse_input(sys.stdin.buffer.read(MAX_INPUT_BYTES))})
    except (ValueError, RecursionError) as error:
        return _allow(f"The input is not a tool call: {safe_text(str(error))}. See: guard hook --help")
    try:
        print_json(neutral_reply(remarks_on(Store(), call, os.environ)))
    except (GuardError, OSError) as error:
        return _allow(error.cause if isinstance(error, GuardError) else safe_text(str(error)))
    return 0


def _allow(error: str) -> int:
    print_json({**neutral_reply(Remarks()), "error": error})
    return 0
