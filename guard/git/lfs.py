"""What guard needs of git-lfs, which installs no hook where another stands."""

import os
from contextlib import suppress
from functools import cache

from guard.core.errors import GuardError
from guard.core.model.snapshot import Repo
from guard.core.rules.hooks import MAX_SHIM_BYTES
from guard.git.effective import effective_config
from guard.git.run import run_sealed
from guard.system.files import names_in, read_or_empty


def lfs_storage(git_dir: str) -> str:
    """The folder in which git-lfs keeps this repository's `objects/`."""
    # Where git cannot read the config, git-lfs cannot either, and only the usual place is left to try.
    chosen = effective_config(git_dir, r"^lfs\.storage$", may_be_broken=True).get("lfs.storage", ("",))[-1]
    return os.path.join(git_dir, chosen or "lfs")


def has_lfs_objects(repo: Repo) -> bool:
    return os.path.isdir(objects := f"{lfs_storage(repo.git_dir)}/objects") and bool(names_in(objects))


@cache
def stock_pre_push() -> bytes:
    """Return the hook that the installed git-lfs writes in a scratch repository. Empty without git-lfs."""
    import tempfile  # slow to import, and rarely needed

    # Git fails on `lfs` where git-lfs is not installed.
    with tempfile.TemporaryDirectory(prefix="guard-lfs-") as scratch, suppress(GuardError):
        for arguments in (("init", "--quiet", "--bare"), ("lfs", "update")):
            run_sealed(*arguments, cwd=scratch, variables={"GIT_DIR": scratch, "HOME": scratch})
        return read_or_empty(f"{scratch}/hooks/pre-push", MAX_SHIM_BYTES)
    return b""
