"""Reading files that may be hostile, and writing files that must survive a crash."""

import errno
import fcntl
import os
import stat
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple

_FS_IOC_GETVERSION = 0x80087601
# A lease that is broken signals its holder. Unlike the usual SIGIO, this signal is ignored.
_SIGURG = 23
_RENAME_EXCHANGE = 2  # macOS has the same value for RENAME_SWAP


def open_regular(path: str, dir_fd: int | None = None, *, follow: bool = False) -> BinaryIO:
    """Never blocks on a FIFO and, unless told to, never follows a link."""
    flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | (0 if follow else os.O_NOFOLLOW)
    fd = os.open(path, flags, dir_fd=dir_fd)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(errno.EINVAL, "Not a regular file", path)
    return open(fd, "rb")


def read_regular(path: str, limit: int, *, follow: bool = False) -> bytes:
    with open_regular(path, follow=follow) as file:
        size = os.fstat(file.fileno()).st_size
        if size > limit:
            raise OSError(errno.EFBIG, f"Larger than the limit of {limit:,} bytes", path)
        return file.read(size)


def read_or_empty(path: str, limit: int, *, follow: bool = False) -> bytes:
    try:
        return read_regular(path, limit, follow=follow)
    except OSError:
        return b""


def has_proc() -> bool:
    """Whether there is a /proc, which macOS lacks."""
    return os.path.exists("/proc/self")


def read_proc(name: str) -> bytes:
    """Return a file of /proc. Empty where there is none, or the process has gone."""
    try:
        with open(f"/proc/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""


def make_private_folder(path: str) -> None:
    """Unlike `os.makedirs`, gives the parents the same mode."""
    if not os.path.isdir(path):
        make_private_folder(os.path.dirname(path))
        os.makedirs(path, 0o700, exist_ok=True)


def write_durably(path: str, content: bytes | Callable[[BinaryIO], object], mode: int = 0o600) -> None:
    """Write a file so that after a crash it is whole: either the old one or the new one."""
    folder = os.path.dirname(path)
    make_private_folder(folder)
    temporary = f"{folder}/.{os.urandom(6).hex()}.tmp"
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content) if isinstance(content, bytes) else content(file)
            file.flush()
            os.fchmod(file.fileno(), mode)
            flush_to_disk(file.fileno())
        os.rename(temporary, path)
    except BaseException:
        remove_if_there(temporary)
        raise
    with opened_folder(folder) as fd:
        flush_to_disk(fd)


def write_all_durably(folder: str, contents: Mapping[str, bytes]) -> None:
    """Write files that are named by digest, with one flush for all. After a crash one may be cut short."""
    import ctypes  # rarely needed

    make_private_folder(folder)
    with opened_folder(folder) as fd:
        for name, content in contents.items():
            temporary = f".{os.urandom(6).hex()}.tmp"
            try:
                with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=fd), "wb") as file:
                    file.write(content)
                os.rename(temporary, name, src_dir_fd=fd, dst_dir_fd=fd)
            except BaseException:
                remove_if_there(temporary, fd)
                raise
        if sys.platform != "linux":
            os.sync()
        elif ctypes.CDLL(None, use_errno=True).syncfs(fd):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), folder)
        flush_to_disk(fd)


def flush_to_disk(fd: int) -> None:
    if sys.platform == "darwin":
        # There, fsync leaves the data in the drive's cache.
        with suppress(OSError):  # a network volume may not know the stronger call
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            return
    os.fsync(fd)


def write_quickly(path: str, content: bytes) -> None:
    """Whole for every reader, but not flushed: for notes that mean nothing after a crash of the machine."""
    make_private_folder(os.path.dirname(path))
    with open(temporary := f"{path}.{os.urandom(4).hex()}.tmp", "wb") as file:
        file.write(content)
    os.rename(temporary, path)


def exchange(one: str, other: str, folder: int) -> bool:
    """Swaps two names in one step. False where the system cannot, or one of them is absent."""
    import ctypes  # rarely needed

    swap = getattr(ctypes.CDLL(None), "renameatx_np" if sys.platform == "darwin" else "renameat2", None)
    return swap is not None and swap(folder, os.fsencode(one), folder, os.fsencode(other), _RENAME_EXCHANGE) == 0


def is_open_for_writing(path: str) -> bool | None:
    """Whether any process writes the file, for which the kernel refuses a read lease. None if that is not known."""
    if sys.platform != "linux":
        return None
    try:
        with open_regular(path) as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, _SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)  # a child that is being forked shares the lease
    except OSError as error:
        return True if error.errno == errno.EAGAIN else None
    return False


def remove_if_there(path: str, dir_fd: int | None = None) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):  # it is not there
        os.unlink(path, dir_fd=dir_fd)


def names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


@contextmanager
def opened_folder(path: str) -> Iterator[int]:
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield fd
    finally:
        os.close(fd)


@contextmanager
def opened_parent(path: str) -> Iterator[int]:
    """The folder that holds an absolute path, reached without following any link."""
    flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    fd = os.open("/", flags)
    try:
        for name in filter(None, os.path.dirname(path).split("/")):
            fd, above = os.open(name, flags, dir_fd=fd), fd
            os.close(above)
        yield fd
    finally:
        os.close(fd)


class Stamp(NamedTuple):
    """What changes when a file is written or replaced. A new stamp is only ever a reason to look again."""

    inode: int
    size: int
    written_ns: int  # mtime, which any writer can set
    changed_ns: int  # ctime, which a rename or a chmod moves too

    @property
    def written_at(self) -> float:
        return self.written_ns / 1e9

    @property
    def changed_at(self) -> float:
        return self.changed_ns / 1e9


def stamp_of(path: str) -> Stamp | None:
    """Return the stamp of a file or link, or None if it is not there."""
    try:
        info = os.lstat(path)
    except OSError:
        return None
    return Stamp(info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns)


def birth_of(folder: str) -> tuple[int, str]:
    """Return a folder's inode, and its generation where the file system has one: ext4 reuses inodes at once."""
    with opened_folder(folder) as fd:
        info = os.fstat(fd)
        if born := getattr(info, "st_birthtime", None):  # macOS
            return info.st_ino, str(born)
        try:
            return info.st_ino, fcntl.ioctl(fd, _FS_IOC_GETVERSION, bytes(8)).hex().rstrip("0")
        except OSError:
            return info.st_ino, ""
