"""The first release's set-up of Claude Code, which is now one row among the agents."""

from guard.setup import hook_settings
from guard.setup.agent_hooks import AGENTS, launcher_file
from guard.setup.user_files import Files, differing
from guard.store.folders import Folders

_CLAUDE = AGENTS[0]
settings_path, plan_no_hooks = _CLAUDE.path, _CLAUDE.plan_removal


def installed_commands() -> set[str]:
    return hook_settings.commands_in(settings_path()) if _CLAUDE.is_installed() else set()


def hooks_are_disabled() -> bool:
    return hook_settings.load(settings_path()).get("disableAllHooks") is True


def plan_hooks() -> Files:
    folders = Folders.of_user()
    return differing(launcher_file(folders)) | _CLAUDE.plan(folders)
