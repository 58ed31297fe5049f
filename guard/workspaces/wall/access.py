"""What a confined command may write besides its clone, and what it must not even read or connect to."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

from guard.core.errors import RefusedError, UsageError
from guard.core.model.snapshot import Repo, is_within
from guard.core.records.settings import Settings
from guard.core.text.redact import escape
from guard.engine.inspection import user_baseline
from guard.git.surface import Surface
from guard.git.view import global_config_files
from guard.store.store import Store
from guard.system.files import read_or_empty
from guard.system.interpreter import PACKAGE_FOLDER

# A variable in a path stands for its default while it is unset.
_DEFAULTS = {
    "XDG_CACHE_HOME": "~/.cache", "XDG_CONFIG_HOME": "~/.config", "XDG_DATA_HOME": "~/.local/share",
    "XDG_STATE_HOME": "~/.local/state", "CARGO_HOME": "~/.cargo", "GOPATH": "~/go", "GRADLE_USER_HOME": "~/.gradle",
    "CLAUDE_CONFIG_DIR": "~/.claude", "CODEX_HOME": "~/.codex", "COPILOT_HOME": "~/.copilot", "GEMINI_CLI_HOME": "~",
    "QWEN_HOME": "~/.qwen", "KIMI_CODE_HOME": "~/.kimi-code", "PI_CODING_AGENT_DIR": "~/.pi/agent",
}  # fmt: skip
_CACHED = ("pip", "uv", "pypoetry", "yarn", "pnpm", "node", "deno", "go-build", "composer", "pre-commit", "prek")
# The first place of each is created if it is absent.
AGENT_PRESETS = {
    "claude": ("$CLAUDE_CONFIG_DIR", "~/.claude.json", "$XDG_CACHE_HOME/claude-cli-nodejs", "$XDG_STATE_HOME/claude"),
    "codex": ("$CODEX_HOME",),
    "gemini": ("$GEMINI_CLI_HOME/.gemini",),
    "copilot": ("$COPILOT_HOME",),
    "qwen": ("$QWEN_HOME",),
    "droid": ("~/.factory",),
    "kimi": ("$KIMI_CODE_HOME",),
    "pi": ("$PI_CODING_AGENT_DIR",),
    "cursor-agent": ("~/.cursor", "$XDG_CONFIG_HOME/cursor"),
    "aider": ("~/.aider",),
    "opencode": tuple(f"$XDG_{kind}_HOME/opencode" for kind in ("DATA", "STATE", "CACHE")),
    "amp": tuple(f"$XDG_{kind}_HOME/amp" for kind in ("DATA", "CACHE")),
    "goose": tuple(f"$XDG_{kind}_HOME/goose" for kind in ("DATA", "STATE")),
}
PRESETS = {
    "caches": (
        *(f"$XDG_CACHE_HOME/{tool}" for tool in _CACHED), "~/.npm", "$XDG_DATA_HOME/pnpm/store", "~/.yarn/berry/cache",
        "~/.bun/install/cache", "$CARGO_HOME/registry", "$CARGO_HOME/git", "$GOPATH/pkg", "~/.m2/repository",
        "$GRADLE_USER_HOME/caches", "$GRADLE_USER_HOME/wrapper", "~/.nuget/packages",
    ),
    "agents": tuple(place for places in AGENT_PRESETS.values() for place in places),
    **AGENT_PRESETS,
}  # fmt: skip

# Each leads to a service that runs commands outside the wall.
_SERVICE_VARIABLES = (
    "DBUS_SESSION_BUS_ADDRESS", "DBUS_STARTER_ADDRESS", "TMUX", "STY", "DOCKER_HOST", "NOTIFY_SOCKET", "DISPLAY",
    "WAYLAND_DISPLAY",
)  # fmt: skip
_SERVICE_FOLDERS = ("~/.docker/desktop", "~/.docker/run", "~/.screen")


def _expand(place: str) -> str:
    first, slash, rest = place.partition("/")
    if first.startswith("$"):
        first = os.environ.get(first[1:]) or _DEFAULTS[first[1:]]
    return os.path.realpath(os.path.expanduser(first + slash + rest))


def preset_in(word: str) -> str:
    """Return the preset that a word names, or "" if it is a path."""
    name = word.strip().lower()
    return name if name in PRESETS else ""


def existing_path(word: str, source: str) -> str:
    path = os.path.realpath(os.path.expanduser(word))
    if not word or not os.path.exists(path):
        fix = "Create it first."
        if "/" not in word and source != "--allow-read":
            fix += f" The presets are {', '.join(PRESETS)}."
        raise UsageError(f"{source} names {escape(word)}, which does not exist.", fix)
    return path


def writable_places(words: Iterable[str], source: str) -> Iterator[str]:
    for word in words:
        if preset := preset_in(word):
            places = [_expand(place) for place in PRESETS[preset]]
            if preset in AGENT_PRESETS:
                os.makedirs(places[0], 0o700, exist_ok=True)
            yield from filter(os.path.exists, places)
        elif source.startswith("--") or word.startswith(("/", "~")):
            yield existing_path(word, source)
        else:
            raise UsageError(
                f"{source} names {escape(word)}, which is neither a preset nor an absolute path.",
                f"Use one of {', '.join(PRESETS)}, or start it with / or ~. Then run: guard accept --settings",
            )


def require_outside_the_surface(store: Store, repo: Repo, writable: Iterable[str]) -> None:
    """Refuse a writable place that overlaps a guarded one. A read-only mount in it could be moved with its parent."""
    guarded = {repo.git_dir: "the repository's git directory"}
    guarded |= dict.fromkeys(global_config_files(), "your global git config")
    for baseline in filter(None, (store.baseline(repo.id), user_baseline(store))):
        # An agent has to write beside its settings. The watcher looks after those.
        places = Surface(baseline).places(with_agents=False)
        guarded = dict.fromkeys(places, "hooks or config that the repository uses") | guarded
    guarded |= dict.fromkeys((*store.folders, store.folders.settings_file), "guard's store or settings")
    guarded |= dict.fromkeys((PACKAGE_FOLDER, sys.executable, os.path.dirname(os.__file__)), "guard itself")
    for place in writable:
        for path, what in guarded.items():
            if any(is_within(each, place) or is_within(place, each) for each in (path, os.path.realpath(path))):
                raise RefusedError(
                    f"Writing to {escape(place)} would reach {what} ({escape(path)}).",
                    "Name a narrower folder with --allow-write, or in `allow_write` in the settings.",
                )


def hidden_variables(settings: Settings) -> set[str]:
    named = (name for alert in settings.alerts for name in (alert.url_env, alert.secret_env) if name)
    return {*_SERVICE_VARIABLES, *named}


def hidden_paths(store: Store, settings: Settings) -> set[str]:
    in_settings = (file for alert in settings.alerts for file in (alert.url_file, alert.secret_file) if file)
    paths = {
        *store.folders,
        store.folders.settings_file,  # it may be a link into a folder of dotfiles
        *(os.path.join(store.folders.config, os.path.expanduser(file)) for file in in_settings),
        f"{_gnupg_home()}/private-keys-v1.d",
        *_ssh_secrets(),
        *_SERVICE_FOLDERS,
        *_service_sockets(),
    }
    real = (os.path.realpath(os.path.expanduser(path)) for path in paths if path)
    return {path for path in real if os.path.exists(path) and not path.startswith(("/dev/", "/proc/"))}


def ssh_agent() -> set[str]:
    """Return the ssh agent's socket, which pushes and signs for the command without showing it a key."""
    named = os.environ.get("SSH_AUTH_SOCK", "")
    return {named, os.path.realpath(named)} if os.path.isabs(named) and Path(named).is_socket() else set()


