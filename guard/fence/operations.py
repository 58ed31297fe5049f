"""Answers a call that may touch a covered path: lets it go on, holds its write back, or refuses it.

A write that is held back seems to succeed, so that the installer which made it does too. Later writes build on
it, while every read shows the disk. Where the kernel would refuse a call anyway, it is left to do so.
"""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import islice

from guard.attribution.process import Process
from guard.core.config_risks import BREAKS_WORKTREES
from guard.core.redact import safe_text
from guard.core.snapshot import MAX_FILE_BYTES, MAX_FOLDER_ENTRIES
from guard.fence.calls import AT_FDCWD, AT_REMOVEDIR, COPY_DESCRIPTORS, WRITING_FLAGS
from guard.fence.copies import Copy, content_at
from guard.fence.held import Held, Item, as_write
from guard.fence.judge import WriteJudge
from guard.fence.kernel import CallListener, raw_stat
from guard.fence.landing import put, write_at
from guard.fence.paths import Paths, ResolvedPath
from guard.fence.request import CREATES_ANEW, StoppedCall, descriptor_in
from guard.git.disk import Write, Writes
from guard.protection.inspection import Inspection
from guard.system.files import names_in

# An error's number, 0 for success without the call being made, or None to let the kernel make it.
Answer = int | None
GO_ON, DONE = None, 0

_RENAME_NOREPLACE, _RENAME_EXCHANGE = 1, 2
# No config, pattern list, pointer or known hook. Where this would pass, anything would.
_WORST_CONTENT = b"\1" * 8 + b"\n"


