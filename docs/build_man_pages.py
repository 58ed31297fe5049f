"""Hatch runs this as it builds the wheel. pipx then puts the pages where `man` finds them."""

import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ManPages(BuildHookInterface):
    """Adds a page for each command to the wheel's `share/man/man1`."""

    def initialize(self, version: str, build_data: dict) -> None:
        self.folder = tempfile.TemporaryDirectory()
        if version == "editable":
            return
        sys.path.insert(0, self.root)
        from guard.cli.man_pages import man_pages

        for name, text in man_pages().items():
            Path(self.folder.name, name).write_text(text)
        build_data["shared_data"][self.folder.name] = "share/man/man1"

    def finalize(self, version: str, build_data: dict, artifact_path: str) -> None:
        self.folder.cleanup()
