"""Works out what a fresh clone of a repository holds, and tells a hook manager's install from other findings.

Only the repository's own git directory needs rules here. The comparison already knows what git writes for a new
submodule, a new worktree, an upstream and git-lfs.
"""

import posixpath
import re
from typing import NamedTuple

from guard.core.config.editing import render
from guard.core.model.facts import Facts, config_of
from guard.core.model.finding import Finding
from guard.core.model.snapshot import Entry, Snapshot, is_within
from guard.core.model.writer import Writer
from guard.core.rules.config_risks import runs_helper
from guard.core.rules.hooks import HOOK_NAMES, MAX_SHIM_BYTES, manager_of
from guard.core.syntax.keys import Config, Value, Values, by_key, key_shape, split_key, truth

_BOOLEAN = "true|false"
# The keys that `git clone` writes, each with the pattern of its values. REMOTE is the remote that it makes.
_CLONES_KEYS = {
    "core.repositoryformatversion": "0|1",
    "core.bare": "false",
    "core.logallrefupdates": "true",
    **dict.fromkeys(("core.filemode", "core.ignorecase", "core.precomposeunicode", "core.symlinks"), _BOOLEAN),
    "extensions.objectformat": "sha1|sha256",
    "extensions.refstorage": "files|reftable",
    "extensions.submodulepathconfig": _BOOLEAN,
    "remote.REMOTE.fetch": r"\+?refs/(?:heads/([^:]+):refs/remotes/REMOTE/\1|(tags/[^:]+):refs/\2)",
    "remote.REMOTE.tagopt": "--no-tags",
    "submodule.active": r"[^\n]+",
    "submodule.recurse": "true",
    "submodule.alternatelocation": "superproject",
    "submodule.alternateerrorstrategy": "die|info",
}
_BARE_CLONES_KEYS = {
    **_CLONES_KEYS,
    "core.bare": _BOOLEAN,
    "remote.REMOTE.fetch": rf"{_CLONES_KEYS['remote.REMOTE.fetch']}|\+refs/\*:refs/\*",
    "remote.REMOTE.mirror": "true",
}


class Making(NamedTuple):
    """What is known of how a repository was made."""

    source: str  # the address that git logged for the clone; empty if there is no such record
    has_index: bool
    template_files: frozenset[str]  # the paths that are just as in the user's template folder
    template_keys: Config


def fresh_clone_of(current: Snapshot, making: Making, facts: Facts) -> Snapshot:
    """Return those parts of a snapshot that a fresh clone would have too."""
    linked = [current.entries[path].target for path in making.template_files]
    entries = {
        path: entry
        for path, entry in current.entries.items()
        if path in making.template_files or _is_inert(path, entry) or any(is_within(path, each) for each in linked)
    }
    config = current.entries.get("config")
    items = config_of(config, facts) or ()
    if config and items:
        entries["config"] = facts.remember(config, render(_clones_items(items, making)))
    # A clone holds tracked hooks, but runs none. Once a key or a link switches them on, they count as new.
    beyond = {path: entry for path, entry in current.entries.items() if path not in entries}
    is_redirected = "core.hookspath" in dict(items) or any(entry.kind == "link" for entry in beyond.values())
    switched_on = (path for path in beyond if is_redirected and posixpath.basename(path) in HOOK_NAMES)
    return Snapshot(
        entries,
        hidden=frozenset(switched_on),
        templates=current.templates,
        inherited_push_default=current.inherited_push_default,
    )


def _is_inert(path: str, entry: Entry) -> bool:
    """Whether it is one of git's own folders, or a sample hook of any version of git."""
    if entry.kind == "folder":
        return path in ("hooks", "info", "branches")
    sample = re.fullmatch(r"hooks/([a-z0-9-]+)\.sample", path)
    return entry.kind == "file" and sample is not None and sample[1] in HOOK_NAMES


def _clones_items(config: Config, making: Making) -> Config:
    from_template = by_key(making.template_keys)
    addresses = [(key, value) for key, value in config if key_shape(key) == "remote.*.url" and key not in from_template]
    address_key, address = addresses[0] if addresses else ("", None)
    remote = split_key(address_key)[1] if addresses else "origin"
    table = _CLONES_KEYS if making.has_index else _BARE_CLONES_KEYS
    patterns = {key.replace("REMOTE", remote): pattern for key, pattern in table.items()}

    def is_clones(key: str, values: Values) -> bool:
        if key not in patterns:
            return from_template.get(key) == values
        pattern = patterns[key].replace("REMOTE", re.escape(remote))
        return all(re.fullmatch(pattern, _spelled_as_git_does(pattern, value)) for value in values)

    kept = {key for key, values in by_key(config).items() if is_clones(key, values)}
    items = tuple((key, value) for key, value in config if key in kept)
    if address and making.source and making.source not in (address, _as_logged(address)):
        address = making.source
    return (*items, (address_key, address)) if address and not runs_helper(address) else items


def _spelled_as_git_does(pattern: str, value: Value) -> str:
    return str(truth(value)).lower() if pattern in ("true", "false", _BOOLEAN) else value or ""


def _as_logged(address: str) -> str:
    """Return an address as git logs it: without user and password, and with any run of spaces as one."""
    return " ".join(re.sub(r"^([\w+.-]+://)?[^/]*?@", r"\1", address).split())


def shim_text(finding: Finding, facts: Facts) -> bytes:
    """Return the content of a hook that a finding brings, if it is small enough to be a manager's shim."""
    new = finding.new
    if not isinstance(new, Entry) or posixpath.basename(finding.path) not in HOOK_NAMES:
        return b""
    return facts.content(new) if new.kind == "file" and new.size <= MAX_SHIM_BYTES else b""


def may_be_owners_setup(finding: Finding, writer: Writer, facts: Facts) -> bool:
    """Whether this may be the install that people run right after a clone, from a terminal or from an editor."""
    if writer.origin != "unknown":
        return writer.origin == "owner"
    if finding.key == "core.hookspath" and not isinstance(finding.new, Entry):
        return all(re.fullmatch(r"\.?\w[\w-]*(?:/\.?\w[\w-]*)*/?", value or "") for value in finding.new or ("",))
    is_preks_key = (finding.key or "").startswith(("hook.prek-managed-", "prek."))
    return is_preks_key or manager_of(shim_text(finding, facts)) is not None
