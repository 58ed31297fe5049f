"""What `cp`, `rm`, `chmod` and their like would do to the files."""

import os
import re
from collections.abc import Callable, Iterator

from guard.agents.shell.command import SILENT, UNFORESEEN, Command, Result
from guard.agents.shell.planned_files import Planned, PlannedFiles
from guard.agents.shell.sed import edited_by
from guard.core.rules.git_command import Options, split_options

_USUAL_UMASK = 0o022
_CHMOD_FLAG = r"-[Rcfv]+|--.*"  # `-x` is a mode


def _placed(files: PlannedFiles, folder: str, options: Options) -> Iterator[tuple[str, str]]:
    """Each source as it was typed, with the path that it would get."""
    into, sources = options.value("-t", "--target-directory"), options.operands
    if into is None and len(sources) > 1:
        *sources, target = sources
        if options.has("-T", "--no-target-directory") or not files.is_folder(files.resolve(folder, target)):
            yield sources[0], files.resolve(folder, target.rstrip("/"), follow=False)
            return
        into = target
    for source in sources if into is not None else ():
        yield source, files.resolve(folder, f"{into}/{os.path.basename(source.rstrip('/'))}", follow=False)


def _copy_tree(files: PlannedFiles, source: str, target: str) -> None:
    for path in files.tree(source):
        if planned := files.at(path):
            files.put(target and target + path.removeprefix(source), planned)


def _cp(files: PlannedFiles, command: Command) -> None:
    is_install = command.program == "install"
    options = split_options(command.argv[1:], "-t -S --target-directory" + " -m -o -g --mode" * is_install)
    if is_install and options.has("-d"):
        _mkdir(files, command._replace(argv=("mkdir", *options.operands)))
        return
    for typed, target in _placed(files, command.folder, options):
        source, target = files.resolve(command.folder, typed), files.resolve("", target, follow=not is_install)
        old, new = files.at(target), files.at(source)
        if old and options.has("-n", "--no-clobber"):
            continue
        if options.has("-D"):
            files.make_folders(os.path.dirname(target))
        if new and new.kind == "folder":
            _copy_tree(files, source, target)
            continue
        if new is None or new.kind != "file":  # an earlier command may have made it
            new = Planned("file", text=files.read(source))
        if is_install:
            new = new._replace(mode=_mode_after(options.value("-m", "--mode") or "755", 0) or 0o755)
        elif old and not options.has("-p", "-a", "--preserve", "--archive"):
            new = new._replace(mode=old.mode)
        files.put(target, new)


def _rsync(files: PlannedFiles, command: Command) -> None:
    options = split_options(command.argv[1:], "-e -f --exclude --include --filter")
    if not options.has("-n", "--dry-run", "--exclude", "-f", "--filter") and ":" not in "".join(options.operands):
        operands = (word + "." * word.endswith("/") for word in options.operands)
        _cp(files, command._replace(argv=("cp", *["-p"] * options.has("-a", "-p"), "--", *operands)))


def _mv(files: PlannedFiles, command: Command) -> None:
    options = split_options(command.argv[1:], "-t -S --target-directory")
    for typed, target in _placed(files, command.folder, options):
        source = files.resolve(command.folder, typed.rstrip("/"), follow=False)
        if source == target or (files.at(target) and options.has("-n", "--no-clobber")):
            continue
        if files.at(source):
            _copy_tree(files, source, target)
        else:  # an earlier command may have made it
            files.put(target, Planned("file", text=UNFORESEEN))
        files.remove(source)


def _ln(files: PlannedFiles, command: Command) -> None:
    options = split_options(command.argv[1:], "-t -S --target-directory")
    options.operands.extend(["."] * (len(options.operands) == 1 and not options.has("-t")))
    for typed, target in _placed(files, command.folder, options):
        source = files.resolve(command.folder, typed)
        if files.at(target) and not options.has("-f", "--force"):
            continue
        if options.has("-s", "--symbolic"):
            files.put(target, Planned("link", text=source if options.has("-r") else typed))
        else:
            files.put(target, files.at(source) or Planned("file", text=UNFORESEEN))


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
        mask = sum({"u": 0o700, "g": 0o70, "o": 0o7}[each] for each in set(who.replace("a", "ugo")))
        letters = letters.replace("X", "x" * bool(mode & 0o111))
        bits = sum({"r": 0o444, "w": 0o222, "x": 0o111}[each] for each in set(letters)) & (mask or ~_USUAL_UMASK)
        mode = mode & ~bits if operator == "-" else mode | bits if operator == "+" else mode & ~(mask or 0o777) | bits
    return mode