def gpg_agent() -> dict[str, str]:
    """Return a substitute for each gpg agent's socket, which exports keys. The one meant for forwarding does not."""
    sockets = (f"{folder}/S.gpg-agent" for folder in (_gnupg_home(), f"/run/user/{os.getuid()}/gnupg"))
    return {
        path: f"{path}.extra" if os.path.exists(f"{path}.extra") else os.devnull
        for path in sockets
        if os.path.exists(path)
    }


def _gnupg_home() -> str:
    return os.path.realpath(os.path.expanduser(os.environ.get("GNUPGHOME") or "~/.gnupg"))


def _ssh_secrets() -> Iterator[str]:
    """Yield private keys under any name, and the sockets of open connections."""
    for folder, _, names in os.walk(os.path.expanduser("~/.ssh")):
        for path in (f"{folder}/{name}" for name in names):
            if Path(path).is_socket() or b"PRIVATE KEY-----" in read_or_empty(path, 1 << 16, follow=True):
                yield path


def _service_sockets() -> Iterator[str]:
    yield from map(unquote, re.findall(r"\bpath=([^,;]+)", os.environ.get("DBUS_SESSION_BUS_ADDRESS", "")))
    yield os.environ.get("TMUX", "").partition(",")[0]
    yield os.environ.get("DOCKER_HOST", "").partition("unix://")[2]
