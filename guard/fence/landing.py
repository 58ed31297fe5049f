"""Makes a write that was held back and has passed, as its program would have made it."""

import os
import stat

from guard.fence.copies import content_at
from guard.git.disk import Disk, Write, Writes
from guard.system.files import remove_if_there


def write_at(path: str) -> Write | None:
    """What stands at a path now."""
    try:
        info = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    mode = stat.S_IMODE(info.st_mode)
    if stat.S_ISLNK(info.st_mode):
        return Write(link=os.readlink(path))
    if stat.S_ISREG(info.st_mode):
        return Write(content_at(path), mode)
    return Write(None, mode) if stat.S_ISDIR(info.st_mode) else Write(mode=mode, is_special=True)


def land(writes: Writes, edited: set[str]) -> None:
    """`edited` are the files that were opened and written, as opposed to replaced."""
    for path in sorted((path for path, write in writes.items() if write is None), reverse=True):
        os.rmdir(path) if Disk().is_folder(path) else remove_if_there(path)
    for path, write in sorted((path, write) for path, write in writes.items() if write):
        put(path, write, in_place=path in edited)


def put(path: str, write: Write, *, in_place: bool = False) -> None:
    standing = write_at(path)
    if standing == write:
        return
    if write.content is None:
        os.makedirs(path, exist_ok=True)
        os.chmod(path, write.mode)
        return
    is_file = standing is not None and standing.file_type == write.file_type == stat.S_IFREG
    # Where it can be, the file is kept: a temporary one beside it would be a finding while it lasts.
    if not (is_file and os.access(path, os.W_OK) and (in_place or os.lstat(path).st_nlink == 1)):
        remove_if_there(path)
    if write.link:
        os.symlink(write.link, path)
        return
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, write.mode), "wb") as file:
        file.write(write.content)
        file.truncate()
        if stat.S_IMODE(os.fstat(file.fileno()).st_mode) != write.mode:
            os.fchmod(file.fileno(), write.mode)
