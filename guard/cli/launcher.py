"""What a launcher runs, with the agent's program and its arguments.

Unlike `guard run`, this refuses nothing and builds no wall: whoever types an agent's name gets the agent.
"""

import os
import sys


def _say(line: str) -> None:
    print(f"guard: {line}", file=sys.stderr, flush=True)


def main(command: list[str]) -> int:
    from guard.core.errors import GuardError
    from guard.system.stand_in import become

    try:
        from guard.store.store import Store
        from guard.workspaces.launch import Request, launch_by_name

        store, request = Store(), Request(command)
    except (ImportError, OSError, GuardError) as error:
        _say(f"{os.path.basename(command[0])} is not fenced, because guard does not start: {error!r}")
        return become(command, dict(os.environ))
    try:
        return launch_by_name(store, request, _say)
    except GuardError as error:  # the agent may have begun, so it is not started again
        _say(f"{error.cause} {error.fix}")
        return error.status


if __name__ == "__main__" and sys.argv[1:]:
    sys.exit(main(sys.argv[1:]))
