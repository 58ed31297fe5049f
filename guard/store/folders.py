"""Where the store lives."""

import os
from typing import NamedTuple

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

    @property
    def traces(self) -> str:
        """Every git of the user's writes here, while a watcher runs."""
        return f"{self.state}/trace"

    @property
    def settings_file(self) -> str:
        return f"{self.config}/config.toml"
