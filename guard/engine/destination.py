"""Whether a push goes to a place that nobody has approved. Worktrees and agents may not push there."""

import os
import re

from guard.core.model.facts import config_of
from guard.core.model.snapshot import CONFIG_ROLES
from guard.core.syntax.keys import Item, key_shape
from guard.engine.inspection import Inspection
from guard.git import locate

_ADDRESS_SHAPES = ("remote.*.url", "remote.*.pushurl", "branch.*.remote", "branch.*.pushremote", "remote.pushdefault")


def is_unapproved_destination(inspection: Inspection, name: str, url: str, checkout: str) -> bool:
    """Whether nobody has approved the place. `name` is what the push was given: a remote, or an address."""
    is_address = name == url or "/" in name or ":" in name
    is_in_question = bool(url) and (is_new_remote(inspection, name, checkout) or is_address)
    return is_in_question and not _is_approved(inspection, name, url, checkout)


def is_new_remote(inspection: Inspection, name: str, checkout: str) -> bool:
    addresses = (f for f in inspection.findings if f.key in (f"remote.{name}.url", f"remote.{name}.pushurl"))
    return any(_is_read_in(checkout, finding.path, inspection) for finding in addresses)


def _is_read_in(checkout: str, path: str, inspection: Inspection) -> bool:
    """Whether git may read a config file there. A submodule or another worktree can have a remote of the same name."""
    repo, snapshot = inspection.baseline.repo, inspection.snapshot
    entry = snapshot.entries.get(path)
    if entry is None or not entry.scope:
        return True
    own = repo.relative(locate.git_dir_named_by(checkout)) + "/"
    return entry.scope in (own, snapshot.git_dir_scope(own))


def _is_approved(inspection: Inspection, name: str, url: str, checkout: str) -> bool:
    baseline, snapshot, findings, facts = inspection
    folder = os.path.join(checkout, url.removeprefix("file://"))
    if os.path.isdir(folder) and (found := locate.locate(folder)) and found.repo.git_dir == baseline.repo.git_dir:
        return True
    unapproved = {finding.key for finding in findings}
    configs = (config_of(entry, facts) for entry in snapshot.entries.values() if entry.role in CONFIG_ROLES)
    items: list[Item] = [item for config in configs for item in config or () if item[0] not in unapproved]
    if f"remote.{name}.pushurl" not in unapproved and any(key == f"remote.{name}.url" for key, _ in items):
        return True
    approved = {_place(value or "") for key, value in items if key_shape(key) in _ADDRESS_SHAPES}
    return _place(url) in approved or (name != url and ":" in name and _place(name) in approved)


def _place(url: str) -> str:
    """The same for each way to reach one repository: by ssh or https, with or without a token."""
    host_and_path = re.sub(r"^(?:\w+://)?(?:[^/@]*@)?", "", url)
    return re.sub(r":(?!\d+/)/?", "/", host_and_path, count=1).rstrip("/").removesuffix(".git")
