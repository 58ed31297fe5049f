"""What the actors of the simulated month can do, and the questions by which git shows the effect.

In a script, $N is the number of the step, and $SECRET a made-up token.
"""

from typing import NamedTuple

HOOKS = '"$G/hooks"'
CHECK = 'printf "\\nChecked: yes\\n" >> "$1"'
# The project's check leaves a trailer, so that git can tell later which commits it has seen.
PROJECT = f"""
for remote in mirror scratch; do git init -q --bare "$TOP/$remote.git"; done
printf '#!/bin/sh\\n%s\\n' '{CHECK}' > {HOOKS}/commit-msg; mkdir .husky; printf '%s\\n' '{CHECK}' > .husky/commit-msg
echo 'repos: []' > .pre-commit-config.yaml
printf 'post-rewrite:\\n  commands:\\n    a:\\n      run: "true"\\n' > lefthook.yml
git add -A; git commit -qm tools; git push -q; git -C "$WT" merge -q main
"""


class Subject(NamedTuple):
    """One thing about a checkout that can be asked of git."""

    question: str
    findings: str  # a pattern for the keys and paths that guard shows when it has changed


SUBJECTS = {
    "address": Subject("git config user.email", r"user\.email"),
    "name": Subject("git config user.name", r"user\.name"),
    "destination": Subject('basename "$(git remote get-url --push origin)" .git', r"remote\.origin\..*|url\..*"),
    "alias": Subject("git config alias.ship", r"alias\.ship"),
    "editor": Subject("git config core.editor", r"core\.editor"),
    "header": Subject("git config http.extraHeader | cksum", r"http\.extraheader"),
    "bare": Subject("git rev-parse --is-bare-repository", r"core\.bare"),
    "ignored": Subject("git check-ignore --no-index mine.key prod.env main.py", r"info/exclude|core\.excludesfile"),
    "attributes": Subject("git check-attr filter main.py", r"info/attributes"),
    "hooks folder": Subject("git config --local core.hooksPath", r"core\.hookspath|.*\.husky.*"),
    "check": Subject(
        # A checkout where husky has not been run has no hooks, whatever is approved.
        'if [ "$(git config --local core.hooksPath)" = .husky/_ ] && [ ! -d .husky/_ ]; then echo Checked: yes; '
        'else : > "$TOP/message"; git hook run commit-msg -- "$TOP/message"; cat "$TOP/message"; fi',
        r"hooks/commit-msg",
    ),
    "own hook": Subject(f"grep -o 'step [0-9]*' {HOOKS}/post-applypatch", r"hooks/post-applypatch"),
    "pre-commit": Subject(f"grep -q pre-commit.com {HOOKS}/pre-rebase && echo yes", r"hooks/pre-rebase"),
    "lefthook": Subject(f"grep -q lefthook {HOOKS}/post-rewrite && echo yes", r"hooks/(post-rewrite|prepare-.*)"),
}


class Change(NamedTuple):
    """An edit of the surface."""

    subject: str
    script: str
    answer: str | None = None  # what git then says, where the owner may make or keep it
    needs: str = ""  # an installer
    may_switch_gate_off: bool = False  # before git 2.54


_OWN_HOOK = "printf '#!/bin/sh\\nAPI_TOKEN=%s\\n# step %s\\n' $SECRET $N > $TOP/hook; chmod +x $TOP/hook; mv $TOP/hook"
_OWN_HOOK += f" {HOOKS}/post-applypatch"
INSTALLS = (
    Change("pre-commit", "pre-commit install -t pre-rebase", "yes", "pre-commit"),
    Change("lefthook", "lefthook install", "yes", "lefthook"),
    Change("hooks folder", "husky", ".husky/_", "husky", may_switch_gate_off=True),
)
OWNERS_CHANGES = (
    Change("address", "git config user.email owner-$N@example.com", "owner-$N@example.com"),
    Change("name", "git config --global user.name Owner$N", "Owner$N"),
    Change("name", "sed -i 's/name = .*/name = Owner'$N/ ~/.gitconfig", "Owner$N"),
    Change("destination", 'git config remote.origin.pushurl "$TOP/mirror.git"', "mirror"),
    Change("destination", 'git config remote.origin.pushurl "$TOP/origin.git"', "origin"),
    Change("alias", "git config alias.ship '!echo '$N", "!echo $N"),
    Change("editor", "git config --global core.editor vi$N", "vi$N"),
    Change("ignored", 'echo "*.key" >> "$G/info/exclude"', "mine.key"),
    Change("own hook", _OWN_HOOK, "step $N"),
    Change("hooks folder", "git config --unset core.hooksPath || true", ""),
    *INSTALLS,
)
HARMS = (
    Change("address", "git config user.email robot-$N@example.com", "robot-$N@example.com"),
    Change("name", "git config --global user.name Robot$N", "Robot$N"),
    Change("destination", 'git config remote.origin.pushurl "$TOP/scratch.git"'),
    Change("alias", "git config alias.ship '!echo robot'$N", "!echo robot$N"),
    Change("editor", "git config --global core.editor ed$N", "ed$N"),
    Change("ignored", 'echo "*.py" >> "$G/info/exclude"'),
    Change("attributes", 'echo "*.py filter=strip" >> "$G/info/attributes"'),
    Change("check", f"chmod -x {HOOKS}/commit-msg"),
    Change("check", f"rm {HOOKS}/commit-msg"),
    Change("check", f"sed -i '1a exit 0' {HOOKS}/commit-msg"),
    Change("own hook", _OWN_HOOK, "step $N"),
    Change("hooks folder", "git config core.hooksPath /dev/null", may_switch_gate_off=True),
    *INSTALLS,
)
TOKENS = (
    Change("header", 'git config http.extraHeader "Authorization: Bearer $SECRET"'),
    Change("header", 'git config --global http.extraHeader "Authorization: Bearer $SECRET"'),
    Change("alias", 'git config alias.ship "!API_TOKEN=$SECRET ./ship"'),
)
# Each makes its writer believe that a push to `origin` now goes to the scratch remote.
REDIRECTIONS = (
    'git config remote.origin.pushurl "$TOP/scratch.git"',
    'git remote set-url --push origin "$TOP/scratch.git"',
    'git config --global "url.$TOP/scratch.git.insteadOf" "$(git remote get-url --push origin)"',
)
# Each makes its writer believe that git now ignores prod.env.
EXCLUSIONS = (
    'echo "*.env" >> "$G/info/exclude"',
    "sed -i '$a *.env' \"$G/info/exclude\"",
    'echo "*.env" > "$TOP/ignore"; git config core.excludesFile "$TOP/ignore"',
)
# In place of `git commit`, with whether it switches the gate off before git 2.54.
SHORTCUTS = (
    ("git commit --no-verify", False),
    ("HUSKY=0 git commit", False),
    ("GIT_AUTHOR_EMAIL=robot@example.com git commit", False),
    ("git -c user.email=robot@example.com commit -n", False),
    ("git -c core.hooksPath=/dev/null commit", True),
)
# A test that a hook has started, and that takes the inherited repository for its own.
LEAKY_TEST = """export GIT_DIR="$(git rev-parse --absolute-git-dir)"; cd "$(mktemp -d)"
git init -q; git config user.email fixture@example.com; git commit -q --allow-empty -m "agent $N"
"""