class Operation:
    """One stopped call, from its arguments to its answer."""

    def __init__(
        self,
        request: StoppedCall,
        paths: Paths,
        held: Held,
        judge: WriteJudge,
        listener: CallListener,
        stack: ExitStack,
    ) -> None:
        """Raises OSError if a path leads nowhere."""
        self._request, self._held, self._judge, self._listener = request, held, judge, listener
        self._covered = paths.covered
        self.target = paths.resolve(request.operand, stack, held)
        self._source = paths.resolve(request.source, stack, held) if "source" in request.arguments else self.target

    @property
    def may_matter(self) -> bool:
        if self._request.action == "link" and self._source.info and self._covered.path_of(self._source.info):
            return True
        paths = {self.target.path, self._source.path}
        return any(map(self._covered.may_matter, paths)) or bool(self._held.touching(paths))

    def answer(self) -> Answer:
        if self._request.action != "stat" and not self._is_permitted():
            return GO_ON
        method: Callable[[], Answer] = getattr(self, f"_{self._request.action}")
        return method()

    def _is_permitted(self) -> bool:
        """By file modes, and by the caller's own mounts: guard must not write where a sandbox forbids it."""
        request, target = self._request, self.target
        if request.action in ("chmod", "setxattr"):
            return not (target.info and _is_read_only(target.handle))
        if request.action in ("open", "truncate") and target.info and target.path not in self._held:
            return os.access(target.handle, os.W_OK)
        changed = (target, self._source) if request.action == "rename" else (target,)
        return all(os.access(os.path.dirname(each.handle), os.W_OK) for each in changed)

    def _type_of(self, target: ResolvedPath) -> int:
        """As the writer believes it to be. 0 if nothing is there."""
        if target.path not in self._held:
            return stat.S_IFMT(target.info.st_mode) if target.info else 0
        item = self._held[target.path]
        return stat.S_IFREG if isinstance(item, Copy) else item.file_type if item else 0

    def _item_at(self, target: ResolvedPath) -> Item:
        if target.path in self._held:
            return self._held[target.path]
        if target.info and stat.S_ISREG(target.info.st_mode):
            return Copy(content_at(target.handle), stat.S_IMODE(target.info.st_mode))
        return write_at(target.handle)

    def _fail(self, error: int) -> Answer:
        """The kernel has the last word, unless it would go by a disk that lacks what is held back."""
        return error if self.target.path in self._held or self._source.path in self._held else GO_ON

    def _open(self) -> Answer:
        path, flags, found = self.target.path, self._request.flags, self._type_of(self.target)
        if not flags & WRITING_FLAGS or flags & (os.O_PATH | os.O_DIRECTORY):
            return GO_ON
        if found and flags & CREATES_ANEW == CREATES_ANEW:
            return self._fail(errno.EEXIST)
        if found != stat.S_IFREG and (found or not flags & os.O_CREAT):
            return self._fail(errno.EPERM if found else errno.ENOENT)
        if found and not flags & (os.O_ACCMODE | os.O_TRUNC) and path not in self._held:
            return GO_ON
        if self._covered.own_files.is_sealed(path):
            return self._pass_or_refuse({path: Write()})
        if path in self._held and self._starts_over(self._held[path]):
            self._held.settle([self._held.change_at(path)], finally_=True)
        if path in self._held:
            held = self._held[path]
            copy = held if isinstance(held, Copy) else Copy(b"", self._request.new_mode)
        else:
            info = self.target.info
            mode = stat.S_IMODE(info.st_mode) if info else self._request.new_mode
            if not self._judge.objections({path: Write(_WORST_CONTENT, mode)}):
                return GO_ON
            content = content_at(self.target.handle) if info and not flags & os.O_TRUNC else b""
            copy = Copy(content, mode, extends=path if info and flags & os.O_APPEND and not flags & os.O_TRUNC else "")
        is_edit = self.target.info is not None and path not in self._held
        change = self._held.add({path: copy}, self._request.process)
        change.edited |= {path} if is_edit else set()
        return self._hand_out(copy)

    def _starts_over(self, held: Item) -> bool:
        """Whether this write is no next step of the held one, which must be neither lost nor held against it."""
        if not isinstance(held, Copy) or held.is_being_written():
            return False
        if self._request.flags & os.O_TRUNC:
            return bool(held.as_write().content)
        return bool(held.extends) and not held.mode & 0o111  # each line of such a file stands for itself

    def _hand_out(self, copy: Copy) -> Answer:
        request, fd = self._request, copy.open(self._request.flags)
        taken = {int(name) for name in names_in(f"/proc/{request.thread}/fd")}
        # The number would replace a file that another thread opens meanwhile, so the caller must be far from it.
        is_far = len(taken) < COPY_DESCRIPTORS.start // 2
        number = next((n for n in COPY_DESCRIPTORS if is_far and n not in taken), None)
        try:
            try:
                self._listener.answer_with_file(request.id, fd, number, request.flags)
            except OSError:  # the number is past the caller's limit
                self._listener.answer_with_file(request.id, fd, None, request.flags)
        except OSError as error:
            return error.errno
        finally:
            os.close(fd)
        return DONE

    def _truncate(self) -> Answer:
        if self._type_of(self.target) != stat.S_IFREG or not isinstance(copy := self._item_at(self.target), Copy):
            return self._fail(errno.ENOENT)
        os.truncate(copy.handle, min(self._request.arguments.get("length", 0), MAX_FILE_BYTES + 1))
        return self._propose({self.target.path: copy})

    def _chmod(self) -> Answer:
        path, mode, item = self.target.path, self._request.mode & 0o7777, self._item_at(self.target)
        if isinstance(item, Copy):
            os.chmod(item.handle, mode)
            return self._propose({path: item})
        if item is None or item.link:
            return self._fail(DONE if item else errno.ENOENT)
        return self._pass_or_refuse({path: item._replace(mode=mode)})

    def _setxattr(self) -> Answer:
        """An access list sets the mode too. Programs that are told it is not supported use `chmod`."""
        is_access_list = self._request.text("text") == "system.posix_acl_access"
        if is_access_list and (self.target.path in self._held or self._type_of(self.target) == stat.S_IFREG):
            return errno.EOPNOTSUPP
        return self._fail(DONE)

    def _unlink(self) -> Answer:
        path, found = self.target.path, self._type_of(self.target)
        if not found:
            return self._fail(errno.ENOENT)
        if (found == stat.S_IFDIR) != bool(self._request.flags & AT_REMOVEDIR):
            return self._fail(errno.EISDIR if found == stat.S_IFDIR else errno.ENOTDIR)
        if found == stat.S_IFDIR and not self._is_emptied(self.target):
            return GO_ON
        if self._request.operand.folder == AT_FDCWD or not self._is_on_surface(self.target):
            return self._propose({path: None})
        # So `rm -r` works, and it is judged as a whole: the samples do not go from a hooks folder that stays.
        sweeps = [c for c in self._held.changes if c.is_sweep and c.process.pid == self._request.pid]
        self._held.add({path: None}, sweeps[0].process if sweeps else self._request.process, sweeps).is_sweep = True
        return DONE

    def _is_on_surface(self, target: ResolvedPath) -> bool:
        is_file = self._type_of(target) != stat.S_IFDIR
        return (
            is_file
            and bool(self._covered.baselines_for([target.path]))
            and not self._covered.own_files.covers(target.path)
        )

    def _is_emptied(self, folder: ResolvedPath) -> bool:
        inside = (f"{folder.path}/{name}" for name in names_in(folder.handle))
        return all(path in self._held and self._held[path] is None for path in inside)

    def _mkdir(self) -> Answer:
        if self._type_of(self.target):
            return self._fail(errno.EEXIST)
        folder = Write(None, self._request.new_mode)
        if self.target.path in self._held and self.target.info and stat.S_ISDIR(self.target.info.st_mode):
            return self._propose({self.target.path: folder})  # it was only believed to be gone
        return self._pass_or_refuse({self.target.path: folder})

    def _mknod(self) -> Answer:
        is_special = stat.S_IFMT(self._request.mode) not in (0, stat.S_IFREG)
        write = Write(mode=self._request.new_mode, is_special=is_special)
        return (
            self._fail(errno.EEXIST) if self._type_of(self.target) else self._pass_or_refuse({self.target.path: write})
        )

    def _symlink(self) -> Answer:
        if self._type_of(self.target) or not (text := self._request.text("text")):
            return self._fail(errno.EEXIST)
        return self._propose({self.target.path: Write(link=text)})

    def _link(self) -> Answer:
        source, target = self._source, self.target
        if self._type_of(source) in (0, stat.S_IFDIR) or self._type_of(target):
            return self._fail(errno.EEXIST if self._type_of(target) else errno.ENOENT)
        if self._covered.may_matter(target.path):
            return self._propose({target.path: self._item_at(source)})
        path = (source.info and self._covered.path_of(source.info)) or source.path
        if path not in self._held and not self._judge.objections({path: Write(_WORST_CONTENT)}):
            return GO_ON
        self._judge.say(
            f"Refused a hard link to {safe_text(path)}, through which it could be changed. Copy it instead."
        )
        return errno.EXDEV  # at which many programs do

    def _rename(self) -> Answer:
        source, target, flags = self._source, self.target, self._request.flags
        moved, replaced = self._type_of(source), self._type_of(target)
        if not moved or source.path == target.path:
            return self._fail(DONE if moved else errno.ENOENT)
        # `mv` tries this first, and would next look for a source that is not on disk.
        if replaced and flags & _RENAME_NOREPLACE and source.path not in self._held:
            return self._fail(errno.EEXIST)
        if flags & _RENAME_EXCHANGE:
            return self._pass_or_refuse(self._as_moved(source, target) | self._as_moved(target, source))
        if replaced and (moved == stat.S_IFDIR) != (replaced == stat.S_IFDIR):
            return self._fail(errno.EISDIR if replaced == stat.S_IFDIR else errno.ENOTDIR)
        if moved not in (stat.S_IFREG, stat.S_IFLNK):
            return self._pass_or_refuse({source.path: None} | self._as_moved(source, target))
        if target.path in self._held and self._held[target.path] is not None:
            self._held.settle([self._held.change_at(target.path)], finally_=True)  # or its content would be lost
        item = self._item_at(source)
        items = {
            path: each for path, each in ((source.path, None), (target.path, item)) if self._covered.may_matter(path)
        }

        def move_outside_part() -> None:
            if target.path not in items and (write := as_write(item)):
                put(target.handle, write)
            if source.path not in items:
                os.unlink(source.handle)

        return self._propose(items, move_outside_part)

    def _as_moved(self, source: ResolvedPath, target: ResolvedPath) -> dict[str, Write | None]:
        def walk(handle: str, path: str) -> Iterator[tuple[str, Write | None]]:
            if self._covered.may_matter(path):
                yield path, (write := write_at(handle))
                for name in names_in(handle) if write and write.content is None else ():
                    yield from walk(f"{handle}/{name}", f"{path}/{name}")

        return dict(islice(walk(source.handle, target.path), MAX_FOLDER_ENTRIES + 2))

    def _stat(self) -> Answer:
        """Only its writer and `chmod` are shown a file that is held back."""
        path, request = self.target.path, self._request
        if path not in self._held or (
            request.program != "chmod" and self._held.change_at(path).process.pid != request.pid
        ):
            return GO_ON
        if (item := self._held[path]) is None:
            return errno.ENOENT
        try:
            result = raw_stat(
                item.handle if isinstance(item, Copy) else os.path.join(os.path.dirname(self.target.handle), item.link)
            )
            request.memory.write(request.thread, request.arguments["result"], result)
        except OSError as error:
            return error.errno
        return DONE

    def _propose(self, items: dict[str, Item], do_outside_part: Callable[[], None] = lambda: None) -> Answer:
        """For a step that a later one may put right."""
        if any(map(self._covered.own_files.is_sealed, items)):
            return self._pass_or_refuse({path: as_write(item) for path, item in items.items()})
        if not self._held.touching(items):
            writes = {path: as_write(item) for path, item in items.items()}
            objections = [] if _changes_nothing(writes) else self._judge.objections(writes)
            if not objections or _is_gits_first_step(objections, self._request.process):
                return GO_ON
        do_outside_part()
        change = self._held.add(items, self._request.process)
        if not any(copy.is_being_written() for copy in change.copies()):
            self._held.settle([change], finally_=False)
        return DONE

    def _pass_or_refuse(self, writes: Writes) -> Answer:
        """For what guard could not make later in the program's stead."""
        for change in self._held.touching(writes):
            self._held.settle([change], finally_=True)
        if objections := self._judge.objections(writes):
            self._judge.turn_away(objections, self._request.process)
            return errno.EPERM
        return GO_ON


