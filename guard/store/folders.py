"""Where the store lives."""

import os
from typing import NamedTuple

from guard.core.model.snapshot import is_within

APP = "dotgit-guard"


class Folders(NamedTuple):
    """The three folders that hold everything of guard's."""

    data: str
    # Holds the latest sequence numbers apart from the data, so that an old copy of the data shows as old.
    state: str
    config: str = ""

    @classmethod
    def of_user(cls) -> "Folders":
        import platformdirs  # the gate is told its folders, and saves this import

        data, state, config = (
            os.path.realpath(folder(APP))
            for folder in (platformdirs.user_data_dir, platformdirs.user_state_dir, platformdirs.user_config_dir)
        )
        # On macOS all three are one folder.
        return cls(data, f"{state}/state" if state == data else state, config)

    def holds(self, path: str) -> bool:
        """Whether a real, absolute path is one of guard's own files or folders."""
        if any(is_within(path, folder) for folder in self if folder):
            return True
        # The settings may be a link into somebody's dotfiles.
        return path.endswith(".toml") and path == os.path.realpath(self.settings_file)

    @property
    def traces(self) -> str:
        """Where every git of the user's writes its trace, while a watcher runs."""
        return f"{self.state}/trace"

    @property
    def spool(self) -> str:
        """What waits for the journal is here."""
        return f"{self.data}/pending"

    @property
    def settings_file(self) -> str:
        return f"{self.config}/config.toml"
