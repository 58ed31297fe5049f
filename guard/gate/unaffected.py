"""A git that ran while a key stood may have read it. The address that a push names can show that it did no harm."""

import re
from collections.abc import Mapping

from guard.core.config import Values, by_key, key_shape
from guard.core.errors import GuardError
from guard.core.facts import config_of
from guard.git import locate
from guard.git.effective import effective_config
from guard.protection.inspection import Inspection


def is_unaffected_by(key: str, checked: Inspection, checkout: str, name: str, url: str) -> bool:
    """For a push to the remote `name`, at `url`. In doubt, it was affected."""
    if not (key and url) or any(finding.key == key for finding in checked.findings):
        return False
    if key_shape(key) not in ("remote.*.url", "remote.*.pushurl"):
        return key == "core.sshcommand" and re.match("/|file://|https?://", url) is not None
    # As the gate has just checked it: on disk, the key may have been planted again since.
    shared = by_key(config_of(checked.snapshot.entries.get("config"), checked.facts) or ())
    git_dir = locate.dot_git_target(checkout, locate.pointer_text(f"{checkout}/.git")) or checked.baseline.repo.git_dir
    try:
        in_force = effective_config(git_dir, r"^(remote\..*url|url\..*)$")
    except GuardError:
        return False
    # With a rewrite, an approved address may not be where pushes go. With several, one may have been left out.
    is_rewritten = any(other.startswith("url.") for other in in_force)
    return not is_rewritten and _push_addresses(shared, name) == _push_addresses(in_force, name) == (url,)


def _push_addresses(config: Mapping[str, Values], remote: str) -> Values:
    return config.get(f"remote.{remote}.pushurl") or config.get(f"remote.{remote}.url") or ()
