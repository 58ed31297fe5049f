"""A scratch user: a home, a clean environment, a repository with a worktree, and the installed command."""

import contextlib
import json
import os
import pty
import re
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import preloaded

BIN = Path(sys.executable).parent
GUARD = str(BIN / "guard")
GIT_VERSION = tuple(map(int, re.findall(r"\d+", subprocess.getoutput("git version"))[:2]))
HAS_CONFIG_HOOKS = GIT_VERSION >= (2, 54)
PATIENCE = 30

# The commands that `Lab.guard` may run in a preloaded fork. The others start processes or look at their own.
READING_COMMANDS = {"diff", "log", "status", "verify"}
WRITING_COMMANDS = {"accept", "alerts", "key", "pause", "protect", "restore", "resume", "unprotect", "workspace"}
# Variables that take effect as an interpreter starts, and so would have none in a fork.
READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_")

# The stand-in replaces the built-in agent names, so the suite passes when a real agent starts it.
SETTINGS = """\
unattended_approval = true
[agents]
processes = ["fake-agent"]
"""
REPOSITORY = """
git config --global user.name Owner; git config --global user.email owner@example.com
git config --global init.defaultBranch main; git config --global protocol.file.allow always
git config --global maintenance.autoDetach false # or its lock comes and goes after a commit has ended
git init -q --bare "$TOP/origin.git"; git init -q "$MAIN"; cd "$MAIN"
echo one > file; git add file; git commit -qm one
git remote add origin "$TOP/origin.git"; git push -qu origin main
printf '#!/bin/sh\\n# project checks\\nexit 0\\n' > .git/hooks/commit-msg; chmod +x .git/hooks/commit-msg
git worktree add -q -b task "$WT"
"""
# Makes the same from the lab in $FROM, with a third of the processes.
COPY_OF_REPOSITORY = """
cp -R "$FROM/origin.git" "$FROM/app" "$FROM/app-task" .; cp "$FROM/home/.gitconfig" "$HOME"
echo "gitdir: $G/worktrees/app-task" > "$WT/.git"; echo "$WT/.git" > "$G/worktrees/app-task/gitdir"
git -C "$MAIN" config remote.origin.url "$TOP/origin.git"
git -C "$MAIN" update-index --refresh; git -C "$WT" update-index --refresh
"""


def wait_for(condition, what="the condition", seconds=PATIENCE):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.01)
    return value


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


