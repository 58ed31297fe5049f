"""Before a tool call: refuses it, or notes that it is about to run and what it could change."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

from guard.agents.judge import Judge
from guard.agents.refusal import Refusal, journal_refusal
from guard.agents.rules.checks import without_hook_files
from guard.agents.shell.command import SHELLS, UNFORESEEN, Command
from guard.agents.shell.git_call import GitPlace, place_above
from guard.agents.shell.rehearsal import Rehearsal
from guard.agents.tool_call import AgentCall, Remarks
from guard.core.errors import GuardError
from guard.core.model.reach import Operation
from guard.core.model.writer import Writer
from guard.core.syntax.git_command import CommandLine, split_options
from guard.core.text.redact import escape, safe_text
from guard.engine.writers.calls import CallLog, CallNote, word_codes
from guard.git import locate
from guard.git.effective import git_has_config_hooks
from guard.store.store import Store

# No hook runs after an edit, which is done by then unless the user is being asked.
_EDIT_SECONDS = 5

_MOST_SCRIPTS, _MOST_PROGRAMS, _MOST_WRITES = 8, 100, 200
_LONGEST_SCRIPT, _LONGEST_SHOWN = 32 << 10, 300
_INTERPRETER = r"python[\d.]*|node(js)?|bun|deno|ruby|perl|php"
_COMMITS = (
    r"(?<![\w.-])git(?![\w/.-]).{0,100}(?<![\w/.-])commit(?![\w/.-])"  # as words, unlike in `.git/hooks/commit-msg`
    r"|(?:^|\s)(?:(?:p?npm|yarn) version [^-]|gt (?:create|modify)\b)"
)
_INSTALLER = (
    r"(?:^|/|^(?:npx|uvx|uv run|pnpm|pnpm exec|yarn) | -m )"
    r"(?:(?:pre[-_]commit|prek|lefthook|git-lfs)(?: \S+)* (?:un)?install|husky|simple-git-hooks)(?: |$)"
)


def before_call(
    store: Store, call: AgentCall, environment: Mapping[str, str], *, only_if_quiet: bool
) -> Remarks | None:
    """Judge a call before it runs, and note it.

    With `only_if_quiet`, as the watcher asks, return None and write nothing unless there is nothing to say.
    """
    judge = Judge(store, call, environment)
    refusal = judge.refusal() or _commit_in_script_without_hooks(call, judge)
    if only_if_quiet and (refusal or judge.unchecked):
        return None
    if refusal:
        from guard.store.passes import Passes, command_id  # few calls are refused

        command = "" if call.command is None else command_id(os.path.realpath(call.folder), call.command)
        if not (command and Passes(store, refusal.repo).use(command, _gates_met_by(call, refusal))):
            journal_refusal(store, refusal, writer_of(call), command)
            return Remarks(refusal=refusal.message)
    _note(store, call, judge)
    return _warning_of_skipper(store, *judge.unchecked[0]) if judge.unchecked else Remarks()


def _commit_in_script_without_hooks(call: AgentCall, judge: Judge) -> Refusal | None:
    """Where an agent switches hook files off, an older git runs no gate that could see a script's commit.

    A guess from the script's text will do, since the same call passes with one variable before it.
    """
    if call.runs_hook_files or call.command is None or "GIT_CONFIG_COUNT=0" in call.command:
        return None
    _, texts, others = _follow_scripts(judge)
    texts += (" ".join(each.argv) for each in others if re.fullmatch(rf"{_INTERPRETER}|p?npm|yarn|gt", each.program))
    if not any(re.search(_COMMITS, text[:_LONGEST_SCRIPT]) for text in texts):
        return None
    place = place_above(judge.files, os.path.realpath(call.folder), {})
    baseline = judge.baseline_of(place.location.repo.id) if place else None
    with suppress(GuardError):  # what cannot be looked at passes
        if place and baseline and "checks" not in baseline.policy.rules_off and not git_has_config_hooks():
            return without_hook_files(call.agent, CommandLine("commit", ()), place)
    return None


def _warning_of_skipper(store: Store, name: str, place: GitPlace) -> Remarks:
    from guard.engine.unchecked import JJ, Skipper, tell_of_skipper  # most calls need none

    skipper = JJ if name == JJ.name else Skipper(name, "switches git's hook files off in its shells")
    warning = tell_of_skipper(store, skipper, place.location.repo, place.location.checkout, place.git_dir)
    return Remarks(to_agent=warning if skipper == JJ else "", to_user=warning)


def _gates_met_by(call: AgentCall, refusal: Refusal) -> Iterator[tuple[str, Operation]]:
    """Yield each checkout whose gate will see this call, with what it will be asked about."""
    lines = ((each.folder, CommandLine.of(each.argv)) for each in programs_started_by(call) if each.program == "git")
    gates: set[tuple[str, Operation]] = {
        (os.path.join(folder, line.goes_to), "push" if line.command == "push" else "commit")
        for folder, line in lines
        if line.commit_or_push_options()
    }
    if refusal.group == "checks" and not gates:  # behind an alias or a wrapper
        gates = {(call.folder, "commit"), (call.folder, "push")}
    for folder, operation in gates:
        if found := locate.locate(os.path.join(call.folder, folder)):
            yield found.checkout, operation


def _note(store: Store, call: AgentCall, judge: Judge) -> None:
    for worktree in judge.new_worktrees if call.session else ():
        store.notes("own-worktrees").save(judge.name_of_making(worktree))
    if call.command is not None or judge.touches_surface:
        note = note_of(call, judge)
        ended = None if call.command is not None else note.started + _EDIT_SECONDS
        CallLog(store).begin(call.id, note._replace(ended=ended))


def writer_of(call: AgentCall) -> Writer:
    """Return the writer of a call, as the agent itself has reported it."""
    here = locate.locate(call.folder)
    worktree = escape(here.checkout) if here and here.linked else None
    return Writer("worktree" if worktree else "agent", "reported", None, (shown_command(call),), worktree, call.agent)


def shown_command(call: AgentCall) -> str:
    edited = " ".join(edit.path for edit in call.edits[:5])
    text = f"edit {edited}" if call.command is None else call.command
    return safe_text(text[: _LONGEST_SHOWN * 8])[:_LONGEST_SHOWN]


def programs_started_by(call: AgentCall) -> list[Command]:
    rehearsal = Rehearsal({})
    rehearsal.play_command(call)
    return _follow_scripts(rehearsal)[0].programs


def _follow_scripts(played: Rehearsal) -> tuple[Rehearsal, list[str], list[Command]]:
    """Return a rehearsal that judges nothing, the scripts' texts, and the programs that are no shell scripts."""
    scripts, texts, others = Rehearsal(played.environment, played.budget), list[str](), []
    scripts.files, scripts.programs = played.files, list(played.programs)
    for program in scripts.programs:  # which grows as scripts are followed
        text, started = _script_of(scripts, program) if len(texts) < _MOST_SCRIPTS else ("", None)
        if text:
            texts.append(text)
        if started:
            scripts.play(text, started)
        else:
            others.append(program)
    return scripts, texts, others


def note_of(call: AgentCall, judged: Rehearsal) -> CallNote:
    """Return what a call could change, for naming a writer later. Unlike the judge, this reads its scripts."""
    scripts, texts, others = _follow_scripts(judged)
    targets = scripts.files.targets
    is_foreseen = judged.is_whole and scripts.is_whole and "" not in targets and len(targets) <= _MOST_WRITES
    # What a shell only reads or prints is no sign of a write. What it hands to another program may be.
    if is_foreseen and not targets and not call.edits:
        texts += (" ".join(program.argv)[:_LONGEST_SCRIPT] for program in others[:_MOST_PROGRAMS])
    else:
        texts.append((call.command or "".join(edit.new or "" for edit in call.edits))[:_LONGEST_SCRIPT])
    folders = {program.folder for program in others[:_MOST_PROGRAMS]}
    if others or not is_foreseen:
        folders.add(call.folder)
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
    """Return the text of the script that it runs and, for a shell script, how that is started."""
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