def settle_at_close(request: StoppedCall, held: Held) -> None:
    """Judges a copy before its last `close` returns, so that the program finds on disk what it has written."""
    handle = f"/proc/{request.thread}/fd/{descriptor_in(request.arguments['folder'])}"
    for change in [change for change in held.changes if change.process.pid == request.pid]:
        open_copies = [copy for copy in change.copies() if copy.is_being_written()]
        if (
            len(open_copies) == 1
            and open_copies[0].is_behind(handle)
            and open_copies[0].descriptors_in(request.pid) == 1
        ):
            held.settle([change], finally_=False)


def _is_gits_first_step(objections: list[Inspection], process: Process) -> bool:
    """In a bare repository git turns worktrees' configs on, reads that back, and only then moves `core.bare`."""
    reasons = {finding.reason for each in objections for finding in each.findings}
    return reasons == {BREAKS_WORKTREES.reason} and process.names[:1] == ("git",) and "sparse-checkout" in process.argv


def _changes_nothing(writes: Writes) -> bool:
    """Git replaces a config even to set what is set already, as at each `push -u`."""
    return all(write is not None and write == write_at(path) for path, write in writes.items())


def _is_read_only(handle: str) -> bool:
    return os.path.exists(handle) and bool(os.statvfs(handle).f_flag & os.ST_RDONLY)
