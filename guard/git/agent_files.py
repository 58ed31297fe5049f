"""Finds agents' settings files, and reads their guarded parts."""

import os
from collections.abc import Iterator

from guard.core.config.agent_parts import MAX_SETTINGS_BYTES, UNREADABLE, Parts, parts_in
from guard.core.config.agent_table import KNOWN_AGENTS, PROJECT_FILES, KnownAgent
from guard.core.model.snapshot import is_within
from guard.git.overlay import Overlay

# A file at a checkout's top stands for itself, so that nothing else there is of interest.
_PROJECT_FOLDERS = tuple(dict.fromkeys(os.path.dirname(name) or name for name in PROJECT_FILES))
# How a path in a checkout ends if a write to it can change an agent's settings.
PROJECT_ENDINGS = tuple(f"/{name}" for name in (*PROJECT_FILES, *_PROJECT_FOLDERS))


def user_files(agent: KnownAgent) -> list[str]:
    """Return an agent's settings files as it names them, links and all. The first takes guard's hooks."""
    named = os.environ.get(agent.variable)
    home = os.path.realpath(os.path.expanduser("~"))
    folder = os.path.abspath(named) if named else home + agent.folder.removeprefix("~")
    return [os.path.join(folder, name) for name in (agent.file, *agent.other_files)]


def all_user_files() -> Iterator[str]:
    return (path for agent in KNOWN_AGENTS.values() for path in user_files(agent))


def project_folders(checkout: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each folder in which a checkout may have settings, and their paths."""
    for folder in _PROJECT_FOLDERS:
        yield f"{checkout}/{folder}", [f"{checkout}/{name}" for name in PROJECT_FILES if is_within(name, folder)]


def where_it_leads(path: str, overlay: Overlay) -> str:
    """Return the real path of a file, also through links that have not landed yet."""
    folder, name = os.path.split(path)
    if not overlay.is_folder(folder) or not overlay.is_supposed(folder):
        folder = overlay.real_path(folder)
    path = os.path.join(folder, name)
    return overlay.real_path(path) if overlay.link_text(path) else path


def read_parts(path: str, overlay: Overlay | None = None, real: str = "") -> Parts:
    """Return what the agent would find under this name. `real` is where that leads, if the caller knows."""
    overlay, contents = overlay or Overlay(), dict[str, bytes]()
    entry = overlay.entry(real or where_it_leads(path, overlay), "info", "", contents)
    if entry is None or entry.kind in ("folder", "device"):  # a sandbox mounts /dev/null there
        return frozenset()
    is_read = entry.digest in contents and entry.size <= MAX_SETTINGS_BYTES
    return parts_in(path, contents[entry.digest]) if is_read else frozenset({UNREADABLE})
