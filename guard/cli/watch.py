import signal

import click

from guard.store.store import Store


@click.command("watch", short_help="Run the watcher in the foreground.")
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text", help="Of the lines on stderr.")
def command(log_format: str) -> None:
    """Watch every protected repository, and alert on or revert changes as they happen.

    One watcher serves all of a user's repositories, and picks up `protect`, `accept` and `unprotect`.

    \b
    Examples:
      guard watch
      guard watch --log-format json 2>> guard.jsonl
    """
    from guard.watcher.daemon import Watcher  # not for --help
    from guard.watcher.logs import Notifier, start_logging

    start_logging(log_format)
    notifier = Notifier()
    watcher = Watcher(Store())
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: watcher.stopping.set())
    watcher.run(on_ready=lambda: notifier.send("READY=1"), on_progress=lambda: notifier.send("WATCHDOG=1"))
