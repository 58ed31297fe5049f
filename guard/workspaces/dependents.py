"""Finds shared hooks and config that point into a workspace, and would break with it."""

import os
import re

from guard.core.model.snapshot import CONFIG_ROLES, Entry, Repo, Snapshot, is_within
from guard.git.facts import RepoFacts
from guard.git.places import Places
from guard.git.scan import capture_for_approval
from guard.store.store import Store
from guard.workspaces.inventory import Workspace

# Lists of repositories, which lose nothing when one goes.
_MERE_MENTIONS = ("maintenance.repo", "safe.directory")


class Dependents:
    """The shared hooks and config of one repository, searched for the paths of workspaces."""

    def __init__(self, store: Store, repo: Repo) -> None:
        self._repo, self._home = repo, os.path.realpath(os.path.expanduser("~"))
        self._entries: list[tuple[str, Entry, str]] = []
        for each in (repo, Repo("", self._home)):
            facts = RepoFacts(each, store.contents.read)
            for path, entry in capture_for_approval(Places(facts, Snapshot({}))).entries.items():
                self._entries.append((path, entry, _text_of(entry, facts)))

    def on(self, workspace: Workspace) -> list[str]:
        path, repo = workspace.path, self._repo
        # A bare word, as for a worktree directly in the primary, may as well be a branch.
        relative = {os.path.relpath(path, start) for start in (repo.path, repo.git_dir)}
        spellings = {path, *(spelling if "/" in spelling else spelling + "/" for spelling in relative)}
        if is_within(path, self._home):
            spellings |= {home + path.removeprefix(self._home) for home in ("~", "$HOME", "${HOME}", '$HOME"')}
        mention = re.compile(rf"(?<![\w-])(?:{'|'.join(map(re.escape, spellings))})(?:(?<=/)|(?![\w.+-]))")
        own_scope = repo.relative(workspace.git_dir) + "/"
        return [
            name
            for name, entry, text in self._entries
            if not entry.scope.startswith(own_scope)
            and not name.endswith(".sample")
            and (is_within(name, path) or is_within(entry.target, path) or mention.search(text))
        ]


def _text_of(entry: Entry, facts: RepoFacts) -> str:
    content = facts.fresh.get(entry.digest, b"")
    if entry.role in CONFIG_ROLES and (config := facts.parse(content)):
        return "\n".join(value for key, value in config if value and key not in _MERE_MENTIONS)
    # A link's own text matters too: a virtualenv's `python` leads on out of the workspace.
    return entry.link if entry.role in ("exclude", "attributes", "pointer") else entry.link + os.fsdecode(content)
