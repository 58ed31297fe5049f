"""Tells whether a finding is only a step of a git command that has not ended.

To undo that step would make git fail, and leave neither the old state nor the new. The gate meets it meanwhile.
"""

import os

from guard.core.model.finding import Finding
from guard.core.model.snapshot import Repo, is_within
from guard.core.syntax.git_command import CommandLine, split_options
from guard.core.syntax.keys import key_shape
from guard.engine.writers.traces import Trace
from guard.git import locate

_WRITTEN_BY_A_CLONE = ("remote.*.url", "remote.*.fetch", "branch.*.remote", "branch.*.merge")


def may_be_midway(finding: Finding) -> bool:
    """Whether the traces are worth reading for it."""
    return "modules/" in finding.path or (finding.key or "").startswith(("remote.", "branch."))


def is_step_of(trace: Trace, finding: Finding, repo: Repo) -> bool:
    arguments = CommandLine.parse(trace.command, trace.process.argv).arguments
    if trace.command == "clone":
        # A submodule that is cloned afresh gets back what was approved bit by bit.
        git_dir = split_options(arguments, "--separate-git-dir").value("--separate-git-dir")
        is_there = git_dir is not None and is_within(repo.absolute(finding.path), os.path.realpath(git_dir))
        return is_there and (finding.new is None or key_shape(finding.key or "") in _WRITTEN_BY_A_CLONE)
    if trace.command == "remote" and finding.key and {"rename", "set-branches"} & set(arguments[:2]):
        here = locate.locate(trace.process.folder or "/")
        return here is not None and here.repo.git_dir == repo.git_dir
    return False
