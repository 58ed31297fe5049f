"""Programs that change nothing, and what some of them would print."""

import os
import re
from fnmatch import fnmatchcase

from guard.agents.shell.command import UNFORESEEN, Command, Result
from guard.agents.shell.planned_files import PlannedFiles
from guard.agents.shell.words import unescape
from guard.core.rules.git_command import split_options

_READING = frozenset(
    "basename cat cmp comm cut date df diff dirname du echo egrep false fgrep file grep head hostname id jq less ls "  # noqa: SIM905
    "md5sum mktemp nl od printenv printf ps pwd readlink realpath rg seq sha256sum sleep sort stat tac tail test tr "
    "tree true type uname uniq wc which whoami xxd [ :".split()
)
_MOST_ROUNDS = 200
_FIND_ACTIONS = ("-delete", "-exec", "-print", "-print0")


def foresee_output(files: PlannedFiles, command: Command) -> Result | None:
    """None for a program that may change something."""
    name, words = command.program, command.argv[1:]
    if name not in _READING:
        return None
    options = split_options(words)
    first = options.operands[0] if options.operands else ""
    match name:
        case "true" | "false" | ":":
            return Result("", name != "false")
        case "echo":
            flags = words[0] if words and re.fullmatch(r"-[neE]+", words[0]) else ""
            text = " ".join(words[bool(flags) :])
            return Result((unescape(text) if "e" in flags else text) + "\n" * ("n" not in flags), True)
        case "printf":
            return Result(_printf(words[words[:1] == ("--",) :]))
        case "cat" if not options.given and len(options.operands) < _MOST_ROUNDS:
            texts = (
                command.stdin if o == "-" else files.read(files.resolve(command.folder, o)) for o in options.operands
            )
            return Result("".join(texts) if options.operands else command.stdin)
        case "pwd":
            return Result(f"{command.folder or UNFORESEEN}\n")
        case "realpath" | "readlink" if name == "realpath" or options.has("-f", "-e", "-m"):
            return Result(f"{files.resolve(command.folder, first) or UNFORESEEN}\n")
        case "dirname" | "basename" if len(words) == 1 and UNFORESEEN not in first:
            above, last = os.path.split(first.rstrip("/"))
            return Result(f"{last if name == 'basename' else above or '.'}\n")
        case "mktemp" if not options.operands and not options.has("-p", "--tmpdir"):
            return Result("/tmp/tmp.XXXXXXXXXX\n")  # all that matters is that it is new, and in no repository
        case "ls" if options.operands and {flag for flag, _ in options.given} <= {"-1", "-d"}:
            are_files = not any(files.is_folder(files.resolve(command.folder, each)) for each in options.operands)
            return Result("\n".join(options.operands) + "\n" if are_files else UNFORESEEN)
        case "test":
            return Result("", _test(files, command.folder, words))
        case "grep" if len(options.operands) == 2 and {flag for flag, _ in options.given} <= {"-q", "-F", "-x", "-s"}:
            # `grep -q LINE FILE || echo LINE >> FILE`
            lines = files.read(files.resolve(command.folder, options.operands[1])).splitlines()
            return Result(UNFORESEEN, (first in lines and UNFORESEEN not in first) or None)
    return Result()


def _printf(words: tuple[str, ...]) -> str:
    if not words or words[0] == "-v" or len(words) > _MOST_ROUNDS or re.search(r"%[^sbd%]", words[0].replace("%%", "")):
        return UNFORESEEN
    pieces, values, output = re.split(r"(%.)", words[0]), list(words[:0:-1]), []
    if len(pieces) > _MOST_ROUNDS or len(words[0]) * len(words) > 4 << 20:
        return UNFORESEEN
    while True:
        left = len(values)
        for piece in pieces:
            if piece in ("%s", "%b", "%d"):
                value = values.pop() if values else ""
                output.append(unescape(value) if piece == "%b" else value)
            else:
                output.append("%" if piece == "%%" else unescape(piece))
        if len(values) in (0, left):
            return "".join(output)


def _test(files: PlannedFiles, folder: str, words: tuple[str, ...]) -> bool | None:
    *negations, operator, operand = words if len(words) > 1 else ("", "")
    if set(negations) - {"!"} or UNFORESEEN in operand:
        return None
    if operator in ("-z", "-n"):
        holds = bool(operand) == (operator == "-n")
    elif operator in ("-e", "-f", "-d", "-x") and (path := files.resolve(folder, operand)):
        found = files.at(path)
        kinds = {"-f": ("file",), "-d": ("folder",)}.get(operator, ("file", "folder", "special"))
        holds = found is not None and found.kind in kinds and (operator != "-x" or bool(found.mode & 0o100))
    else:
        return None
    return holds != bool(len(negations) % 2)


def found_by_find(files: PlannedFiles, command: Command) -> tuple[list[str], tuple[str, ...]]:
    """The paths that `find` would pick, and its words from the action on. Only plain tests are understood."""
    words = command.argv[1:]
    tests = next((index for index, word in enumerate(words) if word[:1] in ("-", "!", "(")), len(words))
    action = next((index for index, word in enumerate(words) if word in _FIND_ACTIONS), len(words))
    found = {}  # as it would be printed: the real path and the depth
    for typed in words[:tests] or ["."]:
        top = files.resolve(command.folder, typed)
        # A working tree can be huge, and is not what the rules are about.
        if not re.search(r"/[^/]*(\.git|hooks|\.husky)(/|$)", top):
            return [UNFORESEEN], words[action:]
        for path in files.tree(top):
            found[typed.rstrip("/") + path.removeprefix(top)] = path, path.removeprefix(top).count("/")
    rest, is_negated = iter(words[tests:action]), False
    for test in rest:
        if test in ("!", "-not"):
            is_negated = True
            continue
        value = next(rest, "")
        if test not in ("-name", "-type", "-maxdepth", "-mindepth") or not re.fullmatch(r"[^\0]{1,100}", value):
            return [UNFORESEEN], words[action:]
        found = {shown: at for shown, at in found.items() if _passes(files, test, value, *at) != is_negated}
        is_negated = False
    return list(found), words[action:]


def _passes(files: PlannedFiles, test: str, value: str, path: str, depth: int) -> bool:
    if test == "-name":
        return fnmatchcase(os.path.basename(path), value)
    if test == "-type":
        return (found := files.at(path)) is not None and {"file": "f", "folder": "d", "link": "l"}.get(
            found.kind
        ) == value
    return value.isdecimal() and (depth <= int(value) if test == "-maxdepth" else depth >= int(value))
