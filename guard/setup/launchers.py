"""The launchers, which start an agent behind the fence when its name is typed, and guard's part of the prompt.

Both reach the shell through marked lines at the end of its start-up files.
"""

import os
import pwd
import re
import shlex
import shutil
import subprocess
from contextlib import suppress

from guard.core.errors import GuardError
from guard.core.rules.agents import BUILT_IN_PROCESSES
from guard.core.text.redact import escape
from guard.setup.user_files import Files, differing, from_home, text_of
from guard.store.folders import Folders
from guard.system.files import names_in
from guard.system.interpreter import python_command

# These end guard's lines, which are found by them alone: another machine may have written another path.
_PATH_MARK = b" # dotgit-guard: launchers"
_PROMPT_MARK = b" # dotgit-guard: prompt"

_ZSH_SECONDS = 10

# The variables have long names because one that the caller has exported would reach the agent changed.
_LAUNCHER = """\
#!/bin/sh
# Written by `guard install`. Starts the next {name} on PATH behind guard's fence.
guard_unseen=$PATH: guard_path= guard_program=
while [ -n "$guard_unseen" ]; do
    guard_folder=${{guard_unseen%%:*}} guard_unseen=${{guard_unseen#*:}}
    # This folder comes off PATH, or a shim that looks for the next {name} would come back here.
    [ "$guard_folder" -ef {folder} ] && continue
    guard_path=$guard_path$guard_folder: guard_file=${{guard_folder:-.}}/{name}
    if [ -z "$guard_program" ] && [ -f "$guard_file" ] && [ -x "$guard_file" ] && ! [ "$guard_file" -ef "$0" ]; then
        guard_program=$guard_file
    fi
done
PATH=${{guard_path%:}}
if [ -z "$guard_program" ]; then
    echo "guard: {name} is not on PATH; only guard's launcher for it is." >&2
    exit 127
fi
# With no arguments it only shows that it can start.
{guard} </dev/null >/dev/null 2>&1 && exec {guard} "$guard_program" "$@"
echo "guard: {name} is not fenced, because guard is gone. Install it again, then run: guard install" >&2
exec "$guard_program" "$@"
"""

_PROMPT = """\
# Written by `guard install`. Prints guard's part of the prompt, and hands the last status on to the rest of it.
words=$({guard} status --prompt)
printf %s "${{words:+$words }}"
exit "$1"
"""


def launchers_folder(folders: Folders) -> str:
    return f"{folders.data}/launchers"


def _prompt_script(folders: Folders) -> str:
    return f"{folders.data}/guard-prompt"


def installed_launchers(folders: Folders) -> list[str]:
    return sorted(names_in(launchers_folder(folders)))


def has_prompt(folders: Folders) -> bool:
    return os.path.exists(_prompt_script(folders))


def path_without_launchers(folders: Folders) -> str:
    ours = launchers_folder(folders)
    return os.pathsep.join(folder for folder in os.get_exec_path() if os.path.realpath(folder) != ours)


def agents_on_path(folders: Folders) -> list[str]:
    path = path_without_launchers(folders)
    return [name for name in BUILT_IN_PROCESSES if shutil.which(name, path=path)]


def users_shell() -> str:
    try:
        return os.path.basename(os.environ.get("SHELL") or pwd.getpwuid(os.getuid()).pw_shell)
    except KeyError:  # a container's user may have no entry
        return "sh"


def _zsh_folder() -> str:
    """Return the folder of .zshrc. Only zsh knows it, since a .zshenv may set ZDOTDIR and not export it."""
    shell = os.environ.get("SHELL", "")
    # What a .zshenv prints stands outside the NULs.
    argv = [shell if os.path.basename(shell) == "zsh" else "zsh", "-c", r'printf "\0%s\0" "${ZDOTDIR-}"']
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(argv, input=b"", capture_output=True, cwd="/", timeout=_ZSH_SECONDS)
        if folder := re.search(rb"\0(/[^\0]*)\0", done.stdout):
            return os.fsdecode(folder[1])
    return os.environ.get("ZDOTDIR") or os.path.expanduser("~")


def _start_up_files() -> dict[str, list[str]]:
    """Return the files of each shell. The first is the one that an interactive shell reads."""
    home = os.path.expanduser("~")
    # A login bash reads only the first of these, which often puts ~/.local/bin on PATH after it has read .bashrc.
    logins = [f"{home}/{name}" for name in (".bash_profile", ".bash_login", ".profile")]
    files = {
        "bash": [f"{home}/.bashrc", next(filter(os.path.exists, logins), logins[-1])],
        "zsh": [f"{_zsh_folder()}/.zshrc"],
        # Not conf.d, which is read before whatever the user puts on PATH here.
        "fish": [f"{os.environ.get('XDG_CONFIG_HOME') or f'{home}/.config'}/fish/config.fish"],
        **dict.fromkeys(("sh", "dash", "ash", "ksh", "mksh"), logins[-1:]),
    }
    return {shell: [os.path.realpath(path) for path in paths] for shell, paths in files.items()}


