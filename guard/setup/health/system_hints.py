"""What `guard doctor` knows of one operating system's ways to keep guard from working."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence

from guard.alerts.destinations import is_on_by_default
from guard.core.errors import GuardError
from guard.core.model.snapshot import Repo
from guard.core.text.redact import escape
from guard.store.heartbeat import read_heartbeat
from guard.store.store import Store
from guard.system.files import read_proc
from guard.system.paths import lies_within

# macOS lets a program read these only once the user has allowed it, and does not always ask for a LaunchAgent.
_PRIVATE_FOLDERS = (
    "~/Desktop", "~/Documents", "~/Downloads", "~/Library/CloudStorage", "~/Library/Mobile Documents", "/Volumes",
)  # fmt: skip
_APPARMOR_REMEDY = (
    "Allow them for bubblewrap alone: sudo apt install apparmor-profiles && "
    "sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
    "sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict"
)
_PROBE_SECONDS = 10


def how_to_end_polling() -> str:
    if sys.platform == "darwin":
        return "Close programs that watch many folders, or unprotect repositories that you no longer use."
    return "If the limit is inotify's, raise it with: sudo sysctl fs.inotify.max_user_watches=524288"


def private_folders(store: Store, repos: Sequence[Repo]) -> Iterator[GuardError]:
    """Warn of the folders that macOS may keep the service out of.

    A terminal may read them where the service may not. A watcher that runs and has no trouble there shows it may.
    """
    if sys.platform != "darwin":
        return
    heartbeat = read_heartbeat(store.folders) if store.watcher_is_running() else None
    suspects = [r for r in repos if not heartbeat or any(escape(r.path) in trouble for trouble in heartbeat.troubles)]
    for folder in _PRIVATE_FOLDERS:
        real = os.path.realpath(os.path.expanduser(folder))
        if inside := [repo.path for repo in suspects if lies_within(repo.git_dir, real)]:
            more = f" and {len(inside) - 1:,} more" if len(inside) > 1 else ""
            yield GuardError(
                f"macOS may keep the watcher's service out of {folder}, which holds {escape(inside[0])}{more}.",
                "Keep repositories elsewhere, as in ~/src. Or in System Settings > Privacy & Security, give Full Disk "
                f"Access to {escape(os.path.realpath(sys.executable))}, and with that to every script that it runs.",
            )


def notifications(store: Store) -> Iterator[GuardError]:
    """Warn that macOS may drop notifications.

    `osascript` succeeds whether or not anything is shown, so this matters while no other alert would arrive.
    """
    if sys.platform != "darwin":
        return
    settings = store.settings()
    kinds = {destination.type for destination in settings.alerts}
    if kinds | ({"desktop"} if is_on_by_default(settings) else set()) == {"desktop"}:
        yield GuardError(
            "Alerts go only to this Mac's screen, and macOS drops them unless Script Editor may notify.",
            'Run: guard alerts test. If nothing shows, run `display notification "hi"` in Script Editor, '
            "and allow it in System Settings > Notifications.",
        )


def apparmor() -> Iterator[GuardError]:
    """Ubuntu restricts user namespaces from 24.04 on. Whether a profile exempts bubblewrap is found by trying."""
    bubblewrap = shutil.which("bwrap", path=os.defpath)
    if not bubblewrap or read_proc("sys/kernel/apparmor_restrict_unprivileged_userns").strip() != b"1":
        return
    probe = [bubblewrap, "--unshare-user", "--ro-bind", "/", "/", "true"]
    try:
        if subprocess.run(probe, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PROBE_SECONDS).returncode:
            cause = "AppArmor denies bubblewrap user namespaces, so `guard run` cannot put an agent behind the wall."
            yield GuardError(cause, _APPARMOR_REMEDY)
    except subprocess.TimeoutExpired:
        return  # a denial is immediate
