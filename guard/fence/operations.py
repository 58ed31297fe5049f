"""Answers a call that touches a covered path. Each is decided by itself: it goes on, or it fails.

Where the kernel would refuse a call anyway, it is left to do so, and there is no incident.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from guard.core.model.snapshot import MAX_FILE_BYTES, MAX_FOLDER_ENTRIES
from guard.core.rules.patterns import lines_of, meaning
from guard.core.text.redact import safe_text
from guard.fence.calls import AT_REMOVEDIR, COPY_DESCRIPTORS, WRITING_FLAGS
from guard.fence.copies import COPY_NAME, MAX_COPY_BYTES, TOO_LARGE, Copy, content_of, land, write_at
from guard.fence.judge import WriteJudge
from guard.fence.kernel import CallListener
from guard.fence.programs import is_about_to_be_rewritten, is_moved_to_a_backup
from guard.fence.request import CREATES_ANEW, ResolvedPath, StoppedCall, descriptor_in
from guard.git.overlay import Write, Writes
from guard.system.files import names_in

# What the call returns, as `CallListener.answer` takes it.
Answer = int | None
GO_ON, DONE, REFUSED = None, 0, -errno.EPERM

_RENAME_NOREPLACE, _RENAME_EXCHANGE = 1, 2
# No config, pattern list, pointer or known hook, and to an agent perhaps a hook. Where this would pass, anything would.
_WORST_CONTENT = b"\1" * 8 + b"hook\n"
_CLOSED_NAME = "guard-closed"


class Operations:
    """What the fence does at each kind of call. `copies` are those that are open, or not settled yet."""

    def __init__(self, judge: WriteJudge, listener: CallListener) -> None:
        self.copies: set[Copy] = set()
        self._judge, self._listener = judge, listener
        self._failed_writers: dict[str, int] = {}  # by path, the last process whose close failed

    def answer(self, call: StoppedCall, source: ResolvedPath, target: ResolvedPath) -> Answer:
        """Judge one call. `source` is the same as `target`, unless the call is a rename or a link."""
        # With a slash at its end, a path can only name a folder. Git's trace target is such a path.
        is_folder = call.action == "mkdir" or source.file_type in (stat.S_IFDIR, stat.S_IFLNK)
        if (call.operand.text.endswith("/") and not is_folder) or not _is_permitted(call, source, target):
            return GO_ON
        match call.action:
            case "open":
                return self._open(call, target)
            case "rename":
                return self._rename(call, source, target)
            case "link":
                return self._link(call, source, target)
            case "unlink":
                return self._unlink(call, target)
            case "chmod":
                return self._chmod(call, target, call.mode & 0o7777)
            case "setxattr":
                permissions = call.permissions_in_access_list()
                return GO_ON if permissions is None else self._chmod(call, target, permissions)
            case "truncate":
                return self._truncate(call, target)
        if target.info:
            return GO_ON
        return self._decide(call, {target.path: _created_by(call)})

    def _decide(self, call: StoppedCall, writes: Writes) -> Answer:
        # Git replaces a config even to set what is set already, as at each `push -u`.
        changes_nothing = all(write == write_at(path) for path, write in writes.items())
        return GO_ON if changes_nothing or self._judge.admits(writes, call) else REFUSED

    def _open(self, call: StoppedCall, target: ResolvedPath) -> Answer:
        flags, info = call.flags, target.info
        if not flags & WRITING_FLAGS or flags & (os.O_PATH | os.O_DIRECTORY):
            return GO_ON
        if info is None and not flags & os.O_CREAT:
            return GO_ON
        if info and (target.file_type != stat.S_IFREG or flags & CREATES_ANEW == CREATES_ANEW):
            return GO_ON
        if info and not flags & (os.O_ACCMODE | os.O_TRUNC):  # as `flock` opens a file
            return GO_ON
        if self._judge.covered().own_files.is_sealed(target.path):
            return GO_ON if self._judge.admits({target.path: Write()}, call) else REFUSED
        mode = stat.S_IMODE(info.st_mode) if info else call.new_mode
        if not self._judge.objections({target.path: Write(_WORST_CONTENT, mode)}, call):
            return GO_ON
        if info and info.st_size > MAX_COPY_BYTES:
            raise OSError(errno.EFBIG, TOO_LARGE)
        return self._hand_out(Copy(target.path, write_at(target.handle, info) if info else None, call))

    def _hand_out(self, copy: Copy) -> Answer:
        call = copy.call
        try:
            try:
                number = self._listener.give_file(call.id, copy.for_the_writer, _number_for_copy(call), call.flags)
            except OSError:  # the number is past the caller's limit
                number = self._listener.give_file(call.id, copy.for_the_writer, None, call.flags)
            self.copies.add(copy)
        except OSError as error:
            return -(error.errno or errno.EIO)
        finally:
            os.close(copy.for_the_writer)
        return number

    def close(self, call: StoppedCall) -> Answer:
        """The last `close` of a copy returns the verdict."""
        number = descriptor_in(call.arguments["folder"])
        link = f"/proc/{call.thread}/fd/{number}"
        copy = next((copy for copy in list(self.copies) if copy.is_behind(link)), None)
        if copy and copy.is_last_descriptor(call.pid):
            copy.settle(self._judge)
        if copy and not copy.error:
            return GO_ON
        if copy:
            self._failed_writers[copy.path] = call.pid
        # A `close` that fails still lets its file go, and the kernel will not make this one.
        with open(os.memfd_create(_CLOSED_NAME), "rb") as nothing, suppress(OSError):
            self._listener.give_file(call.id, nothing.fileno(), number, os.O_CLOEXEC)
        return -copy.error if copy else -errno.EIO  # its supervisor was killed

    def _chmod(self, call: StoppedCall, target: ResolvedPath, mode: int) -> Answer:
        if target.info is None:
            # A new file is not on disk before its close, and its mode is judged with it then.
            for copy in list(self.copies):
                if copy.path == target.path and not copy.error:
                    os.chmod(copy.handle, mode)
                    return DONE
        write = write_at(target.handle, target.info)
        if write is None or write.link:
            return GO_ON
        return self._decide(call, {target.path: write._replace(mode=mode)})

    def _truncate(self, call: StoppedCall, target: ResolvedPath) -> Answer:
        if target.file_type != stat.S_IFREG or not (write := write_at(target.handle, target.info)):
            return GO_ON
        length = min(call.arguments.get("length", 0), MAX_FILE_BYTES + 1)
        content = content_of(write)[:length].ljust(length, b"\0")
        return self._decide(call, {target.path: write._replace(content=content)})

    def _unlink(self, call: StoppedCall, target: ResolvedPath) -> Answer:
        is_folder = target.file_type == stat.S_IFDIR
        if not target.info or is_folder != bool(call.flags & AT_REMOVEDIR) or (is_folder and names_in(target.handle)):
            return GO_ON
        if is_about_to_be_rewritten(target.path, call.process) and self._judge.objections({target.path: None}, call):
            return DONE
        if self._failed_writers.pop(target.path, None) == call.pid:
            return REFUSED  # Node clears away what it takes for half a copy, but that is the old file, and whole
        if self._decide(call, {target.path: None}) == REFUSED:
            return REFUSED
        if self._is_exclude_in_use(target):
            # If what was to take its place were then kept out, everyone's next commit could hold these files.
            self._judge.say(f"Refused to remove {safe_text(target.path)}, which hides files from git. Write over it.")
            return REFUSED
        return GO_ON

    def _is_exclude_in_use(self, target: ResolvedPath) -> bool:
        repos = (baseline.repo for baseline in self._judge.covered().baselines_for([target.path]))
        if not any(target.path == repo.absolute("info/exclude") for repo in repos):
            return False
        return any(map(meaning, lines_of(content_of(write_at(target.handle, target.info)))))

    def _link(self, call: StoppedCall, source: ResolvedPath, target: ResolvedPath) -> Answer:
        if not source.info or source.file_type == stat.S_IFDIR or target.info:
            return GO_ON
        covered = self._judge.covered()
        if covered.may_matter(target.path) and not self._judge.admits(
            {target.path: write_at(source.handle, source.info)}, call
        ):
            return REFUSED
        path = covered.path_of(source.info) or source.path
        if not self._judge.objections({path: Write(_WORST_CONTENT)}, call):
            return GO_ON
        self._judge.say(f"Refused a hard link to {safe_text(path)}, through which it could be changed. Copy it.")
        return REFUSED

    def _rename(self, call: StoppedCall, source: ResolvedPath, target: ResolvedPath) -> Answer:
        if not source.info or source.path == target.path:
            return GO_ON
        if call.flags & _RENAME_EXCHANGE:
            if not target.info:
                return GO_ON
            return self._decide(call, self._as_moved(source, target) | self._as_moved(target, source))
        is_of_other_kind = (source.file_type == stat.S_IFDIR) != (target.file_type == stat.S_IFDIR)
        may_matter = self._judge.covered().may_matter
        if _is_between_file_systems(source, target) and not may_matter(source.path):
            return self._move_across(call, source, target)
        if target.info and (call.flags & _RENAME_NOREPLACE or is_of_other_kind):
            return GO_ON
        removal = {source.path: None} if may_matter(source.path) else {}
        writes = removal | self._as_moved(source, target)
        if is_moved_to_a_backup(source.path, target.path, call.process) and self._judge.objections(writes, call):
            return REFUSED
        return self._decide(call, writes)

    def _move_across(self, call: StoppedCall, source: ResolvedPath, target: ResolvedPath) -> Answer:
        """The kernel would refuse. `mv` would then remove the target before anyone has judged its new content."""
        if call.flags & _RENAME_NOREPLACE:
            return -errno.EEXIST  # `mv` tries this first, and would take the kernel's answer for both
        write = write_at(source.handle, source.info)
        if write is None or self._decide(call, {target.path: write}) == REFUSED:
            return REFUSED
        land(target.path, write_at(target.handle, target.info), write)
        os.unlink(source.handle)
        return DONE

    def _as_moved(self, source: ResolvedPath, target: ResolvedPath) -> dict[str, Write | None]:
        def walk(handle: str, path: str) -> Iterator[tuple[str, Write | None]]:
            if self._judge.covered().may_matter(path):
                write = write_at(handle)
                yield path, write
                if write and write.content is None:
                    for name in names_in(handle):
                        yield from walk(f"{handle}/{name}", f"{path}/{name}")

        writes, size = {}, 0
        for path, write in islice(walk(source.handle, target.path), MAX_FOLDER_ENTRIES + 2):
            if size > MAX_FILE_BYTES:
                raise OSError(errno.EFBIG, f"The folder holds more than {MAX_FILE_BYTES >> 20} MiB")
            writes[path] = write
            size += len(content_of(write))
        return writes


def _is_between_file_systems(source: ResolvedPath, target: ResolvedPath) -> bool:
    """Whether a plain file, small enough to be read whole, is to replace one on another file system."""
    if not (source.info and target.info and source.file_type == target.file_type == stat.S_IFREG):
        return False
    # On overlayfs, a file's own device is that of its layer.
    devices = {os.stat(os.path.dirname(each.handle)).st_dev for each in (source, target)}
    return len(devices) > 1 and max(source.info.st_size, target.info.st_size) <= MAX_FILE_BYTES


def is_close_of_a_copy(call: StoppedCall) -> bool:
    return _memory_file_at(call.thread, descriptor_in(call.arguments["folder"])) == COPY_NAME


def _memory_file_at(thread: int, number: int) -> str:
    return os.readlink(f"/proc/{thread}/fd/{number}").removeprefix("/memfd:").removesuffix(" (deleted)")


def _number_for_copy(call: StoppedCall) -> int | None:
    taken = set(map(int, names_in(f"/proc/{call.thread}/fd")))
    # The number would replace a file that another thread opens meanwhile, so the caller must be far from it.
    if len(taken) > COPY_DESCRIPTORS.start // 2:
        return None
    for number in COPY_DESCRIPTORS:
        if number not in taken or _memory_file_at(call.thread, number) == _CLOSED_NAME:
            return number
    return None


def _created_by(call: StoppedCall) -> Write:
    if call.action == "symlink":
        return Write(link=call.text("text"))
    if call.action == "mkdir":
        return Write(None, call.new_mode)
    return Write(mode=call.new_mode, is_special=stat.S_IFMT(call.mode) not in (0, stat.S_IFREG))


def _is_permitted(call: StoppedCall, source: ResolvedPath, target: ResolvedPath) -> bool:
    """Whether file modes and the caller's mounts allow it: guard must not write where a sandbox forbids it."""
    if call.action in ("chmod", "setxattr"):
        return not (os.path.exists(target.handle) and os.statvfs(target.handle).f_flag & os.ST_RDONLY)
    if call.action in ("open", "truncate") and target.info:
        return os.access(target.handle, os.W_OK)
    changed = (source, target) if call.action == "rename" else (target,)
    return all(os.access(os.path.dirname(each.handle), os.W_OK) for each in changed)