def _chmod(files: PlannedFiles, command: Command) -> None:
    flags = [word for word in command.argv[1:] if re.fullmatch(_CHMOD_FLAG, word)]
    change, *operands = [word for word in command.argv[1:] if not re.fullmatch(_CHMOD_FLAG, word)] or [""]
    for top in (files.resolve(command.folder, operand) for operand in operands):
        files.targets.add(top)
        for path in files.tree(top) if split_options(flags).has("-R", "--recursive") else [top]:
            if (old := files.at(path)) and old.kind != "link" and (mode := _mode_after(change, old.mode)) is not None:
                files.put(path, old._replace(mode=mode))


def _mkdir(files: PlannedFiles, command: Command) -> None:
    for operand in split_options(command.argv[1:], "-m --mode").operands:
        files.make_folders(files.resolve(command.folder, operand))


def _create(files: PlannedFiles, command: Command) -> None:
    options = split_options(command.argv[1:], "-d -r -t --date --reference" if command.program == "touch" else "-m")
    for path in (files.resolve(command.folder, operand) for operand in options.operands):
        if not files.at(path) and not options.has("-c", "--no-create"):
            files.put(path, Planned("file" if command.program == "touch" else "special"))


def _truncate(files: PlannedFiles, command: Command) -> None:
    options = split_options(command.argv[1:], "-s -r --size --reference")
    for operand in options.operands:
        files.write(files.resolve(command.folder, operand), "" if options.value("-s", "--size") == "0" else UNFORESEEN)


def _tee(files: PlannedFiles, command: Command) -> None:
    options = split_options(command.argv[1:])
    for operand in options.operands:
        files.write(files.resolve(command.folder, operand), command.stdin, append=options.has("-a", "--append"))


def _dd(files: PlannedFiles, command: Command) -> None:
    settings = {name: value for name, _, value in (word.partition("=") for word in command.argv[1:])}
    text = files.read(files.resolve(command.folder, settings["if"])) if "if" in settings else command.stdin
    if "of" in settings:
        is_plain = settings.keys() <= {"if", "of", "bs", "status"}
        files.write(files.resolve(command.folder, settings["of"]), text if is_plain else UNFORESEEN)


def _download(files: PlannedFiles, command: Command) -> None:
    names = ("-o", "--output") if command.program == "curl" else ("-O", "--output-document")
    target = split_options(command.argv[1:], " ".join((*names, "-H -d -X -u -A -w -F"))).value(*names)
    if target and target != "-":
        files.write(files.resolve(command.folder, target), UNFORESEEN)


def _edit_in_place(files: PlannedFiles, command: Command) -> None:
    is_sed = command.program == "sed"
    options = split_options(command.argv[1:], "-e -i? " + ("-f --expression --file" if is_sed else "-E -M? -I?"))
    scripts = [value for name, value in options.given if name in ("-e", "--expression", "-E" * (not is_sed))]
    operands = [word for word in options.operands if word]  # macOS has `-i ''`
    if not scripts and not options.has("-f", "--file"):
        scripts, operands = operands[:1], operands[1:]
    for operand in operands if options.has("-i", "--in-place") else ():
        path = files.resolve(command.folder, operand)
        if files.at(path) or not path:
            is_plain = bool(scripts) and not options.has("-n", "-z", "-0", "--quiet", "--silent")
            is_basic = is_sed and not options.has("-E", "-r", "--regexp-extended")
            files.write(path, edited_by(scripts, files.read(path), is_basic=is_basic) if is_plain else UNFORESEEN)


_PROGRAMS: dict[str, Callable[[PlannedFiles, Command], None]] = {
    "chmod": _chmod, "cp": _cp, "curl": _download, "dd": _dd, "install": _cp, "ln": _ln, "mkdir": _mkdir,
    "mkfifo": _create, "mv": _mv, "perl": _edit_in_place, "rm": _rm, "rmdir": _rm, "rsync": _rsync,
    "sed": _edit_in_place, "tee": _tee, "touch": _create, "truncate": _truncate, "unlink": _rm, "wget": _download,
}  # fmt: skip
_PRINTING = ("curl", "dd", "perl", "sed", "wget")


def plan_writes(files: PlannedFiles, command: Command) -> Result | None:
    """None for any other program."""
    if command.program not in _PROGRAMS:
        return None
    _PROGRAMS[command.program](files, command)
    return Result(command.stdin) if command.program == "tee" else Result() if command.program in _PRINTING else SILENT
