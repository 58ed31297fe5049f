"""What a call could change, for naming the writer later. Unlike the judge, this reads the scripts that it starts."""

import os
import re
import time
from collections.abc import Iterator

from guard.agents.shell.command import SHELLS, UNFORESEEN, Command
from guard.agents.shell.rehearsal import Rehearsal
from guard.agents.tool_call import AgentCall
from guard.core.rules.git_command import split_options
from guard.core.text.redact import safe_text
from guard.engine.writers.calls import CallNote, word_codes
from guard.git import locate

_MOST_SCRIPTS, _MOST_PROGRAMS, _MOST_WRITES = 8, 100, 200
_LONGEST_SCRIPT, _LONGEST_SHOWN = 32 << 10, 300
_INTERPRETER = r"python[\d.]*|node(js)?|bun|deno|ruby|perl|php"
_INSTALLER = (
    r"(?:^|/|^(?:npx|uvx|uv run|pnpm|pnpm exec|yarn) | -m )"
    r"(?:(?:pre[-_]commit|prek|lefthook|git-lfs)(?: \S+)* (?:un)?install|husky|simple-git-hooks)(?: |$)"
)


def shown_command(call: AgentCall) -> str:
    edited = " ".join(edit.path for edit in call.edits[:5])
    text = f"edit {edited}" if call.command is None else call.command
    return safe_text(text[: _LONGEST_SHOWN * 8])[:_LONGEST_SHOWN]


def programs_started_by(call: AgentCall) -> list[Command]:
    rehearsal = Rehearsal({})
    rehearsal.play(call.command or "", Command(("bash",), os.path.realpath(call.folder), {}))
    return _follow_scripts(rehearsal)[0].programs


def _follow_scripts(played: Rehearsal) -> tuple[Rehearsal, list[str], list[Command]]:
    """A rehearsal that judges nothing, the scripts' texts, and the programs that are no shell scripts."""
    scripts, texts, others = Rehearsal(played.environment, played.budget), list[str](), []
    scripts.files, scripts.programs = played.files, list(played.programs)
    for program in scripts.programs:  # which grows as scripts are followed
        text, started = _script_of(scripts, program) if len(texts) < _MOST_SCRIPTS else ("", None)
        texts += [text] * bool(text)
        if started:
            scripts.play(text, started)
        else:
            others.append(program)
    return scripts, texts, others


def note_of(call: AgentCall, judged: Rehearsal) -> CallNote:
    scripts, texts, others = _follow_scripts(judged)
    targets = scripts.files.targets
    is_foreseen = judged.is_whole and scripts.is_whole and "" not in targets and len(targets) <= _MOST_WRITES
    # What a shell only reads or prints is no sign of a write. What it hands to another program may be.
    if is_foreseen and not targets and not call.edits:
        texts += (" ".join(program.argv)[:_LONGEST_SCRIPT] for program in others[:_MOST_PROGRAMS])
    else:
        texts.append((call.command or "".join(edit.new or "" for edit in call.edits))[:_LONGEST_SCRIPT])
    folders = {program.folder for program in others[:_MOST_PROGRAMS]} | (
        {call.folder} if others or not is_foreseen else set()
    )
    found = (locate.locate(folder or call.folder) for folder in folders)
    return CallNote(
        call.agent,
        os.path.realpath(call.folder),
        shown_command(call),
        time.time(),
        [*sorted(targets - {"", os.devnull})[:_MOST_WRITES], *_hook_folders(others[:_MOST_PROGRAMS])],
        sorted({location.repo.git_dir if location else "" for location in found}),
        word_codes("\n".join(texts)),
        call.in_background or judged.stays_running or scripts.stays_running,
    )


def _script_of(rehearsal: Rehearsal, program: Command) -> tuple[str, Command | None]:
    """The text of the script that it runs and, for a shell script, how that is started."""
    is_shell = program.program in (*SHELLS, "source", ".")
    if is_shell or re.fullmatch(_INTERPRETER, program.program):
        argv = tuple(split_options(program.argv[1:], "-o", in_front=True).operands)
    else:
        argv = program.argv if "/" in program.argv[0] else ()
    path = os.path.join(program.folder, argv[0]) if argv and UNFORESEEN not in argv[0] else ""
    text = rehearsal.files.read(os.path.normpath(path)) if os.path.isabs(path) else ""
    if not text or UNFORESEEN in text or len(text) > _LONGEST_SCRIPT:
        return "", None
    is_shell = is_shell or bool(re.match(rf"#!.*[/ ]({'|'.join(SHELLS)})\b", text))
    return text, program._replace(argv=argv) if is_shell else None


def _hook_folders(programs: list[Command]) -> Iterator[str]:
    for program in programs:
        is_installer = re.search(_INSTALLER, " ".join(program.argv[:6])[:1000])
        if is_installer and program.folder and (found := locate.locate(program.folder)):
            yield from (found.repo.absolute("hooks"), f"{found.checkout}/.husky/_")
