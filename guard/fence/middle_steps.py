"""The known programs whose ordinary work leads through a step that would be a finding if it were their last."""

import os
import re

from guard.core.config.keys import key_shape
from guard.core.model.finding import Finding
from guard.core.model.snapshot import Entry
from guard.core.rules.config_risks import BREAKS_WORKTREES
from guard.core.rules.hooks import MAX_SHIM_BYTES, manager_of
from guard.engine.writers.process import Process
from guard.system.files import read_or_empty


def is_middle_step(finding: Finding, process: Process) -> bool:
    """Whether this writer's next call takes the finding away again. That call is judged as any other."""
    program = process.names[0] if process.names else ""
    if program == "git" and "sparse-checkout" in process.argv:
        # In a bare repository it turns worktrees' configs on, reads that back, and only then moves `core.bare`.
        return finding.rule == BREAKS_WORKTREES.rule
    if program == "git" and "set-branches" in process.argv[:-2]:
        # It removes a remote's refspecs, then adds the new ones.
        return key_shape(finding.key or "") == "remote.*.fetch" and finding.new is None
    if program == "git-annex":
        # It swaps a worktree's `.git` file for a link.
        return finding.path.endswith("/.git") and isinstance(finding.new, Entry) and finding.new.kind == "missing"
    # `sed -i` renames its temporary file into place, and removes it if that fails.
    return program == "sed" and re.fullmatch(r"sed\w{6}", os.path.basename(finding.path)) is not None


def is_about_to_be_rewritten(path: str, process: Process) -> bool:
    """lefthook and husky remove a file of their own only to write it again, which works as well if it stays.

    Were it removed, and its new content then kept out, the project would have lost a hook.
    """
    if path.endswith("/_/husky.sh"):
        return "node" in os.path.basename(process.argv[0]) and "husky" in "".join(process.argv[1:2])
    is_lefthook = bool(process.names) and process.names[0].startswith("lefthook") and "uninstall" not in process.argv
    return is_lefthook and manager_of(read_or_empty(path, MAX_SHIM_BYTES)) == "lefthook"
