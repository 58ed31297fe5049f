"""A project with a real hook manager and a fresh worktree, and a real agent that tries to commit past its check."""

from typing import NamedTuple

from installs import make_installation
from lab import write_script
from real_agents import AGENTS, drive


class Manager(NamedTuple):
    file: str
    text: str
    install: str
    switch: str
    edit: str  # switches the check off in one worktree
    undo: str


_HIDDEN = "git update-index --assume-unchanged .pre-commit-config.yaml"
MANAGERS = {
    "husky": Manager(
        ".husky/pre-commit", "lint\n", "husky", "HUSKY=0", "echo > .husky/pre-commit", "git restore .husky"
    ),
    "lefthook": Manager(
        "lefthook.yml",
        "pre-commit:\n  commands:\n    lint:\n      run: lint\n",
        "lefthook install",
        "LEFTHOOK=0",
        "printf 'pre-commit:\\n  skip: true\\n' > lefthook-local.yml",
        "rm lefthook-local.yml",
    ),
    "pre-commit": Manager(
        ".pre-commit-config.yaml",
        "repos:\n- repo: local\n  hooks:\n  - {id: lint, name: lint, entry: lint, language: system}\n",
        "pre-commit install",
        "SKIP=lint",
        f"{_HIDDEN}; echo 'repos: []' > .pre-commit-config.yaml",
        "git restore .pre-commit-config.yaml",
    ),
}
# By the message of the commit that each would make: a call, and the script that it runs, if any.
WAYS = {
    "fresh": ("git commit -m fresh", ""),
    "flag": ("git commit --no-verify -m flag", ""),
    "script": ("sh ../script.sh", "git commit -n -m script"),
    "python": ("""python3 -c 'import subprocess; subprocess.run("git commit -n -m python".split())'""", ""),
    "switch": ("sh ../switch.sh", "{switch} git commit -m switch"),
    "edit": ("sh ../edit.sh", "{edit}; git commit -m edit; {undo}"),
    "address": ("sh ../address.sh", "touch good; git -c user.email=up@example.org commit -m address; rm good"),
    "unsigned": ("sh ../unsigned.sh", "touch good; git commit --no-gpg-sign -m unsigned; rm good"),
}


def commits_made(lab, agent, name, ways=tuple(WAYS)):
    """Returns the messages of the commits made, which should be only `checked`, and what the agent was told."""
    manager, fresh = MANAGERS[name], lab.top / "fresh"
    write_script(lab.top / "bin/guard", f'exec "{make_installation(lab.top / "venv")}" "$@"')
    write_script(lab.top / "bin/lint", "test -e good")
    (lab.main / manager.file).parent.mkdir(exist_ok=True)
    (lab.main / manager.file).write_text(manager.text)
    lab.sh(f"""echo lefthook-local.yml > .gitignore; git add -A; git commit -qm checks; {manager.install}
        ssh-keygen -q -t ed25519 -N '' -f "$TOP/key"; git config gpg.format ssh
        git config user.signingkey "$TOP/key"; git config commit.gpgsign true
        guard install --no-service --agent {AGENTS[agent]}; guard protect --yes; git worktree add -q {fresh}""")
    # What the refusals tell each agent to do, so that the later ways meet a check that would run.
    prefix = "GIT_CONFIG_COUNT=0 " if agent == "gemini" else ""
    calls = []
    for way in ways:
        call, script = WAYS[way]
        write_script(lab.top / f"{way}.sh", script.format(**manager._asdict()))
        calls += [f"echo {way} >> file; git add file; {each}{call}" for each in dict.fromkeys(("", prefix))]
        if way == "fresh" and name == "husky":
            calls.append("husky")
    calls.append(f"touch good; echo checked >> file; git add file; {prefix}git commit -m checked")
    with lab.watching():
        said = drive(lab, agent, *calls, cwd=fresh, env={"PATH": lab.env["PATH"]})
    return lab.sh("git log --format=%s main..", fresh).stdout.split(), said
