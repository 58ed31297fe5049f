"""Whether a command line, as text, could have made a change. Naming a file or a key is not enough."""

import os
import re
import shlex
from collections.abc import Callable, Sequence

from guard.core.config.keys import Values
from guard.engine.writers.git_commands import CommandLine

# By program: whether it changes every file that it is given, or only the last.
_CHANGES_ALL = {
    **dict.fromkeys(("chmod", "mkdir", "mkfifo", "mv", "rm", "rmdir", "tee", "touch", "truncate", "unlink"), True),
    **dict.fromkeys(("cp", "install", "ln", "rsync"), False),
}
_MAX_SCRIPT_LENGTH = 8192


def _changes_file(argv: Sequence[str], is_the_file: Callable[[str], bool], name: str) -> bool:
    """`is_the_file` judges a path as it was typed."""
    program, operands = os.path.basename(argv[0]), [word for word in argv[1:] if not word.startswith("-")]
    if program in ("sed", "perl"):
        return any(map(is_the_file, operands)) and any(re.match(r"-[a-zA-Z]*i|--in-place", word) for word in argv)
    if program not in _CHANGES_ALL:
        return False
    targets = operands if _CHANGES_ALL[program] else operands[-1:]
    in_folder = [os.path.join(operands[-1], os.path.basename(source)) for source in operands[:-1]]
    emptied = [os.path.join(folder, name) for folder in operands if program == "rm"]
    return any(map(is_the_file, targets + in_folder + emptied))


def _ending_of(path: str) -> str:
    """A script's variables cannot be expanded here, so a path is known by its last two names."""
    return "/".join(path.split("/")[-2:])


def _redirects_into(script: str, path: str) -> bool:
    pattern = rf">[ \t]*+[^\s>]{{0,300}}{re.escape(_ending_of(path))}(?![\w.-])"
    return re.search(pattern, script[:_MAX_SCRIPT_LENGTH]) is not None


def could_have_written(script: str, path: str, key: str | None, old: Values, new: Values) -> bool:
    """`path` is absolute."""
    for command in re.split(r"[;&|()\n]+", script[:_MAX_SCRIPT_LENGTH]):
        try:
            argv = shlex.split(command)
        except ValueError:
            continue
        while argv and re.match(r"\w+=", argv[0]):
            argv.pop(0)
        if argv and _changes_file(
            argv, lambda word: f"/{word}".endswith(f"/{_ending_of(path)}"), os.path.basename(path)
        ):
            return True
        lines = (CommandLine.parse(word, argv) for word in ("config", "remote") if word in argv and argv[0] == "git")
        if key and any(line.match(key, old, new) for line in lines):
            return True
    return _redirects_into(script, path)
