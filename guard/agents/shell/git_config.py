"""The config file that `git config` or `git remote` would leave. Whether that matters is for the usual rules."""

import os
import re
from collections.abc import Callable, Mapping

from guard.agents.shell.command import UNFORESEEN, Budget
from guard.agents.shell.git_call import GitCall
from guard.agents.shell.planned_files import PlannedFiles
from guard.core.config.editing import is_within_limits, with_items, without_keys
from guard.core.config.keys import Config, Values, by_key, truth
from guard.core.rules.git_command import Options, canonical_key, section_prefix, split_options
from guard.git.run import parse_config

_KEY = r"[a-z0-9-]+(\.[^\n]*)?\.[a-z][a-z0-9-]*"

# The new values of each key that changes. None are left of one that goes.
KeyChanges = dict[str, Values]


def plan_config(
    files: PlannedFiles,
    git: GitCall,
    environment: Mapping[str, str],
    budget: Budget,
    settle: Callable[[GitCall, str, KeyChanges], KeyChanges],
) -> None:
    """`settle` is given the file and the changes, if a part of them is computed, and says what to take them for."""
    verb, options = git.line.config_action() if git.name == "config" else ("", Options([], []))
    if verb in ("get", "list", "edit") or (git.name == "remote" and not _remote_verb(git)):
        return
    path = _file_of(files, git, options, {**environment, **git.command.variables})
    files.targets.add(path)
    text = os.fsencode(files.read(path) if files.at(path) else "")
    is_computed = any(UNFORESEEN in word for word in git.arguments)
    # Nothing can be said about a file, or an option, that only running the script would give.
    if not path or b"\0" in text or not is_within_limits(text) or (is_computed and not _only_sets(git, verb, options)):
        return
    budget.spend(budget.PROCESS_STEPS)
    if (config := parse_config(text)) is None:
        return
    keys = by_key(config)
    changes = _by_config(keys, verb, options) if git.name == "config" else _by_remote(keys, git)
    changes = settle(git, path, changes) if is_computed else changes
    changes = {key: values for key, values in changes.items() if values != keys.get(key, ())}
    if changes and all(re.fullmatch(_KEY, key) for key in changes):
        items: Config = tuple((key, value) for key, values in changes.items() for value in values)
        files.write(path, os.fsdecode(with_items(without_keys(text, changes, parse_config), items)))


def _only_sets(git: GitCall, verb: str, options: Options) -> bool:
    """Whether what is computed can only be in the key that is set, or in its value."""
    if git.name == "remote":
        return _remote_verb(git) in ("add", "set-url") and UNFORESEEN not in "".join(git.arguments[:-1])
    if verb != "set" or len(options.operands) != 2 or any(UNFORESEEN in flag + value for flag, value in options.given):
        return False
    return bool(re.fullmatch(_KEY, canonical_key(options.operands[0])))


def _file_of(files: PlannedFiles, git: GitCall, options: Options, variables: Mapping[str, str]) -> str:
    folder, place = git.command.folder, git.place
    if named := options.value("-f", "--file") or git.command.variables.get("GIT_CONFIG"):
        return files.resolve(folder, named)
    if options.has("--global"):
        home = variables.get("HOME", UNFORESEEN)
        usual, other = f"{home}/.gitconfig", f"{variables.get('XDG_CONFIG_HOME') or home + '/.config'}/git/config"
        is_other = not files.at(files.resolve(folder, usual)) and files.at(files.resolve(folder, other))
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
    if verb in ("remove-section", "rename-section"):
        return _moved(keys, first, rest[0] if rest else "") if bool(rest) == (verb == "rename-section") else {}
    key = canonical_key(first)
    old, is_all = keys.get(key, ()), options.has("--all", "--replace-all", "--unset-all")
    if verb == "set" and rest and options.has("--add", "--append"):
        return {key: (*old, rest[0])}
    pattern = options.value("--value") or "".join(rest[verb == "set" :][:1])
    # A pattern is taken for plain text, which it nearly always is.
    plain = pattern if options.has("--fixed-value") else pattern.lstrip("^").rstrip("$").replace("\\", "").strip(".*")
    kept = tuple(value for value in old if plain not in (value or ""))
    if (len(old) - len(kept) > 1 and not is_all) or (verb == "set" and not rest):
        return {}  # git refuses
    return {key: (*kept, rest[0]) if verb == "set" else kept}


def _moved(keys: Mapping[str, Values], section: str, to: str) -> KeyChanges:
    """Without `to`, the section is removed."""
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
        return {key: (*old, value) if options.has("--add") else (value, *old[1:])} if not any(more) else {}
    users = [key for key, values in keys.items() if re.fullmatch(r"branch\..*remote", key) and values == (name,)]
    if verb != "rename":
        upstreams = (key.removesuffix("remote") + "merge" for key in users if key.endswith(".remote"))
        return _moved(keys, section, "") | dict.fromkeys((*users, *upstreams), ())
    changes = _moved(keys, section, f"remote.{value}") | dict.fromkeys(users, (value,))
    fetched = (spec and spec.replace(f"/{name}/", f"/{value}/") for spec in keys.get(f"{section}.fetch", ()))
    return changes | {f"remote.{value}.fetch": tuple(fetched)}
