"""The files in one checkout from which its hook managers learn what to run."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from guard.core.model.snapshot import SMALL_FILE_BYTES
from guard.core.rules import managers
from guard.git.committed import Committed
from guard.system.files import read_or_empty


class ManagerSettings:
    """Names start at `top`. `called` are the managers that the hooks call, and `code` is the hooks' text."""

    def __init__(self, top: str, called: Collection[str], code: bytes) -> None:
        self._top, self._called = top, called
        self._named = managers.settings_named_in(code) if "pre-commit" in called or "prek" in called else []
        tables = dict(managers.SETTINGS_FILES)
        if self._named:
            tables |= dict.fromkeys(("pre-commit", "prek"), tuple(filter(managers.is_in_checkout, self._named)))
        self.possible_files = list(dict.fromkeys(self._names_in(tables)))
        self.files = self._present(self.possible_files)
        self.overrides = self._present(self._names_in(managers.OVERRIDE_FILES))

    def _names_in(self, table: Mapping[str, Sequence[str]]) -> list[str]:
        return [name for manager in sorted(self._called) for name in table.get(manager, ())]

    def _present(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if os.path.exists(f"{self._top}/{name}")]

    def _read(self, names: Iterable[str]) -> str:
        paths = (os.path.join(self._top, name) for name in names)
        return os.fsdecode(b"\n".join(read_or_empty(path, SMALL_FILE_BYTES, follow=True) for path in paths))

    @cached_property
    def _text(self) -> str:
        return self._read((*self.files, *self.overrides))

    def whole_text(self, committed: Committed) -> str | None:
        """Return all the settings, or None if checks may be defined elsewhere too."""
        if "lefthook" in self._called and re.search(r"\b(extends|remotes)\b", self._text):
            return None
        others = [name for name in self._named if name not in self.files]
        if "prek" in self._called:
            of_subprojects = tuple(f"/{name}" for name in managers.SETTINGS_FILES["prek"])
            others += (name for name in committed.all_names() if name.endswith(of_subprojects))
        return f"{self._text}\n{self._read(others)}"

    def parts(self, hooks: Sequence[str]) -> list[str]:
        """Return the other files and folders that lefthook reads for these hooks."""
        if "lefthook" not in self._called:
            return []
        from glob import glob  # the other managers do without

        extended = managers.extended_by(self._text)
        matched = (name for pattern in extended if "*" in pattern for name in glob(pattern, root_dir=self._top))
        return [*extended, *matched, *(f".lefthook/{hook}" for hook in hooks)]
