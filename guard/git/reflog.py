"""The latest lines of a HEAD's reflog, read from its file. A reftable repository has none."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from guard.system.files import open_regular

_TAIL_BYTES = 16 << 10


class Line(NamedTuple):
    """One entry of a reflog."""

    offset: int  # tells equal lines apart
    time: int
    reason: str


def reflog_path(git_dir: str) -> str:
    return f"{git_dir}/logs/HEAD"


def latest_lines(git_dir: str) -> list[Line]:
    with suppress(OSError), open_regular(reflog_path(git_dir)) as file:
        start = file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
        found = re.finditer(rb"> (\d{1,12}) [+-]\d{4}\t(.*)", file.read(_TAIL_BYTES))
        return [Line(start + line.start(), int(line[1]), os.fsdecode(line[2])) for line in found]
    return []