def _files_ever_edited() -> list[str]:
    """Return those that may hold guard's lines, though the user has since changed shells or added a file."""
    usual = [os.path.realpath(os.path.expanduser(f"~/{name}")) for name in (".bash_login", ".zshrc")]
    paths = [*(path for paths in _start_up_files().values() for path in paths), *usual]
    return [path for path in dict.fromkeys(paths) if os.path.isfile(path) and os.access(path, os.R_OK)]


def _quoted(path: str, shell: str) -> str:
    special = r'[\\"$]' if shell == "fish" else r'[\\"$`]'
    short = from_home(path)
    escaped = re.sub(special, r"\\\g<0>", short)
    return f'"$HOME{escaped[1:]}"' if short != path else f'"{escaped}"'


def _path_line(folders: Folders, shell: str) -> bytes:
    folder = _quoted(launchers_folder(folders), shell)
    line = f"set -gx PATH {folder} $PATH" if shell == "fish" else f'export PATH={folder}:"$PATH"'
    return os.fsencode(line) + _PATH_MARK


def _prompt_line(folders: Folders, shell: str) -> bytes:
    script = _quoted(_prompt_script(folders), shell)
    if shell == "fish":
        line = (
            "functions -q prompt_without_guard; or functions -c fish_prompt prompt_without_guard; "
            f"function fish_prompt; sh {script} $status 2>/dev/null; prompt_without_guard; end"
        )
    else:
        # The path is in a variable, because a prompt gives backslashes a meaning of its own.
        segment = """'$(sh "$guard_prompt" $? 2>/dev/null)'"""
        line = f"guard_prompt={script}; case ${{PS1-}} in *guard_prompt* | '') ;; *) PS1={segment}$PS1 ;; esac"
        if shell == "zsh":
            line = f"setopt prompt_subst; {line}"
    return os.fsencode(line) + _PROMPT_MARK


def _without_lines(text: bytes, mark: bytes) -> bytes:
    return b"".join(line for line in text.splitlines(keepends=True) if not line.rstrip().endswith(mark))


def _with_last_line(text: bytes, line: bytes, mark: bytes) -> bytes:
    """Move the line behind whatever an installer has added since, which may have put another folder first on PATH."""
    _, found, after = text.partition(line + b"\n")
    if found and not _without_lines(_without_lines(after, _PATH_MARK), _PROMPT_MARK):
        return text
    text = _without_lines(text, mark)
    if text and not text.endswith(b"\n"):
        text += b"\n"
    return text + line + b"\n"


def plan_scripts(folders: Folders, *, launchers: bool | None, prompt: bool | None) -> Files:
    """Return the scripts in the store. False removes a kind, and None brings it up to date if it is there."""
    folder, names = launchers_folder(folders), installed_launchers(folders)
    files: Files = {f"{folder}/{name}": None for name in names}
    if launchers or (launchers is None and names):
        if ":" in folder:
            raise GuardError(f"{escape(folder)} cannot be on PATH, since it has a colon.", "Use: guard run --fence")
        guard = shlex.join(python_command("guard.cli.launcher"))
        # One that is there stays: its agent may be on PATH only under another version of Node.
        for name in {*agents_on_path(folders), *set(names).intersection(BUILT_IN_PROCESSES)}:
            script = _LAUNCHER.format(name=name, folder=shlex.quote(folder), guard=guard)
            files[f"{folder}/{name}"] = os.fsencode(script)
    files[_prompt_script(folders)] = None
    if prompt or (prompt is None and has_prompt(folders)):
        files[_prompt_script(folders)] = os.fsencode(_PROMPT.format(guard=shlex.join(python_command())))
    return differing(files)


def plan_start_up_files(folders: Folders, *, launchers: bool | None, prompt: bool | None) -> Files:
    """Return the shell's files with guard's lines. False takes a line out, and None leaves it as it is."""
    files: Files = {}

    def text(path: str) -> bytes:
        return files.get(path, text_of(path)) or b""

    edited = _files_ever_edited() if launchers is False or prompt is False else []
    for is_wanted, mark in ((launchers, _PATH_MARK), (prompt, _PROMPT_MARK)):
        if is_wanted is False:
            files |= {path: _without_lines(text(path), mark) for path in edited}
    if not launchers and not prompt:
        return differing(files)
    shell = users_shell()
    paths = _start_up_files().get(shell, [])
    if not paths:
        fix = f"At the end of it, put {escape(launchers_folder(folders))} first on PATH."
        raise GuardError(f"guard does not know the start-up file of {escape(shell)}.", fix)
    if launchers:
        files |= {path: _with_last_line(text(path), _path_line(folders, shell), _PATH_MARK) for path in paths}
    if prompt:
        files[paths[0]] = _with_last_line(text(paths[0]), _prompt_line(folders, shell), _PROMPT_MARK)
    return differing(files)
