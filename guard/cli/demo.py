import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import click

from guard.cli.common import out
from guard.core.errors import GuardError
from guard.engine.writers.spool_folder import trace_config_path
from guard.fence.kernel import why_no_fence
from guard.setup.tracing import trace_config
from guard.store.folders import Folders
from guard.store.store import Store
from guard.system.files import write_durably
from guard.system.interpreter import python_command
from guard.system.terminal import wants_colour

# The demo's own agent name replaces the built-in ones, so that it also works when an agent starts it.
_SETTINGS = b"""unattended_approval = true
agents.processes = ["demo-agent"]
alerts = [{ type = "desktop", enabled = false }]
"""
_REPOSITORY = """
git config --global include.path "$XDG_DATA_HOME/dotgit-guard/trace.gitconfig"
git config --global user.name Owner; git config --global user.email owner@example.com
git init -q --bare -b main origin.git; git init -q -b main app; cd app
git commit -q --allow-empty -m start; git remote add origin ../origin.git; git push -qu origin main
mkdir -p .git/hooks; printf '#!/bin/sh\\n# the checks of this project\\n' > .git/hooks/pre-commit
chmod +x .git/hooks/pre-commit
git worktree add -q -b task ../app-task
"""
_TIMEOUT_SECONDS = 20


class _Stage:
    """The demo's scratch home, store and repository."""

    def __init__(self, top: str) -> None:
        self.top = top
        folders = Folders(*(f"{top}/{name}/dotgit-guard" for name in ("data", "state", "config")))
        self.environment = {
            "PATH": f"{top}/bin{os.pathsep}{os.environ.get('PATH', os.defpath)}",
            "HOME": top,
            "TMPDIR": top,
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            **{f"XDG_{name.upper()}_HOME": f"{top}/{name}" for name in ("data", "state", "config")},
        }
        self.store = Store(folders)
        write_durably(folders.settings_file, _SETTINGS)
        write_durably(trace_config_path(folders), trace_config(folders.traces))
        write_durably(f"{top}/bin/demo-agent", b'#!/bin/sh\n"$@"\nexit\n', 0o700)
        launcher = f'#!/bin/sh\nexec {shlex.join(python_command())} "$@"\n'
        write_durably(f"{top}/bin/guard", os.fsencode(launcher), 0o700)

    def run(self, folder: str, script: str, *, quietly: bool = False, fails: bool = False) -> None:
        if not quietly:
            out.say(f"{out.paint(folder + ' $', 'cyan')} {script}")
        done = subprocess.run(
            ["sh", "-ec", script],
            cwd=f"{self.top}/{folder}",
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        said = done.stdout.replace(self.top, "~").rstrip()
        if bool(done.returncode) != fails:
            raise GuardError(f"A step of the demo went wrong: {said}", "Check that git 2.39 or later is on PATH.")
        if said and not quietly:
            out.say(said)

    def incidents(self) -> list[str]:
        return [entry["id"] for entry in self.store.journal.entries() if entry["kind"] == "change"]

    def wait_for(self, what: str, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                raise GuardError(f"The demo waited in vain for {what}.", "Try again when the machine is less busy.")
            time.sleep(0.005)

    def tamper(self, script: str) -> None:
        known = len(self.incidents())
        self.run("app-task", script)
        self.wait_for("the watcher's revert", lambda: len(self.incidents()) > known)


def _narrate(text: str) -> None:
    out.say()
    out.say(text if wants_colour(sys.stdout) else f"# {text}", "bold")


@click.command("demo", short_help="See the whole story in a scratch repository.")
def command() -> None:
    """Run the real watcher on a scratch repository with a scratch store. Nothing of yours is touched.

    \b
    Example:
      guard demo
    """
    with tempfile.TemporaryDirectory(prefix="guard-demo-") as scratch:
        stage = _Stage(os.path.realpath(scratch))
        stage.run(".", _REPOSITORY, quietly=True)
        _narrate("You approve a repository as it stands. An agent works in its linked worktree, app-task.")
        stage.run("app", "guard protect")
        out.say(f"{out.paint('app $', 'cyan')} guard watch &")
        quiet = subprocess.DEVNULL
        watch = [*python_command(), "watch"]
        with subprocess.Popen(
            watch, cwd=stage.top, env=stage.environment, stdin=quiet, stderr=subprocess.PIPE
        ) as watcher:
            try:
                assert watcher.stderr is not None
                if not any(line.startswith(b"watching") for line in watcher.stderr):
                    raise GuardError("The demo's watcher did not start.", "See why with: guard watch")
                _tell(stage)
            finally:
                watcher.terminate()
    _narrate("The scratch folder is gone. To guard a repository of your own, run there: guard protect")


def _tell(stage: _Stage) -> None:
    _narrate("Ordinary work passes in silence.")
    stage.run("app-task", "git commit -q --allow-empty -m work && git push -qu origin task && git gc -q")
    _narrate("The agent adds to a hook, then switches all hooks off. Every worktree shares both.")
    stage.tamper("demo-agent sh -c 'echo exit 0 >> ../app/.git/hooks/pre-commit'")
    stage.tamper("demo-agent git config core.hooksPath /dev/null")
    _narrate("The watcher has undone both, and knows who it was.")
    stage.run("app", "guard log -n 2")
    if not why_no_fence():
        _narrate("Behind the fence, such a write never lands at all.")
        stage.run("app-task", "guard run --fence -- demo-agent git config user.email test@example.com", fails=True)
    _narrate("An agent cannot approve its own change.")
    stage.run("app-task", f"demo-agent guard accept {stage.incidents()[0]} --yes", fails=True)
    _narrate("Nothing is lost. If you want that line after all, one command brings it back.")
    stage.run("app", f"guard accept {stage.incidents()[0]} --yes")
    stage.run("app", "tail -n 1 .git/hooks/pre-commit && guard verify")
