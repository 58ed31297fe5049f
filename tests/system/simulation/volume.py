"""A FUSE file system that ignores letter case and keeps it, as a Mac's does, and logs each change as FSEvents would.

volume.py BACKING MOUNT_POINT EVENT_LOG
"""

import errno
import json
import os
import stat
import sys
import unicodedata

os.environ["FUSE_LIBRARY_NAME"] = "fuse3"
import mfusepy

CREATED, REMOVED, METADATA, RENAMED, MODIFIED = 0x100, 0x200, 0x400, 0x800, 0x1000
IS_FILE, IS_FOLDER, IS_LINK = 0x10000, 0x20000, 0x40000
# libfuse gives this name to a file that is deleted while it is open.
HIDDEN = ".fuse_hidden"


def key(name):
    return unicodedata.normalize("NFD", name).casefold()


class Volume(mfusepy.Operations):
    """Passes each call on to the backing folder, under the names that are stored there."""

    use_ns = True

    def __init__(self, backing, mount_point, log):
        self.root, self.hidden, self.mount_point = f"{backing}/root", f"{backing}/hidden", mount_point
        os.mkdir(self.root)
        os.mkdir(self.hidden)
        self.log = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self.written = set()

    def init_with_config(self, connection, config):
        config.use_ino, config.attr_timeout, config.negative_timeout, config.entry_timeout = 1, 0, 0, 0.05

    def real(self, path):
        if os.path.lexists(exact := self.root + path):
            return exact
        folder, name = os.path.split(path)
        if name.startswith(HIDDEN):
            return f"{self.hidden}/{name}"
        folder, wanted = self.real(folder).rstrip("/"), key(name)
        return f"{folder}/{next((each for each in os.listdir(folder) if key(each) == wanted), name)}"

    def report(self, real, flags, info=None):
        if real.startswith(self.root):
            info = info or os.lstat(real)
            flags |= IS_FOLDER if stat.S_ISDIR(info.st_mode) else IS_LINK if stat.S_ISLNK(info.st_mode) else IS_FILE
            line = json.dumps([self.mount_point + real.removeprefix(self.root), info.st_ino, flags])
            os.write(self.log, f"{line}\n".encode())

    def change(self, path, flags, call):
        real = self.real(path)
        before = os.lstat(real) if flags == REMOVED else None
        result = call(real)
        self.report(real, flags, before)
        return result or 0

    def getattr(self, path, fh=None):
        info = os.lstat(self.real(path))
        fields = {f"st_{name}": getattr(info, f"st_{name}") for name in ("ino", "mode", "nlink", "size", "uid", "gid")}
        return fields | {"st_atime": info.st_atime_ns, "st_mtime": info.st_mtime_ns, "st_ctime": info.st_ctime_ns}

    def access(self, path, mode):
        if not os.access(self.real(path), mode):
            raise OSError(errno.EACCES if os.path.exists(self.real(path)) else errno.ENOENT, path)
        return 0

    def readdir(self, path, fh):
        # Programs pass over an entry that has no inode.
        entries = os.scandir(self.real(path))
        return [".", "..", *((each.name, {"st_ino": each.inode()}, 0) for each in entries)]

    def readlink(self, path):
        return os.readlink(self.real(path))

    def open(self, path, flags):
        fd = os.open(self.real(path), flags)
        if flags & os.O_TRUNC:
            self.written.add(fd)
        return fd

    def create(self, path, mode, flags=os.O_RDWR):
        return self.change(path, CREATED, lambda real: os.open(real, flags | os.O_CREAT, mode))

    def read(self, path, size, offset, fh):
        return os.pread(fh, size, offset)

    def write(self, path, data, offset, fh):
        self.written.add(fh)
        return os.pwrite(fh, data, offset)

    def release(self, path, fh):
        # FSEvents tells of a write only when the file is closed.
        if fh in self.written and path:
            self.report(self.real(path), MODIFIED, os.fstat(fh))
        self.written.discard(fh)
        os.close(fh)
        return 0

    def truncate(self, path, length, fh=None):
        return self.change(path, MODIFIED, lambda real: os.truncate(real, length))

    def chmod(self, path, mode):
        return self.change(path, METADATA, lambda real: os.chmod(real, mode))

    def chown(self, path, uid, gid):
        return self.change(path, METADATA, lambda real: os.lchown(real, uid, gid))

    def utimens(self, path, times=None):
        return self.change(path, METADATA, lambda real: os.utime(real, ns=times, follow_symlinks=False))

    def mkdir(self, path, mode):
        return self.change(path, CREATED, lambda real: os.mkdir(real, mode))

    def mknod(self, path, mode, device):
        return self.change(path, CREATED, lambda real: os.mknod(real, mode, device))

    def symlink(self, path, text):
        return self.change(path, CREATED, lambda real: os.symlink(text, real))

    def link(self, path, existing):
        return self.change(path, CREATED, lambda real: os.link(self.real(existing), real, follow_symlinks=False))

    def unlink(self, path):
        return self.change(path, REMOVED, os.unlink)

    def rmdir(self, path):
        return self.change(path, REMOVED, os.rmdir)

    def rename(self, old, new):
        source, target = self.real(old), self.real(new)
        if source == target:  # only its case changes
            target = f"{os.path.dirname(target)}/{os.path.basename(new)}"
        info = os.lstat(source)
        os.rename(source, target)
        self.report(source, RENAMED, info)
        self.report(target, RENAMED, info)
        return 0


if __name__ == "__main__":
    os.umask(0)
    mfusepy.FUSE(Volume(*sys.argv[1:]), sys.argv[2], foreground=True, nothreads=True)