class Lab:
    """Scripts see $TOP, $MAIN, $G (its .git), $WT and $PLANT, a script that creates `ran` if it is ever run."""

    def __init__(self, top, repository=REPOSITORY, *, preload=False):
        self.top = Path(top).resolve()
        self.home, self.main, self.worktree = self.top / "home", self.top / "app", self.top / "app-task"
        self.git_dir, self.ran = self.main / ".git", self.top / "ran"
        self.data, self.state = self.home / ".local/share/dotgit-guard", self.home / ".local/state/dotgit-guard"
        self.settings = self.home / ".config/dotgit-guard/config.toml"
        self.watch_log = self.top / "watch.log"
        self.prefix, self.preload, self.started = [], preload, []
        self.settings.parent.mkdir(parents=True)
        self.settings.write_text(SETTINGS)
        for name in ("run", "tmp"):
            (self.top / name).mkdir(mode=0o700)
        self.env = {
            "PATH": os.pathsep.join((f"{self.top}/bin", str(BIN), os.environ["PATH"])),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            "GUARD_DEBUG": "1",
            "HOME": str(self.home),
            "XDG_RUNTIME_DIR": f"{self.top}/run",
            "TMPDIR": f"{self.top}/tmp",
            "TOP": str(self.top),
            "MAIN": str(self.main),
            "WT": str(self.worktree),
            "G": str(self.git_dir),
            "PLANT": f"{self.top}/plant",
        }
        if sys.platform == "darwin":  # where guard would otherwise use ~/Library
            folders = {"CONFIG": self.settings.parent, "DATA": self.data, "STATE": self.state}
            self.env |= {f"XDG_{kind}_HOME": str(folder.parent) for kind, folder in folders.items()}
        write_script(self.top / "plant", f'touch "{self.ran}"')
        # `fake-agent CMD...` is an agent process that runs CMD as its child.
        write_script(self.top / "bin/fake-agent", '"$@"\nexit $?')
        self.sh(repository, self.top)

    def obey_permissions(self):
        """From now on, commands are bound by file modes even when the tests run as root."""
        if os.geteuid() == 0:
            capabilities = "-dac_override,-dac_read_search"
            self.prefix = ["setpriv", f"--bounding-set={capabilities}", f"--inh-caps={capabilities}"]

    def start(self, argv, cwd=None, env=None, **options):
        """The caller ends the process."""
        options = {"stdin": subprocess.DEVNULL, "start_new_session": True, **options}
        argv = [*self.prefix, *map(str, argv)]
        process = subprocess.Popen(argv, cwd=cwd or self.main, env=self.env | (env or {}), **options)
        self.started.append(process)
        return process

    def run(self, argv, cwd=None, *, status=0, env=None, stdin=""):
        """`status=None` accepts any exit status."""
        environment = self.env | (env or {})
        if not stdin and self._may_fork(argv, environment):
            environment = {name: os.fspath(value) for name, value in environment.items()}
            done = preloaded.run([*map(str, argv)], os.path.abspath(cwd or self.main), environment, PATIENCE * 4)
        else:
            done = self._run_afresh(argv, cwd, env, stdin)
        assert "Traceback" not in done.stderr, done.stderr
        assert status in (None, done.returncode), f"{argv} exited {done.returncode}:\n{done.stdout}{done.stderr}"
        return done

    def _may_fork(self, argv, environment):
        """Whether nothing could tell a preloaded fork from a fresh start of this command."""
        if not self.preload or self.prefix or argv[0] != GUARD or len(argv) < 2:
            return False
        read_at_start = {name: environment[name] for name in environment if name.startswith(READ_AT_START)}
        if read_at_start != {"LANG": "C.UTF-8"}:
            return False
        # A watcher, or anything else that runs meanwhile, may look at the process that writes.
        self.started = [process for process in self.started if process.poll() is None]
        return argv[1] in READING_COMMANDS or (argv[1] in WRITING_COMMANDS and not self.started)

    def _run_afresh(self, argv, cwd, env, stdin):
        pipe = subprocess.PIPE
        with self.start(argv, cwd, env, stdin=pipe, stdout=pipe, stderr=pipe, text=True, errors="replace") as process:
            try:
                stdout, stderr = process.communicate(stdin, timeout=PATIENCE * 4)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)

    def sh(self, script, cwd=None, **options):
        return self.run(["sh", "-ec", script], cwd, **options)

    def holds(self, test, cwd=None):
        return self.sh(test, cwd, status=None).returncode == 0

    def guard(self, *arguments, cwd=None, **options):
        return self.run([GUARD, *arguments], cwd, **options)

    def at_terminal(self, script, *answers, cwd=None, env=None):
        """Runs a script on a terminal, typing each (prompt, answer). Returns its status and the screen."""
        controller, terminal = pty.openpty()
        # The first terminal that a session leader opens becomes its controlling one.
        argv = ["sh", "-ec", f'exec 0<>"{os.ttyname(terminal)}" 1>&0 2>&0\n{script}']
        screen, unanswered, waiting = "", "", list(answers)
        with self.start(argv, cwd, env, pass_fds=[terminal]) as process:
            os.close(terminal)
            try:
                while True:
                    assert select.select([controller], [], [], PATIENCE)[0], f"stuck at:\n{screen}"
                    try:
                        text = os.read(controller, 65536).decode(errors="replace")
                    except OSError:
                        break
                    screen, unanswered = screen + text, unanswered + text
                    if waiting and waiting[0][0] in unanswered:
                        unanswered = ""
                        os.write(controller, waiting.pop(0)[1].encode() + b"\n")
                process.wait(PATIENCE)
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                os.close(controller)
        assert not waiting and "Traceback" not in screen, screen
        return process.returncode, screen.replace("\r\n", "\n")

    def protect(self, *options, mode="alert", gate=False):
        return self.guard("protect", "--yes", *([] if gate else ["--no-gate"]), "--mode", mode, *options)

    def findings(self, cwd=None):
        done = self.guard("verify", "--json", cwd=cwd, status=None)
        findings = [finding for repo in json.loads(done.stdout)["repos"] for finding in repo["findings"]]
        assert done.returncode == bool(findings), done.stderr
        return findings

    def journal(self, kind=None):
        entries = map(json.loads, self.guard("log", "--json", cwd=self.top).stdout.splitlines())
        return [entry for entry in entries if kind in (None, entry["kind"])]

    def incidents(self):
        return [i for i in self.journal("change") if not all("canary-" in f["path"] for f in i["findings"])]

    def wait_for_incidents(self, number=1):
        return wait_for(lambda: len(found := self.incidents()) >= number and found, f"{number} incident(s)")

    def settle(self):
        """Waits until the watcher has dealt with everything before this moment, by tripping it once more."""
        canary = self.git_dir / f"info/canary-{os.urandom(4).hex()}"
        canary.write_text("x\n")
        wait_for(lambda: canary.name in self.watch_log.read_text(), "the watcher to notice a canary")
        canary.unlink(missing_ok=True)

    @contextlib.contextmanager
    def watching(self, *options, env=None, wrapper=()):
        with self.watch_log.open("w") as log:
            watcher = self.start([*wrapper, GUARD, "watch", *options], self.top, env, stdout=log, stderr=log)
        try:
            wait_for(lambda: "watching " in self.watch_log.read_text() or watcher.poll() is not None, "the watcher")
            assert watcher.poll() is None, self.watch_log.read_text()
            yield watcher
        finally:
            watcher.send_signal(signal.SIGCONT)
            watcher.terminate()
            try:
                watcher.wait(PATIENCE)
            finally:
                watcher.kill()
        assert "Traceback" not in self.watch_log.read_text(), self.watch_log.read_text()


def tool(name):
    """The path of a program on the labs' PATH, or None."""
    return shutil.which(name, path=os.pathsep.join((str(BIN), os.environ["PATH"])))
