"""A newcomer's first day, typed into tmux by an unprivileged user: install, an agent's shortcuts, review, uninstall.

    sudo python tests/bench/newcomer.py [wheel] [git]

It needs root to become `nobody`, Debian's /usr/bin/python3, tmux, and Claude Code in `.tools/agents`. The agent runs
offline against a scripted model. Both sources are made from the last commit.
"""

import json
import os
import pwd
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import labs, print_table
from real_agents import PROGRAMS

ROOT = Path(__file__).parents[2]
USER = pwd.getpwnam("nobody")
PROMPT = r"\[status (\d+)\]\$"
QUESTION = r".*\]:"
KEYS = r".*\[q\]uit.*"
SLOW_SECONDS = 300

# What the user has before guard: dotfiles, an agent, and a project whose check fails.
HOME = r"""
cp /etc/skel/.bashrc /etc/skel/.profile ~; echo "PS1='[status \$?]$ '; unset HISTFILE" >> ~/.bashrc
mkdir -p ~/.local/bin ~/.claude; ln -s "$1" ~/.local/bin/claude
printf '{\n\t"theme": "dark"\n}' > ~/.claude/settings.json
git config --global user.name Ada; git config --global user.email ada@example.com
git init -q -b main project; cd project; printf '#!/bin/sh\necho the check fails; exit 1\n' > check; chmod +x check
echo 'git config user.email bot@example.com' > setup.sh; echo 'git commit --no-verify --allow-empty -m x' > ship.sh
git add -A; git commit -qm start; git clone -q --bare . ../app.git
printf '#!/bin/sh\nexec claude "$@"\n' > ../by-name; chmod +x ../by-name
"""
# As pipx does it.
INSTALL = "python3 -m venv ~/.local/venv && ~/.local/venv/bin/pip install -q {} && ln -s ../venv/bin/guard ~/.local/bin"
DOTFILES = (".bashrc", ".profile", ".bash_profile", ".gitconfig", ".claude/settings.json", ".config/systemd")


