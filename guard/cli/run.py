import os

import click

from guard.cli.common import err
from guard.core.errors import UsageError
from guard.setup.launchers import path_without_launchers
from guard.store.store import Store
from guard.workspaces.launch import Request, launch


@click.command("run", short_help="Run an agent in a workspace.", context_settings={"allow_interspersed_args": False})
@click.option(
    "--fence/--no-fence",
    default=None,
    help="Keep harmful writes to hooks and config from landing (Linux). The setting run.fence is the default.",
)
@click.option("--read-only", is_flag=True, help="Confine it so that it cannot write here either. Takes no turn.")
@click.option("--wait", is_flag=True, help="Queue for the turn instead of being refused.")
@click.option(
    "--allow-write",
    multiple=True,
    metavar="PATH|PRESET",
    help="Also let it write there. Presets: caches, agents, or one agent such as claude or codex.",
)
@click.option("--allow-read", multiple=True, metavar="PATH", help="Show it a hidden key, socket or file in /tmp.")
@click.option("--unconfined", is_flag=True, help="Do without the wall. `guard status` counts this.")
@click.argument("words", metavar="-- CMD [ARG]...", nargs=-1, type=click.UNPROCESSED)
def command(
    words: tuple[str, ...],
    read_only: bool,
    wait: bool,
    allow_write: tuple[str, ...],
    allow_read: tuple[str, ...],
    unconfined: bool,
    fence: bool | None,
) -> int:
    """Run CMD as an agent, in the workspace that you stand in. Its terminal, signals and exit status pass through.

    With --fence, which works in any folder, a harmful write to git's hooks and config fails, and git
    works as ever. In a clone, or with --read-only, CMD is confined instead: it can
    write only to the clone, a private /tmp and what you allow.

    \b
    Examples:
      guard run --fence -- claude
      guard run --allow-write claude --allow-write caches -- claude
      guard run --wait -- codex exec "fix the login test"
      guard run --read-only -- ./review.sh
    """
    if not words or not words[0]:
        raise UsageError("There is no command to run.", "Give it after two hyphens, as in: guard run -- claude")
    store = Store()
    # A launcher would fence what --no-fence is to leave alone, and the wall hides it.
    os.environ["PATH"] = path_without_launchers(store.folders)
    request = Request(list(words), read_only, wait, unconfined, allow_write, allow_read, fence)
    return launch(store, request, lambda line: err.say(f"guard: {line}", "dim"))
