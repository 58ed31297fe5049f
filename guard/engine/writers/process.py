"""What guard keeps of a process, and of a write that it was seen to make.

Of its environment, that is only the markers and where it works. The lease helper loads this, so it imports little.
"""

import marshal
import os
import re
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from guard.core.rules.agents import BUILT_IN_PROCESSES, MARKER_VARIABLES, Agent, agent_of
from guard.system.process_table import has_terminal

if TYPE_CHECKING:
    import psutil

KEPT_VARIABLES = (*MARKER_VARIABLES, "PWD", "OLDPWD", "GIT_DIR")
_INTERPRETER = r"(?i)(node(js)?|bun|deno|python[\d.]*|(ba|da|z)?sh|MainThread)"
_AGENTS_PROGRAM = (
    rf"(^|/)({'|'.join(BUILT_IN_PROCESSES)})(\.exe|\.js)?$|/claude/versions/"
    r"|/node_modules/(@anthropic-ai/claude-code|@google/gemini-cli|@github/copilot|@qwen-code/|@moonshot-ai/kimi-code)[^/]*/.*\.js$"
)
_MAX_ARGUMENTS = 200
_MAX_ARGUMENT_LENGTH = 4096

# keep: hold a lease on whatever file is at this path now. drop: no longer.
# echo: answer with an empty sighting, which shows that all earlier requests are done.
HelperRequest = Literal["keep", "drop", "echo"]

MAX_MESSAGE_BYTES = 200_000


class Process(NamedTuple):
    """What was seen of a process."""

    pid: int
    argv: tuple[str, ...]
    folder: str  # where it works; empty if that is not known
    variables: Mapping[str, str]
    names: tuple[str, ...]  # its own and its ancestors'
    is_whole: bool = True  # false if its variables or ancestors could not be read, so an agent may be missed
    has_terminal: bool = False  # false too where that was not seen
    has_this_home: bool = False


def bounded(argv: Sequence[str]) -> tuple[str, ...]:
    return tuple(argument[:_MAX_ARGUMENT_LENGTH] for argument in argv[:_MAX_ARGUMENTS])


def look_at(pid: int) -> Process | None:
    """Return what can be seen of a process, or None if it has gone or is not the user's."""
    import psutil  # slow to import, and a clean check asks about no process

    try:
        process = psutil.Process(pid)
        folder, argv, environment = process.cwd(), process.cmdline(), process.environ()
    except (psutil.Error, OSError):
        return None
    names: list[str] = []
    is_whole = False
    with suppress(psutil.Error, OSError):
        while True:
            names += _names_of(process)
            if process.ppid() in (0, process.pid):
                break
            process = psutil.Process(process.ppid())
        # A process that is exiting has already lost its command line and variables.
        is_whole = bool(argv) and os.path.isdir(folder) and bool(psutil.Process(pid).cmdline())
    variables = {name: environment[name][:_MAX_ARGUMENT_LENGTH] for name in KEPT_VARIABLES if name in environment}
    has_this_home = os.path.normpath(environment.get("HOME", "")) == os.path.normpath(os.path.expanduser("~"))
    return Process(pid, bounded(argv), folder, variables, tuple(names), is_whole, has_terminal(pid), has_this_home)


def _names_of(process: "psutil.Process") -> list[str]:
    import psutil

    names = [process.name()]
    with suppress(psutil.AccessDenied):
        if re.fullmatch(_INTERPRETER, names[0]):
            names += map(os.path.basename, _script_path(process.cmdline()))
        elif names[0][:1].isdigit() and "/claude/versions/" in process.exe():
            names.append("claude")  # its native binary is named after its version
    return names


def _script_path(argv: Sequence[str]) -> list[str]:
    """Gemini CLI and Aider are scripts, so their processes are named after an interpreter."""
    for argument in argv[1:]:
        if re.fullmatch(r"-[a-z]*[ce]", argument):
            break  # a program's text follows, not its name
        if not argument.startswith("-"):
            return [argument]
    return []


def is_agents_own(argv: Sequence[str]) -> bool:
    """Whether this command line starts an agent, as opposed to something that the agent runs."""
    is_script = bool(argv) and re.fullmatch(_INTERPRETER, os.path.basename(argv[0]))
    programs = [*argv[:1], *(_script_path(argv) if is_script else ())]
    return any(re.search(_AGENTS_PROGRAM, program) for program in programs)


def may_run_under_agent(ancestors: Sequence[str], processes: Sequence[str] | None) -> bool:
    """Whether a git with these ancestors may be an agent's.

    Git reports only its ancestors' plain names, in which an agent that is a script shows as its interpreter.

    So this looks for a running agent whose own line of ancestors is the end of that one.
    """
    if not ancestors:
        return _is_unmarked_agent_running(processes)
    vague = {name for name in ancestors if re.fullmatch(_INTERPRETER, name) or name[:1].isdigit()}
    if not vague:
        return False
    import psutil

    for process in psutil.process_iter(["name"]):
        with suppress(psutil.Error, OSError):
            if process.info["name"] in vague and agent_of({}, _names_of(process), processes):
                # On macOS psutil goes on to `kernel_task`, with id 0, and git keeps a letter more of each name.
                line = [above.name()[:15] for above in (process, *process.parents()) if above.pid]
                if [name[:15] for name in ancestors[-len(line) :]] == line:
                    return True
    return False


def _is_unmarked_agent_running(processes: Sequence[str] | None) -> bool:
    """The built-in agents mark their commands. Any other could be behind a git that reports no ancestors."""
    others = [name for name in processes or () if name.strip().lower() not in BUILT_IN_PROCESSES]
    if not others:
        return False
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if agent_of({}, _names_of(process), others) and not agent_of(process.environ(), (), ()):
                return True
    return False


def calling_agent(processes: Sequence[str] | None) -> Agent | None:
    """The agent that started this command, if one did."""
    this = look_at(os.getpid())
    return agent_of(os.environ, this.names if this else (), processes)


class Sighting(NamedTuple):
    """A process that opened a leased file for writing, and what the file held before and after."""

    path: str
    time: float
    process: Process | None
    inode: int = 0
    before: bytes | None = None  # the file's content, where a lease allowed reading it
    after: bytes | None = None
    is_over: bool = False  # a lease is told twice: when it breaks, and once the file is closed again

    def encode(self) -> bytes:
        fields = self._replace(before=None) if self.is_over else self
        plain: list[Any] = [self.path, self.time, self.process and tuple(self.process), *fields[3:]]
        message = zlib.compress(marshal.dumps(plain), 1)
        is_too_large = len(message) > MAX_MESSAGE_BYTES and (self.before or self.after)
        return self._replace(before=None, after=None).encode() if is_too_large else message

    @classmethod
    def decode(cls, message: bytes) -> "Sighting":
        path, time, process, *rest = marshal.loads(zlib.decompress(message))
        return cls(path, time, process and Process(*process), *rest)