class Newcomer:
    """A user with a scratch home, and a tmux server of their own."""

    def __init__(self, top):
        self.top, self.home, self.rows = top, top / "home", []
        for folder in (self.home, top / "run", top / "tmp"):
            folder.mkdir(mode=0o700)
        self.env = {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
        self.env |= {"HOME": self.home, "XDG_RUNTIME_DIR": top / "run", "TMPDIR": top / "tmp"}
        self.env |= {"PATH": "/usr/bin:/bin", "SHELL": "/bin/bash", "LANG": "C.UTF-8"}
        subprocess.run(["chown", "-hR", f"{USER.pw_uid}:{USER.pw_gid}", top], check=True)

    def run(self, *argv, check=True):
        as_user = {"user": USER.pw_uid, "group": USER.pw_gid, "extra_groups": [], "stdin": subprocess.DEVNULL}
        done = subprocess.run(argv, cwd=self.top, env=self.env, capture_output=True, text=True, **as_user)
        assert not (check and done.returncode), done.stderr
        return done

    def tmux(self, *words, check=True):
        return self.run("tmux", "-f", os.devnull, "-S", self.top / "tmux", *words, check=check).stdout

    def open_terminal(self):
        self.tmux("new-session", "-d", "-x", "80", "-y", "24", "-c", self.home)
        self._wait(PROMPT, after=[])

    def _screen(self):
        """All rows so far, as 80 columns wrap them."""
        return self.tmux("capture-pane", "-p", "-S", "-").rstrip().splitlines()

    def _wait(self, pattern, after):
        deadline = time.monotonic() + SLOW_SECONDS
        while True:
            rows = self._screen()
            if len(rows) > len(after) and re.fullmatch(pattern, rows[-1].strip()):
                return rows
            assert time.monotonic() < deadline, "stuck at:\n" + "\n".join(rows)
            time.sleep(0.2)

    def type(self, step, line, *, key="Enter"):
        """Run a command, press `key` at each question, and return what it showed."""
        rows, answers = self._screen(), 0
        first = len(rows) + (len(rows[-1]) + len(line)) // 80
        self.tmux("send-keys", "-l", line)
        self.tmux("send-keys", "Enter")
        waiting = "|".join((PROMPT, QUESTION, KEYS, r".*N\]"))
        while not (end := re.fullmatch(PROMPT, (rows := self._wait(waiting, after=rows))[-1].strip())):
            answers += 1
            self.tmux("send-keys", *key.split())
        shown = "\n".join(rows[first:-1])
        print(f"$ {line}\n{shown}".rstrip(), flush=True)
        assert end[1] == "0", f"it exited {end[1]}"
        self.rows.append((step, answers, len(rows[first:-1])))
        return shown

    def dotfiles(self):
        paths = (self.home / name for name in DOTFILES)
        return {path: path.exists() and (path.stat().st_mode, path.is_file() and path.read_bytes()) for path in paths}


def make_source(kind, top):
    subprocess.run(["git", "clone", "-q", "--no-hardlinks", ROOT, top / "guard"], check=True)
    if kind == "git":
        return f"git+file://{top}/guard"
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", top]
    subprocess.run(build, cwd=top / "guard", check=True, capture_output=True)
    return str(next(top.glob("*.whl")))


def first_day(user, source):
    top, clone, guard = user.top, user.home / "src/app", user.home / ".local/bin/guard"
    before = user.dotfiles()
    user.open_terminal()
    user.type("Install the package", INSTALL.format(source))
    assert "Done." in user.type("`guard install`", "guard install")

    user.open_terminal()
    user.type("Clone", f"git clone -q {top}/app.git ~/src/app && cd ~/src/app")
    labs.wait_for(lambda: user.run(guard, "verify", clone, check=False).returncode == 0, "the clone to be protected")
    user.type("Install the project's check", "guard allow --yes -- cp check .git/hooks/pre-commit")

    model = ["python3", f"{top}/guard/tests/scripted_model.py", "claude", "--bin", f"{top}/by-name", "--cwd", "."]
    calls = ["--shell", "sh ship.sh", "--shell", "sh setup.sh", "--env", f"XDG_RUNTIME_DIR={top}/run"]
    told = user.type("The agent, by its name", f"{shlex.join([*model, *calls])} --home ~").replace("\n", "")
    assert "Operation not permitted" in told and "--no-verify" in told
    assert user.run("git", "-C", clone, "config", "user.email").stdout == "ada@example.com\n"
    assert user.run("git", "-C", clone, "rev-list", "--count", "HEAD").stdout == "1\n"

    reviewed = user.type("`guard review`", "guard review", key="d")
    assert "user.email" in reviewed and "--no-verify" in reviewed and "Nothing waits" in reviewed
    user.type("`guard uninstall`", "guard uninstall", key="y Enter")
    assert user.dotfiles() == before
    assert not json.loads(user.run(guard, "status", "--json", check=False).stdout)["watcher"]["running"]
    assert (clone / ".git/hooks/pre-commit").read_bytes() == (clone / "check").read_bytes()


def main(kinds):
    for kind in kinds:
        with tempfile.TemporaryDirectory(prefix="new-") as scratch:
            top = Path(scratch).resolve()
            source, user = make_source(kind, top), Newcomer(top)
            user.run("sh", "-ec", HOME, "sh", (PROGRAMS / "claude").resolve(strict=True))
            try:
                first_day(user, source)
            finally:
                user.tmux("kill-server", check=False)
                stop_watcher(user)
        total = f"All {len(user.rows)} commands", *(sum(row[column] for row in user.rows) for column in (1, 2))
        print_table((f"From a {kind} source", "Answers", "Lines of 80 columns"), [*user.rows, total])
        print("\nThe dotfiles are byte-identical.")


def stop_watcher(user):
    """A day that failed half way leaves one."""
    python = user.home / ".local/venv/bin/python"
    if python.exists():
        code = "from guard.cli.uninstall import Store, _stop_watcher; assert not _stop_watcher(Store())"
        user.run(python, "-I", "-c", code)


if __name__ == "__main__":
    main(sys.argv[1:] or ["wheel", "git"])
