"""What guard needs of git-lfs, which installs no hook where another stands."""

import os
from contextlib import suppress
from functools import cache

from guard.core.errors import GuardError
from guard.core.hooks import MAX_SHIM_BYTES
from guard.core.snapshot import Repo
from guard.git.run import run_sealed
from guard.system.files import names_in, read_or_empty


def has_lfs_objects(repo: Repo) -> bool:
    return os.path.isdir(objects := repo.absolute("lfs/objects")) and bool(names_in(objects))


@cache
def stock_pre_push() -> bytes:
    """As the installed git-lfs writes it, in a scratch repository. Empty if there is no git-lfs."""
    import tempfile  # slow to import, and rarely needed

    with tempfile.TemporaryDirectory(prefix="guard-lfs-") as scratch, suppress(GuardError):
        for arguments in (("init", "--quiet", "--bare"), ("lfs", "update")):
            run_sealed(*arguments, cwd=scratch, variables={"GIT_DIR": scratch, "HOME": scratch})
        return read_or_empty(f"{scratch}/hooks/pre-push", MAX_SHIM_BYTES)
    return b""
