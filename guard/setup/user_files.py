"""Edits files of the user's so that `guard uninstall` can leave them exactly as they were."""

import difflib
import json
import os
import stat
from contextlib import suppress

from guard.core.errors import GuardError
from guard.core.model.snapshot import MAX_TEXT_BYTES, digest_of, is_within
from guard.core.text.redact import escape, safe_text
from guard.store.folders import Folders
from guard.system.files import make_private_folder, read_or_empty, read_regular, remove_if_there, write_durably

# New contents by real path. None removes the file.
Files = dict[str, bytes | None]


def text_of(path: str) -> bytes | None:
    """Return the file's contents, or None if there is no such file."""
    return read_regular(path, MAX_TEXT_BYTES) if os.path.lexists(path) else None


def differing(files: Files) -> Files:
    return {path: text for path, text in files.items() if text != text_of(path)}


def from_home(path: str) -> str:
    """Return a real path with `~` for the home folder: people share their dotfiles between machines."""
    home = os.path.realpath(os.path.expanduser("~"))
    return "~" + path[len(home) :] if is_within(path, home) and home != "/" else path


def is_writable(path: str) -> bool:
    """Whether guard may write a file. One that its owner made read-only it may not, though it could replace it."""
    if os.path.exists(path) and not (os.access(path, os.W_OK) and mode_for(path) & stat.S_IWUSR):
        return False
    return os.access(_nearest_existing(os.path.dirname(path)), os.W_OK)


def edit_by_hand(path: str, text: bytes | None, why: str = "it is read-only") -> GuardError:
    """Say what the user has to change in a file that guard cannot write."""
    cause = f"guard may not write {escape(from_home(path))}: {why}."
    if text is None:
        return GuardError(cause, "Delete it yourself, or in the tool that owns it.")
    old, new = (os.fsdecode(each).expandtabs(4).splitlines() for each in (text_of(path) or b"", text))
    lines = ["Make this change yourself, or in the tool that owns the file, such as home-manager."]
    for change, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if change in ("delete", "replace"):
            lines += [f"Remove, from line {old_start + 1}:", *(f"    {safe_text(x)}" for x in old[old_start:old_end])]
        if change in ("insert", "replace"):
            place = f"after line {old_start}" if old_start else "at the top"
            lines += [f"Add, {place}:", *(f"    {safe_text(line)}" for line in new[new_start:new_end])]
    return GuardError(cause, "\n".join(lines))


def write_files(files: Files) -> dict[str, GuardError]:
    """Return those that could not be written. None stops another."""
    failed = {}
    for path, text in differing(files).items():
        try:
            if text is None:
                remove_if_there(path)
            else:
                write_durably(path, text, 0o755 if _is_new_script(path, text) else mode_for(path))
        except OSError as error:
            failed[path] = edit_by_hand(path, text, str(error.strerror).lower())
    return failed


def _is_new_script(path: str, text: bytes) -> bool:
    return text.startswith(b"#!") and not os.path.exists(path)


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
        """Keep the originals before `files` are written, and make their folders.

        `without_guard` is what taking guard out would leave.
        """
        for path, text in files.items():
            now = without_guard.get(path, text_of(path)), _nearest_existing(os.path.dirname(path))
            original, folder = self._load(path) or now
            record = [digest_of(text or b""), original if original is None else os.fsdecode(original), folder]
            write_durably(self._path(path), json.dumps(record).encode())
        # Where the whole global config is guarded, an approval writes it, and makes no folder.
        for path in files:
            with suppress(OSError):  # the write says why
                make_private_folder(os.path.dirname(path))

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
