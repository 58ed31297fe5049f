"""Programs that only start another: `env`, `sudo`, `timeout`, `xargs` and their like."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from itertools import dropwhile, pairwise, takewhile

from guard.agents.shell.command import SHELLS, UNFORESEEN, Command
from guard.core.syntax.git_command import Options, split_options

# The options of each that take a value, and how many operands come before the command.
_WRAPPERS = {
    "command": ("", 0),
    "env": ("-u -C -S --unset --chdir --split-string", 0),
    "exec": ("-a", 0),
    "flock": ("-w -E --timeout", 1),
    "ionice": ("-c -n", 0),
    "nice": ("-n --adjustment", 0),
    "nohup": ("", 0),
    "setsid": ("", 0),
    "stdbuf": ("-i -o -e", 0),
    "sudo": ("-u -g -p -C -D --user --group --chdir", 0),
    "time": ("-f -o --format --output", 0),
    "timeout": ("-s -k --signal --kill-after", 1),
    "xargs": ("-a -d -E -I -L -n -P -s -i? --arg-file --delimiter --max-args --max-procs", 0),
}
_LONGEST_INPUT = 20_000
_MOST_WRAPPERS_WORDS = 30
_CONDA = ("run", "-n -p --name --prefix --cwd")
# These run a command among a project's tools. The verbs that do so, and the options that take a value.
_PROJECT_RUNNERS = {
    "bundle": ("exec", "--gemfile"),
    "conda": _CONDA,
    "direnv": ("exec", ""),
    "mamba": _CONDA,
    "micromamba": _CONDA,
    "mise": ("exec x", "-c -j -C -E --command --jobs --cd --env"),
    "nix": ("develop shell", ""),
    "pdm": ("run", "-p --project --venv"),
    "pipenv": ("run", "--python"),
    "pixi": ("run", "-e --environment --manifest-path"),
    "pnpm": ("exec", "-C --dir"),
    "poetry": ("run", "-C -P --directory --project"),
    "uv": (
        "run",
        "-p -w --python --with --with-editable --with-requirements --extra --group --only-group --no-group --package "
        "--project --directory --env-file --index",
    ),
}
_FOLDER_OPTIONS = ("-C", "--cd", "--cwd", "--dir", "--directory", "--chdir", "--workdir")
# These run their words on another machine, or take them for text.
_NO_WRAPPERS = frozenset(
    "ack ag apt apt-get brew claude codex copilot docker docker-compose gemini gh info kubectl limactl logger lxc "  # noqa: SIM905
    "man mosh multipass nerdctl npm oc opencode pip podman say ssh tldr vagrant whatis whereis".split()
)


def unwrapped(command: Command, folder_at: Callable[[str, str], str]) -> list[Command] | None:
    """Return the commands that a wrapper starts, or None if it is no wrapper."""
    name, folder, variables = command.program, command.folder, dict(command.variables)
    if name in _PROJECT_RUNNERS:
        return _run_in_project(command, folder_at)
    if name not in _WRAPPERS:
        return None
    valued, own_operands = _WRAPPERS[name]
    options = split_options(command.argv[1:], valued, in_front=True)
    argv = options.operands[own_operands:]
    if name == "command" and options.has("-v", "-V"):
        return []
    if name == "xargs":
        stdin = UNFORESEEN if options.has("-a", "--arg-file") else command.stdin
        lines = _xargs(argv or ["echo"], stdin, options)
        return [command._replace(argv=line, stdin=UNFORESEEN) for line in lines]
    if name in ("env", "sudo"):
        argv = [*_split(options.value("-S", "--split-string") or ""), *argv] if name == "env" else argv
        if options.has("-i", "--ignore-environment"):
            variables.clear()
        for option, value in options.given:
            if name == "env" and option in ("-u", "--unset"):
                variables.pop(value, None)
            elif option in ("--chdir", "-C" if name == "env" else "-D"):
                folder = folder_at(folder, value)
    assignments = list(takewhile(lambda word: re.match(r"\w+=", word), argv))
    variables |= dict(word.split("=", 1) for word in assignments)
    argv = argv[len(assignments) :]
    return [Command(tuple(argv), folder, variables, command.stdin)] if argv else []


def _run_in_project(command: Command, folder_at: Callable[[str, str], str]) -> list[Command] | None:
    name, folder = command.program, command.folder
    verbs, valued = _PROJECT_RUNNERS[name]
    before = split_options(command.argv[1:], valued, in_front=True)
    verb, *rest = before.operands or [""]
    if verb not in verbs.split():
        return None
    after = split_options(rest, valued, in_front=name != "mise")
    argv = after.operands
    if name == "direnv":
        argv = argv[1:]  # the folder whose variables it loads, without going there
    elif name == "nix":
        argv = list(dropwhile(lambda word: word not in ("-c", "--command"), rest))[1:]
    elif name == "mise":
        script = after.value("-c", "--command")
        argv = ["sh", "-c", script] if script else list(dropwhile(lambda word: word != "--", rest))[1:]
    for option, value in (*before.given, *after.given):
        folder = folder_at(folder, value) if option in _FOLDER_OPTIONS else folder
    inner = command._replace(argv=tuple(argv), folder=folder)
    # Any other name may be a task or a program of the project's own.
    is_known = argv and inner.program in ("git", *SHELLS, *_WRAPPERS, *_PROJECT_RUNNERS)
    return [inner] if is_known or "git" in argv else None


def behind_unknown_wrapper(command: Command, folder_at: Callable[[str, str], str]) -> Command | None:
    """Return the git command among a program's words, as in `strace -f git push`. It is taken to be run."""
    if command.program in (*_NO_WRAPPERS, *_PROJECT_RUNNERS):
        return None
    folder, variables, argv = command.folder, dict(command.variables), command.argv
    for index, (previous, word) in enumerate(pairwise(argv[:_MOST_WRAPPERS_WORDS]), 1):
        name, (option, has_value, value) = os.path.basename(word), word.partition("=")
        if name == "git" or (name in SHELLS and re.fullmatch(r"-\w*c", "".join(argv[index + 1 : index + 2]))):
            return Command(argv[index:], folder, variables, command.stdin)
        if word.startswith("git ") and re.fullmatch(r"-\w*c|--command", previous):
            return Command(("sh", "-c", word), folder, variables, command.stdin)
        if name in _NO_WRAPPERS or name in ("echo", "grep", "printf", "rg"):
            return None
        if previous in _FOLDER_OPTIONS or (has_value and option in _FOLDER_OPTIONS):
            folder = folder_at(folder, value if has_value else word)
        elif has_value and option.isidentifier():
            variables[option] = value
    return None


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text) if len(text) < _LONGEST_INPUT else [UNFORESEEN]
    except ValueError:
        return [UNFORESEEN]


def _xargs(argv: Sequence[str], stdin: str, options: Options) -> Iterator[tuple[str, ...]]:
    placeholder = options.value("-I", "-i", "--replace")
    if placeholder is None and not options.has("-0", "--null", "-d", "--delimiter"):
        items = _split(stdin)
    else:
        items = stdin.splitlines() if len(stdin) < _LONGEST_INPUT else [UNFORESEEN]  # `find -print0` is read as lines
    if placeholder is not None:
        yield from (tuple(word.replace(placeholder or "{}", item) for word in argv) for item in items)
    elif items or not options.has("-r", "--no-run-if-empty"):
        yield (*argv, *items)
