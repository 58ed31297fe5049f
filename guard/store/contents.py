"""File contents, kept by digest and checked against it on every read."""

import io
import os
import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import BinaryIO

from guard.core.errors import DamagedStoreError
from guard.core.model.baseline import Baseline
from guard.core.model.snapshot import MAX_FILE_BYTES, SMALL_FILE_BYTES, Entry, new_hasher
from guard.system.files import names_in, open_regular, write_all_durably, write_durably

# A process may have 1,024 files open by default.
_MAX_HELD_OPEN = 128
_ASIDE = ".discarded"


def _copy(source: BinaryIO, destination: BinaryIO | None) -> str:
    """Returns the digest of what was copied. Reads by offset, so that threads can share `source`."""
    hashed, offset = new_hasher(), 0
    while offset <= MAX_FILE_BYTES and (chunk := os.pread(source.fileno(), SMALL_FILE_BYTES, offset)):
        hashed.update(chunk)
        offset += len(chunk)
        if destination:
            destination.write(chunk)
    return hashed.finalize().hex()


class Contents:
    """The folder of kept file contents, and the copies that this process holds."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._held: dict[str, bytes | BinaryIO] = {}
        self._holders: dict[str, tuple[str, ...]] = {}
        self._hold_counts: Counter[str] = Counter()

    def path(self, digest: str) -> str:
        return f"{self.folder}/{digest}"

    def read(self, digest: str) -> bytes:
        held = self._held.get(digest)
        if isinstance(held, bytes):
            return held
        buffer = io.BytesIO()
        self.copy_to(digest, buffer)
        return buffer.getvalue()

    def copy_to(self, digest: str, destination: BinaryIO) -> None:
        """Write out a kept content. On an error, what was written must be thrown away."""
        held = self._held.get(digest)
        if isinstance(held, bytes):
            destination.write(held)
        elif held:
            self._require(digest, _copy(held, destination))
        else:
            with self._open(digest) as source:
                self._require(digest, _copy(source, destination))

    def _open(self, digest: str) -> BinaryIO:
        try:
            return open_regular(self.path(digest))
        except OSError as error:
            raise self._damaged(digest, f"cannot be read ({error.strerror})") from None

    def _require(self, digest: str, actual: str) -> None:
        if actual != digest:
            raise self._damaged(digest, "does not match its digest")

    def _damaged(self, digest: str, problem: str) -> DamagedStoreError:
        fix = "Put the repository right by hand, then review and sign it afresh with: guard protect"
        return DamagedStoreError(f"The kept content {self.path(digest)} {problem}.", fix)

    def is_sound(self, digest: str) -> bool:
        with suppress(OSError), open_regular(self.path(digest)) as file:  # what cannot be read is not sound
            return _copy(file, None) == digest
        return False

    def _is_kept(self, digest: str) -> bool:
        with suppress(FileNotFoundError):  # pruning has just taken it
            if self.is_sound(digest):
                os.utime(self.path(digest))  # pruning spares recent contents, whose document may be on its way
                return True
        return False

    def keep(self, entry: Entry, path: str, at_hand: Mapping[str, bytes]) -> None:
        """Keeps a captured file's content, from memory or else from `path`."""
        if self._is_kept(entry.digest):
            return
        content = at_hand.get(entry.digest, self._held.get(entry.digest))
        if isinstance(content, bytes):
            write_durably(self.path(entry.digest), content)
            return

        def copy(destination: BinaryIO) -> None:
            if content and _copy(content, None) == entry.digest:
                self._require(entry.digest, _copy(content, destination))
                return
            with open_regular(path) as source:
                if _copy(source, destination) != entry.digest:
                    raise OSError(f"{path} changed while guard was reading it")

        write_durably(self.path(entry.digest), copy)

    def keep_many(self, contents: Mapping[str, bytes]) -> None:
        """Keep these contents, by digest, with one flush. One for each of thousands would take seconds."""
        write_all_durably(self.folder, {d: content for d, content in contents.items() if not self._is_kept(d)})

    def mend(self, baseline: Baseline) -> bool:
        """Whether any of its contents were missing or altered. They are kept again if a copy is to be had."""
        entries = baseline.snapshot.entries
        unsound = [path for path, entry in entries.items() if entry.kind == "file" and not self.is_sound(entry.digest)]
        for path in unsound:
            with suppress(OSError, DamagedStoreError):  # no copy is left, and the caller reports the damage
                self.keep(entries[path], baseline.repo.absolute(path), {})
        return bool(unsound)

    def discard(self, digest: str, unused_since: float) -> None:
        """Moves it aside before the last look at its time, so that a `keep` at that moment wins."""
        aside = self.path(digest) + _ASIDE
        os.rename(self.path(digest), aside)
        if os.lstat(aside).st_mtime < unused_since:
            os.unlink(aside)
        else:
            os.rename(aside, self.path(digest))

    def recover_discarded(self) -> None:
        """Puts back what a guard that was killed in `discard` had moved aside."""
        for name in names_in(self.folder):
            if name.endswith(_ASIDE):
                os.rename(self.path(name), self.path(name.removesuffix(_ASIDE)))

    def hold(self, holder: str, entries: Iterable[Entry], at_hand: Mapping[str, bytes]) -> None:
        """Keeps these contents in memory, or large ones open, whatever then happens to the store."""
        files = {entry.digest: entry for entry in entries if entry.kind == "file"}
        with self._lock:
            for digest in files.keys() - self._held.keys():
                with suppress(DamagedStoreError):  # `mend` reports it, and a revert that needs it fails aloud
                    if files[digest].role == "hook" and files[digest].size > SMALL_FILE_BYTES:
                        if sum(not isinstance(held, bytes) for held in self._held.values()) < _MAX_HELD_OPEN:
                            self._held[digest] = self._open(digest)
                    else:
                        self._held[digest] = at_hand[digest] if digest in at_hand else self.read(digest)
            released = self._holders.pop(holder, ())
            self._hold_counts.update(files.keys())
            self._hold_counts.subtract(released)
            if files:
                self._holders[holder] = tuple(files)
            for digest in released:
                if not self._hold_counts[digest]:
                    del self._hold_counts[digest]
                    held = self._held.pop(digest, b"")
                    if not isinstance(held, bytes):
                        held.close()
