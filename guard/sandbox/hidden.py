"""What a confined command must not even read or connect to. A read-only mount stops neither."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote

from guard.core.records.settings import Settings
from guard.store.store import Store
from guard.system.files import read_or_empty

# Each leads to a service that runs commands outside the wall.
_SERVICE_VARIABLES = (
    "DBUS_SESSION_BUS_ADDRESS", "DBUS_STARTER_ADDRESS", "TMUX", "STY", "DOCKER_HOST", "NOTIFY_SOCKET", "DISPLAY",
    "WAYLAND_DISPLAY",
)  # fmt: skip
_SERVICE_FOLDERS = ("~/.docker/desktop", "~/.docker/run", "~/.screen")


def hidden_variables(settings: Settings) -> set[str]:
    named = (name for alert in settings.alerts for name in (alert.url_env, alert.secret_env) if name)
    return {*_SERVICE_VARIABLES, *named}


def hidden_paths(store: Store, settings: Settings, environment: Mapping[str, str]) -> set[str]:
    in_settings = (file for alert in settings.alerts for file in (alert.url_file, alert.secret_file) if file)
    paths = {
        *store.folders,
        store.folders.settings_file,  # it may be a link into a folder of dotfiles
        *(os.path.join(store.folders.config, os.path.expanduser(file)) for file in in_settings),
        f"{_gnupg_home()}/private-keys-v1.d",
        *_ssh_secrets(),
        *_SERVICE_FOLDERS,
        *_service_sockets(environment),
    }
    real = (os.path.realpath(os.path.expanduser(path)) for path in paths if path)
    return {path for path in real if os.path.exists(path) and not path.startswith(("/dev/", "/proc/"))}


def ssh_agent() -> set[str]:
    """Its socket, which pushes and signs for the command without showing it a key."""
    named = os.environ.get("SSH_AUTH_SOCK", "")
    return {named, os.path.realpath(named)} if os.path.isabs(named) and Path(named).is_socket() else set()


def gpg_agent() -> dict[str, str]:
    """Its usual socket also exports keys. The one meant for forwarding does not, and takes its place."""
    sockets = (f"{folder}/S.gpg-agent" for folder in (_gnupg_home(), f"/run/user/{os.getuid()}/gnupg"))
    return {
        path: f"{path}.extra" if os.path.exists(f"{path}.extra") else os.devnull
        for path in sockets
        if os.path.exists(path)
    }


def _gnupg_home() -> str:
    return os.path.realpath(os.path.expanduser(os.environ.get("GNUPGHOME") or "~/.gnupg"))


def _ssh_secrets() -> Iterator[str]:
    """Private keys under any name, and the sockets of open connections."""
    for folder, _, names in os.walk(os.path.expanduser("~/.ssh")):
        for path in (f"{folder}/{name}" for name in names):
            if Path(path).is_socket() or b"PRIVATE KEY-----" in read_or_empty(path, 1 << 16, follow=True):
                yield path


def _service_sockets(environment: Mapping[str, str]) -> Iterator[str]:
    yield from map(unquote, re.findall(r"\bpath=([^,;]+)", environment.get("DBUS_SESSION_BUS_ADDRESS", "")))
    yield environment.get("TMUX", "").partition(",")[0]
    yield environment.get("DOCKER_HOST", "").partition("unix://")[2]


def has_abstract_bus(environment: Mapping[str, str]) -> bool:
    """Such a socket has no file to hide."""
    return "abstract=" in environment.get("DBUS_SESSION_BUS_ADDRESS", "")
