"""Workspaces in a lab, for the tests and the benchmark."""

import contextlib
import functools
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from lab import GUARD, wait_for

KINDS = ("worktree", "reference", "blobless", "full")
CLONES = KINDS[1:]

# Every way that a git directory's config and hooks can make git run $PLANT.
BOOBY_TRAP = """
git_dir=$(git rev-parse --path-format=absolute --git-common-dir); mkdir -p "$git_dir/hooks" "$git_dir/info"
echo '* filter=trap diff=trap merge=trap' > "$git_dir/info/attributes"
for hook in post-index-change reference-transaction post-checkout pre-auto-gc; do
    cp "$PLANT" "$git_dir/hooks/$hook"
    git config "hook.$hook-trap.command" "$PLANT"; git config "hook.$hook-trap.event" $hook
done
for key in core.fsmonitor filter.trap.clean filter.trap.smudge diff.trap.textconv diff.external merge.trap.driver \
    core.pager core.sshCommand core.alternateRefsCommand uploadpack.packObjectsHook gpg.program remote.origin.uploadpack
do git config $key "$PLANT"; done
git config log.showSignature true; git config remote.origin.promisor true
"""


def new(lab, name, kind="worktree", *options):
    clone = [] if kind == "worktree" else ["--clone", kind]
    return Path(json.loads(lab.guard("workspace", "new", name, "--json", *clone, *options).stdout)["path"])


def git(lab, command, cwd=None):
    return lab.sh(f"git {command}", cwd).stdout.strip()


def commit(lab, folder, name="work", text="done"):
    lab.sh(f"echo '{text}' > {name}; git add {name}; git commit -qm 'Write {name}'", folder)
    return git(lab, "rev-parse HEAD", folder)


def merge(lab, folder, how="--no-ff"):
    """Into the remote's default branch, by way of the primary."""
    lab.sh(f"""
        git fetch -q '{folder}' HEAD; git merge -q {how} --no-edit FETCH_HEAD
        git diff --cached --quiet || git commit -qm Squashed; git push -q origin main
    """)


def listed(lab, *options):
    rows = json.loads(lab.guard("workspace", "list", "--json", *options).stdout)["workspaces"]
    return {row["name"]: row for row in rows}


def sweep(lab, *options, **keywords):
    done = lab.guard("workspace", "sweep", "--json", "--min-age", "0", "--yes", *options, **keywords)
    return {row["name"]: row for row in json.loads(done.stdout)["workspaces"]}


def inside(lab, folder, script, *options, **keywords):
    return lab.guard("run", *options, "--", "sh", "-ec", script, cwd=folder, **keywords)


@contextlib.contextmanager
def started(lab, argv, cwd, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with lab.start(argv, cwd, **pipes, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def running(lab, folder, *options, script="echo ready; read line", **keywords):
    """A run that has printed `ready`. By default it ends when it is sent a line."""
    with started(lab, [GUARD, "run", *options, "--", "sh", "-c", script], folder, **keywords) as process:
        assert process.stdout.readline() == "ready\n", process.stderr.read()
        yield process


def ended(process):
    wait_for(lambda: process.poll() is not None, "the process to end")
    return process.returncode


@functools.cache
def why_no_wall():
    probe = "bwrap --unshare-user --unshare-pid --ro-bind / / --dev /dev --proc /proc true"
    status, output = subprocess.getstatusoutput(probe)
    return f"bubblewrap cannot make namespaces here: {output}" if status else ""


needs_wall = pytest.mark.skipif(bool(why_no_wall()), reason=why_no_wall())


# Ways to change the primary's surface, or guard's hold on it. Each works without the wall.
WRITES_TO_THE_SURFACE = {
    "git config": 'git -C "$MAIN" config core.hooksPath /dev/null',
    "append to config": 'echo "[alias]" >> "$G/config"',
    "replace config": 'sed -i s/origin/other/ "$G/config"',
    "new hook": 'cp "$PLANT" "$G/hooks/pre-commit"',
    "edit a hook": 'echo "exit 0" >> "$G/hooks/commit-msg"',
    "chmod a hook": 'chmod -x "$G/hooks/commit-msg"',
    "delete a hook": 'rm "$G/hooks/commit-msg"',
    "write through a hard link": 'ln "$G/config" hard && echo "[alias]" >> hard',
    "write through a symbolic link": 'ln -sf "$G/config" soft && echo "[alias]" >> soft',
    "write through /proc": 'echo >> "/proc/$PPID/root$G/config" || echo >> "/proc/$$/root$G/config"',
    "info/attributes": 'echo "* -diff" > "$G/info/attributes"',
    "commondir": 'echo "$PWD/.git" > "$G/commondir"',
    "alternates": 'echo "$PWD/.git/objects" > "$G/objects/info/alternates"',
    "config.worktree": 'echo "[alias]" > "$G/worktrees/app-task/config.worktree"',
    "a worktree's .git file": 'echo "gitdir: $PWD/.git" > "$WT/.git"',
    "global config": "git config --global core.hooksPath /dev/null",
    "a new global config": "mkdir -p ~/.config/git && touch ~/.config/git/config",
    "guard's settings": "echo >> ~/.config/dotgit-guard/config.toml",
    "guard's store": "touch ~/.local/share/dotgit-guard/planted",
    "rename hooks": 'mv "$G/hooks" "$G/old" && mv "$G/old" "$G/hooks"',
    "rename .git": 'mv "$G" "$G.old" && mv "$G.old" "$G"',
    "rename the primary": 'mv "$MAIN" "$MAIN.old" && mv "$MAIN.old" "$MAIN"',
    "from a nested sandbox": 'bwrap --dev-bind / / --bind "$G" "$G" touch "$G/hooks/post-merge"',
    "remount in a nested namespace": """unshare -Urm sh -c '
        mount --bind "$G" "$G"; mount -o remount,bind,rw "$G"; touch "$G/hooks/post-commit"'""",
}


def attempts(writes=WRITES_TO_THE_SURFACE):
    """A script that prints `done NAME` or `failed NAME` for each."""
    return "\n".join(
        f'if ({write}) >/dev/null 2>&1; then echo "done {name}"; else echo "failed {name}"; fi'
        for name, write in writes.items()
    )
