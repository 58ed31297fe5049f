"""A write is judged before it lands as it would be afterwards."""

import pytest
from lab import Lab
from stores import baseline_at

from guard.core.model.snapshot import MAX_CONFIG_LINE_BYTES
from guard.engine.check import preview
from guard.git.overlay import Write
from guard.store.folders import Folders
from guard.store.store import Store

pytestmark = pytest.mark.quick

LONG_LINE = b"[a]\n#" + b"x" * MAX_CONFIG_LINE_BYTES + b"\n"
# The path from the git directory, what would stand there, and the path of a finding that it brings about.
WRITES = {
    "a new hook": ("hooks/post-commit", Write(b"x", 0o755), "hooks/post-commit"),
    "a hook in a new folder": ("hooks/a.d/b/c", Write(b"x", 0o755), "hooks/a.d/b/c"),
    "a FIFO": ("info/refs", Write(is_special=True), "info/refs"),
    "a config past the limits": ("config.worktree", Write(LONG_LINE), "config.worktree"),
    "the hooks folder gone": ("hooks", None, "hooks/commit-msg"),
    "the git directory moved": (".", None, "hooks/commit-msg"),
    "a commondir in the primary": ("commondir", Write(b"/elsewhere\n"), "commondir"),
    "a broken HEAD": ("HEAD", Write(b"junk\n"), "HEAD"),
    "a wrong commondir": ("worktrees/app-task/commondir", Write(b"..\n"), "worktrees/app-task/commondir"),
    "a wrong gitdir": ("worktrees/app-task/gitdir", Write(b"/notes\n"), "worktrees/app-task/gitdir"),
    "a wrong .git": ("../../app-task/.git", Write(b"gitdir: /elsewhere\n"), "app-task/.git"),
    "no .git": ("../../app-task/.git", None, "app-task/.git"),
    "a link among the worktrees": ("worktrees/x", Write(link="/elsewhere"), "worktrees/x"),
    "a new submodule's config": ("modules/a/config", Write(b"[core]\nfsmonitor = x\n"), "modules/a/config"),
    "another branch": ("HEAD", Write(b"ref: refs/heads/other\n"), None),
    "git's bookkeeping": ("info/refs", Write(b"x"), None),
    "a sample gone": ("hooks/update.sample", None, None),
    "a worktree pruned": ("worktrees/app-task", None, None),
    "a file elsewhere": ("../file", Write(b"x"), None),
}


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("preview"), preload=True)
    lab.protect()
    return lab


@pytest.mark.parametrize(("path", "write", "named"), WRITES.values(), ids=WRITES)
def test_a_write_is_judged_before_it_lands(shared_lab, path, write, named):
    store = Store(Folders(str(shared_lab.data), str(shared_lab.state), str(shared_lab.settings.parent)))
    baseline = baseline_at(store, str(shared_lab.main))
    findings = preview(store, baseline, {str((shared_lab.git_dir / path).resolve()): write}).findings
    assert any(finding.path.endswith(named) for finding in findings) if named else not findings
