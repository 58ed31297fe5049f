"""What `cp`, `rm`, `chmod` and their like would do to the files, and what `echo` and its like would print."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import pairwise, takewhile

from guard.agents.shell.command import SILENT, TEMPORARY_PATH, UNFORESEEN, Command, Result, unescape
from guard.agents.shell.planned_files import UNFORESEEN_FILE, PlannedFiles
from guard.core.syntax.git_command import Options, split_options
from guard.git.overlay import Write

_READING = frozenset(
    "basename cat cmp comm cut date df diff dirname du echo egrep false fgrep file grep head hostname id jq less ls "  # noqa: SIM905
    "md5sum mktemp nl od printenv printf ps pwd readlink realpath rg seq sha256sum sleep sort stat tac tail test tr "
    "tree true type uname uniq wc which whoami xxd [ :".split()
)
_FIND_ACTIONS = frozenset({"-delete", "-exec", "-execdir", "-ok", "-okdir", "-fprint", "-fprint0", "-fprintf", "-fls"})
_MOST_FILES = 200

_USUAL_UMASK = 0o022
_BITS_OF = {"u": 0o700, "g": 0o070, "o": 0o007, "r": 0o444, "w": 0o222, "x": 0o111}
_CHMOD_FLAG = r"-[Rcfv]+|--.*"  # `-x` is a mode


def _output_of(files: PlannedFiles, command: Command) -> Result:
    """Return what a program that changes nothing would print, for the few that scripts use to find or test a path."""
    name, words, folder = command.program, command.argv[1:], command.folder
    options = split_options(words)
    operands = options.operands
    first = operands[0] if operands else ""
    match name:
        case "true" | "false" | ":":
            return Result("", name != "false")
        case "echo":
            return Result(_echoed(words), True)
        case "cat" if not options.given and len(operands) < _MOST_FILES:
            texts = (command.stdin if each == "-" else files.read(files.resolve(folder, each)) for each in operands)
            return Result("".join(texts) if operands else command.stdin)
        case "pwd":
            return Result(f"{folder or UNFORESEEN}\n")
        case "realpath" | "readlink" if name == "realpath" or options.has("-f", "-e", "-m"):
            return Result(f"{files.resolve(folder, first) or UNFORESEEN}\n")
        case "dirname" | "basename" if len(words) == 1 and UNFORESEEN not in first:
            above, last = os.path.split(first.rstrip("/"))
            return Result(f"{last}\n" if name == "basename" else f"{above or '.'}\n")
        case "mktemp" if not operands and not options.has("-p", "--tmpdir"):
            return Result(f"{TEMPORARY_PATH}\n")  # all that matters is that it is new, and in no repository
        case "ls" if operands and options.has_only("-1", "-d"):
            if not any(files.is_folder(files.resolve(folder, each)) for each in operands):
                return Result("\n".join(operands) + "\n")
        case "test":
            return Result("", _test(files, folder, words))
        case "grep" if len(operands) == 2 and options.has_only("-q", "-F", "-x", "-s"):
            # `grep -q LINE FILE || echo LINE >> FILE`
            if UNFORESEEN not in first and first in files.read(files.resolve(folder, operands[1])).splitlines():
                return Result(UNFORESEEN, True)
    return Result()


def _echoed(words: tuple[str, ...]) -> str:
    flags = ""
    if words and re.fullmatch(r"-[neE]+", words[0]):
        flags, words = words[0], words[1:]
    text = " ".join(words)
    if "e" in flags:
        text = unescape(text)
    return text if "n" in flags else f"{text}\n"


def _test(files: PlannedFiles, folder: str, words: tuple[str, ...]) -> bool | None:
    if len(words) < 2:
        return None
    *negations, operator, operand = words
    if set(negations) - {"!"} or UNFORESEEN in operand:
        return None
    if operator in ("-z", "-n"):
        holds = bool(operand) == (operator == "-n")
    elif operator in ("-e", "-f", "-d", "-x") and (path := files.resolve(folder, operand)):
        is_runnable = files.exists(path) and bool(files.mode_of(path) & 0o100)
        answers = {"-e": files.exists(path), "-f": files.is_file(path), "-d": files.is_folder(path), "-x": is_runnable}
        holds = answers[operator]
    else:
        return None
    return not holds if len(negations) % 2 else holds


def _placed(files: PlannedFiles, folder: str, options: Options) -> Iterator[tuple[str, str]]:
    """Yield each source as it was typed, with the path that it would get."""
    into, sources = options.value("-t", "--target-directory"), options.operands
    if into is None and len(sources) > 1:
        *sources, target = sources
        if options.has("-T", "--no-target-directory") or not files.is_folder(files.resolve(folder, target)):
            yield sources[0], files.resolve(folder, target.rstrip("/"), follow=False)
            return
        into = target
    if into is None:
        return
    for source in sources:
        yield source, files.resolve(folder, f"{into}/{os.path.basename(source.rstrip('/'))}", follow=False)


def _copy_tree(files: PlannedFiles, source: str, target: str) -> None:
    if not target or not files.exists(source):  # an earlier command may have made it
        files.put(target, UNFORESEEN_FILE)
        return
    for path in files.tree(source):
        files.put(target + path.removeprefix(source), files.copy_of(path))


def _cp(files: PlannedFiles, command: Command) -> None:
    options = split_options(command.argv[1:], "-t -S --target-directory")
    for typed, target in _placed(files, command.folder, options):
        source, target = files.resolve(command.folder, typed), files.resolve("", target)
        if files.exists(target) and options.has("-n", "--no-clobber"):
            continue
        if files.is_folder(source):
            _copy_tree(files, source, target)
        elif files.exists(target) and not options.has("-p", "-a", "--preserve", "--archive"):
            files.put(target, files.copy_of(source)._replace(mode=files.mode_of(target)))
        else:
            files.put(target, files.copy_of(source))


def _install(files: PlannedFiles, command: Command) -> None:
    options = split_options(command.argv[1:], "-t -S --target-directory -m -o -g --mode")
    if options.has("-d"):
        _mkdir(files, command._replace(argv=("mkdir", *options.operands)))
        return
    mode = _mode_after(options.value("-m", "--mode") or "755", 0) or 0o755
    for typed, target in _placed(files, command.folder, options):
        if options.has("-D"):
            files.make_folders(os.path.dirname(target))
        files.put(target, files.copy_of(files.resolve(command.folder, typed))._replace(mode=mode))


def _mv(files: PlannedFiles, command: Command) -> None:
    options = split_options(command.argv[1:], "-t -S --target-directory")
    for typed, target in _placed(files, command.folder, options):
        source = files.resolve(command.folder, typed.rstrip("/"), follow=False)
        if source == target or (files.exists(target) and options.has("-n", "--no-clobber")):
            continue
        _copy_tree(files, source, target)
        files.remove(source)


def _ln(files: PlannedFiles, command: Command) -> None:
    options = split_options(command.argv[1:], "-t -S --target-directory")
    if len(options.operands) == 1 and not options.has("-t"):
        options.operands.append(".")
    for typed, target in _placed(files, command.folder, options):
        source = files.resolve(command.folder, typed)
        if files.exists(target) and not options.has("-f", "--force"):
            continue
        if options.has("-s", "--symbolic"):
            link = source if options.has("-r") else typed
            files.put(target, Write(link=link or UNFORESEEN))
        else:
            files.put(target, files.copy_of(source))


def _rm(files: PlannedFiles, command: Command) -> None:
    options = split_options(command.argv[1:])
    for operand in options.operands:
        path = files.resolve(command.folder, operand, follow=False)
        if not files.is_folder(path) or options.has("-r", "-R", "--recursive") or files.tree(path) == [path]:
            files.remove(path)


def _mode_after(change: str, mode: int) -> int | None:
    if re.fullmatch(r"[0-7]{1,5}", change):
        return int(change, 8) & 0o7777
    for clause in change.split(",")[:20]:
        if not (found := re.fullmatch(r"([ugoa]*)([-+=])([rwxX]*)", clause)):
            return None
        who, operator, letters = found.groups()
        mask = sum(_BITS_OF[each] for each in set(who.replace("a", "ugo")))
        letters = letters.replace("X", "x" if mode & 0o111 else "")
        bits = sum(_BITS_OF[each] for each in set(letters)) & (mask or ~_USUAL_UMASK)
        if operator == "=":
            mode &= ~(mask or 0o777)
        mode = mode & ~bits if operator == "-" else mode | bits
    return mode


def _chmod(files: PlannedFiles, command: Command) -> None:
    flags = [word for word in command.argv[1:] if re.fullmatch(_CHMOD_FLAG, word)]
    change, *operands = [word for word in command.argv[1:] if not re.fullmatch(_CHMOD_FLAG, word)] or [""]
    is_recursive = split_options(flags).has("-R", "--recursive")
    for operand in operands:
        top = files.resolve(command.folder, operand)
        files.targets.add(top)
        for path in files.tree(top) if is_recursive else [top]:
            if not files.exists(path) or files.link_text(path):
                continue
            mode = _mode_after(change, files.mode_of(path))
            if mode is not None and mode != files.mode_of(path):
                files.put(path, files.copy_of(path)._replace(mode=mode))


def _mkdir(files: PlannedFiles, command: Command) -> None:
    for operand in split_options(command.argv[1:], "-m --mode").operands:
        files.make_folders(files.resolve(command.folder, operand))


def _create(files: PlannedFiles, command: Command) -> None:
    options = split_options(command.argv[1:], "-d -r -t --date --reference" if command.program == "touch" else "-m")
    for path in (files.resolve(command.folder, operand) for operand in options.operands):
        if not files.exists(path) and not options.has("-c", "--no-create"):
            files.put(path, Write() if command.program == "touch" else Write(None, is_special=True))


def _truncate(files: PlannedFiles, command: Command) -> None:
    options = split_options(command.argv[1:], "-s -r --size --reference")
    for operand in options.operands:
        files.write(files.resolve(command.folder, operand), "" if options.value("-s", "--size") == "0" else UNFORESEEN)


def _tee(files: PlannedFiles, command: Command) -> None:
    options = split_options(command.argv[1:])
    for operand in options.operands:
        files.write(files.resolve(command.folder, operand), command.stdin, append=options.has("-a", "--append"))


def _downloaded(command: Command) -> list[str]:
    names = ("-o", "--output") if command.program == "curl" else ("-O", "--output-document")
    options = split_options(command.argv[1:], " ".join((*names, "-H -d -X -u -A -w -F")))
    return [target for target in options.values(*names) if target not in ("", "-")]


def _edited_in_place(command: Command) -> list[str]:
    if command.program == "sed":
        options = split_options(command.argv[1:], "-e -f -i? --expression --file")
        has_script = options.has("-e", "-f", "--expression", "--file")
    else:
        options = split_options(command.argv[1:], "-e -E -i? -M? -I?")
        has_script = options.has("-e", "-E")
    if not options.has("-i", "--in-place"):
        return []
    operands = [word for word in options.operands if word]  # macOS has `-i ''`
    return operands if has_script else operands[1:]


def _synced(files: PlannedFiles, command: Command) -> list[str]:
    """Return where `rsync` would put single files. A folder that it fills is planned as a whole."""
    options = split_options(command.argv[1:], "-e -f --exclude --include --filter")
    if options.has("-n", "--dry-run", "--list-only") or ":" in "".join(options.operands[-1:]):
        return []
    single = []
    for source, target in _placed(files, command.folder, Options([], options.operands)):
        if files.is_file(files.resolve(command.folder, source)):
            single.append(target)
        elif source.endswith(("/", "/.")) or UNFORESEEN in source:
            files.write_below(files.resolve(command.folder, options.operands[-1]))
        elif files.is_folder(target):
            files.write_below(files.resolve("", target))
        elif not files.is_folder(files.resolve(command.folder, source)):  # it is remote, or not there yet
            single.append(target)
    return single


def _find(files: PlannedFiles, command: Command) -> None:
    """Plan a write below each starting point, unless all that `find` runs only reads. Only `-name` narrows it."""
    words = [word for word in command.argv[1:] if word not in ("-H", "-L", "-P")]
    started = [after for word, after in pairwise(words) if word in ("-exec", "-execdir", "-ok", "-okdir")]
    if "-delete" not in words and all(os.path.basename(program) in _READING for program in started):
        return
    names = [after for word, after in pairwise(words) if word == "-name"]
    is_narrowed = len(names) == 1 and {"!", "-not", "-o", "-or", ","}.isdisjoint(words) and UNFORESEEN not in names[0]
    for start in list(takewhile(lambda word: not word.startswith(("-", "(", "!")), words)) or ["."]:
        path = files.resolve(command.folder, start)
        if files.is_file(path):
            files.write(path, UNFORESEEN)
        files.write_below(path, names[0] if is_narrowed else "")


def _write_unforeseen(files: PlannedFiles, command: Command) -> None:
    """Plan a write to each file that the program names as its output. What it would write is not worked out."""
    if command.program == "dd":
        named = [word.removeprefix("of=") for word in command.argv if word.startswith("of=")]
    elif command.program in ("curl", "wget"):
        named = _downloaded(command)
    elif command.program == "rsync":
        named = _synced(files, command)
    else:
        named = _edited_in_place(command)
    for name in named:
        files.write(files.resolve(command.folder, name), UNFORESEEN)


_SILENT_WRITERS: dict[str, Callable[[PlannedFiles, Command], None]] = {
    "chmod": _chmod,
    "cp": _cp,
    "install": _install,
    "ln": _ln,
    "mkdir": _mkdir,
    "mkfifo": _create,
    "mv": _mv,
    "rm": _rm,
    "rmdir": _rm,
    "touch": _create,
    "truncate": _truncate,
    "unlink": _rm,
}


def foresee(files: PlannedFiles, command: Command) -> Result | None:
    """Plan a program's writes, and return what it would print. None if it is one that could do anything else too."""
    name = command.program
    if name in _SILENT_WRITERS:
        _SILENT_WRITERS[name](files, command)
        return SILENT
    if name == "tee":
        _tee(files, command)
        return Result(command.stdin)
    if name in ("curl", "dd", "perl", "rsync", "sed", "wget"):
        _write_unforeseen(files, command)
        return None if name in ("perl", "rsync") else Result()
    if name in _READING or (name == "find" and _FIND_ACTIONS.isdisjoint(command.argv)):
        return _output_of(files, command)
    if name == "find":
        _find(files, command)
    return None
