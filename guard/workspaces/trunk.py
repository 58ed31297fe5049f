"""The branch that workspaces start from and are merged into."""

from typing import NamedTuple

from guard.core.config.keys import key_shape, split_key
from guard.core.model.snapshot import Repo
from guard.git.probe import Refs, probe_of
from guard.git.view import read_config_with_includes

_USUAL_NAMES = ("main", "master", "trunk", "develop")


class Trunk(NamedTuple):
    """The default branch, under each name that it has."""

    refs: Refs  # all of the repository's
    remote: str  # empty if it has none
    branch: str

    @property
    def names(self) -> list[str]:
        """Its refs that exist, the remote's first."""
        names = (f"refs/remotes/{self.remote}/{self.branch}", f"refs/heads/{self.branch}")
        return [name for name in names if name in self.refs.ids]


def trunk_of(repo: Repo) -> Trunk:
    config = read_config_with_includes(f"{repo.git_dir}/config")
    remotes = [split_key(key)[1] for key, _ in config if key_shape(key) == "remote.*.url"]
    remote = "origin" if "origin" in remotes else next(iter(remotes), "")
    with probe_of(repo.git_dir) as probe:
        refs, tracking = probe.refs(), f"refs/remotes/{remote}/"
        # Only `git clone` and newer gits record the remote's HEAD.
        announced = refs.symbolic.get(tracking + "HEAD", "").removeprefix(tracking)
        names = (announced, *_USUAL_NAMES, "" if announced else probe.branch())
    found = (name for prefix in (tracking, "refs/heads/") for name in names if prefix + name in refs.ids)
    return Trunk(refs, remote, next(found, ""))
