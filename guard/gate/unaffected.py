"""A git that ran while a key stood may have read it. For some keys, the way it calls the gate shows that it has not."""

import os
import re
from collections.abc import Sequence

from guard.core.config import by_key, key_shape
from guard.core.errors import GuardError
from guard.core.facts import config_of
from guard.core.gate import GATE_EVENTS
from guard.core.reach import Operation
from guard.core.snapshot import Repo
from guard.git import locate
from guard.git.effective import hook_settings
from guard.protection.inspection import Inspection


def is_unaffected_by(key: str, checked: Inspection, operation: Operation, checkout: str, hook: Sequence[str]) -> bool:
    """`hook` is the command line of git's child. In doubt, git was affected."""
    if not key or any(finding.key == key for finding in checked.findings):
        return False
    # As the gate has just checked it: on disk, the key may have been planted again since.
    config = by_key(config_of(checked.snapshot.entries.get("config"), checked.facts) or ())
    name, url = hook[-2:] if operation == "push" and len(hook) > 2 else ("", "")
    if key == "core.hookspath":
        repo, chosen = checked.baseline.repo, config.get(key, ("",))[-1]
        approved = locate.named_path(checkout, chosen) if chosen else repo.absolute("hooks")
        return _is_hook_file_in(approved, checkout, hook) and _is_in_force(approved, repo, checkout)
    if key_shape(key) in ("remote.*.url", "remote.*.pushurl"):
        return url in (config.get(f"remote.{name}.pushurl") or config.get(f"remote.{name}.url") or ()) and bool(url)
    return key == "core.sshcommand" and re.match("/|file://|https?://", url) is not None


def _is_in_force(folder: str, repo: Repo, checkout: str) -> bool:
    """Another config file may choose another folder."""
    git_dir = locate.dot_git_target(checkout, locate.pointer_text(f"{checkout}/.git")) or repo.git_dir
    try:
        return os.path.realpath(hook_settings(repo, checkout, git_dir).folder) == os.path.realpath(folder)
    except GuardError:
        return False


def _is_hook_file_in(folder: str, checkout: str, hook: Sequence[str]) -> bool:
    """Git takes all of one command's hook files from one folder. A hook in config shows nothing."""
    scripts = (os.path.split(os.path.join(checkout, word)) for word in hook[:2])
    return any(name in GATE_EVENTS and os.path.realpath(above) == os.path.realpath(folder) for above, name in scripts)
