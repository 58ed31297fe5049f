"""Names a path by its file system, so that it is the same through any bind mount or mount namespace."""

import os
import re
from typing import NamedTuple

from guard.core.model.snapshot import is_within
from guard.system.files import read_proc


class Mounts(NamedTuple):
    """What one process has mounted. Empty without /proc, where a path then stands for itself."""

    roots: dict[str, str]  # by mount point: the device, and the folder of it that is mounted there

    @classmethod
    def of(cls, pid: int) -> "Mounts":
        rows = (line.split(b" ") for line in read_proc(f"{pid}/mountinfo").splitlines())
        return cls({_unescaped(row[4]): f"/{row[2].decode()}{_unescaped(row[3])}".rstrip("/") for row in rows})

    def source_of(self, path: str) -> str:
        point = max((point for point in self.roots if is_within(path, point)), key=len, default=None)
        return path if point is None else self.roots[point] + path[len(point.rstrip("/")) :].rstrip("/")


def _unescaped(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field))
