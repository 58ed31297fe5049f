"""Finds the command, and turns every failure into a message and an exit status."""

import gc
import importlib
import io
import os
import signal
import sys
from contextlib import suppress

import click

from guard import __version__
from guard.core.errors import GuardError, explained
from guard.core.text.redact import safe_text
from guard.system.terminal import Screen

# In the order that --help lists them. Each is imported only when it is needed.
_COMMANDS = (
    "install", "review", "audit", "protect", "verify", "diff", "restore", "accept", "allow", "pause", "resume",
    "status", "log", "doctor", "watch", "alerts", "key", "workspace", "run", "explain", "hook", "unprotect",
    "uninstall", "demo", "completion",
)  # fmt: skip
# A command is `command` in the module of its name. These have their own names, in another's module.
_MODULES = {"allow": "pause", "resume": "pause", "completion": "main"}

# Collecting garbage among the imports would add a sixth to `verify`.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_QUIET_COMMANDS = frozenset({"watch", "status", "log", "doctor", "diff", "demo", "audit"})


class _ClosedPipeError(Exception):
    """click would answer a closed pipe with status 1, which here means findings."""


class _LazyGroup(click.Group):
    """The `guard` command, which imports only the subcommand that is asked for."""

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise _ClosedPipeError from None

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"guard.cli.{_MODULES.get(cmd_name, cmd_name)}")
        command: click.Command = getattr(module, cmd_name if cmd_name in _MODULES else "command")
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="guard", message="%(prog)s %(version)s")
def cli() -> None:
    """Keep git's hooks and config as you approved them, whatever runs in your worktrees.

    \b
    Examples:
      guard demo                   see it work, in a scratch repository
      guard install                set everything up, with a few questions
      guard review                 settle what waits for you
      guard protect                approve this repository, and undo what you have not approved

    Exit status: 0 clean or done, 1 unapproved changes, 2 usage, 3 cannot check or do, 4 refused.
    """
    # A watcher takes the traces over, a shell that starts should not wait, and an audit writes nothing.
    if click.get_current_context().invoked_subcommand not in ("watch", "completion", "audit"):
        from guard.engine.writers.trace_folder import remove_unread_traces
        from guard.store.store import Store

        store = Store()
        remove_unread_traces(store)
        store.conceal_destinations()


@cli.command("completion", short_help="Print the completion script for a shell.")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes SHELL complete guard's commands and options.

    \b
    Examples:
      guard completion bash > ~/.local/share/bash-completion/completions/guard
      guard completion zsh >> ~/.zshrc
      guard completion fish > ~/.config/fish/completions/guard.fish
    """
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script is not None
    name = context.find_root().info_name or "guard"  # it is also installed as dotgit-guard
    Screen(sys.stdout).say(script(cli, {}, name, f"_{name}_COMPLETE".replace("-", "_").upper()).source())


def show_error(error: GuardError) -> None:
    screen = Screen(sys.stderr)
    screen.say(f"{screen.paint('guard:', 'red')} {error.cause}")
    if error.fix:
        screen.say(error.fix)


def _run() -> int:
    try:
        status = cli.main(
            standalone_mode=False, prog_name=None if "guard" in os.path.basename(sys.argv[0]) else "guard"
        )
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        return 128 + signal.SIGINT
    except _ClosedPipeError:
        return 128 + signal.SIGPIPE
    except GuardError as error:
        show_error(error)
        return error.status
    except OSError as error:
        show_error(explained(error))
    except Exception as error:
        # Python's own status for a crash is 1, which here means findings.
        if os.environ.get("GUARD_DEBUG"):
            sys.excepthook(type(error), error, error.__traceback__)
        show_error(GuardError(safe_text(f"Internal error: {error!r}"), "For details to report, set GUARD_DEBUG=1."))
    else:
        return status if isinstance(status, int) else 0
    return GuardError.status


def _send_queued_alerts() -> None:
    # With no watcher running, an approval or a refusal would otherwise wait for the next one.
    has_used_journal = "guard.store.journal" in sys.modules  # importing it to ask would slow a clean `verify`
    if has_used_journal and not _QUIET_COMMANDS.intersection(sys.argv[1:2]):
        from guard.alerts.outbox import send_soon
        from guard.store.store import Store

        send_soon(Store())


def main() -> None:
    if sys.argv[1:2] != ["watch"]:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    status = _run()
    _send_queued_alerts()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            print(end="", file=stream, flush=True)
    # Tearing the interpreter down is slow, and output that cannot be written would change the status.
    os._exit(status)
