"""What the watcher last said of itself. Whether one is running is told by its lock, not by this."""

import json
import time
from typing import NamedTuple

from guard.core.errors import GuardError
from guard.core.text.redact import escape
from guard.store.clock import seconds_of
from guard.store.folders import Folders
from guard.store.store import Store
from guard.system.files import read_or_empty, write_durably


class Heartbeat(NamedTuple):
    """The watcher's last report on itself."""

    pid: int
    time: float
    stopped: bool
    polled: dict[str, str]  # repositories without watches, and why
    troubles: list[str]
    package: str = ""  # the folder of the code whose upgrades it takes up; empty for a release that took up none

    def was_before_boot(self) -> bool:
        return self.time < _boot_time()


def _boot_time() -> float:
    import psutil

    return psutil.boot_time()


def write_heartbeat(folders: Folders, heartbeat: Heartbeat) -> None:
    write_durably(f"{folders.state}/watcher.json", json.dumps(heartbeat._asdict()).encode())


def read_heartbeat(folders: Folders) -> Heartbeat | None:
    try:
        said = json.loads(read_or_empty(f"{folders.state}/watcher.json", 16 << 20))
        polled = {escape(path): escape(why) for path, why in said["polled"].items()}
        troubles = [escape(trouble) for trouble in said["troubles"]]
        package = str(said.get("package", ""))
        return Heartbeat(int(said["pid"]), float(said["time"]), bool(said["stopped"]), polled, troubles, package)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        return None


def older_watcher(store: Store) -> GuardError | None:
    """Return the trouble with a running watcher of a release that takes up no upgrades."""
    heartbeat = read_heartbeat(store.folders)
    if heartbeat is None or heartbeat.package or heartbeat.stopped or not store.watcher_is_running():
        return None
    cause = "The watcher was started by an older guard. It reverts nothing in a repository after a new approval there."
    return GuardError(cause, "Run: guard install")


def seconds_without_watcher(store: Store) -> float:
    """Return the seconds since a watcher was last heard of or, if none ever ran, since guard was first used."""
    if last := read_heartbeat(store.folders):
        # A machine that is switched off needs no watcher.
        return max(0, time.time() - max(last.time, _boot_time()))
    return max(0, time.time() - seconds_of(store.keys.keyring().generations[0].time)) if store.keys.exist() else 0
