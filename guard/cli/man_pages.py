"""Man pages, made from the commands' own help when the wheel is built."""

import inspect
import os
import time
from collections.abc import Iterator

import click

from guard import __version__
from guard.cli.main import cli


def man_pages() -> dict[str, str]:
    """The text of each, by file name."""
    top = click.Context(cli, info_name="guard", **cli.context_settings)
    return {f"{_name_of(context)}.1": "\n".join(_page(context)) + "\n" for context in _with_descendants(top)}


def _with_descendants(context: click.Context) -> Iterator[click.Context]:
    yield context
    for child in _children(context):
        yield from _with_descendants(child)


def _children(context: click.Context) -> list[click.Context]:
    group = context.command
    if not isinstance(group, click.Group):
        return []
    commands = {name: group.get_command(context, name) for name in group.list_commands(context)}
    return [click.Context(each, context, name) for name, each in commands.items() if each and not each.hidden]


def _name_of(context: click.Context) -> str:
    return (f"{_name_of(context.parent)}-" if context.parent else "") + (context.info_name or "")


def _page(context: click.Context) -> Iterator[str]:
    command, name = context.command, _name_of(context)
    day = time.strftime("%Y-%m-%d", time.gmtime(int(os.environ.get("SOURCE_DATE_EPOCH", time.time()))))
    yield f'.TH {name.upper()} 1 {day} "guard {__version__}" "guard manual"'
    yield from (".SH NAME", _roff(f"{name} - {_summary(command)}"))
    yield from (".SH SYNOPSIS", _bold(context.command_path), _roff(" ".join(command.collect_usage_pieces(context))))
    yield ".SH DESCRIPTION"
    for number, paragraph in enumerate(inspect.cleandoc(command.help or "").split("\n\n")):
        lines = paragraph.splitlines()
        if number:
            yield ".PP"
        if lines[:1] == ["\b"]:  # click's mark for a paragraph that keeps its lines
            yield from (".nf", *map(_roff, lines[1:]), ".fi")
        else:
            yield from map(_roff, lines)
    options = (each.get_help_record(context) for each in command.get_params(context) if isinstance(each, click.Option))
    yield from _list("OPTIONS", list(filter(None, options)))
    yield from _list("COMMANDS", [(f"{_name_of(each)}(1)", _summary(each.command)) for each in _children(context)])
    if context.parent:
        yield from (".SH SEE ALSO", _bold(f"{_name_of(context.parent)}(1)"))


def _list(heading: str, rows: list[tuple[str, str]]) -> Iterator[str]:
    if rows:
        yield f".SH {heading}"
    for term, text in rows:
        yield from (".TP", _bold(term), _roff(" ".join(text.split())))


def _summary(command: click.Command) -> str:
    return command.get_short_help_str(limit=120).rstrip(".")


def _bold(text: str) -> str:
    return f"\\fB{_roff(text)}\\fR"


def _roff(line: str) -> str:
    """Escape a line, so that none is taken for a request, and an example can be pasted into a shell."""
    escapes = {"\\": "\\e", "-": "\\-", "'": "\\(aq", "`": "\\(ga", "~": "\\(ti", "^": "\\(ha"}
    text = "".join(escapes.get(each, each if each.isascii() else f"\\[u{ord(each):04X}]") for each in line)
    return f"\\&{text}" if text[:1] in ("", ".") else text
