"""A git command that would get past the project's hooks."""

import os
from collections.abc import Iterator
from functools import partial

from guard.agents.refusal import Refusal
from guard.agents.shell.command import UNFORESEEN
from guard.agents.shell.git_call import GitCall, GitPlace
from guard.agents.shell.rehearsal import Rehearsal
from guard.core.config.keys import Config, by_key, chooses_hooks, is_include, truth
from guard.core.text.redact import safe_text
from guard.git.includes import with_includes
from guard.git.run import parse_config
from guard.git.view import read_global_config

# Each hook manager's switches, with the values that switch it off. None stands for any but the empty one.
_SWITCHES: dict[str, tuple[str, ...] | None] = {
    "HUSKY": ("0",),
    "HUSKY_SKIP_HOOKS": ("1", "true"),
    "LEFTHOOK": ("0", "false"),
    "LEFTHOOK_EXCLUDE": None,
    "OVERCOMMIT_DISABLE": ("1",),
    "PREK_SKIP": None,
    "SKIP": None,
    "SKIP_SIMPLE_GIT_HOOKS": ("1",),
}
_INSTEAD = "Run it without that. If a check fails, fix what it reports, or tell the user if you cannot."


def skipped_checks(rehearsal: Rehearsal, git: GitCall, place: GitPlace) -> Refusal | None:
    if git.line.commit_or_push_options() is None:
        return None
    for rule, how in _ways_past(rehearsal, git, place):
        why = f"{safe_text(how)} would make `git {git.name}` skip this project's checks."
        return Refusal("checks", rule, why, _INSTEAD, place.location.repo, ("hooks", "skipped"))
    return None


def _ways_past(rehearsal: Rehearsal, git: GitCall, place: GitPlace) -> Iterator[tuple[str, str]]:
    if flag := git.line.no_verify_flag():
        yield "no-verify", "-n, which is --no-verify," if flag == "-n" else flag
    variables = git.command.variables
    for name, values in _SWITCHES.items():
        value = variables.get(name, "")
        if value and value != rehearsal.environment.get(name) and (values is None or value in values):
            yield "manager-switch", f"Setting {name}"
    settings = tuple((key, value) for key, value in git.settings if not (is_include(key) and UNFORESEEN in str(value)))
    for key, setting in dict(with_includes(settings, "", partial(_config_in, rehearsal, ""))).items():
        if chooses_hooks(key) and _changes_hooks(rehearsal, place, key, setting):
            yield "hooks-setting", f"Setting {key.replace('hookspath', 'hooksPath')[:100]} for one command"
    if other := variables.get("GIT_CONFIG_GLOBAL"):
        usual, instead = by_key(read_global_config()), by_key(_config_in(rehearsal, git.command.folder, other))
        in_force = rehearsal.config_at(place)
        for key in filter(chooses_hooks, usual.keys() | instead.keys()):
            # The repository's own setting would still win.
            if UNFORESEEN not in other and usual.get(key) != instead.get(key) and in_force.get(key) == usual.get(key):
                yield "hooks-setting", "Setting GIT_CONFIG_GLOBAL"


def _config_in(rehearsal: Rehearsal, folder: str, path: str) -> Config:
    rehearsal.budget.spend(rehearsal.budget.PROCESS_STEPS)
    return parse_config(os.fsencode(rehearsal.read(folder, path)[: 64 << 10].replace(UNFORESEEN, ""))) or ()


def _changes_hooks(rehearsal: Rehearsal, place: GitPlace, key: str, value: str | None) -> bool:
    usual = rehearsal.config_at(place).get(key)
    if key != "core.hookspath":
        return truth(value) is False if key.endswith(".enabled") else bool(usual) and (usual or ())[-1] != value
    in_use = os.path.expanduser(usual[-1] or "") if usual else f"{place.common_dir}/hooks"
    return rehearsal.files.resolve(place.top, value or "") != rehearsal.files.resolve(place.top, in_use)
