"""Goes through a call as the machine would, and notes what it would write and start."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from guard.agents.shell.command import (
    PLUMBED_COMMIT,
    SHELLS,
    SILENT,
    TEMPORARY_PATH,
    UNFORESEEN,
    Budget,
    Command,
    NotUnderstoodError,
    Result,
)
from guard.agents.shell.git_call import GitCall, GitPlace, foresee_rev_parse, parse_git_call, plan_config
from guard.agents.shell.planned_files import PlannedFiles
from guard.agents.shell.programs import foresee
from guard.agents.shell.wrappers import behind_unknown_wrapper, unwrapped
from guard.agents.tool_call import AgentCall, Edit, edits_in_patch
from guard.core.errors import GuardError
from guard.core.model.snapshot import is_within
from guard.core.syntax.git_command import canonical_key, split_options
from guard.core.syntax.keys import Values
from guard.git.effective import effective_config

# These run no hook and write nothing on the surface.
_READING_GIT = frozenset(
    "add blame cat-file check-ignore describe diff for-each-ref grep help log ls-files ls-remote ls-tree merge-base "  # noqa: SIM905
    "reflog rev-list rev-parse shortlog show show-ref status version".split()
)
# No alias can take these names. The list need not be whole: for any other name, git is asked.
_OTHER_GIT = frozenset(
    "am apply bisect branch checkout cherry-pick clean clone commit config fetch init merge mv pull push rebase remote "  # noqa: SIM905
    "replace reset restore revert rm sparse-checkout stash submodule switch symbolic-ref tag worktree "
    "commit-tree send-pack update-ref write-tree".split()
)
_CLONE_OPTIONS = "-b -o -c -j -u --branch --origin --config --depth --filter --reference --template --jobs"
_MOST_ALIASES = 10


def _with_arguments(script: str, arguments: Sequence[str]) -> str:
    """Return a script as git hands it to the shell."""
    return f'{script} "$@"' if arguments else script


class Rehearsal:
    """The `Machine` of one call. A subclass can look at each step before it would be taken."""

    def __init__(self, environment: Mapping[str, str], budget: Budget | None = None) -> None:
        self.environment, self.budget = environment, budget or Budget()
        self.files = PlannedFiles(self.budget)
        self.programs: list[Command] = []  # those that it would start, and that could do anything
        self.is_whole, self.stays_running = True, False
        self.new_worktrees: dict[str, GitPlace] = {}
        self._configs: dict[str, dict[str, Values]] = {}

    def play(self, script: str, started_by: Command) -> None:
        """Follow a script as far as it can be understood."""
        try:
            self._run_script(script, started_by)
        except (NotUnderstoodError, RecursionError):
            self.is_whole = False

    def play_command(self, call: AgentCall) -> None:
        if call.command is not None:
            from guard.agents.shell.parsing import powershell_as_bash  # an edit needs no parser

            script = powershell_as_bash(call.command) if call.is_powershell else call.command
            self.play(script, Command(("bash",), os.path.realpath(call.folder), {}))

    def play_edits(self, folder: str, edits: Iterable[Edit]) -> None:
        with suppress(NotUnderstoodError):  # those before the limit still count
            for edit in edits:
                home = self.environment.get("HOME", UNFORESEEN)
                path = home + edit.path[1:] if edit.path.startswith("~/") else edit.path
                self.files.edit(folder, edit._replace(path=path))

    def before_program(self, command: Command) -> None:
        """Called when a program is about to meet the files as they are planned so far."""

    def before_git(self, git: GitCall) -> None:
        """Called when a git command is about to run. Its alias, if it was one, is expanded."""

    def config_at(self, place: GitPlace) -> dict[str, Values]:
        if place.git_dir not in self._configs:
            self.budget.spend(self.budget.PROCESS_STEPS)
            self._configs[place.git_dir] = {}
            with suppress(GuardError):  # a git that cannot read its config does nothing else either
                git_dir = place.git_dir if os.path.isdir(place.git_dir) else place.common_dir
                self._configs[place.git_dir] = effective_config(git_dir, ".", may_be_broken=True)
        return self._configs[place.git_dir]

    # What a script asks of its machine

    def read(self, folder: str, path: str) -> str:
        return self.files.read(self.files.resolve(folder, path))

    def write(self, folder: str, path: str, text: str, *, append: bool) -> None:
        self.files.write(self.files.resolve(folder, path), text, append=append)

    def folder_at(self, folder: str, path: str) -> str:
        real = self.files.resolve(folder, path)
        return real if self.files.is_folder(real) else ""

    def is_surely_no_folder(self, folder: str, path: str) -> bool:
        real = self.files.resolve(folder, path)
        if not real or self.files.is_folder(real) or TEMPORARY_PATH in real or path.startswith(("~", "+")):
            return False
        # An earlier step may have made it, unforeseen.
        makers = (each for each in self.programs if each.program != "git" or "commit" not in each.argv[1:2])
        return not any(makers) and not any(not target or is_within(real, target) for target in self.files.targets)

    def may_move_the_shell(self, sourced: str) -> bool:
        return False  # to name a writer, the likeliest folder is good enough

    def run(self, command: Command) -> Result:
        self.budget.spend(1 + len(command.argv) // 10)
        name = command.program
        self.stays_running |= name in ("nohup", "setsid")
        if (inner := unwrapped(command, self.folder_at)) is not None:
            results = [self.run(each) for each in inner]
            return results[0] if len(results) == 1 else Result()
        if name == "git":
            return self._git(parse_git_call(self.files, command, self.new_worktrees))
        if name == "apply_patch":
            self.play_edits(command.folder, edits_in_patch("".join(command.argv[1:2]) or command.stdin))
            return Result()
        if name in SHELLS:
            options = split_options(command.argv[1:], "-o -O", in_front=True)
            if options.has("-n"):
                return SILENT
            if options.has("-c") and options.operands:
                script, *arguments = options.operands
                return self._run_script(script, command._replace(argv=tuple(arguments) or (name,)))
            if command.stdin != UNFORESEEN and (options.has("-s") or not options.operands):
                return self._run_script(command.stdin, command._replace(argv=(name, *options.operands), stdin=""))
        result = foresee(self.files, command)
        if result is not None:
            return result
        self._start(command)
        if guessed := behind_unknown_wrapper(command, self.folder_at):
            self.run(guessed)
        return Result()

    def _start(self, command: Command) -> None:
        self.before_program(command)
        self.programs.append(command)

    def _run_script(self, script: str, started_by: Command) -> Result:
        from guard.agents.shell.script import Shell  # an edit needs no parser

        return Shell(self, started_by).run(script)

    def _git(self, git: GitCall, aliases: int = 0) -> Result:
        if git.name not in _READING_GIT | _OTHER_GIT and aliases < _MOST_ALIASES and (alias := self._alias(git)):
            return self._follow_alias(git, alias, aliases + 1)
        if git.name in _READING_GIT or git.arguments[:1] in (("-h",), ("--help",)):
            return foresee_rev_parse(git) if git.name == "rev-parse" else Result()
        if git.name == "commit-tree":
            return Result(f"{PLUMBED_COMMIT}\n")
        if git.name in ("config", "remote"):
            plan_config(self.files, git, self.environment, self.budget)
            return self._config_value(git) if git.name == "config" else Result()
        self._start(git.command)
        self.before_git(git)
        self._note_new_checkout(git)
        if git.name == "rebase":
            for script in split_options(git.arguments, "-x --exec").values("-x", "--exec"):
                self._run_script(script, git.command._replace(argv=("sh",)))
        if git.name == "submodule" and git.place:
            self._in_a_submodule(git, git.place.top)
        return Result()

    def _in_a_submodule(self, git: GitCall, top: str) -> None:
        # For `git submodule foreach`. The first that is checked out stands for them all.
        verb, *rest = split_options(git.arguments, in_front=True).operands or [""]
        argv = split_options(rest, in_front=True).operands
        if verb != "foreach" or not argv:
            return
        if folder := next(self.submodules_of(top), ""):
            variables = {**git.command.variables, "toplevel": top}
            command = git.command._replace(argv=tuple(argv), folder=folder, variables=variables)
            self._run_script(_with_arguments(argv[0], argv[1:]), command)

    def submodules_of(self, top: str) -> Iterator[str]:
        """Yield the folder of each submodule that is checked out."""
        for path in re.findall(r"(?m)^[ \t]*path = (.+)", self.read(top, ".gitmodules")):
            self.budget.spend()
            folder = self.folder_at(top, path)
            if is_within(os.path.dirname(folder), top) and self.files.exists(f"{folder}/.git"):
                yield folder

    def _alias(self, git: GitCall) -> str | None:
        key = canonical_key(f"alias.{git.name}")
        known = self.config_at(git.place).get(key, (None,))[-1] if git.place else None
        return dict(git.settings).get(key, known)

    def _follow_alias(self, git: GitCall, alias: str, aliases: int) -> Result:
        # Git hands its settings on to whatever it starts.
        settings = " ".join(shlex.quote(f"{key}={value or ''}") for key, value in git.settings)
        command = git.command._replace(variables={**git.command.variables, "GIT_CONFIG_PARAMETERS": settings})
        if alias.startswith("!"):
            top = git.place.top if git.place else command.folder
            script = _with_arguments(alias[1:], git.arguments)
            return self._run_script(script, command._replace(argv=(git.name, *git.arguments), folder=top))
        try:
            argv = ("git", *shlex.split(alias[:10_000]), *git.arguments)
        except ValueError:
            return Result()
        expanded = parse_git_call(self.files, command._replace(argv=argv), self.new_worktrees)
        return self._git(expanded._replace(place=git.place), aliases)

    def _config_value(self, git: GitCall) -> Result:
        # For `git config user.name || git config user.name X`, which writes nothing where there is a name.
        verb, options = git.line.config_action()
        if verb != "get" or len(options.operands) != 1 or git.place is None or git.settings:
            return Result() if verb in ("get", "list") else SILENT
        if not options.has_only("--get") or not options.operands[0] or UNFORESEEN in options.operands[0]:
            return Result()
        values = self.config_at(git.place).get(canonical_key(options.operands[0]))
        return Result(f"{values[-1] or ''}\n", True) if values else Result("", False)

    def _note_new_checkout(self, git: GitCall) -> None:
        """Plan a new checkout, so that a command there is not taken for one in the repository around it."""
        if git.name == "init":
            named = split_options(git.arguments, "-b --initial-branch --template --separate-git-dir").operands or ["."]
        elif git.name == "clone":
            source, *named = split_options(git.arguments, _CLONE_OPTIONS).operands or [UNFORESEEN]
            named = named or [os.path.basename(source.rstrip("/")).removesuffix(".git")]
        elif git.name == "worktree" and git.arguments[:1] == ("add",):
            named = split_options(git.arguments[1:], "-b -B --reason").operands or [UNFORESEEN]
        else:
            return
        folder = self.files.resolve(git.command.folder, named[0])
        if not folder or self.files.exists(f"{folder}/.git"):
            return
        self.files.make_folders(f"{folder}/.git")
        if git.name == "worktree" and git.place:
            git_dir = f"{git.place.common_dir}/worktrees/{os.path.basename(folder)}"
            location = git.place.location._replace(checkout=folder, linked=True)
            self.new_worktrees[folder] = GitPlace(location, git_dir, folder)
