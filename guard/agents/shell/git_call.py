"""A git command in a script: which repository it is for, and what it would print or leave in a config file."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from guard.agents.shell.command import UNFORESEEN, Budget, Command, Result
from guard.agents.shell.planned_files import UNFORESEEN_BYTES, PlannedFiles
from guard.core.config.editing import is_within_limits, with_items, without_keys
from guard.core.model.snapshot import SMALL_FILE_BYTES
from guard.core.syntax.git_command import CommandLine, Options, canonical_key, section_prefix, split_options
from guard.core.syntax.keys import Config, Values, by_key, truth
from guard.git import locate
from guard.git.locate import Location
from guard.git.run import parse_config
from guard.system.files import read_or_empty

_KEY = r"[a-z0-9-]+(\.[^\n]*)?\.[a-z][a-z0-9-]*"

# The new values of each key that changes. None are left of one that goes.
KeyChanges = dict[str, Values]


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
        place = place_above(files, folder, new_worktrees)
    else:
        place = None
    return GitCall(line, command._replace(folder=folder), line.settings(command.variables, UNFORESEEN), place)


def place_above(files: PlannedFiles, folder: str, new_worktrees: Mapping[str, GitPlace]) -> GitPlace | None:
    while folder not in new_worktrees:
        dot_git = os.path.join(folder, ".git")
        if files.changes.get(dot_git):
            return None
        if files.exists(dot_git) or locate.is_git_dir(folder):
            git_dir = _behind_pointer(dot_git) if files.exists(dot_git) else folder
            location = files.locate(folder)
            return GitPlace(location, git_dir, folder) if location else None
        if folder == "/":
            return None
        folder = os.path.dirname(folder)
    return new_worktrees[folder]


def _behind_pointer(path: str) -> str:
    return locate.dot_git_target(os.path.dirname(path), locate.pointer_text(path)) or os.path.realpath(path)


def _place_of_git_dir(named: str, folder: str) -> GitPlace | None:
    if not named:
        return None
    git_dir = _behind_pointer(named)
    common_dir = locate.common_dir_of(git_dir)
    location = locate.locate(common_dir) if locate.is_git_dir(common_dir) else None
    if location is None:
        return None
    if git_dir != common_dir:
        checkout = locate.named_checkout(git_dir, locate.pointer_text(f"{git_dir}/gitdir"))
        location = location._replace(checkout=checkout, linked=True)
    return GitPlace(location, git_dir, folder)


def foresee_rev_parse(git: GitCall) -> Result:
    """Return what git answers when a script asks where its files are."""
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


def plan_config(files: PlannedFiles, git: GitCall, environment: Mapping[str, str], budget: Budget) -> None:
    """Plan the config file that `git config` or `git remote` would leave. The usual rules say if that matters."""
    if git.name == "config":
        verb, options = git.line.config_action()
    else:
        verb, options = _remote_verb(git), Options([], [])
    if verb in ("", "get", "list", "edit"):
        return
    path = _file_of(files, git, options, {**environment, **git.command.variables})
    files.targets.add(path)
    text = os.fsencode(files.read(path) if files.exists(path) else "")
    is_computed = UNFORESEEN in "".join(git.arguments)
    # Nothing can be said about a file, a key or a value that only running the script would give.
    if not path or UNFORESEEN_BYTES in text or not is_within_limits(text):
        return
    if is_computed and path not in files.changes:
        return
    budget.spend(budget.PROCESS_STEPS)
    if (config := parse_config(text)) is None:
        return
    keys = by_key(config)
    changes = _by_config(keys, verb, options) if git.name == "config" else _by_remote(keys, git)
    if is_computed:
        # It may put back what the call has just removed, so its keys are taken to be as they are on disk.
        budget.spend(budget.PROCESS_STEPS)
        on_disk = by_key(parse_config(read_or_empty(path, SMALL_FILE_BYTES)) or ())
        changes = {key: on_disk.get(key, ()) for key in changes if UNFORESEEN not in key}
    changes = {key: values for key, values in changes.items() if values != keys.get(key, ())}
    if changes and all(re.fullmatch(_KEY, key) for key in changes):
        items: Config = tuple((key, value) for key, values in changes.items() for value in values)
        files.write(path, os.fsdecode(with_items(without_keys(text, changes, parse_config), items)))


def _file_of(files: PlannedFiles, git: GitCall, options: Options, variables: Mapping[str, str]) -> str:
    folder, place = git.command.folder, git.place
    if named := options.value("-f", "--file") or git.command.variables.get("GIT_CONFIG"):
        return files.resolve(folder, named)
    if options.has("--global"):
        home = variables.get("HOME", UNFORESEEN)
        usual, other = f"{home}/.gitconfig", f"{variables.get('XDG_CONFIG_HOME') or home + '/.config'}/git/config"
        is_other = not files.exists(files.resolve(folder, usual)) and files.exists(files.resolve(folder, other))
        return files.resolve(folder, variables.get("GIT_CONFIG_GLOBAL") or (other if is_other else usual))
    if place is None or options.has("--system"):
        return ""
    shared = files.resolve("", f"{place.common_dir}/config")
    if options.has("--worktree"):
        keys = by_key(parse_config(os.fsencode(files.read(shared).replace(UNFORESEEN, ""))) or ())
        if truth(keys.get("extensions.worktreeconfig", ("false",))[-1]):
            return files.resolve("", f"{place.git_dir}/config.worktree")
        if os.path.isdir(f"{place.common_dir}/worktrees"):
            return os.devnull  # git refuses
    return shared


def _by_config(keys: Mapping[str, Values], verb: str, options: Options) -> KeyChanges:
    if not options.operands:
        return {}
    first, *rest = options.operands
    if verb == "remove-section":
        return {} if rest else _moved(keys, first, "")
    if verb == "rename-section":
        return _moved(keys, first, rest[0]) if rest else {}
    key = canonical_key(first)
    old, is_all = keys.get(key, ()), options.has("--all", "--replace-all", "--unset-all")
    if verb == "set" and rest and options.has("--add", "--append"):
        return {key: (*old, rest[0])}
    after_value = rest[1:] if verb == "set" else rest
    pattern = options.value("--value") or "".join(after_value[:1])
    # A pattern is taken for plain text, which it nearly always is.
    plain = pattern if options.has("--fixed-value") else pattern.lstrip("^").rstrip("$").replace("\\", "").strip(".*")
    kept = tuple(value for value in old if plain not in (value or ""))
    if (len(old) - len(kept) > 1 and not is_all) or (verb == "set" and not rest):
        return {}  # git refuses
    return {key: (*kept, rest[0]) if verb == "set" else kept}


def _moved(keys: Mapping[str, Values], section: str, to: str) -> KeyChanges:
    """Return the changes that rename a section or, without `to`, remove it."""
    old, new = section_prefix(section), section_prefix(to)
    inside = {key: values for key, values in keys.items() if key.rpartition(".")[0] + "." == old}
    renamed = {new + key.removeprefix(old): values for key, values in inside.items() if to}
    return dict.fromkeys(inside, ()) | renamed


def _remote_verb(git: GitCall) -> str:
    verb = next(iter(split_options(git.arguments, in_front=True).operands), "")
    return verb if verb in ("add", "set-url", "remove", "rm", "rename") else ""


def _by_remote(keys: Mapping[str, Values], git: GitCall) -> KeyChanges:
    options = split_options(git.arguments, "-t -m --track --master")
    verb, name, value, *more = *options.operands, "", ""
    section = f"remote.{name}"
    if (f"{section}.url" in keys) == (verb == "add") or not (value or verb in ("remove", "rm")):
        return {}  # git refuses
    if verb == "add":
        branch = options.value("-t", "--track") or "*"
        return {f"{section}.url": (value,), f"{section}.fetch": (f"+refs/heads/{branch}:refs/remotes/{name}/{branch}",)}
    if verb == "set-url":
        key = f"{section}.{'pushurl' if options.has('--push') else 'url'}"
        old = keys.get(key, ())
        if options.has("--delete"):
            return {key: tuple(url for url in old if url != value)}
        if any(more):  # a pattern for the address to replace
            return {}
        return {key: (*old, value) if options.has("--add") else (value, *old[1:])}
    users = [key for key, values in keys.items() if re.fullmatch(r"branch\..*remote", key) and values == (name,)]
    if verb != "rename":
        upstreams = (key.removesuffix("remote") + "merge" for key in users if key.endswith(".remote"))
        return _moved(keys, section, "") | dict.fromkeys((*users, *upstreams), ())
    changes = _moved(keys, section, f"remote.{value}") | dict.fromkeys(users, (value,))
    fetched = (spec and spec.replace(f"/{name}/", f"/{value}/") for spec in keys.get(f"{section}.fetch", ()))
    return changes | {f"remote.{value}.fetch": tuple(fetched)}
