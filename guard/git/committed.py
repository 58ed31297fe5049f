"""What version control holds at a few paths of one checkout. The gate asks at each commit, so this seldom runs git."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from guard.core.model.snapshot import MAX_CONFIG_BYTES, MAX_FILE_BYTES, is_within
from guard.git.view import is_blob, view_of
from guard.system.files import read_or_empty

_LINK_MODE, _SUBMODULE_MODE = 0o120000, 0o160000
_FILE_MODES = (0o100644, 0o100755, _LINK_MODE)
# In an entry of the index, the mode and the object's id stand this many bytes before the flags.
_MODE_OFFSET, _ID_OFFSET = 36, 20
_LENGTH_BITS, _HAS_MORE_FLAGS = 0xFFF, 0x4000


class Blob(NamedTuple):
    """A file or a link, as git has it."""

    mode: int
    id: str

    def is_at(self, path: str) -> bool:
        if self.mode == _LINK_MODE and os.path.islink(path):
            return is_blob(os.fsencode(os.readlink(path)), self.id)
        content = read_or_empty(path, MAX_FILE_BYTES, follow=True)
        # Git may convert line ends.
        return is_blob(content, self.id) or is_blob(content.replace(b"\r\n", b"\n"), self.id)


class Committed:
    """The files of `index`, which are those of a commit under way. Without an index, those of HEAD."""

    def __init__(self, common_dir: str, checkout: str, git_dir: str, index: str) -> None:
        self._common_dir, self._checkout, self._git_dir, self._index = common_dir, checkout, git_dir, index

    @property
    def is_sparse(self) -> bool:
        return os.path.exists(f"{self._git_dir}/info/sparse-checkout")

    def files_at(self, names: Sequence[str]) -> dict[str, Blob]:
        """Return the files at or below these paths, which start at the top of the checkout."""
        return {path: blob for path, blob in self._entries(names) if blob.mode in _FILE_MODES}

    def is_submodule(self, name: str) -> bool:
        return any(path == name and blob.mode == _SUBMODULE_MODE for path, blob in self._entries([name]))

    def all_names(self) -> list[str]:
        """Return every path. This runs git."""
        return [path for path, _ in self._listed_by_git(["."])]

    def _entries(self, names: Sequence[str]) -> list[tuple[str, Blob]]:
        if not names:
            return []
        if self._plain_index is None:
            return list(self._listed_by_git(names))
        return [entry for name in names for entry in _entries_at(self._plain_index, name)]

    @cached_property
    def _plain_index(self) -> bytes | None:
        """The index's bytes, unless it shortens paths, is split or sparse, or has the longer ids."""
        index = read_or_empty(self._index, MAX_FILE_BYTES) if self._index else b""
        is_plain = index[4:8] in (b"\0\0\0\2", b"\0\0\0\3") and b"link\0" not in index and b"sdir\0" not in index
        has_long_ids = b"sha256" in read_or_empty(f"{self._common_dir}/config", MAX_CONFIG_BYTES, follow=True)
        return index if is_plain and not has_long_ids else None

    def _listed_by_git(self, names: Sequence[str]) -> Iterator[tuple[str, Blob]]:
        with view_of(self._common_dir, self._checkout, self._git_dir, self._index) as view:
            if self._index:
                records = view.records("ls-files", "-zs", "--", *names)
            else:
                records = view.records("ls-tree", "-zr", "HEAD", "--", *names, accept=(0, 128))  # it may be unborn
        for details, _, path in (record.partition("\t") for record in records):
            fields = details.split()
            yield path, Blob(int(fields[0], 8), fields[1 if self._index else 2])


def _entries_at(index: bytes, name: str) -> Iterator[tuple[str, Blob]]:
    """Search for the name, since reading every entry of a large index would take longer than the whole gate."""
    start = _MODE_OFFSET
    while (start := index.find(os.fsencode(name), start + 1)) > 0:
        path = index[start : index.find(b"\0", start)]
        for flags_at, more_flags in ((start - 2, 0), (start - 4, _HAS_MORE_FLAGS)):
            flags = int.from_bytes(index[flags_at : flags_at + 2])
            is_entry = flags & (_LENGTH_BITS | _HAS_MORE_FLAGS) == len(path) | more_flags
            if is_entry and is_within(os.fsdecode(path), name):
                mode = int.from_bytes(index[flags_at - _MODE_OFFSET : flags_at - _MODE_OFFSET + 4])
                yield os.fsdecode(path), Blob(mode, index[flags_at - _ID_OFFSET : flags_at].hex())
