"""Which checks a checkout has, and whether git can run each. `engine/project_checks.py` reads what this decides on."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from guard.core.rules.gate import config_items
from guard.core.rules.hooks import HOOK_NAMES
from guard.core.syntax.keys import Values, truth

Fault = Literal[
    "no run bit",
    "dangling link",
    "windows line ends",
    "no interpreter",
    "no husky files",  # the ignored ones that its install writes
    "out of sight",  # it is there, but not in the folder that git reads
    "removed",
]


class Check(NamedTuple):
    """One of the project's own hooks. Guard's gate is none, nor is a shim of husky's that has no script to run."""

    name: str  # git's name for the hook
    source: str  # its file, or the key that holds its command
    fault: Fault | None = None  # why it cannot run
    needs: str = ""  # the path that is missing, if that is the fault


Checks = Mapping[str, Check]  # by name


def configured_checks(keys: Mapping[str, Values]) -> Checks:
    """Return the checks that `hook.*` keys define and leave switched on. Only git 2.54 and later runs them."""
    gates = {key for key, _ in config_items()}
    checks = {}
    for key, events in keys.items():
        hook = key.removesuffix(".event")
        if hook == key or key in gates or f"{hook}.command" not in keys:
            continue
        for event in sorted(HOOK_NAMES.intersection(events)):
            switches = (keys.get(f"{name}.enabled", ("true",))[-1] for name in (hook, f"hook.{event}"))
            if all(truth(switch) is not False for switch in switches):
                checks[event] = Check(event, f"{hook}.command")
    return checks


def checks_of_checkout(in_reach: Checks, primarys: Checks, in_default_folder: Checks) -> list[Check]:
    """Return the checks that a checkout has or should have.

    `in_reach` is what git finds from this checkout, and `primarys` what it finds from the primary.

    A worktree should run what the primary has. The hooks in `.git/hooks` count only where nothing has taken their
    place, since a hook manager leaves old ones there.
    """
    expected = primarys if in_reach or primarys else in_default_folder
    unseen = (check for name, check in expected.items() if name not in in_reach)
    return sorted([*in_reach.values(), *(Check(check.name, check.source, "out of sight") for check in unseen)])


def with_lost_checks(now: Iterable[Check], before: Iterable[Check], still_there: set[str]) -> list[Check]:
    """Adds the checks that ran before a change, and that the checkout no longer has. `still_there` are sources."""
    checks = {check.name: check for check in now}
    for check in before:
        if check.fault is None and check.name not in checks:
            checks[check.name] = check._replace(fault="out of sight" if check.source in still_there else "removed")
    return sorted(checks.values())
