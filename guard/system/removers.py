"""Finds a command that is deleting a folder."""

import os
from collections.abc import Sequence
from contextlib import suppress

from guard.system.files import has_proc, names_in
from guard.system.paths import folded, lies_within

# A program, and the words that make it delete what it is given.
_REMOVERS: dict[str, set[str]] = {"rm": set(), "grm": set(), "find": {"-delete"}, "git": {"worktree", "remove"}}


def is_being_emptied(folder: str) -> bool:
    """Whether a process has this folder, or one below it, open, as `rm -r` has."""
    if not has_proc():
        return _is_named_for_removal(folder)
    for pid in names_in("/proc"):
        if not pid.isdigit() or int(pid) == os.getpid():
            continue
        with suppress(OSError):  # the process has ended, or is another user's
            for fd in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):  # the file has been closed
                    link = f"/proc/{pid}/fd/{fd}"
                    if (os.readlink(link) + "/").startswith(folder + "/") and os.path.isdir(link):
                        return True
    return False


def _is_named_for_removal(folder: str) -> bool:
    # For a system that does not show which folders a process has open.
    import psutil  # slow to import

    for process in psutil.process_iter(["name"]):
        with suppress(psutil.Error, OSError):  # it has ended, or is another user's
            name = process.info["name"]
            if name in _REMOVERS and _REMOVERS[name] <= set(argv := process.cmdline()):
                paths = [word for word in argv[1:] if not word.startswith("-")]
                if _removes(paths, process.cwd(), folder):
                    return True
    return False


def _removes(paths: Sequence[str], working_folder: str, folder: str) -> bool:
    if any(lies_within(folder, os.path.realpath(os.path.join(working_folder, path))) for path in paths):
        return True
    # A relative path may no longer lead there: BSD's rm changes into what it empties, and git takes a bare name.
    names = {folded(os.path.basename(path.rstrip("/"))) for path in paths if not os.path.isabs(path)}
    candidates = folder.split("/")[1:] if lies_within(working_folder, folder) else [os.path.basename(folder)]
    return not names.isdisjoint(map(folded, candidates))
