"""A git command in a script: which repository it is for, and what config it brings along."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from guard.agents.shell.command import UNFORESEEN, Command, Result
from guard.agents.shell.planned_files import PlannedFiles
from guard.core.config.keys import Config
from guard.core.rules.git_command import CommandLine
from guard.git import locate
from guard.git.locate import Location


class GitPlace(NamedTuple):
    """Where a git command works."""

    location: Location  # for a submodule, that of its superproject
    git_dir: str  # the checkout's own
    top: str

    @property
    def common_dir(self) -> str:
        return locate.common_dir_of(self.git_dir)

    @property
    def is_submodule(self) -> bool:
        return self.common_dir != self.location.repo.git_dir


class GitCall(NamedTuple):
    """A git command in a script, and where it works."""

    line: CommandLine
    command: Command  # with the folder that -C leads to
    settings: Config  # from -c, --config-env and GIT_CONFIG_*
    place: GitPlace | None  # None outside a repository, in one that the call itself makes, or if it cannot be told

    @property
    def name(self) -> str:
        return self.line.command or "help"

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.line.arguments


def parse_git_call(files: PlannedFiles, command: Command, new_worktrees: Mapping[str, GitPlace]) -> GitCall:
    line = CommandLine.of(command.argv)
    folder = files.resolve(command.folder, line.goes_to) if line.goes_to else command.folder
    if git_dir := line.git_dir or command.variables.get("GIT_DIR"):
        place = _place_of_git_dir(files.resolve(folder, git_dir), folder)
    elif files.is_folder(folder):
        place = _place_above(files, folder, new_worktrees)
    else:
        place = None
    return GitCall(line, command._replace(folder=folder), line.settings(command.variables, UNFORESEEN), place)


def _place_above(files: PlannedFiles, folder: str, new_worktrees: Mapping[str, GitPlace]) -> GitPlace | None:
    while folder not in new_worktrees:
        dot_git = os.path.join(folder, ".git")
        if files.changes.get(dot_git):
            return None
        if files.at(dot_git) or locate.is_git_dir(folder):
            git_dir = _behind_pointer(dot_git) if files.at(dot_git) else folder
            location = files.locate(folder)
            return location and GitPlace(location, git_dir, folder)
        if folder == "/":
            return None
        folder = os.path.dirname(folder)
    return new_worktrees[folder]


def _behind_pointer(path: str) -> str:
    return locate.dot_git_target(os.path.dirname(path), locate.pointer_text(path)) or os.path.realpath(path)


def _place_of_git_dir(named: str, folder: str) -> GitPlace | None:
    git_dir = named and _behind_pointer(named)
    common_dir = locate.common_dir_of(git_dir)
    location = locate.locate(common_dir) if git_dir and locate.is_git_dir(common_dir) else None
    if location and git_dir != common_dir:
        checkout = locate.named_checkout(git_dir, locate.pointer_text(f"{git_dir}/gitdir"))
        location = location._replace(checkout=checkout, linked=True)
    return location and GitPlace(location, git_dir, folder)


def foresee_rev_parse(git: GitCall) -> Result:
    """The ways in which a script asks git where its files are."""
    words = [word for word in git.arguments if not word.startswith("--path-format")]
    if git.place is None or not words:
        return Result()
    git_dir, common_dir = git.place.git_dir, git.place.common_dir
    if words[0] == "--git-path" and len(words) == 2:
        is_shared = words[1].partition("/")[0] in ("hooks", "info", "config", "objects", "remotes", "branches")
        return Result(f"{common_dir if is_shared else git_dir}/{words[1]}\n")
    answers = {"--git-common-dir": common_dir, "--git-dir": git_dir, "--absolute-git-dir": git_dir}
    answers["--show-toplevel"] = git.place.top or UNFORESEEN
    return Result("".join(f"{answers.get(word, UNFORESEEN)}\n" for word in words))
