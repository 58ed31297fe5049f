"""What an agent's edit tool would do to the files, also in the patch format of Codex's models."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from guard.agents.shell.command import UNFORESEEN
from guard.agents.shell.planned_files import PlannedFiles


class Edit(NamedTuple):
    """Writes `new` in the place of `old`, or of the whole file. With no `new`, it removes the file."""

    path: str
    new: str | None
    old: str | None = None
    everywhere: bool = False
    moves_to: str = ""


def edits_in_patch(patch: str) -> Iterator[Edit]:
    parts = re.split(r"(?m)^[ \t]*\*\*\* (Add|Update|Delete) File: (.+)\n?", patch.replace("\r\n", "\n"))
    for verb, path, body in zip(parts[1::3], map(str.strip, parts[2::3]), parts[3::3], strict=True):
        if verb != "Update":
            yield Edit(path, _lines(body, "+") if verb == "Add" else None)
            continue
        for hunk in re.split(r"(?m)^@@.*\n", body):
            if (old := _lines(hunk, "- ")) != (new := _lines(hunk, "+ ")):
                yield Edit(path, new, old)
        if moved := re.match(r"\*\*\* Move to: (.+)", body):
            yield Edit(path, None, moves_to=moved[1].strip())


def _lines(hunk: str, marks: str) -> str:
    return "".join(f"{line[1:]}\n" for line in hunk.splitlines() if line[:1] in marks)


def plan_edit(files: PlannedFiles, folder: str, edit: Edit) -> None:
    path = files.resolve(folder, edit.path)
    if edit.new is None:
        if edit.moves_to:
            plan_edit(files, folder, Edit(edit.moves_to, files.read(path)))
        files.remove(files.resolve(folder, edit.path, follow=False))
        return
    files.make_folders(os.path.dirname(path))
    if not edit.old:
        files.write(path, edit.new, append=edit.old is not None)
    elif files.at(path):
        text = files.read(path)
        is_foreseeable = edit.old in text and (not edit.everywhere or text.count(edit.old) * len(edit.new) < 4 << 20)
        # Some tools also take a text that nearly matches.
        files.write(
            path, text.replace(edit.old, edit.new, -1 if edit.everywhere else 1) if is_foreseeable else UNFORESEEN
        )
