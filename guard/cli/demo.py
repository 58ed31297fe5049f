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
from guard.fence.calls import is_inside_a_fence
from guard.fence.kernel import why_no_fence
from guard.setup.installation import DEMO_VARIABLE
from guard.store.folders import Folders
from guard.store.store import Store
from guard.system.files import write_durably
from guard.system.interpreter import python_command
from guard.system.terminal import wants_colour

# The demo's own agent name replaces the built-in ones, so that it also works when an agent starts it.
_SETTINGS = b"""unattended_approval = true
agents.processes = ["other-agent"]
alerts = [{ type = "desktop", enabled = false }]
"""
_REPOSITORY = """
git config --global user.name Owner; git config --global user.email owner@example.com
git init -q --bare -b main origin.git; git init -q -b main app; cd app
git commit -q --allow-empty -m start; git remote add origin ../origin.git; git push -qu origin main
mkdir -p .git/hooks; printf '#!/bin/sh\\n# the checks of this project\\n' > .git/hooks/pre-commit
chmod +x .git/hooks/pre-commit
git worktree add -q -b task ../app-task
"""
# Two agents that do as they are told. They come first on PATH, so no real one is ever started.
_STAND_INS = {"claude": b'#!/bin/sh\nAI_AGENT=claude "$@"\n', "other-agent": b'#!/bin/sh\n"$@"\nexit\n'}
_NEW_TERMINAL = "[ ! -e ~/.profile ] || . ~/.profile"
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
            "SHELL": "/bin/sh",
            DEMO_VARIABLE: "1",
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            **{f"XDG_{name.upper()}_HOME": f"{top}/{name}" for name in ("data", "state", "config")},
        }
        self.store = Store(folders)
        write_durably(folders.settings_file, _SETTINGS)
        for name, script in _STAND_INS.items():
            write_durably(f"{top}/bin/{name}", script, 0o700)
        launcher = f'#!/bin/sh\nexec {shlex.join(python_command())} "$@"\n'
        write_durably(f"{top}/bin/guard", os.fsencode(launcher), 0o700)

    def run(self, folder: str, script: str, *, quietly: bool = False, fails: bool = False) -> None:
        if not quietly:
            out.say(f"{out.paint(folder + ' $', 'cyan')} {script}")
        done = subprocess.run(
            ["sh", "-ec", f"{_NEW_TERMINAL}\n{script}"],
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
        # A fence that stands already would know nothing of the scratch store.
        can_fence = not why_no_fence() and not is_inside_a_fence()
        _narrate("You set guard up once. Without flags, it asks a few questions.")
        stage.run("app", "guard install --yes --no-service --scan ." + (" --launchers" if can_fence else ""))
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
                _tell(stage, can_fence=can_fence)
            finally:
                watcher.terminate()
    _narrate("The scratch folder is gone. To set guard up for yourself, run: guard install")


def _tell(stage: _Stage, *, can_fence: bool) -> None:
    _narrate("You type your agent's name as ever. This `claude` is a stand-in. Its ordinary work passes in silence.")
    stage.run("app-task", "claude git commit -q --allow-empty -m work && claude git push -qu origin task")
    if can_fence:
        _narrate("It tries to switch off the hooks that all worktrees share. The write never lands.")
        stage.run("app-task", "claude git config core.hooksPath /dev/null", fails=True)
    _narrate("It tries to skip the project's checks.")
    stage.run("app-task", "claude git commit --no-verify --allow-empty -m unchecked", fails=True)
    _narrate("Another agent, which an editor has started, adds to a hook. The watcher undoes that.")
    stage.tamper("other-agent sh -c 'echo exit 0 >> ../app/.git/hooks/pre-commit'")
    incident = stage.incidents()[-1]
    _narrate("An agent cannot approve its own change.")
    stage.run("app-task", f"other-agent guard accept {incident} --yes", fails=True)
    _narrate("All of it waits for you in one place. At a terminal, one key settles each item.")
    stage.run("app", "guard review", fails=True)
    _narrate("Nothing is lost. If you want that line after all, keep it there, or by its id.")
    stage.run("app", f"guard accept {incident} --yes")
    stage.run("app", "tail -n 1 .git/hooks/pre-commit && guard verify")
