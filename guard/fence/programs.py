"""What the fence knows of particular programs. It judges one call at a time, and their work takes several."""

import os
import re

from guard.core.model.finding import Finding
from guard.core.model.snapshot import Entry
from guard.core.rules.config_risks import BREAKS_WORKTREES
from guard.core.rules.hooks import MAX_SHIM_BYTES, manager_of
from guard.core.syntax.git_command import CommandLine
from guard.core.syntax.keys import key_shape
from guard.core.text.redact import safe_argv, safe_text
from guard.core.text.shell import quote
from guard.engine.writers.process import Process
from guard.system.files import read_or_empty

_LONGEST_COMMAND = 300
_GITS_SEVERAL_WRITES = (("remote", "rename"), ("submodule--helper", "set-url"), ("submodule--helper", "sync"))


def _name_of(process: Process) -> str:
    return process.names[0] if process.names else ""


def _is_vim(process: Process) -> bool:
    return re.fullmatch(r"vi|n?vim(\.\w+)?", _name_of(process)) is not None


def is_middle_step(finding: Finding, process: Process) -> bool:
    """Whether this is a known program whose next call takes the finding away again. That call is judged too."""
    program, name = _name_of(process), os.path.basename(finding.path)
    if program == "git" and "sparse-checkout" in process.argv:
        # In a bare repository it turns worktrees' configs on, reads that back, and only then moves `core.bare`.
        return finding.rule == BREAKS_WORKTREES.rule
    if program == "git" and "set-branches" in process.argv[:-2]:
        # It removes a remote's refspecs, then adds the new ones.
        return key_shape(finding.key or "") == "remote.*.fetch" and finding.new is None
    if program == "git" and "refs" in process.argv and "migrate" in process.argv:
        # It removes the old HEAD before it moves the new one in. To stop it there would leave no usable refs.
        return finding.path == "HEAD"
    if program == "git" and "clone" in process.argv and "--separate-git-dir" in process.argv:
        # A submodule that is cloned afresh gets its approved keys back one by one.
        return finding.new is None
    if program == "git-annex":
        # It swaps a worktree's `.git` file for a link.
        return finding.path.endswith("/.git") and isinstance(finding.new, Entry) and finding.new.kind == "missing"
    if _is_vim(process):
        # It tries the folder with two files of its own, and keeps a backup while it saves.
        return finding.old is None and re.fullmatch(r"\d{4}|\..+\.swpx|.+~", name) is not None
    # `sed -i` renames its temporary file into place, and removes it if that fails.
    return program == "sed" and re.fullmatch(r"sed\w{6}", name) is not None


def is_moved_to_a_backup(source: str, target: str, process: Process) -> bool:
    """Whether vim is about to save a file. If this rename fails, it copies the file instead."""
    return _is_vim(process) and target.endswith(f"{os.path.basename(source)}~")


def is_about_to_be_rewritten(path: str, process: Process) -> bool:
    """Whether vim, lefthook or husky is removing a file to write it again, which works as well if it stays.

    Were it removed, and its new content then kept out, the project would have lost it.
    """
    if _is_vim(process):
        return os.path.lexists(f"{path}~")
    if path.endswith("/_/husky.sh"):
        return "node" in os.path.basename(process.argv[0]) and "husky" in "".join(process.argv[1:2])
    is_lefthook = _name_of(process).startswith("lefthook") and "uninstall" not in process.argv
    return is_lefthook and manager_of(read_or_empty(path, MAX_SHIM_BYTES)) == "lefthook"


def leaves_half_a_change(process: Process) -> bool:
    """Whether what a program writes first is wrong without its later calls: a mode, a name, or other keys."""
    if _name_of(process) == "git":
        line = CommandLine.of(process.argv)
        return (line.command, *line.arguments[:1]) in _GITS_SEVERAL_WRITES
    return _name_of(process) in ("install", "rsync")


def command_to_allow(process: Process) -> str:
    """Return what a person can type to run a program again, outside the fence."""
    started_in = process.variables.get("PWD", "/")
    command = f"cd {quote(safe_text(started_in))} && guard allow -- {' '.join(map(quote, safe_argv(process.argv)))}"
    # Git's own children are no commands to repeat: `git stash --all` runs `git clean`, once it has saved the files.
    is_gits_child = "/git-core/" in "".join(process.argv[:1]) or "submodule--helper" in process.argv
    # Its paths count from where it was started. Only a shell sets PWD, so that has to fit where it is now.
    goes_to = CommandLine.of(process.argv).goes_to if _name_of(process) == "git" else ""
    is_start_known = os.path.realpath(os.path.join(started_in, goes_to)) == process.folder
    if is_gits_child or not is_start_known or len(command) > _LONGEST_COMMAND:
        return "guard allow -- COMMAND"
    return command
