"""Edits files of the user's so that `guard uninstall` can leave them exactly as they were."""

import json
import os
import stat
from contextlib import suppress

from guard.core.errors import GuardError
from guard.core.model.snapshot import MAX_TEXT_BYTES, digest_of
from guard.core.text.redact import escape
from guard.store.folders import Folders
from guard.system.files import read_or_empty, read_regular, remove_if_there, write_durably

# New contents by real path. None removes the file.
Files = dict[str, bytes | None]


def text_of(path: str) -> bytes | None:
    """Return the file's contents, or None if there is no such file."""
    return read_regular(path, MAX_TEXT_BYTES) if os.path.lexists(path) else None


def differing(files: Files) -> Files:
    return {path: text for path, text in files.items() if text != text_of(path)}


def require_writable(files: Files) -> None:
    for path in files:
        if not os.access(_nearest_existing(os.path.dirname(path)), os.W_OK):
            fix = "If a tool such as home-manager owns it, make the change there; the manual lists what guard writes."
            raise GuardError(f"guard may not write {escape(path)}, so nothing was changed.", fix)


def write_files(files: Files) -> None:
    for path, text in files.items():
        if text is None:
            remove_if_there(path)
        else:
            write_durably(path, text, mode_for(path))


def mode_for(path: str) -> int:
    return stat.S_IMODE(os.stat(path).st_mode) if os.path.exists(path) else 0o644


def _nearest_existing(folder: str) -> str:
    return folder if os.path.isdir(folder) else _nearest_existing(os.path.dirname(folder))


class Originals:
    """What each file was before guard first edited it, good for as long as nobody else has."""

    def __init__(self, folders: Folders) -> None:
        self._folder = f"{folders.data}/originals"

    def _path(self, path: str) -> str:
        return f"{self._folder}/{digest_of(os.fsencode(path))[:24]}.json"

    def _load(self, path: str) -> tuple[bytes | None, str] | None:
        """Return the original text, and the folder that was there already."""
        with suppress(ValueError, TypeError):
            written, original, folder = json.loads(read_or_empty(self._path(path), MAX_TEXT_BYTES * 8))
            if written == digest_of(text_of(path) or b""):
                return original if original is None else os.fsencode(original), folder
        return None

    def remember(self, files: Files, without_guard: Files) -> None:
        """Before `files` are written. `without_guard` is what taking guard out of them would leave."""
        for path, text in files.items():
            now = without_guard.get(path, text_of(path)), _nearest_existing(os.path.dirname(path))
            original, folder = self._load(path) or now
            record = [digest_of(text or b""), original if original is None else os.fsdecode(original), folder]
            write_durably(self._path(path), json.dumps(record).encode())

    def restoring(self, without_guard: Files) -> tuple[Files, list[str]]:
        """Return the files to write, and the folders that guard made for them, innermost first."""
        files, folders = dict(without_guard), []
        for path in without_guard:
            if known := self._load(path):
                files[path], existing_folder = known
                folder = os.path.dirname(path)
                while len(folder) > len(existing_folder):
                    folders.append(folder)
                    folder = os.path.dirname(folder)
        return files, sorted(folders, reverse=True)

    def forget(self, files: Files) -> None:
        for path in files:
            remove_if_there(self._path(path))
