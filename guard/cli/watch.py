import os
import signal
import threading

import click

from guard.engine.writers.trace_folder import remove_unread_traces
from guard.store.store import Store
from guard.system.interpreter import python_command


@click.command("watch", short_help="Run the watcher in the foreground.")
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text", help="Of the lines on stderr.")
def command(log_format: str) -> None:
    """Watch every protected repository, and alert on or revert changes as they happen.

    One watcher serves all of a user's repositories, and picks up `protect`, `accept` and `unprotect`.
    After an upgrade of guard, it takes up the new code by itself.

    \b
    Examples:
      guard watch
      guard watch --log-format json 2>> guard.jsonl
    """
    from guard.watcher.daemon import Watcher  # not for --help
    from guard.watcher.logs import Notifier, start_logging

    start_logging(log_format)
    environment = dict(os.environ)  # with the line to systemd, which the notifier takes out
    restart = [*python_command(), "watch", "--log-format", log_format]
    notifier = Notifier()
    watcher = Watcher(Store())
    was_told_to_end = threading.Event()

    def end(*_: object) -> None:
        was_told_to_end.set()
        watcher.stopping.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, end)
    watcher.run(on_ready=lambda: notifier.send("READY=1"), on_progress=lambda: notifier.send("WATCHDOG=1"))
    if watcher.is_upgrading and not was_told_to_end.is_set():
        notifier.send("WATCHDOG=1")
        # In the same process, so that a service manager, or whoever started it, still has its watcher.
        os.execve(restart[0], restart, environment)
    remove_unread_traces(watcher.store)
