"""A git command in a script: which repository it is for, and what config it brings along."""

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from guard.agents.shell.command import UNFORESEEN, Command, Result, split_options
from guard.agents.shell.planned_files import PlannedFiles
from guard.core.config.keys import Config, Item
from guard.engine.writers.git_commands import canonical_key
from guard.git import locate
from guard.git.locate import Location

_MAIN_OPTIONS = "-C -c --git-dir --work-tree --namespace --config-env --attr-source"
_MOST_SETTINGS = 100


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
    """A git command line, taken apart."""

    name: str
    arguments: tuple[str, ...]
    command: Command  # with the folder that -C leads to
    settings: Config  # from -c, --config-env and GIT_CONFIG_*
    place: GitPlace | None  # None outside a repository, in one that the call itself makes, or if it cannot be told


def parse_git_call(files: PlannedFiles, command: Command, new_worktrees: Mapping[str, GitPlace]) -> GitCall:
    options = split_options(command.argv[1:], _MAIN_OPTIONS, in_front=True)
    folder, settings = command.folder, list(_settings_in(command.variables))
    for option, value in options.given[:_MOST_SETTINGS]:
        if option == "-C" and value:
            folder = files.resolve(folder, value)
        elif option == "-c":
            settings.append(_setting(value))
        elif option == "--config-env":
            key, _, variable = value.rpartition("=")
            settings.append((canonical_key(key), command.variables.get(variable, UNFORESEEN)))
    name, *arguments = ["help"] if options.has("-h", "--help", "--version") else options.operands or ["help"]
    named = options.value("--git-dir") or command.variables.get("GIT_DIR")
    if named:
        place = _place_of_git_dir(files.resolve(folder, named), folder)
    else:
        place = _place_above(files, folder, new_worktrees) if files.is_folder(folder) else None
    return GitCall(name, tuple(arguments), command._replace(folder=folder), tuple(settings), place)


def _setting(text: str) -> Item:
    key, has_value, value = text.partition("=")
    return canonical_key(key), value if has_value else None


def _settings_in(variables: Mapping[str, str]) -> Iterator[Item]:
    count = variables.get("GIT_CONFIG_COUNT", "")[:9]
    for number in range(min(int(count), _MOST_SETTINGS) if count.isdecimal() else 0):
        if key := variables.get(f"GIT_CONFIG_KEY_{number}"):
            yield canonical_key(key), variables.get(f"GIT_CONFIG_VALUE_{number}", UNFORESEEN)
    with suppress(ValueError):  # git would not take it either
        yield from map(_setting, shlex.split(variables.get("GIT_CONFIG_PARAMETERS", "")[:10_000]))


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
